//! Makes the fixture: what a released agent stores once it has deployed `repository`.

use std::path::Path;

use super::{FIXTURE, URL, push_history};
use crate::{canaries::*, fixtures::*};

/// Owners come before what they own. Pods, and the ReplicaSets of Deployments, are left for Kubernetes to make.
const KINDS: [&str; 14] = [
    "namespaces",
    "leases",
    "secrets",
    "configmaps",
    "services",
    "virtualservices",
    "deployments",
    "rollouts",
    "replicasets -l ballast.dev/rollout",
    "clustergroups",
    "clusters.fleet.cattle.io",
    "gitrepos",
    "bundles",
    "bundledeployments",
];

pub fn record(released: &Path) -> Result<()> {
    let mut world = World::new(released)?;
    add_routers(&world)?;
    world.kubectl_with("create", &json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "supplied-values"}, "stringData": {"values.yaml": "token: made-up-token"}}).to_string())?;
    let repo = push_history(&world, |repo, commit| {
        world.add_repo("app", &repo.url, json!({}))?;
        world.await_ready("app", commit).map(drop)
    })?;
    await_rollout(&world, "Paused: step 2/6")?;
    world.ballast("rollout promote web")?;
    await_rollout(&world, "Paused: step 4/6")?;
    freeze_a_canary(&world)?;
    world.audit()?.until_at_rest()?;
    world.agent.take().unwrap().terminate()?;

    let mut lines = String::new();
    for kind in KINDS {
        let list: Value =
            serde_json::from_str(&world.kubectl(&format!("get {kind} -A -o json --show-managed-fields"))?)?;
        for mut object in list.items("/items").iter().filter(|object| !is_built_in(object)).cloned() {
            object.remove("/metadata", "resourceVersion");
            lines.extend([object.to_string().replace(&repo.url, URL), "\n".into()]);
        }
    }
    Ok(std::fs::write(FIXTURE, lines)?)
}

/// Leaves a Rollout halfway through an update, with a spec that became invalid there.
fn freeze_a_canary(world: &World) -> Result<()> {
    let apply = |manifests: &str| world.kubectl_with("apply --server-side -n frozen", manifests);
    world.kubectl("create namespace frozen")?;
    apply(&documents(&[&services(), VIRTUAL_SERVICE, &rollout("web:1", 4, &halfway())]))?;
    world.await_field("rollout/frozen/web", "/status/phase", "Healthy")?;
    apply(&rollout("web:2", 4, &halfway()))?;
    world.await_field("rollout/frozen/web", "/status/phase", "Paused")?;
    world.await_field("rollout/frozen/web", "/status/replicas", 4)?;
    let mut invalid = halfway();
    (invalid["stableService"], invalid["steps"][0]["setWeight"]) = (json!("typo"), json!(500));
    apply(&rollout("web:2", 4, &invalid))?;
    world.await_field("rollout/frozen/web", "/status/phase", "Degraded")
}

fn is_built_in(object: &Value) -> bool {
    let (namespace, name) = (object.text("/metadata/namespace"), object.text("/metadata/name"));
    namespace.starts_with("kube-")
        || name.starts_with("kube-")
        || matches!((object.text("/kind"), name), ("Namespace", "default") | ("Service", "kubernetes"))
}
