//! The cluster's identity on the hub. The token in the kubeconfig only starts a chain: each token asks
//! for the next, which is kept in a Secret in this cluster.

use std::time::Duration;

use bundle_model::{
    api::keys,
    digest::sha256_hex,
    hub::{AGENT, renewal_time},
    object::Lookup,
    source::entries_of,
    yaml,
};
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::json;
use tracing::info;

use super::context::{LinkError, Settings};
use crate::runtime::{
    client::{BOOKKEEPER, Effect, Key, Kube},
    time,
};

const SECRET: &str = "hub-token";
/// Of each token. It is also the longest that a cluster may be away.
const LIFETIME: Duration = Duration::from_hours(24 * 30);

pub struct Credential {
    pub hub: Kube,
    /// The cluster's namespace on the hub.
    pub namespace: String,
    /// A digest of the kubeconfig from which the chain started. A new one starts a new chain.
    origin: String,
    token: String,
    is_from_file: bool,
}

async fn read(settings: &Settings) -> Result<Vec<u8>, LinkError> {
    tokio::fs::read(&settings.kubeconfig).await.map_err(|error| unusable(settings, error.to_string()))
}

/// Without the parser's own message, which may quote the token.
fn unusable(settings: &Settings, why: impl Into<String>) -> LinkError {
    LinkError::Kubeconfig(settings.kubeconfig.display().to_string(), why.into())
}

impl Credential {
    pub async fn load(local: &Kube, settings: &Settings) -> Result<Self, LinkError> {
        let (bytes, invalid) = (read(settings).await?, || unusable(settings, "it is not a usable kubeconfig"));
        let file = Kubeconfig::read_from(&settings.kubeconfig).map_err(|_| invalid())?;
        let mut config =
            Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.map_err(|_| invalid())?;

        let origin = sha256_hex(&bytes);
        let stored = local.endpoint::<Secret>().get(&Key::new(&settings.agent_namespace, SECRET)).await?;
        let stored =
            stored.map(|secret| entries_of(&secret, true)).filter(|entries| entries.get("origin") == Some(&origin));
        let stored = stored.and_then(|mut entries| entries.remove("token"));
        if let Some(token) = &stored {
            config.auth_info.token = Some(token.as_str().into());
        }
        let in_file = || Some(yaml::documents(&bytes).ok()?.first()?.value.text("/users/0/user/token").to_owned());
        Ok(Self {
            namespace: config.default_namespace.clone(),
            hub: local.to_another_cluster(config).map_err(|_| invalid())?,
            is_from_file: stored.is_none(),
            token: stored.or_else(in_file).unwrap_or_default(),
            origin,
        })
    }

    /// Returns whether there is a newer credential to load.
    pub async fn renew(&self, local: &Kube, settings: &Settings) -> Result<bool, LinkError> {
        if sha256_hex(read(settings).await?) != self.origin {
            return Ok(true);
        }
        // The token from the file is replaced at once: people have seen it, and it may be about to expire.
        if !renewal_time(&self.token, settings.token_rotation).is_some_and(|due| self.is_from_file || due <= time()) {
            return Ok(false);
        }
        let token = self
            .hub
            .endpoint::<ServiceAccount>()
            .request_token(&Key::new(&self.namespace, AGENT), LIFETIME)
            .await?
            .token;
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"namespace": settings.agent_namespace, "name": SECRET, "annotations": {keys::FORMAT: "1"}},
            "stringData": {"origin": self.origin, "token": token},
        });
        local.endpoint::<Secret>().apply(&secret, BOOKKEEPER, Effect::Real).await?;
        info!("renewed the token for the hub");
        Ok(true)
    }
}
