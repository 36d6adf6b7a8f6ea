//! One reconcile over a Bundle: plan its release, write its BundleDeployments, and report.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bundle_model::{
    api::{Bundle, BundleDeployment, Cluster, DeletionReason, keys},
    hub::{Grant, Tombstone},
    status::{self, bundle_debounce, bundle_status},
    targeting::{
        self, BundleDeletion, Clearance, HeldRemoval, Placement, References, StagedRollout, Staging, TargetError,
        content_name, namespace_of, plan_release,
    },
};
use itertools::Itertools;
use kube::ResourceExt;

use super::{
    context::{BundleCache, CONCURRENT_WRITES, TargetController},
    error::PropagationError,
    surroundings::Surroundings,
};
use crate::runtime::{
    attempt_all,
    client::{ApiError, Key},
    now,
    queue::RequeueAfter,
    refs,
    store::is_deleted,
};

/// For what no watch of ours would show: an account being given the right to read, or lost values coming back.
const RECHECK: Duration = Duration::from_secs(15);

/// The BundleDeployments of one Bundle, by namespace.
pub type Placed = BTreeMap<String, Arc<BundleDeployment>>;

/// What a targeted cluster is to run, and the BundleDeployment that it has now.
type Target<'a> = (Placement<'a>, Option<&'a BundleDeployment>);

/// What a reconcile has to report.
#[derive(Default)]
struct Outcome<'a> {
    /// In the order of the release's members.
    targeted: Vec<&'a Cluster>,
    release: StagedRollout,
    /// Every targeted cluster has a BundleDeployment that names the newest version.
    is_propagated: bool,
    /// The version of each targeted cluster is known.
    is_staged: bool,
    requeue_after: RequeueAfter,
}

impl TargetController {
    pub(super) async fn reconcile_bundle(&self, key: &Key) -> Result<RequeueAfter, ApiError> {
        let mut cached = self.bundle_caches.lock().remove(key).unwrap_or_default();
        let Some(bundle) = self.hub.bundles.get(key) else {
            self.bundle_debouncer.forget(key);
            self.stagings.lock().remove(key);
            return Ok(None);
        };
        let mut bundle = self.hub.bundles.add_finalizer(bundle, keys::BUNDLE_FINALIZER).await?;
        let is_its = |it: &BundleDeployment| Key::new(it.label(keys::BUNDLE_NAMESPACE), it.name_any()) == *key;
        self.replacements.finish(&self.hub.deployments, is_its).await?;
        let surroundings = &self.surroundings(&key.namespace);
        let clusters = [surroundings.clusters.clone(), self.stranded(key, surroundings)].concat();
        let (clusters, groups, mut outcome) = (refs(&clusters), &refs(&surroundings.groups), Outcome::default());
        let result = if let Some(deletion) = BundleDeletion::of(&bundle, self.hub.has_source_of(&bundle)) {
            if self.handle_deletion(&bundle, deletion, &clusters, surroundings).await? {
                return self.hub.bundles.remove_finalizer(&bundle, keys::BUNDLE_FINALIZER).await.map(|()| None);
            }
            Ok(())
        } else {
            self.replace_deleted(key, &clusters).await?;
            let placed = self.placed(key);
            let placed: Vec<&BundleDeployment> = placed.values().map(AsRef::as_ref).collect();
            if let Some(revocation) = HeldRemoval::revocation(&bundle, &placed, &clusters, groups) {
                bundle = self.hub.bundles.patch_metadata(&bundle, revocation).await?.into();
            }
            if let Some(patch) = References::of(&bundle, &clusters, groups).patch {
                bundle = self.hub.bundles.patch_metadata(&bundle, patch).await?.into();
            }
            let result = self.propagate(&bundle, &clusters, surroundings, &mut cached, &mut outcome).await;
            if result.is_err() && !outcome.is_staged {
                self.note_staging(&bundle, Staging::new(&bundle, surroundings.digest(), None));
            }
            result
        };
        self.bundle_caches.lock().insert(key.clone(), cached);
        match result {
            Err(PropagationError::Api(error)) if error.is_conflict() => Err(error),
            result => {
                let delay = self.report(&bundle, &outcome, result.as_ref().err()).await?;
                match result {
                    Err(PropagationError::Api(error)) => Err(error),
                    Err(PropagationError::Values(_) | PropagationError::Watch(_)) => Ok(Some(RECHECK)),
                    // A fault in the Bundle is in its status, and waits for a new spec.
                    _ => {
                        let soak_end = outcome.release.gates.iter().filter_map(|gate| gate.until).min();
                        Ok([delay, outcome.requeue_after, surroundings.requeue_after(soak_end)]
                            .into_iter()
                            .flatten()
                            .min())
                    }
                }
            }
        }
    }

    pub(super) fn placed(&self, bundle: &Key) -> Placed {
        let found = self.hub.deployments_of_bundle(bundle);
        found.into_iter().map(|deployment| (deployment.namespace().unwrap_or_default(), deployment)).collect()
    }

    async fn propagate<'a>(
        &self,
        bundle: &Bundle,
        clusters: &[&'a Cluster],
        surroundings: &Surroundings,
        cached: &mut BundleCache,
        outcome: &mut Outcome<'a>,
    ) -> Result<(), PropagationError> {
        let (key, groups, gates) = (Key::of(bundle), &refs(&surroundings.groups), &surroundings.gates());
        let target_fault = targeting::target_error(bundle, groups);
        if target_fault == Some(TargetError::LongName) {
            outcome.is_propagated = true;
            return Err(TargetError::LongName.into());
        }
        let spec = self.spec_with_values(bundle, cached).await?;
        let (allowed, barred): (Vec<&Cluster>, Vec<_>) =
            clusters.iter().partition(|it| surroundings.mappings.allow(bundle, it));
        let (taken, free): (Vec<&Cluster>, Vec<_>) = allowed.iter().partition(|it| self.is_name_taken(bundle, it));
        let taken = taken.into_iter().find(|cluster| targeting::options_for(&spec, cluster, groups).is_some());
        let (targeted, options): (Vec<&Cluster>, Vec<_>) =
            free.iter().filter_map(|cluster| Some((*cluster, targeting::options_for(&spec, cluster, groups)?))).unzip();
        if let Some(violation) =
            options.iter().find_map(|it| surroundings.rules.check_account(&it.service_account).err())
        {
            self.undeploy_from(bundle, clusters, &[], surroundings, &|_| true).await?;
            outcome.is_propagated = true;
            return Err(TargetError::from(violation).into());
        }
        outcome.targeted.clone_from(&targeted);
        let stored = if targeted.is_empty() { Ok(Default::default()) } else { self.content_of(bundle).await };
        outcome.is_propagated = matches!(stored, Err(PropagationError::Resources(_) | PropagationError::Blob(_)));
        let (content, _pin) = stored?;
        let copies = self.copies(&key, &options.iter().collect::<Vec<_>>(), cached).await?;
        outcome.requeue_after = (taken.is_some() || copies.iter().any(Result::is_err)).then_some(RECHECK);

        let placed = self.placed(&key);
        let unmapped =
            barred.into_iter().filter(|it| placed.contains_key(&namespace_of(it)) && !it.is_draining()).collect_vec();
        let held = HeldRemoval::of(bundle, &placed.values().map(AsRef::as_ref).collect::<Vec<_>>(), clusters, groups);
        let placements = itertools::izip!(&targeted, options, copies).map(|(cluster, options, copies)| {
            let current = placed.get(&namespace_of(cluster)).map(AsRef::as_ref);
            (
                Placement::new(bundle, cluster, &content, options, copies)
                    .behind(gates, groups)
                    .under(&surroundings.rules),
                current,
            )
        });
        let placements: Vec<Target<'_>> = placements.collect();
        let lost = References::of(bundle, clusters, groups).lost.filter(|_| !placements.is_empty());
        let plan = |placed: &Placed| {
            let members = placements.iter().map(|(placement, _)| {
                let current = placed.get(&namespace_of(placement.cluster)).map(AsRef::as_ref);
                placement.member(current, groups, self.is_silent(placement.cluster))
            });
            if bundle.rollback().is_none() {
                targeting::check_partitions(bundle, groups)?;
                lost.clone().map_or(Ok(()), Err)?;
            }
            plan_release(
                bundle.spec.rollout_strategy.as_ref(),
                &members.collect::<Vec<_>>(),
                &Clearance::of(bundle, &gates.interventions),
            )
        };
        let planned = plan(&placed);
        outcome.release = planned.as_ref().cloned().unwrap_or_default();

        // Clusters that keep running a bundle with no target left also keep their right to its files.
        if !placements.is_empty() || held.is_none() && target_fault.is_none() && unmapped.is_empty() {
            let grant = self.grant(&key.namespace, &content, &placements);
            self.grants.set(grant.objects(bundle), grant.readers.is_empty() || grant.secrets.is_empty()).await?;
        }
        let written = self.write_all(bundle, &placements, &outcome.release).await;
        // While more BundleDeployments are to be created, their indexes would only be written twice.
        outcome.is_staged = true;
        if !matches!(written, Ok(false)) {
            let ids = placements.iter().map(|(it, _)| (namespace_of(it.cluster), it.id.clone())).collect();
            self.note_staging(bundle, Staging::new(bundle, surroundings.digest(), Some(ids)));
        }
        outcome.is_propagated = written?;
        if !outcome.release.promoted.is_empty() {
            // The status counts those just promoted, or it would be written again at once.
            outcome.release = plan(&self.placed(&key))?;
        }
        let is_held = |cluster: Option<&Cluster>| {
            cluster.is_some_and(|cluster| {
                target_fault.is_some() && !cluster.is_draining()
                    || unmapped.contains(&cluster)
                    || held.as_ref().is_some_and(|held| held.clusters.contains(&cluster.name_any()))
            })
        };
        self.undeploy_from(bundle, clusters, &targeted, surroundings, &is_held).await?;
        planned?;
        let unmapped = unmapped.first().map(|cluster| TargetError::Unmapped(Key::of(*cluster).to_string()));
        let fault =
            unmapped.or(target_fault).or(taken.map(|cluster| TargetError::NameTaken(Key::of(cluster).to_string())));
        fault.map(PropagationError::from).or(held.map(PropagationError::Held)).map_or(Ok(()), Err)
    }

    fn grant(&self, namespace: &str, content: &str, placements: &[Target<'_>]) -> Grant {
        let joined = || placements.iter().filter(|(placement, _)| placement.cluster.is_joined());
        let running = joined().filter_map(|(_, current)| Some(content_name(&current.as_ref()?.spec.deployment_id)));
        let contents = running.chain([content]).sorted().dedup();
        Grant {
            secrets: contents.flat_map(|name| self.hub.contents.secrets_of(&Key::new(namespace, name))).collect(),
            readers: joined().map(|(placement, _)| namespace_of(placement.cluster)).collect(),
        }
    }

    /// Returns whether every cluster has its BundleDeployment. Each that is created brings another reconcile.
    async fn write_all(
        &self,
        bundle: &Bundle,
        placements: &[Target<'_>],
        release: &StagedRollout,
    ) -> Result<bool, ApiError> {
        let (mut due, mut missing, max_new) = (Vec::new(), 0, targeting::max_new(bundle, placements.len()));
        for (index, (placement, current)) in placements.iter().enumerate() {
            if current.is_none() && self.has_lost_its_namespace(placement.cluster) {
                continue;
            }
            missing += usize::from(current.is_none());
            due.extend((current.is_some() || missing <= max_new).then_some(index));
        }
        let writes = due.into_iter().map(|index| {
            let (placement, current) = &placements[index];
            self.write(placement, placement.deployment(*current, release.promoted.contains(&index)), *current)
        });
        attempt_all(writes, CONCURRENT_WRITES).await.map(|()| missing <= max_new)
    }

    async fn write(
        &self,
        placement: &Placement<'_>,
        wanted: BundleDeployment,
        current: Option<&BundleDeployment>,
    ) -> Result<(), ApiError> {
        let (deployments, key) = (&self.hub.deployments, Key::of(&wanted));
        // Its removal is called off, and it is created again once it has gone.
        if let Some(current) = current.filter(|current| is_deleted(*current)) {
            if self.is_under_removal(current) {
                let back =
                    Tombstone { deletion_reason: Some(DeletionReason::Returning), ..Tombstone::of(placement.bundle) };
                self.advance_removal(Some(placement.cluster), current, &back).await?;
            }
            return Ok(());
        }
        self.tombstones.remove(&key.namespace, &key.name).await?;
        let store = || async {
            self.values_secrets.prepare(current, &wanted, &placement.values_secret).await?;
            match current {
                Some(current) if *current == wanted => Ok(()),
                Some(_) => deployments.update(&wanted).await.map(drop),
                None => deployments.create(&wanted).await.map(drop),
            }
        };
        match store().await {
            Err(error) if error.is_not_found() && !placement.cluster.is_joined() => {
                self.hub.kube.ensure_namespace(&key.namespace).await?;
                store().await?;
            }
            stored => stored?,
        }
        self.values_secrets.settle(&wanted).await
    }

    /// Writes the Bundle's status. If the write is debounced, returns when to try again.
    async fn report(
        &self,
        bundle: &Bundle,
        outcome: &Outcome<'_>,
        error: Option<&PropagationError>,
    ) -> Result<RequeueAfter, ApiError> {
        let placed = self.placed(&Key::of(bundle));
        let backlog = match placed.keys().exactly_one() {
            Ok(namespace) if !outcome.targeted.iter().any(|it| self.is_silent(it)) => self.backlogs.count(namespace),
            _ => 0,
        };
        let delay = bundle_debounce(bundle, &placed.values().map(AsRef::as_ref).collect_vec(), backlog)
            .filter(|_| error.is_none() && outcome.release.gates.is_empty());
        if let Some(left) = self.bundle_debouncer.left(&Key::of(bundle), delay) {
            return Ok(Some(left));
        }
        let mut left: BTreeMap<&str, &BundleDeployment> =
            placed.iter().map(|(namespace, placed)| (namespace.as_str(), &**placed)).collect();
        let member = |cluster: &&Cluster| status::Member {
            name: Key::of(*cluster).to_string(),
            deployment: left.remove(namespace_of(cluster).as_str()),
            is_silent: self.is_silent(cluster),
        };
        let mut members: Vec<_> = outcome.targeted.iter().map(member).collect();
        members.extend(left.into_values().map(|deployment| status::Member {
            name: deployment.cluster_id(),
            deployment: Some(deployment),
            is_silent: false,
        }));
        let error = error.map(PropagationError::cause);
        let mut status = bundle_status(bundle, &members, &outcome.release, error.as_ref(), &now());
        if !outcome.is_propagated && !is_deleted(bundle) {
            status.observed_generation = bundle.status.as_ref().map_or(0, |previous| previous.observed_generation);
        }
        self.hub.bundles.update_status(bundle, &status).await.map(|()| None)
    }
}
