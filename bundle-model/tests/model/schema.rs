//! Objects are checked against their schemas. tests/e2e/validating.rs compares the same rules with a real API server.

use bundle_model::{
    manifest::Manifest,
    object::{Lookup, ObjectId},
    render::AddedKinds,
    schema::{Catalog, Certainty, Definition, LeftOut, NoSchema, Tolerance},
};
use itertools::Itertools;
use serde_json::json;

use crate::support::{manifest, yaml};

fn object(api_version: &str, kind: &str, fields: &str) -> Manifest {
    manifest(&format!("{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: a}}, {fields}}}"))
}

fn pod(container: &str) -> Manifest {
    object("v1", "Pod", &format!("spec: {{containers: [{{name: a, {container}}}]}}"))
}

fn crd(version: &str, spec: &str) -> Manifest {
    let schema = format!("{{type: object, properties: {{spec: {spec}}}}}");
    let versions = format!(
        "[{{name: {version}, served: true, storage: true, schema: {{openAPIV3Schema: {schema}}}}}, {{name: v0, served: false}}]"
    );
    let spec = format!(
        "spec: {{group: example.com, scope: Cluster, names: {{kind: Widget, plural: widgets}}, versions: {versions}}}"
    );
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &spec)
}

fn learn(catalog: &mut Catalog, bundle: &str, version: &str, spec: &str) {
    catalog.learn(bundle, Definition::of(&crd(version, spec), || format!("{bundle}/crd.yaml")).unwrap());
}

fn widget(spec: &str) -> Manifest {
    object("example.com/v1", "Widget", &format!("spec: {spec}"))
}

fn faults(catalog: &mut Catalog, manifest: &Manifest) -> String {
    catalog.check("app", manifest).unwrap().iter().join(" | ").replace("spec.containers[0].", "")
}

#[test]
fn an_unknown_field_of_a_built_in_kind_comes_with_the_name_that_was_meant() {
    let mut catalog = Catalog::default();
    let deployment =
        |spec| object("apps/v1", "Deployment", &format!("spec: {{selector: {{}}, template: {{}}, {spec}}}"));
    for (manifest, field, meant) in [
        (deployment("replica: 2"), "spec.replica", "replicas"),
        (pod("readynessProbe: {}"), "readynessProbe", "readinessProbe"),
        (pod("ImagePullPolicy: Always"), "ImagePullPolicy", "imagePullPolicy"),
        (pod("livenessProbe: {timeout: 1}"), "livenessProbe.timeout", "timeoutSeconds"),
        (pod("ports: [{containrPort: 80}]"), "ports[0].containrPort", "containerPort"),
        (pod("nodeSelector: {a: b}"), "nodeSelector", "spec.nodeSelector"),
        (pod("limits: {cpu: 1}"), "limits", "resources.limits"),
        (deployment("containers: []"), "spec.containers", "spec.template.spec.containers"),
        (object("v1", "Secret", "stringdata: {a: b}"), "stringdata", "stringData"),
        (manifest("{apiVersion: v1, kind: Service, metadata: {name: a, lables: {}}}"), "metadata.lables", "labels"),
    ] {
        assert_eq!(faults(&mut catalog, &manifest), format!("{field} is not a known field; the nearest is {meant}"));
    }
    assert_eq!(faults(&mut catalog, &pod("colour: red")), "colour is not a known field");
}

#[test]
fn a_value_of_a_built_in_kind_must_have_its_type() {
    let mut catalog = Catalog::default();
    for (container, expected) in [
        ("env: [{name: A, value: 1}]", "env[0].value must be a string, not an integer"),
        ("env: [{name: A, value: no}]", "env[0].value must be a string, not a boolean"),
        ("env: {A: b}", "env must be a list, not a mapping"),
        ("env: [null]", "env[0].name is required"),
        ("resources: []", "resources must be a mapping, not a list"),
        ("tty: 'true'", "tty must be a boolean, not a string"),
        ("ports: [{containerPort: '80'}]", "ports[0].containerPort must be an integer, not a string"),
        ("ports: [{containerPort: 1.5}]", "ports[0].containerPort must be an integer, not a number"),
        (
            "startupProbe: {tcpSocket: {port: 1.5}}",
            "startupProbe.tcpSocket.port must be an integer or a string, not a number",
        ),
        ("resources: {limits: {cpu: true}}", "resources.limits.cpu must be a quantity, not a boolean"),
    ] {
        assert_eq!(faults(&mut catalog, &pod(container)), expected);
    }
    for quantity in ["1GB", "1K", "1 Gi", "1e", ""] {
        let found = faults(&mut catalog, &pod(&format!("resources: {{limits: {{memory: '{quantity}'}}}}")));
        assert!(found.starts_with("resources.limits.memory must be a quantity, such as"), "{quantity}: {found}");
    }
    assert_eq!(faults(&mut catalog, &object("v1", "ConfigMap", "binaryData: {a: '!'}")), "binaryData.a must be base64");
}

#[test]
fn what_the_server_accepts_of_a_built_in_kind_has_no_fault() {
    let mut catalog = Catalog::default();
    let mut whole_float = pod("ports: [{containerPort: 1}]");
    whole_float.body["spec"]["containers"][0]["ports"][0]["containerPort"] = json!(80.0);
    for manifest in [
        whole_float,
        pod("resources: {limits: {cpu: 0.5, memory: 1Gi, a/b: 2}, requests: {cpu: '.5', memory: '1e3', a/b: ' 1 '}}"),
        pod("startupProbe: {httpGet: {port: http, httpHeaders: [{name: A}]}}, livenessProbe: {tcpSocket: {port: 80}}"),
        pod("resources: null, colour: null, args: [null], env: [{name: A, value: a}, {name: A}]"),
        object("rbac.authorization.k8s.io/v1", "RoleBinding", "roleRef: {kind: Role, name: a}"),
        object("apps/v1", "ControllerRevision", "data: {any: [thing]}"),
        object("v1", "Service", "spec: {ports: [{port: 80, targetPort: web}]}, status: {any: thing}"),
        object("v1", "ConfigMap", "binaryData: {a: \"YW\\nJ=\"}"),
    ] {
        assert_eq!(faults(&mut catalog, &manifest), "", "{}", manifest.body);
    }
}

#[test]
fn a_crds_own_schema_is_read_as_the_server_reads_it() {
    let mut catalog = Catalog::default();
    let prefix = "spec.versions[0].schema.openAPIV3Schema.properties.spec.";
    for (spec, expected) in [
        ("{type: string, default: a, example: [1], enum: [a, 1, null]}", ""),
        ("{type: object, additionalProperties: true}", ""),
        ("{type: object, additionalProperties: {type: string, note: a}}", ""),
        ("{type: array, items: {type: object, properties: {a: {type: string, note: a}}}}", ""),
        ("{type: string, maxLenght: 1}", "maxLenght is not a known field; the nearest is maxLength"),
        ("{type: array, items: {type: string, maxLength: '1'}}", "items.maxLength must be an integer, not a string"),
        ("{type: object, required: true}", "required must be a list, not a boolean"),
    ] {
        assert_eq!(faults(&mut catalog, &crd("v1", spec)).replace(prefix, ""), expected, "{spec}");
    }
}

const WIDGET: &str = r"
    {type: object, required: [size, mode], properties: {
      size: {type: integer, minimum: 1, maximum: 10, exclusiveMaximum: true},
      mode: {type: string, enum: [Fast, Careful], default: Fast},
      ratio: {type: number, enum: [1.0, 2.5]},
      host: {type: string, pattern: '^\w+$', maxLength: 3},
      sign: {type: string, pattern: '^[a&&b]$'},
      port: {x-kubernetes-int-or-string: true, anyOf: [{type: integer}, {type: string}]},
      since: {type: string, format: date-time},
      tags: {type: array, minItems: 1, items: {type: string}},
      gaps: {type: array, items: {type: string, nullable: true}},
      owner: {type: object, required: [team], properties: {team: {type: string, nullable: true}}},
      limits: {type: object, additionalProperties: {type: integer}},
      open: {type: object, additionalProperties: true},
      any: {x-kubernetes-preserve-unknown-fields: true},
      bare: {type: object},
      extra: {type: object, x-kubernetes-preserve-unknown-fields: true,
              properties: {known: {type: object, properties: {name: {type: string}}}}},
      child: {type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true}}}";

#[test]
fn a_custom_kind_is_checked_against_its_crd() {
    let mut catalog = Catalog::default();
    learn(&mut catalog, "crds", "v1", WIDGET);
    for (fields, expected) in [
        ("mode: null, ratio: 1, port: http, host: ééé, sign: '&', tags: [a], gaps: [null], owner: {team: null}", ""),
        ("port: 80, limits: {a: 1, b: null}, open: {a: 1}, any: [{a: 1}], extra: {a: {b: 1}}, bare: {}", ""),
        ("since: '2026-01-31t12:00:00.5+01:00', child: {apiVersion: v1, kind: A, metadata: {name: a}, b: 1}", ""),
        ("size: null", "spec.size is required"),
        ("owner: {}", "spec.owner.team is required"),
        ("owner: {taem: a}", "spec.owner.taem is not a known field; the nearest is team"),
        ("colour: null", "spec.colour is not a known field"),
        ("mode: fast", r#"spec.mode must be one of "Fast", "Careful"; the nearest is Fast"#),
        ("size: 0", "spec.size must be at least 1"),
        ("size: 10", "spec.size must be less than 10"),
        ("host: a-b", r"spec.host must match ^\w+$"),
        ("host: abcd", "spec.host must have at most 3 characters"),
        ("tags: []", "spec.tags must have at least 1 item"),
        ("tags: [null]", "spec.tags[0] must be a string, not null"),
        ("port: true", "spec.port must be an integer or a string, not a boolean"),
        ("since: '2026-01-31'", "spec.since must be a time, such as 2026-01-31T12:00:00Z"),
        ("limits: {a: b}", "spec.limits.a must be an integer, not a string"),
        ("extra: {known: {name: 1}}", "spec.extra.known.name must be a string, not an integer"),
        ("bare: {a: 1}", "spec.bare.a is not a known field, so the API server drops it"),
        (
            "extra: {known: {nmae: a}}",
            "spec.extra.known.nmae is not a known field, so the API server drops it; the nearest is name",
        ),
        (
            "child: {apiVersion: v1, metadata: {nmae: a}}",
            "spec.child.metadata.nmae is not a known field; the nearest is name | spec.child.kind is required",
        ),
    ] {
        assert_eq!(faults(&mut catalog, &widget(&format!("{{size: 1, {fields}}}"))), expected, "{fields}");
    }
    let mut labelled = widget("{size: 1}");
    labelled.body["metadata"] = yaml("{name: a, labels: {a: b}, finalizers: [a/b], anotations: {}}");
    assert_eq!(faults(&mut catalog, &labelled), "metadata.anotations is not a known field; the nearest is annotations");
}

#[test]
fn of_several_crds_the_bundles_own_counts_and_else_the_most_lenient() {
    let mut catalog = Catalog::default();
    let (old, new) =
        ("{type: object, properties: {a: {type: integer}}}", "{type: object, properties: {b: {type: integer}}}");
    assert_eq!(catalog.check("app", &widget("{b: 1}")), Err(NoSchema));
    learn(&mut catalog, "old", "v1", old);
    learn(&mut catalog, "new", "v1", new);
    assert_eq!(faults(&mut catalog, &widget("{b: 1}")), "");
    assert_eq!(catalog.check("old", &widget("{b: 1}")).unwrap()[0].hint(), "the CRD is in old/crd.yaml");
    let unserved = object("example.com/v0", "Widget", "");
    assert_eq!(faults(&mut catalog, &unserved), "example.com/v0 has no such kind; use example.com/v1");
    // Other CRDs of the group may come from elsewhere, and one that cannot be read says nothing.
    assert_eq!(catalog.check("app", &object("example.com/v1", "Gadget", "")), Err(NoSchema));
    learn(&mut catalog, "broken", "v1", "{type: text}");
    assert_eq!(catalog.check("broken", &widget("{b: 1}")), Err(NoSchema));
}

#[test]
fn ballasts_own_kinds_are_checked_and_so_is_a_rollouts_template() {
    let mut catalog = Catalog::default();
    let repo = object("fleet.cattle.io/v1alpha1", "GitRepo", "spec: {repo: a, brnach: main}");
    assert_eq!(faults(&mut catalog, &repo), "spec.brnach is not a known field; the nearest is branch");
    let template = "spec: {template: {metadata: {creationTimestamp: null}, spec: {containers: [{name: a, imgae: a}]}}}";
    assert_eq!(
        faults(&mut catalog, &object("ballast.dev/v1alpha1", "Rollout", template)),
        "spec.template.imgae is not a known field; the nearest is image"
    );
    let metrics = "spec: {metrics: [{name: a, sucessCondition: b, provider: {datadog: {}}}]}";
    let analysis = object("ballast.dev/v1alpha1", "AnalysisTemplate", metrics);
    assert_eq!(
        faults(&mut catalog, &analysis),
        "spec.metrics[0].sucessCondition is not a known field; the nearest is successCondition"
    );
    assert_eq!(verdicts(&mut catalog, &analysis), "WWW");
    assert_eq!(catalog.check("app", &object("fleet.cattle.io/v1alpha1", "ImageScan", "")), Err(NoSchema));
    for ours in bundle_model::api::crds() {
        assert_eq!(faults(&mut catalog, &manifest(&json!(ours).to_string())), "");
    }
}

#[test]
fn every_kind_that_a_chart_sees_has_a_schema() {
    let (mut catalog, kinds) = (Catalog::default(), AddedKinds::built_in());
    let groups = kinds.add_to("/apis", &json!(null));
    let versions = groups.items("/groups").iter().flat_map(|group| group.items("/versions"));
    let paths = versions.map(|version| format!("/apis/{}", version.text("/groupVersion"))).chain(["/api/v1".into()]);
    let mut count = 0;
    for list in paths.map(|path| kinds.add_to(&path, &json!(null))) {
        for resource in list.items("/resources") {
            let found = faults(&mut catalog, &object(list.text("/groupVersion"), resource.text("/kind"), "zzzzz: 1"));
            assert!(found.starts_with("zzzzz is not a known field"), "{resource}: {found}");
            count += 1;
        }
    }
    assert!(count > 60, "{count}");
}

/// A letter for each version of Kubernetes: an error, a warning, or nothing.
fn verdicts(catalog: &mut Catalog, manifest: &Manifest) -> String {
    let fault = catalog.check("app", manifest).unwrap().remove(0);
    let letters = ["v1.24.3", "v1.34.0", "1.36+gke"].map(|kube_version| {
        match (Tolerance { kube_version, ..Tolerance::default() }).judge(&fault, LeftOut::Nothing) {
            Some(Certainty::Refused) => 'E',
            Some(_) => 'W',
            None => '-',
        }
    });
    String::from_iter(letters)
}

#[test]
fn a_kind_that_its_group_lacks_is_reported_for_the_versions_that_lack_it() {
    let mut catalog = Catalog::default();
    for (api_version, kind, expected, by_version) in [
        ("apps/v1", "Deploymnet", "has no such kind; the nearest is Deployment", "EEE"),
        ("v1", "configmap", "has no such kind; the nearest is ConfigMap", "EEE"),
        ("ballast.dev/v1alpha1", "Rolout", "has no such kind; the nearest is Rollout", "EEE"),
        ("v1", "Deployment", "has no such kind; use apps/v1", "EEE"),
        ("app/v1", "Deployment", "has no such kind; use apps/v1", "EEE"),
        ("autoscaling/v3", "HorizontalPodAutoscaler", "has no such kind; use autoscaling/v2", "WEW"),
        ("scheduling.k8s.io/v1", "Workload", "has no such kind", "WEW"),
        ("batch/v1beta1", "CronJob", "has not served this kind since Kubernetes 1.25; use batch/v1", "-EE"),
        ("policy/v1beta1", "PodSecurityPolicy", "has not served this kind since Kubernetes 1.25", "-EE"),
        (
            "extensions/v1beta1",
            "Ingress",
            "has not served this kind since Kubernetes 1.22; use networking.k8s.io/v1",
            "EEE",
        ),
    ] {
        let manifest = object(api_version, kind, "");
        assert_eq!(faults(&mut catalog, &manifest), format!("{api_version} {expected}"));
        assert_eq!(verdicts(&mut catalog, &manifest), by_version, "{api_version} {kind}");
    }
    let beta = object("admissionregistration.k8s.io/v1beta1", "MutatingAdmissionPolicy", "");
    assert_eq!(verdicts(&mut catalog, &beta), "WWW");
    assert_eq!(catalog.check("app", &object("gateway.networking.k8s.io/v1", "HTTPRoute", "")), Err(NoSchema));
}

#[test]
fn a_newer_kubernetes_excuses_only_fields_that_it_may_have_added() {
    let mut catalog = Catalog::default();
    learn(&mut catalog, "crds", "v1", WIDGET);
    for (manifest, expected) in [
        (pod("colour: red"), "EEW"),
        (pod("nodeSelector: {}"), "EEW"),
        (pod("readynessProbe: {}"), "EEE"),
        (pod("tty: 1"), "EEE"),
        (widget("{size: 1, colour: red}"), "EEE"),
        (widget("{size: 1, bare: {a: 1}}"), "WWW"),
    ] {
        assert_eq!(verdicts(&mut catalog, &manifest), expected, "{}", manifest.body);
    }
}

#[test]
fn values_that_only_a_cluster_has_excuse_only_what_they_could_mend() {
    let mut catalog = Catalog::default();
    learn(&mut catalog, "crds", "v1", WIDGET);
    for (spec, expected) in [
        ("{}", [false, false]),
        ("{size: 1, mode: ''}", [false, false]),
        ("{size: two}", [true, false]),
        ("{size: 1, colour: red}", [true, true]),
    ] {
        let fault = catalog.check("app", &widget(spec)).unwrap().remove(0);
        let is_refused = |left_out| Tolerance::default().judge(&fault, left_out) == Some(Certainty::Refused);
        assert_eq!([LeftOut::Lookups, LeftOut::Values].map(is_refused), expected, "{spec}");
    }
}

#[test]
fn fields_and_kinds_are_skipped_by_whole_names() {
    let fault = Catalog::default().check("app", &pod("resources: {colour: red}")).unwrap().remove(0);
    for (field, is_skipped) in [
        ("colour", true),
        ("resources", true),
        ("spec.containers[3].resources.colour", true),
        ("col", false),
        ("spec.colour", false),
        ("", false),
    ] {
        let tolerance = Tolerance { skipped_fields: &[field.into()], ..Tolerance::default() };
        assert_eq!(tolerance.judge(&fault, LeftOut::Nothing).is_none(), is_skipped, "{field}");
    }
    for (kind, is_skipped) in [("widget", true), ("Widget.example.com", true), ("Widget.example.org", false)] {
        let tolerance = Tolerance { skipped_kinds: &[kind.into()], ..Tolerance::default() };
        assert_eq!(tolerance.skips(&ObjectId::new("example.com", "Widget", "", "a")), is_skipped, "{kind}");
    }
}

#[test]
fn no_fault_holds_a_value_and_one_object_has_at_most_a_hundred() {
    let mut catalog = Catalog::default();
    learn(&mut catalog, "crds", "v1", WIDGET);
    for manifest in [
        object("v1", "Secret", "dtaa: {a: hunter2}, immutable: hunter2, type: [hunter2]"),
        widget("{size: hunter2, mode: hunter2, host: hunter2, since: hunter2}"),
    ] {
        let found = catalog.check("app", &manifest).unwrap();
        assert!(found.len() >= 3 && !format!("{found:?}").contains("hunter2"), "{found:?}");
    }
    let many = (0..150).map(|index| format!("key{index}: 1")).join(", ");
    assert_eq!(catalog.check("app", &pod(&many)).unwrap().len(), 100);
}

#[test]
fn a_group_that_is_nearly_a_known_one_is_an_error_if_that_has_the_kind() {
    let mut catalog = Catalog::default();
    for (group, kind, meant) in [
        ("networking.k8.io", "Ingress", "networking.k8s.io"),
        ("netwroking.k8s.io", "NetworkPolicy", "networking.k8s.io"),
        ("networking.kubernetes.io", "Ingress", "networking.k8s.io"),
        ("storage.k8s.com", "StorageClass", "storage.k8s.io"),
        ("rbac.authorisation.k8s.io", "Role", "rbac.authorization.k8s.io"),
        ("rbac.authorization.io", "Role", "rbac.authorization.k8s.io"),
        ("rbac.k8s.io", "Role", "rbac.authorization.k8s.io"),
        ("apps.k8s.io", "Deployment", "apps"),
        ("balast.dev", "Rollout", "ballast.dev"),
        ("fleet.catle.io", "GitRepo", "fleet.cattle.io"),
    ] {
        let manifest = object(&format!("{group}/v1"), kind, "");
        assert_eq!(
            faults(&mut catalog, &manifest),
            format!("{group} is not a known API group; the nearest is {meant}")
        );
        assert_eq!(verdicts(&mut catalog, &manifest), "EEE");
    }
    for (group, kind) in [
        ("apps.kruise.io", "StatefulSet"),
        ("autoscaling.k8s.io", "VerticalPodAutoscaler"),
        ("crd.projectcalico.org", "NetworkPolicy"),
        ("networking.gke.io", "NetworkPolicy"),
        ("networking.internal.knative.dev", "Ingress"),
        ("networking.k8s.aws", "NetworkPolicy"),
        ("networking.x-k8s.io", "Ingress"),
        ("serving.knative.dev", "Service"),
    ] {
        assert_eq!(catalog.check("app", &object(&format!("{group}/v1"), kind, "")), Err(NoSchema), "{group}");
    }
}
