//! Reads Fleet's resources, and turns its definitions into ours.

use bundle_model::{
    migration::{Fate, Fleet, Release},
    object::Lookup,
};
use itertools::Itertools;
use k8s_openapi::{
    api::core::v1::Secret, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use serde_json::{Value, json};

use crate::{
    cli::{OperationError, terminal},
    operations::MANAGER,
    runtime::client::{Endpoint, Key, Kube, found},
};

const GROUP: &str = "fleet.cattle.io";

fn endpoint_of(kube: &Kube, crd: &Value) -> Endpoint {
    let api_version = format!("{GROUP}/{}", crd.text("/spec/versions/0/name"));
    let mut endpoint = kube.endpoint_named(&api_version, crd.text("/spec/names/kind"));
    endpoint.resource.plural = crd.text("/spec/names/plural").into();
    endpoint
}

/// Lists with the type of each item, which a list of a built-in kind leaves out.
pub async fn list(endpoint: &Endpoint, namespace: &str, selector: &str) -> Result<Vec<Value>, OperationError> {
    let mut objects = endpoint.list(namespace, selector).await?;
    for object in &mut objects {
        (object["apiVersion"], object["kind"]) = (json!(endpoint.resource.api_version), json!(endpoint.resource.kind));
    }
    Ok(objects)
}

pub async fn read(kube: &Kube) -> Result<Fleet, OperationError> {
    let mut fleet =
        Fleet { crds: list(&kube.endpoint::<CustomResourceDefinition>(), "", "").await?, ..Fleet::default() };
    fleet.crds.retain(|crd| crd["spec"]["group"] == GROUP);
    for crd in &fleet.crds {
        fleet.resources.insert(crd.text("/spec/names/kind").into(), list(&endpoint_of(kube, crd), "", "").await?);
    }
    Ok(fleet)
}

/// The records of the Helm release that has installed the definitions. Uninstalling it would delete every GitRepo.
pub async fn release_records(kube: &Kube, fleet: &Fleet) -> Result<Vec<Value>, OperationError> {
    let releases = fleet.crds.iter().filter_map(|crd| {
        crd.annotation("meta.helm.sh/release-namespace").zip(crd.annotation("meta.helm.sh/release-name"))
    });
    let mut records = Vec::new();
    for (namespace, name) in releases.unique().collect_vec() {
        let all = list(&kube.endpoint::<Secret>(), namespace, Release::SELECTOR).await?;
        records.extend(all.into_iter().filter(|it| it.label("name") == Some(name)));
    }
    Ok(records)
}

/// The last definition to be replaced tells a later run that all of this is done.
pub async fn replace(kube: &Kube, fleet: &Fleet, release_records: &[Value]) -> Result<(), OperationError> {
    terminal::progress("Carrying the resources over");
    for record in release_records {
        kube.endpoint::<Secret>().delete_if_present(&Key::of_json(record)).await?;
    }
    // What is carried over goes first, since it takes its commit from what Fleet has generated.
    for (fate, object) in fleet.all().sorted_by_key(|(fate, _)| *fate).collect_vec() {
        let Some(crd) = fleet.crds.iter().find(|crd| crd["spec"]["names"]["kind"] == object["kind"]) else { continue };
        let (endpoint, key) = (endpoint_of(kube, crd), Key::of_json(object));
        if !object.items("/metadata/finalizers").is_empty() || fate == Fate::CarriedOver {
            // A finalizer of Fleet's would otherwise hold up the deletion of its namespace for ever.
            found(endpoint.replace(&fleet.carried_over(object), MANAGER).await)?;
        }
        match fate {
            Fate::Generated => endpoint.delete_if_present(&key).await?,
            Fate::CarriedOver if !object["status"].is_null() => drop(endpoint.patch_status(&key, Value::Null).await?),
            _ => {}
        }
    }
    for (theirs, mut ours) in fleet.definitions_to_replace() {
        ours["metadata"]["resourceVersion"] = theirs["metadata"]["resourceVersion"].clone();
        kube.endpoint::<CustomResourceDefinition>().replace(&ours, MANAGER).await?;
    }
    Ok(())
}
