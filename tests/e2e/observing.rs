//! Events, logs, and metrics as a real Prometheus sees them.

use std::{collections::BTreeSet, io::Read};

use anyhow::ensure;

use crate::{canaries::*, fixtures::*};

const MONITORING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/monitoring");

fn get(address: &str, target: &str) -> Result<String> {
    let mut stream = std::net::TcpStream::connect(address)?;
    std::io::Write::write_all(&mut stream, format!("GET {target} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes())?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply)?;
    Ok(reply.split_once("\r\n\r\n").map(|(_, body)| body.into()).unwrap_or_default())
}

/// Waits until a query gives some series, and returns the value of the first.
fn await_query(prometheus: &str, query: &str) -> Result<String> {
    let encoded = query.bytes().fold(String::new(), |text, byte| format!("{text}%{byte:02X}"));
    wait_for(query, || {
        let reply: Value = serde_json::from_str(&get(prometheus, &format!("/api/v1/query?query={encoded}"))?)?;
        ensure!(!reply.items("/data/result").is_empty(), "{reply}");
        Ok(reply.text("/data/result/0/value/1").into())
    })
}

fn reasons(world: &World, kind: &str) -> Result<Vec<String>> {
    let events: Value =
        world.get(&format!("/api/v1/events?fieldSelector=source=ballast,involvedObject.kind={kind}"))?;
    Ok(events.items("/items").iter().map(|event| event.text("/reason").into()).collect())
}

#[test]
fn transitions_reach_events_alerts_and_the_dashboard_and_rest_is_silent() -> Result<()> {
    let mut world = world_without_agent()?;
    // The default lease makes `until_at_rest` watch for long enough to see a repeated fetch.
    world.lease_duration = None;
    let [agent, prometheus] = [world.sandbox.port()?, world.sandbox.port()?].map(|port| format!("127.0.0.1:{port}"));
    world.start_agent(|command| _ = command.args(["--listen", &agent, "--log-format=json"]))?;
    let config = json!({
        "global": {"scrape_interval": "500ms", "scrape_timeout": "500ms", "evaluation_interval": "500ms"},
        "rule_files": [format!("{MONITORING}/alerts.yaml")],
        "scrape_configs": [{"job_name": "ballast", "static_configs": [{"targets": [agent]}]}],
    });
    world.sandbox.write("prometheus.yml", config.to_string())?;
    world
        .sandbox
        .daemon("prometheus", world.command("prometheus")?.arg(format!("--web.listen-address={prometheus}")))?;

    let canary = |image| rollout(image, 2, &json!({"steps": [{"setWeight": 50}, {"pause": {}}]}));
    let files = [
        ("a/fleet.yaml", ""),
        ("a/cm.yaml", &config_map("cm", "1")),
        ("b/fleet.yaml", ""),
        ("b/web.yaml", &canary("web:1")),
    ];
    let (repo, commit) = publish(&world, "app", &files)?;
    world.await_ready("app", &commit)?;
    assert_eq!(await_query(&prometheus, "ballast_push_to_ready_seconds_count > 0")?, "1");
    world.patch("configmap cm", &json!({"data": {"value": "2"}}))?;
    world.kubelet.hold("web:2");
    repo.write("b/web.yaml", canary("web:2"))?.push()?;
    world.add_repo("lost", &format!("{}-lost", repo.url), json!({}))?;
    await_query(&prometheus, r#"ballast_source_failed{kind="GitRepo", name="lost", team="fleet-local"} == 1"#)?;
    for alert in ["BallastDrift", "BallastCanaryHeld", "BallastRepositoryFailed", "BallastDeploymentStuck"] {
        await_query(&prometheus, &format!("ALERTS{{alertname=\"{alert}\"}}"))?;
    }
    assert_eq!(await_query(&prometheus, "count(ALERTS) == 4")?, "4");
    for counter in
        ["ballast_drifts_total == 1", "ballast_guardrail_holds_total > 0", "ballast_errors_total{stage=\"fetch\"} > 1"]
    {
        await_query(&prometheus, counter)?;
    }

    let rules: Value = serde_json::from_str(&get(&prometheus, "/api/v1/rules")?)?;
    let served = get(&agent, "/metrics")?;
    for rule in rules.items("/data/groups/0/rules") {
        assert_eq!(rule["health"], "ok", "{rule}");
        let words = || rule.text("/query").split(|c: char| !c.is_alphanumeric() && c != '_');
        assert!(
            words().filter(|word| word.starts_with("ballast_")).all(|metric| served.contains(&format!("\n{metric}"))),
            "{rule}"
        );
        if let Some((selector, _)) = rule.text("/query").split_once("} > 0").filter(|(it, _)| !it.contains("HelmOp")) {
            await_query(&prometheus, &format!("{selector}}}"))?;
        }
    }
    let dashboard: Value = serde_json::from_slice(&std::fs::read(format!("{MONITORING}/dashboard.json"))?)?;
    let queries: Vec<&Value> = dashboard.items("/panels").iter().flat_map(|panel| panel.items("/targets")).collect();
    assert!(queries.len() > 10);
    for query in queries {
        await_query(&prometheus, &query.text("/expr").replace("$job", "ballast").replace("$__rate_interval", "1m"))?;
    }
    await_query(&prometheus, "ballast_build_info{job=\"ballast\"}")?;
    // Series are for sources at most, and never for their bundles or objects.
    assert!(!["app-", "cm", "web", "default"].iter().any(|name| served.contains(&format!("\"{name}"))), "{served}");

    // The fetch goes on failing, the object stays drifted and the canary held. None of that is news.
    // The roll-ups come later than the gauges above.
    world.audit()?.until_at_rest()?;
    let log = world.agent.as_ref().unwrap().log();
    let requests = world.audit()?.until_at_rest()?;
    assert!(requests.is_empty() && world.agent.as_ref().unwrap().log() == log, "{requests:#?}");
    assert!(
        log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok_and(|entry| entry["message"].is_string())),
        "{log}"
    );
    let mut entries = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let synced = entries.find(|entry| entry["message"] == "synced").unwrap();
    assert_eq!((&synced["span"]["controller"], &synced["span"]["key"]), (&"source".into(), &synced["repo"]));
    assert_eq!(reasons(&world, "GitRepo")?, ["NewCommit", "CommitReady", "NewCommit", "FetchFailed"]);
    assert_eq!(reasons(&world, "BundleDeployment")?, ["Deployed", "Drifted", "Deployed", "Deployed"]);
    let of_rollout: BTreeSet<String> = reasons(&world, "Rollout")?.into_iter().collect();
    assert_eq!(Vec::from_iter(of_rollout), ["RolloutCompleted", "RolloutHeld", "RolloutStarted"]);
    Ok(())
}
