//! One desired object, from the document that describes it to the form in which it is applied.

mod tidy;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    digest::Digest,
    names,
    object::{Kind, Lookup, ObjectId, group_of},
    sops,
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
    #[error("{}", sops::REFUSAL)]
    Encrypted(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    pub id: ObjectId,
    /// The file, and the line where that means something to the author.
    pub origin: String,
    /// From a chart's `crds/`: a definition that the chart needs, but that another may provide.
    pub chart_crd: bool,
    pub body: Value,
}

impl Manifest {
    /// The origin of an object that is copied from beside the Bundle.
    pub const COPIED: &str = "downstreamResources";

    /// The objects of one document: itself, or the items of a `List`.
    pub fn from_document(mut document: Value, origin: &str) -> Result<Vec<Self>, ManifestError> {
        let is_list = document.text("/kind").ends_with("List")
            && (document.get("items").is_some_and(Value::is_array) || document.text("/kind") == "List");
        if !is_list {
            let manifest = Self::new(document, origin);
            return manifest.map(|one| vec![one]).map_err(|problem| ManifestError { origin: origin.into(), problem });
        }
        let items = match document.remove("", "items") {
            Some(Value::Array(items)) => items,
            Some(Value::Null) => Vec::new(),
            _ => return Err(ManifestError { origin: origin.into(), problem: Problem::Missing("items") }),
        };
        let mut manifests = Vec::new();
        for (index, item) in items.into_iter().enumerate() {
            manifests.extend(Self::from_document(item, &format!("{origin}, item {index}"))?);
        }
        Ok(manifests)
    }

    fn new(mut body: Value, origin: &str) -> Result<Self, Problem> {
        // SOPS may have encrypted the very fields that identify it.
        let id = identify(&body).map_err(|problem| match body.as_object() {
            Some(document) if sops::is_encrypted(document) => Problem::Encrypted(body.text("/sops/mac").into()),
            _ => problem,
        })?;
        if let Some(ciphertext) = sops::ciphertext_in(&id, &body) {
            return Err(Problem::Encrypted(ciphertext));
        }
        tidy::tidy(&id, &mut body)?;
        Ok(Self { id, origin: origin.into(), chart_crd: false, body })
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

    /// Whether the cluster deletes it once it has run. To bring it back would run it again.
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
