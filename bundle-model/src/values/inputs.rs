//! The ConfigMaps and Secrets that go into a render: `valuesFrom` and `downstreamResources`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, json};

use super::ValuesSecret;
use crate::{
    api::{HelmOptions, KeyRef, Options},
    digest::Digest,
    manifest::{Manifest, ManifestError},
    names,
    object::{Lookup, ObjectId, merge_maps, merged},
    yaml::YamlError,
};

/// Limited because each input needs a watch.
const MAX_INPUTS: usize = 32;

#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error("downstreamResources: the kind {0:?} is neither Secret nor ConfigMap")]
    Kind(String),
    #[error("helm.valuesFrom or downstreamResources names more than {MAX_INPUTS} objects")]
    TooMany,
    #[error("{0}: that is not a valid name")]
    Name(Input),
    #[error("{0} does not exist")]
    Missing(Input),
    #[error("{input} has no key {key:?}")]
    NoKey { input: Input, key: String },
    #[error("{input}, key {key:?}, {cause}")]
    Values { input: Input, key: String, cause: YamlError },
    #[error(transparent)]
    Copy(#[from] ManifestError),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum InputKind {
    ConfigMap,
    Secret,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// A namespace of the cluster that the bundle deploys to.
    Namespace(String),
    /// The Bundle's own namespace, from which it is copied.
    BesideBundle,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Input {
    pub kind: InputKind,
    pub origin: Origin,
    pub name: String,
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, origin, name } = self;
        match origin {
            Origin::Namespace(namespace) => write!(f, "helm.valuesFrom: {kind:?} {namespace}/{name}"),
            Origin::BesideBundle => write!(f, "downstreamResources: {kind:?} {name}"),
        }
    }
}

impl Input {
    /// The objects of `downstreamResources`.
    pub fn copied(options: &Options) -> Result<BTreeSet<Self>, InputError> {
        Self::checked(copied(options)?)
    }

    /// The objects of `valuesFrom` that are not among those.
    pub fn in_cluster(options: &Options) -> Result<BTreeSet<Self>, InputError> {
        let copied = copied(options)?;
        let inputs = references(options, &copied).map(|(input, _)| input);
        Self::checked(inputs.filter(|input| !copied.contains(input)).collect())
    }

    /// Whether `valuesFrom` names a Secret.
    pub fn has_secret(helm: &HelmOptions) -> bool {
        helm.values_from.iter().any(|from| from.secret_key_ref.is_some())
    }

    fn is_copied_as(&self, id: &ObjectId) -> bool {
        self.origin == Origin::BesideBundle
            && id.name == self.name
            && id.is_secret() == (self.kind == InputKind::Secret)
    }

    fn checked(all: BTreeSet<Self>) -> Result<BTreeSet<Self>, InputError> {
        let is_valid = |input: &Self| {
            names::is_dns_subdomain(&input.name)
                && !matches!(&input.origin, Origin::Namespace(namespace) if !names::is_dns_label(namespace))
        };
        match all.iter().find(|input| !is_valid(input)) {
            Some(input) => Err(InputError::Name(input.clone())),
            None if all.len() > MAX_INPUTS => Err(InputError::TooMany),
            None => Ok(all),
        }
    }
}

fn copied(options: &Options) -> Result<BTreeSet<Input>, InputError> {
    let inputs = options.downstream_resources.iter().map(|resource| {
        let kind = match resource.kind.to_lowercase().as_str() {
            "secret" => InputKind::Secret,
            "configmap" => InputKind::ConfigMap,
            _ => return Err(InputError::Kind(resource.kind.clone())),
        };
        Ok(Input { kind, origin: Origin::BesideBundle, name: resource.name.clone() })
    });
    inputs.collect()
}

/// The sources of values with their keys, weakest first. One that is copied is read at its origin.
fn references<'a>(options: &'a Options, copied: &'a BTreeSet<Input>) -> impl Iterator<Item = (Input, &'a str)> {
    let entries = options.helm.values_from.iter();
    let named = entries
        .flat_map(|from| [(InputKind::ConfigMap, &from.config_map_key_ref), (InputKind::Secret, &from.secret_key_ref)]);
    named.filter_map(|(kind, reference)| {
        let KeyRef { name, namespace, key } = reference.as_ref()?;
        let mut input = Input { kind, origin: Origin::BesideBundle, name: name.clone() };
        if !copied.contains(&input) {
            input.origin =
                Origin::Namespace(if namespace.is_empty() { options.release_namespace() } else { namespace }.into());
        }
        Some((input, if key.is_empty() { "values.yaml" } else { key }))
    })
}

/// The objects that `downstreamResources` adds to a bundle.
pub fn copies_of(options: &Options, originals: &BTreeMap<Input, Value>) -> Result<Vec<Manifest>, InputError> {
    let mut copies = Vec::new();
    for input in copied(options)? {
        let mut copy =
            json!({"apiVersion": "v1", "kind": format!("{:?}", input.kind), "metadata": {"name": input.name}});
        let Some(original) = originals.get(&input) else { return Err(InputError::Missing(input)) };
        for field in ["type", "data", "binaryData"] {
            copy[field] = original[field].clone();
        }
        copies.extend(Manifest::from_document(copy, Manifest::COPIED)?);
    }
    Ok(copies)
}

/// What those objects give a render.
#[derive(Clone, Default)]
pub struct Inputs {
    /// The values from the version's [`ValuesSecret`].
    sent: Map<String, Value>,
    /// The values from `valuesFrom`.
    values: Map<String, Value>,
    /// The copies to deploy with the bundle.
    pub copies: Vec<Manifest>,
}

impl Inputs {
    pub fn of(options: &Options, sent: ValuesSecret, objects: &BTreeMap<Input, Value>) -> Result<Self, InputError> {
        let mut values = Map::new();
        for (input, key) in references(options, &copied(options)?) {
            let copy = || sent.copies.iter().find(|copy| input.is_copied_as(&copy.id)).map(|copy| &copy.body);
            let Some(object) = objects.get(&input).or_else(copy) else { return Err(InputError::Missing(input)) };
            let Some(bytes) = entry(input.kind, object, key) else {
                return Err(InputError::NoKey { input, key: key.into() });
            };
            let fault = |cause| InputError::Values { input, key: key.into(), cause };
            merge_maps(&mut values, &super::parse(&bytes).map_err(fault)?);
        }
        Ok(Self { sent: sent.values, values, copies: sent.copies })
    }

    /// The values from Git and the Cluster, which no Secret of the user's went into.
    pub fn public(&self, values: &Map<String, Value>) -> Map<String, Value> {
        merged(values.clone(), &self.sent)
    }

    /// The values that Helm is given, from the [`Self::public`] ones once those are decrypted.
    pub fn over(&self, values: Map<String, Value>) -> Map<String, Value> {
        merged(values, &self.values)
    }

    /// A digest of the `valuesFrom` values, which the deployment ID does not cover. It is of the parsed values, so
    /// a new label or comment causes no deployment.
    pub fn digest(&self) -> Option<Digest> {
        (!self.values.is_empty()).then(|| Digest::of(&json!(self.values)))
    }
}

fn entry(kind: InputKind, object: &Value, key: &str) -> Option<Vec<u8>> {
    let text = object["data"].get(key)?.text("");
    match kind {
        InputKind::ConfigMap => Some(text.into()),
        InputKind::Secret => BASE64_STANDARD.decode(text).ok(),
    }
}

/// The resourceVersion of each input that exists.
pub type Versions = BTreeMap<Input, Option<std::sync::Arc<String>>>;
