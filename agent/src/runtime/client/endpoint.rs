//! The verbs of one kind.

use std::{ops::ControlFlow, time::Duration};

use bundle_model::object::Lookup;
use kube::{
    Api, Resource,
    api::{
        ApiResource, DeleteParams, DynamicObject, GetParams, GroupVersionKind, ListParams, ObjectList, Patch,
        PatchParams, PostParams, Preconditions,
    },
};
use serde_json::{Value, json};

use super::{
    connection::{Kube, Request},
    error::{ApiError, found},
    key::Key,
};

/// The field manager of the agent's own records, as opposed to the objects that it deploys.
pub const BOOKKEEPER: &str = "ballast-agent";
const PAGE: u32 = 250;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Real,
    DryRun,
}

#[derive(Clone, Copy)]
enum Verb {
    Create,
    Replace,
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

    /// For a kind that is known only by name. Its plural is guessed.
    pub fn endpoint_named(&self, api_version: &str, kind: &str) -> Endpoint {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        Endpoint { kube: self.clone(), resource: ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind)) }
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

/// The status of a TokenRequest. The server may have cut the lifetime that was asked for.
pub type IssuedToken = k8s_openapi::api::authentication::v1::TokenRequestStatus;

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
        // The builder refuses a name that no object can have.
        let Ok(request) = self.within(&key.namespace).get(&key.name, &GetParams::default()) else { return Ok(None) };
        found(self.object(request).await)
    }

    /// Like [`Self::get`], but an object that is being deleted counts as absent.
    pub async fn get_undeleted(&self, key: &Key) -> Result<Option<Value>, ApiError> {
        Ok(self.get(key).await?.filter(|object| object.text("/metadata/deletionTimestamp").is_empty()))
    }

    pub async fn list(&self, namespace: &str, label_selector: &str) -> Result<Vec<Value>, ApiError> {
        let request = self.within(namespace).list(&ListParams::default().labels(label_selector))?;
        self.kube.json::<ObjectList<DynamicObject>>(request).await?.items.into_iter().map(to_json).collect()
    }

    /// Shows `visit` every object, reading a page at a time. A kind that is not served has none.
    pub async fn for_each(&self, namespace: &str, mut visit: impl FnMut(Value)) -> Result<(), ApiError> {
        let visit_all = |object| {
            visit(object);
            ControlFlow::Continue(())
        };
        self.for_each_selected(namespace, "", visit_all).await
    }

    /// The same for the objects that a selector chooses, until `visit` has had enough.
    pub async fn for_each_selected(
        &self,
        namespace: &str,
        label_selector: &str,
        mut visit: impl FnMut(Value) -> ControlFlow<()>,
    ) -> Result<(), ApiError> {
        let mut params = ListParams::default().limit(PAGE);
        params.label_selector = (!label_selector.is_empty()).then(|| label_selector.into());
        loop {
            let page = self.kube.json::<ObjectList<DynamicObject>>(self.within(namespace).list(&params)?).await;
            let Some(page) = found(page)? else { return Ok(()) };
            for object in page.items {
                if visit(to_json(object)?).is_break() {
                    return Ok(());
                }
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
    }

    /// Whether this user may use a verb, such as `watch`, or `patch/status` for a subresource. An empty part of the key means all.
    pub async fn may(&self, verb: &str, key: &Key) -> Result<bool, ApiError> {
        let ((verb, subresource), ApiResource { group, plural, .. }) =
            (verb.split_once('/').unwrap_or((verb, "")), &self.resource);
        let attributes = json!({"verb": verb, "group": group, "resource": plural, "subresource": subresource, "namespace": key.namespace, "name": key.name});
        let reviews = self.kube.endpoint_named("authorization.k8s.io/v1", "SelfSubjectAccessReview");
        Ok(
            reviews.create(&json!({"metadata": {}, "spec": {"resourceAttributes": attributes}})).await?["status"]["allowed"]
                == true,
        )
    }

    /// Asks whether a create would succeed. A field that the kind does not have is an error.
    pub async fn try_create(&self, object: &Value) -> Result<(), ApiError> {
        self.object(strict(self.whole(Verb::Create, object, BOOKKEEPER, Effect::DryRun)?)?).await.map(drop)
    }

    /// Asks whether a replace would succeed.
    pub async fn try_replace(&self, object: &Value) -> Result<Value, ApiError> {
        self.put(Verb::Replace, object, BOOKKEEPER, Effect::DryRun).await
    }

    /// Removes a pod. A disruption budget that forbids it answers 429.
    pub async fn evict(&self, pod: &Key) -> Result<(), ApiError> {
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name, "namespace": pod.namespace}});
        let request = self.create_subresource(pod, "eviction", &eviction)?;
        found(self.kube.without_retries().send(request).await).map(drop)
    }

    pub async fn create(&self, object: &Value) -> Result<Value, ApiError> {
        self.put(Verb::Create, object, BOOKKEEPER, Effect::Real).await
    }

    pub async fn replace(&self, object: &Value, manager: &str) -> Result<Value, ApiError> {
        self.put(Verb::Replace, object, manager, Effect::Real).await
    }

    /// Replaces an object if it has a `resourceVersion`, and otherwise creates it.
    pub async fn write_whole(&self, object: &Value, manager: &str, effect: Effect) -> Result<Value, ApiError> {
        let verb = if object.text("/metadata/resourceVersion").is_empty() { Verb::Create } else { Verb::Replace };
        self.put(verb, object, manager, effect).await
    }

    pub async fn replace_status(&self, object: &Value) -> Result<Value, ApiError> {
        let (Key { namespace, name }, params) = (Key::of_json(object), managed_by(BOOKKEEPER));
        self.object(self.within(&namespace).replace_subresource("status", &name, &params, body(object))?).await
    }

    /// A JSON merge patch of the metadata alone, conditional on a version.
    pub async fn patch_metadata(&self, key: &Key, version: &str, mut metadata: Value) -> Result<Value, ApiError> {
        bundle_model::object::set(&mut metadata, &["resourceVersion"], version);
        self.merge_patch(key, &json!({"metadata": metadata})).await
    }

    pub async fn merge_patch(&self, key: &Key, patch: &Value) -> Result<Value, ApiError> {
        let params = PatchParams::apply(BOOKKEEPER);
        self.object(self.within(&key.namespace).patch(&key.name, &params, &Patch::Merge(patch))?).await
    }

    /// Sets one annotation, on no condition.
    pub async fn annotate(&self, key: &Key, annotation: &str, value: &str) -> Result<(), ApiError> {
        self.merge_patch(key, &json!({"metadata": {"annotations": {annotation: value}}})).await.map(drop)
    }

    /// A new token of a ServiceAccount. The server may shorten its life.
    pub async fn request_token(&self, account: &Key, lifetime: Duration) -> Result<IssuedToken, ApiError> {
        let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {"expirationSeconds": lifetime.as_secs()}});
        let mut reply = self.object(self.create_subresource(account, "token", &request)?).await?;
        Ok(serde_json::from_value(reply["status"].take())?)
    }

    /// A JSON merge patch of the status, on no condition.
    pub async fn patch_status(&self, key: &Key, status: Value) -> Result<Value, ApiError> {
        let (params, patch) = (PatchParams::apply(BOOKKEEPER), Patch::Merge(json!({"status": status})));
        self.object(self.within(&key.namespace).patch_subresource("status", &key.name, &params, &patch)?).await
    }

    /// A forced server-side apply.
    pub async fn apply(&self, object: &Value, manager: &str, effect: Effect) -> Result<Value, ApiError> {
        let Key { namespace, name } = Key::of_json(object);
        let params = PatchParams { dry_run: effect == Effect::DryRun, ..PatchParams::apply(manager).force() };
        // The server reads this body as YAML, for which the builder's JSON is not always valid.
        self.object(self.within(&namespace).patch(&name, &params, &Patch::Apply(()))?.map(|_| body(object))).await
    }

    /// Deletes the object with this UID, and at this version if one is given. That it is gone already is no error.
    pub async fn delete(&self, key: &Key, uid: &str, version: Option<&str>) -> Result<(), ApiError> {
        let preconditions = Preconditions { uid: Some(uid.into()), resource_version: version.map(Into::into) };
        // Background is not the default for a Job, whose pods would be left behind.
        let params = DeleteParams::background().preconditions(preconditions);
        let Ok(request) = self.within(&key.namespace).delete(&key.name, &params) else { return Ok(()) };
        found(self.kube.send(request).await).map(drop)
    }

    /// Deletes whichever object has this name.
    pub async fn delete_if_present(&self, key: &Key) -> Result<(), ApiError> {
        let Some(object) = self.get_undeleted(key).await? else { return Ok(()) };
        self.delete(key, object.text("/metadata/uid"), None).await
    }

    /// Builds the requests for a namespace, or for all if it is empty. Names are escaped.
    fn within(&self, namespace: &str) -> kube::core::Request {
        let namespace = Some(namespace).filter(|name| !name.is_empty());
        kube::core::Request::new(DynamicObject::url_path(&self.resource, namespace))
    }

    fn create_subresource(&self, key: &Key, subresource: &str, object: &Value) -> Result<Request, ApiError> {
        let params = PostParams::default();
        Ok(self.within(&key.namespace).create_subresource(subresource, &key.name, &params, body(object))?)
    }

    /// Writes a whole object. Our own kinds are validated strictly, since CRDs older than the agent would drop a
    /// field in silence, such as the one that names a chart's values.
    async fn put(&self, verb: Verb, object: &Value, manager: &str, effect: Effect) -> Result<Value, ApiError> {
        let request = self.whole(verb, object, manager, effect)?;
        self.object(if self.resource.group == "fleet.cattle.io" { strict(request)? } else { request }).await
    }

    /// Builds the request that writes a whole object.
    fn whole(&self, verb: Verb, object: &Value, manager: &str, effect: Effect) -> Result<Request, ApiError> {
        let Key { namespace, name } = Key::of_json(object);
        let params = PostParams { dry_run: effect == Effect::DryRun, ..managed_by(manager) };
        Ok(match verb {
            Verb::Create => self.within(&namespace).create(&params, body(object)),
            Verb::Replace => self.within(&namespace).replace(&name, &params, body(object)),
        }?)
    }

    async fn object(&self, request: Request) -> Result<Value, ApiError> {
        to_json(self.kube.json(request).await?)
    }
}

fn managed_by(manager: &str) -> PostParams {
    PostParams { dry_run: false, field_manager: Some(manager.into()) }
}

fn body(object: &Value) -> Vec<u8> {
    bundle_model::yaml::to_yaml_safe_json(object).into()
}

/// Makes an unknown field an error. `PostParams` has no such option.
fn strict(mut request: Request) -> Result<Request, ApiError> {
    let uri = format!("{}&fieldValidation=Strict", request.uri()).parse::<http::Uri>();
    *request.uri_mut() = uri.map_err(|error| kube::Error::HttpError(error.into()))?;
    Ok(request)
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

#[cfg(test)]
mod tests {
    use axum::Router;
    use k8s_openapi::api::core::v1::Secret;
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_name_cannot_change_the_path_or_the_query() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let config = kube::Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
        let echo = async |uri: http::Uri| json!({"metadata": {}, "asked": uri.to_string()}).to_string();
        tokio::spawn(axum::serve(listener, Router::new().fallback(echo)).into_future());
        let secrets = Kube::for_command(config).unwrap().endpoint::<Secret>();

        let found = secrets.get(&Key::new("a/b?c", "d?e#f g")).await.unwrap().unwrap();
        assert_eq!(found["asked"], "/api/v1/namespaces/a%2Fb%3Fc/secrets/d%3Fe%23f%20g");
        for name in ["", "..", "a/status", "a%2Fstatus"] {
            assert_eq!(secrets.get(&Key::new("a", name)).await.unwrap(), None);
            let refusal = secrets.apply(&json!({"metadata": {"name": name}}), "test", Effect::Real).await.unwrap_err();
            assert!(refusal.is_refusal(), "{refusal}");
        }
    }
}
