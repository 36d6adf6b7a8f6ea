//! Carries out a render's [`Plan`] with the real `helm` and `kustomize`, for the agent and for `ballast render`.

mod api_proxy;
mod error;
mod kustomize;
mod limiter;
mod sources;
mod tool;

use std::sync::Arc;

use bundle_model::{
    api::HelmOptions,
    mask::GeneratedKeys,
    render::{self, AddedKinds, ApiUse, Build, HelmRelease, Plan, RawRender, ToolFault},
    secret_words::SecretWords,
    values::{Input, Inputs},
};
use k8s_openapi::apimachinery::pkg::version::Info;
use serde_json::Value;
use tokio::process::Command;

pub use self::{api_proxy::SecretReads, error::RendererError, limiter::SLOW, sources::VersionSources};
use self::{
    api_proxy::{Proxied, ReadOnlyApiProxy, Upstream},
    limiter::RenderLimiter,
    tool::Tool,
};
use crate::runtime::{client::Kube, off_thread, process::Bounds};

pub struct Renderer {
    bounds: Bounds,
    limiter: RenderLimiter,
}

#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub release: &'a HelmRelease,
    pub options: &'a HelmOptions,
    pub inputs: &'a Inputs,
    pub is_upgrade: bool,
    pub view: View<'a>,
    /// Tells whether the render read a Secret, also if it fails.
    pub secret_reads: &'a SecretReads,
}

/// What a chart sees of the cluster.
#[derive(Clone, Copy)]
pub enum View<'a> {
    /// Whatever this connection may read.
    Cluster(&'a Kube),
    /// The same, as if it served some more kinds.
    Expecting(&'a Kube, &'a AddedKinds),
    /// A cluster with no objects.
    Offline { kube_version: &'a str },
}

pub struct Output {
    pub draft: RawRender,
    /// Helm refused the rendered objects, most often for want of a kind. They were then rendered
    /// without the cluster, and are good only for finding the definitions to install, or the fault.
    pub refusal: Option<RendererError>,
}

impl Renderer {
    pub fn new(bounds: Bounds, renderers: usize) -> Self {
        Self { bounds, limiter: RenderLimiter::new(renderers) }
    }

    pub async fn draft(&self, mut plan: Plan, job: Job<'_>) -> Result<Output, RendererError> {
        let Output { mut draft, refusal } = if plan.chart.is_none() && plan.kustomization.is_none() {
            Output { draft: std::mem::take(&mut plan.draft), refusal: None }
        } else {
            if Input::has_secret(job.options) {
                job.secret_reads.note();
            }
            self.limiter.take(|| self.run(plan.clone(), job)).await.map_err(|error| match error {
                RendererError::Render(error) => plan.trace_ciphertext(error).into(),
                RendererError::Program { program, cause, fault, .. } => {
                    let place = render::failure_place(&cause, &plan).map(Box::new);
                    RendererError::Program { program, cause, fault, place }
                }
                error => error,
            })?
        };
        if job.secret_reads.any() {
            draft.is_sensitive = true;
            let (files, values) = (plan.public_files(), job.inputs.public(&job.options.values));
            draft.generated_keys = GeneratedKeys::of(&draft.manifests, &files, &values);
            draft.secret_words = SecretWords::of(&draft.manifests, &files, &values, &job.release.to_string());
        }
        draft.found_nothing &= plan.decryption.incomplete.is_empty();
        draft.review_marks()?;
        draft.manifests.extend_from_slice(&job.inputs.copies);
        Ok(Output { draft, refusal })
    }

    async fn run(&self, plan: Plan, job: Job<'_>) -> Result<Output, RendererError> {
        let mentions_lookup = plan.mentions_lookup();
        let from_git = plan.decryption.values.clone().unwrap_or_else(|| job.inputs.public(&job.options.values));
        let values = Value::from(job.inputs.over(from_git));
        let api_use = Arc::new(ApiUse::of(&plan, &values));
        let Plan { files, mut draft, chart, skips_schema, kustomization, .. } = plan;
        let mut refusal = None;
        if let Some(folder) = &chart {
            let tool = Tool::prepare("helm", files.clone(), self.bounds).await?;
            let mut output =
                Helm { tool, folder, skips_schema, mentions_lookup, api_use, values, job }.render().await?;
            output.draft.review_chart(&files, folder);
            draft.absorb(output.draft);
            refusal = output.refusal;
        }
        let has_only_definitions = refusal.is_some() && draft.manifests.iter().all(|manifest| manifest.chart_crd);
        if let Some(kustomization) = kustomization.filter(|_| !has_only_definitions) {
            let build = Build::new(files, kustomization, &mut draft, chart.is_some())?;
            draft.absorb(kustomize::build(build, self.bounds).await?);
        }
        Ok(Output { draft, refusal })
    }
}

struct Helm<'a> {
    tool: Tool,
    folder: &'a str,
    skips_schema: bool,
    mentions_lookup: bool,
    api_use: Arc<ApiUse>,
    values: Value,
    job: Job<'a>,
}

impl Helm<'_> {
    async fn render(&self) -> Result<Output, RendererError> {
        match self.job.view {
            View::Cluster(kube) => self.render_in(kube).await,
            View::Expecting(kube, added) => Ok(Output {
                draft: self.through_proxy(Upstream::Cluster(kube.clone()), added.clone()).await?,
                refusal: None,
            }),
            View::Offline { kube_version } => {
                Ok(Output { draft: self.render_offline(kube_version).await?, refusal: None })
            }
        }
    }

    async fn render_in(&self, kube: &Kube) -> Result<Output, RendererError> {
        let mut outcome = self.through_proxy(Upstream::Cluster(kube.clone()), AddedKinds::default()).await;
        // Argo's kinds are added only for a chart that insists on them, so that no other takes Argo to be installed.
        if let Err(RendererError::Program { fault: ToolFault::MissingKind { is_argo: true }, .. }) = outcome {
            outcome = self.through_proxy(Upstream::Cluster(kube.clone()), AddedKinds::argo()).await;
        }
        let refusal = match outcome {
            Err(refusal @ RendererError::Program { fault: ToolFault::MissingKind { .. }, .. }) => Some(refusal),
            outcome => return Ok(Output { draft: outcome?, refusal: None }),
        };
        if let Ok(draft) = self.unchecked(&kube.get::<Info>("/version").await?.git_version).await {
            return Ok(Output { draft, refusal });
        }
        // Its templates cannot do without `lookup`, which leaves the definitions in crds/.
        let mut show = self.tool.command();
        show.args(["show", "crds"]).arg(self.tool.bundle().join(self.folder));
        let output = self.tool.run(show, b"").await?;
        Ok(Output { draft: off_thread(move || render::from_helm_crds(&output)).await?, refusal })
    }

    /// Against a cluster that has Kubernetes' own kinds, and if that fails, the custom kinds that the chart turns out to use.
    async fn render_offline(&self, version: &str) -> Result<RawRender, RendererError> {
        let (empty, built_in) = (Upstream::Empty { version: version.into() }, AddedKinds::built_in());
        if let Ok(draft) = self.through_proxy(empty.clone(), built_in.clone()).await {
            return Ok(draft);
        }
        let unchecked = self.unchecked(version).await?;
        // It may look up a kind that it does not render, or render one that an older cluster has.
        Ok(self.through_proxy(empty, built_in.and_custom_kinds_of(&unchecked)).await.unwrap_or(unchecked))
    }

    async fn through_proxy(&self, upstream: Upstream, added: AddedKinds) -> Result<RawRender, RendererError> {
        let (secret_reads, api_use, outages) = (self.job.secret_reads.clone(), self.api_use.clone(), Arc::default());
        let looks_up = self.mentions_lookup.into();
        let proxied = Proxied { upstream, added, api_use, outages: Arc::clone(&outages), secret_reads, looks_up };
        let proxy =
            ReadOnlyApiProxy::open(proxied, self.tool.home()).await.map_err(|error| self.tool.failure(&error))?;
        let mut command = self.template();
        // Ownership is judged when each object is applied, and the server validates it then.
        command.args(["--dry-run=server", "--take-ownership", "--disable-openapi-validation", "--kubeconfig"]);
        command.arg(&proxy.kubeconfig);
        let mut outcome = self.run(command).await;
        if let Err(RendererError::Program { cause, .. }) = &mut outcome {
            *cause = proxy.conceal(cause);
        }
        outcome.map(|draft| RawRender { outages: outages.lock().clone(), ..draft })
    }

    /// Renders with no cluster at all. Helm then takes any kind, claims every API version that it has heard of,
    /// and finds nothing with `lookup`.
    async fn unchecked(&self, kube_version: &str) -> Result<RawRender, RendererError> {
        let mut command = self.template();
        command.arg(format!("--kube-version={kube_version}"));
        self.run(command).await
    }

    /// The release name has been checked to be a name, and the chart's path is absolute: neither can pass for a flag.
    fn template(&self) -> Command {
        let Job { release, options, is_upgrade, .. } = self.job;
        let mut command = self.tool.command();
        command.args(["template", &release.name]).arg(self.tool.bundle().join(self.folder));
        command.args(["--namespace", &release.namespace, "--values", "-", "--include-crds", "--skip-tests"]);
        let switches = [
            ("--is-upgrade", is_upgrade),
            ("--enable-dns", !options.disable_dns),
            ("--skip-schema-validation", self.skips_schema),
        ];
        command.args(switches.into_iter().filter_map(|(flag, on)| on.then_some(flag)));
        command
    }

    async fn run(&self, command: Command) -> Result<RawRender, RendererError> {
        let output = self.tool.run(command, bundle_model::yaml::to_yaml_safe_json(&self.values).as_bytes()).await?;
        Ok(off_thread(move || render::from_helm(&output)).await?)
    }
}
