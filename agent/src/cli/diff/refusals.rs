//! Judges the refused dry runs again once all writes of the push are known. The planner finds an order of those writes
//! that succeeds if there is one, so only where they end matters here.

use bundle_model::{
    cause::Cause,
    explain::{Relief, preview::Step},
    manifest::Manifest,
};
use serde_json::Value;

use super::report::BundlePreview;
use crate::{
    cli::OperationError,
    controllers::deploy::DeployError,
    operations::examiner::{Examiner, try_apply},
};

pub struct Refusal {
    pub bundle: String,
    /// As it was given to the dry run.
    pub manifest: Manifest,
    /// Null if the object does not exist.
    pub live: Value,
    /// The step in the preview, and what takes its place if the push removes the cause.
    pub failure: Step,
    pub otherwise: Option<Step>,
}

/// Each round clears at least one refusal, or is the last. What an object gives up counts only once it gets through
/// itself, so two that swap their ports both stay refused.
pub async fn reconsider(
    examiner: &Examiner,
    mut refusals: Vec<Refusal>,
    mut relief: Relief,
    previews: &mut [BundlePreview],
) -> Result<(), OperationError> {
    let mut count = usize::MAX;
    while std::mem::replace(&mut count, refusals.len()) > refusals.len() {
        for refusal in std::mem::take(&mut refusals) {
            let Refusal { bundle, manifest, live, failure, otherwise } = &refusal;
            if dry_run(examiner, relief.for_retry(manifest)).await?.is_some_and(|it| !relief.removes(&manifest.id, &it))
            {
                refusals.push(refusal);
                continue;
            }
            relief.note_write(&manifest.id, live, &manifest.body);
            for steps in previews.iter_mut().filter(|it| it.bundle == *bundle).map(|it| &mut it.steps) {
                if let Some(at) = steps.iter().position(|step| step == failure) {
                    steps.splice(at..=at, otherwise.clone());
                }
            }
        }
    }
    Ok(())
}

/// Why the server refuses, if it does.
async fn dry_run(examiner: &Examiner, manifest: Manifest) -> Result<Option<Cause>, OperationError> {
    let Some((endpoint, _)) = examiner.discovery.find(&manifest.kind()).await? else { return Ok(None) };
    let error = try_apply(&endpoint, &manifest.body).await.err().map(DeployError::from);
    Ok(error.map(|error| Cause::new(error.reason(), "").refused_with(&error.to_string())))
}
