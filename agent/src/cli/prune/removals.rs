//! Finds and confirms the removals that are held because a bundle's targets no longer match.

use std::time::Duration;

use bundle_model::{
    api::{Bundle, BundleDeployment, ClusterGroup, keys},
    explain::{BundleOrigin, Selection, Survey},
    target::{HeldRemoval, namespace_of},
};
use itertools::Itertools;
use kube::ResourceExt;

use super::HERE;
use crate::{
    cli::{CliError, connection::Session},
    shared::api::Key,
};

pub struct Unconfirmed<'a> {
    pub bundle: &'a Bundle,
    pub held: HeldRemoval,
    /// The BundleDeployments that would go.
    pub deployments: Vec<&'a BundleDeployment>,
}

pub async fn find<'a>(
    session: &Session,
    survey: &Survey<'a>,
    selection: &Selection,
) -> Result<Vec<Unconfirmed<'a>>, CliError> {
    let groups: Vec<ClusterGroup> = session.list_in_workspaces(HERE).await?;
    let is_named = |bundle: &&Bundle| selection.covers(BundleOrigin::of(*bundle));
    let removals = survey.bundles.iter().copied().filter(is_named).filter_map(|bundle| {
        let clusters = survey.clusters.iter().copied().filter(|it| it.namespace() == bundle.namespace()).collect_vec();
        let groups = groups.iter().filter(|it| it.namespace() == bundle.namespace()).collect_vec();
        let held = HeldRemoval::of(bundle, &survey.deployments, &clusters, &groups)?;
        let left = clusters.iter().filter(|cluster| held.clusters.contains(&cluster.name_any()));
        let keys = left.map(|cluster| Key::new(namespace_of(cluster), bundle.name_any())).collect_vec();
        let deployments = survey.deployments.iter().copied().filter(|it| keys.contains(&Key::of(*it))).collect();
        Some(Unconfirmed { bundle, held, deployments })
    });
    Ok(removals.collect())
}

/// Returns once the agent has carried them out.
pub async fn confirm(session: &Session, removals: &[Unconfirmed<'_>], timeout: Duration) -> Result<(), CliError> {
    // A confirmation names the targets that were shown, so it covers nothing else if they have changed meanwhile.
    for Unconfirmed { bundle, held, .. } in removals {
        let patch = serde_json::json!({"metadata": held.confirmation()});
        session.kube.endpoint::<Bundle>().merge_patch(&Key::of(*bundle), &patch).await?;
    }
    let endpoint = session.kube.endpoint::<BundleDeployment>();
    for deployment in removals.iter().flat_map(|removal| &removal.deployments) {
        let what = format!("the removal of {} from {}", deployment.name_any(), deployment.label(keys::CLUSTER));
        let is_gone = async |_| Ok(endpoint.get(&Key::of(*deployment)).await?.is_none().then_some(()));
        session.confirm(&what, timeout, is_gone).await?;
    }
    Ok(())
}
