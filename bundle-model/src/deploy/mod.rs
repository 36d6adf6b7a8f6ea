//! What to apply, adopt and prune, and what has drifted.
//!
//! An [`Inventory`] records what a bundle wants and how far each object has got. A [`Live`] is what a
//! watch keeps of an object. From those two, [`next_step`] and [`plan_prune`] say what to write, and
//! [`Entry::matches`] says what needs no second look. Only an object that fails that test costs a
//! request: the agent asks the server what an apply would change, and [`Drift`] reads the answer.

mod autoscaler;
mod contest;
mod drift;
mod fields;
mod inventory;
mod live;
mod ownership;
mod prune;
mod rejection;
mod stage;

pub use autoscaler::{Autoscaler, Autoscalers};
pub use contest::contested;
pub use drift::Drift;
pub use inventory::{Entry, EntryState, Inventory, InventoryError};
pub use live::Live;
pub use ownership::{Claimant, Denial, Neighbours, inherit_fields, needs_shelter};
pub use prune::{PruneContext, PruneHold, Removal, Sibling, plan_prune, prune_hold, prune_wait};
pub use rejection::{Cause, Rejection};
pub use stage::{Agent, Stage, Step, next_step};
