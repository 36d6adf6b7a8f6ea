//! Why a pass did not get further. These texts are what a status shows.

use std::time::Duration;

use bundle_model::{
    blob::BlobError,
    content::ContentError,
    deploy::{InventoryError, TenantError},
    object::ObjectId,
    render::RenderError,
    text::some_of,
    values::{Input, InputError},
};

use super::pass::RECHECK;
use crate::{
    render::RendererError,
    runtime::{client::ApiError, queue::ReconcileError},
    storage::blobs::ReadError,
};

pub const LONGEST_RETRY: Duration = Duration::from_mins(5);
const OUTAGE_RETRY: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
pub enum DeployError {
    #[error("the BundleDeployment's name labels its objects, so it must be at most 63 characters")]
    LongName,
    #[error("cannot read the bundle's files: {0}")]
    ReadContent(ReadError),
    #[error("cannot read the bundle's files: {0}")]
    Content(#[from] ContentError),
    #[error(transparent)]
    Render(#[from] RenderError),
    #[error(transparent)]
    Renderer(#[from] RendererError),
    #[error(transparent)]
    Tenant(#[from] TenantError),
    #[error(transparent)]
    Input(#[from] InputError),
    #[error("{input}: {cause}")]
    ReadInput { input: Input, cause: ApiError },
    #[error("helm.valuesFrom: {0}")]
    WatchInput(String),
    #[error("cannot store the render: {0}")]
    StoreRender(#[from] BlobError),
    #[error("cannot read the stored render: {0}")]
    ReadRender(ReadError),
    #[error("cannot write the inventory: {0}")]
    WriteInventory(#[from] InventoryError),
    #[error("cannot read the inventory in the Secret {secret}: {cause}")]
    ReadInventory { secret: String, cause: String },
    #[error("cannot look up the kinds of {api_version}: {cause}")]
    Discovery { api_version: String, cause: ApiError },
    #[error("cannot list {kind} objects, to see what a deletion would affect: {cause}")]
    Impact { kind: String, cause: ApiError },
    #[error("the cluster does not serve the kind {kind} in {api_version}")]
    Unserved { api_version: String, kind: String },
    #[error("cannot watch {kind}: {cause}")]
    Watch { kind: String, cause: String },
    #[error("cannot prepare the namespace {name}: {cause}")]
    Namespace { name: String, cause: ApiError },
    #[error("{definition} was not accepted: {cause}")]
    Definition { definition: Box<ObjectId>, cause: String },
    /// One line for each object that could not be applied, checked or deleted.
    #[error("{}", some_of(.0, "; "))]
    Objects(Vec<String>),
    /// The same, when the server or another owner has said no, as opposed to being unable to say.
    #[error("{}", some_of(.0, "; "))]
    Refused(Vec<String>),
    /// A hook or a Job has failed, which no retry may undo.
    #[error("{0}")]
    Final(String),
    /// A sensitive render's error, without what it quotes.
    #[error("{shown}")]
    Withheld { shown: String, longest_retry: Duration },
    #[error("{0} changed while it was being checked")]
    Moved(Box<ObjectId>),
    #[error("this version is no longer wanted")]
    Superseded,
    #[error(transparent)]
    Api(#[from] ApiError),
}

impl DeployError {
    pub fn of_objects(causes: Vec<String>, is_refusal: bool) -> Self {
        if is_refusal { Self::Refused(causes) } else { Self::Objects(causes) }
    }

    /// What was being done, and the server's answer.
    pub fn of_request(what: &str, error: &ApiError) -> Self {
        Self::of_objects(vec![format!("{what}: {error}")], error.is_refusal())
    }

    /// Whether the API server or this machine is at fault, and not the bundle.
    pub fn is_outage(&self) -> bool {
        match self {
            Self::Objects(_)
            | Self::Discovery { .. }
            | Self::Impact { .. }
            | Self::Watch { .. }
            | Self::WatchInput(_)
            | Self::ReadContent(ReadError::Api(_))
            | Self::ReadRender(ReadError::Api(_))
            | Self::Renderer(RendererError::Api(_) | RendererError::Prepare { .. }) => true,
            Self::Api(cause) | Self::Namespace { cause, .. } | Self::ReadInput { cause, .. } => !cause.is_refusal(),
            _ => false,
        }
    }

    /// How far apart retries may grow. What can mend itself, with no push to wake the bundle, is tried often.
    pub fn longest_retry(&self) -> Duration {
        match self {
            _ if self.is_outage() => OUTAGE_RETRY,
            Self::Unserved { .. } | Self::Render(RenderError::UnknownKind { .. }) => RECHECK,
            Self::Withheld { longest_retry, .. } => *longest_retry,
            _ => LONGEST_RETRY,
        }
    }
}

impl ReconcileError for DeployError {
    fn is_stale(&self) -> bool {
        match self {
            Self::Api(cause) | Self::Namespace { cause, .. } => cause.is_conflict(),
            other => matches!(other, Self::Moved(_) | Self::Superseded),
        }
    }
}
