//! `ballast diff`. The working tree, after any `merge` that it needs, is scanned as the agent would scan a commit (`versions`), and the agent's own planner
//! deploys the result to a `simulation` of the cluster, in which each apply is a `dry_run`.

mod base;
mod dry_run;
mod markdown;
mod merge;
mod place;
mod refusals;
mod report;
mod simulation;
mod versions;

use bundle_model::{
    api::{BundleDeployment, GitRepo, GitRepoRestriction, GitRepoSpec, Policy, keys},
    explain::preview::{Action, repos_reached},
    policy::Rules,
    source::literal_path,
    text::some_of,
};
use clap::{Arg, Args, ValueEnum};
use itertools::Itertools;

use self::{
    merge::MergedTree,
    place::Place,
    report::{BundlePreview, draw},
    versions::{Push, Pusher},
};
use super::{
    OperationError, Verdict,
    connection::{Breadth, Connection, Session},
    offline::{self, open_tree},
    request::Reveal,
    terminal::{self, Format, List, Output},
};
use crate::{
    daemon::WORKSPACE,
    fetch::WorkingTree,
    flags,
    operations::examiner::Examiner,
    query::unless_forbidden,
    runtime::client::{Key, Kube},
};

#[derive(Args)]
#[group(id = "diff")]
#[command(
    mut_args = only_with_base,
    after_help = "Exits with 0 if a push would change nothing, 1 if it would, and 2 on trouble or if it would fail."
)]
pub struct Arguments {
    /// Compare with this branch or commit, and use no cluster. Only what is below DIR is compared then
    #[arg(long, value_name = "REV", conflicts_with_all = ["repo", "cluster", "no_merge", "reveal"])]
    base: Option<String>,
    /// The GitRepo. If there is none of this name, a new one for DIR [default: those with the URL of one of the tree's remotes]
    #[arg(long, value_name = "NAME", value_parser = flags::name)]
    repo: Option<String>,
    /// On a hub, the Cluster to compare with
    #[arg(long, value_name = "NAME", value_parser = flags::name, requires = "cluster_context")]
    cluster: Option<String>,
    /// The kubeconfig context of that cluster
    #[arg(long, value_name = "NAME", requires = "cluster")]
    cluster_context: Option<String>,
    /// Compare the tree as it is, as for a forced push, even if it lacks the deployed commit
    #[arg(long)]
    no_merge: bool,
    #[command(flatten)]
    reveal: Reveal,
    /// Print data for programs, or a comment for a pull request
    #[arg(long, short, value_name = "FORMAT")]
    output: Option<Report>,
    #[command(flatten)]
    offline: offline::Arguments,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Report {
    Json,
    Yaml,
    Markdown,
}

/// The flags that describe a GitRepo and a Cluster mean nothing where the real ones are read.
fn only_with_base(argument: Arg) -> Arg {
    let own = ["base", "repo", "cluster", "cluster_context", "no_merge", "reveal", "output"];
    match argument.get_id().as_str() {
        "dir" => {
            argument.help("A folder of the working tree. The whole tree is compared, with what is not committed yet")
        }
        id if own.contains(&id) => argument,
        _ => argument.requires("base").help_heading("With --base"),
    }
}

#[derive(Debug, thiserror::Error)]
pub enum DiffError {
    #[error("{}\nName one with --repo. A new name shows what adding this folder would do.", describe_choice(.0))]
    NoRepo(Vec<Key>),
    #[error(
        "{0} has no Cluster of this cluster's own\nOn a hub, give --cluster and --cluster-context. Otherwise run `ballast install`."
    )]
    NoLocalCluster(String),
    #[error("there is no Cluster {0}\n`kubectl get clusters.fleet.cattle.io -A` lists them.")]
    NoSuchCluster(Key),
    #[error("that context is of the cluster {0}\nCheck --cluster-context.")]
    OtherCluster(String),
    #[error(
        "this push would not deploy in full\nMend what is marked as an error or with ! above. Files are named from their bundle's folder."
    )]
    WouldFail,
}

impl From<DiffError> for OperationError {
    fn from(error: DiffError) -> Self {
        Self::Failed(error.to_string())
    }
}

fn describe_choice(repos: &[Key]) -> String {
    let known =
        if repos.is_empty() { "there is none at all".into() } else { format!("there are {}", some_of(repos, ", ")) };
    format!("no GitRepo follows this working tree's remotes and branch; {known}")
}

impl Arguments {
    pub async fn run(&self, connection: &Connection) -> Result<Verdict, OperationError> {
        if self.reveal.reveal && self.output == Some(Report::Markdown) {
            return Err(OperationError::failed(
                "a comment must not show what was read from a Secret",
                "Leave out --reveal.",
            ));
        }
        let mut previews = match &self.base {
            Some(revision) => Box::pin(base::preview(&self.offline, revision)).await?,
            None => Box::pin(self.against_cluster(&connection.open().await?)).await?,
        };
        previews.retain(|preview| !preview.steps.is_empty() || !preview.warnings.is_empty() || preview.error.is_some());
        let print = |format| Output { format }.try_print(&List { items: &previews }, |page| draw(page, &previews));
        match self.output {
            Some(Report::Markdown) => terminal::print(&markdown::comment(&previews)?),
            Some(Report::Json) => print(Some(Format::Json)),
            Some(Report::Yaml) => print(Some(Format::Yaml)),
            None => print(None),
        }?;

        let steps = || previews.iter().flat_map(|preview| &preview.steps);
        if previews.iter().any(|preview| preview.error.is_some()) || steps().any(|step| step.action == Action::Fail) {
            return Err(DiffError::WouldFail.into());
        }
        Ok(if steps().next().is_some() { Verdict::Found } else { Verdict::Clean })
    }

    async fn against_cluster(&self, session: &Session) -> Result<Vec<BundlePreview>, OperationError> {
        let (mut tree, folder) = open_tree(&self.offline.dir, None)?;
        let repos = self.repos(session, &tree, &folder).await?;
        let remote = match &self.cluster_context {
            Some(context) => Some(session.in_context(context).await?),
            None => None,
        };
        let there = remote.as_ref().unwrap_or(session);
        let mut examiner = Examiner::with_or_without_records(there, self.reveal.into()).await?;
        if !examiner.has_records {
            terminal::note(
                "you may not read the agent's records, so what is deployed is taken from the statuses; without the right to patch an object, a field that leaves it is not shown",
            );
        }
        let mut push = Push::default();
        for repo in &repos {
            let repo = &admitted(session, repo).await?;
            let place = &Place::of(session, repo, self.cluster.as_deref()).await?;
            examiner.assume(&place.deployments).await?;
            tree.access = chart_access(&session.kube, repo).await;
            let merged = if self.no_merge {
                MergedTree::unmerged(&tree)
            } else {
                MergedTree::of(&tree, &self.offline.dir, repo).await
            };
            Pusher { hub: session, examiner: &examiner, tree: &merged, repo, place }.add_to(&mut push).await?;
        }
        if let Some((remote, name)) = remote.as_ref().zip(self.cluster.as_ref()) {
            confirm_identity(remote, name).await?;
        }
        there.warn_of_no_agent().await;
        simulation::preview(&examiner, push).await
    }

    async fn repos(&self, session: &Session, tree: &WorkingTree, folder: &str) -> Result<Vec<GitRepo>, OperationError> {
        let Some(name) = &self.repo else {
            let all = session.list_in_workspaces::<GitRepo>(Breadth { all_namespaces: false }).await?;
            let (reached, others) = repos_reached(&all.iter().collect_vec(), &tree.remotes, &tree.branch);
            if reached.is_empty() {
                return Err(DiffError::NoRepo(all.iter().map(Key::of).collect()).into());
            }
            for repo in reached.iter().filter(|repo| !["", &tree.branch].contains(&repo.spec.branch.as_str())) {
                terminal::warn(&format!(
                    "the GitRepo {} follows {}, so this is what a merge into that would do",
                    Key::of(*repo),
                    repo.spec.branch
                ));
            }
            for other in others {
                terminal::warn(&format!(
                    "the GitRepo {} follows another branch or a revision, and is left out; --repo shows it",
                    Key::of(other)
                ));
            }
            return Ok(reached.into_iter().cloned().collect());
        };
        Ok(vec![session.find_repo(name).await?.unwrap_or_else(|| {
            terminal::warn(&format!("there is no GitRepo {name}, so this is what adding it would do"));
            let mut repo =
                GitRepo::new(name, GitRepoSpec { paths: vec![literal_path(folder)], ..GitRepoSpec::default() });
            repo.metadata.namespace = Some(session.flags.namespace.clone().unwrap_or_else(|| WORKSPACE.into()));
            repo
        })])
    }
}

/// The GitRepo with the defaults of its namespace, as far as this user may read them.
async fn admitted(session: &Session, repo: &GitRepo) -> Result<GitRepo, OperationError> {
    let (namespace, mut repo) = (Key::of(repo).namespace, repo.clone());
    let policies: Vec<Policy> = unless_forbidden(session.list(&namespace, "").await)?;
    let restrictions: Vec<GitRepoRestriction> = unless_forbidden(session.list(&namespace, "").await)?;
    let rules = Rules::of(&policies.iter().collect_vec(), &restrictions.iter().collect_vec());
    if let Err(violation) = rules.admit_repo(&mut repo.spec) {
        terminal::warn(&format!("the agent does not accept the GitRepo {}: {violation}", Key::of(&repo)));
    }
    Ok(repo)
}

/// The GitRepo's credentials for charts, as far as this user may read them. A pull that lacks them says so.
async fn chart_access(kube: &Kube, repo: &GitRepo) -> bundle_model::source::ChartAccess {
    use bundle_model::source::{Access, ChartAccess, entries_of};

    let read = async |name: &str| {
        let key = Some(Key::new(Key::of(repo).namespace, name)).filter(|_| !name.is_empty())?;
        Some(entries_of(&kube.endpoint::<k8s_openapi::api::core::v1::Secret>().get(&key).await.ok()??, true))
    };
    let (secret, for_paths) =
        (read(&repo.spec.helm_secret_name).await, read(&repo.spec.helm_secret_name_for_paths).await);
    let git = Access::for_git(&repo.spec, None, None).unwrap_or_default();
    ChartAccess::new(&repo.spec, &git, secret.as_ref(), for_paths.as_ref()).unwrap_or_default()
}

/// Checks that a context is that of the named Cluster, as a downstream agent's copies say.
async fn confirm_identity(remote: &Session, cluster: &str) -> Result<(), OperationError> {
    let copies: Vec<BundleDeployment> = unless_forbidden(remote.list("", "").await)?;
    match copies.iter().map(|copy| copy.label(keys::CLUSTER)).find(|name| *name != cluster) {
        Some(other) => Err(DiffError::OtherCluster(other.into()).into()),
        None => Ok(()),
    }
}
