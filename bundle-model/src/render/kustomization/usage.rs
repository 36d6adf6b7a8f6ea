//! What some kustomizations use, directly or through each other. Faults are left for the render to report.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{
    charts::{self, HelmChart},
    file::{FILE_NAMES, Repository, file_in},
    references::{OF_KUSTOMIZATION, OF_PLUGIN, Reference, Role, folded, plugins, references},
};
use crate::{chart, object::Lookup, path, yaml};

/// How many kustomizations are followed. Symlinks can make a few folders look like very many.
const MAX_KUSTOMIZATIONS: usize = 20_000;

#[derive(Default)]
pub(crate) struct Usage {
    /// The files that kustomize would read.
    pub files: BTreeSet<String>,
    /// Those of them that it parses, as opposed to copying them into an object.
    pub parsed: BTreeSet<String>,
    /// Every path as it is written, after the folder that it starts from.
    pub paths: BTreeSet<(String, String)>,
    /// Each chart, after the folder of the kustomization that inflates it.
    pub charts: Vec<(String, HelmChart)>,
    /// The real paths of the folders of the kind Component.
    pub components: BTreeSet<String>,
    /// By real folder, the kustomizations that seem to use another folder, and are too broken to tell which.
    pub broken: BTreeMap<String, String>,
    /// By real path, what each kustomization's folder uses directly, and the reverse.
    uses: BTreeMap<String, BTreeSet<String>>,
    users: BTreeMap<String, BTreeSet<String>>,
}

impl Usage {
    pub fn of(repository: &dyn Repository, folders: impl IntoIterator<Item = String>) -> Self {
        let open = folders.into_iter().map(|folder| Visit { folder, plugins_for: None }).collect();
        let mut walk = Walk { repository, usage: Self::default(), open, seen_plugins: BTreeSet::new() };
        let mut seen = BTreeSet::new();
        while let Some(visit) = walk.open.pop().filter(|_| seen.len() < MAX_KUSTOMIZATIONS) {
            if seen.insert(visit.clone()) {
                walk.kustomization(&visit);
            }
        }
        walk.usage
    }

    pub fn add_use(&mut self, user: String, used: String) {
        self.uses.entry(user.clone()).or_default().insert(used.clone());
        self.users.entry(used).or_default().insert(user);
    }

    /// Every folder and file that something uses.
    pub fn used(&self) -> impl Iterator<Item = &str> {
        self.users.keys().map(String::as_str)
    }

    /// The folders that use this one directly. Those in a circle with it do not count, so that one of them is built,
    /// and kustomize reports the circle.
    pub fn users_of(&self, used: &str) -> Vec<&str> {
        let Some(users) = self.users.get(used) else { return Vec::new() };
        let reached = self.reached_from([used]);
        users.iter().map(String::as_str).filter(|user| !reached.contains(user)).collect()
    }

    /// What these folders use, at any depth.
    pub fn reached_from<'a>(&self, folders: impl IntoIterator<Item = &'a str>) -> BTreeSet<&str> {
        let direct = |folder: &str| self.uses.get(folder).into_iter().flatten().map(String::as_str);
        let (mut reached, mut open) = (BTreeSet::new(), folders.into_iter().flat_map(direct).collect::<Vec<_>>());
        while let Some(next) = open.pop() {
            if reached.insert(next) {
                open.extend(direct(next));
            }
        }
        reached
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Visit {
    folder: String,
    /// If its resources are the configurations of plugins, the folder of the kustomization that runs those.
    plugins_for: Option<String>,
}

struct Walk<'a> {
    repository: &'a dyn Repository,
    usage: Usage,
    open: Vec<Visit>,
    seen_plugins: BTreeSet<(String, String)>,
}

impl Walk<'_> {
    fn kustomization(&mut self, visit: &Visit) {
        let (repository, folder) = (self.repository, &visit.folder);
        let Some(file) = file_in(repository, folder) else { return };
        // Kustomize refuses a folder that has two.
        for present in FILE_NAMES.iter().map(|name| path::join(folder, name)).filter(|it| repository.has_file(it)) {
            self.usage.files.insert(present.clone());
            self.usage.parsed.insert(present);
        }
        let bytes = repository.bytes_of(&file).unwrap_or_default();
        let (mut document, mut is_broken) = match yaml::documents(&bytes) {
            Ok(documents) => (documents.into_iter().next().map(|first| first.value).unwrap_or_default(), false),
            Err(_) => (Value::Null, bytes.windows(2).any(|pair| pair == b"..")),
        };
        is_broken |= has_misplaced_base(&document);
        if document.text("/kind") == "Component" {
            self.usage.components.insert(repository.real_path(folder));
        }
        for chart in charts::of_kustomization(&mut document).unwrap_or_default() {
            self.chart(folder, chart);
        }
        for reference in references(&mut document, OF_KUSTOMIZATION) {
            let is_found = self.follow(visit, &reference);
            let is_base = reference.role == Role::Resource && !path::has_extension(reference.text, &["yaml", "yml"]);
            is_broken |= !is_found && is_base && reference.text.starts_with("..");
        }
        if is_broken {
            self.usage.broken.insert(repository.real_path(folder), file);
        }
    }

    /// Returns whether what it names exists.
    fn follow(&mut self, Visit { folder, plugins_for }: &Visit, reference: &Reference<'_>) -> bool {
        let plugins_for = match reference.role {
            Role::Generator | Role::Transformer => Some(folder),
            Role::Resource => plugins_for.as_ref(),
            _ => None,
        };
        if reference.is_inline() {
            if let Some(user) = plugins_for {
                self.plugins(user, reference.text.as_bytes());
            }
            return true;
        }
        let Some(target) = path::resolve(folder, reference.path()) else { return false };
        let repository = self.repository;
        self.usage.paths.insert((folder.clone(), reference.path().into()));
        if repository.has_file(&target) {
            if let Some(user) = plugins_for.filter(|user| self.seen_plugins.insert(((*user).clone(), target.clone()))) {
                self.plugins(user, &repository.bytes_of(&target).unwrap_or_default());
            }
            self.usage.files.insert(target.clone());
            if reference.role == Role::Payload {
                return true;
            }
            self.usage.parsed.insert(target.clone());
        } else if file_in(repository, &target).is_some() {
            self.open.push(Visit { folder: target.clone(), plugins_for: plugins_for.cloned() });
        } else {
            return false;
        }
        self.usage.add_use(repository.real_path(folder), repository.real_path(&target));
        true
    }

    fn plugins(&mut self, user: &str, bytes: &[u8]) {
        let visit = Visit { folder: user.into(), plugins_for: None };
        for mut plugin in plugins(yaml::documents(bytes).unwrap_or_default()) {
            if let Ok(Some(chart)) = charts::of_plugin(&mut plugin) {
                self.chart(user, chart);
            }
            for reference in references(&mut plugin, OF_PLUGIN) {
                self.follow(&visit, &reference);
            }
        }
    }

    fn chart(&mut self, folder: &str, chart: HelmChart) {
        let repository = self.repository;
        let vendored = path::resolve(folder, &chart.folder());
        if let Some(vendored) = vendored.filter(|it| repository.has_file(&path::join(it, chart::MANIFEST))) {
            self.usage.add_use(repository.real_path(folder), repository.real_path(&vendored));
        }
        self.usage.charts.push((folder.into(), chart));
    }
}

/// Whether a path to another folder is listed under a key that takes none, as in `resource: [../base]`.
fn has_misplaced_base(kustomization: &Value) -> bool {
    let takes_paths = |key: &str| OF_KUSTOMIZATION.iter().any(|(field, _)| field[1..] == folded(key));
    let mut lists = kustomization.as_object().into_iter().flatten().filter(|(key, _)| !takes_paths(key));
    lists.any(|(_, list)| list.items("").iter().any(|entry| entry.text("").starts_with("../")))
}
