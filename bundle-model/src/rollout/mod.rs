//! Canary and blue-green rollouts: grow, see available, shift, drain, shrink.
//!
//! [`plan`] takes a Rollout, what was [`Observed`] and the time, and returns the next status and
//! writes. The agent, [`Simulation`] and the state search all call it. There is no scaling mode or any
//! other mode: each reconcile derives every target afresh, and all that it remembers is in the status.
//!
//! The guardrails, by the names that comments use:
//!
//! - **G1** A revision's share rises only to what its serving pods can carry.
//! - **G2** A forward step waits for its whole weight; traffic goes back as fast as G1 allows.
//! - **G3** If only one side serves, it takes all traffic. That is an emergency, and completes no step.
//! - **G4** A revision keeps the pods that its share needs, until a drain delay after the share dropped.
//! - **G5** A Service changes revision only when drained, or when the new one meets G1.
//! - **G6** A step completes only when the route reads back with its weight. Every hold is reported.
//!
//! An invalid spec or one of the [`Faults`] stops an update from going forward, and nothing else. The
//! guardrails, aborts, reverts and scaling then follow the spec that is [`InForce`].

pub mod basic;
mod blue_green;
mod cleanup;
mod command;
mod fallback;
mod faults;
mod gates;
pub mod lint;
mod loads;
pub mod marks;
pub mod objects;
mod observed;
mod planner;
mod pod_metadata;
mod policy;
mod reconcile;
mod references;
mod report;
mod restart;
mod revision;
mod routed;
pub mod router;
mod selector;
mod simulation;
mod sizes;
mod spec;
pub mod steering;
mod steps;
mod takeover;
mod undo;
mod workload;

use std::time::Duration;

pub use command::{Command, CommandError, Position};
pub use fallback::{InForce, recover_spec};
pub use faults::{Faults, ReferenceFault, TemplateFault};
pub use objects::{hash_of, template_digest};
pub use observed::{Observed, Pod, RouteReading, Run, Set};
pub use policy::{PingPong, Policy, Strategy, pods_needed};
pub use reconcile::plan;
pub use restart::restart_is_due;
pub use router::Acceptance;
pub use selector::Selector;
pub use simulation::Simulation;
pub use undo::{UndoError, revision_to_restore};
pub use workload::Workload;

pub use self::cleanup::{Cleanup, plan_cleanup};
use crate::api::{HeaderRoute, PodMetadata, RolloutStatus, TrafficObject};
pub use crate::invalid_spec::InvalidSpec;

/// Write the status first, and only if that succeeds the rest, in order. Stopping anywhere is safe.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub status: RolloutStatus,
    pub writes: Vec<Write>,
    pub hold: Option<Hold>,
    /// When a timer runs out. Never zero.
    pub requeue_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, derive_more::Display)]
#[display(rename_all = "lowercase")]
pub enum Side {
    Stable,
    Canary,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Stable, Self::Canary];
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Write {
    /// The ReplicaSet of the current template, with no pods.
    Create {
        hash: String,
        revision: i64,
    },
    /// Renumbers a ReplicaSet that is in use again, and gives it the spec's `minReadySeconds`.
    Revise {
        hash: String,
        revision: i64,
    },
    Scale {
        hash: String,
        size: i64,
    },
    Delete {
        hash: String,
    },
    /// Gives a ReplicaSet's template and its pods the metadata of their side.
    Label {
        hash: String,
        metadata: PodMetadata,
    },
    Select {
        side: Side,
        hash: String,
    },
    /// The canary Service's weight.
    Route {
        weight: i64,
    },
    /// All the header routes that there are to be.
    Headers(Vec<HeaderRoute>),
    /// Takes our marks off an object that the spec no longer names.
    Cleanup(TrafficObject),
    /// The Deployment that `workloadRef` names.
    ScaleWorkload {
        size: i64,
    },
    Evict {
        pod: String,
    },
    /// `step` is `None` for the background analysis.
    StartAnalysis {
        name: String,
        step: Option<usize>,
    },
    SuspendAnalysis {
        name: String,
        suspend: bool,
    },
    StopAnalysis {
        name: String,
    },
    DeleteAnalysis {
        name: String,
    },
}

/// What a guardrail is waiting for.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Hold {
    #[display("the {side} side has {present} of the {needed} available pods it needs")]
    Capacity { side: Side, needed: i64, present: i64 },
    #[display("the gateway has not accepted the route")]
    Acceptance,
    /// Proxies may still be following an earlier change.
    #[display("waiting for proxies to follow the last change")]
    Drain,
    #[display("the router confirms no weight, so its proxies get drainSeconds to follow")]
    Unconfirmed,
    #[display("the background analysis has no successful measurement yet")]
    Evidence,
}
