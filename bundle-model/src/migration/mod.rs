//! What `ballast migrate` decides about an installation of Fleet.
//!
//! Fleet's definitions have the names of ours, so they are replaced in place. What people wrote keeps its UID and is never
//! deleted. Only what Fleet generated is, and Ballast generates that again.

mod accounts;
mod fleet;
mod losses;
mod release;

pub use accounts::with_new_accounts;
pub use fleet::{Fate, Fleet, is_component};
pub use losses::Assessment;
pub use release::{Release, ReleaseError};
