//! What `helm.chart`, `helm.repo` and `helm.version` name.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    api::HelmOptions,
    digest::sha256_hex,
    path,
    remote::{Reference, Remote, without_login},
    version,
};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SourceError {
    #[error("the repository must be an https://, http:// or oci:// URL")]
    Repository,
    #[error("helm.repo needs the chart's name in helm.chart")]
    Unnamed,
    #[error("helm.chart is not a folder, an archive, or a URL of a chart or Git repository")]
    Chart,
}

#[derive(Debug, PartialEq, Eq)]
pub enum ChartSource {
    /// From the bundle's folder.
    Folder(String),
    /// An archive, from the bundle's folder.
    Packed(String),
    Remote(RemoteChart),
}

/// An empty version is the newest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RemoteChart {
    Indexed {
        repository: String,
        name: String,
        version: String,
    },
    Oci {
        url: String,
        version: String,
    },
    /// An OCI `helm.repo` beside a `helm.chart` that it does not end in. See [`Self::candidates`].
    OciOrBelow {
        repository: String,
        /// The chart's name below the repository.
        url: String,
        version: String,
    },
    Archive {
        url: String,
        folder: String,
    },
    Git {
        remote: Remote,
        folder: String,
    },
}

impl ChartSource {
    pub fn of(helm: &HelmOptions) -> Result<Self, SourceError> {
        let (chart, version) = (helm.chart.trim(), helm.version.trim());
        if helm.repo.trim().starts_with("oci://") {
            return Ok(Self::Remote(RemoteChart::in_registry(helm.repo.trim(), chart, version)));
        }
        if !helm.repo.is_empty() {
            return RemoteChart::in_repository(helm.repo.trim(), chart, version).map(Self::Remote);
        }
        if chart.starts_with("oci://") {
            return RemoteChart::in_repository(chart, "", version).map(Self::Remote);
        }
        let is_hosted = ["github.com/", "gitlab.com/", "bitbucket.org/"].iter().any(|host| chart.starts_with(host));
        if is_hosted || chart.contains("://") || chart.contains('@') && chart.contains(':') {
            return RemoteChart::at_url(chart, is_hosted).map(Self::Remote).ok_or(SourceError::Chart);
        }
        let is_packed = path::has_extension(chart, &crate::archive::EXTENSIONS);
        Ok(if is_packed { Self::Packed(chart.into()) } else { Self::Folder(chart.into()) })
    }

    /// Where a scan leaves a chart that is no folder of the repository, from the bundle's folder.
    pub fn stored_at(helm: &HelmOptions) -> String {
        format!(".chart/{}", sha256_hex(format!("{}:{}:{}", helm.chart, helm.repo, helm.version)))
    }
}

impl RemoteChart {
    pub(super) fn in_repository(repository: &str, name: &str, version: &str) -> Result<Self, SourceError> {
        let (repository, version) = (repository.trim_end_matches('/'), version.to_owned());
        match repository.split_once("://").map(|(scheme, _)| scheme) {
            Some("oci") => Ok(Self::Oci { url: path::join(repository, name), version }),
            Some("https" | "http") if name.is_empty() => Err(SourceError::Unnamed),
            Some("https" | "http") => Ok(Self::Indexed { repository: repository.into(), name: name.into(), version }),
            _ => Err(SourceError::Repository),
        }
    }

    fn in_registry(repository: &str, name: &str, version: &str) -> Self {
        let (repository, version) = (repository.trim_end_matches('/').to_owned(), version.to_owned());
        if !path::is_plain(name) || name.contains(':') || path::split(&repository).1 == name {
            return Self::Oci { url: repository, version };
        }
        Self::OciOrBelow { url: path::join(&repository, name), repository, version }
    }

    /// Where to look for it, in order. As in Fleet, an OCI `helm.repo` is the whole name of a chart. Only if the
    /// registry has none there is `helm.chart` looked for below it.
    pub fn candidates(&self) -> Vec<Self> {
        match self {
            Self::OciOrBelow { repository, url, version } => {
                [repository, url].map(|url| Self::Oci { url: url.clone(), version: version.clone() }).into()
            }
            other => vec![other.clone()],
        }
    }

    /// The spelling of go-getter, which Fleet follows: `[git::]URL[//folder][?ref=name]`.
    fn at_url(text: &str, is_hosted: bool) -> Option<Self> {
        let (forced, text) = text.split_once("::").filter(|(word, _)| !word.contains(['/', '['])).unwrap_or(("", text));
        let (location, query) = text.split_once('?').unwrap_or((text, ""));
        let after_scheme = location.find("://").map_or(0, |at| at + 3);
        let (url, folder) = match location[after_scheme..].find("//") {
            Some(at) => (&location[..after_scheme + at], &location[after_scheme + at + 2..]),
            None if is_hosted && !location.starts_with("gitlab") => location
                .match_indices('/')
                .nth(2)
                .map_or((location, ""), |(at, _)| (&location[..at], &location[at + 1..])),
            None => (location, ""),
        };
        let folder = path::resolve("", folder)?;
        if url.starts_with("http") && !matches!(forced, "git" | "ssh") {
            let url = if query.is_empty() { url.into() } else { format!("{url}?{query}") };
            return Some(Self::Archive { url, folder });
        }
        let named = query.split('&').find_map(|pair| pair.strip_prefix("ref=")).unwrap_or_default();
        let url = if is_hosted { format!("https://{url}") } else { url.into() };
        Some(Self::Git { remote: Remote::new(&url, Reference::new(named, "").ok()?, false).ok()?, folder })
    }

    /// What `helmRepoURLRegex` is tested against.
    pub fn url(&self) -> &str {
        match self {
            Self::Indexed { repository: url, .. } | Self::Oci { url, .. } | Self::Archive { url, .. } => url,
            Self::OciOrBelow { repository, .. } => repository,
            Self::Git { remote, .. } => &remote.url,
        }
    }

    /// The host and port that it comes from.
    pub fn server(&self) -> String {
        match self {
            Self::Git { remote, .. } => remote.host.clone().unwrap_or_default(),
            _ => without_login(self.url()).split('/').nth(2).unwrap_or_default().into(),
        }
    }

    /// Whether a later download may give another chart, as for a version range or a branch.
    pub fn floats(&self) -> bool {
        match self {
            Self::Indexed { version, .. } | Self::Oci { version, .. } | Self::OciOrBelow { version, .. } => {
                !version::is_exact(version)
            }
            Self::Archive { .. } => true,
            Self::Git { remote, .. } => remote.reference.hash().is_none(),
        }
    }
}

/// Without the login or the query of its URL, either of which may be a credential.
impl fmt::Display for RemoteChart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&without_login(self.url().split('?').next().unwrap_or_default()))?;
        match self {
            Self::Indexed { name, version, .. } => f.write_str(format!(" {name} {version}").trim_end()),
            Self::Oci { version, .. } | Self::OciOrBelow { version, .. } => {
                f.write_str(format!(" {version}").trim_end())
            }
            Self::Archive { .. } | Self::Git { .. } => Ok(()),
        }
    }
}
