//! Talking to one Git server, through libgit2.

use std::{cell::Cell, fs, io, path::Path};

use bundle_model::source::{Access, MAX_FILES, MAX_SUBMODULES, Reference, Remote};
use git2::{
    AutotagOption, CertificateCheckStatus, Cred, CredentialType, Direction, ErrorClass, ErrorCode, FetchOptions, Oid,
    ProxyOptions, RemoteCallbacks, RemoteRedirect, Repository,
};

const MAX_DOWNLOAD: usize = 512 << 20;

#[derive(Debug, thiserror::Error)]
pub enum GitError {
    #[error("{}", describe(.0))]
    Git(#[from] git2::Error),
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it has no {0}")]
    NoSuchReference(Reference),
    #[error("SSH needs a Secret with ssh-privatekey")]
    NoKey,
    #[error("the download is larger than {} MiB", MAX_DOWNLOAD >> 20)]
    TooLarge,
    #[error("the commit has more than {MAX_FILES} files and folders")]
    TooManyFiles,
    #[error("the commit has more than {MAX_SUBMODULES} submodules")]
    TooManySubmodules,
}

fn describe(error: &git2::Error) -> String {
    let advice = match (error.code(), error.class()) {
        (ErrorCode::Certificate, ErrorClass::Ssh) => "; put the server's key in the Secret's known_hosts",
        _ if error.message().contains("certificate") => "; for a private authority, set spec.caBundle",
        _ => "",
    };
    format!("{}{advice}", error.message())
}

/// A remote, and the bare repository that it is fetched into.
pub struct Connection<'a> {
    pub repository: Repository,
    remote: &'a Remote,
    access: &'a Access,
}

impl<'a> Connection<'a> {
    /// For SSH, `home` must be this process's home: libgit2 reads host keys from nowhere else.
    pub fn new(remote: &'a Remote, access: &'a Access, home: &Path) -> Result<Self, GitError> {
        if remote.is_ssh() {
            access.ssh_key.as_ref().ok_or(GitError::NoKey)?;
            fs::create_dir_all(home.join(".ssh"))?;
            fs::write(home.join(".ssh/known_hosts"), remote.host_keys(&access.known_hosts))?;
        }
        let repository = Repository::init_bare(tempfile::tempdir_in(home)?.keep())?;
        // Another host must not be able to ask for the credentials.
        let redirects = if access.has_credentials() { "false" } else { "initial" };
        repository.config()?.set_str("http.followRedirects", redirects)?;
        Ok(Self { repository, remote, access })
    }

    /// The remote's ref that the reference means, and its commit.
    pub fn advertised(&self) -> Result<Option<(String, Oid)>, GitError> {
        let mut remote = self.repository.remote_anonymous(&self.remote.url)?;
        let connection = remote.connect_auth(Direction::Fetch, Some(self.callbacks()), Some(proxy()))?;
        let heads = connection.list()?;
        let find = |name: &str| heads.iter().find(|head| head.name() == name).map(git2::RemoteHead::oid);
        // An annotated tag is listed twice, the second time with the commit that it points at.
        let commit_of = |name: &str| find(&format!("{name}^{{}}")).or_else(|| find(name));
        let candidates = self.remote.reference.candidates();
        Ok(candidates.into_iter().find_map(|name| commit_of(&name).map(|commit| (name, commit))))
    }

    /// Not every server lets a commit be asked for by its hash, and none by a part of one.
    pub fn download_commit(&self, hash: &str) -> Result<(), GitError> {
        if hash.len() == 40 && self.download(&[hash], 1).is_ok() {
            return Ok(());
        }
        self.download(&["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"], 0)
    }

    /// A depth of 0 is the whole history.
    pub fn download(&self, refspecs: &[&str], depth: i32) -> Result<(), GitError> {
        let too_large = Cell::new(false);
        let mut callbacks = self.callbacks();
        callbacks.transfer_progress(|progress| {
            too_large.set(progress.received_bytes() > MAX_DOWNLOAD);
            !too_large.get()
        });
        let mut options = FetchOptions::new();
        options.remote_callbacks(callbacks).proxy_options(proxy()).download_tags(AutotagOption::None).depth(depth);
        let redirects = if self.access.has_credentials() { RemoteRedirect::None } else { RemoteRedirect::Initial };
        options.follow_redirects(redirects);
        let result = self.repository.remote_anonymous(&self.remote.url)?.fetch(refspecs, Some(&mut options), None);
        if too_large.get() { Err(GitError::TooLarge) } else { Ok(result?) }
    }

    fn callbacks(&self) -> RemoteCallbacks<'a> {
        let (access, mut is_first) = (self.access, true);
        let mut callbacks = RemoteCallbacks::new();
        // libgit2 asks again for as long as it is given an answer, which would lock an account.
        callbacks.credentials(move |_, user, wanted| match (&access.ssh_key, &access.login) {
            _ if !std::mem::take(&mut is_first) => Err(git2::Error::from_str("the server refused the credentials")),
            (Some(key), _) if wanted.contains(CredentialType::SSH_MEMORY) => {
                Cred::ssh_key_from_memory(user.unwrap_or("git"), None, key, None)
            }
            (_, Some(login)) if wanted.contains(CredentialType::USER_PASS_PLAINTEXT) => {
                Cred::userpass_plaintext(&login.username, &login.password)
            }
            _ => Err(git2::Error::from_str("it does not exist, or needs a username and password")),
        });
        // A host key is checked whatever the GitRepo says of certificates.
        callbacks.certificate_check(move |certificate, _| {
            use CertificateCheckStatus::{CertificateOk, CertificatePassthrough};
            let is_waived = access.skips_verification && certificate.as_x509().is_some();
            Ok(if is_waived { CertificateOk } else { CertificatePassthrough })
        });
        callbacks
    }
}

fn proxy() -> ProxyOptions<'static> {
    let mut options = ProxyOptions::new();
    options.auto();
    options
}
