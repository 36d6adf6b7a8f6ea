//! A cluster as its administrator sees it. Changes go through the real kubectl, as a user's would.

use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use axum::http::Request;
use bundle_model::{
    api::{BundleDeployment, BundleDeploymentStatus, BundleState, GitRepo, HelmOp, Source, SourceStatus},
    names,
    status::state_of,
};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::{Sandbox, Tools, sandbox::output, wait_for};

const FLEET: &str = "/apis/fleet.cattle.io/v1alpha1/namespaces";

pub struct Cluster {
    pub client: Client,
    pub runtime: Runtime,
    sandbox: Arc<Sandbox>,
    kubeconfig: PathBuf,
}

impl Cluster {
    pub fn connect(sandbox: Arc<Sandbox>, kubeconfig: PathBuf) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let client = runtime.block_on(async {
            let config =
                Config::from_custom_kubeconfig(Kubeconfig::read_from(&kubeconfig)?, &KubeConfigOptions::default())
                    .await;
            anyhow::Ok(Client::try_from(config?)?)
        })?;
        Ok(Self { client, runtime, sandbox, kubeconfig })
    }

    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// One of the pinned programs, pointed at this cluster.
    pub fn command(&self, program: &str) -> Result<Command> {
        let mut command = self.sandbox.command(Tools::get()?.path(program)?);
        command.env("KUBECONFIG", &self.kubeconfig);
        Ok(command)
    }

    /// Runs a pinned program. The line is split at spaces, so an argument cannot contain one.
    pub fn run(&self, program: &str, line: &str) -> Result<String> {
        output(self.command(program)?.args(line.split_whitespace()))
    }

    pub fn kubectl(&self, line: &str) -> Result<String> {
        self.run("kubectl", line)
    }

    /// Runs kubectl with `-f` and a file of this content.
    pub fn kubectl_with(&self, line: &str, manifests: &str) -> Result<String> {
        let file = tempfile::NamedTempFile::new_in(self.sandbox.folder())?;
        std::fs::write(&file, manifests)?;
        output(self.command("kubectl")?.args(line.split_whitespace()).arg("-f").arg(file.path()))
    }

    pub fn apply(&self, manifests: &str) -> Result<()> {
        self.kubectl_with("apply --server-side --force-conflicts", manifests).map(drop)
    }

    /// `kubectl patch <target>`: a JSON patch if `patch` is a list, else a merge patch.
    pub fn patch(&self, target: &str, patch: &Value) -> Result<()> {
        let style = if patch.is_array() { "--type=json" } else { "--type=merge" };
        output(self.command("kubectl")?.arg("patch").args(target.split_whitespace()).args([
            style,
            "-p",
            &patch.to_string(),
        ]))
        .map(drop)
    }

    /// Without kubectl, for a writer that must be quick.
    pub fn merge_patch(&self, path: &str, patch: &Value) -> Result<()> {
        self.send(
            Request::patch(path)
                .header("content-type", "application/merge-patch+json")
                .body(patch.to_string().into())?,
        )
        .map(drop)
    }

    /// As [`Self::apply`], for one object at an API path. It saves the start of kubectl, which nearly every test would pay.
    pub fn apply_at(&self, path: &str, object: &Value) -> Result<()> {
        let request = Request::patch(format!("{path}?fieldManager=kubectl&force=true&fieldValidation=Strict"));
        let body = bundle_model::yaml::to_yaml_safe_json(object).into_bytes();
        self.send(request.header("content-type", "application/apply-patch+yaml").body(body)?).map(drop)
    }

    pub fn create(&self, collection: &str, object: &Value) -> Result<()> {
        let request = Request::post(collection).header("content-type", "application/json");
        self.send(request.body(object.to_string().into())?).map(drop)
    }

    pub fn text(&self, path: &str) -> Result<String> {
        self.send(Request::get(path).body(Vec::new())?)
    }

    pub(crate) fn send(&self, request: Request<Vec<u8>>) -> Result<String> {
        let reply = async { tokio::time::timeout(Duration::from_secs(30), self.client.request_text(request)).await };
        Ok(self.runtime.block_on(reply)??)
    }

    /// The object at an API path, or `None` if there is none.
    pub fn find<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        match self.text(path) {
            Ok(json) => Ok(Some(serde_json::from_str(&json)?)),
            Err(error) if matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 404) => {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.find(path)?.with_context(|| format!("{path} does not exist"))
    }

    pub fn await_absent(&self, path: &str) -> Result<()> {
        wait_for(&format!("{path} to go"), || {
            self.find::<Value>(path)?.map_or(Ok(()), |object| Err(anyhow::anyhow!("{object}")))
        })
    }

    /// `kubectl wait` fails on a CRD so new that it has no conditions yet.
    pub fn await_definitions(&self) -> Result<()> {
        wait_for("the CRDs to be established", || self.kubectl("wait --for=condition=Established crd --all")).map(drop)
    }

    /// The API path of a bundle's BundleDeployment in the agent's own cluster.
    pub fn deployment_path(bundle: &str) -> String {
        format!("{FLEET}/{}/bundledeployments/{bundle}", names::cluster_namespace("fleet-local", "local"))
    }

    /// The API path of an object of one of our other kinds.
    pub fn fleet_path(plural: &str, name: &str) -> String {
        format!("{FLEET}/fleet-local/{plural}/{name}")
    }

    /// Waits until a BundleDeployment passes a test, and returns its status.
    pub fn await_deployment(
        &self,
        bundle: &str,
        test: impl Fn(&BundleDeployment, &BundleDeploymentStatus) -> bool,
    ) -> Result<BundleDeploymentStatus> {
        wait_for(&format!("BundleDeployment {bundle}"), || {
            let deployment: BundleDeployment = self.get(&Self::deployment_path(bundle))?;
            let status = deployment.status.clone().context("it has no status")?;
            ensure!(test(&deployment, &status), "its status is {:.4000}", serde_json::to_string(&status)?);
            Ok(status)
        })
    }

    pub fn await_state(&self, bundle: &str, state: BundleState) -> Result<BundleDeploymentStatus> {
        self.await_deployment(bundle, |deployment, _| state_of(deployment) == state)
            .with_context(|| format!("expected {state}"))
    }

    /// Waits until a GitRepo's status describes its current spec and passes a test.
    pub fn await_repo(&self, name: &str, test: impl Fn(&SourceStatus) -> bool) -> Result<SourceStatus> {
        self.await_source::<GitRepo>(&Self::fleet_path("gitrepos", name), test)
    }

    pub fn await_helm_op(&self, name: &str, test: impl Fn(&SourceStatus) -> bool) -> Result<SourceStatus> {
        self.await_source::<HelmOp>(&Self::fleet_path("helmops", name), test)
    }

    /// Creates or changes a HelmOp in `fleet-local`.
    pub fn add_helm_op(&self, name: &str, spec: &Value) -> Result<()> {
        let metadata = serde_json::json!({"name": name, "namespace": "fleet-local"});
        let helm_op = serde_json::json!({"apiVersion": "fleet.cattle.io/v1alpha1", "kind": "HelmOp", "metadata": metadata, "spec": spec});
        self.apply_at(&Self::fleet_path("helmops", name), &helm_op)
    }

    fn await_source<S: Source + DeserializeOwned>(
        &self,
        path: &str,
        test: impl Fn(&SourceStatus) -> bool,
    ) -> Result<SourceStatus> {
        wait_for(path, || {
            let source: S = self.get(path)?;
            let status = source.status().cloned().context("it has no status")?;
            let is_current = Some(status.observed_generation) == source.metadata().generation;
            ensure!(is_current && test(&status), "its status is {:.4000}", serde_json::to_string(&status)?);
            Ok(status)
        })
    }

    /// Waits until all that a commit deploys is Ready.
    pub fn await_ready(&self, repo: &str, commit: &str) -> Result<SourceStatus> {
        self.await_repo(repo, |status| {
            status.commit == commit && status.display.state == "Ready" && status.display.message.is_empty()
        })
    }

    /// Creates or changes a Secret in `fleet-local`.
    pub fn put_secret(&self, name: &str, entries: &Value) -> Result<()> {
        let metadata = serde_json::json!({"name": name, "namespace": "fleet-local"});
        self.apply(
            &serde_json::json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": entries})
                .to_string(),
        )
    }

    /// Creates or changes a GitRepo in `fleet-local`. Unless the spec says otherwise, it polls once a second.
    pub fn add_repo(&self, name: &str, url: &str, mut spec: Value) -> Result<()> {
        spec["repo"] = url.into();
        if spec["pollingInterval"].is_null() {
            spec["pollingInterval"] = "1s".into();
        }
        let metadata = serde_json::json!({"name": name, "namespace": "fleet-local"});
        let repo = serde_json::json!({"apiVersion": "fleet.cattle.io/v1alpha1", "kind": "GitRepo", "metadata": metadata, "spec": spec});
        self.apply_at(&Self::fleet_path("gitrepos", name), &repo)
    }
}
