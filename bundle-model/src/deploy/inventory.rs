//! The record of what a bundle has put, or is about to put, in the cluster.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_with::{As, Same, Seq};

use super::{Autoscaler, Comparisons, Consumer, Live, Run, Superseded};
use crate::{
    api::is_zero,
    blob::{self, BlobError},
    digest::Digest,
    mask::{GeneratedKeys, Mask},
    object::{Kind, ObjectId},
    secret_words::SecretWords,
};

#[derive(Debug, thiserror::Error)]
pub enum InventoryError {
    #[error("it has format {0:?}, which this release does not read")]
    Format(String),
    #[error(transparent)]
    Blob(#[from] BlobError),
    #[error("it is not valid JSON: {0}")]
    Json(#[from] serde_json::Error),
    #[error("it does not fit in one Secret; split the bundle")]
    TooLarge,
}

/// An object is named here before it is first applied, and until it is gone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Inventory {
    /// The version that the entries describe. Empty before the first.
    pub deployment_id: String,
    /// The name of that version's stored render.
    pub render: String,
    /// `<namespace>/<name>` of the release.
    pub release: String,
    /// Rises with each version.
    pub revision: u64,
    /// The entries are not those of that version: definitions were added for the next, or removal has begun.
    pub provisional: bool,
    /// What the render left out.
    pub notes: Vec<String>,
    /// The digest of the ConfigMaps and Secrets that went into the render.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub inputs: Option<Digest>,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub run: Option<Run>,
    /// Why `atomic` undid this version. The entries and the render are then those of the one before.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub undone: Option<String>,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub has_delete_hooks: bool,
    /// Whether the render read a Secret, if that is known. See [`Self::is_sensitive`].
    #[serde(default, skip_serializing_if = "is_zero")]
    pub sensitive: Option<bool>,
    /// Copied from the render.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub generated_keys: GeneratedKeys,
    /// Those of the render, and of earlier ones whose objects are still among the entries.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub secret_words: SecretWords,
    /// The cluster may still have the values of an earlier render that was sensitive.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub was_sensitive: bool,
    /// The full text of the errors that the status gives without their quotes.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub withheld: Vec<String>,
    /// The last request of `ballast repair` that has been carried out. A status would be lost with its BundleDeployment.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub last_repair: String,
    /// Set once the bundle has been removed. The inventory then lasts for as long as it retains objects.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub removed: Option<RemovedBundle>,
    /// Those of its objects that are autoscalers of a custom kind. No watch shows their targets.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub autoscalers: Vec<Autoscaler>,
    /// Copied from the render.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub unscoped: BTreeSet<Kind>,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub comparisons: Comparisons,
    /// Stored as a list of pairs, since JSON keys are strings.
    #[serde(with = "As::<Seq<(Same, Same)>>")]
    pub entries: BTreeMap<ObjectId, Entry>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "a stored format")]
pub struct Entry {
    pub api_version: String,
    /// The digest of the manifest.
    pub desired: Digest,
    /// The replica count that the manifest gives.
    pub replicas: Option<i64>,
    pub chart_crd: bool,
    /// A Job that the cluster deletes once it has run.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub expires: bool,
    /// How many Rollouts had their selectors or weights laid over it when it was applied.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub steerers: usize,
    /// It is pending only because it has drifted; Git has not changed it.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub is_repair: bool,
    /// The version that `atomic` last undid wanted it, so it has moved to no other bundle.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub is_undone: bool,
    /// Copied from the manifest. Waves are pruned in reverse.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub wave: i64,
    /// It is created if it is missing, and never updated.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub is_create_only: bool,
    /// An annotation in Git leaves it to others. The live object need not have that annotation, and is protected anyway.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub is_left_out: bool,
    /// An annotation on the live object kept it from being applied, so it is due once that is removed.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub is_skipped: bool,
    /// Copied from the manifest, so that it is known before the object has it.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub copy_salt: Option<Box<str>>,
    /// Set while it keeps an earlier form, for the stable revision of a Rollout.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub superseded: Option<Box<Superseded>>,
    /// What keeps a retained object in use. Without it, the object is retained as data.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub used_by: Option<Consumer>,
    /// The pruned or scaled-down object that owned this data, which was never in Git itself.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub released_from: Option<ObjectId>,
    pub state: EntryState,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum EntryState {
    /// Wanted, and not yet applied in this form.
    #[default]
    Pending,
    /// Holds [`Live::owned`] of the server's reply.
    Applied(Digest),
    /// Someone else provides it: a chart's CustomResourceDefinition, or an object that an annotation leaves to others.
    Borrowed,
    /// A Job that was seen to succeed, and that its TTL has removed.
    Expired,
    /// No longer wanted.
    Leaving,
    /// No longer wanted, and not to be deleted: it is data, or is in use.
    Retained,
}

/// What an inventory keeps of a bundle that has been removed, to go on pruning for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RemovedBundle {
    /// The namespace of its BundleDeployment, where its Events go.
    pub namespace: String,
    /// The namespace of its Bundle.
    pub workspace: String,
    /// Empty for a Bundle written by hand.
    pub repo: String,
    pub service_account: String,
    pub deletes_data: bool,
}

impl Entry {
    pub fn is_applied(&self) -> bool {
        matches!(self.state, EntryState::Applied(_))
    }

    pub fn is_wanted(&self) -> bool {
        matches!(self.state, EntryState::Pending | EntryState::Applied(_))
    }

    /// Whether Git has it, though an annotation there forbids applying it.
    pub fn is_left_in_git(&self) -> bool {
        self.is_left_out && self.state == EntryState::Borrowed
    }

    /// Whether the fields that we own are still as the server returned them.
    pub fn matches(&self, live: &Live) -> bool {
        self.state == EntryState::Applied(live.owned)
    }
}

impl Inventory {
    /// The version of the stored form: gzipped JSON.
    pub const FORMAT: &str = "1";

    /// Leaves out the comparisons if it would not fit with them, since they only save requests.
    pub fn encode(&self) -> Result<Vec<u8>, InventoryError> {
        match blob::compress(&serde_json::to_vec(self)?)? {
            bytes if bytes.len() <= blob::PART_BYTES => Ok(bytes),
            _ if is_zero(&self.comparisons) => Err(InventoryError::TooLarge),
            _ => Self { comparisons: Comparisons::default(), ..self.clone() }.encode(),
        }
    }

    pub fn decode(format: &str, bytes: &[u8]) -> Result<Self, InventoryError> {
        if format != Self::FORMAT {
            return Err(InventoryError::Format(format.into()));
        }
        Ok(serde_json::from_slice(&blob::inflate(bytes)?)?)
    }

    /// Whether the entries are exactly those of this version.
    pub fn records(&self, deployment_id: &str) -> bool {
        self.deployment_id == deployment_id && !self.provisional
    }

    /// Whether the render read a Secret. One that did not record that is taken to have, until the agent has found out.
    pub fn is_sensitive(&self) -> bool {
        self.was_sensitive || self.sensitive.unwrap_or(!self.render.is_empty())
    }

    pub fn mask(&self, id: &ObjectId) -> Mask<'_> {
        Mask::of(id, self.is_sensitive(), &self.generated_keys)
    }

    /// Whether an entry may have the wrong identity, since the scope of its kind is not known yet.
    pub fn has_unscoped_entry(&self) -> bool {
        let is_unscoped = |(id, entry): (&ObjectId, &Entry)| self.unscoped.contains(&id.kind_in(&entry.api_version));
        !self.unscoped.is_empty() && self.in_state(EntryState::Pending).any(is_unscoped)
    }

    pub fn wants(&self, id: &ObjectId) -> bool {
        self.entries.get(id).is_some_and(Entry::is_wanted)
    }

    pub fn in_state(&self, state: EntryState) -> impl Iterator<Item = (&ObjectId, &Entry)> {
        self.entries.iter().filter(move |(_, entry)| entry.state == state)
    }

    /// Whether nothing is left to apply or prune.
    pub fn is_settled(&self) -> bool {
        self.run.is_none()
            && self.undone.is_none()
            && !self.entries.values().any(|entry| matches!(entry.state, EntryState::Pending | EntryState::Leaving))
    }
}
