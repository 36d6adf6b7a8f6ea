//! The Secrets that GitRepos name. They are watched, so a poll costs no request and a new password is used at once.

use std::sync::Arc;

use bundle_model::{
    api::GitRepo,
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

#[derive(Clone, PartialEq)]
pub struct Credentials {
    pub git: Access,
    pub app: Option<GitHubApp>,
    pub charts: ChartAccess,
    pub verifier: Option<Verifier>,
}

impl Credentials {
    /// The same for two GitRepos only if the server could not tell their fetches apart.
    pub fn key_for(&self, remote: &Remote) -> Digest {
        let app = self.app.as_ref().map(|app| (app.id, &app.private_key, &app.token_url));
        Digest::of(&json!([remote.url, self.git, app]))
    }
}

/// Keeps one GitRepo's watches going.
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
        repo: &GitRepo,
        remote: &Remote,
        watches: &mut CredentialWatches,
    ) -> Result<Credentials, String> {
        let (key, spec) = (Key::of(repo), &repo.spec);
        let _still_watched = std::mem::take(watches);
        let mut read = async |named: &Named<Entries, Key>, namespace: &str, name: &str| {
            let followed = named.follow(Key::new(namespace, name), key.clone());
            watches.push(followed.clone());
            followed.current().await
        };
        let mut secrets = [None, None, None, None];
        let verify = spec.verify.clone().unwrap_or_default();
        let fields = [
            ("clientSecretName", &spec.client_secret_name),
            ("helmSecretName", &spec.helm_secret_name),
            ("helmSecretNameForPaths", &spec.helm_secret_name_for_paths),
            ("verify.secretName", &verify.secret_name),
        ];
        for (secret, (field, name)) in secrets.iter_mut().zip(fields).filter(|(_, (_, name))| !name.is_empty()) {
            let found = read(&self.secrets, &key.namespace, name).await?;
            *secret = Some(found.ok_or_else(|| AccessError::NoSecret { field, name: name.clone() }.to_string())?);
        }
        let [mut git, helm, helm_for_paths, trusted] = secrets;
        // What is meant for the Git hosts of a namespace must not go to a registry.
        if git.is_none() && !spec.is_oci() {
            git = read(&self.secrets, &key.namespace, DEFAULT_GIT_SECRET).await?;
        }
        let hosts = read(&self.config_maps, &self.agent_namespace, KNOWN_HOSTS).await?;

        let parse = || {
            let access = Access::for_git(spec, git.as_deref(), hosts.as_deref())?;
            Ok(Credentials {
                verifier: trusted.map(|entries| Verifier::new(&verify, spec.follows_range(), (*entries).clone())),
                app: git.map(|secret| GitHubApp::of(&secret, remote)).transpose()?.flatten(),
                charts: ChartAccess::new(spec, &access, helm.as_deref(), helm_for_paths.as_deref())?,
                git: Access { login: access.login.or_else(|| remote.login.clone()), ..access },
            })
        };
        parse().map_err(|error: AccessError| error.to_string())
    }
}
