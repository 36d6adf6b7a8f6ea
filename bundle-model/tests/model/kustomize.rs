//! What a scan gathers for kustomize, and what a render lets it see.

use bundle_model::{
    api::Options,
    object::Lookup,
    render::{Build, Plan, Run, from_raw, tool_failure},
};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::{
    source::scanned,
    support::{config_map, files, served, yaml},
};

const CHART: (&str, &str) = ("charts/web/Chart.yaml", "name: web");
const FLUX: &str = "{apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, metadata: {name: a}, spec: {}}";

fn build_of(mut plan: Plan) -> Build {
    Build::new(plan.files, plan.kustomization.unwrap(), &mut plan.draft, false).unwrap()
}

fn first_run(named: &[(&str, &str)]) -> Result<Run, String> {
    let plan = Plan::of("app", "", files(named), &Options::default()).map_err(|error| error.to_string())?;
    build_of(plan).next_run().map_err(|error| error.to_string())
}

fn document(run: &Run, file: &str) -> Value {
    yaml(str::from_utf8(run.files.get(file).unwrap()).unwrap())
}

/// The plan of the repository's first bundle, for a cluster that matches no customization.
fn planned(entries: &[(&str, &str)]) -> Result<Plan, String> {
    let (bundle, content) = scanned(entries, "{}").0.remove(0);
    Plan::of("app", "", content, &bundle.config.options).map_err(|error| error.to_string())
}

/// The names of a bundle's plain objects, and then the folders that it builds.
fn parts(entries: &[(&str, &str)]) -> Result<String, String> {
    let plan = planned(entries)?;
    let listing = plan.kustomization.iter().flat_map(|it| plan.files.below(&it.folder));
    let listing = listing.map(|(_, bytes)| yaml(str::from_utf8(bytes).unwrap())).collect_vec();
    let folders = listing.iter().flat_map(|it| it.items("/resources")).map(|it| it.text("").trim_start_matches("../"));
    Ok(plan.draft.manifests.iter().map(|it| it.id.name.as_str()).chain(folders).join(" "))
}

#[test]
fn a_kustomization_may_use_only_the_bundles_files() {
    let check = |inner: &str| {
        let plugin = "{apiVersion: builtin, kind: PatchTransformer, path: 'http://127.0.0.1/p'}";
        let list = format!("{{kind: List, items: [{plugin}]}}");
        let plugins = [("plugin.yaml", plugin), ("base/list.yaml", &list)];
        first_run(&[[("kustomization.yaml", "resources: [base]"), ("base/kustomization.yml", inner)], plugins].concat())
    };
    for harmless in [
        "{resources: [..], commonAnnotations: {docs: 'https://127.0.0.1', path: 'https://127.0.0.1'}}",
        "configMapGenerator: [{literals: ['a=https://127.0.0.1'], options: {annotations: {env: 'https://127.0.0.1'}}}]",
        r#"patchesStrategicMerge: ['{kind: A, metadata: {name: a}, spec: {url: "https://127.0.0.1/../.."}}']"#,
        r#"patches: [{patch: '[{op: add, path: /a, value: "https://127.0.0.1"}]'}]"#,
        r#"transformers: ['{apiVersion: builtin, annotations: {path: "https://127.0.0.1/a/../b"}}']"#,
        "resources: [list.yaml]",
    ] {
        assert_eq!(check(harmless).err(), None, "{harmless}");
    }
    for (escaping, error) in [
        ("resources: [../../other]", "outside the repository"),
        ("Components: [/etc]", "outside the repository"),
        (r#"resources: ["x\n/../../../outside"]"#, "outside the repository"),
        ("re\u{17f}ources: [../../outside]", "outside the repository"),
        ("secretGenerator: [{envs: [/outside]}]", "outside the repository"),
        ("resources: [127.0.0.1/org/repo]", "does not exist"),
        ("bases: ['https://127.0.0.1/repo']", "a URL"),
        ("bases: ['git@127.0.0.1:org/repo']", "a URL"),
        ("patches: [{path: 'HTTP://127.0.0.1/p'}]", "a URL"),
        ("patchesStrategicMerge: ['http://127.0.0.1/p?a: b']", "a URL"),
        ("openapi: {path: 'http://127.0.0.1/p'}", "a URL"),
        ("configMapGenerator: [{files: ['k=http://127.0.0.1/p']}]", "a URL"),
        ("transformers: [../plugin.yaml]", "a URL"),
        ("validators: [list.yaml]", "a URL"),
        (r#"generators: ['{apiVersion: builtin, Envs: ["http://127.0.0.1"]}']"#, "a URL"),
    ] {
        let found = check(escaping).err().unwrap_or_default();
        assert!(found.contains(error), "{escaping}: {found}");
    }
}

#[test]
fn kustomize_sees_only_what_was_checked() {
    let merged = "{path: 'http://127.0.0.1/p', <<: {path: p.yaml}}";
    let kustomization = r#"transformers: ["apiVersion: builtin\n#/../../../outside", merged.yaml, plain.yaml]"#;
    let named = [("Kustomization", kustomization), ("merged.yaml", merged), ("plain.yaml", "a: yes"), ("p.yaml", "")];
    let run = first_run(&named).unwrap();
    let listed = document(&run, "Kustomization");
    let plugins = listed.items("/transformers").iter().map(|file| run.files.get(file.text("")).unwrap());
    assert_eq!(
        plugins.map(String::from_utf8_lossy).collect_vec(),
        ["apiVersion: builtin\n#/../../../outside", r#"{"path":"p.yaml"}"#, "a: yes"]
    );
}

#[test]
fn a_folder_of_plugins_is_checked_after_its_own_patches() {
    let with = |inner| {
        let named = [("kustomization.yaml", "generators: [plugins]"), ("plugins/kustomization.yaml", inner)];
        build_of(Plan::of("app", "", files(&named), &Options::default()).unwrap())
    };
    let mut build = with("namePrefix: a-");
    assert_ne!(build.next_run().unwrap().folder, "");
    assert!(build.take("{apiVersion: builtin, files: ['http://127.0.0.1/p']}".into()).unwrap().is_none());
    assert!(build.next_run().err().unwrap().to_string().contains("a URL"));
    assert!(with("generators: [.]").next_run().err().unwrap().to_string().contains("a circle"));
}

#[test]
fn no_field_of_a_chart_takes_helm_outside_the_render() {
    let forms = |fields: &str| {
        let plugin = format!("{{apiVersion: builtin, kind: HelmChartInflationGenerator, name: web, {fields}}}");
        [format!("helmCharts: [{{name: web, {fields}}}]"), json!({"generators": [plugin]}).to_string()]
    };
    for (fields, error) in [
        ("name: ../../web", "be a name and no path"),
        ("name: --post-renderer=x", "be a name and no path"),
        ("repo: 'https://127.0.0.1', version: 1/../../..", "be a version"),
        ("repo: 'https://127.0.0.1', version: 1.10", "version has the wrong type"),
        ("repo: 'https://127.0.0.1', version: 1.0.0", "was not downloaded"),
        ("repo: 'file:///outside', version: 1.0.0", "must be an https://"),
        ("name: absent", "has no repo, and is not in \"charts/absent\""),
        ("releaseName: --post-renderer=x", "not start with a dash"),
        ("apiVersions: [v1, --kubeconfig=x]", "not start with a dash"),
        ("nameTemplate: '{{ getHostByName `localhost` }}'", "not look up a host"),
        ("VALUESFILE: 'https://127.0.0.1/v'", "a URL"),
        ("valuesFile: /outside", "outside the repository"),
        ("additionalValuesFiles: ['https://127.0.0.1/v']", "a URL"),
        ("additionalValuesFiles: ['a,/outside']", "cannot have a comma"),
        ("additionalValuesFiles: [secret.yaml]", "encrypted with SOPS"),
    ] {
        for form in forms(fields) {
            let secret = "sops: {mac: 'ENC[AES256_GCM,data:bQ==,iv:aQ==,tag:dA==,type:str]', version: 3.9.0}";
            let named = [("kustomization.yaml", &*form), CHART, ("a,/outside", "{}"), ("secret.yaml", secret)];
            let found = first_run(&named).err().unwrap_or_default();
            assert!(found.contains(error), "{form}: {found}");
        }
    }
    let outside = "{helmGlobals: {chartHome: /outside}, helmCharts: [{name: web}]}";
    assert!(first_run(&[("kustomization.yaml", outside)]).err().unwrap().contains("outside the repository"));

    for dropped in [
        "{helmGlobals: {configHome: /dropped}, helmCharts: [{name: web, repo: 'https://127.0.0.1/dropped', debug: true}]}",
        "helmChartInflationGenerator: [{chartName: web, helmHome: /dropped, helmBin: dropped, extraArgs: [--dropped]}]",
        "generators: ['{kind: HelmChartInflationGenerator, name: web, ConfigHome: /dropped}']",
    ] {
        let schema = ("charts/web/values.schema.json", r#"{"$ref": "file:///dropped"}"#);
        let run = first_run(&[("kustomization.yaml", dropped), CHART, schema]).unwrap();
        let all = run.files.iter().map(|(_, bytes)| String::from_utf8_lossy(bytes)).join("");
        assert!(run.has_charts && !all.contains("dropped") && !all.contains("debug"), "{all}");
    }
    assert!(!first_run(&[("kustomization.yaml", "namespace: a"), CHART]).unwrap().has_charts);
}

#[test]
fn a_scan_pulls_each_chart_once_unless_it_is_vendored() {
    let base = "helmCharts:
      - {name: web, repo: 'https://r'}
      - {name: db, repo: 'https://r', version: 1.0.0, releaseName: a}
      - {name: db, repo: 'https://r', version: 1.0.0, releaseName: b}
      - {name: next, repo: 'https://r', devel: true}
      - {name: cache, repo: 'oci://r/charts/', version: 2.0.0}";
    let entries = [
        ("app/kustomization.yaml", "{resources: [../base], generators: [plugin.yaml]}"),
        ("app/plugin.yaml", "{kind: HelmChartInflationGenerator, name: queue, repo: 'https://r'}"),
        ("base/kustomization.yaml", base),
        ("base/charts/web/Chart.yaml", "dependencies: [{name: lib, repository: 'https://r'}]"),
    ];
    let (bundle, content) = scanned(&entries, "paths: [app]").0.remove(0);
    let pulled =
        content.iter().filter(|(name, _)| name.contains('+')).map(|(name, _)| name.rsplit('/').next().unwrap());
    assert_eq!(pulled.sorted().collect_vec(), ["cache+2.0.0", "r+db+1.0.0", "r+lib", "r+next+>0.0.0-0", "r+queue"]);
    assert!(content.contains(".repo/base/charts/web/Chart.yaml") && bundle.cache_key.is_some());

    let many = (0..65).map(|index| json!({"name": format!("c{index}"), "repo": "https://r"})).collect_vec();
    let errors = scanned(&[("kustomization.yaml", &json!({"helmCharts": many}).to_string())], "{}").1;
    assert!(errors[0].contains("more than 64 charts"), "{errors:?}");
}

#[test]
fn helms_error_under_kustomize_names_no_temporary_folder() {
    let stderr =
        "Error: accumulating resources: level=WARN\nError: no such dependency\n: unable to run: 'helm -f /t/123'";
    assert_eq!(tool_failure(stderr, "/w"), "no such dependency");
}

#[test]
fn a_root_kustomization_has_any_of_three_names_and_fluxs_kind_is_a_manifest() {
    for name in ["kustomization.yaml", "kustomization.yml", "Kustomization"] {
        assert_eq!(planned(&[(name, "namespace: a")]).unwrap().kustomization.unwrap().folder, "", "{name}");
    }
    let after_another = format!("{}---\n{FLUX}", config_map("first"));
    assert_eq!(parts(&[("kustomization.yaml", FLUX)]).unwrap(), "a");
    assert_eq!(parts(&[("deep/kustomization.yml", &after_another)]).unwrap(), "first a");
    let ignored = [(".fleetignore", "Kustomization"), ("Kustomization", "namespace: a"), ("x.yaml", "")];
    assert_eq!(parts(&ignored).unwrap(), "any");
}

#[test]
fn a_folder_without_a_kustomization_is_its_plain_manifests_and_the_topmost_ones_below() {
    let entries = [
        ("x.yaml", ""),
        ("shared-patch.yaml", &*config_map("patch")),
        ("a/kustomization.yaml", "{resources: [../lib], patches: [{path: ../shared-patch.yaml}]}"),
        ("a/unlisted.yaml", &config_map("unlisted")),
        ("a/inner/kustomization.yaml", "{}"),
        ("deep/b/Kustomization", "{}"),
        ("lib/kustomization.yaml", "{}"),
        ("part/kustomization.yaml", "kind: Component"),
        ("nested/fleet.yaml", ""),
        ("nested/c/kustomization.yaml", "{}"),
    ];
    assert_eq!(parts(&entries).unwrap(), "any a deep/b");
    assert_eq!(parts(&[&entries[..], &[("fleet.yaml", "defaultNamespace: a")]].concat()).unwrap(), "any a deep/b");
}

#[test]
fn kustomizations_that_are_alternatives_need_a_choice() {
    let base = ("base/kustomization.yaml", "{}");
    let overlay = ("overlays/dev/kustomization.yaml", "resources: [../../base]");
    let chosen = ("fleet.yaml", "targetCustomizations: [{clusterName: a, kustomize: {dir: dev}}]");
    let cases: [(&[(&str, &str)], &str); 5] = [
        (&[base, overlay], "overlays/dev;"),
        (&[base, overlay, ("x.yaml", "")], "overlays/dev;"),
        (&[overlay], "overlays/dev;"),
        (&[("web/overlays/a/Kustomization", "{}"), ("x.yaml", "")], "web/overlays/a;"),
        (&[chosen, ("dev/kustomization.yaml", "{}"), ("prod/kustomization.yaml", "{}")], "dev, prod;"),
    ];
    for (entries, named) in cases {
        let error = parts(entries).unwrap_err();
        assert!(error.starts_with(&format!("nothing says which kustomization to deploy of {named}")), "{error}");
    }
    assert_eq!(parts(&[("x.yaml", ""), ("overlays/dev/kustomization.yaml", "{}")]).unwrap(), "any");
    // As in Fleet, a cluster that matches no customization gets what is outside `overlays/`.
    let chosen = chosen.1.replace("dev", "overlays/dev");
    assert_eq!(parts(&[("fleet.yaml", &chosen), base, overlay]).unwrap(), "base");
    let misnamed = parts(&[("x.yaml", ""), ("a/prod.yaml", "{apiVersion: kustomize.config.k8s.io/v1beta1}")]);
    assert!(misnamed.unwrap_err().starts_with("a/prod.yaml:1: this is a kustomization, not a manifest"));
}

#[test]
fn a_charts_object_with_generate_name_does_not_go_through_kustomize() {
    let plan = Plan::of("app", "", files(&[("kustomization.yaml", "namePrefix: a-")]), &Options::default()).unwrap();
    let unnamed = "{apiVersion: v1, kind: ConfigMap, metadata: {generateName: x-}}";
    let mut earlier = from_raw(&files(&[("a.yaml", unnamed), ("b.yaml", &config_map("named"))])).unwrap();
    Build::new(plan.files, plan.kustomization.unwrap(), &mut earlier, true).unwrap();
    let left = earlier.finish("app", &Options::default(), &served()).unwrap().manifests;
    assert_eq!(left.iter().map(|it| it.body.text("/metadata/generateName")).collect_vec(), ["x-"]);
}
