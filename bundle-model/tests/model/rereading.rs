//! A scan reads only the bundles that have changed, and finds what a first scan would.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use bundle_model::{
    chart::RemoteChart,
    content::Files,
    source::{Scope, SourceReader, scan},
};
use itertools::Itertools;

use crate::{
    source::{Entries, tree_of},
    support::config_map,
};

type Repository = BTreeMap<&'static str, String>;

struct Recording<'a> {
    entries: Entries<'a>,
    stored: &'a BTreeSet<String>,
    read: RefCell<BTreeSet<String>>,
}

impl SourceReader for Recording<'_> {
    fn read(&self, path: &str) -> Result<Vec<u8>, String> {
        self.read.borrow_mut().insert(path.into());
        self.entries.read(path)
    }

    fn identity(&self, path: &str) -> Option<String> {
        String::from_utf8(self.entries.read(path).unwrap()).ok()
    }

    fn pull(&self, folder: &str, chart: &RemoteChart) -> Result<Option<Files>, String> {
        self.read.borrow_mut().insert(chart.to_string());
        self.entries.pull(folder, chart)
    }

    fn stored(&self, _: &str) -> Option<String> {
        None
    }

    fn has(&self, content: &str) -> bool {
        self.stored.contains(content)
    }
}

/// Remembers what the agent would between two commits.
#[derive(Clone, Default)]
struct Scanner {
    scope: Scope,
    stored: BTreeSet<String>,
}

impl Scanner {
    /// Returns the content or the error of each bundle, and what was read.
    fn scan(&mut self, repository: &Repository) -> (Vec<String>, BTreeSet<String>) {
        let entries = repository.iter().map(|(path, content)| (*path, content.as_str())).collect_vec();
        let reader = Recording { entries: Entries(&entries), stored: &self.stored, read: RefCell::default() };
        let (bundles, errors): (Vec<_>, Vec<_>) =
            scan(&tree_of(&entries), "c1", &self.scope, &reader).partition_result();
        let (read, contents) = (reader.read.take(), bundles.iter().map(|(bundle, _)| bundle.contents_id.clone()));
        self.stored = contents.clone().collect();
        self.scope.memos = bundles.iter().filter_map(|(bundle, _)| bundle.memo.clone()).collect();
        (contents.chain(errors.iter().map(ToString::to_string)).collect(), read)
    }
}

fn repository() -> Repository {
    let files = [
        ("plain/fleet.yaml", "{}"),
        ("plain/a.yaml", &config_map("a")),
        ("plain/link.yaml", "-> ../.shared/one.yaml"),
        ("overlay/fleet.yaml", "{}"),
        ("overlay/kustomization.yaml", "resources: [../.base]"),
        ("chart/fleet.yaml", "helm: {chart: ../.charts/web}"),
        ("pinned/fleet.yaml", "helm: {repo: 'https://charts.example', chart: pinned, version: 1.0.0}"),
        ("ranged/fleet.yaml", "helm: {repo: 'https://charts.example', chart: ranged, version: 1.x}"),
        (".shared/one.yaml", &config_map("one")),
        (".shared/two.yaml", &config_map("two")),
        (".base/kustomization.yaml", "resources: [b.yaml, absent.yaml]"),
        (".base/b.yaml", &config_map("b")),
        (".charts/web/Chart.yaml", "{name: web, dependencies: [{name: lib, repository: 'file://../lib'}]}"),
        (".charts/web/templates/c.yaml", &config_map("c")),
        (".charts/lib/Chart.yaml", "name: lib"),
    ];
    files.into_iter().map(|(path, content): (_, &str)| (path, content.into())).collect()
}

#[test]
fn of_an_unchanged_bundle_only_the_options_and_kustomizations_are_read() {
    let (mut scanner, mut repository) = (Scanner::default(), repository());
    scanner.scan(&repository);
    repository.insert("plain/a.yaml", config_map("changed"));
    let read_of = |scanner: &mut Scanner| {
        let read = scanner.scan(&repository).1.into_iter();
        read.filter(|path| !path.ends_with("/fleet.yaml") && !path.ends_with("/kustomization.yaml")).collect_vec()
    };
    assert_eq!(read_of(&mut scanner), [".shared/one.yaml", "https://charts.example ranged 1.x", "plain/a.yaml"]);
    assert_eq!(read_of(&mut scanner), ["https://charts.example ranged 1.x"]);
    scanner.stored.clear();
    assert!(read_of(&mut scanner).contains(&".base/b.yaml".into()), "what is no longer stored must be read");
}

#[test]
fn no_pair_of_changes_escapes_the_next_scan() {
    let other = config_map("other");
    let additions = [
        ("plain/new.yaml", other.as_str()),
        ("plain/.fleetignore", "a.yaml"),
        ("plain/link.yaml", "-> ../.shared/two.yaml"),
        ("plain/inner/fleet.yaml", "{}"),
        ("chart/fleet.yaml", "helm: {chart: ../.charts/lib}"),
        (".base/absent.yaml", &other),
        (".charts/web/.helmignore", "c.yaml"),
        (".charts/lib/templates/d.yaml", &other),
    ];
    let edits = repository().into_iter().filter(|(_, content)| !content.starts_with("->"));
    let edits = edits.flat_map(|(path, content)| [(path, None), (path, Some(format!("{content}\n# edited")))]);
    let changes = edits.chain(additions.map(|(path, content)| (path, Some(content.into())))).collect_vec();
    let mut first = Scanner::default();
    first.scan(&repository());
    for pair in changes.iter().combinations(2) {
        let (mut scanner, mut repository) = (first.clone(), repository());
        for (path, content) in &pair {
            repository.remove(path);
            repository.extend(content.clone().map(|content| (*path, content)));
            let mut afresh = Scanner { scope: Scope::default(), ..scanner.clone() };
            assert_eq!(scanner.scan(&repository).0, afresh.scan(&repository).0, "{pair:?}");
        }
    }
}
