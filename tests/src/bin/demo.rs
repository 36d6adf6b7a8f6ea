//! `cargo demo`: a push, a deployment and a drift, on a control plane that exists only meanwhile.

use std::time::Instant;

use anyhow::Result;
use ballast_harness::{Repo, Tools, World, build_agent};
use bundle_model::{api::BundleState, names};
use clap::Parser;

const WEB: &str = "\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - {name: web, image: web:1}
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: {app: web}
  ports: [{port: 80}]
";

/// Shows Ballast at work on a throwaway local control plane.
#[derive(Parser)]
#[command(name = "cargo demo")]
struct Arguments {
    /// Stay up afterwards, until Ctrl-C
    #[arg(long)]
    keep: bool,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let agent = build_agent("dev")?;
    Tools::get()?;

    println!("\n== Starting etcd, kube-apiserver, kube-controller-manager, a Git server and the agent");
    let world = World::new(&agent)?;
    let repo = world.git.create("shop")?;
    let deployments = format!("get bundledeployments -n {}", names::cluster_namespace("fleet-local", "local"));

    println!("\n== Pushing a Deployment and a Service, and creating a GitRepo for {}", repo.url);
    let commit = repo.write("web/fleet.yaml", "defaultNamespace: shop\n")?.write("web/web.yaml", WEB)?.push()?;
    let start = Instant::now();
    world.add_repo("shop", &repo.url, serde_json::json!({"pollingInterval": "1s"}))?;
    world.await_ready("shop", &commit)?;
    println!("Commit {commit:.7} is Ready after {:.1?}", start.elapsed());
    show(&world, &format!("{deployments} -o custom-columns=NAME:.metadata.name,STATE:.status.display.state"))?;
    show(&world, "get deployments,services -n shop")?;

    println!("\n== Editing the live Deployment behind Git's back");
    show(&world, "scale deployment web -n shop --replicas=5")?;
    world.await_state("shop-web", BundleState::Modified)?;
    show(&world, &deployments)?;

    println!("\n== Turning on drift correction");
    show(&world, r#"patch gitrepo shop -n fleet-local --type=merge -p {"spec":{"correctDrift":{"enabled":true}}}"#)?;
    world.await_state("shop-web", BundleState::Ready)?;
    show(&world, "get deployments -n shop")?;

    if arguments.keep {
        explain(&world, &repo);
        loop {
            std::thread::park();
        }
    }
    drop((repo, world));
    println!("\n== Cleaned up. `cargo demo --keep` leaves it running for you to try.");
    Ok(())
}

fn show(world: &World, line: &str) -> Result<()> {
    let quoted: Vec<String> =
        line.split(' ').map(|word| if word.contains('{') { format!("'{word}'") } else { word.into() }).collect();
    println!("$ kubectl {}\n{}", quoted.join(" "), world.kubectl(line)?);
    Ok(())
}

fn explain(world: &World, repo: &Repo) {
    println!(
        "
== Still running. In another terminal:

  export KUBECONFIG={kubeconfig} PATH={programs}:$PATH
  cd {work}
  $EDITOR web/web.yaml && git commit -am 'Change the web server' && git push
  kubectl get gitrepos,bundles,bundledeployments -A
  tail -f {log}

Pods turn ready without running anything. Ctrl-C here removes it all.",
        kubeconfig = world.kubeconfig().display(),
        programs = world.programs().display(),
        work = repo.work.display(),
        log = world.sandbox.log_path("agent").display(),
    );
}
