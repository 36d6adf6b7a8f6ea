//! Calls from Git hosts. A call can only prompt a fetch: what is deployed is what that fetch finds.

use std::collections::{BTreeMap, BTreeSet};

use hmac::{Hmac, KeyInit, Mac};
use serde_json::Value;
use sha2::Sha256;
use subtle::ConstantTimeEq;

use super::Entries;
use crate::{
    api::GitRepoSpec,
    digest::hex,
    object::Lookup,
    remote::{Address, Login},
};

/// The Secret, in the agent's namespace, for every GitRepo that has no `webhookSecret`.
pub const DEFAULT_WEBHOOK_SECRET: &str = "gitjob-webhook";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Provider {
    Gogs,
    GitHub,
    GitLab,
    BitbucketCloud,
    BitbucketServer,
    AzureDevOps,
}

/// In this order, since Gogs also sends GitHub's header, and Bitbucket Cloud its server's.
const PROVIDERS: [(&str, Provider); 7] = [
    ("x-gogs-event", Provider::Gogs),
    ("x-github-event", Provider::GitHub),
    ("x-gitlab-event", Provider::GitLab),
    ("x-hook-uuid", Provider::BitbucketCloud),
    ("x-event-key", Provider::BitbucketServer),
    ("x-vss-activityid", Provider::AzureDevOps),
    ("x-vss-subscriptionid", Provider::AzureDevOps),
];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    #[error("the headers are not those of a Git host that Ballast knows")]
    UnknownProvider,
    #[error("the body is not JSON")]
    Body,
}

pub struct Call<'a> {
    provider: Provider,
    /// By name in lower case.
    headers: &'a BTreeMap<String, String>,
    body: &'a [u8],
    repositories: BTreeSet<String>,
    /// Full names. Empty for an event that is no push, such as a ping.
    refs: Vec<String>,
    /// What the payload claims, if that looks like a commit.
    pub commit: String,
}

impl<'a> Call<'a> {
    pub fn read(headers: &'a BTreeMap<String, String>, body: &'a [u8]) -> Result<Self, CallError> {
        let known = PROVIDERS.into_iter().find(|(header, _)| headers.contains_key(*header));
        let (_, provider) = known.ok_or(CallError::UnknownProvider)?;
        // Unless told otherwise, GitHub sends its JSON as a form.
        let form = url::form_urlencoded::parse(body).next().filter(|(key, _)| key == "payload");
        let json = form.as_ref().map_or(body, |(_, payload)| payload.as_bytes());
        let payload: Value = serde_json::from_slice(json).map_err(|_| CallError::Body)?;
        let (urls, refs, commit) = provider.claims(&payload);
        let is_commit = commit.len() <= 64 && commit.chars().all(|c| c.is_ascii_hexdigit());
        Ok(Self {
            repositories: urls.into_iter().filter_map(Address::parse).map(|address| address.identity()).collect(),
            refs: refs.into_iter().filter(|name| !name.is_empty()).collect(),
            commit: if is_commit { commit.into() } else { String::new() },
            provider,
            headers,
            body,
        })
    }

    pub fn is_about(&self, spec: &GitRepoSpec) -> bool {
        Address::parse(spec.repo.trim()).is_some_and(|address| self.repositories.contains(&address.identity()))
    }

    /// Whether the push may have moved what the GitRepo follows.
    pub fn may_move(&self, spec: &GitRepoSpec) -> bool {
        let follows_branch = |branch: &str| spec.branch.is_empty() || branch == spec.branch;
        let is_followed = |name: &String| {
            if spec.semver.is_empty() {
                *name == spec.branch || name.strip_prefix("refs/heads/").is_some_and(follows_branch)
            } else {
                name.starts_with("refs/tags/")
            }
        };
        spec.revision.is_empty() && self.refs.iter().any(is_followed)
    }

    /// Checks the call's signature or token. It fails if the Secret has no key for this provider.
    pub fn is_proven_by(&self, secret: &Entries) -> bool {
        let key = |name| secret.get(name).map(|key| key.trim_end_matches(['\r', '\n'])).filter(|key| !key.is_empty());
        let signed = |name, prefix| {
            let mac = Hmac::<Sha256>::new_from_slice(key(name)?.as_bytes()).ok()?;
            Some(format!("{prefix}{}", hex(mac.chain_update(self.body).finalize().into_bytes())))
        };
        let basic = || Some(Login { username: key("azure-username")?.into(), password: key("azure-password")?.into() });
        let (header, proof) = match self.provider {
            Provider::Gogs => ("x-gogs-signature", signed("gogs", "")),
            Provider::GitHub => ("x-hub-signature-256", signed("github", "sha256=")),
            Provider::GitLab => ("x-gitlab-token", key("gitlab").map(Into::into)),
            Provider::BitbucketCloud => ("x-hook-uuid", key("bitbucket").map(Into::into)),
            Provider::BitbucketServer => ("x-hub-signature", signed("bitbucket-server", "sha256=")),
            Provider::AzureDevOps => ("authorization", basic().map(|login| format!("Basic {}", login.basic()))),
        };
        // Digests are compared, so that not even the length of a secret shows in the time taken.
        let digest = |bytes: &[u8]| <Sha256 as sha2::Digest>::digest(bytes);
        let Some((given, proof)) = self.headers.get(header).zip(proof) else { return false };
        digest(given.as_bytes()).ct_eq(&digest(proof.as_bytes())).into()
    }
}

impl Provider {
    /// The repository's URLs, the refs that moved, and the commit that the first moved to.
    fn claims(self, payload: &Value) -> (Vec<&str>, Vec<String>, &str) {
        let texts = |pointers: &[&str]| pointers.iter().map(|pointer| payload.text(pointer)).collect();
        let each = |list, pointer| payload.items(list).iter().map(move |item| item.text(pointer));
        let one_ref = |urls: &[&str], commit| (texts(urls), vec![payload.text("/ref").into()], payload.text(commit));
        match self {
            Self::Gogs | Self::GitHub => {
                one_ref(&["/repository/html_url", "/repository/clone_url", "/repository/ssh_url"], "/after")
            }
            Self::GitLab => {
                one_ref(&["/project/web_url", "/project/git_http_url", "/project/git_ssh_url"], "/checkout_sha")
            }
            Self::BitbucketCloud => {
                let ref_of = |change: &Value| {
                    let folder = match change.text("/new/type") {
                        "branch" => "heads",
                        "tag" | "annotated_tag" => "tags",
                        _ => return None,
                    };
                    Some(format!("refs/{folder}/{}", change.text("/new/name")))
                };
                (
                    texts(&["/repository/links/html/href"]),
                    payload.items("/push/changes").iter().filter_map(ref_of).collect(),
                    payload.text("/push/changes/0/new/target/hash"),
                )
            }
            Self::BitbucketServer => (
                each("/repository/links/clone", "/href").collect(),
                each("/changes", "/refId").map(Into::into).collect(),
                payload.text("/changes/0/toHash"),
            ),
            Self::AzureDevOps => (
                texts(&["/resource/repository/remoteUrl"]),
                each("/resource/refUpdates", "/name").map(Into::into).collect(),
                payload.text("/resource/refUpdates/0/newObjectId"),
            ),
        }
    }
}
