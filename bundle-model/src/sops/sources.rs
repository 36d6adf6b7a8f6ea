//! Decrypts the files and values of one version, before they are rendered.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

use super::{
    DecryptError, Decryptor,
    file::Decrypted,
    value::START,
    values::{self, CARRIED},
};
use crate::{
    cause::{Cause, Reason},
    content::Files,
};

/// How many files of one bundle are decrypted. Each costs a key exchange.
const MAX_FILES: usize = 1000;

/// What a render starts from.
pub struct Sources {
    /// By their paths in the repository, or in the bundle if `root` is empty.
    pub(crate) files: Files,
    /// The bundle's folder among them.
    pub(crate) root: String,
    pub(crate) decryption: Decryption,
}

/// What decryption made of a version.
#[derive(Clone, Default)]
pub struct Decryption {
    /// All files as Git has them, if any is encrypted.
    pub(crate) originals: Files,
    /// The values from Git, if any was encrypted.
    pub values: Option<Map<String, Value>>,
    /// The files that are now plaintext.
    pub(crate) decrypted: BTreeSet<String>,
    /// The files that are still encrypted. Another cluster may have their key, so only using one is an error.
    failures: BTreeMap<String, DecryptError>,
    /// The files that have stand-in values, each with why.
    pub stand_ins: BTreeMap<String, DecryptError>,
    /// Those of them of which whole objects are left out.
    pub incomplete: BTreeSet<String>,
    /// Those of them that have a number or a switch among the stand-ins.
    guessed: BTreeSet<String>,
}

impl From<Files> for Sources {
    fn from(content: Files) -> Self {
        let (files, root) = content.into_layout();
        Self { files, root, decryption: Decryption::default() }
    }
}

fn may_be_encrypted(bytes: &[u8]) -> bool {
    encoding_rs::UTF_8.decode(bytes).0.contains(START)
}

impl Sources {
    /// Whether keys may be needed, going by the text alone. `values` are those from Git.
    pub fn may_need_keys(&self, values: &Map<String, Value>) -> bool {
        values.contains_key(CARRIED) || self.files.iter().any(|(_, bytes)| may_be_encrypted(bytes))
    }

    /// Fails only for values that cannot be decrypted. See [`Decryption::failure_of`] for files.
    pub fn decrypt(&mut self, mut values: Map<String, Value>, decryptor: &Decryptor) -> Result<(), Cause> {
        let decryption = &mut self.decryption;
        decryption.originals = self.files.clone();
        let mut plain = BTreeMap::new();
        for (name, bytes) in self.files.iter().filter(|(_, bytes)| may_be_encrypted(bytes)).take(MAX_FILES) {
            match decryptor.decrypt(name, bytes).map(|it| it.and_then(|it| Ok((it.to_bytes()?, it)))) {
                Some(Ok((bytes, decrypted))) => {
                    decryption.note(name, decrypted);
                    plain.insert(name.to_owned(), bytes);
                }
                Some(Err(error)) => drop(decryption.failures.insert(name.into(), error)),
                None => {}
            }
        }
        self.files.rewrite(|name, _| plain.get(name).cloned());
        if values.contains_key(CARRIED) {
            for (name, decrypted) in
                values::decrypt(&mut values, decryptor).map_err(|(name, error)| cause(&name, &error))?
            {
                decryption.note(&name, decrypted);
            }
            decryption.values = Some(values);
        }
        Ok(())
    }

    pub fn has_plaintext(&self) -> bool {
        !self.decryption.decrypted.is_empty()
    }
}

fn cause(file: &str, error: &DecryptError) -> Cause {
    Cause::new(Reason::DecryptionFailed, error).at(file)
}

impl Decryption {
    fn note(&mut self, name: &str, decrypted: Decrypted) {
        self.guessed.extend(decrypted.has_guesses().then(|| name.into()));
        let Decrypted { has_plaintext, missing_key, is_incomplete, .. } = decrypted;
        self.decrypted.extend(has_plaintext.then(|| name.into()));
        self.stand_ins.extend(missing_key.map(|error| (name.into(), error)));
        self.incomplete.extend(is_incomplete.then(|| name.into()));
    }

    /// Fails if the lack of a key changes the render in a way that cannot be seen in it.
    pub fn require_comparable(&self) -> Result<(), Cause> {
        let first =
            self.stand_ins.iter().find(|(name, _)| self.incomplete.contains(*name) || self.guessed.contains(*name));
        first.map_or(Ok(()), |(name, error)| Err(cause(name, error)))
    }

    /// The files that are still encrypted.
    pub(crate) fn failed(&self) -> impl Iterator<Item = &str> {
        self.failures.keys().map(String::as_str)
    }

    /// Why a file is still encrypted, if it is.
    pub(crate) fn failure_of(&self, name: &str) -> Option<Cause> {
        self.failures.get(name).map(|error| cause(name, error))
    }

    /// The same for the file that holds an encrypted value.
    pub(crate) fn failure_for(&self, ciphertext: &str) -> Option<Cause> {
        let holds_it = |name: &&String| {
            self.originals.get(name).is_some_and(|bytes| encoding_rs::UTF_8.decode(bytes).0.contains(ciphertext))
        };
        self.failure_of(self.failures.keys().find(holds_it)?)
    }
}
