//! `ballast prune`.

use bundle_model::{
    api::SourceKind,
    explain::{BundleOrigin, ResourceTree, Selection},
};
use clap::Args;
use itertools::Itertools;

use super::{OperationError, connection::Session, follow::Timeout};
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
    pub async fn run(&self, session: &Session) -> Result<(), OperationError> {
        let snapshot = Snapshot::read(session, Scope::Workspaces).await?;
        let resource_tree = snapshot.resource_tree();
        let selection = self.select(session, &resource_tree).await?;
        session.request("", self.limit.timeout).prune(&resource_tree, &selection, !self.yes).await
    }

    async fn select(&self, session: &Session, resource_tree: &ResourceTree<'_>) -> Result<Selection, OperationError> {
        // A joined cluster has no other record of its removed bundles. Confirming a removal needs no right to these.
        let inventories = read_inventories(&session.kube, &session.agent_namespace).await.unwrap_or_default();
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
            .flat_map(|it| it.removed_bundles().iter().map(|removed| BundleOrigin::of_removed(it, removed)));
        let known = bundles.chain(deployments).chain(removed).chain(repos).chain(recorded);
        let SourceName { kind, name } = &self.name;
        let is_meant = |it: &BundleOrigin<'_>| {
            let selection = Selection { workspace: it.workspace.into(), name: name.clone(), kind: *kind };
            session.covers(Scope::Workspaces, it.workspace) && (kind.is_none() || selection.covers(*it))
        };
        let named = Selection::named(name, known.filter(is_meant))
            .into_iter()
            .map(|it| Selection { kind: kind.or(it.kind), ..it });
        let selection = named.at_most_one().map_err(|all| OperationError::Ambiguous {
            name: self.name.name.clone(),
            namespaces: all.map(|it| it.workspace).join(" and "),
        })?;
        selection.ok_or_else(|| session.not_found(Scope::Workspaces, &self.name.name))
    }
}
