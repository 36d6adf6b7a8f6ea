//! The question before an action, and the report after it. Each is a page too, for a browser without scripts.

use bundle_model::{
    api::{SourceKind, SourceStatus},
    text::counted,
    view::Since,
};
use http::StatusCode;
use itertools::Itertools;
use kube::ResourceExt;
use maud::{Markup, html};

use super::{Action, Answers, Transcript, Verb, operation::TIMEOUT};
use crate::{
    operations::{Item, OperationError},
    ui::{
        feed::Trees,
        pages::{
            View,
            parts::{Tone, notice, prose, sentence, text},
        },
    },
};

const MAX_NAMED: usize = 50;
const PAUSES: [(&str, &str); 5] =
    [("", "Until it is resumed"), ("30m", "30 minutes"), ("2h", "2 hours"), ("1d", "A day"), ("7d", "A week")];

pub fn question(action: &Action, trees: Option<&Trees>) -> View {
    let status = trees.and_then(|trees| source_status(action, trees)).unwrap_or_default();
    let commit = |hash: &str| {
        let past = status.history.iter().find(|past| past.commit == hash);
        html! { code { (format!("{hash:.7}")) } @if let Some(past) = past { " " bdi { (past.version) (past.subject) } } }
    };
    // The name is repeated only if the Bundle has it, since a link can say anything.
    let bundle = trees.and_then(|trees| trees.resources().bundle(&action.namespace, &action.name));
    let awaited = action
        .partition
        .as_ref()
        .filter(|name| bundle.is_some_and(|it| it.partitions().iter().any(|it| it.name == **name)));
    let body = html! {
        p { (meaning(action.verb)) }
        dl.facts {
            div { dt { "Namespace" } dd { (action.namespace) } }
            @match action.verb {
                Verb::Prune => {}
                Verb::Repair => div { dt { "Cluster" } dd { (action.cluster.as_deref().unwrap_or_default()) } },
                Verb::Approve => {
                    div { dt { "Version" } dd { code { (action.revision) } } }
                    @if let Some(partition) = awaited { div { dt { "After the partition" } dd { (text(partition)) } } }
                }
                Verb::Promote | Verb::PromoteFull | Verb::Abort | Verb::Retry => {
                    div { dt { "Revision" } dd { code { (action.revision) } @if let Some(step) = action.step { ", at step " (step) } } }
                }
                _ => @if !action.revision.is_empty() { div { dt { @if status.polling_commit.is_empty() { "Version" } @else { "Newest commit" } } dd { (commit(&action.revision)) } } },
            }
            @if let Some(to) = &action.to { div { dt { "Return to" } dd { (commit(to)) } } }
        }
        @if let Some(trees) = trees { (items(&rolled_back(action, trees, &status))) (items(&repaired(action, trees))) }
        form method="post" action=(action) {
            @if action.verb == Verb::Pause {
                label { "For how long" select name="duration" { @for (value, label) in PAUSES { option value=(value) { (label) } } } }
            }
            label { "Reason, for the history (optional)" input type="text" name="reason" maxlength="200" autocomplete="off" autofocus; }
            @let is_risky = matches!(action.verb, Verb::RollBack | Verb::Abort | Verb::PromoteFull);
            (buttons(action, if action.verb == Verb::Prune { "List what would go" } else { action.verb.label() }, is_risky))
        }
    };
    view(StatusCode::OK, &format!("{}?", title(action)), &body)
}

/// The bundles that the rollback of a whole source would remove or change. Empty for any other action.
fn rolled_back(action: &Action, trees: &Trees, status: &SourceStatus) -> Vec<Item> {
    let Some((to, kind)) = action.to.as_ref().zip(action.source_kind()) else { return Vec::new() };
    let mut bundles = trees.resources().bundles;
    bundles.retain(|it| {
        it.namespace().as_ref() == Some(&action.namespace) && SourceKind::of(it.labels()) == Some((kind, &action.name))
    });
    let item = |(sort, verb, why)| {
        let names = bundles
            .iter()
            .filter(|it| Since::of(it, &status.history, to) == sort)
            .map(|it| it.name_any())
            .collect_vec();
        let (action, detail) =
            (format!("{verb} {}{why}", counted(names.len(), "bundle")), names.iter().take(MAX_NAMED).join(", "));
        (!names.is_empty()).then(|| Item { stays: sort == Since::Changed, action, detail, ..Item::default() })
    };
    [(Since::Added, "remove", ", added since then"), (Since::Changed, "change back", "")]
        .into_iter()
        .filter_map(item)
        .collect()
}

/// The objects that a repair would write. Empty for any other action.
fn repaired(action: &Action, trees: &Trees) -> Vec<Item> {
    let statuses = action.deployments(&trees.resources()).into_iter().filter_map(|it| it.status.as_ref());
    let drifted = statuses.flat_map(|it| &it.modified_status).filter(|it| !it.delete);
    drifted.map(|it| Item { action: it.object.title(), detail: it.difference(), ..Item::default() }).collect()
}

pub fn not_allowed(action: &Action) -> View {
    let who = match action.verb {
        Verb::Repair | Verb::Prune => "Ask an administrator of the cluster to do it.".into(),
        _ => format!(
            "It takes the role `ballast-operator` in the namespace {}. An administrator can bind that.",
            action.namespace
        ),
    };
    view(StatusCode::FORBIDDEN, "You may not do that", &html! { p { (prose(&who)) } (close(action)) })
}

pub fn outcome(action: &Action, answers: &Answers, transcript: &Transcript, error: Option<OperationError>) -> View {
    let said = transcript.said.borrow();
    if let Some((question, digest)) = &said.question {
        let body = html! {
            @if !answers.agreed.is_empty() { (notice(Tone::Warning, &html! { "Nothing was deleted, since the list has changed. This is the new one." })) }
            (items(&said.items))
            p { strong { (question) } }
            form method="post" action=(action) {
                input type="hidden" name="agreed" value=(digest);
                input type="hidden" name="reason" value=(answers.reason);
                (buttons(action, "Yes, prune", true))
            }
        };
        return view(StatusCode::OK, &format!("{}?", title(action)), &body);
    }
    let (status, heading, failure) = match error {
        None => (StatusCode::OK, "Done", None),
        Some(OperationError::TimedOut(what)) => {
            let cause = format!(
                "the agent has not confirmed {what}\nThe wait ended after {} s. The page will show whether it takes effect.",
                TIMEOUT.as_secs()
            );
            (StatusCode::ACCEPTED, "Not confirmed", Some(cause))
        }
        Some(OperationError::Api(error)) if error.code() == Some(403) => {
            (StatusCode::FORBIDDEN, "Refused", Some(error.to_string()))
        }
        Some(error) => (StatusCode::CONFLICT, "It did not succeed", Some(error.to_string())),
    };
    let body = html! {
        p.faint { (title(action)) }
        @if failure.is_some() { (items(&said.items)) }
        @if !said.results.is_empty() { (notice(Tone::Good, &html! { @for line in &said.results { p { (prose(line)) } } })) }
        @for warning in &said.warnings { (notice(Tone::Warning, &sentence(warning))) }
        @if let Some(failure) = failure { (notice(Tone::Bad, &html! { @for line in failure.lines() { p { (sentence(line)) } } })) }
        (close(action))
    };
    view(status, heading, &body)
}

fn source_status(action: &Action, trees: &Trees) -> Option<SourceStatus> {
    let resources = trees.resources();
    let of_bundle = || SourceKind::of(resources.bundle(&action.namespace, &action.name)?.labels());
    let (kind, name) = action.source_kind().map(|kind| (kind, action.name.as_str())).or_else(of_bundle)?;
    resources.source(kind, &action.namespace, name)?.status().cloned()
}

fn title(action: &Action) -> String {
    let subject = format!("the {} {}", action.kind, action.name);
    match action.verb {
        Verb::Release => format!("End the rollback of {subject}"),
        Verb::PromoteFull => format!("Promote {subject} in full"),
        verb => format!("{} {subject}", verb.label()),
    }
}

fn meaning(verb: Verb) -> &'static str {
    match verb {
        Verb::Sync => "The agent fetches now, and deploys what it finds through the usual gates.",
        Verb::Pause => "New commits and drift correction wait. A canary that has begun goes on.",
        Verb::Resume => "The newest commit is deployed through its gates, and drift correction goes on.",
        Verb::Repair => {
            "Each drifted object is written again as Git has it. The edits that were made in the cluster are lost."
        }
        Verb::Approve => "This version goes on to the next partition. A later version needs an approval of its own.",
        Verb::RollBack => {
            "The earlier commit is deployed at once, past every gate and canary step. What it does not have is pruned, but data is \
             retained. That holds until a new commit arrives."
        }
        Verb::Release => "The newest commit is deployed again, through its gates and canaries.",
        Verb::Prune => {
            "Ballast lists what it will not delete unasked, such as retained data. Nothing goes until you agree to that list."
        }
        Verb::Promote => {
            "The update goes on to its next step, which under blue-green switches all traffic. Traffic moves only onto available pods."
        }
        Verb::PromoteFull => {
            "Every remaining step and analysis is skipped, and the new revision takes all the traffic, even if it was aborted or failed an analysis."
        }
        Verb::Abort => "Traffic returns to the stable revision, as fast as its pods can take it.",
        Verb::Retry => "The update starts again from its first step.",
    }
}

fn items(items: &[Item]) -> Markup {
    html! {
        @if !items.is_empty() {
            ul.plan {
                @for item in items {
                    li.stays[item.stays] { strong { (sentence(&item.action)) } @if !item.detail.is_empty() { p.faint { (prose(&item.detail)) } } }
                }
            }
        }
    }
}

fn buttons(action: &Action, label: &str, is_risky: bool) -> Markup {
    html! {
        p.busy role="status" { "Waiting for the agent to confirm it. Closing this does not stop it." }
        .actions {
            a.button href=(action.page()) data-close { span.unsent { "Cancel" } span.sent { "Close" } }
            button.button.danger[is_risky].primary[!is_risky] type="submit" { (label) }
        }
    }
}

fn close(action: &Action) -> Markup {
    html! { .actions { a.button href=(action.page()) data-close autofocus { "Close" } } }
}

fn view(status: StatusCode, heading: &str, body: &Markup) -> View {
    View { status, title: heading.into(), body: html! { section.sheet { h1 id="sheet-title" { (heading) } (body) } } }
}
