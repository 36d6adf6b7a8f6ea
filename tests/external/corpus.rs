//! Other people's repositories, unchanged, on a throwaway control plane.

use std::path::Path;

use anyhow::{Result, ensure};
use ballast_harness::World;
use serde_json::json;

/// A folder that has a checkout of rancher/fleet-examples.
pub const VARIABLES: [&str; 1] = ["BALLAST_TEST_CORPUS"];

pub fn fleet_examples([corpus]: [String; 1]) -> Result<()> {
    let mut world = World::new(Path::new(env!("CARGO_BIN_EXE_ballast")))?;
    let repo = world.git.create("examples")?;
    // These folders name no remote chart or base, so the agent has no reason to leave this machine.
    for folder in ["simple", "hardened", "single-cluster"] {
        repo.copy(&Path::new(&corpus).join("fleet-examples").join(folder), folder)?;
    }
    let commit = repo.push()?;
    world.add_repo("examples", &repo.url, json!({"paths": ["simple", "hardened", "single-cluster/*"]}))?;
    let status = world.await_ready("examples", &commit)?;
    ensure!(status.summary.ready == 5 && status.resource_counts.ready == 30, "{status:?}");
    ensure!(world.kubectl("get deployment -n fleet-helm-example frontend -o jsonpath={.spec.replicas}")? == "2");
    ensure!(world.kubectl("get namespace hardened-fleet-deployments --show-labels")?.contains("enforce=baseline"));
    let log = world.sandbox.log("agent");
    ensure!(!log.contains("Modified") && !log.contains("ErrApplied"), "{log}");

    // With every field manager forgotten no digest matches, so the server is asked about each object.
    for kind in ["deployments", "services"] {
        let listed = world.kubectl(&format!("get {kind} -A -l ballast.dev/bundle --no-headers"))?;
        for (namespace, name) in
            listed.lines().filter_map(|line| line.split_whitespace().next().zip(line.split_whitespace().nth(1)))
        {
            world.patch(&format!("{kind} -n {namespace} {name}"), &json!({"metadata": {"managedFields": [{}]}}))?;
        }
    }
    world.audit()?.until_at_rest()?;
    let audit = world.audit()?;
    world.start_agent(|_| {})?;
    let requests = audit.until_at_rest()?;
    ensure!(requests.iter().filter(|request| request.uri.contains("dryRun")).count() == 30, "{requests:#?}");
    ensure!(!requests.iter().any(ballast_harness::Request::is_write), "{requests:#?}");
    world.await_ready("examples", &commit).map(drop)
}
