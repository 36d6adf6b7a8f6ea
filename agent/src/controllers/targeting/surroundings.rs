//! What the Bundles of one namespace are placed among: the Clusters that they can reach, and the gates and rules there.

use std::sync::Arc;

use bundle_model::{
    api::{Bundle, Cluster, ClusterGroup, Intervention, Schedule, Time, keys},
    digest::Digest,
    interventions::Interventions,
    policy::Rules,
    targeting::{Gates, Mappings, Window, clusters_digest, namespace_of},
};

use super::context::TargetController;
use crate::runtime::{
    client::{ApiError, Key},
    queue::{LONGEST_SLEEP, RequeueAfter},
    refs, time,
};
use crate::storage::hub::repo_of_bundle;

/// What applies to the Bundles of one namespace, as the caches had it at one time.
pub struct Surroundings {
    pub mappings: Mappings,
    /// By namespace and name.
    pub clusters: Vec<Arc<Cluster>>,
    pub groups: Vec<Arc<ClusterGroup>>,
    pub rules: Rules,
    schedules: Vec<Arc<Schedule>>,
    interventions: Vec<Arc<Intervention>>,
    now: Time,
}

impl Surroundings {
    pub fn gates(&self) -> Gates<'_> {
        Gates::new(Interventions::new(refs(&self.interventions), self.now), &refs(&self.schedules))
    }

    pub fn digest(&self) -> Digest {
        clusters_digest(&refs(&self.clusters), &refs(&self.groups))
    }

    /// When to look again, for a gate that changes by itself or a soak that ends.
    pub fn requeue_after(&self, soak_end: Option<Time>) -> RequeueAfter {
        let sleep = self.gates().next_change().into_iter().chain(soak_end).min().map(|next| time().until(next));
        sleep.or((!self.schedules.is_empty()).then_some(LONGEST_SLEEP)).map(|it| it.min(LONGEST_SLEEP))
    }
}

impl TargetController {
    pub(super) fn surroundings(&self, namespace: &str) -> Surroundings {
        let mappings = self.hub.mappings_of(namespace);
        let workspaces = || mappings.workspaces().into_iter();
        Surroundings {
            clusters: workspaces().flat_map(|it| self.clusters_in(it)).collect(),
            groups: workspaces().flat_map(|it| self.hub.groups.in_namespace(it)).collect(),
            schedules: workspaces().flat_map(|it| self.hub.schedules.in_namespace(it)).collect(),
            interventions: workspaces().flat_map(|it| self.hub.interventions.in_namespace(it)).collect(),
            rules: self.hub.rules_in(namespace),
            now: time(),
            mappings,
        }
    }

    /// The Clusters that have a Bundle, though its namespace no longer reaches theirs.
    pub(super) fn stranded(&self, bundle: &Key, surroundings: &Surroundings) -> Vec<Arc<Cluster>> {
        let (reached, placed) = (surroundings.mappings.workspaces(), self.placed(bundle));
        let others = placed.values().filter(|it| !reached.contains(it.label(keys::CLUSTER_NAMESPACE)));
        others
            .filter_map(|it| {
                self.hub.clusters.get(&Key::new(it.label(keys::CLUSTER_NAMESPACE), it.label(keys::CLUSTER)))
            })
            .collect()
    }

    /// Whether another namespace has the name of a Bundle, or of its GitRepo, in a cluster. Both name records there.
    pub(super) fn is_name_taken(&self, bundle: &Bundle, cluster: &Cluster) -> bool {
        let (Key { namespace, name }, there) = (Key::of(bundle), namespace_of(cluster));
        match self.hub.deployments.get(&Key::new(&there, &name)) {
            Some(deployment) => deployment.label(keys::BUNDLE_NAMESPACE) != namespace,
            None if cluster.retains_for_another(&namespace, &name) => true,
            None => repo_of_bundle(bundle)
                .and_then(|it| self.hub.indexes.get(&there, &it.name))
                .is_some_and(|it| it.workspace != namespace),
        }
    }

    pub(super) async fn report_schedules(&self, namespace: &str) -> Result<RequeueAfter, ApiError> {
        let surroundings = self.surroundings(namespace);
        for schedule in self.hub.schedules.in_namespace(namespace) {
            let window = Window::of(&schedule, surroundings.now);
            let status = window.status(&refs(&surroundings.clusters), &refs(&surroundings.groups), surroundings.now);
            self.hub.schedules.set_status(&schedule, &status).await?;
        }
        Ok(surroundings.requeue_after(None))
    }
}
