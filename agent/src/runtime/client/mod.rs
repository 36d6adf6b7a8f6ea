//! Requests to the API server. Each has a deadline and counts against one bound, and none that
//! writes starts unless this agent leads.

mod connection;
mod endpoint;
mod error;
mod key;
mod limiter;
mod sign_in;

pub use connection::Kube;
pub use endpoint::{BOOKKEEPER, Effect, Endpoint, IssuedToken, to_json};
pub use error::{ApiError, found};
pub use key::Key;
pub use sign_in::ClusterConfig;
