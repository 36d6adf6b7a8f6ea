//! A search over pushes whose objects get in each other's way.
//!
//! The server has a webhook whose backend is in the bundle, node ports, and a kind that an operator of the bundle defines.
//! For each pair of versions, a search over all orders of the writes says whether one exists that the server takes. The
//! planner must then finish, also after a crash at any write, and must otherwise keep the running version.

use std::{collections::BTreeSet, time::Duration};

use bundle_model::{
    api::{Options, keys},
    cause::{Cause, Reason},
    deploy::{Exclusive, planner::Memory},
    manifest::Manifest,
    object::{Lookup, ObjectId},
};
use itertools::{Itertools, iproduct};
use kube_core::ResourceExt;
use serde_json::{Value, json};

use crate::{
    app::{App, NOTHING},
    cluster::Objects,
    support::{config_map, manifest, render, yaml},
};

fn object(kind: &str, name: &str, spec: &Value) -> String {
    let api_version = match kind {
        "Deployment" => "apps/v1",
        "ValidatingWebhookConfiguration" => "admissionregistration.k8s.io/v1",
        "Rule" => "served.example.com/v1",
        _ => "v1",
    };
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}).to_string()
}

fn workload(name: &str, image: &str, settings: &str) -> String {
    let container = json!({"image": image, "envFrom": [{"configMapRef": {"name": settings}}]});
    object("Deployment", name, &json!({"containers": [container]}))
}

fn service(name: &str, is_valid: bool) -> String {
    object("Service", name, &json!({"ports": [{"nodePort": 30_000}], "invalid": !is_valid}))
}

fn webhook(guards: &str) -> String {
    let object = object("ValidatingWebhookConfiguration", "webhook", &json!({"guards": guards}));
    object.replacen('{', r#"{"webhooks": [{"name": "own"}], "#, 1)
}

fn admit(objects: &Objects, Manifest { id, body, .. }: &Manifest) -> Result<(), Cause> {
    let named = |name: &str| objects.iter().find(|(id, _)| id.name == name).map(|(_, object)| object);
    let is_up = named("backend").is_some_and(|it| it.text("/spec/containers/0/image") == "good");
    let port = |object: &Value| object.integer("/spec/ports/0/nodePort");
    let reason = if id.kind == "Rule" && named("backend").is_none() {
        Reason::KindNotServed
    } else if body["spec"]["invalid"] == true
        || port(body).is_some() && objects.iter().any(|(other, it)| other != id && port(it) == port(body))
    {
        Reason::Refused
    } else if !is_up && named("webhook").is_some_and(|it| it.text("/spec/guards") == id.kind) {
        Reason::WebhookUnavailable
    } else {
        return Ok(());
    };
    Err(Cause::new(reason, "no").refused_with(r#"failed calling webhook "own""#))
}

/// Every version that may follow the running one. `app` uses `settings`.
fn versions() -> Vec<Vec<String>> {
    let settings = [json!({"v": 1}), json!({"v": 2}), json!({"invalid": true})];
    let services = [service("old", true), service("new", true), service("new", false)];
    let webhooks = [None, Some("nothing"), Some("ConfigMap"), Some("Service"), Some("Rule")];
    let all = iproduct!(settings, services, ["good", "bad"], webhooks, [1, 2]);
    let versions = all.map(|(settings, service, image, guards, rule)| {
        let app = workload("app", &settings.to_string(), "settings");
        let (settings, rule) =
            (object("ConfigMap", "settings", &settings), object("Rule", "rule", &json!({"v": rule})));
        [settings, app, service, workload("backend", image, ""), rule].into_iter().chain(guards.map(webhook)).collect()
    });
    versions.collect()
}

fn manifests(version: &[String]) -> Vec<Manifest> {
    render(&[("m.yaml", &version.join("\n---\n"))], &Options::default()).unwrap().manifests
}

fn is_applied(objects: &Objects, manifest: &Manifest) -> bool {
    objects.get(&manifest.id).is_some_and(|it| it["spec"] == manifest.body["spec"])
}

/// Whether some order of applies and deletions reaches the version.
fn has_an_order(objects: &Objects, wanted: &[Manifest], seen: &mut BTreeSet<String>) -> bool {
    if !seen.insert(objects.values().map(|it| &it["spec"]).join("") + &objects.keys().join("")) {
        return false;
    }
    let open = wanted.iter().filter(|it| !is_applied(objects, it)).collect_vec();
    let applies = open.iter().filter(|it| admit(objects, it).is_ok()).map(|it| (&it.id, Some(&it.body)));
    let deletions = objects.keys().filter(|id| wanted.iter().all(|it| it.id != **id)).map(|id| (id, None));
    open.is_empty()
        || applies.chain(deletions).any(|(id, body): (&ObjectId, _)| {
            let mut next = objects.clone();
            match body {
                Some(body) => next.insert(id.clone(), Value::clone(body)),
                None => next.remove(id),
            };
            has_an_order(&next, wanted, seen)
        })
}

/// Whether a push renames the Service and also puts it behind the dead webhook. If that webhook refuses something else
/// so far, the only order deletes the old Service before anything shows that the push can finish, which the planner never does.
fn needs_unproven_prune(before: &[String], after: &[String]) -> bool {
    let has_all = |version: &[String], objects: &[String]| objects.iter().all(|it| version.contains(it));
    has_all(after, &[service("new", true), webhook("Service"), workload("backend", "bad", "")])
        && ["ConfigMap", "Rule"].iter().any(|kind| before.contains(&webhook(kind)))
}

/// Reconciles until every wait and backoff is over. Returns whether the agent crashed on the way.
fn settle(app: &mut App, wanted: &[Manifest]) -> bool {
    let mut has_crashed = false;
    for _ in 0..3 {
        if app.cluster.reconcile("app", &mut app.memory).is_none() {
            (has_crashed, app.cluster.crash_after, app.memory) = (true, None, Memory::default());
        }
        let is_new = |name: &str| wanted.iter().any(|it| it.id.name == name && is_applied(&app.cluster.objects, it));
        assert!(is_new("settings") || !is_new("app"), "a workload runs without its settings: {:?}", app.cluster.writes);
        app.wait(Duration::from_mins(5));
    }
    has_crashed
}

#[test]
fn a_push_finishes_if_any_order_of_its_writes_would_and_otherwise_deletes_nothing_that_runs() {
    let running = |guards: &str| {
        let settings = object("ConfigMap", "settings", &json!({"v": 1}));
        let (app, rule) = (workload("app", r#"{"v":1}"#, "settings"), object("Rule", "rule", &json!({"v": 1})));
        vec![settings, app, service("old", true), workload("backend", "bad", ""), rule, webhook(guards)]
    };
    let (mut finished, mut stuck) = (0, 0);
    for before in [vec![config_map("first")], running("ConfigMap"), running("Service"), running("Rule")] {
        let mut start = App::default();
        start.cluster.admit = Some(admit);
        start.cluster.push("app", &before.join("\n---\n"));
        assert_eq!(start.reconcile().len(), before.len());
        for after in versions() {
            let wanted = manifests(&after);
            let is_possible = has_an_order(&start.cluster.objects, &wanted, &mut BTreeSet::new());
            for crash_after in 1.. {
                let mut app = App { cluster: start.cluster.clone(), ..App::default() };
                app.cluster.push("app", &after.join("\n---\n"));
                app.cluster.crash_after = Some(crash_after);
                let has_crashed = settle(&mut app, &wanted);
                let (objects, story) = (&app.cluster.objects, (&before, &after, &app.cluster.writes));
                let is_done = wanted.iter().all(|it| is_applied(objects, it)) && objects.len() == wanted.len();
                if is_done || is_possible && !needs_unproven_prune(&before, &after) {
                    assert!(is_done, "{story:#?}");
                    finished += 1;
                } else {
                    let is_there = |id: &ObjectId| objects.contains_key(id) || id.is_admission_policy();
                    assert!(start.cluster.objects.keys().all(is_there), "{story:#?}");
                    stuck += 1;
                }
                if !has_crashed {
                    break;
                }
            }
        }
    }
    assert!(finished > 500 && stuck > 500, "{finished} and {stuck}");
}

#[test]
fn a_refusal_that_a_write_may_cure_is_an_error_only_once_that_write_has_had_time() {
    let mut app = App::default();
    app.cluster.admit = Some(|_, it| if it.id.kind == "Rule" { Err(Cause::new(Reason::Denied, "no")) } else { Ok(()) });
    app.push(&[&object("Rule", "rule", &json!({})), &webhook("Rule")]);
    assert_eq!((app.reconcile(), app.reason.as_str()), (vec!["apply webhook".into()], "Waiting"));
    assert_eq!(app.wait(Duration::from_secs(5)).reconcile(), NOTHING);
    assert_eq!(app.reason, "Denied");
}

#[test]
fn a_workload_waits_for_its_denied_settings_and_a_new_webhook_for_its_workload() {
    let mut app = App::default();
    app.cluster.admit = Some(|_, it| if it.id.name == "a" { Err(Cause::new(Reason::Denied, "no")) } else { Ok(()) });
    app.push(&[&config_map("a"), &workload("user", "", "a"), &workload("other", "", ""), &webhook("Pod")]);
    assert_eq!(app.reconcile(), ["apply other"]);
}

#[test]
fn a_hook_that_the_bundles_own_webhook_refuses_runs_after_the_change_to_that_webhook() {
    let hook = "{apiVersion: v1, kind: Secret, metadata: {name: hook, annotations: {helm.sh/hook: pre-upgrade}}}";
    for (fix, write) in [(webhook("nothing"), "apply webhook"), (config_map("a"), "delete webhook")] {
        let mut app = App::default();
        app.cluster.admit = Some(admit);
        app.push(&[&config_map("a"), &webhook("Secret")]).reconcile();
        let mut writes = app.push(&[&config_map("a"), &fix, hook]).reconcile();
        writes.extend(app.wait(Duration::from_secs(1)).reconcile());
        assert_eq!(writes, [write, "run hook"]);
    }
}

#[test]
fn a_token_follows_its_account_and_a_full_quota_is_freed_by_what_has_left() {
    let token = "{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token, metadata: {name: token}}";
    let mut app = App::default();
    app.push(&[token, &object("ServiceAccount", "account", &json!({}))]);
    assert_eq!(app.reconcile(), ["apply account", "apply token"]);

    let mut app = App::default();
    app.cluster.admit = Some(|all, _| if all.is_empty() { Ok(()) } else { Err(Cause::new(Reason::QuotaFull, "no")) });
    app.push(&[&config_map("old")]).reconcile();
    assert_eq!(app.push(&[&config_map("new")]).reconcile(), ["delete old", "apply new"]);
}

#[test]
fn refusals_are_told_apart_by_the_servers_words() {
    let quota = |figures| format!(r#"services "a" is forbidden: exceeded quota: q, requested: {figures}"#);
    for (message, reason) in [
        (r#"Internal error occurred: failed calling webhook "a.b": no"#.into(), Some(Reason::WebhookUnavailable)),
        (r#"admission webhook "a.b" denied the request: no"#.into(), Some(Reason::Denied)),
        ("ValidatingAdmissionPolicy 'a' with binding 'b' denied request: no".into(), Some(Reason::Denied)),
        (r#"namespaces "a" not found"#.into(), Some(Reason::NamespaceMissing)),
        (quota("services=1, used: services=2, limited: services=2"), Some(Reason::QuotaFull)),
        (quota("services=1, used: services=3, limited: services=2"), None),
        (quota("requests.storage=1, used: requests.storage=2, limited: requests.storage=2"), None),
        (r#"Service "a" is invalid: spec.ports: Required value"#.into(), None),
    ] {
        assert_eq!(Reason::of_refusal(&message), reason, "{message}");
    }
}

#[test]
fn an_aggregated_role_is_deleted_before_its_parts() {
    let role = |rest| format!("{{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {rest}}}");
    let mut app = App::default();
    app.push(&[&role("{name: part}"), &role("{name: whole}, aggregationRule: {}"), &config_map("a")]).reconcile();
    assert_eq!(app.push(&[&config_map("a")]).reconcile(), ["delete whole", "delete part"]);
}

#[test]
fn a_policy_that_has_left_git_goes_early_only_if_the_refusal_names_it() {
    let mut app = App::default();
    app.push(&[&webhook("Pod")]).reconcile();
    app.cluster.admit =
        Some(|_, _| Err(Cause::new(Reason::Denied, "no").refused_with(r#"admission webhook "theirs""#)));
    assert_eq!(app.push(&[&config_map("a")]).reconcile(), NOTHING);

    let text = "admission webhook \"a.b\" denied the request: [c] no\n\nd:\n  rule: ValidatingAdmissionPolicy 'e' with binding 'f'";
    assert_eq!(*Cause::new(Reason::Denied, "").refused_with(text).refusers, ["a.b", "c", "d", "e", "f"]);
}

#[test]
fn nothing_is_pruned_early_for_a_version_whose_later_wave_is_invalid_or_that_exceeds_the_quota_anyway() {
    let later = object("ConfigMap", "later", &json!({"invalid": true}));
    let later =
        later.replace(r#""name":"later""#, r#""name":"later","annotations":{"argocd.argoproj.io/sync-wave":"1"}"#);
    let mut app = App::default();
    app.cluster.admit = Some(admit);
    app.push(&[&service("old", true)]).edit().spec.options.argo_cd.sync_waves = true;
    app.reconcile();
    assert_eq!(app.push(&[&service("new", true), &later]).reconcile(), NOTHING);

    let mut app = App::default();
    app.cluster.admit = Some(|all, _| if all.is_empty() { Ok(()) } else { Err(Cause::new(Reason::QuotaFull, "no")) });
    app.push(&[&config_map("old")]).reconcile();
    assert_eq!(app.push(&[&config_map("a"), &config_map("b")]).reconcile(), NOTHING);
}

#[test]
fn a_change_to_a_webhook_waits_for_a_backend_that_is_invalid() {
    let mut app = App::default();
    app.cluster.admit = Some(admit);
    app.push(&[&workload("backend", "good", ""), &webhook("Pod")]).reconcile();
    let backend = object("Deployment", "backend", &json!({"invalid": true}));
    assert_eq!(app.push(&[&backend, &webhook("Job")]).reconcile(), NOTHING);
}

fn in_wave(object: &str, wave: &str) -> String {
    let mut object = yaml(object);
    object["metadata"]["annotations"]["argocd.argoproj.io/sync-wave"] = wave.into();
    object.to_string()
}

/// A bundle with sync waves that has deployed these, on the server of the search.
fn running(documents: &[&str]) -> App {
    let mut app = App::default();
    app.cluster.admit = Some(admit);
    app.push(documents).edit().spec.options.argo_cd.sync_waves = true;
    app.reconcile();
    app
}

fn deny_a(_: &Objects, manifest: &Manifest) -> Result<(), Cause> {
    if manifest.id.name == "a" { Err(Cause::new(Reason::Denied, "no")) } else { Ok(()) }
}

#[test]
fn a_webhook_goes_ahead_of_its_wave_only_as_a_change_that_may_cure_a_refusal() {
    let later = in_wave(&webhook("nothing"), "1");
    let writes = running(&[&webhook("ConfigMap")]).push(&[&config_map("a"), &later]).reconcile();
    assert_eq!(writes, ["apply webhook", "apply a"]);
    let writes = running(&[&webhook("Pod")]).push(&[&workload("backend", "good", ""), &later]).reconcile();
    assert_eq!(writes, ["apply backend"]);

    let mut app = running(&[&config_map("b")]);
    app.cluster.admit = Some(deny_a);
    assert_eq!(app.push(&[&config_map("a"), &later]).reconcile(), NOTHING);
}

#[test]
fn a_new_webhook_does_not_go_ahead_of_a_hook_that_is_denied() {
    let hook = "{apiVersion: v1, kind: Secret, metadata: {name: a, annotations: {helm.sh/hook: pre-install}}}";
    let mut app = App::default();
    app.cluster.admit = Some(deny_a);
    assert_eq!((app.push(&[hook, &webhook("Pod")]).reconcile().len(), app.reason.as_str()), (0, "Denied"));
}

#[test]
fn a_wave_waits_for_a_denied_object_of_the_one_before() {
    let mut app = running(&[&config_map("b")]);
    app.cluster.admit = Some(deny_a);
    assert_eq!(app.push(&[&config_map("a"), &in_wave(&config_map("later"), "1")]).reconcile(), NOTHING);
}

#[test]
fn a_renamed_webhook_stays_while_its_successor_is_held_unless_it_is_down() {
    let successor = webhook("ConfigMap").replace(r#""name":"webhook""#, r#""name":"successor""#);
    let later = |app: &mut App| (0..5).flat_map(|_| app.wait(Duration::from_mins(1)).reconcile()).collect_vec();
    let mut app = running(&[&webhook("Service")]);
    assert_eq!(app.push(&[&service("new", true), &successor]).reconcile(), NOTHING);
    assert_eq!(later(&mut app), ["delete webhook", "apply new", "apply successor"]);

    let mut app = running(&[&webhook("Service")]);
    app.cluster.admit =
        Some(|objects, it| admit(objects, it).map_err(|cause| Cause { reason: Reason::Denied, ..cause }));
    assert_eq!(later(app.push(&[&service("new", true), &successor])), NOTHING);
}

#[test]
fn only_the_holder_of_a_port_is_pruned_early_and_it_goes_out_of_turn() {
    let other = service("other", true).replace("30000", "30001");
    let mut app = running(&[&service("old", true), &other, &workload("gone", "", "")]);
    assert_eq!(
        app.push(&[&service("new", true)]).reconcile(),
        ["delete old", "apply new", "delete gone", "delete other"]
    );
}

#[test]
fn the_holder_of_a_port_is_not_pruned_early_if_it_may_be_moving_to_another_bundle() {
    let mut app = running(&[&service("old", true)]);
    app.edit().labels_mut().insert(keys::REPO_NAME.into(), "without-an-index".into());
    assert_eq!(app.push(&[&service("new", true)]).reconcile(), NOTHING);

    let mut app = running(&[&service("old", true)]);
    app.cluster.push("heir", &service("old", true));
    app.cluster.reconcile("heir", &mut Memory::default());
    assert_eq!(app.push(&[&service("new", true)]).reconcile(), NOTHING);
}

#[test]
fn nothing_is_pruned_early_for_a_version_with_another_bundles_object_or_a_second_refusal() {
    let mut app = running(&[&service("old", true)]);
    app.cluster.push("owner", &config_map("theirs"));
    app.cluster.reconcile("owner", &mut Memory::default());
    app.cluster.writes.clear();
    for obstacle in [config_map("theirs"), object("ConfigMap", "a", &json!({"invalid": true}))] {
        assert_eq!(app.push(&[&service("new", true), &obstacle]).reconcile(), NOTHING, "{obstacle}");
    }
}

#[test]
fn a_job_that_is_refused_as_an_update_does_not_hold_up_an_early_prune() {
    let job =
        |spec| in_wave(&format!("{{apiVersion: batch/v1, kind: Job, metadata: {{name: job}}, spec: {spec}}}"), "1");
    let mut app = running(&[&service("old", true), &job("{}")]);
    assert_eq!(app.push(&[&service("new", true), &job("{invalid: true}")]).reconcile(), ["delete old", "apply new"]);
}

#[test]
fn a_full_quota_is_not_freed_by_another_kind_or_another_namespace() {
    let elsewhere = "{apiVersion: v1, kind: ConfigMap, metadata: {name: old, namespace: elsewhere}}";
    for old in [&object("ServiceAccount", "old", &json!({})), elsewhere] {
        let mut app = running(&[old]);
        app.cluster.admit = Some(|_, _| Err(Cause::new(Reason::QuotaFull, "no")));
        assert_eq!(app.push(&[&config_map("new")]).reconcile(), NOTHING, "{old}");
    }
}

#[test]
fn a_workload_that_is_starting_excuses_a_missing_kind_for_two_minutes() {
    let mut app = running(&[&object("Rule", "rule", &json!({})), &workload("operator", "", "")]);
    for (seconds, reason) in [(119, "Waiting"), (5, "KindNotServed")] {
        app.wait(Duration::from_secs(seconds)).reconcile();
        assert_eq!(app.reason, reason);
    }
}

#[test]
fn an_address_a_host_a_scale_target_and_the_default_priority_are_exclusive() {
    for (api_version, kind, rest, expected) in [
        ("v1", "Service", "spec: {clusterIP: 10.0.0.9}", Exclusive::Address("10.0.0.9".into())),
        ("networking.k8s.io/v1", "Ingress", "spec: {rules: [{host: a.test}]}", Exclusive::Host("a.test".into())),
        (
            "autoscaling/v2",
            "HorizontalPodAutoscaler",
            "spec: {scaleTargetRef: {name: web}}",
            Exclusive::Scaling(String::new(), "web".into()),
        ),
        ("scheduling.k8s.io/v1", "PriorityClass", "globalDefault: true", Exclusive::DefaultPriority),
    ] {
        let whole = manifest(&format!("{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: a}}, {rest}}}"));
        let held = Exclusive::all_of(&whole.id, &whole.body);
        assert_eq!(held, [expected].into());
        assert!(Exclusive::all_of(&whole.id, &Exclusive::without(&whole, &held).body).is_disjoint(&held), "{kind}");
    }
}
