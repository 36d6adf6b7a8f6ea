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
use crate::flags;

#[derive(Args)]
pub struct Arguments {
    /// The GitRepo
    #[arg(value_parser = flags::name)]
    name: String,
    #[command(flatten)]
    output: Output,
}

impl Arguments {
    pub async fn run(&self, session: &Session) -> Result<(), CliError> {
        let history = session.repo(&self.name).await?.status.unwrap_or_default().history;
        if history.is_empty() && self.output.format.is_none() {
            terminal::progress(&format!("No commit has been fetched yet. `ballast status {}` says why.", self.name));
            return Ok(());
        }
        Ok(self.output.print(&List { items: &history }, |page| {
            page.table(["COMMIT", "AGE", "TOOK", "OUTCOME"], history.iter().map(cells));
            for past in history.iter().filter(|past| !past.message.is_empty()).unique_by(|past| &past.message) {
                page.blank();
                page.line(&[(BAD, &format!("{:.7}: ", past.commit)), (PLAIN, &past.message)]);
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
    [(PLAIN, format!("{:.7}", past.commit)), (PLAIN, age), (PLAIN, took), (tone, format!("{:?}", past.outcome))]
}
