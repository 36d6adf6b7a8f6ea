//! Properties of the parsers that we wrote. Those of templates and conditions are beside their tables.

use std::collections::BTreeMap;

use bundle_model::{
    api::GitRepoSpec,
    source::{Call, Entries},
    yaml::documents,
};
use proptest::{prelude::*, sample::select};
use serde_json::{Value, json};

use crate::{
    source::outline,
    support::{seeded, yaml},
};

const HEADERS: [&str; 6] =
    ["x-gogs-event", "x-github-event", "x-gitlab-event", "x-hook-uuid", "x-event-key", "x-vss-activityid"];

/// JSON with the keys that the providers use, in any arrangement.
fn payload() -> impl Strategy<Value = Value> {
    let keys = "repository|project|resource|push|changes|new|links|html|clone|href|html_url|web_url|remoteUrl|\
                refUpdates|ref|refId|name|type|after|checkout_sha|toHash";
    let text = r"(https://|ssh://|git@|refs/heads/)?(branch|\.git|[a0é@:/\[\]%?#. \n]){0,8}";
    let leaf = prop_oneof![text.prop_map(Value::from), any::<i8>().prop_map(Value::from), Just(Value::Null)];
    leaf.prop_recursive(5, 48, 5, move |inner| {
        prop_oneof![
            1 => prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            4 => prop::collection::btree_map(keys, inner, 0..8).prop_map(|map| json!(map)),
        ]
    })
}

/// What a pattern of letters, `?` and `*` means, by definition.
fn glob(pattern: &[char], name: &[char]) -> bool {
    match (pattern, name) {
        ([], _) => name.is_empty(),
        (['*', rest @ ..], _) => (0..=name.len()).any(|skipped| glob(rest, &name[skipped..])),
        ([wanted, rest @ ..], [found, others @ ..]) => (*wanted == '?' || wanted == found) && glob(rest, others),
        (_, []) => false,
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_integer_is_the_same_in_every_base(number in any::<i64>()) {
        let (sign, size) = (if number < 0 { "-" } else { "+" }, number.unsigned_abs());
        for digits in [format!("{size}"), format!("0x{size:X}"), format!("0{size:o}"), format!("0o{size:o}"), format!("0b_{size:b}")] {
            prop_assert_eq!(&yaml(&format!("a: {sign}{digits}"))["a"], number, "{}", digits);
        }
    }

    #[test]
    fn a_plain_scalar_is_its_own_text_or_a_value_that_reads_back(text in "[-+.]?(0[xob]?|inf|nan|on|~|[0-9aeE_.+é-]){1,22}") {
        let Ok(read) = documents(format!("a: {text}").as_bytes()) else { return Ok(()) };
        match &read[0].value["a"] {
            Value::String(same) => prop_assert_eq!(same, &text),
            value => prop_assert_eq!(&yaml(&format!("a: {value}"))["a"], value),
        }
    }

    #[test]
    fn an_ignore_pattern_drops_the_names_that_it_matches(pattern in "[aé*?]{1,6}", name in "[aéb]{1,5}") {
        let is_ignored = glob(&pattern.chars().collect::<Vec<_>>(), &name.chars().collect::<Vec<_>>());
        let (rule, file) = (format!("{pattern}.txt"), format!("deep/{name}.txt"));
        let found = outline(&[(".fleetignore", &rule), (&file, ""), ("x.yaml", "")], "{}");
        prop_assert_eq!(found, [if is_ignored { "repo: x.yaml".into() } else { format!("repo: {file} x.yaml") }]);
    }

    #[test]
    fn any_ignore_file_is_obeyed_or_refused_at_a_line(rules in r"[aé*?\[\]!^\\/# \r\n.-]{0,24}") {
        let found = outline(&[(".fleetignore", &format!(" {rules}")), ("fleet.yaml", ""), ("a/a.yaml", "")], "{}");
        prop_assert!(found.iter().all(|line| line.starts_with("repo:") || line.starts_with(".fleetignore:")), "{found:?}");
    }

    #[test]
    fn a_webhook_proves_nothing_without_the_secret_and_claims_only_a_commit(
        header in select(&HEADERS[..]),
        payload in payload(),
        proof in "(sha256=|Basic )?[0-9a-f]{0,64}",
        is_form in any::<bool>(),
    ) {
        let proofs = ["x-gogs-signature", "x-hub-signature", "x-hub-signature-256", "x-gitlab-token", "authorization"];
        let headers: BTreeMap<_, _> = proofs.into_iter().chain([header]).map(|name| (name.into(), proof.clone())).collect();
        let body = format!("{}{payload}", if is_form { "payload=" } else { "" });
        let Ok(call) = Call::read(&headers, body.as_bytes()) else {
            prop_assert!(is_form);
            return Ok(());
        };
        prop_assert!(call.commit.len() <= 64 && call.commit.chars().all(|c| c.is_ascii_hexdigit()));
        let elsewhere = GitRepoSpec { repo: "https://elsewhere.example/app".into(), ..GitRepoSpec::default() };
        prop_assert!(!call.is_about(&elsewhere));
        for key in ["", "\n", "secret"] {
            let names = ["gogs", "github", "gitlab", "bitbucket", "bitbucket-server", "azure-username", "azure-password"];
            let secret: Entries = names.into_iter().map(|name| (name.into(), key.into())).collect();
            prop_assert!(!call.is_proven_by(&secret));
        }
    }
}
