//! Downloads charts. Helm itself reads indexes, resolves ranges and speaks to registries; it is given
//! credentials in private files, never as arguments, and only those that its URL may have.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use bundle_model::{
    blob,
    chart::{self, ArchiveError, RemoteChart},
    content::Files,
    render::tool_failure,
    source::{self, Access, ChartAccess, Remote, ScanError},
    text::mask,
};
use serde_json::json;

use super::{checkout::Checkout, git::GitError, trust};
use crate::runtime::{process, process::ProcessError};

#[derive(Debug, thiserror::Error)]
enum PullError {
    #[error("helm: {0}")]
    Helm(String),
    #[error("the fetch has run out of time, and goes on from here when it is repeated")]
    OutOfTime,
    #[error("the server did not answer in time")]
    Timeout,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Http(#[from] ureq::Error),
    #[error(transparent)]
    Git(#[from] GitError),
    #[error(transparent)]
    Files(#[from] ScanError),
    #[error(transparent)]
    Archive(#[from] ArchiveError),
}

pub struct Puller<'a> {
    pub access: &'a ChartAccess,
    pub helm: Option<&'a Path>,
    /// A private folder. For a chart that is reached by SSH, it must be this process's home.
    pub home: &'a Path,
    /// For one chart, so that a server that hangs leaves time for the others.
    pub patience: Duration,
    pub deadline: Instant,
}

impl Puller<'_> {
    /// The error is free of credentials.
    pub fn pull(&self, folder: &str, chart: &RemoteChart) -> Result<Files, String> {
        let (access, is_withheld) = self.access.for_url(folder, chart.url());
        let hint = if is_withheld {
            " (no credentials were sent, since helmRepoURLRegex does not match this URL)"
        } else {
            ""
        };
        let timeout = self.patience.min(self.deadline.saturating_duration_since(Instant::now()));
        self.download(chart, &access, timeout).map_err(|error| {
            let message = access.redact(&error.to_string());
            format!("{}{hint}", mask(&message, source::secret_parts(chart.url())))
        })
    }

    fn download(&self, chart: &RemoteChart, access: &Access, timeout: Duration) -> Result<Files, PullError> {
        if timeout < self.patience / 10 {
            return Err(PullError::OutOfTime);
        }
        let helm = || Helm::new(self.helm, self.home, access, timeout);
        match chart {
            RemoteChart::Indexed { repository, name, version } => {
                let helm = helm()?;
                if let Err(failure) = helm.read_index(repository) {
                    // Helm does not put the cause in its error, so the server is asked once more.
                    let (path, query) = repository.split_at(repository.find('?').unwrap_or(repository.len()));
                    get(&format!("{path}/index.yaml{query}"), access, helm.time_left())?;
                    return Err(failure);
                }
                helm.pull(&format!("source/{name}"), version)
            }
            RemoteChart::Oci { url, version } => helm()?.pull_oci(url, version),
            RemoteChart::Git { remote, folder } => self.pull_git(remote, folder, access, timeout),
            RemoteChart::Archive { url, folder } => {
                let packed = get(url, access, timeout)?.with_config().limit(blob::MAX_BYTES as u64).read_to_vec()?;
                Ok(chart::unpack(&packed, folder)?)
            }
        }
    }

    /// libgit2 cannot be interrupted. A thread that hangs in it is left to end with this process.
    fn pull_git(&self, remote: &Remote, folder: &str, access: &Access, timeout: Duration) -> Result<Files, PullError> {
        let access = Access { login: access.login.clone().or_else(|| remote.login.clone()), ..access.clone() };
        let (remote, folder, home) = (remote.clone(), folder.to_owned(), self.home.to_owned());
        let (sender, receiver) = mpsc::channel();
        thread::Builder::new().spawn(move || sender.send(read_git(&remote, &folder, &access, &home)).is_ok())?;
        receiver.recv_timeout(timeout).unwrap_or(Err(PullError::Timeout))
    }
}

fn read_git(remote: &Remote, folder: &str, access: &Access, home: &Path) -> Result<Files, PullError> {
    let checkout = Checkout::open(remote, access, None, home)?;
    let checkout = checkout.ok_or_else(|| GitError::NoSuchReference(remote.reference.clone()))?;
    let files = checkout.tree.files(folder, &[].into(), &|path| checkout.read(path))?;
    if files.contains("Chart.yaml") {
        Ok(files)
    } else {
        Err(ScanError::NothingAtPath(format!("{folder}/Chart.yaml")).into())
    }
}

fn get(url: &str, access: &Access, timeout: Duration) -> Result<ureq::Body, ureq::Error> {
    let mut request = trust::client(access, timeout).get(url);
    if let Some(login) = &access.login {
        request = request.header("authorization", format!("Basic {}", login.basic()));
    }
    Ok(request.call()?.into_body())
}

/// Helm with a home of its own, which knows of one repository or registry.
struct Helm<'a> {
    program: PathBuf,
    home: tempfile::TempDir,
    access: &'a Access,
    deadline: Instant,
}

impl<'a> Helm<'a> {
    fn new(program: Option<&Path>, within: &Path, access: &'a Access, timeout: Duration) -> Result<Self, PullError> {
        let program = program.ok_or_else(|| PullError::Helm(ProcessError::NotInstalled.to_string()))?.into();
        Ok(Self { program, home: tempfile::tempdir_in(within)?, access, deadline: Instant::now() + timeout })
    }

    fn read_index(&self, repository: &str) -> Result<(), PullError> {
        let mut entry =
            json!({"name": "source", "url": repository, "insecure_skip_tls_verify": self.access.skips_verification});
        if let Some(login) = &self.access.login {
            (entry["username"], entry["password"]) = (login.username.as_str().into(), login.password.as_str().into());
        }
        fs::write(self.home.path().join("repositories"), json!({"repositories": [entry]}).to_string())?;
        self.run(&["repo", "update"])
    }

    fn pull_oci(&self, url: &str, version: &str) -> Result<Files, PullError> {
        if let Some(login) = &self.access.login {
            let host = url.trim_start_matches("oci://").split('/').next().unwrap_or_default();
            // Docker Hub's credentials are looked up under an older name.
            let host = if host.ends_with("docker.io") { "https://index.docker.io/v1/" } else { host };
            fs::write(
                self.home.path().join("registries"),
                json!({"auths": {host: {"auth": login.basic()}}}).to_string(),
            )?;
        }
        self.pull(url, version)
    }

    fn pull(&self, chart: &str, version: &str) -> Result<Files, PullError> {
        let destination = self.home.path().join("pulled");
        fs::create_dir(&destination)?;
        let (version, insecure, plain) = (
            format!("--version={version}"),
            format!("--insecure-skip-tls-verify={}", self.access.skips_verification),
            format!("--plain-http={}", self.access.plain_http),
        );
        self.run(&["pull", "--destination=pulled", &version, &insecure, &plain, "--", chart])?;
        let packed = fs::read_dir(destination)?.next().ok_or(ArchiveError::NoChart)??;
        if packed.metadata()?.len() > blob::MAX_BYTES as u64 {
            return Err(ArchiveError::Gzip(blob::BlobError::TooLarge).into());
        }
        Ok(chart::unpack(&fs::read(packed.path())?, "")?)
    }

    fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    fn run(&self, arguments: &[&str]) -> Result<(), PullError> {
        let home = self.home.path();
        let mut command = process::command(&self.program, home);
        trust::configure(&mut command, home, &self.access.authorities)?;
        command
            .env("HELM_REPOSITORY_CONFIG", home.join("repositories"))
            .env("HELM_REGISTRY_CONFIG", home.join("registries"));
        command.args(arguments);
        let bounds = process::Bounds::of_time(self.time_left());
        // On a thread of its own, since a command scans inside its runtime, and runtimes do not nest.
        let run = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(process::run(command, b"", bounds))
        };
        match std::thread::scope(|scope| scope.spawn(run).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        {
            Ok(_) => Ok(()),
            Err(ProcessError::Timeout(_)) => Err(PullError::Helm("the server did not answer in time".into())),
            Err(error) => Err(PullError::Helm(tool_failure(&error.to_string(), &home.to_string_lossy()))),
        }
    }
}
