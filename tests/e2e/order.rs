//! Pushes whose objects get in each other's way.

use crate::fixtures::*;

fn node_port(name: &str, port_name: &str) -> String {
    let spec = json!({"type": "NodePort", "ports": [{"name": port_name, "port": 80, "nodePort": 30417}]});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}).to_string()
}

/// It guards Widgets, and its Service does not exist.
fn webhook(failure_policy: &str) -> String {
    let rule = json!({"apiGroups": ["example.com"], "apiVersions": ["v1"], "resources": ["widgets"], "operations": ["CREATE", "UPDATE"]});
    let hook = json!({
        "name": "check.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "failurePolicy": failure_policy,
        "clientConfig": {"service": {"name": "absent", "namespace": "default"}}, "rules": [rule],
    });
    json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "own"}, "webhooks": [hook]}).to_string()
}

#[test]
fn a_push_mends_the_bundles_own_webhook_by_changing_or_removing_it() -> Result<()> {
    let other = |name| webhook("Ignore").replace("own", "other").replace("check", name);
    let (world, repo) = deployed(&[("crd.yaml", WIDGET_CRD), ("widget.yaml", WIDGET), ("other.yaml", &other("red"))])?;
    for (colour, fix) in [("green", webhook("Ignore")), ("blue", config_map("instead", "1"))] {
        world.await_ready("app", &repo.write("webhook.yaml", webhook("Fail"))?.push()?)?;
        wait_for("the webhook to be in force", || {
            let refusal = world.kubectl("label --dry-run=server widget one a=b").err().map(|it| it.to_string());
            anyhow::ensure!(refusal.is_some_and(|it| it.contains("failed calling webhook")), "it is not");
            Ok(())
        })?;
        repo.write("widget.yaml", WIDGET.replace("red", colour))?;
        // A change to another webhook is no cure.
        repo.write("other.yaml", other(colour))?;
        world.cli("diff work/app")?.expect(2, &["! fail Widget default/one", "failed calling webhook"])?;
        repo.push()?;
        await_error(&world, "app", "failed calling webhook")?;
        repo.write("webhook.yaml", fix)?;
        world.cli("diff work/app")?.expect(1, &["~ change Widget default/one"])?;
        world.await_ready("app", &repo.push()?)?;
        assert_eq!(world.object("widget/one")["spec"]["colour"], colour);
    }
    Ok(())
}

#[test]
fn an_object_follows_once_an_operator_has_defined_its_kind() -> Result<()> {
    let world = world()?;
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {key: '{{ randAlpha 20 }}'}}";
    let gadget = WIDGET.replace("Widget", "Gadget");
    let files = [
        ("chart/Chart.yaml", CHART),
        ("chart/templates/all.yaml", &documents(&[secret, &gadget])),
        ("raw/fleet.yaml", "{}"),
        ("raw/all.yaml", &documents(&[&web("operator"), WIDGET])),
        ("chart/fleet.yaml", "{}"),
    ];
    let (_repo, commit) = publish(&world, "app", &files)?;
    await_error(&world, "app-chart", "does not serve the kind Gadget")?;
    world.await_field("deployment/web", "/status/readyReplicas", 1)?;
    let key = world.object("secret/key")["data"].clone();

    // Only now does it turn out that a Gadget has no namespace.
    let gadgets = WIDGET_CRD.replace("Widget", "Gadget").replace("widget", "gadget").replace("Namespaced", "Cluster");
    world.apply(&documents(&[WIDGET_CRD, &gadgets]))?;
    world.await_ready("app", &commit)?;
    assert!(world.exists("widget/one") && world.find::<Value>("/apis/example.com/v1/gadgets/one")?.is_some());
    assert_eq!(world.object("secret/key")["data"], key);
    Ok(())
}

#[test]
fn a_renamed_service_gets_its_node_port_unless_it_is_invalid_too() -> Result<()> {
    let (world, repo) = deployed(&[("service.yaml", &node_port("old", "http"))])?;
    repo.write("service.yaml", node_port("new", "Not a name"))?.push()?;
    await_error(&world, "app", "Service default/new")?;
    assert!(world.exists("service/old"));

    repo.write("service.yaml", node_port("new", "http"))?;
    let preview = ballast_harness::Run::of(world.cli_command("diff").current_dir(&repo.work))?;
    assert!(preview.code == 1 && !preview.mentions("already allocated"), "{}{}", preview.out, preview.err);
    world.await_ready("app", &repo.push()?)?;
    assert_eq!(world.object("service/new")["spec"]["ports"][0]["nodePort"], 30417);
    assert!(!world.exists("service/old"));
    Ok(())
}

fn on_port(name: &str, port: u16) -> String {
    node_port(name, "http").replace("30417", &port.to_string())
}

#[test]
fn a_port_is_handed_on_within_a_bundle_or_between_two_but_a_swap_is_refused_and_diff_agrees() -> Result<()> {
    let (world, repo) = deployed(&[
        ("x/fleet.yaml", ""),
        ("x/all.yaml", &documents(&[&on_port("a", 30001), &on_port("b", 30002)])),
        ("y/fleet.yaml", ""),
        ("y/cm.yaml", &config_map("cm", "1")),
    ])?;
    repo.write("x/all.yaml", documents(&[&on_port("a", 30002), &on_port("b", 30003)]))?;
    world.cli("diff work/app")?.expect(1, &["2 to change."])?;
    world.await_ready("app", &repo.push()?)?;

    repo.write("x/all.yaml", documents(&[&on_port("a", 30003), &on_port("b", 30002)]))?;
    world.cli("diff work/app")?.expect(2, &["2 to fail."])?;
    repo.push()?;
    await_error(&world, "app-x", "Service default/b must give up what it needs")?;

    repo.write("x/all.yaml", on_port("a", 30002))?.write("y/c.yaml", on_port("c", 30003))?;
    world.cli("diff work/app")?.expect(1, &["- prune Service default/b", "+ create Service default/c"])?;
    world.await_ready("app", &repo.push()?).map(drop)
}

#[test]
fn an_account_is_created_before_its_token_and_a_volume_before_its_claim() -> Result<()> {
    let world = world()?;
    let robot = |index| {
        let (name, annotations) =
            (format!("robot-{index}"), format!("{{kubernetes.io/service-account.name: robot-{index}}}"));
        format!(
            "{{apiVersion: v1, kind: ServiceAccount, metadata: {{name: {name}}}}}\n---\n{{apiVersion: v1, kind: Secret, \
             type: kubernetes.io/service-account-token, metadata: {{name: {name}, annotations: {annotations}}}}}\n---\n"
        )
    };
    let volume = "{apiVersion: v1, kind: PersistentVolume, metadata: {name: disk}, \
                  spec: {capacity: {storage: 1Mi}, accessModes: [ReadWriteOnce], hostPath: {path: /disk}}}";
    let claim = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: disk}, \
                 spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}";
    let audit = world.audit()?;
    publish(&world, "app", &[("all.yaml", &((0..12).map(robot).collect::<String>() + &documents(&[volume, claim])))])?;
    world.await_deployment("app", |_, status| !status.release.is_empty())?;
    let kinds = ["serviceaccounts", "persistentvolumes", "secrets", "persistentvolumeclaims"];
    let writes = audit.matching(|it| {
        it.verb == "patch"
            && it.uri.ends_with("fieldManager=ballast")
            && kinds.iter().any(|kind| it.is_on_deployed(kind))
    })?;
    let is_dependent: Vec<bool> =
        writes.iter().map(|it| kinds[2..].iter().any(|kind| it.is_on_deployed(kind))).collect();
    assert_eq!(is_dependent, [[false; 13], [true; 13]].concat());
    Ok(())
}

#[test]
fn diff_shows_no_failure_for_a_webhook_that_the_push_removes_or_a_quota_that_it_frees() -> Result<()> {
    let secret = |name| format!("{{apiVersion: v1, kind: Secret, metadata: {{name: {name}}}}}");
    let (world, repo) =
        deployed(&[("crd.yaml", WIDGET_CRD), ("widget.yaml", WIDGET), ("secret.yaml", &secret("old"))])?;
    world.await_ready("app", &repo.write("webhook.yaml", webhook("Fail"))?.push()?)?;
    world.apply("{apiVersion: v1, kind: ResourceQuota, metadata: {name: one}, spec: {hard: {secrets: 1}}}")?;
    let full = json!({"status": {"hard": {"secrets": "1"}, "used": {"secrets": "1"}}});
    world.merge_patch("/api/v1/namespaces/default/resourcequotas/one/status", &full)?;
    for (command, words) in
        [("label widget one a=b", "failed calling webhook"), ("create secret generic second", "exceeded quota")]
    {
        wait_for(words, || {
            let refusal = world.kubectl(&format!("{command} --dry-run=server")).err().map(|it| it.to_string());
            anyhow::ensure!(refusal.is_some_and(|it| it.contains(words)), "it is not in force");
            Ok(())
        })?;
    }

    repo.remove("webhook.yaml")?.write("widget.yaml", WIDGET.replace("red", "green"))?;
    repo.write("secret.yaml", secret("new"))?;
    world.cli("diff work/app")?.expect(1, &["create Secret default/new", "change Widget default/one"]).map(drop)
}
