//! What the agent asks of a child process, and what that replies.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::Duration,
};

use bundle_model::{
    digest::Digest,
    signature::Verifier,
    source::{Access, ChartAccess, ChartRequest, Reference, Scan, Subject, Tip},
};
use serde::{Deserialize, Serialize};

use super::chart_cache::ChartCache;

/// The file in which a child leaves the chart that it has pulled.
pub(super) const PULLED: &str = "pulled-chart";

/// One fetch, and the scan of what it finds.
#[derive(Clone, Serialize, Deserialize)]
pub struct Request {
    pub subject: Subject,
    pub access: Access,
    pub chart_access: ChartAccess,
    pub verifier: Option<Verifier>,
    /// With polling off, only a change of spec or a webhook may bring a new commit; a restart of the agent must not.
    pub frozen_at: Option<Tip>,
    /// See [`super::backend::CheckoutOptions::descendant`].
    pub descendant: Option<String>,
    /// See [`Subject::kept_version`].
    pub kept_version: Option<String>,
    pub known: Option<Tip>,
    /// The content that the cluster already has.
    pub stored: BTreeSet<String>,
    /// Some of that content, by its cache key.
    pub by_cache_key: BTreeMap<String, String>,
    /// Why some charts could not be downloaded, by the key of their request.
    pub failed_charts: BTreeMap<Digest, String>,
    /// Stands for the remote and its credentials.
    pub remote_key: Digest,
    pub timeout: Duration,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Job {
    pub task: Task,
    pub helm: Option<PathBuf>,
    pub timeout: Duration,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Task {
    /// Say what these references mean at the request's remote.
    List(Box<Request>, Vec<Reference>),
    /// Leave the content that the cluster lacks in the working folder.
    Scan { request: Box<Request>, git_cache: Option<PathBuf>, charts: ChartCache },
    /// Leave a chart in [`PULLED`].
    Pull(Box<ChartRequest>),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    Listed(Vec<(Reference, Tip)>),
    Unchanged,
    /// With the charts that are not in the cache.
    Scanned(Box<Scan>, Vec<ChartRequest>),
    Pulled,
    Unverified(String),
    /// It may succeed without the cache.
    FailedWithCache,
    DiskFull(String),
    Failed(String),
}
