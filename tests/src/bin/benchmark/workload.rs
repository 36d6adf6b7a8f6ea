//! What is deployed. No pod starts, so the time is the deployer's and the API server's.

use anyhow::Result;
use ballast_harness::Repo;
use serde_json::{Value, json};

pub const OBJECTS_PER_BUNDLE: usize = 10;

/// Ten objects of six kinds. The revision is that of the first ConfigMap alone.
pub fn bundle(index: usize, revision: usize) -> [Value; OBJECTS_PER_BUNDLE] {
    let name = format!("app-{index}");
    let object = |api: &str, kind: &str, suffix: &str, mut body: Value| {
        (body["apiVersion"], body["kind"]) = (api.into(), kind.into());
        body["metadata"] = json!({"name": format!("{name}{suffix}")});
        body
    };
    let config_map = |suffix, revision: usize| {
        object("v1", "ConfigMap", suffix, json!({"data": {"revision": revision.to_string(), "text": "x".repeat(1000)}}))
    };
    let secret = |suffix| object("v1", "Secret", suffix, json!({"stringData": {"revision": "1"}}));
    let labels = json!({"app": name});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app", "image": "local.test/pause:1"}]}});
    let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]);
    [
        config_map("-0", revision),
        config_map("-1", 1),
        config_map("-2", 1),
        config_map("-3", 1),
        secret("-0"),
        secret("-1"),
        object("v1", "ServiceAccount", "", json!({})),
        object(
            "v1",
            "Service",
            "",
            json!({"spec": {"clusterIP": "None", "selector": labels, "ports": [{"port": 80}]}}),
        ),
        object("rbac.authorization.k8s.io/v1", "Role", "", json!({"rules": rules})),
        object(
            "apps/v1",
            "Deployment",
            "",
            json!({"spec": {"replicas": 0, "selector": {"matchLabels": labels}, "template": pod}}),
        ),
    ]
}

pub fn manifests(index: usize, revision: usize) -> String {
    bundle(index, revision).map(|object| object.to_string()).join("\n---\n")
}

pub fn write_bundle(repo: &Repo, index: usize, revision: usize) -> Result<&Repo> {
    repo.write(&format!("{index}/fleet.yaml"), "")?.write(&format!("{index}/objects.yaml"), manifests(index, revision))
}

/// A chart of one template.
pub fn write_chart<'a>(repo: &'a Repo, folder: &str, template: &str) -> Result<&'a Repo> {
    repo.write(&format!("{folder}/fleet.yaml"), "")?
        .write(&format!("{folder}/Chart.yaml"), "{apiVersion: v2, name: app, version: 1.0.0}")?
        .write(&format!("{folder}/templates/objects.yaml"), template)
}
