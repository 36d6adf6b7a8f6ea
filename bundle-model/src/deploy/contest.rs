//! Objects that another bundle has.

use super::Sibling;
use crate::{api::BundleDeployment, object::ObjectId, status::Progress, text::some_of};

/// A claim is an error, unless the holder is in the middle of a push that may be moving the object here.
pub fn contested(
    own: &BundleDeployment,
    held: &[(ObjectId, String)],
    siblings: impl FnOnce() -> Vec<Sibling>,
) -> Progress {
    if held.is_empty() {
        return Progress::Complete;
    }
    let claims = some_of(held.iter().map(|(id, owner)| format!("{id} belongs to bundle {owner}")), "; ");
    let siblings = siblings();
    let may_let_go = |owner: &String| siblings.iter().any(|sibling| sibling.name == *owner && sibling.is_rendering());
    if own.holds_prune() || held.iter().all(|(_, owner)| may_let_go(owner)) {
        Progress::Waiting(claims)
    } else {
        Progress::Failed(claims)
    }
}
