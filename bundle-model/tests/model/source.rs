use bundle_model::{
    api::{Bundle, BundleDeployment, GitRepo, GitRepoSpec, keys},
    chart::RemoteChart,
    content::Files,
    source::{
        BundleChange, Demands, FleetYaml, Node, Remote, ScannedBundle, Scope, SourceReader, SpecError, SyncPlan, Tree,
        frozen_tip, plan_sync, scan,
    },
};
use kube_core::ResourceExt;

use crate::support::{config_map, files, typed};

/// An empty file stands for a manifest, unless it is a fleet.yaml or .fleetignore.
pub struct Entries<'a>(pub &'a [(&'a str, &'a str)]);

impl SourceReader for Entries<'_> {
    fn read(&self, path: &str) -> Result<Vec<u8>, String> {
        let content = self.0.iter().find(|(name, _)| *name == path).unwrap().1;
        let is_manifest = content.is_empty() && !path.contains("fleet");
        Ok(if is_manifest { config_map("any").into() } else { content.into() })
    }

    /// The chart's one template is named after what was asked for.
    fn pull(&self, _: &str, chart: &RemoteChart) -> Result<Option<Files>, String> {
        Ok(Some(files(&[(&chart.to_string().replace("https://", "").replace("oci://", "").replace(' ', "+"), "")])))
    }

    fn stored(&self, _: &str) -> Option<String> {
        None
    }

    fn has(&self, content: &str) -> bool {
        self.0.contains(&(".stored", content))
    }
}

/// Content that starts with `-> ` makes a symlink.
pub fn tree_of(entries: &[(&str, &str)]) -> Tree {
    let node = |content: &str| match content.strip_prefix("-> ") {
        Some(target) => Node::Symlink { target: target.into() },
        None if content == "submodule" => Node::Submodule { cause: "no route".into() },
        None => Node::File { size: content.len() as u64 },
    };
    Tree(entries.iter().map(|(path, content)| ((*path).into(), node(content))).collect())
}

pub fn scanned(entries: &[(&str, &str)], spec: &str) -> (Vec<(ScannedBundle, Files)>, Vec<String>) {
    let tree = tree_of(entries);
    let (mut bundles, mut errors) = (Vec::new(), Vec::new());
    for found in scan(&tree, "c1", &Scope::new("repo", &typed::<GitRepoSpec>(spec)), &Entries(entries)) {
        match found {
            Ok((bundle, archive)) => bundles.push((bundle, Files::from_archive(&archive.unwrap()).unwrap())),
            Err(error) => errors.push(error.to_string()),
        }
    }
    (bundles, errors)
}

/// Each bundle as `name: file file`, and then the errors.
pub fn outline(entries: &[(&str, &str)], spec: &str) -> Vec<String> {
    let (bundles, errors) = scanned(entries, spec);
    let names = |files: &Files| files.iter().map(|(name, _)| name).collect::<Vec<_>>().join(" ");
    bundles.iter().map(|(bundle, files)| format!("{}: {}", bundle.name, names(files))).chain(errors).collect()
}

#[test]
fn a_folder_is_a_bundle_if_it_has_options_or_unclaimed_manifests() {
    let nested = [
        ("a/fleet.yaml", ""),
        ("a/x.yaml", ""),
        ("a/b/fleet.yml", ""),
        ("a/b/y.yaml", ""),
        (".github/ci.yml", ""),
        ("package.json", ""),
    ];
    assert_eq!(outline(&nested, "{}"), ["repo-a: x.yaml", "repo-a-b: y.yaml"]);
    assert_eq!(outline(&[("a/fleet.yaml", ""), ("deep/er/x.yml", "")], "{}"), ["repo: deep/er/x.yml", "repo-a: "]);
    assert_eq!(outline(&[("only.json", "")], "{}"), ["repo: only.json"]);
}

#[test]
fn stray_files_alone_are_no_bundle() {
    for stray in [
        ("renovate.json", r#"{"extends": ["config:base"]}"#),
        ("tsconfig.json", "{ // a comment\n"),
        ("mkdocs.yml", "site_name: shop"),
        ("ci/pipeline.yaml", "{kind: pipeline, steps: []}"),
        ("templates/build.yml", "image: ${{ parameters.image }}"),
        ("catalog-info.yaml", "{apiVersion: backstage.io/v1alpha1, kind: Component, metadata: {name: shop}}"),
        ("skaffold.yaml", "{apiVersion: skaffold/v4beta1, kind: Config, metadata: {name: shop}}"),
        ("lint.yaml", "{apiVersion: example.com/v1, kind: Settings}"),
        ("blank.yaml", "\n"),
    ] {
        let nested = format!("apps/a/{}", stray.0);
        for (tree, spec) in [([stray], "{}"), ([(&nested, stray.1)], "paths: ['apps/*']")] {
            let found = outline(&tree, spec);
            assert!(found.len() == 1 && found[0].starts_with("no resource found at path"), "{stray:?}: {found:?}");
        }
    }
    let ignored = outline(&[(".fleetignore", "examples/*"), ("examples/pod.yaml", "")], "{}");
    assert!(ignored[0].starts_with("no resource found"), "{ignored:?}");
    for file in
        [("kustomization.yaml", "resources: []"), ("broken.yaml", "apiVersion: ["), ("templates/a.yaml", "{{ . }}")]
    {
        assert_eq!(outline(&[file], "{}"), [format!("repo: {}", file.0)]);
    }
}

#[test]
fn a_misnamed_options_file_is_an_error_and_its_bundle_is_left_as_it_is() {
    let with = |name: &str, content, spec| {
        outline(&[(&format!("a/{name}"), content), ("a/x.yaml", ""), ("b/fleet.yaml", "")], spec)
    };
    for name in ["Fleet.yaml", "flet.yaml", "fleet.yam", "fleet.ymal", "fleet.json", ".fleet.yaml", "fleet"] {
        for spec in ["{}", "paths: ['*']", "bundles: [{base: a}, {base: b}]"] {
            let found = with(name, "namespace: shop", spec);
            let is_named = found.last().unwrap().starts_with(&format!("a/{name}: the file has a bundle's options"));
            assert!(is_named && found.len() == 2 && found[0] == "repo-b: ", "{spec}: {found:?}");
        }
    }
    assert_eq!(with("sleep.yaml", "", "paths: [a]"), ["repo-a: sleep.yaml x.yaml"]);
    assert_eq!(
        with("fleet2.yaml", "namespace: a", "bundles: [{base: a, options: fleet2.yaml}]"),
        ["repo-a-fleet2: x.yaml"]
    );
    let ignored = [(".fleetignore", "flet.yaml"), ("flet.yaml", "namespace: a"), ("x.yaml", "")];
    assert_eq!(outline(&ignored, "{}"), ["repo: x.yaml"]);
}

#[test]
fn paths_are_globs_of_folders_and_each_must_find_something() {
    let tree = [("apps/a/x.yaml", ""), ("apps/b/deep/x.yaml", ""), ("apps/docs/README", ""), ("apps/file.yaml", "")];
    assert_eq!(outline(&tree, "paths: ['/apps/*', ./apps/a/]"), ["repo-apps-a: x.yaml", "repo-apps-b: deep/x.yaml"]);
    assert_eq!(outline(&tree, "paths: ['**/[^b]']"), ["repo-apps-a: x.yaml"]);
    for path in ["apps/docs", "apps/file.yaml", "aps/*"] {
        let found = outline(&tree, &format!("paths: [apps/a, '{path}']"));
        assert!(found.len() == 2 && found[1].starts_with(&format!("no resource found at path {path:?}")), "{found:?}");
    }
}

#[test]
fn listed_bundles_are_named_after_their_options_file() {
    let tree = [("web/x.yaml", ""), ("web/prod.yaml", "namespace: prod"), ("web/nested/fleet.yaml", "")];
    assert_eq!(outline(&tree, "bundles: [{base: web, options: prod.yaml}]"), ["repo-web-prod: x.yaml"]);
}

#[test]
fn fleetignore_covers_base_names_below_its_own_folder() {
    let tree = [
        ("a/.fleetignore", "\u{feff}# note\r\n*.md\r\nskip/*\r\n"),
        ("a/README.md", ""),
        ("a/deep/skip/x.yaml", ""),
        ("a/skip", ""),
        ("b/README.md", ""),
        ("x.yaml", ""),
    ];
    assert_eq!(outline(&tree, "{}"), ["repo: a/skip b/README.md x.yaml"]);
}

#[test]
fn symlinks_are_followed_inside_the_repository_only() {
    let with = |link| {
        outline(&[("app/fleet.yaml", ""), ("app/link", link), ("lib/x.yaml", ""), ("lib/.up", "-> ..")], "paths: [app]")
    };
    assert_eq!(with("-> ../lib/x.yaml"), ["repo-app: link"]);
    assert_eq!(with("-> ../../etc/passwd"), ["app/link: the symlink leaves the repository"]);
    assert_eq!(with("-> /etc/passwd"), ["app/link: the symlink leaves the repository"]);
    assert_eq!(with("-> ../lib/.up/../x"), ["app/link: the symlink leaves the repository"]);
    assert_eq!(with("-> nowhere"), ["app/link: the symlink points at nothing"]);
    assert_eq!(with("-> link"), ["app/link: the symlinks form a loop"]);
    assert_eq!(with("-> ."), ["app/link: the symlinks form a loop"]);
    assert_eq!(with("-> ../lib"), ["repo-app: link/x.yaml"]);
    assert_eq!(with("submodule"), ["app/link: cannot fetch the submodule: no route"]);
}

#[test]
fn two_folders_cannot_share_a_name_and_an_lfs_pointer_is_not_a_manifest() {
    assert!(
        outline(&[("a/b/fleet.yaml", ""), ("a-b/fleet.yaml", "")], "{}")[1]
            .contains("both give the bundle name repo-a-b")
    );
    assert!(outline(&[("x.yaml", "version https://git-lfs.github.com/spec/v1")], "{}")[0].contains("LFS pointer"));
}

#[test]
fn fleet_yaml_faults_and_unknown_keys_have_a_line() {
    let parse = |text: &str| FleetYaml::parse("fleet.yaml", text.as_bytes()).map_err(|error| error.to_string());
    for (text, error) in [
        ("- a", "fleet.yaml:1: the file must be a mapping"),
        ("paused: 'no'", "fleet.yaml:1: paused must be true or false"),
        (
            "targets:\n- name: a\n- name: b\n  helm:\n    timeoutSeconds: soon",
            "fleet.yaml:5: targets[1].helm.timeoutSeconds must be a whole number",
        ),
        (
            "\ntargetCustomizationMode: Some",
            r#"fleet.yaml:2: targetCustomizationMode must be one of ["FirstMatch","AllMatches"]"#,
        ),
        ("a: 1\nname: Upper", "fleet.yaml:2: name must be at most 63 lower-case letters, digits, dashes and dots"),
    ] {
        assert_eq!(parse(text).unwrap_err(), error);
    }
    let (config, notes) = parse("LABELS: {tier: 1}\nkustomize:\nhelm:\n  values: {gone: null}\n  debug: true").unwrap();
    assert_eq!((config.labels["tier"].as_str(), config.options.helm.values.len()), ("1", 1));
    assert!(
        notes.len() == 1 && notes[0].to_string().starts_with("fleet.yaml:5: helm.debug is not a known key"),
        "{notes:?}"
    );
}

fn repo(spec: &str) -> GitRepo {
    typed(&format!("{{metadata: {{name: repo, namespace: fleet-local}}, spec: {spec}}}"))
}

#[test]
fn a_remote_is_checked_before_it_is_used() {
    let check = |spec| Remote::of(&repo(spec).spec, false).map(|remote| remote.host);
    assert_eq!(check("{repo: 'https://Git.example.com:8443/a.git'}"), Ok(Some("git.example.com:8443".into())));
    assert_eq!(check("{repo: 'https://me:token@example.com/a'}"), Ok(Some("example.com".into())));
    assert_eq!(check("{repo: 'file:///srv/a'}"), Err(SpecError::LocalPath));
    assert_eq!(check("{repo: 'ext::sh -c x'}"), Err(SpecError::UnsupportedUrl));
    assert!(matches!(check("{repo: 'git://example.com/a', branch: 'a:refs/heads/b'}"), Err(SpecError::BadName { .. })));
}

#[test]
fn an_agent_may_require_every_gitrepo_to_name_an_account() {
    let refusal = |requires_account, account: &str| {
        let repo = repo(&format!("{{repo: 'git://example.com/a', serviceAccount: '{account}'}}"));
        Demands { allow_local: false, requires_account }.accept(&repo).err()
    };
    assert_eq!(
        [refusal(true, ""), refusal(true, "team"), refusal(false, "")],
        [Some(SpecError::NoAccount), None, None]
    );
}

fn sync(
    repo: &GitRepo,
    commit: &str,
    tree: &[(&str, &str)],
    existing: &[Bundle],
) -> (Vec<(&'static str, Bundle)>, Vec<String>) {
    let (bundles, errors) = scanned(tree, "{}");
    let bundles: Vec<_> = bundles.into_iter().map(|(bundle, _)| bundle).collect();
    let errors: Vec<_> = errors.iter().map(bundle_model::cause::Cause::warning).collect();
    let plan = plan_sync(repo, commit, &bundles, &errors, &existing.iter().collect::<Vec<_>>());
    let changes = plan.changes.into_iter().map(|change| match change {
        BundleChange::Create(bundle) => ("create", bundle),
        BundleChange::Update(bundle) => ("update", bundle),
        BundleChange::Remove(bundle) => ("remove", bundle),
    });
    (changes.collect(), plan.errors.iter().map(ToString::to_string).collect())
}

#[test]
fn a_sync_writes_what_changed_and_removes_only_after_a_clean_scan() {
    let first = [("a/fleet.yaml", ""), ("b/fleet.yaml", "annotations: {old: x}"), ("c/fleet.yaml", "")];
    let existing: Vec<Bundle> = sync(&repo("{}"), "c1", &first, &[]).0.into_iter().map(|(_, bundle)| bundle).collect();
    let verbs = |spec, tree: &[(&str, &str)]| {
        let changes = sync(&repo(spec), "c2", tree, &existing).0;
        changes
            .iter()
            .map(|(verb, it)| {
                format!("{verb} {} {} {}", it.name_any(), it.annotations().len(), it.labels()[keys::COMMIT])
            })
            .collect::<Vec<_>>()
    };
    assert_eq!(verbs("{}", &first), [""; 0]);
    let second = [("0/fleet.yaml", ""), ("a/fleet.yaml", ""), ("b/fleet.yaml", "")];
    assert_eq!(verbs("{}", &second), ["update repo-b 0 c1", "create repo-0 0 c2", "remove repo-c 1 c2"]);
    assert_eq!(verbs("{}", &[("a/fleet.yaml", "[")]), [""; 0]);
    assert_eq!(verbs("{paused: true}", &first[..1]), ["update repo-a 0 c1"]);

    let mut other = repo("{}");
    other.metadata.name = Some("other".into());
    let (changes, errors) = sync(&other, "c1", &[("fleet.yaml", "name: repo-a")], &existing);
    assert!(changes.is_empty() && errors[0].ends_with("is taken by GitRepo repo"), "{errors:?}");
}

#[test]
fn several_changes_are_announced_once_and_removals_come_in_a_later_batch() {
    let (create, remove) = (|| BundleChange::Create(Bundle::default()), || BundleChange::Remove(Bundle::default()));
    for (changes, is_announced, needs_notice) in [
        (vec![create()], false, false),
        (vec![create(), remove()], false, true),
        (vec![create(), remove()], true, false),
    ] {
        let repo: GitRepo = typed(&format!("{{metadata: {{}}, spec: {{}}, status: {{partialSync: {is_announced}}}}}"));
        assert_eq!(SyncPlan { changes, ..SyncPlan::default() }.needs_notice(&repo), needs_notice);
    }
    assert_eq!(BundleChange::in_batches(vec![remove(), create()]), [[create()], [remove()]]);
}

#[test]
fn content_is_needed_while_anything_of_its_workspace_names_it() {
    let bundle: Bundle = typed("{metadata: {namespace: ours}, spec: {contentsId: a, valuesHash: b}}");
    let deployment: BundleDeployment = typed(&format!(
        "{{metadata: {{labels: {{{}: ours}}}}, spec: {{deploymentID: 'a:1', stagedDeploymentID: 'b:2'}}}}",
        keys::BUNDLE_NAMESPACE
    ));
    for (workspace, content, is_needed) in
        [("ours", "a", true), ("ours", "b", true), ("ours", "c", false), ("theirs", "a", false)]
    {
        let needs = [bundle.contents(), deployment.contents()].map(|it| it.contains(&(workspace, content)));
        assert_eq!(needs, [is_needed; 2], "{workspace}/{content}");
    }
}

#[test]
fn no_file_can_undo_the_gitrepos_namespace() {
    let options = "{namespace: mine, targetCustomizations: [{clusterSelector: {}, namespace: also-mine}]}";
    let spec = sync(&repo("{targetNamespace: tenant}"), "c1", &[("fleet.yaml", options)], &[]).0.remove(0).1.spec;
    assert_eq!([&spec.options.namespace, &spec.targets[0].options.namespace], ["tenant", "tenant"]);
    assert_eq!(spec.targets.iter().map(|target| &target.name).collect::<Vec<_>>(), ["target000", "default"]);
}

#[test]
fn a_label_that_something_else_adds_causes_no_write() {
    let tree = [("fleet.yaml", "labels: {ours: x}")];
    let mut bundle = sync(&repo("{}"), "c1", &tree, &[]).0.remove(0).1;
    bundle.labels_mut().insert("injected".into(), "x".into());
    assert_eq!(sync(&repo("{}"), "c1", &tree, &[bundle.clone()]).0, []);
    let updated = sync(&repo("{}"), "c2", &[("fleet.yaml", "")], &[bundle]).0.remove(0).1;
    assert!(updated.labels().contains_key("injected") && !updated.labels().contains_key("ours"));
}

#[test]
fn a_failed_fetch_does_not_unfreeze_a_repository_that_is_not_polled() {
    let status = "{pollingCommit: c1, polledGeneration: 3, conditions: [{type: GitPolling, status: 'False'}]}";
    let at = |generation| {
        typed::<GitRepo>(&format!(
            "{{metadata: {{generation: {generation}}}, spec: {{disablePolling: true}}, status: {status}}}"
        ))
    };
    assert_eq!([3, 4].map(|it| frozen_tip(&at(it)).map(|tip| tip.commit)), [Some("c1".into()), None]);
}

#[test]
fn a_near_miss_of_a_key_is_an_error() {
    for (text, hint) in [
        ("defaultNamespce: a", "the nearest is defaultNamespace"),
        ("default_namespace: a", "the nearest is defaultNamespace"),
        ("namespaces: a", "the nearest is namespace"),
        ("targetNamespace: a", "amespace"),
        ("hlem: {chart: a}", "the nearest is helm"),
        ("targetCustomisations: []", "the nearest is targetCustomizations"),
        ("targetCustomizations: [{clusterSelectr: {}}]", "the nearest is clusterSelector"),
        ("targetCustomizations: [{helm: {valeus: {a: 1}}}]", "the nearest is values"),
        ("helm: {valuesFrom: [{secretKeyRef: {nmae: a}}]}", "the nearest is name"),
        ("helm: {timeout: 5}", "the nearest is timeoutSeconds"),
        ("kustomize: {directory: a}", "the nearest is dir"),
        ("valuesFiles: []", "the nearest is helm.valuesFiles"),
        ("helm:\nreleaseName: a", "the nearest is helm.releaseName"),
        ("targets:\n- name: a\ndoNotDeploy: true", "the nearest is targets.doNotDeploy"),
        ("targets: [{clusterSelector: null, matchLabels: {a: b}}]", "the nearest is clusterSelector.matchLabels"),
        ("helm: {keepResources: true}", "keepResources belongs further out, so check its indentation"),
        ("targets: [{paused: true}]", "paused belongs further out, so check its indentation"),
        ("helm:\n  values:\n  replicas: 3", "values is empty, so check whether this belongs under it"),
        ("overrideTargets: [{clusterSelector: {env: dev}}]", "only matchLabels and matchExpressions"),
        ("name: a\n---\nnamespace: b", "remove the --- above them"),
    ] {
        let error = FleetYaml::parse("fleet.yaml", text.as_bytes()).map(drop).map_err(|error| error.to_string());
        assert!(error.as_ref().is_err_and(|error| error.contains(hint)), "{text}: {error:?}");
    }
}

#[test]
fn a_key_like_no_known_one_is_only_reported() {
    for text in [
        "imageScans: []",
        "allowedTargetNamespaceSelector: {}",
        "x-namespace: a",
        "kind: Bundle",
        "apiVersion: v1",
        "description: a",
        "common: &shared {a: 1}",
        "helm: {debug: true}",
    ] {
        let notes = FleetYaml::parse("fleet.yaml", text.as_bytes()).map(|(_, notes)| notes.len());
        assert!(matches!(notes, Ok(1)), "{text}: {notes:?}");
    }
}

#[test]
fn a_submodule_that_is_missing_never_passes_for_a_folder_without_bundles() {
    let tree = [("apps/a/fleet.yaml", ""), ("apps/vendor", "submodule"), ("other/x.yaml", "")];
    for paths in ["[.]", "['apps/*']", "['*/*/deep']"] {
        assert!(
            outline(&tree, &format!("paths: {paths}")).last().unwrap().contains("cannot fetch the submodule"),
            "{paths}"
        );
    }
    assert_eq!(outline(&tree, "paths: [apps/a, other]"), ["repo-apps-a: ", "repo-other: x.yaml"]);
}

#[test]
fn every_chart_that_some_cluster_may_use_is_pulled() {
    let pulled = |mode: &str| {
        let options = format!(
            "{{helm: {{repo: 'https://r', chart: a, version: '1'}}, targetCustomizationMode: {mode},
              targets: [{{helm: {{version: '2'}}}}, {{helm: {{chart: b}}}}, {{helm: {{chart: c}}, doNotDeploy: true}}]}}"
        );
        let files = scanned(&[("fleet.yaml", &options)], "{}").0.remove(0).1;
        let mut names: Vec<String> = files.iter().map(|(name, _)| name.rsplit('/').next().unwrap().into()).collect();
        names.sort();
        names
    };
    assert_eq!(pulled("FirstMatch"), ["r+a+1", "r+a+2", "r+b+1"]);
    assert_eq!(pulled("AllMatches"), ["r+a+1", "r+a+2", "r+b+1", "r+b+2"]);
}

#[test]
fn a_dependency_stays_in_the_repository_and_a_circle_ends() {
    let with = |repository: &str| {
        outline(&[("a/Chart.yaml", &format!("dependencies: [{{name: x, repository: '{repository}'}}]"))], "paths: [a]")
            .remove(0)
    };
    assert_eq!(with("file://../../etc"), "a/Chart.yaml: dependency \"x\": its folder is outside the repository");
    assert!(with("file://.").contains("in a circle") && with("@alias").contains("must be an https://"));
}

#[test]
fn a_mistyped_gate_is_an_error() {
    let error = FleetYaml::parse("fleet.yaml", b"rolloutStrategy:\n  maxUnavailible: 1").unwrap_err().to_string();
    assert!(error.starts_with("fleet.yaml:2") && error.ends_with("the nearest is maxUnavailable"), "{error}");
}

#[test]
fn a_nested_bundle_is_no_part_of_its_parent_unless_that_uses_its_files() {
    let nested = [("prod/fleet.yaml", "helm: {valuesFiles: [private.yaml]}"), ("prod/private.yaml", "a: b")];
    let base = [("prod/kustomization.yaml", "resources: [x.yaml]"), ("prod/x.yaml", "")];
    for (parent, files) in [
        (&[("own.yaml", "")][..], "own.yaml"),
        (&[("kustomization.yaml", "resources: [prod]")], "kustomization.yaml prod/kustomization.yaml prod/x.yaml"),
        (&[("fleet.yaml", "helm: {chart: web}"), ("web/Chart.yaml", "name: web")], "web/Chart.yaml"),
        (&[("Chart.yaml", "name: web")], "Chart.yaml prod/kustomization.yaml prod/private.yaml prod/x.yaml"),
    ] {
        assert_eq!(outline(&[parent, &nested, &base].concat(), "{}")[0], format!("repo: {files}"));
    }
}

#[test]
fn content_that_was_stored_with_its_nested_bundles_keeps_its_name_until_it_changes() {
    let entries = [("own.yaml", "kind: A"), ("prod/fleet.yaml", "paused: true")];
    let stored = bundle_model::blob::BlobKind::Content.name(&files(&entries).to_archive());
    for (nested, is_kept) in [("paused: true", true), ("paused: false", false)] {
        let entries = [("fleet.yaml", ""), entries[0], (entries[1].0, nested), (".stored", &stored)];
        let tree = Tree(entries.iter().map(|(path, _)| ((*path).into(), Node::File { size: 1 })).collect());
        let scope = Scope::new("repo", &GitRepoSpec::default());
        let (bundle, _) = scan(&tree, "c1", &scope, &Entries(&entries)).next().unwrap().unwrap();
        assert_eq!(bundle.contents_id == stored, is_kept);
    }
}

#[test]
fn a_commit_that_is_read_again_keeps_its_content_until_the_next_push_or_spec() {
    let content = |commit: &str, status: &str, is_stored: bool| {
        let repo: GitRepo = typed(&format!(
            "{{metadata: {{name: repo, generation: 2}}, spec: {{}}, status: {{commit: c1, {status}}}}}"
        ));
        let existing: Bundle = typed("{metadata: {name: repo}, spec: {contentsId: earlier}}");
        let bundles =
            scanned(&[("cm.yaml", &crate::support::config_map("a"))], "{}").0.into_iter().map(|(it, _)| it).collect();
        let mut scan = bundle_model::source::Scan {
            terms: bundle_model::digest::Digest::default(),
            snapshot: String::new(),
            rollback: None,
            commit: commit.into(),
            bundles,
            provenance: bundle_model::source::Provenance::default(),
            errors: vec![],
            skipped: vec![],
            has_transient_error: false,
        };
        scan.keep_synced_content(&repo, &[&existing], |_| is_stored);
        scan.bundles[0].contents_id == "earlier"
    };
    let synced = "polledGeneration: 2, gitJobStatus: Current";
    assert!(content("c1", synced, true));
    assert!(!content("c2", synced, true) && !content("c1", synced, false));
    assert!(
        !content("c1", &synced.replace('2', "1"), true) && !content("c1", &synced.replace("Current", "Failed"), true)
    );
}
