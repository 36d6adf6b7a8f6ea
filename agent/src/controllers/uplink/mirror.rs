//! Carries out the mirror's plan: versions down, with their files and values, and statuses up.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use bundle_model::{
    api::{BundleDeployment, keys},
    blob::{self, BlobError, BlobKind},
    hub::{Tombstone, mirror},
    index::Index,
    targeting::content_name,
    text::some_of,
};
use kube::ResourceExt;
use tokio::sync::Notify;
use tracing::warn;

use super::context::{LinkError, Uplink};
use crate::{
    runtime::{
        attempt_all,
        backoff::Backoff,
        client::{ApiError, Key, Kube},
        off_thread, printable, refs,
        store::{Store, decode, is_deleted},
    },
    storage::{blobs, blobs::ReadError, records::Records, values},
};

const CONCURRENT_BUNDLES: usize = 4;
/// With nothing to retry, only a change brings the next reconcile.
const AT_REST: Duration = Duration::from_hours(24);

#[derive(Debug, thiserror::Error)]
enum MirrorError {
    #[error("cannot read a bundle's files from the hub: {0}")]
    Files(#[from] ReadError),
    #[error("cannot store a bundle's files: {0}")]
    Store(#[from] BlobError),
    #[error("the hub has yet to send the values of {0}")]
    Values(String),
    #[error(transparent)]
    Api(#[from] ApiError),
}

pub struct Mirror<'a> {
    uplink: &'a Uplink,
    hub: &'a Kube,
    namespace: &'a str,
    originals: Arc<Store<BundleDeployment>>,
    tombstones: Arc<Records<Tombstone>>,
    indexes: Arc<Records<Index>>,
    backoff: Option<Backoff>,
    orphans: Vec<String>,
}

impl<'a> Mirror<'a> {
    /// Returns once the hub has given a complete list.
    pub(super) async fn open(uplink: &'a Uplink, hub: &'a Kube, namespace: &'a str) -> Result<Self, LinkError> {
        // A request of its own says at once, and exactly, why the hub cannot be used.
        Records::<Tombstone>::list(hub, namespace).await?;
        let originals = Store::watch_in(hub, Some(namespace));
        let (tombstones, indexes) = (Records::watch(hub, Some(namespace)), Records::watch(hub, Some(namespace)));
        originals.notify(&uplink.changed);
        tombstones.cache.notify(&uplink.changed);
        indexes.cache.notify(&uplink.changed);
        tokio::try_join!(originals.listed(), tombstones.cache.listed(), indexes.cache.listed())
            .map_err(LinkError::Watch)?;
        Ok(Self { uplink, hub, namespace, originals, tombstones, indexes, backoff: None, orphans: Vec::new() })
    }

    /// Notified whenever someone on the hub asks for a heartbeat.
    pub fn heartbeat_requests(&self) -> Arc<Notify> {
        let requests = Arc::new(Notify::new());
        let notify = requests.clone();
        self.originals.on_change(move |change| {
            if change.old.is_some() && change.alters(|original| original.annotations().get(keys::CHECK_IN)) {
                notify.notify_one();
            }
        });
        requests
    }

    /// Sends up every status that the hub lacks.
    pub async fn report(&self) -> Result<(), ApiError> {
        let Uplink { copies, settings, .. } = self.uplink;
        let originals = self.originals.in_namespace(self.namespace);
        let local = copies.in_namespace(&settings.mirror_namespace);
        let plan = mirror::plan(&refs(&originals), &refs(&local), &[], &settings.mirror_namespace);
        self.write_statuses(&plan).await
    }

    async fn write_statuses(&self, plan: &mirror::MirrorPlan<'_>) -> Result<(), ApiError> {
        let writes = plan.reports.iter().map(|(original, status)| self.originals.set_status(original, status));
        attempt_all(writes, CONCURRENT_BUNDLES).await
    }

    /// One reconcile. Returns how long the next may wait.
    pub async fn reconcile_with_backoff(&mut self) -> Duration {
        let Err(error) = self.reconcile().await else {
            self.backoff = None;
            return AT_REST;
        };
        let new_backoff = || Backoff::new(Duration::from_millis(100), Duration::from_secs(30));
        let delay = self.backoff.get_or_insert_with(new_backoff).next_delay();
        // The first few are routine: a conflict, or a grant that has yet to take effect.
        if delay > Duration::from_secs(1) {
            warn!("cannot keep up with the hub: {}", printable(&error));
        }
        delay
    }

    async fn reconcile(&mut self) -> Result<(), MirrorError> {
        let Uplink { copies, settings, copies_lock, .. } = self.uplink;
        let _lock = copies_lock.lock().await;
        if self.backoff.is_some() {
            // The last reconcile may have failed because it was deleted.
            self.uplink.local.ensure_namespace(&settings.mirror_namespace).await?;
        }
        let (stored, local) = (self.tombstones.all(), copies.in_namespace(&settings.mirror_namespace));
        let (tombstones, indexes) = (refs(&stored), self.indexes.all());
        let mut originals = self.originals.in_namespace(self.namespace);
        let mut has_newest_indexes = false;
        // The watches may be out of step, so a removal is planned from lists that are later than its tombstone.
        if !mirror::plan(&refs(&originals), &refs(&local), &tombstones, &settings.mirror_namespace).removals.is_empty()
        {
            let listed = self.hub.endpoint::<BundleDeployment>().list(self.namespace, "").await?;
            originals = listed.into_iter().map(|json| decode(json).map(Arc::new)).collect::<Result<_, _>>()?;
            originals.sort_by_key(|original| original.name_any());
            has_newest_indexes = Records::<Index>::list(self.hub, self.namespace).await?.iter().eq(refs(&indexes));
        }
        let plan = mirror::plan(&refs(&originals), &refs(&local), &tombstones, &settings.mirror_namespace);
        if !plan.orphans.is_empty() && plan.orphans != self.orphans {
            warn!("the hub neither has nor has removed these bundles, so they stay: {}", some_of(&plan.orphans, ", "));
        }
        self.orphans.clone_from(&plan.orphans);

        let reported = self.write_statuses(&plan).await;
        let mut copy_jobs = Vec::new();
        for original in originals.iter().filter(|original| !is_deleted(&***original) || !plan.writes.is_empty()) {
            let copy = plan.writes.iter().find(|copy| copy.metadata.name == original.metadata.name);
            copy_jobs.push(self.copy_down(original, copy));
        }

        let copied = attempt_all(copy_jobs, CONCURRENT_BUNDLES).await;
        self.copy_indexes(&indexes).await?;
        for (copy, tombstone) in plan.removals.into_iter().filter(|_| has_newest_indexes) {
            self.uplink.replacements.remove(&settings.mirror_namespace, &copy.name_any()).await?;
            copies.patch_and_delete(copy, tombstone.deletion_patch(copy)).await?;
        }
        for tombstone in plan.spent {
            self.tombstones.remove(self.namespace, &tombstone.bundle).await?;
        }
        copied?;
        self.collect(&refs(&originals)).await?;
        Ok(reported?)
    }

    async fn copy_indexes(&self, originals: &[Arc<Index>]) -> Result<(), ApiError> {
        let (copies, namespace) = (&self.uplink.indexes, &self.uplink.settings.mirror_namespace);
        for copy in copies.all().iter().filter(|copy| originals.iter().all(|it| it.repo != copy.repo)) {
            copies.remove(namespace, &copy.repo).await?;
        }
        attempt_all(originals.iter().map(|index| copies.put(namespace, index)), CONCURRENT_BUNDLES).await
    }

    /// Writes one copy, after the files and values that it needs. Those are also copied again if they are lost.
    async fn copy_down(&self, original: &BundleDeployment, copy: Option<&BundleDeployment>) -> Result<(), MirrorError> {
        let Uplink { copies, contents, values_secrets, settings, .. } = self.uplink;
        let content = Key::new(&settings.mirror_namespace, content_name(&original.spec.deployment_id));
        if !content.name.is_empty() && !is_deleted(original) && !contents.has(&content) {
            let there = Key::new(original.label(keys::BUNDLE_NAMESPACE), &content.name);
            let archive = blobs::read(self.hub, BlobKind::Content, &there).await?;
            contents.put(&content, &off_thread(move || blob::compress(&archive)).await?, None).await?;
        }
        let mut here = original.clone();
        here.metadata.namespace = Some(settings.mirror_namespace.clone());
        if values_secrets.lacks(&here) && !is_deleted(original) {
            let values_secret =
                values::read(self.hub, original).await?.ok_or_else(|| MirrorError::Values(original.name_any()))?;
            values_secrets.put(&here, &values_secret).await?;
        }
        match copy {
            Some(copy) if copy.metadata.uid.is_some() => drop(copies.update(copy).await?),
            Some(copy) => drop(copies.create(copy).await?),
            None => {}
        }
        Ok(())
    }

    async fn collect(&self, originals: &[&BundleDeployment]) -> Result<(), ApiError> {
        let Uplink { copies, contents, values_secrets, settings, .. } = self.uplink;
        let local = copies.in_namespace(&settings.mirror_namespace);
        let specs = || refs(&local).into_iter().chain(originals.iter().copied());
        let in_use: BTreeSet<&str> = specs().map(|deployment| content_name(&deployment.spec.deployment_id)).collect();
        contents.collect(&settings.mirror_namespace, |part| in_use.contains(part.blob.as_str())).await?;
        let with_values: BTreeSet<String> =
            specs().filter(|deployment| !deployment.spec.values_hash.is_empty()).map(ResourceExt::name_any).collect();
        for (key, _) in values_secrets.hashes.entries().into_iter().filter(|(key, _)| !with_values.contains(&key.name))
        {
            values_secrets.remove(&key).await?;
        }
        Ok(())
    }
}
