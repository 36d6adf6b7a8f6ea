//! Finds the drift of a bundle. A status has room for ten patches, so this asks the cluster itself, as the agent does.

use bundle_model::{
    api::{BundleDeployment, ConditionType, keys},
    deploy::{EntryState, IgnoreRules, Live, Subject},
    explain::{DryRun, ObjectDrift, ResourceTree, State},
    manifest::Manifest,
    mask::Mask,
    object::ObjectId,
};
use futures::{StreamExt, TryStreamExt, stream};
use kube::ResourceExt;
use serde::Serialize;
use serde_json::Value;

use super::{
    OperationError,
    examiner::{CONCURRENCY, Examiner},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BundleDrift {
    pub bundle: String,
    /// Set if that is not the cluster that was asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    pub examined: usize,
    #[serde(skip)]
    pub has_rules: bool,
    /// More objects differ than a status lists.
    #[serde(skip)]
    pub is_cut: bool,
    /// Those that differ from Git, or that others have added to.
    pub objects: Vec<ObjectDrift>,
}

impl BundleDrift {
    /// It compares the objects itself if it has the agent's records, and the objects are in this cluster.
    pub async fn find(
        examiner: &Examiner,
        resource_tree: &ResourceTree<'_>,
        deployment: &BundleDeployment,
    ) -> Result<Self, OperationError> {
        let is_local = resource_tree.is_local(deployment);
        if examiner.has_records && is_local {
            return examine(examiner, deployment).await;
        }
        if let Some(silence) = resource_tree.silence(deployment) {
            let (bundle, cluster) = (deployment.name_any(), deployment.label(keys::CLUSTER));
            let cause = format!("the drift of {bundle} in the cluster {cluster} is not known: {silence}");
            return Err(OperationError::failed(cause, "Try again when that cluster is back."));
        }
        reported(examiner, deployment, is_local).await
    }
}

async fn examine(examiner: &Examiner, deployment: &BundleDeployment) -> Result<BundleDrift, OperationError> {
    let bundle = deployment.name_any();
    let inventory = examiner.inventory(&bundle, Some(deployment))?;
    let rendered = examiner.render(&inventory).await?;
    let compare_patches = &deployment.spec.options.diff.compare_patches;
    let ignore_rules = IgnoreRules::new(compare_patches);
    let unexamined = [EntryState::Borrowed, EntryState::Expired, EntryState::Retained];
    let entries = inventory.entries.iter().filter(|(_, entry)| !unexamined.contains(&entry.state));
    let examinations = entries.map(async |(id, entry)| {
        let object = examiner.live(id, &entry.api_version).await?;
        let live = object.clone().map(|object| Live::of(id, object).into());
        let subject =
            Subject { id: id.clone(), entry: entry.clone(), is_served: true, live, ignore_rule: ignore_rules.of(id) };
        let manifest = rendered.as_ref().and_then(|rendered| subject.manifest_in(rendered));
        match (
            ObjectDrift::without_comparison(&subject, &bundle),
            manifest.zip(object).filter(|_| !subject.is_left_alone()),
        ) {
            (None, Some((manifest, object))) => {
                let mask = examiner.mask(id, inventory.is_sensitive(), &inventory.generated_keys);
                compare(examiner, &subject, manifest, &object, mask).await
            }
            (obvious, _) => Ok(obvious.unwrap_or_else(|| ObjectDrift::clean(&subject))),
        }
    });
    let all: Vec<ObjectDrift> = stream::iter(examinations).buffered(CONCURRENCY).try_collect().await?;
    let examined = all.len();
    let objects = all.into_iter().filter(|object| object.state != State::Ready || !object.added_by_others.is_empty());
    Ok(BundleDrift {
        bundle,
        cluster: None,
        examined,
        has_rules: !compare_patches.is_empty(),
        is_cut: false,
        objects: objects.collect(),
    })
}

/// What the agent has found, for a caller who may not read the render.
async fn reported(
    examiner: &Examiner,
    deployment: &BundleDeployment,
    is_local: bool,
) -> Result<BundleDrift, OperationError> {
    let (bundle, cluster) = (deployment.name_any(), deployment.label(keys::CLUSTER));
    let Some(status) =
        deployment.status.as_ref().filter(|it| ConditionType::Monitored.false_message(&it.conditions).is_none())
    else {
        let cause = format!("the agent has not been able to check {bundle} in the cluster {cluster}");
        return Err(OperationError::failed(cause, format!("`ballast status {bundle}` says why.")));
    };
    let mut objects = Vec::new();
    for entry in &status.modified_status {
        let id = ObjectId::from(&entry.object);
        // The patch of any other is masked.
        let is_comparable = is_local && !entry.patch.is_empty() && !status.sensitive && !id.is_secret();
        let live =
            if is_comparable { examiner.live_or(&id, &entry.object.api_version, Value::Null).await? } else { None };
        objects.push(ObjectDrift::reported(entry, live.as_ref().filter(|it| !it.is_null())));
    }
    let examined = status.resource_counts.desired_ready.try_into().unwrap_or(0);
    let cluster = Some(cluster.into()).filter(|_| !is_local);
    Ok(BundleDrift { bundle, cluster, examined, has_rules: false, is_cut: status.incomplete_state, objects })
}

async fn compare(
    examiner: &Examiner,
    subject: &Subject,
    manifest: &Manifest,
    object: &Value,
    mask: Mask<'_>,
) -> Result<ObjectDrift, OperationError> {
    let Subject { id, entry, live, ignore_rule, .. } = subject;
    let desired = examiner.autoscalers.desired(manifest, object, ignore_rule);
    let is_as_applied =
        |live: &Live| entry.matches(live) && examiner.autoscalers.replica_drift(id, entry, live).is_none();
    let dry_run = if live.as_deref().is_some_and(is_as_applied) {
        DryRun::Predicted(object.clone())
    } else {
        examiner.predict(manifest, &desired, mask).await?
    };
    Ok(ObjectDrift::compared(manifest, ignore_rule, object, &desired, &dry_run, mask))
}
