//! `ballast install` and `uninstall`, and the files of `deploy`.

use std::{collections::BTreeMap, path::Path};

use ballast_harness::{Run, Sandbox, Tools};

use crate::{canaries::*, fixtures::*};

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy");
const ALL_VALUES: &str = "-n ballast-system -f DEPLOY/../tests/e2e/installing/values.yaml";

fn run(sandbox: &Sandbox, program: &str, line: &str) -> Result<Run> {
    let program = if program == "ballast" { Path::new(BINARY) } else { Tools::get()?.path(program)? };
    Run::of(sandbox.command(program).args(line.split(' ').map(|word| word.replace("DEPLOY", DEPLOY))))
}

fn objects(run: Run) -> Result<BTreeMap<String, Value>> {
    let documents =
        bundle_model::yaml::documents(run.expect(0, &[])?.out.as_bytes())?.into_iter().map(|document| document.value);
    Ok(documents
        .map(|object| (format!("{} {}", object.text("/kind"), object.text("/metadata/name")), object))
        .collect())
}

/// What the chart renders, without the labels that only it adds.
fn chart_objects(sandbox: &Sandbox, flags: &str) -> Result<BTreeMap<String, Value>> {
    let mut found = objects(run(sandbox, "helm", &format!("template any DEPLOY/chart {flags}"))?)?;
    for (name, object) in found.iter_mut().filter(|(name, _)| !name.starts_with("CustomResourceDefinition")) {
        assert_eq!(object.label("app.kubernetes.io/instance"), Some("any"), "{name}");
        for labels in ["/metadata/labels", "/spec/template/metadata/labels"] {
            object.remove(labels, "helm.sh/chart");
            for key in ["instance", "managed-by", "part-of", "version"] {
                object.remove(labels, &format!("app.kubernetes.io/{key}"));
            }
        }
        if !name.starts_with("Deployment") {
            assert_eq!(object.remove("/metadata", "labels"), Some(json!({"app.kubernetes.io/name": "ballast"})));
        }
    }
    Ok(found)
}

#[test]
fn the_checked_in_files_are_current() -> Result<()> {
    for (command, file) in [("crds", "crds/crds.yaml"), ("schema", "fleet.schema.json")] {
        let is_current =
            run(&Sandbox::new()?, "ballast", command)?.out == std::fs::read_to_string(Path::new(DEPLOY).join(file))?;
        assert!(is_current, "run: cargo run --bin ballast {command} > deploy/{file}");
    }
    Ok(())
}

#[test]
fn the_binary_the_kustomizations_and_the_chart_agree_in_every_role() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let foundations = objects(run(&sandbox, "kustomize", "build DEPLOY/crds")?)?;
    for (role, folder) in [("standalone", ""), ("hub", "hub"), ("downstream", "downstream")] {
        let mut expected = foundations.clone();
        expected.extend(objects(run(&sandbox, "kustomize", &format!("build DEPLOY/{folder}"))?)?);
        let exported = objects(run(&sandbox, "ballast", &format!("install --export --role {role}"))?)?;
        let mut chart = chart_objects(&sandbox, &format!("-n ballast-system --include-crds --set role={role}"))?;
        chart.extend(foundations.clone().into_iter().filter(|(name, _)| name.starts_with("Namespace")));
        for found in [exported, chart] {
            assert_eq!(found.keys().collect::<Vec<_>>(), expected.keys().collect::<Vec<_>>(), "{role}");
            let arguments = found["Deployment ballast"].items("/spec/template/spec/containers/0/args");
            assert!(arguments.contains(&json!("--listen=:8080")), "{role}");
            for (name, object) in &found {
                assert_eq!(*object, expected[name], "{role}: {name}");
            }
        }
    }
    let chart = chart_objects(&sandbox, "-n ops --set role=hub,image=own:1,extraArgs={--renderers=4}")?;
    let exported =
        objects(run(&sandbox, "ballast", "install --export -n ops --role hub --image own:1 -- --renderers=4")?)?;
    for (name, object) in &chart {
        assert_eq!(*object, exported[name], "{name}");
    }
    assert_eq!(foundations.len(), 18);
    assert!(
        run(&sandbox, "ballast", "install --export")?.mentions(concat!("image: ballast:", env!("CARGO_PKG_VERSION")))
    );
    run(&sandbox, "ballast", "install --export -- --listen=[::]:8080")?
        .expect(0, &["--listen=:8080", "--listen=[::]:8080"])?;
    run(&sandbox, "ballast", "install --export -- --nope")?.expect(1, &["would refuse those flags", "--nope"]).map(drop)
}

#[test]
fn the_charts_values_reach_the_agent_and_the_web_view() -> Result<()> {
    let chart = objects(run(&Sandbox::new()?, "helm", &format!("template any DEPLOY/chart {ALL_VALUES}"))?)?;
    let shared = "HTTPS_PROXY NO_PROXY SSL_CERT_DIR SSL_CERT_FILE HTTP_PROXY";
    for (name, pool, variables) in [
        ("ballast", "system", format!("POD_NAME POD_NAMESPACE {shared} TOKEN")),
        ("ballast-ui", "web", format!("{shared} BALLAST_LOG")),
    ] {
        let deployment = &chart[&format!("Deployment {name}")];
        let (template, selector) = (&deployment["spec"]["template"], &deployment["spec"]["selector"]);
        assert_eq!(*selector, json!({"matchLabels": {"app.kubernetes.io/name": name}}));
        assert_eq!(chart[&format!("NetworkPolicy {name}")]["spec"]["podSelector"], *selector);
        assert_eq!((template.label("app.kubernetes.io/name"), template.label("team")), (Some(name), Some("platform")));
        assert_eq!(template.text("/spec/nodeSelector/pool"), pool);
        assert_eq!(template.text("/spec/imagePullSecrets/0/name"), "registry");
        assert_eq!(template.text("/spec/tolerations/0/key"), "system");
        let names: Vec<_> = template.items("/spec/containers/0/env").iter().map(|it| it.text("/name")).collect();
        assert_eq!(names.join(" "), variables);
        assert!(chart[&format!("ServiceAccount {name}")].annotation("example.com/role").is_some());
    }
    let agent = &chart["Deployment ballast"]["spec"];
    assert_eq!(agent["template"]["spec"]["topologySpreadConstraints"][0]["labelSelector"], agent["selector"]);
    assert_eq!(
        agent.text("/template/spec/containers/0/env/3/value"),
        "localhost,127.0.0.1,.svc,.cluster.local,$(KUBERNETES_SERVICE_HOST),.corp.test"
    );
    assert_eq!(chart["PodDisruptionBudget ballast"].integer("/spec/maxUnavailable"), Some(1));

    let (monitor, service) = (&chart["ServiceMonitor ballast"]["spec"], &chart["Service ballast-metrics"]);
    for (key, value) in monitor["selector"]["matchLabels"].as_object().unwrap() {
        assert_eq!(service.label(key), value.as_str());
    }
    assert_eq!(monitor.text("/endpoints/0/port"), service.text("/spec/ports/0/name"));
    assert_eq!(chart["PrometheusRule ballast"].text("/spec/groups/0/rules/0/alert"), "BallastNoLeader");
    Ok(())
}

#[test]
fn the_chart_refuses_mistaken_values_and_takes_those_of_an_older_chart() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let template = |values: &str| run(&sandbox, "helm", &format!("template any DEPLOY/chart --set {values}"));
    template("proxy.httpsproxy=a")?.expect(1, &["httpsproxy"])?;
    template("podDisruptionBudget.maxUnavailable=0")?.expect(1, &["maxUnavailable"])?;
    template("caBundle.configMap=a,caBundle.secretName=b")?.expect(1, &["not both"])?;
    // The agent would refuse to start with these.
    for url in ["ballast.example.com", "https://example.com/ballast", "http://example.com"] {
        template(&format!("ui.url={url}"))?.expect(1, &["/ui/url"])?;
    }
    template("nodeSelector.infra=true")?.expect(1, &["/nodeSelector/infra"])?;
    assert_eq!(
        objects(template("podSecurityContext.fsGroup=2000")?)?["Deployment ballast"]["spec"]["template"]["spec"]["securityContext"],
        json!({"fsGroup": 2000, "runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}})
    );
    // `helm upgrade --reuse-values` gives no default to a value that the older chart lacked.
    let newer = "caBundle commonLabels metrics networkPolicy podDisruptionBudget proxy serviceAccount ui";
    assert_eq!(
        objects(template(&format!("{}=null", newer.replace(' ', "=null,")))?)?,
        objects(template("replicas=1")?)?
    );
    Ok(())
}

/// Helm checks values against a JSON Schema, so it serves as the validator.
#[test]
fn a_validator_holds_fleet_yaml_to_the_schema() -> Result<()> {
    let sandbox = Sandbox::new()?;
    sandbox.write("chart/Chart.yaml", CHART)?;
    sandbox.write("chart/values.schema.json", run(&sandbox, "ballast", "schema")?.out)?;
    let check = |options: &str| {
        sandbox.write("chart/values.yaml", options).and_then(|_| run(&sandbox, "helm", "template chart"))
    };
    let canary = json!({"deployment": "web", "steps": [{"setWeight": 20}, {"pause": {"duration": "5m"}}]});
    let good = json!({
        "x-shared": 1,
        "helm": {"version": 1.2, "values": {"any": ["thing"]}},
        "rolloutStrategy": {"maxUnavailable": "10%", "autoPartitionSize": 3},
        "targetCustomizations": [{"clusterSelector": {}, "canary": [canary]}],
    });
    check(&good.to_string())?.expect(0, &[])?;
    check("helm: {releasname: a}")?.expect(1, &["releasname"])?;
    check("targetCustomizations: [{doNotDeploy: maybe}]")?.expect(1, &["doNotDeploy"]).map(drop)
}

#[test]
fn kubectl_explain_has_a_description_for_every_field() {
    fn undescribed(schema: &Value, path: &str, found: &mut Vec<String>) {
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            found.extend(field.text("/description").is_empty().then(|| format!("{path}.{name}")));
            undescribed(field, &format!("{path}.{name}"), found);
        }
        ["items", "additionalProperties"]
            .iter()
            .filter_map(|key| schema.get(key))
            .for_each(|inner| undescribed(inner, path, found));
    }
    let mut found = Vec::new();
    for crd in bundle_model::api::crds() {
        undescribed(&json!(crd)["spec"]["versions"][0]["schema"]["openAPIV3Schema"], &crd.spec.names.kind, &mut found);
    }
    assert_eq!(found, [""; 0]);
}

#[test]
fn install_waits_for_the_agent_keeps_its_settings_and_leaves_a_real_fleet_alone() -> Result<()> {
    let world = world_without_agent()?;
    world.kubectl("delete crds --all")?;
    world.cli("status")?.expect(1, &["not installed", "ballast install"])?;
    let theirs = loose_crd("fleet.cattle.io", "v1alpha1", "GitRepo");
    world.apply(&theirs)?;
    for line in ["install", "uninstall --purge"] {
        world.cli(line)?.expect(1, &["Fleet's own CRDs", "gitrepos.fleet.cattle.io"])?;
    }
    assert_eq!(world.kubectl("get crds -o name")?.lines().count(), 1);
    world.kubectl_with("delete", &theirs)?;

    world.kubelet.hold("absent:1");
    world.cli("install --image absent:1 --timeout 3s")?.expect(1, &["is not ready after 3s", "--image"])?;
    world
        .cli("install --image own:1 --role hub -- --cluster-label a=1 --cluster-label=b=1")?
        .expect(0, &["Ballast is ready"])?;
    let installed = world.object("deployment/ballast-system/ballast");
    assert_eq!((&installed["status"]["availableReplicas"], &installed["status"]["replicas"]), (&json!(1), &json!(1)));
    // An installed release's own address is not a flag of the user's.
    let address =
        json!({"op": "replace", "path": "/spec/template/spec/containers/0/args/1", "value": "--listen=0.0.0.0:8080"});
    world.patch("deployment ballast -n ballast-system", &json!([address]))?;
    world.cli("install")?.expect(0, &["ballast cluster add"])?;
    assert_eq!(world.object("deployment/ballast-system/ballast")["spec"], installed["spec"]);
    world.cli("install -n other")?.expect(1, &["installed in ballast-system"])?;

    world.cli("uninstall")?.expect(0, &["The agent is removed"])?;
    assert!(!world.exists("deployment/ballast-system/ballast") && !world.exists("clusterrole/ballast"));
    assert!(world.exists("crd/gitrepos.fleet.cattle.io"));
    let kept = ["flags: --cluster-label=a=1 --cluster-label=b=2\n"];
    assert!(world.cli("install -- --cluster-label=b=2")?.expect(0, &kept)?.mentions("ballast cluster add"));
    assert!(!world.cli("install --export -n kube-system")?.mentions("pod-security"));

    // The API server takes the chart with every value set, over an installed agent. It lacks the Prometheus Operator's kinds.
    let without = "--set metrics.service.enabled=true,metrics.serviceMonitor=null,metrics.prometheusRule=null";
    let chart = run(&world.sandbox, "helm", &format!("template any DEPLOY/chart {ALL_VALUES} {without}"))?;
    world.kubectl_with("apply --server-side --force-conflicts --dry-run=server", &chart.expect(0, &[])?.out)?;
    Ok(())
}

#[test]
fn uninstall_frees_our_resources_and_deletes_no_workload() -> Result<()> {
    let canary = rollout("web:1", 1, &json!({"stableService": "web"}));
    let (mut world, _) =
        deployed(&[("all.yaml", &documents(&[&deployment("plain", "web:1", &json!({})), &canary, SERVICE]))])?;
    world.cli("uninstall --purge")?.expect(1, &["pods of these Rollouts: default/web"])?;
    world.cli("uninstall")?.expect(1, &["still runs"])?;
    let finalizers =
        || world.kubectl("get gitrepos,bundles,bundledeployments,rollouts -A -o jsonpath={..finalizers[*]}");
    assert_eq!(finalizers()?.split(' ').count(), 4);

    world.patch(
        "gitrepo app -n fleet-local",
        &json!([{"op": "add", "path": "/metadata/finalizers/-", "value": "example.com/other"}]),
    )?;
    world.agent.take().unwrap().terminate()?;
    world.cli("uninstall")?.expect(0, &["off 4 resources"])?;
    assert_eq!(
        world.kubectl("get gitrepos,bundles,bundledeployments,rollouts -A -o jsonpath={..finalizers[*]}")?,
        "example.com/other"
    );
    assert!(world.exists("rollout/web"));

    world.kubectl("delete rollout web")?;
    world.cli("uninstall --purge")?.expect(0, &["The CRDs are deleted"])?;
    world.await_absent(&path("crd/bundledeployments.fleet.cattle.io"))?;
    assert!(world.exists("deployment/plain") && world.exists("service/web"));
    Ok(())
}
