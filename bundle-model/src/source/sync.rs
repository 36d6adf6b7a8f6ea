//! Which Bundles to write for a scanned commit.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use kube_core::ResourceExt;
use serde_json::json;

use super::{ScannedBundle, helm_op};
use crate::{
    api::{
        Bundle, BundleDeployment, BundleSpec, BundleTarget, ClusterMatch, ClusterTarget, DeletionReason, GitRepoSpec,
        Options, Source, SourceKind, SourceSpec, keys,
    },
    cause::{Cause, Reason},
    metadata,
};

#[derive(Debug, PartialEq)]
pub enum BundleChange {
    Update(Bundle),
    Create(Bundle),
    /// Write this Bundle, which states the reason and the commit that drops it, and then delete it.
    Remove(Bundle),
}

#[derive(Debug, Default)]
pub struct SyncPlan {
    /// Updates, then creations, then removals: by the time a Bundle goes, its successor exists.
    pub changes: Vec<BundleChange>,
    pub errors: Vec<Cause>,
    /// A bundle of the commit cannot be created until its predecessor has gone.
    pub awaits_return: bool,
    /// The Bundles that have left Git, and stay while the source is paused.
    pub withheld: Vec<String>,
    /// [`Bundle::digest_of`] the commit's Bundles.
    pub digest: String,
}

impl SyncPlan {
    /// Whether the source's status must say first that its Bundles are not those of a whole commit. They could
    /// otherwise match the digest of an earlier one, whose status is still there after a crash.
    pub fn needs_notice(&self, source: &dyn Source) -> bool {
        let is_one_whole_step = self.changes.len() == 1 && self.errors.is_empty() && !self.awaits_return;
        !self.changes.is_empty() && !is_one_whole_step && !source.status().is_some_and(|status| status.partial_sync)
    }

    /// For the rollback of a whole source. No pause holds back the removal of what the earlier commit lacks.
    pub fn pass_gates(&mut self, rollback: &str, existing: &[&Bundle]) {
        let withheld = std::mem::take(&mut self.withheld);
        let dropped = existing.iter().filter(|bundle| withheld.contains(&bundle.name_any()));
        self.changes.extend(dropped.map(|it| BundleChange::Remove(with_deletion_reason(it, DeletionReason::Removed))));
        for change in &mut self.changes {
            if let BundleChange::Remove(bundle) = change {
                bundle.annotations_mut().insert(keys::ROLLBACK.into(), rollback.into());
            }
        }
    }
}

impl BundleChange {
    /// Removals come in a batch of their own, to be left out if any write has failed.
    pub fn in_batches(changes: Vec<Self>) -> [Vec<Self>; 2] {
        changes.into_iter().partition(|change| !matches!(change, Self::Remove(_))).into()
    }
}

/// A label cannot hold the 64 digits of an artifact's digest.
pub(super) fn commit_label(commit: &str) -> String {
    format!("{commit:.40}")
}

/// The error for a bundle whose name is taken by a Bundle that has another owner and is not being deleted.
pub fn name_conflict(source: &dyn Source, found: &ScannedBundle, namesake: &Bundle) -> Option<String> {
    (!source.owns(namesake.labels()) && !namesake.is_deleted()).then(|| {
        let owner = SourceKind::of(namesake.labels());
        let owner = owner.map_or("a Bundle made by hand".into(), |(kind, name)| format!("{kind} {name}"));
        let place = if source.kind() == SourceKind::GitRepo { format!("{:?}: ", found.folder) } else { String::new() };
        format!("{place}the bundle name {} is taken by {owner}", found.name)
    })
}

/// Compares a commit's bundles with those in the source's namespace. A Bundle that the scan did not find
/// is removed, unless the source is paused or the scan had errors, in which case it may only be unreadable.
pub fn plan_sync(
    source: &dyn Source,
    commit: &str,
    scanned: &[ScannedBundle],
    scan_errors: &[Cause],
    existing: &[&Bundle],
) -> SyncPlan {
    let is_ours = |bundle: &Bundle| source.owns(bundle.labels());
    let by_name: BTreeMap<String, &Bundle> = existing.iter().map(|bundle| (bundle.name_any(), *bundle)).collect();
    let at_commit = |mut bundle: Bundle| {
        let earlier = || scanned.iter().find(|it| it.name == bundle.name_any())?.rollback.as_ref();
        let commit = bundle.rollback().and_then(|_| earlier()).map_or(commit, |it| &it.commit);
        bundle.labels_mut().insert(keys::COMMIT.into(), commit_label(commit));
        bundle
    };

    let scanned = &still_wanted(scanned, existing);
    let wanted: Vec<Bundle> = scanned.iter().map(|it| Bundle::new(&it.name, spec_of(source, it))).collect();
    let mut plan = SyncPlan { errors: scan_errors.to_vec(), digest: Bundle::digest_of(&wanted), ..SyncPlan::default() };
    let mut creations = Vec::new();
    for found in scanned {
        match by_name.get(&found.name) {
            None => {
                creations.push(BundleChange::Create(at_commit(updated(&blank(source, &found.name), source, found))));
            }
            // It is created again once it has gone. Until then it must not prune, nor may the bundles that it may take from.
            Some(current) if current.is_deleted() => {
                plan.awaits_return = true;
                if is_ours(current) && matches!(DeletionReason::of(*current), None | Some(DeletionReason::Removed)) {
                    plan.changes.push(BundleChange::Update(with_deletion_reason(current, DeletionReason::Returning)));
                }
            }
            Some(current) if !is_ours(current) => {
                plan.errors.extend(name_conflict(source, found, current).map(|it| Cause::new(Reason::SyncFailed, it)));
            }
            Some(current) => {
                let wanted = updated(current, source, found);
                if wanted != **current {
                    let is_new = wanted.version() != current.version();
                    plan.changes.push(BundleChange::Update(if is_new { at_commit(wanted) } else { wanted }));
                }
            }
        }
    }
    plan.changes.extend(creations);
    if plan.errors.is_empty() && !plan.awaits_return {
        let found: BTreeSet<&String> = scanned.iter().map(|bundle| &bundle.name).collect();
        let dropped = by_name.iter().filter(|(name, bundle)| is_ours(bundle) && !found.contains(name));
        for (name, bundle) in dropped {
            if bundle.is_deleted() && !matches!(DeletionReason::of(*bundle), None | Some(DeletionReason::Returning)) {
                continue;
            }
            if source.settings().paused && !bundle.is_deleted() {
                plan.withheld.push(name.clone());
            } else {
                plan.changes
                    .push(BundleChange::Remove(at_commit(with_deletion_reason(bundle, DeletionReason::Removed))));
            }
        }
    }
    plan
}

/// The changes that bring a source's pause to its Bundles, which must not wait until the repository can be read.
/// Resuming does wait, since a fleet.yaml may have a pause of its own.
pub fn plan_pause(source: &dyn Source, own: &[&Bundle]) -> Vec<BundleChange> {
    let running = own.iter().filter(|bundle| source.settings().paused && !bundle.spec.paused && !bundle.is_deleted());
    let pause =
        |bundle: &&Bundle| Bundle { spec: BundleSpec { paused: true, ..bundle.spec.clone() }, ..(*bundle).clone() };
    running.map(pause).map(BundleChange::Update).collect()
}

/// Empty Bundles for the source's BundleDeployments that have none, and will get none from `scanned`.
///
/// That happens when a Bundle is deleted by hand and leaves Git before it is back. Only a Bundle's removal takes
/// its BundleDeployments out of their clusters, so one is created in order to be removed.
pub fn placeholders(
    source: &dyn Source,
    scanned: &[ScannedBundle],
    existing: &[&Bundle],
    deployments: &[&BundleDeployment],
) -> Vec<Bundle> {
    let wanted = still_wanted(scanned, existing).into_iter().map(|found| found.name.clone());
    let known = existing.iter().map(|bundle| bundle.name_any()).chain(wanted);
    let running = deployments.iter().filter(|deployment| !deployment.is_deleted());
    let running: BTreeSet<String> = running.map(|deployment| deployment.name_any()).collect();
    running.difference(&known.collect()).map(|name| blank(source, name)).collect()
}

/// Git does not want a leftover, so deleting its Bundle is what removes it. A placeholder, which has no content, does
/// not bring it back.
fn still_wanted<'a>(scanned: &'a [ScannedBundle], existing: &[&Bundle]) -> Vec<&'a ScannedBundle> {
    let exists = |name: &str| {
        existing.iter().any(|it| it.name_any() == name && !it.is_deleted() && !it.spec.contents_id.is_empty())
    };
    scanned.iter().filter(|found| !found.is_leftover || exists(&found.name)).collect()
}

fn with_deletion_reason(bundle: &Bundle, deletion_reason: DeletionReason) -> Bundle {
    let mut bundle = bundle.clone();
    bundle.annotations_mut().insert(keys::DELETION_REASON.into(), deletion_reason.name());
    bundle
}

fn blank(source: &dyn Source, name: &str) -> Bundle {
    let mut bundle = Bundle::new(name, BundleSpec::default());
    bundle.metadata.namespace = Some(source.namespace().into());
    bundle.metadata.finalizers = Some(vec![keys::BUNDLE_FINALIZER.into()]);
    bundle.labels_mut().insert(source.kind().label().into(), source.name().into());
    bundle
}

fn updated(current: &Bundle, source: &dyn Source, found: &ScannedBundle) -> Bundle {
    let mut bundle = current.clone();
    let mut annotations = found.config.annotations.clone();
    annotations.extend((!found.notes.is_empty()).then(|| (keys::IGNORED.into(), found.notes.iter().join("\n"))));
    let reserved =
        [keys::CONTENT_CACHE_KEY, keys::KUSTOMIZATIONS, keys::DELETION_REASON, keys::CONFIRMED_REMOVAL, keys::ROLLBACK];
    annotations.retain(|key, _| !reserved.contains(&key.as_str()));
    // Left by a removal that was called off before the deletion.
    bundle.annotations_mut().remove(keys::DELETION_REASON);
    bundle.annotations_mut().remove(keys::ROLLBACK);
    annotations.extend(found.rollback.as_ref().map(|it| (keys::ROLLBACK.into(), it.intervention.clone())));
    annotations.extend(found.cache_key.clone().map(|cache_key| (keys::CONTENT_CACHE_KEY.into(), cache_key)));
    annotations
        .extend(found.kustomizations.as_ref().map(|list| (keys::KUSTOMIZATIONS.into(), json!(list).to_string())));
    // With another source's label, that would take the Bundle for its own, and remove it.
    let mut labels = found.config.labels.clone();
    labels.retain(|key, _| SourceKind::ALL.iter().all(|kind| kind.label() != key));
    metadata::inherit(&mut bundle.metadata, &labels, &annotations);
    bundle.labels_mut().insert(source.kind().label().into(), source.name().into());
    bundle.spec = spec_of(source, found);
    bundle
}

fn spec_of(source: &dyn Source, found: &ScannedBundle) -> BundleSpec {
    match source.spec() {
        SourceSpec::GitRepo(spec) => bundle_spec(spec, found),
        SourceSpec::HelmOp(spec) => helm_op::bundle_spec(spec, found),
    }
}

/// The GitRepo's targets choose the clusters. Those of fleet.yaml come first and only customize them.
pub fn bundle_spec(repo: &GitRepoSpec, found: &ScannedBundle) -> BundleSpec {
    let config = found.config.clone();
    let clusters = ClusterMatch { cluster_group: "default".into(), ..ClusterMatch::default() };
    let default_group = vec![ClusterTarget { name: "default".into(), clusters }];
    let of_repo = if repo.targets.is_empty() { default_group } else { repo.targets.clone() };
    let restrictions = config.override_targets.unwrap_or(of_repo);
    let without_options = |ClusterTarget { name, clusters }| BundleTarget { name, clusters, ..BundleTarget::default() };
    let chosen = restrictions.iter().cloned().map(without_options);
    // With no restriction at all, a customization would choose clusters.
    let customizations =
        config.targets.into_iter().chain(config.target_customizations).filter(|_| !restrictions.is_empty());
    let customized = customizations.enumerate().map(|(index, mut target)| {
        if target.name.is_empty() {
            target.name = format!("target{index:03}");
        }
        impose(repo, &mut target.options);
        target
    });

    let mut options = config.options;
    impose(repo, &mut options);
    options.force_sync_generation = repo.force_sync_generation;
    options.keep_resources |= repo.keep_resources;
    options.delete_data |= repo.delete_data;
    options.delete_namespace |= repo.delete_namespace && !repo.target_namespace.is_empty();
    BundleSpec {
        options,
        contents_id: found.contents_id.clone(),
        values_hash: found.values_id.clone(),
        resources: Vec::new(),
        paused: config.paused || repo.paused,
        rollout_strategy: config.rollout_strategy,
        depends_on: config.depends_on,
        targets: customized.chain(chosen).collect(),
        target_restrictions: restrictions,
        target_customization_mode: config.target_customization_mode,
    }
}

/// Applies the GitRepo's namespace, account and drift correction, which no file in the repository may override.
fn impose(repo: &GitRepoSpec, options: &mut Options) {
    if !repo.target_namespace.is_empty() {
        options.namespace.clone_from(&repo.target_namespace);
    }
    if !repo.service_account.is_empty() {
        options.service_account.clone_from(&repo.service_account);
    }
    if repo.correct_drift.as_ref().is_some_and(|correct| correct.enabled) {
        options.correct_drift.clone_from(&repo.correct_drift);
    }
}
