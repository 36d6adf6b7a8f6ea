//! Decrypts one file as a whole. Its MAC covers the values of all its documents in their order, so it can be checked
//! only before anything has sorted, split or patched them.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::Value;
use sha2::{Digest, Sha512};

use super::{
    DecryptError, Keys,
    ciphertext::is_for_an_operator,
    format::{self, Document, Format},
    metadata::Metadata,
    value::{Encrypted, START},
};
use crate::{path, yaml::Node};

/// What SOPS hashes first under `mac_only_encrypted`: the SHA-256 of this word.
const ONLY_ENCRYPTED_SEED: &str = "sops";
/// How many files may be joined into one. Each costs a key exchange.
const MAX_PARTS: usize = 100;
/// The fields without which a manifest cannot be checked at all.
const IDENTITY: [&str; 4] = ["apiVersion:", "kind:", "metadata:name:", "metadata:namespace:"];

#[derive(Clone, Default)]
pub struct Decryptor {
    pub keys: Keys,
    pub ignores_mac: bool,
    /// A file whose key is missing gets stand-in values, so that a command can check the rest.
    pub allows_stand_ins: bool,
}

pub(super) struct Decrypted {
    format: Format,
    documents: Vec<Document>,
    /// What each encrypted value has become.
    pub values: BTreeMap<String, Node>,
    pub has_plaintext: bool,
    /// Why some values are stand-ins.
    pub missing_key: Option<DecryptError>,
    /// A document was left out, since not even its kind and name are known.
    pub is_incomplete: bool,
}

impl Decrypted {
    /// Whether a stand-in is a number or a switch, and so cannot be told from a real value.
    pub fn has_guesses(&self) -> bool {
        self.values
            .values()
            .any(|node| self.missing_key.is_some() && matches!(node, Node::Scalar(it) if !it.is_string()))
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>, DecryptError> {
        format::write(self.format, &self.documents)
    }
}

impl Decryptor {
    /// `None` if the file is not encrypted, or is for an operator to decrypt.
    pub(super) fn decrypt(&self, name: &str, bytes: &[u8]) -> Option<Result<Decrypted, DecryptError>> {
        let (format, documents) = format::parse(name, bytes)?;
        let is_operators = |it: &Document| {
            let kind = it.content.get("kind").map_or("", Node::text);
            !kind.starts_with(START) && is_for_an_operator(kind)
        };
        (!documents.iter().any(is_operators)).then(|| {
            let decrypted = self.decrypt_all(format, documents)?;
            let hides_manifests = format == Format::Binary
                && decrypted.missing_key.is_some()
                && path::has_extension(name, &["yaml", "yml"]);
            Ok(Decrypted { is_incomplete: decrypted.is_incomplete || hides_manifests, ..decrypted })
        })
    }

    /// Files that were encrypted one by one may have been joined, so each run of documents has its own key and MAC.
    fn decrypt_all(&self, format: Format, documents: Vec<Document>) -> Result<Decrypted, DecryptError> {
        let mut result = Decrypted {
            format,
            documents: Vec::new(),
            values: BTreeMap::new(),
            has_plaintext: false,
            missing_key: None,
            is_incomplete: false,
        };
        let runs = documents.into_iter().chunk_by(|it| it.metadata.as_ref().map(|it| it.mac().to_owned()));
        for (index, (_, run)) in runs.into_iter().enumerate() {
            if index == MAX_PARTS {
                return Err(DecryptError::TooManyParts(MAX_PARTS));
            }
            let mut run = run.collect_vec();
            if let Some(metadata) = run.first_mut().and_then(|first| first.metadata.take()) {
                self.decrypt_run(&metadata, &mut run, &mut result)?;
            }
            result.documents.extend(run);
        }
        Ok(result)
    }

    fn decrypt_run(
        &self,
        metadata: &Metadata,
        run: &mut Vec<Document>,
        result: &mut Decrypted,
    ) -> Result<(), DecryptError> {
        let key = match metadata.data_key(&self.keys) {
            Err(missing @ DecryptError::NoKey { .. }) if self.allows_stand_ins => {
                result.missing_key = Some(missing);
                None
            }
            key => Some(key?),
        };
        result.has_plaintext |= key.is_some();
        let covers_all = !metadata.covers_only_encrypted();
        let mut walk = Walk { key, covers_all, hash: Sha512::new(), values: &mut result.values, hides_identity: false };
        if !covers_all {
            walk.hash.update(sha2::Sha256::digest(ONLY_ENCRYPTED_SEED));
        }
        let mut known = Vec::new();
        for mut document in std::mem::take(run) {
            let is_manifest = ["apiVersion", "kind"].iter().all(|key| document.content.get(key).is_some());
            walk.node("", &mut document.content)?;
            let is_unknown = std::mem::take(&mut walk.hides_identity) && is_manifest;
            result.is_incomplete |= is_unknown;
            known.extend((!is_unknown).then_some(document));
        }
        *run = known;
        let actual = hex::encode_upper(walk.hash.finalize());
        match key.filter(|_| !self.ignores_mac) {
            Some(key) if metadata.stated_mac(&key).as_deref() != Some(actual.as_bytes()) => Err(DecryptError::Mac),
            _ => Ok(()),
        }
    }
}

struct Walk<'a> {
    /// `None` puts stand-ins in place of the values.
    key: Option<[u8; 32]>,
    covers_all: bool,
    hash: Sha512,
    values: &'a mut BTreeMap<String, Node>,
    hides_identity: bool,
}

impl Walk<'_> {
    /// `path` has each key around the node, followed by a colon. List indexes are no part of it.
    fn node(&mut self, path: &str, node: &mut Node) -> Result<(), DecryptError> {
        match node {
            Node::Map(entries) => {
                entries.iter_mut().try_for_each(|(key, child)| self.node(&format!("{path}{key}:"), child))?;
            }
            Node::List(items) => {
                items.retain(|item| !Encrypted::is_comment(item.text()));
                items.iter_mut().try_for_each(|item| self.node(path, item))?;
            }
            _ => match Encrypted::parse(node.text()) {
                Some(encrypted) => {
                    let plain = self.decrypt(path, &encrypted)?;
                    self.values.insert(std::mem::replace(node, plain.clone()).text().into(), plain);
                }
                None if self.covers_all => self.hash.update(as_hashed(&node.to_value())),
                None => {}
            },
        }
        Ok(())
    }

    fn decrypt(&mut self, path: &str, encrypted: &Encrypted) -> Result<Node, DecryptError> {
        let Some(key) = &self.key else {
            self.hides_identity |= IDENTITY.contains(&path);
            return Ok(encrypted.stand_in());
        };
        let plaintext = encrypted.decrypt(key, path).inspect(|plaintext| self.hash.update(plaintext));
        let failed = || DecryptError::Value(path.trim_end_matches(':').replace(':', "."));
        plaintext.and_then(|plaintext| encrypted.typed(plaintext)).ok_or_else(failed)
    }
}

/// A value that is not encrypted, as SOPS puts it into the MAC.
fn as_hashed(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Bool(true) => "True".into(),
        Value::Bool(false) => "False".into(),
        // Unlike JSON's, this form never has an exponent.
        Value::Number(number) => {
            number.as_f64().filter(|_| number.is_f64()).map_or(number.to_string(), |it| it.to_string())
        }
        _ => String::new(),
    }
}
