//! Dependencies, ignored differences, `force` and namespaces.

use crate::fixtures::*;

#[test]
fn case_21_a_dependency_is_awaited_as_a_state_and_a_cycle_is_named() -> Result<()> {
    let world = world()?;
    let await_dependency = || {
        world.await_deployment("b", |_, status| {
            false_message(ConditionType::Ready, &status.conditions) == "waiting for dependsOn: a is NotReady"
                && status.display.state == Some(WaitApplied)
        })
    };
    world.kubelet.hold("slow");
    let repo = world.git.create("app")?;
    repo.write("a/fleet.yaml", "{name: a, labels: {tier: base}}")?.write("a/web.yaml", web("slow"))?;
    repo.write("a/moving.yaml", config_map("moving", "1"))?;
    repo.write("b/fleet.yaml", "{name: b, dependsOn: [{selector: {matchLabels: {tier: base}}}]}")?;
    let commit = repo.write("b/cm.yaml", config_map("b", "1"))?.push()?;
    world.add_repo("app", &repo.url, json!({}))?;
    await_dependency()?;
    assert!(!world.exists("configmap/b"));
    world.kubelet.release("slow");
    world.await_ready("app", &commit)?;

    // One push changes both: the old Ready opens no gate, and the wait to hand an object over closes none.
    let uid = world.uid("configmap/moving");
    world.kubelet.hold("slower");
    repo.git("mv a/moving.yaml b")?;
    let commit = repo.write("a/web.yaml", web("slower"))?.write("b/cm.yaml", config_map("b", "2"))?.push()?;
    await_dependency()?;
    assert_eq!(world.object("configmap/b").text("/data/value"), "1");
    world.kubelet.release("slower");
    world.await_ready("app", &commit)?;
    assert_eq!(world.uid("configmap/moving"), uid);

    // More bundles wait than there are workers.
    let stuck = world.git.create("stuck")?;
    for n in 0..60 {
        let claim = format!("{{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {{name: c{n}}}, spec: {CLAIM}}}");
        stuck
            .write(&format!("{n}/fleet.yaml"), "helm: {timeoutSeconds: 3600}")?
            .write(&format!("{n}/claim.yaml"), claim)?;
    }
    stuck.push()?;
    world.add_repo("stuck", &stuck.url, json!({}))?;
    world.await_repo("stuck", |status| status.resource_counts.not_ready == 60)?;
    world.kubectl("set image deployment/web main=drifted")?;
    world.await_state("a", Modified)?;
    repo.write("b/cm.yaml", config_map("b", "3"))?.push()?;
    world.await_field("configmap/b", "/data/value", "3")?;

    repo.write("c/fleet.yaml", "{name: c, dependsOn: [{name: d}]}")?
        .write("d/fleet.yaml", "{name: d, dependsOn: [{name: c}]}")?;
    repo.write("e/fleet.yaml", "{name: e, dependsOn: [{name: absent}]}")?.push()?;
    await_error(&world, "c", "dependsOn forms a cycle: c -> d -> c")?;
    await_error(&world, "e", "no bundles matching labels fleet.cattle.io/bundle-name=absent").map(drop)
}

const CLAIM: &str = "{accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}";

#[test]
fn case_6_ignored_differences_are_neither_reported_nor_undone() -> Result<()> {
    let rules = "
diff:
  comparePatches:
    - {apiVersion: v1, kind: ConfigMap, name: cm, operations: [{op: remove, path: /absent}, {op: remove, path: /data}]}
    - {apiVersion: v1, kind: Service, jsonPointers: [/spec/ports]}
    - {apiVersion: apps/v1, kind: Deployment, jsonPointers: [/spec/replicas]}
    - {apiVersion: v1, kind: ConfigMap, name: 'temp-.*', operations: [{op: ignore}]}
    - {apiVersion: v1, kind: Secret, jsonPointers: [/data]}
ignore:
  conditions: [{type: Ready, status: 'False', reason: Idle}]
";
    let labelled = config_map("cm", "1").replace("  name:", "  labels: {team: a}\n  name:");
    let temporary = documents(&[&config_map("temp-1", "1"), &config_map("temp-2", "1")]);
    let objects = documents(&[&labelled, &temporary, SERVICE, &web("web:1"), WIDGET_CRD, WIDGET]);
    let (world, repo) = deployed(&[("fleet.yaml", &format!("{CORRECTING}{rules}")), ("all.yaml", &objects)])?;
    world.patch("service web", &json!({"spec": {"ports": [{"port": 4242}]}}))?;
    world.kubectl("scale deployment web --replicas=3")?;
    world.kubectl("delete configmap temp-1")?;
    world.patch("configmap temp-2", &json!({"data": {"value": "edited"}}))?;
    let condition =
        |reason| json!({"status": {"conditions": [{"type": "Ready", "status": "False", "reason": reason}]}});
    world.patch("widget one --subresource=status", &condition("Broken"))?;
    world.await_deployment("app", |_, status| {
        status.non_ready_status.iter().any(|entry| entry.object.kind == "Widget")
    })?;
    world.patch("widget one --subresource=status", &condition("Idle"))?;
    world.patch("configmap cm", &json!({"data": {"value": "edited"}, "metadata": {"labels": {"team": "b"}}}))?;
    world.await_field("configmap/cm", "/metadata/labels/team", "a")?;

    for value in ["1", "2"] {
        repo.write("other.yaml", config_map("other", value))?;
        let preview = world.cli("diff work/app")?.expect(1, &["default/other"])?;
        assert!(!preview.mentions("temp-"), "{preview:?}");
        world.await_ready("app", &repo.push()?)?;
    }
    assert!(!world.exists("configmap/temp-1"));
    assert_eq!(world.object("configmap/temp-2").text("/data/value"), "edited");
    assert_eq!(world.object("configmap/cm").text("/data/value"), "edited");
    assert_eq!(world.object("service/web").items("/spec/ports").len(), 1);
    assert_eq!(world.object("deployment/web").integer("/spec/replicas"), Some(3));
    let status = world.await_state("app", Ready)?;
    assert_eq!(
        false_message(ConditionType::Supported, &status.conditions),
        "diff.comparePatches[4] matches no object of the bundle"
    );

    repo.write("fleet.yaml", &rules[rules.find("ignore:\n").unwrap()..])?.push()?;
    world
        .await_deployment("app", |_, status| {
            (status.resource_counts.modified, status.resource_counts.missing) == (4, 1)
        })
        .map(drop)
}

#[test]
fn case_14_force_replaces_what_is_immutable_but_never_a_volume_claim() -> Result<()> {
    let world = world()?;
    let claim =
        |spec: &str| format!("{{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {{name: data}}, spec: {spec}}}");
    let frozen = |value| format!("{}immutable: true\n", config_map("frozen", value));
    let (repo, commit) = publish(
        &world,
        "app",
        &[("fleet.yaml", "helm: {force: true}"), ("claim.yaml", &claim(CLAIM)), ("cm.yaml", &frozen("1"))],
    )?;
    world.await_state("app", NotReady)?;
    world.patch("pvc data", &json!({"spec": {"volumeName": "volume-1"}}))?;
    world.patch("pvc data --subresource=status", &json!({"status": {"phase": "Bound"}}))?;
    world.await_ready("app", &commit)?;
    let bound = world.object("persistentvolumeclaim/data");

    world.await_ready("app", &repo.write("cm.yaml", frozen("2"))?.push()?)?;
    assert_eq!(world.object("configmap/frozen").text("/data/value"), "2");
    repo.write("claim.yaml", claim(&CLAIM.replace("Once", "Many")))?.push()?;
    await_error(&world, "app", "immutable")?;
    assert_eq!(world.object("persistentvolumeclaim/data"), bound);

    repo.write("fleet.yaml", "")?.write("claim.yaml", claim(CLAIM))?.write("cm.yaml", frozen("3"))?.push()?;
    await_error(&world, "app", "ConfigMap default/frozen")?;
    world.await_ready(
        "app",
        &repo
            .write("fleet.yaml", "correctDrift: {enabled: true, force: true}")?
            .write("cm.yaml", frozen("2"))?
            .push()?,
    )?;
    let replacement = world.object("configmap/frozen").to_string().replace(r#""value":"2""#, r#""value":"theirs""#);
    let mut world = world;
    world.agent = None;
    world.kubectl_with("replace --force", &replacement)?;
    world.start_agent(|_| {})?;
    world.await_field("configmap/frozen", "/data/value", "2")
}

#[test]
fn case_18_namespace_labels_leave_others_alone_and_the_last_bundle_deletes_the_namespace() -> Result<()> {
    let world = world()?;
    let add = |name: &str, files: &[(&str, &str)]| {
        let repo = world.git.create(name)?;
        files.iter().try_for_each(|(path, content)| repo.write(path, content).map(drop))?;
        let commit = repo.push()?;
        world.add_repo(
            name,
            &repo.url,
            json!({"targetNamespace": name.trim_end_matches("-too"), "deleteNamespace": true}),
        )?;
        world.await_ready(name, &commit).map(|_| repo)
    };
    let labels = "namespaceLabels: {a: b, gone: soon, pod-security.kubernetes.io/enforce: baseline}";
    let repo = add(
        "shop",
        &[
            ("a/fleet.yaml", labels),
            ("a/cm.yaml", &config_map("a", "1")),
            ("b/fleet.yaml", ""),
            ("b/cm.yaml", &config_map("b", "1")),
        ],
    )?;
    world.kubectl("label namespace shop team=x")?;
    world.await_ready("shop", &repo.write("a/fleet.yaml", labels.replace("gone: soon, ", ""))?.push()?)?;
    let expected = json!({"a": "b", "team": "x", "pod-security.kubernetes.io/enforce": "baseline", "kubernetes.io/metadata.name": "shop"});
    assert_eq!(world.object("namespace/shop")["metadata"]["labels"], expected);
    repo.write("a/fleet.yaml", labels.replace("baseline", "lax"))?.push()?;
    await_error(&world, "shop-a", "pod-security.kubernetes.io/enforce")?;

    let kept = config_map("kept", "1").replace("  name:", "  annotations: {helm.sh/resource-policy: keep}\n  name:");
    add("archive", &[("cm.yaml", &kept)])?;
    add("shared", &[("cm.yaml", &config_map("one", "1"))])?;
    add("shared-too", &[("cm.yaml", &config_map("two", "1"))])?;
    add("kube-public", &[("cm.yaml", &config_map("one", "1"))])?;
    world.kubectl("delete gitrepo -n fleet-local shop archive shared kube-public --timeout=60s")?;
    let phase = |name| {
        world
            .find::<Value>(&path(&format!("namespace/{name}")))
            .unwrap()
            .map(|found| found.text("/status/phase") == "Active")
    };
    assert_eq!(
        ["shop", "archive", "shared", "kube-public"].map(|name| phase(name) == Some(true)),
        [false, true, true, true]
    );
    Ok(())
}
