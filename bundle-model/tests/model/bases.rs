//! Which kustomizations are deployed by themselves, from push to push.

use std::collections::BTreeMap;

use bundle_model::{
    api::{Bundle, BundleDeployment, GitRepo, SkippedBase, keys},
    source::{BundleChange, History, ScannedBundle, Scope, placeholders, plan_sync, scan},
};
use itertools::Itertools;
use kube_core::ResourceExt;

use crate::{
    source::{Entries, outline, tree_of},
    support::typed,
};

type Tree<'a> = [(&'a str, &'a str)];

const BASE: [(&str, &str); 2] =
    [("apps/lib/web/kustomization.yaml", "resources: [x.yaml]"), ("apps/lib/web/x.yaml", "")];
const DEV: [(&str, &str); 2] =
    [("apps/dev/kustomization.yaml", "resources: [../lib/web]"), ("apps/dev/fleet.yaml", "defaultNamespace: dev")];
const OTHER: [(&str, &str); 1] = [("apps/other/x.yaml", "")];
/// A glob that matches the folder above the base, a folder further up, the root, and the base itself.
const PATHS: [&str; 4] = ["['apps/*']", "[apps]", "[.]", "[apps/lib/web, 'apps/[do]*']"];

/// A GitRepo with its Bundles, each of which is applied as soon as it is written.
struct Synced {
    repo: GitRepo,
    bundles: BTreeMap<String, Bundle>,
    scanned: Vec<ScannedBundle>,
    pushes: usize,
    is_applied: bool,
}

impl Synced {
    fn new(paths: &str) -> Self {
        let repo = typed(&format!("{{metadata: {{name: r}}, spec: {{paths: {paths}}}, status: {{}}}}"));
        Self { repo, bundles: BTreeMap::new(), scanned: Vec::new(), pushes: 0, is_applied: true }
    }

    fn push(&mut self, tree: &[&Tree<'_>]) -> Vec<String> {
        self.pushes += 1;
        self.sync(tree)
    }

    /// Returns the errors.
    fn sync(&mut self, tree: &[&Tree<'_>]) -> Vec<String> {
        let (entries, commit, before) = (tree.concat(), self.pushes.to_string(), self.bundles.clone());
        let (existing, deployments) = (before.values().collect_vec(), self.deployments());
        let history = History::of(&self.repo, &existing, &deployments.iter().collect_vec());
        let scope = Scope { history: Some(history), ..Scope::new("r", &self.repo.spec) };
        let (tree, reader) = (tree_of(&entries), Entries(&entries));
        let found = scan(&tree, &commit, &scope, &reader);
        let status = self.repo.status.as_mut().unwrap();
        (status.commit, status.skipped_bases) = (commit.clone(), found.skipped.clone());
        let errors: Vec<String>;
        (self.scanned, errors) = found.map(|it| it.map(|it| it.0).map_err(|it| it.to_string())).partition_result();
        for change in plan_sync(
            &self.repo,
            &commit,
            &self.scanned,
            &errors.iter().map(bundle_model::cause::Cause::warning).collect::<Vec<_>>(),
            &existing,
        )
        .changes
        {
            match change {
                BundleChange::Create(it) | BundleChange::Update(it) => self.bundles.insert(it.name_any(), it),
                BundleChange::Remove(it) => self.bundles.remove(&it.name_any()),
            };
        }
        errors
    }

    fn deployments(&self) -> Vec<BundleDeployment> {
        let id = if self.is_applied { "a" } else { "''" };
        let text = |name| format!("{{metadata: {{name: {name}}}, spec: {{}}, status: {{appliedDeploymentID: {id}}}}}");
        self.bundles.keys().map(|name| typed(&text(name))).collect()
    }

    /// The kustomizations that are deployed with no fleet.yaml.
    fn deployed(&self) -> Vec<String> {
        let lists = self.bundles.values().filter_map(|bundle| bundle.annotations().get(keys::KUSTOMIZATIONS));
        lists.flat_map(|list| typed::<Vec<String>>(list)).collect()
    }

    fn names(&self) -> String {
        self.bundles.keys().join(" ")
    }

    fn notes(&self) -> String {
        let skipped = self.repo.status.iter().flat_map(|status| &status.skipped_bases).map(SkippedBase::note);
        skipped.chain(self.scanned.iter().flat_map(|it| &it.notes).map(ToString::to_string)).join("\n")
    }
}

#[test]
fn a_base_is_no_bundle_however_the_paths_reach_it() {
    for paths in PATHS {
        let mut repo = Synced::new(paths);
        assert_eq!(repo.push(&[&BASE, &DEV]), [""; 0]);
        assert_eq!(repo.names(), "r-apps-dev", "{paths}");
        assert_eq!(
            repo.notes(),
            "apps/lib/web is not deployed by itself, since it is a kustomize base of apps/dev; a fleet.yaml there would deploy it"
        );
    }
    assert_eq!(outline(&[&BASE[..], &DEV, &OTHER].concat(), "{}")[0], "repo: apps/other/x.yaml");
}

#[test]
fn every_kind_of_use_makes_a_base() {
    let chart = [("lib/Chart.yaml", "name: lib"), ("lib/templates/x.yaml", "")];
    let component = [("lib/kustomization.yaml", "kind: Component")];
    let plain = [("lib/Kustomization", "resources: [x.yaml]"), ("lib/x.yaml", "")];
    let bases = [("base/a/kustomization.yaml", "{}"), ("base/new/kustomization.yaml", "{}")];
    let kustomization = |text| [("app/kustomization.yml", text)];
    let cases: [(&Tree<'_>, &Tree<'_>); 9] = [
        (&kustomization("bases: [../lib]"), &plain),
        (&kustomization("transformers: [../lib]"), &plain),
        (&kustomization("components: [../lib]"), &component),
        (&kustomization("namespace: unused"), &component),
        (&kustomization("{helmGlobals: {chartHome: ..}, helmCharts: [{name: lib}]}"), &chart),
        (&kustomization("resources: [../base/a]"), &bases),
        (&kustomization("resources: [../base/x.yaml]"), &[("base/x.yaml", "")]),
        (&[("app/fleet.yaml", "targetCustomizations: [{kustomize: {dir: ../lib}}]")], &plain),
        (&[("app/kustomization.yaml", "resources: [link]"), ("app/link", "-> ../lib")], &plain),
    ];
    for (user, used) in cases {
        let found = outline(&[user, used].concat(), "paths: ['*']");
        assert!(found.len() == 1 && found[0].starts_with("repo-app:"), "{user:?}: {found:?}");
    }
}

#[test]
fn a_base_is_deployed_where_it_is_asked_for_or_no_bundle_uses_it() {
    let tree = [BASE, DEV].concat();
    for spec in ["paths: [apps/lib/web]", "bundles: [{base: apps/lib/web}, {base: apps/dev}]"] {
        assert!(outline(&tree, spec).contains(&"repo-apps-lib-web: kustomization.yaml x.yaml".into()), "{spec}");
    }
    let circle = [("a/kustomization.yaml", "resources: [../b]"), ("b/kustomization.yaml", "resources: [../a]")];
    assert_eq!(outline(&circle, "paths: ['*']").len(), 2);

    for (options, name) in [("apps/lib/fleet.yaml", "r-apps-lib"), ("apps/lib/web/fleet.yaml", "r-apps-lib-web")] {
        let mut repo = Synced::new("['apps/*']");
        repo.push(&[&tree]);
        repo.push(&[&tree, &[(options, "")]]);
        assert_eq!((repo.names(), repo.notes()), (format!("r-apps-dev {name}"), String::new()));
        repo.push(&[&tree]);
        assert_eq!(repo.names(), "r-apps-dev", "a revert must undo it");
    }
}

#[test]
fn a_base_stays_one_when_its_last_user_leaves_or_breaks() {
    let user = |kustomization| [(DEV[0].0, kustomization), DEV[1]];
    let users: [&Tree<'_>; 6] = [
        &[],
        &user("resources: []"),
        &user("resources: [../lib/web"),
        &user("resources: [../lib/wbe]"),
        &[DEV[0], (DEV[1].0, "[")],
        &[DEV[0], ("apps/dev/Fleet.yaml", DEV[1].1)],
    ];
    for (paths, user) in PATHS.into_iter().cartesian_product(users) {
        let mut repo = Synced::new(paths);
        repo.push(&[&BASE, &DEV, &OTHER]);
        for _ in 0..2 {
            repo.push(&[&BASE, user, &OTHER]);
            assert!(!repo.deployed().contains(&"apps/lib/web".into()), "{paths} {user:?}");
            assert!(repo.notes().contains("a kustomize base of apps/dev"), "{paths} {user:?}");
            assert_eq!(repo.names().contains("dev"), !user.is_empty(), "{paths} {user:?}");
        }
        repo.push(&[&DEV[1..], &OTHER]);
        assert!(!repo.notes().contains("base") || paths.contains("web"), "a base that is gone is forgotten");
    }
}

#[test]
fn a_new_kustomization_waits_while_it_may_be_the_base_that_a_broken_one_lost() {
    let running = [("apps/old/kustomization.yaml", "namespace: a")];
    for broken in ["resources: [../lib/web", "resources: [../base/web]", "resource: [../lib/web]"] {
        let mut repo = Synced::new("['apps/*']");
        repo.push(&[&running]);
        let errors = repo.push(&[&running, &BASE, &[(DEV[0].0, broken)], &OTHER]);
        assert!(errors.len() == 1 && errors[0].starts_with("\"apps/lib/web\" may be the base"), "{errors:?}");
        assert_eq!(repo.names(), "r-apps-dev r-apps-old r-apps-other");
    }
}

#[test]
fn what_is_deployed_stays_when_it_becomes_a_base() {
    for (paths, is_upgrade) in PATHS.into_iter().cartesian_product([false, true]) {
        let mut repo = Synced::new(paths);
        repo.push(&[&BASE, &OTHER]);
        let specs = |repo: &Synced| repo.bundles.values().map(|it| it.spec.clone()).collect_vec();
        let before = specs(&repo);
        if is_upgrade {
            repo.bundles.values_mut().for_each(|bundle| bundle.annotations_mut().clear());
            repo.sync(&[&BASE, &OTHER, &DEV]);
        }
        repo.push(&[&BASE, &OTHER, &DEV]);
        assert!(before.iter().all(|spec| specs(&repo).contains(spec)), "{paths}");
        assert!(repo.notes().starts_with("apps/lib/web is still deployed by itself"), "{paths}: {}", repo.notes());
    }
}

#[test]
fn a_kustomization_that_its_own_bundle_starts_to_use_is_removed_only_on_request() {
    let mut repo = Synced::new("[apps]");
    repo.push(&[&BASE]);
    let errors = repo.push(&[&BASE, &DEV[..1]]);
    assert!(errors.len() == 1 && errors[0].contains("is now a base of \"apps/dev\""), "{errors:?}");
    assert_eq!(repo.deployed(), ["apps/lib/web"]);
    assert_eq!(repo.push(&[&BASE, &DEV[..1], &[("apps/.fleetignore", "lib/*")]]), [""; 0]);
    assert_eq!(repo.deployed(), ["apps/dev"]);
}

#[test]
fn a_base_that_never_ran_or_came_with_its_user_is_not_kept() {
    let mut failing = Synced::new("['apps/*']");
    failing.push(&[&BASE]);
    failing.bundles.values_mut().for_each(|bundle| bundle.annotations_mut().clear());
    failing.is_applied = false;
    failing.sync(&[&BASE, &DEV]);

    let mut split = Synced::new("[apps]");
    split.push(&[&OTHER]);
    split.push(&[&BASE, &DEV]);
    assert_eq!([failing.names(), split.names()], ["r-apps-dev"; 2]);
}

#[test]
fn deleting_the_bundle_of_a_kept_base_removes_it() {
    let mut repo = Synced::new("['apps/*']");
    repo.push(&[&BASE]);
    repo.push(&[&BASE, &DEV]);
    assert!(repo.notes().ends_with("or delete the Bundle r-apps-lib"), "{}", repo.notes());
    let deployments = repo.deployments();
    repo.bundles.remove("r-apps-lib");

    let mut existing = repo.bundles.values().collect_vec();
    let blank = placeholders(&repo.repo, &repo.scanned, &existing, &deployments.iter().collect_vec());
    existing.extend(&blank);
    let changes = plan_sync(&repo.repo, "2", &repo.scanned, &[], &existing).changes;
    assert!(matches!(&changes[..], [BundleChange::Remove(it)] if it.name_any() == "r-apps-lib"), "{changes:?}");
}

#[test]
fn plain_manifests_that_are_deployed_stay_when_another_bundle_starts_to_use_them() {
    let (plain, user) = ([("base/x.yaml", "")], [("staging/kustomization.yaml", "resources: [../base/x.yaml]")]);
    let mut repo = Synced::new("['*']");
    repo.push(&[&plain]);
    assert_eq!((repo.push(&[&plain, &user]), repo.names()), (vec![], "r-base r-staging".into()));
}
