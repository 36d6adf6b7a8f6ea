//! The pinned programs: from PATH if the version there is right, else from conda-forge.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::OnceLock,
};

use anyhow::{Context, Result, anyhow, bail, ensure};

struct Pin {
    program: &'static str,
    package: &'static str,
    version_arguments: &'static [&'static str],
    /// What those arguments print for an acceptable version.
    version: &'static str,
}

const PINS: [Pin; 11] = [
    Pin { program: "etcd", package: "etcd=3.4.16", version_arguments: &["--version"], version: "Version: 3.4." },
    Pin { program: "kube-apiserver", package: KUBERNETES, version_arguments: &["--version"], version: "v1.34." },
    Pin {
        program: "kube-controller-manager",
        package: KUBERNETES,
        version_arguments: &["--version"],
        version: "v1.34.",
    },
    Pin {
        program: "kubectl",
        package: "kubernetes-client=1.34.3",
        version_arguments: &["version", "--client"],
        version: "v1.34.",
    },
    Pin {
        program: "helm",
        package: "kubernetes-helm=4.2.0",
        version_arguments: &["version", "--short"],
        version: "v4.2.",
    },
    Pin { program: "kustomize", package: "kustomize=5.8.1", version_arguments: &["version"], version: "5.8." },
    Pin {
        program: "prometheus",
        package: "prometheus=2.34.0",
        version_arguments: &["--version"],
        version: "prometheus, version ",
    },
    Pin {
        program: "sops",
        package: "go-sops=3.13.1",
        version_arguments: &["--version", "--disable-version-check"],
        version: "sops 3.13.",
    },
    Pin { program: "cosign", package: "cosign=3.0.4", version_arguments: &["version"], version: "v3.0." },
    Pin { program: "oras", package: "oras=1.2.3", version_arguments: &["version"], version: " 1.2." },
    Pin { program: "gitea", package: "gitea=1.25.5", version_arguments: &["--version"], version: "version 1.25." },
];
const KUBERNETES: &str = "kubernetes-server=1.34.3";

pub struct Tools(BTreeMap<&'static str, PathBuf>);

impl Tools {
    /// Finds or installs the programs, once for the whole process.
    pub fn get() -> Result<&'static Self> {
        static TOOLS: OnceLock<Result<Tools>> = OnceLock::new();
        TOOLS.get_or_init(Self::obtain).as_ref().map_err(|error| anyhow!("{error:#}"))
    }

    pub fn path(&self, program: &str) -> Result<&Path> {
        self.0.get(program).map(PathBuf::as_path).with_context(|| format!("{program} is not a pinned program"))
    }

    /// Links every program into a folder, which can then serve as a PATH.
    pub fn link_into(&self, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder)?;
        Ok(self.0.iter().try_for_each(|(program, path)| std::os::unix::fs::symlink(path, folder.join(program)))?)
    }

    fn obtain() -> Result<Self> {
        ensure!(on_path("git").next().is_some(), "git is not on PATH; install it with your system's package manager");
        let mut found = BTreeMap::new();
        let mut missing = Vec::new();
        for pin in &PINS {
            match on_path(pin.program).find(|path| pin.accepts(path)) {
                Some(path) => drop(found.insert(pin.program, path)),
                None => missing.push(pin),
            }
        }
        if !missing.is_empty() {
            let folder = install(&missing)?;
            found.extend(missing.iter().map(|pin| (pin.program, folder.join(pin.program))));
        }
        Ok(Self(found))
    }
}

impl Pin {
    fn accepts(&self, path: &Path) -> bool {
        let output = Command::new(path).args(self.version_arguments).env("KUBECONFIG", "/dev/null").output();
        output.is_ok_and(|output| {
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).contains(self.version)
        })
    }
}

fn on_path(program: &str) -> impl Iterator<Item = PathBuf> {
    let folders: Vec<PathBuf> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    folders
        .into_iter()
        .filter_map(move |folder| std::path::absolute(folder.join(program)).ok())
        .filter(|path| path.is_file())
}

/// Returns the folder that has the programs.
fn install(pins: &[&Pin]) -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    let cache = cache.context("set HOME or XDG_CACHE_HOME")?.join("ballast");
    let prefix = cache.join("tools");
    fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
    let lock = File::create(cache.join("tools.lock"))?;
    lock.lock()?;
    let is_installed = || pins.iter().all(|pin| pin.accepts(&prefix.join("bin").join(pin.program)));
    if is_installed() {
        return Ok(prefix.join("bin"));
    }

    let mut packages: Vec<&str> = pins.iter().map(|pin| pin.package).collect();
    packages.dedup();
    let from_shell_hook = ["MAMBA_EXE", "CONDA_EXE"].into_iter().filter_map(env::var_os).map(PathBuf::from);
    let Some(installer) = ["micromamba", "mamba", "conda"].into_iter().flat_map(on_path).chain(from_shell_hook).next()
    else {
        let programs: Vec<&str> = pins.iter().map(|pin| pin.program).collect();
        bail!(
            "these programs are not on PATH in the pinned version: {}.\nInstall micromamba, mamba or conda and run this again, \
             and they are fetched for you.\nOr put them on PATH yourself; their conda-forge packages are: {}",
            programs.join(", "),
            packages.join(" "),
        );
    };
    // Straight to the terminal, past the test runner's capture.
    writeln!(io::stderr(), "Installing {} from conda-forge into {} (once)", packages.join(", "), prefix.display())?;
    if prefix.exists() {
        fs::remove_dir_all(&prefix)?;
    }
    let mut arguments: Vec<OsString> =
        ["create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"].map(Into::into).into();
    arguments.push(prefix.clone().into());
    let status =
        Command::new(&installer).args(arguments).args(&packages).stdin(Stdio::null()).stdout(io::stderr()).status()?;
    ensure!(status.success() && is_installed(), "{} could not install {}", installer.display(), packages.join(" "));
    Ok(prefix.join("bin"))
}
