//! Where a rollback may lead, and what is kept for it.

use bundle_model::{
    api::{Bundle, GitRepo, HelmOp, Intervention},
    source::{NoTarget, Scan, Unavailable, admit_rollback, kept_snapshots, rollback_target, terms_of},
};

use crate::support::typed;

/// A letter for each commit, newest first, which are named c0, c1 and so on. r: Ready, f: Failed, b: rolled back.
fn repo(history: &str) -> GitRepo {
    let past = |(index, letter)| {
        let (outcome, to) = (if letter == 'f' { "Failed" } else { "Ready" }, if letter == 'b' { "x" } else { "''" });
        format!("{{commit: c{index}, snapshot: s{index}, outcome: {outcome}, rolledBackTo: {to}}}")
    };
    let history: Vec<String> = history.chars().enumerate().map(past).collect();
    typed(&format!("{{metadata: {{name: app}}, spec: {{}}, status: {{history: [{}]}}}}", history.join(", ")))
}

fn changed_in(commit: &str) -> Bundle {
    typed(&format!(
        "{{metadata: {{labels: {{fleet.cattle.io/repo-name: app, fleet.cattle.io/commit: {commit}}}}}, spec: {{}}}}"
    ))
}

#[test]
fn the_default_target_was_ready_before_the_last_change_and_stays_stored() {
    for (history, bundle, expected) in [
        ("rr", None, Ok("c1")),
        ("ffbr", None, Ok("c3")),
        ("rf", None, Err(NoTarget::NoneReady)),
        ("rrrrrr", Some(changed_in("c4")), Ok("c5")),
        ("rr", Some(changed_in("c9")), Err(NoTarget::Unchanged)),
    ] {
        let repo = repo(history);
        let target = rollback_target(&repo.status.as_ref().unwrap().history, bundle.as_ref());
        assert!(
            target.iter().all(|it| kept_snapshots(&repo, &Vec::from_iter(&bundle)).contains(&*it.snapshot)),
            "{history}"
        );
        assert_eq!(target.map(|it| &*it.commit), expected, "{history}");
    }
    let mut repo = repo("rrrrrr");
    assert_eq!(kept_snapshots(&repo, &[]), ["s0", "s1", "s2"].into());

    // The last three commits changed nothing that is deployed.
    repo.status.iter_mut().flat_map(|it| &mut it.history[..4]).for_each(|it| it.bundles_digest = "same".into());
    assert_eq!(rollback_target(&repo.status.as_ref().unwrap().history, None).unwrap().commit, "c4");
    assert!(kept_snapshots(&repo, &[]).contains("s4"));
}

#[test]
fn a_rollback_cannot_release_the_newest_commit_or_an_unknown_artifact() {
    let to = |commit| -> Intervention {
        typed(&format!("{{metadata: {{}}, spec: {{action: Rollback, from: c0, to: {commit}}}}}"))
    };
    let mut repo = repo("fr");
    assert_eq!(admit_rollback(&repo, &to("c0")), Err(Unavailable::Newest("c0".into())));
    assert_eq!(admit_rollback(&repo, &to("c7")), Ok(None));
    repo.spec.repo = "oci://registry.test/app".into();
    assert_eq!(admit_rollback(&repo, &to("c7")), Err(Unavailable::Unknown("c7".into())));
    assert!(admit_rollback(&repo, &to("c1")).unwrap().is_some());
}

#[test]
fn a_snapshot_holds_only_for_the_same_paths_targets_and_keys() {
    let of_repo = |spec| terms_of(&typed::<GitRepo>(&format!("{{metadata: {{}}, spec: {{{spec}}}}}")));
    let of_chart = |spec| terms_of(&typed::<HelmOp>(&format!("{{metadata: {{}}, spec: {{{spec}}}}}")));
    assert_eq!(of_repo(""), of_repo("branch: next, paused: true, targets: [{clusterName: a}]"));
    assert!(of_repo("") != of_repo("paths: [db]") && of_repo("") != of_repo("verify: {secretName: keys}"));
    assert!(
        of_chart("") == of_chart("helm: {version: '2'}") && of_chart("") != of_chart("targets: [{clusterName: a}]")
    );
}

/// As in `formats`, this value must never be updated.
#[test]
fn version_1_of_a_snapshot_still_opens() {
    let stored = r#"{"commit":"c1","provenance":{"tag":"","subject":"Add","author":"A","signer":"","range_digest":""},
        "bundles":[{"name":"app","folder":"","options_file":null,"config":{"namespace":"shop"},"notes":[],"contents_id":"s-1",
        "values_id":"","cache_key":null,"memo":null,"kustomizations":null,"is_leftover":false}],
        "errors":[],"skipped":[],"has_transient_error":false,"terms":"00000000000000000000000000000000"}"#;
    let scan = Scan::from_snapshot("s-2", stored.as_bytes()).unwrap();
    assert_eq!(
        (scan.blobs().collect::<Vec<_>>(), &*scan.bundles[0].config.options.namespace),
        (vec![&"s-1".into()], "shop")
    );
}
