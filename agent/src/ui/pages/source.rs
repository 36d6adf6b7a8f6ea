//! A GitRepo or a HelmOp: its gates, bundles, commits, and what people have done to it.

use bundle_model::{
    api::{Gate, GateReason, Outcome, PastCommit, SourceKind, SourceSpec, SourceStatus, Time, Transition},
    explain::{Node, ResourceTree},
    text::roughly,
    view::{Address, Assessment, Health, Listing, Name, Page},
};
use itertools::Itertools;
use maud::{Markup, html};

use super::{
    View, absent, lists,
    parts::{ago, badge, empty, hash, heading, link, sentence, state, text, troubles},
    release::{self, Subject},
};
use crate::ui::feed::Trees;

const MAX_GATES: usize = 50;

pub fn draw(trees: &Trees, kind: SourceKind, name: &Name, address: &Address) -> View {
    let resources = trees.resources();
    let node = trees.roots.iter().find(|it| it.source_kind() == Some(kind) && Name::of(&it.object) == *name);
    let Some((node, source)) = node.zip(resources.source(kind, &name.namespace, &name.name)) else {
        return absent(&kind.to_string(), name);
    };
    let (subject, status) =
        (Subject { node, source: Some(source), bundle: None }, source.status().cloned().unwrap_or_default());
    let body = html! {
        (heading(&[(Page::Sources, "Repositories")], &name.name, &badge(&Assessment::of(node)), &subject.buttons(&resources)))
        dl.facts {
            div { dt { (kind) } dd { (text(&node.url)) } }
            div { dt { "Namespace" } dd { (name.namespace) } }
            @if let SourceSpec::GitRepo(spec) = source.spec() {
                @for (label, value) in [("Branch", &spec.branch), ("Pinned to", &spec.revision), ("Tags", &spec.semver)] {
                    @if !value.is_empty() { div { dt { (label) } dd { (text(value)) } } }
                }
            }
            @if !status.polling_commit.is_empty() { div { dt { "Newest commit" } dd { (hash(&status.polling_commit)) } } }
            @if !node.signer.is_empty() { div { dt { "Signed by" } dd { (text(&node.signer)) } } }
        }
        #troubles { (troubles(node, false)) }
        (gates(node, &status, &resources))
        section #bundles {
            h2 { "Bundles" }
            @match Listing::of_source(node, &resources, &address.filter) {
                Ok(listing) if listing.rows.total > 0 => (lists::table(&listing.rows, "bundles", address)),
                _ if status.source_fault().is_some() => (empty("It has no bundle.", &html! { "Fix the fault above: check its URL, its credentials and what it names." })),
                _ => (empty("It has no bundle.", &html! { "Bundles appear once a commit has been read. If one has, check the paths in its spec." })),
            }
        }
        @if !status.history.is_empty() { (commits(subject, &status)) }
        @if !status.transitions.is_empty() { (activity(&status.transitions)) }
    };
    View::new(&name.name, body)
}

fn gates(node: &Node, status: &SourceStatus, resources: &ResourceTree<'_>) -> Markup {
    let bundles =
        node.children.iter().filter_map(|it| Some((it, resources.bundle(&it.object.namespace, &it.object.name)?)));
    let closed =
        bundles.flat_map(|(node, bundle)| node.gates(Some(bundle)).iter().map(move |gate| (node, bundle, gate)));
    // A pause that has a hold is listed once, as that.
    let is_paused = status.holds.len() > status.rollbacks().count();
    let closed = closed.filter(|(.., gate)| gate.reason != GateReason::Paused || !is_paused);
    // Each bundle needs an approval of its own, but all wait out one freeze or soak.
    let is_approval = |gate: &Gate| gate.reason == GateReason::AwaitingApproval;
    let closed = closed.unique_by(|(node, _, gate)| (&gate.message, is_approval(gate).then_some(&node.object.name)));
    let closed = closed.sorted_by_key(|(.., gate)| !is_approval(gate)).collect_vec();
    html! {
        section #gates {
            h2 { "Gates" }
            @if status.holds.is_empty() && closed.is_empty() { p.faint { "No pause, freeze, soak or approval holds anything back." } }
            ul.cards {
                @for hold in &status.holds { (release::hold(hold, &html! {})) }
                @for (node, bundle, gate) in closed.iter().take(MAX_GATES) { (release::gate(gate, bundle, &html! { @if !gate.partition.is_empty() { (link(&node.object)) ": " } })) }
            }
            @if closed.len() > MAX_GATES { p.faint { (closed.len() - MAX_GATES) " more are on the pages of their bundles." } }
        }
    }
}

fn commits(subject: Subject<'_>, status: &SourceStatus) -> Markup {
    html! {
        section #commits {
            h2 { "Commits" }
            table.list.rows {
                thead { tr { th { "Outcome" } th { "Commit" } th { "Author" } th { "When" } th { span.hidden { "Action" } } } }
                tbody {
                    @for past in &status.history {
                        @let is_held = status.rollbacks().any(|hold| hold.bundle.is_empty() && hold.commit == past.commit);
                        tr data-key={ (past.commit) "/" (past.started_at) } {
                            td.badge { (outcome(past)) }
                            td.why {
                                (hash(&past.commit)) " " (text(&[&*past.version, &past.tag, &past.subject].into_iter().filter(|it| !it.is_empty()).join(" ")))
                                @if !past.message.is_empty() { small { (sentence(&past.message)) } }
                                @if !past.rolled_back_to.is_empty() { small { "Rolled back to " (hash(&past.rolled_back_to)) } }
                            }
                            td.figure { (text(&past.author)) }
                            td.figure { (timing(past)) }
                            td.end {
                                @if is_held { span.faint { "Deployed by the rollback" } }
                                @else if past.commit != status.polling_commit && past.outcome == Outcome::Ready { (subject.roll_back_to(&past.commit).plain_button("Return to this")) }
                            }
                        }
                    }
                }
            }
        }
    }
}

fn outcome(past: &PastCommit) -> Markup {
    match past.outcome {
        Outcome::Ready => state(Health::Ready, "Ready"),
        Outcome::Failed => state(Health::Failed, "Failed"),
        Outcome::Progressing => state(Health::NotReady, "Progressing"),
        Outcome::Superseded => html! { span.state.neutral { "Superseded" } },
    }
}

fn timing(past: &PastCommit) -> Markup {
    let (start, end) = (Time::parse(&past.started_at), Time::parse(&past.finished_at));
    html! { (ago(start)) @if let Some((start, end)) = start.zip(end) { ", took " (roughly(start.until(end))) } }
}

fn activity(transitions: &[Transition]) -> Markup {
    html! {
        section #activity {
            h2 { "Activity" }
            ol.timeline {
                @for it in transitions.iter().rev() {
                    li data-key=(it.sequence) {
                        span.faint { (ago(Some(it.time))) }
                        p {
                            (sentence(&it.message))
                            @if !it.by.is_empty() { " by " strong { (text(&it.by)) } }
                            @if !it.reason.is_empty() { ": " q { (text(&it.reason)) } }
                        }
                    }
                }
            }
        }
    }
}
