//! One desired object, from the document that describes it to the form in which it is applied.

use std::collections::BTreeSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    api::is_zero,
    digest::Digest,
    names,
    object::{Kind, Lookup, ObjectId, group_of, set},
    origin, sops,
};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{origin}: {problem}")]
pub struct ManifestError {
    pub origin: String,
    pub problem: Problem,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    #[error("the document is not a mapping")]
    NotAnObject,
    #[error("{0} is missing, or is not a string and needs quotes")]
    Missing(&'static str),
    #[error("{field} {value:?} is not valid")]
    Invalid { field: &'static str, value: String },
    #[error("{0} must be a mapping")]
    NotAMap(&'static str),
    #[error("the value of {field}.{key} must be a string; quote it")]
    NotAString { field: &'static str, key: String },
    #[error("the value of data.{0} is not base64; use stringData for plain text")]
    NotBase64(String),
    /// Holds an encrypted value, by which the file that it came from can be found.
    #[error("it is encrypted with SOPS, and Ballast decrypts only whole files from Git, with their `sops` section")]
    Encrypted(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    pub id: ObjectId,
    /// The file, and the line where that means something to the author. `Place::of_origin` decodes it.
    pub origin: String,
    /// From a chart's `crds/`: a definition that the chart needs, but that another may provide.
    pub chart_crd: bool,
    /// It is applied once the objects of lower waves are ready. Only `argoCD.syncWaves` sets it.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub wave: i64,
    /// Argo CD's `Skip`: it is neither applied nor pruned.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub is_left_out: bool,
    /// It is applied once these Rollouts have promoted their new revision.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub after_promotion_of: BTreeSet<ObjectId>,
    pub body: Value,
}

impl Manifest {
    /// The origin of an object that is copied from beside the Bundle.
    pub const COPIED: &str = "downstreamResources";

    /// The objects of one document: itself, or the items of a `List`.
    pub fn from_document(mut document: Value, origin: &str) -> Result<Vec<Self>, ManifestError> {
        let is_list = document.text("/kind").ends_with("List")
            && (document.get("items").is_some_and(Value::is_array) || document.text("/kind") == "List");
        let fail = |problem| ManifestError { origin: origin.into(), problem };
        if !is_list {
            return Ok(vec![Self::new(document, origin).map_err(fail)?]);
        }
        let items = match document.remove("", "items") {
            Some(Value::Array(items)) => items,
            Some(Value::Null) => Vec::new(),
            _ => return Err(fail(Problem::Missing("items"))),
        };
        let mut manifests = Vec::new();
        for (index, item) in items.into_iter().enumerate() {
            manifests.extend(Self::from_document(item, &origin::of_item(origin, index))?);
        }
        Ok(manifests)
    }

    fn new(mut body: Value, origin: &str) -> Result<Self, Problem> {
        let prefix = body.text("/metadata/generateName");
        if !prefix.is_empty() && body.text("/metadata/name").is_empty() {
            let name = names::generated(prefix, "");
            set(&mut body, &["metadata", "name"], name);
        }
        // SOPS may have encrypted the very fields that identify it.
        let id = identify(&body).map_err(|problem| match body.as_object() {
            Some(document) if sops::is_encrypted(document) => Problem::Encrypted(body.text("/sops/mac").into()),
            _ => problem,
        })?;
        if let Some(ciphertext) = sops::ciphertext_in(&id, &body) {
            return Err(Problem::Encrypted(ciphertext));
        }
        tidy(&id, &mut body)?;
        Ok(Self {
            id,
            origin: origin.into(),
            chart_crd: false,
            wave: 0,
            is_left_out: false,
            after_promotion_of: BTreeSet::new(),
            body,
        })
    }

    /// Whether it has only a `generateName`, and a placeholder for a name until [`Self::generate_name`].
    pub fn needs_name(&self) -> bool {
        let prefix = self.body.text("/metadata/generateName");
        !prefix.is_empty() && self.id.name == names::generated(prefix, "")
    }

    /// Ballast makes the name, and not the server, so that it can be recorded before the object is created.
    pub fn generate_name(&mut self, seed: &str) {
        self.id.name = names::generated(self.body.text("/metadata/generateName"), seed);
        set(&mut self.body, &["metadata", "name"], self.id.name.as_str());
    }

    pub fn kind(&self) -> Kind {
        self.id.kind_in(self.api_version())
    }

    pub fn api_version(&self) -> &str {
        self.body.text("/apiVersion")
    }

    pub fn digest(&self) -> Digest {
        Digest::of(&self.body)
    }

    /// Whether hooks may rely on it, so that it is applied before any of them.
    pub fn precedes_hooks(&self) -> bool {
        self.id.is_namespace() || self.chart_crd || self.origin == Self::COPIED
    }

    /// Whether the cluster deletes it once it has run. It must not be created again, which would repeat the run.
    pub fn expires(&self) -> bool {
        self.id.group_kind() == ("batch", "Job") && self.body.integer("/spec/ttlSecondsAfterFinished").is_some()
    }
}

/// These fields end up in a request's path, so each must be a single segment.
fn identify(body: &Value) -> Result<ObjectId, Problem> {
    if !body.is_object() {
        return Err(Problem::NotAnObject);
    }
    let field = |field: &'static str, valid: fn(&str) -> bool| match body.text(&format!("/{}", field.replace('.', "/")))
    {
        "" => Err(Problem::Missing(field)),
        value if valid(value) => Ok(value),
        value => Err(Problem::Invalid { field, value: value.into() }),
    };
    let kind = field("kind", |kind| kind.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'))?;
    let api_version = field("apiVersion", |text| text.splitn(2, '/').all(names::is_dns_subdomain))?;
    let name = field("metadata.name", |name| {
        name.len() <= 253
            && !matches!(name, "." | "..")
            && !name.contains(|c: char| matches!(c, '/' | '%') || c.is_control())
    })?;
    let namespace = match &body["metadata"]["namespace"] {
        Value::Null => "",
        Value::String(namespace) if namespace.is_empty() => "",
        _ => field("metadata.namespace", names::is_dns_label)?,
    };
    Ok(ObjectId::new(group_of(api_version), kind, namespace, name))
}

/// What `kubectl get -o yaml` leaves in a manifest, and only the server may set.
const SERVER_METADATA: [&str; 8] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// Also left by an export, and kept up by a controller or by kubectl.
const BOOKKEEPING: [&str; 3] = [
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
    "kubectl.kubernetes.io/last-applied-configuration",
];

/// Rewrites what server-side apply would refuse, and drops fields that it need not own.
fn tidy(id: &ObjectId, body: &mut Value) -> Result<(), Problem> {
    body.remove("", "status");
    for field in SERVER_METADATA {
        body.remove("/metadata", field);
    }
    for annotation in BOOKKEEPING {
        body.remove("/metadata/annotations", annotation);
    }
    require_strings(body, "metadata.labels")?;
    require_strings(body, "metadata.annotations")?;
    match id.group_kind() {
        ("", "ConfigMap") => require_strings(body, "data")?,
        ("", "Secret") => fold_string_data(body)?,
        // An empty name means none, and the binder fills it in.
        ("", "PersistentVolumeClaim") if body["spec"]["volumeName"] == "" => drop(body.remove("/spec", "volumeName")),
        // The aggregation controller writes the rules.
        ("rbac.authorization.k8s.io", "ClusterRole") if body["aggregationRule"].is_object() => {
            body.remove("", "rules");
        }
        ("admissionregistration.k8s.io", _) => {
            for webhook in body.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten() {
                drop_placeholder_ca(webhook, "/clientConfig");
            }
        }
        ("apiextensions.k8s.io", _) => drop_placeholder_ca(body, "/spec/conversion/webhook/clientConfig"),
        ("apiregistration.k8s.io", _) => drop_placeholder_ca(body, "/spec"),
        _ => {}
    }
    // In a custom resource a null may be data, as in Helm values.
    drop_nulls(if id.is_built_in() { body } else { &mut body["metadata"] });
    Ok(())
}

/// Checked here because the server's own complaint quotes the value. A bare key is the empty string.
fn require_strings(body: &mut Value, field: &'static str) -> Result<(), Problem> {
    let map = match body.pointer_mut(&format!("/{}", field.replace('.', "/"))) {
        None | Some(Value::Null) => return Ok(()),
        Some(Value::Object(map)) => map,
        Some(_) => return Err(Problem::NotAMap(field)),
    };
    for (key, value) in map {
        match value {
            Value::String(_) => {}
            Value::Null => *value = "".into(),
            _ => return Err(Problem::NotAString { field, key: key.clone() }),
        }
    }
    Ok(())
}

/// The server never returns `stringData`, so a key that left it would stay in `data` for ever.
fn fold_string_data(secret: &mut Value) -> Result<(), Problem> {
    require_strings(secret, "data")?;
    require_strings(secret, "stringData")?;
    if let Some(Value::Object(plain)) = secret.remove("", "stringData") {
        for (key, value) in plain {
            set(secret, &["data", &key], BASE64_STANDARD.encode(value.text("")));
        }
    }
    match secret["data"].as_object().into_iter().flatten().find(|(_, value)| decode(value).is_none()) {
        Some((key, _)) => Err(Problem::NotBase64(key.clone())),
        None => Ok(()),
    }
}

/// Go's decoder skips line breaks and tolerates stray bits after the last byte.
fn decode(value: &Value) -> Option<Vec<u8>> {
    use base64::engine::{GeneralPurpose, general_purpose::PAD};
    let lenient = GeneralPurpose::new(&base64::alphabet::STANDARD, PAD.with_decode_allow_trailing_bits(true));
    lenient.decode(value.text("").replace(['\n', '\r'], "")).ok()
}

/// Charts leave an empty `caBundle`, or one newline, for an injector to fill in.
fn drop_placeholder_ca(object: &mut Value, pointer: &str) {
    if matches!(object.text(&format!("{pointer}/caBundle")), "" | "Cg==") {
        object.remove(pointer, "caBundle");
    }
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(map) => {
            map.retain(|_, value| !value.is_null());
            map.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
