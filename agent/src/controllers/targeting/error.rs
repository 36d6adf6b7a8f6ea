//! Why a Bundle could not be passed on to its clusters.

use bundle_model::{
    blob::BlobError,
    cause::{Cause, Reason},
    content::ContentError,
    targeting::{HeldRemoval, StrategyError, TargetError},
};

use crate::{runtime::client::ApiError, storage::blobs::ReadError};

#[derive(Debug, thiserror::Error)]
pub enum PropagationError {
    #[error(transparent)]
    Target(#[from] TargetError),
    #[error(transparent)]
    Strategy(#[from] StrategyError),
    #[error("{0}")]
    Held(HeldRemoval),
    #[error("spec.resources: {0}")]
    Resources(#[from] ContentError),
    #[error("spec.resources: {0}")]
    Blob(#[from] BlobError),
    #[error("cannot read the bundle's values: {0}")]
    Values(#[from] ReadError),
    #[error("{0}")]
    Watch(String),
    #[error("cannot write the BundleDeployment: {0}")]
    Api(#[from] ApiError),
}

impl PropagationError {
    pub fn cause(&self) -> Cause {
        let reason = match self {
            Self::Target(_) => Reason::InvalidTargets,
            Self::Strategy(_) => Reason::InvalidStrategy,
            Self::Held(_) => Reason::RemovalUnconfirmed,
            Self::Resources(_) | Self::Blob(_) => Reason::InvalidResources,
            Self::Values(_) | Self::Watch(_) | Self::Api(_) => Reason::PropagationFailed,
        };
        Cause::new(reason, self)
    }
}
