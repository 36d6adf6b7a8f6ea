//! What the agent does not do, by the API server's own audit log.

use itertools::Itertools;

use crate::fixtures::*;

/// With the default lease, `until_at_rest` watches for 5 to 10 s, and so sees a loop that repeats every 5 s.
fn world_with_default_lease() -> Result<World> {
    let mut world = world_without_agent()?;
    world.lease_duration = None;
    world.start_agent(|_| {})?;
    Ok(world)
}

fn one_of_each(world: &World) -> Result<()> {
    let (_, commit) = publish(
        world,
        "app",
        &[
            ("raw/fleet.yaml", CORRECTING),
            ("raw/all.yaml", &documents(&[&web("web:1"), SERVICE, AUTOSCALER, WIDGET_CRD, WIDGET])),
            ("chart/fleet.yaml", "{defaultNamespace: chart, namespaceLabels: {a: b}}"),
            ("chart/Chart.yaml", CHART),
            ("chart/templates/cm.yaml", &config_map("random", "{{ randAlphaNum 9 }}")),
            ("drifted/fleet.yaml", ""),
            ("drifted/cm.yaml", &config_map("drifted", "1")),
        ],
    )?;
    world.await_ready("app", &commit)?;
    world.kubectl("scale deployment web --replicas=3")?;
    world.patch("configmap drifted", &json!({"data": {"value": "2"}}))?;
    world.await_state("app-drifted", Modified)?;
    publish(world, "broken", &[("fleet.yaml", "[")])?;
    await_repo_error(world, "broken", "invalid YAML")?;
    world.audit()?.until_at_rest().map(drop)
}

#[test]
fn case_23_at_rest_there_is_no_request_whatever_else_the_cluster_holds() -> Result<()> {
    let mut world = world_with_default_lease()?;
    one_of_each(&world)?;

    let audit = world.audit()?;
    let unrelated = |n| {
        format!(
            "{{apiVersion: v1, kind: Secret, metadata: {{name: s{n}}}, stringData: {{a: {}}}}}",
            "a".repeat(900_000)
        )
    };
    world.kubectl_with(
        "create --validate=false -n fleet-local",
        &(0..10).map(unrelated).collect::<Vec<_>>().join("\n---\n"),
    )?;
    let requests = audit.until_at_rest()?;
    assert!(requests.is_empty(), "{requests:#?}");

    // Memory follows from what is listed: nothing of other people's but these kinds, of which little is kept.
    let audit = world.audit()?;
    world.start_agent(|_| {})?;
    let lists: Vec<_> = audit.until_at_rest()?.into_iter().filter(|request| request.verb == "list").collect();
    assert!(lists.iter().any(|list| list.is_on("secrets")));
    for list in lists.iter().filter(|list| {
        !list.uri.contains("fleet.cattle.io")
            && !list.uri.contains("/ballast.dev/")
            && !["horizontalpodautoscalers", "storageclasses", "namespaces", "rolebindings"]
                .iter()
                .any(|it| list.is_on(it))
    }) {
        let narrowings = ["labelSelector=ballast.dev", "fieldSelector=metadata.name", "ballast-system/serviceaccounts"];
        assert!(narrowings.iter().any(|narrowing| list.uri.contains(narrowing)), "{list:?}");
    }
    Ok(())
}

#[test]
fn a_restart_writes_nothing_and_reads_no_object_again() -> Result<()> {
    let mut world = world_with_default_lease()?;
    one_of_each(&world)?;
    let audit = world.audit()?;
    world.start_agent(|_| {})?;
    let requests = audit.until_at_rest()?;
    assert!(!requests.iter().any(ballast_harness::Request::is_write), "{requests:#?}");
    let about_objects = requests.iter().filter(|r| !r.object_ref.name.is_empty() && r.verb != "list").collect_vec();
    assert!(about_objects.is_empty(), "{about_objects:#?}");

    world.agent = None;
    world.patch("configmap drifted", &json!({"data": {"value": "1"}}))?;
    world.start_agent(|_| {})?;
    world.await_state("app-drifted", Ready).map(drop)
}

#[test]
fn a_new_object_costs_one_request() -> Result<()> {
    let world = world()?;
    let audit = world.audit()?;
    let (_, commit) = publish(&world, "app", &[("cms.yaml", &config_maps(30, "1"))])?;
    world.await_ready("app", &commit)?;
    assert_eq!(
        audit
            .matching(|request| request.is_on_deployed("configmaps") && request.object_ref.name.starts_with("cm-"))?
            .len(),
        30
    );
    Ok(())
}

#[test]
fn one_changed_file_costs_one_object_and_a_few_records() -> Result<()> {
    let world = world()?;
    let repo = world.git.create("app")?;
    for bundle in ["a", "b", "c"] {
        repo.write(&format!("{bundle}/fleet.yaml"), format!("namespace: {bundle}"))?;
        repo.write(&format!("{bundle}/cms.yaml"), config_maps(5, "1"))?;
    }
    let commit = repo.write("a/one.yaml", config_map("one", "1"))?.push()?;
    let audit = world.audit()?;
    world.add_repo("app", &repo.url, json!({}))?;
    world.await_ready("app", &commit)?;
    audit.until_at_rest()?;
    // Each is created, handed on, and Ready.
    let of_bundles = audit.matching(|request| request.is_write() && request.is_on("bundles"))?;
    assert!(of_bundles.len() <= 3 * 3, "{of_bundles:#?}");

    let audit = world.audit()?;
    world.await_ready("app", &repo.write("a/one.yaml", config_map("one", "2"))?.push()?)?;
    audit.until_at_rest()?;
    let writes = audit.matching(|request| request.is_write() && !request.is_on("leases"))?;
    let of_objects: Vec<_> =
        writes.iter().filter(|write| write.is_on_deployed("configmaps")).map(|write| &write.object_ref.name).collect();
    assert_eq!(of_objects, ["one"]);
    // How many passing states a status shows depends on the machine's speed, but each needs a change below it.
    let statuses = |resource| writes.iter().filter(|it| it.uri.contains("/status?") && it.is_on(resource)).count();
    let [deployment, bundle, repo] = ["bundledeployments", "bundles", "gitrepos"].map(statuses);
    assert!(
        (1..=3).contains(&deployment) && bundle <= 1 + deployment && repo <= 1 + bundle + deployment,
        "{writes:#?}"
    );
    // The statuses of the Cluster and its group are written by the clock, so a slow push shows in them too.
    let records = writes.iter().filter(|it| !it.uri.contains("/status?") && it.response_status.code != 409);
    assert!(records.count() <= 13, "{writes:#?}");
    Ok(())
}
