//! Decides which kustomizations are only the bases of others, and so are not deployed by themselves.
//!
//! Doubt neither deploys nor deletes. A base stays one when its last user leaves, and what is deployed stays so when it
//! gains a user. The [`History`] tells those cases apart.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::{
    FleetYaml, History, ScanError,
    files::Loader,
    gather,
    locate::{BundleRoot, OPTIONS_FILES},
    slips::is_deployable,
};
use crate::{
    api::{SkipReason, SkippedBase},
    cause::Cause,
    chart, path,
    render::{
        kustomization::{self, FILE_NAMES, Repository, Usage},
        separate_folders,
    },
};

/// The usual names of a folder that holds only bases.
const BASE_FOLDERS: [&str; 2] = ["base", "bases"];

/// What one bundle makes of the kustomizations in its folder. Paths are from the repository's root.
#[derive(Default)]
pub(super) struct Selection {
    /// The bases that are none of its files.
    pub left_out: BTreeSet<String>,
    /// Those that it deploys with no fleet.yaml of their own. `None` if it has no kustomization.
    pub deployed: Option<BTreeSet<String>>,
    /// It has nothing but bases, and is a bundle only because it was one before.
    pub is_leftover: bool,
    /// A base is left out for the sake of its own `overlays/`, which nothing builds unless it is chosen.
    pub needs_choice: bool,
    pub notes: Vec<Cause>,
}

/// The parts of a bundle's folder that could be bases.
#[derive(Default)]
struct Contents {
    has_options: bool,
    /// It has no chart or kustomization at its root, and names none, so it takes in all that is below it.
    is_plain: bool,
    /// Its own folder if that has a kustomization, or else the topmost kustomizations of a plain bundle.
    parts: Vec<String>,
    /// The folders that `kustomize.dir` names.
    named: Vec<String>,
}

pub(super) struct Bases<'a> {
    loader: &'a Loader<'a>,
    history: Option<&'a History>,
    contents: BTreeMap<String, Contents>,
    usage: Usage,
    /// Each folder called `base` that holds a base, with a user from outside it.
    base_folders: BTreeMap<String, String>,
    skipped: BTreeMap<String, SkippedBase>,
    /// The parts that have been decided on.
    seen: BTreeSet<String>,
    is_partial: bool,
}

impl<'a> Bases<'a> {
    /// `is_partial` says that some bundles could not be located.
    pub fn among(loader: &'a Loader<'a>, roots: &BTreeSet<BundleRoot>, mut is_partial: bool) -> Self {
        let history = loader.scope.history.as_ref();
        let may_have_bases = loader.tree.0.keys().any(|file| FILE_NAMES.contains(&path::split(file).1))
            || history.is_some_and(|history| !history.skipped.is_empty());
        let mut contents = BTreeMap::new();
        // An entry of a GitRepo's `bundles` asks for its folder by name.
        for root in roots.iter().filter(|_| may_have_bases && loader.scope.bundles.is_empty()) {
            let found = loader.contents(root);
            is_partial |= found.is_err();
            contents.insert(root.folder.clone(), found.unwrap_or_else(|_| loader.guess_contents(&root.folder)));
        }
        let mut usage = Usage::of(loader, contents.values().flat_map(|it| it.parts.iter().chain(&it.named)).cloned());
        for (folder, Contents { named, .. }) in &contents {
            for named in named {
                usage.add_use(loader.real_path(folder), loader.real_path(named));
            }
        }
        let mut base_folders = BTreeMap::new();
        for used in usage.used() {
            for folder in and_ancestors(used).filter(|folder| is_base_folder(folder)) {
                if !base_folders.contains_key(folder)
                    && let Some(user) = usage.users_of(used).into_iter().find(|user| !is_within(user, folder))
                {
                    base_folders.insert(folder.to_owned(), user.to_owned());
                }
            }
        }
        let (skipped, seen) = Default::default();
        Self { loader, history, contents, usage, base_folders, skipped, seen, is_partial }
    }

    /// Returns `None` for a folder that has nothing but bases.
    pub fn select(&mut self, root: &BundleRoot) -> Result<Option<Selection>, ScanError> {
        let Some(contents) = self.contents.remove(&root.folder) else { return Ok(Some(Selection::default())) };
        let (folder, has_options) = (root.folder.as_str(), contents.has_options);
        if has_options && !contents.is_plain {
            let has_kustomization = !contents.parts.is_empty();
            self.seen.extend(contents.parts);
            return Ok(Some(Selection { deployed: has_kustomization.then(BTreeSet::new), ..Selection::default() }));
        }
        let parts = self.all_parts(folder, &contents);
        self.seen.extend(parts.iter().cloned());
        let (loader, history, name) = (self.loader, self.history, root.derived_name(&self.loader.scope.repo_name));
        let is_deployed = |part: &str| {
            history.is_some_and(|it| {
                it.deploys(&name, folder, part, contents.parts.iter().all(|it| it != part), loader.commit)
            })
        };

        // A fleet.yaml asks for all that is in its folder, whoever else uses that too.
        let counts = |user: &str| !has_options || is_within(user, folder);
        let (own, bases): (Vec<&String>, Vec<SkippedBase>) =
            parts.iter().map(|part| self.as_base(part, &counts).ok_or(part)).partition_map(Into::into);
        let is_overlay = |part: &&String| path::below(part, folder).is_some_and(kustomization::is_in_overlays);
        let (overlays, own): (Vec<_>, Vec<_>) = own.into_iter().partition(is_overlay);
        let staying = own.iter().copied().chain(bases.iter().map(|base| &base.path).filter(|it| is_deployed(it)));
        let [needed, under_overlays] = [staying.collect(), overlays.clone()].map(|parts: Vec<&String>| {
            let real = parts.into_iter().map(|part| loader.real_path(part)).collect_vec();
            self.usage.reached_from(real.iter().map(String::as_str))
        });
        let is_needed = |base: &SkippedBase| needed.contains(loader.real_path(&base.path).as_str());
        // One bundle cannot build a folder both by itself and as a base, and dropping it would delete its objects.
        if let Some(base) =
            bases.iter().find(|it| is_needed(it) && history.is_some_and(|past| past.lists(&name, &it.path)))
        {
            let (folder, user) = (base.path.clone(), base.used_by.clone());
            // The other bases of this bundle have not been recorded.
            self.is_partial = true;
            self.seen.retain(|part| !parts.contains(part));
            return Err(ScanError::BecomesBase { folder, user });
        }
        let (kept, skipped): (Vec<_>, Vec<_>) =
            bases.into_iter().partition(|it| is_deployed(&it.path) && !is_needed(it));
        let left_out: BTreeSet<String> =
            skipped.iter().filter(|base| !is_needed(base)).map(|base| base.path.clone()).collect();
        let needs_choice = left_out.iter().any(|base| under_overlays.contains(loader.real_path(base).as_str()));
        self.skipped.extend(skipped.into_iter().map(|base| (base.path.clone(), base)));

        if history.is_some() && !has_options {
            own.iter().filter(|part| !is_deployed(part)).try_for_each(|part| self.rule_out_lost_base(part))?;
        }
        let has_only_bases = !parts.is_empty() && own.is_empty() && overlays.is_empty();
        let is_leftover = !has_options && has_only_bases && !loader.has_more(folder, &parts);
        if is_leftover && kept.is_empty() {
            return Ok(None);
        }
        // What others use is deployed on the word of the fleet.yaml, and goes with that.
        let unasked = own.into_iter().filter(|part| self.usage.users_of(&loader.real_path(part)).is_empty());
        let deployed = unasked.chain(kept.iter().map(|base| &base.path)).cloned().collect();
        let way_out = if is_leftover { format!("delete the Bundle {name}") } else { "list it in .fleetignore".into() };
        let notes = kept.iter().map(|base| Cause::warning(base.kept_note(&way_out))).collect();
        Ok(Some(Selection {
            left_out,
            deployed: (!parts.is_empty()).then_some(deployed),
            is_leftover,
            needs_choice,
            notes,
        }))
    }

    /// All that was skipped, once every bundle has been selected. What a fault hid is as it was.
    pub fn into_skipped(self) -> Vec<SkippedBase> {
        let before = self.history.iter().flat_map(|history| history.skipped.clone());
        let hidden = before.filter(|(base, _)| self.is_partial && !self.seen.contains(base));
        hidden.chain(self.skipped).collect::<BTreeMap<_, _>>().into_values().collect()
    }

    /// Adds to the kustomizations what counts only once it is used: a chart, and plain files in a folder of bases.
    fn all_parts(&self, folder: &str, contents: &Contents) -> BTreeSet<String> {
        let mut parts: BTreeSet<String> = contents.parts.iter().cloned().collect();
        let has = |inner: &str, name: &str| self.loader.has_file(&path::join(inner, name));
        let is_apart = |inner: &str| OPTIONS_FILES.iter().chain([&chart::MANIFEST]).any(|name| has(inner, name));
        let is_loose_base = |file: &str| {
            let mut between = path::ancestors(file).take_while(|up| *up != folder);
            path::ancestors(file).any(is_base_folder)
                && self.loader.has_file(file)
                && !between.any(|up| parts.contains(up) || is_apart(up))
        };
        let before = self.history.iter().flat_map(|history| history.skipped.keys().map(String::as_str));
        let inside = self.usage.used().chain(before).filter(|used| is_within(used, folder));
        let more = inside.filter(|used| {
            if *used == folder { has(folder, chart::MANIFEST) } else { contents.is_plain && is_loose_base(used) }
        });
        let more = more.map(Into::into).collect_vec();
        parts.extend(more);
        parts
    }

    /// Why a part is a base, if it is one for the users that count.
    fn as_base(&self, part: &str, counts: &dyn Fn(&str) -> bool) -> Option<SkippedBase> {
        let real = self.loader.real_path(part);
        let base = |reason, user: &str| SkippedBase { path: part.into(), reason, used_by: user.into() };
        let used =
            || self.usage.users_of(&real).into_iter().find(|user| counts(user)).map(|it| base(SkipReason::Base, it));
        let component = || self.usage.components.contains(&real).then(|| base(SkipReason::Component, ""));
        let among_bases = || {
            let user = and_ancestors(&real).filter_map(|up| self.base_folders.get(up)).find(|user| counts(user))?;
            Some(base(SkipReason::AmongBases, user))
        };
        let before = || {
            let before = self.history?.skipped.get(part).filter(|before| counts(&before.used_by))?;
            let reason = if before.reason == SkipReason::Base { SkipReason::FormerBase } else { before.reason };
            (reason != SkipReason::Component).then(|| base(reason, &before.used_by))
        };
        used().or_else(component).or_else(among_bases).or_else(before)
    }

    /// Fails if a new kustomization may be the base that a broken one has lost, as after a rename. One that builds on
    /// another folder is taken for an overlay.
    fn rule_out_lost_base(&self, part: &str) -> Result<(), ScanError> {
        let Some(broken) = self.usage.broken.values().next() else { return Ok(()) };
        let real = self.loader.real_path(part);
        let mut reached = self.usage.reached_from([real.as_str()]).into_iter().chain([real.as_str()]);
        if reached.any(|used| self.usage.broken.contains_key(used) || !is_within(used, &real)) {
            return Ok(());
        }
        Err(ScanError::MayBeBase { folder: part.into(), broken: broken.clone() })
    }
}

impl Loader<'_> {
    fn contents(&self, root: &BundleRoot) -> Result<Contents, ScanError> {
        let (folder, options_file) = (&root.folder, self.options_file(root)?);
        let config = match &options_file {
            Some(file) => FleetYaml::parse(&file.path, &self.read_options(file)?)?.0,
            None => FleetYaml::default(),
        };
        let variants = gather::variants(&config).ok_or_else(|| ScanError::TooManyCharts(folder.clone()))?;
        let dirs = variants.iter().filter_map(|options| path::resolve(folder, &options.kustomize.dir));
        let named = dirs.filter(|dir| dir != folder).collect_vec();
        let is_plain = named.is_empty() && self.is_plain(folder, &config.options);
        let parts = if kustomization::file_in(self, folder).is_some() {
            vec![folder.clone()]
        } else if is_plain && self.tree.list(folder)?.keys().any(|file| FILE_NAMES.contains(&path::split(file).1)) {
            let found = kustomization::topmost(&self.files(folder, &BTreeSet::new())?);
            found.iter().map(|inner| path::join(folder, inner)).collect()
        } else {
            Vec::new()
        };
        Ok(Contents { has_options: options_file.is_some(), is_plain, parts, named })
    }

    /// For a bundle that cannot be read, and will say so: any kustomization in it may be one that it builds.
    fn guess_contents(&self, folder: &str) -> Contents {
        let files = self.tree.below(folder).map(|(file, _)| path::split(file));
        let found = files.filter(|(_, name)| FILE_NAMES.contains(name)).map(|(inner, _)| path::join(folder, inner));
        Contents { has_options: true, parts: found.collect(), ..Contents::default() }
    }

    /// Whether a folder has something to deploy besides these parts.
    fn has_more(&self, folder: &str, parts: &BTreeSet<String>) -> bool {
        if parts.contains(folder) {
            return false;
        }
        let Ok(files) = self.files(folder, &BTreeSet::new()) else { return true };
        let separate = separate_folders(&files);
        let is_taken = |inner: &str| separate.contains(inner) || parts.contains(&path::join(folder, inner));
        files.iter().any(|(name, bytes)| !and_ancestors(name).any(is_taken) && is_deployable(name, bytes))
    }
}

impl SkippedBase {
    /// Says what was skipped, why, and how to have it deployed.
    pub fn note(&self) -> String {
        format!("{} is not deployed by itself, since {}; a fleet.yaml there would deploy it", self.path, self.why())
    }

    fn kept_note(&self, way_out: &str) -> String {
        let (path, why) = (&self.path, self.why());
        format!("{path} is still deployed by itself as before, though {why}; give it a fleet.yaml, or {way_out}")
    }

    fn why(&self) -> String {
        let user = if self.used_by.is_empty() { "the repository's root" } else { &self.used_by };
        match self.reason {
            SkipReason::Base => format!("it is a kustomize base of {user}"),
            SkipReason::FormerBase => format!("it was a kustomize base of {user}"),
            SkipReason::Component => "it is a kustomize component".into(),
            SkipReason::AmongBases => format!("it is in the folder of a kustomize base of {user}"),
        }
    }
}

fn and_ancestors(path: &str) -> impl Iterator<Item = &str> {
    [path].into_iter().chain(path::ancestors(path))
}

fn is_within(path: &str, folder: &str) -> bool {
    path == folder || path::below(path, folder).is_some()
}

fn is_base_folder(folder: &str) -> bool {
    BASE_FOLDERS.contains(&path::split(folder).1)
}
