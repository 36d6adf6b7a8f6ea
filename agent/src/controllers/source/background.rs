//! A second fetch, in the background, which waits for the charts that a poll would not. The
//! repository's other bundles, and later pushes, go ahead meanwhile.

use std::sync::Arc;

use tokio::{sync::oneshot, task::AbortHandle};

use super::SourceController;
use crate::{
    fetch::{
        child::{FetchMode, Request},
        fetcher::{FetchError, Fetched},
    },
    runtime::client::Key,
};

type Outcome = Result<Option<Fetched>, FetchError>;

/// It ends when this is dropped.
pub struct BackgroundChartFetch {
    outcome: oneshot::Receiver<Outcome>,
    task: AbortHandle,
}

impl BackgroundChartFetch {
    /// The GitRepo gets a pass when it has ended.
    pub fn start(source: Arc<SourceController>, repo: Key, poll: Request) -> Self {
        // What is stored now may be collected before it ends.
        let request = Request { fetch_mode: FetchMode::Patient, known_commit: None, stored: [].into(), ..poll };
        let (sender, outcome) = oneshot::channel();
        let task = tokio::spawn(async move {
            if sender.send(source.fetcher.fetch(&request).await).is_ok() {
                source.syncs.add(repo);
            }
        });
        Self { outcome, task: task.abort_handle() }
    }

    pub fn has_ended(&self) -> bool {
        !self.outcome.is_empty() || self.task.is_finished()
    }

    pub fn outcome(mut self) -> Outcome {
        self.outcome.try_recv().unwrap_or(Ok(None))
    }
}

impl Drop for BackgroundChartFetch {
    fn drop(&mut self) {
        self.task.abort();
    }
}
