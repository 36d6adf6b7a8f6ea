//! A real `git daemon`, and working copies to push from.

use std::{
    fs,
    net::{SocketAddr, TcpStream},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;

use crate::{Sandbox, sandbox::output, wait_for};

pub struct GitServer {
    sandbox: Arc<Sandbox>,
    address: String,
}

impl GitServer {
    /// Serves on an IP address of this machine.
    pub fn start(sandbox: Arc<Sandbox>, host: &str) -> Result<Self> {
        let port = sandbox.port()?;
        let root = sandbox.folder().join("remotes");
        fs::create_dir_all(&root)?;
        let arguments =
            [format!("--listen={host}"), format!("--port={port}"), format!("--base-path={}", root.display())];
        // Started directly, so that it is our child and not that of a `git` in between.
        let daemon = Path::new(&output(sandbox.command("git").arg("--exec-path"))?).join("git-daemon");
        sandbox.daemon("git-daemon", sandbox.command(daemon).args(["--export-all", "--reuseaddr"]).args(arguments))?;
        let address = SocketAddr::new(host.parse()?, port).to_string();
        wait_for("git daemon", || Ok(TcpStream::connect(&address)?))?;
        Ok(Self { sandbox, address })
    }

    /// An empty repository whose default branch is `trunk`, so that nothing passes by assuming `master` or `main`.
    pub fn create(&self, name: &str) -> Result<Repo> {
        let (remote, work) =
            (self.sandbox.folder().join("remotes").join(name), self.sandbox.folder().join("work").join(name));
        output(self.sandbox.command("git").args(["init", "--bare", "--initial-branch=trunk"]).arg(&remote))?;
        output(self.sandbox.command("git").args(["init", "--initial-branch=trunk"]).arg(&work))?;
        let repo = Repo { sandbox: self.sandbox.clone(), url: format!("git://{}/{name}", self.address), remote, work };
        repo.git(&format!("remote add origin {}", repo.url))?;
        output(repo.command().args(["remote", "set-url", "--push", "origin"]).arg(&repo.remote))?;
        repo.git("config user.name Ballast")?;
        repo.git("config user.email ballast@example.invalid")?;
        Ok(repo)
    }
}

pub struct Repo {
    sandbox: Arc<Sandbox>,
    pub url: String,
    /// The bare repository that is served.
    pub remote: PathBuf,
    pub work: PathBuf,
}

impl Repo {
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<&Self> {
        fs::write(self.place(name)?, content)?;
        Ok(self)
    }

    pub fn link(&self, name: &str, target: &str) -> Result<&Self> {
        std::os::unix::fs::symlink(target, self.place(name)?)?;
        Ok(self)
    }

    /// Removes a file or a folder.
    pub fn remove(&self, name: &str) -> Result<&Self> {
        let path = self.work.join(name);
        if path.is_dir() {
            fs::remove_dir_all(path)?;
        } else {
            fs::remove_file(path)?;
        }
        Ok(self)
    }

    /// Copies a folder into the working copy.
    pub fn copy(&self, from: &Path, name: &str) -> Result<&Self> {
        for entry in fs::read_dir(from)? {
            let entry = entry?;
            let inner = bundle_model::path::join(name, &entry.file_name().to_string_lossy());
            if entry.path().is_dir() {
                self.copy(&entry.path(), &inner)?
            } else {
                self.write(&inner, fs::read(entry.path())?)?
            };
        }
        Ok(self)
    }

    /// Records another repository's current commit as a submodule, without cloning it.
    pub fn add_submodule(&self, path: &str, url: &str, other: &Self) -> Result<&Self> {
        fs::create_dir_all(self.work.join(path))?;
        self.git(&format!("config --file .gitmodules submodule.{path}.path {path}"))?;
        self.git(&format!("config --file .gitmodules submodule.{path}.url {url}"))?;
        self.git(&format!("update-index --add --cacheinfo 160000,{},{path}", other.git("rev-parse HEAD")?))?;
        Ok(self)
    }

    /// Commits everything and pushes the current branch, by force if need be. Returns the commit.
    pub fn push(&self) -> Result<String> {
        self.git("add --all")?;
        self.git("commit --allow-empty --message=Change")?;
        self.git("push --force --set-upstream --tags origin HEAD")?;
        self.git("rev-parse HEAD")
    }

    /// As [`Self::push`], with a commit of this author and message.
    pub fn push_by(&self, author: &str, message: &str) -> Result<String> {
        self.git("add --all")?;
        output(self.command().args(["commit", "--allow-empty", "--message", message]).env("GIT_AUTHOR_NAME", author))?;
        self.git("push --force --set-upstream origin HEAD")?;
        self.git("rev-parse HEAD")
    }

    /// Spares Git the search for deltas, which takes seconds in megabytes of noise.
    pub fn without_compression(&self) -> Result<()> {
        for folder in [&self.work, &self.remote] {
            for setting in ["pack.window", "core.compression"] {
                output(self.command().current_dir(folder).args(["config", setting, "0"]))?;
            }
        }
        Ok(())
    }

    /// Runs git in the working copy. The line is split at spaces.
    pub fn git(&self, line: &str) -> Result<String> {
        output(self.command().args(line.split_whitespace()))
    }

    fn command(&self) -> std::process::Command {
        let mut command = self.sandbox.command("git");
        command.current_dir(&self.work);
        command
    }

    fn place(&self, name: &str) -> Result<PathBuf> {
        let path = self.work.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&self.work))?;
        Ok(path)
    }
}
