//! Finds a server's keys in a known_hosts file, as OpenSSH does. A line that cannot be read is skipped.

use std::net::Ipv6Addr;

use base64::{Engine, prelude::BASE64_STANDARD};
use glob::Pattern;
use hmac::{Hmac, KeyInit, Mac};
use itertools::Itertools;
use sha1::Sha1;

use super::{Address, Remote};

const KEY_TYPES: [&str; 5] =
    ["ssh-ed25519", "ecdsa-sha2-nistp256", "ecdsa-sha2-nistp384", "ecdsa-sha2-nistp521", "ssh-rsa"];
/// In base64. libssh2 refuses a shorter key and a longer line; RSA's largest key has 2,768 characters.
const KEY_LENGTHS: std::ops::Range<usize> = 20..3000;

impl Remote {
    /// The keys that `known_hosts` has for this server, as a file for libssh2. That library knows no wildcards or
    /// markers and refuses a whole file for one bad line, so it gets only lines that are written here.
    pub fn host_keys(&self, known_hosts: &str) -> String {
        let Some(address) = Address::parse(&self.url) else { return String::new() };
        let (host, port) = (address.bare_host(), address.port().unwrap_or(22));
        // A key that is listed without a port serves every port.
        let names = [format!("[{host}]:{port}"), host.to_owned()].map(|name| name.to_lowercase());
        let lines = || known_hosts.trim_start_matches('\u{feff}').lines().map(str::split_whitespace);
        let revoked: Vec<&str> =
            lines().filter_map(|mut words| (words.next()? == "@revoked").then(|| words.nth(2))?).collect();
        let entries = lines().filter_map(|mut words| words.next_tuple());
        let usable = entries.filter(|&(hosts, kind, key)| {
            !hosts.starts_with(['#', '@'])
                && names.iter().any(|name| lists(hosts, name))
                && is_key(kind, key)
                && !revoked.contains(&key)
        });
        usable.map(|(_, kind, key)| format!("{host} {kind} {key}\n")).join("")
    }
}

/// Whether the first field of a line, a hash or a list of patterns, covers a name.
fn lists(hosts: &str, name: &str) -> bool {
    if let Some((salt, hash)) = hosts.strip_prefix("|1|").and_then(|rest| rest.split_once('|')) {
        let is_match = || {
            let mac = Hmac::<Sha1>::new_from_slice(&BASE64_STANDARD.decode(salt).ok()?).ok()?;
            mac.chain_update(name).verify_slice(&BASE64_STANDARD.decode(hash).ok()?).ok()
        };
        return is_match().is_some();
    }
    let patterns = || hosts.split(',');
    patterns().any(|pattern| matches(pattern, name))
        && !patterns().filter_map(|pattern| pattern.strip_prefix('!')).any(|pattern| matches(pattern, name))
}

/// Only `*` and `?` are wildcards. An IPv6 address matches in any of its spellings.
fn matches(pattern: &str, name: &str) -> bool {
    let (host, port) = pattern.strip_prefix('[').and_then(|rest| rest.split_once(']')).unwrap_or((pattern, ""));
    if let Ok(address) = host.parse::<Ipv6Addr>() {
        let address = url::Host::<String>::Ipv6(address).to_string();
        return if port.is_empty() { name == address.trim_matches(['[', ']']) } else { name == address + port };
    }
    let escaped = pattern.to_lowercase().chars().dedup_by(|a, b| (*a, *b) == ('*', '*')).map(escape).join("");
    Pattern::new(&escaped).is_ok_and(|pattern| pattern.matches(name))
}

fn escape(c: char) -> String {
    if matches!(c, '[' | ']') { format!("[{c}]") } else { c.into() }
}

/// A key is a series of fields, each after its length. The first repeats its type.
fn is_key(kind: &str, key: &str) -> bool {
    let bytes = BASE64_STANDARD.decode(key).unwrap_or_default();
    let (mut fields, mut rest) = (Vec::new(), bytes.as_slice());
    while let Some((field, after)) = rest
        .split_first_chunk()
        .and_then(|(length, after)| after.split_at_checked(u32::from_be_bytes(*length) as usize))
    {
        fields.push(field);
        rest = after;
    }
    let is_whole = rest.is_empty() && fields.len() > 1 && fields[0] == kind.as_bytes();
    is_whole && KEY_TYPES.contains(&kind) && KEY_LENGTHS.contains(&key.len())
}
