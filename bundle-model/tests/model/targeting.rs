use bundle_model::{
    api::{Bundle, BundleDeployment, BundleSpec, Cluster, ClusterGroup, GitRepo, Options},
    record::Record,
    replacement::Replacement,
    source::FleetYaml,
    targeting::{
        Gates, HeldRemoval, Leaving, Placement, Staging, Undeploy, clusters_digest, deployment_id, max_new,
        namespace_of, options_for, plan_indexes,
    },
    values::StoredValues,
};
use serde_json::json;

use crate::support::{files, typed};

fn options(spec: &str) -> Option<Options> {
    let cluster: Cluster = typed("{metadata: {name: edge, labels: {env: prod}}, spec: {}}");
    let group: ClusterGroup =
        typed("{metadata: {name: live, labels: {tier: one}}, spec: {selector: {matchLabels: {env: prod}}}}");
    options_for(&typed::<BundleSpec>(spec), &cluster, &[&group])
}

#[test]
fn every_field_of_a_target_must_match_and_there_must_be_one() {
    for (target, matches) in [
        ("{}", false),
        ("{clusterSelector: {}}", true),
        ("{clusterName: edge}", true),
        ("{clusterName: edge, clusterGroup: other}", false),
        ("{clusterGroup: live, clusterGroupSelector: {matchLabels: {tier: one}}}", true),
        ("{clusterGroupSelector: {matchLabels: {tier: two}}}", false),
        ("{clusterSelector: {matchExpressions: [{key: env, operator: NotIn, values: [prod]}]}}", false),
        ("{clusterSelector: {matchExpressions: [{key: zone, operator: DoesNotExist}]}}", true),
        ("{clusterName: edge, doNotDeploy: true}", false),
    ] {
        assert_eq!(options(&format!("targets: [{target}]")).is_some(), matches, "{target}");
    }
    assert_eq!(options("{targets: [{clusterName: edge}], targetRestrictions: [{clusterName: other}]}"), None);
}

#[test]
fn customizations_merge_over_the_bundles_options() {
    let spec = "helm: {values: {a: {x: 1, z: [1]}}}\ntargets:
      - {clusterName: edge, helm: {values: {a: {z: [2]}}}}
      - {clusterGroup: live, helm: {values: {b: 1}}}";
    assert_eq!(json!(options(spec).unwrap().helm.values), json!({"a": {"x": 1, "z": [2]}}));
    assert_eq!(options(&format!("targetCustomizationMode: AllMatches\n{spec}")).unwrap().helm.values["b"], 1);
}

#[test]
fn template_values_are_stored_apart_and_the_deployment_id_is_the_same() {
    let cluster: Cluster = typed("{metadata: {name: edge}, spec: {}}");
    for preprocessing in ["false", "true"] {
        let helm = format!("{{disablePreProcess: {preprocessing}, templateValues: {{a: hunter2}}}}");
        let text =
            format!("{{helm: {helm}, targets: [{{clusterName: edge, helm: {{templateValues: {{b: hunter2}}}}}}]}}");
        let deployment = |spec: &BundleSpec| {
            let (bundle, options) = (Bundle::new("app", spec.clone()), options_for(spec, &cluster, &[]).unwrap());
            Placement::new(&bundle, &cluster, "s-1", options, Ok(Vec::new())).deployment(None, true)
        };
        let mut config: FleetYaml = typed(&text);
        let archive = StoredValues::extract(config.options_mut()).unwrap();
        let mut stored: BundleSpec = serde_json::from_value(json!(config)).unwrap();
        assert!(!json!(stored).to_string().contains("hunter2"));
        StoredValues::from_archive(&archive).unwrap().restore(&mut stored);
        let expected = deployment_id("s-1", &options_for(&typed(&text), &cluster, &[]).unwrap(), &[]);
        assert_eq!(deployment(&stored).spec.deployment_id, expected);
        assert!(!json!(deployment(&stored)).to_string().contains("hunter2"));
    }

    // An archive without them leaves those that are in the Bundle.
    let mut earlier: BundleSpec = typed("helm: {templateValues: {a: b}}");
    let archive = files(&[("values.json", r#"[{"c":1}]"#)]).to_archive();
    StoredValues::from_archive(&archive).unwrap().restore(&mut earlier);
    assert_eq!(earlier, typed("helm: {values: {c: 1}, templateValues: {a: b}}"));
    assert_eq!(StoredValues::extract(typed::<FleetYaml>("helm: {values: {c: 1}}").options_mut()), Some(archive));
}

#[test]
fn a_fault_in_the_values_names_its_place_and_quotes_no_value() {
    let error = |value: &str| {
        options(&format!("{{helm: {{values: {{db: '{value}'}}}}, targets: [{{clusterName: edge}}]}}"))
            .unwrap()
            .values_error
    };
    for value in
        ["a${hunter2}", "a${$hunter2}", "a${.hunter2}", "${ fail `hunter2` }", "hunter2${", "${ b64dec `hunter2` 1 }"]
    {
        assert!(error(value).contains("helm.values.db") && !error(value).contains("hunter2"), "{}", error(value));
    }
    assert!(error("${ .ClusterLabels.zone }").contains("there is no key \"zone\""));
}

#[test]
fn only_what_changes_the_objects_changes_the_deployment_id() {
    let id = |options| deployment_id("s-1", &typed(options), &[]);
    assert_eq!(id("{}"), id("correctDrift: {enabled: true}"));
    assert_ne!(id("{}"), id("forceSyncGeneration: 1"));
}

#[test]
fn a_targets_entry_replaces_the_one_of_the_same_identity() {
    let spec = "helm: {valuesFrom: [{secretKeyRef: {name: a, key: old}}, {secretKeyRef: {name: b}}]}
targets: [{clusterName: edge, helm: {valuesFrom: [{configMapKeyRef: {name: a}}, {secretKeyRef: {name: a, key: new}}]}}]";
    let expected = json!([{"secretKeyRef": {"name": "a", "key": "new"}}, {"secretKeyRef": {"name": "b"}}, {"configMapKeyRef": {"name": "a"}}]);
    assert_eq!(json!(options(spec).unwrap().helm.values_from), expected);
}

fn leaving<'a>(bundle: &'a Bundle, deployment: &'a BundleDeployment, cluster: Option<&'a Cluster>) -> Leaving<'a> {
    Leaving {
        bundle,
        deployment,
        cluster,
        gate: cluster.and_then(|it| Gates::default().closed(bundle, it, &[])),
        has_heartbeat: false,
        has_tombstone: false,
        is_dismantling: false,
        is_held: false,
        is_index_old: false,
    }
}

#[test]
fn a_deployment_is_withdrawn_after_its_push_and_never_for_a_deleted_workspace() {
    let (bundle, deployment) = (typed("{metadata: {}, spec: {}}"), typed("{metadata: {}, spec: {}}"));
    let deleted = typed("{metadata: {deletionTimestamp: '2026-01-01T00:00:00Z'}, spec: {}}");
    let cluster: Cluster = typed("{metadata: {name: local}, spec: {}}");
    let usual = || leaving(&bundle, &deployment, Some(&cluster));
    for (case, expected) in [
        (usual(), Undeploy::Delete { leaves_tombstone: false }),
        (Leaving { is_index_old: true, ..usual() }, Undeploy::AwaitIndex),
        (Leaving { is_held: true, ..usual() }, Undeploy::Keep),
        (Leaving { is_dismantling: true, ..usual() }, Undeploy::Keep),
        (Leaving { is_dismantling: true, is_index_old: true, bundle: &deleted, ..usual() }, Undeploy::Forget),
        (Leaving { cluster: None, ..usual() }, Undeploy::AwaitCluster),
        (Leaving { cluster: None, has_heartbeat: true, ..usual() }, Undeploy::Forget),
    ] {
        assert_eq!(case.next(), expected);
    }
}

#[test]
fn a_bundle_that_loses_every_cluster_is_held_until_that_very_removal_is_confirmed() {
    let cluster =
        |name| typed(&format!("{{metadata: {{name: {name}, namespace: w, labels: {{env: prod}}}}, spec: {{}}}}"));
    let clusters: [Cluster; 2] = ["east", "west"].map(cluster);
    let deployments = clusters.each_ref().map(|cluster| BundleDeployment::blank(&namespace_of(cluster), "app"));
    let (clusters, deployments) = (clusters.each_ref(), deployments.each_ref());
    let bundle = |targets: &str, confirmation: &serde_json::Value| -> Bundle {
        let annotations = &confirmation["annotations"];
        typed(&format!("{{metadata: {{name: app, annotations: {annotations}}}, spec: {{targets: [{targets}]}}}}"))
    };
    let unconfirmed = json!({});
    let held = |targets, confirmation| HeldRemoval::of(&bundle(targets, confirmation), &deployments, &clusters, &[]);
    for (targets, expected) in [
        ("{clusterName: eats}", &["east", "west"][..]),
        ("{clusterSelector: {matchLabels: {env: prdo}}}", &["east", "west"]),
        ("", &["east", "west"]),
        ("{clusterName: east}", &[]),
        ("{clusterSelector: {}, doNotDeploy: true}", &[]),
        ("{clusterName: east, doNotDeploy: true}", &["west"]),
        ("{clusterName: east}, {clusterGroupSelector: {matchLabels: {tier: gone}}}", &["west"]),
    ] {
        let found = held(targets, &unconfirmed).map(|held| held.clusters).unwrap_or_default();
        assert_eq!(Vec::from_iter(found), expected, "{targets}");
    }
    assert_eq!(HeldRemoval::of(&bundle("", &unconfirmed), &[], &clusters, &[]), None, "it never had a cluster");

    let typo = "{clusterName: eats}";
    let confirmed = held(typo, &unconfirmed).unwrap().confirmation();
    assert!(held(typo, &confirmed).is_none() && held("{clusterName: wets}", &confirmed).is_some());
    let is_revoked =
        |targets, left| HeldRemoval::revocation(&bundle(targets, &confirmed), left, &clusters, &[]).is_some();
    assert!(!is_revoked(typo, &deployments[1..]), "the removal is under way");
    assert!(is_revoked(typo, &[]) && is_revoked("{clusterName: east}", &deployments));
}

#[test]
fn a_pause_holds_back_a_removal_that_comes_from_git() {
    const DELETED: &str = "{deletionTimestamp: '2026-01-01T00:00:00Z'}";
    const DROPPED: &str = "{deletionTimestamp: '2026-01-01T00:00:00Z', annotations: {ballast.dev/departure: Removed}}";
    let draining = format!("{{annotations: {{{}: 'true'}}}}", bundle_model::api::keys::DRAINING);
    for (bundle, cluster, is_held) in [
        (("{}", true), ("{}", false), true),
        (("{}", false), ("{}", true), true),
        ((DELETED, true), ("{}", true), false),
        ((DROPPED, false), ("{}", true), true),
        ((DROPPED, true), ("{}", false), false),
        (("{}", true), (&*draining, true), false),
    ] {
        let text = |(metadata, paused)| format!("{{metadata: {metadata}, spec: {{paused: {paused}}}}}");
        let next =
            leaving(&typed(&text(bundle)), &typed("{metadata: {}, spec: {}}"), Some(&typed(&text(cluster)))).next();
        assert_eq!(next == Undeploy::AwaitGate, is_held, "{bundle:?} {cluster:?}");
    }
}

#[test]
fn an_index_is_made_only_once_each_bundle_is_staged_as_it_is_for_the_clusters_as_they_are() {
    let bundle =
        |generation| -> Bundle { typed(&format!("{{metadata: {{name: app, generation: {generation}}}, spec: {{}}}}")) };
    let cluster =
        |env| -> Cluster { typed(&format!("{{metadata: {{name: edge, labels: {{env: {env}}}}}, spec: {{}}}}")) };
    let staging = Staging::new(&bundle(1), clusters_digest(&[&cluster("prod")], &[]), Some([].into()));
    for (generation, env, is_made) in [(1, "prod", true), (2, "prod", false), (1, "test", false)] {
        let indexes =
            plan_indexes(None, &[(&bundle(generation), Some(&staging))], &[&cluster(env)], &[], &[], &[].into());
        assert_eq!(indexes.is_some(), is_made, "{generation} {env}");
    }
}

#[test]
fn a_bundle_without_versions_makes_an_index_partial_unless_its_cluster_or_gitrepo_is_going() {
    let bundle: Bundle = typed("{metadata: {name: app}, spec: {}}");
    let are_partial = |repo: Option<&GitRepo>, annotations: &str| {
        let cluster: Cluster =
            typed(&format!("{{metadata: {{name: edge, annotations: {{{annotations}}}}}, spec: {{}}}}"));
        let staging = Staging::new(&bundle, clusters_digest(&[&cluster], &[]), None);
        let deployment = BundleDeployment::blank(&namespace_of(&cluster), "app");
        let indexes = plan_indexes(repo, &[(&bundle, Some(&staging))], &[&cluster], &[], &[&deployment], &[].into());
        indexes.map(|all| all.values().map(|index| index.partial).collect::<Vec<_>>())
    };
    assert_eq!(are_partial(None, ""), Some(vec![true]));
    assert_eq!(are_partial(None, &format!("{}: 'true'", bundle_model::api::keys::DRAINING)), Some(vec![false]));
    let deleted = typed("{metadata: {deletionTimestamp: '2026-01-01T00:00:00Z'}, spec: {}}");
    assert_eq!(are_partial(Some(&deleted), ""), Some(Vec::new()));
}

#[test]
fn a_removal_that_a_pause_holds_stages_no_version_until_it_is_called_off() {
    let bundle = typed("{metadata: {}, spec: {}}");
    let running = typed("{metadata: {}, spec: {deploymentID: v1, stagedDeploymentID: v1}}");
    let paused = typed("{metadata: {}, spec: {paused: true}}");
    let held = leaving(&bundle, &running, Some(&paused)).staged();
    assert!(held.has_removal_staged());
    assert_eq!(leaving(&bundle, &held, None).kept().spec.staged_deployment_id, "v1");
}

#[test]
fn a_confirmed_removal_does_not_cover_another_bundle_of_the_same_name() {
    let cluster: Cluster = typed("{metadata: {name: edge, namespace: w}, spec: {}}");
    let deployment = BundleDeployment::blank(&namespace_of(&cluster), "app");
    let held = |uid, annotations: &serde_json::Value| {
        let bundle = typed(&format!("{{metadata: {{name: app, uid: {uid}, annotations: {annotations}}}, spec: {{}}}}"));
        HeldRemoval::of(&bundle, &[&deployment], &[&cluster], &[])
    };
    let confirmed = &held("first", &json!({})).unwrap().confirmation()["annotations"];
    assert_eq!(["first", "second"].map(|uid| held(uid, confirmed).is_some()), [false, true]);
}

#[test]
fn a_replacement_counts_only_in_the_namespace_of_its_deployment() {
    let record = Replacement::of(&BundleDeployment::blank("cluster", "app"));
    assert_eq!(Replacement::read(&record.config_map("cluster")).as_ref(), Some(&record));
    assert_eq!(Replacement::read(&record.config_map("tenant")), None);
    let mut renamed = record.config_map("cluster");
    renamed["metadata"]["name"] = "another".into();
    assert_eq!(Replacement::read(&renamed), None);
}

#[test]
fn a_bundle_reaches_any_number_of_clusters_in_ten_reconciles_unless_it_says_otherwise() {
    let most = |spec: &str, clusters| max_new(&typed(&format!("{{metadata: {{name: app}}, spec: {spec}}}")), clusters);
    assert_eq!([1, 500, 2001].map(|clusters| most("{}", clusters)), [50, 50, 201]);
    assert_eq!(most("{rolloutStrategy: {maxNew: 5}}", 2001), 5);
}
