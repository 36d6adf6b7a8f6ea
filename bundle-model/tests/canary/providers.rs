//! What each provider asks, and what it makes of replies in its documented format.

use bundle_model::{
    analysis::{Arguments, Check, Probe, Query, SecretEntries},
    api::{
        AnalysisPhase::{self, *},
        Measurement, OAuth2, Time,
    },
    http::HttpRequest,
};
use serde_json::json;

use crate::stage::parse;

pub fn query_of(check: &Check) -> &dyn Query {
    let Probe::Query(query) = &check.probe else { panic!("{check:?} is a Job") };
    query.as_ref()
}

fn check(provider: &str, conditions: &str) -> Result<Check, String> {
    let metric = serde_json::from_value(parse(&format!("{{name: m, provider: {{{provider}}}, {conditions}}}")));
    Check::of(&metric.unwrap(), &Arguments::default()).map_err(|error| error.to_string())
}

/// As it is sent 1,000 s after the epoch.
fn request(provider: &str, secret: &str) -> HttpRequest {
    let secret = SecretEntries(serde_json::from_value(parse(&format!("{{{secret}}}"))).unwrap());
    query_of(&check(provider, "").unwrap()).request(&secret, Time::parse("1970-01-01T00:16:40Z").unwrap()).unwrap()
}

fn header<'a>(request: &'a HttpRequest, key: &str) -> &'a str {
    &request.headers.iter().find(|header| header.key == key).unwrap().value
}

fn measure(provider: &str, conditions: &str, status: u16, body: &str) -> Measurement {
    let check = check(provider, conditions).unwrap();
    check.measurement(query_of(&check).read(status, body.as_bytes()), Time::default())
}

/// The outcome and the value under a condition that cannot fail, so that only a lack of data keeps it from passing.
fn outcome(provider: &str, body: &str) -> (AnalysisPhase, String) {
    let Measurement { phase, value, .. } = measure(provider, "failureCondition: 'result == -1'", 200, body);
    (phase, value)
}

#[test]
fn prometheus_is_asked_for_a_range_and_its_warnings_are_recorded() {
    let provider = r#"prometheus: {address: 'http://p/', query: 'a + b', rangeQuery: {start: 'now() - duration("5m")', end: now(), step: 1m}}"#;
    assert_eq!(request(provider, "").url, "http://p/api/v1/query_range?query=a+%2B+b&start=700&end=1000&step=60");
    let series = json!([{"values": [[1, "1"], [2, "2"]]}, {"values": [[1, "3"]]}]);
    let reply = json!({"warnings": ["one store is down"], "data": {"resultType": "matrix", "result": series}});
    let measured = measure(provider, "", 200, &reply.to_string());
    assert_eq!((measured.value.as_str(), measured.metadata.warnings.as_str()), ("[1,2,3]", "one store is down"));
    assert_eq!(outcome(provider, "<html>").0, Error);
}

#[test]
fn a_login_is_a_password_or_a_token_whose_service_is_among_the_checked_hosts() {
    let basic = r#"web: {url: 'http://h', authentication: {basicAuth: {username: me, password: "pw\n"}}}"#;
    assert_eq!(header(&request(basic, ""), "Authorization"), "Basic bWU6cHc=");

    let client = "{tokenUrl: 'http://t', clientId: 'a:b', clientSecret: c, scopes: [x, z]}";
    let check = check(&format!("web: {{url: 'http://h', authentication: {{oauth2: {client}}}}}"), "").unwrap();
    assert_eq!(check.urls, ["http://h", "http://t"]);
    let asked = query_of(&check).oauth2().unwrap().token_request(std::time::Duration::ZERO);
    assert_eq!(asked.body, "grant_type=client_credentials&scope=x+z");
    assert_eq!(header(&asked, "Authorization"), "Basic YSUzQWI6Yw==", "a%3Ab:c");
    let authorize = |status, body: &str| OAuth2::authorize(HttpRequest::default(), status, body.as_bytes());
    assert_eq!(header(&authorize(200, r#"{"access_token": "t"}"#).unwrap(), "Authorization"), "Bearer t");
    assert!(authorize(200, "{}").is_err() && authorize(401, r#"{"access_token": "t"}"#).is_err());
}

#[test]
fn options_that_cannot_work_are_refused_when_they_are_read() {
    for (provider, problem) in [
        ("", "exactly one of prometheus, web"),
        ("prometheus: {address: a, query: q, rangeQuery: {start: '5m', end: now(), step: 1m}}", "needs a start"),
        ("prometheus: {address: a, query: q, rangeQuery: {start: now(), end: now()}}", "needs a step"),
        ("prometheus: {address: a, query: q, authentication: {sigv4: {region: r}}}", "sigv4 is not supported"),
        ("web: {url: u, authentication: {basicAuth: {username: u}}}", "needs a username and a password"),
        ("web: {url: u, authentication: {oauth2: {tokenUrl: t}}}", "needs a tokenUrl, a clientId"),
    ] {
        let refusal = check(provider, "").unwrap_err();
        assert!(refusal.contains(problem), "{provider}: {refusal}");
    }
}
