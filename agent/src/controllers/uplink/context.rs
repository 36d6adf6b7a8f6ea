//! What the parts of the uplink share: its settings, its errors, and the caches of this cluster's copies.

use std::{path::PathBuf, sync::Arc, time::Duration};

use bundle_model::{
    api::{BundleDeployment, RetainingBundle},
    blob::BlobKind,
    index::Index,
    replacement::Replacement,
};
use tokio::sync::{Mutex, Notify, watch};

use crate::{
    runtime::{
        client::{ApiError, Kube},
        store::Store,
    },
    storage::{blobs::Blobs, records::Records, values::ValuesSecrets},
};

pub struct Settings {
    pub kubeconfig: PathBuf,
    pub agent_namespace: String,
    pub mirror_namespace: String,
    pub heartbeat: Duration,
    pub token_rotation: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("{0}: {1}")]
    Kubeconfig(String, String),
    #[error("{0}")]
    Watch(String),
    #[error(
        "the hub does not accept this cluster's token; if it was removed or away too long, run `ballast cluster add` again"
    )]
    Revoked,
    #[error(transparent)]
    Api(ApiError),
}

impl From<ApiError> for LinkError {
    fn from(error: ApiError) -> Self {
        if error.code() == Some(401) { Self::Revoked } else { Self::Api(error) }
    }
}

pub struct Uplink {
    pub(super) local: Kube,
    pub(super) settings: Settings,
    pub(super) copies: Arc<Store<BundleDeployment>>,
    pub(super) indexes: Arc<Records<Index>>,
    pub(super) replacements: Arc<Records<Replacement>>,
    pub(super) removed_bundles: watch::Receiver<Option<Vec<RetainingBundle>>>,
    pub(super) contents: Blobs,
    pub(super) values_secrets: ValuesSecrets,
    pub(super) changed: Arc<Notify>,
    /// Held while the copies are read or written as a whole. One that is being put back is absent for a moment.
    pub(super) copies_lock: Mutex<()>,
}

impl Uplink {
    pub fn new(
        local: Kube,
        copies: Arc<Store<BundleDeployment>>,
        indexes: Arc<Records<Index>>,
        removed_bundles: watch::Receiver<Option<Vec<RetainingBundle>>>,
        settings: Settings,
    ) -> Self {
        let namespace = Some(settings.mirror_namespace.as_str());
        let contents = Blobs::watch(&local, BlobKind::Content, namespace);
        let values_secrets = ValuesSecrets::watch(&local, namespace);
        let changed = Arc::new(Notify::new());
        copies.notify(&changed);
        indexes.cache.notify(&changed);
        contents.parts.notify(&changed);
        values_secrets.hashes.notify(&changed);
        Self {
            replacements: Records::watch(&local, namespace),
            local,
            settings,
            copies,
            indexes,
            removed_bundles,
            contents,
            values_secrets,
            changed,
            copies_lock: Mutex::default(),
        }
    }
}
