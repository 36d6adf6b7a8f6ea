//! Other people's repositories, unchanged, on a throwaway control plane.

use std::path::Path;

use anyhow::{Result, ensure};
use ballast_harness::{Sandbox, World, wait_for};
use bundle_model::{api::BundleState, object::Lookup, yaml};
use serde_json::json;

/// A folder that has checkouts of rancher/fleet-examples and argoproj/argo-rollouts.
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
    world.audit()?.until_at_rest()?;
    world.agent = None;
    for kind in ["deployments", "services"] {
        let listed = world.kubectl(&format!("get {kind} -A -l ballast.dev/bundle --no-headers"))?;
        for (namespace, name) in
            listed.lines().filter_map(|line| line.split_whitespace().next().zip(line.split_whitespace().nth(1)))
        {
            world.patch(&format!("{kind} -n {namespace} {name}"), &json!({"metadata": {"managedFields": [{}]}}))?;
        }
    }
    // The second start finds the answers in the inventories.
    for dry_runs in [30, 0] {
        let audit = world.audit()?;
        world.start_agent(|_| {})?;
        let requests = audit.until_at_rest()?;
        ensure!(requests.iter().filter(|request| request.uri.contains("dryRun")).count() == dry_runs, "{requests:#?}");
        let mut writes = requests.iter().filter(|request| request.is_write());
        ensure!(writes.all(|write| dry_runs > 0 && write.object_ref.name.starts_with("inventory-")), "{requests:#?}");
    }
    world.await_ready("examples", &commit).map(drop)
}

pub fn argo_examples([corpus]: [String; 1]) -> Result<()> {
    let world = World::new(Path::new(env!("CARGO_BIN_EXE_ballast")))?;
    let read =
        |name: &str| std::fs::read_to_string(Path::new(&corpus).join(format!("argo-rollouts/examples/{name}.yaml")));
    let examples = [
        ("rollout-analysis-step", None),
        ("rollout-background-analysis", None),
        ("rollout-canary", None),
        ("rollout-canary-preview", Some("steps[0].experiment is not supported")),
        ("rollout-rolling-update", None),
        ("rollout-bluegreen", None),
    ];
    // One example refers to a template that none of them defines.
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "passing"}]});
    let spec = json!({"metrics": [{"name": "pass", "provider": {"job": {"spec": {"template": {"spec": pod}}}}}]});
    let template = json!({"apiVersion": "ballast.dev/v1alpha1", "kind": "ClusterAnalysisTemplate", "metadata": {"name": "always-pass"}, "spec": spec});
    world.apply(&template.to_string())?;
    let repo = world.git.create("argo")?;
    for (name, _) in examples {
        repo.write(&format!("{name}/fleet.yaml"), format!("{{name: {name}, namespace: {name}}}"))?;
        repo.write(&format!("{name}/templates.yaml"), read("analysis-templates")?)?
            .write(&format!("{name}/rollout.yaml"), read(name)?)?;
    }
    repo.push()?;
    world.add_repo("argo", &repo.url, json!({}))?;
    for (name, unsupported) in examples {
        match unsupported {
            Some(field) => world.await_deployment(name, |_, status| status.display.deployed.contains(field))?,
            None => world.await_state(name, BundleState::Ready)?,
        };
    }

    for (name, _) in examples {
        repo.write(&format!("{name}/rollout.yaml"), read(name)?.replace(":blue", ":green"))?;
    }
    repo.push()?;
    for (name, _) in examples.into_iter().filter(|(_, unsupported)| unsupported.is_none()) {
        wait_for(&format!("{name} to be promoted"), || {
            let list: serde_json::Value =
                world.get(&format!("/apis/ballast.dev/v1alpha1/namespaces/{name}/rollouts"))?;
            let rollout = &list["items"][0];
            if rollout.text("/status/phase") == "Paused" {
                world.ballast(&format!("rollout promote -n {name} {}", rollout.text("/metadata/name")))?;
            }
            ensure!(
                rollout.text("/status/observedGeneration") == "2" && rollout.text("/status/phase") == "Healthy",
                "{rollout}"
            );
            Ok(())
        })?;
    }
    Ok(())
}

/// Every Rollout of the checkout, in its examples and its end-to-end tests.
pub fn argo_simulations([corpus]: [String; 1]) -> Result<()> {
    const LEFT_OUT: [&str; 7] = ["experiment", "setMirrorRoute", "plugin", "apisix", "appMesh", "smi", "ambassador"];
    let (sandbox, root) = (Sandbox::new()?, Path::new(&corpus).join("argo-rollouts"));
    let mut open: Vec<_> = ["examples", "test/e2e"].iter().map(|it| root.join(it)).filter(|it| it.exists()).collect();
    let mut finished = 0;
    while let Some(path) = open.pop() {
        if path.is_dir() {
            open.extend(std::fs::read_dir(&path)?.flatten().map(|entry| entry.path()));
            continue;
        }
        let text = String::from_utf8_lossy(&std::fs::read(&path)?).into_owned();
        let text = text.replace("ROLLOUT_NAME", "web").replace("REPLACEME", "web");
        // A chart's templates are no YAML.
        let Ok(documents) = yaml::documents(text.as_bytes()) else { continue };
        let (rollouts, others): (Vec<_>, Vec<_>) =
            documents.iter().map(|it| &it.value).partition(|it| it["kind"] == "Rollout");
        for rollout in rollouts {
            // Argo's tests give some of them a name only when they run.
            let mut rollout = rollout.clone();
            rollout["metadata"]["name"] = "web".into();
            let all: Vec<String> = [&rollout].iter().chain(&others).map(ToString::to_string).collect();
            let file = sandbox.write("rollout.yaml", all.join("\n---\n"))?;
            let output =
                sandbox.command(env!("CARGO_BIN_EXE_ballast")).args(["rollout", "simulate"]).arg(file).output()?;
            let (story, error) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
            let has_finished = story.lines().last().is_some_and(|it| it.ends_with("Healthy") && !it.contains("v1"));
            let is_left_out = LEFT_OUT.iter().any(|field| error.contains(&format!(".{field} is not supported")));
            ensure!(has_finished || is_left_out, "{}: {story}{error}", path.display());
            finished += usize::from(has_finished);
        }
    }
    println!("{finished} Rollouts ran to their end");
    ensure!(finished > 0, "{} has no Rollout", root.display());
    Ok(())
}
