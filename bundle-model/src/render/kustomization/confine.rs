//! Keeps kustomize, and the Helm that it runs, inside the bundle's files. Left alone, it follows a base to any folder,
//! fetches any URL and pulls any chart.
//!
//! Each kustomization is written back as it was checked, so that no difference between two YAML parsers can show
//! kustomize something else.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::{
    charts::{self, HelmChart},
    file::{FILE_NAMES, file_in},
    references::{OF_KUSTOMIZATION, OF_PLUGIN, Reference, Role, plugins, references},
};
use crate::{
    blob,
    cause::Cause,
    chart::{self, ChartSource},
    content::Files,
    path,
    render::{RenderError, chart_files, documents, error::PATH_HINT},
    values,
    yaml::{YamlError, to_yaml_safe_json},
};

/// Kustomize reads no file outside a kustomization's folder. Flux lifts that restriction. Here it stays, and such files
/// are copied to this folder inside.
pub(super) const COPIES: &str = ".files";

/// A chart counts once for each folder that it is put in.
const MAX_CHARTS: usize = 256;

const REMOTE_REFERENCE: &str =
    "it refers to a URL, and only files in the repository can be used; a submodule can bring others in";

/// What kustomize gave for each folder of plugins' configurations.
pub(super) type BuiltPlugins = BTreeMap<String, Vec<u8>>;

/// The files for one run of kustomize.
pub(super) struct Confined {
    pub files: Files,
    pub has_charts: bool,
    pub notes: Vec<Cause>,
    /// A folder of plugins' configurations that has to be built first. Its kustomization may patch any path into
    /// them, so only the result can be checked. Until then, `files` are not fit to run.
    pub unbuilt: Option<String>,
}

/// Checks the kustomization in `folder` and all that it uses. `root` is the bundle's own folder.
pub(super) fn confine(files: Files, root: &str, folder: &str, built: &BuiltPlugins) -> Result<Confined, RenderError> {
    let mut check = Check {
        size: files.size(),
        files,
        root,
        built,
        open: vec![folder.into()],
        rewritten: Vec::new(),
        charts: BTreeSet::new(),
        unbuilt: None,
    };
    let mut seen = BTreeSet::new();
    while let Some(folder) = check.open.pop() {
        if let Some(file) = file_in(&check.files, &folder).filter(|_| seen.insert(folder)) {
            check.kustomization(&file)?;
        }
    }
    let Check { mut files, rewritten, charts, unbuilt, .. } = check;
    let mut notes = Vec::new();
    for chart in &charts {
        chart_files::prepare(&mut files, chart)?;
        // Kustomize has no way to tell Helm to skip the check.
        if let Some(outward) = chart::outward_schema(&files, chart) {
            let schemas = files.below(chart).filter(|(name, _)| path::split(name).1 == "values.schema.json");
            for schema in schemas.map(|(name, _)| path::join(chart, name)).collect_vec() {
                files.remove(&schema);
            }
            notes.push(chart_files::unchecked_values(&path::join(chart, &outward)));
        }
    }
    // These come last, so that no copy can replace one.
    rewritten.into_iter().try_for_each(|(file, bytes)| files.insert(file, bytes))?;
    Ok(Confined { files, has_charts: !charts.is_empty(), notes, unbuilt })
}

struct Check<'a> {
    files: Files,
    size: usize,
    root: &'a str,
    built: &'a BuiltPlugins,
    /// The folders still to check.
    open: Vec<String>,
    rewritten: Vec<(String, Vec<u8>)>,
    /// The folders of the charts to inflate.
    charts: BTreeSet<String>,
    unbuilt: Option<String>,
}

/// Where a path is written, and the folder that it starts from.
#[derive(Clone, Copy)]
struct Site<'a> {
    file: &'a str,
    folder: &'a str,
}

impl Site<'_> {
    fn resolve(self, relative: &str) -> Result<String, RenderError> {
        path::resolve(self.folder, relative).ok_or_else(|| {
            let message = format!("{relative:?} is outside the repository, and only files inside it can be used");
            RenderError::in_file(self.file, message, "move it into the repository; --root says where that starts")
        })
    }

    fn fault(self, message: impl std::fmt::Display) -> RenderError {
        RenderError::in_file(self.file, message, "")
    }
}

impl Check<'_> {
    fn kustomization(&mut self, file: &str) -> Result<(), RenderError> {
        let site = Site { file, folder: path::split(file).0 };
        if FILE_NAMES.iter().filter(|name| self.files.contains(&path::join(site.folder, name))).count() > 1 {
            return Err(site.fault("its folder has a second file with a kustomization's name; rename one"));
        }
        let first = documents(file, self.files.get(file).unwrap_or_default())?.into_iter().next();
        let mut document = first.map(|first| first.value).unwrap_or_default();
        for chart in charts::of_kustomization(&mut document).map_err(|error| site.fault(error))? {
            self.chart(site, &chart)?;
        }
        for mut reference in references(&mut document, OF_KUSTOMIZATION) {
            match reference.role {
                Role::Resource => self.resource(site, &mut reference)?,
                Role::Generator | Role::Transformer => self.plugins(site, &mut reference)?,
                _ => self.file(site, &mut reference)?,
            }
        }
        self.rewrite(site, file.into(), to_yaml_safe_json(&document).into())
    }

    fn resource(&mut self, site: Site<'_>, reference: &mut Reference<'_>) -> Result<(), RenderError> {
        let target = self.listed(site, reference.text)?;
        let Some(bytes) = self.files.get(&target) else {
            self.open.push(target);
            return Ok(());
        };
        // Our own error has the line, and quotes nothing.
        documents(&target, bytes)?;
        self.bring_inside(site, reference, &target)
    }

    /// The file, or the folder with a kustomization, that an entry of a list names.
    fn listed(&self, site: Site<'_>, entry: &str) -> Result<String, RenderError> {
        let start = entry.to_ascii_lowercase();
        if is_url(entry) || ["git@", "git::", "github.com/", "github.com:"].iter().any(|it| start.starts_with(it)) {
            return Err(site.fault(REMOTE_REFERENCE));
        }
        let target = site.resolve(entry)?;
        if self.files.contains(&target) || file_in(&self.files, &target).is_some() {
            return Ok(target);
        }
        let message = format!("it lists {entry:?}, which does not exist or is a folder with no kustomization");
        Err(RenderError::in_file(site.file, message, PATH_HINT))
    }

    fn file(&mut self, site: Site<'_>, reference: &mut Reference<'_>) -> Result<(), RenderError> {
        if is_url(reference.path()) {
            return Err(site.fault(REMOTE_REFERENCE));
        } else if reference.is_inline() {
            return Ok(());
        }
        let target = site.resolve(reference.path())?;
        // Helm splits this argument at commas, and would read each part as a path or a URL.
        if reference.role == Role::MoreValues && [site.folder, &target].iter().any(|it| it.contains([',', '"', '\n'])) {
            return Err(site.fault(format!("{target:?}: the path of a values file cannot have a comma or a quote")));
        }
        let Some(bytes) = self.files.get(&target) else {
            let message = format!("it names {:?}, which does not exist", reference.path());
            return Err(RenderError::in_file(site.file, message, PATH_HINT));
        };
        if matches!(reference.role, Role::Values | Role::MoreValues) {
            let fault = |YamlError { line, problem }| RenderError::Yaml { file: target.clone(), line, problem };
            values::parse(bytes).map_err(fault)?;
        }
        self.bring_inside(site, reference, &target)
    }

    fn bring_inside(&mut self, site: Site<'_>, reference: &mut Reference<'_>, target: &str) -> Result<(), RenderError> {
        if path::below(target, site.folder).is_none() {
            let copy = path::join(COPIES, target);
            self.add(site, path::join(site.folder, &copy), self.files.get(target).unwrap_or_default().into())?;
            reference.set_path(&copy);
        }
        Ok(())
    }

    /// Checks the plugins of one entry, and gives them a file of their own. Kustomize takes a configuration that it
    /// cannot read inline for a path.
    fn plugins(&mut self, site: Site<'_>, reference: &mut Reference<'_>) -> Result<(), RenderError> {
        let (file, mut bytes) = if reference.is_inline() {
            (site.file.to_owned(), reference.text.clone().into_bytes())
        } else {
            let target = self.listed(site, reference.text)?;
            let Some(bytes) = self.files.get(&target).or(self.built.get(&target).map(Vec::as_slice)) else {
                self.unbuilt = Some(target);
                return Ok(());
            };
            (target, bytes.to_vec())
        };
        let inner = Site { file: &file, ..site };
        let written = plugins(documents(&file, &bytes)?);
        let mut checked = written.clone();
        for plugin in &mut checked {
            if let Some(chart) = charts::of_plugin(plugin).map_err(|error| inner.fault(error))? {
                self.chart(inner, &chart)?;
            }
            references(plugin, OF_PLUGIN).iter_mut().try_for_each(|reference| self.file(inner, reference))?;
        }
        // In these files kustomize reads `yes` as text, so a transformer keeps its own bytes where that is safe. It
        // also orders merged keys otherwise than kubectl does.
        if reference.role == Role::Generator || checked != written || bytes.windows(2).any(|pair| pair == b"<<") {
            bytes = checked.iter().map(to_yaml_safe_json).join("\n---\n").into();
        }
        *reference.text = format!(".plugin-{}.yaml", self.rewritten.len());
        self.rewrite(site, path::join(site.folder, reference.text), bytes)
    }

    /// Puts a chart where kustomize looks before it would pull one.
    fn chart(&mut self, site: Site<'_>, chart: &HelmChart) -> Result<(), RenderError> {
        let folder = site.resolve(&chart.folder())?;
        if !self.files.contains(&path::join(&folder, chart::MANIFEST)) {
            let fault = |problem: &str| site.fault(format!("the chart {} {problem}", chart.name));
            let source = chart.source().ok_or_else(|| fault(&format!("has no repo, and is not in {folder:?}")))?;
            ChartSource::of(&source).map_err(|error| fault(&format!("cannot be fetched: {error}")))?;
            let downloaded = self.files.within(&path::join(self.root, &ChartSource::stored_at(&source)));
            if downloaded.is_empty() {
                return Err(fault("was not downloaded; only a GitRepo does that, and before any patch is applied"));
            }
            downloaded.iter().try_for_each(|(name, bytes)| self.add(site, path::join(&folder, name), bytes.into()))?;
        }
        let defaults = path::join(&folder, "values.yaml");
        if !self.files.contains(&defaults) {
            self.add(site, defaults, b"{}".into())?;
        }
        self.charts.insert(folder);
        if self.charts.len() > MAX_CHARTS {
            return Err(site.fault(format!("the bundle's kustomizations have more than {MAX_CHARTS} charts")));
        }
        Ok(())
    }

    fn add(&mut self, site: Site<'_>, file: String, bytes: Vec<u8>) -> Result<(), RenderError> {
        self.reserve(site, bytes.len() + file.len())?;
        Ok(self.files.insert(file, bytes)?)
    }

    fn rewrite(&mut self, site: Site<'_>, file: String, bytes: Vec<u8>) -> Result<(), RenderError> {
        self.reserve(site, bytes.len() + file.len())?;
        self.rewritten.push((file, bytes));
        Ok(())
    }

    fn reserve(&mut self, site: Site<'_>, bytes: usize) -> Result<(), RenderError> {
        self.size += bytes;
        if self.size <= blob::MAX_BYTES {
            return Ok(());
        }
        let size = blob::MAX_BYTES >> 20;
        Err(site
            .fault(format!("with a copy for each kustomization that uses them, the files take more than {size} MiB")))
    }
}

/// Whether it starts with a scheme. Go takes `http:` for one even without slashes.
fn is_url(text: &str) -> bool {
    text.split_once(':').is_some_and(|(scheme, rest)| {
        let is_web = ["http", "https"].iter().any(|web| scheme.eq_ignore_ascii_case(web));
        is_web || rest.starts_with("//") && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+.-".contains(c))
    })
}
