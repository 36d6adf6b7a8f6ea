//! A second fetch, in the background, which waits for the charts that a poll would not. The
//! repository's other bundles, and later pushes, go ahead meanwhile.

use std::sync::Arc;

use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use crate::fetch::{
    child::{FetchMode, Request},
    fetcher::{Fetched, Fetcher},
};

type Outcome = Result<Option<Fetched>, String>;

/// It ends when this is dropped.
pub struct BackgroundChartFetch {
    outcome: oneshot::Receiver<Outcome>,
    task: AbortOnDropHandle<()>,
}

impl BackgroundChartFetch {
    /// Repeats a poll's request, and calls `on_end` once there is an outcome.
    pub fn start(fetcher: Arc<Fetcher>, poll: Request, on_end: impl FnOnce() + Send + 'static) -> Self {
        // What is stored now may be collected before it ends.
        let request = Request { fetch_mode: FetchMode::Patient, known_commit: None, stored: [].into(), ..poll };
        let (sender, outcome) = oneshot::channel();
        let task = tokio::spawn(async move {
            if sender.send(fetcher.fetch(&request).await).is_ok() {
                on_end();
            }
        });
        Self { outcome, task: AbortOnDropHandle::new(task) }
    }

    pub fn has_ended(&self) -> bool {
        !self.outcome.is_empty() || self.task.is_finished()
    }

    pub fn outcome(mut self) -> Outcome {
        self.outcome.try_recv().unwrap_or(Ok(None))
    }
}
