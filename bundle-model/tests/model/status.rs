mod dependencies;

use std::sync::Arc;

use bundle_model::{
    api::{Bundle, BundleDeployment, BundleDeploymentStatus, BundleState, ConditionType, GitRepo},
    cause::{Cause, Reason},
    deploy::{Drift, Finding, Inventory, Live, Progress, Report, ResourceStatus, deployment_status},
    interventions::Interventions,
    readiness::Health,
    status::*,
    text::json_len,
};
use proptest::prelude::*;

use crate::support::{id, live, seeded, typed};

fn deployment(name: &str) -> BundleDeployment {
    let labels = format!("{{fleet.cattle.io/bundle-name: {name}}}");
    typed(&format!(
        "{{metadata: {{name: {name}, generation: 1, labels: {labels}}}, spec: {{deploymentID: a, stagedDeploymentID: a}}}}"
    ))
}

fn resource_status(index: usize, sort: u8) -> ResourceStatus {
    let present = |health, replicas| {
        Finding::Present(Arc::new(Live { health, ..live("app") }), Drift::default().with_replicas(replicas))
    };
    let finding = match sort {
        0 => present(Health::Ready, None),
        1 => present(Health::InProgress("starting".into()), None),
        2 => present(Health::Failed("crashing".into()), Some(1)),
        3 => Finding::Missing,
        4 => Finding::NotOurs,
        _ => Finding::Extra,
    };
    ResourceStatus { object: id(&format!("object-{index}")).reference("v1"), finding, obstacle: None }
}

fn status(
    deployment: &BundleDeployment,
    progress: Progress,
    statuses: Vec<ResourceStatus>,
    now: &str,
) -> BundleDeploymentStatus {
    let inventory = Inventory { deployment_id: "a".into(), ..Inventory::default() };
    deployment_status(
        deployment,
        Report { inventory: &inventory, progress, statuses: Ok(statuses), rival_claims: Vec::new(), notes: Vec::new() },
        now,
    )
}

fn reporting(name: &str, statuses: Vec<ResourceStatus>) -> BundleDeployment {
    let mut deployment = deployment(name);
    deployment.status = Some(status(&deployment, Progress::Complete, statuses, "then"));
    deployment
}

fn repo_and_bundle(observed_generation: i64) -> (GitRepo, Bundle) {
    let bundle = format!(
        "{{metadata: {{name: app, generation: 2}}, spec: {{}}, status: {{observedGeneration: {observed_generation}}}}}"
    );
    (typed("{metadata: {name: repo}, spec: {}, status: {gitJobStatus: Current}}"), typed(&bundle))
}

fn in_two_orders<T: Clone + std::fmt::Debug>(
    items: impl Strategy<Value = Vec<T>>,
) -> impl Strategy<Value = (Vec<T>, Vec<T>)> {
    items.prop_flat_map(|items| (Just(items.clone()), Just(items).prop_shuffle()))
}

fn any_sightings() -> impl Strategy<Value = Vec<ResourceStatus>> {
    prop::collection::vec(0..6_u8, 0..60)
        .prop_map(|sorts| sorts.into_iter().enumerate().map(|(index, sort)| resource_status(index, sort)).collect())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_order_of_objects_gives_the_same_bytes((ordered, shuffled) in in_two_orders(any_sightings())) {
        let bytes = |statuses| serde_json::to_string(&status(&deployment("app"), Progress::Complete, statuses, "now")).unwrap();
        prop_assert_eq!(bytes(ordered), bytes(shuffled));
    }

    #[test]
    fn lists_are_the_first_ten_of_the_whole_and_counts_cover_everything(statuses in any_sightings()) {
        let is_modified = |s: &&ResourceStatus| !matches!(&s.finding, Finding::Present(_, drift) if drift.is_clean());
        let mut modified: Vec<_> = statuses.iter().filter(is_modified).map(|s| s.object.name.clone()).collect();
        modified.sort();
        let unready = statuses.iter().filter(|s| matches!(&s.finding, Finding::Present(live, _) if live.health != Health::Ready)).count();
        let status = status(&deployment("app"), Progress::Complete, statuses.clone(), "now");

        prop_assert!(status.modified_status.iter().map(|entry| &entry.object.name).eq(modified.iter().take(10)));
        prop_assert_eq!(status.non_ready_status.len(), unready.min(10));
        prop_assert_eq!(status.incomplete_state, modified.len() > 10 || unready > 10);
        let counts = status.resource_counts;
        prop_assert_eq!(counts.ready + counts.not_ready + counts.modified + counts.missing, counts.desired_ready);
        prop_assert_eq!(usize::try_from(counts.desired_ready + counts.orphaned).unwrap(), statuses.len());
    }

    #[test]
    fn the_passing_of_time_changes_no_status(statuses in any_sightings()) {
        let deployment = reporting("app", statuses.clone());
        prop_assert_eq!(Some(status(&deployment, Progress::Complete, statuses, "later")), deployment.status);
    }

    #[test]
    fn any_order_of_deployments_gives_the_same_roll_up(
        (ordered, shuffled) in in_two_orders(prop::collection::vec(0..6_u8, 0..25).prop_map(|sorts| sorts.into_iter().enumerate().collect()))
    ) {
        let bytes = |members: Vec<(usize, u8)>| {
            let deployments: Vec<_> = members.into_iter().map(|(n, sort)| reporting(&format!("b{n}"), vec![resource_status(n % 7, sort)])).collect();
            serde_json::to_string(&repo_status(&repo_and_bundle(2).0, None, &[], &deployments.iter().collect::<Vec<_>>(), &[], &Interventions::default())).unwrap()
        };
        prop_assert_eq!(bytes(ordered), bytes(shuffled));
    }
}

#[test]
fn the_state_is_the_first_that_applies() {
    let state = |progress, sorts: &[u8]| {
        let statuses = sorts.iter().enumerate().map(|(index, sort)| resource_status(index, *sort)).collect();
        status(&deployment("app"), progress, statuses, "now").display.state.unwrap()
    };
    assert_eq!(state(Progress::Failed(Cause::new(Reason::Refused, "no")), &[1, 3]), BundleState::ErrApplied);
    assert_eq!(state(Progress::waiting("soon"), &[1, 3]), BundleState::WaitApplied);
    assert_eq!(state(Progress::Complete, &[1, 3]), BundleState::NotReady);
    assert_eq!(state(Progress::Complete, &[0, 3]), BundleState::Modified);
    assert_eq!(state(Progress::Complete, &[0]), BundleState::Ready);
}

#[test]
fn only_the_first_unready_status_of_a_spec_may_wait() {
    let (fresh, starting) = (deployment("app"), || vec![resource_status(0, 1)]);
    let may_wait = |deployment: &BundleDeployment, progress, statuses| {
        bundle_model::status::status_debounce(deployment, &status(deployment, progress, statuses, "now"), []).is_some()
    };
    let milliseconds_beside = |others| {
        let (other, unready) = (deployment("other"), status(&fresh, Progress::Complete, starting(), "now"));
        let all = std::iter::repeat_n(&other, others).chain([&fresh]);
        bundle_model::status::status_debounce(&fresh, &unready, all).unwrap().as_millis()
    };
    assert_eq!([0, 5, 500].map(milliseconds_beside), [750, 1000, 3000]);
    assert!(may_wait(&fresh, Progress::Complete, starting()));
    assert!(!may_wait(&reporting("app", vec![resource_status(0, 0)]), Progress::Complete, starting()), "it was Ready");
    assert!(!may_wait(&fresh, Progress::Failed(Cause::new(Reason::Refused, "refused")), starting()));
    for sort in [0, 2, 3] {
        assert!(!may_wait(&fresh, Progress::Complete, vec![resource_status(0, sort)]), "{sort}");
    }
}

#[test]
fn a_member_that_stays_unready_keeps_no_roll_up_back() {
    let (stuck, fresh, ready) =
        (reporting("a", vec![resource_status(0, 1)]), deployment("b"), reporting("b", Vec::new()));
    let may_wait = |shown, members: &[&BundleDeployment]| {
        bundle_model::status::rollup_debounce(
            Some(&bundle_model::api::Summary { not_ready: shown, ..bundle_model::api::Summary::default() }),
            &[],
            members,
        )
        .is_some()
    };
    assert!(may_wait(0, &[&stuck, &ready]) && may_wait(1, &[&stuck, &fresh]));
    assert!(!may_wait(1, &[&stuck, &ready]) && !may_wait(1, &[&ready]));
}

#[test]
fn a_bundle_says_nothing_while_its_deployment_waits_in_line() {
    let (_, changed) = repo_and_bundle(1);
    let delay = bundle_model::status::bundle_debounce(&changed, &[&deployment("app")], 50);
    assert!(delay.unwrap().as_secs() == 0, "its old status would stand");
    let bundle = Bundle { status: None, ..changed };
    let seconds = |deployment: &BundleDeployment, backlog| {
        bundle_model::status::bundle_debounce(&bundle, &[deployment], backlog).map(|delay| delay.as_secs())
    };
    assert_eq!([0, 50, 5000].map(|backlog| seconds(&deployment("app"), backlog)), [Some(0), Some(10), Some(30)]);
    assert_eq!(seconds(&reporting("app", vec![resource_status(0, 1)]), 50), Some(0));
    assert_eq!(seconds(&reporting("app", Vec::new()), 50), None);
}

#[test]
fn what_stopped_a_bundle_does_not_outlast_the_push_that_changes_it() {
    for old in [
        "conditions: [{type: Ready, status: 'False', reason: InvalidTargets}]",
        "conditions: [{type: Held, status: 'True'}]",
        "gates: [{reason: AwaitingApproval}]",
    ] {
        let bundle =
            format!("{{metadata: {{name: app, generation: 2}}, spec: {{}}, status: {{observedGeneration: 1, {old}}}}}");
        assert_eq!(bundle_model::status::bundle_debounce(&typed(&bundle), &[&deployment("app")], 0), None, "{old}");
    }
}

#[test]
fn an_old_ready_never_speaks_for_a_new_version() {
    let mut deployment = reporting("app", vec![resource_status(0, 0)]);
    let is_ready = |observed, deployment: &BundleDeployment| {
        let (repo, bundle) = repo_and_bundle(observed);
        ConditionType::Ready
            .false_message(
                &repo_status(&repo, None, &[&bundle], &[deployment], &[], &Interventions::default()).conditions,
            )
            .is_none()
    };
    assert!(is_ready(2, &deployment));
    assert!(!is_ready(1, &deployment), "the Bundle has not been handed on");
    deployment.metadata.generation = Some(2);
    assert!(!is_ready(2, &deployment), "the BundleDeployment has not been looked at");
}

#[test]
fn ten_thousand_objects_stay_within_the_budgets() {
    let deployment = reporting("app", (0..10_000).map(|index| resource_status(index, 0)).collect());
    let status = deployment.status.as_ref().unwrap();
    assert!(json_len(&status.resources) <= MAX_RESOURCES_BYTES);
    assert_eq!(status.resources.len() + usize::try_from(status.omitted_resources).unwrap(), 10_000);
    let rolled_up = repo_status(&repo_and_bundle(2).0, None, &[], &[&deployment], &[], &Interventions::default());
    assert!(json_len(&rolled_up.resources) <= MAX_ROLLUP_BYTES);
    assert_eq!(
        (
            rolled_up.resource_counts.ready,
            rolled_up.resources.len() + usize::try_from(rolled_up.omitted_resources).unwrap()
        ),
        (10_000, 10_000)
    );
}
