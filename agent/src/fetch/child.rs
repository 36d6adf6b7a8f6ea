//! The child's side of a fetch. It reads a [`Request`] from standard input, leaves new content in its
//! working folder, and prints a [`Reply`].

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    env, fs, io,
    path::PathBuf,
    time::{Duration, Instant},
};

use bundle_model::{
    api::GitRepo,
    blob::{self, BlobKind},
    cause::Cause,
    chart::RemoteChart,
    content::Files,
    digest::Digest,
    signature::Verifier,
    source::{self, Access, ChartAccess, IncompleteScan, Reference, Remote, Scan, Scope, SourceReader, Tip},
    values::StoredValues,
};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::{
    charts::Puller,
    checkout::{Checkout, Terms},
    git::{Connection, GitError},
};

/// How long a foreground scan waits for one chart.
const FOREGROUND_CHART_TIMEOUT: Duration = Duration::from_secs(5);

/// What to fetch, and what to look for there.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Subject {
    pub remote: Remote,
    pub scope: Scope,
}

impl Subject {
    pub fn new(remote: Remote, repo: &GitRepo) -> Self {
        Self { remote, scope: Scope::new(&repo.name_any(), &repo.spec) }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Request {
    pub subject: Subject,
    pub access: Access,
    pub chart_access: ChartAccess,
    pub verifier: Option<Verifier>,
    /// With polling off, only a change of spec or a webhook may bring a new commit; a restart of the agent must not.
    pub frozen_at: Option<String>,
    pub known: Option<Tip>,
    /// The content that the cluster already has.
    pub stored: BTreeSet<String>,
    /// Some of that content, by its cache key.
    pub by_cache_key: BTreeMap<String, String>,
    /// Stands for the remote and its credentials.
    pub remote_key: Digest,
    /// The fetcher fills it in.
    pub cache: Option<PathBuf>,
    pub helm: Option<PathBuf>,
    pub timeout: Duration,
    pub fetch_mode: FetchMode,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum FetchMode {
    /// Only list the remote's refs, and say what these references mean.
    List(Vec<Reference>),
    /// Put off any chart that does not come quickly.
    Foreground,
    /// Wait for each chart, up to half of the timeout.
    Background,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// Empty if the listing failed. A fetch then says why.
    Listed(Vec<(Reference, Option<Tip>)>),
    Unchanged,
    Scanned(Scan),
    Unverified(String),
    /// It may succeed without the cache.
    FailedWithCache {
        is_disk_full: bool,
    },
    Failed(String),
}

pub fn serve_fetch() -> io::Result<()> {
    let request: Request = serde_json::from_reader(io::stdin().lock())?;
    // The agent enforces the timeout. This is for when the agent itself has been killed.
    let lifetime = request.timeout + Duration::from_secs(5);
    std::thread::spawn(move || {
        std::thread::sleep(lifetime);
        std::process::exit(1);
    });
    let reply = answer(&request).unwrap_or_else(|error| match error {
        GitError::Unverified(cause) => Reply::Unverified(cause.to_string()),
        GitError::WithCache(cause) => {
            Reply::FailedWithCache { is_disk_full: cause.to_string().contains("No space left") }
        }
        error => Reply::Failed(request.access.redact(&error.to_string())),
    });
    io::Write::write_all(&mut io::stdout(), &serde_json::to_vec(&reply)?)
}

fn answer(request: &Request) -> Result<Reply, GitError> {
    let Request { subject: Subject { remote, scope }, access, timeout, .. } = request;
    let home = env::current_dir()?;
    let terms = Terms {
        frozen_at: request.frozen_at.as_deref(),
        known: request.known.as_ref(),
        verifier: request.verifier.as_ref(),
        cache: request.cache.as_deref(),
    };
    if let FetchMode::List(references) = &request.fetch_mode {
        let refs = Connection::new(remote, access, &home).and_then(|connection| connection.list_refs());
        let tips = refs.iter().flat_map(|refs| references.iter().map(|it| (it.clone(), it.find(refs, None))));
        return Ok(Reply::Listed(tips.collect()));
    }
    let is_foreground = request.fetch_mode == FetchMode::Foreground;
    let puller = Puller {
        access: &request.chart_access,
        helm: request.helm.as_deref(),
        home: &home,
        chart_timeout: if is_foreground { FOREGROUND_CHART_TIMEOUT.min(*timeout / 4) } else { *timeout / 2 },
        deadline: Instant::now() + *timeout * 4 / 5,
    };
    let Some(checkout) = Checkout::open(remote, access, terms, &home)? else {
        return Ok(Reply::Unchanged);
    };
    let reader = CheckoutReader { checkout: &checkout, puller, request, slow_servers: RefCell::default() };
    let bundles = source::scan(&checkout.tree, &checkout.commit, scope, &reader);
    let (commit, provenance, skipped) = (checkout.commit.clone(), checkout.provenance.clone(), bundles.skipped.clone());
    let mut scan = Scan { commit, provenance, bundles: Vec::new(), errors: Vec::new(), skipped, incomplete: None };
    let mut has_transient_error = false;
    for found in bundles {
        match found {
            Ok((mut bundle, archive)) => {
                let values = StoredValues::extract(bundle.config.options_mut());
                bundle.values_id = values.as_ref().map(|values| BlobKind::Content.name(values)).unwrap_or_default();
                for (name, archive) in [(&bundle.contents_id, archive), (&bundle.values_id, values)] {
                    if let Some(archive) = archive.filter(|_| !request.stored.contains(name)) {
                        let written = fs::write(name, blob::compress(&archive).map_err(io::Error::other)?);
                        written.map_err(|error| GitError::from(error).with_cache(request.cache.is_some()))?;
                    }
                }
                scan.bundles.push(bundle);
            }
            Err(error) => {
                has_transient_error |= error.is_transient();
                let cause = error.cause();
                scan.errors.push(Cause { message: access.redact(&cause.message), ..cause });
            }
        }
    }
    if checkout.is_damaged.get() && request.cache.is_some() {
        return Ok(Reply::FailedWithCache { is_disk_full: false });
    }
    scan.incomplete = IncompleteScan::of(is_foreground, has_transient_error, !reader.slow_servers.borrow().is_empty());
    Ok(Reply::Scanned(scan))
}

struct CheckoutReader<'a> {
    checkout: &'a Checkout,
    puller: Puller<'a>,
    request: &'a Request,
    slow_servers: RefCell<BTreeSet<String>>,
}

impl SourceReader for CheckoutReader<'_> {
    fn read(&self, path: &str) -> Result<Vec<u8>, String> {
        self.checkout.read(path)
    }

    fn pull(&self, folder: &str, chart: &RemoteChart) -> Result<Files, String> {
        let (server, began) = (chart.url().split('/').nth(2).unwrap_or(chart.url()), Instant::now());
        if self.request.fetch_mode == FetchMode::Foreground && self.slow_servers.borrow().contains(server) {
            return Err("its server is slow".into());
        }
        self.puller.pull(folder, chart).inspect_err(|_| {
            if began.elapsed() >= self.puller.chart_timeout {
                self.slow_servers.borrow_mut().insert(server.into());
            }
        })
    }

    fn stored(&self, cache_key: &str) -> Option<String> {
        self.request.by_cache_key.get(cache_key).cloned()
    }

    fn has(&self, content: &str) -> bool {
        self.request.stored.contains(content)
    }
}
