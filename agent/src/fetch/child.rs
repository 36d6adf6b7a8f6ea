//! The child's side of a fetch. It reads a [`Job`] from standard input, leaves files in its working folder, and prints
//! a [`Reply`].

use std::{env, io, path::Path, time::Duration};

use super::{
    chart_cache::ChartCache,
    charts::Puller,
    commit::{Checkout, Terms},
    git::{Connection, GitError},
    request::{DISK_FULL, Job, PULLED, Reply, Request, Task},
    scan,
};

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
        Task::List(request, references) => {
            let refs = Connection::new(&request.subject.remote, &request.access, home).and_then(|it| it.list_refs());
            let tips = refs.iter().flat_map(|refs| references.iter().map(|it| (it.clone(), it.find(refs, None))));
            Reply::Listed(tips.collect())
        }
        Task::Scan { request, git_cache, charts } => fetch(&request, git_cache.as_deref(), &charts, home)
            .unwrap_or_else(|error| match error {
                GitError::Unverified(cause) => Reply::Unverified(cause.to_string()),
                GitError::WithCache(cause) if !cause.to_string().contains(DISK_FULL) => Reply::FailedWithCache,
                error => Reply::Failed(request.access.redact(&error.to_string())),
            }),
        Task::Pull(order) => {
            let pack = |chart| ChartCache::pack(&chart, Path::new(PULLED)).map_err(|error| error.to_string());
            puller.pull(&order).and_then(pack).map_or_else(Reply::Failed, |()| Reply::Pulled)
        }
    };
    io::Write::write_all(&mut io::stdout(), &serde_json::to_vec(&reply)?)
}

fn fetch(request: &Request, cache: Option<&Path>, charts: &ChartCache, home: &Path) -> Result<Reply, GitError> {
    let terms = Terms {
        frozen_at: request.frozen_at.as_deref(),
        known: request.known.as_ref(),
        verifier: request.verifier.as_ref(),
        cache,
    };
    let Some(checkout) = Checkout::open(&request.subject.remote, &request.access, terms, home)? else {
        return Ok(Reply::Unchanged);
    };
    let (scan, missing) = scan::scan(&checkout, request, charts)?;
    Ok(if checkout.is_damaged.get() && cache.is_some() {
        Reply::FailedWithCache
    } else {
        Reply::Scanned(scan, missing)
    })
}
