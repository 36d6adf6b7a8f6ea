//! `ballast render`: the agent's scan, targeting and render, over a folder and with no cluster.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::PathBuf,
    time::Duration,
};

use bundle_model::{
    api::{BundlePath, Cluster, ClusterGroup, ClusterGroupSpec, GitRepoSpec, LabelSelector},
    content::{ContentError, Files},
    names,
    render::{Plan, Release, RenderError, Rendered},
    source::{self, ScannedBundle, Scope},
    support,
    target::options_for,
    values::{self, Input, Inputs},
};
use clap::Args;

use super::run::{WORKSPACE, dns_label, label};
use crate::{
    render::{Job, Renderer, RendererError, View},
    shared::{printable, refs},
    source::WorkingTree,
};

const TIMEOUT: Duration = Duration::from_mins(2);

#[derive(Args)]
pub struct Arguments {
    /// The folder to search for bundles, as an entry of a GitRepo's paths would name it
    dir: PathBuf,
    /// The root of the repository [default: that of the Git working tree around DIR, or else DIR]
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Take DIR as one bundle with this file in place of fleet.yaml, as an entry of a GitRepo's bundles does
    #[arg(long, value_name = "FILE")]
    options: Option<String>,
    /// The GitRepo's name, from which bundles and releases take theirs [default: that of the root]
    #[arg(long, value_name = "NAME", value_parser = dns_label)]
    repo_name: Option<String>,
    /// The GitRepo's targetNamespace
    #[arg(long, value_name = "NAME", value_parser = dns_label)]
    target_namespace: Option<String>,
    /// The Cluster's name
    #[arg(long, value_name = "NAME", default_value = "local")]
    cluster_name: String,
    /// A label of the Cluster; may be repeated
    #[arg(long = "cluster-label", value_name = "KEY=VALUE", value_parser = label)]
    cluster_labels: Vec<(String, String)>,
    /// An annotation of the Cluster; may be repeated
    #[arg(long = "cluster-annotation", value_name = "KEY=VALUE", value_parser = label)]
    cluster_annotations: Vec<(String, String)>,
    /// A ClusterGroup that the Cluster is in, besides default; may be repeated
    #[arg(long = "cluster-group", value_name = "NAME")]
    cluster_groups: Vec<String>,
    /// A YAML file with the Cluster's templateValues
    #[arg(long, value_name = "FILE")]
    cluster_values: Option<PathBuf>,
    /// The Kubernetes version that charts see
    #[arg(long, value_name = "VERSION", default_value = "v1.34.0")]
    kube_version: String,
}

#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    #[error("{}: {}", .0.display(), .1)]
    File(PathBuf, String),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0} of the bundles cannot be rendered")]
    Incomplete(usize),
}

#[derive(Debug, thiserror::Error)]
enum BundleError {
    #[error(transparent)]
    Content(#[from] ContentError),
    #[error(transparent)]
    Render(#[from] RenderError),
    #[error(transparent)]
    Renderer(#[from] RendererError),
    #[error(transparent)]
    Inputs(#[from] values::InputError),
}

/// A bundle that fails does not hide the others, but it does fail the command.
pub fn run(arguments: &Arguments) -> Result<(), CommandError> {
    let opened = WorkingTree::open(&arguments.dir, arguments.root.as_deref(), TIMEOUT);
    let (working_tree, folder) =
        opened.map_err(|error| CommandError::File(arguments.dir.clone(), error.to_string()))?;
    let mut spec = GitRepoSpec {
        target_namespace: arguments.target_namespace.clone().unwrap_or_default(),
        ..GitRepoSpec::default()
    };
    match arguments.options.clone() {
        Some(options) => spec.bundles.push(BundlePath { base: folder, options }),
        None => spec.paths.push(source::literal_path(&folder)),
    }
    let repo_name = arguments.repo_name.clone().unwrap_or_else(|| names::release_name(&working_tree.name));
    let preview = Preview { arguments, spec: &spec, cluster: arguments.cluster()?, commit: &working_tree.commit };

    let mut failures = 0;
    for found in source::scan(&working_tree.tree, &working_tree.commit, &Scope::new(&repo_name, &spec), &working_tree) {
        let outcome = match found {
            Ok((bundle, archive)) => {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
                let rendered = runtime.block_on(preview.render(&bundle, &archive.unwrap_or_default()));
                rendered.map_err(|error| format!("{}: {error}", bundle.name))
            }
            Err(error) => Err(error.to_string()),
        };
        match outcome {
            Ok(rendered) => rendered.iter().try_for_each(print)?,
            Err(cause) => {
                failures += 1;
                say("error", &cause);
            }
        }
    }
    if failures == 0 { Ok(()) } else { Err(CommandError::Incomplete(failures)) }
}

impl Arguments {
    /// As the agent would register it.
    fn cluster(&self) -> Result<Cluster, CommandError> {
        let mut cluster = Cluster::new(&self.cluster_name, bundle_model::api::ClusterSpec::default());
        let mut labels = BTreeMap::from([("name".to_owned(), self.cluster_name.clone())]);
        labels.extend(self.cluster_labels.clone());
        (cluster.metadata.namespace, cluster.metadata.labels) = (Some(WORKSPACE.into()), Some(labels));
        cluster.metadata.annotations = Some(self.cluster_annotations.iter().cloned().collect());
        if let Some(file) = &self.cluster_values {
            let bytes = std::fs::read(file).map_err(|error| CommandError::File(file.clone(), error.to_string()))?;
            let bad = |(line, cause)| CommandError::File(file.clone(), format!("line {line}: {cause}"));
            cluster.spec.template_values = values::parse(&bytes).map_err(bad)?;
        }
        Ok(cluster)
    }
}

struct Preview<'a> {
    arguments: &'a Arguments,
    spec: &'a GitRepoSpec,
    cluster: Cluster,
    commit: &'a str,
}

impl Preview<'_> {
    async fn render(&self, bundle: &ScannedBundle, archive: &[u8]) -> Result<Option<Rendered>, BundleError> {
        let warn = |note: &str| say("warning", &format!("{}: {note}", bundle.name));
        bundle.notes.iter().for_each(|note| warn(note));
        let everyone = ClusterGroupSpec { selector: Some(LabelSelector::default()) };
        let names = self.arguments.cluster_groups.iter().map(String::as_str).chain(["default"]);
        let groups: Vec<_> = names.map(|name| ClusterGroup::new(name, everyone.clone()).into()).collect();
        let Some(options) = options_for(&source::bundle_spec(self.spec, bundle), &self.cluster, &refs(&groups)) else {
            warn("it does not target this cluster");
            return Ok(None);
        };
        support::ignored_options(&options).into_iter().map(support::no_effect).for_each(|note| warn(&note));
        [Input::copied(&options)?, Input::in_cluster(&options)?]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .iter()
            .for_each(|input| warn(&format!("{input} is left out, since there is no cluster")));

        let plan = Plan::of(&bundle.name, self.commit, Files::from_archive(archive)?, &options)?;
        plan.use_of_lookup()
            .iter()
            .for_each(|file| warn(&format!("{file}: lookup finds nothing, since there is no cluster")));
        let job = Job {
            release: &Release::of(&bundle.name, &options),
            options: &options.helm,
            inputs: &Inputs::default(),
            is_upgrade: false,
            view: View::Offline { kube_version: &self.arguments.kube_version },
        };
        let draft = Renderer::new(TIMEOUT, 1).draft(plan, job).await?.draft;
        let (scopes, guessed) = draft.assumed_scopes(&options);
        if !guessed.is_empty() {
            warn(&format!("only the cluster knows whether these kinds have a namespace: {}", guessed.join(", ")));
        }
        let rendered = draft.finish(&bundle.name, &options, &scopes)?;
        rendered.notes.iter().for_each(|note| warn(note));
        Ok(Some(rendered))
    }
}

fn print(rendered: &Rendered) -> io::Result<()> {
    for manifest in rendered.manifests.iter().chain(rendered.hooks.iter().map(|hook| &hook.manifest)) {
        let source = printable(&format!("{}: {}", rendered.bundle, manifest.origin));
        super::print(&format!(
            "---\n# Source: {source}\n{}",
            serde_saphyr::to_string(&manifest.body).map_err(io::Error::other)?
        ))?;
    }
    Ok(())
}

fn say(level: &str, message: &str) {
    // There is nowhere left to report a failure to write.
    let _ = writeln!(io::stderr(), "{level}: {}", printable(&message));
}
