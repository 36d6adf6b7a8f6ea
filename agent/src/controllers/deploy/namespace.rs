//! Creates and labels the release namespace. It is no part of the bundle, and goes only by `deleteNamespace`.

use std::{collections::BTreeSet, sync::Arc};

use bundle_model::{
    api::{BundleDeploymentSpec, NamespaceRules, Options},
    cause::{Cause, Reason},
    object::Lookup,
};
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    ResourceExt,
    api::{DynamicObject, PartialObjectMeta},
};
use serde_json::json;

use super::error::cause_of;
use crate::runtime::{
    cache::Cache,
    client::{Effect, Key, Kube},
    store::is_deleted,
};

const MANAGER_PREFIX: &str = "ballast-namespace-";

/// What is cached of a Namespace.
#[derive(PartialEq)]
pub struct NamespaceState {
    is_terminating: bool,
    /// The bundles that have given it labels or annotations.
    labelled_by: BTreeSet<String>,
}

pub fn watch_namespaces(kube: &Kube) -> Cache<NamespaceState> {
    Cache::watch("namespaces", kube.endpoint::<Namespace>().api(None), "", |it: PartialObjectMeta<DynamicObject>| {
        let managers =
            it.managed_fields().iter().filter_map(|entry| entry.manager.as_ref()?.strip_prefix(MANAGER_PREFIX));
        Ok(NamespaceState { is_terminating: is_deleted(&it), labelled_by: managers.map(Into::into).collect() })
    })
}

/// Reads with the agent's own rights, and before the bundle can give the namespace any label.
pub async fn check_namespace(kube: &Kube, spec: &BundleDeploymentSpec, is_declared: bool) -> Result<(), Cause> {
    if spec.namespace_rules == NamespaceRules::default() {
        return Ok(());
    }
    let name = spec.options.release_namespace();
    let live = kube.endpoint::<Namespace>().get(&Key::new("", name)).await.map_err(cause_of)?;
    let labels = live.map(|mut it| serde_json::from_value(it["metadata"]["labels"].take()).unwrap_or_default());
    let would_create = !is_declared && spec.options.create_namespace != Some(false);
    spec.namespace_rules.check(name, labels.as_ref(), would_create).map_err(|it| Cause::new(Reason::Forbidden, it))
}

/// Each bundle labels the namespace as a field manager of its own, and so removes only its own labels.
pub async fn prepare_namespace(
    tenant: &Kube,
    cache: &Cache<NamespaceState>,
    bundle: &str,
    options: &Options,
    is_declared: bool,
) -> Result<(), Cause> {
    let (namespaces, name) = (tenant.endpoint::<Namespace>(), options.release_namespace());
    let failed = |error| cause_of(error).prefixed(format!("cannot prepare the namespace {name}"));
    let manager = format!("{MANAGER_PREFIX}{bundle}");
    let has_metadata = !options.namespace_labels.is_empty() || !options.namespace_annotations.is_empty();
    let is_as_wanted =
        |it: Arc<NamespaceState>| !has_metadata && !it.is_terminating && !it.labelled_by.contains(bundle);
    if cache.get(&Key::new("", name)).is_some_and(is_as_wanted) {
        return Ok(());
    }
    let must_write = match namespaces.get(&Key::new("", name)).await {
        // A tenant is given its namespace, and need have no right to the Namespace itself.
        Err(error) if error.code() == Some(403) && !has_metadata => false,
        Err(error) => return Err(failed(error)),
        Ok(Some(live)) => {
            has_metadata || live.items("/metadata/managedFields").iter().any(|e| e.text("/manager") == manager)
        }
        Ok(None) if options.create_namespace == Some(false) => false,
        Ok(None) if has_metadata || is_declared => has_metadata,
        // An apply of nothing would leave no field manager, and the namespace would later pass for someone else's.
        Ok(None) => return tenant.ensure_namespace(name).await.map_err(failed),
    };
    if must_write {
        let mut metadata = json!({"name": name});
        for (field, map) in [("labels", &options.namespace_labels), ("annotations", &options.namespace_annotations)] {
            if !map.is_empty() {
                metadata[field] = json!(map);
            }
        }
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
        let reply = namespaces.apply(&namespace, &manager, Effect::Real).await.map_err(failed)?;
        // The next version goes by the cache to decide whether it has labels to remove.
        cache.catch_up(&reply).await.map_err(failed)?;
    }
    Ok(())
}
