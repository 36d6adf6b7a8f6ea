//! The logs of bundles' pods and hooks, read with the caller's rights. They arrive on a channel, so a slow reader slows
//! the streams and nothing piles up.

mod follow;
mod pods;
mod stream;

use std::{collections::BTreeSet, sync::Arc};

use bundle_model::{api::BundleDeployment, explain::Gap};
use itertools::Itertools;
use k8s_openapi::api::core::v1::Pod;
use tokio::sync::mpsc::Sender;

pub use self::stream::{LogEvent, LogLine, LogOptions};
use self::{
    pods::{Finder, PodLogs},
    stream::{LogStream, Start},
};
use super::Query;

/// What one reading of logs came to.
#[derive(Default)]
pub struct LogSummary {
    /// How many logs were read to their end.
    pub read: usize,
    /// Some pods or logs could not be read. A notice has said which.
    pub has_gaps: bool,
    /// The containers that `container` left out.
    pub other_containers: BTreeSet<String>,
}

impl Query {
    /// Sends each log as it is now, one after another, oldest pod first. It stops early if the receiver is dropped.
    pub async fn read_logs(
        &self,
        deployments: &[&BundleDeployment],
        options: &LogOptions,
        events: Sender<LogEvent>,
    ) -> LogSummary {
        let (mut finder, mut summary) = (Finder::new(&self.kube, options, events.clone()), LogSummary::default());
        let deployments = finder.showable(deployments).await;
        finder.find_hooks(&deployments).await;
        let mut pods = Vec::new();
        for (namespace, is_expected) in finder.namespaces(&deployments).await {
            let listing = finder.reader.list::<Pod>(&namespace, "", "").await;
            pods.extend(listing.items.iter().map(|pod| Arc::new(PodLogs::of(pod, options.previous))));
            if let Some(gap) = listing.gap.as_ref().filter(|gap| is_expected || !matches!(gap, Gap::Forbidden(_))) {
                finder.report_gap(&namespace, gap).await;
            }
        }
        let pods = finder.select(&deployments, pods).await;
        for pod in pods.iter().sorted_by_key(|pod| (&pod.created, &pod.key)) {
            for run in &pod.runs {
                if !options.wants(run) {
                    summary.other_containers.insert(run.container.clone());
                    continue;
                }
                let mut stream = LogStream::new(&pod.key, &run.container, Start::AsAsked);
                match stream.copy(&self.kube, options, false, &events).await {
                    _ if events.is_closed() => return summary,
                    Ok(()) => summary.read += 1,
                    Err(error) if error.is_not_found() => {}
                    Err(error) => finder.report_stream(&stream, &error).await,
                }
            }
        }
        LogSummary { has_gaps: finder.has_gaps, ..summary }
    }
}
