//! A wait for `dependsOn` is no failure, wherever it shows.

use bundle_model::{
    api::{BundleDeployment, BundleDeploymentStatus, BundleState},
    cause::Reason,
    deploy::{BundleContext, Inventory, Neighbours, Progress, await_dependencies},
    explain::ResourceTree,
    index::Index,
    status::{EventReason, Eventful, state_of},
    targeting::ClusterHealth,
};
use kube_core::ResourceExt;

use super::{deployment, reporting, resource_status, status};
use crate::{cluster::agent, support::typed};

fn with_context<T>(
    own: &BundleDeployment,
    other: &BundleDeployment,
    index: Option<&Index>,
    ask: fn(&BundleContext<'_>) -> T,
) -> T {
    let (bundle, agent, neighbours) = (&own.name_any(), &agent(), &Neighbours::default());
    ask(&BundleContext { bundle, deployment: own, agent, neighbours, others: &[other], index })
}

/// The bundle `app`, after it has looked at its dependency.
fn dependent(entry: &str, dependency: &BundleDeployment) -> (BundleDeployment, Progress) {
    let mut own = deployment("app");
    own.spec.depends_on = vec![typed(entry)];
    let progress = with_context(&own, dependency, None, await_dependencies);
    own.status = Some(status(&own, progress.clone(), Vec::new(), "now"));
    (own, progress)
}

#[test]
fn a_dependency_that_has_only_drifted_is_accepted_by_default() {
    let mut scaled = reporting("db", Vec::new());
    let report = scaled.status.as_mut().unwrap();
    (report.non_modified, report.resource_counts.modified) = (false, 1);
    let [starting, deleted] = [1, 3].map(|sort| reporting("db", vec![resource_status(0, sort)]));
    for (entry, dependency, expected) in [
        ("{name: db}", &scaled, None),
        ("{name: db, acceptedStates: [Ready]}", &scaled, Some("db is Modified")),
        ("{name: db}", &starting, Some("db is NotReady")),
        ("{name: db}", &deleted, Some("db has missing objects")),
        ("{name: db, acceptedStates: [Modified]}", &deleted, None),
    ] {
        let message = dependent(entry, dependency).1.cause().map(|cause| cause.message.clone());
        assert_eq!(message, expected.map(|it| format!("waiting for dependsOn: {it}")), "{entry}");
    }
}

#[test]
fn a_wait_for_a_dependency_is_reported_as_a_wait() {
    let starting = reporting("db", vec![resource_status(0, 1)]);
    let (mut waiting, _) = dependent("{name: db}", &starting);
    assert_eq!(state_of(&waiting), BundleState::WaitApplied);
    assert_eq!(ClusterHealth::of(Some(&waiting)), ClusterHealth::AwaitingDependency);
    let events = waiting.status.as_ref().unwrap().events_since(&BundleDeploymentStatus::default());
    assert_eq!(
        events.iter().map(|it| (it.reason, it.reason.is_warning())).collect::<Vec<_>>(),
        [(EventReason::AwaitingDependency, false)]
    );
    let tree =
        ResourceTree { sources: vec![], bundles: vec![], deployments: vec![&waiting, &starting], clusters: vec![] };
    assert_eq!(tree.tree()[0].children[0].next, "ballast status db");
    assert_eq!(state_of(&dependent("{name: typo}", &starting).0), BundleState::ErrApplied);

    // It is not broken, so a sibling that waits to prune is not advised to go ahead.
    let mut sibling = deployment("sibling");
    for it in [&mut waiting, &mut sibling] {
        it.labels_mut().insert("fleet.cattle.io/repo-name".into(), "repo".into());
    }
    let bundles = [&waiting, &sibling].map(|it| (it.name_any(), it.staged_version())).into();
    let blocked = with_context(&sibling, &waiting, Some(&Index { bundles, ..Index::default() }), |context| {
        context.await_siblings(&Inventory { deployment_id: "a".into(), ..Inventory::default() })
    });
    assert_eq!(blocked.map(|cause| cause.reason), Some(Reason::PruneWaiting));
}
