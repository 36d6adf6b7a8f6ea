//! `ballast logs`.

use std::{io, time::Duration};

use bundle_model::{api::Time, text::some_of};
use clap::Args;
use tokio::sync::mpsc::{self, Receiver};

use super::{
    OperationError,
    connection::{Breadth, Session},
    terminal::{self, Format, Output},
};
use crate::{
    flags,
    query::{LogEvent, LogLine, LogOptions, LogSummary, Snapshot},
};

/// How many lines may wait to be printed.
const BACKLOG: usize = 256;

#[derive(Args)]
#[expect(clippy::struct_excessive_bools, reason = "they are flags")]
pub struct Arguments {
    /// A GitRepo or a bundle
    #[arg(value_parser = flags::source_or_bundle)]
    name: String,
    /// Go on until interrupted, also with pods that start or restart
    #[arg(long, short, conflicts_with = "previous")]
    follow: bool,
    /// Only containers of this name
    #[arg(long, short, value_name = "NAME", value_parser = flags::dns_label)]
    container: Option<String>,
    /// The run before the current one, of the containers that have had one
    #[arg(long, short)]
    previous: bool,
    /// Start with this many of each container's last lines. -1 is all
    #[arg(long, value_name = "LINES", default_value_t = -1, allow_negative_numbers = true)]
    #[arg(value_parser = clap::value_parser!(i64).range(-1..))]
    tail: i64,
    /// Only lines newer than this, such as 5m
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    since: Option<Duration>,
    /// Only lines from this time on, such as 2026-03-01T10:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time, conflicts_with = "since")]
    since_time: Option<Time>,
    /// Put its time before each line
    #[arg(long)]
    timestamps: bool,
    /// Follow at most this many logs at once
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..=500))]
    max_log_requests: u16,
    /// Also show the logs of bundles that read a Secret
    #[arg(long)]
    reveal: bool,
    #[command(flatten)]
    breadth: Breadth,
    #[command(flatten)]
    output: Output,
}

fn time(text: &str) -> Result<Time, &'static str> {
    Time::parse(text).ok_or("give a time as in RFC 3339, such as 2026-03-01T10:00:00Z")
}

impl Arguments {
    pub async fn run(&self, session: &Session) -> Result<(), OperationError> {
        let snapshot = Snapshot::read(session, self.breadth).await?;
        let (local, remote) = snapshot.local_and_remote(Some(&self.name));
        if local.is_empty() && !remote.is_empty() {
            return Err(OperationError::Elsewhere(self.name.clone()));
        } else if local.is_empty() {
            return Err(self.nothing_deployed(session, &snapshot));
        } else if !remote.is_empty() {
            terminal::warn("it also runs in other clusters, whose logs need their --context");
        }
        let options = LogOptions {
            container: self.container.clone(),
            previous: self.previous,
            tail: (self.tail >= 0).then_some(self.tail),
            since: self.since,
            since_time: self.since_time,
            reveal: self.reveal,
        };
        let (sender, receiver) = mpsc::channel(BACKLOG);
        if self.follow {
            let follow =
                session.follow_logs((Some(&self.name), &local), &options, self.max_log_requests.into(), sender);
            let (followed, printed) = tokio::join!(follow, self.print(receiver));
            followed.map_err(OperationError::Failed)?;
            return Ok(printed?);
        }
        let (summary, printed) = tokio::join!(session.read_logs(&local, &options, sender), self.print(receiver));
        printed?;
        self.conclude(&summary)
    }

    fn nothing_deployed(&self, session: &Session, snapshot: &Snapshot) -> OperationError {
        let name = &self.name;
        if snapshot.resource_tree().tree().into_iter().all(|root| root.named(name).is_empty()) {
            return session.not_found(self.breadth, name);
        }
        OperationError::failed(
            format!("{name} is deployed to no cluster"),
            format!("`ballast status {name}` says why."),
        )
    }

    async fn print(&self, mut receiver: Receiver<LogEvent>) -> io::Result<()> {
        while !terminal::is_closed()
            && let Some(event) = receiver.recv().await
        {
            match event {
                LogEvent::Notice(text) => terminal::warn(&text),
                LogEvent::Line(line) => self.print_line(&line)?,
            }
        }
        Ok(())
    }

    fn print_line(&self, line: &LogLine) -> io::Result<()> {
        if self.output.format == Some(Format::Yaml) {
            terminal::print("---\n")?;
        }
        let LogLine { namespace, pod, container, time, text } = line;
        let time = time.filter(|_| self.timestamps).map(|time| format!("{time:.9} ")).unwrap_or_default();
        self.output.print(line, |page| page.log_line(&format!("[{namespace}/{pod}/{container}] {time}"), text))
    }

    fn conclude(&self, summary: &LogSummary) -> Result<(), OperationError> {
        let name = &self.name;
        match &self.container {
            _ if terminal::is_closed() => {}
            _ if summary.has_gaps => {
                return Err(OperationError::Failed(format!("not all the logs of {name} were read")));
            }
            _ if summary.read > 0 => {}
            Some(container) if !self.previous && !summary.other_containers.is_empty() => {
                let next = format!("These have one: {}.", some_of(&summary.other_containers, ", "));
                return Err(OperationError::failed(format!("no container named {container} has a log"), next));
            }
            _ if self.previous => terminal::progress(&format!("No such container of {name} has had an earlier run.")),
            _ => {
                terminal::progress(&format!(
                    "No container of {name} has started. `ballast status {name}` may say why."
                ));
            }
        }
        Ok(())
    }
}
