//! Slips in what targets and describes a bundle. None touches an object.

use anyhow::{Context, ensure};
use ballast_harness::Fault;

use crate::fixtures::*;

/// Waits until the object at an API path is there with another UID than `before`, and returns it.
pub fn await_replaced(world: &World, path: &str, before: &Value) -> Result<Value> {
    wait_for(&format!("{path} to come back"), || {
        let now: Value = world.get(path)?;
        ensure!(now["metadata"]["uid"] != before["metadata"]["uid"], "it is the old one: {now}");
        Ok(now)
    })
}

#[test]
fn targets_that_match_no_cluster_remove_nothing_until_that_is_confirmed() -> Result<()> {
    let (mut world, repo) = deployed(&[("cm.yaml", &config_map("cm", "1"))])?;
    let (uid, commit) = (world.uid("configmap/cm"), repo.git("rev-parse HEAD")?);
    let target = |world: &World, target| world.add_repo("app", &repo.url, json!({"targets": [target]}));
    let (named, typo) = (|| json!({"clusterName": "local"}), || json!({"clusterName": "locl"}));

    target(&world, typo())?;
    world.cli("wait app")?.expect(1, &["match no cluster", "`ballast prune app`"])?;
    wait_for("an Event", || {
        world.kubectl("get events -n fleet-local")?.contains("RemovalHeld").then_some(()).context("there is none")
    })?;

    world.start_agent(|agent| _ = agent.arg("--cluster-label=env=prod"))?;
    target(&world, json!({"clusterSelector": {"matchLabels": {"env": "prod"}}}))?;
    world.await_ready("app", &commit)?;
    world.start_agent(|agent| _ = agent.arg("--cluster-label=env=prdo"))?;
    await_repo_error(&world, "app", "match no cluster")?;
    assert_eq!(world.uid("configmap/cm"), uid);

    // A confirmation covers one removal, and not the same slip made again.
    target(&world, typo())?;
    world.cli("wait app")?.expect(1, &["match no cluster"])?;
    world.cli("diff work/app")?.expect(2, &["match no cluster"])?;
    world.cli("prune app")?.expect(1, &["- remove Bundle app from local", "nothing was deleted"])?;
    world.cli("prune app --yes")?.expect(0, &["Confirmed for 1 bundle."])?;
    assert!(!world.exists("configmap/cm"));
    target(&world, named())?;
    world.await_ready("app", &commit)?;
    target(&world, typo())?;
    await_repo_error(&world, "app", "match no cluster")?;
    assert!(world.exists("configmap/cm"));
    Ok(())
}

#[test]
fn a_bundle_or_its_deployment_deleted_by_hand_comes_back_and_no_object_is_touched() -> Result<()> {
    let (mut world, repo) = deployed(&[
        ("a/fleet.yaml", "helm: {values: {word: one}}"),
        ("a/templates/cm.yaml", &config_map("a", "{{ .Values.word }}")),
        ("b/fleet.yaml", ""),
        ("b/cm.yaml", &config_map("b", "1")),
    ])?;
    let (before, commit) = (world.object("configmap/a"), repo.git("rev-parse HEAD")?);
    let (bundle, deployment) = (Cluster::fleet_path("bundles", "app-a"), Cluster::deployment_path("app-a"));
    for is_agent_down in [false, true] {
        for paths in [&[&bundle][..], &[&deployment], &[&deployment, &bundle]] {
            let old: Vec<Value> = paths.iter().map(|path| world.get(path)).collect::<Result<_>>()?;
            world.agent.take_if(|_| is_agent_down);
            paths.iter().try_for_each(|path| world.kubectl(&format!("delete --raw {path}")).map(drop))?;
            if is_agent_down {
                world.start_agent(|_| {})?;
            }
            paths.iter().zip(&old).try_for_each(|(path, old)| await_replaced(&world, path, old).map(drop))?;
            world.await_state("app-a", Ready)?;
            world.await_ready("app", &commit)?;
            assert_eq!(world.object("configmap/a"), before, "after deleting {paths:?}");
        }
    }

    // One that is paused comes back with the version that it runs.
    repo.write("a/fleet.yaml", "{paused: true, helm: {values: {word: two}}}")?.push()?;
    world.await_state("app-a", OutOfSync)?;
    let paused: Value = world.get(&deployment)?;
    world.kubectl(&format!("delete --raw {deployment}"))?;
    assert_eq!(await_replaced(&world, &deployment, &paused)?["spec"]["deploymentID"], paused["spec"]["deploymentID"]);

    // What Git drops while its Bundle is absent is still removed, though not from a paused Cluster.
    world.agent = None;
    world.merge_patch(&Cluster::fleet_path("bundles", "app-b"), &json!({"metadata": {"finalizers": null}}))?;
    world.kubectl("delete bundle -n fleet-local app-b")?;
    // A paused sibling with a staged version would delay the pruning, so `a` returns to the version that it runs.
    repo.remove("b")?.write("a/fleet.yaml", "helm: {values: {word: one}}")?.push()?;
    let pause = |world: &World, paused| {
        world.merge_patch(&Cluster::fleet_path("clusters", "local"), &json!({"spec": {"paused": paused}}))
    };
    pause(&world, true)?;
    world.start_agent(|_| {})?;
    world.await_deployment("app-b", |deployment, _| deployment.has_removal_staged())?;
    assert!(world.exists("configmap/b"));
    pause(&world, false)?;
    world.await_absent(&path("configmap/b"))?;
    assert_eq!(world.object("configmap/a"), before);
    Ok(())
}

#[test]
fn a_paused_bundle_keeps_its_version_if_the_agent_dies_while_putting_its_deployment_back() -> Result<()> {
    let (mut world, proxy) = proxied()?;
    let (repo, commit) = publish(&world, "app", &[("cm.yaml", &config_map("cm", "1"))])?;
    world.await_ready("app", &commit)?;
    repo.write("fleet.yaml", "paused: true")?.write("cm.yaml", config_map("cm", "2"))?.push()?;
    world.await_state("app", OutOfSync)?;
    let deployment = Cluster::deployment_path("app");
    let paused: Value = world.get(&deployment)?;

    // As a quota or a policy would refuse it.
    proxy.inject(|call| (call.is_write() && call.path().ends_with("/bundledeployments")).then_some(Fault::Refuse(403)));
    world.kubectl(&format!("delete --raw {deployment}"))?;
    world.await_absent(&deployment)?;
    wait_for("the refusal", || world.sandbox.log("agent").contains("WARN").then_some(()).context("none is logged"))?;
    world.agent = None;
    proxy.heal();
    world.start_agent(|_| {})?;
    assert_eq!(await_replaced(&world, &deployment, &paused)?["spec"]["deploymentID"], paused["spec"]["deploymentID"]);
    wait_for("the record to go", || {
        let records = world.kubectl("get configmaps -A -l ballast.dev/store=replacement -o name")?;
        records.is_empty().then_some(()).context(records)
    })
}

#[test]
fn a_deployment_whose_bundle_is_removed_while_it_is_being_put_back_stays_away() -> Result<()> {
    let (world, proxy) = proxied()?;
    let (_, commit) = publish(&world, "app", &[("cm.yaml", &config_map("cm", "1"))])?;
    world.await_ready("app", &commit)?;
    let records = || world.kubectl("get configmaps -A -l ballast.dev/store=replacement -o name");

    proxy.inject(|call| {
        (call.is_write() && call.path().ends_with("/bundledeployments/app")).then_some(Fault::Refuse(500))
    });
    world.kubectl(&format!("delete --raw {}", Cluster::deployment_path("app")))?;
    wait_for("the record", || (!records()?.is_empty()).then_some(()).context("there is none"))?;
    world.kubectl("delete gitrepo app -n fleet-local --wait=false")?;
    wait_for("the Bundle's deletion", || {
        let bundle: Value = world.get(&Cluster::fleet_path("bundles", "app"))?;
        bundle["metadata"].get("deletionTimestamp").map(drop).context("it has not begun")
    })?;
    let audit = world.audit()?;
    proxy.heal();
    world.await_absent(&Cluster::fleet_path("gitrepos", "app"))?;
    let requests = audit.until_at_rest()?;
    assert!(!requests.iter().any(|it| it.verb == "create" && it.is_on("bundledeployments")), "{requests:#?}");
    assert_eq!((records()?.as_str(), world.exists("configmap/cm")), ("", false));
    Ok(())
}

#[test]
fn deleting_the_workspace_or_the_crds_under_a_running_agent_removes_no_workload() -> Result<()> {
    let (world, repo) = deployed(&[("cm.yaml", &config_map("cm", "1"))])?;
    let (before, workspace) = (world.object("configmap/cm"), world.object("namespace/fleet-local"));
    world.kubectl("delete namespace fleet-local --wait=false")?;
    await_replaced(&world, &path("namespace/fleet-local"), &workspace)?;
    world.add_repo("app", &repo.url, json!({}))?;
    world.await_ready("app", &repo.git("rev-parse HEAD")?)?;
    assert_eq!(world.object("configmap/cm"), before);

    world.kubectl("delete crd gitrepos.fleet.cattle.io --timeout=100s")?;
    assert_eq!(world.object("configmap/cm"), before);
    Ok(())
}

#[test]
fn a_cluster_keeps_what_was_set_by_hand_and_loses_a_label_whose_flag_is_dropped() -> Result<()> {
    let (mut world, repo) = deployed(&[("cm.yaml", &config_map("cm", "1"))])?;
    let (uid, commit) = (world.uid("configmap/cm"), repo.git("rev-parse HEAD")?);
    let local = Cluster::fleet_path("clusters", "local");
    world.start_agent(|agent| _ = agent.args(["--cluster-label=dropped=1", "--cluster-label=edited=1"]))?;
    let labels = json!({"team": "shop", "edited": "2"});
    world
        .merge_patch(&local, &json!({"metadata": {"labels": labels}, "spec": {"templateValues": {"tier": "gold"}}}))?;
    world.add_repo("app", &repo.url, json!({"targets": [{"clusterSelector": {"matchLabels": {"team": "shop"}}}]}))?;
    world.await_ready("app", &commit)?;
    world.start_agent(|_| {})?;
    let set_by_hand = |cluster: &Value| [&cluster["metadata"]["labels"], &cluster["spec"]].map(Value::clone);
    let expected =
        [json!({"name": "local", "team": "shop", "edited": "2"}), json!({"templateValues": {"tier": "gold"}})];
    assert_eq!(set_by_hand(&world.get(&local)?), expected);

    for is_agent_down in [false, true] {
        let old = world.get(&local)?;
        world.agent.take_if(|_| is_agent_down);
        world.kubectl(&format!("delete --raw {local}"))?;
        if is_agent_down {
            world.start_agent(|_| {})?;
        }
        assert_eq!(set_by_hand(&await_replaced(&world, &local, &old)?), expected);
        world.await_ready("app", &commit)?;
    }

    // A mistyped name is one more way to match no cluster.
    world.add_repo("app", &repo.url, json!({"targets": [{"clusterName": "local"}]}))?;
    world.await_ready("app", &commit)?;
    world.start_agent(|agent| _ = agent.arg("--cluster-name=locl"))?;
    await_repo_error(&world, "app", "keeps running in locl")?;
    assert_eq!(world.uid("configmap/cm"), uid);
    Ok(())
}

#[test]
fn a_slip_in_the_repository_or_a_deleted_group_keeps_the_running_version_and_fails_the_wait() -> Result<()> {
    let (world, repo) = deployed(&[
        ("renovate.json", "{}"),
        ("app/fleet.yaml", "defaultNamespace: shop"),
        ("app/cm.yaml", &config_map("cm", "1")),
    ])?;
    let before = world.object("configmap/shop/cm");
    let fails = |cause: &str| {
        repo.push()?;
        await_repo_error(&world, "app", cause)?;
        world.cli("wait app")?.expect(1, &[])?;
        assert!(world.object("configmap/shop/cm") == before && !world.exists("configmap/cm"), "{cause}");
        anyhow::Ok(())
    };
    repo.write("app/fleet.yaml", "defaultNamespce: shop")?;
    fails("app/fleet.yaml:1: defaultNamespce is not a known key")?;
    repo.remove("app/fleet.yaml")?.write("app/fleet.yam", "defaultNamespace: shop")?;
    fails("app/fleet.yam: the file has a bundle's options")?;
    repo.remove("app")?;
    fails("no resource found at path")?;

    let group =
        "{apiVersion: fleet.cattle.io/v1alpha1, kind: ClusterGroup, metadata: {name: shops, namespace: fleet-local},
                  spec: {selector: {}}}";
    world.apply(group)?;
    repo.write("app/fleet.yaml", "targetCustomizations: [{name: shop, clusterGroup: shops, defaultNamespace: shop}]")?;
    world.await_ready("app", &repo.write("app/cm.yaml", config_map("cm", "1"))?.push()?)?;
    world.kubectl("delete clustergroup -n fleet-local shops")?;
    world.await_repo("app", |status| status.failure.contains("the ClusterGroup of the target customization shop"))?;
    assert!(world.object("configmap/shop/cm") == before && !world.exists("configmap/cm"));
    world.cli("prune app --yes")?.expect(0, &["release Bundle app-app without the target customization shop"])?;
    world.await_field("configmap/cm", "/data/value", "1")
}

#[test]
fn a_cluster_that_stays_at_its_version_after_a_failed_update_keeps_its_values() -> Result<()> {
    let (world, proxy) = proxied()?;
    let template = config_map("cm", "{{ .Values.word }}");
    let (repo, commit) =
        publish(&world, "app", &[("fleet.yaml", "helm: {values: {word: one}}"), ("templates/cm.yaml", &template)])?;
    world.await_ready("app", &commit)?;
    let values = format!("secret/{}/app", bundle_model::names::cluster_namespace("fleet-local", "local"));
    let running = world.object(&values)["data"].take();

    proxy.inject(|call| {
        (call.is_write() && call.path().ends_with("/bundledeployments/app")).then_some(Fault::Refuse(409))
    });
    repo.write("fleet.yaml", "helm: {values: {word: two}}")?.push()?;
    wait_for("the update to fail", || proxy.faults().pop().context("it has not been tried"))?;
    world.merge_patch(&Cluster::fleet_path("clusters", "local"), &json!({"spec": {"paused": true}}))?;
    world.await_field(&values, "/data", running)?;
    proxy.heal();
    world.await_state("app", OutOfSync)?;

    world.merge_patch(&Cluster::fleet_path("clusters", "local"), &json!({"spec": {"paused": false}}))?;
    world.await_field("configmap/cm", "/data/value", "two")?;
    wait_for("the backup to go", || (world.stored("values") == ["app"]).then_some(()).context("it is there"))
}

#[test]
fn a_deployment_that_is_put_back_has_its_status_before_any_cluster_reports() -> Result<()> {
    let (mut world, _) = deployed(&[("cm.yaml", &config_map("cm", "1"))])?;
    // As a hub, the agent deploys nothing and so writes no status of its own.
    world.start_agent(|agent| _ = agent.arg("--role=hub"))?;
    let deployment = Cluster::deployment_path("app");
    let before: Value = world.get(&deployment)?;
    world.kubectl(&format!("delete --raw {deployment}"))?;
    await_replaced(&world, &deployment, &before)?;
    world.await_state("app", Ready).map(drop)
}

#[test]
fn a_pause_reaches_a_bundle_that_cannot_be_read() -> Result<()> {
    let (world, repo) = deployed(&[("fleet.yaml", ""), ("cm.yaml", &config_map("cm", "1"))])?;
    repo.write("fleet.yaml", "defaultNamespce: shop")?.push()?;
    await_repo_error(&world, "app", "defaultNamespce")?;
    world.cli("pause app")?.expect(0, &["is paused"])?;
    assert_eq!(world.get::<Value>(&Cluster::fleet_path("bundles", "app"))?["spec"]["paused"], true);
    world.cli("resume app")?.expect(1, &["stay paused until the repository can be read: app"])?;
    world.await_ready("app", &repo.write("fleet.yaml", "")?.push()?)?;
    world.await_deployment("app", |deployment, _| !deployment.spec.paused).map(drop)
}
