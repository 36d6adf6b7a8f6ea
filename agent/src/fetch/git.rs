//! Talking to one Git server, through libgit2.

use std::{
    cell::Cell,
    fs::{self, File},
    io,
    path::Path,
};

use bundle_model::{
    digest::sha256_hex,
    signature::VerifyError,
    source::{Access, MAX_FILES, MAX_SUBMODULES, Reference, Refs, Remote, Tip},
};
use git2::{
    AutotagOption, CertificateCheckStatus, Cred, CredentialType, ErrorClass, ErrorCode, FetchOptions, ProxyOptions,
    RemoteCallbacks, RemoteRedirect, Repository,
};

use super::ref_names::name_of;

const MAX_DOWNLOAD: usize = 512 << 20;
/// A refspec that matches no ref.
const NOTHING: &str = "refs/ballast/nothing/*:refs/nothing/*";

/// How far back a rollback may go, in commits.
const MAX_ANCESTORS: i32 = 500;

#[derive(Debug, thiserror::Error)]
pub enum GitError {
    #[error("{}", describe(.0))]
    Git(#[from] git2::Error),
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error(transparent)]
    Unverified(#[from] VerifyError),
    #[error("it has no {0}")]
    NoSuchReference(Reference),
    #[error("that commit is not on the followed branch, or is more than {MAX_ANCESTORS} commits back")]
    NoAncestor,
    #[error("SSH needs a Secret with ssh-privatekey")]
    NoKey,
    #[error("the download is larger than {} MiB", MAX_DOWNLOAD >> 20)]
    TooLarge,
    #[error("the commit has more than {MAX_FILES} files and folders")]
    TooManyFiles,
    #[error("the commit has more than {MAX_SUBMODULES} submodules")]
    TooManySubmodules,
}

impl GitError {
    /// Whether a damaged cache could cause it.
    pub fn may_be_damage(&self) -> bool {
        matches!(self, Self::Git(_) | Self::Io(_) | Self::NoSuchReference(_))
    }
}

fn describe(error: &git2::Error) -> String {
    let advice = match (error.code(), error.class()) {
        (ErrorCode::Certificate, ErrorClass::Ssh) => "; put the server's key in the Secret's known_hosts",
        _ if error.message().contains("certificate") => "; for a private authority, set spec.caBundle",
        _ if error.message().contains("content-type") => {
            "; the URL must be that of a repository on a smart HTTP server"
        }
        _ => "",
    };
    format!("{}{advice}", error.message())
}

/// A remote, and the bare repository that it is fetched into.
pub struct Connection<'a> {
    pub repository: Repository,
    remote: &'a Remote,
    access: &'a Access,
    /// The login goes with each request as Basic authentication, and does not wait for the server to ask.
    volunteers_login: Cell<bool>,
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
        Ok(Self { repository, remote, access, volunteers_login: Cell::new(false) })
    }

    /// Downloads a tip, unless the repository has it, and returns the name that it has there. Another process may be
    /// doing the same in that repository.
    pub fn download_tip(&self, tip: &Tip, refs: &Refs) -> Result<String, GitError> {
        let _lock = lock(self.repository.path())?;
        // A ref is made last, so all that it needs is there. It also tells the server what need not be sent again.
        // It is for one URL, so that no submodule seems to be at a remote that was never asked.
        let name = tip.name.as_ref().unwrap_or(&tip.commit);
        let local = format!("refs/fetched/{}", sha256_hex(format!("{} {name}", self.remote.url)));
        let had = self.repository.refname_to_id(&local).ok().map(|id| id.to_string());
        match &tip.name {
            Some(name) if had.as_ref() == refs.get(name) => {}
            // The ref may have moved since it was listed; whatever it is now is what gets deployed.
            Some(name) => self.download(&[&format!("+{name}:{local}")], 1)?,
            None if had.is_some() => {}
            None => {
                self.download_commit(&tip.commit)?;
                let found = self.repository.revparse_single(&tip.commit);
                let found = found.map_err(|_| GitError::NoSuchReference(self.remote.reference.clone()))?;
                self.repository.reference(&local, found.id(), true, "")?;
            }
        }
        Ok(local)
    }

    /// Downloads some history, so it is for a repository that is not the cache.
    pub fn require_ancestor(&self, commit: &str, newest: &str, refs: &Refs) -> Result<(), GitError> {
        let is_at_newest = |(name, id): &(&String, &String)| name.starts_with("refs/heads/") && *id == newest;
        let wanted = refs.iter().find(is_at_newest).map_or(newest, |(name, _)| name);
        let depth = if self.remote.host.is_some() { MAX_ANCESTORS + 1 } else { 0 };
        self.download(&[&format!("+{wanted}:refs/newest")], depth)?;
        // Opened anew, in order to know where its history is cut off.
        let repository = Repository::open_bare(self.repository.path())?;
        let is_ancestor = repository.graph_descendant_of(newest.parse()?, commit.parse()?).unwrap_or(false);
        is_ancestor.then_some(()).ok_or(GitError::NoAncestor)
    }

    /// From now on, downloads go into the repository in this folder, which is made if need be.
    pub fn use_cache(&mut self, folder: &Path) -> Result<(), GitError> {
        let _lock = lock(folder)?;
        self.repository = Repository::init_bare(folder)?;
        Ok(())
    }

    pub fn list_refs(&self) -> Result<Refs, GitError> {
        // A download of nothing lists the refs too, and unlike a plain connection it can send a header.
        self.connect(|remote, options| {
            remote.download(&[NOTHING], Some(options))?;
            Ok(remote.list()?.iter().filter_map(|head| Some((name_of(head)?.into(), head.oid().to_string()))).collect())
        })
    }

    /// Not every server lets a commit be asked for by its hash, and none by a part of one.
    fn download_commit(&self, hash: &str) -> Result<(), GitError> {
        if hash.len() == 40 && self.download(&[hash], 1).is_ok() {
            return Ok(());
        }
        self.download(&["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"], 0)
    }

    /// A depth of 0 is the whole history. That is also taken from a server that has no shallow fetch.
    fn download(&self, refspecs: &[&str], depth: i32) -> Result<(), GitError> {
        match self.connect(|remote, options| remote.fetch(refspecs, Some(options.depth(depth)), None)) {
            Err(GitError::Git(error)) if depth > 0 && error.message().ends_with("support shallow") => {
                self.download(refspecs, 0)
            }
            outcome => outcome,
        }
    }

    /// libgit2 prefers NTLM to Basic where a server offers both, though it is built without it. A server that asks
    /// for a login in a way that libgit2 cannot answer is therefore tried once more, with Basic.
    fn connect<T>(
        &self,
        exchange: impl Fn(&mut git2::Remote<'_>, &mut FetchOptions<'_>) -> Result<T, git2::Error>,
    ) -> Result<T, GitError> {
        let can_volunteer = self.access.login.is_some() && self.remote.url.starts_with("http");
        match self.attempt(&exchange) {
            Err(GitError::Git(error))
                if (error.code() == ErrorCode::Auth
                    || error.message().ends_with("authentication is not supported"))
                    && can_volunteer
                    && !self.volunteers_login.replace(true) =>
            {
                self.attempt(&exchange)
            }
            outcome => outcome,
        }
    }

    fn attempt<T>(
        &self,
        exchange: impl Fn(&mut git2::Remote<'_>, &mut FetchOptions<'_>) -> Result<T, git2::Error>,
    ) -> Result<T, GitError> {
        let too_large = Cell::new(false);
        let mut callbacks = self.callbacks();
        callbacks.transfer_progress(|progress| {
            too_large.set(progress.received_bytes() > MAX_DOWNLOAD);
            !too_large.get()
        });
        let mut options = FetchOptions::new();
        options.remote_callbacks(callbacks).proxy_options(proxy()).download_tags(AutotagOption::None);
        if let Some(login) = self.access.login.as_ref().filter(|_| self.volunteers_login.get()) {
            options.custom_headers(&[&format!("Authorization: Basic {}", login.basic())]);
        }
        // Another host must not get the credentials.
        let redirects = if self.access.has_credentials() { RemoteRedirect::None } else { RemoteRedirect::Initial };
        options.follow_redirects(redirects);
        let result = exchange(&mut self.repository.remote_anonymous(&self.remote.transport_url())?, &mut options);
        if too_large.get() { Err(GitError::TooLarge) } else { Ok(result?) }
    }

    fn callbacks(&self) -> RemoteCallbacks<'a> {
        let (access, mut is_first) = (self.access, !self.volunteers_login.get());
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
            _ => Err(git2::Error::new(
                ErrorCode::Auth,
                ErrorClass::Callback,
                "it does not exist, or needs a username and password",
            )),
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

/// Waits until no other fetch writes to the repository in this folder. The agent holds the lock of the folder itself.
fn lock(folder: &Path) -> io::Result<File> {
    let file = File::create(folder.join("fetch.lock"))?;
    file.lock().map(|()| file)
}

fn proxy() -> ProxyOptions<'static> {
    let mut options = ProxyOptions::new();
    options.auto();
    options
}
