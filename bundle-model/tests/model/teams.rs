//! Policies, restrictions and mappings.

use bundle_model::{
    api::{BundleNamespaceMapping, Cluster, GitRepoSpec, HelmOpSpec, Policy},
    policy::{Rules, Violation},
    targeting::Mappings,
};

use crate::support::typed;

fn rules(policies: &[&str], restriction: &str) -> Rules {
    let policies: Vec<Policy> = policies.iter().map(|it| typed(&format!("{{metadata: {{}}, {it}}}"))).collect();
    Rules::of(&policies.iter().collect::<Vec<_>>(), &[&typed(&format!("{{metadata: {{}}, {restriction}}}"))])
}

#[test]
fn a_gitrepo_gets_its_defaults_and_must_pass_every_rule() {
    let own = "gitRepo: {allowedRepoPatterns: ['https://git.test/team/.*']}";
    for (policies, restriction, spec, expected) in [
        (&["requireServiceAccount: true"][..], "", "", "require a serviceAccount"),
        (&["requireServiceAccount: true", "gitRepo: {defaultServiceAccount: a}"], "", "", ""),
        (&["allowedServiceAccounts: [a]"], "allowedServiceAccounts: [b]", "serviceAccount: b", ""),
        (&["allowedServiceAccounts: [a]"], "defaultServiceAccount: c", "", "serviceAccount \"c\" is not allowed"),
        (
            &["gitRepo: {allowedClientSecretNames: [a]}"],
            "",
            "clientSecretName: b",
            "clientSecretName \"b\" is not allowed",
        ),
        (&[own], "", "repo: 'https://git.test/team/app'", ""),
        (&[own], "", "repo: 'https://user:hidden@other.test/https://git.test/team/app'", "repo is not allowed"),
        (&[own], "", "repo: 'https://git.test/team/%2E%2E/other/app'", "repo is not allowed"),
        (&[], "allowedRepoPatterns: [team]", "repo: 'https://git.test/team/app'", ""),
        (&[], "allowedRepoPatterns: ['(']", "repo: 'https://git.test/team/app'", "repo is not allowed"),
        (&[], "allowedTargetNamespaces: [a]", "", "requires a targetNamespace"),
        (&[], "allowedTargetNamespaces: [a]", "targetNamespace: b", "targetNamespace \"b\" is not allowed"),
    ] {
        let refusal = rules(policies, restriction).admit_repo(&mut typed::<GitRepoSpec>(&format!("{{{spec}}}"))).err();
        let said = refusal.map(|it| it.to_string()).unwrap_or_default();
        assert!(
            said.contains(expected) && said.is_empty() == expected.is_empty() && !said.contains("hidden"),
            "{spec}: {said}"
        );
    }
}

#[test]
fn no_target_of_a_helmop_escapes_the_rules() {
    let rules = rules(&["allowedServiceAccounts: [a], helmOp: {allowedHelmRepoPatterns: ['https://charts.test']}"], "");
    for (spec, is_allowed) in [
        ("{serviceAccount: a, helm: {repo: 'https://charts.test', chart: db}}", true),
        ("helm: {chart: 'https://other.test/db.tgz'}", false),
        ("targets: [{serviceAccount: b}]", false),
        ("targets: [{helm: {repo: 'https://other.test'}}]", false),
    ] {
        assert_eq!(rules.admit_helm_op(&mut typed::<HelmOpSpec>(spec)).is_ok(), is_allowed, "{spec}");
    }
}

#[test]
fn where_there_are_tenants_nothing_deploys_with_the_agents_rights() {
    let check = |policy, account| rules(&[policy], "").with_tenants(true).check_account(account);
    assert_eq!(check("requireServiceAccount: true", "any"), Err(Violation::Unconfined));
    assert_eq!(check("allowedServiceAccounts: [a]", ""), Err(Violation::NoAccount));
    assert_eq!(check("allowedServiceAccounts: [a]", "a"), Ok(()));
}

#[test]
fn a_target_namespace_must_have_the_labels_that_a_restriction_selects() {
    let rules = rules(&[], "allowedTargetNamespaceSelector: {matchLabels: {team: a}}").for_namespace();
    let passes = |labels: Option<&str>| rules.check("shop", labels.map(typed).as_ref(), true).is_ok();
    assert_eq!([Some("team: a"), Some("team: b"), None].map(passes), [true, false, false]);
}

#[test]
fn a_mapping_opens_only_what_both_its_selectors_match() {
    let (shared, other) = (typed("shared: 'yes'"), typed("{}"));
    for (selectors, namespace, expected) in [
        ("", "team", true),
        ("bundleSelector: {}, namespaceSelector: {matchLabels: {shared: 'yes'}}", "fleet", true),
        ("bundleSelector: {}, namespaceSelector: {matchLabels: {shared: 'yes'}}", "other", false),
        ("bundleSelector: {matchLabels: {a: b}}, namespaceSelector: {}", "fleet", false),
        ("namespaceSelector: {}", "fleet", false),
    ] {
        let mapping: BundleNamespaceMapping = typed(&format!("{{metadata: {{}}, {selectors}}}"));
        let mappings = Mappings::of("team", &[&mapping], &[("fleet", &shared), ("other", &other)]);
        let cluster = typed(&format!("{{metadata: {{namespace: {namespace}}}, spec: {{}}}}"));
        assert_eq!(
            mappings.allow(&typed("{metadata: {}, spec: {}}"), &cluster),
            expected,
            "{selectors} in {namespace}"
        );
    }
}

#[test]
fn what_one_team_has_left_behind_is_neither_shown_nor_given_to_another() {
    let cluster: Cluster = typed(
        "{metadata: {namespace: fleet}, spec: {}, status: {removedBundles: [{name: app, workspace: a}, {name: old}]}}",
    );
    let shown = |workspace| cluster.removed_from(workspace).map(|it| &*it.name).collect::<Vec<_>>();
    assert_eq!(["a", "b", "fleet"].map(shown), [vec!["app"], vec![], vec!["old"]]);
    assert_eq!(["a", "b"].map(|workspace| cluster.retains_for_another(workspace, "app")), [false, true]);
}
