use bundle_model::{
    api::{HealthCheck, Options, keys},
    object::{Lookup, ObjectId, set},
    readiness::{
        Health::{self, Failed, Ready},
        validate_checks,
    },
    source::FleetYaml,
};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::waits;
use crate::support::{config_map, id, render, seeded, typed, yaml};

const NOT_YET: &str = "Its health check does not say that it is ready";
const TOO_COSTLY: &str = "Its health check cannot be evaluated: current: it exceeds the limit on its cost";

fn widget() -> ObjectId {
    ObjectId::new("example.com", "Widget", "default", "a")
}

fn carrying(check: &Value, mut object: Value) -> Value {
    set(&mut object, &["metadata", "annotations", keys::HEALTH_CHECK], check.to_string());
    object
}

fn verdict(check: &Value, object: &str) -> Health {
    Health::of(&widget(), &carrying(check, yaml(&format!("{{{object}}}"))))
}

fn current(expression: &str, object: &Value) -> Health {
    Health::of(&widget(), &carrying(&json!({"current": expression}), object.clone()))
}

fn fault(expression: &str) -> String {
    let check = HealthCheck { api_version: "v1".into(), current: expression.into(), ..HealthCheck::default() };
    validate_checks(&[check]).map_or_else(|error| error.to_string(), |()| String::new())
}

#[test]
fn the_first_true_expression_decides() {
    let check = json!({"inProgress": "status.busy", "failed": "status.broken", "current": "status.done"});
    for (object, expected) in [
        ("status: {busy: true, broken: true, done: true}", waits("Its health check says that it is in progress")),
        (
            "status: {busy: false, broken: true, done: true, message: no disk}",
            Failed("Its health check says that it has failed: no disk".into()),
        ),
        ("status: {busy: false, broken: false, done: false}", waits(NOT_YET)),
        ("status: {done: true, phase: Failed, conditions: [{type: Ready, status: 'False'}]}", Ready),
        (
            "metadata: {generation: 2}, status: {observedGeneration: 1, done: true}",
            waits("Widget generation is 2, but latest observed generation is 1"),
        ),
        ("metadata: {deletionTimestamp: now}, status: {done: true}", Health::Removing),
    ] {
        assert_eq!(verdict(&check, object), expected, "{object}");
    }
    let deployment = ObjectId::new("apps", "Deployment", "default", "a");
    assert_eq!(Health::of(&deployment, &carrying(&json!({"current": "true"}), json!({}))), Ready);
}

#[test]
fn an_absent_field_is_named_and_only_current_waits_for_it() {
    let check = json!({"inProgress": "status.busy", "failed": "status.error != ''", "current": "status.done"});
    assert_eq!(verdict(&check, "status: {done: true}"), Ready);
    assert_eq!(verdict(&check, "status: {}"), waits("Its health check waits for the field done"));
    let check = json!({"inProgress": "status.seen != metadata.generation", "current": "true"});
    assert_eq!(verdict(&check, "metadata: {generation: 1}"), waits("Its health check waits for the field status"));
}

#[test]
fn all_of_an_empty_filter_says_neither_failed_nor_ready() {
    let all = |status| format!("status.conditions.filter(e, e.type == 'Up').all(e, e.status == '{status}')");
    let check = json!({"failed": all("False"), "current": all("True")});
    let with =
        |kind, status| verdict(&check, &format!("status: {{conditions: [{{type: {kind}, status: '{status}'}}]}}"));
    assert_eq!(with("Up", "True"), Ready);
    assert!(matches!(with("Up", "False"), Failed(_)));
    let expected = "Its health check waits for an item for all() to test, since filter() or map() gave none";
    assert_eq!(with("Other", "True"), waits(expected));
}

#[test]
fn expressions_mean_what_they_do_in_flux() {
    let object = yaml(
        "{kind: Widget, type: opaque, metadata: {generation: 2, labels: {b: '2', a: '1', c: '3'}},
          spec: {size: 3, share: 0.5, none: null, empty: [], zones: [x, z], since: '2024-01-01T01:00:00+01:00'}}",
    );
    for expression in [
        "kind == 'Widget' && type == 'opaque' && metadata.labels['a'] == '1' && 'b' in metadata.labels",
        "spec.size + 1 == 4 && spec.size > 2.5 && spec.share * 2.0 == 1.0 && spec.size - 4 < 0 && spec.none == null",
        "has(spec) && has(spec.size) && !has(status) && !has(status.a.b) && !has(spec.none.a) && !has(spec.?a.b)",
        "status.?conditions.orValue([]).size() == 0 && spec.?size.value() == 3 && !metadata.labels[?'d'].hasValue()",
        "optional.of(1).hasValue() && type(spec.size) == int && dyn(1) == 1 && int('3') == spec.size",
        "status.absent || spec.size == 3",
        "spec.zones.exists(spec, spec == 'z') && spec.zones.exists_one(z, z == 'x') && spec.empty.all(z, false)",
        "spec.zones.map(z, z + '1') == ['x1', 'z1'] && size(spec.zones.filter(z, z != 'x')) == 1",
        "metadata.labels.map(key, key) == ['a', 'b', 'c']",
        "kind.matches('^W\\\\w+$') && !matches(kind, 'x') && kind.lowerAscii().startsWith('wid')",
        "spec.zones.join('-').replace('-', '+').split('+') == spec.zones && sets.contains(spec.zones, ['z'])",
        "timestamp('2024-01-01T01:30:00Z') - timestamp(spec.since) == duration('1h30m')",
        "(spec.size > 5 ? 'large' : {'a': 'small'}.a) == 'small' // has(status)",
    ] {
        assert_eq!((fault(expression), current(expression, &object)), (String::new(), Ready), "{expression}");
    }
}

#[test]
fn an_expression_that_fails_says_so_and_quotes_no_value() {
    let object = json!({"spec": {"word": "s3cret", "size": 0}});
    let broken = |why: &str| Failed(format!("Its health check cannot be evaluated: current: {why}"));
    for (expression, expected) in [
        ("spec.word", broken("its result is not true or false")),
        ("spec.word > 1", broken("found no matching overload for '_>_' applied to '(string, int)'")),
        ("spec.word - 1 == 0", broken("an operator cannot take those values")),
        ("int(spec.word) == 1", broken("int cannot take that value")),
        ("1 / spec.size == 1", broken("it divides by zero")),
        ("''.matches(spec.word + '(')", broken("matches cannot take that value")),
        ("spec[spec.word]", waits("Its health check waits for a key of a map")),
        ("f(1)", broken("there is no function f")),
    ] {
        assert_eq!(current(expression, &object), expected, "{expression}");
    }
}

#[test]
fn a_sensitive_render_is_judged_by_the_whole_object_and_shown_none_of_it() {
    let check = json!({"failed": "status.conditions[0].message.contains('s3')", "current": "true"});
    let object = carrying(&check, json!({"status": {"conditions": [{"status": "False", "message": "s3cret"}]}}));
    assert_eq!(Health::without_quotes(&widget(), &object), Failed("Its health check says that it has failed".into()));
}

#[test]
fn work_and_memory_are_bounded() {
    let object = json!({"spec": {"list": vec![1; 1000], "text": "a".repeat(100_000)}});
    assert_eq!(current("spec.list.all(a, a == 1) && spec.text.contains('aa')", &object), Ready);
    let ten = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]";
    for expression in [
        "spec.list.all(a, spec.list.all(b, spec.list.all(c, true))) || true".into(),
        format!("{}true{}", format!("{ten}.all(a, ").repeat(9), ")".repeat(9)),
        format!("['aaaaaaaa']{}.size() > 0", ".map(a, a + a + a + a + a + a + a + a)".repeat(12)),
        format!("[1]{}.size() > 0", ".map(a, [a, a, a, a, a, a, a, a])".repeat(12)),
        format!("{}'\"'{} == ''", "strings.quote(".repeat(29), ")".repeat(29)),
        "spec.list.map(a, spec.text).size() > 0".into(),
        "spec.text.replace('a', spec.text) == ''".into(),
        "spec.text.indexOf(spec.text.substring(50000) + 'b') > 0".into(),
        "spec.text.matches('(a?){100}b')".into(),
        "sets.intersects(spec.list, spec.list)".into(),
    ] {
        assert_eq!(current(&expression, &object), Failed(TOO_COSTLY.into()), "{expression}");
    }
}

#[test]
fn the_deepest_expressions_fit_in_a_quarter_of_a_threads_stack() {
    let shapes = [
        ("(", ")"),
        ("[", "]"),
        ("{1: ", "}"),
        ("!(", ")"),
        ("dyn(", ")"),
        ("[1].all(a, ", ")"),
        ("[1].map(a, ", ")"),
        ("true ? 1 : ", ""),
        ("false ? 1 : ", ""),
        ("", ".a"),
        ("", ".?a"),
        ("", "[0]"),
        ("", " + 1"),
        ("", ".trim()"),
        ("", ".map(a, [[[[[[[[a]]]]]]]])"),
        ("", ".filter(a, true)"),
    ];
    let judge_all = move || {
        let object = json!({"spec": (0..120).fold(json!(1), |inner, _| json!([inner]))});
        for (before, after) in shapes {
            let nested = |depth| format!("{}spec{}", before.repeat(depth), after.repeat(depth));
            for depth in (1..40).chain([60, 84, 126, 254, 2000]) {
                assert_ne!(current(&nested(depth), &object), Health::Unjudged);
            }
            assert!(fault(&nested(300)).contains("does not compile"), "{before}{after}");
        }
    };
    std::thread::Builder::new().stack_size(512 << 10).spawn(judge_all).unwrap().join().unwrap();
}

#[test]
fn what_does_not_compile_is_refused_with_its_cause() {
    for (expression, cause) in [
        ("status.a ==\n  && b", "at 2:3 of the expression: "),
        ("'é' == é", "at 1:8 of the expression: unexpected character"),
        ("status.a.lenght() > 0", "there is no function lenght"),
        ("'%.999999999f'.format([1.0]) == ''", "there is no function format"),
        ("kind.matches('(')", "a pattern of matches is not valid"),
        ("Widget{a: 1} == 1", "it builds a message"),
        (&format!("'{}' == ''", "a".repeat(4096)), "it is longer than 4096 bytes"),
        (&format!("[{}] == []", "1,".repeat(300)), "it has more than 512 tokens"),
        (&format!("{}true{}", "[".repeat(40), "]".repeat(40)), "it nests more than 32 levels deep"),
        (&format!("spec{}", ".a".repeat(40)), "it nests more than 32 levels deep"),
    ] {
        let fault = fault(expression);
        assert!(fault.starts_with(&format!("healthChecks[0].current does not compile: {cause}")), "{fault}");
    }
}

#[test]
fn a_fault_in_a_check_has_its_line_in_fleet_yaml() {
    let good = "  - {apiVersion: a.io/v1, kind: A, current: true}\n";
    for (text, expected) in [
        (
            format!("healthChecks:\n{good}  - apiVersion: v1\n    current: true\n    failed: a ==\n"),
            "app/fleet.yaml:5: healthChecks[1].failed does not compile",
        ),
        (format!("healthChecks:\n{good}{good}"), "app/fleet.yaml:3: healthChecks[1].kind already has a check"),
        ("healthChecks:\n  - {apiVersion: v1}".into(), "app/fleet.yaml:2: healthChecks[0].current is required"),
        (
            "targetCustomizations:\n  - name: a\n    healthChecks:\n      - {apiVersion: a.io, current: true}".into(),
            "app/fleet.yaml:4: healthChecks[0].apiVersion must have a group and a version",
        ),
    ] {
        let error = FleetYaml::parse("app/fleet.yaml", text.as_bytes()).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
    // A Bundle that was written by hand has not been through that.
    let error = render(&[("a.yaml", &config_map("a"))], &typed("healthChecks: [{apiVersion: v1, current: '('}]"));
    assert!(error.unwrap_err().to_string().starts_with("fleet.yaml: healthChecks[0].current does not compile"));
}

#[test]
fn an_object_carries_only_the_check_that_is_for_it() {
    let others = "{apiVersion: v1, kind: Secret, metadata: {name: a}}\n---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: a}}\n---
{apiVersion: v1, kind: ConfigMap, metadata: {name: hook, annotations: {helm.sh/hook: pre-install}}}";
    let files = [("a.yaml", &*config_map("a")), ("others.yaml", others)];
    let options = typed(
        "healthChecks: [{apiVersion: v1, current: has(data)}, {apiVersion: v1, kind: ConfigMap, current: 'true'}]",
    );
    let (checked, plain) = (render(&files, &options).unwrap(), render(&files, &Options::default()).unwrap());
    let carried = |id: &ObjectId| checked.get(id).unwrap().body.annotation(keys::HEALTH_CHECK);
    assert_eq!(carried(&id("a")), Some(r#"{"apiVersion":"v1","current":"true","kind":"ConfigMap"}"#));
    let secret = ObjectId::new("", "Secret", "default", "a");
    assert_eq!(Health::of(&secret, &checked.get(&secret).unwrap().body), waits(NOT_YET));
    let deployment = ObjectId::new("apps", "Deployment", "default", "a");
    assert_eq!((checked.get(&deployment), &checked.hooks), (plain.get(&deployment), &plain.hooks));
    assert!(!json!(plain).to_string().contains(keys::HEALTH_CHECK));
}

/// Expressions that mostly compile, from values at the edges and every sort of operator.
fn expressions() -> impl Strategy<Value = String> {
    let leaves = "spec spec.a status null true 0 -1 9223372036854775807 -9223372036854775808 1u 1e308 0.0 '' 'é' b'\\xff' [] {} int";
    let forms = "(#+$) (#-$) (#*$) (#/$) (#%$) -(#) (#<$) (#==$) (#||$) (#?$:#) #[$] #[?$] [#,?$] {#:$} {?#:$} (#).?a \
        has((#).a) (#).all(a,$) (#).map(spec,$) (#).exists_one(a,$) int(#) uint(#) string(#) double(#) bytes(#) type(#) \
        size(#) (#).charAt($) (#).substring($) 'é'.substring(#,$) 'é'.indexOf(#,$) 'é'.lastIndexOf(#,$) 'é'.split(#,$) \
        (#).join($) (#).matches($) (#).orValue($) optional.ofNonZeroValue(#) timestamp(#) duration(#) (#).reverse()";
    let pick = |words: &'static str| prop::sample::select(words.split_whitespace().collect::<Vec<_>>());
    pick(leaves).prop_map(String::from).prop_recursive(3, 16, 2, move |inner| {
        (pick(forms), inner.clone(), inner).prop_map(|(form, a, b)| form.replace('#', &a).replace('$', &b))
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000, ..seeded() })]

    #[test]
    fn no_check_panics(expression in prop_oneof![3 => expressions(), 1 => r#"[ab1ux.,:?!&|=<(){}\[\]'"`\\é\n -]{0,12}"#]) {
        let object = json!({"spec": {"a": [1, "b", {"c": null}], "b": 1.5}});
        prop_assert_eq!(current(&expression, &object), current(&expression, &object));
    }
}
