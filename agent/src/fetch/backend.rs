//! Where a source's files come from. Each kind of server is one implementation of [`Backend`].

use std::path::Path;

use bundle_model::{
    chart::RemoteChart,
    content::Files,
    signature::{Verifier, VerifyError},
    source::{Provenance, Reference, Tip, Tree},
};

pub trait Backend {
    /// What each reference means now, as far as that is cheap to tell. Any failure is left for a fetch to report.
    fn tips(&self, references: Vec<Reference>) -> Vec<(Reference, Tip)>;

    /// Fetches and verifies what the source follows. Returns `None` if that is the known tip.
    fn check_out(&self, options: CheckoutOptions<'_>) -> Result<Option<Checkout>, BackendError>;
}

/// Which commit to fetch, and how.
#[derive(Clone, Copy, Default)]
pub struct CheckoutOptions<'a> {
    /// This one, wherever the reference has moved since.
    pub frozen_at: Option<&'a Tip>,
    /// A commit of which that must be an ancestor.
    pub descendant: Option<&'a str>,
    /// Nothing, if the remote is still here.
    pub known: Option<&'a Tip>,
    pub verifier: Option<&'a Verifier>,
    /// A folder that may have earlier commits, and keeps this one.
    pub cache: Option<&'a Path>,
}

#[derive(Debug, thiserror::Error)]
pub enum BackendError {
    #[error(transparent)]
    Unverified(#[from] VerifyError),
    /// It may succeed without the cache.
    #[error("{0}")]
    WithCache(String),
    #[error("{0}")]
    Failed(String),
}

/// The files of one commit.
pub struct Checkout {
    pub commit: String,
    pub provenance: Provenance,
    pub tree: Tree,
    pub files: Box<dyn FileStore>,
    /// A chart that they name, and that has been downloaded with them.
    pub chart: Option<(RemoteChart, Files)>,
}

/// Has the bytes of a checkout's files.
pub trait FileStore {
    fn read(&self, path: &str) -> Result<Vec<u8>, String>;

    /// See [`bundle_model::source::SourceReader::identity`].
    fn identity(&self, _path: &str) -> Option<String> {
        None
    }

    /// Whether some file could not be read.
    fn is_damaged(&self) -> bool {
        false
    }
}

impl FileStore for Files {
    fn read(&self, path: &str) -> Result<Vec<u8>, String> {
        Ok(self.get(path).ok_or("not a file")?.into())
    }
}
