//! The hosts that analysis may call. The agent makes the request, so without such a list whoever can
//! write a template could reach whatever the agent can.

use std::{net::Ipv6Addr, str::FromStr};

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
        let has_port = |(_, port): &(&str, &str)| !port.ends_with(']') && text.parse::<Ipv6Addr>().is_err();
        let (host, port) = match text.rsplit_once(':').filter(has_port) {
            Some((host, port)) => (host, Some(port.parse().map_err(|_| RULE)?)),
            None => (text, None),
        };
        // An IPv6 address is kept as the host of a parsed URL spells it.
        if let Ok(address) = host.trim_matches(['[', ']']).parse() {
            return Ok(Self { host: url::Host::<String>::Ipv6(address).to_string(), port });
        }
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
