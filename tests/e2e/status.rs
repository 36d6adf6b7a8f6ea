//! Statuses are true, stable, bounded and discreet.

use bundle_model::{status::MAX_ROLLUP_BYTES, text::json_len};

mod secrets;

use crate::fixtures::*;

#[test]
fn readiness_follows_the_pods_and_says_why_not() -> Result<()> {
    let world = world()?;
    world.kubelet.hold("slow:1");
    let pod =
        json!({"metadata": {"labels": {"app": "db"}}, "spec": {"containers": [{"name": "main", "image": "slow:1"}]}});
    let set = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"},
        "spec": {"selector": {"matchLabels": {"app": "db"}}, "template": pod}});
    let job = "{apiVersion: batch/v1, kind: Job, metadata: {name: job},
        spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: 'slow:1'}]}}}}";
    let (_, commit) = publish(&world, "app", &[("all.yaml", &documents(&[job, &set.to_string(), &web("slow:1")]))])?;

    let expected = [
        "deployment.apps default/web [progressing] Available: 0/1",
        "statefulset.apps default/db [progressing] Ready: 0/1",
        "job.batch default/job [progressing] Job in progress. succeeded: 0/1",
    ];
    let status = world
        .await_deployment("app", |_, status| status.non_ready_status.iter().map(ToString::to_string).eq(expected))?;
    assert_eq!((status.display.state, status.resource_counts.not_ready), (Some(NotReady), 3));
    world
        .await_repo("app", |status| status.display.message.starts_with("NotReady(1) [Bundle app]; deployment.apps"))?;
    world.kubelet.release("slow:1");
    world.await_ready("app", &commit).map(drop)
}

#[test]
fn case_10_a_custom_resource_is_judged_by_its_standard_conditions_alone() -> Result<()> {
    let (world, _) = deployed(&[("all.yaml", &documents(&[WIDGET_CRD, WIDGET]))])?;
    let report = |ready: &str| {
        let conditions =
            json!([{"type": "Active", "status": "False"}, {"type": "Ready", "status": ready, "message": "no trigger"}]);
        world.patch("widget one --subresource=status", &json!({"status": {"conditions": conditions}}))
    };
    report("False")?;
    assert_eq!(world.await_state("app", NotReady)?.non_ready_status[0].summary.message, ["no trigger"]);
    report("True")?;
    world.await_state("app", Ready).map(drop)
}

#[test]
fn case_8_fifteen_drifted_objects_give_the_same_ten_entries_for_ever() -> Result<()> {
    let (mut world, _) = deployed(&[("cms.yaml", &config_maps(15, "1"))])?;
    world.audit()?.until_at_rest()?;
    world.agent = None;
    world.apply(&config_maps(15, "drifted"))?;
    let audit = world.audit()?;
    world.start_agent(|_| {})?;
    let status = world.await_state("app", Modified)?;
    let names: Vec<_> = status.modified_status.iter().map(|entry| entry.object.name.clone()).collect();
    assert_eq!(names, (0..10).map(|index| format!("cm-{index:02}")).collect::<Vec<_>>());
    assert_eq!((status.resource_counts.modified, status.incomplete_state), (15, true));

    // Each annotation is a change to a watched object, and so a new pass.
    for round in 0..4 {
        world.kubectl(&format!("annotate configmaps --all --overwrite round={round}"))?;
    }
    let requests = audit.until_at_rest()?;
    assert_eq!(requests.iter().filter(|request| request.is_write() && request.is_on("bundledeployments")).count(), 1);

    world.apply(&config_maps(15, "1"))?;
    assert!(!world.await_state("app", Ready)?.incomplete_state);
    Ok(())
}

#[test]
fn case_11_ten_large_drifts_fit_in_every_status() -> Result<()> {
    let (world, _) = deployed(&[("cms.yaml", &config_maps(10, &noise(1, 500 << 10)))])?;
    world.apply(&config_maps(10, "drifted"))?;
    let status = world.await_deployment("app", |_, status| status.resource_counts.modified == 10)?;
    assert!(json_len(&status) < 16 << 10);
    assert!(
        serde_json::from_str::<Value>(&status.modified_status[0].patch)?
            .text("/data/value")
            .ends_with("(512000 bytes)")
    );
    assert!(json_len(&world.await_repo("app", |status| status.resource_counts.modified == 10)?) < MAX_ROLLUP_BYTES);
    Ok(())
}

#[test]
fn no_secret_value_reaches_a_status_or_the_log() -> Result<()> {
    let secret = |value: &str| {
        format!("{{apiVersion: v1, kind: Secret, metadata: {{name: s}}, stringData: {{password: {value}}}}}")
    };
    let mut world = world()?;
    world.start_agent(|agent| _ = agent.arg("--log-level=trace"))?;
    let (repo, commit) = publish(&world, "app", &[("secret.yaml", &secret("hunter2-in-git"))])?;
    world.await_ready("app", &commit)?;
    let assert_discreet = || {
        let shown =
            world.kubectl("get gitrepos,bundles,bundledeployments,clusters.fleet.cattle.io -A -o json").unwrap()
                + &world.agent.as_ref().unwrap().log();
        for value in ["hunter2", "aHVudGVy", "8675309"] {
            assert!(!shown.contains(value), "{value} is in {shown}");
        }
    };

    world.patch("secret s", &json!({"stringData": {"password": "hunter2-by-hand"}}))?;
    assert_eq!(world.await_state("app", Modified)?.modified_status[0].patch, r#"{"data":{"password":"***"}}"#);
    assert_discreet();

    world.apply(
        "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: chatty}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: ['*'], resources: [secrets], resourceNames: [s]}]}
  validations: [{expression: 'false', messageExpression: '\"weak password \" + string(object.data.password)'}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: chatty}
spec: {policyName: chatty, validationActions: [Deny]}
",
    )?;
    wait_for("the policy", || {
        world.kubectl("label secret s a=b --dry-run=server").err().ok_or(anyhow::anyhow!("allowed"))
    })?;
    for (file, content, cause) in [
        ("secret.yaml", secret("hunter2-refused"), "the API server or its admission control refused it"),
        ("secret.yaml", secret("8675309"), "must be a string"),
        ("secret.yaml", secret("\"hunter2"), "invalid YAML"),
        ("secret.yaml", secret("hunter2!").replace("stringData", "data"), "not base64"),
        (
            "secret.yaml",
            secret("hunter2").replace("stringData: {password: hunter2}", "stringData: hunter2"),
            "must be a mapping",
        ),
        ("kustomization.yaml", "secretGenerator: [{name: s, literals: [hunter2]}]".into(), "must be key=value"),
    ] {
        repo.write(file, content)?.push()?;
        await_repo_error(&world, "app", cause)?;
        assert_discreet();
    }
    Ok(())
}

#[test]
fn an_object_whose_version_was_not_applied_is_not_ready() -> Result<()> {
    let frozen = |value| format!("{}immutable: true", config_map("frozen", value));
    let (world, repo) =
        deployed(&[("cm.yaml", &frozen("1")), ("web.yaml", &web("web:1")), ("same.yaml", &config_map("same", "1"))])?;
    repo.write("cm.yaml", frozen("2"))?.write("web.yaml", web("web:2"))?.push()?;
    await_error(&world, "app", "immutable")?;
    let counts = world.await_state("app", ErrApplied)?.resource_counts;
    assert_eq!((counts.ready, counts.wait_applied, counts.desired_ready), (1, 2, 3));
    let objects = [
        "ConfigMap default/frozen  WaitApplied",
        "ConfigMap default/same  Ready",
        "Deployment default/web  WaitApplied",
    ];
    world.cli("status app")?.expect(0, &objects)?;

    repo.write("cm.yaml", "kind: [")?.push()?;
    await_error(&world, "app", "invalid YAML")?;
    assert_eq!(world.await_state("app", ErrApplied)?.resource_counts.ready, 0);
    Ok(())
}
