//! What a scan lacks through the fault of another server, and which fetch tries again.
//!
//! A poll is hurried: it waits only a moment for a chart. A background fetch waits in full.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum IncompleteScan {
    /// Something failed quickly, so the next poll can afford to try again.
    Failed,
    /// A chart was given only a moment, so the scan's errors mean nothing yet.
    PutOff,
    /// A background fetch failed. A poll would only put the same chart off again, and hide the error.
    Lasting,
}

impl IncompleteScan {
    pub fn of(is_hurried: bool, has_transient_error: bool, met_slow_server: bool) -> Option<Self> {
        match (is_hurried, met_slow_server) {
            (true, true) => Some(Self::PutOff),
            (true, false) => has_transient_error.then_some(Self::Failed),
            (false, _) => has_transient_error.then_some(Self::Lasting),
        }
    }

    /// Whether to start a background fetch now. One that has just failed is repeated with the next poll, after a pause.
    pub fn needs_background_fetch(self, one_just_ended: bool) -> bool {
        self == Self::PutOff || self == Self::Lasting && !one_just_ended
    }
}
