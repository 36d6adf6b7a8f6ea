//! The hosts that analysis may call. The agent makes the request, so without such a list whoever can
//! write a template could reach whatever the agent can.

use std::str::FromStr;

/// `host`, `host:port`, or either with `*.` in front for any name below it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPattern {
    host: String,
    port: Option<u16>,
}

impl FromStr for HostPattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const RULE: &str = "write host, host:port or *.domain, with no scheme or path";
        let (host, port) = match text.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
            Some((host, port)) => (host, Some(port.parse().map_err(|_| RULE)?)),
            None => (text, None),
        };
        let name = host.strip_prefix("*.").unwrap_or(host);
        let is_plain = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.[]:".contains(c));
        is_plain.then(|| Self { host: host.to_lowercase(), port }).ok_or(RULE)
    }
}

impl HostPattern {
    pub fn allows(&self, host: &str, port: u16) -> bool {
        let host = host.to_lowercase();
        self.port.is_none_or(|own| own == port)
            && self.host.strip_prefix('*').map_or(self.host == host, |domain| host.ends_with(domain))
    }
}
