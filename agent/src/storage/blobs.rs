//! Blobs in Secrets. Part `n` of the blob `name` is the immutable Secret `name-n`.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use bundle_model::{
    api::keys::{FORMAT, STORE},
    blob::{self, BlobError, BlobKind},
    digest::sha256_hex,
};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    ResourceExt,
    api::{DynamicObject, PartialObjectMeta},
};
use serde_json::json;

use super::collection::{Collection, Stored};
use crate::runtime::{
    client::{ApiError, Key, Kube},
    off_thread,
    pool::Pool,
};

/// Label on a render or an inventory: the bundle that it belongs to.
pub const STORED_FOR: &str = "ballast.dev/stored-for";
const BLOB: &str = "ballast.dev/blob";
const PARTS: &str = "ballast.dev/parts";
/// Two releases may compress the same bytes differently, so parts belong together only if this agrees.
const UPLOAD: &str = "ballast.dev/upload";
const DATA: &str = "data";

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the Secret {0} does not exist")]
    Missing(Key),
    #[error("the Secret {0} is not in a format that this release reads")]
    Format(Key),
    #[error("{0} is damaged, so delete its Secrets: {1}")]
    Damaged(Key, BlobError),
    #[error(transparent)]
    Api(#[from] ApiError),
}

/// The metadata of one Secret.
#[derive(PartialEq)]
pub struct Part {
    pub blob: String,
    pub stored_for: String,
    secret: String,

    count: usize,
    upload: String,
}

pub struct Blobs {
    kind: BlobKind,

    pub parts: Collection<Part>,
    pins: Pool<Key, ()>,
}

/// While it is held, keeps a blob from collection. That is needed between its upload and the write that refers to it.
pub type Pin = Arc<()>;

impl Blobs {
    pub fn watch(kube: &Kube, kind: BlobKind, namespace: Option<&str>) -> Self {
        let reduce = |secret: PartialObjectMeta<DynamicObject>| {
            let text = |map: &BTreeMap<String, String>, key| map.get(key).cloned().unwrap_or_default();
            Ok(Part {
                blob: text(secret.labels(), BLOB),
                stored_for: text(secret.labels(), STORED_FOR),
                secret: secret.name_any(),

                count: text(secret.annotations(), PARTS).parse().unwrap_or(0),
                upload: text(secret.annotations(), UPLOAD),
            })
        };
        let parts = Collection::watch("stored Secrets", kube.endpoint::<Secret>(), namespace, store_name(kind), reduce);
        Self { kind, parts, pins: Pool::default() }
    }

    pub fn pin(&self, blob: Key) -> Pin {
        self.pins.share(blob, || ())
    }

    /// Whether every part is there.
    pub fn has(&self, blob: &Key) -> bool {
        let part = |index| self.parts.get(&part_key(blob, index));
        part(0).is_some_and(|first| {
            (1..first.count).all(|index| part(index).is_some_and(|next| next.upload == first.upload))
        })
    }

    /// The names of a blob's Secrets.
    pub fn secrets_of(&self, blob: &Key) -> Vec<String> {
        let count = self.parts.get(&part_key(blob, 0)).map_or(0, |first| first.count);
        (0..count).map(|index| part_key(blob, index).name).collect()
    }

    /// The blobs in a namespace that are whole.
    pub fn names_in(&self, namespace: &str) -> BTreeSet<String> {
        let names: BTreeSet<String> = self.parts.in_namespace(namespace).iter().map(|part| part.blob.clone()).collect();
        names.into_iter().filter(|name| self.has(&Key::new(namespace, name))).collect()
    }

    /// Stores compressed bytes, carrying on from an upload that was cut short.
    pub async fn put(&self, blob: &Key, compressed: &[u8], stored_for: Option<&str>) -> Result<(), ApiError> {
        if self.has(blob) {
            return Ok(());
        }
        let (upload, count) = (sha256_hex(compressed), compressed.len().div_ceil(blob::PART_BYTES));
        for (index, bytes) in compressed.chunks(blob::PART_BYTES).enumerate() {
            let key = part_key(blob, index);
            match self.parts.get(&key) {
                Some(part) if part.upload == upload => continue,
                Some(part) => self.parts.endpoint.delete(&key, &part.uid, None).await?,
                None => {}
            }
            let mut labels = BTreeMap::from([(STORE, store_name(self.kind)), (BLOB, &blob.name)]);
            labels.extend(stored_for.map(|bundle| (STORED_FOR, bundle)));
            let annotations = json!({FORMAT: blob::FORMAT, PARTS: count.to_string(), UPLOAD: upload});
            let secret = json!({
                "metadata": {"namespace": key.namespace, "name": key.name, "labels": labels, "annotations": annotations},
                "type": format!("ballast.dev/{}", store_name(self.kind)),
                "immutable": true,
                "data": {DATA: ByteString(bytes.to_vec())},
            });
            self.parts.catch_up(&self.parts.endpoint.create(&secret).await?).await?;
        }
        Ok(())
    }

    /// Deletes the parts in a namespace that are not in use. `in_use` is asked after the pins, so that a
    /// reference written meanwhile counts.
    pub async fn collect(&self, namespace: &str, in_use: impl Fn(&Part) -> bool) -> Result<(), ApiError> {
        self.collect_among(namespace, self.parts.in_namespace(namespace), in_use).await
    }

    /// The same, for some of the namespace's parts.
    pub async fn collect_among(
        &self,
        namespace: &str,
        parts: Vec<Arc<Stored<Part>>>,
        in_use: impl Fn(&Part) -> bool,
    ) -> Result<(), ApiError> {
        for part in parts {
            let pinned = self.pins.contains(&Key::new(namespace, &part.blob));
            if !pinned && !in_use(&part) {
                self.parts.delete(&Key::new(namespace, &part.secret), &part).await?;
            }
        }
        Ok(())
    }
}

/// Reads a blob by name alone, with no right to list, and checks it against that name.
pub async fn read(kube: &Kube, kind: BlobKind, blob: &Key) -> Result<Vec<u8>, ReadError> {
    const MAX_PARTS: usize = 2 * blob::MAX_BYTES / blob::PART_BYTES;
    let mut compressed = Vec::new();
    for index in 0..MAX_PARTS {
        let key = part_key(blob, index);
        let Some(json) = kube.endpoint::<Secret>().get(&key).await? else { return Err(ReadError::Missing(key)) };
        let secret: Secret = serde_json::from_value(json).map_err(ApiError::from)?;
        let annotation = |name| secret.annotations().get(name).map_or("", String::as_str);
        let bytes = secret.data.as_ref().and_then(|data| data.get(DATA)).filter(|_| annotation(FORMAT) == blob::FORMAT);
        compressed.extend(&bytes.ok_or(ReadError::Format(key))?.0);
        if index + 1 >= annotation(PARTS).parse().unwrap_or(0) {
            break;
        }
    }
    open(kind, blob.clone(), compressed).await
}

pub async fn open(kind: BlobKind, blob: Key, compressed: Vec<u8>) -> Result<Vec<u8>, ReadError> {
    off_thread(move || kind.open(&blob.name, &compressed).map_err(|error| ReadError::Damaged(blob, error))).await
}

fn part_key(blob: &Key, index: usize) -> Key {
    Key::new(&blob.namespace, blob::part_name(&blob.name, index))
}

fn store_name(kind: BlobKind) -> &'static str {
    match kind {
        BlobKind::Content => "content",
        BlobKind::Render | BlobKind::Handover => "render",
    }
}
