//! Why an action failed, and the reason that a status gives for it.

use bundle_model::{
    blob::BlobError,
    cause::{Cause, Reason},
    content::ContentError,
    deploy::InventoryError,
    render::RenderError,
    values::{Input, InputError},
};

use crate::{
    render::RendererError,
    runtime::{
        client::{ApiError, Key},
        queue::ReconcileError,
    },
    storage::blobs::ReadError,
};

#[derive(Debug, thiserror::Error)]
pub enum DeployError {
    #[error("cannot read the bundle's files: {0}")]
    ReadContent(ReadError),
    #[error("cannot read the bundle's files: {0}")]
    Content(#[from] ContentError),
    #[error(transparent)]
    Render(#[from] RenderError),
    #[error(transparent)]
    Renderer(#[from] RendererError),
    #[error(transparent)]
    Input(#[from] InputError),
    #[error("{input}: {cause}")]
    ReadInput { input: Input, cause: ApiError },
    #[error("cannot read the keys in the Secret {secret}: {cause}")]
    ReadKeys { secret: Key, cause: ApiError },
    #[error("cannot watch a Secret or ConfigMap that the bundle reads: {0}")]
    WatchInput(String),
    #[error("cannot store the render: {0}")]
    StoreRender(#[from] BlobError),
    #[error("cannot read the stored render: {0}")]
    ReadRender(ReadError),
    #[error("cannot write the inventory: {0}")]
    WriteInventory(#[from] InventoryError),
    #[error("cannot look up the kinds of {api_version}: {cause}")]
    Discovery { api_version: String, cause: ApiError },
    #[error("cannot list {kind} objects, to see what a deletion would affect: {cause}")]
    Impact { kind: String, cause: ApiError },
    #[error("cannot watch {kind}: {cause}")]
    Watch { kind: String, cause: String },
    #[error("it keeps changing under every attempt")]
    Contended,
    #[error("this version is no longer wanted")]
    Superseded,
    #[error("{}", .0.rejection().map_or_else(|| .0.to_string(), |rejection| rejection.describe()))]
    Api(#[from] ApiError),
}

impl DeployError {
    pub fn reason(&self) -> Reason {
        if let Self::Api(ApiError::Refused(status)) = self
            && let Some(reason) = Reason::of_refusal(&status.message)
        {
            return reason;
        }
        match self {
            Self::Superseded => Reason::Conflict,
            Self::Api(error) if error.is_conflict() => Reason::Conflict,
            Self::Api(error) if error.is_unauthorized() => Reason::Forbidden,
            Self::Api(error) if error.is_refusal() => Reason::Refused,
            Self::ReadInput { cause, .. } if cause.is_refusal() => Reason::InputFailed,
            Self::Input(_) => Reason::InputFailed,
            Self::Api(_)
            | Self::Contended
            | Self::Discovery { .. }
            | Self::Impact { .. }
            | Self::ReadInput { .. }
            | Self::ReadKeys { .. }
            | Self::Watch { .. }
            | Self::WatchInput(_)
            | Self::ReadContent(ReadError::Api(_))
            | Self::ReadRender(ReadError::Api(_))
            | Self::Renderer(RendererError::Api(_) | RendererError::Prepare { .. }) => Reason::Unavailable,
            Self::Render(RenderError::UnknownKind { .. }) => Reason::KindNotServed,
            Self::Render(RenderError::Decryption(_))
            | Self::Renderer(RendererError::Render(RenderError::Decryption(_))) => Reason::DecryptionFailed,
            Self::Render(_) | Self::Renderer(_) => Reason::RenderFailed,
            Self::ReadContent(ReadError::Missing(_)) | Self::ReadRender(ReadError::Missing(_)) => Reason::RecordMissing,
            Self::ReadContent(_)
            | Self::ReadRender(_)
            | Self::Content(_)
            | Self::StoreRender(_)
            | Self::WriteInventory(_) => Reason::RecordInvalid,
        }
    }
}

impl From<DeployError> for Cause {
    fn from(error: DeployError) -> Self {
        Self::new(error.reason(), error)
    }
}

pub fn cause_of(error: ApiError) -> Cause {
    DeployError::Api(error).into()
}

impl ReconcileError for Cause {
    fn is_stale(&self) -> bool {
        self.reason == Reason::Conflict
    }
}
