//! Which Interventions may be deleted: those that are over, once their sources have recorded them.

use std::time::Duration;

use kube_core::ResourceExt;

use super::journal::is_announced;
use crate::{
    api::{Bundle, Intervention, InterventionAction, Source, Time},
    interventions::Interventions,
};

/// How long one is kept that has had no effect yet. A command writes it just before the spec that it tells of.
const GRACE: Duration = Duration::from_mins(1);

/// `sources` and `bundles` are those of the namespace. Also returns when another may be spent, with no other change.
pub fn spent_interventions<'a>(
    interventions: &Interventions<'a>,
    sources: &[&dyn Source],
    bundles: &[&Bundle],
) -> (Vec<&'a Intervention>, Option<Time>) {
    let settled_at = |it: &Intervention| it.creation_timestamp().map(|created| Time::from(created.0) + GRACE);
    let is_spent = |it: &&Intervention| {
        let (name, is_settled) = (it.name_any(), settled_at(it).is_none_or(|time| time <= interventions.now));
        let concerned = || sources.iter().copied().filter(|source| it.concerns(*source));
        let is_listed =
            |name: &str| concerned().filter_map(Source::status).any(|it| it.holds.iter().any(|hold| hold.name == name));
        let is_told = || concerned().all(|source| source.status().is_some_and(|status| is_announced(status, it)));
        // What it has ended must go first, or would hold again.
        let is_needed =
            it.spec.ends.iter().any(|ended| interventions.all().any(|it| it.name_any() == *ended) || is_listed(ended));
        let is_ended = interventions.enders_of(&name).next().is_some();
        match it.spec.action {
            InterventionAction::Rollback if it.error().is_some() => is_told(),
            _ if is_needed || is_listed(&name) => false,
            _ if is_ended => true,
            InterventionAction::Sync | InterventionAction::Repair | InterventionAction::Prune => is_told(),
            InterventionAction::Resume => is_settled,
            InterventionAction::Pause if it.spec.in_spec => is_settled && concerned().all(|it| !it.settings().paused),
            InterventionAction::Pause if it.spec.source.is_empty() => {
                it.spec.until.is_some_and(|end| end <= interventions.now)
            }
            InterventionAction::Pause => {
                it.spec.until.is_some_and(|end| end <= interventions.now) || is_settled && concerned().next().is_none()
            }
            InterventionAction::Approve => {
                is_told() && !bundles.iter().any(|bundle| it.covers(bundle) && bundle.version() == it.spec.version)
            }
            InterventionAction::Rollback => {
                concerned().filter_map(Source::status).all(|status| status.polling_commit != it.spec.from)
            }
        }
    };
    let settling = interventions.all().filter_map(settled_at).filter(|time| interventions.now < *time);
    (interventions.all().filter(is_spent).collect(), settling.chain(interventions.next_change()).min())
}
