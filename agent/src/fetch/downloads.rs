//! The queue of chart downloads. They run apart from the scan of a commit, so a slow one holds up only its bundles.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, LazyLock},
    time::Duration,
};

use bundle_model::{digest::Digest, source::ChartRequest};
use futures::{
    FutureExt,
    future::{BoxFuture, Shared, join_all, ready, select_all},
};
use tokio::{sync::Semaphore, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use super::fetcher;
use crate::runtime::{
    metrics::{ErrorSource, METRICS},
    pool::Pool,
};

static PERMITS: Semaphore = Semaphore::const_new(16);
/// So that one server that hangs cannot take every permit.
const MAX_PER_SERVER: usize = 4;
static SERVER_PERMITS: LazyLock<Pool<String, Semaphore>> = LazyLock::new(Pool::default);
/// By the key of their request.
static RUNNING: LazyLock<Pool<Digest, Download>> = LazyLock::new(Pool::default);
/// Once one download has ended, the others get this long, so that one scan finds them all.
const COALESCE: Duration = Duration::from_secs(1);

/// It puts a chart in the cache, and is cancelled when nobody holds it any more.
type Download = Shared<BoxFuture<'static, Result<(), String>>>;

fn start(request: &ChartRequest, time: Duration) -> Arc<Download> {
    let download = || {
        let (request, server) =
            (request.clone(), SERVER_PERMITS.share(request.chart.server(), || Semaphore::new(MAX_PER_SERVER)));
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            let _permits = (server.acquire().await, PERMITS.acquire().await);
            let outcome = fetcher::pull(&request, time).await;
            if outcome.is_err() {
                METRICS.count_error(ErrorSource::Fetch);
            }
            RUNNING.forget(&request.key());
            outcome
        }));
        task.map(|ended| ended.unwrap_or_else(|error| Err(error.to_string()))).boxed().shared()
    };
    RUNNING.share(request.key(), download)
}

/// The charts that one source's last scan lacked.
#[derive(Default)]
pub struct Downloads {
    wanted: BTreeMap<Digest, MissingChart>,
    /// Those that had just been downloaded when the last scan began.
    arrived: BTreeSet<Digest>,
    waker: Option<AbortOnDropHandle<()>>,
}

struct MissingChart {
    request: ChartRequest,
    download: Arc<Download>,
    /// What the last scan was told. It stands during a retry, so that the status does not flicker.
    failure: Option<String>,
}

impl MissingChart {
    fn outcome(&self) -> Option<Result<(), String>> {
        (*self.download).clone().now_or_never()
    }

    fn has_news(&self) -> bool {
        self.outcome().is_some_and(|outcome| outcome.is_ok() || outcome.err() != self.failure)
    }
}

impl Downloads {
    /// Whether a new scan would find something that the last did not.
    pub fn have_news(&self) -> bool {
        self.wanted.values().any(MissingChart::has_news)
    }

    /// Starts again those that have failed.
    pub fn retry(&mut self, time: Duration) {
        for wanted in self.wanted.values_mut().filter(|wanted| matches!(wanted.outcome(), Some(Err(_)))) {
            wanted.download = start(&wanted.request, time);
        }
    }

    /// Has the next scan wait for each retry, and not report the failure before it.
    pub fn forget_failures(&mut self) {
        self.wanted.values_mut().for_each(|wanted| wanted.failure = None);
    }

    /// Takes in the downloads that have ended, and returns the failures to tell the next scan.
    pub fn failures(&mut self) -> BTreeMap<Digest, String> {
        self.arrived.clear();
        self.wanted.retain(|key, wanted| match wanted.outcome() {
            Some(Ok(())) => !self.arrived.insert(*key),
            outcome => {
                wanted.failure = outcome.and_then(Result::err).or(wanted.failure.take());
                true
            }
        });
        self.wanted.iter().filter_map(|(key, wanted)| Some((*key, wanted.failure.clone()?))).collect()
    }

    /// Downloads the charts that a scan lacked, and cancels any other.
    pub fn want(&mut self, requests: Vec<ChartRequest>, time: Duration) {
        let mut earlier = std::mem::take(&mut self.wanted);
        for request in requests {
            let key = request.key();
            // To download it again at once could go on for ever.
            let lost = || {
                Arc::new(
                    ready(Err("it was dropped from the cache before it was read; the disk may be full".into()))
                        .boxed()
                        .shared(),
                )
            };
            let new = || MissingChart {
                download: if self.arrived.contains(&key) { lost() } else { start(&request, time) },
                request,
                failure: None,
            };
            self.wanted.insert(key, earlier.remove(&key).unwrap_or_else(new));
        }
    }

    /// Calls `wake` when a download ends that the last scan did not know the end of.
    pub fn on_end(&mut self, wake: impl FnOnce() + Send + 'static) {
        let open = self.wanted.values().filter(|wanted| wanted.outcome().is_none() || wanted.has_news());
        let open: Vec<Download> = open.map(|wanted| (*wanted.download).clone()).collect();
        self.waker = (!open.is_empty()).then(|| {
            AbortOnDropHandle::new(tokio::spawn(async move {
                let (_, _, others) = select_all(open).await;
                let _ = timeout(COALESCE, join_all(others)).await;
                wake();
            }))
        });
    }
}

#[cfg(test)]
mod tests {
    use bundle_model::{chart::RemoteChart, source::ChartAccess};

    use super::*;

    #[tokio::test]
    async fn a_chart_that_is_lost_as_soon_as_it_has_come_is_a_failure() {
        let chart = RemoteChart::Archive { url: "http://127.0.0.1:1/web.tgz".into(), folder: String::new() };
        let request = ChartRequest::new(&chart, "", &ChartAccess::default());
        let (key, download) = (request.key(), ready(Ok(())).boxed().shared().into());
        let wanted = [(key, MissingChart { request: request.clone(), download, failure: None })].into();
        let mut downloads = Downloads { wanted, ..Downloads::default() };
        assert!(downloads.have_news() && downloads.failures().is_empty());
        downloads.want(vec![request], Duration::ZERO);
        assert!(downloads.have_news() && downloads.failures()[&key].contains("the disk may be full"));
        assert!(!downloads.have_news());
    }
}
