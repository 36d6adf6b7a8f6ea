use std::time::Duration;

use bundle_model::{
    analysis::{
        Arguments, Check, Datum, Expression, ExpressionError, HostPattern, ProbeError, analyses_of, assess,
        job_outcome, run_spec, templates_of,
    },
    api::{
        AnalysisPhase::{self, *},
        AnalysisRun, AnalysisRunStatus, AnalysisUse, Measurement, TemplateRef, Time,
    },
    rollout::Run,
};
use proptest::{prelude::*, test_runner::RngSeed};

use crate::{
    providers::query_of,
    stage::{parse, rollout},
};

const QUERY: &str = "name: m, provider: {prometheus: {address: 'http://p', query: up}}";

fn check(fields: &str) -> Check {
    Check::of(&serde_json::from_value(parse(&format!("{{{QUERY}, {fields}}}"))).unwrap(), &Arguments::default())
        .unwrap()
}

#[test]
fn conditions_are_read_as_argo_reads_them() {
    let result = Datum::from(&parse("{ok: true, count: '12', rates: [0.5, 0.01], pods: [{up: true}], tag: v1.2}"));
    for holds in [
        "result.ok && !(result.ok == false)",
        "len(result.rates) > 0 and result.rates[1] < 0.02 && result.rates[-1] == 1e-2",
        "all(result.rates, {# <= .5}) && any(result.rates, # > 0.1) && all(result.pods, .up)",
        "asInt(result.count) % 5 == 2 && asFloat(result['count']) / 2 - 1 * 3 == 3",
        "result.tag in ['v1.2', \"v2\"] && 'x' not in result && result.tag startsWith 'v1'",
        "isNil(result.absent) && default(result.absent, 1) == 1 && (result.absent ?? 2) == 2",
        "result.ok || result.rates[9] > 1",
        "-1 < 0 && isNaN(0 / 0) && isInf(1 / 0) && not false",
        "max(result.rates) == 0.5 && min(result.rates, 0) == 0 && sum([1, 2]) == 3 && mean(1, 2, 6) == 3",
        "median([9, 1, 2, 4]) == 3 && isNaN(max([1, 0 / 0])) && isNil(mean([])) && sum([]) == 0",
        "count(result.rates, # > 0.1) == 1 && (result.rates | map(# * 2) | first()) == 1 && last([]) == nil",
        "0 < result.rates[0] < 1 && !(0 < 5 < 1) && 3 >= 3 > 2 && 'a' < 'b'",
        "(result.ok ? 1 : 2) == 1 && (false ? 1 : true ?.5 : 3) == 0.5",
        "result.absent?.deep.er == nil && result?.pods?.[0].up",
        "2 ** 3 ** 2 == 512 && -2 ^ 2 == -4 && 2 * 3 ** 2 == 18 && round(1.5) + ceil(0.1) + floor(1.9) == 4",
        "int(result.count) == 12 && float('1.5') == 1.5 && string(12) == result.count",
        "result.tag matches '^v[0-9]' && result.tag not matches 'x' && result.tag not contains 'x'",
        "upper(trim(' a ') + 'b') == 'AB' && hasPrefix(lower('AB'), 'a') && 'up' in keys(result.pods[0])",
        "now() + duration('1h30m') == date('1970-01-01T02:30:00+01:00') && date('1970-01-02') - now() > duration('23h')",
    ] {
        assert_eq!(
            holds.parse::<Expression>().and_then(|expression| expression.holds_for(&result, Time::default())),
            Ok(true),
            "{holds}"
        );
    }
    for broken in
        ["result", "result.rates[2] > 0", "result.tag > 1", "1 +", "resul", "len(1, 2)", "'open", &"(".repeat(99)]
    {
        assert!(
            broken.parse::<Expression>().and_then(|expression| expression.holds_for(&result, Time::default())).is_err(),
            "{broken}"
        );
    }
}

#[test]
fn a_condition_that_could_never_be_evaluated_is_refused_when_it_is_read() {
    for broken in ["# > 1", "all(#, true)", ".up", "max()", "a ? 1", "1 not 2", "result matches '('", "duration('5')"] {
        assert!(broken.parse::<Expression>().is_err(), "{broken}");
    }
}

#[test]
fn the_work_and_the_memory_of_a_condition_are_bounded() {
    let result = Datum::List(vec![Datum::Number(1.0); 10_000]);
    let holds = |text: &str| text.parse::<Expression>().unwrap().holds_for(&result, Time::default());
    assert_eq!(holds("all(result, # <= len(result))"), Ok(true));
    for costly in ["len(map(result, result)) > 0", "all(result, sum(result) > 0)", "all(result, 'a' matches 'a')"] {
        assert_eq!(holds(costly), Err(ExpressionError::TooComplex), "{costly}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_condition_panics(text in r"(result|all|len|in|map|max|not|[-:*^0-9.e#é'\\(){}\[\],!<&|? ]){0,24}") {
        let _ = text.parse::<Expression>().map(|expression| expression.holds_for(&Datum::List(vec![Datum::Nil]), Time::default()));
    }
}

#[test]
fn an_empty_or_undefined_result_is_no_pass_unless_a_condition_says_so() {
    let both = "successCondition: 'result[0] < 1', failureCondition: 'result[0] > 2'";
    for (fields, result, phase) in [
        ("successCondition: 'result[0] < 1'", &[0.5][..], Successful),
        ("successCondition: 'result[0] < 1'", &[1.5], Failed),
        (both, &[1.5], Inconclusive),
        (both, &[], Error),
        ("failureCondition: 'result[0] > 2'", &[f64::NAN], Inconclusive),
        ("successCondition: 'all(result, # < 1)'", &[], Inconclusive),
        ("", &[], Inconclusive),
        ("successCondition: 'len(result) == 0 || result[0] < 1'", &[], Successful),
        ("successCondition: 'isNaN(result[0])'", &[f64::NAN], Successful),
    ] {
        assert_eq!(
            check(fields).judge(&Datum::List(result.iter().copied().map(Datum::Number).collect()), Time::default()).0,
            phase,
            "{fields} {result:?}"
        );
    }
}

fn verdict(fields: &str, outcomes: &[AnalysisPhase], terminate: bool) -> (AnalysisPhase, Option<Duration>) {
    let (mut run, mut status, checks, now) =
        (AnalysisRun::default(), AnalysisRunStatus::default(), [check(fields)], Time::default());
    assess(&run, &mut status, &checks, now);
    for phase in outcomes {
        let measurement = Measurement { phase: *phase, finished_at: Some(now), ..Measurement::default() };
        checks[0].record(&mut status.metric_results[0], measurement);
    }
    run.spec.terminate = terminate;
    let next = assess(&run, &mut status, &checks, now).first().map(|due| now.until(due.at));
    (status.phase, next)
}

#[test]
fn limits_decide_a_metric() {
    let seconds = |seconds| Some(Duration::from_secs(seconds));
    assert_eq!(verdict("initialDelay: 5s", &[], false), (Running, seconds(5)));
    assert_eq!(verdict("interval: 1m", &[Successful], false), (Running, seconds(60)));
    assert_eq!(verdict("", &[Error; 4], false), (Running, seconds(10)));
    for (fields, outcomes, terminate, phase) in [
        ("", &[Error; 5][..], false, Error),
        ("count: 2, interval: 1s, failureLimit: 1", &[Failed, Successful], false, Successful),
        ("count: 9, interval: 1s, failureLimit: '1'", &[Failed, Failed], false, Failed),
        ("count: 1, failureLimit: 1", &[Failed], false, Failed),
        (
            "interval: 1s, failureLimit: -1, consecutiveSuccessLimit: 2",
            &[Failed, Successful, Successful],
            false,
            Successful,
        ),
        (
            "count: 2, interval: 1s, failureLimit: 1, consecutiveSuccessLimit: 2",
            &[Failed, Successful],
            false,
            Inconclusive,
        ),
        ("interval: 1s", &[Successful], true, Successful),
        ("interval: 1s", &[], true, Inconclusive),
    ] {
        assert_eq!(verdict(fields, outcomes, terminate), (phase, None), "{fields} {outcomes:?}");
    }
}

#[test]
fn arguments_come_from_the_rollout_and_every_one_must_have_a_value() {
    let template = "{args: [{name: app}, {name: limit, value: '1'}], metrics: [{name: m, provider: {web: {url: 'http://h/{{ args.app }}/{{args.limit}}'}}}]}";
    let url = |args: &str| {
        let using = serde_json::from_value(parse(&format!("{{args: [{args}]}}"))).unwrap();
        let made = run_spec(&rollout(1, ""), &using, &[serde_json::from_value(parse(template)).unwrap()]);
        made.map(|(_, checks)| checks[0].urls[0].clone()).map_err(|error| error.to_string())
    };
    assert_eq!(
        url("{name: app, valueFrom: {fieldRef: {fieldPath: \"spec.template.metadata.labels['app']\"}}}").unwrap(),
        "http://h/web/1"
    );
    assert_eq!(
        url("{name: app, value: '{{args.limit}}'}, {name: limit, value: '2'}").unwrap(),
        "http://h/{{args.limit}}/2"
    );
    assert_eq!(url("").unwrap_err(), "the argument app has no value");
}

#[test]
fn a_host_pattern_allows_what_it_names_and_no_more() {
    let allows = |pattern: &str, host, port| pattern.parse::<HostPattern>().unwrap().allows(host, port);
    assert!(
        allows("prom", "PROM", 1)
            && allows("prom:9090", "prom", 9090)
            && allows("*.svc", "a.b.svc", 80)
            && allows("[::1]", "[::1]", 1)
    );
    assert!(!allows("prom:9090", "prom", 80) && !allows("*.svc", "evilsvc", 80) && !allows("prom", "prom.example", 80));
    assert!("http://prom".parse::<HostPattern>().is_err() && "*".parse::<HostPattern>().is_err());
}

#[test]
fn a_secret_may_hold_a_url_but_may_not_be_written_into_a_job() {
    let made = |provider: &str| {
        let template = format!(
            "{{args: [{{name: s, valueFrom: {{secretKeyRef: {{name: a, key: b}}}}}}], metrics: [{{name: m, provider: {provider}}}]}}"
        );
        run_spec(&rollout(1, ""), &AnalysisUse::default(), &[serde_json::from_value(parse(&template)).unwrap()])
    };
    assert!(made("{web: {url: 'http://{{args.s}}/'}}").unwrap().1[0].urls.is_empty());
    assert!(made("{job: {spec: {a: '{{args.s}}'}}}").unwrap_err().problem.contains("env.valueFrom"));
}

#[test]
fn a_job_whose_pod_never_appears_is_inconclusive_in_the_end() {
    let job = parse("{metadata: {creationTimestamp: '1970-01-01T00:00:00Z'}}");
    let after =
        |minutes| job_outcome(&job, &[], Time::default() + Duration::from_mins(minutes)).map(|(phase, _)| phase);
    assert_eq!([after(9), after(10)], [None, Some(Inconclusive)]);
}

#[test]
fn a_string_has_the_escapes_of_expr_and_no_others() {
    let holds = |literal: &str, text: &str| {
        format!("result == '{literal}'").parse::<Expression>()?.holds_for(&Datum::Text(text.into()), Time::default())
    };
    assert_eq!(holds(r#"\t\r\n\a\b\f\v\\\'\""#, "\t\r\n\x07\x08\x0c\x0b\\'\""), Ok(true));
    assert_eq!(holds(r"\x41\101\u00e9\U0001F600", "AAé😀"), Ok(true));
    for unknown in [r"\d", r"\x4", r"\400", r"\ud800", r"\UFFFFFFFF"] {
        assert!(holds(unknown, "").is_err(), "{unknown}");
    }
}

#[test]
fn a_metric_that_uses_a_secret_records_nothing_that_came_from_it_or_from_the_server() {
    const HEADER: &str = "headers: [{key: k, value: 'Bearer {{args.s}}'}]";
    // What a server may make of the secret `hunter2`: any part of it, in any encoding.
    const ECHO: &str = "aHVudGVyMg";
    let mut arguments = Arguments::default();
    arguments.insert("s", "hunter2".into(), true);
    let check = |fields: &str| Check::of(&serde_json::from_value(parse(&format!("{{{fields}}}"))).unwrap(), &arguments);
    let (echo, refusal) = (format!(r#"{{"a": "{ECHO}"}}"#), format!(r#"{{"status": "error", "error": "{ECHO}"}}"#));
    let warning = format!(r#"{{"warnings": ["{ECHO}"], "data": {{"resultType": "vector", "result": []}}}}"#);
    let web = |fields: &str| format!("name: m, provider: {{web: {{url: 'http://h', {fields}}}}}");
    for (fields, reply) in [
        (web(HEADER), Ok(echo.as_str())),
        (web(HEADER), Ok(ECHO)),
        (web(HEADER), Err(bundle_model::http::HttpError::Transport(ECHO.into()).into())),
        (web(HEADER), Err(ProbeError::Forbidden(ECHO.into()))),
        (web("jsonPath: '{{args.s}}'"), Ok(&echo)),
        (web("method: POST, jsonBody: {a: ['{{args.s}}']}"), Ok(&echo)),
        ("name: '{{args.s}}', provider: {web: {url: 'http://h'}}".into(), Ok(&echo)),
        (format!("name: m, provider: {{prometheus: {{address: 'http://p', query: up, {HEADER}}}}}"), Ok(&refusal)),
        (format!("name: m, provider: {{prometheus: {{address: 'http://p', query: up, {HEADER}}}}}"), Ok(&warning)),
    ] {
        let check = check(&fields).unwrap();
        let measurement =
            check.measurement(reply.and_then(|body| query_of(&check).read(200, body.as_bytes())), Time::default());
        let recorded = format!("{} {measurement:?}", check.name);
        assert!(!recorded.contains(ECHO) && !recorded.contains("hunter"), "{fields}: {recorded}");
    }
    for fields in [
        format!("{QUERY}, successCondition: 'result == {{{{args.s}}}}'"),
        "provider: {job: {spec: {a: '{{args.s}}'}}}".into(),
    ] {
        assert!(!check(&fields).unwrap_err().to_string().contains("hunter"), "{fields}");
    }
    let plain = check(&web("method: GET")).unwrap();
    assert_eq!(plain.measurement(query_of(&plain).read(200, ECHO.as_bytes()), Time::default()).value, ECHO);
}

#[test]
fn a_page_that_is_not_json_does_not_pass_for_the_value_at_a_json_path() {
    let metric =
        "{name: m, failureCondition: 'result == false', provider: {web: {url: 'http://h', jsonPath: '{$.ok}'}}}";
    let check = Check::of(&serde_json::from_value(parse(metric)).unwrap(), &Arguments::default()).unwrap();
    assert_eq!(check.measurement(query_of(&check).read(200, b"<html>Sign in</html>"), Time::default()).phase, Error);
}

/// The checks of a step that names the template `a`, given the specs of `a` and `b`.
fn merged(using: &str, specs: [&str; 2]) -> Result<Vec<Check>, String> {
    let rollout = rollout(1, &format!("steps: [{{analysis: {{templates: [{{templateName: a}}], {using}}}}}]"));
    let objects =
        specs.map(|spec| parse(&format!("{{spec: {{{}}}}}", spec.replace("WEB", "provider: {web: {url: u}}"))));
    let find =
        |it: &TemplateRef| ["a", "b"].iter().position(|name| *name == it.template_name).map(|index| &objects[index]);
    assert!(templates_of(&rollout, find).len() <= 2);
    analyses_of(&rollout, find).remove(0).map(|analysis| analysis.checks).map_err(|fault| fault.to_string())
}

#[test]
fn a_template_includes_others_once_and_they_must_agree_on_their_arguments() {
    let first = "templates: [{templateName: b}], args: [{name: limit, value: '1'}], metrics: [{name: one, WEB}]";
    let second = |limit| {
        format!("templates: [{{templateName: a}}], args: [{{name: limit, {limit}}}], metrics: [{{name: two, WEB}}]")
    };
    let names = |using, limit| {
        merged(using, [first, &second(limit)]).map(|all| all.into_iter().map(|it| it.name).collect::<Vec<_>>())
    };
    assert_eq!(names("", "").unwrap(), ["one", "two"]);
    assert!(names("", "value: '2'").unwrap_err().contains("different values in two templates"));
    assert!(names("args: [{name: limit, value: '3'}]", "value: '2'").is_ok());
    let missing = merged("", ["templates: [{templateName: c}]", ""]).unwrap_err();
    assert_eq!(missing, "the AnalysisTemplate c does not exist");
}

#[test]
fn a_dry_run_is_measured_and_decides_nothing() {
    let metrics = "metrics: [{name: errors, WEB}, {name: errors-5xx, WEB}]";
    let checks = merged("dryRun: [{metricName: errors}]", [metrics, ""]).unwrap();
    let after = |outcomes: [AnalysisPhase; 2]| {
        let (mut run, mut status) = (AnalysisRun::default(), AnalysisRunStatus::default());
        assess(&run, &mut status, &checks, Time::default());
        for ((check, result), phase) in checks.iter().zip(&mut status.metric_results).zip(outcomes) {
            check.record(result, Measurement { phase, ..Measurement::default() });
        }
        assess(&run, &mut status, &checks, Time::default());
        let (phase, failed) = (status.phase, status.dry_run_summary.failed);
        run.status = Some(status);
        (phase, failed, Run::from(&run).has_evidence)
    };
    assert_eq!(after([Failed, Successful]), (Successful, 1, true));
    assert_eq!(after([Running, Successful]), (Running, 0, true));
    assert_eq!(after([Successful, Running]), (Running, 0, false));
    assert_eq!(after([Running, Failed]), (Failed, 0, false));
    assert!(
        merged("dryRun: [{metricName: error}]", [metrics, ""]).unwrap_err().contains("the whole name of no metric")
    );
}

#[test]
fn a_metric_keeps_as_many_measurements_as_its_rule_says_within_a_bound() {
    let kept = |limit: i64| {
        let spec = format!("metrics: [{{name: m, WEB}}], measurementRetention: [{{metricName: '.*', limit: {limit}}}]");
        let (check, mut result) = (merged("", [&spec, ""])?.remove(0), bundle_model::api::MetricResult::default());
        (0..50).for_each(|_| check.record(&mut result, Measurement { phase: Successful, ..Measurement::default() }));
        Ok::<_, String>(result.measurements.len())
    };
    assert_eq!([kept(0), kept(2), kept(30)], [Ok(10), Ok(2), Ok(30)]);
    assert!(kept(i64::MAX).unwrap_err().contains("1,000 measurements"));
}
