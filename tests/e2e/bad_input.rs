//! Each fault is named, deletes nothing, and is healed by the next good push.

use crate::fixtures::*;

#[test]
fn a_broken_bundle_names_its_fault_and_holds_up_no_other() -> Result<()> {
    let good = config_map("kept", "1");
    let (world, repo) = deployed(&[
        ("a/fleet.yaml", ""),
        ("a/cm.yaml", &good),
        ("b/fleet.yaml", ""),
        ("b/cm.yaml", &config_map("other", "0")),
    ])?;
    let uid = world.uid("configmap/kept");
    let faults = [
        ("a/cm.yaml", format!("{good}  broken: [1, 2\n"), "cm.yaml:7: invalid YAML"),
        ("a/cm.yaml", format!("{good}---\napiVersion: v1\nmetadata: {{name: x}}"), "cm.yaml:8: kind is missing"),
        ("a/cm.yaml", good.replace("\ndata:", "\ndta:"), "ConfigMap default/kept (cm.yaml:1): "),
        ("a/cm.yaml", good.replace("\"1\"", "1"), "cm.yaml:1: the value of data.value must be a string"),
        ("a/cm.yaml", String::new(), "no longer renders any object"),
        (
            "a/fleet.yaml",
            "helm: {chart: lost}".into(),
            "helm.chart is \"lost\", but the bundle has no Chart.yaml there",
        ),
        ("a/fleet.yaml", "kustomize: {dir: typo}".into(), "kustomize.dir is \"typo\""),
        ("a/fleet.yaml", "kustomize: {dir: ../../b}".into(), "must be a folder inside the repository"),
        ("a/fleet.yaml", "\nhelm:\n  values: [1]".into(), "a/fleet.yaml:3: helm.values must be a mapping"),
        ("a/fleet.yaml", "labels: {'not a key': x}".into(), "cannot write the Bundle app-a"),
    ];
    for (round, (file, content, cause)) in faults.into_iter().enumerate() {
        repo.write(file, content)?.write("b/cm.yaml", config_map("other", &round.to_string()))?.push()?;
        await_repo_error(&world, "app", cause)?;
        world.await_field("configmap/other", "/data/value", round.to_string())?;
        assert_eq!(world.uid("configmap/kept"), uid, "after {cause}");
        world.await_ready("app", &repo.write("a/fleet.yaml", "")?.write("a/cm.yaml", &good)?.push()?)?;
    }
    assert_eq!(world.uid("configmap/kept"), uid);
    Ok(())
}

#[test]
fn case_17_a_mistaken_gitrepo_or_a_lost_chart_deletes_nothing() -> Result<()> {
    let files = [
        ("raw/cm.yaml", config_map("raw", "1")),
        ("helm/fleet.yaml", String::new()),
        ("helm/Chart.yaml", CHART.into()),
        ("helm/templates/cm.yaml", config_map("templated", "{{ .Release.Name }}")),
    ];
    let world = world()?;
    let repo = world.git.create("app")?;
    files.iter().try_for_each(|(name, content)| repo.write(name, content).map(drop))?;
    let commit = repo.push()?;
    let good = json!({"paths": ["raw", "helm"]});
    world.add_repo("app", &repo.url, good.clone())?;
    world.await_ready("app", &commit)?;
    let uids = || ["configmap/raw", "configmap/templated"].map(|object| world.uid(object));
    let before = uids();

    let closed = format!("git://127.0.0.1:{}/app", world.sandbox.port()?);
    for (url, spec, cause) in [
        (&repo.url, json!({"paths": ["rwa", "helm"]}), "no resource found at path \"rwa\""),
        (&repo.url, json!({"paths": ["../up"]}), "path \"../up\" leaves the repository"),
        (&repo.url, json!({"branch": "mian"}), "it has no branch \"mian\""),
        (&repo.url, json!({"revision": "0123abcd"}), "it has no tag or commit \"0123abcd\""),
        (&repo.url, json!({"pollingInterval": "often"}), "spec.pollingInterval \"often\""),
        (
            &repo.url,
            json!({"paths": ["raw", "helm"], "targets": [{"clusterGroup": "dfault"}]}),
            "ClusterGroup \"dfault\"",
        ),
        (&closed, good.clone(), "Connection refused"),
        (&format!("{}-typo", repo.url), good.clone(), "cannot fetch"),
    ] {
        world.add_repo("app", url, spec)?;
        world.await_repo("app", |status| status.display.message.contains(cause))?;
        world.add_repo("app", &repo.url, good.clone())?;
        world.await_ready("app", &commit)?;
        assert_eq!(uids(), before, "after {cause}");
    }

    repo.remove("helm/templates")?.push()?;
    await_error(&world, "app-helm", "no longer renders any object")?;
    repo.write(files[3].0, &files[3].1)?.write("helm/values.yaml", "a: b")?.remove("helm/Chart.yaml")?.push()?;
    await_error(&world, "app-helm", "has templates/ and values.yaml but no Chart.yaml")?;
    repo.remove("helm/templates")?.push()?;
    await_error(&world, "app-helm", "no longer renders any object")?;
    repo.remove("helm")?.push()?;
    await_repo_error(&world, "app", "no resource found at path \"helm\"")?;
    files.iter().try_for_each(|(name, content)| repo.write(name, content).map(drop))?;
    world.await_ready("app", &repo.push()?)?;
    assert_eq!(uids(), before);
    Ok(())
}

#[test]
fn nothing_outside_the_repository_is_read() -> Result<()> {
    let (world, repo) = deployed(&[("cm.yaml", &config_map("cm", "1"))])?;
    let outside = world.sandbox.write("outside/cm.yaml", config_map("outside", "1"))?;
    world.sandbox.write("outside/kustomization.yaml", "resources: [cm.yaml]")?;

    repo.link("link.yaml", outside.to_str().unwrap())?.push()?;
    await_repo_error(&world, "app", "link.yaml: the symlink leaves the repository")?;
    repo.remove("link.yaml")?.write("kustomization.yaml", "resources: [../../outside]")?.push()?;
    await_error(&world, "app", "kustomization.yaml: \"../../outside\" is outside the repository")?;
    assert!(world.exists("configmap/cm") && !world.exists("configmap/outside"));
    Ok(())
}

#[test]
fn a_renderer_that_fails_or_runs_on_is_reported_in_the_same_words_each_time() -> Result<()> {
    let mut world = world()?;
    world.start_agent(|agent| _ = agent.arg("--render-timeout=5s"))?;
    publish(&world, "typo", &[("Chart.yaml", CHART), ("templates/cm.yaml", "\n\n{{ .Values.a.b }}")])?;
    publish(&world, "lost", &[("kustomization.yaml", "patches: [{path: absent.yaml}]")])?;
    let endless = "{{ range until 100000 }}{{ range until 100000 }}{{ end }}{{ end }}";
    publish(&world, "endless", &[("Chart.yaml", CHART), ("templates/cm.yaml", endless)])?;

    await_error(&world, "endless", "helm: timed out after 5s")?;
    for (bundle, cause) in [("typo", "chart/templates/cm.yaml:3"), ("lost", "absent.yaml")] {
        let message = await_error(&world, bundle, cause)?;
        assert!(!message.contains(world.sandbox.folder().to_str().unwrap()), "{message}");
    }
    Ok(())
}
