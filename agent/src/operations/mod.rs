//! What a person can ask for, from the command line or the web view. An operation acts with the [`Caller`]'s rights,
//! tells them through their [`Console`], and succeeds only on the word of a living agent.

mod approve;
mod caller;
mod console;
pub mod drift;
mod error;
pub mod examiner;
mod intervention;
pub mod liveness;
mod pause;
mod prune;
mod repair;
mod rollback;
pub mod rollout;
mod sync;

use std::time::Duration;

pub use self::{
    caller::{Caller, MANAGER},
    console::{Console, Item, Tone},
    error::OperationError,
    intervention::Target,
    rollback::Wait,
};

/// One use of an operation. Each is a method, in the file of its name.
#[derive(Clone, Copy, derive_more::Deref)]
pub struct Request<'a> {
    #[deref]
    pub caller: &'a Caller,
    /// Why, for the record. It may be empty.
    pub reason: &'a str,
    /// How long each wait for the agent lasts.
    pub timeout: Duration,
}
