//! Keeps what each team may read in the namespaces of its clusters.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use bundle_model::{
    api::keys,
    hub::{ClusterView, TeamAccess},
    targeting::namespace_of,
};
use k8s_openapi::api::rbac::v1::Subject;

use super::{
    context::{TargetController, Work},
    grants::Grants,
};
use crate::{
    runtime::{
        client::{ApiError, Key, Kube},
        refs,
    },
    storage::{records::Records, replacement::unless_terminating},
};

pub struct Teams {
    grants: Grants,
    views: Arc<Records<ClusterView>>,
}

impl Teams {
    pub fn watch(kube: &Kube) -> Self {
        Self {
            grants: Grants::watch(kube, TeamAccess::STORE, keys::BUNDLE_NAMESPACE),
            views: Records::watch(kube, None),
        }
    }
}

impl TargetController {
    pub(super) async fn follow_teams(self: &Arc<Self>) {
        let (Teams { grants, views }, members) = (&self.teams, &self.hub.team_bindings);
        views.cache.listed_eventually().await;
        let this = self.clone();
        members.on_change(move |change| {
            if change.sides().any(|it| !it.members.is_empty()) {
                this.queue.add(Work::Team { namespace: change.key.namespace.clone() });
            }
        });
        for stored in &grants.0 {
            stored.listed_eventually().await;
            let this = self.clone();
            stored.on_change(move |change| {
                change.sides().for_each(|it| this.queue.add(Work::Team { namespace: it.owner.clone() }));
            });
            stored.all().iter().for_each(|it| self.queue.add(Work::Team { namespace: it.owner.clone() }));
        }
        let this = self.clone();
        self.hub.deployments.on_change(move |change| {
            if change.old.is_none() || change.new.is_none() {
                change.sides().for_each(|it| this.queue_team(it.label(keys::BUNDLE_NAMESPACE)));
            }
        });
        members
            .entries()
            .iter()
            .filter(|(_, it)| !it.members.is_empty())
            .for_each(|(key, _)| self.queue_team(&key.namespace));
    }

    pub(super) fn queue_team(&self, namespace: &str) {
        if self.hub.team_bindings.in_namespace(namespace).iter().any(|it| !it.members.is_empty()) {
            self.queue.add_after(Work::Team { namespace: namespace.into() }, self.hub.delay_for_clusters());
        }
    }

    pub(super) async fn grant_to_team(&self, team: &str) -> Result<(), ApiError> {
        let (Teams { grants, views }, members) = (&self.teams, &self.hub.team_bindings);
        let members: Vec<Subject> = members.in_namespace(team).iter().flat_map(|it| it.members.clone()).collect();
        let granted = grants.0.iter().flat_map(|stored| stored.entries()).filter(|(_, it)| it.owner == team);
        let mut bundles: BTreeMap<String, BTreeSet<String>> =
            granted.map(|(key, _)| (key.namespace, BTreeSet::new())).collect();
        for deployment in
            self.hub.deployments.select(|_, it| it.label(keys::BUNDLE_NAMESPACE) == team && !members.is_empty())
        {
            let Key { namespace, name } = Key::of(&*deployment);
            bundles.entry(namespace).or_default().insert(name);
        }
        for (cluster_namespace, bundles) in &bundles {
            let access = TeamAccess { team, cluster_namespace, members: &members, bundles };
            unless_terminating(grants.set(access.objects(), bundles.is_empty()).await)?;
        }
        let surroundings = self.surroundings(team);
        for cluster in &surroundings.clusters {
            let namespace = namespace_of(cluster);
            if bundles.get(&namespace).is_some_and(|bundles| !bundles.is_empty()) {
                unless_terminating(
                    views.put(&namespace, &ClusterView::of(cluster, &refs(&surroundings.groups))).await,
                )?;
            }
        }
        Ok(())
    }
}
