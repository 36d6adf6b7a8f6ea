//! Analysis, against a real Prometheus.

use std::net::TcpStream;

use axum::http::{HeaderMap, StatusCode, Uri};

use crate::{canaries::*, fixtures::*};

/// A world whose agent may call a Prometheus that scrapes itself, and that one's URL.
fn world_with_prometheus() -> Result<(World, String)> {
    world_with_prometheus_for(&json!({}))
}

/// `users` has the bcrypt hash of each one's password. With none, it asks for no login.
fn world_with_prometheus_for(users: &Value) -> Result<(World, String)> {
    let mut world = world_without_agent()?;
    world.sandbox.write("web.yml", json!({"basic_auth_users": users}).to_string())?;
    let address = format!("127.0.0.1:{}", world.sandbox.port()?);
    let scrape = json!({"job_name": "self", "scrape_interval": "1s", "static_configs": [{"targets": [address]}]});
    // A remote store that does not answer, so that a query for the job `remote` has a warning.
    let remote =
        json!({"url": format!("http://{address}/none"), "read_recent": true, "required_matchers": {"job": "remote"}});
    world.sandbox.write("prometheus.yml", json!({"scrape_configs": [scrape], "remote_read": [remote]}).to_string())?;
    world.sandbox.daemon(
        "prometheus",
        world.command("prometheus")?.args([&format!("--web.listen-address={address}"), "--web.config.file=web.yml"]),
    )?;
    wait_for("Prometheus", || Ok(TcpStream::connect(&address)?))?;
    world.start_agent(|agent| _ = agent.args(["--analysis-host", &address]))?;
    Ok((world, format!("http://{address}")))
}

fn template(world: &World, spec: &Value) -> Result<()> {
    world.apply(&json!({"apiVersion": "ballast.dev/v1alpha1", "kind": "AnalysisTemplate", "metadata": {"name": "gate"}, "spec": spec}).to_string())
}

fn query(url: &str, query: &str, condition: &str) -> Value {
    let provider = json!({"prometheus": {"address": url, "query": query}});
    json!({"name": "rate", "interval": "200ms", "count": 2, "successCondition": condition, "provider": provider})
}

fn gated_by_step() -> Value {
    json!({"steps": [{"setWeight": 50}, {"analysis": {"templates": [{"templateName": "gate"}]}}]})
}

#[test]
fn prometheus_and_web_measurements_promote_abort_or_pause() -> Result<()> {
    let (world, url) = world_with_prometheus()?;
    world.kubectl("create secret generic token --from-literal=token=hunter2 --from-literal=pin=4711")?;
    let mut scraped = query(&url, r#"up{job="self"}"#, "result[0] == 1");
    // Until its first scrape there is no result, which is an error and not a pass.
    scraped["consecutiveErrorLimit"] = 1000.into();
    let web = |path: &str, json_path| json!({"name": "web", "successCondition": "result == 'success'", "provider": {"web": {"url": format!("{url}{path}"), "jsonPath": json_path}}});
    template(&world, &json!({"metrics": [scraped, web("/api/v1/status/buildinfo", "{$.status}")]}))?;
    world.apply(&rollout("web:1", 2, &gated_by_step()))?;
    await_rollout(&world, "Healthy")?;
    world.apply(&rollout("web:2", 2, &gated_by_step()))?;
    await_rollout(&world, "Healthy")?;
    await_sets(&world, &["web:2=2"])?;

    let echo = web("/api/v1/query?query=%22{{args.token}}%22", "{$.data.result[1]}");
    for (image, metric, outcome) in [
        ("web:3", query(&url, "vector(0.5)", "result[0] < 0.02"), "metric rate is Failed: it measured [0.5]"),
        (
            "web:4",
            query(&url, "absent_metric", "result[0] < 0.02"),
            "metric rate is Error: cannot evaluate the condition",
        ),
        ("web:5", query(&url, "sum(", "true"), "metric rate is Error: Prometheus says"),
        ("web:6", echo, "metric web is Failed: it measured ***"),
        // The query changes the Secret's value, so no search for that would find it.
        ("web:6b", query(&url, "vector({{args.pin}} + 1)", "result[0] < 0"), "it measured ***"),
    ] {
        let args = ["token", "pin"]
            .map(|key| json!({"name": key, "valueFrom": {"secretKeyRef": {"name": "token", "key": key}}}));
        template(&world, &json!({"args": args, "metrics": [metric]}))?;
        world.apply(&rollout(image, 2, &gated_by_step()))?;
        let status = await_rollout(&world, "Degraded: aborted: analysis web-")?;
        assert!(status.message.contains(outcome), "{}", status.message);
        await_sets(&world, &["web:2=2"])?;
    }
    assert!(!world.kubectl("get analysisruns,rollouts.ballast.dev -o json")?.contains("hunter2"));

    template(&world, &json!({"metrics": [query(&url, "absent_metric", "all(result, # < 1)")]}))?;
    world.apply(&rollout("web:7", 2, &gated_by_step()))?;
    await_rollout(&world, "Paused: step 2/2, weight 50; paused: an analysis is inconclusive")?;
    world.ballast("rollout promote web")?;
    await_sets(&world, &["web:7=2"])
}

#[test]
fn a_background_analysis_aborts_a_pause_and_calls_only_listed_hosts() -> Result<()> {
    let (world, url) = world_with_prometheus()?;
    let canary =
        json!({"analysis": {"templates": [{"templateName": "gate"}]}, "steps": [{"setWeight": 50}, {"pause": {}}]});
    let unlisted = std::net::TcpListener::bind("127.0.0.1:0")?;
    unlisted.set_nonblocking(true)?;
    let forbidden = query(&format!("http://{}", unlisted.local_addr()?), "up", "true");
    template(&world, &json!({"metrics": [forbidden]}))?;
    world.apply(&rollout("web:1", 2, &canary))?;
    await_rollout(&world, "Degraded: InvalidSpec: metric rate: analysis may not call 127.0.0.1:")?;
    world.apply(&json!({"apiVersion": "ballast.dev/v1alpha1", "kind": "AnalysisRun", "metadata": {"name": "direct"}, "spec": {"metrics": [forbidden]}}).to_string())?;
    world.await_field("analysisrun/direct", "/status/phase", "Error")?;
    assert!(unlisted.accept().is_err());

    // It holds until the administrator's queries show up in Prometheus' own metrics.
    let mut metric =
        query(&url, r#"sum(prometheus_http_requests_total{handler="/api/v1/labels"}) or vector(0)"#, "result[0] == 0");
    metric.remove("", "count");
    metric["consecutiveErrorLimit"] = 1000.into();
    template(&world, &json!({"metrics": [metric]}))?;
    await_rollout(&world, "Healthy")?;
    world.apply(&rollout("web:2", 2, &canary))?;
    await_rollout(&world, HALFWAY)?;
    let mut stream = TcpStream::connect(url.trim_start_matches("http://"))?;
    std::io::Write::write_all(&mut stream, b"GET /api/v1/labels HTTP/1.0\r\n\r\n")?;
    await_rollout(&world, "Degraded: aborted: analysis web-")?;
    await_sets(&world, &["web:1=2"])
}

#[test]
fn a_job_decides_and_is_not_run_twice_across_a_restart() -> Result<()> {
    let mut world = world()?;
    let job = |image| {
        json!({"metrics": [{"name": "smoke", "provider": {"job": {"spec": {
            "backoffLimit": 0, "template": {"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": image}]}},
        }}}}]})
    };
    template(&world, &job("smoke"))?;
    world.kubelet.hold("smoke");
    world.apply(&rollout("web:1", 2, &gated_by_step()))?;
    await_rollout(&world, "Healthy")?;
    world.apply(&rollout("web:2", 2, &gated_by_step()))?;
    let jobs = |world: &World| world.get::<Value>(&path("job/")).unwrap().items("/items").len();
    wait_for("the Job", || Some(()).filter(|()| jobs(&world) == 1).ok_or(anyhow::anyhow!("none")))?;
    world.start_agent(|_| {})?;
    world.kubelet.release("smoke");
    await_rollout(&world, "Healthy")?;
    assert_eq!(jobs(&world), 1);

    template(&world, &job("failing"))?;
    world.apply(&rollout("web:3", 2, &gated_by_step()))?;
    assert!(await_rollout(&world, "Degraded: aborted")?.message.contains("metric smoke is Failed: the Job web-"));
    Ok(())
}

/// Runs some metrics, and returns the status once the run has ended.
fn analyse(world: &World, name: &str, spec: &Value) -> Result<Value> {
    let metadata = json!({"name": name});
    world.apply(
        &json!({"apiVersion": "ballast.dev/v1alpha1", "kind": "AnalysisRun", "metadata": metadata, "spec": spec})
            .to_string(),
    )?;
    wait_for("the run to end", || {
        let status = world.object(&format!("analysisrun/{name}"))["status"].clone();
        anyhow::ensure!(!["", "Running"].contains(&status.text("/phase")), "{status}");
        Ok(status)
    })
}

#[test]
fn prometheus_is_asked_with_a_login_for_a_range_and_its_warnings_are_kept() -> Result<()> {
    let (world, url) =
        world_with_prometheus_for(&json!({"ci": "$2b$04$abcdefghijklmnopqrstuuV3duMsC0HpUex6N9qapiuOHHWkwRXVm"}))?;
    let metric = |name: &str, password: &str, expression: &str, condition: &str| {
        let mut metric = query(&url, expression, condition);
        metric["provider"]["prometheus"]["authentication"] =
            json!({"basicAuth": {"username": "ci", "password": password}});
        (metric["name"], metric["consecutiveErrorLimit"]) = (name.into(), 0.into());
        metric
    };
    let mut range = metric("range", "hunter2", "vector(2)", "len(result) == 5 && mean(result) == 2");
    range["provider"]["prometheus"]["rangeQuery"] =
        json!({"start": "now() - duration('4m')", "end": "now()", "step": "1m"});
    let metrics = [
        range,
        metric("warned", "hunter2", r#"absent(up{job="remote"})"#, "result[0] == 1"),
        metric("try-login", "wrong", "1", "true"),
    ];
    let spec = json!({"metrics": metrics, "dryRun": [{"metricName": "try-.*"}], "measurementRetention": [{"metricName": "range", "limit": 1}]});
    let status = analyse(&world, "all", &spec)?;
    assert_eq!((status.text("/phase"), status.integer("/dryRunSummary/error")), ("Successful", Some(1)), "{status}");
    assert_eq!(status.items("/metricResults/0/measurements").len(), 1);
    assert!(status.text("/metricResults/1/measurements/0/metadata/warnings").contains("remote"), "{status}");
    Ok(())
}

/// Stand-ins, each of which answers only to its own login.
async fn hosted_providers(uri: Uri, headers: HeaderMap) -> Result<&'static str, StatusCode> {
    let (header, login, reply) = match uri.path() {
        "/api/v1/query" => ("dd-api-key", "key", r#"{"series": [{"pointlist": [[1, 9], [2, 1]]}]}"#),
        "/graphql" => ("api-key", "key", r#"{"data": {"actor": {"account": {"nrql": {"results": [{"rate": 1}]}}}}}"#),
        "/api/v2/query" => ("authorization", "Token key", "#datatype,string,double\n,result,_value\n,_result,1\n"),
        "/token" => ("authorization", "Basic Y2k6a2V5", r#"{"access_token": "granted"}"#),
        "/private" => ("authorization", "Bearer granted", "1"),
        _ => return Ok(r#"[{"datapoints": [[1, 10], [null, 20]]}]"#),
    };
    headers.get(header).filter(|given| *given == login).map(|_| reply).ok_or(StatusCode::FORBIDDEN)
}

#[test]
fn hosted_providers_get_their_logins_and_only_a_listed_host_gets_any() -> Result<()> {
    let mut world = world_without_agent()?;
    let listener = world.runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let (host, url) = (listener.local_addr()?.to_string(), format!("http://{}", listener.local_addr()?));
    world.runtime.spawn(axum::serve(listener, axum::Router::new().fallback(hosted_providers)).into_future());
    world.start_agent(|agent| _ = agent.args(["--analysis-host", &host]))?;
    for (name, namespace, data) in [
        ("datadog", "ballast-system", json!({"address": url, "api-key": "key\n", "app-key": "app"})),
        ("datadog", "default", json!({"address": "http://127.0.0.1:1", "api-key": "key", "app-key": "app"})),
        (
            "newrelic",
            "ballast-system",
            json!({"base-url-nerdgraph": format!("{url}/graphql"), "personal-api-key": "key", "account-id": "7"}),
        ),
        ("influxdb", "ballast-system", json!({"address": url, "authToken": "key", "org": "shop"})),
    ] {
        let metadata = json!({"name": name, "namespace": namespace});
        world.apply(
            &json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}).to_string(),
        )?;
    }
    let oauth2 = json!({"tokenUrl": format!("{url}/token"), "clientId": "ci", "clientSecret": "key"});
    let metric = |(provider, options, condition): (&str, Value, &str)| json!({"name": provider, "successCondition": condition, "consecutiveErrorLimit": 0, "provider": {provider: options}});
    let metrics = [
        ("datadog", json!({"query": "errors"}), "default(result, 0) == 1"),
        ("newRelic", json!({"query": "SELECT rate"}), "result.rate == 1"),
        ("influxdb", json!({"query": "from()"}), "result == [1]"),
        ("graphite", json!({"address": url, "query": "target=errors"}), "result == [1]"),
        ("web", json!({"url": format!("{url}/private"), "authentication": {"oauth2": oauth2}}), "result == 1"),
    ];
    let status = analyse(&world, "all", &json!({"metrics": metrics.map(metric)}))?;
    assert_eq!(status.text("/phase"), "Successful", "{status}");

    let local = metric(("datadog", json!({"query": "errors", "secretRef": {"namespaced": true}}), "true"));
    let status = analyse(&world, "unlisted", &json!({"metrics": [local]}))?;
    assert!(status.text("/message").contains("may not call"), "{status}");
    Ok(())
}
