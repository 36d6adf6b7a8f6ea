//! `ballast migrate`, on a cluster in the state that a running Fleet leaves.

use std::{fs, os::unix::fs::PermissionsExt};

use ballast_harness::{Fault, Run};
use base64::prelude::{BASE64_STANDARD, Engine};
use bundle_model::{blob, names::cluster_namespace, object::merge};

use crate::{canaries::loose_crd, fixtures::*};

const TEMPLATES: &str = r#"{{- $password := randAlphaNum 16 }}
{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: {{ $password }}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}, annotations: {password: {{ $password }}}}
    spec: {containers: [{name: main, image: "db:1"}]}
"#;
const PASSWORD: &str = "made-up-by-fleet";
const RECORD: &str = "secret/sh.helm.release.v1.app.v1";

/// What people have written, and what Fleet has made of it. The statuses are shaped as Fleet's are.
const RESOURCES: &str = "
{kind: Cluster, metadata: {name: local, labels: {name: local}}, spec: {agentNamespace: cattle-fleet-local-system}}
---
{kind: ClusterGroup, metadata: {name: default}, spec: {selector: {matchLabels: {name: local}}}}
---
{kind: GitRepo, metadata: {name: app}, spec: {repo: 'URL', pollingInterval: 1s}, status: {commit: not-yet-deployed}}
---
{kind: Policy, metadata: {name: rules, namespace: default}, requireServiceAccount: true}
---
{kind: Bundle, metadata: {name: app, labels: {fleet.cattle.io/repo-name: app}}, spec: {}}
---
{kind: Bundle, metadata: {name: fleet-agent-local}, spec: {}}
---
kind: BundleDeployment
metadata:
  name: app
  namespace: CLUSTER
  labels: {fleet.cattle.io/repo-name: app, fleet.cattle.io/bundle-namespace: fleet-local, fleet.cattle.io/commit: 'COMMIT'}
spec: {deploymentID: 's-1:2', stagedDeploymentID: 's-1:2'}
status: {appliedDeploymentID: 's-1:2', release: 'default/app:1'}
---
{kind: ImageScan, metadata: {name: scan}, spec: {}}
";

fn definition(kind: &str) -> Value {
    parse(&loose_crd("fleet.cattle.io", "v1alpha1", kind).replace("policys", "policies")).remove(0)
}

fn parse(text: &str) -> Vec<Value> {
    bundle_model::yaml::documents(text.as_bytes()).unwrap().into_iter().map(|document| document.value).collect()
}

fn install_fleet(world: &World, url: &str, commit: &str) -> Result<()> {
    let cluster = cluster_namespace("fleet-local", "local");
    let resources = parse(&RESOURCES.replace("URL", url).replace("COMMIT", commit).replace("CLUSTER", &cluster));
    world.kubectl("delete crds --all")?;
    let definitions: Vec<Value> = resources.iter().map(|it| definition(it.text("/kind"))).collect();
    world.apply(&json!({"apiVersion": "v1", "kind": "List", "items": definitions}).to_string())?;
    world.await_definitions()?;
    for name in ["fleet-local", "cattle-fleet-system", &cluster] {
        world.apply_at(
            &path(&format!("namespace/{name}")),
            &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}),
        )?;
    }
    for written in resources {
        let metadata = json!({"namespace": "fleet-local", "finalizers": ["fleet.cattle.io/finalizer"]});
        let mut object = json!({"apiVersion": "fleet.cattle.io/v1alpha1", "metadata": metadata});
        merge(&mut object, &written);
        let plural = definition(object.text("/kind")).text("/spec/names/plural").to_owned();
        let collection =
            format!("/apis/fleet.cattle.io/v1alpha1/namespaces/{}/{plural}", object.text("/metadata/namespace"));
        world.create(&collection, &object)?;
        world.merge_patch(
            &format!("{collection}/{}/status", object.text("/metadata/name")),
            &json!({"status": object["status"]}),
        )?;
    }
    let components = ["fleet-controller", "gitjob", "fleet-agent"].map(|name| deployment(name, "fleet:1", &json!({})));
    world.kubectl_with("create -n cattle-fleet-system", &components.join("\n"))?;
    world.kubectl(&format!(
        "-n cattle-fleet-system create secret generic fleet-agent --from-literal=deploymentNamespace={cluster}"
    ))?;
    world.kubectl("-n cattle-fleet-system create serviceaccount fleet-default")?;
    world.kubectl("create clusterrolebinding deploy --clusterrole=cluster-admin --serviceaccount=cattle-fleet-system:fleet-default").map(drop)
}

/// Applies the chart's objects with Fleet's marks, and stores Helm's record of them.
fn deploy_as_fleet(world: &World) -> Result<()> {
    let mut objects = parse(&TEMPLATES.split_once('\n').unwrap().1.replace("{{ $password }}", PASSWORD));
    let annotations = json!({"meta.helm.sh/release-name": "app", "meta.helm.sh/release-namespace": "default", "objectset.rio.cattle.io/id": "default-app"});
    let labels = json!({"app.kubernetes.io/managed-by": "Helm", "objectset.rio.cattle.io/hash": "283d90d253b9fd97eeabbc1c69ef4cb84528e978"});
    for object in &mut objects {
        merge(&mut object["metadata"], &json!({"annotations": annotations, "labels": labels}));
    }
    let manifest = objects.iter().map(Value::to_string).collect::<Vec<_>>().join("\n---\n");
    world.kubectl_with("apply --server-side --field-manager=fleetagent", &manifest)?;
    let record =
        json!({"manifest": manifest, "chart": {"metadata": {"annotations": {"fleet.cattle.io/bundle-id": "app"}}}});
    let release = BASE64_STANDARD.encode(blob::compress(record.to_string().as_bytes())?);
    let metadata =
        json!({"name": "sh.helm.release.v1.app.v1", "labels": {"owner": "helm", "name": "app", "version": "1"}});
    world.apply_at(
        &path(RECORD),
        &json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"release": release}}),
    )
}

#[test]
fn migrate_previews_stops_at_a_loss_survives_interruptions_and_restarts_nothing() -> Result<()> {
    let mut world = world_without_agent()?;
    let repo = world.git.create("app")?;
    repo.write("Chart.yaml", CHART)?.write("templates/all.yaml", TEMPLATES)?.push()?;
    // Fleet follows master, whatever the default branch is.
    repo.git("switch --create master")?;
    install_fleet(&world, &repo.url, &repo.push()?)?;
    let commit = repo.push()?;
    deploy_as_fleet(&world)?;
    let fleet_repo = Cluster::fleet_path("gitrepos", "app");
    let uid = world.get::<Value>(&fleet_repo)?["metadata"]["uid"].take();

    let preview = [
        "1 GitRepo: fleet-local/app",
        "1 Policy: default/rules",
        "lost: ImageScan fleet-local/scan",
        "nothing was changed",
    ];
    world.cli("migrate --yes")?.expect(1, &preview)?;
    world.cli("migrate --dry-run --accept-losses")?.expect(0, &["1 release", "Nothing was changed"])?;
    assert!(
        world.object("deployment/cattle-fleet-system/fleet-agent")["spec"]["replicas"] == 1 && world.exists(RECORD)
    );

    let proxy = world.interpose()?;
    let migrate = "migrate --yes --accept-losses --no-install";
    for (method, place) in
        [("DELETE", "sh.helm.release"), ("DELETE", "/bundles/app"), ("PUT", "gitrepos.fleet.cattle.io")]
    {
        proxy.inject(move |call| (call.method == method && call.path().contains(place)).then_some(Fault::Refuse(403)));
        Run::of(world.cli_command(migrate).env("KUBECONFIG", &world.agent_kubeconfig))?
            .expect(1, &["Saved Fleet's resources"])?;
    }
    proxy.heal();
    world.cli(migrate)?.expect(0, &["Fleet is stopped"])?;
    world.cli(migrate)?.expect(0, &["nothing of Fleet's to carry over"])?;
    let backup = world.sandbox.folder().join("fleet-backup.yaml");
    let saved = parse(&fs::read_to_string(&backup)?);
    for kind in ["GitRepo", "Bundle", "BundleDeployment", "ImageScan", "Policy", "Secret", "CustomResourceDefinition"] {
        assert!(saved.iter().any(|it| it["kind"] == kind), "{kind}");
    }
    assert_eq!(fs::metadata(&backup)?.permissions().mode() & 0o777, 0o600);
    assert!(
        world.object("deployment/cattle-fleet-system/fleet-agent")["spec"]["replicas"] == 0 && !world.exists(RECORD)
    );

    world.apply(&world.ballast("crds")?)?;
    world.await_definitions()?;
    world.start_agent(|_| {})?;
    world.await_ready("app", &commit)?;
    assert_eq!(world.object("secret/db")["data"]["password"], BASE64_STANDARD.encode(PASSWORD));
    assert_eq!(world.kubectl("get replicasets -l app=db -o name")?.lines().count(), 1);
    assert_eq!(world.get::<Value>(&fleet_repo)?["metadata"]["uid"], uid);
    assert!(world.exists("serviceaccount/ballast-system/fleet-default"));
    assert_eq!(world.kubectl("get policies.fleet.cattle.io rules -o jsonpath={.requireServiceAccount}")?, "true");
    world.cli("drift app")?.expect(0, &[])?;

    world.await_ready("app", &repo.write("templates/all.yaml", config_map("cm", "1"))?.push()?)?;
    world.await_absent(&path("deployment/db"))
}
