//! `ballast diff`. The working tree is scanned and rendered as the agent would ([`versions`]), and the
//! server is asked what applying that would do ([`steps`]).

mod steps;
mod versions;

use std::{io, path::PathBuf};

use bundle_model::{
    api::{Cluster, GitRepo, GitRepoSpec, ResourceRef},
    explain::preview::{Action, Step, repos_reached},
    object::qualified_name,
    source::literal_path,
    text::some_of,
};
use clap::Args;
use itertools::Itertools;
use serde::Serialize;

use self::versions::Pusher;
use super::{
    CliError, Verdict,
    connection::{Breadth, Session},
    examiner::{Examiner, Reveal},
    fields::{Side, draw_pair, draw_value},
    offline::open_tree,
    terminal,
    terminal::{BAD, FAINT, GOOD, List, Output, PLAIN, Page, STRONG, WARNING},
};
use crate::{
    daemon::WORKSPACE,
    fetch::WorkingTree,
    flags,
    runtime::client::{Key, Kube},
};

#[derive(Args)]
#[command(
    after_help = "Exits with 0 if a push would change nothing, 1 if it would, and 2 on trouble or if it would fail."
)]
pub struct Arguments {
    /// A folder of the working tree. The whole tree is compared, with what is not committed yet
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// The GitRepo. If there is none of this name, a new one for DIR [default: those with the URL of one of the tree's remotes]
    #[arg(long, value_name = "NAME", value_parser = flags::name)]
    repo: Option<String>,
    /// On a hub, the Cluster to compare with
    #[arg(long, value_name = "NAME", value_parser = flags::name, requires = "cluster_context")]
    cluster: Option<String>,
    /// The kubeconfig context of that cluster
    #[arg(long, value_name = "NAME", requires = "cluster")]
    cluster_context: Option<String>,
    #[command(flatten)]
    reveal: Reveal,
    #[command(flatten)]
    output: Output,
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

fn describe_choice(repos: &[Key]) -> String {
    let known =
        if repos.is_empty() { "there is none at all".into() } else { format!("there are {}", some_of(repos, ", ")) };
    format!("no GitRepo follows this working tree's remotes and branch; {known}")
}

/// What a push would do to one bundle. A fault that belongs to no bundle has no name.
#[derive(Clone, Default, Serialize)]
struct BundlePreview {
    repo: String,
    bundle: String,
    steps: Vec<Step>,
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

impl Arguments {
    pub async fn run(&self, session: &Session) -> Result<Verdict, CliError> {
        let (mut tree, folder) = open_tree(&self.dir, None)?;
        let repos = self.repos(session, &tree, &folder).await?;
        let remote = match &self.cluster_context {
            Some(context) => Some(session.in_context(context).await?),
            None => None,
        };
        let place = remote.as_ref().unwrap_or(session);
        let examiner = Examiner::new(place, self.reveal).await?;
        let mut pushes = Vec::new();
        for repo in &repos {
            let cluster = self.cluster_for(session, repo).await?;
            tree.access = chart_access(&session.kube, repo).await;
            pushes
                .push(Pusher { hub: session, examiner: &examiner, tree: &tree, repo, cluster: &cluster }.push().await?);
        }
        if let Some((remote, name)) = remote.as_ref().zip(self.cluster.as_ref()) {
            versions::confirm_identity(remote, name).await?;
        }
        let mut previews = steps::preview(&examiner, &place.flags.agent_namespace, pushes).await?;
        previews.retain(|preview| !preview.steps.is_empty() || !preview.warnings.is_empty() || preview.error.is_some());
        self.output.print(&List { items: &previews }, |page| draw(page, &previews))?;

        let steps = || previews.iter().flat_map(|preview| &preview.steps);
        if previews.iter().any(|preview| preview.error.is_some()) || steps().any(|step| step.action == Action::Fail) {
            return Err(DiffError::WouldFail.into());
        }
        Ok(if steps().next().is_some() { Verdict::Found } else { Verdict::Clean })
    }

    async fn repos(&self, session: &Session, tree: &WorkingTree, folder: &str) -> Result<Vec<GitRepo>, CliError> {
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

    async fn cluster_for(&self, session: &Session, repo: &GitRepo) -> Result<Cluster, CliError> {
        let namespace = Key::of(repo).namespace;
        let mut clusters = session.list::<Cluster>(&namespace, "").await?.into_iter();
        Ok(match &self.cluster {
            Some(name) => clusters
                .find(|it| Key::of(it).name == *name)
                .ok_or(DiffError::NoSuchCluster(Key::new(namespace, name)))?,
            None => {
                clusters.find(|it| it.has_agent() && !it.is_joined()).ok_or(DiffError::NoLocalCluster(namespace))?
            }
        })
    }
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

fn draw(page: &mut Page, previews: &[BundlePreview]) -> io::Result<()> {
    for BundlePreview { repo, bundle, steps, warnings, error } in previews {
        page.blank();
        let (kind, name) = if bundle.is_empty() { ("GitRepo ", repo) } else { ("Bundle ", bundle) };
        page.line(&[(PLAIN, kind), (STRONG, name)]);
        if let Some(error) = error {
            page.flow("  ", "    ", &[(BAD, "error: "), (PLAIN, error)]);
        }
        for warning in warnings {
            page.flow("  ", "    ", &[(WARNING, "warning: "), (PLAIN, warning)]);
        }
        steps.iter().try_for_each(|step| draw_step(page, step))?;
    }
    let actions =
        previews.iter().flat_map(|preview| &preview.steps).map(|step| step.action).sorted().dedup_with_count();
    let summary = actions.map(|(number, action)| format!("{number} to {}", wording(action).2)).join(", ");
    if !summary.is_empty() {
        page.blank();
        page.line(&[(STRONG, &format!("{summary}."))]);
    } else if previews.iter().all(|preview| preview.error.is_none()) {
        page.blank();
        page.line(&[(GOOD, "A push would change nothing.")]);
    }
    Ok(())
}

fn draw_step(page: &mut Page, Step { action, object, message, fields, manifest }: &Step) -> io::Result<()> {
    let (ResourceRef { kind, namespace, name, .. }, (tone, sign, verb)) = (object, wording(*action));
    page.flow(
        "",
        "    ",
        &[(tone, &format!("{sign} {verb} ")), (STRONG, &format!("{kind} {}", qualified_name(namespace, name)))],
    );
    if !message.is_empty() {
        page.flow("    ", "      ", &[(FAINT, message)]);
    }
    for field in fields {
        page.flow("    ", "      ", &[(PLAIN, &field.path)]);
        let (before, after) = (Side { label: "- ", value: &field.live }, Side { label: "+ ", value: &field.git });
        match (field.live.is_null(), field.git.is_null()) {
            (true, _) => draw_value(page, "      ", GOOD, &after)?,
            (_, true) => draw_value(page, "      ", BAD, &before)?,
            _ => draw_pair(page, "      ", &before, &after)?,
        }
    }
    if manifest.is_null() { Ok(()) } else { draw_value(page, "    ", GOOD, &Side { label: "+ ", value: manifest }) }
}

fn wording(action: Action) -> (anstyle::Style, char, &'static str) {
    match action {
        Action::Create => (GOOD, '+', "create"),
        Action::Change => (WARNING, '~', "change"),
        Action::Replace => (BAD, '~', "replace"),
        Action::Prune => (BAD, '-', "prune"),
        Action::Keep => (PLAIN, '=', "leave behind"),
        Action::Retain => (WARNING, '=', "retain"),
        Action::RunHook => (WARNING, '>', "run"),
        Action::Fail => (BAD, '!', "fail"),
    }
}
