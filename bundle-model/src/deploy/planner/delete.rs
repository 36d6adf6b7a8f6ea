//! Puts objects through [`crate::deploy::Deletion::decide`], whatever the cause of their deletion.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::Value;

use super::{
    action::{Action, Candidate},
    context::{Planner, Step},
};
use crate::{
    cause::Cause,
    deploy::{Decision, DeletionCause, Live},
    object::ObjectId,
    render::Rendered,
};

/// The decision on each candidate. `rendered` has the objects that stay, if they may be consumers.
pub fn decide(
    p: &Planner<'_>,
    candidates: &[Candidate],
    cause: DeletionCause,
    rendered: Option<Arc<Rendered>>,
) -> Step<Vec<Decision>> {
    let failures = candidates.iter().filter_map(|it| p.state.undeleted.get(&it.id).cloned());
    Cause::join(failures.collect()).map_or(Ok(()), Err)?;
    let decisions = candidates.iter().map(|it| p.state.decisions.get(&(cause, it.id.clone())).cloned());
    let read = || p.request(Action::ReadImpact { candidates: candidates.to_vec(), cause, rendered });
    decisions.collect::<Option<_>>().ok_or_else(read)
}

/// Asks for one object to be deleted. Returns only if it has to stay, with why.
pub fn delete_unless_kept(
    p: &Planner<'_>,
    id: &ObjectId,
    api_version: &str,
    object: &Value,
    cause: DeletionCause,
) -> Step<Decision> {
    let candidate =
        Candidate { id: id.clone(), api_version: api_version.into(), live: Live::of(id, object.clone()).into() };
    match decide(p, &[candidate], cause, None)?.pop() {
        Some(Decision::Delete(permit)) => {
            let permits = vec![(permit, api_version.into())];
            Err(p.request(Action::Delete { permits, cause, adopted: BTreeSet::new() }))
        }
        decision => Ok(decision.unwrap_or(Decision::Keep)),
    }
}
