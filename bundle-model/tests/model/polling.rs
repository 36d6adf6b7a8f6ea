use std::time::Duration;

use bundle_model::{
    api::GitRepo,
    cause::{Cause, Reason},
    source::{Findings, NextPoll, PollTrigger, Provenance, RefCheckBackoff, Reference, Refs, Scan, SyncOutcome},
    status::SyncReport,
};

use crate::support::typed;

const INTERVAL: Duration = Duration::from_secs(15);

fn repo(uid: &str, generation: u32, webhook: &str) -> GitRepo {
    typed(&format!(
        "{{metadata: {{name: r, uid: {uid}, generation: {generation}}}, spec: {{}}, status: {{lastWebhookTime: {webhook}}}}}"
    ))
}

/// What became of a chart that one bundle of the commit needs.
#[derive(Clone, Copy, PartialEq)]
enum Chart {
    Failed,
    Awaited,
}

fn downloading() -> Cause {
    Cause::new(Reason::Waiting, "downloading")
}

fn fetch_failed(message: &str) -> Cause {
    Cause::new(Reason::FetchFailed, message)
}

fn found(chart: Option<Chart>, failure: Option<&str>) -> Findings {
    Findings {
        trigger: PollTrigger::of(&repo("a", 1, "noon")),
        scan: Some(Scan {
            commit: "c1".into(),
            errors: (chart == Some(Chart::Awaited)).then(downloading).into_iter().collect(),
            has_transient_error: chart == Some(Chart::Failed),
            ..Scan::default()
        }),
        failure: failure.map(fetch_failed),
    }
}

#[test]
fn a_webhook_brings_a_poll_forward_and_only_a_new_spec_ends_one() {
    let findings = found(None, None);
    for (now, is_outdated, is_superseded) in [
        (repo("a", 1, "noon"), false, false),
        (repo("a", 1, "dusk"), true, false),
        (repo("a", 2, "noon"), true, true),
        (repo("b", 1, "noon"), true, true),
    ] {
        assert_eq!(
            (findings.are_outdated(&now), findings.trigger.is_superseded_by(&now)),
            (is_outdated, is_superseded)
        );
    }
}

#[test]
fn news_is_expected_after_a_webhook_or_any_failure() {
    for (findings, webhook, is_routine) in [
        (found(None, None), "noon", true),
        (found(None, None), "dusk", false),
        (found(None, Some("down")), "noon", false),
        (found(Some(Chart::Failed), None), "noon", false),
    ] {
        assert_eq!(findings.expect_no_news(&repo("a", 1, webhook)), is_routine, "{findings:?} at {webhook}");
    }
}

#[test]
fn a_lost_scan_is_fetched_at_once_unless_the_remote_has_just_failed() {
    let is_outdated = |failure| Findings { scan: None, ..found(None, failure) }.are_outdated(&repo("a", 1, "noon"));
    assert_eq!([is_outdated(None), is_outdated(Some("down"))], [true, false]);
}

#[test]
fn what_has_failed_is_tried_again_even_with_polling_off() {
    let mut repo = repo("a", 1, "noon");
    assert_eq!(found(None, None).next_poll(&repo, INTERVAL), NextPoll::After(INTERVAL));
    repo.spec.disable_polling = true;
    for (findings, next, known_commit) in [
        (found(None, None), NextPoll::OnDemand, Some("c1")),
        (found(None, Some("down")), NextPoll::Retry(INTERVAL), Some("c1")),
        (Findings::default(), NextPoll::Retry(INTERVAL), None),
        (found(Some(Chart::Failed), None), NextPoll::Retry(INTERVAL), None),
        (found(Some(Chart::Awaited), None), NextPoll::OnDemand, None),
    ] {
        assert_eq!(
            (findings.next_poll(&repo, INTERVAL), findings.known_tip().as_ref().map(|it| &*it.commit)),
            (next, known_commit)
        );
    }
}

#[test]
fn an_old_scan_never_passes_for_news() {
    let done = |fresh_since: Option<&str>| SyncReport::Done {
        snapshot: String::new(),
        digest: String::new(),
        provenance: Provenance::default(),
        commit: "c1".into(),
        errors: vec![Cause::warning("broken")],
        withheld: vec!["paused".into()],
        skipped: Vec::new(),
        fresh_since: fresh_since.map(Into::into),
    };
    let failed = || SyncReport::FetchFailed { cause: fetch_failed("down"), webhook: "noon".into() };
    for (findings, has_changes, reports) in [
        (found(None, None), false, vec![done(Some("noon"))]),
        (found(None, Some("down")), false, vec![failed()]),
        (Findings { scan: None, ..found(None, Some("down")) }, false, vec![failed()]),
        (found(None, Some("down")), true, vec![done(None), failed()]),
    ] {
        let written = SyncOutcome {
            has_changes,
            errors: vec![Cause::warning("broken")],
            withheld: vec!["paused".into()],
            digest: String::new(),
        };
        assert_eq!(findings.reports(&repo("a", 1, "noon"), findings.scan.as_ref(), written), reports);
    }
}

#[test]
fn a_chart_that_is_awaited_is_no_error_and_hides_none() {
    let reports = |repo: &GitRepo, errors: &[Cause]| {
        let written = SyncOutcome { errors: errors.into(), ..SyncOutcome::default() };
        let findings = found(Some(Chart::Awaited), None);
        findings.reports(repo, findings.scan.as_ref(), written)
    };
    let (mut repo, broken) = (repo("a", 1, "noon"), Cause::warning("broken"));
    let waiting = [SyncReport::Writing { commit: "c1".into(), awaited: Some(downloading()) }];
    assert_eq!(reports(&repo, &[downloading()]), waiting);
    let both = reports(&repo, &[downloading(), broken.clone()]);
    assert!(matches!(&both[..], [SyncReport::Done { errors, .. }] if *errors == [broken]), "{both:?}");

    // As after a restart, and then after `ballast sync`.
    for (answered, expected) in [("noon", &[][..]), ("dawn", &waiting)] {
        repo.status = typed(&format!(
            "{{commit: c1, gitJobStatus: Failed, polledGeneration: 1, lastWebhookTime: noon, polledWebhookTime: {answered}}}"
        ));
        assert_eq!(reports(&repo, &[downloading()]), expected);
    }
}

#[test]
fn the_cheap_check_is_tried_again_after_a_failure_and_seldom_if_it_always_fails() {
    let mut backoff = RefCheckBackoff::default();
    backoff.failed();
    assert!(backoff.is_due(), "one lost connection costs one fetch");
    let failures = (0..1000).filter(|_| backoff.is_due().then(|| backoff.failed()).is_some()).count();
    assert!((15..30).contains(&failures), "{failures}");
    backoff.succeeded();
    backoff.failed();
    assert!(backoff.is_due());
}

#[test]
fn a_range_means_its_highest_whole_version_and_a_frozen_commit_keeps_its_tag() {
    let tags = ["v1.2.0", "v1.10.0", "v1.10.0^{}", "1.9.0", "v1.11.0-rc.1", "v1.12", "v2.0.0", "app/v1.13.0", "latest"];
    let mut refs: Refs = tags.iter().map(|tag| (format!("refs/tags/{tag}"), format!("at-{tag}"))).collect();
    refs.insert("refs/heads/v1.14.0".into(), "branch".into());
    let find = |range: &str, frozen| {
        Reference::Range(range.into()).find(&refs, frozen).map(|tip| format!("{} {}", tip.tag(), tip.commit))
    };
    for (range, frozen, expected) in [
        ("1.x", None, Some("v1.10.0 at-v1.10.0^{}")),
        ("<1.10", None, Some("1.9.0 at-1.9.0")),
        (">=1.0.0-0 <2", None, Some("v1.11.0-rc.1 at-v1.11.0-rc.1")),
        ("*", None, Some("v2.0.0 at-v2.0.0")),
        ("3.x", None, None),
        ("1.x", Some("at-v1.2.0"), Some("v1.2.0 at-v1.2.0")),
        ("1.x", Some("untagged"), Some(" untagged")),
    ] {
        assert_eq!(find(range, frozen).as_deref(), expected, "{range}");
    }
}

#[test]
fn no_branch_or_tag_overrides_a_full_hash() {
    let hash = "ab".repeat(20);
    let refs: Refs = ["heads", "tags"].map(|folder| (format!("refs/{folder}/{hash}"), "another".into())).into();
    assert_eq!(Reference::Revision(hash.clone()).find(&refs, None).map(|tip| tip.commit), Some(hash));
}
