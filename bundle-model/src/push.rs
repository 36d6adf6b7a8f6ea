//! The order of a GitRepo's pushes, which their hashes do not show.
//!
//! A cluster that was away, or had to wait its turn, takes several pushes at once. An object that one of
//! them dropped may have moved to any bundle that changed in that push or a later one.

use kube_core::ResourceExt;

use crate::api::{Bundle, BundleDeployment, GitJobStatus, GitRepo, keys};

fn number(object: &impl ResourceExt, label: &str) -> Option<u64> {
    object.labels().get(label)?.parse().ok()
}

/// The value of [`keys::PUSH`] for a commit. One that completes an earlier commit shares its number, since
/// the two ends of a move may be written by one each.
pub fn number_for<'a>(repo: &GitRepo, commit: &str, bundles: impl Iterator<Item = &'a Bundle>) -> u64 {
    let completes = repo.status.as_ref().is_some_and(|status| {
        status.partial_sync && (status.git_job_status == Some(GitJobStatus::Failed) || status.polling_commit != commit)
    });
    let following = |bundle: &Bundle| {
        let is_same = completes || bundle.labels().get(keys::COMMIT).is_some_and(|own| own == commit);
        Some(number(bundle, keys::PUSH)?.saturating_add(u64::from(!is_same)))
    };
    bundles.filter_map(following).max().unwrap_or(1)
}

/// The value of [`keys::FIRST_PUSH`] for a deployment that is about to hear of its Bundle's newest change.
pub fn first_undeployed(deployment: &BundleDeployment, bundle: &Bundle) -> Option<String> {
    let applied = deployment.status.as_ref().map(|status| &status.applied_deployment_id);
    let has_caught_up = deployment.reports_its_version() && applied == Some(&deployment.spec.staged_deployment_id);
    let is_behind = !has_caught_up || deployment.metadata.deletion_timestamp.is_some();
    deployment.labels().get(keys::FIRST_PUSH).filter(|_| is_behind).or(bundle.labels().get(keys::PUSH)).cloned()
}

/// Makes `id` the staged version. The label comes first, since it goes by the version that was staged before.
pub fn stage(deployment: &mut BundleDeployment, bundle: &Bundle, id: &str) {
    if deployment.spec.staged_deployment_id != id {
        let first = first_undeployed(deployment, bundle);
        deployment.labels_mut().extend(first.map(|number| (keys::FIRST_PUSH.into(), number)));
        deployment.spec.staged_deployment_id = id.into();
    }
}

/// Whether `other` has changed since the first push that `own` is taking. If `own` does not say which that is, it may have.
pub fn has_changed_since(other: &BundleDeployment, own: &BundleDeployment) -> bool {
    number(other, keys::PUSH) >= number(own, keys::FIRST_PUSH)
}
