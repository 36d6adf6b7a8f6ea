//! `ballast history`.

use anstyle::Style;
use bundle_model::api::{Outcome, PastCommit, Time};
use clap::Args;
use itertools::Itertools;

use super::{
    CliError,
    connection::Session,
    terminal::{self, BAD, FAINT, GOOD, List, Output, PLAIN, WARNING, age, roughly},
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

impl Arguments {
    pub async fn run(&self, session: &Session) -> Result<(), CliError> {
        let history = session.source(&self.name).await?.status().cloned().unwrap_or_default().history;
        if history.is_empty() && self.output.format.is_none() {
            terminal::progress(&format!(
                "No commit has been fetched yet. `ballast status {}` says why.",
                self.name.name
            ));
            return Ok(());
        }
        Ok(self.output.print(&List { items: &history }, |page| {
            let has_versions = history.iter().any(|past| !past.version.is_empty());
            page.table(
                [if has_versions { "VERSION" } else { "COMMIT" }, "AGE", "TOOK", "OUTCOME"],
                history.iter().map(cells),
            );
            for past in history.iter().filter(|past| !past.message.is_empty()).unique_by(|past| &past.message) {
                page.blank();
                page.line(&[(BAD, &format!("{}: ", name_of(past))), (PLAIN, &past.message)]);
            }
        })?)
    }
}

fn cells(past: &PastCommit) -> [(Style, String); 4] {
    let tone = match past.outcome {
        Outcome::Ready => GOOD,
        Outcome::Failed => BAD,
        Outcome::Progressing => WARNING,
        Outcome::Superseded => FAINT,
    };
    let took =
        Time::parse(&past.started_at).zip(Time::parse(&past.finished_at)).map(|(start, end)| roughly(start.until(end)));
    let [age, took] = [age(&past.started_at), took].map(|cell| cell.unwrap_or_else(|| "-".into()));
    [(PLAIN, name_of(past)), (PLAIN, age), (PLAIN, took), (tone, format!("{:?}", past.outcome))]
}

/// A HelmOp has one entry for each change of its options too, so its version alone would not tell them apart.
fn name_of(past: &PastCommit) -> String {
    let PastCommit { commit, version, .. } = past;
    if version.is_empty() { format!("{commit:.7}") } else { format!("{version} ({commit:.7})") }
}
