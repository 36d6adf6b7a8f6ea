//! The annotations of Argo CD and Flux, and objects with `generateName`.

use std::time::Duration;

use bundle_model::{
    api::Options,
    deploy::planner::{Memory, RECHECK},
    render::from_raw,
};
use itertools::Itertools;
use serde_json::json;

use crate::{
    app::{App, NOTHING},
    support::{config_map, files, id, render, typed},
};

/// An object whose annotations are given without `argocd.argoproj.io/`.
fn argo(kind: &str, name: &str, annotations: &[(&str, &str)]) -> String {
    let annotations: serde_json::Value =
        annotations.iter().map(|(key, value)| (format!("argocd.argoproj.io/{key}"), *value)).collect();
    let api_version = if kind == "Job" { "batch/v1" } else { "v1" };
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "annotations": annotations}}).to_string()
}

fn flux(name: &str, annotation: &str, value: &str) -> String {
    let metadata = format!("{{name: {name}, annotations: {{kustomize.toolkit.fluxcd.io/{annotation}}}}}");
    format!("{{apiVersion: v1, kind: ConfigMap, metadata: {metadata}, data: {{key: {value}}}}}")
}

fn switched_on(documents: &[&str]) -> App {
    let mut app = App::default();
    app.push(documents).edit().spec.options = typed("argoCD: {syncWaves: true, hooks: true}");
    app
}

#[test]
fn a_wave_waits_until_the_one_before_is_ready_and_waves_are_pruned_in_reverse() {
    let (first, last) =
        (argo("Job", "first", &[("sync-wave", "-1")]), argo("ConfigMap", "last", &[("sync-wave", "10")]));
    let mut app = switched_on(&[&last, &config_map("middle"), &first, &argo("Namespace", "default", &[])]);
    assert_eq!(app.reconcile(), ["apply default", "apply first"]);
    assert!(app.message.starts_with("wave 0: waiting for Job default/first"), "{}", app.message);
    app.set_condition("first", "Complete");
    assert_eq!(app.reconcile(), ["apply middle", "apply last"]);
    let writes = app.push(&[&argo("Namespace", "default", &[])]).reconcile();
    assert_eq!(writes, ["delete last", "delete middle", "delete first"]);
}

#[test]
fn a_new_version_gets_past_a_wave_that_has_failed() {
    let (first, last) = (argo("Job", "first", &[]), argo("ConfigMap", "last", &[("sync-wave", "1")]));
    let mut app = switched_on(&[&first, &last]);
    app.reconcile();
    app.set_condition("first", "Failed");
    assert_eq!((app.reconcile().len(), app.reason.as_str()), (0, "ReleaseFailed"));
    assert_eq!(app.push(&[&last]).reconcile(), ["apply last", "delete first"]);
}

#[test]
fn hooks_run_at_their_phase_and_wave_and_once_each_even_if_the_agent_restarts() {
    let hook = |name, phase, wave| argo("ConfigMap", name, &[("hook", phase), ("sync-wave", wave)]);
    let mut app = switched_on(&[
        &hook("post", "PostSync", "-5"),
        &hook("pre", "PreSync", "5"),
        &argo("Job", "during", &[("hook", "Sync"), ("hook-delete-policy", "HookSucceeded")]),
        &hook("failure", "SyncFail", "0"),
        &hook("skipped", "Skip", "0"),
        &config_map("same-wave"),
        &argo("Job", "later", &[("sync-wave", "1")]),
    ]);
    assert_eq!(app.reconcile(), ["run pre", "apply same-wave", "run during"]);
    app.set_condition("during", "Complete");
    app.memory = Memory::default();
    assert_eq!(app.reconcile(), ["delete during", "apply later"]);
    assert_eq!(app.wait(Duration::from_hours(2)).reconcile(), NOTHING);
    app.set_condition("later", "Complete");
    assert_eq!((app.reconcile(), app.reason.as_str()), (vec!["run post".into()], ""));
}

#[test]
fn sync_fail_hooks_run_once_after_a_failed_hook_or_a_refusal() {
    let on_failure = argo("ConfigMap", "failure", &[("hook", "SyncFail")]);
    let mut app = switched_on(&[&argo("Job", "pre", &[("hook", "PreSync")]), &on_failure, &config_map("a")]);
    app.reconcile();
    app.set_condition("pre", "Failed");
    assert_eq!((app.reconcile(), app.reason.as_str()), (vec!["run failure".into()], "ReleaseFailed"));

    let mut app = switched_on(&[&on_failure, &config_map("a")]);
    app.cluster.refused.push("apply a".into());
    assert_eq!((app.reconcile(), app.reason.as_str()), (vec!["run failure".into()], "Refused"));
    assert_eq!(app.wait(Duration::from_hours(1)).reconcile(), NOTHING);
    app.cluster.refused.clear();
    assert_eq!(app.wait(Duration::from_hours(1)).reconcile(), ["apply a"]);
}

#[test]
fn argos_annotations_are_reported_while_off_and_checked_while_on() {
    let file = argo("Job", "a", &[("hook", "PreSynk"), ("sync-wave", "first")]);
    let rendered = render(&[("a.yaml", &file)], &Options::default()).unwrap();
    assert_eq!((rendered.manifests.len(), rendered.manifests[0].wave), (1, 0));
    assert_eq!(
        rendered.notes,
        [
            "argocd.argoproj.io/sync-wave has no effect without argoCD.syncWaves: Job default/a",
            "argocd.argoproj.io/hook has no effect without argoCD.hooks: Job default/a"
        ]
    );
    let error = |file: &str, options| render(&[("a.yaml", file)], &typed(options)).unwrap_err().to_string();
    assert!(error(&file, "argoCD: {syncWaves: true}").ends_with("sync-wave must be a whole number"));
    assert!(error(&file.replace("first", "1"), "argoCD: {hooks: true}").contains("hook takes only PreSync, Sync,"));
}

#[test]
fn flux_leaves_out_what_is_ignored_and_only_creates_what_is_if_not_present() {
    let version = |value| {
        [
            flux("once", "ssa: IfNotPresent", value),
            flux("a", "ssa: ignore", value),
            flux("b", "reconcile: disabled", value),
        ]
    };
    let mut app = App::default();
    assert_eq!(app.push(&[&version("first").join("\n---\n")]).reconcile(), ["apply once"]);
    app.edit().spec.correct_drift = typed("enabled: true");
    assert_eq!(app.push(&[&version("second").join("\n---\n")]).reconcile(), NOTHING);
    assert_eq!(app.reason, "");
    app.cluster.objects.clear();
    assert_eq!(app.reconcile(), ["apply once"]);
}

#[test]
fn a_live_object_with_reconcile_disabled_is_left_alone_until_that_is_removed() {
    const KEY: &str = "kustomize.toolkit.fluxcd.io/reconcile";
    let mut app = App::default();
    let annotate = |app: &mut App, name, value: &str| {
        app.cluster.objects.get_mut(&id(name)).unwrap()["metadata"]["annotations"][KEY] = value.into();
    };
    app.push(&[&flux("a", "ssa: Override", "first"), &config_map("b")]).reconcile();
    annotate(&mut app, "a", "disabled");
    annotate(&mut app, "b", "disabled");
    assert_eq!(app.push(&[&flux("a", "ssa: Override", "second")]).reconcile(), NOTHING);
    assert_eq!(app.reason, "");
    annotate(&mut app, "a", "enabled");
    assert_eq!(app.reconcile(), ["apply a"]);
}

#[test]
fn generate_name_gives_a_hook_a_new_name_for_each_run_and_an_object_a_lasting_one() {
    let named = |rest| format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{generateName: x-, {rest}}}}}");
    let hook = named("annotations: {helm.sh/hook: 'pre-install,pre-upgrade'}");
    let mut app = App::default();
    let mut writes = app.push(&[&hook, &hook, &named(""), &named("labels: {v: a}")]).reconcile();
    writes.extend(app.push(&[&hook, &hook, &named(""), &named("labels: {v: a}"), &config_map("b")]).reconcile());
    let count = |verb| writes.iter().filter(|it| it.starts_with(verb)).unique().count();
    assert_eq!((count("run x-"), count("apply x-"), writes.len()), (4, 2, 7), "{writes:?}");
}

#[test]
fn an_object_that_comes_to_be_skipped_is_not_pruned() {
    let mut app = switched_on(&[&config_map("a")]);
    app.reconcile();
    assert_eq!(app.push(&[&argo("ConfigMap", "a", &[("hook", "Skip")])]).reconcile(), NOTHING);
}

#[test]
fn a_wave_that_is_not_ready_prunes_the_workload_that_it_replaces() {
    let later = |name| argo("ConfigMap", name, &[("sync-wave", "1")]);
    let mut app = switched_on(&[&argo("Job", "old", &[])]);
    app.reconcile();
    assert_eq!(app.push(&[&argo("Job", "new", &[]), &later("a")]).reconcile(), ["apply new", "delete old"]);
}

#[test]
fn an_object_that_is_created_only_if_missing_is_created_once_someone_elses_has_gone() {
    let mut app = App::default();
    app.cluster.objects.insert(id("a"), json!({"metadata": {"name": "a"}}));
    assert_eq!(app.push(&[&flux("a", "ssa: IfNotPresent", "git")]).reconcile(), NOTHING);
    app.cluster.objects.clear();
    assert_eq!(app.reconcile(), ["apply a"]);
}

#[test]
fn a_health_check_that_matches_no_object_is_reported() {
    let options = typed("healthChecks: [{apiVersion: example.com/v1, kind: Voll, current: 'true'}]");
    let notes = render(&[("a.yaml", &config_map("a"))], &options).unwrap().notes;
    assert_eq!(notes, ["healthChecks: the bundle has no Voll of example.com/v1"]);
}

#[test]
fn removing_or_moving_a_job_with_a_generated_name_runs_no_other_again() {
    let job =
        |step| format!("{{apiVersion: batch/v1, kind: Job, metadata: {{generateName: x-}}, spec: {{step: {step}}}}}");
    let mut app = App::default();
    let names = app.push(&[&job(1)]).reconcile();
    assert_eq!(app.push(&[&job(2), &job(1), &job(2)]).reconcile().len(), 2);
    assert_eq!(app.push(&[&job(2), &job(2)]).reconcile(), [names[0].replace("apply", "delete")]);
}

#[test]
fn a_near_miss_of_a_mark_is_an_error_and_another_unknown_value_is_reported() {
    let review = |map: &str, key: &str, value: &str| {
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", map: {key: value}}});
        let mut raw = from_raw(&files(&[("a.yaml", &object.to_string())])).unwrap();
        match raw.review_marks() {
            Ok(()) => raw.notes.iter().map(|note| note.reason.name()).join(" "),
            Err(error) => error.to_string().split_once("the nearest is ").unwrap().1.into(),
        }
    };
    let flux = |name| format!("kustomize.toolkit.fluxcd.io/{name}");
    let (helm, argo) = ("helm.sh/resource-policy", "argocd.argoproj.io/sync-options");
    for (key, value, expected) in [
        (&*flux("prune"), "disabeld", "disabled"),
        (&flux("prune"), " Disabled", ""),
        (&flux("prune"), "enabled", ""),
        (&flux("prune"), "", ""),
        (&flux("prune"), "false", "InvalidSpec"),
        (&flux("prnue"), "disabled", &*flux("prune")),
        (&flux("name"), "disabled", ""),
        (&flux("reconcile"), "disable", "disabled"),
        (&flux("force"), "enable", "enabled"),
        (&flux("ssa"), "if-not-present", "IfNotPresent"),
        (&flux("ssa"), "Ignroe", "Ignore"),
        (helm, "kepe", "keep"),
        (helm, "\"keep\"", "keep"),
        (helm, "delete", ""),
        (helm, "none", "Warning"),
        ("helm.sh/resource_policy", "keep", helm),
        (argo, "Replace=true, Prune=flase", "Prune=false"),
        (argo, "Delte=false", "Delete=false"),
        (argo, "Replace=true Prune=false", "Prune=false"),
        (argo, "Prune=no", "InvalidSpec"),
        (argo, "Prune=true,PruneLast=true,PruneLast=false,Replace=false,Force=false,Validate=false,Delete=confirm", ""),
        ("argocd.argoproj.io/sync-option", "Prune=false", argo),
    ] {
        assert_eq!(review("annotations", key, value), expected, "{key}: {value}");
    }
    assert_eq!(review("labels", &flux("prune"), "disabeld"), "disabled");
}

fn custom(name: &str) -> String {
    format!("{{apiVersion: served.example.com/v1, kind: Rule, metadata: {{name: {name}}}}}")
}

#[test]
fn a_sync_hook_waits_until_the_waves_below_it_are_ready() {
    let hook = argo("ConfigMap", "hook", &[("hook", "Sync"), ("sync-wave", "1")]);
    let mut app = switched_on(&[&argo("Job", "first", &[]), &hook]);
    assert_eq!(app.reconcile(), ["apply first"]);
    app.set_condition("first", "Complete");
    assert_eq!(app.reconcile(), ["run hook"]);
}

#[test]
fn sync_fail_hooks_run_after_a_timeout_which_still_stands_after_them() {
    let slow = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: slow}}";
    let mut app = switched_on(&[slow, &argo("ConfigMap", "failure", &[("hook", "SyncFail")])]);
    app.edit().spec.options.helm.timeout_seconds = 9;
    assert_eq!(app.reconcile(), ["apply slow"]);
    assert_eq!(app.wait(Duration::from_secs(9)).reconcile(), ["run failure"]);
    assert_eq!(app.reason, "TimedOut");
}

#[test]
fn a_wave_gives_operators_time_to_see_a_new_object_without_a_status() {
    let mut app = switched_on(&[&custom("first"), &argo("ConfigMap", "later", &[("sync-wave", "1")])]);
    assert_eq!(app.reconcile(), ["apply first"]);
    assert_eq!(app.wait(Duration::from_secs(2)).reconcile(), ["apply later"]);
}

#[test]
fn a_wave_that_is_not_ready_prunes_nothing_of_another_wave_nothing_but_workloads_and_nothing_under_atomic() {
    let later = argo("ConfigMap", "later", &[("sync-wave", "1")]);
    for (wave, is_atomic) in [("5", false), ("0", true)] {
        let mut app = switched_on(&[&argo("Job", "old", &[("sync-wave", wave)])]);
        app.reconcile();
        app.push(&[&argo("Job", "new", &[]), &later]).edit().spec.options.helm.atomic = is_atomic;
        assert_eq!(app.reconcile(), ["apply new"], "wave {wave}");
    }

    let mut app = switched_on(&[&custom("old")]);
    app.reconcile();
    app.push(&[&custom("new"), &later]).reconcile();
    app.set_condition("new", "Reconciling");
    assert_eq!(app.reconcile(), NOTHING);
}

#[test]
fn a_definition_and_a_namespace_go_no_later_than_the_first_object_or_sync_hook_that_needs_them() {
    let definition =
        "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: ws.example.com},
        spec: {group: example.com, names: {kind: W}, versions: [{name: v1, served: true}]}}";
    let instance =
        "{apiVersion: example.com/v1, kind: W, metadata: {name: w, annotations: {argocd.argoproj.io/sync-wave: '-2'}}}";
    let hook = argo("Job", "hook", &[("hook", "Sync"), ("sync-wave", "-3")]);
    let file = [definition, instance, &hook, &argo("Namespace", "default", &[])].join("\n---\n");
    let rendered = render(&[("a.yaml", &file)], &typed("argoCD: {syncWaves: true, hooks: true}")).unwrap();
    let wave = |name| rendered.manifests.iter().find(|it| it.id.name == name).unwrap().wave;
    assert_eq!([wave("ws.example.com"), wave("default")], [-2, -3]);
}

#[test]
fn a_sync_wave_replaces_the_weight_of_a_helm_hook_only_while_waves_are_on() {
    let hook = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a,
        annotations: {helm.sh/hook: pre-install, helm.sh/hook-weight: '1', argocd.argoproj.io/sync-wave: '7'}}}";
    let weight = |options| render(&[("a.yaml", hook)], &typed(options)).unwrap().hooks[0].weight;
    assert_eq!(["{}", "argoCD: {syncWaves: true}"].map(weight), [1, 7]);
}

#[test]
fn skip_has_no_effect_while_argos_hooks_are_off() {
    assert_eq!(App::default().push(&[&argo("ConfigMap", "a", &[("hook", "Skip")])]).reconcile(), ["apply a"]);
}

#[test]
fn a_mark_of_flux_may_be_a_label_and_reconcile_disabled_outweighs_if_not_present() {
    let labelled = flux("a", "reconcile: disabled", "git").replace("annotations", "labels");
    let both = flux("b", "ssa: IfNotPresent, kustomize.toolkit.fluxcd.io/reconcile: disabled", "git");
    let mut app = App::default();
    assert_eq!((app.push(&[&labelled, &both]).reconcile().len(), app.reason.as_str()), (0, ""));
}

#[test]
fn someone_elses_object_is_looked_for_again_if_it_is_to_be_created_once_missing() {
    let mut app = App::default();
    app.cluster.objects.insert(id("a"), json!({"metadata": {"name": "a"}}));
    app.push(&[&flux("a", "ssa: IfNotPresent", "git")]).reconcile();
    assert_eq!(app.cluster.reconcile("app", &mut app.memory).unwrap().requeue_at, Some(app.cluster.now + RECHECK));
}

#[test]
fn two_bundles_make_different_names_of_one_generate_name() {
    let object = "{apiVersion: v1, kind: ConfigMap, metadata: {generateName: x-}}";
    let mut app = App::default();
    app.cluster.push("other", object);
    app.cluster.reconcile("other", &mut Memory::default());
    app.push(&[object]).reconcile();
    assert_eq!((app.cluster.objects.len(), app.reason.as_str()), (2, ""));
}
