//! The URLs of Git repositories, in all their spellings.

use percent_encoding::percent_decode_str;

use super::Login;
use crate::path;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Address<'a> {
    /// Empty in the spelling `user@host:path`.
    pub scheme: &'a str,
    userinfo: &'a str,
    /// With its port.
    pub host: &'a str,
    path: &'a str,
}

impl<'a> Address<'a> {
    pub fn parse(url: &'a str) -> Option<Self> {
        let (scheme, authority, path) = if let Some((scheme, rest)) = url.split_once("://") {
            let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            (scheme, authority, path)
        } else {
            let (authority, path) = url.split_once(':').filter(|(authority, _)| !authority.contains('/'))?;
            ("", authority, path)
        };
        let (userinfo, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        let is_host = host.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '[')
            && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._:[]".contains(c));
        let is_plain = !path.starts_with([':', '-']) && !url.contains(char::is_control);
        (is_host && is_plain).then_some(Self { scheme, userinfo, host, path })
    }

    pub fn is_ssh(&self) -> bool {
        matches!(self.scheme, "" | "ssh")
    }

    /// The URL to connect to, and to show. Only SSH keeps its user there.
    pub fn url(&self) -> String {
        let Self { scheme, userinfo, host, path } = self;
        let user = userinfo.split(':').next().filter(|user| !user.is_empty()).unwrap_or("git");
        match *scheme {
            "" => format!("{user}@{host}:{path}"),
            "ssh" => format!("ssh://{user}@{host}{path}"),
            _ => format!("{scheme}://{host}{path}"),
        }
    }

    pub fn login(&self) -> Option<Login> {
        let (username, password) = self.userinfo.split_once(':').unwrap_or((self.userinfo, ""));
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        Login::new(decoded(username), decoded(password)).filter(|_| !self.is_ssh())
    }

    pub fn host_name(&self) -> String {
        self.host
            .rsplit_once(':')
            .filter(|(_, port)| !port.ends_with(']'))
            .map_or(self.host, |(name, _)| name)
            .to_lowercase()
    }

    /// A submodule's URL, which may be relative to this one.
    pub fn join(&self, relative: &str) -> Option<String> {
        let root = if self.path.starts_with('/') { "/" } else { "" };
        let path = format!("{root}{}", path::resolve(self.path, relative)?);
        Some(Address { path: &path, ..*self }.url())
    }

    /// The same for every URL of one repository, whatever its case, scheme, port or `.git`.
    pub fn identity(&self) -> String {
        let path = percent_decode_str(self.path).decode_utf8_lossy().to_lowercase();
        let path = path.trim_matches('/').trim_end_matches(".git");
        let host = self.host_name();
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

/// Whether two URLs or paths name one repository.
pub fn same_repository(one: &str, other: &str) -> bool {
    let identity = |url: &str| {
        let plain = || url.trim_start_matches("file://").trim_end_matches('/').to_owned();
        Address::parse(url.trim()).map_or_else(plain, |address| address.identity())
    };
    identity(one) == identity(other)
}

/// Any URL, as a message may show it.
pub fn without_login(url: &str) -> String {
    match url.split_once("://") {
        Some((scheme, rest)) => {
            let authority = rest.split('/').next().unwrap_or_default();
            format!("{scheme}://{}", &rest[authority.rfind('@').map_or(0, |at| at + 1)..])
        }
        None => url.into(),
    }
}

/// The parts of any URL that may be a credential: what is before its host, and each value of its query.
pub fn secret_parts(url: &str) -> Vec<String> {
    let userinfo = Address::parse(url).filter(|address| !address.is_ssh()).map(|address| address.userinfo);
    let values = url
        .split_once('?')
        .into_iter()
        .flat_map(|(_, query)| query.split('&'))
        .map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
    userinfo
        .into_iter()
        .flat_map(|userinfo| userinfo.split(':'))
        .chain(values)
        .filter(|part| part.len() >= 4)
        .map(Into::into)
        .collect()
}
