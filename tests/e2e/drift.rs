//! What is drift and what is not, and its correction.

use crate::fixtures::*;

/// Deletes a sentinel and waits for that to show. The status is then newer than every earlier edit of
/// a ConfigMap, and the agent has had its chance with the others; it returns what else is modified.
fn modified_besides_sentinel(world: &World) -> Result<Vec<String>> {
    world.kubectl("delete configmap sentinel")?;
    world.await_deployment("app", |_, status| {
        status.modified_status.iter().any(|entry| entry.object.name == "sentinel")
    })?;
    world.audit()?.until_at_rest()?;
    let entries = world.await_deployment("app", |_, _| true)?.modified_status;
    Ok(entries.iter().filter(|entry| entry.object.name != "sentinel").map(ToString::to_string).collect())
}

#[test]
fn case_1_2_5_defaults_empty_values_and_injected_fields_are_not_drift() -> Result<()> {
    let pod = json!({"spec": {
        "containers": [{
            "name": "main", "image": "web:1", "env": [{"name": "EMPTY", "value": ""}], "args": [],
            "resources": {"limits": {"cpu": "1000m", "memory": "1024Mi"}, "requests": {"cpu": 0.5}},
            "volumeMounts": [{"name": "scratch", "mountPath": "/tmp", "readOnly": false}],
        }],
        "volumes": [{"name": "scratch", "emptyDir": {}}], "securityContext": {}, "nodeSelector": {}, "hostNetwork": false,
    }});
    let web =
        deployment("web", "", &json!({"strategy": {"type": "RollingUpdate", "rollingUpdate": null}, "template": pod}));
    let others = "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: hook}
webhooks:
  - {name: a.example.com, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {service: {namespace: x, name: z}}}
  - {name: b.example.com, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {service: {namespace: x, name: z}, caBundle: Cg==}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: binding, creationTimestamp: null}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects: [{kind: ServiceAccount, name: default, apiGroup: ''}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: aggregated}
aggregationRule: {clusterRoleSelectors: [{matchLabels: {rbac.authorization.k8s.io/aggregate-to-view: 'true'}}]}
rules: []
---
{apiVersion: v1, kind: Secret, metadata: {name: secret}, stringData: {a: b, empty: ''}, data: {bare: null}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: labelled, labels: {app.kubernetes.io/managed-by: helm}}, data: {}}
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: NodePort, clusterIP: '', ports: [{port: 80, nodePort: null}]}}
";
    let sentinel = config_map("sentinel", "1");
    let (world, _) = deployed(&[
        ("Chart.yaml", CHART),
        ("templates/web.yaml", &web),
        ("templates/others.yaml", others),
        ("templates/sentinel.yaml", &sentinel),
    ])?;
    let inject =
        |index| json!({"op": "add", "path": format!("/webhooks/{index}/clientConfig/caBundle"), "value": "Y2E="});
    world.patch("validatingwebhookconfiguration hook", &json!([inject(0), inject(1)]))?;
    world
        .patch("configmap labelled", &json!({"data": {"theirs": "1"}, "metadata": {"annotations": {"theirs": "1"}}}))?;
    let sidecar = json!({"name": "sidecar", "image": "proxy:1"});
    world.patch(
        "deployment web",
        &json!([
            {"op": "add", "path": "/spec/template/spec/containers/0", "value": sidecar},
            {"op": "add", "path": "/spec/template/spec/securityContext/runAsUser", "value": 7},
        ]),
    )?;
    assert_eq!(modified_besides_sentinel(&world)?, [""; 0]);

    // The server never stored `readOnly: false`, and yet turning it on is drift.
    let mount = "/spec/template/spec/containers/1/volumeMounts/0/readOnly";
    world.patch("deployment web", &json!([{"op": "add", "path": mount, "value": true}]))?;
    world.await_deployment("app", |_, status| status.resource_counts.modified == 1)?;
    world.patch("deployment web", &json!([{"op": "remove", "path": mount}]))?;
    world.await_deployment("app", |_, status| status.resource_counts.modified == 0)?;
    world.kubectl("set image deployment/web main=web:2")?;
    world.await_deployment("app", |_, status| status.modified_status[0].patch.contains(r#""image":"web:1""#)).map(drop)
}

#[test]
fn an_edit_or_a_deletion_shows_as_fleet_shows_it() -> Result<()> {
    let (world, repo) = deployed(&[("web.yaml", &web("web:1")), ("cms.yaml", &config_maps(3, "1"))])?;
    world.kubectl("scale deployment web --replicas=3")?;
    world.patch("configmap cm-00", &json!({"data": {"value": "edited"}}))?;
    world.kubectl("delete configmap cm-01")?;
    world.kubectl("label configmap cm-02 ballast.dev/bundle-")?;
    let status = world.await_deployment("app", |_, status| status.modified_status.len() == 4 && status.ready)?;

    let config_map = |name| json!({"apiVersion": "v1", "kind": "ConfigMap", "namespace": "default", "name": name});
    let mut expected = json!([config_map("web"), config_map("cm-00"), config_map("cm-01"), config_map("cm-02")]);
    let rest = [
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "patch": r#"{"spec":{"replicas":1}}"#}),
        json!({"patch": r#"{"data":{"value":"1"}}"#}),
        json!({"missing": true}),
        json!({"missing": true, "exist": true}),
    ];
    rest.iter().enumerate().for_each(|(index, rest)| bundle_model::object::merge(&mut expected[index], rest));
    assert_eq!(json!(status.modified_status), expected);
    let message = r#"deployment.apps default/web modified {"spec":{"replicas":1}}"#;
    assert_eq!(
        (status.display.state, false_message(ConditionType::Ready, &status.conditions)),
        (Some(Modified), message)
    );
    world.await_repo("app", |status| status.display.state == "Modified" && status.display.message.contains(message))?;

    // Any new version puts right whatever has drifted.
    world.await_ready("app", &repo.write("new.yaml", crate::fixtures::config_map("new", "1"))?.push()?).map(drop)
}

#[test]
fn case_3_an_autoscaler_from_anywhere_may_scale_within_its_range() -> Result<()> {
    let (world, _) = deployed(&[("web.yaml", &web("web:1"))])?;
    world.kubectl("scale deployment web --replicas=3")?;
    world.await_state("app", Modified)?;
    world.apply(AUTOSCALER)?;
    world.await_state("app", Ready)?;
    world.kubectl("scale deployment web --replicas=7")?;
    assert_eq!(world.await_state("app", Modified)?.modified_status[0].patch, r#"{"spec":{"replicas":1}}"#);
    world.kubectl("scale deployment web --replicas=5")?;
    world.await_state("app", Ready)?;
    world.kubectl("delete hpa web")?;
    world.await_state("app", Modified).map(drop)
}

#[test]
fn case_9_an_edit_that_cannot_be_undone_is_a_steady_modified() -> Result<()> {
    let (world, _) = deployed(&[("fleet.yaml", CORRECTING), ("cm.yaml", &config_map("cm", "1"))])?;
    world.patch("configmap cm", &json!({"data": {"value": "frozen"}, "immutable": true}))?;
    let status = world.await_state("app", Modified)?;
    assert_eq!(status.modified_status[0].patch, r#"{"data":{"value":"1"}}"#);
    assert!(status.modified_status[0].message.contains("field is immutable"), "{status:?}");

    let audit = world.audit()?;
    wait_for("two more attempts", || {
        let attempts = audit.matching(|request| request.verb == "get" && request.is_on_deployed("configmaps"))?;
        anyhow::ensure!(attempts.len() >= 2);
        Ok(())
    })?;
    assert_eq!(audit.matching(|request| request.is_write() && request.is_on("bundledeployments"))?.len(), 0);
    Ok(())
}

#[test]
fn case_12_correction_rewrites_only_the_object_that_another_writer_changed() -> Result<()> {
    let (world, _) =
        deployed(&[("fleet.yaml", CORRECTING), ("web.yaml", &web("web:1")), ("cms.yaml", &config_maps(3, "1"))])?;
    let audit = world.audit()?;
    world.kubectl("scale deployment web --replicas=3")?;
    world.await_field("deployment/web", "/spec/replicas", 1)?;
    world.kubectl("delete configmap cm-01 --wait=false")?;
    world.await_field("configmap/cm-01", "/data/value", "1")?;

    let requests = audit.until_at_rest()?;
    let written = requests.iter().filter(|r| r.is_write() && r.succeeded() && r.object_ref.namespace == "default");
    assert_eq!(written.map(|request| &request.object_ref.name).collect::<Vec<_>>(), ["web", "cm-01"]);
    world.await_state("app", Ready).map(drop)
}

#[test]
fn case_13_a_changed_service_port_is_corrected_in_one_write() -> Result<()> {
    let (world, repo) = deployed(&[("service.yaml", SERVICE)])?;
    world.patch("service web", &json!([{"op": "replace", "path": "/spec/ports/0/port", "value": 4242}]))?;
    assert_eq!(world.await_state("app", Modified)?.modified_status[0].patch, r#"{"spec":{"ports":[{"port":80}]}}"#);

    let audit = world.audit()?;
    world.add_repo("app", &repo.url, json!({"correctDrift": {"enabled": true}}))?;
    world.await_state("app", Ready)?;
    let ports: Vec<_> =
        world.object("service/web").items("/spec/ports").iter().map(|port| port["port"].clone()).collect();
    assert_eq!(ports, [80]);
    let writes: Vec<_> = audit.until_at_rest()?.into_iter().filter(|r| r.is_write() && r.succeeded()).collect();
    assert_eq!(writes.iter().filter(|write| write.is_on("services")).count(), 1, "{writes:#?}");
    // Nothing is rendered again. The inventory only keeps the comparison of the repaired object.
    let stored: Vec<_> = writes.iter().filter(|write| write.is_on("secrets")).map(|it| &it.object_ref.name).collect();
    assert!(stored.is_empty() || stored == ["inventory-app"], "{stored:?}");

    // The repair left no field behind that Git cannot remove.
    world.await_ready("app", &repo.write("service.yaml", SERVICE.replace("80", "81"))?.push()?)?;
    assert_eq!(world.object("service/web").items("/spec/ports").len(), 1);
    Ok(())
}

#[test]
fn case_13_correction_backs_off_from_a_writer_that_fights_back() -> Result<()> {
    let (world, _) = deployed(&[("fleet.yaml", CORRECTING), ("cm.yaml", &config_map("cm", "1"))])?;
    let audit = world.audit()?;
    let fight = || world.merge_patch(&path("configmap/cm"), &json!({"data": {"value": "theirs"}}));
    wait_for("correction to stay away for a whole renewal of the lease, and to say so", || {
        fight()?;
        let writes = audit.matching(|request| {
            request.is_write() && (request.is_on_deployed("configmaps") || request.is_on("leases"))
        })?;
        anyhow::ensure!(writes.len() > 3 && writes.iter().rev().take(2).all(|write| write.is_on("leases")));
        let status = world.await_deployment("app", |_, _| true)?;
        anyhow::ensure!(status.display.state == Some(Modified), "{status:?}");
        anyhow::ensure!(status.modified_status[0].message.contains("backing off"), "{status:?}");
        Ok(())
    })?;
    // It has the last word once the other stops.
    world.await_field("configmap/cm", "/data/value", "1")
}

#[test]
fn case_4_a_job_that_its_ttl_removed_is_not_missing_and_does_not_run_again() -> Result<()> {
    let job = "{apiVersion: batch/v1, kind: Job, metadata: {name: job},
        spec: {ttlSecondsAfterFinished: 0, template: {spec: {restartPolicy: Never, containers: [{name: main, image: job}]}}}}";
    let (world, repo) = deployed(&[("fleet.yaml", CORRECTING), ("job.yaml", job)])?;
    world.await_absent(&path("job/job"))?;
    let audit = world.audit()?;
    world.await_ready("app", &repo.write("cm.yaml", config_map("cm", "1"))?.push()?)?;
    assert!(audit.matching(|request| request.is_write() && request.is_on("jobs"))?.is_empty());
    Ok(())
}

#[test]
fn an_object_is_still_watched_when_its_version_is_no_longer_served() -> Result<()> {
    let world = world()?;
    world.apply(WIDGET_CRD)?;
    let (_, commit) = publish(&world, "app", &[("widget.yaml", WIDGET)])?;
    world.await_ready("app", &commit)?;
    let old = "    - {name: v1, served: false, storage: false, schema: {openAPIV3Schema: {type: object}}}\n";
    world.apply(&(WIDGET_CRD.replace("- name: v1", "- name: v2") + old))?;
    wait_for("the new version", || world.kubectl("delete widgets.v2.example.com one"))?;
    world.await_deployment("app", |_, status| status.resource_counts.missing == 1).map(drop)
}

#[test]
fn a_repair_writes_one_bundles_drifted_objects_and_renders_nothing() -> Result<()> {
    let files = [
        ("web/fleet.yaml", ""),
        ("web/Chart.yaml", CHART),
        ("web/templates/cm.yaml", &documents(&[&config_maps(3, "{{ randAlphaNum 9 }}"), &config_map("fixed", "1")])),
        ("db/fleet.yaml", ""),
        ("db/cm.yaml", &config_map("other", "1")),
    ];
    let (world, _) = deployed(&files)?;
    let values = || ["cm-00", "cm-01", "cm-02"].map(|name| world.object(&format!("configmap/{name}"))["data"].clone());
    let rendered = values();
    for name in ["cm-00", "other"] {
        world.patch(&format!("configmap {name}"), &json!({"data": {"value": "edited"}}))?;
    }
    world.kubectl("delete configmap cm-01")?;
    world.await_deployment("app-web", |_, status| status.modified_status.len() == 2)?;
    world.cli("drift app-web")?.expect(1, &["`ballast repair app-web`"])?;
    world.cli("repair app")?.expect(1, &["app is a GitRepo", "app-db, app-web"])?;

    let audit = world.audit()?;
    world.cli("repair app-web")?.expect(0, &["2 objects written again"])?;
    assert_eq!(values(), rendered);
    assert_eq!(audit.matching(|request| request.is_write() && request.is_on_deployed("configmaps"))?.len(), 2);
    assert_eq!(world.object("configmap/other").text("/data/value"), "edited");

    // The request is not carried out again for a BundleDeployment that takes this one's place.
    world.patch("configmap cm-00", &json!({"data": {"value": "edited again"}}))?;
    let deployment = Cluster::deployment_path("app-web");
    let before: Value = world.get(&deployment)?;
    world.kubectl(&format!("delete --raw {deployment}"))?;
    crate::slips::await_replaced(&world, &deployment, &before)?;
    world.kubectl("delete configmap cm-02")?;
    world.await_deployment("app-web", |_, status| status.modified_status.iter().any(|entry| entry.missing))?;
    assert_eq!(world.object("configmap/cm-00").text("/data/value"), "edited again");

    world.patch("configmap fixed", &json!({"immutable": true, "data": {"value": "edited"}}))?;
    world.await_state("app-web", Modified)?;
    world.cli("repair app-web")?.expect(1, &["not repaired", "ConfigMap default/fixed", "immutable"])?;
    Ok(())
}
