//! Why a request gave no result.

use crate::{analysis::expression::ExpressionError, http::HttpError};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProbeError {
    #[error("analysis may not call {0}; list it with the agent's flag --analysis-host")]
    Forbidden(String),
    #[error(transparent)]
    Http(#[from] HttpError),
    #[error("the token service answered {0}, and gave no access token")]
    NoToken(u16),
    #[error("the provider's Secret is missing, or has no valid {0}")]
    NoEntry(&'static str),
    #[error("cannot evaluate the range: {0}")]
    Range(#[from] ExpressionError),
    #[error("{0} says: {1}")]
    Refused(&'static str, String),
    #[error("the reply is not {0}")]
    Unreadable(&'static str),
    #[error("the reply has nothing at {0}")]
    NothingAt(String),
}

impl ProbeError {
    /// The reason, with no text from the metric, a Secret or the server.
    pub(in crate::analysis) fn without_details(&self) -> String {
        let reason = match self {
            Self::Forbidden(_) => "analysis may not call its host; list it with the agent's flag --analysis-host",
            Self::Http(HttpError::Transport(_)) => "the request failed",
            Self::Range(_) => "cannot evaluate the range",
            Self::Refused(provider, _) => &format!("{provider} refused the query"),
            Self::NothingAt(_) => "the reply has nothing at its jsonPath",
            Self::Http(_) | Self::NoToken(_) | Self::NoEntry(_) | Self::Unreadable(_) => return self.to_string(),
        };
        format!("{reason} (details are withheld, since the metric uses a Secret)")
    }
}
