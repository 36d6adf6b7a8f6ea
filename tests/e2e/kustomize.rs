//! Kustomize repositories, as the users of Flux and Argo CD lay them out.

use std::process::Command;

use ballast_harness::{Run, Sandbox, Tools, WebServer};
use bundle_model::yaml;

use crate::fixtures::*;

const SHOWS_ITS_VALUES: &str = "
apiVersion: v1
kind: ConfigMap
metadata: {name: '{{ .Release.Name }}'}
data:
  values: {{ toJson .Values | quote }}
  seen: '{{ .Release.Namespace }} {{ .Capabilities.KubeVersion }} {{ .Capabilities.APIVersions.Has `a/v1` }}'
{{ if .Values.fails }}{{ fail `on purpose` }}{{ end }}
";

/// A working tree in `repo`, with the pinned programs and no cluster.
struct Folder(Sandbox);

impl Folder {
    fn of(files: &[(&str, &str)]) -> Result<Self> {
        let sandbox = Sandbox::new()?;
        Tools::get()?.link_into(&sandbox.folder().join("bin"))?;
        files.iter().try_for_each(|(name, content)| sandbox.write(&format!("repo/{name}"), content).map(drop))?;
        Ok(Self(sandbox))
    }

    fn run(&self, mut command: Command, line: &str) -> Result<Run> {
        Run::of(command.args(line.split_whitespace()).env("PATH", self.0.folder().join("bin")))
    }

    fn ballast(&self, command: &str, folder: &str) -> Result<Run> {
        self.run(self.0.command(BINARY), &format!("{command} --root repo repo/{folder}"))
    }

    /// Checks that a folder renders to what kustomize gives for `like`, and returns the objects.
    fn compare(&self, folder: &str, like: &str) -> Result<Vec<Value>> {
        let line = format!("build --enable-helm --load-restrictor LoadRestrictionsNone repo/{like}");
        let built = self.run(self.0.command(Tools::get()?.path("kustomize")?), &line)?;
        let (ours, theirs) = (objects(self.ballast("render", folder)?)?, objects(built)?);
        assert_eq!(ours, theirs, "{folder}");
        Ok(ours)
    }
}

/// By name, and without what Ballast adds to every object.
fn objects(run: Run) -> Result<Vec<Value>> {
    let documents = yaml::documents(run.expect(0, &[])?.out.as_bytes())?;
    let mut objects: Vec<Value> = documents.into_iter().map(|document| document.value).collect();
    for metadata in objects.iter_mut().filter_map(|object| object["metadata"].as_object_mut()) {
        metadata.entry("namespace").or_insert("default".into());
        for key in ["labels", "annotations"] {
            let mut map = metadata.get(key).and_then(Value::as_object).cloned().unwrap_or_default();
            map.retain(|key, _| !key.starts_with("ballast.dev/") && !key.starts_with("objectset.rio"));
            metadata.insert(key.into(), map.into());
        }
    }
    objects.sort_by_key(|object| object.text("/metadata/name").to_owned());
    Ok(objects)
}

#[test]
fn every_form_of_a_chart_gives_what_kustomize_gives() -> Result<()> {
    let plugin = |name: &str| {
        let metadata = format!("{{name: {name}, annotations: {{config.kubernetes.io/local-config: 'true'}}}}");
        let chart = format!("name: web, chartHome: ../base/charts, releaseName: {name}");
        format!("{{apiVersion: builtin, kind: HelmChartInflationGenerator, metadata: {metadata}, {chart}}}")
    };
    let base = "
helmGlobals: {configHome: unused}
helmCharts:
  - {name: web, releaseName: merged, valuesFile: a.yaml, valuesInline: {a: inline, b: inline}, valuesMerge: merge}
  - {name: web, releaseName: more, valuesInline: {own: null}, additionalValuesFiles: [a.yaml], namespace: own}
  - {name: web, nameTemplate: '{{ `named` }}', kubeVersion: 1.30.1, apiVersions: [a/v1]}
helmChartInflationGenerator:
  - {chartName: web, releaseName: older, valuesLocal: {a: older}}
";
    let overlay = json!({
        "namespace": "shop",
        "namePrefix": "p-",
        "resources": ["../base"],
        "generators": [plugin("inline"), "plugin.yaml", "../plugins"],
    });
    let patch = json!([{"op": "add", "path": "/valuesInline", "value": {"a": "patched"}}]);
    let folder = Folder::of(&[
        ("base/kustomization.yaml", base),
        ("base/a.yaml", "a: file"),
        ("base/charts/web/Chart.yaml", CHART),
        ("base/charts/web/values.yaml", "{own: chart, a: chart}"),
        ("base/charts/web/templates/cm.yaml", SHOWS_ITS_VALUES),
        ("app/kustomization.yaml", &overlay.to_string()),
        ("app/plugin.yaml", &plugin("filed")),
        (
            "plugins/kustomization.yaml",
            &format!("{{resources: [p.yaml], patches: [{{target: {{}}, patch: '{patch}'}}]}}"),
        ),
        ("plugins/p.yaml", &plugin("patched")),
        (
            "fails/kustomization.yaml",
            "{helmGlobals: {chartHome: ../base/charts}, helmCharts: [{name: web, valuesInline: {fails: true}}]}",
        ),
    ])?;
    assert_eq!(folder.compare("app", "app")?.len(), 7);
    let failed = folder.ballast("render", "fails")?.expect(1, &["templates/cm.yaml:8", "on purpose"])?;
    assert!(!failed.mentions("kustomize-helm") && !failed.mentions("unable to run"), "{failed:?}");
    Ok(())
}

#[test]
fn folders_are_built_as_flux_builds_them() -> Result<()> {
    let header = "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization";
    let pod = json!({"template": {"spec": {"volumes": [{"name": "a", "configMap": {"name": "made"}}]}}});
    let with_urls = r#"
resources: [../../shared/cm.yaml]
commonAnnotations: {path: "https://127.0.0.1/docs"}
patchesStrategicMerge: ['{apiVersion: v1, kind: ConfigMap, metadata: {name: shared}, data: {value: "https://127.0.0.1"}}']
"#;
    let flux = "{apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, metadata: {name: sync}, spec: {}}";
    let folder = Folder::of(&[
        ("apps/web.yaml", &deployment("web", "web:1", &pod)),
        ("apps/made/Kustomization", &format!("{header}\nconfigMapGenerator: [{{name: made, literals: [a=b]}}]")),
        ("apps/urls/kustomization.yml", with_urls),
        ("apps/flux/kustomization.yaml", flux),
        ("shared/cm.yaml", &config_map("shared", "1")),
        (
            "like/kustomization.yaml",
            "resources: [../apps/web.yaml, ../apps/made, ../apps/urls, ../apps/flux/kustomization.yaml]",
        ),
        ("twice/a/kustomization.yaml", "resources: [../../shared/cm.yaml]"),
        ("twice/b/kustomization.yaml", "resources: [../../shared/cm.yaml]"),
    ])?;
    assert_eq!(folder.compare("apps", "like")?.len(), 4);
    for root in ["apps/made", "apps/urls"] {
        assert_eq!(folder.compare(root, root)?.len(), 1);
    }
    folder.ballast("render", "apps")?.expect(0, &["apps/made/Kustomization", ": shared/cm.yaml", ": web.yaml:1"])?;
    folder.ballast("render", "twice")?.expect(1, &["shared", "comes twice", "give each a fleet.yaml"]).map(drop)
}

#[test]
fn a_base_is_neither_deployed_nor_deleted_unasked() -> Result<()> {
    let world = world()?;
    let repo = world.git.create("app")?;
    let overlay = |prefix: &str, base: &str| format!("{{namePrefix: {prefix}-, resources: [../{base}]}}");
    for (folder, name) in [("lib/web", "web"), ("old", "old")] {
        repo.write(&format!("apps/{folder}/kustomization.yaml"), "resources: [cm.yaml]")?;
        repo.write(&format!("apps/{folder}/cm.yaml"), config_map(name, "1"))?;
    }
    let commit = repo.write("apps/dev/kustomization.yaml", overlay("dev", "lib/web"))?.push()?;
    world.add_repo("app", &repo.url, json!({"paths": ["apps/*"]}))?;
    let await_note = |text: &str| {
        world.await_repo("app", |status| false_message(ConditionType::Supported, &status.conditions).contains(text))
    };
    let deployed = || world.kubectl("get configmaps -l ballast.dev/bundle -o jsonpath={.items[*].metadata.name}");
    world.await_ready("app", &commit)?;
    await_note("apps/lib/web is not deployed by itself, since it is a kustomize base of apps/dev")?;
    assert_eq!(deployed()?, "dev-web old");
    world.cli("status app")?.expect(0, &["apps/lib/web is not deployed by itself"])?;
    world.cli("validate --strict work/app")?.expect(0, &["note: apps/lib/web is not deployed by itself"])?;

    // One base loses its last user, and what is deployed gains one.
    let uid = world.uid("configmap/old");
    repo.remove("apps/dev/kustomization.yaml")?.write("apps/new/kustomization.yaml", overlay("new", "old"))?;
    let preview = world.cli("diff work/app")?.expect(1, &["+ create ConfigMap default/new-old"])?;
    assert!(!preview.mentions("default/web") && !preview.mentions("default/old"), "{preview:?}");
    world.await_ready("app", &repo.push()?)?;
    world.await_absent(&path("configmap/dev-web"))?;
    await_note("it was a kustomize base of apps/dev")?;
    await_note("or delete the Bundle app-apps-old")?;
    assert_eq!((deployed()?, world.uid("configmap/old")), ("new-old old".into(), uid));

    world.kubectl("delete bundle -n fleet-local app-apps-old --wait=false")?;
    world.await_absent(&path("configmap/old"))?;
    world.await_ready("app", &repo.write("apps/lib/web/fleet.yaml", "")?.push()?)?;
    await_note("apps/old is not deployed by itself")?;
    assert_eq!(deployed()?, "new-old web");
    Ok(())
}

#[test]
fn a_kustomizations_charts_are_fetched_as_those_of_a_fleet_yaml() -> Result<()> {
    let world = world()?;
    let server = WebServer::start(&world)?;
    server.admit_only("me", "password");
    for version in ["1.0.0", "1.2.0"] {
        world.publish_chart("web", version)?;
    }
    world.put_secret("helm", &json!({"username": "me", "password": "password", "cacerts": server.authority()?}))?;
    let base = |url: &str, version: &str| {
        let chart = json!({"name": "web", "repo": format!("{url}files"), "version": version, "releaseName": "a"});
        json!({"helmCharts": [chart]}).to_string()
    };
    let annotated = |name: &str| {
        config_map(name, "1").replace("  name:", &format!("  annotations: {{helm.sh/hook: {name}}}\n  name:"))
    };
    let repo = world.git.create("app")?;
    repo.write("base/kustomization.yaml", base(&server.url, "1.0.0"))?;
    repo.write("app/kustomization.yaml", "{namePrefix: p-, resources: [../base], helmCharts: [{name: own}]}")?;
    repo.write("app/charts/own/Chart.yaml", CHART)?;
    repo.write("app/charts/own/templates/hooks.yaml", documents(&[&annotated("test"), &annotated("pre-install")]))?;
    let commit = repo.push()?;
    let add = |regex: &str| {
        world.add_repo("app", &repo.url, json!({"paths": ["*"], "helmSecretName": "helm", "helmRepoURLRegex": regex}))
    };
    add("")?;
    await_repo_error(&world, "app", "no credentials were sent")?;
    add(&server.url)?;
    let status = world.await_ready("app", &commit)?;
    assert_eq!(world.object("configmap/p-a-web").text("/data/value"), "1.0.0");
    assert!(status.resource_counts.ready == 1 && world.exists("configmap/p-pre-install"));
    assert!(!world.exists("configmap/p-test"));

    let visits = server.visits().len();
    world.await_ready("app", &repo.write("README.md", "An exact version is not fetched again.")?.push()?)?;
    assert_eq!(server.visits().len(), visits);

    repo.write("base/kustomization.yaml", base(&server.url, "^1.0"))?;
    world.cli("diff work/app")?.expect(1, &["p-a-web", "1.2.0"])?;
    let public = WebServer::start(&world)?;
    repo.write("base/kustomization.yaml", base(&public.url, "^1.0"))?;
    for (command, text) in [("render", "1.2.0"), ("validate", "0 errors")] {
        let mut command = world.cli_command(&format!("{command} work/app"));
        Run::of(command.env("SSL_CERT_FILE", &public.authority_file))?.expect(0, &[text])?;
    }
    Ok(())
}

#[test]
fn a_joined_cluster_inflates_the_chart_that_its_hub_fetched() -> Result<()> {
    let [mut hub, mut cluster] = worlds()?;
    let server = WebServer::start(&hub)?;
    hub.publish_chart("web", "1.0.0")?;
    // Only the hub trusts the chart's server.
    hub.start_agent(|agent| _ = agent.arg("--role=hub").env("SSL_CERT_FILE", &server.authority_file))?;
    let kubeconfig = cluster.sandbox.folder().join("hub.kubeconfig");
    hub.ballast(&format!("cluster add edge --kubeconfig-out {}", kubeconfig.display()))?;
    cluster.start_agent(|agent| _ = agent.args(["--role=downstream", "--hub-kubeconfig=hub.kubeconfig"]))?;

    let repo = hub.git.create("app")?;
    let chart = json!({"name": "web", "repo": format!("{}files", server.url), "version": "1.0.0", "releaseName": "a"});
    repo.write("web/kustomization.yaml", json!({"helmCharts": [chart]}).to_string())?.push()?;
    let spec = json!({"repo": repo.url, "targets": [{"clusterName": "edge"}]});
    let metadata = json!({"name": "app", "namespace": "fleet-default"});
    let git_repo =
        json!({"apiVersion": "fleet.cattle.io/v1alpha1", "kind": "GitRepo", "metadata": metadata, "spec": spec});
    hub.apply(&git_repo.to_string())?;
    cluster.await_field("configmap/a-web", "/data/value", "1.0.0")
}
