//! The [`SecretWords`] that this process knows of. Its log and its terminal output pass through them.

use std::{collections::BTreeMap, io};

use bundle_model::secret_words::SecretWords;
use parking_lot::RwLock;

/// By bundle. Only bundles that have any are here.
static WORDS: RwLock<BTreeMap<String, SecretWords>> = RwLock::new(BTreeMap::new());

pub fn set(bundle: &str, words: SecretWords) {
    if words.is_empty() {
        WORDS.write().remove(bundle);
    } else {
        WORDS.write().insert(bundle.into(), words);
    }
}

pub fn mask(text: &str) -> String {
    WORDS.read().values().fold(text.into(), |text, words| words.mask(&text))
}

/// Standard error, for a log that writes each line whole.
pub struct MaskedLog;

impl io::Write for MaskedLog {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        io::stderr().write_all(mask(&String::from_utf8_lossy(line)).as_bytes()).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}
