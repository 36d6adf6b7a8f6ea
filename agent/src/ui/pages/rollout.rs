//! A Rollout: its steps, its traffic beside its pods, what holds it, and its analyses.

use bundle_model::{
    api::{ConditionStatus, ConditionType, Rollout, RolloutAction, RolloutCommand, RolloutPhase},
    explain::Gap,
    rollout::{Command, Position},
    view::{Health, Name, Page, Progress, Revision, Step, Tab},
};
use http::StatusCode;
use itertools::Itertools;
use maud::{Markup, html};

use super::{
    View, absent, message,
    parts::{self, Tone, ago, heading, icon, notice, sentence, state, text},
    plot,
};
use crate::{
    operations::rollout::headline,
    runtime::client::Key,
    ui::{
        action::{Action, Kind, Verb},
        feed::{Feed, RolloutDetails, Trees},
    },
};

const MAX_POD_MARKS: i64 = 40;
const MAX_TROUBLED_PODS: usize = 3;
const MAX_RUNS: usize = 3;

pub async fn draw(feed: &Feed, trees: &Trees, name: &Name) -> View {
    let details = match feed.rollout(trees, name).await {
        Ok(Some(details)) => details,
        Ok(None) | Err(Gap::Forbidden(_)) => return absent("Rollout", name),
        Err(gap) => {
            return View {
                status: StatusCode::BAD_GATEWAY,
                ..message(
                    "The Rollout cannot be read",
                    &html! { (sentence(&gap.to_string())) ". This page keeps trying." },
                )
            };
        }
    };
    let (rollout, phase) = (&*details.rollout, headline(&details.rollout).0);
    let status = rollout.status.clone().unwrap_or_default();
    let body = html! {
        (heading(&[(Page::Rollouts, "Rollouts")], &name.name, &state(phase.into(), &format!("{phase:?}")), &buttons(rollout, name)))
        dl.facts {
            div { dt { "Namespace" } dd { (name.namespace) } }
            div { dt { "Strategy" } dd { @if rollout.spec_in_force().strategy.blue_green.is_some() { "Blue-green" } @else { "Canary" } } }
            @if let Some(strategy) = rollout.spec_in_force().strategy.blue_green.as_ref().filter(|_| !details.is_sensitive) {
                div { dt { "Active Service" } dd { (text(&strategy.active_service)) } }
                @if !strategy.preview_service.is_empty() { div { dt { "Preview Service" } dd { (text(&strategy.preview_service)) } } }
            }
            div { dt { "Replicas" } dd { (status.desired_replicas) } }
            @if let Some(bundle) = &details.bundle { div { dt { "Bundle" } dd { a href=(Page::Bundle(bundle.clone(), Tab::Objects)) { (bundle.name) } } } }
        }
        #troubles { (standing(&details, phase)) (parts::gaps(&details.gaps)) }
        section #steps { h2 { "Steps" } (steps(rollout)) }
        section #traffic {
            h2 { "Traffic and pods" }
            .panel.lanes { @for revision in details.revisions.iter().sorted_by_key(|it| it.role) { (lane(revision, details.is_sensitive)) } }
            @if status.canary.weights.is_none() { p.faint { "It has no route, so the available pods share the traffic evenly." } }
        }
        @if !details.runs.is_empty() {
            section #analysis { h2 { "Analysis" } @for run in details.runs.iter().take(MAX_RUNS) { (plot::run(run, details.is_sensitive)) } }
        }
        @if !status.commands.is_empty() { section #activity { h2 { "Activity" } ol.timeline { @for it in status.commands.iter().rev() { (command(it)) } } } }
    };
    View::new(&name.name, body)
}

/// Only those that the Rollout would take now.
fn buttons(rollout: &Rollout, name: &Name) -> Markup {
    let (position, is_aborted) = (Position::of(rollout), rollout.status.as_ref().is_some_and(|it| it.abort));
    let takes = |command: Command| command.apply(rollout, &position).is_ok();
    let is_paused =
        rollout.spec.paused || takes(Command::Promote) && rollout.status.as_ref().is_some_and(|it| it.controller_pause);
    let action = |verb| Action::new(verb, Kind::Rollout, name, &position.revision);
    html! {
        @let promote = Action { step: Some(position.step), ..action(Verb::Promote) };
        @if is_paused { (promote.button()) } @else if takes(Command::Promote) { (promote.plain_button("Skip this step")) }
        @if takes(Command::Retry) { (action(Verb::Retry).button()) }
        @if takes(Command::PromoteFull) { (action(Verb::PromoteFull).button()) }
        @if takes(Command::Abort { now: false }) && !is_aborted { (action(Verb::Abort).button()) }
    }
}

/// Where it stands, the guardrail that holds it, and what is wrong with its pods.
fn standing(details: &RolloutDetails, phase: RolloutPhase) -> Markup {
    let status = details.rollout.status.clone().unwrap_or_default();
    let held = ConditionType::Held.cause_if(ConditionStatus::True, &status.conditions);
    let message =
        status.message.split("; ").filter(|part| held.as_ref().is_none_or(|it| it.message != *part)).join("; ");
    let message = if details.is_sensitive { withheld(&details.rollout) } else { message };
    let troubled =
        details.pods.all_pods().into_iter().filter(|it| it.label != "Terminating").sorted_by_key(|it| it.health);
    let troubles = troubled.filter_map(|pod| pod.trouble.clone()).take(MAX_TROUBLED_PODS).update(|it| {
        if details.is_sensitive {
            it.withhold();
        }
    });
    let troubles = troubles.collect_vec();
    html! {
        @if !message.is_empty() { (notice(if phase == RolloutPhase::Degraded { Tone::Bad } else { Tone::Note }, &sentence(&message))) }
        @if held.is_some() || !troubles.is_empty() {
            (notice(Tone::Warning, &html! {
                @if let Some(held) = held { p { strong { "A guardrail holds it: " } (text(&held.message)) "." } }
                @for trouble in troubles { p { (sentence(&trouble.to_string())) } }
            }))
        }
    }
}

/// Takes the place of the message of a Rollout whose bundle read a Secret. That may quote a server, or a value.
pub fn withheld(rollout: &Rollout) -> String {
    let Key { namespace, name } = Key::of(rollout);
    match rollout.status.as_ref() {
        Some(status) if !status.message.is_empty() => {
            format!("its messages may quote a Secret; `ballast rollout status {name} -n {namespace}` shows them")
        }
        _ => String::new(),
    }
}

fn steps(rollout: &Rollout) -> Markup {
    let steps = Step::all_of(rollout);
    html! {
        @if steps.is_empty() { p.faint { "It has no steps, so a new revision takes over as fast as its pods become available." } }
        ol.steps {
            @for (index, step) in steps.iter().enumerate() {
                @let is_current = step.progress == Progress::Current;
                li.done[step.progress == Progress::Done] aria-current=[is_current.then_some("step")] {
                    span.number { @if step.progress == Progress::Done { (icon("ready")) span.hidden { "Done: " } } @else { (index + 1) } }
                    span { (text(&step.text)) @if is_current { small { "Now" } } }
                }
            }
        }
    }
}

fn lane(Revision { set, role, load, percent, needed, images }: &Revision, is_sensitive: bool) -> Markup {
    let (all, is_short) = (set.size.max(set.available), needed.is_some_and(|needed| set.available < needed));
    html! {
        .lane.(role) data-key=(set.hash) {
            .revision {
                strong { (role) } " " span.faint { "revision " (set.revision) } " " code.hash { (text(&set.hash)) }
                @if !is_sensitive { @for image in images { small { (text(image)) } } }
            }
            div {
                p {
                    span.count { (percent) "%" } " of traffic"
                    @if let Some(load) = load {
                        @if load.draining_from > load.weight { ", draining from " (load.draining_from) }
                        @if load.by_header { ", and by header" }
                    }
                }
                progress max="100" value=(percent) aria-hidden="true" {}
            }
            div {
                p {
                    span.count { (set.available) } " of " (all) " pods available"
                    @if let Some(needed) = needed.filter(|it| *it > 0) { span.faint { "; this traffic needs " (needed) } }
                    @if is_short { " " (state(Health::Failed, "Too few")) }
                }
                .marks aria-hidden="true" {
                    // A large revision is drawn to scale.
                    @let drawn = all.min(MAX_POD_MARKS);
                    @for index in 0..drawn { span.available[index.saturating_mul(all) < set.available.saturating_mul(drawn)] {} }
                }
            }
        }
    }
}

fn command(RolloutCommand { action, revision, by, reason, at, .. }: &RolloutCommand) -> Markup {
    let done = match action {
        RolloutAction::Promote => "Promoted",
        RolloutAction::PromoteFull => "Promoted in full",
        RolloutAction::Abort => "Aborted",
        RolloutAction::Retry => "Started again",
    };
    html! {
        li data-key=(at) {
            span.faint { (ago(Some(*at))) }
            p {
                (done) " at " code.hash { (text(revision)) }
                @if !by.is_empty() { " by " strong { (text(by)) } }
                @if !reason.is_empty() { ": " q { (text(reason)) } }
            }
        }
    }
}
