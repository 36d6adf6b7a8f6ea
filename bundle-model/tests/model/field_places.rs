//! A faulty field of a rendered object is traced to the file and line where it was written.

use bundle_model::{
    chart::RemoteChart,
    content::Files,
    explain::{FieldLocator, Locator},
    manifest::Manifest,
    schema::{Catalog, Certainty},
    source::{Node, SourceReader, Tree},
};
use itertools::Itertools;

use crate::support::{manifest, typed};

struct Folder<'a>(&'a [(&'a str, &'a str)]);

impl SourceReader for Folder<'_> {
    fn read(&self, path: &str) -> Result<Vec<u8>, String> {
        Ok(self.0.iter().find(|(name, _)| *name == path).unwrap().1.into())
    }

    fn pull(&self, _: &str, _: &RemoteChart) -> Result<Option<Files>, String> {
        Err(String::new())
    }

    fn stored(&self, _: &str) -> Option<String> {
        None
    }

    fn has(&self, _: &str) -> bool {
        false
    }
}

/// The places of the faults of a Pod that the bundle in `app` rendered.
fn places(files: &[(&str, &str)], options: &str, origin: &str, name: &str, containers: &str) -> String {
    let pod = format!("{{apiVersion: v1, kind: Pod, metadata: {{name: {name}}}, spec: {{containers: {containers}}}}}");
    let pod = Manifest { origin: origin.into(), ..manifest(&pod) };
    let tree =
        Tree(files.iter().map(|(name, text)| ((*name).into(), Node::File { size: text.len() as u64 })).collect());
    let (folders, options_file) = (vec!["app".into()], Some("app/fleet.yaml".into()));
    let locator = Locator { tree: &tree, reader: &Folder(files), bundle: "app", folders, options_file };
    let options = typed(options);
    let mut fields = FieldLocator::new(&locator, &options);
    let faults = Catalog::default().check("app", &pod).unwrap();
    let found = faults.iter().map(|fault| fields.diagnose(&pod, fault, Certainty::Refused));
    found.map(|found| format!("{}:{}", found.file, found.line)).join(" ")
}

#[test]
fn a_raw_manifests_field_is_found_in_its_own_document() {
    let pod = "kind: Pod\nmetadata: {name: web}\nspec:\n  containers:\n  - name: a\n    tty: 1\n  - name: b\n    tty: 1\n    env:\n    - value: a\n";
    let twice = format!("{pod}---\n{pod}");
    let containers = "[{name: a, tty: 1}, {name: b, tty: 1, env: [{value: a}]}]";
    let found = |origin| places(&[("app/a.yaml", &twice)], "{}", origin, "web", containers);
    assert_eq!(found("a.yaml:1"), "app/a.yaml:6 app/a.yaml:10 app/a.yaml:8");
    assert_eq!(found("a.yaml:12"), "app/a.yaml:17 app/a.yaml:21 app/a.yaml:19");

    let list = r#"{"kind": "List", "items": [{"kind": "Pod", "metadata": {"name": "other"}},
        {"kind": "Pod", "metadata": {"name": "web"}, "spec": {"containers": [
        {"name": "a", "tty": 1}]}}]}"#;
    assert_eq!(places(&[("app/a.json", list)], "{}", "a.json:1, item 1", "web", "[{name: a, tty: 1}]"), "app/a.json:3");

    let merged = "kind: Pod\nmetadata: {name: web}\nspec:\n  containers:\n  - &a\n    name: a\n    tty: 1\n  - <<: *a\n    name: b\n";
    let containers = "[{name: a, tty: 1}, {name: b, tty: 1}]";
    assert_eq!(places(&[("app/a.yaml", merged)], "{}", "a.yaml:1", "web", containers), "app/a.yaml:7 app/a.yaml:7");
}

const BASE: &str = "kind: Pod\nmetadata: {name: web}\nspec:\n  containers:\n  - name: a\n    imgae: a\n    tty: true\n";
const PATCH: &str = "kind: Pod\nmetadata: {name: web}\nspec:\n  containers:\n  - {name: b}\n  - {name: a, tty: 1}\n";

#[test]
fn a_patched_field_is_found_in_the_patch_that_was_used() {
    let overlays =
        [("app/a.yaml", BASE), ("app/overlays/dev/a_patch.yaml", PATCH), ("app/overlays/prod/a_patch.yaml", PATCH)];
    assert_eq!(
        places(&overlays, "yaml: {overlays: [prod]}", "a.yaml:2", "web", "[{name: a, imgae: a, tty: 1}]"),
        "app/a.yaml:6 app/overlays/prod/a_patch.yaml:6"
    );

    let kustomization = "namePrefix: prod-\nresources: [../../base]\npatches:\n- path: patch.yaml\n- patch: |\n    \
                         - op: add\n      path: /spec/containers/1/stdin\n      value: 2\n";
    let files = [
        ("app/dev/kustomization.yaml", "patches: [{path: patch.yaml}]"),
        ("app/dev/patch.yaml", PATCH),
        ("app/prod/kustomization.yml", kustomization),
        ("app/prod/patch.yaml", PATCH),
        ("base/kustomization.yaml", "resources: [pod.yaml]"),
        ("base/pod.yaml", BASE),
    ];
    let containers = "[{name: b}, {name: a, imgae: a, stdin: 2, tty: 1}]";
    assert_eq!(
        places(&files, "kustomize: {dir: prod}", "prod/kustomization.yaml", "prod-web", containers),
        "base/pod.yaml:6 app/prod/kustomization.yml:7 app/prod/patch.yaml:6"
    );
}

const TEMPLATE: &str = r#"{{- /* Two pods, with {{ .Values.what }}:
  over two lines */ -}}
kind: Pod
metadata: {name: other}
spec: {containers: [{name: a, imgae: a}]}
---
kind: Pod
metadata:
  name: {{ .Release.Name }}-web
  labels: {{- include "labels" . | nindent 4 }}
    tier: web
spec:
  containers:
  {{- if .Values.sidecar }}
  - name: sidecar
    imgae: a
  {{- end }}
  - name: a
    imgae: {{ .Values.image }}:{{ .Values.tag }}
    resources:
      {{- toYaml .Values.resources | nindent 6 }}
"#;

#[test]
fn a_charts_field_is_found_in_its_template_or_its_values() {
    let files = [
        ("app/fleet.yaml", "helm:\n  values:\n    resources: {limits: {memory: 1GB}}\n"),
        ("app/values.yaml", "resources:\n  # request: {}\n  request: {}\n  limits: {memory: 1Gi}\n"),
        ("app/templates/pods.yaml", TEMPLATE),
    ];
    let containers = "[{name: a, imgae: 'a:1', resources: {limits: {memory: 1GB}, request: {}, zone: a}}]";
    assert_eq!(
        places(&files, "{}", "templates/pods.yaml", "shop-web", containers),
        "app/templates/pods.yaml:19 app/fleet.yaml:3 app/values.yaml:3 app/templates/pods.yaml:20"
    );
    // A chart that is downloaded has no file here.
    assert_eq!(
        places(&files[..1], "helm: {chart: web}", "templates/pods.yaml", "shop-web", containers),
        "app/fleet.yaml:0 app/fleet.yaml:3 app/fleet.yaml:0 app/fleet.yaml:0"
    );
}
