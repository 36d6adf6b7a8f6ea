//! What leaves Git leaves the cluster, and nothing else does.

pub mod data;
mod in_use;

use crate::fixtures::*;

#[test]
fn only_what_left_git_and_still_carries_our_mark_is_pruned() -> Result<()> {
    let kept = config_map("policy", "1").replace("  name:", "  annotations: {helm.sh/resource-policy: keep}\n  name:");
    let stuck = config_map("stuck", "1").replace("  name:", "  finalizers: [example.com/hold]\n  name:");
    let leaving = documents(&[&config_maps(2, "1"), &kept, &stuck, WIDGET_CRD]);
    let (world, repo) = deployed(&[("stays.yaml", &config_map("stays", "1")), ("leaves.yaml", &leaving)])?;
    world.kubectl("label configmap cm-01 ballast.dev/bundle-")?;
    world.kubectl("create configmap impostor")?;
    world.kubectl("label configmap impostor ballast.dev/bundle=app")?;

    let commit = repo.remove("leaves.yaml")?.push()?;
    world.await_deployment("app", |_, status| {
        status.resource_counts.orphaned == 1
            && false_message(ConditionType::Ready, &status.conditions) == "configmap.v1 default/stuck extra"
    })?;
    world.patch("configmap stuck", &json!({"metadata": {"finalizers": null}}))?;
    world.await_ready("app", &commit)?;
    assert!(!world.exists("configmap/cm-00"));
    for survivor in
        ["configmap/cm-01", "configmap/policy", "configmap/impostor", "configmap/stays", "crd/widgets.example.com"]
    {
        assert!(world.exists(survivor), "{survivor}");
    }
    Ok(())
}

#[test]
fn deleting_a_gitrepo_removes_all_that_it_deployed_but_definitions() -> Result<()> {
    let namespace = |name| format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {name}}}}}");
    let manifests = documents(&[WIDGET_CRD, WIDGET, &web("web:1"), &namespace("alone"), &namespace("shared")]);
    let (world, _) = deployed(&[("all.yaml", &manifests)])?;
    let options = "{namespace: shared, keepResources: true}";
    let (_, commit) = publish(&world, "tenant", &[("fleet.yaml", options), ("cm.yaml", &config_map("cm", "1"))])?;
    world.await_ready("tenant", &commit)?;

    world.kubectl("delete gitrepo -n fleet-local app --timeout=80s")?;
    assert!(!world.exists("widget/one") && !world.exists("deployment/web") && !world.exists("namespace/alone"));
    assert!(world.exists("crd/widgets.example.com"));
    world.kubectl("delete gitrepo -n fleet-local tenant --timeout=60s")?;
    assert!(world.exists("configmap/shared/cm"));
    assert_eq!(world.kubectl("get bundles,bundledeployments -A -o name")?, "");
    wait_for("the agent's records to go", || {
        let stored = ["content", "render", "inventory"].map(|sort| world.stored(sort)).concat();
        anyhow::ensure!(stored.is_empty(), "{stored:?}");
        Ok(())
    })
}

#[test]
fn case_15_a_long_bundle_name_survives_every_clean_up() -> Result<()> {
    let name = "a".repeat(55);
    let (mut world, repo) = deployed(&[("fleet.yaml", &format!("name: {name}")), ("cm.yaml", &config_map("cm", "0"))])?;
    let uid = world.uid("configmap/cm");
    for round in ["1", "2"] {
        world.start_agent(|_| {})?;
        world.await_ready("app", &repo.write("cm.yaml", config_map("cm", round))?.push()?)?;
    }
    assert_eq!(world.uid("configmap/cm"), uid);
    assert_eq!(
        world.await_state(&name, Ready)?.release,
        format!("default/{}:3", bundle_model::names::release_name(&name))
    );
    Ok(())
}

#[test]
fn case_16_removing_renaming_or_retargeting_leaves_nothing_behind() -> Result<()> {
    let template = documents(&[&config_map("fixed", "1"), &config_map("{{ .Release.Name }}", "1")]);
    let (world, repo) = deployed(&[
        ("gone/fleet.yaml", ""),
        ("gone/cm.yaml", &config_map("gone", "1")),
        ("chart/fleet.yaml", "helm: {releaseName: old}"),
        ("chart/Chart.yaml", CHART),
        ("chart/templates/cm.yaml", &template),
    ])?;
    let uid = world.uid("configmap/fixed");
    let commit = repo.remove("gone")?.write("chart/fleet.yaml", "helm: {releaseName: new}")?.push()?;
    world.await_ready("app", &commit)?;
    assert!(!world.exists("configmap/gone") && !world.exists("configmap/old") && world.exists("configmap/new"));

    world.kubectl("label -n fleet-local clusters.fleet.cattle.io local env=dev")?;
    world.add_repo("app", &repo.url, json!({"targets": [{"clusterSelector": {"matchLabels": {"env": "dev"}}}]}))?;
    world.await_ready("app", &commit)?;
    assert_eq!(world.uid("configmap/fixed"), uid);
    world.kubectl("label -n fleet-local clusters.fleet.cattle.io local env=prod --overwrite")?;
    world.ballast("prune app --yes")?;
    world.await_absent(&Cluster::deployment_path("app-chart"))?;
    assert!(!world.exists("configmap/fixed") && !world.exists("configmap/new"));
    Ok(())
}

#[test]
fn case_19_an_agent_killed_in_mid_apply_converges_and_orphans_nothing() -> Result<()> {
    let mut world = world()?;
    // The quota stops the apply part of the way through, which is where the agent is then killed.
    world.kubectl("create quota half --hard=count/configmaps=10")?;
    world.patch(
        "quota half --subresource=status",
        &json!({"status": {"hard": {"count/configmaps": "10"}, "used": {"count/configmaps": "0"}}}),
    )?;
    let (repo, _) = publish(&world, "app", &[("cms.yaml", &config_maps(20, "1"))])?;
    let count = |world: &World| world.get::<Value>(&path("configmap/")).unwrap().items("/items").len();
    wait_for("the first object", || Some(()).filter(|()| count(&world) > 0).ok_or(anyhow::anyhow!("none")))?;
    world.agent = None;
    assert!(count(&world) < 20);

    world.kubectl("delete quota half")?;
    let commit = repo.write("cms.yaml", config_map("successor", "1"))?.push()?;
    world.start_agent(|_| {})?;
    world.await_ready("app", &commit)?;
    assert_eq!(world.kubectl("get configmaps -o name")?, "configmap/successor");
    Ok(())
}

#[test]
fn a_namespace_goes_with_its_gitrepo_unless_it_holds_what_must_stay() -> Result<()> {
    let world = world()?;
    let namespace = |name| format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {name}}}}}");
    world.kubectl_with("create --field-manager=terraform", &namespace("foreign"))?;
    let kept = config_map("kept", "1")
        .replace("  name:", "  namespace: policy\n  annotations: {helm.sh/resource-policy: keep}\n  name:");
    let infra = documents(&[&namespace("foreign"), &namespace("policy"), &namespace("db"), &namespace("plain"), &kept]);
    let (repo, commit) = publish(
        &world,
        "app",
        &[
            ("db/fleet.yaml", "{namespace: db, keepResources: true}"),
            ("db/cm.yaml", &config_map("cm", "1")),
            ("z/fleet.yaml", "namespace: plain"),
            ("z/cm.yaml", &config_map("cm", "1")),
        ],
    )?;
    world.await_ready("app", &commit)?;
    // The bundles that live in the namespaces have created them by now, so these are adopted.
    world.await_ready("app", &repo.write("a/fleet.yaml", "")?.write("a/all.yaml", infra)?.push()?)?;
    world.await_ready("app", &repo.remove("db")?.push()?)?;
    world.kubectl("delete gitrepo -n fleet-local app --timeout=60s")?;
    assert!(
        world.exists("configmap/policy/kept") && world.exists("configmap/db/cm") && world.exists("namespace/foreign")
    );
    assert!(!world.exists("namespace/plain"));
    Ok(())
}

#[test]
fn keep_resources_holds_even_if_it_never_reached_the_bundles() -> Result<()> {
    let (mut world, repo) = deployed(&[("cm.yaml", &config_map("cm", "1"))])?;
    world.agent = None;
    world.add_repo("app", &repo.url, json!({"keepResources": true}))?;
    world.kubectl("delete gitrepo -n fleet-local app --wait=false")?;
    world.start_agent(|_| {})?;
    world.await_absent(&Cluster::fleet_path("gitrepos", "app"))?;
    assert!(world.exists("configmap/cm"));
    Ok(())
}
