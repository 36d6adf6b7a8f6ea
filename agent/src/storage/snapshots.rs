//! The stored scans of commits, to which a rollback returns. Each is a blob beside the files that it names.

use std::io;

use bundle_model::{
    blob::{self, BlobError, BlobKind},
    source::Scan,
};

use super::{
    blobs::{self, Pin, ReadError},
    hub::Hub,
};
use crate::runtime::client::{ApiError, Key};

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    Blob(#[from] BlobError),
    #[error(transparent)]
    Api(#[from] ApiError),
}

impl Hub {
    /// Also gives the scan the name of its snapshot.
    pub async fn store_snapshot(&self, namespace: &str, scan: &mut Scan) -> Result<Pin, StoreError> {
        let json = scan.to_snapshot().map_err(|error| BlobError::from(io::Error::from(error)))?;
        scan.snapshot = BlobKind::Content.name(&json);
        let key = Key::new(namespace, &scan.snapshot);
        let pin = self.contents.pin(key.clone());
        match self.contents.put(&key, &blob::compress(&json)?, None).await {
            // Another source is storing the same scan.
            Err(error) if !error.is_conflict() => Err(error.into()),
            _ => Ok(pin),
        }
    }

    /// `None` if it is gone or damaged.
    pub async fn read_snapshot(&self, key: &Key) -> Result<Option<Scan>, ApiError> {
        if !self.contents.has(key) {
            return Ok(None);
        }
        match blobs::read(&self.kube, BlobKind::Content, key).await {
            Err(ReadError::Api(error)) => Err(error),
            read => Ok(read.ok().and_then(|json| Scan::from_snapshot(&key.name, &json).ok())),
        }
    }

    /// The same, and also `None` if any of its files are gone.
    pub async fn deployable_snapshot(&self, namespace: &str, name: &str) -> Result<Option<Scan>, ApiError> {
        let is_whole = |scan: &Scan| scan.blobs().all(|name| self.contents.has(&Key::new(namespace, name)));
        Ok(self.read_snapshot(&Key::new(namespace, name)).await?.filter(is_whole))
    }
}
