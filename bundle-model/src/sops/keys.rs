//! The age keys at hand, and the Secrets that a bundle may take them from.

use std::{collections::BTreeMap, io::Read, sync::Arc};

use age::{Decryptor, Identity, IdentityFile, armor::ArmoredReader};
use base64::{Engine, prelude::BASE64_STANDARD};
use itertools::Itertools;
use serde_json::Value;

use crate::{
    api::{Options, SecretRef},
    names,
    object::Lookup,
};

/// The Secret, in the agent's namespace, with the keys for every bundle that is no tenant.
const SHARED_SECRET: &str = "sops-age";
const ENTRY_SUFFIX: &str = ".agekey";
const KEY_PREFIX: &str = "AGE-SECRET-KEY-";
const MAX_KEYS: usize = 64;
/// A post-quantum recipient takes about 2 KiB.
const MAX_WRAPPED_BYTES: usize = 8192;

#[derive(Clone, Default)]
pub struct Keys {
    /// By public key.
    identities: BTreeMap<String, Arc<dyn Identity + Send + Sync>>,
    /// What each place that was looked in had, for the error about a file that no key fits.
    findings: Vec<String>,
}

impl Keys {
    /// The Secrets with a bundle's keys, each after its namespace. They are read with the bundle's rights. One with an
    /// invalid name is left out.
    pub fn secrets_for<'a>(options: &'a Options, agent_namespace: &'a str, is_tenant: bool) -> Vec<(&'a str, &'a str)> {
        let named = options.decryption.secret_ref.iter().map(|SecretRef { name, namespace }| {
            (if namespace.is_empty() { options.release_namespace() } else { namespace }, name.as_str())
        });
        let all = named.chain((!is_tenant).then_some((agent_namespace, SHARED_SECRET)));
        all.filter(|(namespace, name)| names::is_dns_label(namespace) && names::is_dns_subdomain(name))
            .dedup()
            .collect()
    }

    /// Adds the keys in a text such as `age-keygen` writes. `place` says where it is from.
    pub fn add(&mut self, place: &str, text: &[u8]) {
        let text = encoding_rs::UTF_8.decode(text).0;
        let words = text.lines().flat_map(|line| line.split('#').next().unwrap_or_default().split_whitespace());
        let found: Vec<_> = words.filter(|word| word.starts_with(KEY_PREFIX)).take(MAX_KEYS).map(parse).collect();
        self.note(match (found.iter().flatten().count(), found.len()) {
            (_, 0) => format!("{place} has no line that starts with {KEY_PREFIX}"),
            (valid, all) if valid < all => format!("{place} has a key that is damaged"),
            (1, _) => format!("{place} has another key"),
            (count, _) => format!("{place} has {count} other keys"),
        });
        let room = MAX_KEYS.saturating_sub(self.identities.len());
        self.identities.extend(found.into_iter().flatten().take(room));
    }

    pub fn add_secret(&mut self, place: &str, secret: &Value) {
        let mut entries = secret["data"]
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(name, _)| name.ends_with(ENTRY_SUFFIX))
            .peekable();
        if entries.peek().is_none() {
            self.note(format!("{place} has no entry whose name ends in {ENTRY_SUFFIX}"));
        }
        for (name, encoded) in entries {
            self.add(&format!("{name} in {place}"), &BASE64_STANDARD.decode(encoded.text("")).unwrap_or_default());
        }
    }

    /// Records why a place gave no key.
    pub fn note(&mut self, finding: String) {
        self.findings.push(finding);
    }

    pub(super) fn findings(&self) -> &[String] {
        &self.findings
    }

    pub(super) fn has(&self, recipient: &str) -> bool {
        self.identities.contains_key(recipient)
    }

    /// Decrypts the data key that a file has for one recipient.
    pub(super) fn unwrap(&self, recipient: &str, armored: &str) -> Option<[u8; 32]> {
        let identity: &dyn Identity =
            self.identities.get(recipient).filter(|_| armored.len() <= MAX_WRAPPED_BYTES)?.as_ref();
        let decryptor = Decryptor::new_buffered(ArmoredReader::new(armored.as_bytes())).ok()?;
        let mut key = Vec::new();
        decryptor.decrypt([identity].into_iter()).ok()?.read_to_end(&mut key).ok()?;
        key.try_into().ok()
    }
}

/// A secret key, after its public one.
fn parse(key: &str) -> Option<(String, Arc<dyn Identity + Send + Sync>)> {
    let (file, mut public) = (IdentityFile::from_buffer(key.as_bytes()).ok()?, Vec::new());
    file.write_recipients_file(&mut public).ok()?;
    Some((String::from_utf8(public).ok()?.trim().into(), file.into_identities().ok()?.pop()?.into()))
}
