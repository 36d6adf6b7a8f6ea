//! How a bundle's objects differ from Git, field by field, and who changed each.

use std::time::Duration;

use bundle_model::{
    api::Time,
    explain::{Author, FieldChange, Node, ObjectDrift},
    object::qualified_name,
    text::counted,
    view::{Assessment, Paged},
};
use itertools::Itertools;
use maud::{Markup, html};
use serde_json::Value;
use similar::{ChangeTag, TextDiff};

use super::Placed;
use crate::ui::{
    feed::Drift,
    pages::parts::{Tone, ago, badge, empty, loading, log_text, notice, pages, sentence, text},
};

const OBJECTS_TO_A_PAGE: usize = 20;
const MAX_FIELDS: usize = 50;
const MAX_VALUE_BYTES: usize = 4000;
const DIFF_TIME: Duration = Duration::from_millis(20);
const CONTEXT_LINES: usize = 2;

pub async fn draw(placed: Placed<'_>) -> Markup {
    let Some(read) = placed.feed.drift(placed.trees, placed.node, placed.deployment).await else {
        return loading("Comparing its objects with Git.");
    };
    // An earlier result may stand for a moment, but not one that contradicts the heading.
    let had_drift = (*read.value).as_ref().map(|it| it.found.objects.iter().any(ObjectDrift::has_drifted));
    if !read.is_current && had_drift != Ok(placed.has_drifted()) {
        return loading("Comparing its objects with Git again.");
    }
    let drift = match &*read.value {
        Ok(drift) => drift,
        Err(cause) => {
            return notice(
                Tone::Bad,
                &html! { @for line in cause.lines() { p { (sentence(line)) } } a href=(placed.address) { "Compare again" } },
            );
        }
    };
    let (found, command) = (&drift.found, placed.commands.about_objects("drift"));
    let paged = Paged::new(
        found.objects.iter().sorted_by_key(|it| !it.has_drifted()).collect(),
        placed.address.filter.page,
        OBJECTS_TO_A_PAGE,
    );
    html! {
        @if !placed.node.is_local && paged.total > 0 {
            (notice(Tone::Note, &html! { "A hub knows only which fields differ. " code { (command) } " shows their values, and who changed them." }))
        }
        @if found.is_cut { (notice(Tone::Note, &html! { "Only the first ten objects that differ are known from its status." })) }
        @if !found.objects.iter().any(ObjectDrift::has_drifted) {
            (empty(&format!("No drift in {}.", counted(found.examined, "object")), &html! { "An edit in the cluster will show here." }))
        }
        @for it in &paged.items { (object(drift, it)) }
        (pages(&paged, "objects", placed.address))
        p.faint {
            @if read.is_current { "Compared " (ago(Some(drift.time))) "." } @else { "Something has changed, and is being compared." }
            @if drift.is_whole && found.objects.iter().any(|it| it.ignore_rule.is_some()) { " To keep a live value, " code { (command) } " prints the rule for fleet.yaml." }
        }
    }
}

fn object(drift: &Drift, it: &ObjectDrift) -> Markup {
    let name = drift.masked(&format!("{} {}", it.object.kind, qualified_name(&it.object.namespace, &it.object.name)));
    html! {
        section.panel data-key=(name) {
            h3 { (badge(&Assessment::of_itself(&Node { state: it.state, ..Node::default() }))) " " (text(&name)) }
            @if !it.message.is_empty() { p { (sentence(&drift.masked(&it.message))) } }
            @for change in it.fields.iter().take(MAX_FIELDS) { (field(drift, change)) }
            @if it.fields.len() > MAX_FIELDS { p.faint { (it.fields.len() - MAX_FIELDS) " more fields differ." } }
            @if !it.added_by_others.is_empty() {
                details {
                    summary { (counted(it.added_by_others.len(), "field")) " that others added, which is not drift" }
                    @for added in it.added_by_others.iter().take(MAX_FIELDS) {
                        .field {
                            p { code { (text(&drift.masked(&added.path))) } @if let Some(by) = &added.added_by { span.faint { " added by " (author(by)) } } }
                            pre { (lines(&shown(drift, &added.live))) }
                        }
                    }
                }
            }
        }
    }
}

fn field(drift: &Drift, FieldChange { path, git, live, changed_by, .. }: &FieldChange) -> Markup {
    let texts = git
        .as_str()
        .zip(live.as_str())
        .filter(|(git, live)| git != live && (git.contains('\n') || live.contains('\n')));
    let (git, live) = match texts {
        Some((git, live)) => changed_lines(&drift.masked(git), &drift.masked(live)),
        None => (shown(drift, git), shown(drift, live)),
    };
    html! {
        .field {
            p {
                code { (text(&drift.masked(path))) }
                span.faint { @if let Some(by) = changed_by { " changed by " (author(by)) } @else { " Kubernetes has no record of who changed it" } }
            }
            .sides {
                div.git { small { "In Git" } pre { (lines(&git)) } }
                div.cluster { small { "In the cluster" } pre { (lines(&live)) } }
            }
        }
    }
}

fn author(Author { manager, time }: &Author) -> Markup {
    html! { strong { (text(manager)) } ", " (ago(Time::parse(time))) }
}

fn shown(drift: &Drift, value: &Value) -> String {
    drift.masked(&match value {
        Value::Null => "(not set)".into(),
        Value::Object(_) | Value::Array(_) => serde_saphyr::to_string(value).unwrap_or_default(),
        Value::String(text) if text.contains('\n') => text.clone(),
        scalar => scalar.to_string(),
    })
}

/// Of two texts, the lines around those that differ. Each of those has a mark before it.
fn changed_lines(git: &str, live: &str) -> (String, String) {
    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_lines(git, live);
    let side = |own: ChangeTag| {
        let hunks = diff.grouped_ops(CONTEXT_LINES).into_iter().map(|hunk| {
            let changes = hunk
                .iter()
                .flat_map(|it| diff.iter_changes(it))
                .filter(|it| [own, ChangeTag::Equal].contains(&it.tag()));
            changes.map(|it| format!("{} {}", it.tag(), it.value().trim_end_matches('\n'))).join("\n")
        });
        hunks.collect_vec().join("\n...\n")
    };
    (side(ChangeTag::Delete), side(ChangeTag::Insert))
}

fn lines(text: &str) -> String {
    let kept = &text[..text.floor_char_boundary(MAX_VALUE_BYTES)];
    kept.split_terminator('\n').map(log_text).chain((kept.len() < text.len()).then(|| "...".into())).join("\n")
}
