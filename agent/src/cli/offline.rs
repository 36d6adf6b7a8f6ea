//! What `render` and `validate` share: the agent's scan and render, over a folder and with no cluster.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use bundle_model::{
    api::{BundlePath, Cluster, ClusterGroup, ClusterSpec, GitRepoSpec, Options},
    cause::{Cause, Place},
    content::Files,
    names,
    render::{DefinedScopes, HelmRelease, RawRender, RenderError, Rendered},
    schema::defined_scopes,
    sops::{DecryptError, Decryption},
    source::{self, Loaded, ScanError, Scope},
    support,
    values::{self, Input, Inputs},
};
use clap::Args;

use super::{OperationError, age_keys::callers_keys, chart_access};
use crate::{
    daemon::WORKSPACE,
    fetch::WorkingTree,
    flags::{dns_label, label},
    render::{Job, Renderer, RendererError, SecretReads, VersionSources, View},
    runtime::process::Bounds,
};

const TIMEOUT: Duration = Duration::from_mins(2);

/// For the commands that render. The agent may have been given more memory than usual, so they set no cap of their own.
pub fn renderer() -> Renderer {
    Renderer::new(Bounds { time: TIMEOUT, mebibytes: u32::MAX }, 1)
}

#[derive(Args)]
#[group(id = "offline")]
pub struct Arguments {
    /// The folder to search for bundles, at any depth
    #[arg(default_value = ".")]
    pub dir: PathBuf,
    /// The root of the repository [default: that of the Git working tree around DIR, or else DIR]
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Take DIR as one bundle with this file in place of fleet.yaml, as an entry of a GitRepo's bundles does
    #[arg(long, value_name = "FILE")]
    options: Option<String>,
    /// The GitRepo's name, from which bundles and releases take theirs [default: that of the root]
    #[arg(long, value_name = "NAME", value_parser = dns_label)]
    pub repo_name: Option<String>,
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
    /// The cluster's version of Kubernetes, which charts see
    #[arg(long, value_name = "VERSION", default_value = "v1.34.0")]
    pub kube_version: String,
    #[command(flatten)]
    credentials: chart_access::Arguments,
}

pub fn open_tree(folder: &Path, root: Option<&Path>) -> Result<(WorkingTree, String), OperationError> {
    if !folder.exists() {
        let next = "Give one folder of a working tree, such as `.`; all below it is searched.";
        return Err(OperationError::failed(format!("there is no folder {}", folder.display()), next));
    }
    let folder = if folder.is_file() { &folder.canonicalize()?.with_file_name("") } else { folder };
    WorkingTree::open(folder, root, TIMEOUT).map_err(|error| OperationError::File(folder.into(), error.to_string()))
}

/// A folder, with the GitRepo and the Cluster that the flags describe.
pub struct Workbench<'a> {
    pub tree: WorkingTree,
    pub repo: GitRepoSpec,
    pub cluster: Cluster,
    name: String,
    scope: Scope,
    arguments: &'a Arguments,
}

/// What only a cluster could tell a render, or someone who has a key.
#[derive(derive_more::Display)]
pub enum BlindSpot {
    #[display("{_0} is left out, since there is no cluster")]
    Input(Input),
    /// Holds the template that calls it.
    #[display("{_0}: lookup finds nothing, since there is no cluster")]
    Lookup(String),
    #[display("only the cluster knows whether these kinds have a namespace: {}", _0.join(", "))]
    Scopes(Vec<String>),
    #[display("{file}: {}: {cause}", if *is_incomplete { "its objects are left out" } else { "its values are stand-ins" })]
    Encrypted { file: String, cause: DecryptError, is_incomplete: bool },
}

impl BlindSpot {
    pub fn of_decryption(decryption: &Decryption) -> impl Iterator<Item = Self> {
        decryption.stand_ins.iter().map(|(file, cause)| Self::Encrypted {
            file: file.clone(),
            cause: cause.clone(),
            is_incomplete: decryption.incomplete.contains(file),
        })
    }
}

impl Arguments {
    pub fn open(&self) -> Result<Workbench<'_>, OperationError> {
        let (mut tree, folder) = open_tree(&self.dir, self.root.as_deref())?;
        tree.access = self.credentials.read()?;
        let target_namespace = self.target_namespace.clone().unwrap_or_default();
        let mut repo = GitRepoSpec { target_namespace, ..GitRepoSpec::default() };
        match self.options.clone() {
            Some(options) => repo.bundles.push(BundlePath { base: folder, options }),
            None => repo.paths.push(source::literal_path(&folder)),
        }
        let name = self.repo_name.clone().unwrap_or_else(|| names::release_name(&tree.name));
        Ok(Workbench { scope: Scope::new(&name, &repo), name, tree, repo, cluster: self.cluster()?, arguments: self })
    }

    /// The Cluster that the flags describe, as the agent would register it.
    fn cluster(&self) -> Result<Cluster, OperationError> {
        let mut cluster = Cluster::new(&self.cluster_name, ClusterSpec::default());
        let mut labels = BTreeMap::from([("name".to_owned(), self.cluster_name.clone())]);
        labels.extend(self.cluster_labels.clone());
        (cluster.metadata.namespace, cluster.metadata.labels) = (Some(WORKSPACE.into()), Some(labels));
        cluster.metadata.annotations = Some(self.cluster_annotations.iter().cloned().collect());
        if let Some(file) = &self.cluster_values {
            let bytes = std::fs::read(file).map_err(|error| OperationError::File(file.clone(), error.to_string()))?;
            let values =
                values::parse(&bytes).map_err(|error| OperationError::File(file.clone(), error.to_string()))?;
            cluster.spec.template_values = values;
        }
        Ok(cluster)
    }
}

impl Workbench<'_> {
    /// Of the GitRepo.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The same GitRepo and Cluster, with the files of another commit.
    pub fn with_tree(&self, mut tree: WorkingTree) -> Self {
        tree.access = self.tree.access.clone();
        Self {
            tree,
            name: self.name.clone(),
            repo: self.repo.clone(),
            cluster: self.cluster.clone(),
            scope: self.scope.clone(),
            ..*self
        }
    }

    pub fn scan(&self) -> impl Iterator<Item = Result<Loaded, ScanError>> {
        let bundles = source::scan(&self.tree.tree, &self.tree.commit, &self.scope, &self.tree);
        for base in &bundles.skipped {
            super::terminal::note(&base.note());
        }
        bundles
    }

    /// The groups that the Cluster is in.
    pub fn groups(&self) -> Vec<ClusterGroup> {
        let everyone = ClusterGroup::everyone(WORKSPACE);
        let named = self.arguments.cluster_groups.iter().map(|name| ClusterGroup::new(name, everyone.spec.clone()));
        named.chain([everyone.clone()]).collect()
    }

    /// The first half of a render. All bundles are drafted before any is finished, since one may have another's CRDs.
    pub async fn draft(&self, bundle: &str, archive: &[u8], options: &Options) -> Draft {
        let (mut blind_spots, mut is_decrypted) = (Vec::new(), false);
        let raw = self.run_renderers(bundle, archive, options, &mut blind_spots, &mut is_decrypted).await;
        Draft { bundle: bundle.into(), options: options.clone(), is_decrypted, raw, blind_spots }
    }

    pub fn scopes_for<'d>(&self, drafts: impl Iterator<Item = &'d Draft>) -> DefinedScopes {
        let raw: Vec<&RawRender> = drafts.filter_map(|draft| draft.raw.as_ref().ok()).collect();
        defined_scopes(&raw, &self.tree.tree, &self.tree)
    }

    async fn run_renderers(
        &self,
        bundle: &str,
        archive: &[u8],
        options: &Options,
        blind_spots: &mut Vec<BlindSpot>,
        is_decrypted: &mut bool,
    ) -> Result<RawRender, RendererError> {
        let invalid = |option| move |cause| RenderError::Inputs { option, cause: Box::new(cause) };
        let inputs = [
            Input::copied(options).map_err(invalid("downstreamResources"))?,
            Input::in_cluster(options).map_err(invalid("helm.valuesFrom"))?,
        ];
        blind_spots.extend(inputs.into_iter().flatten().map(BlindSpot::Input));
        let files = Files::from_archive(archive).map_err(RenderError::from)?;
        let (commit, inputs, secret_reads) = (&self.tree.commit, &Inputs::default(), &SecretReads::default());
        let sources = VersionSources { bundle, commit, files, options, inputs, allows_stand_ins: true };
        let plan = sources.plan::<RendererError>(async { Ok(callers_keys().await) }, secret_reads).await;
        *is_decrypted = secret_reads.any();
        let plan = plan?;
        blind_spots.extend(BlindSpot::of_decryption(&plan.decryption));
        blind_spots.extend(plan.use_of_lookup().map(|file| BlindSpot::Lookup(file.into())));
        let job = Job {
            release: &HelmRelease::of(bundle, options),
            options: &options.helm,
            inputs,
            is_upgrade: false,
            secret_reads,
            view: View::Offline { kube_version: &self.arguments.kube_version },
        };
        Ok(renderer().draft(plan, job).await?.draft)
    }
}

/// What the renderers made of one bundle, before its objects have their namespaces.
pub struct Draft {
    bundle: String,
    pub options: Options,
    /// Whether plaintext went into it.
    pub is_decrypted: bool,
    raw: Result<RawRender, RendererError>,
    blind_spots: Vec<BlindSpot>,
}

impl Draft {
    /// Returns the render with its notes, which are taken out of it. `blind_spots` gains what only a cluster could tell,
    /// also if the render fails, since that may be why.
    pub fn finish(
        self,
        defined: &DefinedScopes,
        blind_spots: &mut Vec<BlindSpot>,
    ) -> Result<(Rendered, Vec<Cause>), RendererError> {
        blind_spots.extend(self.blind_spots);
        let (mut raw, options) = (self.raw?, &self.options);
        let (scopes, guessed) = raw.assumed_scopes(options, defined);
        if !guessed.is_empty() {
            blind_spots.push(BlindSpot::Scopes(guessed));
        }
        let mut notes = std::mem::take(&mut raw.notes);
        let mut rendered = raw.finish(&self.bundle, options, &scopes)?;
        notes.extend(rendered.notes.drain(..).map(Cause::warning));
        let ignored = |option| Cause::warning(support::no_effect(option)).naming(Place::option(option));
        notes.extend(support::ignored_options(options).into_iter().map(ignored));
        Ok((rendered, notes))
    }
}
