//! Asks the server how one object differs from its manifest.

use bundle_model::{
    api::keys,
    cause::{Cause, Reason},
    deploy::{Answer, Autoscalers, Comparison, Drift, Live, Subject, planner::RECHECK},
    manifest::Manifest,
    mask::Mask,
    object::Lookup,
};

use super::{
    apply::{apply, version_of},
    redactor::Redactor,
    watches::key_of,
};
use crate::runtime::{
    client::{Effect, Endpoint},
    time,
};

const ATTEMPTS: usize = 3;

/// One read, and one dry run if the watch shows the object.
pub async fn compare(
    endpoint: &Endpoint,
    subject: &Subject,
    manifest: Option<&Manifest>,
    autoscalers: &Autoscalers,
    mask: Mask<'_>,
    redactor: &Redactor,
) -> Result<Answer, Cause> {
    let id = &subject.id;
    let describe = |error| redactor.request_error(mask, id, error);
    let failed = |error| describe(error).prefixed(format!("cannot check {id}"));
    for _ in 0..ATTEMPTS {
        let object = endpoint.get(&key_of(id)).await.map_err(failed)?;
        let (object, manifest) = match (object, manifest.filter(|_| subject.live.is_some())) {
            (None, None) => return Ok(Answer::Missing),
            (Some(object), None) if object.label(keys::OWNER).is_none() => {
                return Ok(Answer::Unmarked { recheck_at: time() + RECHECK });
            }
            (Some(object), Some(manifest)) => (object, manifest),
            // The watch is behind.
            _ => break,
        };
        let desired = autoscalers.desired(manifest, &object, &subject.ignore_rule);
        let drift = match apply(endpoint, desired.clone(), version_of(&object), Effect::DryRun).await {
            Ok(prediction) => Drift::predicted(mask, &object, &prediction, &subject.ignore_rule),
            Err(error) if error.is_conflict() => continue,
            Err(error) if error.is_refusal() && !error.is_not_found() => {
                Drift::refused(mask, &object, &desired, describe(error).message)
            }
            Err(error) => return Err(failed(error)),
        };
        let (desired, live) = (subject.entry.desired, Live::of(id, object).whole);
        return Ok(Answer::Compared(Comparison { desired, live, drift }));
    }
    Err(Cause::new(Reason::Conflict, "it changed while it was being checked").about(id))
}
