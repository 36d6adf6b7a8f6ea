//! Repositories and manifests of an OCI registry.

use std::{collections::BTreeMap, sync::LazyLock};

use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::version;

pub const SCHEME: &str = "oci://";
/// The kinds of manifest that are asked for, as an `Accept` header.
pub const MANIFEST_TYPES: &str = "application/vnd.oci.image.manifest.v1+json,application/vnd.oci.image.index.v1+json,\
    application/vnd.docker.distribution.manifest.v2+json,application/vnd.docker.distribution.manifest.list.v2+json";
const FLUX_LAYER: &str = "application/vnd.cncf.flux.content.v1.tar+gzip";
const HELM_CONFIG: &str = "application/vnd.cncf.helm.config.v1+json";
const HELM_LAYERS: [&str; 2] = ["application/vnd.cncf.helm.chart.content.v1.tar+gzip", "application/tar+gzip"];

/// The host, the name, and then a tag or a digest, either of which may be absent.
static URL: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let (host, part) =
        (r"(?:[A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\])(?::[0-9]+)?", "[a-z0-9]+(?:[._-]+[a-z0-9]+)*");
    Regex::new(&format!("^{SCHEME}({host})/({part}(?:/{part})*)/?(?::([^@]+))?(?:@(.+))?$")).ok()
});

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repository {
    /// With its port.
    pub host: String,
    name: String,
}

/// What names one manifest of a repository. It is safe to put in a URL's path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, derive_more::Display)]
pub enum Version {
    #[display("{_0}")]
    Tag(String),
    /// The 64 hex digits of a SHA-256.
    #[display("sha256:{_0}")]
    Digest(String),
}

impl Version {
    pub fn parse(text: &str) -> Option<Self> {
        if let Some(hex) = text.strip_prefix("sha256:") {
            let is_hash = hex.len() == 64 && hex.chars().all(|c| matches!(c, '0'..='9' | 'a'..='f'));
            return is_hash.then(|| Self::Digest(hex.into()));
        }
        // A tag cannot have the `+` of a version, so Helm and Flux write `_`.
        let is_tag = (1..=128).contains(&text.len())
            && !text.starts_with(['.', '-'])
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "_.-+".contains(c));
        is_tag.then(|| Self::Tag(text.replace('+', "_")))
    }

    /// The highest of some tags in a range. An empty one has every release.
    pub fn highest(tags: &[String], range: &str) -> Option<Self> {
        let range = if range.is_empty() { "*" } else { range };
        let versions: Vec<String> = tags.iter().map(|tag| tag.replace('_', "+")).collect();
        version::highest_first(versions.iter().map(String::as_str), range).find_map(Self::parse)
    }

    /// Empty for a digest.
    pub fn tag(&self) -> &str {
        if let Self::Tag(tag) = self { tag } else { "" }
    }
}

impl Repository {
    /// Also returns the version that the URL ends in, if any. A digest comes before a tag.
    pub fn parse(url: &str) -> Option<(Self, Option<Version>)> {
        let parts = URL.as_ref()?.captures(url)?;
        let version = match parts.get(4).or(parts.get(3)) {
            Some(text) => Some(Version::parse(text.as_str())?),
            None => None,
        };
        Some((Self { host: parts.get(1)?.as_str().to_lowercase(), name: parts.get(2)?.as_str().into() }, version))
    }

    pub fn url(&self) -> String {
        format!("{SCHEME}{}/{}", self.host, self.name)
    }

    /// Where its manifests, blobs and tags are.
    pub fn api_url(&self, is_plain_http: bool) -> String {
        let scheme = if is_plain_http { "http" } else { "https" };
        let host = if is_docker_hub(&self.host) { "registry-1.docker.io" } else { &self.host };
        format!("{scheme}://{host}/v2/{}/", self.path())
    }

    /// What a token must allow.
    pub fn scope(&self) -> String {
        format!("repository:{}:pull", self.path())
    }

    /// Whether a key of Docker's `auths` names its registry. That may be a host or a URL.
    pub fn is_at(&self, key: &str) -> bool {
        let host = key.split_once("://").map_or(key, |(_, rest)| rest).split('/').next().unwrap_or_default();
        host.eq_ignore_ascii_case(&self.host) || is_docker_hub(host) && is_docker_hub(&self.host)
    }

    fn path(&self) -> String {
        let is_official = is_docker_hub(&self.host) && !self.name.contains('/');
        format!("{}{}", if is_official { "library/" } else { "" }, self.name)
    }
}

fn is_docker_hub(host: &str) -> bool {
    ["docker.io", "index.docker.io", "registry-1.docker.io"].contains(&host)
}

/// The manifest of an artifact, or an index of other manifests.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Manifest {
    config: Descriptor,
    layers: Option<Vec<Descriptor>>,
    manifests: Option<Vec<Descriptor>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Descriptor {
    pub media_type: String,
    pub artifact_type: String,
    digest: String,
    pub size: u64,
    pub annotations: BTreeMap<String, String>,
}

impl Descriptor {
    /// `None` unless it has a SHA-256.
    pub fn version(&self) -> Option<Version> {
        Version::parse(&self.digest).filter(|version| matches!(version, Version::Digest(_)))
    }
}

/// Why a manifest has nothing to deploy.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum LayerError {
    #[error("it is a Helm chart; deploy that with a HelmOp, or name it in a fleet.yaml")]
    IsChart,
    #[error("it is not a Helm chart")]
    NoChart,
    #[error("it has no layer; an index of several images cannot be deployed")]
    NoLayer,
}

impl Manifest {
    pub fn layers(&self) -> &[Descriptor] {
        self.layers.as_deref().unwrap_or_default()
    }

    pub fn manifests(&self) -> &[Descriptor] {
        self.manifests.as_deref().unwrap_or_default()
    }

    /// The layer with an artifact's files: the one that Flux has pushed, or else the first.
    pub fn files_layer(&self) -> Result<&Descriptor, LayerError> {
        if self.config.media_type == HELM_CONFIG {
            return Err(LayerError::IsChart);
        }
        let of_flux = self.layers().iter().find(|layer| layer.media_type == FLUX_LAYER);
        of_flux.or(self.layers().first()).ok_or(LayerError::NoLayer)
    }

    pub fn chart_layer(&self) -> Result<&Descriptor, LayerError> {
        self.layers().iter().find(|layer| HELM_LAYERS.contains(&layer.media_type.as_str())).ok_or(LayerError::NoChart)
    }
}
