//! The control plane, and the agent's turn on it. Times end at a watch's event, so no polling blurs them.

use std::{
    fmt::Debug,
    io::{Read, Write},
    net::TcpStream,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use ballast_harness::{Repo, World, image_environment};
use bundle_model::api::GitRepo;
use futures::{StreamExt, TryStreamExt, future::ready};
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Resource,
    runtime::{WatchStreamExt, watcher},
};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::workload;

const PATIENCE: Duration = Duration::from_mins(10);
/// For the controller manager to finish with what came before.
const SETTLE: Duration = Duration::from_secs(3);

pub struct Bench {
    pub world: World,
    webhook_port: u16,
    namespaces: usize,
}

/// A GitRepo, deployed.
pub struct Installed {
    pub repo: Repo,
    pub namespace: String,
    pub took: Duration,
}

impl Bench {
    pub fn new(binary: &Path) -> Result<Self> {
        let world = World::without_agent(binary)?;
        Ok(Self { webhook_port: world.sandbox.port()?, world, namespaces: 0 })
    }

    pub fn fresh_namespace(&mut self) -> Result<String> {
        self.namespaces += 1;
        let name = format!("bench-{}", self.namespaces);
        self.world.kubectl(&format!("create namespace {name}"))?;
        thread::sleep(SETTLE);
        Ok(name)
    }

    /// So that each turn meets the same cluster.
    pub fn remove_namespace(&self, name: &str) -> Result<()> {
        self.world.kubectl(&format!("delete namespace {name} --timeout=10m")).map(drop)
    }

    pub fn start_agent(&mut self) -> Result<()> {
        let listen = format!("--webhook-listen=127.0.0.1:{}", self.webhook_port);
        self.world.start_agent(|agent| _ = agent.arg(listen).envs(image_environment()))
    }

    /// With a new agent, as the GitRepo `app`.
    pub fn install(&mut self, bundles: usize, polling_interval: &str) -> Result<Installed> {
        self.start_agent()?;
        let fill = |repo: &Repo| (0..bundles).try_for_each(|index| workload::write_bundle(repo, index, 1).map(drop));
        self.add("app", fill, bundles * workload::OBJECTS_PER_BUNDLE, polling_interval)
    }

    /// From the creation of a GitRepo until it is Ready with so many objects.
    pub fn add(
        &mut self,
        name: &str,
        fill: impl FnOnce(&Repo) -> Result<()>,
        objects: usize,
        polling_interval: &str,
    ) -> Result<Installed> {
        let repo = self.world.git.create(&format!("repo-{}", self.namespaces))?;
        fill(&repo)?;
        let (commit, namespace) = (repo.push()?, self.fresh_namespace()?);
        let spec = json!({"repo": repo.url, "targetNamespace": namespace, "pollingInterval": polling_interval});
        let object = json!({"apiVersion": "fleet.cattle.io/v1alpha1", "kind": "GitRepo", "metadata": {"name": name}, "spec": spec});
        let create = || self.world.create("/apis/fleet.cattle.io/v1alpha1/namespaces/fleet-local/gitrepos", &object);
        let took = self.time_until_ready(name, &commit, create)?;
        let ready = self.world.await_ready(name, &commit)?.resource_counts.ready;
        ensure!(usize::try_from(ready) == Ok(objects), "{ready} objects are ready");
        Ok(Installed { repo, namespace, took })
    }

    /// The agent's so far, with that of its children.
    pub fn cpu_time(&self) -> Result<Duration> {
        Ok(self.world.running_agent()?.cpu_times()?.iter().sum())
    }

    pub fn uninstall(&mut self) -> Result<()> {
        self.world.kubectl("delete gitrepo -n fleet-local app --timeout=10m")?;
        self.world.audit()?.until_at_rest()?;
        self.world.agent = None;
        Ok(())
    }

    pub fn call_webhook(&self, repo: &Repo) -> Result<()> {
        let body = json!({"ref": "refs/heads/trunk", "repository": {"clone_url": repo.url}}).to_string();
        let (mut stream, mut reply) = (TcpStream::connect(("127.0.0.1", self.webhook_port))?, String::new());
        let head = format!("POST / HTTP/1.0\r\nX-GitHub-Event: push\r\nContent-Length: {}\r\n\r\n", body.len());
        stream.write_all((head + &body).as_bytes())?;
        stream.read_to_string(&mut reply)?;
        ensure!(reply.ends_with("succeeded"), "{reply}");
        Ok(())
    }

    pub fn time_until_ready(&self, name: &str, commit: &str, act: impl FnOnce() -> Result<()>) -> Result<Duration> {
        self.time_until("fleet-local", name, act, |repo: &GitRepo| {
            repo.status.as_ref().is_some_and(|status| {
                status.commit == commit && status.display.state == "Ready" && status.display.message.is_empty()
            })
        })
    }

    /// From the start of an action until an object passes a test.
    pub fn time_until<K>(
        &self,
        namespace: &str,
        name: &str,
        act: impl FnOnce() -> Result<()>,
        test: impl Fn(&K) -> bool,
    ) -> Result<Duration>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
            + Clone
            + Debug
            + DeserializeOwned
            + Send
            + 'static,
    {
        let api = Api::<K>::namespaced(self.world.client.clone(), namespace);
        let mut events = watcher(api, watcher::Config::default().fields(&format!("metadata.name={name}"))).boxed();
        let runtime = &self.world.runtime;
        while let Some(event) =
            runtime.block_on(events.try_next())?.filter(|event| !matches!(event, watcher::Event::InitDone))
        {
            ensure!(
                !matches!(event, watcher::Event::InitApply(object) if test(&object)),
                "{name} is there before the start"
            );
        }
        let (start, mut passes) = (Instant::now(), events.applied_objects().try_filter(|object| ready(test(object))));
        act()?;
        let passed = runtime.block_on(async { tokio::time::timeout(PATIENCE, passes.try_next()).await });
        passed.with_context(|| format!("gave up waiting for {name}"))??;
        Ok(start.elapsed())
    }
}
