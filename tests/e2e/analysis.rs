//! Analysis, against a real Prometheus.

use std::net::TcpStream;

use crate::{canaries::*, fixtures::*};

/// A world whose agent may call a Prometheus that scrapes itself, and that one's URL.
fn world_with_prometheus() -> Result<(World, String)> {
    let mut world = world()?;
    let address = format!("127.0.0.1:{}", world.sandbox.port()?);
    let scrape = json!({"job_name": "self", "scrape_interval": "1s", "static_configs": [{"targets": [address]}]});
    world.sandbox.write("prometheus.yml", json!({"scrape_configs": [scrape]}).to_string())?;
    world.sandbox.daemon("prometheus", world.command("prometheus")?.arg(format!("--web.listen-address={address}")))?;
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
