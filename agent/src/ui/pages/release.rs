//! What holds a release back, the actions on it, and its way through its partitions.

use bundle_model::{
    api::{Approval, Bundle, Gate, GateReason, Hold, InterventionAction, Source},
    explain::{Node, ResourceTree},
    text::counted,
    view::{Health, Name, Offers, Stage, revision_of},
};
use kube::ResourceExt;
use maud::{Markup, html};

use super::parts::{sentence, state, text};
use crate::ui::action::{Action, Kind, Verb};

/// A source as a whole, or one bundle.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub node: &'a Node,
    pub source: Option<&'a dyn Source>,
    pub bundle: Option<&'a Bundle>,
}

impl Subject<'_> {
    pub fn action(&self, verb: Verb) -> Action {
        let kind = self.node.source_kind().map_or(Kind::Bundle, Kind::from);
        Action::new(verb, kind, &Name::of(&self.node.object), &revision_of(self.source, self.bundle))
    }

    pub fn roll_back_to(&self, commit: &str) -> Action {
        Action { to: Some(commit.into()), ..self.action(Verb::RollBack) }
    }

    /// The actions that it has a use for now. A bundle that a hub has sent has none here.
    pub fn buttons(&self, resources: &ResourceTree<'_>) -> Markup {
        let offers = Offers::of(self.node, self.source, self.bundle, resources);
        html! {
            @if self.source.is_some() || self.bundle.is_some() {
                @if self.bundle.is_none() { (self.action(Verb::Sync).button()) }
                (self.action(if offers.resume { Verb::Resume } else { Verb::Pause }).button())
                @if offers.release { (self.action(Verb::Release).button()) }
                @if let Some(past) = offers.roll_back_to { (self.roll_back_to(&past.commit).button()) }
            }
            @if offers.prune { (self.action(Verb::Prune).button()) }
        }
    }
}

pub fn hold(hold: &Hold, title: &Markup) -> Markup {
    let label = if hold.action == InterventionAction::Rollback { "Rolled back" } else { "Paused" };
    html! { li data-key=(hold.name) { (state(Health::Waiting, label)) p { (title) (sentence(&hold.sentence())) } } }
}

/// A closed gate of a bundle, with the action that opens it.
pub fn gate(gate: &Gate, bundle: &Bundle, title: &Markup) -> Markup {
    html! {
        li data-key={ (bundle.name_any()) "/" (gate.reason.label()) "/" (gate.partition) } {
            (state(Health::Waiting, gate.reason.label()))
            p { (title) (sentence(&gate.message)) }
            @if gate.reason == GateReason::AwaitingApproval {
                @let name = Name::new(&bundle.namespace().unwrap_or_default(), &bundle.name_any());
                (Action { partition: Some(gate.partition.clone()), ..Action::new(Verb::Approve, Kind::Bundle, &name, &bundle.version()) }.button())
            }
        }
    }
}

/// Each partition in order, with how many of its clusters run the newest version, and the gate that follows it.
pub fn partitions(bundle: &Bundle) -> Markup {
    html! {
        ol.partitions {
            @for Stage { status: partition, spec, reached, health, label } in Stage::all_of(bundle) {
                li.(health.key()) {
                    strong { (text(&partition.name)) }
                    (state(health, label))
                    progress max=(partition.count.max(1)) value=(reached) aria-hidden="true" {}
                    span { (reached) " of " (counted(partition.count.try_into().unwrap_or(0), "cluster")) " running this version" }
                    @if let Some(spec) = spec.filter(|it| it.has_gate()) {
                        small {
                            "Then "
                            @if !spec.soak.is_empty() { "a soak of " (text(&spec.soak)) }
                            @if spec.approval == Approval::Manual { @if !spec.soak.is_empty() { ", and " } "an approval" }
                        }
                    }
                }
            }
        }
    }
}
