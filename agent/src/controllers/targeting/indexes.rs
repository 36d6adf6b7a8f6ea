//! Keeps the index of each GitRepo in each of its clusters.

use std::{collections::BTreeMap, sync::Arc};

use bundle_model::{
    api::{Bundle, BundleDeployment, SourceKind},
    index::Index,
    targeting::{Staging, plan_indexes},
};

use super::{
    context::{CONCURRENT_WRITES, TargetController, Work},
    surroundings::Surroundings,
};
use crate::{
    runtime::{
        attempt_all,
        client::{ApiError, Key},
        refs,
        store::is_deleted,
    },
    storage::{
        hub::{delay_for_bundles, repo_of_bundle},
        replacement::unless_terminating,
    },
};

impl TargetController {
    pub(super) fn queue_indexes(&self, repo: Key) {
        let delay =
            self.hub.delay_for_clusters() + delay_for_bundles(self.hub.count_bundles_of(SourceKind::GitRepo, &repo));
        self.queue.add_after(Work::Indexes(repo), delay);
    }

    /// Has a stored index checked, in case it was edited, deleted or left behind.
    pub(super) fn index_changed(&self, index: &Index) {
        self.queue_indexes(Key::new(&index.workspace, &index.repo));
    }

    pub(super) fn note_staging(&self, bundle: &Bundle, staging: Staging) {
        let Some(repo) = repo_of_bundle(bundle) else { return };
        let staging = Arc::new(staging);
        if self.stagings.lock().insert(Key::of(bundle), staging.clone()) != Some(staging) {
            self.queue_indexes(repo);
        }
    }

    /// See [`plan_indexes`].
    pub(super) fn wanted_indexes(
        &self,
        repo: &Key,
        deployments: &[&BundleDeployment],
    ) -> Option<BTreeMap<String, Index>> {
        let bundles = self.hub.bundles_of(SourceKind::GitRepo, repo);
        let Surroundings { clusters, groups, .. } = self.surroundings(&repo.namespace);
        let stagings: Vec<_> = bundles.iter().map(|it| self.stagings.lock().get(&Key::of(&**it)).cloned()).collect();
        let staged: Vec<_> = bundles.iter().zip(&stagings).map(|(bundle, it)| (&**bundle, it.as_deref())).collect();
        let stored = &self.stored_indexes(repo);
        plan_indexes(
            self.hub.repos.get(repo).as_deref(),
            &staged,
            &refs(&clusters),
            &refs(&groups),
            deployments,
            stored,
        )
    }

    /// By namespace.
    fn stored_indexes(&self, repo: &Key) -> BTreeMap<String, Index> {
        let own = self.indexes_by_repo.entries(repo).into_iter();
        own.map(|(key, index)| (key.namespace, (*index.value).clone())).collect()
    }

    pub(super) async fn write_indexes(&self, repo: &Key) -> Result<(), ApiError> {
        let (stored, deployments) = (&self.hub.indexes, self.hub.deployments_of(SourceKind::GitRepo, repo));
        let Some(wanted) = self.wanted_indexes(repo, &refs(&deployments)) else { return Ok(()) };
        let is_own =
            |namespace: &str| stored.get(namespace, &repo.name).is_none_or(|it| it.workspace == repo.namespace);
        let writes = wanted
            .iter()
            .filter(|(namespace, _)| is_own(namespace))
            .map(async |(namespace, index)| unless_terminating(stored.put(namespace, index).await));
        let written = attempt_all(writes, CONCURRENT_WRITES).await;
        for namespace in self.stored_indexes(repo).keys().filter(|namespace| !wanted.contains_key(*namespace)) {
            stored.remove(namespace, &repo.name).await?;
        }
        // A BundleDeployment is removed only once its index leaves it out, so those Bundles can now go on.
        for deployment in deployments.iter().filter(|deployment| !is_deleted(&***deployment)) {
            let Key { namespace, name } = Key::of(&**deployment);
            if wanted.get(&namespace).is_none_or(|index| !index.bundles.contains_key(&name)) {
                self.queue.add(Work::Bundle(Key::new(&repo.namespace, name)));
            }
        }
        written
    }
}
