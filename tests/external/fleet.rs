//! Fleet's own expected output, and the repository that Fleet tests itself with.

use std::path::Path;

use anyhow::{Result, ensure};
use ballast_harness::{Sandbox, Tools, World};
use bundle_model::{api::BundleState, object::Lookup, yaml};
use serde_json::{Value, json};

const BINARY: &str = env!("CARGO_BIN_EXE_ballast");

fn without_marks(output: &[u8]) -> Result<Vec<Value>> {
    let mut objects: Vec<Value> = yaml::documents(output)?.into_iter().map(|document| document.value).collect();
    for map in objects
        .iter_mut()
        .filter_map(|object| object["metadata"].as_object_mut())
        .flat_map(|metadata| metadata.values_mut())
    {
        map.as_object_mut()
            .into_iter()
            .for_each(|map| map.retain(|key, _| !key.starts_with("objectset.rio.") && key != "ballast.dev/bundle"));
    }
    objects.sort_by_key(|object| format!("{} {}", object["kind"], object["metadata"]["name"]));
    Ok(objects)
}

pub fn expected_output([corpus]: [String; 1]) -> Result<()> {
    let (sandbox, examples) = (Sandbox::new()?, Path::new(&corpus).join("fleet-examples"));
    Tools::get()?.link_into(&sandbox.folder().join("bin"))?;
    for folder in ["single-cluster", "multi-cluster"]
        .iter()
        .flat_map(|set| ["helm", "kustomize", "manifests"].map(|style| format!("{set}/{style}")))
    {
        for environment in ["dev", "test", "prod"] {
            let mut render = sandbox.command(BINARY);
            render.env("PATH", sandbox.folder().join("bin")).arg("render").arg(examples.join(&folder));
            let output = render.arg(format!("--cluster-label=env={environment}")).output()?;
            ensure!(output.status.success() && output.stderr.is_empty(), "{}", String::from_utf8_lossy(&output.stderr));
            let expected = std::fs::read(examples.join(format!("tests/expected/{folder}/{environment}-output.yaml")))?;
            let (ours, theirs) = (without_marks(&output.stdout)?, without_marks(&expected)?);
            ensure!(
                ours == theirs && ours.len() >= 5,
                "{folder} for {environment}:\n{}\n{}",
                json!(ours),
                json!(theirs)
            );
        }
    }
    Ok(())
}

/// Several folders deploy an object of the same name, so each has a namespace of its own unless it names one.
pub fn test_data([corpus]: [String; 1]) -> Result<()> {
    let world = World::new(Path::new(BINARY))?;
    let data = Path::new(&corpus).join("fleet-test-data");
    let repo = world.git.create("data")?;
    // No folder names a remote chart. One has a schema with a URL, and turns that check off.
    let commit = repo.copy(&data, "")?.push()?;
    let cluster = json!({"metadata": {"labels": {"management.cattle.io/cluster-display-name": "shown"}}, "spec": {"templateValues": {"policy": "Always"}}});
    world.patch("clusters.fleet.cattle.io local -n fleet-local", &cluster)?;
    let values = |origin: &str| {
        format!("{{name: {origin}, {origin}: set, options: {{only{origin}: set, english: {{name: {origin}}}}}}}")
    };
    world.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "secret-values"}, "stringData": {"values.yaml": values("secret")}}).to_string())?;
    let from_map = values("configmap").replace("configmap: set, options", "config: set, options");
    world.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "configmap-values"}, "data": {"values.yaml": from_map}}).to_string())?;

    // One manifest of the benchmark names a namespace that nothing creates.
    world.kubectl("create namespace kubeflow")?;
    let driven =
        ["dev", "test", "prod"].map(|name| json!({"base": "driven/kustomize", "options": format!("{name}.yaml")}));
    let mut folders = Vec::new();
    for entry in std::fs::read_dir(&data)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        let mut spec = match name.as_str() {
            "driven" => json!({"bundles": ([&driven[..], &[json!({"base": "driven/simple"})]].concat())}),
            "helm-verify" | "simple-chart" => json!({"paths": [name], "targetNamespace": name}),
            "target-customization-namespace-labels" => json!({"paths": [format!("{name}/*")]}),
            _ => json!({"paths": [name]}),
        };
        spec["pollingInterval"] = "1h".into();
        world.add_repo(&name, &repo.url, spec)?;
        folders.push(name);
    }
    ensure!(folders.len() == 12, "{folders:?}");
    folders.iter().try_for_each(|name| world.await_ready(name, &commit).map(drop))?;

    let config_map =
        |name: &str| world.get::<Value>(&format!("/api/v1/namespaces/{}", name.replace('/', "/configmaps/")));
    for (object, key, expected) in [
        ("default/result", "name", "secret"),
        ("default/result", "config", "set"),
        ("default/result", "fleetyaml", "from fleet.yaml"),
        ("default/result", "optionconfigmap", "set"),
        ("helm-verify/app-config", "name", "shown"),
        ("helm-verify/app-config", "url", "local"),
        ("simple-chart/test-simple-chart-config", "name", "example-value"),
        ("default/test-template-values", "name", "name-local"),
        ("default/test-template-values", "namespace", "fleet-local"),
        ("default/test-template-values", "clusterValues", r#"{"policy":"Always"}"#),
        ("default/test-template-values", "imagePullPolicy", "Always"),
        ("kustomize-dev/superconfigmap-dev", "test", "value_dev"),
        ("kustomize-test/superconfigmap-test", "test", "value_test"),
        ("kustomize-prod/superconfigmap-prod", "test", "value_prod"),
        ("default/simple-config", "test", "value"),
    ] {
        let found = config_map(object)?;
        ensure!(found["data"][key] == expected, "{object}: {}", found["data"]);
    }
    let hosts = "get deployment test-template-values -o jsonpath={.spec.template.spec.hostAliases[0].hostnames[*]}";
    ensure!(world.kubectl(hosts)? == "one two three");
    for (namespace, inherited) in [("ns-1", Some("bar")), ("no-defaults-ns-1", None)] {
        let found: Value = world.get(&format!("/api/v1/namespaces/{namespace}"))?;
        ensure!(
            [found.label("this.is/a"), found.annotation("this.is/another"), found.label("foo")]
                == [Some("test"), Some("test"), inherited]
        );
    }

    // The ignored edit comes first, so by the time the other shows it has been judged too.
    world.patch("configmap app-config -n bundle-diffs-example", &json!({"data": {"test": "edited"}}))?;
    world.patch("service app-service -n bundle-diffs-example", &json!({"metadata": {"labels": {"env": "edited"}}}))?;
    world.patch("service drift-dummy-service -n drift", &json!({"spec": {"externalName": "edited"}}))?;
    world.await_state("drift-drift", BundleState::Modified)?;
    let modified = world.await_state("bundle-diffs-bundle-diffs", BundleState::Modified)?.modified_status;
    ensure!(modified.len() == 1 && modified[0].object.kind == "Service", "{modified:?}");
    Ok(())
}
