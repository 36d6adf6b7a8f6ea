//! What `ballast status` and `ballast logs` read from pods, Events and logs.

use anyhow::Context;
use ballast_harness::{Agent, Node, Run};

use crate::fixtures::*;

const IMAGE: &str = "by-hand:1";

/// The spec of a pod on the stand-in node, with `extra` merged in.
fn pod_spec(extra: &Value) -> Value {
    let mut spec = json!({"nodeName": Node::NAME, "terminationGracePeriodSeconds": 0, "containers": [{"name": "main", "image": IMAGE}]});
    bundle_model::object::merge(&mut spec, extra);
    spec
}

fn workload(name: &str, extra: &Value) -> String {
    deployment(name, IMAGE, &json!({"template": {"spec": pod_spec(extra)}}))
}

/// A hook whose pod has the labels of the Deployment `api`, as those of charts often do.
fn migration() -> String {
    let mut job: Value = serde_json::from_str(&hook("migrate", IMAGE, "'pre-install,pre-upgrade'")).unwrap();
    job["spec"]["template"] =
        json!({"metadata": {"labels": {"app": "api"}}, "spec": pod_spec(&json!({"restartPolicy": "Never"}))});
    job.to_string()
}

/// The name of a pod of this workload, other than the `known` ones.
fn await_pod(world: &World, workload: &str, known: &[&str]) -> Result<String> {
    wait_for(&format!("a pod of {workload}"), || {
        let pods: Value = world.get("/api/v1/namespaces/default/pods")?;
        let mut names = pods.items("/items").iter().map(|pod| pod.text("/metadata/name"));
        Ok(names
            .find(|name| name.starts_with(&format!("{workload}-")) && !known.contains(name))
            .context("none")?
            .into())
    })
}

/// Records an Event, as the kubelet or a controller does.
fn record(world: &World, object: &str, [kind, reason, message]: [&str; 3]) -> Result<()> {
    let live = world.object(object);
    let subject = json!({"apiVersion": "v1", "kind": live["kind"], "namespace": "default", "name": live["metadata"]["name"], "uid": live["metadata"]["uid"]});
    let event = json!({"metadata": {"generateName": "event-"}, "involvedObject": subject, "type": kind, "reason": reason, "message": message});
    world.create("/api/v1/namespaces/default/events", &event)
}

/// Writes `oncall.kubeconfig`, for a user who may read Ballast's resources and Deployments, and these in `default`.
fn grant(world: &World, resources: &[&str]) -> Result<()> {
    let mut config: Value = serde_json::from_slice(&std::fs::read(world.kubeconfig())?)?;
    config["users"][0]["user"]["as"] = "oncall".into();
    world.sandbox.write("oncall.kubeconfig", config.to_string())?;
    let verbs = ["get", "list", "watch"];
    for (kind, rule) in [
        ("ClusterRole", json!({"apiGroups": ["fleet.cattle.io", "apps"], "resources": ["*"], "verbs": verbs})),
        ("Role", json!({"apiGroups": ["", "batch"], "resources": resources, "verbs": verbs})),
    ] {
        let (api_version, metadata) = ("rbac.authorization.k8s.io/v1", json!({"name": "oncall"}));
        let role = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "rules": [rule]});
        let binding = json!({"apiVersion": api_version, "kind": format!("{kind}Binding"), "metadata": metadata,
            "roleRef": {"kind": kind, "name": "oncall"}, "subjects": [{"kind": "User", "name": "oncall"}]});
        world.apply(&documents(&[&role.to_string(), &binding.to_string()]))?;
    }
    Ok(())
}

/// Does what an operator would: runs a Deployment for the Widget, and reports that it is not ready.
fn operate_widget(world: &World, node: &Node<'_>) -> Result<()> {
    let widget: Value = wait_for("the Widget", || world.get(&path("widget/one")))?;
    let mut operand: Value = serde_json::from_str(&workload("operand", &json!({})))?;
    operand["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "example.com/v1", "kind": "Widget", "name": "one", "uid": widget["metadata"]["uid"]}]);
    world.apply_at(&path("deployment/operand"), &operand)?;
    let unready = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
    world.merge_patch(&format!("{}/status", path("widget/one")), &unready)?;
    let pod = await_pod(world, "operand", &[])?;
    node.run(&pod, "main", &["no licence"])?.exit(&pod, "main", 1, "Error")
}

fn await_output(world: &World, line: &str, code: i32, texts: &[&str]) -> Result<Run> {
    wait_for(line, || world.cli(line)?.expect(code, texts))
}

/// Deploys bundles that each fail in another way. Returns the pods of `api`, `vault` and the hook.
fn deploy_failures(world: &World, node: &Node<'_>) -> Result<[String; 3]> {
    const STUCK: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: stuck, finalizers: [example.com/never]}}";
    const CLAIM: &str = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},
        spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}";
    world.kubelet.hold(IMAGE);
    world.kubectl("create secret generic db --from-literal=values.yaml={}")?;
    let init =
        json!({"initContainers": [{"name": "setup", "image": IMAGE, "resources": {"limits": {"memory": "64Mi"}}}]});
    let mounting = json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]});
    world.apply(CLAIM)?;
    let refused = deployment("db", IMAGE, &json!({})).replace("Deployment", "StatefulSet");
    let pods = [
        workload("api", &json!({})),
        workload("init", &init),
        workload("mount", &mounting),
        workload("probe", &json!({})),
    ];
    let files = [
        ("fin/fleet.yaml", ""),
        ("fin/keep.yaml", &*config_map("keep", "1")),
        ("fin/stuck.yaml", STUCK),
        ("hook/fleet.yaml", ""),
        ("hook/all.yaml", &documents(&[&migration(), &config_map("app", "1")])),
        ("pods/fleet.yaml", ""),
        ("pods/all.yaml", &pods.join("\n---\n")),
        (
            "psa/fleet.yaml",
            "{defaultNamespace: strict, namespaceLabels: {pod-security.kubernetes.io/enforce: restricted}}",
        ),
        ("psa/all.yaml", &documents(&[&refused, &web(IMAGE)])),
        ("secret/fleet.yaml", "helm: {valuesFrom: [{secretKeyRef: {name: db}}]}"),
        ("secret/Chart.yaml", CHART),
        ("secret/templates/vault.yaml", &workload("vault", &json!({}))),
        ("widget/fleet.yaml", ""),
        ("widget/all.yaml", &documents(&[WIDGET_CRD, WIDGET])),
    ];
    let (repo, _) = publish(world, "app", &files)?;
    operate_widget(world, node)?;
    let [api, init, mount, probe, vault, hook] =
        ["api", "init", "mount", "probe", "vault", "migrate"].map(|name| await_pod(world, name, &[]).unwrap());
    let mut lines = vec!["starting"; 12];
    lines.push("FATAL: no db \u{1b}]0;title\u{7}");
    node.run(&api, "main", &lines)?.exit(&api, "main", 3, "Error")?;
    node.run(&init, "setup", &["loading"])?.exit(&init, "setup", 137, "OOMKilled")?;
    node.run(&vault, "main", &["bad password hunter2"])?.exit(&vault, "main", 1, "Error")?;
    node.run(&hook, "main", &["ERROR: column exists"])?.exit(&hook, "main", 1, "Error")?;
    node.run(&probe, "main", &[])?;
    record(world, &format!("pod/{mount}"), ["Warning", "FailedMount", "secret \"tls\" not found"])?;
    record(world, "persistentvolumeclaim/data", ["Normal", "FailedBinding", "no volume is available"])?;
    record(world, &format!("pod/{probe}"), ["Warning", "FailedMount", "fixed since"])?;
    record(world, &format!("pod/{probe}"), ["Warning", "Unhealthy", "Readiness probe failed: refused"])?;
    record(world, &format!("pod/{vault}"), ["Warning", "Unhealthy", "Liveness probe failed: /hunter2"])?;
    world.await_state("app-fin", Ready)?;
    repo.remove("fin/stuck.yaml")?.push()?;
    Ok([api, vault, hook])
}

#[test]
fn status_reaches_the_cause_with_the_callers_rights_and_stores_none_of_it() -> Result<()> {
    let world = world()?;
    let node = Node::start(&world)?;
    let [api, vault, hook] = deploy_failures(&world, &node)?;
    let causes = [
        "ConfigMap default/stuck  Removing",
        "its deletion waits for the finalizer example.com/never",
        "next: ballast sync app --force\n",
        "Job default/migrate  Failed  hook",
        "container main exited with 1 (Error)",
        "> ERROR: column exists",
        &format!("pod {api}: container main exited with 3 (Error)"),
        "> FATAL: no db \\u{1b}]0;title\\u{7}",
        "next: ballast logs app-pods -c main --previous",
        "init container setup exited with 137 (OOMKilled, memory limit 64Mi)",
        "> loading",
        "FailedMount: secret \"tls\" not found",
        "persistentvolumeclaim data: FailedBinding: no volume is available",
        "Unhealthy: Readiness probe failed: refused",
        "Deployment strict/web",
        "violates PodSecurity",
        "statefulset db: FailedCreate: ",
        "violates PodSecurity",
        &format!("pod {vault}: container main exited with 1"),
        "`ballast status app-secret --reveal` shows them",
        "Widget default/one",
        "> no licence",
    ];
    let shown = await_output(&world, "status", 0, &causes)?;
    assert!(!["hunter2", "fixed since", "\u{1b}"].iter().any(|text| shown.mentions(text)), "{shown:?}");
    world.cli("status app-secret --reveal")?.expect(0, &["failed: /hunter2", "> bad password hunter2"])?;
    assert_eq!(shown.out.matches("violates PodSecurity").count(), 2, "each refusal is given once: {}", shown.out);
    world.cli("logs app-widget")?.expect(0, &["/main] no licence"])?;
    world.cli("logs app-secret")?.expect(1, &["--reveal shows them"])?;
    world.cli("logs app-secret --reveal")?.expect(0, &["bad password hunter2"])?;
    world.cli("logs app-pods -c main --previous")?.expect(0, &["FATAL"])?;

    let json = world.cli("status app -o json")?;
    let evidence = json.json()?["items"][0]["children"][2]["children"][0]["children"][0]["evidence"].clone();
    assert_eq!((&evidence["pod"]["exit"]["code"], evidence.items("/log/lines").len()), (&json!(3), 10), "{evidence}");
    assert!(!json.mentions("hunter2") && !json.mentions("\u{1b}"));
    let stored = world.kubectl("get gitrepos,bundles,bundledeployments,clusters.fleet.cattle.io -A -o json")?;
    assert!(!["FATAL", "column exists", "probe failed", "example.com/never"].iter().any(|text| stored.contains(text)));

    grant(&world, &["configmaps"])?;
    let as_oncall = "status app-pods --kubeconfig oncall.kubeconfig";
    await_output(&world, as_oncall, 0, &["default/api", "you may not read events or pods, which may say more"])?;
    grant(&world, &["pods", "jobs", "events"])?;
    await_output(&world, as_oncall, 0, &["exited with 3", "you may not read logs", "probe failed"])?;
    world.cli("status app-hook --kubeconfig oncall.kubeconfig")?.expect(0, &["default/migrate  Failed  hook"])?;
    world.cli("logs app-hook --kubeconfig oncall.kubeconfig")?.expect(1, &["you may not read logs"])?;

    // The command that it names does run the hook again.
    world.cli("sync app --force")?.expect(0, &[])?;
    let retry = await_pod(&world, "migrate", &[&hook])?;
    node.run(&retry, "main", &[])?.exit(&retry, "main", 0, "Completed")?;
    world.await_state("app-hook", Ready).map(drop)
}

#[test]
fn logs_are_those_of_the_bundles_own_pods_and_are_followed_through_restarts() -> Result<()> {
    let world = world()?;
    let node = Node::start(&world)?;
    world.kubelet.hold(IMAGE);
    let stranger = json!({"metadata": {"name": "stranger", "labels": {"app": "api"}}, "spec": pod_spec(&json!({}))});
    let (repo, _) = publish(&world, "app", &[("api.yaml", &workload("api", &json!({})))])?;
    let api = await_pod(&world, "api", &[])?;
    world.create("/api/v1/namespaces/default/pods", &stranger)?;
    world.await_state("app", NotReady)?;
    world.cli("logs app")?.expect(0, &["No container of app has started"])?;
    node.run("stranger", "main", &["not ours"])?;
    let long = "x".repeat(100_000);
    node.run(&api, "main", &["first", &long, "\tat \u{1b}[2J", "last"])?;

    let prefix = format!("[default/{api}/main] ");
    let all = world.cli("logs app")?.expect(0, &[&format!("{prefix}first\n"), "    at \\u{1b}[2J\n"])?;
    assert!(all.out.lines().all(|line| line.starts_with(&prefix)) && all.out.lines().count() == 5, "{:.999}", all.out);
    assert_eq!(world.ballast("logs app --tail 1 --since 1h")?, format!("{prefix}last"));
    assert_eq!(world.ballast("logs app --since-time 2999-01-01T00:00:00Z")?, "");
    let line = world.cli("logs app --tail 1 -o json")?.json()?;
    assert_eq!((line.text("/pod"), line.text("/text")), (&*api, "last"));
    world
        .cli("logs app --tail 1 --timestamps")?
        .expect(0, &[&prefix, line.text("/time").trim_end_matches('Z'), "Z last"])?;
    world.cli("logs app -c other")?.expect(1, &["no container named other", "These have one: main."])?;
    world.cli("logs app --previous")?.expect(0, &["has had an earlier run"])?;
    world.cli("logs nothing")?.expect(1, &["no GitRepo or bundle named nothing"])?;

    let follow = |name: &str, flags: &str| {
        Agent::spawn(world.sandbox.clone(), name, &mut world.cli_command(&format!("logs app -f --tail 1 {flags}")))
    };
    let (follower, bounded) = (follow("follower", "")?, follow("bounded", "--max-log-requests 1")?);
    follower.await_log("last")?;
    bounded.await_log("last")?;
    node.disconnect();
    node.write(&api, "main", &["meanwhile", "dying"]);
    follower.await_log("dying")?;
    node.exit(&api, "main", 1, "Error")?;
    node.run(&api, "main", &["again", "and again"])?;
    follower.await_log("and again")?;
    bounded.await_log("and again")?;
    assert_eq!(world.ballast("logs app -p --tail 1")?, format!("{prefix}dying"));

    repo.write("hook.yaml", migration())?.push()?;
    let hook = await_pod(&world, "migrate", &[])?;
    node.run(&hook, "main", &["migrating", "migrated"])?;
    follower.await_log("migrated")?;
    bounded.await_log("only 1 log is followed at once")?;
    assert!(!bounded.log().contains("migrating"));
    node.exit(&api, "main", 1, "Error")?;
    bounded.await_log("migrated")?;
    let texts: Vec<String> = follower.log().lines().map(|line| line.split_once("] ").unwrap().1.into()).collect();
    assert_eq!(texts, ["last", "meanwhile", "dying", "again", "and again", "migrating", "migrated"]);
    Ok(())
}
