//! The namespace and name of an object.

use bundle_model::{
    api::Source,
    object::{Lookup, qualified_name},
};
use kube::Resource;
use serde_json::Value;

/// Names an object of a known kind. The namespace is empty for a cluster-scoped one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[display("{}", qualified_name(namespace, name))]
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

    pub fn of_source(source: &dyn Source) -> Self {
        Self::new(source.namespace(), source.name())
    }

    pub fn of_json(object: &Value) -> Self {
        Self::new(object.text("/metadata/namespace"), object.text("/metadata/name"))
    }
}
