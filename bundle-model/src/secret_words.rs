//! The words in the names of a sensitive render's objects that do not come from Git, and so may be from a Secret.
//!
//! Unlike a value, a name is needed to say anything about an object, and Ballast repeats it unchanged. So only these
//! words are masked, wherever text leaves the agent or the command line.

use std::{borrow::Cow, collections::BTreeSet};

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{api::ResourceRef, content::Files, manifest::Manifest, mask::MASK, object::ObjectId};

/// A shorter number is an index or a port, and would also match the counts and dates in a text.
const SHORTEST_NUMBER: usize = 6;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecretWords(BTreeSet<String>);

fn words_of(id: &ObjectId) -> impl Iterator<Item = &str> {
    [&id.namespace, &id.name].into_iter().flat_map(|name| name.split(|c: char| !c.is_alphanumeric()))
}

impl SecretWords {
    /// The `manifests` were rendered from `files` and `values` for a `release`, and from what was read in the cluster.
    /// Charts cut names short and change their case, so a word may be any part of those sources.
    pub fn of(manifests: &[Manifest], files: &Files, values: &Map<String, Value>, release: &str) -> Self {
        let is_small_number = |word: &str| word.len() < SHORTEST_NUMBER && word.bytes().all(|it| it.is_ascii_digit());
        let words = manifests.iter().flat_map(|it| words_of(&it.id)).filter(|word| !is_small_number(word));
        let mut words: BTreeSet<String> = words.map(Into::into).collect();
        let given = [release.into(), Value::from(values.clone()).to_string().into()];
        let in_files = files.iter().flat_map(|(name, bytes)| [name.into(), String::from_utf8_lossy(bytes)]);
        for text in given.into_iter().chain(in_files).map(|text: Cow<'_, str>| text.to_lowercase()) {
            words.retain(|word| !text.contains(&word.to_lowercase()));
        }
        Self(words)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn insert(&mut self, word: &str) {
        self.0.insert(word.into());
    }

    pub fn extend(&mut self, other: &Self) {
        self.0.extend(other.0.iter().cloned());
    }

    /// Drops the words that none of these objects has.
    pub fn retain_in<'a>(&mut self, ids: impl Iterator<Item = &'a ObjectId>) {
        self.0 = ids.flat_map(words_of).filter(|word| self.0.contains(*word)).map(Into::into).collect();
    }

    pub fn mask(&self, text: &str) -> String {
        if self.is_empty() {
            return text.into();
        }
        let runs = text.chars().chunk_by(|c| c.is_alphanumeric());
        let runs = runs.into_iter().map(|(_, run)| run.collect::<String>());
        runs.map(|run| if self.0.contains(&run) { MASK.into() } else { run }).collect()
    }

    pub fn mask_name(&self, object: ResourceRef) -> ResourceRef {
        ResourceRef { namespace: self.mask(&object.namespace), name: self.mask(&object.name), ..object }
    }
}
