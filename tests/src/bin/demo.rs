//! `cargo demo`: a push, a deployment and a drift, on a control plane that exists only meanwhile.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use ballast_harness::{Repo, Showcase, Tools, WebView, World, build_agent};
use bundle_model::api::BundleState;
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
    /// Stay up afterwards, with more bundles and the web view, until Ctrl-C
    #[arg(long)]
    keep: bool,
    /// Use this binary, and build none
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let agent = match &arguments.binary {
        Some(binary) => binary.canonicalize()?,
        None => build_agent("dev")?,
    };
    Tools::get()?;

    println!("\n== Starting etcd, kube-apiserver, kube-controller-manager, a Git server and the agent");
    let mut world = World::without_agent(&agent)?;
    world.start_agent(|agent| _ = agent.arg(Showcase::AGENT_FLAG))?;
    let repo = world.git.create("shop")?;

    println!("\n== Pushing a Deployment and a Service, and deploying them");
    repo.write("web/fleet.yaml", "defaultNamespace: shop\n")?.write("web/web.yaml", WEB)?.push()?;
    let show = |line: &str, code| show(&world, &repo, line, code);
    show(&format!("ballast add {} --interval 1s", repo.url), 0)?;
    show("ballast status shop", 0)?;

    println!("\n== Previewing a new image, and pushing it");
    repo.write("web/web.yaml", WEB.replace("web:1", "web:2"))?;
    show("ballast diff", 1)?;
    show(&format!("ballast wait shop --commit {:.7}", repo.push()?), 0)?;

    println!("\n== Editing the live Deployment behind Git's back");
    show("kubectl set image deployment/web web=web:debug -n shop", 0)?;
    world.await_state("shop-web", BundleState::Modified)?;
    show("ballast status", 0)?;
    show("ballast drift shop", 1)?;
    show("ballast sync shop --force --wait", 0)?;
    show("ballast history shop", 0)?;

    if arguments.keep {
        println!("\n== Adding bundles that are healthy, drifted and failing, and a canary");
        let (_showcase, view) = (Showcase::build(&world)?, WebView::start(&world, world.kubeconfig())?);
        explain(&world, &repo, &view);
        loop {
            std::thread::park();
        }
    }
    drop((repo, world));
    println!("\n== Cleaned up. `cargo demo --keep` leaves it running for you to try.");
    Ok(())
}

/// Runs a command in the working copy, on this terminal.
fn show(world: &World, repo: &Repo, line: &str, code: i32) -> Result<()> {
    println!("\n$ {line}");
    let mut words = line.split(' ');
    let mut command = world.sandbox.command(world.programs().join(words.next().unwrap_or_default()));
    command.args(words).current_dir(&repo.work).env("KUBECONFIG", world.kubeconfig());
    command.envs(std::env::vars_os().filter(|(name, _)| name == "NO_COLOR" || name == "TERM"));
    ensure!(command.status()?.code() == Some(code), "that should have exited with {code}");
    Ok(())
}

fn explain(world: &World, repo: &Repo, view: &WebView) {
    println!(
        "
== Still running. The web view is at

  {link}

Or, in another terminal:

  export KUBECONFIG={kubeconfig} PATH={programs}:$PATH
  cd {work}
  $EDITOR web/web.yaml && ballast diff
  git commit -am 'Change the web server' && git push
  ballast status --watch
  tail -f {log}

Pods turn ready without running anything, and the log and the canary's metric are made up.
Ctrl-C here removes it all.",
        link = view.link,
        kubeconfig = world.kubeconfig().display(),
        programs = world.programs().display(),
        work = repo.work.display(),
        log = world.sandbox.log_path("agent").display(),
    );
}
