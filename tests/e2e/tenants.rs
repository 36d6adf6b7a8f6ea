//! Bundles that act as a ServiceAccount.

use crate::fixtures::*;

const TENANT: &str = "system:serviceaccount:ballast-system:team";

/// The namespace `team`, in which the account `team` may do anything.
pub fn admit_tenant(world: &World) -> Result<()> {
    world.kubectl("create namespace team")?;
    world.kubectl(&format!("create rolebinding team -n team --clusterrole=cluster-admin --user={TENANT}"))?;
    world.kubectl("create serviceaccount team -n ballast-system").map(drop)
}

#[test]
fn a_tenant_has_its_accounts_rights_in_every_read_and_write() -> Result<()> {
    let world = world()?;
    world.kubectl("create secret generic crown -n kube-system --from-literal=values.yaml=jewel:")?;
    world.kubectl("create secret generic crown -n fleet-local --from-literal=a=b")?;
    let repo = world.git.create("app")?;
    let hook =
        config_map("hook", "1").replace("  name:", "  annotations: {helm.sh/hook: 'pre-install,pre-upgrade'}\n  name:");
    let options = format!("{CORRECTING}defaultNamespace: team\nserviceAccount: another\n");
    let with_values = format!("{options}helm: {{valuesFrom: [{{configMapKeyRef: {{name: values}}}}]}}");
    repo.write("fleet.yaml", with_values)?.write("Chart.yaml", CHART)?.write("templates/hook.yaml", &hook)?;
    repo.write("templates/cm.yaml", config_map("cm", r#"{{ len (lookup "v1" "Secret" "team" "").items }}"#))?;
    let commit = repo.write("templates/old.yaml", config_map("old", "1"))?.push()?;
    let audit = world.audit()?;
    world.add_repo("app", &repo.url, json!({"serviceAccount": "team"}))?;
    await_error(&world, "app", "there is no ServiceAccount \"team\" in the namespace ballast-system")?;
    admit_tenant(&world)?;
    world.kubectl("create configmap values -n team --from-literal=values.yaml={}")?;
    world.await_ready("app", &commit)?;
    world.await_ready("app", &repo.remove("templates/old.yaml")?.push()?)?;
    world.patch("configmap cm -n team", &json!({"data": {"value": "edited"}}))?;
    world.await_field("configmap/team/cm", "/data/value", "0")?;

    // The agent's own rights serve only the watch that says when the values have changed, and the lists before a deletion.
    let is_the_agents = |uri: &str| uri.contains("fieldSelector") || uri.contains("limit=250");
    let requests = audit.matching(|request| request.object_ref.namespace == "team" && !is_the_agents(&request.uri))?;
    assert!(requests.iter().all(|request| request.impersonated_user.username == TENANT), "{requests:#?}");
    for verb in ["get", "list", "patch", "delete"] {
        assert!(requests.iter().any(|request| request.verb == verb), "{verb}");
    }

    let elsewhere = |text: &str| text.replace("  name:", "  namespace: kube-system\n  name:");
    let secret_values = "helm: {valuesFrom: [{secretKeyRef: {name: crown, namespace: kube-system}}]}";
    for (more_options, file, content, refused) in [
        ("", "templates/x.yaml", elsewhere(&config_map("planted", "1")), "\"planted\" is forbidden"),
        (
            "",
            "templates/x.yaml",
            config_map("x", r#"{{ (lookup "v1" "Secret" "kube-system" "crown").data }}"#),
            "error calling lookup",
        ),
        ("", "templates/x.yaml", elsewhere(&hook), "\"hook\" is forbidden"),
        (secret_values, "templates/x.yaml", String::new(), "Secret kube-system/crown: secrets \"crown\" is forbidden"),
        (
            "downstreamResources: [{kind: Secret, name: crown}]",
            "templates/x.yaml",
            String::new(),
            "downstreamResources: Secret crown: secrets",
        ),
    ] {
        repo.write("fleet.yaml", format!("{options}{more_options}"))?.write(file, content)?.push()?;
        // The chart reads Secrets, so what Helm and the server say of it is withheld from the status.
        wait_for(refused, || {
            let said = false_message(ConditionType::Deployed, &world.await_state("app", ErrApplied)?.conditions)
                .to_owned()
                + &world.ballast("status app --reveal")?;
            anyhow::ensure!(said.contains(refused) && said.contains(TENANT), "{said}");
            Ok(())
        })?;
    }
    world.await_ready("app", &repo.write("fleet.yaml", &options)?.push()?)?;
    assert!(!world.exists("configmap/kube-system/planted") && !world.exists("configmap/kube-system/hook"));
    Ok(())
}

#[test]
fn an_account_can_be_a_default_or_be_required() -> Result<()> {
    let mut world = world()?;
    admit_tenant(&world)?;
    world.kubectl("create serviceaccount fleet-default -n ballast-system")?;
    world.kubectl("create serviceaccount ballast -n ballast-system")?;
    world.start_agent(|_| {})?;
    let (repo, commit) =
        publish(&world, "app", &[("fleet.yaml", "namespace: team"), ("cm.yaml", &config_map("cm", "1"))])?;
    await_error(&world, "app", "User \"system:serviceaccount:ballast-system:fleet-default\" cannot")?;

    world.start_agent(|agent| _ = agent.arg("--require-service-account"))?;
    await_repo_error(&world, "app", "spec.serviceAccount must be set")?;
    await_error(&world, "app", "serviceAccount must be set")?;
    world.add_repo("app", &repo.url, json!({"serviceAccount": "ballast"}))?;
    await_error(&world, "app", "must not be the agent's own")?;
    world.add_repo("app", &repo.url, json!({"serviceAccount": "team"}))?;
    world.await_ready("app", &commit).map(drop)
}

#[test]
fn a_chart_cannot_read_the_agents_files_or_environment() -> Result<()> {
    let mut world = world()?;
    world.start_agent(|agent| _ = agent.env("AGENT_SECRET", "from-the-agent"))?;
    let private = world.sandbox.write("private.json", r#"{"enum": ["from-the-agent"]}"#)?;
    let schema = json!({"properties": {"a": {"$ref": format!("file://{}", private.display())}}}).to_string();
    world.sandbox.write("sub/Chart.yaml", CHART.replace("name: chart", "name: sub"))?;
    world.sandbox.write("sub/values.yaml", "a: 1")?;
    world.sandbox.write("sub/values.schema.json", &schema)?;
    world.sandbox.command("tar").args(["czf", "sub.tgz", "sub"]).status()?;
    let packed = std::fs::read(world.sandbox.folder().join("sub.tgz"))?;

    let template = config_map(
        "cm",
        &format!(r#"{{{{ .Files.Get "{}" }}}}{{{{ .Files.Get "../kubeconfig" }}}}"#, private.display()),
    );
    let (repo, commit) = publish(
        &world,
        "app",
        &[
            ("Chart.yaml", CHART),
            ("values.yaml", "a: 1"),
            ("values.schema.json", &schema),
            ("templates/cm.yaml", &template),
        ],
    )?;
    world.await_ready("app", &commit)?;
    assert_eq!(world.object("configmap/cm").text("/data/value"), "");
    world.await_ready("app", &repo.remove("values.schema.json")?.write("charts/sub-1.0.0.tgz", packed)?.push()?)?;
    let status = world.await_state("app", Ready)?;
    assert!(
        false_message(ConditionType::Supported, &status.conditions)
            .contains("charts/sub-1.0.0/values.schema.json: values are not checked")
    );

    repo.remove("charts")?
        .write(
            "values.schema.json",
            r##"{"$defs": {"s": {"type": "string"}}, "properties": {"a": {"$ref": "#/$defs/s"}}}"##,
        )?
        .push()?;
    await_error(&world, "app", "want string")?;
    repo.remove("values.schema.json")?
        .write("templates/cm.yaml", config_map("cm", r#"{{ env "AGENT_SECRET" }}"#))?
        .push()?;
    await_error(&world, "app", "function \"env\" not defined")?;
    repo.write("fleet.yaml", r#"helm: {values: {a: '${ env "AGENT_SECRET" }'}}"#)?.push()?;
    await_error(&world, "app", "helm.values.a: a function is not supported")?;
    assert!(!world.sandbox.log("agent").contains("from-the-agent"));
    Ok(())
}
