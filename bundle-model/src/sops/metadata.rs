//! The `sops` section of a file, and the data key that it gives.

use serde::Deserialize;
use serde_json::Value;

use super::{DecryptError, Keys, value::Encrypted};
use crate::object::Lookup;

/// The other lists of wrapped keys, each with its name in messages.
const OTHER_KEY_TYPES: [(&str, &str); 6] = [
    ("pgp", "PGP"),
    ("kms", "AWS KMS"),
    ("gcp_kms", "Google Cloud KMS"),
    ("azure_kv", "Azure Key Vault"),
    ("hc_vault", "Vault"),
    ("hckms", "Huawei Cloud KMS"),
];

pub(super) struct Metadata {
    section: Value,
}

#[derive(Deserialize)]
struct WrappedKey {
    recipient: String,
    enc: String,
}

impl Metadata {
    /// `None` unless SOPS wrote the section.
    pub fn of(section: Value) -> Option<Self> {
        section.text("/mac").starts_with(super::value::START).then_some(Self { section })
    }

    /// All documents that were encrypted together have the same.
    pub fn mac(&self) -> &str {
        self.section.text("/mac")
    }

    pub fn covers_only_encrypted(&self) -> bool {
        matches!(&self.section["mac_only_encrypted"], it if *it == true || *it == "true")
    }

    /// The MAC as it was when the file was saved, in upper-case hex.
    pub fn stated_mac(&self, key: &[u8; 32]) -> Option<Vec<u8>> {
        Encrypted::parse(self.mac())?.decrypt(key, self.section.text("/lastmodified"))
    }

    pub fn data_key(&self, keys: &Keys) -> Result<[u8; 32], DecryptError> {
        let group = match self.section.items("/key_groups") {
            [] => &self.section,
            [only] => only,
            _ => return Err(DecryptError::KeyGroups),
        };
        let wrapped = group.items("/age").iter().filter_map(|it| WrappedKey::deserialize(it).ok());
        let (native, ssh): (Vec<_>, Vec<_>) = wrapped.partition(|it| !it.recipient.starts_with("ssh-"));
        if let Some(WrappedKey { recipient, enc }) = native.iter().find(|it| keys.has(&it.recipient)) {
            return keys.unwrap(recipient, enc).ok_or(DecryptError::Metadata);
        }
        let others = OTHER_KEY_TYPES.iter().filter(|(key, _)| !group[key].items("").is_empty()).map(|(_, name)| *name);
        let others: Vec<&str> = others.chain(ssh.first().map(|_| "an SSH key")).collect();
        Err(match (native.is_empty(), others.is_empty()) {
            (true, true) => DecryptError::Metadata,
            (true, false) => DecryptError::KeyType(others),
            (false, _) => DecryptError::NoKey {
                recipients: native.into_iter().map(|it| it.recipient).collect(),
                findings: keys.findings().to_vec(),
            },
        })
    }
}
