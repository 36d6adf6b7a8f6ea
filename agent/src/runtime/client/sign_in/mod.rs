//! The credentials of a kubeconfig that must be asked for: from an exec plugin, or from an OIDC provider.
//!
//! kube can do both, but for each client apart. It runs a plugin three times to build one, which may mean three
//! logins in a browser. It also forgets a new refresh token, and so signs kubectl out of a provider that rotates them.

mod error;
mod oidc;
mod plugin;

use std::{path::PathBuf, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, header::AUTHORIZATION};
use k8s_openapi::jiff::Timestamp;
use kube::{Client, Config, client::Body, config::ExecConfig};
use tokio::sync::Mutex;
use tower::BoxError;

use self::{error::SignInError, oidc::Provider};

/// A cluster's configuration. Every connection that is made from it, or from a clone, shares one token.
#[derive(Clone, derive_more::Deref)]
pub struct ClusterConfig {
    #[deref]
    pub(super) config: Config,
    pub(super) token: Option<SharedToken>,
}

impl From<Config> for ClusterConfig {
    fn from(config: Config) -> Self {
        Self { config, token: None }
    }
}

impl ClusterConfig {
    /// The same credentials, with which every request and watch has another user's rights.
    pub fn impersonating(&self, user: &str, groups: &[String]) -> Self {
        let mut other = self.clone();
        (other.config.auth_info.impersonate, other.config.auth_info.impersonate_groups) =
            (Some(user.into()), Some(groups.into()));
        other
    }

    /// Obtains the first credential. `files` are the kubeconfigs that `config` may have come from.
    pub async fn sign_in(mut config: Config, files: Vec<PathBuf>) -> Result<Self, SignInError> {
        let user = &mut config.auth_info;
        let has_other = user.token.is_some() || user.token_file.is_some() || user.username.is_some();
        let token = if let Some(provider) = user.auth_provider.take_if(|provider| provider.name == "oidc") {
            user.exec = None;
            let mut provider = Provider { settings: provider.config.into_iter().collect(), files };
            let (text, expiry) = provider.token().await?;
            Some(Token { text, expiry, source: Source::Oidc(provider) })
        } else if let Some(exec) = user.exec.take_if(|_| !has_other) {
            let credential = plugin::run(&exec).await?;
            if let Some((certificate, key)) = credential.client_certificate_data.zip(credential.client_key_data) {
                user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
                user.client_key_data = Some(BASE64_STANDARD.encode(key).into());
            }
            let (expiry, source) = (credential.expiration_timestamp.map(|time| time.0), Source::Plugin(exec.into()));
            credential.token.map(|text| Token { text, expiry, source })
        } else {
            None
        };
        Ok(Self { config, token: token.map(|token| SharedToken(Arc::new(Mutex::new(token)))) })
    }
}

#[derive(Clone)]
pub(super) struct SharedToken(Arc<Mutex<Token>>);

struct Token {
    text: String,
    expiry: Option<Timestamp>,
    source: Source,
}

enum Source {
    Plugin(Box<ExecConfig>),
    Oidc(Provider),
}

impl SharedToken {
    /// The same client, which sends the token with each request.
    pub fn authorize(self, client: Client) -> Client {
        let namespace = client.default_namespace().to_owned();
        let send = move |mut request: http::Request<Body>| {
            let (token, client) = (self.clone(), client.clone());
            async move {
                request.headers_mut().insert(AUTHORIZATION, token.header().await?);
                Ok::<_, BoxError>(client.send(request).await?)
            }
        };
        Client::new(tower::service_fn(send), namespace)
    }

    /// Replaces the token first if it has expired.
    async fn header(&self) -> Result<HeaderValue, SignInError> {
        let mut token = self.0.lock().await;
        if token.expiry.is_some_and(|expiry| expiry <= Timestamp::now()) {
            (token.text, token.expiry) = match &mut token.source {
                Source::Oidc(provider) => provider.token().await?,
                Source::Plugin(exec) => {
                    let credential = plugin::run(exec).await?;
                    (credential.token.unwrap_or_default(), credential.expiration_timestamp.map(|time| time.0))
                }
            };
        }
        let mut header = HeaderValue::try_from(format!("Bearer {}", token.text)).map_err(|_| SignInError::Malformed)?;
        header.set_sensitive(true);
        Ok(header)
    }
}
