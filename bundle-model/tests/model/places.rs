//! Errors carry their file, line and field, and the text of a renderer is parsed once.

use bundle_model::{
    cause::{Cause, Place, Reason},
    render::{Plan, ToolFault, failure_place},
    source::FleetYaml,
};

use crate::support::{files, id, render, typed};

#[test]
fn an_origin_is_decoded_and_shown_as_it_was() {
    for (origin, file, line) in [
        ("a.yaml:3", "a.yaml", 3),
        ("templates/a.yaml", "templates/a.yaml", 0),
        ("a:b.yaml:3, item 0, item 2", "a:b.yaml", 3),
        ("a:b.yaml", "a:b.yaml", 0),
    ] {
        let place = Place::of_origin(origin);
        assert_eq!((place.file.as_str(), place.line, place.to_string().as_str()), (file, line, origin));
        let cause = Cause::new(Reason::Refused, "no").about(&id("a")).at(origin);
        assert_eq!(cause.to_string(), format!("ConfigMap default/a ({origin}): no"));
    }
}

#[test]
fn a_render_error_has_its_place_apart_from_its_message() {
    let name = "my app: (1).yaml";
    let error = render(&[(name, "\n{apiVersion: v1, kind: Nope, metadata: {name: a}}")], &typed("{}")).unwrap_err();
    let Cause { reason, place, message, .. } = error.cause();
    assert_eq!((reason, place), (Reason::KindNotServed, Some(Place::new(name, 2).into())));
    assert_eq!(error.to_string(), format!("{name}:2: {message}"));

    let error = Plan::of("app", "c", files(&[]), &typed("kustomize: {dir: nowhere}")).err().unwrap();
    assert_eq!(error.cause().place, Some(Place::option("kustomize.dir").into()));
    assert!(error.to_string().starts_with("kustomize.dir is"), "{error}");
}

#[test]
fn a_renderers_error_is_placed_only_in_a_file_that_exists() {
    let content = files(&[("Chart.yaml", "{name: web}"), ("templates/a.yaml", ""), ("values.yaml", "")]);
    let plan = Plan::of("app", "c", content, &typed("{}")).unwrap();
    for (error, expected) in [
        ("execution error at (web/templates/a.yaml:6:5): hunter2", Some("templates/a.yaml:6")),
        ("YAML parse error on web/templates/a.yaml: yaml: line 4: no", Some("templates/a.yaml:4")),
        ("cannot load values.yaml: no", Some("values.yaml")),
        ("web/templates/a.yaml:4111111111111111", Some("templates/a.yaml")),
        ("web/hunter2/../templates/a.yaml:1", Some("templates/a.yaml:1")),
        ("web/templates/hunter2.yaml:1", None),
    ] {
        assert_eq!(failure_place(error, &plan).map(|place| place.to_string()).as_deref(), expected, "{error}");
    }
}

#[test]
fn helms_failures_are_told_apart() {
    let missing = |group| format!("unable to build kubernetes objects: no matches for kind in version \"{group}/v1\"");
    assert_eq!(ToolFault::of(&missing("argoproj.io")), ToolFault::MissingKind { is_argo: true });
    assert_eq!(ToolFault::of(&missing("example.com")), ToolFault::MissingKind { is_argo: false });
    assert_eq!(ToolFault::of("parse error at (web/templates/a.yaml:1)"), ToolFault::Syntax);
    assert_eq!(ToolFault::of("execution error"), ToolFault::Other);
}

#[test]
fn a_file_name_that_looks_like_an_item_stays_whole() {
    let place = Place::of_origin("list, item one.yaml:3, item 0");
    assert_eq!((place.file.as_str(), place.line), ("list, item one.yaml", 3));
}

#[test]
fn only_a_document_that_is_no_object_gets_the_hint_on_what_an_object_needs() {
    let hint = |text: &str| render(&[("a.yaml", text)], &typed("{}")).unwrap_err().hint();
    assert!(hint("{apiVersion: v1, kind: ConfigMap}").starts_with("every document needs"));
    for (kind, rest) in [("ConfigMap", "data: {v: 1}"), ("ConfigMap", "data: []"), ("Secret", "data: {v: '!'}")] {
        assert_eq!(hint(&format!("{{apiVersion: v1, kind: {kind}, metadata: {{name: a}}, {rest}}}")), "", "{rest}");
    }
}

#[test]
fn a_dependency_that_names_nothing_is_an_error_at_its_line() {
    for entry in ["{}", "{name: ''}", "{selector: null}", "{acceptedStates: [Ready]}"] {
        let text = format!("dependsOn:\n  - name: a\n  - selector: {{}}\n  - {entry}");
        let error = FleetYaml::parse("fleet.yaml", text.as_bytes()).unwrap_err();
        assert_eq!(error.to_string(), "fleet.yaml:4: dependsOn[2] needs a name or a selector");
    }
}
