//! Fixtures for the tests of canaries.

use bundle_model::api::{Rollout, RolloutStatus};

use crate::fixtures::*;

/// A kind with no schema, standing in for a router's own CRD.
pub fn loose_crd(group: &str, version: &str, kind: &str) -> String {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let versions =
        json!([{"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}]);
    let metadata = json!({"name": format!("{plural}.{group}"), "annotations": {"api-approved.kubernetes.io": "unapproved, a test"}});
    let spec =
        json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions});
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec}).to_string()
}

pub fn world_with_routers() -> Result<World> {
    let world = world()?;
    add_routers(&world)?;
    Ok(world)
}

pub fn add_routers(world: &World) -> Result<()> {
    let crds = [
        loose_crd("networking.istio.io", "v1beta1", "VirtualService"),
        loose_crd("gateway.networking.k8s.io", "v1", "HTTPRoute"),
    ];
    world.apply(&crds.join("\n"))?;
    world.await_definitions()
}

pub const VIRTUAL_SERVICE: &str = "
apiVersion: networking.istio.io/v1beta1
kind: VirtualService
metadata: {name: web}
spec:
  http: [{route: [{destination: {host: web}, weight: 100}, {destination: {host: web-canary}, weight: 0}]}]
";

/// A routed strategy that stops for a person at half the traffic.
pub fn halfway() -> Value {
    json!({
        "stableService": "web",
        "canaryService": "web-canary",
        "trafficRouting": {"istio": {"virtualService": {"name": "web"}}},
        "dynamicStableScale": true,
        "drainSeconds": 1,
        "steps": [{"setWeight": 50}, {"pause": {}}],
    })
}

pub fn services() -> String {
    documents(&[SERVICE, &SERVICE.replace("name: web", "name: web-canary")])
}

pub fn rollout(image: &str, replicas: i64, canary: &Value) -> String {
    deployment("web", image, &json!({"replicas": replicas, "strategy": {"canary": canary}}))
        .replace("apps/v1", "ballast.dev/v1alpha1")
        .replace("Deployment", "Rollout")
}

/// Waits until the Rollout `web` has seen its spec and `<phase>: <message>` starts with this text.
pub fn await_rollout(world: &World, text: &str) -> Result<RolloutStatus> {
    wait_for(&format!("the Rollout to say {text:?}"), || {
        let rollout: Rollout = world.get(&path("rollout/web"))?;
        let status = rollout.status.unwrap_or_default();
        let said = format!("{}: {}", json!(status.phase).text(""), status.message);
        anyhow::ensure!(
            said.starts_with(text) && status.observed_generation == rollout.metadata.generation.unwrap().to_string(),
            "it says {said}"
        );
        Ok(status)
    })
}

/// Waits until the ReplicaSets that have pods are exactly these, each as `<image>=<size>`, sorted.
pub fn await_sets(world: &World, expected: &[&str]) -> Result<()> {
    wait_for(&format!("ReplicaSets {expected:?}"), || {
        let list: Value = world.get(&path("replicaset/"))?;
        let sets = list.items("/items").iter().filter(|set| set["spec"]["replicas"] != 0);
        let mut found: Vec<_> = sets
            .map(|set| format!("{}={}", set.text("/spec/template/spec/containers/0/image"), set["spec"]["replicas"]))
            .collect();
        found.sort();
        anyhow::ensure!(found == expected, "they are {found:?}");
        Ok(())
    })
}

pub fn await_weight(world: &World, weight: i64) -> Result<()> {
    world.await_field("virtualservice/web", "/spec/http/0/route/1/weight", weight)
}

pub const SELECTED: &str = "/spec/selector/rollouts-pod-template-hash";
pub const HALFWAY: &str = "Paused: step 2/2, weight 50";
