//! What adding a repository again does to the GitRepo of that name.

use itertools::Itertools;
use serde_json::{Value, json};

use super::Entries;
use crate::{
    api::{GitRepo, GitRepoSpec},
    object::merge,
    oci,
    remote::{same_repository, same_server},
};

/// A change that could remove what has been deployed.
#[derive(Debug, PartialEq, Eq)]
pub enum Risk {
    OtherRepository,
    Fields(String),
}

/// What `wanted` leaves empty stays as it is.
pub struct Amendment<'a> {
    pub existing: &'a GitRepo,
    pub wanted: &'a GitRepoSpec,
}

impl Amendment<'_> {
    /// A merge patch of the spec. One server's credentials never go with it to another.
    pub fn patch(&self) -> Value {
        let mut patch = json!({});
        // Each of these would override the next.
        if !self.wanted.branch.is_empty() {
            patch["semver"] = Value::Null;
        }
        if !self.wanted.branch.is_empty() || !self.wanted.semver.is_empty() {
            patch["revision"] = Value::Null;
        }
        if oci::Repository::parse(&self.wanted.repo).is_some_and(|(_, in_url)| in_url.is_some()) {
            patch = json!({"branch": null, "semver": null, "revision": null});
        }
        if !self.is_same_server() {
            for field in ["clientSecretName", "caBundle", "insecureSkipTLSVerify"] {
                patch[field] = Value::Null;
            }
        }
        merge(&mut patch, &json!(self.wanted));
        patch
    }

    /// A new password keeps its user name, and a new key its known hosts.
    pub fn credentials(&self, mut given: Entries, stored: &Entries) -> Entries {
        for (secret, companion) in [("password", "username"), ("ssh-privatekey", "known_hosts")] {
            if let Some(kept) = stored.get(companion).filter(|_| given.contains_key(secret) && self.is_same_server()) {
                given.entry(companion.into()).or_insert_with(|| kept.clone());
            }
        }
        given
    }

    /// What the change could remove. Correcting a URL that never answered risks nothing, and neither does
    /// correcting a path before anything has been deployed.
    pub fn risk(&self) -> Option<Risk> {
        let status = self.existing.status.clone().unwrap_or_default();
        if status.commit.is_empty() && status.source_fault().is_some() {
            return None;
        } else if !same_repository(&self.existing.spec.repo, &self.wanted.repo) {
            return Some(Risk::OtherRepository);
        }
        let (before, mut after) = (json!(self.existing.spec), json!(self.existing.spec));
        merge(&mut after, &self.patch());
        let risky = ["paths", "branch", "revision", "semver", "targetNamespace", "serviceAccount"];
        let fields = risky.into_iter().filter(|field| before[field] != after[field]).join(" and ");
        (!fields.is_empty() && status.summary.desired_ready > 0).then_some(Risk::Fields(fields))
    }

    fn is_same_server(&self) -> bool {
        same_server(&self.existing.spec.repo, &self.wanted.repo)
    }
}
