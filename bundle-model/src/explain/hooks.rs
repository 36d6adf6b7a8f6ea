//! Which hook a bundle has failed at, or waits for. Hooks are no objects of the bundle, so no status lists them.

use serde_json::Value;

use crate::{
    api::{BundleDeployment, ConditionType, keys},
    cause::Reason,
    object::Lookup,
    readiness::condition_with,
};

/// Why a bundle's hooks are worth a look.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookInterest {
    MayHaveFailed,
    MayBeRunning,
}

impl HookInterest {
    pub fn of(deployment: &BundleDeployment) -> Option<Self> {
        let deployed = ConditionType::Deployed.find(&deployment.current_status()?.conditions)?;
        match Reason::named(&deployed.reason)? {
            Reason::ReleaseFailed | Reason::RolledBack => Some(Self::MayHaveFailed),
            Reason::Waiting => Some(Self::MayBeRunning),
            _ => None,
        }
    }

    /// The hook in question, among the Jobs and Pods with the bundle's label. Those of earlier revisions stay in the
    /// cluster, and are passed over.
    pub fn choose<'a>(self, deployment: &BundleDeployment, labelled: &'a [Value]) -> Option<&'a Value> {
        let uid = deployment.metadata.uid.as_deref().unwrap_or_default();
        let revision_of = |object: &Value| {
            let token = object.annotation(keys::HOOK_RUN)?.strip_prefix(&format!("{uid:.8}-"))?;
            token.split('-').next()?.parse::<u64>().ok()
        };
        let newest = labelled.iter().filter_map(revision_of).max()?;
        let released = deployment.status.as_ref().and_then(|it| it.release.rsplit(':').next()?.parse::<u64>().ok());
        // Delete hooks run under the last revision.
        let is_current = Some(newest) > released || deployment.is_being_removed();
        let is_in_question = |hook: &&Value| {
            is_current
                && revision_of(hook) == Some(newest)
                && !has_ended(hook, "Complete", "Succeeded")
                && (self == Self::MayHaveFailed || !has_failed(hook))
        };
        // A hook cannot run again until its object from an earlier run has gone.
        let is_in_the_way = |hook: &&Value| {
            self == Self::MayBeRunning
                && revision_of(hook).is_some()
                && !hook.text("/metadata/deletionTimestamp").is_empty()
        };
        let hooks = labelled.iter().filter(|hook| is_in_question(hook) || is_in_the_way(hook));
        hooks.max_by_key(|hook| (hook.text("/metadata/creationTimestamp"), hook.text("/metadata/name")))
    }
}

/// Whether a Job or a Pod has failed for good.
pub fn has_failed(work: &Value) -> bool {
    has_ended(work, "Failed", "Failed")
}

fn has_ended(work: &Value, job_condition: &str, pod_phase: &str) -> bool {
    match work.text("/kind") {
        "Job" => condition_with(work, job_condition, "True").is_some(),
        "Pod" => work.text("/status/phase") == pod_phase,
        _ => false,
    }
}
