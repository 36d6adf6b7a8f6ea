//! The child's side of a fetch. It reads a [`Job`] from standard input, leaves files in its working folder, and prints
//! a [`Reply`].

use std::{env, io, path::Path, time::Duration};

use super::{
    artifact::ArtifactBackend,
    backend::{Backend, BackendError, CheckoutOptions},
    chart_cache::ChartCache,
    charts::Puller,
    commit::GitBackend,
    helm_op::ChartBackend,
    request::{Job, PULLED, Reply, Request, Task},
    scan,
};

/// How libgit2, Helm and Rust all say that the disk is full, apart from its first letter.
const DISK_FULL: &str = "o space left on device";

pub fn serve_fetch() -> io::Result<()> {
    let Job { task, helm, timeout } = serde_json::from_reader(io::stdin().lock())?;
    // The agent enforces the timeout. This is for when the agent itself has been killed.
    std::thread::spawn(move || {
        std::thread::sleep(timeout + Duration::from_secs(5));
        std::process::exit(1);
    });
    let home = &env::current_dir()?;
    let puller = Puller { helm: helm.as_deref(), home, timeout };
    let reply = match task {
        Task::List(request, references) => Reply::Listed(backend_of(&request, puller).tips(references)),
        Task::Scan { request, git_cache, charts } => fetch(&request, puller, git_cache.as_deref(), &charts)
            .unwrap_or_else(|error| match error {
                BackendError::Unverified(cause) => Reply::Unverified(cause.to_string()),
                BackendError::WithCache(cause) if !cause.contains(DISK_FULL) => Reply::FailedWithCache,
                error => failure(request.access.redact(&error.to_string())),
            }),
        Task::Pull(chart_request) => match puller.pull(&chart_request) {
            Ok(chart) => ChartCache::pack(&chart.files, Path::new(PULLED))
                .map_or_else(|error| failure(error.to_string()), |()| Reply::Pulled),
            Err(error) => failure(error.to_string()),
        },
    };
    io::Write::write_all(&mut io::stdout(), &serde_json::to_vec(&reply)?)
}

fn failure(cause: String) -> Reply {
    if cause.contains(DISK_FULL) { Reply::DiskFull(cause) } else { Reply::Failed(cause) }
}

fn backend_of<'a>(request: &'a Request, puller: Puller<'a>) -> Box<dyn Backend + 'a> {
    let (remote, access) = (&request.subject.remote, &request.access);
    match (&request.subject.chart, remote.repository()) {
        (Some(config), _) => Box::new(ChartBackend {
            config,
            kept_version: request.kept_version.as_deref(),
            access: &request.chart_access,
            puller,
        }),
        (None, Some(repository)) => {
            Box::new(ArtifactBackend { repository, reference: &remote.reference, access, timeout: puller.timeout })
        }
        (None, None) => Box::new(GitBackend { remote, access, home: puller.home }),
    }
}

fn fetch(
    request: &Request,
    puller: Puller<'_>,
    cache: Option<&Path>,
    charts: &ChartCache,
) -> Result<Reply, BackendError> {
    let Request { frozen_at, descendant, known, verifier, .. } = request;
    let options = CheckoutOptions {
        frozen_at: frozen_at.as_ref(),
        descendant: descendant.as_deref(),
        known: known.as_ref(),
        verifier: verifier.as_ref(),
        cache,
    };
    let Some(checkout) = backend_of(request, puller).check_out(options)? else { return Ok(Reply::Unchanged) };
    let (scan, missing) =
        scan::scan(&checkout, request, charts).map_err(|error| BackendError::Failed(error.to_string()))?;
    Ok(if checkout.files.is_damaged() && cache.is_some() {
        Reply::FailedWithCache
    } else {
        Reply::Scanned(scan.into(), missing)
    })
}
