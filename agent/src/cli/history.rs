//! `ballast history`.

use anstyle::Style;
use bundle_model::{
    api::{Outcome, PastCommit, SourceStatus, Time, Transition, TransitionKind, attributed},
    text::roughly,
};
use clap::Args;
use itertools::Itertools;
use serde::Serialize;

use super::{
    OperationError,
    connection::Session,
    terminal::{self, BAD, FAINT, GOOD, Output, PLAIN, WARNING, age},
};
use crate::flags::{self, SourceName};

#[derive(Args)]
pub struct Arguments {
    /// The GitRepo or HelmOp. If both have this name, helmop/NAME is the latter
    #[arg(value_parser = flags::source)]
    name: SourceName,
    #[command(flatten)]
    output: Output,
}

/// Listed also if nobody is named, as after an edit of the spec or an expiry.
const ACTIONS: [TransitionKind; 3] = [TransitionKind::Paused, TransitionKind::Resumed, TransitionKind::RollbackEnded];

#[derive(Serialize)]
struct History<'a> {
    items: &'a [PastCommit],
    transitions: &'a [Transition],
}

impl Arguments {
    pub async fn run(&self, session: &Session) -> Result<(), OperationError> {
        let SourceStatus { history, transitions, .. } =
            session.source(&self.name).await?.status().cloned().unwrap_or_default();
        if history.is_empty() && self.output.format.is_none() {
            terminal::progress(&format!(
                "No commit has been fetched yet. `ballast status {}` says why.",
                self.name.name
            ));
            return Ok(());
        }
        Ok(self.output.print(&History { items: &history, transitions: &transitions }, |page| {
            let has_versions = history.iter().any(|past| !past.version.is_empty());
            page.table(
                [if has_versions { "VERSION" } else { "COMMIT" }, "AGE", "TOOK", "OUTCOME", "AUTHOR", "SUBJECT"],
                history.iter().map(cells),
            );
            for past in history.iter().filter(|past| !past.message.is_empty()).unique_by(|past| &past.message) {
                page.blank();
                page.line(&[(BAD, &format!("{}: ", name_of(past))), (PLAIN, &past.message)]);
            }
            let mut actions =
                transitions.iter().rev().filter(|it| !it.by.is_empty() || ACTIONS.contains(&it.kind)).peekable();
            if actions.peek().is_some() {
                page.blank();
                page.table(["AGE", "COMMIT", "BY", "ACTION"], actions.map(action_cells));
            }
        })?)
    }
}

fn cells(past: &PastCommit) -> [(Style, String); 6] {
    let tone = match past.outcome {
        Outcome::Ready => GOOD,
        Outcome::Failed => BAD,
        Outcome::Progressing => WARNING,
        Outcome::Superseded => FAINT,
    };
    let took =
        Time::parse(&past.started_at).zip(Time::parse(&past.finished_at)).map(|(start, end)| roughly(start.until(end)));
    let [age, took] = [age(&past.started_at), took].map(|cell| cell.unwrap_or_else(|| "-".into()));
    let outcome = format!("{:?}{}", past.outcome, if past.rolled_back_to.is_empty() { "" } else { ", rolled back" });
    [
        (PLAIN, name_of(past)),
        (PLAIN, age),
        (PLAIN, took),
        (tone, outcome),
        (PLAIN, or_dash(&past.author)),
        (PLAIN, or_dash(&past.subject)),
    ]
}

fn action_cells(Transition { time, commit, by, message, reason, .. }: &Transition) -> [(Style, String); 4] {
    let cells = [
        age(&time.to_seconds()).unwrap_or_default(),
        format!("{commit:.7}"),
        by.clone(),
        attributed(message, "", reason),
    ];
    cells.map(|cell| (PLAIN, or_dash(&cell)))
}

fn or_dash(text: &str) -> String {
    if text.is_empty() { "-".into() } else { text.into() }
}

/// A HelmOp has one entry for each change of its options too, so its version alone would not tell them apart.
fn name_of(past: &PastCommit) -> String {
    let PastCommit { commit, version, .. } = past;
    if version.is_empty() { format!("{commit:.7}") } else { format!("{version} ({commit:.7})") }
}
