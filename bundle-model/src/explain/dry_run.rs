use serde_json::Value;

use crate::deploy::Rejection;

/// What the server makes of an apply that changes nothing.
pub enum DryRun {
    Predicted(Value),
    /// The cause has no secret in it.
    Refused {
        cause: String,
        rejection: Option<Rejection>,
    },
    /// The kind or the namespace is yet to be created, or this user may not write, which a dry run needs too.
    Unknown,
}

impl DryRun {
    pub fn prediction(&self) -> Option<&Value> {
        if let Self::Predicted(prediction) = self { Some(prediction) } else { None }
    }

    pub fn rejection(&self) -> Option<&Rejection> {
        if let Self::Refused { rejection, .. } = self { rejection.as_ref() } else { None }
    }
}
