use std::{path::Path, time::Duration};

pub use anyhow::Result;
pub use ballast_harness::{Cluster, World, wait_for};
use ballast_harness::{Proxy, Repo};
use bundle_model::api::{BundleDeploymentStatus, Condition};
pub use bundle_model::{
    api::{BundleState::*, ConditionType},
    object::Lookup,
};
pub use serde_json::{Value, json};

pub const BINARY: &str = env!("CARGO_BIN_EXE_ballast");
pub const CORRECTING: &str = "correctDrift: {enabled: true}\n";

/// The agent renews such a lease every 2 s, which is the pace of `until_at_rest` and of the commands that wait for a
/// sign of life. It loses the lease after 10 s without a renewal, so a shorter one would not survive a loaded machine.
const SHORT_LEASE: Duration = Duration::from_secs(12);

/// Clusters whose agents are not started, and will have a short lease.
pub fn worlds<const N: usize>() -> Result<[World; N]> {
    let mut worlds = World::pooled(Path::new(BINARY))?;
    for world in &mut worlds {
        world.lease_duration = Some(SHORT_LEASE);
    }
    Ok(worlds)
}

pub fn world_without_agent() -> Result<World> {
    worlds().map(|[world]| world)
}

pub fn world() -> Result<World> {
    let mut world = world_without_agent()?;
    world.start_agent(|_| {})?;
    Ok(world)
}

/// A world in which the GitRepo `app` has deployed these files.
pub fn deployed(files: &[(&str, &str)]) -> Result<(World, Repo)> {
    let world = world()?;
    let (repo, commit) = publish(&world, "app", files)?;
    world.await_ready("app", &commit)?;
    Ok((world, repo))
}

/// A world whose agent goes through a proxy.
pub fn proxied() -> Result<(World, Proxy)> {
    let mut world = world_without_agent()?;
    let proxy = world.interpose()?;
    world.start_agent(|_| {})?;
    Ok((world, proxy))
}

/// Pushes files to a new repository and creates its GitRepo, without waiting.
pub fn publish(world: &World, name: &str, files: &[(&str, &str)]) -> Result<(Repo, String)> {
    let repo = world.git.create(name)?;
    for (path, content) in files {
        repo.write(path, content)?;
    }
    let commit = repo.push()?;
    world.add_repo(name, &repo.url, json!({}))?;
    Ok((repo, commit))
}

/// The API path of `kind/name` in the namespace `default`, or of `kind/namespace/name`.
pub fn path(object: &str) -> String {
    let (kind, rest) = object.split_once('/').unwrap();
    let (namespace, name) = rest.split_once('/').unwrap_or(("default", rest));
    let root = match kind {
        "namespace" => return format!("/api/v1/namespaces/{name}"),
        "crd" => return format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}"),
        "clusterrole" => return format!("/apis/rbac.authorization.k8s.io/v1/clusterroles/{name}"),
        "deployment" | "replicaset" | "statefulset" => "/apis/apps/v1",
        "rollout" | "analysisrun" => "/apis/ballast.dev/v1alpha1",
        "httproute" | "grpcroute" => "/apis/gateway.networking.k8s.io/v1",
        "ingress" => return format!("/apis/networking.k8s.io/v1/namespaces/{namespace}/ingresses/{name}"),
        "traefikservice" => "/apis/traefik.io/v1alpha1",
        "virtualservice" | "destinationrule" => "/apis/networking.istio.io/v1beta1",
        "job" => "/apis/batch/v1",
        "widget" => "/apis/example.com/v1",
        _ => "/api/v1",
    };
    format!("{root}/namespaces/{namespace}/{kind}s/{name}")
}

pub trait Objects {
    fn object(&self, object: &str) -> Value;
    fn exists(&self, object: &str) -> bool;
    fn uid(&self, object: &str) -> String;
    fn await_field(&self, object: &str, pointer: &str, value: impl Into<Value>) -> Result<()>;
    /// The names of the Secrets in which the agent stores one sort of thing.
    fn stored(&self, sort: &str) -> Vec<String>;
}

impl Objects for World {
    fn object(&self, object: &str) -> Value {
        self.get(&path(object)).unwrap()
    }

    fn exists(&self, object: &str) -> bool {
        self.find::<Value>(&path(object)).unwrap().is_some()
    }

    fn uid(&self, object: &str) -> String {
        self.object(object).text("/metadata/uid").into()
    }

    fn await_field(&self, object: &str, pointer: &str, value: impl Into<Value>) -> Result<()> {
        let value = value.into();
        wait_for(&format!("{pointer} of {object} to be {value}"), || {
            let found = self.get::<Value>(&path(object))?.pointer(pointer).cloned().unwrap_or_default();
            anyhow::ensure!(found == value, "it is {found}");
            Ok(())
        })
    }

    fn stored(&self, sort: &str) -> Vec<String> {
        let list: Value = self.get(&format!("/api/v1/secrets?labelSelector=ballast.dev/store={sort}")).unwrap();
        list.items("/items").iter().map(|secret| secret.text("/metadata/name").into()).collect()
    }
}

pub fn false_message(kind: ConditionType, conditions: &[Condition]) -> &str {
    kind.false_message(conditions).unwrap_or_default()
}

/// Waits until a bundle fails with a message that has this text, and returns the message.
pub fn await_error(world: &World, bundle: &str, text: &str) -> Result<String> {
    let error = |status: &BundleDeploymentStatus| false_message(ConditionType::Deployed, &status.conditions).to_owned();
    let status = world.await_deployment(bundle, |_, status| error(status).contains(text))?;
    assert_eq!(status.display.state, Some(ErrApplied));
    Ok(error(&status))
}

/// As [`await_error`], for a message that starts with the text.
pub fn await_outcome(world: &World, bundle: &str, text: &str) -> Result<()> {
    world
        .await_deployment(bundle, |_, status| {
            false_message(ConditionType::Deployed, &status.conditions).starts_with(text)
        })
        .map(drop)
}

pub fn await_repo_error(world: &World, repo: &str, text: &str) -> Result<()> {
    world.await_repo(repo, |status| status.display.error && status.display.message.contains(text)).map(drop)
}

/// `namespace/name:revision`, once the bundle is Ready.
pub fn release(world: &World, bundle: &str) -> String {
    world.await_state(bundle, Ready).unwrap().release
}

/// A Job that is tried once.
pub fn job(name: &str, image: &str) -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": image}]});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": {"backoffLimit": 0, "template": {"spec": pod}}})
}

/// A Job whose annotations are `helm.sh/hook` and those that follow it.
pub fn hook(name: &str, image: &str, annotations: &str) -> String {
    let mut job = job(name, image);
    job["metadata"]["annotations"] =
        bundle_model::yaml::documents(format!("{{helm.sh/hook: {annotations}}}").as_bytes()).unwrap().remove(0).value;
    job.to_string()
}

pub fn documents(documents: &[&str]) -> String {
    documents.join("\n---\n")
}

pub fn config_map(name: &str, value: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\ndata:\n  value: \"{value}\"\n")
}

pub fn config_maps(count: usize, value: &str) -> String {
    (0..count).map(|index| config_map(&format!("cm-{index:02}"), value)).collect::<Vec<_>>().join("---\n")
}

/// A Deployment with one replica, with `extra` merged into its spec.
pub fn deployment(name: &str, image: &str, extra: &Value) -> String {
    let pod =
        json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "main", "image": image}]}});
    let mut spec = json!({"replicas": 1, "selector": {"matchLabels": {"app": name}}, "template": pod});
    bundle_model::object::merge(&mut spec, extra);
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}).to_string()
}

pub fn web(image: &str) -> String {
    deployment("web", image, &json!({}))
}

pub const SERVICE: &str = "
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{port: 80}]
";

pub const AUTOSCALER: &str = "
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: web}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  minReplicas: 1
  maxReplicas: 5
";

pub const WIDGET_CRD: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                size: {type: integer, default: 3}
                colour: {type: string}
                values: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
";

pub const WIDGET: &str = "{apiVersion: example.com/v1, kind: Widget, metadata: {name: one}, spec: {colour: red}}";
pub const CHART: &str = "{apiVersion: v2, name: chart, version: 1.0.0}";

/// Text that does not compress below three quarters of its size. The same seed gives the same text.
pub fn noise(seed: u64, length: usize) -> String {
    use base64::Engine;
    let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
    let words = std::iter::repeat_with(|| {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        state.to_le_bytes()
    });
    base64::prelude::BASE64_STANDARD_NO_PAD.encode(words.flatten().take(length * 3 / 4).collect::<Vec<u8>>())
}
