//! The agent as a process: its commands, probes, lease and signals.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use crate::fixtures::*;

fn probe(port: u16, path: &str) -> Result<u16> {
    let mut stream = TcpStream::connect(("127.0.0.1", port))?;
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n")?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply)?;
    Ok(reply.split(' ').nth(1).unwrap_or_default().parse()?)
}

#[test]
fn a_standby_is_ready_writes_nothing_and_takes_over_on_sigterm() -> Result<()> {
    let (mut world, repo) = deployed(&[("cm.yaml", &config_map("cm", "1"))])?;
    let port = world.sandbox.port()?;
    let standby = world.spawn_agent("standby", |agent| _ = agent.arg(format!("--listen=127.0.0.1:{port}")))?;
    standby.await_log("agent holds the lease")?;
    assert_eq!((probe(port, "/healthz")?, probe(port, "/readyz")?), (200, 200));
    world.await_ready("app", &repo.write("cm.yaml", config_map("cm", "2"))?.push()?)?;
    assert!(!standby.log().contains("running"));

    assert!(world.agent.as_mut().unwrap().terminate()?.success());
    let lease: Value = world.get("/apis/coordination.k8s.io/v1/namespaces/ballast-system/leases/ballast")?;
    assert_ne!(lease.text("/spec/holderIdentity"), "agent");
    world.await_ready("app", &repo.write("cm.yaml", config_map("cm", "3"))?.push()?).map(drop)
}

#[test]
fn a_leader_whose_lease_is_taken_stops() -> Result<()> {
    let world = world()?;
    world.patch("lease -n ballast-system ballast", &json!({"spec": {"holderIdentity": "another"}}))?;
    world.agent.as_ref().unwrap().await_log("error: the lease").map(drop)
}

#[test]
fn without_its_crds_the_agent_says_so_and_waits() -> Result<()> {
    let world = world_without_agent()?;
    world.kubectl("delete crd bundles.fleet.cattle.io")?;
    let port = world.sandbox.port()?;
    let agent = world.spawn_agent("agent", |agent| _ = agent.arg(format!("--listen=127.0.0.1:{port}")))?;
    agent.await_log("is its CRD installed?")?;
    assert_eq!((probe(port, "/healthz")?, probe(port, "/readyz")?), (200, 503));
    world.kubectl(concat!("apply -k ", env!("CARGO_MANIFEST_DIR"), "/../deploy/crds"))?;
    agent.await_log("running").map(drop)
}

#[test]
fn renaming_the_cluster_restarts_nothing() -> Result<()> {
    let (mut world, repo) = deployed(&[("cm.yaml", &config_map("cm", "1"))])?;
    let uid = world.uid("configmap/cm");
    world.start_agent(|agent| _ = agent.args(["--cluster-name=edge", "--cluster-label=env=prod"]))?;
    let status = world.await_ready("app", &repo.write("cm.yaml", config_map("cm", "2"))?.push()?)?;
    assert_eq!(status.per_cluster_resource_counts.keys().collect::<Vec<_>>(), ["fleet-local/edge"]);
    assert_eq!(world.get::<Value>(&Cluster::fleet_path("clusters", "edge"))?.label("env"), Some("prod"));
    assert_eq!(world.uid("configmap/cm"), uid);
    world.kubectl("delete gitrepo -n fleet-local app --timeout=60s").map(drop)
}

#[test]
fn a_second_agent_of_another_identity_refuses_to_start_unless_it_is_a_rolling_update() -> Result<()> {
    let mut world = world_without_agent()?;
    world.start_agent(|agent| _ = agent.env("POD_NAME", "ballast-6d4cf56db6-x2x7k"))?;
    let flags = ["--role=hub", "--namespace=elsewhere", "--cluster-name=other"];
    let seconds = flags.map(|flag| world.spawn_agent(&flag[2..6], |agent| _ = agent.arg(flag)));
    for (flag, second) in flags.into_iter().zip(seconds) {
        let mut second = second?;
        let ending = wait_for("it to refuse", || {
            let log = second.log();
            anyhow::ensure!(log.contains("another agent runs") || log.contains(" running"), "{log}");
            Ok(log.split_whitespace().collect::<Vec<_>>().join(" "))
        })?;
        assert!(ending.contains("with --role standalone") && ending.contains(&flag.replace('=', " ")), "{ending}");
        assert!(!second.await_exit()?.success());
    }

    let next =
        world.spawn_agent("next", |agent| _ = agent.arg("--role=hub").env("POD_NAME", "ballast-7f9b8c5d44-q8w2m"))?;
    next.await_log("agent holds the lease")?;
    assert!(world.agent.as_mut().unwrap().terminate()?.success());
    next.await_log("running as a hub").map(drop)
}
