//! Helm's record of one of Fleet's releases.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    api::keys,
    blob::{self, BlobError},
    object::Lookup,
    render::Handover,
};

const BUNDLE: &str = "fleet.cattle.io/bundle-id";

#[derive(Debug, thiserror::Error)]
pub enum ReleaseError {
    #[error("it is not base64")]
    Base64(#[from] base64::DecodeError),
    #[error(transparent)]
    Blob(#[from] BlobError),
    /// The cause may quote a secret.
    #[error("it is not a release in JSON")]
    Json,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Record {
    manifest: String,
    chart: Chart,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Chart {
    metadata: ChartMetadata,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ChartMetadata {
    version: String,
    annotations: BTreeMap<String, String>,
}

pub struct Release {
    pub bundle: String,
    /// As a BundleDeployment's status names it: `namespace/name:revision`.
    pub id: String,
    record: Record,
}

impl Release {
    /// The label selector for the Secrets that hold Helm's records.
    pub const SELECTOR: &str = "owner=helm";

    /// `None` if it is not Fleet's.
    pub fn read(secret: &Value) -> Result<Option<Self>, ReleaseError> {
        // Helm encodes it once, and the Secret again.
        let compressed = BASE64_STANDARD.decode(BASE64_STANDARD.decode(secret.text("/data/release"))?)?;
        let mut record: Record =
            serde_json::from_slice(&blob::inflate(&compressed)?).map_err(|_| ReleaseError::Json)?;
        let mut annotations = std::mem::take(&mut record.chart.metadata.annotations);
        let [name, revision] = ["name", "version"].map(|label| secret.label(label).unwrap_or_default());
        Ok(annotations.remove(BUNDLE).map(|bundle| Self {
            bundle,
            id: format!("{}/{name}:{revision}", secret.text("/metadata/namespace")),
            record,
        }))
    }

    /// `None` unless it is the render of the newest version of this BundleDeployment of Fleet's.
    pub fn handover(&self, deployment: &Value) -> Option<Handover> {
        let applied = &deployment["status"]["appliedDeploymentID"];
        let is_newest =
            ["deploymentID", "stagedDeploymentID"].iter().all(|field| deployment["spec"][field] == *applied);
        let label = |key| deployment.label(key).unwrap_or_default();
        let is_chart = !label(keys::HELM_OP_NAME).is_empty();
        (is_newest && deployment.text("/status/release") == self.id && deployment.text("/metadata/name") == self.bundle)
            .then(|| Handover {
                bundle: self.bundle.clone(),
                commit: if label(keys::REPO_NAME).is_empty() { String::new() } else { label(keys::COMMIT).into() },
                chart_version: if is_chart { self.record.chart.metadata.version.clone() } else { String::new() },
                manifest: self.record.manifest.clone(),
            })
    }
}
