//! One object, more than one claimant.

use crate::fixtures::*;

#[test]
fn an_object_that_moves_between_bundles_keeps_its_uid() -> Result<()> {
    let (x, y) = (config_map("x", "1"), config_map("w", "1"));
    let (world, repo) = deployed(&[
        ("a/fleet.yaml", ""),
        ("a/own.yaml", &config_map("a", "1")),
        ("a/x.yaml", &x),
        ("z/fleet.yaml", ""),
        ("z/Chart.yaml", CHART),
        ("z/templates/y.yaml", &y),
    ])?;
    let uids = || ["configmap/x", "configmap/w"].map(|object| world.uid(object));
    let owners = || {
        ["configmap/x", "configmap/w"]
            .map(|object| world.object(object).label("ballast.dev/bundle").unwrap().to_owned())
    };
    let before = uids();

    // A swap. The chart is the slower to render, so the raw bundle is ready to prune first.
    repo.remove("a/x.yaml")?.write("z/templates/x.yaml", &x)?.remove("z/templates/y.yaml")?.write("a/y.yaml", &y)?;
    world.await_ready("app", &repo.push()?)?;
    assert_eq!((uids(), owners()), (before.clone(), ["app-z", "app-a"].map(Into::into)));

    repo.git("mv z renamed")?;
    world.await_ready("app", &repo.push()?)?;
    assert_eq!((uids(), owners()), (before, ["app-renamed", "app-a"].map(Into::into)));
    Ok(())
}

#[test]
fn prune_overrides_the_wait_for_a_broken_sibling() -> Result<()> {
    let files = [("a/fleet.yaml", ""), ("a/own.yaml", &config_map("a", "1")), ("a/old.yaml", &config_map("old", "1"))];
    let (world, repo) = deployed(&files)?;
    repo.remove("a/old.yaml")?.write("b/fleet.yaml", "")?.write("b/broken.yaml", "[")?.push()?;
    await_error(&world, "app-b", "broken.yaml")?;
    world.await_deployment("app-a", |_, status| {
        let deployed = ConditionType::Deployed.find(&status.conditions);
        deployed.is_some_and(|it| it.reason == "PruneBlocked" && it.message.contains("app-b to render"))
    })?;

    world.cli("prune app-a")?.expect(1, &["ConfigMap default/old", "nothing was deleted"])?;
    world.await_field("configmap/old", "/data/value", "1")?;
    world.cli("prune app-a --yes")?.expect(0, &["Pruning goes on for 1 bundle."])?;
    world.await_absent(&path("configmap/old"))
}

#[test]
fn an_object_that_moves_to_a_broken_bundle_waits_for_it() -> Result<()> {
    let moving = config_map("moving", "1");
    let own = |value| config_map("a", value);
    let (world, repo) = deployed(&[("a/fleet.yaml", ""), ("a/own.yaml", &own("1")), ("a/moving.yaml", &moving)])?;
    let uid = world.uid("configmap/moving");
    let await_wait = |cause: &str, value: &str| {
        world.await_field("configmap/a", "/data/value", value)?;
        world.await_deployment("app-a", |deployment, status| {
            Some(status.observed_generation) == deployment.metadata.generation
                && false_message(ConditionType::Ready, &status.conditions).contains(cause)
        })
    };

    repo.remove("a/moving.yaml")?.write("b/moving.yaml", &moving)?.write("b/fleet.yaml", "[")?.push()?;
    await_wait("pruning waits until every bundle of the commit has been read", "1")?;
    repo.write("b/fleet.yaml", "")?.write("b/broken.yaml", "[")?.push()?;
    await_error(&world, "app-b", "broken.yaml")?;
    await_wait("pruning waits for app-b to render", "1")?;
    repo.write("a/own.yaml", own("2"))?.push()?;
    await_wait("pruning waits for app-b to render", "2")?;

    world.await_ready("app", &repo.remove("b/broken.yaml")?.push()?)?;
    assert_eq!(world.uid("configmap/moving"), uid);
    Ok(())
}

#[test]
fn two_bundles_that_claim_one_object_report_it_and_do_not_fight() -> Result<()> {
    let options = format!("{CORRECTING}helm: {{takeOwnership: true}}");
    let (world, first) = deployed(&[
        ("fleet.yaml", &options),
        ("cm.yaml", &config_map("cm", "first")),
        ("own.yaml", &config_map("own", "1")),
    ])?;
    let uid = world.uid("configmap/cm");
    let audit = world.audit()?;
    let (_, commit) = publish(
        &world,
        "rival",
        &[("fleet.yaml", &options), ("cm.yaml", &config_map("cm", "second")), ("web.yaml", &web("web:1"))],
    )?;

    await_error(&world, "rival", "ConfigMap default/cm belongs to bundle app")?;
    world.await_deployment("rival", |_, status| {
        status.modified_status.iter().any(|entry| entry.missing && entry.exist)
    })?;
    world.await_deployment("app", |_, status| {
        false_message(ConditionType::Exclusive, &status.conditions)
            == "ConfigMap default/cm is also claimed by bundle rival"
    })?;
    let requests = audit.until_at_rest()?;
    assert!(!requests.iter().any(|r| r.is_on_deployed("configmaps") && r.is_write() && r.succeeded()), "{requests:#?}");
    assert!(world.exists("deployment/web"), "the rest of the rival's objects are deployed");

    world.await_ready("app", &first.remove("cm.yaml")?.push()?)?;
    world.await_ready("rival", &commit)?;
    assert_eq!((world.uid("configmap/cm"), world.object("configmap/cm").text("/data/value")), (uid, "second"));
    Ok(())
}

#[test]
fn a_foreign_object_is_left_alone_unless_ownership_is_taken() -> Result<()> {
    let world = world()?;
    world.kubectl_with("create --field-manager=some-operator", &config_map("cm", "theirs"))?;
    let (repo, _) = publish(&world, "app", &[("cm.yaml", &config_map("cm", "ours"))])?;
    await_error(&world, "app", "it exists, and was made by some-operator; set helm.takeOwnership")?;
    assert_eq!(world.object("configmap/cm").text("/data/value"), "theirs");

    world.await_ready("app", &repo.write("fleet.yaml", "helm: {takeOwnership: true}")?.push()?)?;
    world.await_field("configmap/cm", "/data/value", "ours")
}

#[test]
fn bundles_that_claim_objects_in_the_same_instant_settle_who_has_each() -> Result<()> {
    let world = world()?;
    let shared = config_maps(30, "1");
    let (repo, _) = publish(
        &world,
        "app",
        &[("a/fleet.yaml", ""), ("a/cms.yaml", &shared), ("b/fleet.yaml", ""), ("b/cms.yaml", &shared)],
    )?;
    let audit = world.audit()?;
    world.await_repo("app", |status| {
        status.summary.err_applied > 0 && status.summary.wait_applied + status.summary.modified == 0
    })?;
    let writes =
        audit.until_at_rest()?.into_iter().filter(|r| r.is_on_deployed("configmaps") && r.is_write() && r.succeeded());
    assert!(writes.count() <= 30, "an object was taken from the bundle that had just created it");
    world.await_ready("app", &repo.remove("a")?.push()?).map(drop)
}

#[test]
fn reverting_a_broken_move_or_rename_deletes_nothing() -> Result<()> {
    let (world, repo) =
        deployed(&[("a/fleet.yaml", ""), ("a/own.yaml", &config_map("a", "1")), ("a/x.yaml", &config_map("x", "1"))])?;
    let uid = world.uid("configmap/x");
    let await_hold = || {
        world.await_deployment("app-a", |_, status| {
            false_message(ConditionType::Ready, &status.conditions).contains("waits for app-b")
        })
    };
    repo.git("mv a b")?;
    repo.write("b/broken.yaml", "[")?.push()?;
    await_hold()?;
    repo.git("revert --no-edit HEAD")?;
    world.await_ready("app", &repo.push()?)?;
    assert_eq!(world.uid("configmap/x"), uid);

    // Both ends of a move break, and only the one that lost the object is fixed.
    repo.write("b/fleet.yaml", "")?.git("mv a/x.yaml b/x.yaml")?;
    repo.write("a/broken.yaml", "[")?.write("b/broken.yaml", "[")?.push()?;
    world.await_repo("app", |status| status.summary.err_applied == 2)?;
    repo.remove("a/broken.yaml")?.push()?;
    await_hold()?;
    assert_eq!(world.uid("configmap/x"), uid);
    Ok(())
}

#[test]
fn a_chart_whose_definition_someone_else_has_in_an_older_form_deploys_and_rests() -> Result<()> {
    let world = world()?;
    world.apply(WIDGET_CRD)?;
    let newer = format!(
        "{WIDGET_CRD}    - {{name: v2, served: true, storage: false, schema: {{openAPIV3Schema: {{type: object}}}}}}\n"
    );
    let (_, commit) =
        publish(&world, "app", &[("Chart.yaml", CHART), ("crds/w.yaml", &newer), ("templates/w.yaml", WIDGET)])?;
    world.await_ready("app", &commit)?;
    assert_eq!(world.object("crd/widgets.example.com").items("/spec/versions").len(), 1);
    Ok(())
}

#[test]
fn taking_over_from_flux_or_argo_moves_their_fields() -> Result<()> {
    let world = world()?;
    let with = |name: &str, variables: &[&str]| {
        let env: Vec<Value> = variables.iter().map(|name| json!({"name": name, "value": "1"})).collect();
        deployment(
            name,
            "",
            &json!({"template": {"spec": {"containers": [{"name": "main", "image": "web:1", "env": env}]}}}),
        )
    };
    world
        .kubectl_with("apply --server-side --field-manager=kustomize-controller", &with("flux", &["KEEP", "DEBUG"]))?;
    world.kubectl_with("apply --field-manager=argocd-controller", &with("argo", &["KEEP", "DEBUG"]))?;
    let both = |variables| documents(&[&with("flux", variables), &with("argo", variables)]);
    let files = [("fleet.yaml", "helm: {takeOwnership: true}"), ("all.yaml", &both(&["KEEP", "DEBUG"]))];
    let (repo, commit) = publish(&world, "app", &files)?;
    world.await_ready("app", &commit)?;
    world.await_ready("app", &repo.write("all.yaml", both(&["KEEP"]))?.push()?)?;
    for object in ["deployment/flux", "deployment/argo"] {
        assert_eq!(world.object(object).items("/spec/template/spec/containers/0/env").len(), 1, "{object}");
    }
    Ok(())
}

#[test]
fn diff_shows_the_fields_that_an_adoption_removes_and_no_default() -> Result<()> {
    let (world, repo) =
        deployed(&[("fleet.yaml", "helm: {takeOwnership: true}"), ("cm.yaml", &config_map("cm", "1"))])?;
    for (name, how) in [("flux", "apply --server-side --field-manager=kustomize-controller"), ("plain", "create")] {
        let in_git = deployment(name, "web:1", &json!({}));
        world.kubectl_with(how, &in_git.replace(r#""image":"#, r#""env":[{"name":"OLD","value":"1"}],"image":"#))?;
        world.kubectl(&format!("label deployment {name} by=hand"))?;
        repo.write(&format!("{name}.yaml"), in_git)?;
    }
    let preview: Value = serde_json::from_str(&world.cli("diff work/app -o json")?.out)?;
    let steps = preview.items("/items/0/steps");
    assert_eq!(steps.len(), 2, "{preview}");
    for step in steps {
        let paths: Vec<&str> = step.items("/fields").iter().map(|it| it.text("/path")).collect();
        let changed: Vec<_> = paths.into_iter().filter(|path| !path.contains("ballast.dev")).collect();
        assert_eq!(changed, ["spec.template.spec.containers[name=main].env"], "{step}");
    }
    Ok(())
}

#[test]
fn diff_looks_past_a_wait_for_a_dependency_and_prune_overrides_it() -> Result<()> {
    let files = [("a/fleet.yaml", ""), ("a/own.yaml", &config_map("a", "1")), ("a/old.yaml", &config_map("old", "1"))];
    let (world, repo) = deployed(&files)?;
    world.kubelet.hold("slow");
    repo.remove("a/old.yaml")?.write("slow/fleet.yaml", "")?.write("slow/web.yaml", web("slow"))?;
    repo.write("b/fleet.yaml", "dependsOn: [{name: app-slow}]")?.write("b/own.yaml", config_map("b", "1"))?;
    repo.push()?;
    world.await_deployment("app-a", |_, status| {
        let deployed = ConditionType::Deployed.find(&status.conditions);
        deployed.is_some_and(|it| it.reason == "PruneWaiting" && it.message.contains("for app-b to render"))
    })?;

    world.cli("diff work/app")?.expect(1, &["prune ConfigMap default/old", "create ConfigMap default/b"])?;
    world.cli("prune app-a --yes")?.expect(0, &["Pruning goes on for 1 bundle."])?;
    world.await_absent(&path("configmap/old"))
}
