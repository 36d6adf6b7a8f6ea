//! Finds and deletes the objects that bundles retain in this cluster, with the caller's own rights.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bundle_model::{
    api::BundleDeployment,
    deploy::{
        BundleContext, Decision, Deletion, DeletionCause, EntryState, Inventory, Live, Neighbours, Permit, Removal,
        plan_prune,
    },
    explain::{BundleOrigin, ResourceTree, Selection},
    object::{Lookup, ObjectId},
    status::{Event, EventReason},
};
use kube::ResourceExt;
use tokio::time::{Instant, sleep};

use crate::{
    controllers::deploy::{self, ImpactReader},
    operations::{Caller, Item, OperationError, Request, examiner::Examiner},
    query::Quotes,
    runtime::{client::Key, events, masking},
};

const POLL: Duration = Duration::from_millis(250);

/// One retained object, and what a request to delete it comes to.
pub struct Retained {
    id: ObjectId,
    api_version: String,
    /// Of its bundle, or a stand-in if that has been removed.
    pub deployment: BundleDeployment,
    /// `Err` is why it stays.
    pub permit: Result<Permit, String>,
    /// What a Namespace holds.
    contents: Option<String>,
}

impl Retained {
    pub fn item(&self) -> Item {
        let stays = self.permit.is_err();
        let detail = self.permit.as_ref().err().cloned().or_else(|| Some(format!("with {}", self.contents.as_ref()?)));
        Item {
            stays,
            action: masking::mask(&format!("{} {}", if stays { "retain" } else { "delete" }, self.id)),
            bundle: Some(self.deployment.name_any()),
            detail: masking::mask(&detail.unwrap_or_default()),
            identity: self.permit.as_ref().map(|permit| permit.uid.clone()).unwrap_or_default(),
        }
    }
}

/// What a selection retains, with Namespaces last.
pub async fn find(
    caller: &Caller,
    resource_tree: &ResourceTree<'_>,
    selection: &Selection,
) -> Result<(Examiner, Vec<Retained>), OperationError> {
    let examiner = Examiner::new(caller, Quotes::Withheld).await?;
    let mut others: Vec<_> =
        resource_tree.deployments.iter().copied().filter(|it| resource_tree.is_local(it)).collect();
    others.sort_by_key(|it| &it.metadata.name);
    let mut found = Vec::new();
    let deployments = examiner.inventories.iter().filter_map(|(bundle, inventory)| {
        let existing = others.iter().find(|it| it.name_any() == *bundle).map(|it| (*it).clone());
        existing.or_else(|| Some(inventory.as_ref().ok()?.removed.as_ref()?.stand_in(bundle)))
    });
    let selected: Vec<BundleDeployment> = deployments.filter(|it| selection.covers(BundleOrigin::of(it))).collect();
    let bundles: Vec<String> = selected.iter().map(ResourceExt::name_any).collect();
    for (deployment, bundle) in selected.iter().zip(&bundles) {
        let neighbours =
            &Neighbours::of(bundle, &examiner.inventories, |name| others.iter().any(|it| it.name_any() == name));
        let context =
            BundleContext { bundle, deployment, agent: &examiner.agent, neighbours, others: &others, index: None };
        found.extend(judge(&examiner, &*examiner.inventory(bundle, None)?, &context, &bundles).await?);
    }
    found.sort_by_key(|retained| retained.id.is_namespace());
    // A Namespace would take with it what has to stay.
    let staying: Vec<ObjectId> = found.iter().filter(|it| it.permit.is_err()).map(|it| it.id.clone()).collect();
    for namespace in found.iter_mut().filter(|it| it.id.is_namespace() && it.permit.is_ok()) {
        if let Some(inside) = staying.iter().find(|id| id.namespace == namespace.id.name) {
            namespace.permit = Err(format!("it holds {inside}"));
        }
    }
    Ok((examiner, found))
}

/// Decides which retained objects may go, as the agent would if each of the `selected` bundles had `deleteData`.
async fn judge(
    examiner: &Examiner,
    inventory: &Inventory,
    context: &BundleContext<'_>,
    selected: &[String],
) -> Result<Vec<Retained>, OperationError> {
    let (mut live, mut api_versions) = (BTreeMap::new(), BTreeMap::new());
    for (id, entry) in inventory.in_state(EntryState::Retained) {
        let object = examiner.live(id, &entry.api_version).await?;
        live.extend(object.map(|object| (id.clone(), Arc::new(Live::of(id, object)))));
        api_versions.insert(id, &entry.api_version);
    }
    let mut leaving = inventory.clone();
    leaving.reconsider(|_| true);
    let (plan, cause) = (plan_prune(&leaving, &live, context), DeletionCause::Prune { deletes_data: true });
    let deletions: Vec<Deletion<'_>> = live.iter().map(|(id, live)| Deletion { id, live, cause }).collect();
    let rendered = if deletions.is_empty() { None } else { examiner.render(inventory).await? };
    let wanted = rendered.iter().flat_map(|rendered| &rendered.manifests).filter(|it| inventory.wants(&it.id));
    let mut impact = ImpactReader::new(&examiner.kube, &examiner.discovery).wanting(wanted).read(&deletions).await?;
    for contents in impact.contents.values_mut() {
        contents.deployed.retain(|bundle, _| !selected.contains(bundle));
    }

    let judged = deletions.into_iter().filter_map(|deletion| {
        let id = deletion.id;
        let permit = match (plan.get(id)?, deletion.decide(&impact)) {
            (Removal::Forget | Removal::AwaitDeletion, _) => return None,
            (Removal::AwaitHandover(other) | Removal::AwaitVacancy(other), _) => {
                Err(format!("the bundle {other} needs it"))
            }
            (_, Decision::RetainInUse(user)) => Err(format!("{} uses it", user.object.title())),
            (Removal::Delete | Removal::AwaitTurn, Decision::Delete(permit)) => match context.unrendered(inventory) {
                Some(other) => Err(format!("the newest version of {other} is not deployed yet, and may need it")),
                None => Ok(permit),
            },
            _ => Err("it is protected, or holds objects that are".into()),
        };
        let contents = impact.contents.get(&id.name).filter(|it| id.is_namespace() && !it.data.is_empty());
        Some(Retained {
            id: id.clone(),
            api_version: (*api_versions.get(id)?).clone(),
            deployment: context.deployment.clone(),
            contents: contents.map(bundle_model::deploy::Contents::describe_data),
            permit,
        })
    });
    Ok(judged.collect())
}

/// Deletes those that may go, and returns once they have gone. An error names an object, so it is masked.
pub async fn delete(request: &Request<'_>, examiner: &Examiner, retained: &[Retained]) -> Result<(), OperationError> {
    delete_each(request, examiner, retained)
        .await
        .map_err(|error| OperationError::Failed(masking::mask(&error.to_string())))
}

async fn delete_each(request: &Request<'_>, examiner: &Examiner, retained: &[Retained]) -> Result<(), OperationError> {
    let user = request.user().await.unwrap_or_else(|_| "an unknown user".into());
    let permitted = || retained.iter().filter_map(|it| Some((it, it.permit.as_ref().ok()?)));
    for (Retained { id, api_version, deployment, .. }, permit) in permitted() {
        let kind = (api_version.clone(), id.kind.clone());
        let Some((endpoint, _)) = examiner.discovery.find_any_version(&kind).await? else { continue };
        deploy::delete(&examiner.kube, &endpoint, permit, |_| None).await?;
        let event = events::body(
            deployment,
            &Event::new(EventReason::Deleted, masking::mask(&format!("`ballast prune` deleted {id}, for {user}"))),
        );
        if let Err(error) = examiner.kube.endpoint::<k8s_openapi::api::core::v1::Event>().create(&event).await {
            let namespace = Key::of(deployment).namespace;
            request
                .console
                .warn(&masking::mask(&format!("{id} is deleted, but no Event says so in {namespace}: {error}")));
        }
    }
    let deadline = Instant::now() + request.timeout;
    for (Retained { id, api_version, .. }, permit) in permitted() {
        while examiner.live(id, api_version).await?.is_some_and(|it| it.text("/metadata/uid") == permit.uid) {
            if Instant::now() >= deadline {
                let next = "Kubernetes carries on. `kubectl describe` shows its finalizers.";
                return Err(OperationError::failed(format!("{id} is still being deleted"), next));
            }
            sleep(POLL).await;
        }
    }
    Ok(())
}
