use bundle_model::{
    api::{Cluster, HelmOptions},
    values::{
        expand,
        template::{Evaluator, TemplateError},
    },
};
use proptest::{prelude::*, sample::select};
use serde_json::{Value, json};

use crate::support::{seeded, typed};

fn render(template: &str) -> Result<String, TemplateError> {
    let context = json!({"L": {"env": "prod", "a/b": "x", "n": "3"}, "V": {"list": [1, 2], "map": {"b": 2, "a": 1}, "off": false, "f": 1.5}});
    Evaluator::new(&context).render(template)
}

/// Each line is a template, a tab, and what Go 1.26 with Sprig 3.3 gives for it; `!` is an error.
#[test]
fn templates_give_what_go_and_sprig_give() {
    for (template, expected) in include_str!("templates.tsv").lines().map(|line| line.split_once('\t').unwrap()) {
        assert_eq!(render(template).unwrap_or("!".into()).replace('\n', "\\n"), expected, "{template}");
    }
}

#[test]
fn a_complaint_that_go_would_put_in_the_result_is_an_error() {
    for call in
        ["printf `%d` `a`", "printf `%s`", "printf `%s` 1 2", "printf `%[2]s` 1", "b64dec `!`", "regexMatch `(` ``"]
    {
        assert!(matches!(render(&format!("${{ {call} }}")), Err(TemplateError::Arguments(_))), "{call}");
    }
}

#[test]
fn nothing_impure_or_unbounded_runs() {
    for name in ["env", "expandenv", "getHostByName", "now", "randAlpha", "uuidv4"] {
        assert_eq!(render(&format!("${{ {name} }}")), Err(TemplateError::UnknownFunction(name.into())));
    }
    assert_eq!(render("${ indent 99999999999 `x` }"), Err(TemplateError::TooLarge));
    for greedy in [
        "${ range until 9999 }${ range until 9999 }${ end }${ end }",
        "${ $a := \"x\" }${ range until 99 }${ $a = print $a $a }${ end }",
        "${ $a := list }${ range until 9999 }${ $a = list $a }${ end }",
        "${ repeat 99999999999 \"x\" }",
        "${ until 99999999999 }",
        "${ seq 99999999999 }",
        "${ range 99999999999 }${ end }",
        "${ printf `%999999999d` 1 }",
        "${ printf `%999d` (until 99999) }",
        "${ printf (repeat 99999 `%[1]s`) (repeat 99999 `x`) }",
        "${ range until 999 }${ regexMatch `a` `a` }${ end }",
        &format!("${{ {} 1 }}", "(".repeat(100_000)),
        &"${ if 1 }".repeat(100_000),
        &format!("${{ if 0 }}{}${{ end }}", "${ else if 0 }".repeat(100_000)),
    ] {
        assert!(render(greedy).is_err(), "{greedy:.60}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, ..seeded() })]
    #[test]
    fn no_template_panics(words in prop::collection::vec(select(vec![
        "${", "${", "}", "}", "${-", "-}", " ", " ", "|", "(", ")", ".", ".L", ".V.list", "$", "$a", ":=", "\"é\"", "\"", "`", "é", "-1", "1", "9e99",
        "if", "else", "end", "range", "with", "printf", "\"%é\"", "\"%.3s\"", "trunc", "substr", "slice", "index", "div", "0", "indent", "/*", "*/",
        "'", "\\", "\"%[1]*.*é\"", "regexFind", "`\\é[[:\\Q{`", "snakecase", "semverCompare", "abbrev", "chunk", "splitn",
    ]), 0..16)) {
        let _ = render(&words.concat());
        let _ = render(&format!("${{ {} }}", words.join(" ")));
    }
}

fn expanded(options: &str) -> Result<Value, String> {
    let cluster: Cluster = typed(
        "{metadata: {name: edge, labels: {count: '3', x.cattle.io/hidden: a, management.cattle.io/shown: b},
          annotations: {sly: \"a\\nadmin: true\"}}, spec: {templateValues: {zones: [a, b]}}}",
    );
    let mut helm: HelmOptions = typed(options);
    expand(&mut helm, &cluster).map(|()| helm.values.into()).map_err(|error| error.to_string())
}

#[test]
fn a_value_takes_the_type_that_it_would_have_in_the_expanded_yaml() {
    let options = r#"
values:
  number: ${ .ClusterLabels.count }
  quoted: ${ .ClusterLabels.count | quote }
  text: "count: ${ .ClusterLabels.count }"
  list: ${ toJson .ClusterValues.zones }
  ${ .ClusterName }: key
  literal: ${`${X}`}
  labels: ${ keys .ClusterLabels | toJson }
  nested: [{by: global.fleet.clusterLabels.count, none: global.fleet.clusterLabels.absent}]
  replaced: {a: 1}
templateValues:
  replaced: "${ range .ClusterValues.zones }\n- ${ . }${ end }"
"#;
    let expected = json!({
        "number": 3, "quoted": "3", "text": "count: 3", "list": ["a", "b"], "edge": "key", "literal": "${X}",
        "labels": ["count", "management.cattle.io/shown"], "nested": [{"by": "3", "none": ""}], "replaced": ["a", "b"],
    });
    assert_eq!(expanded(options), Ok(expected));
    assert_eq!(
        expanded("{disablePreProcess: true, values: {a: '${X}', b: global.fleet.clusterLabels.count}}"),
        Ok(json!({"a": "${X}", "b": "3"}))
    );
}

#[test]
fn a_clusters_text_cannot_add_a_key() {
    assert!(
        expanded("values: {a: '${ .ClusterAnnotations.sly }'}")
            .unwrap_err()
            .starts_with("fleet.yaml: helm.values.a: what the template gives")
    );
}
