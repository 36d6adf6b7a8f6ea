//! Teams that share one cluster, each with the shipped roles and nothing else.

use ballast_harness::{Repo, Run};

use crate::{fixtures::*, hub};

const ROLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/teams/roles.yaml");
const FLEET: &str = "/apis/fleet.cattle.io/v1alpha1/namespaces";

/// A team's namespace, which holds both its GitRepos and its workloads.
const TEAM: &str = "
{apiVersion: v1, kind: Namespace, metadata: {name: TEAM}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: TEAM, namespace: ballast-system}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: deploy, namespace: TEAM}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, name: TEAM, namespace: ballast-system}]
---
apiVersion: fleet.cattle.io/v1alpha1
kind: Policy
metadata: {name: rules, namespace: TEAM}
requireServiceAccount: true
allowedServiceAccounts: [TEAM]
gitRepo: {defaultServiceAccount: TEAM, allowedRepoPatterns: ['git://127.0.0.1:[0-9]+/TEAM']}
---
apiVersion: fleet.cattle.io/v1alpha1
kind: BundleNamespaceMapping
metadata: {name: local, namespace: TEAM}
bundleSelector: {}
namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: fleet-local}}
";

/// Someone whose kubeconfig has one role in one namespace.
struct Member<'a> {
    world: &'a World,
    kubeconfig: String,
}

impl<'a> Member<'a> {
    fn of(world: &'a World, team: &str, role: &str) -> Result<Self> {
        world.kubectl(&format!("-n {team} create serviceaccount {role}"))?;
        world.kubectl(&format!(
            "-n {team} create rolebinding {role} --clusterrole=ballast-{role} --serviceaccount={team}:{role}"
        ))?;
        let mut config: Value = serde_json::from_str(&world.kubectl("config view --raw -o json")?)?;
        config["users"][0]["user"] = json!({"token": world.kubectl(&format!("-n {team} create token {role}"))?});
        config["contexts"][0]["context"]["namespace"] = team.into();
        let kubeconfig = world.sandbox.write(&format!("{team}-{role}"), config.to_string())?.display().to_string();
        Ok(Self { world, kubeconfig })
    }

    fn cli(&self, line: &str) -> Result<Run> {
        Run::of(self.world.cli_command(line).env("KUBECONFIG", &self.kubeconfig))
    }

    fn kubectl(&self, line: &str) -> Result<Run> {
        Run::of(self.world.command("kubectl")?.args(line.split(' ')).args(["--kubeconfig", &self.kubeconfig]))
    }
}

fn add_repo(world: &World, team: &str, url: &str, more: &Value) -> Result<()> {
    let mut spec =
        json!({"repo": url, "pollingInterval": "1s", "targetNamespace": team, "targets": [{"clusterName": "local"}]});
    bundle_model::object::merge(&mut spec, more);
    let metadata = json!({"name": team, "namespace": team});
    let repo = json!({"apiVersion": "fleet.cattle.io/v1alpha1", "kind": "GitRepo", "metadata": metadata, "spec": spec});
    world.apply_at(&format!("{FLEET}/{team}/gitrepos/{team}"), &repo)
}

fn await_message(world: &World, team: &str, text: &str) -> Result<()> {
    wait_for(&format!("the GitRepo {team} to say {text:?}"), || {
        let display = world.get::<Value>(&format!("{FLEET}/{team}/gitrepos/{team}"))?["status"]["display"].take();
        let said = display.get("message").unwrap_or(&display["state"]).text("");
        anyhow::ensure!(if text == "Ready" { said == text } else { said.contains(text) }, "{display}");
        Ok(())
    })
}

fn team(world: &World, name: &str, files: &[(&str, &str)]) -> Result<Repo> {
    world.apply(&TEAM.replace("TEAM", name))?;
    let repo = world.git.create(name)?;
    files.iter().try_for_each(|(path, content)| repo.write(path, content).map(drop))?;
    repo.push()?;
    add_repo(world, name, &repo.url, &json!({}))?;
    await_message(world, name, "Ready").map(|()| repo)
}

#[test]
fn a_team_runs_its_own_releases_and_sees_nothing_of_another() -> Result<()> {
    let world = world()?;
    world.kubectl(&format!("apply -f {ROLES}"))?;
    world.kubectl("create role lease -n ballast-system --verb=get --resource=leases --resource-name=ballast")?;
    world.kubectl("create rolebinding lease -n ballast-system --role=lease --group=system:authenticated")?;
    let options = "canary: [{deployment: web, steps: [{setWeight: 50}, {pause: {}}]}]";
    let shop = team(
        &world,
        "shop",
        &[("fleet.yaml", options), ("web.yaml", &web("web:1")), ("cm.yaml", &config_map("cm", "1"))],
    )?;
    let _payroll = team(&world, "payroll", &[("cm.yaml", &config_map("salaries", "1"))])?;
    let [viewer, operator, tenant] =
        ["viewer", "operator", "tenant"].map(|role| Member::of(&world, "shop", role).unwrap());
    for name in ["cm -n shop", "salaries -n payroll"] {
        world.patch(&format!("configmap {name}"), &json!({"data": {"value": "edited"}}))?;
    }
    await_message(&world, "shop", "cm")?;
    await_message(&world, "payroll", "salaries")?;
    wait_for("the team's own Role", || viewer.cli("drift shop")?.expect(1, &["ConfigMap shop/cm"]))?;
    shop.write("cm.yaml", config_map("cm", "2"))?;
    for (line, code, own) in [
        ("status", 0, "shop"),
        ("status shop", 0, "cm"),
        ("drift", 1, "shop/cm"),
        ("diff work/shop", 1, "1 not compared"),
        ("history shop", 0, "Ready"),
        ("rollout list", 0, "shop/web"),
    ] {
        let run = viewer.cli(line)?.expect(code, &[own])?;
        assert!(!run.mentions("payroll") && !run.mentions("salaries"), "{line}: {run:?}");
    }
    tenant.cli(&format!("add {} --no-wait", shop.url))?.expect(0, &[])?;
    let cluster = bundle_model::names::cluster_namespace("fleet-local", "local");
    for what in [
        "gitrepos -A",
        "bundles -n payroll",
        "clusters.fleet.cattle.io -n fleet-local",
        "secrets",
        "secrets -n ballast-system",
        &format!("bundledeployments -n {cluster}"),
        &format!("bundledeployment payroll -n {cluster}"),
    ] {
        tenant.kubectl(&format!("get {what}"))?.expect(1, &["Forbidden"])?;
    }
    assert!(
        !tenant
            .kubectl(&format!("get configmap cluster-view -n {cluster} -o yaml"))?
            .expect(0, &[])?
            .mentions("payroll")
    );
    assert!(!operator.cli("status payroll -n payroll")?.mentions("salaries"));

    shop.write("web.yaml", web("web:2"))?.push()?;
    world.await_field("rollout/shop/web", "/status/currentStepIndex", 1)?;
    viewer.cli("rollout status web")?.expect(0, &["paused"])?;
    for line in ["rollout promote web", "pause shop", "rollback shop", "sync shop"] {
        viewer.cli(line)?.expect(1, &["forbidden"])?;
    }
    operator.cli("rollout promote web --reason checked")?.expect(0, &[])?;
    operator.cli("sync shop --wait")?.expect(0, &[])?;
    operator.cli("pause shop --reason incident")?.expect(0, &["is paused"])?;
    operator.cli("rollback shop")?.expect(0, &["is rolled back"])?;
    viewer
        .cli("history shop")?
        .expect(0, &["system:serviceaccount:shop:operator", "(incident)", "is promoted (checked)"])?;

    // Nobody acts in another's name, or rewrites the record.
    let forged =
        "{apiVersion: ballast.dev/v1alpha1, kind: Intervention, metadata: {name: a}, spec: {action: Pause, by: admin}}";
    operator
        .kubectl(&format!("create -f {}", world.sandbox.write("forged.yaml", forged)?.display()))?
        .expect(1, &["spec.by must be your own name"])?;
    operator
        .kubectl(r#"patch gitrepo shop --subresource=status --type=merge -p {"status":{"transitions":null}}"#)?
        .expect(1, &["you may set only"])?;
    let mut rollout = world.object("rollout/shop/web");
    rollout["spec"]["template"]["spec"]["serviceAccountName"] = "tenant".into();
    rollout.remove("/metadata", "resourceVersion");
    operator
        .kubectl(&format!("replace -f {}", world.sandbox.write("rollout.json", rollout.to_string())?.display()))?
        .expect(1, &["you may set only spec.paused"])?;
    operator.cli("rollout restart web")?.expect(0, &[])?;
    tenant.kubectl("delete policy.fleet.cattle.io rules")?.expect(1, &["Forbidden"])?;

    world.kubectl("delete policy.fleet.cattle.io rules -n shop")?;
    await_message(&world, "shop", "this namespace has tenants, so it needs a Policy")?;
    world.kubectl("delete rolebinding viewer -n shop")?;
    wait_for("the viewer to lose its access", || {
        viewer.kubectl(&format!("get bundledeployment shop -n {cluster}"))?.expect(1, &["Forbidden"])
    })
    .map(drop)
}

#[test]
fn a_policy_stops_what_it_does_not_allow_and_deletes_nothing() -> Result<()> {
    let world = world()?;
    let repo = team(&world, "shop", &[("cm.yaml", &config_map("cm", "1"))])?;
    let uid = world.uid("configmap/shop/cm");
    for (url, more, refusal) in [
        (format!("{}-fork", repo.url), json!({}), "repo is not allowed in this namespace"),
        (repo.url.clone(), json!({"serviceAccount": "ballast"}), "serviceAccount \"ballast\" is not allowed"),
        (repo.url.clone(), json!({"targetNamespace": "fresh"}), "a Policy forbids creating the namespace fresh"),
    ] {
        add_repo(&world, "shop", &url, &more)?;
        await_message(&world, "shop", refusal)?;
    }
    add_repo(&world, "shop", &repo.url, &json!({}))?;
    await_message(&world, "shop", "Ready")?;

    world.ballast("pause --all -n fleet-local")?;
    world.await_deployment("shop", |it, _| it.spec.gate.is_some())?;
    repo.write("cm.yaml", config_map("cm", "2"))?.push()?;
    await_message(&world, "shop", "everything in fleet-local is paused")?;
    world.ballast("resume --all -n fleet-local")?;
    world.await_field("configmap/shop/cm", "/data/value", "2")?;

    let restriction = "{apiVersion: fleet.cattle.io/v1alpha1, kind: GitRepoRestriction, metadata: {name: a, namespace: shop}, \
                       allowedTargetNamespaces: [other]}";
    world.apply(restriction)?;
    await_message(&world, "shop", "targetNamespace \"shop\" is not allowed")?;
    world.kubectl_with("delete", restriction)?;
    await_message(&world, "shop", "Ready")?;

    let by_hand = json!({"serviceAccount": "ballast", "targets": [{"clusterName": "local"}], "resources": [{"name": "cm.yaml", "content": config_map("planted", "1")}]});
    let metadata = json!({"name": "by-hand", "namespace": "shop"});
    world.apply(
        &json!({"apiVersion": "fleet.cattle.io/v1alpha1", "kind": "Bundle", "metadata": metadata, "spec": by_hand})
            .to_string(),
    )?;
    wait_for("the Bundle to be refused", || {
        let status = world.get::<Value>(&format!("{FLEET}/shop/bundles/by-hand"))?["status"].to_string();
        anyhow::ensure!(status.contains("is not allowed"), "{status}");
        Ok(())
    })?;
    assert!(
        world.uid("configmap/shop/cm") == uid && !world.exists("namespace/fresh") && !world.exists("configmap/planted")
    );
    Ok(())
}

#[test]
fn a_team_is_not_told_that_a_silent_cluster_has_no_drift() -> Result<()> {
    let [mut hub, mut edge] = worlds()?;
    hub::install_hub(&mut hub)?;
    hub::join(&hub, &mut edge, "edge", "env=prod")?;
    let (repo, viewer) = (hub.git.create("app")?, Member::of(&hub, "fleet-default", "viewer")?);
    let commit = repo.write("cm.yaml", config_map("cm", "1"))?.push()?;
    hub::add_repo(&hub, &repo.url, json!({}))?;
    hub::await_released(&hub, &commit)?;
    wait_for("the team's own Role", || viewer.cli("drift app")?.expect(0, &[]))?;
    edge.agent = None;
    hub::await_status(&hub, "clusters/edge", |status| status["display"]["state"] == "Silent")?;
    viewer.cli("drift app")?.expect(2, &["in the cluster edge is not known"]).map(drop)
}
