//! The order of a deploy, and what a failure or a crash makes of it.

use std::{collections::BTreeMap, time::Duration};

use bundle_model::{
    api::{ConditionType, DeletionReason, keys},
    cause::{Cause, Reason},
    deploy::{
        BundleContext, Decision, Deletion, DeletionCause, Impact, Neighbours,
        planner::{MAX_STEPS, Memory},
    },
    index::{Index, StagedVersion},
    object::ObjectId,
};
use kube_core::ResourceExt;
use serde_json::json;

use crate::{
    app::{App, NOTHING},
    cluster::{Cluster, agent},
    support::{config_map, id, live, typed},
};

const CRD: &str =
    "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: ws.example.com},
    spec: {group: example.com, names: {kind: W}, versions: [{name: v1, served: true}]}}";
const INSTANCE: &str = "{apiVersion: example.com/v1, kind: W, metadata: {name: instance}}";
const OPERATOR: &str = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: operator}}";

fn hook(kind: &str, name: &str, events: &str) -> String {
    let api_version = if kind == "Job" { "batch/v1" } else { "v1" };
    format!(
        "{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: {name}, annotations: {{helm.sh/hook: '{events}'}}}}}}"
    )
}

fn with_data(name: &str, value: &str) -> String {
    format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}, data: {{key: {value}}}}}")
}

#[test]
fn stages_are_applied_in_order_once_definitions_are_established_and_pruned_in_reverse() {
    let mut app = App::default();
    assert_eq!(app.push(&[INSTANCE, OPERATOR, &config_map("settings"), CRD]).reconcile(), ["apply ws.example.com"]);
    assert_eq!(app.reason, "Waiting");
    app.set_condition("ws.example.com", "Established");
    assert_eq!(app.reconcile(), ["apply settings", "apply operator", "apply instance"]);
    assert_eq!(app.reason, "NotReady");
    assert_eq!(app.push(&[CRD]).reconcile(), ["delete instance", "delete operator", "delete settings"]);
}

#[test]
fn a_bundle_at_rest_writes_nothing() {
    let mut app = App::default();
    app.push(&[&config_map("a"), &hook("ConfigMap", "after", "post-install")]).reconcile();
    let outcome = app.cluster.reconcile("app", &mut Memory::default()).unwrap();
    assert_eq!((app.cluster.writes.len(), outcome.is_settled, outcome.requeue_at), (0, true, None));
}

#[test]
fn a_refusal_stops_later_stages_and_the_prune_and_is_retried_after_a_backoff() {
    let mut app = App::default();
    app.push(&[&config_map("old")]).reconcile();
    app.cluster.refused.push("apply bad".into());
    assert_eq!(app.push(&[&config_map("bad"), &config_map("good"), OPERATOR]).reconcile(), ["apply good"]);
    assert_eq!(app.reason, "Refused");
    app.cluster.refused.clear();
    assert_eq!(app.wait(Duration::from_millis(499)).reconcile(), NOTHING);
    assert_eq!(app.wait(Duration::from_millis(1)).reconcile(), ["apply bad", "apply operator", "delete old"]);
}

#[test]
fn nothing_is_applied_that_the_stored_inventory_does_not_name() {
    let mut app = App::default();
    app.cluster.refused.push("save".into());
    assert_eq!(app.push(&[&config_map("a")]).reconcile(), NOTHING);
    assert_eq!(app.reason, "Refused");
}

#[test]
fn a_failed_render_keeps_the_running_version() {
    let mut app = App::default();
    app.push(&[&config_map("a")]).reconcile();
    assert_eq!(app.push(&["["]).reconcile(), NOTHING);
    assert_eq!(app.reason, "RenderFailed");
}

#[test]
fn a_job_hook_holds_back_the_objects_until_it_succeeds_and_stops_them_if_it_fails() {
    for (end, writes, reason) in [("Complete", &["apply a", "run after"][..], ""), ("Failed", &[], "ReleaseFailed")] {
        let mut app = App::default();
        app.push(&[
            &config_map("a"),
            &hook("Job", "migrate", "pre-install"),
            &hook("ConfigMap", "after", "post-install"),
        ]);
        assert_eq!(app.reconcile(), ["run migrate"]);
        assert_eq!(app.reconcile(), NOTHING);
        app.set_condition("migrate", end);
        assert_eq!(app.reconcile(), writes);
        assert_eq!(app.reason, reason);
    }
}

#[test]
fn atomic_rolls_back_a_version_that_is_not_ready_in_time_and_does_not_try_it_again() {
    let mut app = App::default();
    app.push(&[&with_data("a", "old"), &config_map("dropped")]).reconcile();
    app.push(&[&with_data("a", "new"), OPERATOR]).edit().spec.options.helm = typed("{atomic: true, timeoutSeconds: 9}");
    assert_eq!(app.reconcile(), ["apply a", "apply operator"]);
    assert_eq!(app.wait(Duration::from_secs(9)).reconcile(), ["apply a", "apply dropped", "delete operator"]);
    assert_eq!((app.reason.as_str(), &app.cluster.objects[&id("a")]["data"]["key"]), ("RolledBack", &json!("old")));
    assert_eq!(app.wait(Duration::from_hours(1)).reconcile(), NOTHING);
}

#[test]
fn a_crash_after_any_write_ends_in_the_same_objects_with_each_hook_run_once() {
    let upgrade = |crash_after| {
        let mut app = App::default();
        app.push(&[&with_data("a", "old"), &config_map("dropped")]).reconcile();
        let hooks = [hook("ConfigMap", "before", "pre-upgrade"), hook("ConfigMap", "after", "post-upgrade")];
        app.push(&[&with_data("a", "new"), OPERATOR, &hooks[0], &hooks[1]]).cluster.crash_after = Some(crash_after);
        let has_crashed = app.cluster.reconcile("app", &mut app.memory).is_none();
        app.cluster.crash_after = None;
        let runs: Vec<String> = app.reconcile().into_iter().filter(|write| write.starts_with("run")).collect();
        assert_eq!(runs, ["run before", "run after"], "after {crash_after} writes");
        (has_crashed, app.cluster.objects)
    };
    let (_, expected) = upgrade(usize::MAX);
    let crashes: Vec<_> = (1..MAX_STEPS).map(upgrade).take_while(|(has_crashed, _)| *has_crashed).collect();
    assert!(crashes.len() > 6 && crashes.iter().all(|(_, objects)| *objects == expected));
}

#[test]
fn drift_is_corrected_on_request_or_ever_more_rarely() {
    let mut app = App::default();
    app.push(&[&with_data("a", "git")]).reconcile();
    let edit = |app: &mut App| app.cluster.objects.get_mut(&id("a")).unwrap()["data"]["key"] = "edited".into();
    edit(&mut app);
    assert_eq!((app.reconcile().len(), app.reason.as_str()), (0, "Modified"));
    app.edit().annotations_mut().insert(keys::REPAIR.into(), "once".into());
    assert_eq!(app.reconcile(), ["apply a"]);
    edit(&mut app);
    assert_eq!(app.reconcile(), NOTHING);

    app.edit().spec.correct_drift = typed("enabled: true");
    let corrected = (0..8).filter(|_| {
        edit(&mut app);
        !app.wait(Duration::from_secs(1)).reconcile().is_empty()
    });
    assert_eq!(corrected.collect::<Vec<_>>(), [0, 1, 3, 7]);
}

#[test]
fn a_comparison_outlasts_a_restart_until_the_object_git_or_the_rules_change() {
    let mut app = App::default();
    app.push(&[&with_data("a", "git"), &config_map("b")]).reconcile();
    let edit = |app: &mut App, to: &str| app.cluster.objects.get_mut(&id("a")).unwrap()["data"]["key"] = to.into();
    let comparisons_after_restart = |app: &mut App| {
        (app.memory, app.cluster.comparisons) = (Memory::default(), 0);
        app.reconcile();
        app.wait(Duration::from_secs(1)).reconcile();
        app.cluster.comparisons
    };
    edit(&mut app, "edited");
    assert_eq!(comparisons_after_restart(&mut app), 1);
    let message = app.message.clone();
    assert_eq!((comparisons_after_restart(&mut app), &app.message), (0, &message));
    assert_eq!(app.reason, "Modified");

    app.edit().spec.options.diff.compare_patches = vec![typed("{kind: ConfigMap, name: b, jsonPointers: [/data]}")];
    assert_eq!([(); 2].map(|()| comparisons_after_restart(&mut app)), [1, 0]);

    // An object that keeps changing does not cost a write each time.
    let saves_in_ten_minutes = (0..60).filter(|n| {
        let before = app.cluster.inventories.clone();
        edit(&mut app, &n.to_string());
        app.wait(Duration::from_secs(5)).reconcile();
        app.wait(Duration::from_secs(5)).reconcile();
        app.cluster.inventories != before
    });
    assert_eq!(saves_in_ten_minutes.count(), 2);

    // The status does not depend on the write.
    app.cluster.refused.push("save".into());
    edit(&mut app, "again");
    assert_eq!([(); 2].map(|()| comparisons_after_restart(&mut app)), [1, 1]);
    assert_eq!(app.reason, "Modified");
}

#[test]
fn a_removal_runs_its_hooks_around_the_deletions_and_releases_the_finalizer_last() {
    let mut app = App::default();
    app.push(&[
        &config_map("a"),
        &hook("ConfigMap", "before", "pre-delete"),
        &hook("ConfigMap", "after", "post-delete"),
    ]);
    app.reconcile();
    app.edit().metadata.deletion_timestamp = typed("'1970-01-01T00:00:00Z'");
    assert_eq!(app.reconcile(), NOTHING, "it was deleted for no stated reason");
    app.edit().annotations_mut().insert(keys::DELETION_REASON.into(), DeletionReason::Removed.name());
    assert_eq!(app.reconcile(), ["run before", "delete a", "run after", "forget", "finalize"]);
}

#[test]
fn a_prune_that_waits_for_a_paused_sibling_says_so_and_an_override_covers_one_version() {
    let mut app = App::default();
    app.push(&[&config_map("a"), &config_map("b"), &config_map("c")]).reconcile();
    let push = |app: &mut App, documents: &[&str]| {
        app.push(documents).cluster.push("sibling", "");
        let deployments = app.cluster.deployments.iter_mut();
        let bundles = deployments.map(|(name, it)| {
            it.labels_mut().insert(keys::REPO_NAME.into(), "repo".into());
            (name.clone(), it.staged_version())
        });
        app.cluster.index = Some(Index { bundles: bundles.collect(), ..Index::default() });
        app.reconcile()
    };
    assert_eq!((push(&mut app, &[&config_map("a"), &config_map("b")]).len(), app.reason.as_str()), (0, "PruneWaiting"));
    app.cluster.deployments.get_mut("sibling").unwrap().spec.paused = true;
    assert_eq!((app.reconcile().len(), app.reason.as_str()), (0, "PruneBlocked"));
    assert!(app.message.contains("but sibling is paused; `ballast prune app`"), "{}", app.message);

    let token = app.edit().prune_token();
    app.edit().annotations_mut().insert(keys::PRUNE_NOW.into(), token);
    assert_eq!(app.reconcile(), ["delete c"]);
    assert_eq!((push(&mut app, &[&config_map("a")]).len(), app.reason.as_str()), (0, "PruneBlocked"));
}

#[test]
fn a_claim_that_leaves_git_is_retained_and_the_bundle_is_ready() {
    let mut app = App::default();
    app.push(&[&config_map("a"), "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}}"]).reconcile();
    assert_eq!((app.push(&[&config_map("a")]).reconcile().len(), app.reason.as_str()), (0, ""));
    app.edit().spec.options.delete_data = true;
    app.edit().spec.staged_options.delete_data = true;
    assert_eq!(app.reconcile(), ["delete data"]);
    assert!(!app.cluster.objects.contains_key(&ObjectId::new("", "PersistentVolumeClaim", "default", "data")));
}

#[test]
fn a_version_that_gets_free_to_start_does_not_cut_short_a_hook_that_has_just_been_created() {
    let mut app = App::default();
    let hooks = [hook("Job", "first", "pre-install"), hook("Job", "second", "pre-install")];
    assert_eq!(app.push(&[&config_map("a"), &hooks[0], &hooks[1]]).reconcile(), ["run first"]);
    app.set_condition("first", "Complete");
    app.cluster.crash_after = Some(1);
    assert!(app.cluster.reconcile("app", &mut app.memory).is_none());

    app.push(&[&config_map("b"), &hooks[1]]).edit().spec.depends_on =
        typed("[{name: db, acceptedStates: [WaitApplied]}]");
    app.cluster.crash_after = None;
    app.cluster.after_write = Some(|all| drop(all.insert("db".into(), typed("{metadata: {name: db}, spec: {}}"))));
    assert_eq!(app.reconcile(), ["run second"]);
    assert_eq!(app.reconcile(), NOTHING);
}

#[test]
fn an_apply_that_the_watch_does_not_show_is_recorded_and_ends_the_reconcile() {
    let mut app = App::default();
    app.cluster.lag = Some(Cause::new(Reason::Unavailable, "the watch is silent"));
    assert_eq!(app.push(&[&config_map("a"), OPERATOR]).reconcile(), ["apply a"]);
    app.cluster.lag = None;
    assert_eq!(app.reconcile(), ["apply operator"]);
}

#[test]
fn a_hooks_secret_is_deleted_by_its_policy_even_while_secrets_count_as_data() {
    let impact = Impact { has_secrets_of_data: true, ..Impact::default() };
    let (id, live) = (&ObjectId::new("", "Secret", "default", "password"), &live("app"));
    let decide = |cause| Deletion { id, live, cause }.decide(&impact);
    assert_eq!(decide(DeletionCause::Prune { deletes_data: false }), Decision::RetainData);
    assert!(matches!(decide(DeletionCause::Hook { deletes_data: false }), Decision::Delete(_)));
}

#[test]
fn more_lost_claims_than_a_reconcile_has_steps_are_forgotten() {
    let claims =
        (0..=MAX_STEPS).map(|n| format!("{{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {{name: c{n}}}}}"));
    let mut app = App::default();
    app.push(&[&claims.collect::<Vec<_>>().join("\n---\n")]).reconcile();
    app.push(&[&config_map("a")]).reconcile();
    app.cluster.objects.retain(|id, _| !id.is_storage());
    app.reconcile();
    assert_eq!(app.cluster.inventories["app"].as_ref().unwrap().entries.len(), 1);
}

#[test]
fn depends_on_waits_for_the_indexed_version_of_its_dependency_and_of_no_other_bundle() {
    for (absent, writes) in [("db", &[][..]), ("unrelated", &["apply a"])] {
        let mut app = App::default();
        let own = app.push(&[&config_map("a")]).edit();
        own.labels_mut().insert(keys::REPO_NAME.into(), "repo".into());
        own.annotations_mut().insert(keys::STAGED_AT.into(), "1".into());
        own.spec.depends_on = typed("[{name: db, acceptedStates: [WaitApplied]}]");
        let mut bundles = BTreeMap::from([("app".into(), own.staged_version())]);
        bundles.insert("db".into(), app.cluster.push("db", "old").staged_version());
        bundles.insert(absent.into(), StagedVersion { id: "new".into(), stamp: "2".into() });
        app.cluster.index = Some(Index { bundles, ..Index::default() });
        assert_eq!(app.reconcile(), writes);
    }
}

/// Pushes one commit. Each bundle is given with its ConfigMaps and its `dependsOn`.
fn commit(cluster: &mut Cluster, bundles: &[(&str, &[&str], &str)]) {
    let mut index = Index::default();
    for (name, objects, depends_on) in bundles {
        let deployment = cluster.push(name, &objects.iter().map(|it| config_map(it)).collect::<Vec<_>>().join("---\n"));
        deployment.labels_mut().insert(keys::REPO_NAME.into(), "repo".into());
        deployment.spec.depends_on = typed(depends_on);
        index.bundles.insert((*name).into(), deployment.staged_version());
    }
    cluster.index = Some(index);
}

/// Reconciles bundles in turn, and returns the reason of each one's `Ready` condition.
fn reasons<const N: usize>(cluster: &mut Cluster, bundles: [&str; N]) -> [String; N] {
    bundles.map(|bundle| {
        let status = cluster.reconcile(bundle, &mut Memory::default()).unwrap().status.unwrap();
        let reason = ConditionType::Ready.find(&status.conditions).unwrap().reason.clone();
        cluster.deployments.get_mut(bundle).unwrap().status = Some(status);
        reason
    })
}

#[test]
fn an_object_moves_to_a_bundle_that_its_owner_depends_on() {
    let mut cluster = Cluster::default();
    commit(&mut cluster, &[("web", &["page", "moved"], "[]")]);
    reasons(&mut cluster, ["web"]);
    commit(&mut cluster, &[("web", &["page"], "[{name: db}]"), ("db", &["moved"], "[]")]);
    assert_eq!(reasons(&mut cluster, ["web", "db", "web"]), ["DependencyNotReady", "", ""]);
    assert!(!cluster.writes.contains(&"delete moved".into()));
}

#[test]
fn a_sibling_that_waits_for_a_dependency_does_not_count_as_broken() {
    let mut cluster = Cluster::default();
    commit(&mut cluster, &[("a", &["moved", "a"], "[]"), ("b", &["dropped"], "[]")]);
    reasons(&mut cluster, ["a", "b"]);
    let waits = "[{name: base}]";
    commit(&mut cluster, &[("a", &["a"], waits), ("b", &["b"], "[]"), ("c", &["moved"], "[]"), ("base", &["x"], "[]")]);
    assert_eq!(reasons(&mut cluster, ["a", "b", "c"]), ["DependencyNotReady", "PruneWaiting", "Waiting"]);
}

#[test]
fn a_deployed_version_warns_of_a_missing_dependency_and_follows_the_other_bundles() {
    let mut app = App::default();
    app.push(&[&config_map("a")]).reconcile();
    app.edit().spec.depends_on = typed("[{name: absent}]");
    let outcome = app.cluster.reconcile("app", &mut app.memory).unwrap();
    let conditions = outcome.status.unwrap().conditions;
    assert!(ConditionType::Supported.false_message(&conditions).unwrap().contains("absent") && !outcome.is_settled);
}

#[test]
fn a_claim_that_its_hook_policy_would_delete_is_listed_as_retained() {
    let claim = hook("PersistentVolumeClaim", "scratch", "pre-install")
        .replace("annotations: {", "annotations: {helm.sh/hook-delete-policy: hook-succeeded, ");
    let mut app = App::default();
    for version in ["a", "b"] {
        app.push(&[&config_map(version), &claim]).reconcile();
        let retained: Vec<_> = app.cluster.inventories["app"].as_ref().unwrap().retained().collect();
        assert_eq!(retained.iter().map(|it| &it.object.name).collect::<Vec<_>>(), ["scratch"]);
    }
}

/// The bundle `app` has deployed `dropped`, and a commit without it has arrived. Its sibling has recorded that commit.
fn about_to_prune() -> App {
    let mut app = App::default();
    commit(&mut app.cluster, &[("app", &["a", "dropped"], "[]"), ("sibling", &["s"], "[]")]);
    reasons(&mut app.cluster, ["app", "sibling"]);
    commit(&mut app.cluster, &[("app", &["a"], "[]"), ("sibling", &["s"], "[]")]);
    app.cluster.writes.clear();
    app
}

fn index_as_staged(cluster: &mut Cluster) {
    let bundles = cluster.deployments.iter().map(|(name, it)| (name.clone(), it.staged_version())).collect();
    cluster.index = Some(Index { bundles, ..Index::default() });
}

#[test]
fn a_prune_waits_for_an_index_and_for_the_bundles_own_newest_version() {
    assert_eq!(about_to_prune().reconcile(), ["delete dropped"]);

    let mut app = about_to_prune();
    app.cluster.index = None;
    assert_eq!((app.reconcile().len(), app.reason.as_str()), (0, "PruneBlocked"));

    let mut app = about_to_prune();
    app.edit().spec.staged_deployment_id = config_map("dropped");
    index_as_staged(&mut app.cluster);
    assert_eq!(app.reconcile(), NOTHING);
}

#[test]
fn a_prune_waits_for_a_sibling_whose_version_atomic_has_undone() {
    let mut app = about_to_prune();
    app.cluster.push("sibling", &config_map("bad")).spec.options.helm.atomic = true;
    app.cluster.refused.push("apply bad".into());
    index_as_staged(&mut app.cluster);
    assert_eq!(reasons(&mut app.cluster, ["sibling", "app"]), ["RolledBack", "PruneBlocked"]);
}

#[test]
fn an_object_whose_scope_is_unknown_is_not_applied_and_holds_up_a_siblings_prune() {
    let mut app = about_to_prune();
    app.cluster.push("sibling", INSTANCE);
    index_as_staged(&mut app.cluster);
    assert_eq!(reasons(&mut app.cluster, ["sibling", "app"]), ["KindNotServed", "PruneBlocked"]);
}

#[test]
fn an_override_of_the_wait_covers_neither_a_revert_to_its_version_nor_the_removal() {
    let overridden = || {
        let mut app = about_to_prune();
        app.cluster.index = None;
        let token = app.edit().prune_token();
        app.edit().annotations_mut().insert(keys::PRUNE_NOW.into(), token);
        app
    };
    assert_eq!(overridden().reconcile(), ["delete dropped"]);

    let mut app = overridden();
    app.edit().annotations_mut().insert(keys::STAGED_AT.into(), "again".into());
    assert_eq!(app.reconcile(), NOTHING);

    let mut app = overridden();
    remove(&mut app);
    assert_eq!(app.reconcile(), NOTHING);
}

fn remove(app: &mut App) {
    app.edit().metadata.deletion_timestamp = typed("'1970-01-01T00:00:00Z'");
    app.edit().annotations_mut().insert(keys::DELETION_REASON.into(), DeletionReason::Removed.name());
}

#[test]
fn the_last_bundle_of_a_gitrepo_is_removed_without_an_index() {
    let mut app = about_to_prune();
    app.cluster.deployments.remove("sibling");
    app.cluster.index = None;
    remove(&mut app);
    assert_eq!(app.reconcile(), ["delete a", "delete dropped", "forget", "finalize"]);
}

#[test]
fn a_bundle_and_its_sibling_each_count_as_unrendered_until_their_staged_version_is_recorded() {
    for behind in [None, Some("app"), Some("sibling")] {
        let mut app = about_to_prune();
        app.reconcile();
        let Cluster { deployments, inventories, .. } = &mut app.cluster;
        if let Some(name) = behind {
            deployments.get_mut(name).unwrap().spec.staged_deployment_id = "newer".into();
        }
        let context = BundleContext {
            bundle: "app",
            deployment: &deployments["app"],
            agent: &agent(),
            neighbours: &Neighbours::of("app", &*inventories, |_| true),
            others: &deployments.values().collect::<Vec<_>>(),
            index: None,
        };
        assert_eq!(context.unrendered(inventories["app"].as_ref().unwrap()).as_deref(), behind);
    }
}

#[test]
fn an_object_is_contested_if_its_owner_is_paused_or_is_a_dependent_that_still_wants_it() {
    for (objects, depends_on, is_paused) in [(&["page"][..], "[]", true), (&["page", "moved"], "[{name: db}]", false)] {
        let mut cluster = Cluster::default();
        commit(&mut cluster, &[("web", &["page", "moved"], "[]")]);
        reasons(&mut cluster, ["web"]);
        commit(&mut cluster, &[("web", objects, depends_on), ("db", &["moved"], "[]")]);
        cluster.deployments.get_mut("web").unwrap().spec.paused = is_paused;
        assert_eq!(reasons(&mut cluster, ["db"]), ["Contested"], "{depends_on}");
    }
}

#[test]
fn depends_on_waits_for_an_index_of_its_own_version_and_a_selector_for_every_bundle_in_it() {
    for (behind, writes) in [(None, &["apply a"][..]), (Some("app"), &[]), (Some("db"), &[])] {
        let mut app = App::default();
        let depends_on = "[{selector: {}, acceptedStates: [WaitApplied]}]";
        commit(&mut app.cluster, &[("app", &["a"], depends_on), ("db", &["b"], "[]")]);
        app.edit().annotations_mut().insert(keys::STAGED_AT.into(), "1".into());
        index_as_staged(&mut app.cluster);
        if let Some(name) = behind {
            let version = app.cluster.index.as_mut().unwrap().bundles.get_mut(name).unwrap();
            // After a revert, only the stamp tells the bundle's own version from that of an old index.
            *(if name == "app" { &mut version.stamp } else { &mut version.id }) = "another".into();
        }
        assert_eq!(app.reconcile(), writes, "{behind:?}");
    }
}

#[test]
fn a_bundle_that_returns_after_a_crash_in_its_removal_gets_its_objects_back() {
    for crash_after in [1, 2] {
        let mut app = App::default();
        app.push(&[&config_map("a")]).reconcile();
        let deployment = app.edit().clone();
        remove(&mut app);
        app.cluster.crash_after = Some(crash_after);
        assert!(app.cluster.reconcile("app", &mut app.memory).is_none());
        (app.cluster.crash_after, *app.edit()) = (None, deployment);
        app.reconcile();
        assert!(app.cluster.objects.contains_key(&id("a")), "after {crash_after} writes");
    }
}

#[test]
fn kept_objects_in_more_namespaces_than_a_reconcile_has_steps_are_forgotten() {
    let kept = (0..=MAX_STEPS).map(|n| {
        let metadata = format!("{{name: kept, namespace: n{n}, annotations: {{helm.sh/resource-policy: keep}}}}");
        format!("{{apiVersion: v1, kind: ConfigMap, metadata: {metadata}}}")
    });
    let mut app = App::default();
    app.push(&[&kept.collect::<Vec<_>>().join("\n---\n")]).reconcile();
    assert_eq!(app.push(&[&config_map("a")]).reconcile(), ["apply a"]);
    assert_eq!(app.cluster.inventories["app"].as_ref().unwrap().entries.len(), 1);
}

#[test]
fn the_running_version_is_still_corrected_while_a_new_one_cannot_be_saved() {
    let mut app = App::default();
    app.push(&[&config_map("a")]).reconcile();
    app.cluster.refused.push("save".into());
    app.cluster.objects.clear();
    app.push(&[&config_map("b")]).edit().spec.correct_drift = typed("enabled: true");
    assert_eq!(app.reconcile(), ["apply a"]);
}
