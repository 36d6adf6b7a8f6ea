//! Reads each bundle's options and files.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    FleetYaml, Memo, ScanError, Tree,
    bases::{Bases, Selection},
    files::{Loader, SourceReader},
    gather::{self, Gathering},
    locate::{self, BundleRoot, Scope},
    slips,
};
use crate::{
    api::SkippedBase,
    blob::BlobKind,
    cause::{Cause, Place},
    digest::{Digest, sha256_hex},
    object::merge_maps,
    path,
    render::kustomization,
    values,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScannedBundle {
    pub name: String,
    pub folder: String,
    pub options_file: Option<String>,
    pub config: FleetYaml,
    /// What the options file says that has no effect.
    pub notes: Vec<Cause>,
    pub contents_id: String,
    /// The name of its stored values, once they have been taken out of `config`.
    pub values_id: String,
    /// If charts were downloaded for it, a digest of all that decided the content.
    pub cache_key: Option<String>,
    /// What a later scan needs in order not to read its files again.
    pub memo: Option<Memo>,
    /// The kustomizations that it deploys with no fleet.yaml of their own. `None` if it has no kustomization.
    pub kustomizations: Option<BTreeSet<String>>,
    /// It has only the bases of other bundles, and was deployed before they became that. It is never created.
    pub is_leftover: bool,
    /// Set if it is from an earlier commit than its scan.
    #[serde(skip)]
    pub rollback: Option<super::RolledBack>,
}

impl ScannedBundle {
    /// Whether the content with this cache key has met the rules for signatures that its own has.
    pub(super) fn has_rules_of(&self, cache_key: Option<&String>) -> bool {
        let [own, other] = [self.cache_key.as_ref(), cache_key].map(|key| Some(key?.split_once('-')?.1));
        own == other
    }

    /// The names of all that is stored for it.
    pub fn blobs(&self) -> impl Iterator<Item = &String> {
        [&self.contents_id, &self.values_id].into_iter().filter(|name| !name.is_empty())
    }
}

/// A bundle, and the archive of its files unless that is stored already.
pub type Loaded = (ScannedBundle, Option<Vec<u8>>);

/// The bundles of a commit, one at a time so that only one's files are in memory. A faulty bundle
/// does not hide the others.
pub struct ScannedBundles<'a> {
    /// The kustomize bases that are not deployed by themselves.
    pub skipped: Vec<SkippedBase>,
    loader: Loader<'a>,
    located: std::vec::IntoIter<Result<(BundleRoot, Selection), ScanError>>,
    folders_by_name: BTreeMap<String, String>,
}

pub fn scan<'a>(tree: &'a Tree, commit: &'a str, scope: &'a Scope, reader: &'a dyn SourceReader) -> ScannedBundles<'a> {
    let loader = Loader { tree, reader, commit, scope, queries: RefCell::default() };
    let (mut roots, mut errors, misnamed) = loader.locate();
    // A bundle whose options are misnamed still uses its bases.
    let mut bases = Bases::among(&loader, &roots, !errors.is_empty() || !misnamed.is_empty());
    errors.extend(misnamed.into_iter().map(|file| slips::reject_misnamed(file, &mut roots)));
    let select = |root| bases.select(&root).map(|selection| selection.map(|it| (root, it))).transpose();
    let located: Vec<_> = errors.into_iter().map(Err).chain(roots.into_iter().filter_map(select)).collect();
    let skipped = bases.into_skipped();
    ScannedBundles { skipped, loader, located: located.into_iter(), folders_by_name: BTreeMap::new() }
}

impl Iterator for ScannedBundles<'_> {
    type Item = Result<Loaded, ScanError>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.located.next()?.and_then(|(root, selection)| {
            let (bundle, archive) = self.loader.load(&root, selection)?;
            match self.folders_by_name.insert(bundle.name.clone(), root.folder) {
                Some(first) => Err(ScanError::NameClash { name: bundle.name, first, second: bundle.folder }),
                None => Ok((bundle, archive)),
            }
        }))
    }
}

struct Content {
    name: String,
    /// `None` if it is stored already.
    archive: Option<Vec<u8>>,
    cache_key: Option<String>,
    /// It has a chart that the next commit resolves again.
    floats: bool,
}

impl Loader<'_> {
    /// Also returns the files that look like a misnamed fleet.yaml.
    fn locate(&self) -> (BTreeSet<BundleRoot>, Vec<ScanError>, BTreeSet<String>) {
        let Scope { paths, bundles, .. } = self.scope;
        let (mut roots, mut errors, mut misnamed) = (BTreeSet::new(), Vec::new(), BTreeSet::new());
        for bundle in bundles {
            match locate::listed(self.tree, bundle) {
                Ok(root) => {
                    let beside = if root.options.is_none() { self.misnamed_options(&root.folder) } else { Vec::new() };
                    misnamed.extend(beside.into_iter().filter(|file| path::split(file).0 == root.folder));
                    roots.insert(root);
                }
                Err(error) => errors.push(error),
            }
        }
        let whole = [".".to_owned()];
        let entries = if paths.is_empty() { &whole[..] } else { paths };
        for entry in entries.iter().filter(|_| bundles.is_empty()) {
            let found = locate::searched(self.tree, entry).and_then(|(folders, found)| {
                let files: Vec<String> = folders.iter().flat_map(|folder| self.misnamed_options(folder)).collect();
                // Finding nothing may be a mistake, and would remove all that the entry deployed.
                if files.is_empty() && found.iter().all(|root| self.has_only_stray_files(root)) {
                    return Err(ScanError::NothingAtPath(entry.clone()));
                }
                misnamed.extend(files);
                Ok(found)
            });
            match found {
                Ok(found) => roots.extend(found),
                Err(error) => errors.push(error),
            }
        }
        (roots, errors, misnamed)
    }

    fn load(&self, root: &BundleRoot, selection: Selection) -> Result<Loaded, ScanError> {
        let folder = &root.folder;
        let options_file = self.options_file(root)?;
        let (mut config, mut notes) = match &options_file {
            Some(file) => FleetYaml::parse(&file.path, &self.read_options(file)?)?,
            None => Default::default(),
        };
        let used = self.merge_values_files(folder, &mut config)?;
        let namesakes = used.iter().map(|file| path::join(folder, path::split(file).1));
        let mut left_out: BTreeSet<String> = namesakes.chain(used.clone()).collect();
        let defaults = path::join(folder, "values.yaml");
        if left_out.contains(&defaults) && !used.contains(&defaults) && self.tree.file(&defaults)?.is_some() {
            let note =
                format!("{defaults} is left out, as in Fleet, since a file in helm.valuesFiles has the same name");
            notes.push(Cause::warning(note).naming(Place::new(&defaults, 0)));
        }
        let options_file = options_file.map(|file| file.path);
        left_out.extend(options_file.clone());
        let Selection { left_out: bases, deployed: kustomizations, is_leftover, needs_choice, notes: on_bases } =
            selection;
        // With its own folder named, a bundle builds nothing below that, and its render asks for a choice.
        if needs_choice || self.has_alternatives(folder, &mut config)? {
            config.options.kustomize.dir = ".".into();
        }
        notes.extend(on_bases);
        let (Content { name: contents_id, archive, cache_key, .. }, memo) =
            self.content_unless_read(folder, &left_out, &bases, &config)?;
        let name = if config.name.is_empty() { root.derived_name(&self.scope.repo_name) } else { config.name.clone() };
        let folder = folder.clone();
        let values_id = String::new();
        let bundle = ScannedBundle {
            rollback: None,
            name,
            folder,
            options_file,
            config,
            notes,
            contents_id,
            values_id,
            cache_key,
            memo,
            kustomizations,
            is_leftover,
        };
        Ok((bundle, archive))
    }

    /// Whether customizations choose among kustomizations that a cluster which matches none would get all at once.
    fn has_alternatives(&self, folder: &str, config: &mut FleetYaml) -> Result<bool, ScanError> {
        let chosen = config.options_mut().filter_map(|options| path::resolve("", &options.kustomize.dir));
        let chosen: Vec<String> = chosen.filter(|dir| !dir.is_empty() && !kustomization::is_in_overlays(dir)).collect();
        if chosen.is_empty() || !self.is_plain(folder, &config.options) {
            return Ok(false);
        }
        let found = kustomization::topmost(&self.files(folder, &BTreeSet::new())?);
        Ok(chosen.iter().any(|dir| found.contains(dir) || path::ancestors(dir).any(|up| found.contains(up))))
    }

    fn content_unless_read(
        &self,
        folder: &str,
        left_out: &BTreeSet<String>,
        bases: &BTreeSet<String>,
        config: &FleetYaml,
    ) -> Result<(Content, Option<Memo>), ScanError> {
        let start = Digest::of(&json!([folder, left_out, bases, config]));
        if let Some(earlier) = self.earlier_memo(start).cloned() {
            let (name, cache_key) = (earlier.content.clone(), earlier.cache_key.clone());
            return Ok((Content { name, archive: None, cache_key, floats: false }, Some(earlier)));
        }
        self.queries.take();
        let (found, queries) = (self.content(folder, left_out, bases, config)?, self.queries.take());
        let (content, cache_key) = (found.name.clone(), found.cache_key.clone());
        let answers = self.answers(&queries).filter(|_| !found.floats);
        Ok((found, answers.map(|answers| Memo { start, queries, answers, content, cache_key })))
    }

    fn content(
        &self,
        folder: &str,
        left_out: &BTreeSet<String>,
        bases: &BTreeSet<String>,
        config: &FleetYaml,
    ) -> Result<Content, ScanError> {
        let mut own = self.bundle_files(folder, &gather::own_charts(folder, config), left_out)?;
        for base in bases.iter().filter_map(|base| path::below(base, folder)) {
            own.extract(base);
            own.remove(base);
        }
        if let Some(without_nested) = gather::without_nested_bundles(&own, config) {
            // Release d8a45e1 stored nested bundles with their parent. That content stays until its files change,
            // since a new name would render the bundle again and make its random values anew.
            let whole = Gathering::start(self, folder, std::mem::replace(&mut own, without_nested), config)?;
            let (cache_key, floats) = (self.cache_key(&whole), whole.floats());
            let name = match &cache_key {
                Some(cache_key) => self.reader.stored(cache_key),
                None => Some(BlobKind::Content.name(&whole.finish()?.to_archive())).filter(|it| self.reader.has(it)),
            };
            if let Some(name) = name {
                return Ok(Content { name, archive: None, cache_key, floats });
            }
        }
        let gathering = Gathering::start(self, folder, own, config)?;
        let (cache_key, floats) = (self.cache_key(&gathering), gathering.floats());
        if let Some(name) = cache_key.as_ref().and_then(|cache_key| self.reader.stored(cache_key)) {
            return Ok(Content { name, archive: None, cache_key, floats });
        }
        let archive = gathering.finish()?.to_archive();
        Ok(Content { name: BlobKind::Content.name(&archive), archive: Some(archive), cache_key, floats })
    }

    /// A range is resolved once for each commit, so that a restart of the agent upgrades no chart.
    fn cache_key(&self, gathering: &Gathering<'_>) -> Option<String> {
        let Gathering { files, pulls, .. } = gathering;
        let commit = gathering.floats().then_some(self.commit);
        // A stored key has only a chart's last candidate.
        let pulls: Vec<_> = pulls.iter().map(|(destination, chart)| (destination, chart.candidates().pop())).collect();
        let digest = || {
            sha256_hex(
                json!([sha256_hex(files.to_archive()), pulls, commit, self.scope.force_sync_generation]).to_string(),
            )
        };
        // What was stored under other rules for signatures, or none, has not met these.
        let rules = self.scope.chart_rules.map(|rules| format!("-{rules:?}")).unwrap_or_default();
        (!pulls.is_empty()).then(|| digest() + &rules)
    }

    /// Merges each `valuesFiles` into the values beside it. Returns those files.
    fn merge_values_files(&self, folder: &str, config: &mut FleetYaml) -> Result<BTreeSet<String>, ScanError> {
        let mut used = BTreeSet::new();
        let targets = config.targets.iter_mut().chain(&mut config.target_customizations);
        for options in targets.map(|target| &mut target.options).chain([&mut config.options]) {
            for named in std::mem::take(&mut options.helm.values_files) {
                let file = self.named_file(folder, &named, "helm.valuesFiles")?;
                let bad = |error| ScanError::Yaml { path: file.path.clone(), error };
                let values = values::parse_file(&file.path, &self.read_options(&file)?).map_err(bad)?;
                merge_maps(&mut options.helm.values, &values);
                used.insert(file.path);
            }
        }
        Ok(used)
    }
}
