//! One container's log, as lines.

use std::time::Duration;

use bundle_model::{
    api::Time,
    explain::logs::{ContainerRun, split_timestamp},
};
use futures::{AsyncBufReadExt, AsyncReadExt};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::LogParams};
use serde::Serialize;
use tokio::{sync::mpsc::Sender, time::timeout};

use crate::runtime::client::{ApiError, Key, Kube};

/// A longer line is sent in pieces.
const MAX_LINE: u64 = 64 << 10;
/// How long a log may take to open, and to give its next line unless it is followed.
const DEADLINE: Duration = Duration::from_secs(45);

#[derive(Clone, Default)]
pub struct LogOptions {
    pub container: Option<String>,
    /// Read the run before the current one, of the containers that have had one.
    pub previous: bool,
    pub tail: Option<i64>,
    pub since: Option<Duration>,
    pub since_time: Option<Time>,
    /// Also read the logs of bundles that read a Secret.
    pub reveal: bool,
}

impl LogOptions {
    pub(super) fn wants(&self, run: &ContainerRun) -> bool {
        self.container.as_ref().is_none_or(|name| *name == run.container)
    }
}

pub enum LogEvent {
    Line(LogLine),
    /// What is not shown, and why.
    Notice(String),
}

#[derive(Serialize)]
pub struct LogLine {
    pub namespace: String,
    pub pod: String,
    pub container: String,
    pub time: Option<Time>,
    /// As the container wrote it, with any control characters.
    pub text: String,
}

/// Where in a log to begin.
#[derive(Clone, Copy)]
pub(super) enum Start {
    /// Where `tail` and `since` say.
    AsAsked,
    Beginning,
    /// After the line of this time, which has been sent.
    After(Time),
}

#[derive(Clone, derive_more::Display)]
#[display("{pod}/{container}")]
pub(super) struct LogStream {
    pub pod: Key,
    container: String,
    pub start: Start,
}

impl LogStream {
    pub fn new(pod: &Key, container: &str, start: Start) -> Self {
        Self { pod: pod.clone(), container: container.into(), start }
    }

    /// Sends lines until the log ends or nobody receives them. Called again, it goes on after the last line sent.
    pub async fn copy(
        &mut self,
        kube: &Kube,
        options: &LogOptions,
        follow: bool,
        events: &Sender<LogEvent>,
    ) -> Result<(), ApiError> {
        let (pods, params) =
            (Api::<Pod>::namespaced(kube.client.clone(), &self.pod.namespace), self.params(options, follow));
        let opened = timeout(DEADLINE, pods.log_stream(&self.pod.name, &params)).await;
        let mut log = Box::pin(opened.map_err(|_| ApiError::Timeout)??);
        // The server takes a time only to the second, so it repeats some lines.
        let sent = if let Start::After(time) = self.start { Some(time) } else { None };
        let (mut bytes, mut time, mut is_continued) = (Vec::new(), None, false);
        loop {
            bytes.clear();
            let mut piece = log.as_mut().take(MAX_LINE);
            let read = piece.read_until(b'\n', &mut bytes);
            let read =
                if follow { read.await } else { timeout(DEADLINE, read).await.map_err(|_| ApiError::Timeout)? };
            if read.map_err(|error| ApiError::Transport(error.to_string()))? == 0 {
                return Ok(());
            }
            let line = String::from_utf8_lossy(&bytes);
            let mut text = line.as_ref();
            if !std::mem::replace(&mut is_continued, !line.ends_with('\n')) {
                (time, text) = split_timestamp(text);
            }
            if time.is_some() && time <= sent {
                continue;
            }
            let (Key { namespace, name: pod }, container) = (self.pod.clone(), self.container.clone());
            let line = LogLine { namespace, pod, container, time, text: text.trim_end_matches(['\r', '\n']).into() };
            if events.send(LogEvent::Line(line)).await.is_err() {
                return Ok(());
            }
            self.start = time.map_or(self.start, Start::After);
        }
    }

    fn params(&self, options: &LogOptions, follow: bool) -> LogParams {
        let container = Some(self.container.clone());
        let whole =
            LogParams { container, follow, previous: options.previous, timestamps: true, ..LogParams::default() };
        let stamp = |time: Time| time.to_seconds().parse().ok();
        match self.start {
            Start::AsAsked => LogParams {
                tail_lines: options.tail,
                since_seconds: options.since.and_then(|since| since.as_secs().max(1).try_into().ok()),
                since_time: options.since_time.and_then(stamp),
                ..whole
            },
            Start::Beginning => whole,
            Start::After(time) => LogParams { since_time: stamp(time), ..whole },
        }
    }
}
