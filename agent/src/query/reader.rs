//! Reads pods, Events and their owners with the caller's rights. Each read is bounded, and is made once however many
//! ask for it.

use std::{collections::BTreeMap, sync::Arc};

use bundle_model::{
    api::{BundleDeployment, ResourceRef, keys},
    explain::{Gap, Lineage, Link, logs::pod_namespaces},
    object::{Lookup, ObjectId},
    render::Scope,
};
use k8s_openapi::api::{batch::v1::Job, core::v1::Pod};
use kube::{
    Resource, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams},
};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::{
    controllers::deploy::Discovery,
    runtime::client::{ApiError, Key, Kube},
};

const PAGE: u32 = 500;
/// How many objects one list holds.
const MAX_LISTED: usize = 5000;
/// How many owners above a pod are followed.
const MAX_DEPTH: usize = 8;
/// How many answers of one sort are remembered. Past that, all are forgotten.
const MAX_REMEMBERED: usize = 10_000;
/// In how many namespaces one bundle's pods or hooks are looked for.
pub(super) const MAX_NAMESPACES: usize = 50;

/// Remembers the answer for each key. Callers that ask at the same time share one request.
struct Memo<K, V>(Mutex<BTreeMap<K, Arc<OnceCell<V>>>>);

impl<K: Ord, V: Clone> Memo<K, V> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    async fn get(&self, key: K, ask: impl Future<Output = V>) -> V {
        let cell = {
            let mut cells = self.0.lock();
            if cells.len() >= MAX_REMEMBERED {
                cells.clear();
            }
            cells.entry(key).or_default().clone()
        };
        cell.get_or_init(|| ask).await.clone()
    }

    fn forget(&self, key: &K) {
        self.0.lock().remove(key);
    }
}

/// The objects of a list, and why they may not be all.
#[derive(Default)]
pub(super) struct Listing {
    pub items: Vec<Value>,
    pub gap: Option<Gap>,
}

/// The owners above an object, nearest first.
#[derive(Default)]
pub(super) struct Owners {
    pub uids: Vec<String>,
    /// Of those that could be read. Only the last may be absent.
    pub lineages: Vec<Lineage>,
    /// Why the last could not be read.
    pub gap: Option<Gap>,
}

impl Owners {
    pub fn includes(&self, object: &Value) -> bool {
        self.uids.iter().any(|uid| uid == object.text("/metadata/uid"))
    }
}

pub struct Reader {
    pub kube: Kube,
    pub discovery: Discovery,
    lists: Memo<String, Arc<Listing>>,
    owners: Memo<Link, Result<Option<Lineage>, Gap>>,
}

impl Reader {
    pub fn new(kube: &Kube) -> Self {
        Self { kube: kube.clone(), discovery: Discovery::new(kube.clone()), lists: Memo::new(), owners: Memo::new() }
    }

    /// Reads an object of any kind. Its namespace is disregarded if the kind has none.
    pub async fn get(&self, object: &ResourceRef) -> Result<Option<Value>, Gap> {
        let kind = ObjectId::from(object).kind_in(&object.api_version);
        let unknown = |error: &dyn ToString| Gap::Unreadable { what: object.title(), cause: error.to_string() };
        let found = self.discovery.find_any_version(&kind).await.map_err(|error| unknown(&error))?;
        let Some((endpoint, scope)) = found else { return Ok(None) };
        let namespace = if scope == Scope::Namespaced { object.namespace.as_str() } else { "" };
        endpoint.get(&Key::new(namespace, &object.name)).await.map_err(|error| gap(&endpoint.resource.plural, &error))
    }

    /// Lists a kind by labels and fields, either of which may be empty. An empty namespace means all.
    pub(super) async fn list<K: Resource<DynamicType = ()>>(
        &self,
        namespace: &str,
        labels: &str,
        fields: &str,
    ) -> Arc<Listing> {
        let resource = ApiResource::erase::<K>(&());
        let path = DynamicObject::url_path(&resource, Some(namespace).filter(|name| !name.is_empty()));
        let read = async {
            let (mut items, params) = (Vec::new(), ListParams::default().labels(labels).fields(fields).limit(PAGE));
            let gap = match self.read_pages(&path, params, &mut items).await {
                Ok(is_whole) => (!is_whole).then(|| Gap::TooMany(resource.plural.clone())),
                Err(error) => Some(gap(&resource.plural, &error)),
            };
            // The items of a list of a built-in kind do not say what they are.
            for item in items.iter_mut().filter(|item| item.is_object()) {
                (item["apiVersion"], item["kind"]) =
                    (resource.api_version.clone().into(), resource.kind.clone().into());
            }
            Arc::new(Listing { items, gap })
        };
        self.lists.get(format!("{path} {labels} {fields}"), read).await
    }

    /// Returns whether that was all.
    async fn read_pages(&self, path: &str, mut params: ListParams, items: &mut Vec<Value>) -> Result<bool, ApiError> {
        for _ in 0..MAX_LISTED / PAGE as usize {
            let request = kube::core::Request::new(path).list(&params)?;
            let page: Value = self.kube.get(&request.uri().to_string()).await?;
            items.extend_from_slice(page.items("/items"));
            match page.text("/metadata/continue") {
                "" => return Ok(true),
                token => params.continue_token = Some(token.into()),
            }
        }
        Ok(false)
    }

    /// The Jobs and Pods that a bundle has deployed itself, among which are its hooks. A caller who may not list them
    /// everywhere gets those of the bundle's own namespaces.
    pub(super) async fn jobs_and_pods_of(&self, deployment: &BundleDeployment) -> Listing {
        let labels = format!("{}={}", keys::OWNER, deployment.name_any());
        let within = async |namespace: &str| {
            <[_; 2]>::from(tokio::join!(
                self.list::<Job>(namespace, &labels, ""),
                self.list::<Pod>(namespace, &labels, "")
            ))
        };
        let mut lists = within("").await.to_vec();
        if lists.iter().any(|list| matches!(list.gap, Some(Gap::Forbidden(_)))) {
            lists.clear();
            for namespace in pod_namespaces(deployment).keys().take(MAX_NAMESPACES) {
                lists.extend(within(namespace).await);
            }
        }
        let items = lists.iter().flat_map(|list| list.items.iter().cloned()).collect();
        Listing { items, gap: lists.iter().find_map(|list| list.gap.clone()) }
    }

    /// What owns an object, nearest first. Each owner is read only once, since ownership seldom changes.
    pub async fn owners_above(&self, first: Option<Link>) -> Vec<ResourceRef> {
        let further = self.owners(first.clone()).await.lineages.into_iter().filter_map(|it| it.owner);
        first.into_iter().chain(further).map(|link| link.object).collect()
    }

    /// Follows owner references upwards from `first`, up to an object that a bundle has deployed.
    pub(super) async fn owners(&self, first: Option<Link>) -> Owners {
        let (mut owners, mut next) = (Owners::default(), first);
        while let Some(link) = next.take().filter(|_| owners.uids.len() < MAX_DEPTH) {
            owners.uids.push(link.uid.clone());
            let read = async {
                let object = self.get(&link.object).await?.filter(|it| it.text("/metadata/uid") == link.uid);
                Ok(object.as_ref().map(Lineage::of))
            };
            match self.owners.get(link.clone(), read).await {
                Ok(lineage) => {
                    next = lineage.as_ref().filter(|it| it.bundle.is_none()).and_then(|it| it.owner.clone());
                    owners.lineages.extend(lineage);
                }
                Err(gap) => {
                    // A fault may pass, unlike a missing right.
                    if !matches!(gap, Gap::Forbidden(_)) {
                        self.owners.forget(&link);
                    }
                    owners.gap = Some(gap);
                }
            }
        }
        owners
    }
}

pub fn gap(what: &str, error: &ApiError) -> Gap {
    if error.is_unauthorized() {
        Gap::Forbidden(what.into())
    } else {
        Gap::Unreadable { what: what.into(), cause: error.to_string() }
    }
}
