//! Runs fetches in child processes. libgit2 blocks with no timeout, and a process is the only thing
//! that can be stopped for certain; its memory goes with it, too.

use std::{env, fmt::Display, fs, io, sync::LazyLock};

use bundle_model::{
    cause::{Cause, Reason},
    source::{Reference, Scan, Tip},
};
use tokio::sync::Semaphore;

use super::{
    cache::{self, CacheFolder},
    child::{FetchMode, Reply, Request},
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
/// Background fetches are counted apart, since they wait for a chart's server and not for the Git host.
static BACKGROUND_PERMITS: Semaphore = Semaphore::const_new(8);
static HOST_PERMITS: LazyLock<Pool<Option<String>, Semaphore>> = LazyLock::new(Pool::default);

/// A scanned commit, with the content that the cluster does not have yet.
pub struct Fetched {
    pub scan: Scan,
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
    match ask_with_cache(request).await? {
        (Reply::Scanned(scan), folder) => Ok(Some(Fetched { scan, folder })),
        (Reply::Unverified(cause), _) => Err(Cause::new(Reason::Unverified, cause)),
        _ => Ok(None),
    }
}

pub fn failure(message: impl Display) -> Cause {
    Cause::new(Reason::FetchFailed, message)
}

/// What some references mean at the request's remote. This is cheaper than a fetch that finds nothing new.
pub(super) async fn list(
    request: &Request,
    references: Vec<Reference>,
) -> Result<Vec<(Reference, Option<Tip>)>, Cause> {
    let request = Request { fetch_mode: FetchMode::List(references), ..request.clone() };
    Ok(if let (Reply::Listed(tips), _) = ask(&request).await? { tips } else { Vec::new() })
}

/// A fetch that fails with the cache is repeated without. Only if that helps was the cache at fault.
async fn ask_with_cache(request: &Request) -> Result<(Reply, Scratch), Cause> {
    let Some(folder) = CacheFolder::of(request.remote_key) else { return ask(request).await };
    match ask(&Request { cache: Some(folder.path().into()), ..request.clone() }).await? {
        (Reply::FailedWithCache { is_disk_full: true }, own) => {
            drop((own, folder));
            cache::retain(|_| false);
            ask(request).await
        }
        (Reply::FailedWithCache { .. }, _) => ask(request).await.inspect(|_| folder.discard()),
        answer => Ok(answer),
    }
}

async fn ask(request: &Request) -> Result<(Reply, Scratch), Cause> {
    let remote = &request.subject.remote;
    let host = HOST_PERMITS.share(remote.host.clone(), || Semaphore::new(MAX_FETCHES_PER_HOST));
    let _permits = match request.fetch_mode {
        FetchMode::Background => vec![BACKGROUND_PERMITS.acquire().await],
        FetchMode::List(_) | FetchMode::Foreground => vec![host.acquire().await, PERMITS.acquire().await],
    };
    run(request).await.map_err(|cause| failure(format!("cannot fetch {}: {cause}", remote.url)))
}

/// Credentials go through the child's input, where no other process can see them.
async fn run(request: &Request) -> Result<(Reply, Scratch), ProcessError> {
    let folder = Scratch::new()?;
    let mut command = process::command(&env::current_exe()?, folder.path());
    // So that a helm that it runs ends with it.
    command.process_group(0);
    let configure = match request.fetch_mode {
        FetchMode::List(_) => http::configure_child_without_ca_file,
        FetchMode::Foreground | FetchMode::Background => http::configure_child,
    };
    configure(command.arg("fetch"), folder.path(), &request.chart_access.all_authorities())?;
    let input = serde_json::to_vec(request).map_err(io::Error::from)?;
    let output = process::run(command, &input, Bounds::of_time(request.timeout)).await?;
    match serde_json::from_slice(&output).map_err(io::Error::from)? {
        Reply::Failed(cause) => Err(io::Error::other(cause.replace(&*folder.path().to_string_lossy(), ".")).into()),
        reply => Ok((reply, folder)),
    }
}
