//! What may be deleted, and what stays.

use bundle_model::{api::Time, deploy::*, object::ObjectId, readiness::Health};
use serde_json::{Value, json};

use crate::support::{id, live, manifest, yaml};

const PRUNE: DeletionCause = DeletionCause::Prune { deletes_data: false };
const ON_REQUEST: DeletionCause = DeletionCause::Prune { deletes_data: true };
const HOOK: DeletionCause = DeletionCause::Hook { deletes_data: false };

fn named(kind: &str) -> ObjectId {
    let (group, namespace) = match kind {
        "Rollout" => ("ballast.dev", "default"),
        "Job" => ("batch", "default"),
        "Namespace" | "PersistentVolume" => ("", ""),
        _ => ("", "default"),
    };
    ObjectId::new(group, kind, namespace, if kind == "Namespace" { "default" } else { "a" })
}

/// d: deleted, k: kept, r: retained as data, u: retained as in use.
fn verdict(id: &ObjectId, live: &Live, cause: DeletionCause, impact: &Impact) -> char {
    match (Deletion { id, live, cause }).decide(impact) {
        Decision::Delete(_) => 'd',
        Decision::Keep => 'k',
        Decision::RetainData => 'r',
        Decision::RetainInUse(_) => 'u',
    }
}

#[test]
fn data_goes_only_on_request_and_a_protected_object_not_even_then() {
    for (kind, keep, expected) in [
        ("ConfigMap", false, "dddd"),
        ("ConfigMap", true, "kkkd"),
        ("PersistentVolumeClaim", false, "rdrr"),
        ("PersistentVolumeClaim", true, "kkkr"),
        ("PersistentVolume", false, "rdrr"),
        ("Rollout", false, "ddkd"),
        ("Job", true, "kkdd"),
        // Its contents are not known.
        ("Namespace", false, "rrkk"),
    ] {
        let judge = |cause| verdict(&named(kind), &Live { keep, ..live("app") }, cause, &Impact::default());
        assert_eq!(String::from_iter([PRUNE, ON_REQUEST, DeletionCause::Replace, HOOK].map(judge)), expected, "{kind}");
    }
}

#[test]
fn the_marks_of_helm_flux_and_argo_protect_and_their_other_values_do_not() {
    for (mark, protects) in [
        ("helm.sh/resource-policy: ' Keep'", true),
        ("kustomize.toolkit.fluxcd.io/prune: disabled", true),
        ("kustomize.toolkit.fluxcd.io/prune: enabled", false),
        ("argocd.argoproj.io/sync-options: 'Validate=false, Delete=false'", true),
        ("argocd.argoproj.io/sync-options: Prune=confirm", true),
        ("argocd.argoproj.io/sync-options: 'PruneLast=false,Prune=true'", false),
    ] {
        assert_eq!(is_protected(&yaml(&format!("metadata: {{annotations: {{{mark}}}}}"))), protects, "{mark}");
    }
}

#[test]
fn a_namespace_is_judged_by_what_it_holds() {
    let owner = |kind| format!("ownerReferences: [{{apiVersion: v1, kind: {kind}, name: o, uid: o}}]");
    for (kind, name, metadata, expected) in [
        ("ServiceAccount", "default", "", "dd"),
        ("ConfigMap", "kube-root-ca.crt", "", "dd"),
        ("Secret", "by-hand", "", "rd"),
        ("Deployment", "theirs", "", "ru"),
        ("Secret", "going", "deletionTimestamp: now", "dd"),
        ("Secret", "generated", &owner("Service"), "dd"),
        ("PersistentVolumeClaim", "of-a-set", &owner("Service"), "rd"),
        ("PersistentVolumeClaim", "ephemeral", &owner("Pod"), "dd"),
        ("PersistentVolumeClaim", "retained", "labels: {ballast.dev/bundle: app}", "rd"),
        ("PersistentVolumeClaim", "anothers", "labels: {ballast.dev/bundle: other}", "ru"),
        ("ConfigMap", "in-use", "labels: {ballast.dev/bundle: app}", "ud"),
        ("ConfigMap", "hook", "labels: {ballast.dev/bundle: app}, annotations: {ballast.dev/hook-run: x}", "dd"),
        ("ConfigMap", "kept", "annotations: {helm.sh/resource-policy: keep}", "kk"),
    ] {
        let mut contents = Contents::default();
        contents.add(ObjectId::new("", kind, "default", name), "v1", &yaml(&format!("metadata: {{{metadata}}}")));
        let impact = Impact { contents: [("default".into(), contents)].into(), ..Impact::default() };
        let verdicts = [PRUNE, ON_REQUEST].map(|cause| verdict(&named("Namespace"), &live("app"), cause, &impact));
        assert_eq!(String::from_iter(verdicts), expected, "{name}");
    }
}

fn now() -> Time {
    Time::parse("2030-01-01T00:00:00Z").unwrap()
}

/// A workload whose UID is its name, with `rest` merged in.
fn add(usage: &mut Usage, kind: &str, name: &str, owner: &str, rest: &Value) {
    let mut object = json!({"metadata": {"name": name, "namespace": "default", "uid": name}});
    if !owner.is_empty() {
        object["metadata"]["ownerReferences"] =
            json!([{"apiVersion": "v1", "kind": "Any", "name": owner, "uid": owner}]);
    }
    bundle_model::object::merge(&mut object, rest);
    usage.add_workload("apps/v1", kind, &object, now());
}

#[test]
fn every_way_in_which_a_pod_names_an_object_keeps_it() {
    for (kind, pod) in [
        ("ConfigMap", "volumes: [{configMap: {name: a}}]"),
        ("ConfigMap", "volumes: [{projected: {sources: [{configMap: {name: a}}]}}]"),
        ("ConfigMap", "initContainers: [{envFrom: [{configMapRef: {name: a}}]}]"),
        ("ConfigMap", "initContainers: [{env: [{valueFrom: {configMapKeyRef: {name: a}}}]}]"),
        ("Secret", "volumes: [{secret: {secretName: a}}]"),
        ("Secret", "volumes: [{csi: {nodePublishSecretRef: {name: a}}}]"),
        ("Secret", "volumes: [{rbd: {secretRef: {name: a}}}]"),
        ("Secret", "ephemeralContainers: [{env: [{valueFrom: {secretKeyRef: {name: a}}}]}]"),
        ("Secret", "imagePullSecrets: [{name: a}]"),
        ("ServiceAccount", "serviceAccount: a"),
        ("PersistentVolumeClaim", "volumes: [{persistentVolumeClaim: {claimName: a}}]"),
    ] {
        let custom = format!(
            "{{apiVersion: x.io/v1, kind: X, metadata: {{name: x, namespace: default}}, spec: {{jobs: [{{containers: [], {pod}}}]}}}}"
        );
        let (mut impact, other) = (Impact::default(), ObjectId { name: "b".into(), ..named(kind) });
        impact.usage.seek(&named(kind));
        impact.usage.seek(&other);
        impact.usage.add_manifest(&manifest(&custom));
        assert_eq!([named(kind), other].map(|id| verdict(&id, &live("app"), ON_REQUEST, &impact)), ['u', 'd'], "{pod}");
    }
}

#[test]
fn only_what_runs_a_pod_or_may_start_one_is_a_user() {
    let hash = |hash| json!({"spec": {"replicas": 0}, "metadata": {"labels": {"rollouts-pod-template-hash": hash}}});
    for (kind, name, owner, rest, is_consumer) in [
        ("Deployment", "idle", "", json!({"spec": {"replicas": 0}}), true),
        ("ReplicaSet", "old", "deployment", json!({"spec": {"replicas": 1}}), true),
        ("ReplicaSet", "history", "deployment", json!({"spec": {"replicas": 0}}), false),
        ("ReplicaSet", "stable", "rollout", hash("one"), true),
        ("ReplicaSet", "earlier", "rollout", hash("zero"), false),
        ("ControllerRevision", "current", "set", json!({}), true),
        ("ControllerRevision", "earlier", "set", json!({}), false),
        ("Job", "running", "", json!({}), true),
        ("Job", "done", "", json!({"status": {"conditions": [{"type": "Complete", "status": "True"}]}}), false),
        ("Pod", "done", "", json!({"status": {"phase": "Succeeded"}}), false),
        ("Pod", "stopping", "", json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:20Z"}}), true),
        ("Pod", "on-a-dead-node", "", json!({"metadata": {"deletionTimestamp": "2029-01-01T00:00:00Z"}}), false),
    ] {
        let mut usage = Usage::default();
        usage.seek(&id("a"));
        add(&mut usage, "Rollout", "rollout", "", &json!({"status": {"stableRS": "one"}}));
        add(&mut usage, "StatefulSet", "set", "", &json!({"status": {"currentRevision": "current"}}));
        let mut object = yaml("spec: {template: {spec: {containers: [], volumes: [{configMap: {name: a}}]}}}");
        bundle_model::object::merge(&mut object, &rest);
        add(&mut usage, kind, name, owner, &object);
        assert_eq!(usage.consumer_of(&id("a")).is_some(), is_consumer, "{kind} {name}");
    }
}

#[test]
fn a_generated_secret_keeps_its_owner_unless_its_users_are_the_operators_own_or_are_pruned_too() {
    let (owner, pod) =
        (ObjectId::new("x.io", "X", "default", "x"), yaml("spec: {containers: [], imagePullSecrets: [{name: a}]}"));
    for (made_by, is_leaving, is_kept) in [("", false, true), ("x", false, false), ("", true, false)] {
        let mut usage = Usage::default();
        usage.seek_generated(named("Secret"), &owner);
        if is_leaving {
            usage.add_leaving(&ObjectId::new("apps", "StatefulSet", "default", "set"));
        }
        add(&mut usage, "StatefulSet", "set", made_by, &json!({}));
        add(&mut usage, "Pod", "pod", "set", &pod);
        assert_eq!(usage.consumer_of(&owner).is_some(), is_kept);
    }
}

#[test]
fn deleting_a_definition_releases_the_claims_of_its_instances() {
    let claim = yaml("metadata: {ownerReferences: [{apiVersion: x.io/v1, kind: X, name: x, uid: x}]}");
    let mut data = OwnedData::of(named("PersistentVolumeClaim"), &claim, &[]).unwrap();
    data.ancestors.insert(Ancestor { uid: "x".into(), definition: "xs.x.io".into() });
    let impact = Impact { owned_data: vec![data], ..Impact::default() };
    let released = |name| {
        let id = &ObjectId::new("apiextensions.k8s.io", "CustomResourceDefinition", "", name);
        let Decision::Delete(permit) = (Deletion { id, live: &live("app"), cause: PRUNE }).decide(&impact) else {
            panic!()
        };
        permit.owned_data.len()
    };
    assert_eq!(["xs.x.io", "ys.x.io"].map(released), [1, 0]);
}

#[test]
fn usage_is_asked_about_when_the_bundle_changes_and_otherwise_ever_more_rarely() {
    let seen = |health| vec![(live("app").whole, health)];
    let mut last = UsageCheck::next(None, seen(Health::Ready), true, now()).unwrap();
    assert_eq!(UsageCheck::next(Some(&last), seen(Health::Ready), true, now()), None);
    assert_eq!(UsageCheck::next(Some(&last), seen(Health::Ready), false, last.next_at()), None);
    assert!(UsageCheck::next(Some(&last), seen(Health::Removing), false, now()).is_some());
    let delays = [(); 11].map(|()| {
        let at = last.next_at();
        last = UsageCheck::next(Some(&last), seen(Health::Ready), true, at).unwrap();
        at.until(last.next_at()).as_secs()
    });
    assert_eq!(delays, [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]);
}

#[test]
fn a_bound_volume_and_the_claim_of_an_idle_stateful_set_are_in_use() {
    let claim = |name| ObjectId::new("", "PersistentVolumeClaim", "default", name);
    let volume = |name| ObjectId::new("", "PersistentVolume", "", name);
    let mut usage = Usage::default();
    for name in ["data-db-0", "data-db-old", "unused"] {
        usage.seek(&claim(name));
    }
    for (name, phase) in [("data-db-0", "Bound"), ("unused", "Bound"), ("wanted", "Bound"), ("gone", "Released")] {
        usage.seek_volume(
            &volume(name),
            &yaml(&format!("{{spec: {{claimRef: {{namespace: default, name: {name}}}}}, status: {{phase: {phase}}}}}")),
        );
    }
    add(
        &mut usage,
        "StatefulSet",
        "db",
        "",
        &yaml("spec: {replicas: 0, volumeClaimTemplates: [{metadata: {name: data}}]}"),
    );
    assert_eq!(["data-db-0", "data-db-old"].map(|name| usage.consumer_of(&claim(name)).is_some()), [true, false]);
    let volumes = ["data-db-0", "unused", "wanted", "gone"].map(|name| usage.consumer_of(&volume(name)).is_some());
    assert_eq!(volumes, [true, false, true, false]);
}
