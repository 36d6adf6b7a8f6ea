//! What server-side apply does not do by itself.

use crate::fixtures::*;

#[test]
fn a_key_that_leaves_string_data_leaves_the_secret() -> Result<()> {
    let secret = |data| format!("{{apiVersion: v1, kind: Secret, metadata: {{name: s}}, stringData: {data}}}");
    let (world, repo) = deployed(&[("secret.yaml", &secret("{kept: a, dropped: b}"))])?;
    world.await_ready("app", &repo.write("secret.yaml", secret("{kept: a}"))?.push()?)?;
    assert_eq!(world.object("secret/s")["data"], json!({"kept": "YQ=="}));
    Ok(())
}

#[test]
fn leftovers_that_make_an_apply_invalid_are_cleared() -> Result<()> {
    let container = json!({"name": "main", "image": "web:1", "livenessProbe": {"httpGet": {"port": 80}}});
    let spec = |strategy| json!({"strategy": strategy, "template": {"spec": {"containers": [container]}}});
    let (world, repo) = deployed(&[("web.yaml", &deployment("web", "", &spec(json!({})))), ("service.yaml", SERVICE)])?;
    let uids = || ["deployment/web", "service/web"].map(|object| world.uid(object));
    let before = uids();
    world.patch("service web", &json!([{"op": "replace", "path": "/spec/ports/0/port", "value": 4242}]))?;
    world.patch("deployment web", &json!([
        {"op": "replace", "path": "/spec/template/spec/containers/0/livenessProbe", "value": {"tcpSocket": {"port": 80}}},
        {"op": "add", "path": "/spec/template/spec/containers/-", "value": {"name": "sidecar", "image": "proxy:1"}},
    ]))?;
    // The server refuses even a dry run of either, which must not pass for clean.
    world.await_deployment("app", |_, status| status.resource_counts.modified == 2)?;

    world.await_ready(
        "app",
        &repo.write("web.yaml", deployment("web", "", &spec(json!({"type": "Recreate"}))))?.push()?,
    )?;
    let web = world.object("deployment/web");
    assert_eq!(web["spec"]["strategy"], json!({"type": "Recreate"}));
    let containers = web.items("/spec/template/spec/containers");
    assert!(containers[0]["livenessProbe"]["tcpSocket"].is_null() && containers[1]["name"] == "sidecar", "{web}");
    assert_eq!(world.object("service/web").items("/spec/ports").len(), 1);
    assert_eq!(uids(), before);
    Ok(())
}

#[test]
fn an_immutable_field_is_reported_but_a_changed_job_is_recreated() -> Result<()> {
    let job = |image: &str| {
        let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": image}]});
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job"}, "spec": {"template": {"spec": pod}}}).to_string()
    };
    let (world, repo) = deployed(&[("job.yaml", &job("job:1")), ("web.yaml", &web("web:1"))])?;
    let (job_uid, web_uid) = (world.uid("job/job"), world.uid("deployment/web"));

    repo.write("job.yaml", job(""))?.push()?;
    await_error(&world, "app", "image: Required value")?;
    assert_eq!(world.uid("job/job"), job_uid, "a Job is not deleted for a successor that is invalid");
    world.await_ready("app", &repo.write("job.yaml", job("job:2"))?.push()?)?;
    assert_ne!(world.uid("job/job"), job_uid);

    repo.write("web.yaml", web("web:1").replace(r#""app":"web""#, r#""app":"other""#))?.push()?;
    let message = await_error(&world, "app", "immutable")?;
    assert_eq!(message, "Deployment default/web (web.yaml:1): spec.selector: field is immutable");
    assert_eq!(world.uid("deployment/web"), web_uid);
    Ok(())
}

#[test]
fn a_push_does_not_reset_an_autoscaled_count() -> Result<()> {
    let without_count = |image| web(image).replace(r#""replicas":1,"#, "");
    let (world, repo) = deployed(&[("web.yaml", &web("web:1")), ("hpa.yaml", AUTOSCALER)])?;
    let replicas = || world.object("deployment/web").integer("/spec/replicas");
    world.kubectl("scale deployment web --replicas=4")?;
    world.await_ready("app", &repo.write("web.yaml", web("web:2"))?.push()?)?;
    assert_eq!(replicas(), Some(4));

    // Without its autoscaler the workload is Git's again.
    let three = deployment("web", "web:2", &json!({"replicas": 3}));
    world.await_ready("app", &repo.write("web.yaml", three)?.remove("hpa.yaml")?.push()?)?;
    assert_eq!(replicas(), Some(3));

    // As its only owner, leaving the count out would reset it to 1.
    world
        .await_ready("app", &repo.write("web.yaml", without_count("web:3"))?.write("hpa.yaml", AUTOSCALER)?.push()?)?;
    assert_eq!(replicas(), Some(3));
    Ok(())
}

#[test]
fn adopted_objects_keep_their_uid_and_lose_what_leaves_git() -> Result<()> {
    let world = world()?;
    let with_old_key = |name| format!("{}  old: key\n", config_map(name, "1"));
    world.kubectl_with("apply", &documents(&[&with_old_key("client-side"), &web("web:1")]))?;
    world.kubectl_with("apply --server-side", &with_old_key("server-side"))?;
    world.sandbox.write("chart/Chart.yaml", CHART)?;
    world.sandbox.write("chart/templates/cm.yaml", with_old_key("by-helm"))?;
    world.run("helm", "install app ./chart")?;
    world
        .kubectl_with("apply", "{apiVersion: v1, kind: ConfigMap, metadata: {name: by-helm}, data: {by-hand: key}}")?;
    let objects = ["configmap/client-side", "configmap/server-side", "configmap/by-helm", "deployment/web"];
    let before = objects.map(|object| world.uid(object));

    let manifests = ["client-side", "server-side", "by-helm"].map(|name| config_map(name, "1")).join("---\n");
    let (_, commit) = publish(&world, "app", &[("cms.yaml", &manifests), ("web.yaml", &web("web:1"))])?;
    world.await_ready("app", &commit)?;
    assert_eq!(objects.map(|object| world.uid(object)), before);
    assert_eq!(world.object("configmap/client-side")["data"], json!({"value": "1"}));
    assert_eq!(world.object("configmap/server-side")["data"], json!({"value": "1"}));
    assert_eq!(world.object("configmap/by-helm")["data"], json!({"value": "1", "by-hand": "key"}));
    assert_eq!(world.kubectl("get replicasets -o name")?.lines().count(), 1, "adoption restarted the pods");

    world.run("helm", "install chart ./chart --namespace kube-public")?;
    let template = config_map("by-helm", "{{ .Release.IsUpgrade }} {{ .Release.Revision }}");
    let files = [("fleet.yaml", "namespace: kube-public"), ("Chart.yaml", CHART), ("templates/cm.yaml", &template)];
    world.await_ready("chart", &publish(&world, "chart", &files)?.1)?;
    assert_eq!(world.object("configmap/kube-public/by-helm").text("/data/value"), "true 1");
    world.await_deployment("chart", |_, status| {
        false_message(ConditionType::Supported, &status.conditions).contains(".Release.Revision")
    })?;

    // Once the release's records are gone, Helm can no longer take the objects with it.
    world.kubectl("delete secrets -l owner=helm")?;
    assert!(world.run("helm", "uninstall app").is_err() && world.exists("configmap/by-helm"));
    Ok(())
}

#[test]
fn the_agent_applies_its_own_deployment_last_and_never_prunes_itself() -> Result<()> {
    let world = world()?;
    let repo = world.git.create("app")?;
    repo.copy(std::path::Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy")), "")?;
    repo.write("kustomization.yaml", "resources: [crds, agent, others.yaml]")?;
    let commit = repo
        .write("others.yaml", documents(&[WIDGET_CRD, WIDGET, &web("web:1")]))?
        .write("fleet.yaml", "deleteCRDResources: true")?
        .push()?;
    let audit = world.audit()?;
    world.add_repo("app", &repo.url, json!({}))?;
    world.await_ready("app", &commit)?;
    let applies = audit.matching(|request| request.is_write() && request.uri.ends_with("fieldManager=ballast"))?;
    assert!(
        applies.last().is_some_and(|last| last.is_on("deployments") && last.object_ref.name == "ballast"),
        "{applies:#?}"
    );

    world.kubectl("delete gitrepo -n fleet-local app --timeout=60s")?;
    assert!(!world.exists("deployment/web") && !world.exists("crd/widgets.example.com"));
    world.kubectl("get -n ballast-system deployment/ballast serviceaccount/ballast clusterrole/ballast clusterrolebinding/ballast")?;
    for survivor in ["namespace/ballast-system", "namespace/fleet-local", "crd/gitrepos.fleet.cattle.io"] {
        assert_eq!(world.object(survivor).text("/metadata/deletionTimestamp"), "", "{survivor}");
    }
    Ok(())
}
