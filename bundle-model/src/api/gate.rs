use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Time;
use crate::cause::{Cause, Reason};

api_structs!(
    /// What holds a new version back on purpose.
    #[derive(Eq)]
    pub struct Gate {
        /// Its sort.
        #[serde_with(skip_apply)]
        pub reason: GateReason,
        /// Who or what closed it, why, and until when.
        pub message: String,
        /// When it opens by itself, if it does.
        pub until: Option<Time>,
        /// The partition that soaks, or needs approval.
        pub partition: String,
    }
);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum GateReason {
    #[default]
    Paused,
    Frozen,
    OutsideWindow,
    Soaking,
    AwaitingApproval,
}

impl Gate {
    /// `what` is followed by the end, if there is one.
    pub fn new(reason: GateReason, what: &str, until: Option<Time>) -> Self {
        let message = until.map_or_else(|| what.into(), |end| format!("{what} until {}", end.to_seconds()));
        Self { reason, message, until, partition: String::new() }
    }

    pub fn cause(&self) -> Cause {
        let reason = match self.reason {
            GateReason::Paused => Reason::Paused,
            GateReason::Frozen => Reason::Frozen,
            GateReason::OutsideWindow => Reason::OutsideWindow,
            GateReason::Soaking => Reason::Soaking,
            GateReason::AwaitingApproval => Reason::AwaitingApproval,
        };
        Cause::new(reason, &self.message)
    }
}
