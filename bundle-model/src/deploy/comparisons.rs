//! What the server said of edited objects, kept in the inventory so that a restarted agent need not ask again.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_with::{As, Same, Seq};

use super::{Answer, Drift};
use crate::{api::ComparePatch, digest::Digest, object::ObjectId};

/// The most that are kept, as JSON. The objects beyond it are compared again after a restart.
const MAX_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Comparisons {
    /// The digest of the bundle's `comparePatches` and of the release of Ballast. Under others, none of these holds.
    rules: Digest,
    #[serde(with = "As::<Seq<(Same, Same)>>")]
    objects: BTreeMap<ObjectId, Comparison>,
}

/// How an object differs from its manifest, and the digests of the two as they were compared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    pub desired: Digest,
    pub live: Digest,
    pub drift: Drift,
}

impl Comparisons {
    pub fn rules(compare_patches: &[ComparePatch]) -> Digest {
        Digest::of(&json!([env!("CARGO_PKG_VERSION"), compare_patches]))
    }

    /// Leaves out refusals, which can end while the object stays as it is, and missing objects, which can come back
    /// without our label.
    pub fn of(rules: Digest, answers: &BTreeMap<ObjectId, Answer>) -> Self {
        let lasting = answers.iter().filter_map(|(id, answer)| match answer {
            Answer::Compared(it) if it.drift.refusal.is_none() => Some((id.clone(), it.clone())),
            _ => None,
        });
        let mut bytes = 0;
        let fitting = lasting.take_while(|pair| {
            bytes += json!(pair).to_string().len();
            bytes <= MAX_BYTES
        });
        Self { rules, objects: fitting.collect() }
    }

    pub fn answer(&self, rules: Digest, id: &ObjectId) -> Option<Answer> {
        self.objects.get(id).filter(|_| self.rules == rules).cloned().map(Answer::Compared)
    }

    /// Whether storing these would save a request that the `stored` ones do not.
    pub fn has_news_over(&self, stored: &Self) -> bool {
        let is_stored = |id, new: &Comparison| {
            let old = stored.objects.get(id).filter(|_| stored.rules == self.rules);
            old.is_some_and(|old| old.desired == new.desired && old.live == new.live)
        };
        !self.objects.iter().all(|(id, comparison)| is_stored(id, comparison))
    }
}
