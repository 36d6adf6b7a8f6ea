//! Adds to a bundle's own files what it needs from elsewhere: kustomize bases and charts in other
//! folders of the repository, and charts from other servers. Paths are from the repository's root.

use std::{borrow::Cow, collections::BTreeSet};

use super::{
    FleetYaml, MAX_BUNDLE_BYTES, MAX_CHARTS, ScanError,
    files::{Loader, unreadable},
    locate::OPTIONS_FILES,
};
use crate::{
    api::{CustomizationMode, Options, customize},
    chart::{self, ChartSource, Dependency, Origin, RemoteChart},
    content::Files,
    path,
    render::kustomization::{self, HelmChart, Repository, Usage},
};

pub(super) struct Gathering<'a> {
    loader: &'a Loader<'a>,
    folder: &'a str,
    pub files: Files,
    /// The charts still to download, each with its destination.
    pub pulls: Vec<(String, RemoteChart)>,
    /// Some path leaves the bundle's folder, so a render must know where that lies.
    leaves_folder: bool,
    charts: usize,
    fetches_dependencies: bool,
    /// The folders of the charts that have been dealt with.
    seen: BTreeSet<String>,
}

impl<'a> Gathering<'a> {
    /// Collects everything that is in the repository, and lists the charts to download.
    pub fn start(loader: &'a Loader<'a>, folder: &'a str, own: Files, config: &FleetYaml) -> Result<Self, ScanError> {
        let fetches_dependencies = !config.options.helm.disable_dependency_update;
        let mut this = Self {
            loader,
            folder,
            files: Files::default(),
            pulls: Vec::new(),
            leaves_folder: false,
            charts: 0,
            fetches_dependencies,
            seen: BTreeSet::new(),
        };
        let nested = kustomization::topmost(&own).into_iter().filter(|inner| !kustomization::is_in_overlays(inner));
        let mut nested: Vec<String> = nested.map(|inner| path::join(folder, &inner)).collect();
        this.add(folder, own)?;
        for options in variants(config).ok_or_else(|| ScanError::TooManyCharts(folder.into()))? {
            if !nested.is_empty() && loader.is_plain(folder, &options) {
                this.borrow_bases(std::mem::take(&mut nested))?;
            } else if let Some(root) = this.resolve(folder, &options.kustomize.dir).filter(|it| !this.ignores(it)) {
                this.borrow_bases(vec![root])?;
            }
            let stored_at = path::join(folder, &ChartSource::stored_at(&options.helm));
            if !this.seen.insert(stored_at.clone()) {
                continue;
            }
            match ChartSource::of(&options.helm) {
                Ok(ChartSource::Folder(chart)) => this.use_folder(&chart)?,
                Ok(ChartSource::Packed(archive)) => this.unpack(&archive, &stored_at)?,
                Ok(ChartSource::Remote(remote)) => this.pulls.push((stored_at, remote)),
                // A target may complete these options. If none does, the render says what is wrong.
                Err(_) => {}
            }
        }
        Ok(this)
    }

    /// Whether a later download may give another chart.
    pub fn floats(&self) -> bool {
        self.pulls.iter().any(|(_, chart)| chart.floats())
    }

    /// Downloads the charts, and then what they in turn lack. Returns the bundle's content.
    pub fn finish(mut self) -> Result<Files, ScanError> {
        let (mut failed, mut awaited) = (None, None);
        // Every chart is asked for, so that they download side by side.
        while let Some((destination, remote)) = self.pulls.pop() {
            let chart = remote.to_string();
            match self.loader.reader.pull(self.folder, &remote) {
                Ok(Some(files)) => {
                    self.add(&destination, files)?;
                    self.complete(&destination, None)?;
                    continue;
                }
                Ok(None) => awaited = Some(ScanError::AwaitsChart(chart)),
                Err(cause) => _ = failed.get_or_insert(ScanError::Pull { folder: self.folder.into(), chart, cause }),
            }
            self.charts += 1;
        }
        failed.or(awaited).map_or_else(|| Ok(self.files.into_content(self.folder, self.leaves_folder)), Err)
    }

    fn resolve(&mut self, from: &str, relative: &str) -> Option<String> {
        let target = path::resolve(from, relative)?;
        let within = path::below(&format!("{from}/"), self.folder).and_then(|from| path::resolve(from, relative));
        self.leaves_folder |= within.is_none();
        Some(target)
    }

    fn add(&mut self, folder: &str, files: Files) -> Result<(), ScanError> {
        self.files.add_below(folder, files).map_err(|fault| unreadable(folder, &fault))?;
        if self.files.size() as u64 > MAX_BUNDLE_BYTES { Err(ScanError::TooLarge(self.folder.into())) } else { Ok(()) }
    }

    /// Whether a folder is the bundle's own, and `.fleetignore` hides its kustomization. As in Fleet, that takes a
    /// name other than kustomization.yaml.
    fn ignores(&self, folder: &str) -> bool {
        let is_hidden =
            |file: String| path::split(&file).1 != kustomization::FILE_NAMES[0] && !self.files.contains(&file);
        folder == self.folder && kustomization::file_in(self.loader, folder).is_some_and(is_hidden)
    }

    /// Takes exactly the files that kustomize would read, so that only a change to one of those redeploys.
    fn borrow_bases(&mut self, folders: Vec<String>) -> Result<(), ScanError> {
        let Usage { files, paths, charts, .. } = Usage::of(self.loader, folders);
        for (from, relative) in &paths {
            self.resolve(from, relative);
        }
        charts.iter().try_for_each(|(from, chart)| self.use_inflated(from, chart))?;
        for target in files {
            if let Some(file) = self.loader.file(&target)?.filter(|_| !self.files.contains(&target)) {
                let mut one = Files::default();
                one.insert(target.clone(), self.loader.read(&file)?).map_err(|fault| unreadable(&target, &fault))?;
                self.add("", one)?;
            }
        }
        Ok(())
    }

    /// Finds a chart of the kustomization in `from`. As for kustomize, a vendored copy comes before any download.
    fn use_inflated(&mut self, from: &str, inflated: &HelmChart) -> Result<(), ScanError> {
        let Some(chart) = self.resolve(from, &inflated.folder()) else { return Ok(()) };
        if self.loader.file(&path::join(&chart, chart::MANIFEST))?.is_some() {
            if self.seen.insert(chart.clone()) {
                // It is read again as a chart, whatever the bundle's own files had of it.
                if path::below(&format!("{}/", self.folder), &chart).is_none() {
                    self.files.extract(&chart);
                }
                self.add(&chart, self.loader.files(&chart, &BTreeSet::new())?)?;
                self.complete(&chart, Some(&chart))?;
            }
        } else if let Some(source) = inflated.source()
            && let Ok(ChartSource::Remote(remote)) = ChartSource::of(&source)
        {
            let stored_at = path::join(self.folder, &ChartSource::stored_at(&source));
            self.pulls.extend(self.seen.insert(stored_at.clone()).then_some((stored_at, remote)));
        }
        if self.charts + self.pulls.len() > MAX_CHARTS {
            Err(ScanError::TooManyCharts(self.folder.into()))
        } else {
            Ok(())
        }
    }

    fn use_folder(&mut self, named: &str) -> Result<(), ScanError> {
        let Some(chart) = self.resolve(self.folder, named) else { return Ok(()) };
        let manifest = path::join(&chart, chart::MANIFEST);
        if path::below(&manifest, self.folder).is_none() && self.loader.file(&manifest)?.is_some() {
            self.add(&chart, self.loader.files(&chart, &BTreeSet::new())?)?;
        }
        self.complete(&chart, Some(&chart))
    }

    fn unpack(&mut self, named: &str, destination: &str) -> Result<(), ScanError> {
        let file = self.loader.named_file(self.folder, named, "helm.chart")?;
        let files = chart::unpack(&self.loader.read(&file)?, "").map_err(|fault| unreadable(&file.path, &fault))?;
        self.add(destination, files)?;
        self.complete(destination, None)
    }

    /// Finds the dependencies of the chart now at `chart`. `original` is its folder in the repository, if it has one.
    fn complete(&mut self, chart: &str, original: Option<&str>) -> Result<(), ScanError> {
        self.charts += 1;
        if self.charts + self.pulls.len() > MAX_CHARTS {
            return Err(ScanError::TooManyCharts(self.folder.into()));
        }
        let missing =
            if self.fetches_dependencies { chart::missing_dependencies(&self.files, chart) } else { Vec::new() };
        for Dependency { name, destination, origin } in missing {
            let manifest = path::join(original.unwrap_or(self.folder), chart::MANIFEST);
            let fault =
                |cause: &dyn ToString| unreadable(&manifest, &format!("dependency {name:?}: {}", cause.to_string()));
            match origin.map_err(|error| fault(&error))? {
                Origin::Remote(remote) => self.pulls.push((destination, remote)),
                Origin::Folder(relative) => {
                    let folder = original.and_then(|original| path::resolve(original, &relative));
                    let folder = folder.ok_or_else(|| fault(&"its folder is outside the repository"))?;
                    let files = self.loader.files(&folder, &BTreeSet::new())?;
                    if !files.contains(chart::MANIFEST) {
                        return Err(fault(&"its folder has no Chart.yaml"));
                    }
                    self.add(&destination, files)?;
                    self.complete(&destination, Some(&folder))?;
                }
            }
        }
        Ok(())
    }
}

impl Loader<'_> {
    /// Whether a bundle with these options has no chart or kustomization of its own, so that it is made of the plain
    /// manifests and the kustomizations below its folder.
    pub(super) fn is_plain(&self, folder: &str, options: &Options) -> bool {
        let is_own_folder = |named: &str| path::resolve(folder, named).as_deref() == Some(folder);
        options.kustomize.dir.is_empty()
            && matches!(ChartSource::of(&options.helm), Ok(ChartSource::Folder(named)) if is_own_folder(&named))
            && !self.has_file(&path::join(folder, chart::MANIFEST))
            && kustomization::file_in(self, folder).is_none()
    }
}

/// A path that cannot be followed counts as a file, so that the fault is reported when that is gathered.
impl Repository for Loader<'_> {
    fn has_file(&self, file: &str) -> bool {
        !matches!(self.file(file), Ok(None))
    }

    fn bytes_of(&self, file: &str) -> Option<Cow<'_, [u8]>> {
        self.read(&self.file(file).ok()??).ok().map(Into::into)
    }

    fn real_path(&self, path: &str) -> String {
        self.follow(path).unwrap_or_else(|_| path.into())
    }
}

/// A bundle's files without those of the bundles nested in it, which other clusters may get and its own must not see.
/// `None` if it has none. A chart keeps its whole folder, since a template may read any file there. What a
/// kustomization reads is added again by [`Gathering::start`].
pub(super) fn without_nested_bundles(own: &Files, config: &FleetYaml) -> Option<Files> {
    let is_options = |name: &str| OPTIONS_FILES.contains(&path::split(name).1);
    let is_overlay = |name: &str| ["overlays", "templates"].iter().any(|folder| path::below(name, folder).is_some());
    let options = own.iter().map(|(name, _)| name).filter(|name| is_options(name) && !is_overlay(name));
    let nested: BTreeSet<&str> = options.map(|name| path::split(name).0).collect();
    let charts = variants(config)?.into_iter().filter_map(|options| match ChartSource::of(&options.helm) {
        Ok(ChartSource::Folder(named)) => path::resolve("", &named),
        _ => None,
    });
    let charts: Vec<String> = charts.filter(|chart| own.contains(&path::join(chart, chart::MANIFEST))).collect();
    let is_kept = |name: &str| {
        !path::ancestors(name).any(|folder| nested.contains(folder))
            || !is_options(name) && charts.iter().any(|chart| path::below(name, chart).is_some())
    };
    (!nested.is_empty()).then(|| own.filtered(is_kept))
}

/// The folders of the bundle in `folder` that some cluster may render as a chart, named from there.
pub(super) fn own_charts(folder: &str, config: &FleetYaml) -> Vec<String> {
    let own = |options: Options| {
        let Ok(ChartSource::Folder(named)) = ChartSource::of(&options.helm) else { return None };
        let manifest = path::join(&path::resolve(folder, &named)?, chart::MANIFEST);
        Some(path::split(path::below(&manifest, folder)?).0.to_owned())
    };
    variants(config).into_iter().flatten().filter_map(own).collect::<BTreeSet<_>>().into_iter().collect()
}

/// Each chart and kustomization that some cluster may come to use, or `None` if they are too many.
pub(super) fn variants(config: &FleetYaml) -> Option<Vec<Options>> {
    let sources_of = |options: &Options| {
        let mut sources = Options { kustomize: options.kustomize.clone(), ..Options::default() };
        let (helm, from) = (&mut sources.helm, options.helm.clone());
        (helm.chart, helm.repo, helm.version) = (from.chart, from.repo, from.version);
        sources
    };
    let mut variants = vec![sources_of(&config.options)];
    for target in config.targets.iter().chain(&config.target_customizations).filter(|target| !target.do_not_deploy) {
        let bases = if config.target_customization_mode == CustomizationMode::AllMatches { variants.len() } else { 1 };
        for index in 0..bases {
            let variant = customize(variants[index].clone(), &sources_of(&target.options));
            if !variants.contains(&variant) {
                variants.push(variant);
            }
        }
        if variants.len() > 16 * MAX_CHARTS {
            return None;
        }
    }
    Some(variants)
}
