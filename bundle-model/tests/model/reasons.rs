//! The `reason` of each condition, and what is decided from it.

use bundle_model::{
    api::{Bundle, BundleDeployment, Cluster, ClusterGroup, Condition, ConditionType, GitRepo, Time},
    cause::{Cause, Reason},
    explain::ResourceTree,
    interventions::Interventions,
    object::{ObjectId, merge},
    readiness::Health,
    status::{Member, SyncReport, bundle_status, cluster_status, group_status, repo_status},
    targeting::StagedRollout,
};
use serde_json::{Value, json};

use crate::support::{typed, yaml};

/// A BundleDeployment that is Ready, but for what `status` says.
fn deployment(name: &str, status: &str) -> BundleDeployment {
    let mut all =
        yaml("{observedGeneration: 1, ready: true, nonModified: true, conditions: [{type: Deployed, status: 'True'}]}");
    merge(&mut all, &yaml(status));
    serde_json::from_value(json!({"metadata": {"name": name, "generation": 1}, "spec": {}, "status": all})).unwrap()
}

fn undeployed(status: &str, reason: &str) -> String {
    format!("conditions: [{{type: Deployed, status: '{status}', reason: {reason}, message: why}}]")
}

fn reason(kind: ConditionType, conditions: &[Condition]) -> &str {
    kind.find(conditions).map_or("absent", |condition| &condition.reason)
}

fn repo() -> GitRepo {
    typed("{metadata: {name: repo}, spec: {}, status: {gitJobStatus: Current}}")
}

fn bundle(members: &[Member<'_>], hold: Option<Cause>, error: Option<&Cause>) -> Bundle {
    let bundle: Bundle = typed("{metadata: {name: app, generation: 1}, spec: {}}");
    let release = StagedRollout { hold, ..StagedRollout::default() };
    Bundle { status: Some(bundle_status(&bundle, members, &release, error, "now")), ..bundle }
}

fn member(deployment: &BundleDeployment) -> Member<'_> {
    Member { name: "local".into(), deployment: Some(deployment), is_silent: false }
}

#[test]
fn every_roll_up_passes_on_the_reason_of_its_member() {
    for (status, expected) in [
        ("{}".to_owned(), ""),
        ("observedGeneration: 0".into(), "Waiting"),
        ("ready: false".into(), "NotReady"),
        ("{ready: false, nonReadyStatus: [{summary: {error: true}}]}".into(), "ObjectFailed"),
        ("nonModified: false".into(), "Modified"),
        (undeployed("Unknown", "PruneBlocked"), "PruneBlocked"),
        (undeployed("False", "RenderFailed"), "RenderFailed"),
        (undeployed("False", "FromANewerAgent"), "Error"),
    ] {
        let deployment = deployment("app", &status);
        let mut cluster: Cluster = typed("{metadata: {name: local}, spec: {}}");
        cluster.status = Some(cluster_status(&cluster, &[&deployment], None, Time::default()));
        let group: ClusterGroup = typed("{metadata: {name: all}, spec: {selector: {}}}");
        let conditions = [
            bundle(&[member(&deployment)], None, None).status.unwrap().conditions,
            repo_status(&repo(), None, &[], &[&deployment], &[], &Interventions::default()).conditions,
            group_status(&group, &[&cluster], "now").conditions,
            cluster.status.unwrap().conditions,
        ];
        assert_eq!(conditions.each_ref().map(|it| reason(ConditionType::Ready, it)), [expected; 4], "{status}");
    }
}

#[test]
fn a_roll_up_quotes_a_failure_before_a_wait_for_it() {
    let all = [
        deployment("b", &undeployed("Unknown", "DependencyNotReady")),
        deployment("c", "{ready: false, nonReadyStatus: [{summary: {error: true}}]}"),
    ];
    let status = repo_status(&repo(), None, &[], &all.each_ref(), &[], &Interventions::default());
    assert_eq!(reason(ConditionType::Ready, &status.conditions), "ObjectFailed");
    assert_eq!((status.summary.wait_applied, status.summary.err_applied, status.display.error), (1, 0, false));
    let listed = status.summary.non_ready_resources.iter().map(|entry| &entry.reason);
    assert!(listed.eq(["DependencyNotReady", "ObjectFailed"]));
}

#[test]
fn a_git_repo_says_which_step_of_a_sync_failed() {
    let done = |errors: &[&str], withheld: &[&str]| SyncReport::Done {
        snapshot: String::new(),
        commit: "c".into(),
        errors: errors.iter().map(Cause::warning).collect(),
        withheld: withheld.iter().map(ToString::to_string).collect(),
        skipped: Vec::new(),
        provenance: bundle_model::source::Provenance::default(),
        digest: String::new(),
        fresh_since: None,
    };
    let unreachable = SyncReport::FetchFailed {
        cause: Cause::new(bundle_model::cause::Reason::FetchFailed, "down"),
        webhook: String::new(),
    };
    for (report, expected) in [
        (SyncReport::Invalid("bad".into()), ["InvalidSpec", "absent", "InvalidSpec", "InvalidSpec"]),
        (unreachable, ["", "FetchFailed", "FetchFailed", "FetchFailed"]),
        (SyncReport::Writing { commit: "c".into(), awaited: None }, ["", "", "", "Waiting"]),
        (done(&["bad"], &[]), ["", "", "SyncFailed", "SyncFailed"]),
        (done(&[], &["old"]), ["", "", "", "Paused"]),
        (done(&[], &[]), ["", "", "", ""]),
    ] {
        let status = repo_status(&repo(), Some((1, &report)), &[], &[], &[], &Interventions::default());
        let kinds = [ConditionType::Accepted, ConditionType::GitPolling, ConditionType::Stalled, ConditionType::Ready];
        assert_eq!(kinds.map(|kind| reason(kind, &status.conditions)), expected, "{report:?}");
    }
}

#[test]
fn only_a_bundles_own_error_fails_its_git_repo_whatever_the_message_says() {
    let seen_from_repo = |bundle: Bundle| {
        let status = repo_status(&repo(), None, &[&bundle], &[], &[], &Interventions::default());
        let held = reason(ConditionType::Held, &bundle.status.unwrap().conditions).to_owned();
        [held, reason(ConditionType::Ready, &status.conditions).into(), status.failure]
    };
    let error = |reason| Cause::new(reason, "x(1) [Cluster y]");
    let quoted = "bundle app: x(1) [Cluster y]";
    let invalid = bundle(&[], None, Some(&error(Reason::InvalidTargets)));
    assert_eq!(seen_from_repo(invalid), ["absent", "InvalidTargets", quoted]);
    let unconfirmed = bundle(&[], None, Some(&error(Reason::RemovalUnconfirmed)));
    assert_eq!(seen_from_repo(unconfirmed), ["RemovalUnconfirmed", "RemovalUnconfirmed", quoted]);
    let halted = bundle(&[], Some(Cause::new(Reason::Halted, "no")), None);
    assert_eq!(seen_from_repo(halted), ["Halted", "Halted", "bundle app: no"]);
    let failed = deployment("app", &undeployed("False", "RenderFailed"));
    assert_eq!(seen_from_repo(bundle(&[member(&failed)], None, None)), ["absent", "", ""]);
}

#[test]
fn a_silent_cluster_says_so_whatever_it_last_reported() {
    let ready = deployment("app", "{}");
    let status = bundle(&[Member { is_silent: true, ..member(&ready) }], None, None).status.unwrap();
    assert_eq!(reason(ConditionType::Ready, &status.conditions), "ClusterSilent");
}

#[test]
fn a_deployed_git_repo_has_failed_only_if_its_reason_is_a_failure() {
    for (group, reason, has_failed) in [
        ("fleet.cattle.io", "Waiting", false),
        ("fleet.cattle.io", "NotReady", false),
        ("fleet.cattle.io", "DependencyNotReady", false),
        ("fleet.cattle.io", "RenderFailed", true),
        ("fleet.cattle.io", "ObjectFailed", true),
        ("fleet.cattle.io", "Error", true),
        ("example.com", "RenderFailed", false),
        ("example.com", "Error", true),
    ] {
        let object = json!({"status": {"conditions": [{"type": "Ready", "status": "False", "reason": reason}]}});
        let health = Health::of(&ObjectId::new(group, "GitRepo", "default", "a"), &object);
        assert_eq!(health.summary().unwrap().error, has_failed, "{group} {reason}");
    }
}

#[test]
fn the_next_command_for_a_rollout_follows_from_its_state() {
    let paused = "pauseConditions: [{reason: CanaryPauseStep}], phase: Paused";
    for (status, verb) in [
        (format!("{{{paused}, currentStepIndex: 1}}"), "promote"),
        (format!("{{{paused}, currentStepIndex: 0}}"), "status"),
        ("{phase: Degraded, abort: true}".into(), "status"),
        ("{phase: Degraded, message: aborted until promoted}".into(), "status"),
    ] {
        let mut rollout: Value = yaml(
            "{metadata: {generation: 1}, status: {observedGeneration: '1'},
              spec: {strategy: {canary: {steps: [{pause: {duration: 1m}}, {pause: {}}]}}}}",
        );
        merge(&mut rollout["status"], &yaml(&status));
        let summary = Health::of(&ObjectId::new("ballast.dev", "Rollout", "shop", "web"), &rollout).summary();
        let entry = json!({"apiVersion": "ballast.dev/v1alpha1", "kind": "Rollout", "namespace": "shop", "name": "web", "summary": summary});
        let deployment = deployment("app", &json!({"ready": false, "nonReadyStatus": [entry]}).to_string());
        let tree = ResourceTree { sources: vec![], bundles: vec![], deployments: vec![&deployment], clusters: vec![] };
        assert_eq!(tree.tree()[0].children[0].children[0].next, format!("ballast rollout {verb} web -n shop"));
    }
}
