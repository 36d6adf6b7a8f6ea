//! From Git to Bundles.

use std::net::TcpListener;

use ballast_harness::WebServer;
use bundle_model::api::{Bundle, BundleDeployment, keys};

use crate::fixtures::*;

#[test]
fn a_push_deploys_and_every_status_says_so() -> Result<()> {
    let (world, repo) = deployed(&[("web.yaml", &web("web:1")), ("service.yaml", SERVICE)])?;
    let commit = repo.write("web.yaml", web("web:2"))?.push()?;
    let repo_status = world.await_ready("app", &commit)?;

    assert_eq!(world.object("deployment/web").text("/spec/template/spec/containers/0/image"), "web:2");
    assert_eq!(world.object("deployment/web").integer("/status/updatedReplicas"), Some(1));
    let deployment: BundleDeployment = world.get(&Cluster::deployment_path("app"))?;
    let status = deployment.status.clone().unwrap();
    assert_eq!(deployment.label(keys::COMMIT), commit);
    assert_eq!(status.applied_deployment_id, deployment.spec.deployment_id);
    assert_eq!((status.ready, status.non_modified, status.release.as_str()), (true, true, "default/app:2"));
    assert_eq!((status.resource_counts.ready, status.resource_counts.desired_ready), (2, 2));
    let bundle: Bundle = world.get(&Cluster::fleet_path("bundles", "app"))?;
    assert_eq!(bundle.status.unwrap().display.ready_clusters, "1/1");
    assert_eq!(repo_status.display.ready_bundle_deployments, "1/1");
    let resources: Vec<_> = repo_status.resources.iter().map(|r| format!("{} {}", r.type_name, r.id)).collect();
    assert_eq!(resources, ["apps.deployment default/web", "service default/web"]);
    world.kubectl("wait --for=condition=Ready -n fleet-local gitrepo/app bundle/app clusters.fleet.cattle.io/local")?;
    Ok(())
}

#[test]
fn a_branch_a_tag_or_a_commit_is_followed_and_a_force_push_is_survived() -> Result<()> {
    let (world, repo) = deployed(&[("cm.yaml", &config_map("cm", "first"))])?;
    let first = repo.git("rev-parse HEAD")?;
    let tagged = repo.write("cm.yaml", config_map("cm", "tagged"))?.push()?;
    repo.git("tag --annotate v1 --message=Release")?;
    repo.git("checkout -b next")?;
    let next = repo.write("cm.yaml", config_map("cm", "next"))?.push()?;

    for (spec, commit, value) in [
        (json!({"revision": "v1"}), &tagged, "tagged"),
        (json!({"revision": first}), &first, "first"),
        (json!({"revision": &tagged[..8]}), &tagged, "tagged"),
        (json!({"branch": "next"}), &next, "next"),
    ] {
        world.add_repo("app", &repo.url, spec)?;
        world.await_ready("app", commit)?;
        assert_eq!(world.object("configmap/cm").text("/data/value"), value);
    }

    repo.git("checkout --orphan unrelated")?;
    repo.git("branch --move --force next")?;
    world.await_ready("app", &repo.write("cm.yaml", config_map("cm", "rewritten"))?.push()?)?;
    world.await_field("configmap/cm", "/data/value", "rewritten")
}

#[test]
fn https_needs_a_trusted_certificate_and_a_local_path_needs_its_flag() -> Result<()> {
    let mut world = world()?;
    let https = WebServer::start(&world)?;
    let (secure, local) = (world.git.create("secure")?, world.git.create("local")?);
    let secure_commit = secure.write("cm.yaml", config_map("secure", "1"))?.push()?;
    let local_commit = local.write("cm.yaml", config_map("local", "1"))?.push()?;
    world.add_repo("secure", &format!("{}secure", https.url), json!({}))?;
    world.add_repo("local", local.remote.to_str().unwrap(), json!({}))?;
    await_repo_error(&world, "secure", "certificate")?;
    await_repo_error(&world, "local", "--allow-local-repos")?;

    world.start_agent(|agent| _ = agent.arg("--allow-local-repos").env("SSL_CERT_FILE", &https.authority_file))?;
    world.await_ready("secure", &secure_commit)?;
    world.await_ready("local", &local_commit)?;
    assert!(world.exists("configmap/secure") && world.exists("configmap/local"));
    Ok(())
}

#[test]
fn a_hung_remote_delays_no_other_repository_and_times_out() -> Result<()> {
    let mut world = world()?;
    world.start_agent(|agent| _ = agent.arg("--git-timeout=1h"))?;
    let silent = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("git://{}/hung", silent.local_addr()?);
    // More than may be fetched at once.
    let hung = (0..40).map(|n| {
        format!("{{apiVersion: fleet.cattle.io/v1alpha1, kind: GitRepo, metadata: {{name: hung-{n}, namespace: fleet-local}}, spec: {{repo: '{url}'}}}}")
    });
    world.apply(&hung.collect::<Vec<_>>().join("\n---\n"))?;
    let _waiting = silent.accept()?;

    let (repo, commit) = publish(&world, "app", &[("cm.yaml", &config_map("cm", "1"))])?;
    world.await_ready("app", &commit)?;
    // A corrected URL does not wait for the old one either.
    let fixed = world.git.create("fixed")?;
    let commit = fixed.write("cm.yaml", config_map("fixed", "1"))?.push()?;
    world.add_repo("hung-0", &fixed.url, json!({}))?;
    world.await_ready("hung-0", &commit)?;

    world.agent.as_mut().unwrap().terminate()?;
    world.start_agent(|agent| _ = agent.arg("--git-timeout=1s"))?;
    await_repo_error(&world, "hung-1", "timed out after 1s")?;
    world.await_ready("app", &repo.write("cm.yaml", config_map("cm", "2"))?.push()?).map(drop)
}

#[test]
fn a_push_rewrites_only_the_bundle_that_it_changed() -> Result<()> {
    let world = world()?;
    let repo = world.git.create("app")?;
    repo.write("apps/one/cm.yaml", config_maps(3, "1"))?.write("apps/v1.2/cm.yaml", config_map("two", "1"))?;
    let first = repo.write("elsewhere/cm.yaml", config_map("elsewhere", "1"))?.push()?;
    world.add_repo("app", &repo.url, json!({"paths": ["/apps/*"]}))?;
    assert_eq!(world.await_ready("app", &first)?.summary.ready, 2);
    assert!(!world.exists("configmap/elsewhere"));

    let audit = world.audit()?;
    let edited = config_maps(3, "1").replacen("\"1\"", "\"2\"", 1);
    world.await_ready("app", &repo.write("apps/one/cm.yaml", edited)?.push()?)?;
    let writes: Vec<_> = audit.until_at_rest()?.into_iter().filter(ballast_harness::Request::is_write).collect();
    assert_eq!(writes.iter().filter(|write| write.is_on_deployed("configmaps")).count(), 1, "{writes:#?}");
    // How many statuses and Events there are depends on how long each state lasts, so the benchmark counts those.
    let is_report = |write: &&ballast_harness::Request| {
        write.object_ref.subresource == "status" || write.object_ref.resource == "events"
    };
    assert_eq!(writes.iter().filter(|write| !is_report(write)).count(), 10, "{writes:#?}");
    let untouched = bundle_model::names::release_name("app/apps/v1.2");
    assert!(!writes.iter().any(|write| write.object_ref.name.contains(&untouched)), "{writes:#?}");
    assert_eq!(
        world.get::<Value>(&Cluster::fleet_path("bundles", &untouched))?.label(keys::COMMIT),
        Some(first.as_str())
    );
    Ok(())
}

#[test]
fn case_24_twenty_megabytes_of_incompressible_manifests_deploy_and_are_collected() -> Result<()> {
    let world = world()?;
    let repo = world.git.create("app")?;
    repo.without_compression()?;
    for index in 0..40 {
        repo.write(&format!("big/{index}.yaml"), config_map(&format!("big-{index}"), &noise(index, 512 << 10)))?;
    }
    let commit = repo.write("small.yaml", config_map("small", "1"))?.push()?;
    world.add_repo("app", &repo.url, json!({}))?;
    assert_eq!(world.await_ready("app", &commit)?.resource_counts.ready, 41);
    assert!(world.object("configmap/big-39").text("/data/value") == noise(39, 512 << 10));

    // The last three commits each keep their snapshot and files, for rollbacks. Only the newest keeps its render.
    repo.remove("big")?;
    for value in ["2", "3", "4"] {
        world.await_ready("app", &repo.write("small.yaml", config_map("small", value))?.push()?)?;
    }
    wait_for("the old version to be collected", || {
        let stored = [world.stored("content"), world.stored("render")].concat();
        anyhow::ensure!(stored.len() <= 7, "{stored:?}");
        Ok(())
    })
}

#[test]
fn deleted_content_and_bundles_are_put_back() -> Result<()> {
    let (world, repo) = deployed(&[("cm.yaml", &config_map("cm", "1"))])?;
    let content = world.stored("content");
    world.kubectl("delete secrets -n fleet-local --all")?;
    wait_for("the content", || {
        Some(()).filter(|()| world.stored("content") == content).ok_or(anyhow::anyhow!("absent"))
    })?;

    let uid =
        || world.get::<Value>(&Cluster::fleet_path("bundles", "app")).map(|bundle| bundle["metadata"]["uid"].clone());
    let before = uid()?;
    world.kubectl("delete bundle -n fleet-local app --wait=false")?;
    wait_for("a new Bundle", || Some(uid()?).filter(|uid| *uid != before).ok_or(anyhow::anyhow!("the old one")))?;
    world.await_ready("app", &repo.git("rev-parse HEAD")?)?;

    world.kubectl(&format!(
        "delete namespace {} --wait=false",
        bundle_model::names::cluster_namespace("fleet-local", "local")
    ))?;
    world.await_ready("app", &repo.write("cm.yaml", config_map("cm", "2"))?.push()?)?;

    // CRDs from before a field existed would drop it, and the chart would lose its values.
    let field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/valuesHash";
    world.patch("crd bundles.fleet.cattle.io", &json!([{"op": "remove", "path": field}]))?;
    let probe = "{apiVersion: fleet.cattle.io/v1alpha1, kind: Bundle, metadata: {name: probe}, spec: {valuesHash: a}}";
    wait_for("the older CRD to be served", || {
        world.kubectl_with("create --dry-run=server", probe).err().ok_or(anyhow::anyhow!("accepted"))
    })?;
    repo.write("fleet.yaml", "helm: {values: {a: 1}}")?.push()?;
    await_repo_error(&world, "app", "unknown field \"spec.valuesHash\"")
}

#[test]
fn a_paused_or_unpolled_repository_stays_where_it_is() -> Result<()> {
    let (mut world, repo) = deployed(&[("cm.yaml", &config_map("cm", "1"))])?;
    world.add_repo("app", &repo.url, json!({"paused": true}))?;
    world.await_deployment("app", |deployment, _| deployment.spec.paused)?;
    let second = repo.write("cm.yaml", config_map("cm", "2"))?.push()?;
    world.await_state("app", OutOfSync)?;
    assert_eq!(world.object("configmap/cm").text("/data/value"), "1");

    world.add_repo("app", &repo.url, json!({"disablePolling": true}))?;
    world.await_ready("app", &second)?;
    let third = repo.write("cm.yaml", config_map("cm", "3"))?.push()?;
    world.start_agent(|_| {})?;
    world.audit()?.until_at_rest()?;
    assert_eq!(world.object("configmap/cm").text("/data/value"), "2");

    world.add_repo("app", &repo.url, json!({"disablePolling": true, "forceSyncGeneration": 1}))?;
    world.await_ready("app", &third).map(drop)
}

#[test]
fn a_bundle_written_by_hand_deploys() -> Result<()> {
    let world = world()?;
    let spec = json!({"resources": [{"name": "cm.yaml", "content": config_map("cm", "1")}], "targets": [{"clusterName": "local"}]});
    let metadata = json!({"name": "by-hand", "namespace": "fleet-local"});
    world.apply(
        &json!({"apiVersion": "fleet.cattle.io/v1alpha1", "kind": "Bundle", "metadata": metadata, "spec": spec})
            .to_string(),
    )?;
    world.await_state("by-hand", Ready)?;
    assert!(world.exists("configmap/cm"));
    world.kubectl("delete bundle -n fleet-local by-hand --timeout=60s")?;
    assert!(!world.exists("configmap/cm"));
    Ok(())
}
