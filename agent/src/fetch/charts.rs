//! Downloads charts. Helm itself reads indexes, resolves ranges and speaks to registries; it is given
//! credentials in private files, never as arguments, and only those that its URL may have.

use std::{
    fs, io,
    path::Path,
    time::{Duration, Instant},
};

use bundle_model::{
    archive::ArchiveError,
    blob,
    chart::{self, RemoteChart},
    content::Files,
    http::HttpError,
    render::tool_failure,
    signature::VerifyError,
    source::{Access, ChartRequest, Remote, ScanError},
};
use serde_json::json;

use super::{
    backend::{Backend, BackendError, CheckoutOptions},
    block::block_on,
    commit::GitBackend,
    cosign::pull_signed,
    git::GitError,
    registry::RegistryError,
};
use crate::runtime::{
    helm,
    http::{self, Http},
    process::{self, Bounds, ProcessError},
};

#[derive(Debug, thiserror::Error)]
enum PullError {
    #[error("helm: {0}")]
    Helm(String),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Http(#[from] HttpError),
    #[error(transparent)]
    Backend(#[from] BackendError),
    #[error(transparent)]
    Registry(#[from] RegistryError),
    #[error(transparent)]
    Files(#[from] ScanError),
    #[error(transparent)]
    Archive(#[from] ArchiveError),
}

pub struct Pulled {
    pub files: Files,
    /// Empty unless it was verified.
    pub signer: String,
}

#[derive(Clone, Copy)]
pub struct Puller<'a> {
    pub helm: Option<&'a Path>,
    /// A private folder. For a chart that is reached by SSH, it must be this process's home.
    pub home: &'a Path,
    pub timeout: Duration,
}

impl Puller<'_> {
    /// The error is free of credentials.
    pub fn pull(&self, request: &ChartRequest) -> Result<Pulled, BackendError> {
        let (deadline, mut causes) = (Instant::now() + self.timeout, Vec::new());
        for candidate in request.chart.candidates() {
            let Some(timeout) = deadline.checked_duration_since(Instant::now()) else { break };
            match block_on(self.download_verified(&candidate, request, timeout), timeout) {
                Ok(pulled) => return Ok(pulled),
                Err(PullError::Registry(RegistryError::Unverified(cause))) => return Err(cause.into()),
                Err(cause) if causes.is_empty() => causes.push(cause.to_string()),
                Err(cause) => causes.push(format!("and as {candidate}: {cause}")),
            }
        }
        Err(BackendError::Failed(request.explain(&causes.join("; "))))
    }

    async fn download_verified(
        &self,
        chart: &RemoteChart,
        request: &ChartRequest,
        timeout: Duration,
    ) -> Result<Pulled, PullError> {
        let (files, signer) = match chart {
            _ if request.keys.is_empty() => (self.download(chart, &request.access, timeout).await?, String::new()),
            RemoteChart::Oci { url, version } => {
                pull_signed(url, version, &request.access, &request.keys, timeout).await?
            }
            _ => return Err(RegistryError::from(VerifyError::NotInRegistry).into()),
        };
        Ok(Pulled { files, signer })
    }

    async fn download(&self, chart: &RemoteChart, access: &Access, timeout: Duration) -> Result<Files, PullError> {
        let helm = || Helm::new(self.helm, self.home, access, timeout);
        match chart {
            RemoteChart::Indexed { repository, name, version } => helm()?.pull_indexed(repository, name, version).await,
            RemoteChart::Oci { url, version } | RemoteChart::OciOrBelow { url, version, .. } => {
                helm()?.pull_oci(url, version).await
            }
            RemoteChart::Git { remote, folder } => {
                let access = Access { login: access.login.clone().or_else(|| remote.login.clone()), ..access.clone() };
                let (remote, folder, home) = (remote.clone(), folder.clone(), self.home.to_owned());
                let reading = tokio::task::spawn_blocking(move || read_git(&remote, &folder, &access, &home));
                reading.await.map_err(io::Error::from)?
            }
            RemoteChart::Archive { url, folder } => {
                Ok(chart::unpack(&Http::download(url, access, timeout, blob::MAX_BYTES).await?, folder)?)
            }
        }
    }
}

fn read_git(remote: &Remote, folder: &str, access: &Access, home: &Path) -> Result<Files, PullError> {
    let checkout = GitBackend { remote, access, home }.check_out(CheckoutOptions::default())?;
    let checkout = checkout.ok_or_else(|| BackendError::from(GitError::NoSuchReference(remote.reference.clone())))?;
    let files = checkout.tree.files(folder, &[].into(), &|path| checkout.files.read(path))?;
    if !files.contains("Chart.yaml") {
        return Err(ScanError::NothingAtPath(format!("{folder}/Chart.yaml")).into());
    }
    Ok(files)
}

/// Helm with a home of its own, which knows of one repository or registry.
struct Helm<'a> {
    program: &'a Path,
    home: tempfile::TempDir,
    access: &'a Access,
    timeout: Duration,
}

impl<'a> Helm<'a> {
    fn new(program: Option<&'a Path>, within: &Path, access: &'a Access, timeout: Duration) -> Result<Self, PullError> {
        let program = program.ok_or_else(|| PullError::Helm(ProcessError::NotInstalled.to_string()))?;
        Ok(Self { program, home: tempfile::tempdir_in(within)?, access, timeout })
    }

    async fn pull_indexed(&self, repository: &str, name: &str, version: &str) -> Result<Files, PullError> {
        let mut entry =
            json!({"name": "source", "url": repository, "insecure_skip_tls_verify": self.access.skips_verification});
        if let Some(login) = &self.access.login {
            (entry["username"], entry["password"]) = (login.username.as_str().into(), login.password.as_str().into());
        }
        fs::write(self.home.path().join("repositories"), json!({"repositories": [entry]}).to_string())?;
        self.run(&["repo", "update"]).await?;
        self.pull(&format!("source/{name}"), version).await
    }

    async fn pull_oci(&self, url: &str, version: &str) -> Result<Files, PullError> {
        if let Some(login) = &self.access.login {
            let host = url.trim_start_matches("oci://").split('/').next().unwrap_or_default();
            // Docker Hub's credentials are looked up under an older name.
            let host = if host.ends_with("docker.io") { "https://index.docker.io/v1/" } else { host };
            let registries = json!({"auths": {host: {"auth": login.basic()}}});
            fs::write(self.home.path().join("registries"), registries.to_string())?;
        }
        self.pull(url, version).await
    }

    async fn pull(&self, chart: &str, version: &str) -> Result<Files, PullError> {
        let destination = self.home.path().join("pulled");
        fs::create_dir(&destination)?;
        let version = format!("--version={version}");
        let insecure = format!("--insecure-skip-tls-verify={}", self.access.skips_verification);
        let plain = format!("--plain-http={}", self.access.plain_http);
        self.run(&["pull", "--destination=pulled", &version, &insecure, &plain, "--", chart]).await?;
        let packed = fs::read_dir(destination)?.next().ok_or(ArchiveError::NoChart)??;
        if packed.metadata()?.len() > blob::MAX_BYTES as u64 {
            return Err(ArchiveError::Gzip(blob::BlobError::TooLarge).into());
        }
        Ok(chart::unpack(&fs::read(packed.path())?, "")?)
    }

    async fn run(&self, arguments: &[&str]) -> Result<(), PullError> {
        let home = self.home.path();
        let mut command = process::command(self.program, home);
        http::configure_child(&mut command, home, &self.access.authorities)?;
        command.env("HELM_REPOSITORY_CONFIG", home.join("repositories"));
        command.env("HELM_REGISTRY_CONFIG", home.join("registries"));
        command.args(arguments);
        let cause = match process::run(command, b"", Bounds::of_time(self.timeout)).await {
            Ok(_) => return Ok(()),
            Err(ProcessError::Timeout(_)) => return Err(HttpError::Timeout.into()),
            Err(ProcessError::Failed { errors, .. }) if errors.contains("unknown flag") => {
                let version = helm::check_version(self.program, home, Bounds::of_time(self.timeout)).await;
                version.map_or_else(|error| error.to_string(), |()| errors)
            }
            // `repo update` prints why it failed on standard output, after a tab, and leaves that out of its error.
            Err(ProcessError::Failed { errors, output }) => {
                String::from_utf8_lossy(&output).split_once("\n\t").map_or(errors, |(_, cause)| cause.into())
            }
            Err(error) => error.to_string(),
        };
        Err(PullError::Helm(tool_failure(&cause, &home.to_string_lossy())))
    }
}
