//! What each receiver is sent, and when.

use std::time::Duration;

use bundle_model::{
    api::{GitRepo, Notifier, NotifierType, NotifierType::*, Time},
    http::HttpRequest,
    notify::{Answer, Next, Notification, Outbox, Receiver, ReceiverError, Verdict, sink_of},
    object::Lookup,
};
use serde_json::{Value, json};

use crate::support::{time, typed};

const NOW: &str = "2026-01-10T09:00:00Z";
const HOSTILE: &str = "<!channel> <at>all</at> [x](http://a.test) *b* {{DATE(2020)}} 🚀";

/// Its transitions are numbered from `first`.
fn repo(name: &str, url: &str, first: i64, kinds: &[&str]) -> GitRepo {
    let transition = |(sequence, kind)| json!({"sequence": sequence, "type": kind, "time": NOW, "commit": "abc", "subject": HOSTILE, "author": HOSTILE, "message": HOSTILE.repeat(5)});
    let status = json!({"transitions": (first..).zip(kinds).map(transition).collect::<Value>()});
    typed(
        &json!({"metadata": {"name": name, "namespace": "a", "uid": name}, "spec": {"repo": url}, "status": status})
            .to_string(),
    )
}

fn last(repo: &GitRepo) -> Notification<'_> {
    Notification { source: repo, transition: repo.status.as_ref().unwrap().transitions.last().unwrap(), site: None }
}

fn request(kind: NotifierType, address: &str, url: &str) -> Result<(HttpRequest, Value), ReceiverError> {
    let receiver = Receiver::new(&typed(&format!("{{address: '{address}', token: t}}")), &[])?;
    let request = sink_of(kind).request(&receiver, last(&repo("app", url, 1, &["Failed"])))?;
    let body = serde_json::from_str(&request.body).unwrap();
    Ok((request, body))
}

#[test]
fn each_git_host_gets_its_own_url_and_state() {
    for (kind, address, url, expected, state) in [
        (
            GitHub,
            "https://github.com",
            "git@github.com:o/r.git",
            "https://api.github.com/repos/o/r/statuses/abc",
            "failure",
        ),
        (
            GitHub,
            "https://git.test",
            "https://user:pw@git.test/o/r",
            "https://git.test/api/v3/repos/o/r/statuses/abc",
            "failure",
        ),
        (
            GitLab,
            "https://git.test",
            "https://git.test/g/sub/r.git",
            "https://git.test/api/v4/projects/g%2Fsub%2Fr/statuses/abc",
            "failed",
        ),
        (
            GitLab,
            "https://git.test/lab/",
            "https://git.test/lab/g/r",
            "https://git.test/lab/api/v4/projects/g%2Fr/statuses/abc",
            "failed",
        ),
        (
            Gitea,
            "https://git.test/o/r",
            "ssh://git@git.test:2222/o/r.git",
            "https://git.test/api/v1/repos/o/r/statuses/abc",
            "failure",
        ),
        (
            Bitbucket,
            "https://bitbucket.org",
            "https://bitbucket.org/o/r",
            "https://api.bitbucket.org/2.0/repositories/o/r/commit/abc/statuses/build",
            "FAILED",
        ),
        (
            Bitbucket,
            "https://git.test",
            "https://git.test/scm/p/r.git",
            "https://git.test/rest/api/latest/projects/p/repos/r/commits/abc/builds",
            "FAILED",
        ),
        (
            AzureDevOps,
            "https://az.test/o",
            "git@ssh.az.test:v3/o/p/r",
            "https://az.test/o/p/_apis/git/repositories/r/commits/abc/statuses?api-version=7.1",
            "failed",
        ),
        (
            AzureDevOps,
            "https://az.test",
            "https://az.test/o/p/_git/r",
            "https://az.test/o/p/_apis/git/repositories/r/commits/abc/statuses?api-version=7.1",
            "failed",
        ),
    ] {
        let (request, body) = request(kind, address, url).unwrap();
        assert_eq!((request.url.as_str(), body.text("/state")), (expected, state));
        assert!(body.text("/description").chars().count() <= 140 && !request.body.contains('🚀'), "{body}");
    }
    assert_eq!(request(GitHub, "https://git.test", "git@git.test:../../admin").unwrap_err(), ReceiverError::Repository);
    assert!(!request(Webhook, "https://a.test", "https://user:hidden@git.test/o/r").unwrap().0.body.contains("hidden"));
}

#[test]
fn text_from_git_mentions_nobody_and_adds_no_markup() {
    let (slack, body) = request(Slack, "https://a.test", "").unwrap();
    assert!(!slack.body.contains('<') && body.text("/text").contains("Author: &lt;!channel&gt;"), "{body}");
    assert_eq!(json!([body["mrkdwn"], body["link_names"], body["parse"]]), json!([false, false, "none"]));
    let (teams, body) = request(Teams, "https://a.test", "").unwrap();
    let runs = body.items("/attachments/0/content/body").iter().flat_map(|block| block.items("/inlines"));
    assert!(
        runs.clone().all(|run| run["type"] == "TextRun") && runs.clone().any(|run| run.text("/text").contains("*b*"))
    );
    assert!(!teams.body.contains("{{"), "{body}");
}

#[test]
fn a_gate_after_the_outcome_does_not_make_a_commit_pending_again() {
    let is_sent = |kinds| sink_of(GitHub).accepts(last(&repo("app", "https://git.test/o/r", 1, kinds)));
    assert!(is_sent(&["Ready", "Started", "Frozen"]) && !is_sent(&["Started", "Ready", "Frozen"]));
    assert!(!is_sent(&["Started", "Failed", "Approved"]) && !is_sent(&["Started", "Paused"]));
}

#[test]
fn an_answer_decides_whether_and_when_to_try_again() {
    let later = |seconds| Verdict::Throttled(time(NOW) + Duration::from_secs(seconds));
    let reset = (time(NOW).unix_seconds() + 90).to_string();
    let answer = |status, retry_after, limit_reset, body: &'static str| Answer {
        status,
        retry_after,
        limit_reset,
        body: body.as_bytes(),
    };
    for (kind, answer, expected) in [
        (Webhook, answer(204, "", "", ""), Verdict::Delivered),
        (Webhook, answer(503, "7", "", ""), later(7)),
        (Webhook, answer(429, "Sat, 10 Jan 2026 09:00:30 GMT", "", ""), later(30)),
        (Webhook, answer(429, "99999999999", "", ""), later(3600)),
        (Webhook, answer(429, "", "", ""), later(60)),
        (GitHub, answer(403, "", &reset, ""), later(90)),
        (GitHub, answer(422, "", "", "secret"), Verdict::Rejected("the receiver answered 422".into())),
        (GitLab, answer(400, "", "", "Cannot transition status via :run"), Verdict::Delivered),
        (
            Slack,
            answer(200, "", "", r#"{"ok":false,"error":"not_in_channel"}"#),
            Verdict::Failed("Slack answered with the error not_in_channel".into()),
        ),
        (AzureDevOps, answer(203, "", "", ""), Verdict::Failed("Azure DevOps does not accept the token".into())),
    ] {
        assert_eq!(answer.verdict(sink_of(kind), time(NOW)), expected);
    }

    let repo = repo("app", "https://git.test/o/r", 1, &["Failed"]);
    let posted = request(GitHub, "https://git.test", "https://git.test/o/r").unwrap().1;
    let lookup = |status, listing: Value| {
        Answer { status, body: listing.to_string().as_bytes(), ..Answer::default() }.verdict_of_lookup(
            sink_of(GitHub),
            last(&repo),
            time(NOW),
        )
    };
    assert_eq!(lookup(200, json!({"statuses": [posted]})), Some(Verdict::Delivered));
    assert_eq!([lookup(200, json!({"statuses": []})), lookup(403, Value::Null)], [None, None]);
    assert!(
        lookup(429, Value::Null) == Some(later(60)) && matches!(lookup(502, Value::Null), Some(Verdict::Failed(_)))
    );
}

fn notifier(spec: &str, created: &str) -> Notifier {
    typed(&format!("{{metadata: {{name: hook, creationTimestamp: '{created}'}}, spec: {{type: webhook, {spec}}}}}"))
}

/// Makes one attempt as a new agent would, from the stored status alone. Returns its id, or when the next is due.
fn attempt(notifier: &mut Notifier, repos: [&GitRepo; 2], now: Time, verdict: Verdict) -> String {
    let mut outbox = Outbox::new(notifier, &[repos[0], repos[1]], None, now);
    let done = match outbox.next() {
        Next::Send(notification) => {
            outbox.record(notification, verdict, now);
            notification.id()
        }
        Next::WaitUntil(due) => format!("in {}s", now.until(due).as_secs()),
        Next::Idle => "idle".into(),
    };
    notifier.status = Some(outbox.status(None));
    done
}

#[test]
fn each_source_is_sent_in_order_and_a_failing_one_holds_up_no_other() {
    let (a, b) = (repo("a", "", 1, &["Started", "Paused", "Ready"]), repo("b", "", 1, &["Started"]));
    let (mut notifier, failed) = (notifier("events: [Started, Ready]", NOW), || Verdict::Failed("down".into()));
    let at = |seconds| time(NOW) + Duration::from_secs(seconds);
    for (second, verdict, expected) in [
        (0, failed(), "a-1"),
        (0, Verdict::Delivered, "b-1"),
        (1, failed(), "a-1"),
        (1, failed(), "in 2s"),
        (3, Verdict::Throttled(at(60)), "a-1"),
        (10, failed(), "in 50s"),
        (60, Verdict::Delivered, "a-1"),
        (60, Verdict::Delivered, "a-3"),
        (60, failed(), "idle"),
    ] {
        assert_eq!(attempt(&mut notifier, [&a, &b], at(second), verdict), expected, "after {second}s");
    }
}

#[test]
fn the_past_is_not_sent_and_what_is_given_up_is_counted() {
    let (a, b) = (repo("a", "", 1, &["Started"]), repo("b", "", 8, &["Ready"]));
    let dropped = |created, now| {
        let mut notifier = notifier("", created);
        (attempt(&mut notifier, [&a, &b], time(now), Verdict::Delivered), notifier.status.unwrap().dropped)
    };
    assert_eq!(dropped("2026-01-10T09:00:01Z", "2026-01-10T09:00:01Z"), ("idle".into(), 0));
    assert_eq!(dropped(NOW, NOW), ("a-1".into(), 7));
    assert_eq!(dropped(NOW, "2026-01-11T09:00:00Z"), ("idle".into(), 9));
}

#[test]
fn a_receiver_must_be_on_an_allowed_host() {
    let allowed = ["hooks.test".parse().unwrap()];
    let fault = |address| Receiver::new(&typed(&format!("address: '{address}'")), &allowed).err();
    assert_eq!(fault("https://hooks.test/a"), None);
    assert_eq!(fault("https://hooks.test@other.test/"), Some(ReceiverError::Host));
    assert_eq!(fault("file:///etc/passwd"), Some(ReceiverError::Address));
}

#[test]
fn each_receiver_is_linked_to_the_page_of_the_source() {
    let (repo, site) =
        (repo("app", "https://git.test/o/p/_git/r", 1, &["Failed"]), "https://view.test".parse().unwrap());
    let receiver = Receiver::new(&typed("{address: 'https://git.test', token: t}"), &[]).unwrap();
    for (kind, field) in [
        (Webhook, "/data/url"),
        (Slack, "/text"),
        (Teams, "/attachments/0/content/actions/0/url"),
        (GitHub, "/target_url"),
        (GitLab, "/target_url"),
        (Gitea, "/target_url"),
        (Bitbucket, "/url"),
        (AzureDevOps, "/targetUrl"),
    ] {
        let request = sink_of(kind).request(&receiver, Notification { site: Some(&site), ..last(&repo) }).unwrap();
        let body: Value = serde_json::from_str(&request.body).unwrap();
        assert!(body.text(field).contains("https://view.test/gitrepos/a/app"), "{body}");
    }
}
