//! The marks that a Rollout leaves on what it steers.
//!
//! Such an object carries the label [`STEERED`], which watches select on, and one annotation for each Rollout that
//! steers it. The deployer goes by those marks alone.

use kube_core::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::router::{Route, Subsets};
use crate::{
    api::{HeaderRoute, Rollout, is_zero},
    object::{Lookup, set},
};

pub const STEERED: &str = "ballast.dev/steered";
/// An annotation's key is this and the Rollout's name. Its namespace and a dot go in front, if that is another.
const STEERED_BY: &str = "rollout.ballast.dev/";

/// What a Rollout owns of an object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Mark {
    /// The hash in a Service's selector.
    Selector,
    /// Nothing. The Rollout makes a route from it.
    Source,
    /// The hashes in a DestinationRule's subsets.
    Subsets(Subsets),
    /// The weights of a route, and these header routes.
    #[serde(untagged)]
    Route {
        #[serde(flatten)]
        route: Box<Route>,
        #[serde(default, skip_serializing_if = "is_zero")]
        headers: Vec<HeaderRoute>,
    },
}

/// The Rollout that left a mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Steerer<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
}

impl Mark {
    /// A mark with no fields is stored as a bare word, and any other as JSON.
    fn parse(text: &str) -> Option<Self> {
        serde_json::from_value(serde_json::from_str(text).unwrap_or_else(|_| json!(text))).ok()
    }

    pub fn all(object: &Value) -> impl Iterator<Item = (Steerer<'_>, Self)> {
        let annotations = object["metadata"]["annotations"].as_object().into_iter().flatten();
        annotations.filter_map(|(key, mark)| {
            let (prefix, name) = key.split_once(STEERED_BY)?;
            let namespace =
                if prefix.is_empty() { object.text("/metadata/namespace") } else { prefix.strip_suffix('.')? };
            Some((Steerer { namespace, name }, Self::parse(mark.as_str()?)?))
        })
    }

    pub fn of(object: &Value, rollout: &Rollout) -> Option<Self> {
        Self::parse(object.annotation(&key(object, rollout))?)
    }

    pub(super) fn leave(&self, object: &mut Value, rollout: &Rollout) {
        let (key, json) = (key(object, rollout), json!(self));
        set(object, &["metadata", "labels", STEERED], "true");
        if Self::of(object, rollout).as_ref() != Some(self) {
            set(object, &["metadata", "annotations", &key], json.as_str().map_or_else(|| json.to_string(), Into::into));
        }
    }

    pub(super) fn take(object: &mut Value, rollout: &Rollout) -> Option<Self> {
        let (key, mark) = (key(object, rollout), Self::of(object, rollout));
        object.remove("/metadata/annotations", &key);
        if Self::all(object).next().is_none() {
            object.remove("/metadata/labels", STEERED);
        }
        mark
    }
}

fn key(object: &Value, rollout: &Rollout) -> String {
    let other = rollout.namespace().filter(|own| !["", own].contains(&object.text("/metadata/namespace")));
    format!("{}{STEERED_BY}{}", other.map(|namespace| namespace + ".").unwrap_or_default(), rollout.name_any())
}
