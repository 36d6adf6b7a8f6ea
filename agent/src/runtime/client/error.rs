//! Why a request failed, and what the server meant by it.

use bundle_model::deploy::{FieldCause, Rejection};
use http::StatusCode;
use kube::core::Status;

use crate::runtime::root_cause;

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{}", .0.message)]
    Refused(Box<Status>),
    #[error("cannot reach the API server: {0}")]
    Transport(String),
    #[error("the API server did not answer in time")]
    Timeout,
    /// Without serde's message, which may quote a Secret.
    #[error("the API server's reply is not of the expected shape")]
    Unreadable,
    #[error("this agent no longer holds the lease")]
    NotLeader,
    #[error("a write was accepted, but the watch of {0} has yet to show it")]
    Lagging(String),
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused(status),
            kube::Error::SerdeError(_) => Self::Unreadable,
            other => Self::Transport(root_cause(&other)),
        }
    }
}

/// A request that cannot be built, as for a name with a slash, is refused as the server would refuse it.
impl From<kube::core::request::Error> for ApiError {
    fn from(error: kube::core::request::Error) -> Self {
        Self::refusal(StatusCode::BAD_REQUEST, error.to_string().as_bytes())
    }
}

impl From<serde_json::Error> for ApiError {
    fn from(_: serde_json::Error) -> Self {
        Self::Unreadable
    }
}

impl ApiError {
    /// A proxy, or the server's own flow control, may answer in plain text.
    pub(super) fn refusal(code: StatusCode, body: &[u8]) -> Self {
        let status = serde_json::from_slice::<Status>(body).ok().filter(|status| !status.message.is_empty());
        let plain = || match String::from_utf8_lossy(body).trim() {
            "" => Status::failure(&code.to_string(), ""),
            text => Status::failure(text, ""),
        };
        Self::Refused(status.unwrap_or_else(plain).with_code(code.as_u16()).boxed())
    }

    pub fn code(&self) -> Option<u16> {
        if let Self::Refused(status) = self { Some(status.code) } else { None }
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// Conflict or AlreadyExists: what we knew was out of date, so read and plan again.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// Whether the user lacks a right, as opposed to admission refusing the object.
    pub fn is_unauthorized(&self) -> bool {
        matches!(self, Self::Refused(status) if status.code == 403 && status.message.contains("\" cannot "))
    }

    /// Whether a create failed because the object's namespace or CRD is being deleted.
    pub fn is_terminating(&self) -> bool {
        let says_so =
            |text: &str| text.contains("it is being terminated") || text.contains("definition is terminating");
        matches!(self, Self::Refused(status) if matches!(status.code, 403 | 405) && says_so(&status.message))
    }

    /// Whether the server objects to the request itself, as opposed to being unable to say.
    pub fn is_refusal(&self) -> bool {
        // An apply with an unknown field, or one of the wrong type, is answered with a 500.
        matches!(self.code(), Some(400 | 403 | 404 | 413 | 422))
            || matches!(self, Self::Refused(status) if status.message.starts_with("failed to create typed patch object"))
    }

    /// The fields at fault, if the object was refused as invalid.
    pub fn rejection(&self) -> Option<Rejection> {
        let Self::Refused(status) = self else { return None };
        let causes = status.details.iter().flat_map(|details| &details.causes).filter(|cause| !cause.field.is_empty());
        let causes: Vec<FieldCause> =
            causes.cloned().map(|it| FieldCause { field: it.field, reason: it.reason, message: it.message }).collect();
        (status.code == 422 && !causes.is_empty()).then_some(Rejection(causes))
    }
}

/// Turns "not found" into `None`.
pub fn found<T>(result: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}
