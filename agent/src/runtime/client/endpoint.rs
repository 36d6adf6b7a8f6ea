//! The verbs of one kind.

use std::time::Duration;

use bundle_model::object::Lookup;
use http::Method;
use kube::{
    Api, Resource,
    api::{ApiResource, DynamicObject, ObjectList},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::{
    connection::{JSON, Kube},
    error::{ApiError, found},
    key::Key,
};

/// The field manager of the agent's own records, as opposed to the objects that it deploys.
pub const BOOKKEEPER: &str = "ballast-agent";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
const PAGE: usize = 250;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Real,
    DryRun,
}

/// The objects of one kind, as JSON. A write whose body has a `resourceVersion` is conditional on it.
#[derive(Clone)]
pub struct Endpoint {
    pub kube: Kube,
    pub resource: ApiResource,
}

impl Kube {
    pub fn endpoint<K: Resource<DynamicType = ()>>(&self) -> Endpoint {
        Endpoint { kube: self.clone(), resource: ApiResource::erase::<K>(&()) }
    }

    /// Creates a namespace, unless it exists.
    pub async fn ensure_namespace(&self, name: &str) -> Result<(), ApiError> {
        let namespaces = self.endpoint::<k8s_openapi::api::core::v1::Namespace>();
        if namespaces.get(&Key::new("", name)).await?.is_some() {
            return Ok(());
        }
        match namespaces.create(&json!({"metadata": {"name": name}})).await {
            Err(error) if !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }
}

impl Endpoint {
    pub fn through(&self, kube: &Kube) -> Self {
        Self { kube: kube.clone(), resource: self.resource.clone() }
    }

    /// For watches, which have no deadline. `None` is every namespace.
    pub fn api<K>(&self, namespace: Option<&str>) -> Api<K>
    where
        K: Resource<DynamicType = ApiResource, Scope = kube::core::DynamicResourceScope>,
    {
        let client = self.kube.client.clone();
        match namespace {
            Some(namespace) => Api::namespaced_with(client, namespace, &self.resource),
            None => Api::all_with(client, &self.resource),
        }
    }

    pub async fn get(&self, key: &Key) -> Result<Option<Value>, ApiError> {
        found(self.kube.get(&self.path(key)).await)?.map(to_json).transpose()
    }

    pub async fn list(&self, namespace: &str, label_selector: &str) -> Result<Vec<Value>, ApiError> {
        let path =
            format!("{}?labelSelector={}", self.collection(namespace), utf8_percent_encode(label_selector, RESERVED));
        self.kube.get::<ObjectList<DynamicObject>>(&path).await?.items.into_iter().map(to_json).collect()
    }

    /// Shows `visit` every object, reading a page at a time. A kind that is not served has none.
    pub async fn for_each(&self, namespace: &str, mut visit: impl FnMut(Value)) -> Result<(), ApiError> {
        let mut token = String::new();
        loop {
            let resume = utf8_percent_encode(&token, RESERVED).to_string();
            let path = format!("{}?limit={PAGE}&continue={resume}", self.collection(namespace));
            let Some(page) = found(self.kube.get::<ObjectList<DynamicObject>>(&path).await)? else { return Ok(()) };
            for object in page.items {
                visit(to_json(object)?);
            }
            token = page.metadata.continue_.unwrap_or_default();
            if token.is_empty() {
                return Ok(());
            }
        }
    }

    /// Asks whether a create would succeed. A field that the kind does not have is an error.
    pub async fn try_create(&self, object: &Value) -> Result<(), ApiError> {
        let path = format!("{}?dryRun=All&fieldValidation=Strict", self.collection(object.text("/metadata/namespace")));
        self.write(Method::POST, &path, JSON, object).await.map(drop)
    }

    /// Asks whether a replace would succeed.
    pub async fn try_replace(&self, object: &Value) -> Result<(), ApiError> {
        self.write(Method::PUT, &format!("{}?dryRun=All", self.path(&Key::of_json(object))), JSON, object)
            .await
            .map(drop)
    }

    /// Removes a pod. A disruption budget that forbids it answers 429.
    pub async fn evict(&self, pod: &Key) -> Result<(), ApiError> {
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name, "namespace": pod.namespace}});
        let path = format!("{}/eviction", self.path(pod));
        found(self.kube.impatient().send(Method::POST, &path, JSON, eviction.to_string().as_bytes()).await).map(drop)
    }

    /// CRDs older than the agent would drop a field in silence, such as the one that names a chart's values.
    fn validation(&self) -> &'static str {
        if self.resource.group == "fleet.cattle.io" { "&fieldValidation=Strict" } else { "" }
    }

    pub async fn create(&self, object: &Value) -> Result<Value, ApiError> {
        let path = format!(
            "{}?fieldManager={BOOKKEEPER}{}",
            self.collection(object.text("/metadata/namespace")),
            self.validation()
        );
        self.write(Method::POST, &path, JSON, object).await
    }

    pub async fn replace(&self, object: &Value, manager: &str) -> Result<Value, ApiError> {
        let path = format!("{}?fieldManager={manager}{}", self.path(&Key::of_json(object)), self.validation());
        self.write(Method::PUT, &path, JSON, object).await
    }

    pub async fn replace_status(&self, object: &Value) -> Result<Value, ApiError> {
        let path = format!("{}/status?fieldManager={BOOKKEEPER}", self.path(&Key::of_json(object)));
        self.write(Method::PUT, &path, JSON, object).await
    }

    /// A JSON merge patch of the metadata alone, conditional on a version.
    pub async fn patch_metadata(&self, key: &Key, version: &str, mut metadata: Value) -> Result<Value, ApiError> {
        bundle_model::object::set(&mut metadata, &["resourceVersion"], version);
        self.merge_patch(key, &json!({"metadata": metadata})).await
    }

    pub async fn merge_patch(&self, key: &Key, patch: &Value) -> Result<Value, ApiError> {
        let path = format!("{}?fieldManager={BOOKKEEPER}", self.path(key));
        self.write(Method::PATCH, &path, "application/merge-patch+json", patch).await
    }

    /// A new token of a ServiceAccount. The server may shorten its life.
    pub async fn request_token(&self, account: &Key, lifetime: Duration) -> Result<String, ApiError> {
        let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {"expirationSeconds": lifetime.as_secs()}});
        Ok(self
            .write(Method::POST, &format!("{}/token", self.path(account)), JSON, &request)
            .await?
            .text("/status/token")
            .into())
    }

    /// A JSON merge patch of the status, on no condition.
    pub async fn patch_status(&self, key: &Key, status: Value) -> Result<Value, ApiError> {
        let path = format!("{}/status?fieldManager={BOOKKEEPER}", self.path(key));
        self.write(Method::PATCH, &path, "application/merge-patch+json", &json!({"status": status})).await
    }

    /// A forced server-side apply.
    pub async fn apply(&self, object: &Value, manager: &str, effect: Effect) -> Result<Value, ApiError> {
        let dry_run = if effect == Effect::DryRun { "&dryRun=All" } else { "" };
        let path = format!("{}?fieldManager={manager}&force=true{dry_run}", self.path(&Key::of_json(object)));
        self.write(Method::PATCH, &path, "application/apply-patch+yaml", object).await
    }

    /// Deletes the object with this UID, and at this version if one is given. That it is gone already is no error.
    pub async fn delete(&self, key: &Key, uid: &str, version: Option<&str>) -> Result<(), ApiError> {
        // Background is not the default for a Job, whose pods would be left behind.
        let options =
            json!({"propagationPolicy": "Background", "preconditions": {"uid": uid, "resourceVersion": version}});
        found(self.kube.send(Method::DELETE, &self.path(key), JSON, options.to_string().as_bytes()).await).map(drop)
    }

    /// Deletes whichever object has this name.
    pub async fn delete_if_present(&self, key: &Key) -> Result<(), ApiError> {
        match self.get(key).await? {
            Some(found) if found.text("/metadata/deletionTimestamp").is_empty() => {
                self.delete(key, found.text("/metadata/uid"), None).await
            }
            _ => Ok(()),
        }
    }

    async fn write(&self, method: Method, path: &str, content_type: &str, body: &Value) -> Result<Value, ApiError> {
        let json = bundle_model::yaml::to_yaml_safe_json(body);
        to_json(serde_json::from_slice(&self.kube.send(method, path, content_type, json.as_bytes()).await?)?)
    }

    fn collection(&self, namespace: &str) -> String {
        let namespace = utf8_percent_encode(namespace, RESERVED).to_string();
        DynamicObject::url_path(&self.resource, Some(namespace.as_str()).filter(|name| !name.is_empty()))
    }

    fn path(&self, key: &Key) -> String {
        format!("{}/{}", self.collection(&key.namespace), utf8_percent_encode(&key.name, RESERVED))
    }
}

/// Replies and watch events both pass through here, so that one object always gives the same JSON.
pub fn to_json(object: DynamicObject) -> Result<Value, ApiError> {
    let DynamicObject { types, metadata, data: mut json } = object;
    bundle_model::object::set(&mut json, &["metadata"], serde_json::to_value(metadata)?);
    if let Some(types) = types {
        (json["apiVersion"], json["kind"]) = (types.api_version.into(), types.kind.into());
    }
    Ok(json)
}
