//! How far a bundle has got with its current version.

use std::fmt::Display;

use crate::cause::{Cause, Reason};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    Complete,
    Waiting(Cause),
    Failed(Cause),
}

impl Progress {
    pub fn waiting(message: impl Display) -> Self {
        Self::Waiting(Cause::new(Reason::Waiting, message))
    }

    pub fn cause(&self) -> Option<&Cause> {
        match self {
            Self::Complete => None,
            Self::Waiting(cause) | Self::Failed(cause) => Some(cause),
        }
    }
}
