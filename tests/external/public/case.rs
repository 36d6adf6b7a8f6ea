//! A case's folder: a release, the release before it, and what both need in the cluster.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use ballast_harness::Repo;
use bundle_model::{object::Lookup, yaml};
use serde_json::Value;

/// The release that is installed first, with its own fleet.yaml.
const PREVIOUS: &str = ".previous";
/// Manifests that are applied beforehand, such as another project's CRDs.
const REQUIRES: &str = ".requires";

pub struct Case {
    /// Also the name of its GitRepo and its bundle.
    pub name: String,
    folder: PathBuf,
}

impl Case {
    pub fn all_in(folder: &Path) -> Result<Vec<Self>> {
        let folders = entries(&folder.canonicalize()?)?.into_iter().filter(|path| path.is_dir());
        let cases = folders.filter_map(|folder| Some(Self { name: folder.file_name()?.to_str()?.into(), folder }));
        Ok(cases.filter(|case| !case.name.starts_with('.')).collect())
    }

    pub fn previous(&self) -> Result<Release> {
        Release::read(self.folder.join(PREVIOUS))
    }

    pub fn current(&self) -> Result<Release> {
        Release::read(self.folder.clone())
    }

    pub fn prerequisites(&self) -> Result<Vec<PathBuf>> {
        let folder = self.folder.join(REQUIRES);
        if folder.exists() { entries(&folder) } else { Ok(Vec::new()) }
    }
}

/// A chart or a kustomization, with a fleet.yaml.
pub struct Release {
    pub folder: PathBuf,
    /// The content of fleet.yaml.
    pub options: Value,
}

impl Release {
    fn read(folder: PathBuf) -> Result<Self> {
        let file = folder.join("fleet.yaml");
        let text = fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
        let options = yaml::documents(&text)?.into_iter().next().map(|document| document.value).unwrap_or_default();
        let is_remote = ["/helm/repo", "/helm/chart"].iter().any(|key| options.pointer(key).is_some());
        ensure!(!is_remote, "{} names a chart; put the chart in that folder instead", file.display());
        Ok(Self { folder, options })
    }

    pub fn is_chart(&self) -> bool {
        self.folder.join("Chart.yaml").exists()
    }

    pub fn namespace(&self) -> &str {
        self.options["defaultNamespace"].as_str().unwrap_or("default")
    }

    pub fn kustomization(&self) -> PathBuf {
        self.folder.join(self.options.text("/kustomize/dir"))
    }

    /// Makes it the whole content of a repository, and returns the commit.
    pub fn push(&self, repo: &Repo) -> Result<String> {
        repo.git("rm -r --quiet --ignore-unmatch .")?;
        repo.copy(&self.folder, "")?;
        for name in [PREVIOUS, REQUIRES].into_iter().filter(|name| self.folder.join(name).exists()) {
            repo.remove(name)?;
        }
        // A chart's .gitignore often names its vendored dependencies.
        repo.git("add --force .")?;
        repo.push()
    }
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}
