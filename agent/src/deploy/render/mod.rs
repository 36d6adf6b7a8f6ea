//! Runs the real `helm` and `kustomize` on a copy of a bundle's files.

mod window;

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use bundle_model::{
    api::HelmOptions,
    content::Files,
    render::{self, Draft, Release},
};
use k8s_openapi::apimachinery::pkg::version::Info;
use tempfile::TempDir;
use tokio::{process::Command, sync::Semaphore};

use self::window::Window;
use super::error::DeployError;
use crate::shared::{
    api::Kube,
    off_thread,
    process::{self, ProcessError},
};

pub struct Renderer {
    kube: Kube,
    timeout: Duration,
    places: Semaphore,
}

#[derive(Clone, Copy)]
pub struct ChartJob<'a> {
    pub folder: &'a str,
    pub release: &'a Release,
    pub options: &'a HelmOptions,
    pub is_upgrade: bool,
}

pub struct Chart {
    pub draft: Draft,
    /// Helm refused the rendered objects, most often for want of a kind. The draft was then made
    /// without the cluster, and is good only for finding the definitions to install, or the fault.
    pub refusal: Option<DeployError>,
}

impl Renderer {
    pub fn new(kube: Kube, timeout: Duration, renderers: usize) -> Self {
        Self { kube, timeout, places: Semaphore::new(renderers) }
    }

    pub async fn kustomize(&self, files: Files, folder: String) -> Result<Draft, DeployError> {
        let _place = self.places.acquire().await;
        let tool = Tool::prepare("kustomize", files, self.timeout).await?;
        let mut command = tool.command();
        command.arg("build").arg(tool.bundle().join(&folder));
        let output = tool.run(command, b"").await?;
        Ok(off_thread(move || render::from_kustomize(&output, &folder)).await?)
    }

    /// Offline, Helm makes up a Kubernetes version, claims every API that it has heard of, and finds nothing with `lookup`.
    pub async fn helm(&self, files: Files, job: ChartJob<'_>) -> Result<Chart, DeployError> {
        let _place = self.places.acquire().await;
        let tool = Tool::prepare("helm", files, self.timeout).await?;
        let window = Window::open(self.kube.clone(), tool.folder.path()).await.map_err(|error| tool.failure(&error))?;
        let values = serde_json::Value::Object(job.options.values.clone());
        let values = bundle_model::yaml::to_yaml_safe_json(&values);

        let mut online = tool.template(&job);
        // Ownership is judged when each object is applied, and the server validates it then.
        online.args(["--dry-run=server", "--take-ownership", "--disable-openapi-validation", "--kubeconfig"]);
        online.arg(&window.kubeconfig);
        let cause = match tool.run(online, values.as_bytes()).await {
            Ok(output) => {
                return Ok(Chart { draft: off_thread(move || render::from_helm(&output)).await?, refusal: None });
            }
            Err(DeployError::Renderer { cause, .. }) => window.conceal(&cause),
            Err(error) => return Err(error),
        };
        let has_rendered = cause.contains("unable to build kubernetes objects");
        let refusal = DeployError::Renderer { program: tool.name, cause };
        if !has_rendered {
            return Err(refusal);
        }

        let mut offline = tool.template(&job);
        offline.arg(format!("--kube-version={}", self.kube.get::<Info>("/version").await?.git_version));
        let draft = if let Ok(output) = tool.run(offline, values.as_bytes()).await {
            off_thread(move || render::from_helm(&output)).await?
        } else {
            // Its templates cannot do without `lookup`, which leaves the definitions in crds/.
            let mut show = tool.command();
            show.args(["show", "crds"]).arg(tool.bundle().join(job.folder));
            let output = tool.run(show, b"").await?;
            off_thread(move || render::from_helm_crds(&output)).await?
        };
        Ok(Chart { draft, refusal: Some(refusal) })
    }
}

/// A program, and the folder that it runs in.
struct Tool {
    name: &'static str,
    program: PathBuf,
    folder: TempDir,
    timeout: Duration,
}

impl Tool {
    async fn prepare(name: &'static str, files: Files, timeout: Duration) -> Result<Self, DeployError> {
        let prepared = off_thread(move || {
            let tool = Self { name, program: process::find(name)?, folder: process::scratch_folder()?, timeout };
            files.iter().try_for_each(|(name, bytes)| write_file(&tool.bundle(), name, bytes))?;
            Ok::<_, ProcessError>(tool)
        });
        prepared.await.map_err(|error| DeployError::Renderer { program: name, cause: error.to_string() })
    }

    fn bundle(&self) -> PathBuf {
        self.folder.path().join("bundle")
    }

    fn command(&self) -> Command {
        process::command(&self.program, self.folder.path())
    }

    /// The release name has been checked to be a name, and the chart's path is absolute: neither can pass for a flag.
    fn template(&self, job: &ChartJob<'_>) -> Command {
        let mut command = self.command();
        command.args(["template", &job.release.name]).arg(self.bundle().join(job.folder));
        command.args(["--namespace", &job.release.namespace, "--values", "-", "--include-crds", "--skip-tests"]);
        let switches = [
            ("--is-upgrade", job.is_upgrade),
            ("--enable-dns", !job.options.disable_dns),
            ("--skip-schema-validation", job.options.skip_schema_validation),
        ];
        command.args(switches.into_iter().filter_map(|(flag, on)| on.then_some(flag)));
        command
    }

    async fn run(&self, command: Command, input: &[u8]) -> Result<String, DeployError> {
        let output = process::run(command, input, self.timeout).await.map_err(|error| self.failure(&error))?;
        String::from_utf8(output).map_err(|_| self.failure(&"its output is not UTF-8; save the templates as UTF-8"))
    }

    fn failure(&self, error: &impl ToString) -> DeployError {
        let cause = render::tool_failure(&error.to_string(), &self.bundle().to_string_lossy());
        DeployError::Renderer { program: self.name, cause: cause.replace(&*self.folder.path().to_string_lossy(), "..") }
    }
}

fn write_file(root: &Path, name: &str, bytes: &[u8]) -> io::Result<()> {
    let path = root.join(name);
    let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&path, bytes));
    written.map_err(|error| io::Error::other(format!("cannot write {name}: {error}")))
}
