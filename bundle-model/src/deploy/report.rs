//! The status of a BundleDeployment.

use kube_core::ResourceExt;

use super::{EntryState, Finding, Inventory, Progress, ResourceStatus};
use crate::{
    api::{
        BundleDeployment, BundleDeploymentDisplay, BundleDeploymentStatus, Condition, ConditionStatus, ConditionType,
        DeployedResource, ModifiedStatus, NonReadyStatus, ResourceCounts, RetainingBundle, RolloutCommand,
    },
    cause::{Cause, Reason},
    conditions::Conditions,
    object::qualified_name,
    rollout::lint::is_rollout,
    secret_words::SecretWords,
    state::state,
    status::{MAX_LISTED, MAX_RESOURCES_BYTES},
    support,
    text::{clip, count, within_budget},
};

const MAX_ENTRY_MESSAGE: usize = 512;

/// What one reconcile of a bundle found.
pub struct Report<'a> {
    pub inventory: &'a Inventory,
    pub progress: Progress,
    /// In any order; or why the cluster could not be inspected.
    pub statuses: Result<Vec<ResourceStatus>, Cause>,
    pub rival_claims: Vec<String>,
    /// What the options say that cannot work as meant.
    pub notes: Vec<String>,
}

pub fn deployment_status(deployment: &BundleDeployment, report: Report<'_>, now: &str) -> BundleDeploymentStatus {
    let Report { inventory, progress, statuses, rival_claims, notes } = report;
    let previous = deployment.status.clone().unwrap_or_default();
    let (spec, progress) = (&deployment.spec, with_standing_failure(deployment, progress));
    let mut status = previous.clone();
    status.observed_generation = deployment.metadata.generation.unwrap_or_default();
    status.sensitive = inventory.is_sensitive();
    status.last_repair.clone_from(&inventory.last_repair);
    if progress == Progress::Complete {
        status.applied_deployment_id.clone_from(&spec.deployment_id);
        status.release = format!("{}:{}", inventory.release, inventory.revision);
        status.sync_generation = Some(spec.options.force_sync_generation);
    }
    let is_recorded = inventory.records(&spec.deployment_id) && inventory.undone.is_none();
    let uninspected = statuses.map(|statuses| tally(&mut status, statuses, is_recorded, &inventory.secret_words)).err();
    // Until this version's Rollouts are applied, an aborted canary is that of the one before, which it may be about to fix.
    if !inventory.records(&spec.deployment_id) || inventory.in_state(EntryState::Pending).any(|(id, _)| is_rollout(id))
    {
        status.aborted_canary.clear();
    }
    status.ready &= uninspected.is_none() && !inventory.deployment_id.is_empty();

    let mut conditions = Conditions::new(&previous.conditions, now).masking(&inventory.secret_words);
    match &progress {
        Progress::Complete => {
            conditions.check(ConditionType::Installed, None);
            conditions.check(ConditionType::Deployed, None);
        }
        Progress::Waiting(cause) => {
            conditions.set(ConditionType::Installed, ConditionStatus::Unknown, &cause.reason.name(), "");
            conditions.set(ConditionType::Deployed, ConditionStatus::Unknown, &cause.reason.name(), &cause.to_string());
        }
        Progress::Failed(cause) => {
            conditions.check(ConditionType::Installed, Some(&cause.clone().prefixed("not installed")));
            conditions.check(ConditionType::Deployed, Some(cause));
        }
    }
    let unready = progress.cause().or(uninspected.as_ref()).cloned().or_else(|| difference(deployment, &status));
    conditions.check(ConditionType::Ready, unready.as_ref());
    conditions.check(ConditionType::Monitored, uninspected.as_ref());
    let ignored = support::ignored_options(&spec.options).into_iter().map(support::no_effect);
    conditions.warn(ConditionType::Supported, ignored.chain(notes).chain(inventory.notes.iter().cloned()));
    conditions.warn(ConditionType::Exclusive, rival_claims);
    let retaining = RetainingBundle::of_inventory(&deployment.name_any(), "", inventory);
    (status.retained, status.retained_count) = (retaining.retained.clone(), retaining.retained_count);
    conditions.retained([retaining]);
    status.conditions = conditions.finish();

    status.display = BundleDeploymentDisplay {
        deployed: shown(ConditionType::Deployed.find(&status.conditions)),
        monitored: shown(ConditionType::Monitored.find(&status.conditions)),
        state: Some(state(spec, &status)),
    };
    status
}

/// A gate stops the retries of a version that has failed, and fixes nothing. Once a newer one is staged, the gate is
/// what the bundle waits for, and the old error must not count against the new commit.
fn with_standing_failure(deployment: &BundleDeployment, progress: Progress) -> Progress {
    let (spec, status) = (&deployment.spec, deployment.status.as_ref());
    let stands = spec.paused && spec.deployment_id == spec.staged_deployment_id && deployment.reports_its_version();
    match (&progress, status.and_then(BundleDeploymentStatus::deploy_failure)) {
        (Progress::Waiting(_), Some(failure)) if stands && !deployment.is_deleted() => Progress::Failed(failure),
        _ => progress,
    }
}

/// The first thing that keeps a fully applied version from being Ready.
fn difference(deployment: &BundleDeployment, status: &BundleDeploymentStatus) -> Option<Cause> {
    let is_behind = deployment.spec.deployment_id != deployment.spec.staged_deployment_id;
    match (status.non_ready_status.first(), status.modified_status.first()) {
        (Some(object), _) => Some(Cause::new(Reason::NotReady, object)),
        (_, Some(object)) => Some(Cause::new(Reason::Modified, object)),
        _ if deployment.has_removal_staged() => Some(Cause::new(Reason::OutOfSync, "its removal is staged")),
        _ => is_behind.then(|| Cause::new(Reason::OutOfSync, "a newer version is staged")),
    }
}

/// Fills in the lists and counts. Until the version `is_recorded`, no object is known to be as in Git.
fn tally(
    status: &mut BundleDeploymentStatus,
    mut statuses: Vec<ResourceStatus>,
    is_recorded: bool,
    words: &SecretWords,
) {
    statuses.sort_by_cached_key(|resource_status| resource_status.object.sort_key());
    let (mut modified, mut non_ready, mut resources) = (Vec::new(), Vec::new(), Vec::new());
    let (mut counts, mut commands) = (ResourceCounts::default(), Vec::new());
    for ResourceStatus { object, finding, obstacle } in statuses {
        let object = words.mask_name(object);
        let entry = |message: Option<String>| {
            let message = clip(&words.mask(&message.unwrap_or_default()), MAX_ENTRY_MESSAGE);
            ModifiedStatus { object: object.clone(), message, ..ModifiedStatus::default() }
        };
        counts.desired_ready += i64::from(finding != Finding::Extra);
        let wait_applied = matches!(finding, Finding::Unapplied(_));
        let live = match finding {
            Finding::Missing | Finding::NotOurs => {
                counts.missing += 1;
                modified.push(ModifiedStatus { missing: true, exist: finding == Finding::NotOurs, ..entry(obstacle) });
                continue;
            }
            Finding::Extra => {
                counts.orphaned += 1;
                modified.push(ModifiedStatus { delete: true, ..entry(obstacle) });
                continue;
            }
            Finding::Present(live, drift) if !drift.is_clean() => {
                counts.modified += 1;
                modified.push(ModifiedStatus { patch: drift.patch(), ..entry(obstacle.or(drift.refusal)) });
                live
            }
            Finding::Present(live, _) | Finding::Unapplied(live) => {
                *match live.health.summary() {
                    Some(_) if !wait_applied => &mut counts.not_ready,
                    None if !wait_applied && is_recorded => &mut counts.ready,
                    _ => &mut counts.wait_applied,
                } += 1;
                live
            }
        };
        let rollout = || qualified_name(&object.namespace, &object.name);
        commands.extend(live.commands.iter().map(|it| RolloutCommand {
            rollout: rollout(),
            by: clip(&it.by, MAX_ENTRY_MESSAGE),
            reason: clip(&it.reason, MAX_ENTRY_MESSAGE),
            revision: clip(&it.revision, MAX_ENTRY_MESSAGE),
            ..*it
        }));
        let unready = |summary| NonReadyStatus { object: object.clone(), uid: live.uid.clone(), summary };
        non_ready.extend(live.health.summary().map(unready));
        resources.push(DeployedResource { object, created_at: live.created_at.clone(), wait_applied });
    }

    let is_aborted = |entry: &&NonReadyStatus| entry.object.kind == "Rollout" && entry.summary.error;
    status.aborted_canary = non_ready.iter().find(is_aborted).map(ToString::to_string).unwrap_or_default();
    status.ready = non_ready.is_empty();
    status.non_modified = modified.is_empty();
    status.incomplete_state = modified.len().max(non_ready.len()) > MAX_LISTED;
    modified.truncate(MAX_LISTED);
    non_ready.truncate(MAX_LISTED);
    (status.modified_status, status.non_ready_status) = (modified, non_ready);
    let deployed = resources.len();
    status.resources = within_budget(resources, MAX_RESOURCES_BYTES);
    status.omitted_resources = count(deployed - status.resources.len());
    status.resource_counts = counts;
    // With the earlier ones, so that none which has left the list returns to it and is told of again.
    commands.append(&mut status.rollout_commands);
    commands.sort_by(|one, other| (one.at, &one.rollout).cmp(&(other.at, &other.rollout)));
    commands.dedup();
    status.rollout_commands = commands.split_off(commands.len().saturating_sub(MAX_LISTED));
}

fn shown(condition: Option<&Condition>) -> String {
    match condition {
        Some(condition) if condition.status == ConditionStatus::False => format!("Error: {}", condition.message),
        _ => format!("{:?}", condition.map(|condition| condition.status).unwrap_or_default()),
    }
}
