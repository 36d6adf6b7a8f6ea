//! Runs fetches in child processes. libgit2 blocks with no timeout, and a process is the only thing
//! that can be stopped for certain; its memory goes with it, too.

use std::{env, fmt::Display, fs, io, sync::LazyLock, time::Duration};

use bundle_model::{
    cause::{Cause, Reason},
    source::{ChartRequest, Reference, Scan, Tip},
};
use tokio::sync::Semaphore;

use super::{
    cache::{self, CacheFolder},
    chart_cache::ChartCache,
    request::{Job, PULLED, Reply, Request, Task},
};
use crate::runtime::{
    http, off_thread,
    pool::Pool,
    process::{self, Bounds, ProcessError},
    scratch::Scratch,
};

static PERMITS: Semaphore = Semaphore::const_new(32);
/// So that one host that hangs cannot take every permit.
const MAX_FETCHES_PER_HOST: usize = 8;
static HOST_PERMITS: LazyLock<Pool<Option<String>, Semaphore>> = LazyLock::new(Pool::default);

/// A scanned commit, with the content that the cluster does not have yet.
pub struct Fetched {
    pub scan: Scan,
    /// The charts that some of its bundles lack.
    pub missing_charts: Vec<ChartRequest>,
    folder: Scratch,
}

impl Fetched {
    /// A bundle's compressed archive, or `None` if it was already stored.
    pub async fn content(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        let file = self.folder.path().join(name);
        match off_thread(move || fs::read(file)).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            other => other.map(Some),
        }
    }
}

/// Returns `None` if the remote is still at the known commit.
pub async fn fetch(request: &Request) -> Result<Option<Fetched>, Cause> {
    let mut answer = scan_with_cache(request).await;
    if made_room(&answer).await {
        answer = scan(request, None).await;
    }
    match answer.map_err(|cause| cannot_fetch(request, &cause))? {
        (Reply::Scanned(scan, missing_charts), folder) => Ok(Some(Fetched { scan: *scan, missing_charts, folder })),
        (Reply::Unverified(cause), _) => Err(Cause::new(Reason::Unverified, cause)),
        _ => Ok(None),
    }
}

pub fn failure(message: impl Display) -> Cause {
    Cause::new(Reason::FetchFailed, message)
}

fn cannot_fetch(request: &Request, cause: &ProcessError) -> Cause {
    failure(format!("cannot fetch {}: {cause}", request.subject.remote.url))
}

/// What some references mean at the request's remote. This is cheaper than a fetch that finds nothing new.
pub(super) async fn list(request: &Request, references: Vec<Reference>) -> Result<Vec<(Reference, Tip)>, Cause> {
    let answer = ask_remote(request, Task::List(request.clone().into(), references)).await;
    Ok(if let (Reply::Listed(tips), _) = answer.map_err(|it| cannot_fetch(request, &it))? { tips } else { Vec::new() })
}

/// Downloads a chart into the cache.
pub async fn pull(chart_request: &ChartRequest, timeout: Duration) -> Result<(), String> {
    let attempt = async || {
        let (_, folder) = run(Task::Pull(chart_request.clone().into()), timeout).await?;
        let (cache, key) = (ChartCache::open()?, chart_request.key());
        Ok(off_thread(move || cache.add(key, &folder.path().join(PULLED))).await?)
    };
    let mut outcome = attempt().await;
    if made_room(&outcome).await {
        outcome = attempt().await;
    }
    outcome.map_err(|error| error.to_string())
}

/// Empties the caches if a child has failed because the disk is full.
async fn made_room<T>(outcome: &Result<T, ProcessError>) -> bool {
    let is_full = matches!(outcome, Err(ProcessError::Io(error)) if error.kind() == io::ErrorKind::StorageFull);
    if is_full {
        off_thread(|| (cache::retain(|_| false), ChartCache::open().map(|charts| charts.clear()).ok())).await;
    }
    is_full
}

/// A fetch that fails with the cache is repeated without. Only if that helps was the cache at fault.
async fn scan_with_cache(request: &Request) -> Result<(Reply, Scratch), ProcessError> {
    let folder = request.subject.is_git().then(|| CacheFolder::of(request.remote_key)).flatten();
    match scan(request, folder.as_ref()).await? {
        (Reply::FailedWithCache, _) => {
            scan(request, None).await.inspect(|_| folder.iter().for_each(CacheFolder::discard))
        }
        answer => Ok(answer),
    }
}

async fn scan(request: &Request, folder: Option<&CacheFolder>) -> Result<(Reply, Scratch), ProcessError> {
    let (git_cache, charts) = (folder.map(|folder| folder.path().into()), ChartCache::open()?);
    ask_remote(request, Task::Scan { request: request.clone().into(), git_cache, charts }).await
}

async fn ask_remote(request: &Request, task: Task) -> Result<(Reply, Scratch), ProcessError> {
    let host = HOST_PERMITS.share(request.subject.remote.host.clone(), || Semaphore::new(MAX_FETCHES_PER_HOST));
    let _permits = (host.acquire().await, PERMITS.acquire().await);
    run(task, request.timeout).await
}

/// Credentials go through the child's input, where no other process can see them.
async fn run(task: Task, timeout: Duration) -> Result<(Reply, Scratch), ProcessError> {
    let folder = Scratch::new()?;
    let mut command = process::command(&env::current_exe()?, folder.path());
    // So that a helm that it runs ends with it.
    command.process_group(0).arg("fetch");
    match &task {
        Task::List(request, _) if request.subject.is_git() => {
            http::configure_child_without_ca_file(&mut command, folder.path(), &request.access.authorities)
        }
        Task::List(request, _) | Task::Scan { request, .. } => {
            http::configure_child(&mut command, folder.path(), &request.access.authorities)
        }
        Task::Pull(chart_request) => {
            http::configure_child(&mut command, folder.path(), &chart_request.access.authorities)
        }
    }?;
    let job = Job { task, helm: process::find("helm").ok(), timeout };
    let output =
        process::run(command, &serde_json::to_vec(&job).map_err(io::Error::from)?, Bounds::of_time(timeout)).await?;
    let failed =
        |kind, cause: String| io::Error::new(kind, cause.replace(&*folder.path().to_string_lossy(), ".")).into();
    match serde_json::from_slice(&output).map_err(io::Error::from)? {
        Reply::DiskFull(cause) => Err(failed(io::ErrorKind::StorageFull, cause)),
        Reply::Failed(cause) => Err(failed(io::ErrorKind::Other, cause)),
        reply => Ok((reply, folder)),
    }
}
