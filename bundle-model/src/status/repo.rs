//! The status of a source.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use kube_core::ResourceExt;

use super::{
    MAX_ROLLUP_BYTES,
    bundle::bundle_error,
    history::updated_history,
    holds::holds,
    journal::Journal,
    resources::{is_in, repo_resources},
    rollup::{Member, Rollup, total_counts},
    state_of,
};
use crate::{
    api::{
        Bundle, BundleDeployment, BundleState, Cluster, ConditionStatus, ConditionType, DeletionReason, GitJobStatus,
        ResourceCounts, RetainingBundle, SkippedBase, Source, SourceDisplay, SourceKind, SourceStatus, keys,
    },
    cause::{Cause, Reason},
    conditions::Conditions,
    interventions::Interventions,
    source::SyncReport,
    support,
    targeting::namespace_of,
    text::{MAX_MESSAGE, clip, count, some_of, within_budget},
};

/// Rolls up a source's Bundles and their BundleDeployments. With a `sync` of the given generation it
/// also reports that; otherwise the conditions about the source are kept. `clusters` are those of its namespace.
pub fn repo_status(
    source: &dyn Source,
    sync: Option<(i64, &SyncReport)>,
    bundles: &[&Bundle],
    deployments: &[&BundleDeployment],
    clusters: &[&Cluster],
    interventions: &Interventions<'_>,
) -> SourceStatus {
    use ConditionType::{Accepted, Held, Ready, Reconciling, Stalled, Supported};

    let silent: &BTreeSet<String> = &clusters.iter().filter(|it| it.is_silent()).map(|it| namespace_of(it)).collect();
    let (previous, now) = (source.status().cloned().unwrap_or_default(), &interventions.now.to_seconds());
    let mut status = previous.clone();
    let mut conditions = Conditions::new(&previous.conditions, now);
    match sync {
        Some((generation, report)) => {
            (status.observed_generation, status.update_generation) =
                (generation, source.settings().force_sync_generation);
            if let SyncReport::Done { fresh_since: Some(webhook), .. } = report {
                (status.polled_generation, status.polled_webhook_time) = (generation, webhook.clone());
            }
            if let SyncReport::Done { fresh_since: Some(webhook), .. } | SyncReport::FetchFailed { webhook, .. } =
                report
            {
                status.tried_webhook_time.clone_from(webhook);
            }
            record_bundles(&mut status, report, bundles);
            report_sync(source.kind(), &mut status, &mut conditions, report, now);
        }
        None => [Accepted, source.kind().polling_condition(), Reconciling, Stalled, Held]
            .into_iter()
            .for_each(|kind| conditions.keep(kind)),
    }

    let bundles = bundles.iter().copied().sorted_by_key(|bundle| &bundle.metadata.name).collect_vec();
    let deployments =
        deployments.iter().copied().sorted_by_key(|d| (&d.metadata.name, &d.metadata.namespace)).collect_vec();
    let rollup = Rollup::of(members(&bundles, &deployments, silent), "Bundle");
    count_clusters(&mut status, &deployments, silent);
    (status.resources, status.omitted_resources) = repo_resources(&deployments, silent);

    let [stalled, held, reconciling] =
        [Stalled, Held, Reconciling].map(|kind| kind.cause_if(ConditionStatus::True, conditions.so_far()));
    let updating = status.git_job_status != Some(GitJobStatus::Current);
    let halt = bundles.iter().find_map(|bundle| held_for(bundle, Reason::Halted));
    let gated = bundles.iter().find_map(|bundle| held_by(bundle, Reason::is_of_gate));
    let fault = bundles.iter().filter(|it| !it.is_deleted()).find_map(|it| bundle_cause(it));
    let failure = stalled.as_ref().map(Cause::to_string).or(rollup.failure.clone()).or(fault.map(|it| it.message));
    status.failure = clip(&failure.unwrap_or_default(), MAX_MESSAGE);
    status.holds = holds(source, &status, interventions, &bundles, &deployments, silent);
    let rollback = status.rollbacks().next().map(|hold| Cause::new(Reason::Rollback, hold.sentence()));
    let unready = (stalled.clone())
        .or_else(|| rollback.clone())
        .or_else(|| reconciling.filter(|awaited| !awaited.message.is_empty()))
        .or_else(|| updating.then(|| Cause::new(Reason::Waiting, "the bundles are being updated")))
        .or_else(|| halt.clone())
        .or_else(|| gated.filter(|_| status.failure.is_empty()))
        .or_else(|| rollup.cause.clone())
        .or_else(|| held.clone())
        .or_else(|| bundles.iter().find_map(|bundle| bundle_cause(bundle)));
    conditions.check(Ready, unready.as_ref());
    let from_bundles = bundles.iter().filter_map(|bundle| {
        Some(format!("bundle {}: {}", bundle.name_any(), Supported.false_message(&bundle.status.as_ref()?.conditions)?))
    });
    let on_bases = status.skipped_bases.iter().map(SkippedBase::note);
    conditions.warn(Supported, support::notes_on(source.spec()).chain(from_bundles).chain(on_bases));
    let removed = clusters
        .iter()
        .flat_map(|cluster| cluster.removed_from(source.namespace()))
        .filter(|it| it.is_from(source.kind(), source.name()));
    conditions.retained(deployments.iter().filter_map(|it| RetainingBundle::of(it)).chain(removed.cloned()));
    status.conditions = conditions.finish();

    let awaits_confirmation = bundles.iter().any(|bundle| held_for(bundle, Reason::RemovalUnconfirmed).is_some());
    let worst = rollup
        .worst
        .max((held.is_some() || rollback.is_some() || awaits_confirmation).then_some(BundleState::OutOfSync));
    let has_failed = stalled.is_some() || halt.is_some() || rollup.worst == Some(BundleState::ErrApplied);
    status.display = SourceDisplay {
        ready_bundle_deployments: rollup.ratio(),
        state: if updating { "GitUpdating".into() } else { worst.map(|state| state.to_string()).unwrap_or_default() },
        message: Ready.false_message(&status.conditions).unwrap_or_default().into(),
        error: has_failed || awaits_confirmation,
    };
    status.summary = rollup.summary;
    status.history = updated_history(&status, bundles.iter().any(|it| it.rollback().is_some()), now);
    let report = sync.map(|(_, report)| report);
    Journal { previous: &previous, report, interventions, source, bundles: &bundles, deployments: &deployments }
        .record(&mut status);
    status
}

/// Records which Bundles the sync left, and whether they are those of one whole commit.
fn record_bundles(status: &mut SourceStatus, report: &SyncReport, bundles: &[&Bundle]) {
    let found = || Bundle::digest_of(bundles.iter().copied());
    let (expected, found) = match report {
        SyncReport::Writing { .. } => (None, String::new()),
        SyncReport::Done { digest, errors, .. } => (errors.is_empty().then_some(digest), found()),
        _ => ((!status.partial_sync).then_some(&status.bundles_digest), found()),
    };
    (status.partial_sync, status.bundles_digest) = (expected != Some(&found), found);
}

fn report_sync(
    kind: SourceKind,
    status: &mut SourceStatus,
    conditions: &mut Conditions<'_>,
    report: &SyncReport,
    now: &str,
) {
    let failure = match report {
        SyncReport::Invalid(message) => Some(Cause::new(Reason::InvalidSpec, message)),
        SyncReport::FetchFailed { cause, .. } => Some(cause.clone()),
        SyncReport::Done { errors, .. } => {
            Cause::join(errors.clone()).map(|it| Cause { reason: Reason::SyncFailed, ..it })
        }
        SyncReport::Writing { .. } => None,
    };
    let writing = matches!(report, SyncReport::Writing { .. });
    if let SyncReport::Writing { commit, .. } | SyncReport::Done { commit, .. } = report {
        if status.polling_commit != *commit {
            (status.polling_commit, status.last_polling_triggered) = (commit.clone(), now.into());
        }
        if !writing {
            status.commit.clone_from(commit);
        }
    }
    if let SyncReport::Done { skipped, provenance, snapshot, .. } = report {
        (status.subject, status.author) = (provenance.subject.clone(), provenance.author.clone());
        status.snapshot.clone_from(snapshot);
        let tag = if kind == SourceKind::HelmOp { &mut status.version } else { &mut status.tag };
        tag.clone_from(&provenance.tag);
        (status.signer, status.range_digest) = (provenance.signer.clone(), provenance.range_digest.clone());
        status.skipped_bases = within_budget(skipped.iter().cloned(), MAX_ROLLUP_BYTES);
    }
    status.git_job_status = Some(match failure {
        Some(_) => GitJobStatus::Failed,
        None if writing => GitJobStatus::InProgress,
        None => GitJobStatus::Current,
    });

    let failure_for = |reason| failure.as_ref().filter(|cause| cause.reason == reason);
    conditions.check(ConditionType::Accepted, failure_for(Reason::InvalidSpec));
    match report {
        SyncReport::Invalid(_) => conditions.keep(kind.polling_condition()),
        _ => conditions
            .check(kind.polling_condition(), failure_for(Reason::FetchFailed).or(failure_for(Reason::Unverified))),
    }
    let reconciling = if writing { ConditionStatus::True } else { ConditionStatus::False };
    match report {
        SyncReport::Writing { awaited: Some(chart), .. } => conditions.raise(ConditionType::Reconciling, Some(chart)),
        _ => conditions.set(ConditionType::Reconciling, reconciling, "", ""),
    }
    match &failure {
        Some(cause) => conditions.raise(ConditionType::Stalled, Some(cause)),
        None => conditions.set(ConditionType::Stalled, ConditionStatus::False, "", ""),
    }
    match report {
        SyncReport::Done { withheld, .. } if withheld.is_empty() => {}
        SyncReport::Done { withheld, .. } => {
            let message = format!("the pause holds back the removal of {}", some_of(withheld, ", "));
            conditions.raise(ConditionType::Held, Some(&Cause::new(Reason::Paused, message)));
        }
        _ => conditions.keep(ConditionType::Held),
    }
}

/// The members of the roll-up. Those of a Bundle whose new spec is not yet propagated count as Pending, since their
/// statuses describe the old one. So do those of a deleted Bundle until their own removal begins, or a commit would fail
/// by the very bundle that it takes away.
fn members<'a>(
    bundles: &[&Bundle],
    deployments: &[&'a BundleDeployment],
    silent: &BTreeSet<String>,
) -> Vec<Member<'a>> {
    let behind: BTreeSet<String> =
        bundles.iter().filter(|b| !b.is_propagated()).map(|bundle| bundle.name_any()).collect();
    let deleted: BTreeSet<String> = bundles.iter().filter(|it| it.is_deleted()).map(|it| it.name_any()).collect();
    let placed: BTreeSet<String> = deployments.iter().map(|deployment| deployment.name_any()).collect();
    let existing = deployments.iter().map(|deployment| {
        let name = deployment.name_any();
        let is_silent = is_in(deployment, silent);
        let is_about_to_go = deleted.contains(&name) && !deployment.is_deleted() && !deployment.spec.paused;
        Member { deployment: (!behind.contains(&name) && !is_about_to_go).then_some(*deployment), is_silent, name }
    });
    let unplaced =
        behind.difference(&placed).map(|name| Member { name: name.clone(), deployment: None, is_silent: false });
    existing.chain(unplaced).collect()
}

fn held_for(bundle: &Bundle, reason: Reason) -> Option<Cause> {
    held_by(bundle, |it| it == reason)
}

fn held_by(bundle: &Bundle, test: impl Fn(Reason) -> bool) -> Option<Cause> {
    let held =
        ConditionType::Held.find(&bundle.status.as_ref().filter(|_| bundle.is_propagated())?.conditions)?.cause();
    test(held.reason).then(|| held.prefixed(format_args!("bundle {}", bundle.name_any())))
}

/// Why a Bundle is not Ready, whatever its BundleDeployments say: it is being deleted, or has an error of its own.
fn bundle_cause(bundle: &Bundle) -> Option<Cause> {
    let status = bundle.status.as_ref()?;
    let cause = match bundle.metadata.deletion_timestamp {
        Some(_) if matches!(DeletionReason::of(bundle), None | Some(DeletionReason::Returning)) => {
            Cause::new(Reason::Removing, "it was deleted by hand, and comes back unless it has left Git")
        }
        Some(_) => Cause::new(Reason::Removing, "it is being removed"),
        None => bundle_error(status)?,
    };
    Some(cause.prefixed(format_args!("bundle {}", bundle.name_any())))
}

fn count_clusters(status: &mut SourceStatus, deployments: &[&BundleDeployment], silent: &BTreeSet<String>) {
    let by_bundle = deployments.chunk_by(|a, b| a.label(keys::BUNDLE_NAME) == b.label(keys::BUNDLE_NAME));
    let is_ready = |it: &&BundleDeployment| state_of(it) == BundleState::Ready && !is_in(it, silent);
    let sizes = by_bundle.map(|group| (group.iter().copied().filter(is_ready).count(), group.len()));
    let (ready, placed): (Vec<_>, Vec<_>) = sizes.unzip();
    status.ready_clusters = count(ready.into_iter().min().unwrap_or(0));
    status.desired_ready_clusters = count(placed.into_iter().max().unwrap_or(0));

    let mut per_cluster: BTreeMap<String, ResourceCounts> = BTreeMap::new();
    for deployment in deployments {
        *per_cluster.entry(deployment.cluster_id()).or_default() += total_counts([*deployment]);
    }
    status.per_cluster_resource_counts = within_budget(per_cluster, MAX_ROLLUP_BYTES).into_iter().collect();
    status.resource_counts = total_counts(deployments.iter().copied());
}
