//! The Secrets that sources name. They are watched, so a poll costs no request and a new password is used at once.

use std::sync::Arc;

use bundle_model::{
    api::{GitRepoSpec, Source, SourceSpec},
    digest::Digest,
    signature::Verifier,
    source::{Access, AccessError, ChartAccess, DEFAULT_GIT_SECRET, Entries, GitHubApp, KNOWN_HOSTS, Remote},
};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::json;

use crate::runtime::{
    client::{Key, Kube},
    named::{Followed, Named},
    queue::Queue,
};

#[derive(Clone, Default, PartialEq)]
pub struct Credentials {
    /// For a GitRepo's own remote.
    pub remote: Access,
    pub app: Option<GitHubApp>,
    pub charts: ChartAccess,
    pub verifier: Option<Verifier>,
}

impl Credentials {
    /// The same for two GitRepos only if the server could not tell their fetches apart.
    pub fn key_for(&self, remote: &Remote) -> Digest {
        let app = self.app.as_ref().map(|app| (app.id, &app.private_key, &app.token_url));
        Digest::of(&json!([remote.url, self.remote, app]))
    }
}

/// Keeps one source's watches going.
pub type CredentialWatches = Vec<Arc<Followed<Entries, Key>>>;

pub struct CredentialStore {
    secrets: Named<Entries, Key>,
    config_maps: Named<Entries, Key>,
    agent_namespace: String,
}

impl CredentialStore {
    pub fn new(kube: &Kube, agent_namespace: String, syncs: &Arc<Queue<Key>>) -> Self {
        let waker = |syncs: Arc<Queue<Key>>| move |repo: &Key| syncs.add(repo.clone());
        Self {
            secrets: Named::entries(kube.endpoint::<Secret>(), waker(syncs.clone())),
            config_maps: Named::entries(kube.endpoint::<ConfigMap>(), waker(syncs.clone())),
            agent_namespace,
        }
    }

    pub async fn credentials(
        &self,
        source: &dyn Source,
        remote: &Remote,
        watches: &mut CredentialWatches,
    ) -> Result<Credentials, String> {
        let _still_watched = std::mem::take(watches);
        let mut reader = Reader { store: self, source: Key::new(source.namespace(), source.name()), watches };
        let verify = source.settings().verify.cloned().unwrap_or_default();
        let trusted = reader.required("verify.secretName", &verify.secret_name).await?;
        let follows_range = matches!(source.spec(), SourceSpec::GitRepo(spec) if spec.follows_range());
        let verifier = trusted.map(|entries| Verifier::new(&verify, follows_range, (*entries).clone()));
        let credentials = match source.spec() {
            SourceSpec::GitRepo(spec) => reader.of_repo(spec, remote).await?,
            SourceSpec::HelmOp(spec) => {
                let secret = reader.required("helmSecretName", &spec.helm_secret_name).await?;
                let charts = ChartAccess::for_helm_op(spec, secret.as_deref());
                Credentials { charts, ..Credentials::default() }
            }
        };
        Ok(Credentials { verifier, ..credentials })
    }
}

/// Reads for one source, and has it woken when what it has read changes.
struct Reader<'a> {
    store: &'a CredentialStore,
    source: Key,
    watches: &'a mut CredentialWatches,
}

impl Reader<'_> {
    async fn read(&mut self, named: &Named<Entries, Key>, key: Key) -> Result<Option<Arc<Entries>>, String> {
        let followed = named.follow(key, self.source.clone());
        self.watches.push(followed.clone());
        followed.current().await
    }

    async fn secret(&mut self, name: &str) -> Result<Option<Arc<Entries>>, String> {
        self.read(&self.store.secrets, Key::new(&self.source.namespace, name)).await
    }

    /// The Secret that a field of the spec names, if it names one.
    async fn required(&mut self, field: &'static str, name: &str) -> Result<Option<Arc<Entries>>, String> {
        if name.is_empty() {
            return Ok(None);
        }
        self.secret(name).await?.map(Some).ok_or_else(|| AccessError::NoSecret { field, name: name.into() }.to_string())
    }

    async fn of_repo(&mut self, spec: &GitRepoSpec, remote: &Remote) -> Result<Credentials, String> {
        let mut git = self.required("clientSecretName", &spec.client_secret_name).await?;
        let helm = self.required("helmSecretName", &spec.helm_secret_name).await?;
        let helm_for_paths = self.required("helmSecretNameForPaths", &spec.helm_secret_name_for_paths).await?;
        // What is meant for the Git hosts of a namespace must not go to a registry.
        if git.is_none() && !spec.is_oci() {
            git = self.secret(DEFAULT_GIT_SECRET).await?;
        }
        let hosts = self.read(&self.store.config_maps, Key::new(&self.store.agent_namespace, KNOWN_HOSTS)).await?;

        let parse = || {
            let access = Access::for_git(spec, git.as_deref(), hosts.as_deref())?;
            Ok(Credentials {
                verifier: None,
                app: git.map(|secret| GitHubApp::of(&secret, remote)).transpose()?.flatten(),
                charts: ChartAccess::new(spec, &access, helm.as_deref(), helm_for_paths.as_deref())?,
                remote: Access { login: access.login.or_else(|| remote.login.clone()), ..access },
            })
        };
        parse().map_err(|error: AccessError| error.to_string())
    }
}
