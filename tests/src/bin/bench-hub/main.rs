//! `cargo bench-hub`: the release binary as a hub, on a real control plane, with simulated agents.

mod agent;

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use ballast_harness::{Repo, Request, ViewTimer, World, build_agent, image_environment};
use bundle_model::{api::GitRepo, names};
use clap::Parser;
use serde_json::json;

use crate::agent::Agent;

const BUNDLES: usize = 10;
const REPO: &str = "/apis/fleet.cattle.io/v1alpha1/namespaces/fleet-default/gitrepos/fleet";
const PATIENCE: Duration = Duration::from_mins(20);

/// Measures a hub that releases ten bundles to simulated clusters.
#[derive(Parser)]
#[command(name = "cargo bench-hub")]
struct Arguments {
    /// How many clusters; one run for each number
    #[arg(default_values_t = [50, 500])]
    clusters: Vec<usize>,
    /// The binary to measure [default: a release build of this checkout]
    #[arg(long)]
    binary: Option<PathBuf>,
    /// Also measure the web view, in Chromium
    #[arg(long)]
    view: bool,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let binary = arguments.binary.map_or_else(|| build_agent("release"), |path| Ok(path.canonicalize()?))?;
    println!(
        "| Clusters | Step | Seconds | Hub's CPU seconds | Hub's writes | Agents' status writes | Hub's peak MiB |\n|---|---|---|---|---|---|---|"
    );
    arguments.clusters.into_iter().try_for_each(|clusters| measure(&binary, clusters, arguments.view))
}

fn measure(binary: &Path, clusters: usize, has_view: bool) -> Result<()> {
    let mut hub = World::without_agent(binary)?;
    hub.start_agent(|agent| _ = agent.arg("--role=hub").envs(image_environment()))?;
    let (runtime, reports) = (tokio::runtime::Runtime::new()?, Arc::new(AtomicUsize::new(0)));
    for index in 0..clusters {
        hub.ballast(&format!("cluster add edge-{index:03} --kubeconfig-out edge.kubeconfig"))?;
        let agent = runtime.block_on(Agent::connect(&hub.sandbox.folder().join("edge.kubeconfig"), reports.clone()))?;
        runtime.spawn(agent.run());
    }
    let cpu_time = || anyhow::Ok(hub.running_agent()?.cpu_times()?[0]);
    let repo = hub.git.create("fleet")?;
    let step = |name: &str, start: &dyn Fn() -> Result<String>| {
        hub.audit()?.until_at_rest()?;
        let (audit, cpu_before, began) = (hub.audit()?, cpu_time()?, Instant::now());
        reports.store(0, Ordering::Relaxed);
        await_released(&hub, &start()?, clusters)?;
        let seconds = began.elapsed().as_secs_f64();
        let writes = audit.until_at_rest()?.into_iter().filter(Request::is_write).count();
        let (cpu, reports) = (cpu_time()?.saturating_sub(cpu_before).as_secs_f64(), reports.load(Ordering::Relaxed));
        let memory = hub.running_agent()?.peak_memory()? / 1024;
        println!("| {clusters} | {name} | {seconds:.1} | {cpu:.1} | {writes} | {reports} | {memory} |");
        anyhow::Ok(())
    };
    step("First release", &|| {
        let commit = push(&repo, BUNDLES, "one")?;
        let (metadata, spec) = (
            json!({"name": "fleet", "namespace": "fleet-default"}),
            json!({"repo": repo.url, "pollingInterval": "200ms"}),
        );
        hub.apply(
            &json!({"apiVersion": "fleet.cattle.io/v1alpha1", "kind": "GitRepo", "metadata": metadata, "spec": spec})
                .to_string(),
        )?;
        Ok(commit)
    })?;
    step("One bundle changed", &|| push(&repo, 1, "two"))?;
    if has_view { measure_view(&hub, clusters) } else { Ok(()) }
}

/// A change is the status that an agent writes when an object has drifted.
fn measure_view(hub: &World, clusters: usize) -> Result<()> {
    let pages = ["/fleet", "/", "/gitrepos/fleet-default/fleet", "/bundles/fleet-default/fleet-app-0/clusters"];
    let drift = |index: usize| {
        let home = names::cluster_namespace("fleet-default", &format!("edge-{index:03}"));
        let modified = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "app-0", "missing": true}]);
        let path = format!("/apis/fleet.cattle.io/v1alpha1/namespaces/{home}/bundledeployments/fleet-app-0/status");
        hub.merge_patch(&path, &json!({"status": {"nonModified": false, "modifiedStatus": modified}}))
    };
    for (measure, figure) in ViewTimer::measure(hub, &pages, drift)? {
        println!("| {clusters} | The web view: {measure} | {figure} | | | | |");
    }
    Ok(())
}

/// Each bundle is a chart with values.
fn push(repo: &Repo, bundles: usize, version: &str) -> Result<String> {
    for index in 0..bundles {
        let template = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("app-{index}")}, "data": {"version": version}});
        repo.write(&format!("app-{index}/fleet.yaml"), "helm: {values: {replicas: 2}}")?;
        repo.write(&format!("app-{index}/Chart.yaml"), "{apiVersion: v2, name: app, version: 1.0.0}")?;
        repo.write(&format!("app-{index}/templates/app.yaml"), template.to_string())?;
    }
    repo.push()
}

fn await_released(hub: &World, commit: &str, clusters: usize) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let status = hub.get::<GitRepo>(REPO)?.status.unwrap_or_default();
        let is_everywhere = usize::try_from(status.summary.ready) == Ok(clusters * BUNDLES);
        if status.commit == commit
            && is_everywhere
            && status.display.state == "Ready"
            && status.display.message.is_empty()
        {
            return Ok(());
        }
        ensure!(Instant::now() < deadline, "the release did not finish: {:?}", status.display);
        thread::sleep(Duration::from_millis(100));
    }
}
