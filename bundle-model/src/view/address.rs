//! The URL of each page. People keep these, and notifications link to them.

use std::{fmt, str::FromStr};

use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use url::{Host, Url};

use super::Filter;
use crate::{
    api::{ResourceRef, SourceKind},
    names,
};

const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub page: Page,
    pub filter: Filter,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Page {
    Overview,
    Sources,
    Source(SourceKind, Name),
    Bundle(Name, Tab),
    Rollouts,
    Rollout(Name),
    Fleet,
}

/// The namespace and name of what a page is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Tab {
    Objects,
    Events,
    Logs,
    Drift,
    Retained,
    Clusters,
}

impl Tab {
    pub const ALL: [Self; 6] = [Self::Objects, Self::Events, Self::Logs, Self::Drift, Self::Retained, Self::Clusters];
}

impl Name {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub fn of(object: &ResourceRef) -> Self {
        Self::new(&object.namespace, &object.name)
    }

    pub fn is_valid(&self) -> bool {
        names::is_dns_label(&self.namespace) && names::is_dns_subdomain(&self.name)
    }
}

/// As two segments of a path.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", utf8_percent_encode(&self.namespace, SEGMENT), utf8_percent_encode(&self.name, SEGMENT))
    }
}

impl Page {
    /// The page of an object, if it is of a kind that has one. A name that is masked leads nowhere.
    pub fn of(object: &ResourceRef) -> Option<Self> {
        let name = Some(Name::of(object)).filter(Name::is_valid)?;
        match (object.api_version.split('/').next()?, object.kind.as_str()) {
            ("fleet.cattle.io", "GitRepo") => Some(Self::Source(SourceKind::GitRepo, name)),
            ("fleet.cattle.io", "HelmOp") => Some(Self::Source(SourceKind::HelmOp, name)),
            ("fleet.cattle.io", "Bundle") => Some(Self::Bundle(name, Tab::Objects)),
            ("ballast.dev", "Rollout") => Some(Self::Rollout(name)),
            _ => None,
        }
    }

    pub fn with(self, filter: Filter) -> Address {
        Address { page: self, filter }
    }

    fn parse(path: &str) -> Option<Self> {
        let named = |namespace, name| Some(Name::new(namespace, name)).filter(Name::is_valid);
        Some(match *path.strip_prefix('/')?.split_terminator('/').collect_vec() {
            [] => Self::Overview,
            ["repositories"] => Self::Sources,
            ["rollouts"] => Self::Rollouts,
            ["fleet"] => Self::Fleet,
            ["gitrepos", namespace, name] => Self::Source(SourceKind::GitRepo, named(namespace, name)?),
            ["helmops", namespace, name] => Self::Source(SourceKind::HelmOp, named(namespace, name)?),
            ["rollouts", namespace, name] => Self::Rollout(named(namespace, name)?),
            ["bundles", namespace, name] => Self::Bundle(named(namespace, name)?, Tab::Objects),
            ["bundles", namespace, name, tab] => Self::Bundle(
                named(namespace, name)?,
                Tab::ALL.into_iter().find(|it| it.to_string().to_lowercase() == tab)?,
            ),
            _ => return None,
        })
    }
}

impl fmt::Display for Page {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Overview => f.write_str("/"),
            Self::Sources => f.write_str("/repositories"),
            Self::Source(SourceKind::GitRepo, name) => write!(f, "/gitrepos/{name}"),
            Self::Source(SourceKind::HelmOp, name) => write!(f, "/helmops/{name}"),
            Self::Bundle(name, Tab::Objects) => write!(f, "/bundles/{name}"),
            Self::Bundle(name, tab) => write!(f, "/bundles/{name}/{}", tab.to_string().to_lowercase()),
            Self::Rollouts => f.write_str("/rollouts"),
            Self::Rollout(name) => write!(f, "/rollouts/{name}"),
            Self::Fleet => f.write_str("/fleet"),
        }
    }
}

impl Address {
    /// Reads a path with its query. `None` if no page has it.
    pub fn parse(text: &str) -> Option<Self> {
        let (path, query) = text.split_once('?').unwrap_or((text, ""));
        // A form also sends the fields that are empty.
        let query =
            query.split('&').filter(|pair| pair.split_once('=').is_some_and(|(_, value)| !value.is_empty())).join("&");
        Some(Page::parse(path)?.with(serde_urlencoded::from_str(&query).ok()?))
    }

    /// The same page, with another filter.
    pub fn with(&self, edit: impl FnOnce(&mut Filter)) -> Self {
        let mut address = self.clone();
        edit(&mut address.filter);
        address
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match serde_urlencoded::to_string(&self.filter).map_err(|_| fmt::Error)?.as_str() {
            "" => self.page.fmt(f),
            query => write!(f, "{}?{query}", self.page),
        }
    }
}

/// Where people reach the web view: a scheme, a host and a port.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[display("{}", _0.origin().ascii_serialization())]
pub struct Site(Url);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SiteError {
    #[error("give a URL with no path, such as https://ballast.example.com")]
    NotAnOrigin,
    #[error("use https, since a login must not cross a network in the clear")]
    NotEncrypted,
}

impl FromStr for Site {
    type Err = SiteError;

    fn from_str(text: &str) -> Result<Self, SiteError> {
        let is_bare = |url: &Url| url.as_str().strip_suffix('/') == Some(&url.origin().ascii_serialization());
        let url = Url::parse(text).ok().filter(is_bare).ok_or(SiteError::NotAnOrigin)?;
        match url.scheme() {
            "https" => Ok(Self(url)),
            "http" if is_loopback(&url) => Ok(Self(url)),
            _ => Err(SiteError::NotEncrypted),
        }
    }
}

impl Site {
    pub fn is_encrypted(&self) -> bool {
        self.0.scheme() == "https"
    }

    /// Whether a request's Host header names it.
    pub fn has_host(&self, host: &str) -> bool {
        format!("{}://{host}", self.0.scheme()).parse().as_ref() == Ok(self)
    }

    pub fn link(&self, page: &Page) -> String {
        format!("{self}{page}")
    }
}

/// Whether a URL can only lead to this machine.
pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}
