mod evidence;

use std::time::Duration;

use bundle_model::{
    api::{BundleDeployment, BundleDeploymentStatus, Cluster, GitRepo, GitRepoSpec, keys},
    deploy::IgnoreRule,
    explain::{Ancestry, CommitProgress, Comparison, ResourceTree, Wanted, preview::repos_reached},
    interventions::Interventions,
    mask::{GeneratedKeys, Mask},
    source::Amendment,
    status::{EventReason, Eventful, repo_status},
};
use serde_json::{Value, json};

static NO_KEYS: GeneratedKeys = GeneratedKeys::NONE;

fn repo(status: &Value) -> GitRepo {
    let mut all = json!({"observedGeneration": 1, "commit": "aaaaaaa1", "pollingCommit": "aaaaaaa1"});
    bundle_model::object::merge(&mut all, status);
    serde_json::from_value(json!({"metadata": {"generation": 1}, "spec": {}, "status": all})).unwrap()
}

#[test]
fn only_a_failure_that_stands_ends_a_wait() {
    let bundle = |state: &str, message: &str| json!({"name": "b", "bundleState": state, "message": message});
    let (failed, dependent) = (
        bundle("ErrApplied", "no such kind"),
        json!({"name": "b", "bundleState": "WaitApplied", "reason": "DependencyNotReady"}),
    );
    let with = |objects: &str, entry: Value| json!({"name": "a", "bundleState": if objects == "modifiedStatus" { "Modified" } else { "NotReady" }, objects: [entry]});
    let starting = with("nonReadyStatus", json!({"summary": {"transitioning": true}}));
    let cases = [
        (json!([failed]), "failed", Some(5)),
        (json!([starting, failed]), "failed", Some(60)),
        (json!([starting, dependent]), "", None),
        (json!([failed, dependent]), "failed", Some(5)),
        (json!([failed, bundle("WaitApplied", "")]), "failed", Some(60)),
        (json!([with("modifiedStatus", json!({"patch": "{}"}))]), "", Some(5)),
        (json!([with("modifiedStatus", json!({"delete": true}))]), "", None),
        (json!([bundle("OutOfSync", "")]), "", None),
    ];
    for (bundles, failure, seconds) in cases {
        let waiting = bundles.as_array().unwrap().iter().filter(|it| it["bundleState"] == "WaitApplied").count();
        let summary = json!({"waitApplied": waiting, "nonReadyResources": bundles});
        let ending = CommitProgress::of(&repo(&json!({"failure": failure, "summary": summary})), None).ending;
        assert_eq!(
            ending.map(|it| (it.outcome.is_ok(), it.after)),
            seconds.map(|s| (false, Duration::from_secs(s))),
            "{bundles}"
        );
    }
}

#[test]
fn a_ready_status_answers_only_for_its_own_commit_spec_and_fetch() {
    let is_over = |status: Value, wanted: Option<&str>| {
        let mut repo = repo(&status);
        repo.status.as_mut().unwrap().conditions =
            serde_json::from_value(json!([{"type": "Ready", "status": "True"}])).unwrap();
        CommitProgress::of(&repo, wanted.map(|commit| Wanted { commit, since: "", ancestry: Ancestry::Unknown }))
            .ending
            .is_some_and(|ending| ending.after.is_zero())
    };
    assert!(is_over(json!({}), Some("aaaaaaa")) && is_over(json!({}), None));
    assert!(!is_over(json!({}), Some("bbbbbbb")));
    assert!(!is_over(json!({"history": [{"commit": "bbbbbbb1", "outcome": "Ready"}]}), Some("bbbbbbb")));
    assert!(!is_over(json!({"observedGeneration": 0}), None));
    assert!(!is_over(json!({"lastWebhookTime": "now"}), None));
}

#[test]
fn an_event_marks_a_transition_and_not_a_new_message() {
    let status = |state: &str, modified: Value| -> BundleDeploymentStatus {
        serde_json::from_value(json!({"display": {"state": state}, "modifiedStatus": modified})).unwrap()
    };
    let story = [
        (status("WaitApplied", json!([{"missing": true}])), vec![]),
        (status("Ready", json!([])), vec![]),
        (status("Modified", json!([{"patch": "1"}])), vec![EventReason::Drifted]),
        (status("Modified", json!([{"patch": "2"}])), vec![]),
        (status("Ready", json!([])), vec![EventReason::DriftResolved]),
        (status("Modified", json!([{"delete": true}])), vec![]),
    ];
    story.into_iter().fold(BundleDeploymentStatus::default(), |before, (after, expected)| {
        assert_eq!(
            after.events_since(&before).iter().map(|event| event.reason).collect::<Vec<_>>(),
            expected,
            "{after:?}"
        );
        after
    });
}

#[test]
fn a_sensitive_render_shows_paths_and_no_value_on_either_side() {
    let object = |url: &str| json!({"kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"url": url}});
    let shown = |is_sensitive| {
        let (live, desired, mask) =
            (&object("by-hand"), &object("from-git"), Mask::of(&crate::support::id("a"), is_sensitive, &NO_KEYS));
        let changes =
            Comparison { live, desired, prediction: None, ignore_rule: &IgnoreRule::default(), mask }.changes();
        changes.into_iter().map(|change| json!([change.path, change.live, change.git])).collect::<Value>()
    };
    assert_eq!(shown(true), json!([["data.url", "***", "***"]]));
    assert_eq!(shown(false), json!([["data.url", "by-hand", "from-git"]]));
}

#[test]
fn another_commit_stands_for_the_wanted_one_only_if_it_contains_it_and_a_pin_ends_the_wait() {
    use Ancestry::{Contains, Lacks, Unknown};
    let past = |outcome| json!({"history": [{"commit": "bbbbbbb1", "outcome": outcome}]});
    let (stale, unready) = (json!({"lastWebhookTime": "", "triedWebhookTime": ""}), json!({"conditions": []}));
    let failed = json!({"conditions": [], "failure": "broken"});
    let mut stale_but_once_ready = past("Ready");
    bundle_model::object::merge(&mut stale_but_once_ready, &stale);
    // The outcome is whether it succeeds, and after how many seconds.
    for (revision, ancestry, status, outcome, needs_fetch) in [
        ("", Contains, json!({}), Some((true, 0)), false),
        ("", Contains, past("Superseded"), Some((true, 0)), false),
        ("", Contains, stale.clone(), Some((true, 5)), true),
        ("", Contains, stale_but_once_ready, Some((true, 60)), true),
        ("", Contains, unready, None, false),
        ("", Contains, failed, Some((false, 5)), false),
        ("", Lacks, json!({}), None, false),
        ("", Unknown, json!({}), None, false),
        ("", Unknown, past("Superseded"), Some((false, 0)), false),
        ("aaaaaaa", Unknown, stale.clone(), Some((false, 0)), false),
        ("aaaaaaa", Lacks, past("Ready"), Some((false, 0)), false),
        ("aaaaaaa", Contains, json!({}), Some((true, 0)), false),
        ("v1", Lacks, stale, Some((false, 60)), true),
        ("v1", Lacks, json!({}), Some((false, 0)), false),
    ] {
        let mut all = json!({"lastWebhookTime": "now", "triedWebhookTime": "now", "conditions": [{"type": "Ready", "status": "True"}]});
        bundle_model::object::merge(&mut all, &status);
        let mut repo = repo(&all);
        repo.spec.revision = revision.into();
        let progress = CommitProgress::of(&repo, Some(Wanted { commit: "bbbbbbb", since: "", ancestry }));
        let found = progress.ending.map(|ending| (ending.outcome.is_ok(), ending.after.as_secs()));
        assert_eq!((found, progress.needs_fetch), (outcome, needs_fetch), "{revision} {ancestry:?} {status}");
    }
}

#[test]
fn the_next_command_fits_the_failure_and_the_cluster_that_it_is_run_in() {
    let next = |reason: &str, workspace: &str, cluster: Option<Value>| {
        let labels = json!({keys::REPO_NAME: "shop", keys::BUNDLE_NAMESPACE: workspace, keys::CLUSTER_NAMESPACE: workspace, keys::CLUSTER: "edge"});
        let status =
            json!({"observedGeneration": 1, "conditions": [{"type": "Deployed", "status": "False", "reason": reason}]});
        let deployment =
            json!({"metadata": {"name": "shop-web", "generation": 1, "labels": labels}, "spec": {}, "status": status});
        let deployment: BundleDeployment = serde_json::from_value(deployment).unwrap();
        let cluster: Option<Cluster> = cluster.map(|annotations| {
            let metadata = json!({"name": "edge", "namespace": workspace, "annotations": annotations});
            serde_json::from_value(json!({"metadata": metadata, "spec": {}})).unwrap()
        });
        let tree = ResourceTree {
            sources: vec![],
            bundles: vec![],
            deployments: vec![&deployment],
            clusters: cluster.iter().collect(),
        };
        let node = tree.tree().remove(0).children.remove(0);
        [vec![node.next], node.notes].concat().join("; ")
    };
    let (local, joined) = (|| Some(json!({})), || Some(json!({keys::JOINED: "true"})));
    assert_eq!(next("ReleaseFailed", "team", local()), "ballast sync shop --force -n team");
    assert_eq!(next("RolledBack", "fleet-default", None), "ballast sync shop --force --context <hub>");
    assert_eq!(
        next("ReleaseFailed", "fleet-default", joined()),
        "ballast sync shop --force; its pods, Events and logs are in that cluster; `ballast status shop-web --context <edge>` shows them"
    );
    assert_eq!(next("RenderFailed", "fleet-local", local()), "ballast diff --repo shop");
    assert_eq!(
        next("Refused", "fleet-default", joined()),
        "ballast diff --repo shop --cluster edge --cluster-context <edge>"
    );
    assert_eq!(next("Contested", "fleet-local", local()), "ballast validate --repo-name shop");
    assert_eq!(next("Forbidden", "fleet-local", local()), "");
}

#[test]
fn a_working_tree_reaches_the_repos_of_its_remote_in_any_spelling() {
    let repo = |url: &str, branch: &str| -> GitRepo {
        serde_json::from_value(json!({"metadata": {}, "spec": {"repo": url, "branch": branch}})).unwrap()
    };
    let (main, staging) =
        (repo("https://git.example.com/a/shop", "main"), repo("https://git.example.com/a/shop", "staging"));
    let (other, remotes) =
        (repo("https://git.example.com/a/other", "main"), ["git@git.example.com:a/Shop.git".to_owned()]);
    let default = repo("https://git.example.com/a/shop", "");
    assert_eq!(repos_reached(&[&main, &other], &remotes, "feature"), (vec![&main], vec![]));
    assert_eq!(repos_reached(&[&default, &main, &staging], &remotes, "main"), (vec![&default, &main], vec![&staging]));
    assert!(repos_reached(&[&main, &staging], &remotes, "feature").0.is_empty());
}

#[test]
fn credentials_stay_with_their_server_when_a_repository_is_added_again() {
    let spec = json!({"repo": "https://a.example.com/x/deploy", "clientSecretName": "deploy-git"});
    let existing: GitRepo = serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
    let entries = |pairs: Value| serde_json::from_value(pairs).unwrap();
    for (url, is_same) in [("https://a.example.com/x/deploy.git", true), ("https://b.example.com/x/deploy", false)] {
        let wanted = GitRepoSpec { repo: url.into(), ..GitRepoSpec::default() };
        let amendment = Amendment { existing: &existing, wanted: &wanted };
        let credentials =
            amendment.credentials(entries(json!({"password": "new"})), &entries(json!({"username": "me"})));
        let found = (
            amendment.risk().is_none(),
            amendment.patch().get("clientSecretName").is_none(),
            credentials.contains_key("username"),
        );
        assert_eq!(found, (is_same, is_same, is_same), "{url}");
    }
}

#[test]
fn a_failure_is_found_among_all_bundles_and_a_wait_for_a_dependency_is_none() {
    let failing = |name: &str, reason: &str| -> BundleDeployment {
        let status = if reason == "DependencyNotReady" { "Unknown" } else { "False" };
        let deployed = json!({"type": "Deployed", "status": status, "reason": reason, "message": "broken"});
        let status = json!({"observedGeneration": 1, "conditions": [deployed]});
        serde_json::from_value(json!({"metadata": {"name": name, "generation": 1}, "spec": {}, "status": status}))
            .unwrap()
    };
    let mut all: Vec<_> = (0..11).map(|n| failing(&format!("app-{n}"), "DependencyNotReady")).collect();
    let failure = |all: &[BundleDeployment]| {
        repo_status(&repo(&json!({})), None, &[], &Vec::from_iter(all), &[], &Interventions::default()).failure
    };
    assert_eq!(failure(&all), "");
    all.push(failing("base", "RenderFailed"));
    assert_eq!(failure(&all), "bundle base: broken");
}

#[test]
fn a_capped_status_counts_the_objects_that_are_being_removed() {
    let status = json!({"observedGeneration": 1, "incompleteState": true,
        "resourceCounts": {"desiredReady": 3, "ready": 2, "orphaned": 12}});
    let deployment: BundleDeployment =
        serde_json::from_value(json!({"metadata": {"generation": 1}, "spec": {}, "status": status})).unwrap();
    let resource_tree =
        ResourceTree { sources: Vec::new(), bundles: Vec::new(), deployments: vec![&deployment], clusters: Vec::new() };
    let warning = &resource_tree.tree()[0].children[0].warnings[0];
    assert!(warning.starts_with("13 objects are not Ready"), "{warning}");
}

#[test]
fn a_wait_names_no_commit_and_has_no_outcome_until_the_agent_has_one() {
    let wanted = Wanted { commit: "bbbbbbb", since: "", ancestry: Ancestry::Unknown };
    let mut repo = repo(&json!({"commit": "", "pollingCommit": ""}));
    for revision in ["", "v1"] {
        repo.spec.revision = revision.into();
        for progress in
            [CommitProgress::of(&repo, Some(wanted)), CommitProgress::of(&repo, None), CommitProgress::of_fetch(&repo)]
        {
            assert_eq!((progress.news.as_str(), progress.ending), ("waiting for the agent to fetch", None));
        }
    }
    repo.status.as_mut().unwrap().polling_commit = "ccccccc1".into();
    assert_eq!(CommitProgress::of(&repo, Some(wanted)).news, "waiting for the agent to read commit ccccccc");
}
