//! The URLs of Git repositories, in all their spellings, and the logins in them.

use base64::{Engine, prelude::BASE64_STANDARD};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use url::{Host, Position, Url};

use crate::{oci, path, text::mask};

/// A URL, or the scp form `user@host:path`, which is `[user@host:port]:path` with a port.
#[derive(Clone)]
pub(crate) struct Address<'a> {
    /// The scheme, login, host and port. The scheme of the scp form is `ssh`.
    origin: Url,
    /// As it was written, since an SSH server does not decode what `Url` would escape.
    path: &'a str,
    is_scp: bool,
}

impl<'a> Address<'a> {
    /// `None` unless the scheme is one that Git is fetched by.
    pub fn parse(url: &'a str) -> Option<Self> {
        let is_scp = !url.contains("://");
        let (origin, path) = if is_scp {
            let (authority, path) = split_scp(url)?;
            (Url::parse(&format!("ssh://{authority}")).ok()?, path)
        } else {
            let (origin, path) = url.split_at(url.match_indices('/').nth(2).map_or(url.len(), |(at, _)| at));
            (Url::parse(origin).ok()?, path)
        };
        // Anything after the port was meant as part of the login or the host, so the host found is not the one meant.
        let is_whole = matches!(&origin[Position::AfterPort..], "" | "/") && (!is_scp || origin.path().is_empty());
        let is_git = matches!(origin.scheme(), "https" | "http" | "git" | "ssh");
        // Neither the host nor the path may pass for a flag or name a transport, as in `ext::`.
        let is_plain =
            !origin.host_str()?.starts_with('-') && !path.starts_with([':', '-']) && !url.contains(char::is_control);
        (is_whole && is_git && is_plain).then_some(Self { origin, path, is_scp })
    }

    pub fn is_ssh(&self) -> bool {
        self.origin.scheme() == "ssh"
    }

    /// The host in lower case, with its port unless that is the usual one.
    pub fn host(&self) -> String {
        self.origin[Position::BeforeHost..Position::AfterPort].to_lowercase()
    }

    /// The host as it was written, and an IPv6 address without its brackets.
    pub fn bare_host(&self) -> &str {
        self.origin.host_str().unwrap_or_default().trim_matches(['[', ']'])
    }

    pub fn port(&self) -> Option<u16> {
        self.origin.port()
    }

    /// libgit2 misreads an IPv6 address in two spellings, so those are rewritten.
    pub fn transport_url(&self) -> String {
        let is_ipv6 = matches!(self.origin.host(), Some(Host::Ipv6(_)));
        if is_ipv6 && self.origin.scheme() == "git" {
            // It names the host to the server by what precedes the first colon, and `git daemon` hangs up on a lone
            // bracket. The protocol has no login, so one can stand in that place.
            return self.url().replacen("://", "://ipv6:unused@", 1);
        }
        if !is_ipv6 || !self.is_scp {
            return self.url();
        }
        // In the scp form it takes the brackets for part of a name.
        let root = match self.path.chars().next() {
            Some('/') => "",
            Some('~') => "/",
            _ => "/~/",
        };
        Address { path: &format!("{root}{}", self.path), is_scp: false, ..self.clone() }.url()
    }

    /// The URL to connect to, and to show. Only SSH keeps its user there.
    pub fn url(&self) -> String {
        let (host, path) = (&self.origin[Position::BeforeHost..Position::AfterPort], self.path);
        let user = Some(self.origin.username()).filter(|user| !user.is_empty()).unwrap_or("git");
        match self.origin.scheme() {
            "ssh" if self.is_scp && self.port().is_some() => format!("[{}@{host}]:{path}", decoded(user)),
            "ssh" if self.is_scp => format!("{}@{host}:{path}", decoded(user)),
            "ssh" => format!("ssh://{user}@{host}{path}"),
            scheme => format!("{scheme}://{host}{path}"),
        }
    }

    pub fn login(&self) -> Option<Login> {
        let (username, password) = (self.origin.username(), self.origin.password().unwrap_or_default());
        Login::new(decoded(username), decoded(password)).filter(|_| !self.is_ssh())
    }

    /// A submodule's URL, which may be relative to this one.
    pub fn join(&self, relative: &str) -> Option<String> {
        let root = if self.path.starts_with('/') { "/" } else { "" };
        let path = format!("{root}{}", path::resolve(self.path, relative)?);
        Some(Address { path: &path, ..self.clone() }.url())
    }

    /// The same for every URL of one repository, whatever its case, scheme, port or `.git`.
    pub fn identity(&self) -> String {
        let path = decoded(self.path).to_lowercase();
        let path = path.trim_matches('/').trim_end_matches(".git");
        let host = self.origin.host_str().unwrap_or_default().to_lowercase();
        // Azure DevOps has an older host for each organization, and other hosts and paths for SSH.
        let azure = match host.strip_suffix(".visualstudio.com") {
            None if host == "dev.azure.com" => path.into(),
            None if host != "ssh.dev.azure.com" => return format!("{host}/{path}"),
            None | Some("vs-ssh") => path.trim_start_matches("v3/").into(),
            Some(organization) => format!("{organization}/{}", path.trim_start_matches("defaultcollection/")),
        };
        format!("dev.azure.com/{}", azure.replace("/_git/", "/"))
    }
}

/// Splits the scp form at the first colon outside brackets. Only an IPv6 address keeps them.
fn split_scp(url: &str) -> Option<(String, &str)> {
    let (before, path) = url.split_once(':')?;
    if !before.contains('[') {
        return Some((before.into(), path));
    }
    let (inner, path) = url.split_once("]:")?;
    let inner = inner.replacen('[', "", 1);
    let (user, host) = inner.split_at(inner.rfind('@').map_or(0, |at| at + 1));
    Some((if host.matches(':').count() > 1 { format!("{user}[{host}]") } else { inner.clone() }, path))
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

/// Whether two URLs have one scheme, host and port, and so may have the same credentials.
pub(crate) fn same_server(one: &str, other: &str) -> bool {
    let of_git = |url| Address::parse(url).map(|address| (address.origin.scheme().to_owned(), address.host()));
    let server = |url| of_git(url).or_else(|| Some((oci::SCHEME.into(), oci::Repository::parse(url)?.0.host)));
    server(one) == server(other)
}

/// Whether two URLs or paths name one repository.
pub fn same_repository(one: &str, other: &str) -> bool {
    let identity = |url: &str| {
        let plain = || url.trim_start_matches("file://").trim_end_matches('/').to_owned();
        Address::parse(url.trim()).map_or_else(plain, |address| address.identity())
    };
    identity(one) == identity(other)
}

/// What follows the host in a repository's URL, decoded.
pub(crate) fn repository_path(url: &str) -> Option<String> {
    Address::parse(url).map(|address| decoded(address.path))
}

/// What a URL has between its scheme and its host, with the `@`. This is found in the text, since messages also
/// show URLs that cannot be parsed.
fn userinfo(url: &str) -> &str {
    let authority = url.split_once("://").and_then(|(_, rest)| rest.split('/').next()).unwrap_or_default();
    authority.rfind('@').map_or("", |at| &authority[..=at])
}

/// Any URL, as a message may show it.
pub fn without_login(url: &str) -> String {
    url.replacen(&format!("://{}", userinfo(url)), "://", 1)
}

/// Another program's message about a URL, without the parts of the URL that may be a credential: its login unless that
/// is SSH's user, and each value of its query.
pub fn redact_url(message: &str, url: &str) -> String {
    let login = if url.starts_with("ssh://") { "" } else { userinfo(url).trim_end_matches('@') };
    let query = url.split_once('?').map_or("", |(_, query)| query);
    let values = query.split('&').map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
    let secrets = login.split(':').chain(values).filter(|part| part.len() >= 4).map(Into::into).collect();
    // The program may have escaped the login in its own way.
    mask(&message.split_inclusive(char::is_whitespace).map(without_login).collect::<String>(), secrets)
}

/// A user name and password. `Debug` does not show them.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, derive_more::Debug)]
#[debug("Login(***)")]
pub struct Login {
    pub username: String,
    pub password: String,
}

impl Login {
    /// A token on its own is sent as the user name.
    pub fn new(username: String, password: String) -> Option<Self> {
        match (username.is_empty(), password.is_empty()) {
            (true, true) => None,
            (true, false) => Some(Self { username: password, password: username }),
            (false, _) => Some(Self { username, password }),
        }
    }

    pub fn basic(&self) -> String {
        BASE64_STANDARD.encode(format!("{}:{}", self.username, self.password))
    }
}
