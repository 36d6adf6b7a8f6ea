//! What the web view shows, and whom a login may act as.

use std::sync::Arc;

use bundle_model::{
    api::{AnalysisRunStatus, Bundle, BundleDeployment, MetricResult, PastCommit, ResourceRef, Rollout, keys},
    explain::{Node, ResourceTree},
    view::{
        Address, Assessment, Branch, ClaimError, ClaimRules, Filter, Health, Listing, Matrix, Paged, Plot, PodSummary,
        Progress, ReplicaSetSummary, Revision, Since, Site, SiteError, Stage, Step, User,
    },
};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::support::{seeded, typed, yaml};

#[test]
fn each_page_has_one_address() {
    for text in [
        "/",
        "/?q=a+%26+b&state=not-ready&cluster=east&label=a%3Db&page=2",
        "/repositories",
        "/gitrepos/a/b.c",
        "/helmops/a/b",
        "/bundles/a/b",
        "/bundles/a/b/logs?cluster=c&container=d&previous=true",
        "/rollouts/a/b",
        "/fleet?columns=3",
    ] {
        assert_eq!(Address::parse(text).unwrap().to_string(), text);
    }
    assert_eq!(Address::parse("/fleet/?q=&state=&token=x").unwrap().to_string(), "/fleet");
    for text in [
        "",
        "//a.test",
        "/bundles/a",
        "/bundles/a/b/c",
        "/bundles/a/..",
        "/gitrepos/a/b%2Fc",
        "/?state=red",
        "/?page=-1",
    ] {
        assert_eq!(Address::parse(text), None, "{text}");
    }
}

#[test]
fn a_site_is_an_origin_that_is_encrypted_or_on_loopback() {
    let site: Site = "https://Ballast.test:443/".parse().unwrap();
    assert_eq!(site.to_string(), "https://ballast.test");
    assert_eq!(
        ["ballast.test", "ballast.test:443", "ballast.test:80", "x@ballast.test"].map(|it| site.has_host(it)),
        [true, true, false, false]
    );
    assert!(["http://localhost:1", "http://[::1]", "http://127.0.0.2"].iter().all(|it| it.parse::<Site>().is_ok()));
    assert_eq!("http://ballast.test".parse::<Site>(), Err(SiteError::NotEncrypted));
    assert_eq!("https://a.test/ballast".parse::<Site>(), Err(SiteError::NotAnOrigin));
}

fn user(claims: &str, prefix: &str) -> Result<User, ClaimError> {
    let (username_claim, groups_claim) = ("email".into(), "groups".into());
    User::of(
        &yaml(claims),
        &ClaimRules { username_claim, username_prefix: prefix.into(), groups_claim, groups_prefix: prefix.into() },
    )
}

#[test]
fn no_login_becomes_a_system_identity_or_nobody() {
    let groups = r#"[b, "system:masters", " system:masters", "System:masters", "c\n", "", a, b]"#;
    assert_eq!(user(&format!("{{email: me, groups: {groups}}}"), "").unwrap().groups, ["a", "b"]);
    assert_eq!(
        user("{email: me, groups: 'system:masters'}", "oidc:"),
        Ok(User { name: "oidc:me".into(), groups: vec!["oidc:system:masters".into()] })
    );
    for (claims, prefix, error) in [
        ("{email: 'system:admin'}", "", ClaimError::Unusable),
        (r#"{email: "\tsystem:admin"}"#, "", ClaimError::Unusable),
        ("{email: 'm:admin'}", "syste", ClaimError::Unusable),
        ("{email: ''}", "oidc:", ClaimError::NoName("email".into())),
        ("{sub: me}", "", ClaimError::NoName("email".into())),
        ("{email: me, email_verified: false}", "", ClaimError::Unverified),
        ("{email: me, email_verified: 'false'}", "", ClaimError::Unverified),
        ("{email: me, groups: [1]}", "", ClaimError::Groups("groups".into())),
    ] {
        assert_eq!(user(claims, prefix), Err(error), "{claims}");
    }
}

/// A Bundle's name, the extra fields of its status, and its clusters, each with a BundleDeployment's spec and status.
type Placed<'a> = (&'a str, Value, Vec<(&'a str, Value)>);

fn with_tree<T>(all: &[Placed<'_>], look: impl FnOnce(&[Node], &ResourceTree<'_>) -> T) -> T {
    let (mut bundles, mut deployments) = (Vec::<Bundle>::new(), Vec::<BundleDeployment>::new());
    for (name, status, clusters) in all {
        let mut bundle = json!({"metadata": {"name": name, "namespace": "a", "generation": 1, "labels": {"tier": name}}, "spec": {}, "status": {"observedGeneration": 1}});
        bundle_model::object::merge(&mut bundle["status"], status);
        bundles.push(serde_json::from_value(bundle).unwrap());
        for (cluster, change) in clusters {
            let labels = json!({keys::BUNDLE_NAME: name, keys::BUNDLE_NAMESPACE: "a", keys::CLUSTER: cluster, keys::CLUSTER_NAMESPACE: "a"});
            let conditions = json!([{"type": "Deployed", "status": "True"}]);
            let status = json!({"observedGeneration": 1, "appliedDeploymentID": "1", "ready": true, "nonModified": true, "conditions": conditions});
            let metadata = json!({"name": name, "namespace": cluster, "generation": 1, "labels": labels});
            let mut deployment = json!({"metadata": metadata, "spec": {"deploymentID": "1", "stagedDeploymentID": "1"}, "status": status});
            bundle_model::object::merge(&mut deployment, change);
            deployments.push(serde_json::from_value(deployment).unwrap());
        }
    }
    bundles.sort_by_key(|it| it.metadata.name.clone());
    deployments.sort_by_key(|it| (it.metadata.namespace.clone(), it.metadata.name.clone()));
    let tree = ResourceTree {
        sources: vec![],
        bundles: bundles.iter().collect(),
        deployments: deployments.iter().collect(),
        clusters: vec![],
    };
    look(&tree.tree(), &tree)
}

fn unready(summaries: &[Value]) -> Value {
    let entry = |(index, summary)| json!({"apiVersion": "ballast.dev/v1alpha1", "kind": "Rollout", "name": format!("r{index}"), "summary": summary});
    json!({"status": {"ready": false, "nonReadyStatus": summaries.iter().enumerate().map(entry).collect::<Value>()}})
}

fn refused() -> Value {
    json!({"status": {"conditions": [{"type": "Deployed", "status": "False", "message": "refused"}]}})
}

fn drifted() -> Value {
    json!({"status": {"nonModified": false, "modifiedStatus": [{"apiVersion": "v1", "kind": "Service", "name": "s", "patch": r#"{"a":1}"#}]}})
}

#[test]
fn a_bundle_is_judged_by_the_worst_thing_below_it() {
    let (paused, slow, broken) = (
        json!({"reason": "AwaitingPromotion", "message": ["paused"]}),
        json!({"message": ["slow"]}),
        json!({"error": true, "message": ["broken"]}),
    );
    let (staged, first) = (
        json!({"spec": {"stagedDeploymentID": "2"}}),
        json!({"spec": {"deploymentID": ""}, "status": {"observedGeneration": 0}}),
    );
    let (open, gated) = (json!({}), json!({"gates": [{"reason": "AwaitingApproval", "message": "it waits"}]}));
    let unseen = json!({"summary": {"desiredReady": 2}, "display": {"state": "ErrApplied"}});
    for (status, changes, expected) in [
        (&open, vec![json!({})], (Health::Ready, "Ready", "")),
        (&open, vec![json!({}), refused(), drifted()], (Health::Failed, "Failed", "refused")),
        (&open, vec![drifted()], (Health::Drifted, "Drifted", "Service s: differs from Git in a")),
        (
            &open,
            vec![unready(std::slice::from_ref(&paused))],
            (Health::Waiting, "Awaits promotion", "Rollout r0: paused"),
        ),
        (&open, vec![unready(&[paused.clone(), slow.clone()])], (Health::NotReady, "Not ready", "Rollout r1: slow")),
        (&open, vec![unready(&[slow.clone(), broken])], (Health::Failed, "Failed", "Rollout r1: broken")),
        (&gated, vec![json!({}), staged.clone()], (Health::Waiting, "Awaits approval", "it waits")),
        (&gated, vec![json!({}), first], (Health::Waiting, "Awaits approval", "it waits")),
        (&gated, vec![unready(&[slow]), staged], (Health::NotReady, "Not ready", "Rollout r0: slow")),
        (&unseen, vec![json!({})], (Health::Failed, "Failed", "")),
    ] {
        let clusters = ["c0", "c1", "c2"].into_iter().zip(changes).collect();
        let found = with_tree(&[("b", status.clone(), clusters)], |roots, _| Assessment::of(&roots[0]));
        assert_eq!((found.health, found.label, found.cause.as_str()), expected);
    }
}

fn three_bundles() -> [Placed<'static>; 3] {
    [
        ("api", json!({}), vec![("east", json!({})), ("west", json!({}))]),
        ("db", json!({}), vec![("east", json!({})), ("west", drifted())]),
        ("web", json!({}), vec![("west", refused())]),
    ]
}

fn filter(query: &str) -> Filter {
    Address::parse(&format!("/?{query}")).unwrap().filter
}

#[test]
fn the_overview_has_failures_first_and_judges_a_bundle_in_the_cluster_that_is_asked_about() {
    for (query, expected) in [
        ("", "web Failed, db Drifted, api Ready"),
        ("cluster=east", "api Ready, db Ready"),
        ("state=drifted", "db Drifted"),
        ("q=REFUSED+web", "web Failed"),
        ("label=tier!%3Ddb,+tier", "web Failed, api Ready"),
        ("label=tier%3D%3Dapi", "api Ready"),
        ("label=!tier", ""),
    ] {
        let rows = with_tree(&three_bundles(), |roots, tree| {
            let rows = Listing::of_everything(roots, tree, &filter(query)).unwrap().rows.items;
            rows.iter().map(|it| format!("{} {}", it.node.object.name, it.assessment.label)).collect::<Vec<_>>()
        });
        assert_eq!(rows.join(", "), expected, "{query}");
    }
}

#[test]
fn the_fleet_has_the_worst_cluster_and_bundle_first() {
    for (query, expected) in [
        ("", "west east; web db api"),
        ("cluster=EA", "east; api db"),
        ("q=web", "west; web"),
        ("state=ready", "east; api db"),
    ] {
        let shown = with_tree(&three_bundles(), |roots, tree| {
            let Matrix { rows, columns, .. } = Matrix::of(roots, tree, &filter(query)).unwrap();
            let (rows, columns): (Vec<_>, Vec<_>) = (
                rows.items.iter().map(|it| &*it.name.name).collect(),
                columns.items.iter().map(|it| &*it.object.name).collect(),
            );
            format!("{}; {}", rows.join(" "), columns.join(" "))
        });
        assert_eq!(shown, expected, "{query}");
    }
}

#[test]
fn a_partition_is_applying_only_once_it_has_its_turn() {
    let labels = |generation: i64, first: &str, gates: &str| {
        let partitions = format!(
            "[{{name: a, count: 1, summary: {{{first}: 1}}}}, {{name: b, count: 1, summary: {{waitApplied: 1}}}}]"
        );
        let bundle: Bundle = typed(&format!(
            "{{metadata: {{generation: {generation}}}, spec: {{}}, status: {{observedGeneration: 1, partitions: {partitions}, gates: [{gates}]}}}}"
        ));
        Stage::all_of(&bundle).iter().map(|it| it.label).collect::<Vec<_>>()
    };
    assert_eq!(labels(1, "waitApplied", ""), ["Applying", "Waits its turn"]);
    assert_eq!(labels(1, "ready", "{reason: Soaking, partition: a}"), ["Soaking", "Waits its turn"]);
    assert_eq!(labels(1, "ready", ""), ["Done", "Applying"]);
    assert_eq!(labels(2, "ready", ""), ["Pending"; 2]);
}

#[test]
fn pods_hang_below_the_object_that_owns_them_and_no_other() {
    let object = |api: &str, kind: &str, name: &str| ResourceRef {
        api_version: api.into(),
        kind: kind.into(),
        namespace: "a".into(),
        name: name.into(),
    };
    let pod = |name: &str, phase: &str| {
        Arc::new(PodSummary::of(&json!({"metadata": {"name": name, "namespace": "a"}, "status": {"phase": phase}})))
    };
    let (job, cron_job) = (object("batch/v1", "Job", "web-1"), object("batch/v1", "CronJob", "web"));
    let owned = [
        (pod("web-1-a", "Succeeded"), vec![job.clone(), cron_job.clone()]),
        (pod("web-1-b", "Failed"), vec![job, cron_job.clone()]),
        (
            pod("web-2-a", "Running"),
            vec![object("apps/v1", "ReplicaSet", "web-2"), object("apps/v1", "Deployment", "web")],
        ),
    ];
    let names =
        |top: &ResourceRef| Branch::of(top, &owned).objects().iter().map(|it| it.name.clone()).collect::<Vec<_>>();
    assert_eq!(names(&cron_job), ["web", "web-1", "web-1-b", "web-1-a"]);
    assert_eq!(names(&object("v1", "Service", "web")), ["web"]);
    let tops = [cron_job, object("apps/v1", "Deployment", "api"), object("db.test/v1", "Database", "other")];
    assert_eq!(tops.map(|it| owned[0].0.may_descend_from(&it)), [true, false, true]);
}

#[test]
fn traffic_is_a_share_of_the_route_or_else_of_the_available_pods() {
    let set = |hash: &str, available: i64, owner: &str| {
        let metadata =
            json!({"labels": {bundle_model::rollout::objects::HASH: hash}, "ownerReferences": [{"uid": owner}]});
        ReplicaSetSummary::of(&json!({"metadata": metadata, "status": {"availableReplicas": available}}))
    };
    let sets = [set("old", 3, "own"), set("new", 1, "own"), set("new", 9, "other")];
    let rollout = |canary: &str| -> Rollout {
        let strategy = "{canary: {trafficRouting: {maxTrafficWeight: 1000}, steps: [{setWeight: 5}, {pause: {duration: 30}}, {pause: {}}]}}";
        let status = format!(
            "{{stableRS: old, currentPodHash: new, currentStepIndex: 1, desiredReplicas: 10, canary: {canary}}}"
        );
        typed(&format!("{{metadata: {{uid: own}}, spec: {{strategy: {strategy}}}, status: {status}}}"))
    };
    let shares =
        |canary| Revision::all_of(&rollout(canary), &sets).iter().map(|it| (it.percent, it.needed)).collect::<Vec<_>>();
    assert_eq!(shares("{}"), [(75, None), (25, None)]);
    let routed = "{weights: {}, revisions: [{podTemplateHash: old, weight: 850}, {podTemplateHash: new, weight: 150}]}";
    assert_eq!(shares(routed), [(85, Some(9)), (15, Some(2))]);
    let steps: Vec<_> = Step::all_of(&rollout("{}")).into_iter().map(|it| (it.text, it.progress)).collect();
    let expected = [
        ("5/1000 of traffic", Progress::Done),
        ("Pause for 30s", Progress::Current),
        ("Pause until promoted", Progress::Ahead),
    ];
    assert_eq!(steps, expected.map(|(text, progress)| (text.to_owned(), progress)));
}

#[test]
fn a_plot_has_the_single_numbers_and_a_plain_limit() {
    let values = ["[2]", "\"4\"", "", "[1,2]", "\"NaN\""].map(|value| json!({"value": value}));
    let result: MetricResult = serde_json::from_value(json!({"measurements": values})).unwrap();
    let plot = Plot::of(&result, "result[0] <= 6");
    assert_eq!(plot.points.iter().map(|it| it.y).collect::<Vec<_>>(), [Some(0.0), Some(0.5), None, None, None]);
    assert_eq!((plot.limit, plot.marks), (Some((6.0, 1.0)), vec![(2.0, 0.0), (6.0, 1.0)]));
    assert_eq!(Plot::of(&result, "result < 6 || result > 9").limit, None);
}

#[test]
fn of_a_sensitive_analysis_only_verdicts_and_numbers_stay() {
    let measurements =
        "[{phase: Failed, value: '[0.5]', message: secret}, {value: secret, metadata: {warnings: secret}}]";
    let mut status: AnalysisRunStatus =
        typed(&format!("{{message: secret, metricResults: [{{measurements: {measurements}}}]}}"));
    status.withhold();
    assert_eq!(status, typed("{metricResults: [{measurements: [{phase: Failed, value: '0.5'}, {}]}]}"));
}

#[test]
fn a_rollback_tells_the_bundles_that_were_added_since_from_those_that_changed() {
    let history: Vec<PastCommit> = typed(
        "[{commit: c3, startedAt: '2026-01-03T00:00:00Z'}, {commit: c2, startedAt: '2026-01-02T00:00:00Z'}, {commit: c1}]",
    );
    let since = |label: &str, day: u8| {
        let metadata =
            json!({"labels": {keys::COMMIT: label}, "creationTimestamp": format!("2026-01-0{day}T00:00:00Z")});
        Since::of(&serde_json::from_value(json!({"metadata": metadata, "spec": {}})).unwrap(), &history, "c1")
    };
    assert_eq!(
        [since("c1", 1), since("c0", 3), since("c3", 1), since("c3", 2)],
        [Since::Unchanged, Since::Unchanged, Since::Changed, Since::Added]
    );
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_pages_of_a_list_have_each_item_once(total in 0..200_usize, size in 1..60_usize) {
        let page = |number| Paged::new((0..total).collect(), number, size).items;
        let last = total.div_ceil(size);
        prop_assert_eq!((1..=last).flat_map(page).collect::<Vec<_>>(), (0..total).collect::<Vec<_>>());
        prop_assert_eq!((page(0), page(usize::MAX)), (page(1), page(last)));
    }
}
