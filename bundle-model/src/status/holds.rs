//! The pauses and rollbacks that are in force for a source.

use std::collections::BTreeSet;

use kube_core::ResourceExt;

use super::resources::is_in;
use crate::{
    api::{Bundle, BundleDeployment, BundleState, Hold, Intervention, Source, SourceStatus},
    interventions::Interventions,
    state::running_state,
};

/// How many a status lists. Further pauses hold all the same.
const MAX_HOLDS: usize = 100;

/// `status` still has the holds of the one before. `silent` are the namespaces of silent clusters.
pub fn holds(
    source: &dyn Source,
    status: &SourceStatus,
    interventions: &Interventions<'_>,
    bundles: &[&Bundle],
    deployments: &[&BundleDeployment],
    silent: &BTreeSet<String>,
) -> Vec<Hold> {
    let earlier = |name: &str| status.holds.iter().find(|hold| hold.name == name);
    let runs = |it: &BundleDeployment| {
        it.spec.deployment_id == it.spec.staged_deployment_id
            && matches!(running_state(it), BundleState::Ready | BundleState::Modified)
            && !is_in(it, silent)
    };
    let has_arrived = |rollback: &Intervention| {
        let is_whole = rollback.spec.bundle.is_empty();
        let is_covered = |name: String| is_whole || name == rollback.spec.bundle;
        let covered = || bundles.iter().filter(|bundle| is_covered(bundle.name_any()));
        (!is_whole || !status.partial_sync)
            && covered().any(|bundle| bundle.rollback() == Some(&rollback.name_any()))
            && covered().all(|bundle| bundle.rollback().is_some() && bundle.is_propagated() && !bundle.is_deleted())
            && deployments.iter().filter(|it| is_covered(it.name_any())).all(|it| runs(it))
    };
    let rollbacks = interventions.rollbacks_of(source, &status.polling_commit).into_iter();
    let rollbacks = rollbacks.filter(|it| it.snapshot().is_some()).map(|it| Hold {
        ready: earlier(&it.name_any()).is_some_and(|hold| hold.ready) || has_arrived(it),
        ..hold_of(it)
    });

    let (in_spec, pauses): (Vec<_>, Vec<_>) =
        interventions.pauses().filter(|it| it.concerns(source)).partition(|it| it.spec.in_spec);
    let of_spec = source.settings().paused.then(|| {
        let told = in_spec.last().map(|it| hold_of(it)).or_else(|| earlier(Hold::IN_SPEC).cloned());
        Hold { name: Hold::IN_SPEC.into(), ..told.unwrap_or_default() }
    });
    rollbacks.chain(of_spec).chain(pauses.into_iter().map(hold_of)).take(MAX_HOLDS).collect()
}

fn hold_of(intervention: &Intervention) -> Hold {
    let spec = &intervention.spec;
    Hold {
        name: intervention.name_any(),
        action: spec.action,
        bundle: spec.bundle.clone(),
        all: intervention.is_for_all(),
        by: intervention.by(),
        reason: intervention.reason(),
        until: spec.until,
        commit: spec.to.clone(),
        ready: false,
    }
}
