//! A control plane with the agent and the stand-ins, which serves one case after another.

use std::{env, ops::Deref, path::PathBuf, process::Command, time::Duration};

use anyhow::{Result, ensure};
use ballast_harness::{World, wait_for};
use bundle_model::object::{Lookup, ObjectId};
use parking_lot::Mutex;
use serde_json::Value;

use super::{
    api::{self, Discovery, Listing},
    backend::Backend,
    stand_ins::{self, Faults},
};

/// Names a `ballast` to test in place of the one that Cargo has built.
const BINARY: &str = "BALLAST_TEST_BINARY";

/// Those still here when the process exits are ended by their sandboxes.
static IDLE: Mutex<Vec<TestCluster>> = Mutex::new(Vec::new());

pub struct TestCluster {
    world: World,
    pub faults: Faults,
    /// What it held before the first case.
    baseline: Listing,
    /// A proxy on a reserved port of loopback where nothing listens, so that a download fails before it leaves this machine.
    proxy: [(&'static str, String); 3],
}

impl Deref for TestCluster {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl TestCluster {
    /// An idle cluster, emptied of what its last case left, or else a new one.
    pub fn take() -> Result<Self> {
        let Some(cluster) = IDLE.lock().pop() else { return Self::start() };
        cluster.empty().map(|()| cluster).or_else(|error| {
            eprintln!("a used control plane is discarded: {error:#}");
            Self::start()
        })
    }

    /// Only after a case that passed.
    pub fn give_back(self) {
        IDLE.lock().push(self);
    }

    fn start() -> Result<Self> {
        let binary = env::var_os(BINARY).map_or(env!("CARGO_BIN_EXE_ballast").into(), PathBuf::from);
        let backend = Backend::new()?;
        // Real clusters allow privileged containers, which storage drivers need.
        let flags = [backend.flag()?, "--allow-privileged".into()];
        let mut world = World::with_api_server_flags(&binary.canonicalize()?, &flags)?;
        let faults = stand_ins::start(&world, backend.ca_bundle());
        backend.listen(&world)?;

        let url = format!("http://127.0.0.1:{}", world.sandbox.port()?);
        let proxy = [("HTTP_PROXY", url.clone()), ("HTTPS_PROXY", url), ("NO_PROXY", "127.0.0.1".into())];
        world.lease_duration = Some(Duration::from_secs(12));
        world.start_agent(|agent| _ = agent.envs(proxy.clone()))?;
        let baseline = Discovery::of(&world)?.objects(&world, "")?;
        Ok(Self { world, faults, baseline, proxy })
    }

    /// One of the pinned programs, which can reach this cluster and nothing else.
    pub fn offline_command(&self, program: &str) -> Result<Command> {
        let mut command = self.command(program)?;
        command.envs(self.proxy.clone());
        Ok(command)
    }

    /// Retained CRDs would change what the next chart renders, or belong to the wrong bundle.
    fn empty(&self) -> Result<()> {
        wait_for("the cluster to be empty", || {
            let mut left = Discovery::of(self)?.objects(self, "")?;
            left.retain(|id, listed| !self.baseline.contains_key(id) && !is_housekeeping(id, &listed.object));
            for listed in left.values().filter(|listed| listed.object["metadata"]["deletionTimestamp"].is_null()) {
                api::delete(self, &listed.path)?;
            }
            ensure!(left.is_empty(), "these are left: {:?}", left.keys());
            Ok(())
        })?;
        self.faults.ensure_none()
    }
}

/// Whether Kubernetes or Ballast keeps this object for itself.
pub fn is_housekeeping(id: &ObjectId, object: &Value) -> bool {
    let namespace = if id.is_namespace() { &id.name } else { &id.namespace };
    matches!(namespace.as_str(), "ballast-system" | "fleet-local")
        || namespace.starts_with("cluster-fleet-local-")
        || (id.kind == "ServiceAccount" && id.name == "default")
        || object.label("apiserver.kubernetes.io/identity").is_some()
        || object.label("kube-aggregator.kubernetes.io/automanaged").is_some()
}
