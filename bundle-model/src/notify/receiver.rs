//! The address and credentials in a Notifier's Secret. The address may itself be a secret, so no error quotes it.

use std::time::Duration;

use url::Url;

use crate::{
    analysis::HostPattern,
    http::HttpRequest,
    source::{Access, Entries},
    text::mask,
};

const TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReceiverError {
    #[error("spec.secretName must name a Secret with the receiver's address")]
    NoSecretName,
    #[error("the Secret {0} does not exist")]
    NoSecret(String),
    #[error("its Secret needs the key {0}")]
    NoKey(&'static str),
    #[error("the address in its Secret is not an http:// or https:// URL")]
    Address,
    #[error("the address in its Secret is on a host that the agent's --notification-host flags do not allow")]
    Host,
    #[error(
        "the Git host's name for the repository cannot be told from spec.repo; give it as the Secret's key repository"
    )]
    Repository,
}

#[derive(Clone, PartialEq)]
pub struct Receiver {
    pub(super) address: Url,
    entries: Entries,
}

impl Receiver {
    /// With no `hosts`, any is allowed.
    pub fn new(entries: &Entries, hosts: &[HostPattern]) -> Result<Self, ReceiverError> {
        let address = entry(entries, "address").ok_or(ReceiverError::NoKey("address"))?;
        let address = Url::parse(&address).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let address = address.ok_or(ReceiverError::Address)?;
        let (host, port) = (address.host_str().unwrap_or_default(), address.port_or_known_default().unwrap_or(0));
        if !hosts.is_empty() && !hosts.iter().any(|allowed| allowed.allows(host, port)) {
            return Err(ReceiverError::Host);
        }
        Ok(Self { address, entries: entries.clone() })
    }

    pub(super) fn get(&self, key: &str) -> Option<String> {
        entry(&self.entries, key)
    }

    pub(super) fn require(&self, key: &'static str) -> Result<String, ReceiverError> {
        self.get(key).ok_or(ReceiverError::NoKey(key))
    }

    /// The certificate authorities to trust.
    pub fn access(&self) -> Access {
        Access { authorities: self.get("ca.crt").unwrap_or_default(), ..Access::default() }
    }

    /// Text from the HTTP client, without any part of the address.
    pub fn redact(&self, text: &str) -> String {
        let parts = [self.address.as_str(), self.address.host_str().unwrap_or_default()];
        mask(text, parts.map(Into::into).into())
    }

    pub(super) fn post(&self) -> HttpRequest {
        request("POST", &self.address)
    }
}

pub(super) fn request(method: &str, url: &Url) -> HttpRequest {
    HttpRequest::new(method, url.as_str(), TIMEOUT)
}

/// A file that a Secret was made from usually ends in a line break.
fn entry(entries: &Entries, key: &str) -> Option<String> {
    Some(entries.get(key)?.trim().trim_start_matches('\u{feff}').to_owned()).filter(|text| !text.is_empty())
}
