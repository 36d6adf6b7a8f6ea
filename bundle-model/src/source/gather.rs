//! Adds to a bundle's own files what it needs from elsewhere: kustomize bases and charts in other
//! folders of the repository, and charts from other servers. Paths are from the repository's root.

use std::collections::BTreeSet;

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
    render::kustomization,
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
        };
        this.add(folder, own)?;
        let mut seen = BTreeSet::new();
        for options in variants(config).ok_or_else(|| ScanError::TooManyCharts(folder.into()))? {
            if let Some(root) = this.resolve(folder, &options.kustomize.dir) {
                this.borrow_bases(&root)?;
            }
            let stored_at = path::join(folder, &ChartSource::stored_at(&options.helm));
            if !seen.insert(stored_at.clone()) {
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

    /// Downloads the charts, and then what they in turn lack. Returns the bundle's content.
    pub fn finish(mut self) -> Result<Files, ScanError> {
        while let Some((destination, remote)) = self.pulls.pop() {
            let pulled = self.loader.reader.pull(self.folder, &remote);
            let failed = |cause| ScanError::Pull { folder: self.folder.into(), chart: remote.to_string(), cause };
            self.add(&destination, pulled.map_err(failed)?)?;
            self.complete(&destination, None)?;
        }
        Ok(self.files.into_content(self.folder, self.leaves_folder))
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

    /// Takes exactly the files that kustomize would read, so that only a change to one of those redeploys.
    fn borrow_bases(&mut self, root: &str) -> Result<(), ScanError> {
        if self.loader.tree.file(&path::join(root, kustomization::FILE_NAMES[0]))?.is_none() {
            return Ok(());
        }
        let (mut seen, mut open) = (BTreeSet::new(), vec![(root.to_owned(), root.to_owned(), true)]);
        while let Some((named_from, target, may_name_more)) = open.pop() {
            if !seen.insert((named_from.clone(), target.clone(), may_name_more)) {
                continue;
            }
            let Some(file) = self.loader.tree.file(&target)? else {
                let inner = kustomization::FILE_NAMES.map(|name| path::join(&target, name));
                let present = inner.into_iter().filter(|name| self.loader.tree.file(name).is_ok_and(|f| f.is_some()));
                open.extend(present.map(|name| (target.clone(), name, true)));
                continue;
            };
            if !self.files.contains(&target) {
                let mut one = Files::default();
                one.insert(target.clone(), self.loader.read(&file)?).map_err(|fault| unreadable(&target, &fault))?;
                self.add("", one)?;
            }
            let bytes = self.files.get(&target).filter(|_| may_name_more).unwrap_or_default();
            for (reference, is_configuration) in kustomization::references(bytes) {
                let next = self.resolve(&named_from, &reference);
                open.extend(next.map(|next| (named_from.clone(), next, is_configuration)));
            }
        }
        Ok(())
    }

    fn use_folder(&mut self, named: &str) -> Result<(), ScanError> {
        let Some(chart) = self.resolve(self.folder, named) else { return Ok(()) };
        let manifest = path::join(&chart, chart::MANIFEST);
        if path::below(&manifest, self.folder).is_none() && self.loader.tree.file(&manifest)?.is_some() {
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
fn variants(config: &FleetYaml) -> Option<Vec<Options>> {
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
