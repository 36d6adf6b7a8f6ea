//! ConfigMaps and Secrets as part of a canary's revision.

use crate::{canaries::*, fixtures::*};

const FLEET_YAML: &str = "
correctDrift: {enabled: true}
canary: [{deployment: web, excludeFromRevision: [flags], steps: [{setWeight: 50}, {pause: {}}]}]
";

fn objects(page: &str, password: &str, flags: &str) -> String {
    let mut web: Value = serde_json::from_str(&deployment("web", "web:1", &json!({"replicas": 2}))).unwrap();
    web["spec"]["template"]["spec"]["volumes"] = json!([
        {"name": "page", "configMap": {"name": "page"}},
        {"name": "login", "secret": {"secretName": "login"}},
        {"name": "flags", "configMap": {"name": "flags"}},
    ]);
    let object = |kind: &str, name: &str, field: &str, text: &str| {
        json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, field: {"text": text}}).to_string()
    };
    documents(&[
        &web.to_string(),
        &object("ConfigMap", "page", "data", page),
        &object("Secret", "login", "stringData", password),
        &object("ConfigMap", "flags", "data", flags),
    ])
}

/// Waits until the revisions that have pods are exactly those that mount these texts.
fn await_mounted(world: &World, expected: &[&str]) -> Result<()> {
    wait_for(&format!("revisions with {expected:?}"), || {
        let (sets, mut found): (Value, _) = (world.get(&path("replicaset/"))?, Vec::new());
        for set in sets.items("/items").iter().filter(|set| set["spec"]["replicas"] != 0) {
            let volumes = &set["spec"]["template"]["spec"]["volumes"];
            let page = format!("get configmap {} -o jsonpath={{.data.text}}", volumes.text("/0/configMap/name"));
            let login = format!(
                "get secret {} -o go-template={{{{.data.text|base64decode}}}}",
                volumes.text("/1/secret/secretName")
            );
            found.push(format!("{} {}", world.kubectl(&page)?, world.kubectl(&login)?));
        }
        found.sort();
        anyhow::ensure!(found == expected, "they have {found:?}");
        Ok(())
    })
}

#[test]
fn a_change_of_content_is_a_revision_which_an_abort_takes_back() -> Result<()> {
    let (mut world, repo) = deployed(&[("fleet.yaml", FLEET_YAML), ("all.yaml", &objects("a", "one", "off"))])?;
    let first = await_rollout(&world, "Healthy")?.stable_rs;
    let copies = |world: &World| {
        world.kubectl("get configmaps,secrets -l ballast.dev/bundle -o name").unwrap().lines().count() - 3
    };
    world.await_ready("app", &repo.write("all.yaml", objects("a", "one", "on"))?.push()?)?;
    assert_eq!((await_rollout(&world, "Healthy")?.stable_rs, copies(&world)), (first.clone(), 0));

    repo.write("all.yaml", objects("b", "two", "on"))?;
    let preview = world.cli("diff work/app")?;
    preview.expect(
        1,
        &["+ create ConfigMap default/page-", "+ create Secret default/login-", "~ change Rollout default/web"],
    )?;
    repo.push()?;
    await_rollout(&world, HALFWAY)?;
    world.start_agent(|_| {})?;
    await_mounted(&world, &["a one", "b two"])?;
    world.cli("rollout undo web")?.expect(1, &["its bundle has correctDrift"])?;
    wait_for("the status", || world.cli("status app")?.expect(0, &["it is updated at promotion"]).map(drop))?;
    world.ballast("rollout abort web")?;
    await_mounted(&world, &["a one"])?;
    world.cli("rollout undo web")?.expect(1, &["it is aborted"])?;
    world.await_deployment("app", |_, status| status.aborted_canary.contains("aborted by request"))?;
    world.await_ready("app", &repo.write("all.yaml", objects("a", "one", "on"))?.push()?)?;
    assert_eq!((await_rollout(&world, "Healthy")?.stable_rs, copies(&world)), (first, 0));
    assert!(!world.ballast("rollout status web")?.contains("aborted"));

    let commit = repo.write("all.yaml", objects("b", "one", "on"))?.push()?;
    await_rollout(&world, HALFWAY)?;
    world.ballast("rollout promote web")?;
    world.await_ready("app", &commit)?;
    assert_eq!(world.object("configmap/page").text("/data/text"), "b");

    // Stable now mounts a copy that has left Git.
    let commit = repo.write("all.yaml", objects("c", "two", "on"))?.push()?;
    await_mounted(&world, &["b one", "c two"])?;
    await_rollout(&world, HALFWAY)?;
    world.kubectl("delete configmaps -l ballast.dev/bundle")?;
    await_mounted(&world, &["b one", "c two"])?;
    world.ballast("rollout promote web")?;
    world.await_ready("app", &commit)?;
    await_mounted(&world, &["c two"])?;
    wait_for("the old copy to go", || Some(()).filter(|()| copies(&world) == 2).ok_or(anyhow::anyhow!("it is there")))?;
    world.cli("rollout undo web")?.expect(1, &["has been pruned", "revert"])?;
    world.cli("drift app")?.expect(0, &[]).map(drop)
}
