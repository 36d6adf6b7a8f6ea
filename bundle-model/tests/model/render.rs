use bundle_model::render::{Plan, from_helm, tool_failure};
use serde_json::json;

use crate::support::{config_map, files, manifest, render, typed};

fn names(named: &[(&str, &str)], options: &str) -> Result<Vec<String>, String> {
    let rendered = render(named, &typed(options)).map_err(|error| error.to_string())?;
    Ok(rendered.manifests.iter().map(|manifest| manifest.id.to_string()).chain(rendered.notes).collect())
}

#[test]
fn a_raw_bundle_leaves_out_overlays_nested_bundles_charts_and_other_yaml() {
    let other = config_map("other");
    let found = names(
        &[
            ("deep/a.yml", &config_map("a")),
            ("a.txt", &other),
            ("overlays/dev/a.yaml", &other),
            ("nested/fleet.yaml", ""),
            ("nested/deep/a.yaml", &other),
            ("chart/Chart.yaml", ""),
            ("chart/templates/a.yaml", "{{ no yaml"),
            ("values.yaml", "replicas: 3"),
        ],
        "{}",
    );
    assert_eq!(found.unwrap(), ["ConfigMap default/a", "not deployed, having no apiVersion or kind: values.yaml"]);
}

#[test]
fn a_faulty_manifest_names_its_file_and_line() {
    let namespace = "{apiVersion: v1, kind: Namespace, metadata: {name: x}}";
    let different = config_map("a").replace("}}", "}, data: {k: v}}");
    for (text, options, error) in [
        (format!("{}---\nreplicas: 3", config_map("a")), "{}", "m.yaml:3: kind is missing"),
        (config_map("'../x'"), "{}", "m.yaml:1: metadata.name \"../x\" is not valid"),
        (config_map("a, namespace: 'a/b'"), "{}", "m.yaml:1: metadata.namespace \"a/b\" is not valid"),
        (config_map("a").replace("v1", "'v1/../x'"), "{}", "m.yaml:1: apiVersion \"v1/../x\" is not valid"),
        (
            config_map("a, labels: {version: 1.0}"),
            "{}",
            "m.yaml:1: the value of metadata.labels.version must be a string",
        ),
        ("{kind: List, items: [1]}".into(), "{}", "m.yaml:1, item 0: the document is not a mapping"),
        (namespace.into(), "namespace: only", "m.yaml:1: Namespace x is cluster-scoped"),
        (
            format!("{}---\n{different}", config_map("a")),
            "{}",
            "ConfigMap default/a is defined twice, differently: in m.yaml:1 and in m.yaml:3",
        ),
    ] {
        let found = names(&[("m.yaml", &text)], options).unwrap_err();
        assert!(found.starts_with(error), "{found}");
    }
}

#[test]
fn an_exported_object_loses_what_only_the_server_may_set() {
    let exported = manifest(
        "{apiVersion: v1, kind: Secret, metadata: {name: s, uid: u, resourceVersion: '3', annotations: {deployment.kubernetes.io/revision: '1'}}, status: {}, data: {a: YQ==}, stringData: {a: b}}",
    );
    assert_eq!(
        exported.body,
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s", "annotations": {}}, "data": {"a": "Yg=="}})
    );
}

#[test]
fn a_release_name_cannot_pass_for_a_flag() {
    assert!(Plan::of("app", "", files(&[]), &typed("helm: {releaseName: --post-renderer=x}")).is_err());
}

#[test]
fn only_a_charts_crds_folder_holds_shared_definitions() {
    let sources = ["c/crds/a.yaml", "c/charts/sub/crds/a.yaml", "c/templates/crds/a.yaml", "crds/templates/a.yaml"];
    let output = sources.map(|source| format!("---\n# Source: {source}\n{}", config_map("a"))).concat();
    let shared: Vec<bool> = from_helm(&output).unwrap().manifests.iter().map(|manifest| manifest.chart_crd).collect();
    assert_eq!(shared, [true, true, false, false]);
}

#[test]
fn a_renderers_error_loses_its_folder_and_any_dump_of_the_input() {
    let stderr = "level=WARN msg=x\nError: cannot use /w/b/s.yaml: map[string]interface {}{\"password\":\"hunter2\"}";
    assert_eq!(tool_failure(stderr, "/w/b"), "cannot use s.yaml");
}

#[test]
fn a_misnamed_file_does_not_turn_into_a_deletion() {
    assert_eq!(names(&[("A.YAML", &config_map("a"))], "{}").unwrap(), ["ConfigMap default/a"]);
    for file in ["kustomisation.yaml", "Fleet.yaml", "chart.yml"] {
        assert!(names(&[(file, "a: b")], "{}").unwrap_err().contains("name it"), "{file}");
    }
    assert!(names(&[("chart.yaml", &config_map("a"))], "{}").is_ok());
}

#[test]
fn a_raw_file_in_templates_goes_to_helm_only_if_its_text_has_an_action() {
    // In UTF-16, the bytes of U+7B7B are those of two braces.
    for (value, is_template) in [("'{{ .Values.name }}'", true), ("a # \u{7b7b}\n", false)] {
        let text = format!("\u{feff}apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {value}");
        let mut named = files(&[]);
        named.insert("templates/a.yaml".into(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()).unwrap();
        assert_eq!(Plan::of("app", "", named, &typed("{}")).unwrap().chart.is_some(), is_template, "{value}");
    }
}

#[test]
fn overlays_add_replace_and_patch_in_order() {
    let widget = "{apiVersion: example.com/v1, kind: W, metadata: {name: w}, spec: {env: [{name: a}], gone: 1}}";
    let named = files(&[
        ("a.yaml", &config_map("replaced")),
        ("deep/w.yaml", widget),
        ("overlays/one/a.yaml", &format!("{}---\n{}", config_map("a"), config_map("b"))),
        ("overlays/one/deep/w_patch.yaml", "spec: {env: [{name: b}], gone: null}"),
        ("overlays/two/a_patch.yaml", "{metadata: {name: b}, data: {k: v}}"),
        ("overlays/two/deep/w_patch.yaml", "[{op: add, path: /spec/env/-, value: {name: c}}]"),
        ("overlays/lost/b_patch.yaml", "{}"),
    ]);
    let plan = |overlays| Plan::of("app", "", named.clone(), &typed(&format!("yaml: {{overlays: {overlays}}}")));
    let draft = plan("[one, two, typo]").unwrap().draft;
    let shown: Vec<_> = draft.manifests.iter().map(|m| json!([m.id.name, m.body["data"], m.body["spec"]])).collect();
    assert_eq!(
        json!(shown),
        json!([["a", null, null], ["b", {"k": "v"}, null], ["w", null, {"env": [{"name": "b"}, {"name": "c"}]}]])
    );
    assert_eq!(
        draft.notes.iter().map(ToString::to_string).collect::<Vec<_>>(),
        ["yaml.overlays: there is no folder overlays/typo"]
    );
    assert_eq!(
        plan("[lost]").err().unwrap().to_string(),
        "overlays/lost/b_patch.yaml: failed to find base file b.yaml to patch"
    );
}

#[test]
fn a_patch_cannot_take_unbounded_memory_stack_or_time() {
    let nest = format!("{}{{}}{}", "{a: ".repeat(60), "}".repeat(60));
    let inside = format!("/x{}/a", "/a".repeat(60));
    let doubling: Vec<String> = (0..18).map(|n| format!("[{{op: copy, from: '', path: /copy-{n}}}]")).collect();
    let after_nests = |step: String| format!("{{x: {nest}, z: {nest}}}\n---\n[{{path: {inside}, {step}}}]");
    for (patch, problem) in [
        (doubling.join("\n---\n"), "copy operations add more than 16 MiB"),
        (after_nests(format!("op: add, value: {nest}")), "more than 110 levels"),
        (after_nests("op: copy, from: /z".into()), "more than 110 levels"),
        (after_nests("op: move, from: /z".into()), "more than 110 levels"),
        ("data: {k: v}\n---\n".repeat(1001), "at most 1000 patches"),
        (format!("env: [{}]", "{name: a},".repeat(2001)), "env has more than 2000 items"),
    ] {
        let named = files(&[("a.yaml", &config_map("a")), ("overlays/one/a_patch.yaml", &patch)]);
        let error = Plan::of("app", "", named, &typed("yaml: {overlays: [one]}")).err().unwrap().to_string();
        assert!(error.starts_with("overlays/one/a_patch.yaml: line ") && error.contains(problem), "{error}");
    }
}

#[test]
fn a_manifest_whose_extension_is_mistyped_is_an_error_and_one_set_aside_is_not() {
    let is_refused = |name| render(&[("a.yaml", &config_map("a")), (name, &config_map("b"))], &typed("{}")).is_err();
    assert_eq!(["b.yam", "b.ymal", "b.jsn"].map(is_refused), [true; 3]);
    assert_eq!(["b.yaml.off", "b.yaml~", "b.txt", "b"].map(is_refused), [false; 4]);
}
