//! What a pod, a revision or another bundle still needs is not pruned.

use super::data::{await_retained, retained};
use crate::{canaries::*, fixtures::*};

/// A workload whose configuration, account and rights are all named after its version.
fn versioned(version: &str, replicas: i64) -> String {
    let pod = json!({
        "serviceAccountName": version,
        "volumes": [{"name": "settings", "projected": {"sources": [{"configMap": {"name": version}}]}}],
        "imagePullSecrets": [{"name": version}],
    });
    let rbac = "rbac.authorization.k8s.io";
    let named = |kind: &str, rest: &str| format!("{{kind: {kind}, metadata: {{name: {version}}}, {rest}}}");
    let binding = format!(
        "apiVersion: {rbac}/v1, subjects: [{{kind: ServiceAccount, name: {version}}}], \
         roleRef: {{apiGroup: {rbac}, kind: Role, name: {version}}}"
    );
    documents(&[
        &deployment("web", &format!("web:{version}"), &json!({"replicas": replicas, "template": {"spec": pod}})),
        &config_map(version, "1"),
        &config_map(&format!("unused-{version}"), "1"),
        &named("Secret", "apiVersion: v1"),
        &named("ServiceAccount", "apiVersion: v1"),
        &named("Role", &format!("apiVersion: {rbac}/v1")),
        &named("RoleBinding", &binding),
    ])
}

fn left_of(world: &World, version: &str) -> usize {
    let found = world.kubectl(&format!("get cm,secret,sa,role,rolebinding {version} --ignore-not-found -o name"));
    found.unwrap().lines().count()
}

fn await_pruned(world: &World, version: &str) -> Result<()> {
    wait_for(&format!("the objects of {version} to go"), || {
        anyhow::ensure!(left_of(world, version) == 0, "{} are left", left_of(world, version));
        Ok(())
    })
}

#[test]
fn a_rolling_update_keeps_what_its_old_pods_need_until_they_have_gone() -> Result<()> {
    let (world, repo) = deployed(&[("web.yaml", &versioned("one", 2))])?;
    world.kubelet.hold("web:two");
    repo.write("web.yaml", versioned("two", 2))?;
    world
        .cli("diff work/app")?
        .expect(1, &["- prune ConfigMap default/one\n    it stays until Deployment default/web no longer uses it"])?;
    let commit = repo.push()?;
    world.await_absent(&path("configmap/unused-one"))?;
    world.await_state("app", NotReady)?;
    assert_eq!(left_of(&world, "one"), 5);
    await_retained(&world, "app", "ConfigMap default/one (in use by ReplicaSet default/web-")?;

    world.kubelet.release("web:two");
    world.await_ready("app", &commit)?;
    await_pruned(&world, "one")?;
    world.await_deployment("app", |_, status| retained(&status.conditions).is_empty())?;

    // Someone else's workload, with no pod yet, outlasts the bundle.
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "c", "image": "c", "envFrom": [{"configMapRef": {"name": "two"}}]}]});
    let spec = json!({"schedule": "0 0 1 1 *", "jobTemplate": {"spec": {"template": {"spec": pod}}}});
    world.apply(
        &json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "report"}, "spec": spec}).to_string(),
    )?;
    world.kubectl("delete gitrepo app -n fleet-local --timeout=50s")?;
    assert!(world.exists("configmap/two"));
    world.kubectl("delete cronjob report")?;
    await_pruned(&world, "two")
}

#[test]
fn an_abort_finds_the_configuration_of_a_stable_side_that_has_no_pod() -> Result<()> {
    let world = world_with_routers()?;
    let mut canary = halfway();
    bundle_model::object::merge(
        &mut canary,
        &json!({"deployment": "web", "dynamicStableScale": true, "steps": [{"setWeight": 100}, {"pause": {}}]}),
    );
    canary.remove("", "canaryService");
    let files = [
        ("fleet.yaml", &*json!({"canary": [canary]}).to_string()),
        ("web.yaml", &versioned("one", 2)),
        ("service.yaml", SERVICE),
        ("route.yaml", VIRTUAL_SERVICE),
    ];
    let (repo, commit) = publish(&world, "app", &files)?;
    world.await_ready("app", &commit)?;
    repo.write("web.yaml", versioned("two", 2))?.push()?;
    await_sets(&world, &["web:two=2"])?;
    world.await_deployment("app", |_, status| {
        false_message(ConditionType::Ready, &status.conditions).contains("until promoted")
    })?;
    // A change of the bundle has it look again, now that stable has no pod.
    repo.write("marker.yaml", config_map("marker", "1"))?.push()?;
    world.await_deployment("app", |_, status| status.resources.iter().any(|it| it.object.name == "marker"))?;
    assert_eq!(left_of(&world, "one"), 5);

    world.ballast("rollout abort web")?;
    await_weight(&world, 0)?;
    world.await_ready("app", &repo.write("web.yaml", versioned("one", 2))?.push()?)?;
    await_pruned(&world, "two")
}

#[test]
fn an_operator_is_removed_after_the_bundle_that_depends_on_it() -> Result<()> {
    let files = [
        ("keep/fleet.yaml", ""),
        ("keep/cm.yaml", &config_map("keep", "1")),
        ("operator/fleet.yaml", ""),
        ("operator/all.yaml", &documents(&[WIDGET_CRD, &deployment("operator", "operator:1", &json!({}))])),
        ("user/fleet.yaml", "dependsOn: [{name: app-operator}]"),
        ("user/widget.yaml", &WIDGET.replace("name: one", "name: one, finalizers: [example.com/operator]")),
    ];
    let (world, repo) = deployed(&files)?;
    // Renaming both hands their objects over, and waits for nothing.
    repo.git("mv operator base")?;
    repo.git("mv user usage")?;
    let (uid, commit) =
        (world.uid("deployment/operator"), repo.write("usage/fleet.yaml", "dependsOn: [{name: app-base}]")?.push()?);
    world.await_ready("app", &commit)?;

    let commit = repo.remove("base")?.remove("usage")?.push()?;
    wait_for("the Widget's deletion", || {
        anyhow::ensure!(!world.object("widget/one").text("/metadata/deletionTimestamp").is_empty());
        Ok(())
    })?;
    world.await_deployment("app-base", |_, status| {
        false_message(ConditionType::Ready, &status.conditions).contains("dependsOn: app-usage")
    })?;
    assert_eq!(world.uid("deployment/operator"), uid);
    world.patch("widget one", &json!({"metadata": {"finalizers": null}}))?;
    world.await_ready("app", &commit)?;
    assert!(!world.exists("deployment/operator"));
    Ok(())
}
