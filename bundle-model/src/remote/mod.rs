//! A Git remote or an OCI repository, and the reference to fetch from it, as a GitRepo or a chart names them.

mod address;
mod known_hosts;
mod tip;

pub(crate) use address::repository_path;
pub(crate) use address::{Address, same_server};
pub use address::{Login, redact_url, same_repository, without_login};
use serde::{Deserialize, Serialize};
pub use tip::{Refs, Tip};

use crate::{api::GitRepoSpec, oci, version};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SpecError {
    #[error("the name labels its Bundles, so it must be at most 63 characters")]
    LongName,
    #[error(
        "spec.repo must be an https://, http://, ssh://, git:// or oci:// URL, or user@host:path; percent-encode any login in it"
    )]
    UnsupportedUrl,
    #[error("spec.repo must be oci://HOST/NAME, with the name in lower case and no login")]
    BadOciUrl,
    #[error("spec.{field} {value:?} is not a tag, or sha256: and 64 hex digits")]
    BadOciVersion { field: &'static str, value: String },
    #[error("spec.repo ends in a tag or digest, so leave out spec.revision, spec.semver and spec.branch")]
    TwoOciVersions,
    #[error("spec.repo is a local path, which needs the agent's flag --allow-local-repos")]
    LocalPath,
    #[error("spec.serviceAccount must be set, since the agent runs with --require-service-account")]
    NoAccount,
    #[error("spec.{field} {value:?} is not a valid Git name")]
    BadName { field: &'static str, value: String },
    #[error("spec.verify.secretName must name the Secret with the trusted keys")]
    NoTrustedKeys,
    #[error("spec.semver {0:?} is not a range such as 1.x or >=1.2.0 <2")]
    BadRange(String),
    #[error("spec.pollingInterval {0:?} is not a duration such as 30s or 1h15m")]
    BadInterval(String),
    #[error("spec.helm needs a repo and a chart, an oci:// URL in either, or the URL of an archive in chart")]
    NoChart,
    #[error("spec.helm.version {0:?} is not a version, or a range such as 1.x or >=1.2.0 <2")]
    BadVersion(String),
    #[error("a login in the chart's URL would be copied to every cluster; put it in the Secret of spec.helmSecretName")]
    LoginInUrl,
    #[error("spec.{0}")]
    BadOption(String),
    #[error(transparent)]
    Violation(#[from] crate::policy::Violation),
}

impl SpecError {
    /// Whether the spec would deploy with rights that it may not have. Any other fault does not stop a rollback.
    pub fn is_about_rights(&self) -> bool {
        matches!(self, Self::NoAccount | Self::Violation(_))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Remote {
    /// Without any credential.
    pub url: String,
    /// The host and port, or `None` for a path on the agent's own disk.
    pub host: Option<String>,
    /// What the URL had before its host.
    pub login: Option<Login>,
    pub reference: Reference,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, derive_more::Display)]
pub enum Reference {
    #[display("default branch")]
    DefaultBranch,
    #[display("branch {_0:?}")]
    Branch(String),
    /// A tag, or a commit's hash in full or in part.
    #[display("tag or commit {_0:?}")]
    Revision(String),
    /// The highest tag in a range of versions.
    #[display("tag in the range {_0:?}")]
    Range(String),
    /// Of an OCI artifact.
    #[display("{_0}")]
    Artifact(oci::Version),
}

impl Remote {
    pub fn of(spec: &GitRepoSpec, allow_local: bool) -> Result<Self, SpecError> {
        if spec.is_oci() { Self::of_artifact(spec) } else { Self::new(&spec.repo, Reference::of(spec)?, allow_local) }
    }

    /// A branch is a tag too, since artifacts are often tagged with the branch that they were built from.
    fn of_artifact(spec: &GitRepoSpec) -> Result<Self, SpecError> {
        let (repository, in_url) = oci::Repository::parse(spec.repo.trim()).ok_or(SpecError::BadOciUrl)?;
        let version = |field, value: &str| {
            let bad = || SpecError::BadOciVersion { field, value: value.into() };
            oci::Version::parse(value).map(Reference::Artifact).ok_or_else(bad)
        };
        let reference = match (in_url, spec.revision.as_str(), spec.semver.as_str(), spec.branch.as_str()) {
            (Some(in_url), "", "", "") => Reference::Artifact(in_url),
            (Some(_), ..) => return Err(SpecError::TwoOciVersions),
            (None, "", "", "") => version("repo", "latest")?,
            (None, "", "", branch) => version("branch", branch)?,
            (None, "", _, _) => Reference::of(spec)?,
            (None, revision, ..) => version("revision", revision)?,
        };
        Ok(Self { url: repository.url(), host: Some(repository.host), login: None, reference })
    }

    /// `None` unless it is in a registry.
    pub fn repository(&self) -> Option<oci::Repository> {
        Some(oci::Repository::parse(&self.url)?.0)
    }

    pub fn new(url: &str, reference: Reference, allow_local: bool) -> Result<Self, SpecError> {
        let url = url.trim();
        if url.starts_with("file:///") || url.starts_with('/') {
            let local = Self { url: url.into(), host: None, login: None, reference };
            return if allow_local { Ok(local) } else { Err(SpecError::LocalPath) };
        }
        let address = Address::parse(url).ok_or(SpecError::UnsupportedUrl)?;
        Ok(Self { url: address.url(), host: Some(address.host()), login: address.login(), reference })
    }

    /// The remote of one of this repository's submodules. It is never one on the agent's disk.
    pub fn submodule(&self, url: &str, commit: &str) -> Result<Self, &'static str> {
        let url = if url.starts_with("./") || url.starts_with("../") {
            Address::parse(&self.url).and_then(|parent| parent.join(url)).ok_or("its relative URL leads nowhere")?
        } else {
            url.into()
        };
        Self::new(&url, Reference::Revision(commit.into()), false).map_err(|_| "its URL is not HTTP, Git or SSH")
    }

    /// The URL as libgit2 takes it.
    pub fn transport_url(&self) -> String {
        Address::parse(&self.url).map_or_else(|| self.url.clone(), |address| address.transport_url())
    }

    pub fn is_ssh(&self) -> bool {
        Address::parse(&self.url).is_some_and(|address| address.is_ssh())
    }
}

impl Reference {
    /// A revision comes before a range, and that before a branch.
    fn of(GitRepoSpec { revision, semver, branch, .. }: &GitRepoSpec) -> Result<Self, SpecError> {
        if semver.is_empty() || !revision.is_empty() {
            return Self::new(revision, branch);
        }
        version::satisfies("1.0.0", semver).ok_or_else(|| SpecError::BadRange(semver.clone()))?;
        Ok(Self::Range(semver.clone()))
    }

    pub(crate) fn new(revision: &str, branch: &str) -> Result<Self, SpecError> {
        // These characters would turn a name into a refspec or a revision expression.
        let checked = |field, value: &str| {
            let plain = !value.contains(|c: char| c.is_control() || " ~^:?*[\\".contains(c)) && !value.contains("..");
            plain.then(|| value.to_owned()).ok_or_else(|| SpecError::BadName { field, value: value.into() })
        };
        Ok(match (revision, branch) {
            ("", "") => Self::DefaultBranch,
            ("", branch) => Self::Branch(checked("branch", branch)?),
            (revision, _) => Self::Revision(checked("revision", revision)?),
        })
    }

    /// The hash, if this may be one.
    pub fn hash(&self) -> Option<String> {
        let Self::Revision(name) = self else { return None };
        ((4..=40).contains(&name.len()) && name.chars().all(|c| c.is_ascii_hexdigit())).then(|| name.to_lowercase())
    }
}
