//! Helm's hooks, its wait for readiness, and `atomic`.

use ballast_harness::AuditLog;

use crate::fixtures::*;

/// What has been created and deleted, in order.
fn story(audit: &AuditLog) -> Vec<String> {
    let is_told = |request: &ballast_harness::Request| {
        ["jobs", "configmaps", "serviceaccounts"].iter().any(|kind| request.is_on_deployed(kind))
            && request.is_write()
            && request.succeeded()
            && (request.verb == "delete" || request.response_status.code == 201)
    };
    let told = audit.matching(is_told).unwrap().into_iter();
    told.map(|request| format!("{}{}", if request.verb == "delete" { '-' } else { '+' }, request.object_ref.name))
        .collect()
}

fn await_wait(world: &World, bundle: &str, text: &str) -> Result<()> {
    world
        .await_deployment(bundle, |_, status| false_message(ConditionType::Ready, &status.conditions).contains(text))
        .map(drop)
}

#[test]
fn hooks_run_in_order_and_once_for_each_revision_even_across_a_restart() -> Result<()> {
    let mut world = world()?;
    let account = "{apiVersion: v1, kind: ServiceAccount, metadata: {name: z-account, annotations: \
                   {helm.sh/hook: pre-install, helm.sh/hook-delete-policy: hook-succeeded}}}";
    let hooks = documents(&[
        &hook("a-late", "quick", "'pre-install, pre-upgrade', helm.sh/hook-weight: '10'"),
        &hook("migrate", "slow", "pre-install, helm.sh/hook-delete-policy: hook-succeeded"),
        account,
        &hook("y-early", "quick", "pre-install, helm.sh/hook-weight: '-2'")
            .replace("\"template\"", "\"ttlSecondsAfterFinished\":0,\"template\""),
        &hook("after", "quick", "post-install"),
        &hook("farewell", "quick", "pre-delete"),
        &hook("sweep", "quick", "post-delete"),
    ]);
    world.kubelet.hold("slow");
    let audit = world.audit()?;
    let files = [
        ("app/fleet.yaml", "helm: {releaseName: app}"),
        ("app/Chart.yaml", CHART),
        ("app/templates/hooks.yaml", &hooks),
        ("app/templates/cm.yaml", &config_map("cm", "1")),
    ];
    let (repo, commit) = publish(&world, "app", &files)?;
    await_wait(&world, "app-app", "waiting for the pre-install hook Job default/migrate")?;

    world.agent = None;
    world.kubelet.release("slow");
    world.await_field("job/migrate", "/status/succeeded", 1)?;
    world.start_agent(|_| {})?;
    world.await_ready("app", &commit)?;
    assert_eq!(
        story(&audit),
        ["+y-early", "+z-account", "+migrate", "+a-late", "-migrate", "-z-account", "+cm", "+after"]
    );
    world.await_absent(&path("job/y-early"))?;

    let audit = world.audit()?;
    world.await_ready("app", &repo.write("app/templates/cm.yaml", config_map("cm", "2"))?.push()?)?;
    world.start_agent(|_| {})?;
    // The release lives on under another name, so this is an upgrade, and nothing is cleaned up after it.
    repo.git("mv app moved")?;
    world.await_ready("app", &repo.push()?)?;
    assert_eq!(story(&audit), ["-a-late", "+a-late", "-a-late", "+a-late"]);

    let audit = world.audit()?;
    world.add_repo("app", &repo.url, json!({"keepResources": true}))?;
    world.await_deployment("app-moved", |deployment, status| {
        deployment.spec.options.keep_resources && Some(status.observed_generation) == deployment.metadata.generation
    })?;
    assert_eq!(story(&audit), [""; 0]);
    world.add_repo("app", &repo.url, json!({"targetNamespace": "elsewhere"}))?;
    world.await_ready("app", &repo.git("rev-parse HEAD")?)?;
    assert!(world.exists("job/elsewhere/after"), "a release in a new namespace is installed");

    let audit = world.audit()?;
    world.kubectl("delete gitrepo -n fleet-local app --timeout=60s")?;
    assert_eq!(story(&audit), ["+farewell", "-cm", "+sweep"]);
    Ok(())
}

#[test]
fn a_failed_hook_stops_its_revision_and_is_not_run_again() -> Result<()> {
    let (mut world, repo) = deployed(&[("cm.yaml", &config_map("cm", "1"))])?;
    let audit = world.audit()?;
    let failing = hook("migrate", "failing", "pre-upgrade, helm.sh/hook-delete-policy: hook-failed");
    repo.write("hook.yaml", failing)?.write("cm.yaml", config_map("cm", "2"))?.push()?;
    await_error(&world, "app", "the pre-upgrade hook Job default/migrate (hook.yaml:1) failed: Job Failed")?;
    world.start_agent(|_| {})?;

    world.kubelet.hold("slow");
    repo.write("hook.yaml", hook("stuck", "slow", "pre-upgrade"))?
        .write("fleet.yaml", "helm: {timeoutSeconds: 1}")?
        .push()?;
    await_error(&world, "app", "the pre-upgrade hook Job default/stuck (hook.yaml:1) failed: timed out")?;
    assert_eq!(story(&audit), ["+migrate", "-migrate", "+stuck"]);
    assert_eq!(world.object("configmap/cm").text("/data/value"), "1");

    // A hook that is at work is left to finish.
    repo.write("hook.yaml", hook("long", "running", "pre-upgrade"))?.remove("fleet.yaml")?.push()?;
    world.await_field("job/long", "/status/ready", 1)?;
    let commit = repo.write("hook.yaml", hook("backup", "failing", "pre-delete"))?.push()?;
    await_wait(&world, "app", "waiting for the previous version's hook Job default/long to end")?;
    world.kubectl("delete job long")?;
    world.await_ready("app", &commit)?;

    // A rename hands the objects on, which is no deletion.
    repo.write("fleet.yaml", "name: renamed")?;
    assert!(!world.cli("diff work/app")?.expect(1, &["default/cm"])?.mentions("pre-delete"));
    repo.write("fleet.yaml", "targetCustomizations: [{clusterName: local, doNotDeploy: true}]")?;
    world.cli("diff work/app")?.expect(1, &["a pre-delete hook"])?;

    world.kubectl("delete gitrepo -n fleet-local app --wait=false")?;
    await_error(&world, "app", "to go on without hooks, annotate the BundleDeployment ballast.dev/skip-hooks=true")?;
    assert!(world.exists("configmap/cm"));
    world.merge_patch(
        &Cluster::deployment_path("app"),
        &json!({"metadata": {"annotations": {"ballast.dev/skip-hooks": "true"}}}),
    )?;
    world.await_absent(&path("configmap/cm"))
}

#[test]
fn a_timeout_holds_post_hooks_until_all_is_ready_and_jobs_count_only_if_asked() -> Result<()> {
    let world = world()?;
    world.kubelet.hold("slow");
    world.kubelet.hold("batch");
    let files = [
        ("fleet.yaml", "helm: {timeoutSeconds: 4}"),
        ("web.yaml", &web("slow")),
        ("job.json", &job("batch", "batch").to_string()),
        (
            "hook.yaml",
            &config_map("after", "1")
                .replace("  name:", "  annotations: {helm.sh/hook: 'post-install,post-upgrade'}\n  name:"),
        ),
    ];
    let (repo, _) = publish(&world, "app", &files)?;
    await_error(&world, "app", "timed out after 4s: waiting for Deployment default/web")?;
    assert!(!world.exists("configmap/after"));
    world.kubelet.release("slow");
    world.await_state("app", NotReady)?;
    let first = world.uid("configmap/after");

    let commit = repo.write("fleet.yaml", "helm: {timeoutSeconds: 600, waitForJobs: true}")?.push()?;
    await_wait(&world, "app", "waiting for Job default/batch")?;
    assert_eq!(world.uid("configmap/after"), first);
    world.kubelet.release("batch");
    world.await_ready("app", &commit)?;
    assert_ne!(world.uid("configmap/after"), first);
    Ok(())
}

#[test]
fn atomic_goes_back_to_the_last_good_revision_and_stays_there() -> Result<()> {
    let (mut world, repo) = deployed(&[
        ("web.yaml", &web("web:1")),
        ("data.yaml", &config_map("data", "1")),
        ("hook.yaml", &hook("undo", "quick", "post-rollback")),
    ])?;
    let (uid, image) = (world.uid("configmap/data"), "/spec/template/spec/containers/0/image");
    world.kubelet.hold("broken");
    repo.write("fleet.yaml", format!("{CORRECTING}helm: {{atomic: true, timeoutSeconds: 8}}"))?;
    repo.write("web.yaml", web("broken"))?.remove("data.yaml")?.write("new.yaml", config_map("new", "1"))?.push()?;
    await_wait(&world, "app", "waiting for Deployment default/web")?;
    world.start_agent(|_| {})?;
    await_outcome(&world, "app", "rolled back, since helm.atomic is set: timed out after 8s")?;
    assert_eq!((world.object("deployment/web").text(image), world.uid("configmap/data")), ("web:1", uid));
    assert!(world.exists("job/undo") && !world.exists("configmap/new"));

    let audit = world.audit()?;
    world.start_agent(|_| {})?;
    world.kubectl("delete configmap data")?;
    world.await_field("configmap/data", "/data/value", "1")?;
    assert!(audit.matching(|request| request.is_write() && request.is_on("deployments"))?.is_empty());

    // A refusal needs no timeout, and the revision that was rolled back to is still the good one.
    repo.write("fleet.yaml", "helm: {atomic: true}")?
        .write("web.yaml", deployment("web", "web:2", &json!({"replicas": -1})))?
        .push()?;
    await_outcome(
        &world,
        "app",
        "rolled back, since helm.atomic is set: Deployment default/web (web.yaml:1): spec.replicas",
    )?;
    world.await_absent(&path("configmap/new"))?;
    repo.write("web.yaml", deployment("web", "web:2", &json!({"replicaz": 1})))?.push()?;
    await_outcome(
        &world,
        "app",
        "rolled back, since helm.atomic is set: Deployment default/web (web.yaml:1): failed to create typed",
    )?;
    world.await_ready("app", &repo.write("web.yaml", web("web:2"))?.push()?)?;
    assert!(!world.exists("configmap/data"));

    // A first install is undone, but what it only adopted is not its to delete.
    world.kubectl_with("apply", &config_map("adopted", "1"))?;
    let objects =
        documents(&[&config_map("adopted", "1"), &config_map("made", "1"), &hook("check", "failing", "post-install")]);
    publish(&world, "first", &[("fleet.yaml", "helm: {atomic: true}"), ("all.yaml", &objects)])?;
    await_outcome(&world, "first", "uninstalled, since helm.atomic is set: the post-install hook")?;
    assert!(world.exists("configmap/adopted") && !world.exists("configmap/made"));
    Ok(())
}
