//! How much attention a node of the status tree needs, and why.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use crate::{
    api::{GateReason, Hold, RolloutPhase},
    explain::{Node, State},
    object::group_of,
};

const AWAITS_PROMOTION: &str = "Awaits promotion";

/// The states of the tree in five groups. Declared from worst to best, which is the order of every list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "kebab-case")]
pub enum Health {
    Failed,
    #[display("Not ready")]
    NotReady,
    Drifted,
    /// It waits on purpose: for a person, a gate or its turn.
    Waiting,
    Ready,
}

impl Health {
    pub const ALL: [Self; 5] = [Self::Failed, Self::NotReady, Self::Drifted, Self::Waiting, Self::Ready];

    /// As a URL has it.
    pub fn key(self) -> String {
        self.to_string().to_lowercase().replace(' ', "-")
    }
}

impl From<RolloutPhase> for Health {
    fn from(phase: RolloutPhase) -> Self {
        match phase {
            RolloutPhase::Healthy => Self::Ready,
            RolloutPhase::Progressing => Self::NotReady,
            RolloutPhase::Paused => Self::Waiting,
            RolloutPhase::Degraded => Self::Failed,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assessment {
    pub health: Health,
    /// The state in a word or two.
    pub label: &'static str,
    /// The first cause, which may be that of a node further down. It is empty if nothing says.
    pub cause: String,
}

impl Assessment {
    /// Of a node with all that is below it. A state that only repeats a child's is judged by that child.
    pub fn of(node: &Node) -> Self {
        let known = || node.children.iter().filter(|child| child.state != State::Unknown);
        let judged = known().map(|child| (Self::of(child), child));
        let worst = judged.min_by_key(|(it, child)| (it.health, Reverse(child.state), it.cause.is_empty()));
        // The cause that a gate gives is no fault.
        let has_fault = !node.causes.is_empty() && (node.gate.is_none() || node.state.is_failure());
        let is_inherited = !has_fault && known().any(|it| it.state == node.state);
        let own = if is_inherited { Self::of_holds(node) } else { Self::of_itself(node) };
        match worst.map(|(below, child)| below.naming(child)) {
            Some(below)
                if below.health < own.health || below.label == AWAITS_PROMOTION && own.health == Health::Waiting =>
            {
                below
            }
            Some(below) if own.cause.is_empty() && own.health != Health::Ready => Self { cause: below.cause, ..own },
            _ => own,
        }
    }

    /// Of a node whose state is a child's: what holds it back, if anything does.
    fn of_holds(node: &Node) -> Self {
        let state = if node.state != State::Ready && node.gate.is_some() { State::OutOfSync } else { State::Ready };
        Self::in_state(node, state)
    }

    /// Of a node alone.
    pub fn of_itself(node: &Node) -> Self {
        Self::in_state(node, node.state)
    }

    fn in_state(node: &Node, state: State) -> Self {
        let gate = node.gate.as_ref();
        let (health, label) = match state {
            State::Stalled => (Health::Failed, "Stalled"),
            State::ErrApplied | State::Failed => (Health::Failed, "Failed"),
            State::Silent => (Health::Failed, "Silent"),
            State::Modified => (Health::Drifted, "Drifted"),
            State::Missing => (Health::Drifted, "Missing"),
            _ if node.awaits_promotion => (Health::Waiting, AWAITS_PROMOTION),
            _ if node.awaits_first_version => (Health::Waiting, "Waiting"),
            State::WaitApplied if gate.is_some() => (Health::NotReady, "Not applied"),
            State::WaitApplied => (Health::NotReady, "Applying"),
            State::NotReady => (Health::NotReady, "Not ready"),
            State::Pending => (Health::NotReady, "Pending"),
            State::Removing => (Health::NotReady, "Removing"),
            State::Unknown => (Health::NotReady, "Unknown"),
            _ if node.rolled_back => (Health::Waiting, "Rolled back"),
            _ if node.paused => (Health::Waiting, "Paused"),
            State::OutOfSync => (Health::Waiting, gate.map_or("Waiting", |gate| gate.reason.label())),
            State::Ready => (Health::Ready, "Ready"),
        };
        let held = || node.holds.first().map(Hold::sentence).or_else(|| Some(gate?.message.clone()));
        let cause = node.causes.first().cloned().or_else(|| held().filter(|_| health == Health::Waiting));
        Self { health, label, cause: cause.unwrap_or_default() }
    }

    /// Says which child the cause is of, unless that is the only cluster that most people have.
    fn naming(self, child: &Node) -> Self {
        let (kind, name) = (&child.object.kind, &child.object.name);
        let is_implied = child.is_local && group_of(&child.object.api_version) == "fleet.cattle.io";
        if is_implied || self.cause.is_empty() {
            self
        } else {
            Self { cause: format!("{kind} {name}: {}", self.cause), ..self }
        }
    }
}

impl GateReason {
    pub fn label(self) -> &'static str {
        match self {
            Self::Paused => "Paused",
            Self::Frozen => "Frozen",
            Self::OutsideWindow => "Outside its window",
            Self::Soaking => "Soaking",
            Self::AwaitingApproval => "Awaits approval",
        }
    }
}
