//! Rollouts, with their ReplicaSets, pods and analyses.

use std::{cmp::Reverse, sync::Arc};

use bundle_model::{
    api::{AnalysisRun, Rollout, keys},
    explain::Gap,
    object::ObjectId,
    view::{Branch, Name, Page, Revision, bundles_of},
};
use futures::future::join_all;
use itertools::Itertools;
use k8s_openapi::api::apps::v1::ReplicaSet;
use kube::ResourceExt;

use super::{Feed, Found, Trees};
use crate::{query::Scope, runtime::client::Key};

/// In how many namespaces they are looked for, for someone who may not watch them everywhere.
const MAX_NAMESPACES: usize = 50;

pub struct RolloutDetails {
    pub rollout: Arc<Rollout>,
    pub revisions: Vec<Revision>,
    pub pods: Branch,
    /// The newest is first.
    pub runs: Vec<Arc<AnalysisRun>>,
    /// The bundle that deployed it, if the viewer may see that.
    pub bundle: Option<Name>,
    /// Its bundle read a Secret, or the viewer cannot tell.
    pub is_sensitive: bool,
    pub gaps: Vec<Gap>,
}

impl Feed {
    /// Those of every namespace, or else those beside the viewer's sources and in their bundles.
    pub async fn rollouts(&self, trees: &Trees) -> Found<Arc<Rollout>> {
        if self.scope == Scope::Everywhere {
            match self.rollouts_in("").await {
                Err(Gap::Forbidden(_)) => {}
                listed => {
                    return Found {
                        gaps: listed.clone().err().into_iter().collect(),
                        items: listed.unwrap_or_default(),
                    };
                }
            }
        }
        let clusters = bundles_of(&trees.roots).flat_map(|(bundle, _)| &bundle.children).filter(|it| it.is_local);
        let deployed =
            clusters.flat_map(|it| &it.children).filter(|it| matches!(Page::of(&it.object), Some(Page::Rollout(_))));
        let namespaces =
            deployed.map(|it| &it.object.namespace).chain(self.coverage.namespaces()).filter(|it| !it.is_empty());
        let lists =
            join_all(namespaces.unique().take(MAX_NAMESPACES).map(|namespace| self.rollouts_in(namespace))).await;
        let (lists, gaps): (Vec<_>, Vec<_>) = lists.into_iter().partition_result();
        Found { items: lists.concat(), gaps }
    }

    pub async fn rollout(&self, trees: &Trees, Name { namespace, name }: &Name) -> Result<Option<RolloutDetails>, Gap> {
        let Some(rollout) = self.rollouts_in(namespace).await?.into_iter().find(|it| it.name_any() == *name) else {
            return Ok(None);
        };
        let (kube, beside) = (&self.caller.kube, Key::new(namespace, ""));
        let object = ObjectId::new("ballast.dev", "Rollout", namespace, name).reference("ballast.dev/v1alpha1");
        let (set_endpoint, run_endpoint, objects) =
            (kube.endpoint::<ReplicaSet>(), kube.endpoint::<AnalysisRun>(), [&object]);
        let (sets, runs, Found { items: mut branches, mut gaps }) = tokio::join!(
            self.replica_sets.all(&set_endpoint, beside.clone()),
            self.analysis_runs.all(&run_endpoint, beside),
            self.branches(&objects)
        );
        gaps.extend([sets.as_ref().err(), runs.as_ref().err()].into_iter().flatten().cloned());
        let is_own = |run: &Arc<AnalysisRun>| {
            run.owner_references().iter().any(|it| Some(&it.uid) == rollout.metadata.uid.as_ref())
        };
        let runs =
            runs.unwrap_or_default().into_iter().filter(is_own).sorted_by_key(|it| Reverse(it.creation_timestamp()));
        let resources = trees.resources();
        Ok(Some(RolloutDetails {
            revisions: Revision::all_of(&rollout, sets.iter().flatten().map(AsRef::as_ref)),
            pods: branches.pop().unwrap_or_default(),
            runs: runs.collect(),
            bundle: resources
                .deployer_of(&rollout)
                .map(|it| Name::new(it.label(keys::BUNDLE_NAMESPACE), &it.name_any())),
            is_sensitive: resources.may_be_sensitive(&rollout),
            gaps,
            rollout,
        }))
    }

    async fn rollouts_in(&self, namespace: &str) -> Result<Vec<Arc<Rollout>>, Gap> {
        self.rollouts.all(&self.caller.kube.endpoint::<Rollout>(), Key::new(namespace, "")).await
    }
}
