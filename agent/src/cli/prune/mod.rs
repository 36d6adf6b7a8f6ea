//! `ballast prune`. It lists what Ballast will not delete unasked, asks, and deletes it.

mod blocked;
mod data;
mod slips;

use std::time::Duration;

use bundle_model::{
    api::{Cluster, RetainingBundle, SourceKind, keys},
    explain::{BundleOrigin, ResourceTree, Selection},
    text::some_of,
};
use clap::Args;
use itertools::Itertools;
use kube::ResourceExt;

use self::data::Retained;
use super::{
    CliError,
    connection::Session,
    follow::Timeout,
    question::confirm,
    terminal::{self, BAD, FAINT, Output, PLAIN, Page, STRONG, counted},
};
use crate::{
    flags::{self, SourceName},
    query::{Scope, Snapshot},
    storage::inventories::read_inventories,
};

#[derive(Args)]
#[group(id = "prune")]
pub struct Arguments {
    /// A GitRepo, a bundle or helmop/NAME, also one that has been removed
    #[arg(value_parser = flags::source)]
    name: SourceName,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    limit: Timeout,
}

impl Arguments {
    pub async fn run(&self, session: &Session) -> Result<(), CliError> {
        let snapshot = Snapshot::read(session, Scope::Workspaces).await?;
        let resource_tree = snapshot.resource_tree();
        let selection = self.select(session, &resource_tree).await?;
        let request = Request { session, selection: &selection, yes: self.yes, timeout: self.limit.timeout };
        let slips = slips::find(session, &resource_tree, &selection).await?;
        if !slips.is_empty() {
            let items = slips.iter().map(|it| (it.action.clone(), it.cause.clone())).collect_vec();
            request.ask(&items, "Is that meant?")?;
            slips::confirm(session, &slips, request.timeout).await?;
            return request.done("Confirmed", slips.len());
        }
        let selected = resource_tree.deployments.iter().copied().filter(|it| selection.covers(BundleOrigin::of(*it)));
        let (blocked, items): (Vec<_>, Vec<_>) = selected.filter_map(|it| Some((it, blocked::describe(it)?))).unzip();
        if !blocked.is_empty() {
            request
                .ask(&items, "An object that is moving to another bundle would be deleted, and made anew. Prune?")?;
            blocked::release(session, &blocked, request.timeout).await?;
            return request.done("Pruning goes on", blocked.len());
        }
        if !request.delete_data().await? {
            terminal::say(PLAIN, &format!("{} retains nothing.", self.name))?;
        }
        Ok(())
    }

    async fn select(&self, session: &Session, resource_tree: &ResourceTree<'_>) -> Result<Selection, CliError> {
        // A joined cluster has no other record of its removed bundles. Confirming a removal needs no right to these.
        let inventories = read_inventories(&session.kube, &session.flags.agent_namespace).await.unwrap_or_default();
        let recorded = inventories.iter().filter_map(|(bundle, inventory)| {
            let removed = inventory.as_ref().ok()?.removed.as_ref()?;
            Some(BundleOrigin { workspace: &removed.workspace, repo: &removed.repo, bundle })
        });
        let repos = resource_tree.sources.iter().filter(|it| it.kind() == SourceKind::GitRepo);
        let repos = repos.map(|it| BundleOrigin { workspace: it.namespace(), repo: it.name(), bundle: it.name() });
        let bundles = resource_tree.bundles.iter().map(|it| BundleOrigin::of(*it));
        let deployments = resource_tree.deployments.iter().map(|it| BundleOrigin::of(*it));
        let removed = resource_tree
            .clusters
            .iter()
            .flat_map(|it| it.removed_bundles().iter().map(|removed| origin_in(it, removed)));
        let known = bundles.chain(deployments).chain(removed).chain(repos).chain(recorded);
        let SourceName { kind, name } = &self.name;
        let is_meant = |it: &BundleOrigin<'_>| {
            let selection = Selection { workspace: it.workspace.into(), name: name.clone(), kind: *kind };
            session.covers(Scope::Workspaces, it.workspace) && (kind.is_none() || selection.covers(*it))
        };
        let named = Selection::named(name, known.filter(is_meant))
            .into_iter()
            .map(|it| Selection { kind: kind.or(it.kind), ..it });
        let selection = named.at_most_one().map_err(|all| CliError::Ambiguous {
            name: self.name.name.clone(),
            namespaces: all.map(|it| it.workspace).join(" and "),
        })?;
        selection.ok_or_else(|| session.not_found(Scope::Workspaces, &self.name.name))
    }
}

fn origin_in<'a>(cluster: &'a Cluster, removed: &'a RetainingBundle) -> BundleOrigin<'a> {
    let workspace = cluster.metadata.namespace.as_deref().unwrap_or_default();
    BundleOrigin { workspace, repo: &removed.repo, bundle: &removed.name }
}

pub struct Request<'a> {
    pub session: &'a Session,
    pub selection: &'a Selection,
    /// Do not ask.
    pub yes: bool,
    pub timeout: Duration,
}

impl Request<'_> {
    /// Lists actions, each with its cause, and asks whether to take them.
    fn ask(&self, items: &[(String, String)], question: &str) -> Result<(), CliError> {
        Output::default().print(&(), |page| {
            for (action, cause) in items {
                page.flow("", "    ", &[(BAD, "- "), (STRONG, action)]);
                page.flow("    ", "      ", &[(PLAIN, cause)]);
            }
        })?;
        self.confirm(question)
    }

    /// Reports success. Data that those actions retain is left to another run, which can list it first.
    fn done(&self, what: &str, bundles: usize) -> Result<(), CliError> {
        let next = format!("`ballast prune {}` lists any data that is retained.", self.selection.argument());
        Ok(terminal::say(PLAIN, &format!("{what} for {}. {next}", counted(bundles, "bundle")))?)
    }

    /// Lists the retained data, asks, and deletes it. Returns whether there was any.
    pub async fn delete_data(&self) -> Result<bool, CliError> {
        let snapshot = Snapshot::read(self.session, Scope::Everywhere).await?;
        let (mut examiner, mut retained) = data::find(self.session, &snapshot.resource_tree(), self.selection).await?;
        Output::default().print(&(), |page| draw(page, &retained))?;
        let shown: Vec<String> = retained.iter().filter_map(|it| Some(it.permit.as_ref().ok()?.uid.clone())).collect();
        let mut left = retained.len() - shown.len();
        if !shown.is_empty() {
            self.confirm(&format!("Delete {}? Git cannot bring the data back.", counted(shown.len(), "object")))?;
            if !self.yes {
                // The answer may take any time, in which a revert may have brought some of it back.
                let snapshot = Snapshot::read(self.session, Scope::Everywhere).await?;
                (examiner, retained) = data::find(self.session, &snapshot.resource_tree(), self.selection).await?;
            }
            retained.retain(|it| it.permit.as_ref().is_ok_and(|permit| shown.contains(&permit.uid)));
            left += shown.len() - retained.len();
            data::delete(&examiner, &retained, self.timeout).await?;
            terminal::say(PLAIN, &format!("Deleted {}.", counted(retained.len(), "object")))?;
        }
        if left > 0 {
            let cause =
                format!("{} could not be deleted, being in use, protected or back in Git", counted(left, "object"));
            return Err(CliError::failed(cause, "Run this again once that has ended."));
        }
        match some_of(self.other_clusters(&snapshot.resource_tree()), ", ") {
            clusters if clusters.is_empty() => Ok(!shown.is_empty()),
            clusters => Err(CliError::failed(
                format!("{} retains data in other clusters: {clusters}", self.selection.name),
                "Run `ballast prune` in each, with --context.",
            )),
        }
    }

    /// The joined clusters in which it retains data. A hub holds no credential for them.
    fn other_clusters(&self, resource_tree: &ResourceTree<'_>) -> Vec<String> {
        let living = resource_tree.deployments.iter().filter(|it| {
            !resource_tree.is_local(it)
                && self.selection.covers(BundleOrigin::of(**it))
                && RetainingBundle::of(it).is_some_and(|it| it.has_data())
        });
        let removed = resource_tree.clusters.iter().filter(|cluster| {
            let is_selected = |it: &RetainingBundle| it.has_data() && self.selection.covers(origin_in(cluster, it));
            cluster.is_joined() && cluster.removed_bundles().iter().any(is_selected)
        });
        let names = living.map(|it| it.label(keys::CLUSTER).into()).chain(removed.map(|it| it.name_any()));
        names.sorted().dedup().collect()
    }

    fn confirm(&self, question: &str) -> Result<(), CliError> {
        if self.yes { Ok(()) } else { confirm(question, "nothing was deleted") }
    }
}

fn draw(page: &mut Page, retained: &[Retained]) {
    for it in retained {
        let (id, bundle) = (it.id.to_string(), format!("  from bundle {}", it.bundle()));
        let (tone, verb) = if it.permit.is_ok() { (BAD, "- delete ") } else { (PLAIN, "= retain ") };
        page.flow("", "    ", &[(tone, verb), (STRONG, &id), (FAINT, &bundle)]);
        let detail = it.permit.as_ref().err().cloned().or_else(|| Some(format!("with {}", it.contents.as_ref()?)));
        if let Some(detail) = &detail {
            page.flow("    ", "      ", &[(PLAIN, detail)]);
        }
    }
}
