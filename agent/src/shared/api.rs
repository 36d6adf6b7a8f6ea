//! Requests to the API server. Each has a deadline and counts against one bound, and none that
//! writes starts unless this agent leads.

use std::{fmt, sync::Arc, time::Duration};

use bundle_model::{
    deploy::{Cause, Rejection},
    object::{Lookup, qualified_name},
};
use http::{Method, header::CONTENT_TYPE};
use kube::{
    Api, Client, Config, Resource,
    api::{ApiResource, DynamicObject, ObjectList},
    client::ClientBuilder,
    core::Status,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tower::layer::layer_fn;

use super::{leader::Leadership, metrics::Counted};

/// Longer than the 30 s that an admission webhook may take, so that its own error is the one reported.
const DEADLINE: Duration = Duration::from_secs(45);
const MAX_IN_FLIGHT: usize = 32;
/// The field manager of the agent's own records, as opposed to the objects that it deploys.
pub const BOOKKEEPER: &str = "ballast-agent";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{}", .0.message)]
    Refused(Box<Status>),
    #[error("cannot reach the API server: {0}")]
    Transport(String),
    #[error("the API server did not answer in time")]
    Timeout,
    /// Without serde's message, which may quote a Secret.
    #[error("the API server's reply is not of the expected shape")]
    Unreadable,
    #[error("this agent no longer holds the lease")]
    NotLeader,
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused(status),
            kube::Error::SerdeError(_) => Self::Unreadable,
            other => Self::Transport(super::root_cause(&other)),
        }
    }
}

impl From<serde_json::Error> for ApiError {
    fn from(_: serde_json::Error) -> Self {
        Self::Unreadable
    }
}

impl ApiError {
    pub fn code(&self) -> Option<u16> {
        if let Self::Refused(status) = self { Some(status.code) } else { None }
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// Conflict or AlreadyExists: what we knew was out of date, so read and plan again.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// Whether the user lacks a right, as opposed to admission refusing the object.
    pub fn is_unauthorized(&self) -> bool {
        matches!(self, Self::Refused(status) if status.code == 403 && status.message.contains("\" cannot "))
    }

    /// Whether the server objects to the request itself, as opposed to being unable to say.
    pub fn is_refusal(&self) -> bool {
        // An apply with an unknown field, or one of the wrong type, is answered with a 500.
        matches!(self.code(), Some(400 | 403 | 404 | 422))
            || matches!(self, Self::Refused(status) if status.message.starts_with("failed to create typed patch object"))
    }

    /// The fields at fault, if the object was refused as invalid.
    pub fn rejection(&self) -> Option<Rejection> {
        let Self::Refused(status) = self else { return None };
        let causes = status.details.iter().flat_map(|details| &details.causes).filter(|cause| !cause.field.is_empty());
        let causes: Vec<Cause> = causes
            .map(|cause| Cause {
                field: cause.field.clone(),
                reason: cause.reason.clone(),
                message: cause.message.clone(),
            })
            .collect();
        (status.code == 422 && !causes.is_empty()).then_some(Rejection(causes))
    }
}

/// Turns "not found" into `None`.
pub fn found<T>(result: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}

/// Names an object of a known kind. The namespace is empty for a cluster-scoped one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub fn of(object: &impl Resource) -> Self {
        let meta = object.meta();
        Self::new(meta.namespace.clone().unwrap_or_default(), meta.name.clone().unwrap_or_default())
    }

    pub fn of_json(object: &Value) -> Self {
        Self::new(object.text("/metadata/namespace"), object.text("/metadata/name"))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&qualified_name(&self.namespace, &self.name))
    }
}

/// A connection to one cluster.
#[derive(Clone)]
pub struct Kube {
    pub client: Client,
    in_flight: Arc<Semaphore>,
    leadership: Option<Leadership>,
    deadline: Duration,
    /// The user whose rights its requests have, if not the agent's own.
    impersonated: Option<Arc<str>>,
}

impl Kube {
    /// The client repeats a request that was answered 429, 503 or 504, until the deadline.
    pub fn for_leader(config: Config, leadership: Leadership) -> Result<Self, kube::Error> {
        Self::new(config, Some(leadership), DEADLINE)
    }

    pub fn for_command(config: Config) -> Result<Self, kube::Error> {
        Self::new(config, None, DEADLINE)
    }

    /// For webhooks, and for the lease, which must neither queue behind deployments nor outwait its own term.
    pub fn direct(mut config: Config) -> Result<Self, kube::Error> {
        config.default_retry = false;
        Self::new(config, None, Duration::from_secs(5))
    }

    fn new(mut config: Config, leadership: Option<Leadership>, deadline: Duration) -> Result<Self, kube::Error> {
        let user_agent = http::HeaderValue::from_static(concat!("ballast/", env!("CARGO_PKG_VERSION")));
        config.headers.push((http::header::USER_AGENT, user_agent));
        Ok(Self {
            client: ClientBuilder::try_from(config)?.with_layer(&layer_fn(Counted)).build(),
            in_flight: Arc::new(Semaphore::new(MAX_IN_FLIGHT)),
            leadership,
            deadline,
            impersonated: None,
        })
    }

    /// The same connection with another user's rights. Watches do not go through this, and keep the agent's.
    pub fn acting_as(&self, user: Option<String>) -> Self {
        Self { impersonated: user.map(Into::into), ..self.clone() }
    }

    /// A connection that writes under the same lease.
    pub fn to_another_cluster(&self, config: Config) -> Result<Self, kube::Error> {
        Self::new(config, self.leadership.clone(), self.deadline)
    }

    pub fn request(&self, method: Method, path: &str) -> http::request::Builder {
        let request = http::Request::builder().method(method).uri(path);
        self.impersonated.iter().fold(request, |request, user| request.header("impersonate-user", &**user))
    }

    pub fn endpoint<K: Resource<DynamicType = ()>>(&self) -> Endpoint {
        Endpoint { kube: self.clone(), resource: ApiResource::erase::<K>(&()) }
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ApiError> {
        Ok(serde_json::from_str(&self.send(Method::GET, path, JSON, Vec::new()).await?)?)
    }

    async fn send(&self, method: Method, path: &str, content_type: &str, body: Vec<u8>) -> Result<String, ApiError> {
        let _permit = self.in_flight.acquire().await;
        if method != Method::GET && self.leadership.as_ref().is_some_and(|leadership| !leadership.is_held()) {
            return Err(ApiError::NotLeader);
        }
        let request = self.request(method, path).header(CONTENT_TYPE, content_type).body(body);
        let reply = self.client.request_text(request.map_err(kube::Error::HttpError)?);
        Ok(tokio::time::timeout(self.deadline, reply).await.map_err(|_| ApiError::Timeout)??)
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

const JSON: &str = "application/json";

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

    /// Removes a pod, if its disruption budget allows.
    pub async fn evict(&self, pod: &Key) -> Result<(), ApiError> {
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name, "namespace": pod.namespace}});
        found(
            self.kube
                .send(Method::POST, &format!("{}/eviction", self.path(pod)), JSON, eviction.to_string().into())
                .await,
        )
        .map(drop)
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
        found(self.kube.send(Method::DELETE, &self.path(key), JSON, options.to_string().into()).await).map(drop)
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
        to_json(serde_json::from_str(&self.kube.send(method, path, content_type, json.into()).await?)?)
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
