use std::time::Duration;

use bundle_model::{
    api::GitRepo,
    source::{Findings, Gap, NextPoll, Occasion, Scan, Written},
    status::SyncReport,
};

use crate::support::typed;

const INTERVAL: Duration = Duration::from_secs(15);

fn repo(uid: &str, generation: u32, webhook: &str) -> GitRepo {
    typed(&format!(
        "{{metadata: {{name: r, uid: {uid}, generation: {generation}}}, spec: {{}}, status: {{lastWebhookTime: {webhook}}}}}"
    ))
}

fn found(gap: Option<Gap>, failure: Option<&str>) -> Findings {
    Findings {
        occasion: Occasion::of(&repo("a", 1, "noon")),
        scan: Some(Scan { commit: "c1".into(), bundles: Vec::new(), errors: Vec::new(), gap }),
        failure: failure.map(Into::into),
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
            (findings.are_outdated(&now), findings.occasion.is_superseded_by(&now)),
            (is_outdated, is_superseded)
        );
    }
    assert!(findings.expect_no_news(&repo("a", 1, "noon")) && !findings.expect_no_news(&repo("a", 1, "dusk")));
}

#[test]
fn a_lost_scan_is_fetched_at_once_unless_the_remote_has_just_failed() {
    let is_outdated = |failure| Findings { scan: None, ..found(None, failure) }.are_outdated(&repo("a", 1, "noon"));
    assert_eq!([is_outdated(None), is_outdated(Some("down"))], [true, false]);
}

#[test]
fn what_is_incomplete_is_tried_again_even_with_polling_off() {
    let mut repo = repo("a", 1, "noon");
    assert_eq!(found(None, None).next_poll(&repo, INTERVAL), NextPoll::After(INTERVAL));
    repo.spec.disable_polling = true;
    for (findings, next, known_commit) in [
        (found(None, None), NextPoll::OnDemand, Some("c1")),
        (found(None, Some("down")), NextPoll::Retry(INTERVAL), Some("c1")),
        (found(Some(Gap::Failed), None), NextPoll::Retry(INTERVAL), None),
        (found(Some(Gap::Lasting), None), NextPoll::Retry(INTERVAL), Some("c1")),
    ] {
        assert_eq!((findings.next_poll(&repo, INTERVAL), findings.known_commit()), (next, known_commit));
    }
}

#[test]
fn an_old_scan_or_one_that_put_a_chart_off_never_passes_for_news() {
    let done = |fresh_since: Option<&str>| SyncReport::Done {
        commit: "c1".into(),
        errors: Vec::new(),
        withheld: Vec::new(),
        fresh_since: fresh_since.map(Into::into),
    };
    let failed = || SyncReport::FetchFailed { cause: "down".into(), webhook: "noon".into() };
    for (findings, has_changes, reports) in [
        (found(None, None), false, vec![done(Some("noon"))]),
        (found(None, Some("down")), false, vec![failed()]),
        (found(None, Some("down")), true, vec![done(None), failed()]),
        (found(Some(Gap::PutOff), None), true, vec![SyncReport::Writing { commit: "c1".into() }]),
        (found(Some(Gap::PutOff), Some("down")), true, vec![failed()]),
    ] {
        assert_eq!(findings.reports(Written { has_changes, ..Written::default() }), reports);
    }
}
