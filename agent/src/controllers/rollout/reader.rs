//! Where the objects that a Rollout is planned from are read.

use std::{collections::BTreeMap, ops::ControlFlow};

use bundle_model::object::Lookup;
use itertools::Itertools;
use serde_json::Value;
use tokio::sync::Mutex;

use crate::runtime::client::{ApiError, Endpoint, Key};

/// The most that is kept of one kind, as JSON.
const MAX_LIST_BYTES: usize = 32 << 20;

pub enum Reader {
    Server,
    /// Lists each kind once, in all namespaces. The lists are of different moments, so nothing may be written on their
    /// strength. What they lack is read from the server.
    Lists(Mutex<BTreeMap<String, Option<List>>>),
}

/// Objects by namespace, and by name or by the value of a label. They stay JSON text, which is smaller than a parsed value.
pub struct List(BTreeMap<Key, Vec<String>>);

impl Reader {
    pub fn of_lists() -> Self {
        Self::Lists(Mutex::default())
    }

    /// `usual_label` is one that the object most likely has, or empty.
    pub async fn get(&self, endpoint: &Endpoint, key: &Key, usual_label: &str) -> Result<Option<Value>, ApiError> {
        match self
            .listed(endpoint, usual_label, Key::of_json, std::slice::from_ref(key))
            .await?
            .and_then(|mut it| it.pop())
        {
            Some(object) => Ok(Some(object)),
            None => endpoint.get(key).await,
        }
    }

    /// The objects of a namespace that have one of these values for a label.
    pub async fn labelled(
        &self,
        endpoint: &Endpoint,
        namespace: &str,
        label: &str,
        values: &[&str],
    ) -> Result<Vec<Value>, ApiError> {
        let key_of = |it: &Value| Key::new(it.text("/metadata/namespace"), it.label(label).unwrap_or_default());
        let keys = values.iter().map(|value| Key::new(namespace, *value)).collect_vec();
        match (self.listed(endpoint, label, key_of, &keys).await?, values) {
            (Some(objects), _) => Ok(objects),
            (None, [value]) => endpoint.list(namespace, &format!("{label}={value}")).await,
            (None, _) => endpoint.list(namespace, &format!("{label} in ({})", values.join(","))).await,
        }
    }

    /// `None` if there is no list to go by. Each kind must always be asked for with the same `label` and `key_of`.
    async fn listed(
        &self,
        endpoint: &Endpoint,
        label: &str,
        key_of: impl Fn(&Value) -> Key,
        keys: &[Key],
    ) -> Result<Option<Vec<Value>>, ApiError> {
        let Self::Lists(lists) = self else { return Ok(None) };
        let name = format!("{}.{}?{label}", endpoint.resource.plural, endpoint.resource.group);
        let mut lists = lists.lock().await;
        if !lists.contains_key(&name) {
            lists.insert(name.clone(), List::read(endpoint, label, key_of).await);
        }
        let Some(List(list)) = &lists[&name] else { return Ok(None) };
        let found = keys.iter().filter_map(|key| list.get(key)).flatten();
        Ok(Some(found.map(|json| serde_json::from_str(json)).try_collect()?))
    }
}

impl List {
    /// `None` if it cannot be read, or is too large.
    async fn read(endpoint: &Endpoint, label: &str, key_of: impl Fn(&Value) -> Key) -> Option<Self> {
        let (mut objects, mut bytes) = (BTreeMap::<Key, Vec<String>>::new(), 0);
        let keep = |object: Value| {
            let json = object.to_string();
            bytes += json.len();
            objects.entry(key_of(&object)).or_default().push(json);
            if bytes <= MAX_LIST_BYTES { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        endpoint.for_each_selected("", label, keep).await.ok()?;
        (bytes <= MAX_LIST_BYTES).then_some(Self(objects))
    }
}
