//! A hub and the clusters that join it, each with a control plane of its own.

use std::time::SystemTime;

use anyhow::{Context, ensure};
use ballast_harness::Repo;
use bundle_model::{
    api::{Bundle, Time, keys},
    hub::Heartbeat,
    names,
};

use crate::{
    fixtures::*,
    pruning::data::{bind, claim},
    slips::await_replaced,
};

const FLEET: &str = "/apis/fleet.cattle.io/v1alpha1/namespaces";
const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy");

/// The hub's agent has the rights of `deploy/hub`, and no others.
pub fn install_hub(hub: &mut World) -> Result<()> {
    hub.kubectl("create namespace ballast-system")?;
    hub.kubectl(&format!("apply -k {DEPLOY}/hub"))?;
    let token = hub.kubectl("-n ballast-system create token ballast")?;
    hub.kubectl(&format!("--kubeconfig agent.kubeconfig config set-credentials agent --token={token}"))?;
    start_hub(hub)
}

fn start_hub(hub: &mut World) -> Result<()> {
    hub.start_agent(|agent| _ = agent.arg("--role=hub"))
}

pub fn join(hub: &World, cluster: &mut World, name: &str, label: &str) -> Result<String> {
    let file = cluster.sandbox.folder().join("hub.kubeconfig");
    let printed = hub.ballast(&format!("cluster add {name} --label {label} --kubeconfig-out {}", file.display()))?;
    start_downstream(cluster).map(|()| printed)
}

fn start_downstream(cluster: &mut World) -> Result<()> {
    cluster
        .start_agent(|agent| _ = agent.args(["--role=downstream", "--hub-kubeconfig=hub.kubeconfig", "--heartbeat=2s"]))
}

pub fn add_repo(hub: &World, url: &str, mut spec: Value) -> Result<()> {
    (spec["repo"], spec["pollingInterval"]) = (url.into(), "1s".into());
    let metadata = json!({"name": "app", "namespace": "fleet-default"});
    let repo = json!({"apiVersion": "fleet.cattle.io/v1alpha1", "kind": "GitRepo", "metadata": metadata, "spec": spec});
    hub.apply_at(&format!("{FLEET}/fleet-default/gitrepos/app"), &repo)
}

pub fn await_status(hub: &World, object: &str, test: impl Fn(&Value) -> bool) -> Result<()> {
    wait_for(object, || {
        let status = hub.get::<Value>(&format!("{FLEET}/fleet-default/{object}"))?["status"].take();
        ensure!(test(&status), "its status is {status}");
        Ok(())
    })
}

pub fn await_released(hub: &World, commit: &str) -> Result<()> {
    await_status(hub, "gitrepos/app", |status| {
        status["commit"] == commit
            && status["display"]["state"] == "Ready"
            && status.text("/display/message").is_empty()
    })
}

fn await_held(hub: &World, cause: &str) -> Result<()> {
    wait_for(cause, || {
        let status =
            hub.get::<Bundle>(&format!("{FLEET}/fleet-default/bundles/app"))?.status.context("it has no status")?;
        ensure!(ConditionType::Held.find(&status.conditions).is_some_and(|held| held.message == cause), "{status:#?}");
        Ok(())
    })
}

fn namespace(cluster: &str) -> String {
    names::cluster_namespace("fleet-default", cluster)
}

fn given(hub: &World, cluster: &str) -> Value {
    hub.get::<Value>(&format!("{FLEET}/{}/bundledeployments/app", namespace(cluster))).unwrap()["spec"]["deploymentID"]
        .take()
}

const STAGED: &str = "
correctDrift: {enabled: true}
canary: [{deployment: web, steps: [{setWeight: 50}]}]
rolloutStrategy:
  maxUnavailable: 1
  partitions:
    - {name: canary, clusterSelector: {matchLabels: {env: canary}}}
    - {name: production, clusterGroup: production}
";
const PRODUCTION: &str = "
apiVersion: fleet.cattle.io/v1alpha1
kind: ClusterGroup
metadata: {name: production, namespace: fleet-default}
spec: {selector: {matchLabels: {env: prod}}}
";
const FROZEN_STATUS: &str = "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: frozen}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [fleet.cattle.io], apiVersions: ['*'], operations: ['*'], resources: [clusters/status]}]
  validations: [{expression: 'false'}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: frozen}
spec: {policyName: frozen, validationActions: [Deny]}
";
const IMAGE: &str = "/spec/template/spec/containers/0/image";

fn push_image(repo: &Repo, image: &str) -> Result<String> {
    repo.write("web.yaml", deployment("web", image, &json!({"replicas": 2})))?.push()
}

/// A hub, the canary cluster `first`, and the production clusters `east` and `west`, which all run this image.
fn staged_fleet(image: &str) -> Result<([World; 4], Repo)> {
    let [mut hub, mut first, mut east, mut west] = worlds()?;
    install_hub(&mut hub)?;
    join(&hub, &mut first, "first", "env=canary")?;
    join(&hub, &mut east, "east", "env=prod")?;
    join(&hub, &mut west, "west", "env=prod")?;
    hub.apply(PRODUCTION)?;
    let repo = hub.git.create("app")?;
    repo.write("fleet.yaml", STAGED)?.write("cm.yaml", config_map("settings", "from-git"))?;
    let commit = push_image(&repo, image)?;
    add_repo(&hub, &repo.url, json!({}))?;
    await_released(&hub, &commit)?;
    await_status(&hub, "clustergroups/production", |status| status["display"]["readyClusters"] == "2/2")?;
    Ok(([hub, first, east, west], repo))
}

#[test]
fn a_release_reaches_the_canary_cluster_and_then_production_one_cluster_at_a_time() -> Result<()> {
    let ([hub, first, east, west], repo) = staged_fleet("web:1")?;
    let old = given(&hub, "west");
    first.kubelet.hold("web:2");
    east.kubelet.hold("web:2");
    let commit = push_image(&repo, "web:2")?;
    first.await_field("rollout/web", IMAGE, "web:2")?;
    await_held(&hub, "waiting for partition canary: first is not ready")?;
    assert_eq!([given(&hub, "east"), given(&hub, "west")], [old.clone(), old.clone()]);
    first.kubelet.release("web:2");
    await_held(&hub, "maxUnavailable is reached: east is not ready")?;
    assert_eq!(given(&hub, "west"), old);
    east.kubelet.release("web:2");
    await_released(&hub, &commit)?;
    assert_eq!(west.object("rollout/web").text(IMAGE), "web:2");
    Ok(())
}

#[test]
fn a_bad_release_stops_at_the_first_cluster_and_a_revert_heals_it() -> Result<()> {
    let ([hub, first, _east, _west], repo) = staged_fleet("web:2")?;
    let good = given(&hub, "west");
    first.kubelet.hold("web:3");
    push_image(&repo, "web:3")?;
    first.await_field("rollout/web", IMAGE, "web:3")?;
    first.await_field("rollout/web", "/status/currentStepIndex", 0)?;
    first.ballast("rollout abort web")?;
    await_status(&hub, "bundles/app", |status| {
        status.items("/conditions").iter().any(|held| {
            let message = held.text("/message");
            held["reason"] == "Halted" && message.contains("in cluster first") && message.contains("aborted by request")
        })
    })?;
    assert_eq!([given(&hub, "east"), given(&hub, "west")], [good.clone(), good.clone()]);
    await_released(&hub, &push_image(&repo, "web:2")?)?;
    assert_eq!(given(&hub, "first"), good);
    Ok(())
}

#[test]
fn a_release_survives_an_outage_of_the_hub_and_waits_for_a_silent_cluster() -> Result<()> {
    let ([mut hub, mut first, east, mut west], repo) = staged_fleet("web:2")?;
    let good = given(&hub, "west");

    // The hub goes away while the first cluster is in mid-canary.
    let uids = || [&east, &west].map(|cluster| [cluster.uid("rollout/web"), cluster.uid("configmap/settings")]);
    let before = uids();
    first.kubelet.hold("web:4");
    let commit = push_image(&repo, "web:4")?;
    first.await_field("rollout/web", IMAGE, "web:4")?;
    // Its agent too, which would outlive a short outage and go on while west's lease still runs.
    hub.agent = None;
    hub.stop_api_server()?;
    start_downstream(&mut first)?;
    first.agent.as_ref().unwrap().await_log("carrying on without the hub")?;
    first.patch("configmap settings", &json!({"data": {"value": "by-hand"}}))?;
    first.await_field("configmap/settings", "/data/value", "from-git")?;
    first.kubelet.release("web:4");
    first.await_field("rollout/web", "/status/phase", "Healthy")?;
    assert_eq!(east.object("rollout/web").text(IMAGE), "web:2");

    // When it is back, the last word of a cluster that has gone silent opens no gate.
    west.agent = None;
    hub.start_api_server()?;
    let lease: Value =
        hub.get(&format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases/agent", namespace("west")))?;
    wait_for("its lease to run out", || {
        let now = Time::from_system(SystemTime::now());
        Heartbeat::of(&lease, None, now).is_silent(now).then_some(()).context("it still runs")
    })?;
    start_hub(&mut hub)?;
    await_status(&hub, "clusters/west", |status| status["display"]["state"] == "Silent")?;
    await_held(&hub, "maxUnavailable is reached: west is silent")?;
    assert_eq!(given(&hub, "east"), good);

    // The lease alone resumes the release: a silence may be too short for the Cluster's status to show.
    hub.apply(FROZEN_STATUS)?;
    wait_for("the policy", || {
        let write = "-n fleet-default patch clusters.fleet.cattle.io west --subresource=status --type=merge -p {}";
        hub.kubectl(write).err().filter(|error| error.to_string().contains("frozen")).context("it is not in force")
    })?;
    start_downstream(&mut west)?;
    east.await_field("rollout/web", IMAGE, "web:4")?;
    hub.kubectl("delete validatingadmissionpolicybinding frozen")?;
    await_released(&hub, &commit)?;
    for (cluster, before) in [&east, &west].into_iter().zip(before) {
        assert_eq!(cluster.object("rollout/web").text(IMAGE), "web:4");
        assert_eq!([cluster.uid("rollout/web"), cluster.uid("configmap/settings")], before);
    }
    Ok(())
}

/// A hub and the cluster `edge`, which runs the charts `shop` and `base`. The chart `keys` targets only the cluster
/// `vault`, which has no agent.
fn shop() -> Result<([World; 2], Repo)> {
    let [mut hub, mut edge] = worlds()?;
    install_hub(&mut hub)?;
    join(&hub, &mut edge, "edge", "shop=yes")?;
    hub.ballast("cluster add vault --kubeconfig-out vault.kubeconfig")?;

    let repo = hub.git.create("app")?;
    for (name, target) in [
        ("shop", "clusterSelector: {matchLabels: {shop: 'yes'}}"),
        ("base", "clusterName: edge"),
        ("keys", "clusterName: vault"),
    ] {
        repo.write(
            &format!("{name}/fleet.yaml"),
            format!("{{helm: {{values: {{word: hunter2-{name}}}}}, overrideTargets: [{{{target}}}]}}"),
        )?;
        repo.write(&format!("{name}/Chart.yaml"), CHART)?;
        repo.write(&format!("{name}/templates/cm.yaml"), config_map(name, "{{ .Values.word }}"))?;
    }
    repo.push()?;
    add_repo(&hub, &repo.url, json!({}))?;
    edge.await_field("configmap/shop", "/data/value", "hunter2-shop")?;
    edge.await_field("configmap/base", "/data/value", "hunter2-base")?;
    Ok(([hub, edge], repo))
}

#[test]
fn a_cluster_has_only_what_targets_it_and_no_resource_shows_its_values() -> Result<()> {
    let ([hub, edge], _) = shop()?;
    assert!(!hub.kubectl("get bundles,bundledeployments -A -o json")?.contains("hunter2"));
    assert!(!edge.kubectl("get bundledeployments -A -o json")?.contains("hunter2"));
    one_cluster_cannot_reach_anothers(&hub)
}

#[test]
fn an_object_moves_back_and_forth_between_the_bundles_of_a_joined_cluster() -> Result<()> {
    let ([_hub, edge], repo) = shop()?;
    let (mut holder, mut uid) = ("base", None);
    for next in ["shop", "base", "shop", "base"] {
        repo.write(&format!("{holder}/templates/mover.yaml"), "")?;
        repo.write(&format!("{next}/templates/mover.yaml"), config_map("mover", "1"))?.push()?;
        edge.await_field("configmap/mover", "/metadata/labels/ballast.dev~1bundle", format!("app-{next}"))?;
        assert_eq!(edge.uid("configmap/mover"), *uid.get_or_insert_with(|| edge.uid("configmap/mover")));
        holder = next;
    }
    Ok(())
}

#[test]
fn the_token_that_cluster_add_prints_is_replaced_at_first_contact_and_each_later_one_when_it_is_due() -> Result<()> {
    let [mut hub, mut edge] = worlds()?;
    install_hub(&mut hub)?;
    let printed = join(&hub, &mut edge, "edge", "shop=yes")?;
    edge.apply(&printed)?;
    edge.kubectl(&format!("apply --dry-run=server -k {DEPLOY}/downstream"))?;

    let token = |edge: &World| {
        edge.get::<Value>(&path("secret/ballast-system/hub-token")).map(|secret| secret["data"]["token"].clone())
    };
    let second = wait_for("a token of its own", || token(&edge))?;
    edge.start_agent(|agent| {
        _ = agent.args([
            "--role=downstream",
            "--hub-kubeconfig=hub.kubeconfig",
            "--heartbeat=2s",
            "--token-rotation=1s",
        ]);
    })?;
    wait_for("the next token", || Some(token(&edge)?).filter(|third| *third != second).context("it is the same"))?;
    // The hub accepts the tokens that follow.
    let repo = hub.git.create("app")?;
    let commit = repo.write("cm.yaml", config_map("cm", "1"))?.push()?;
    add_repo(&hub, &repo.url, json!({"targets": [{"clusterName": "edge"}]}))?;
    await_released(&hub, &commit)
}

#[test]
fn a_bundle_that_no_longer_targets_a_cluster_is_removed_even_if_the_cluster_is_away() -> Result<()> {
    let ([hub, mut edge], _) = shop()?;
    let relabel = |value| {
        hub.kubectl(&format!("-n fleet-default label clusters.fleet.cattle.io edge --overwrite shop={value}"))?;
        if value == "yes" {
            return Ok(());
        }
        await_status(&hub, "gitrepos/app", |status| status.text("/failure").contains("keeps running in edge"))?;
        hub.ballast("prune app --yes").map(drop)
    };
    relabel("no")?;
    edge.await_absent(&path("configmap/shop"))?;
    relabel("yes")?;
    edge.await_field("configmap/shop", "/data/value", "hunter2-shop")?;

    // A removal waits for a cluster that is away.
    edge.agent = None;
    relabel("no")?;
    hub.await_absent(&format!("{FLEET}/{}/bundledeployments/app-shop", namespace("edge")))?;
    assert!(edge.exists("configmap/shop"));
    start_downstream(&mut edge)?;
    edge.await_absent(&path("configmap/shop"))?;
    hub.await_absent(&path(&format!("configmap/{}/removed-app-shop", namespace("edge"))))
}

#[test]
fn an_emptied_hub_removes_nothing_and_one_that_is_rebuilt_takes_the_cluster_back() -> Result<()> {
    let ([hub, mut edge], repo) = shop()?;
    let uid = edge.uid("configmap/base");
    hub.kubectl("delete namespace fleet-default --wait=false")?;
    edge.agent.as_ref().unwrap().await_log("so they stay: app-base")?;
    hub.await_absent(&path("namespace/fleet-default"))?;
    join(&hub, &mut edge, "edge", "shop=yes")?;
    add_repo(&hub, &repo.url, json!({}))?;
    await_status(&hub, "clusters/edge", |status| status["display"]["readyBundles"] == "2/2")?;
    assert_eq!(edge.uid("configmap/base"), uid);
    Ok(())
}

#[test]
fn a_removed_cluster_keeps_its_workloads_unless_they_are_to_be_deleted() -> Result<()> {
    let ([hub, mut edge], _) = shop()?;
    let uid = edge.uid("configmap/base");
    hub.ballast("cluster remove edge")?;
    edge.agent.as_ref().unwrap().await_log("does not accept this cluster's token")?;
    hub.await_absent(&path(&format!("namespace/{}", namespace("edge"))))?;
    assert_eq!(edge.uid("configmap/base"), uid);
    join(&hub, &mut edge, "edge", "shop=yes")?;
    await_status(&hub, "clusters/edge", |status| status["display"]["readyBundles"] == "2/2")?;
    hub.ballast("cluster remove edge --delete-workloads --timeout 1m")?;
    assert!(!edge.exists("configmap/base") && !edge.exists("configmap/shop"));
    Ok(())
}

#[test]
fn a_cluster_that_catches_up_on_several_pushes_keeps_an_object_that_is_moving() -> Result<()> {
    let [mut hub, mut edge] = worlds()?;
    install_hub(&mut hub)?;
    join(&hub, &mut edge, "edge", "shop=yes")?;
    let repo = hub.git.create("app")?;
    for name in ["giver", "heir", "leaver", "spare"] {
        repo.write(&format!("{name}/fleet.yaml"), "")?.write(&format!("{name}/own.yaml"), config_map(name, "1"))?;
    }
    let commit = repo.write("giver/mover.yaml", config_map("mover", "1"))?.push()?;
    add_repo(&hub, &repo.url, json!({}))?;
    await_released(&hub, &commit)?;
    let uids = |edge: &World| ["configmap/mover", "configmap/leaver"].map(|object| edge.uid(object));
    let before = uids(&edge);
    let await_given = |bundle: &str, commit: String| {
        let path = format!("{FLEET}/{}/bundledeployments/app-{bundle}", namespace("edge"));
        wait_for("the hub to hand the push on", || {
            let given: Value = hub.get(&path)?;
            ensure!(given.label(keys::COMMIT) == Some(commit.as_str()));
            Ok(())
        })
    };

    // The heir does not render, and each bundle reaches the cluster from a commit of its own.
    edge.agent = None;
    repo.git("mv giver/mover.yaml heir/mover.yaml")?;
    repo.git("mv leaver/own.yaml heir/leaver.yaml")?;
    repo.write("leaver/own.yaml", config_map("other", "1"))?;
    await_given("leaver", repo.write("heir/broken.yaml", "[")?.push()?)?;
    await_given("heir", repo.write("heir/own.yaml", config_map("heir", "2"))?.push()?)?;
    await_given("giver", repo.write("giver/own.yaml", config_map("giver", "2"))?.push()?)?;
    repo.remove("leaver")?.push()?;
    hub.await_absent(&format!("{FLEET}/{}/bundledeployments/app-leaver", namespace("edge")))?;
    start_downstream(&mut edge)?;
    await_status(&hub, "bundles/app-heir", |status| status["display"]["state"] == "ErrApplied")?;
    await_status(&hub, "bundles/app-giver", |status| status.to_string().contains("waits for app-heir to render"))?;

    await_released(&hub, &repo.remove("heir/broken.yaml")?.push()?)?;
    assert_eq!(uids(&edge), before);
    Ok(())
}

#[test]
fn what_is_deleted_by_hand_on_either_side_comes_back_and_no_object_is_touched() -> Result<()> {
    let [mut hub, mut edge] = worlds()?;
    install_hub(&mut hub)?;
    join(&hub, &mut edge, "edge", "shop=yes")?;
    let repo = hub.git.create("app")?;
    repo.write("fleet.yaml", "helm: {values: {word: one}}")?;
    let commit = repo.write("templates/cm.yaml", config_map("cm", "{{ .Values.word }}"))?.push()?;
    hub.kubectl("-n fleet-default label clusters.fleet.cattle.io edge team=shop")?;
    add_repo(&hub, &repo.url, json!({"targets": [{"clusterSelector": {"matchLabels": {"team": "shop"}}}]}))?;
    await_released(&hub, &commit)?;
    let before = edge.object("configmap/cm");

    let copy = format!("{FLEET}/ballast-system-mirror/bundledeployments/app");
    let delete = |world: &World, path: &str| {
        let old: Value = world.get(path)?;
        world.kubectl(&format!("delete --raw {path}")).map(|_| old)
    };
    let originals = [
        format!("{FLEET}/fleet-default/clusters/edge"),
        format!("{FLEET}/fleet-default/bundles/app"),
        format!("{FLEET}/{}/bundledeployments/app", namespace("edge")),
    ];
    for path in &originals {
        await_replaced(&hub, path, &delete(&hub, path)?)?;
        await_released(&hub, &commit)?;
    }
    hub.agent = None;
    let old = originals.each_ref().map(|path| delete(&hub, path));
    await_replaced(&edge, &copy, &delete(&edge, &copy)?)?;
    start_hub(&mut hub)?;
    originals.iter().zip(old).try_for_each(|(path, old)| await_replaced(&hub, path, &old?).map(drop))?;
    let mirror = path("namespace/ballast-system-mirror");
    await_replaced(&edge, &mirror, &delete(&edge, &mirror)?)?;
    await_released(&hub, &repo.write("templates/more.yaml", config_map("more", "1"))?.push()?)?;
    assert_eq!(edge.object("configmap/cm"), before);

    // A copy that no hub knows is removed with a stated reason.
    hub.ballast("cluster remove edge")?;
    edge.running_agent()?.await_log("does not accept this cluster's token")?;
    edge.kubectl("-n ballast-system-mirror annotate bundledeployment app ballast.dev/departure=Removed")?;
    edge.kubectl("-n ballast-system-mirror delete bundledeployment app --timeout=100s")?;
    assert!(!edge.exists("configmap/cm") && hub.find::<Value>(&originals[0])?.is_none());
    Ok(())
}

/// With the token of the cluster `vault`, which only the bundle `keys` targets.
fn one_cluster_cannot_reach_anothers(hub: &World) -> Result<()> {
    let as_vault = |line: &str| hub.kubectl(&format!("--kubeconfig vault.kubeconfig {line}"));
    let (own, other) = (namespace("vault"), namespace("edge"));
    let files = |bundle| {
        hub.kubectl(&format!(
            "-n fleet-default get role ballast-files-app-{bundle} -o jsonpath={{.rules[0].resourceNames[0]}}"
        ))
    };
    for line in [
        "get secret app-keys".into(),
        format!("-n fleet-default get secret {}", wait_for("the grant", || files("keys"))?),
    ] {
        wait_for(&line, || as_vault(&line))?;
    }
    let deployments = |namespace: &str| format!("{FLEET}/{namespace}/bundledeployments");
    hub.sandbox.write("theirs.json", hub.text(&format!("{}/app-shop", deployments(&other)))?)?;
    hub.sandbox.write("own.json", hub.text(&format!("{}/app-keys", deployments(&own)))?)?;
    for line in [
        format!("-n {other} get bundledeployments"),
        format!("-n {other} get bundledeployment app-shop"),
        format!("replace -f theirs.json --raw {}/app-shop/status", deployments(&other)),
        format!("replace -f own.json --raw {}/app-keys", deployments(&own)),
        format!("-n {other} delete bundledeployment app-shop"),
        format!("-n {other} get secret app-shop"),
        format!("-n {other} create token agent"),
        format!("-n {other} create configmap removed-app-shop"),
        format!("-n fleet-default get secret {}", files("shop")?),
        "-n fleet-default get secrets".into(),
        "-n fleet-default get bundle app-shop".into(),
        "-n fleet-default label clusters.fleet.cattle.io vault shop=yes".into(),
    ] {
        let refusal = as_vault(&line).unwrap_err().to_string();
        assert!(refusal.contains("is forbidden"), "{refusal}");
    }
    Ok(())
}

#[test]
fn a_joined_cluster_repairs_on_request_and_tells_the_hub_what_it_retains() -> Result<()> {
    let [mut hub, mut edge] = worlds()?;
    install_hub(&mut hub)?;
    join(&hub, &mut edge, "edge", "env=prod")?;
    let repo = hub.git.create("app")?;
    for bundle in ["db", "web"] {
        repo.write(&format!("{bundle}/fleet.yaml"), "")?;
        repo.write(&format!("{bundle}/all.yaml"), documents(&[&claim(bundle), &config_map(bundle, "1")]))?;
    }
    let commit = repo.push()?;
    add_repo(&hub, &repo.url, json!({}))?;
    ["db", "web"].iter().try_for_each(|claim| bind(&edge, claim))?;
    await_released(&hub, &commit)?;

    edge.patch("configmap web", &json!({"data": {"value": "edited"}}))?;
    await_status(&hub, "gitrepos/app", |status| status["display"]["state"] == "Modified")?;
    hub.cli("repair app-web")?.expect(0, &["app-web in the cluster edge: 1 object written again"])?;
    assert_eq!(edge.object("configmap/web").text("/data/value"), "1");

    await_released(&hub, &repo.remove("db")?.push()?)?;
    let names_it =
        |condition: &Value| condition["type"] == "Retained" && condition.text("/message").contains("default/db (data)");
    await_status(&hub, "gitrepos/app", |status| status.items("/conditions").iter().any(names_it))?;
    await_status(&hub, "clusters/edge", |status| status.text("/removedBundles/0/name") == "app-db")?;
    hub.cli("prune app --yes")?.expect(1, &["retains data in other clusters: edge"])?;

    hub.cli("remove app --delete-data")?.expect(1, &["app is removed", "retains data in other clusters: edge"])?;
    assert!(!edge.exists("persistentvolumeclaim/web") && edge.exists("persistentvolumeclaim/db"));
    edge.cli("prune app --yes")?.expect(0, &["Deleted 1 object."])?;
    await_status(&hub, "clusters/edge", |status| status["removedBundles"].is_null())
}

#[test]
fn wait_needs_a_heartbeat_from_a_cluster_that_the_hub_still_takes_for_alive() -> Result<()> {
    let [mut hub, mut east] = worlds()?;
    install_hub(&mut hub)?;
    join(&hub, &mut east, "east", "env=prod")?;
    east.start_agent(|agent| _ = agent.args(["--role=downstream", "--hub-kubeconfig=hub.kubeconfig"]))?;
    let repo = hub.git.create("app")?;
    let commit = repo.write("cm.yaml", config_map("cm", "1"))?.push()?;
    add_repo(&hub, &repo.url, json!({"targets": [{"clusterName": "east"}]}))?;
    await_released(&hub, &commit)?;
    hub.cli("wait app --timeout 20s")?.expect(0, &["is ready"])?;
    east.agent = None;
    hub.cli("wait app --timeout 1s")?.expect(1, &["no agent has confirmed", "no heartbeat from east"]).map(drop)
}
