//! A chart with no Git.

use ballast_harness::{Fault, Request, Run, WebServer};
use bundle_model::api::SourceStatus;

use crate::{
    fixtures::*,
    pruning::data::{bind, claim},
    slips::await_replaced,
};

/// Serves the charts to whoever has the Secret `charts`.
fn private_server(world: &World) -> Result<WebServer> {
    let server = WebServer::start(world)?;
    server.admit_only("deploy", "chart-password");
    world.put_secret(
        "charts",
        &json!({"username": "deploy", "password": "chart-password", "cacerts": server.authority()?}),
    )?;
    Ok(server)
}

fn spec(server: &WebServer, version: &str, extra: &Value) -> Value {
    let helm = json!({"repo": format!("{}files", server.url), "chart": "web", "version": version});
    let mut spec = json!({"helm": helm, "helmSecretName": "charts"});
    bundle_model::object::merge(&mut spec, extra);
    spec
}

fn await_version(world: &World, version: &str) -> Result<SourceStatus> {
    world.await_helm_op("shop", |status| status.version == version && status.is_ready())
}

fn running(world: &World) -> Value {
    world.object("configmap/shop-web")["data"]["value"].clone()
}

#[test]
fn a_range_is_followed_with_the_status_history_and_commands_of_a_git_repo() -> Result<()> {
    let world = world()?;
    let server = private_server(&world)?;
    world.publish_chart("web", "2.0.0")?;
    let polling = json!({"pollingInterval": "1s", "labels": {"tier": "front"}});
    world.add_helm_op("shop", &spec(&server, "1.x", &polling))?;
    world.cli("wait shop")?.expect(1, &["cannot fetch"])?;
    let status = world.await_helm_op("shop", |_| true)?;
    assert!(false_message(ConditionType::Polled, &status.conditions).contains("1.x"), "{status:#?}");

    world.publish_chart("web", "1.0.0")?;
    world.cli("sync shop --wait")?.expect(0, &["version 1.0.0 is ready"])?;
    world.publish_chart("web", "1.1.0")?;
    assert_eq!((await_version(&world, "1.1.0")?.summary.ready, running(&world)), (1, "1.1.0".into()));
    let bundle: Value = world.get(&Cluster::fleet_path("bundles", "shop"))?;
    assert_eq!([bundle.label("fleet.cattle.io/fleet-helm-name"), bundle.label("tier")], [Some("shop"), Some("front")]);
    world.cli("status")?.expect(0, &["HelmOp shop", "1.1.0"])?;
    world.cli("history shop")?.expect(0, &["VERSION", "1.1.0 (", "1.0.0 ("])?;
    wait_for("the Cluster's count", || {
        let count = world.get::<Value>(&Cluster::fleet_path("clusters", "local"))?["status"]["readyHelmOps"].take();
        anyhow::ensure!(count == 1, "{count}");
        Ok(())
    })?;

    world.ballast("pause helmop/shop")?;
    world.publish_chart("web", "1.2.0")?;
    world.await_state("shop", OutOfSync)?;
    assert_eq!(running(&world), "1.1.0");
    world.cli("resume shop --wait")?.expect(0, &["version 1.2.0 is ready"])?;

    for (change, cause) in [
        (json!({"helm": {"version": "newest"}}), "spec.helm.version \"newest\" is not a version"),
        (json!({"helm": {"repo": ""}}), "spec.helm needs a repo and a chart"),
        (json!({"helm": {"valuesFiles": ["a.yaml"]}}), "use values or valuesFrom"),
        (json!({"helm": {"chart": "absent"}}), "absent"),
        (json!({"helm": {"repo": "https://me:chart-password@127.0.0.1:1"}}), "a login in the chart's URL"),
        (json!({"helmSecretName": "absent"}), "names the Secret absent"),
    ] {
        world.add_helm_op("shop", &spec(&server, "1.x", &change))?;
        world.await_helm_op("shop", |status| status.failure.contains(cause))?;
        assert_eq!(running(&world), "1.2.0");
    }
    assert!(!world.running_agent()?.log().contains("chart-password"));
    world.cli("remove shop")?.expect(1, &["the HelmOp fleet-local/shop has deployed"])?;
    world.ballast("remove shop --delete-workloads")?;
    assert!(!world.exists("configmap/shop-web"));
    Ok(())
}

#[test]
fn without_polling_only_a_sync_or_a_new_range_takes_a_newer_version() -> Result<()> {
    let mut world = world()?;
    let server = private_server(&world)?;
    world.publish_chart("web", "1.0.0")?;
    world.add_helm_op("shop", &spec(&server, "", &json!({})))?;
    await_version(&world, "1.0.0")?;
    world.audit()?.until_at_rest()?;
    world.publish_chart("web", "1.1.0")?;
    let (audit, visits) = (world.audit()?, server.visits().len());
    world.start_agent(|_| {})?;
    wait_for("the download", || {
        server.visits()[visits..].iter().find(|it| it.path.contains("web-")).map(drop).ok_or(anyhow::anyhow!("none"))
    })?;
    let requests = audit.until_at_rest()?;
    assert!(!requests.iter().any(Request::is_write), "{requests:#?}");
    world.add_helm_op("shop", &spec(&server, "", &json!({"helm": {"values": {"replicas": 2}}})))?;
    world.cli("wait shop")?.expect(0, &["version 1.0.0 is ready"])?;
    world.cli("sync shop --wait")?.expect(0, &["version 1.1.0 is ready"])?;

    // A target may have another chart or version, and the chart may be an archive.
    world.publish_chart("other", "0.5.0")?;
    world.add_helm_op(
        "shop",
        &spec(&server, "", &json!({"targets": [{"clusterName": "local", "helm": {"chart": "other"}}]})),
    )?;
    world.await_field("configmap/shop-other", "/data/value", "0.5.0")?;
    let local = json!({"targets": [{"clusterName": "local", "helm": {"version": "1.0.0"}}]});
    world.add_helm_op("shop", &spec(&server, "1.1.0", &local))?;
    world.await_field("configmap/shop-web", "/data/value", "1.0.0")?;
    for command in ["wait shop", "status helmop/shop"] {
        world.cli(command)?.expect(0, &["some targets have 1.0.0 instead"])?;
    }
    let archive = json!({"helm": {"repo": "", "version": "", "chart": format!("{}files/web-1.1.0.tgz", server.url)}});
    world.add_helm_op("shop", &spec(&server, "", &archive))?;
    await_version(&world, "1.1.0")?;
    assert_eq!(running(&world), "1.1.0");
    Ok(())
}

#[test]
fn its_bundle_is_as_safe_as_one_from_git() -> Result<()> {
    let world = world()?;
    let server = private_server(&world)?;
    world.sandbox.write("unpacked/templates/claim.yaml", claim("data"))?;
    world.publish_chart("web", "1.0.0")?;
    world
        .add_helm_op("shop", &spec(&server, "1.0.0", &json!({"helm": {"values": {"password": "inline-password"}}})))?;
    bind(&world, "data")?;
    await_version(&world, "1.0.0")?;
    assert!(!world.kubectl("get bundles,bundledeployments -A -o json")?.contains("inline-password"));

    let (path, before) = (Cluster::fleet_path("bundles", "shop"), world.object("configmap/shop-web"));
    let bundle: Value = world.get(&path)?;
    world.kubectl("delete bundle shop -n fleet-local --wait=false")?;
    await_replaced(&world, &path, &bundle)?;
    await_version(&world, "1.0.0")?;

    // A GitRepo of its name has bundles of its own, cannot have this one, and takes none along when it goes.
    let posing = "labels: {fleet.cattle.io/fleet-helm-name: shop}";
    let (repo, commit) = publish(&world, "shop", &[("a/fleet.yaml", posing), ("a/cm.yaml", &config_map("cm", "1"))])?;
    world.await_ready("shop", &commit)?;
    repo.write("b/fleet.yaml", "name: shop")?.push()?;
    await_repo_error(&world, "shop", "the bundle name shop is taken by HelmOp shop")?;
    world.cli("wait helmop/shop")?.expect(0, &["version 1.0.0 is ready"])?;
    world.ballast("remove shop --delete-workloads")?;
    assert_eq!((world.object("configmap/shop-web"), world.exists("configmap/cm")), (before, false));

    world.add_helm_op("shop", &spec(&server, "1.0.0", &json!({"targets": [{"clusterName": "lokal"}]})))?;
    world.cli("wait shop")?.expect(1, &["ballast prune helmop/shop"])?;
    assert!(world.exists("configmap/shop-web"));
    world.cli("remove shop --delete-workloads")?.expect(0, &["Retained: PersistentVolumeClaim default/data"])?;
    assert!(!world.exists("configmap/shop-web") && world.exists("persistentvolumeclaim/data"));
    world.cli("prune helmop/shop --yes")?.expect(0, &["PersistentVolumeClaim default/data"]).map(drop)
}

#[test]
fn removing_one_with_its_data_takes_none_from_another_bundle_of_its_name() -> Result<()> {
    let world = world()?;
    let server = private_server(&world)?;
    world.publish_chart("web", "1.0.0")?;
    let files = [("fleet.yaml", "name: shop"), ("claim.yaml", &claim("data")), ("cm.yaml", &config_map("cm", "1"))];
    let (repo, commit) = publish(&world, "app", &files)?;
    bind(&world, "data")?;
    world.await_ready("app", &commit)?;
    world.await_ready("app", &repo.remove("claim.yaml")?.push()?)?;
    let remove_a_namesake = || {
        world.add_helm_op("shop", &spec(&server, "3.x", &json!({})))?;
        world.await_helm_op("shop", |status| status.failure.contains("cannot fetch"))?;
        world.ballast("remove helmop/shop --delete-data")?;
        assert_eq!(world.object("persistentvolumeclaim/data").text("/metadata/deletionTimestamp"), "");
        anyhow::Ok(())
    };
    remove_a_namesake()?;
    world.ballast("remove app --delete-workloads")?;
    remove_a_namesake()
}

#[test]
fn a_role_that_does_not_know_helm_ops_still_reads_git_repos() -> Result<()> {
    let (world, proxy) = proxied()?;
    let (_, commit) = publish(&world, "app", &[("cm.yaml", &config_map("cm", "1"))])?;
    world.await_ready("app", &commit)?;
    for code in [403, 404] {
        proxy
            .inject(move |call| (call.path().ends_with("/helmops") && !call.is_watch()).then_some(Fault::Refuse(code)));
        let mut status = world.cli_command("status");
        Run::of(status.env("KUBECONFIG", &world.agent_kubeconfig))?.expect(0, &["GitRepo app"])?;
    }
    Ok(())
}
