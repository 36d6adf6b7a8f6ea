//! The values that flags take.

use std::{net::SocketAddr, time::Duration};

use bundle_model::{api::SourceKind, names};

pub fn dns_label(text: &str) -> Result<String, &'static str> {
    names::is_dns_label(text).then(|| text.into()).ok_or("use at most 63 lower-case letters, digits and dashes")
}

/// Of a GitRepo, a bundle or a Cluster.
pub fn name(text: &str) -> Result<String, &'static str> {
    let rule = "use at most 63 of a-z, 0-9, - and .";
    names::is_short_name(text).then(|| text.into()).ok_or(rule)
}

/// A source on the command line.
#[derive(Clone, derive_more::Display)]
#[display("{}", kind.map_or_else(|| name.clone(), |kind| kind.qualify(name)))]
pub struct SourceName {
    /// `None` for a GitRepo if there is one of that name, and else a HelmOp.
    pub kind: Option<SourceKind>,
    pub name: String,
}

pub fn source(text: &str) -> Result<SourceName, &'static str> {
    let Some((kind, rest)) = text.split_once('/') else { return Ok(SourceName { kind: None, name: name(text)? }) };
    let kind = SourceKind::ALL.into_iter().find(|known| known.to_string().eq_ignore_ascii_case(kind));
    Ok(SourceName { kind: Some(kind.ok_or("write it as NAME, gitrepo/NAME or helmop/NAME")?), name: name(rest)? })
}

#[derive(Clone)]
pub enum TargetName {
    /// A source or, if it has no kind and there is none, a bundle.
    Any(SourceName),
    Bundle(String),
}

pub fn target(text: &str) -> Result<TargetName, &'static str> {
    match text.split_once('/') {
        Some((kind, rest)) if kind.eq_ignore_ascii_case("bundle") => name(rest).map(TargetName::Bundle),
        _ => source(text).map(TargetName::Any),
    }
}

/// Like [`duration`], for up to a year.
pub fn long_duration(text: &str) -> Result<Duration, &'static str> {
    let sensible = |duration: &Duration| !duration.is_zero() && *duration <= Duration::from_hours(366 * 24);
    humantime::parse_duration(text).ok().filter(sensible).ok_or("give a duration of up to a year, such as 2h or 3d")
}

/// For the commands that take a bundle too, and so find a HelmOp's by its name.
pub fn source_or_bundle(text: &str) -> Result<String, &'static str> {
    target(text).map(|(TargetName::Any(SourceName { name, .. }) | TargetName::Bundle(name))| name)
}

pub fn label(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("write it as key=value")
}

pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let parsed = if text.starts_with(':') { format!("[::]{text}").parse() } else { text.parse() };
    parsed.map_err(|_| "give an IP address and a port, such as 127.0.0.1:8080")
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let sensible = |duration: &Duration| !duration.is_zero() && *duration <= Duration::from_hours(24);
    humantime::parse_duration(text).ok().filter(sensible).ok_or("give a duration of up to a day, such as 90s or 5m")
}

pub fn commit(text: &str) -> Result<String, &'static str> {
    let text = text.strip_prefix("sha256:").unwrap_or(text);
    let is_hash = (7..=64).contains(&text.len()) && text.chars().all(|c| c.is_ascii_hexdigit());
    let named = || {
        Some(git2::Repository::discover(".").ok()?.revparse_single(text).ok()?.peel_to_commit().ok()?.id().to_string())
    };
    let commit = if is_hash { Some(text.to_lowercase()) } else { named() };
    commit.ok_or("give at least 7 digits of a hash, or a name that Git knows here")
}
