use base64::{Engine, prelude::BASE64_STANDARD};
use bundle_model::yaml::{Problem, documents, to_yaml_safe_json};
use itertools::Itertools;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::support::{seeded, yaml};

/// Each line has an input, and the `spec` that kubectl 1.34 reads from it or that it refuses it.
#[test]
fn yaml_is_read_as_kubectl_reads_it() {
    let cases: Vec<Value> =
        include_str!("kubectl-yaml.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(cases.len() > 40);
    for case in cases {
        let bytes = case["text"]
            .as_str()
            .map_or_else(|| BASE64_STANDARD.decode(case["base64"].as_str().unwrap()).unwrap(), Into::into);
        let read =
            documents(&bytes).map(|documents| documents.iter().map(|d| d.value["spec"].clone()).collect::<Vec<_>>());
        assert_eq!(read.ok(), case.get("spec").map(|spec| vec![spec.clone()]), "{}", case["name"]);
    }
}

/// Also kubectl's answers.
#[test]
fn rarer_forms_are_read_as_kubectl_reads_them() {
    for (text, expected) in [
        ("!!int \"3\"", json!(3)),
        ("!!float 3", json!(3)),
        ("! 12", json!("12")),
        ("-0x1F", json!(-31)),
        ("0O17", json!(15)),
        ("1_0.5", json!(10.5)),
        ("5.", json!(5)),
        ("+.5", json!(0.5)),
        ("_1", json!("_1")),
        ("1e400", json!("1e400")),
        ("-inf", json!("-inf")),
        ("0_8", json!(8)),
        ("{1.5: a}", json!({"1.5": "a"})),
        ("{<<: [{a: 1}, {a: 2, b: 3}]}", json!({"a": 1, "b": 3})),
        ("{\"<<\": {a: 1}}", json!({"<<": {"a": 1}})),
        ("|\n  no final break", json!("no final break")),
        ("", Value::Null),
    ] {
        assert_eq!(yaml(&format!("spec: {text}"))["spec"], expected, "{text}");
    }
}

#[test]
fn each_document_knows_its_line() {
    let lines =
        |text: &str| documents(text.as_bytes()).unwrap().iter().map(|document| document.line).collect::<Vec<_>>();
    assert_eq!(lines("# comment\na: 1\n---\n\nb: 2"), [2, 5]);
    assert_eq!(lines("{\"a\": 1}\n\n{\"b\":\n2}{}"), [1, 3, 4]);
}

#[test]
fn what_would_exhaust_memory_or_stack_is_refused() {
    let problem = |text: String| documents(text.as_bytes()).unwrap_err().problem;
    let doubling = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]", n - 1)).collect::<Vec<_>>().join("\n");
    assert_eq!(problem(format!("a0: &a0 x\n{doubling}")), Problem::TooManyAliases { mebibytes: 2 });
    let padded = format!("a0: &a0 x\n{doubling}\n#{}", "x".repeat(100_000));
    assert_eq!(problem(padded), Problem::TooManyAliases { mebibytes: 64 });
    let deepening = (1..200).map(|n| format!("a{n}: &a{n} [*a{}]", n - 1)).collect::<Vec<_>>().join("\n");
    assert_eq!(problem(format!("a0: &a0 x\n{deepening}")), Problem::TooDeep);
    assert_eq!(problem(format!("{}{}", "[".repeat(200), "]".repeat(200))), Problem::TooDeep);
    assert_eq!(problem("[".repeat(50_000)), Problem::TooDeep);
    assert_eq!(problem(format!("a: [{}]", "{a: 1},".repeat(500_000))), Problem::TooLarge);
    assert_eq!(problem("&a [*a]".into()), Problem::Cycle);
}

#[test]
fn aliases_may_copy_in_proportion_to_the_text() {
    let doubling = |levels| (1..levels).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).join("");
    let short = format!("a0: &a0 x\n{}", doubling(16));
    assert_eq!(documents(short.as_bytes()).unwrap_err().problem, Problem::TooManyAliases { mebibytes: 2 });

    let shared = (0..100).map(|n| format!("- {{name: VARIABLE_{n}, value: text}}\n")).join("");
    let uses = (0..100).map(|n| format!("container{n}: {{image: some/image, env: *env}}\n")).join("");
    assert_eq!(yaml(&format!("env: &env\n{shared}{uses}"))["container99"]["env"][99]["name"], "VARIABLE_99");
}

#[test]
fn text_in_another_encoding_is_refused_at_its_line() {
    let error = documents(b"a: 1\nb: caf\xe9\n").unwrap_err();
    assert_eq!((error.line, error.problem), (2, Problem::Encoding));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_input_panics(text in r#"[-a0-9:&*!|>'"{}\[\],#?%<. \n\t]{0,60}"#) {
        let _ = documents(text.as_bytes());
    }

    #[test]
    fn any_text_survives_as_yaml_safe_json(text in any::<String>()) {
        let value = json!({"key": text});
        prop_assert_eq!(yaml(&format!("--- {}", to_yaml_safe_json(&value))), value);
    }
}
