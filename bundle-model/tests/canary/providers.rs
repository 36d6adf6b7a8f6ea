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
        ("datadog: {queries: {a: q}}", "needs apiVersion v2"),
        ("datadog: {apiVersion: v2, queries: {a: q, b: q}}", "needs a formula"),
        ("datadog: {query: q, interval: '5'}", "needs durations"),
        ("newRelic: {query: q, profile: ../other}", "does not name a Secret"),
        ("graphite: {address: a, query: errors}", "a query with target="),
        ("influxdb: {}", "needs a query"),
    ] {
        let refusal = check(provider, "").unwrap_err();
        assert!(refusal.contains(problem), "{provider}: {refusal}");
    }
}

#[test]
fn datadog_gives_a_number_or_a_list_and_a_failed_query_is_not_one_without_data() {
    const KEYS: &str = r#"api-key: "one\n", app-key: two, address: 'http://d'"#;
    let (v1, v2) = ("datadog: {query: q}", "datadog: {apiVersion: v2, interval: 1m, queries: {a: q}, formula: a * 2}");
    let asked = request(v1, KEYS);
    assert_eq!(asked.url, "http://d/api/v1/query?query=q&from=700&to=1000");
    assert_eq!([header(&asked, "DD-API-KEY"), header(&asked, "DD-APPLICATION-KEY")], ["one", "two"]);
    let query = "{name: a, query: q, data_source: metrics, aggregator: last}";
    let attributes = format!("{{from: 940000, to: 1000000, queries: [{query}], formulas: [{{formula: a * 2}}]}}");
    assert_eq!(parse(&request(v2, KEYS).body)["data"]["attributes"], parse(&attributes));

    let columns = |columns: &str| format!("{{data: {{attributes: {{columns: [{columns}]}}}}}}");
    let grouped = columns("{type: group, values: [[a], [b], [c]]}, {type: number, values: [1, null, 3]}");
    for (provider, reply, phase, value) in [
        (v1, "{series: [{pointlist: [[1, 5], [2, 7]]}]}".into(), Successful, "7"),
        (v1, "{series: [{pointlist: [[1, null]]}]}".into(), Inconclusive, "nil"),
        (v1, "{series: []}".into(), Inconclusive, "nil"),
        (v1, "{series: [], status: error, error: cannot parse}".into(), Error, ""),
        (v1, "{}".into(), Error, ""),
        (v2, columns("{type: number, values: [0.5]}"), Successful, "0.5"),
        (v2, grouped, Successful, "[1,3]"),
        (v2, columns("{type: number, values: [null]}"), Inconclusive, "nil"),
        (v2, "{errors: cannot parse, data: {attributes: {columns: []}}}".into(), Error, ""),
    ] {
        assert_eq!(outcome(provider, &parse(&reply).to_string()), (phase, value.into()), "{reply}");
    }
    assert_eq!(measure(v1, "successCondition: 'default(result, 0) < 1'", 200, r#"{"series": []}"#).phase, Successful);
    let refused = measure(v1, "", 200, r#"{"status": "error", "error": "the key one is revoked"}"#);
    assert!(refused.message.starts_with("Datadog refused the query (details are withheld"), "{refused:?}");
}

#[test]
fn new_relic_gives_one_row_or_several() {
    let provider = "newRelic: {query: SELECT 1}";
    let asked = request(provider, "personal-api-key: k, account-id: '7', region: EU");
    assert_eq!((asked.url.as_str(), header(&asked, "API-Key")), ("https://api.eu.newrelic.com/graphql", "k"));
    assert_eq!(parse(&asked.body)["variables"], json!({"account": 7, "nrql": "SELECT 1", "seconds": 5}));
    for (rows, phase, value) in [
        ("[{rate: 1}]", Successful, "{rate:1}"),
        ("[{rate: 1}, {rate: 2}]", Successful, "[{rate:1},{rate:2}]"),
        ("[{rate: null}]", Inconclusive, "{rate:nil}"),
        ("[]", Inconclusive, "[]"),
        ("null", Error, ""),
    ] {
        let reply = json!({"data": {"actor": {"account": {"nrql": {"results": parse(&format!("[{rows}]"))[0]}}}}});
        assert_eq!(outcome(provider, &reply.to_string()), (phase, value.into()), "{rows}");
    }
}

#[test]
fn graphite_gives_the_first_series_without_its_gaps() {
    let provider = r#"graphite: {address: 'http://g/base', query: "target=sum(\n  a.*\n)&from=-5min&format=png"}"#;
    assert_eq!(request(provider, "").url, "http://g/base/render?target=sum%28a.*%29&from=-5min&format=json");
    for (reply, phase, value) in [
        (r#"[{"datapoints": [[1.5, 60], [null, 120]]}, {"datapoints": [[9, 60]]}]"#, Successful, "[1.5]"),
        (r#"[{"datapoints": [[null, 60]]}]"#, Inconclusive, "[]"),
        ("[]", Inconclusive, "[]"),
        ("{}", Error, ""),
    ] {
        assert_eq!(outcome(provider, reply), (phase, value.into()), "{reply}");
    }
}

#[test]
fn influxdb_gives_the_values_of_every_table_unless_the_query_fails_midway() {
    const TABLE: &str = "#datatype,string,string,double\r\n,result,note,_value\r\n,r,\"a,b\",0.5\r\n,r,,2\r\n\r\n";
    let provider = "influxdb: {query: q}";
    let asked = request(provider, "address: 'http://i', org: a&b, authToken: t");
    assert_eq!((asked.url.as_str(), header(&asked, "Authorization")), ("http://i/api/v2/query?org=a%26b", "Token t"));
    for (reply, phase, value) in [
        (format!("{TABLE}#datatype,long\r\n,_value\r\n,3\r\n"), Successful, "[0.5,2,3]"),
        (format!("{TABLE}#datatype,string,long\r\n,error,reference\r\n,out of memory,\r\n"), Error, ""),
        ("\r\n".into(), Inconclusive, "[]"),
        ("<html>\n<body>".into(), Error, ""),
    ] {
        assert_eq!(outcome(provider, &reply), (phase, value.into()), "{reply}");
    }
}
