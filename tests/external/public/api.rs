//! Requests for objects of any kind.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use ballast_harness::Cluster;
use bundle_model::object::{Lookup, ObjectId, group_of};
use http::{Request, request::Builder};
use kube::Client;
use serde_json::Value;

pub const APPLY: &str = "application/apply-patch+yaml";
pub const JSON_PATCH: &str = "application/json-patch+json";
pub const MERGE: &str = "application/merge-patch+json";
const DISCOVERY: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
const METADATA: &str = "application/json;g=meta.k8s.io;v=v1;as=PartialObjectMetadataList";
const TIMEOUT: Duration = Duration::from_mins(1);

async fn send(client: &Client, request: Builder, body: String) -> Result<Value> {
    let reply = tokio::time::timeout(TIMEOUT, client.request_text(request.body(body.into_bytes())?)).await??;
    Ok(serde_json::from_str(&reply)?)
}

pub async fn get(client: &Client, path: &str) -> Result<Value> {
    send(client, Request::get(path), String::new()).await
}

pub async fn patch(client: &Client, path: &str, style: &str, patch: &Value) -> Result<Value> {
    let body = if style == APPLY { bundle_model::yaml::to_yaml_safe_json(patch) } else { patch.to_string() };
    send(client, Request::patch(path).header("content-type", style), body).await
}

/// An object that is gone already is no error.
pub fn delete(cluster: &Cluster, path: &str) -> Result<()> {
    let request = Request::delete(format!("{path}?propagationPolicy=Background"));
    unless_absent(cluster.runtime.block_on(send(&cluster.client, request, String::new()))).map(drop)
}

fn get_as(cluster: &Cluster, path: &str, accept: &str) -> Result<Value> {
    cluster.runtime.block_on(send(&cluster.client, Request::get(path).header("accept", accept), String::new()))
}

/// Turns a 404 into null.
fn unless_absent(reply: Result<Value>) -> Result<Value> {
    match reply {
        Err(error) if matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 404) => {
            Ok(Value::Null)
        }
        reply => reply,
    }
}

/// A kind, in one version.
pub struct Resource {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    is_namespaced: bool,
    is_stored: bool,
}

impl Resource {
    fn collection(&self, namespace: &str) -> String {
        let root = if self.api_version.contains('/') { "apis" } else { "api" };
        let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
        format!("/{root}/{}{scope}/{}", self.api_version, self.plural)
    }

    /// The identity of an object that goes to `namespace` unless it names another.
    pub fn id_of(&self, object: &Value, namespace: &str) -> ObjectId {
        let named = Some(object.text("/metadata/namespace")).filter(|named| !named.is_empty());
        let namespace = if self.is_namespaced { named.unwrap_or(namespace) } else { "" };
        ObjectId::new(group_of(&self.api_version), &self.kind, namespace, object.text("/metadata/name"))
    }

    pub fn path_of(&self, id: &ObjectId) -> String {
        format!("{}/{}", self.collection(&id.namespace), id.name)
    }
}

/// An object of the cluster, with only its metadata.
pub struct Listed {
    pub path: String,
    pub object: Value,
}

pub type Listing = BTreeMap<ObjectId, Listed>;

/// What the cluster serves, with the preferred version of each group first.
pub struct Discovery(pub Vec<Resource>);

impl Discovery {
    pub fn of(cluster: &Cluster) -> Result<Self> {
        let lists = [get_as(cluster, "/api", DISCOVERY)?, get_as(cluster, "/apis", DISCOVERY)?];
        let mut resources = Vec::new();
        for group in lists.iter().flat_map(|list| list.items("/items")) {
            for version in group.items("/versions") {
                resources.extend(version.items("/resources").iter().map(|resource| Resource {
                    api_version: bundle_model::path::join(group.text("/metadata/name"), version.text("/version")),
                    kind: resource.text("/responseKind/kind").into(),
                    plural: resource.text("/resource").into(),
                    is_namespaced: resource["scope"] == "Namespaced",
                    is_stored: ["list", "delete"].iter().all(|verb| resource.items("/verbs").contains(&(*verb).into())),
                }));
            }
        }
        Ok(Self(resources))
    }

    pub fn resource_of(&self, object: &Value) -> Result<&Resource> {
        let (api_version, kind) = (object.text("/apiVersion"), object.text("/kind"));
        let found = self.0.iter().find(|resource| resource.api_version == api_version && resource.kind == kind);
        found.with_context(|| format!("{kind} is not served in {api_version}"))
    }

    /// Every object that matches a label selector, except Events.
    pub fn objects(&self, cluster: &Cluster, selector: &str) -> Result<Listing> {
        let mut kinds = BTreeMap::new();
        for resource in self.0.iter().filter(|resource| resource.is_stored && resource.kind != "Event") {
            kinds.entry((group_of(&resource.api_version), &resource.kind)).or_insert(resource);
        }
        let mut listing = Listing::new();
        for resource in kinds.into_values() {
            let path = format!("{}?labelSelector={selector}", resource.collection(""));
            for object in unless_absent(get_as(cluster, &path, METADATA)).context(path)?.items("/items") {
                let id = resource.id_of(object, "");
                listing.insert(id.clone(), Listed { path: resource.path_of(&id), object: object.clone() });
            }
        }
        Ok(listing)
    }
}
