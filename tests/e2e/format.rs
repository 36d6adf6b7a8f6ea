//! Fleet's repository format, through `ballast render` where no cluster is needed.

use std::path::Path;

use ballast_harness::{Sandbox, Tools};

use crate::fixtures::*;

struct Folder(Sandbox);

impl Folder {
    fn of<C: AsRef<[u8]>>(files: &[(&str, C)]) -> Result<Self> {
        let sandbox = Sandbox::new()?;
        Tools::get()?.link_into(&sandbox.folder().join("bin"))?;
        files.iter().try_for_each(|(name, content)| sandbox.write(&format!("repo/{name}"), content).map(drop))?;
        Ok(Self(sandbox))
    }

    /// The objects, or the command's failure; and what it said besides.
    fn run(&self, program: &Path, line: &str) -> (Option<Vec<Value>>, String) {
        let mut command = self.0.command(program);
        let output = command.args(line.split_whitespace()).env("PATH", self.0.folder().join("bin")).output().unwrap();
        let objects = bundle_model::yaml::documents(&output.stdout).unwrap().into_iter().map(|document| document.value);
        (output.status.success().then(|| objects.collect()), String::from_utf8(output.stderr).unwrap())
    }

    fn render(&self, line: &str) -> Vec<Value> {
        let (objects, said) = self.run(Path::new(BINARY), &format!("render --root repo {line}"));
        objects.unwrap_or_else(|| unreachable!("{said}"))
    }
}

#[test]
fn values_take_fleets_precedence_and_are_expanded_for_the_cluster() -> Result<()> {
    let options = r#"
helm:
  values: {a: values, b: values, c: values, d: values, e: {from: values, kept: 1}, label: global.fleet.clusterLabels.env}
  valuesFiles: [../shared/first.yaml]
  templateValues:
    e: '${ dict "from" .ClusterName | toJson }'
targetCustomizations:
  - clusterSelector: {matchLabels: {env: prod}}
    helm:
      values: {c: target, d: target}
      valuesFiles: [prod.yaml]
"#;
    let folder = Folder::of(&[
        ("app/fleet.yaml", options),
        ("app/Chart.yaml", CHART),
        ("app/values.yaml", "{own: chart, a: chart}"),
        ("app/prod.yaml", "d: target-file-${ .ClusterLabels.env | upper }"),
        ("shared/first.yaml", "{b: file, c: file}"),
        (
            "app/templates/w.yaml",
            "{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}, spec: {{ toJson .Values }} }",
        ),
    ])?;
    let expected = json!({
        "own": "chart", "a": "values", "b": "file", "c": "target", "d": "target-file-PROD", "e": {"from": "edge"}, "label": "prod",
    });
    assert_eq!(folder.render("repo/app --cluster-name edge --cluster-label env=prod")[0]["spec"], expected);
    assert_eq!(folder.render("repo/app")[0]["spec"]["c"], "file");
    Ok(())
}

#[test]
fn a_strategic_patch_gives_what_kubectl_gives() -> Result<()> {
    let base = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, finalizers: [a/a, a/b]}
spec:
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1}}
  template:
    spec:
      tolerations: [{key: a}]
      containers:
        - {name: one, image: a, args: [x], ports: [{containerPort: 80}], env: [{name: A, value: a}, {name: B, value: b}, {name: C, value: c}]}
        - {name: two, image: b}
";
    let pod = |spec: &str| format!("spec: {{template: {{spec: {spec}}}}}");
    for patch in [
        pod("{containers: [{name: two, image: new}, {name: added, image: c}], tolerations: [{key: b}]}"),
        pod(
            "{containers: [{name: one, args: [z], ports: [{containerPort: 81}], env: [{name: D, value: d}, {name: B, value: null}]}]}",
        ),
        pod("{containers: [{name: one, env: [{name: C, value: z}, {name: A, value: z}]}]}"),
        pod("{containers: [{name: one, $patch: delete}]}"),
        pod("{containers: [{name: only, image: a}, {$patch: replace}]}"),
        "{spec: {strategy: {$retainKeys: [type], type: Recreate}}, metadata: {finalizers: [a/c]}}".into(),
        "{spec: {strategy: {$patch: replace, type: Recreate}}, metadata: {$deleteFromPrimitiveList/finalizers: [a/a]}}"
            .into(),
    ] {
        // kubectl takes a file that starts with a brace for JSON.
        let patch = format!("---\n{patch}");
        let folder = Folder::of(&[
            ("fleet.yaml", "yaml: {overlays: [x]}"),
            ("web.yaml", base),
            ("overlays/x/web_patch.yaml", &patch),
        ])?;
        let line = "patch --local -o json -f repo/web.yaml --patch-file repo/overlays/x/web_patch.yaml";
        let (theirs, ours) = (folder.run(Tools::get()?.path("kubectl")?, line), folder.render("repo"));
        let theirs = theirs.0.ok_or(theirs.1).unwrap();
        for pointer in ["/spec", "/metadata/finalizers"] {
            assert_eq!(ours[0].pointer(pointer), theirs[0].pointer(pointer), "{patch}");
        }
    }
    Ok(())
}

/// Every style, and so every reader: ours, Helm's and kustomize's.
fn every_style() -> Vec<(&'static str, String)> {
    let block = |name: &str| {
        format!("{}  text: |\n    é\n    line\n---\n{}", config_map(name, "1"), config_map(&format!("{name}-2"), "1"))
    };
    vec![
        ("raw/fleet.yaml", "yaml:\n  overlays: [x]\nhelm:\n  valuesFiles: [v.yaml]\n".into()),
        ("raw/v.yaml", "word: ${ .ClusterName }\n".into()),
        ("raw/.fleetignore", "ignored.yaml\n".into()),
        ("raw/ignored.yaml", config_map("ignored", "1")),
        ("raw/cm.yaml", block("raw")),
        ("raw/overlays/x/cm_patch.yaml", "data:\n  value: patched\n".into()),
        ("raw/templates/cm.yaml", block("{{ .Values.word }}")),
        ("both/fleet.yaml", "helm:\n  chart: chart\n".into()),
        ("both/chart/Chart.yaml", "apiVersion: v2\nname: chart\nversion: 1.0.0\n".into()),
        ("both/chart/values.yaml", "word: chart\n".into()),
        ("both/chart/templates/_name.tpl", "{{- define \"name\" -}}\n{{ .Values.word }}\n{{- end -}}\n".into()),
        ("both/chart/templates/cm.yaml", block("{{ include \"name\" . }}")),
        ("both/kustomization.yaml", "namePrefix: k-\nresources:\n  - ../base\n".into()),
        ("base/kustomization.yaml", "resources:\n  - cm.yaml\n".into()),
        ("base/cm.yaml", block("base")),
    ]
}

#[test]
fn files_give_the_same_objects_however_they_were_saved_or_named() -> Result<()> {
    let render = |files: &[(&str, Vec<u8>)]| {
        Folder::of(files).map(|folder| [folder.render("repo/raw"), folder.render("repo/both")].concat())
    };
    let saved = |save: &dyn Fn(&str) -> Vec<u8>| {
        every_style().iter().map(|(name, text)| (*name, save(text))).collect::<Vec<_>>()
    };
    let clean = render(&saved(&|text| text.into()))?;
    let names: Vec<&str> = clean.iter().map(|object| object.text("/metadata/name")).collect();
    assert_eq!(names, ["local", "local-2", "raw", "raw-2", "k-base", "k-base-2", "k-chart", "k-chart-2"]);
    assert_eq!(clean[2]["data"], json!({"value": "patched", "text": "é\nline\n"}));

    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(render(&saved(&|text| text.replace('\n', "\r\n").into()))?, clean, "CRLF");
    assert_eq!(render(&saved(&|text| windows(text).into()))?, clean, "BOM");
    assert_eq!(
        render(&saved(&|text| windows(text).encode_utf16().flat_map(u16::to_le_bytes).collect()))?,
        clean,
        "UTF-16 LE"
    );
    assert_eq!(
        render(&saved(&|text| windows(text).encode_utf16().flat_map(u16::to_be_bytes).collect()))?,
        clean,
        "UTF-16 BE"
    );

    let mut odd = saved(&|text| text.into());
    for (name, _) in &mut odd {
        *name = match *name {
            "raw/cm.yaml" => "raw/-ü [1] #$(x).YML",
            "raw/overlays/x/cm_patch.yaml" => "raw/overlays/x/-ü [1] #$(x)_patch.YML",
            "raw/templates/cm.yaml" => "raw/templates/a b/'c'.yaml",
            "both/chart/templates/cm.yaml" => "both/chart/templates/--ü: #1.yaml",
            same => same,
        };
    }
    assert_eq!(render(&odd)?, clean);
    Ok(())
}

#[test]
fn render_warns_of_what_it_cannot_know_and_one_bad_bundle_hides_no_other() -> Result<()> {
    let folder = Folder::of(&[
        ("a/fleet.yaml", "owner: x\nhelm: {valuesFrom: [{secretKeyRef: {name: s}}]}"),
        ("a/templates/cm.yaml", &config_map("a", r#"{{ len (lookup "v1" "Secret" "" "") }}"#)),
        ("b/fleet.yaml", "helm:\n  values:\n    list: [{zone: '${ .ClusterLabels.zone }'}]"),
    ])?;
    let (objects, said) = folder.run(Path::new(BINARY), "render repo");
    assert_eq!(objects, None);
    for expected in [
        "warning: repo-a: a/fleet.yaml:1: owner is not a known key",
        "warning: repo-a: helm.valuesFrom: Secret default/s is left out",
        "warning: repo-a: templates/cm.yaml: lookup finds nothing",
        "error: repo-b: fleet.yaml: helm.values.list[0].zone: there is no key \"zone\"",
    ] {
        assert!(said.contains(expected), "{said}");
    }
    assert_eq!(folder.render("repo --cluster-label zone=a").len(), 1);
    Ok(())
}

#[test]
fn case_25_a_base_elsewhere_is_used_and_a_change_to_it_redeploys_only_its_users() -> Result<()> {
    let world = world()?;
    let repo = world.git.create("app")?;
    repo.write("base/kustomization.yaml", "resources: [cm.yaml]\nconfigMapGenerator: [{name: env, envs: [.env]}]")?;
    repo.write("base/cm.yaml", config_map("cm", "1"))?.write("base/.env", "K=v")?.write("base/README.md", "one")?;
    repo.write("apps/a/kustomization.yaml", "{namePrefix: a-, resources: [../../base]}")?;
    let commit = repo.write("apps/b/cm.yaml", config_map("b", "1"))?.push()?;
    world.add_repo("app", &repo.url, json!({"paths": ["apps/*"]}))?;
    world.await_ready("app", &commit)?;
    let built = world.run("kustomize", &format!("build {}", repo.work.join("apps/a").display()))?;
    for document in bundle_model::yaml::documents(built.as_bytes())? {
        assert_eq!(
            world.object(&format!("configmap/{}", document.value.text("/metadata/name")))["data"],
            document.value["data"]
        );
    }

    world.await_ready("app", &repo.write("base/README.md", "two")?.push()?)?;
    world.await_ready("app", &repo.write("base/cm.yaml", config_map("cm", "2"))?.push()?)?;
    assert_eq!(world.object("configmap/a-cm").text("/data/value"), "2");
    assert_eq!(
        [release(&world, "app-apps-a"), release(&world, "app-apps-b")],
        ["default/app-apps-a:2", "default/app-apps-b:1"]
    );

    repo.remove("base")?.push()?;
    await_error(&world, "app-apps-a", "it lists \"../../base\", which does not exist")?;
    assert!(world.exists("configmap/a-cm"));
    Ok(())
}

#[test]
fn case_22_a_change_to_a_source_of_values_or_to_the_cluster_redeploys_exactly_once() -> Result<()> {
    let mut world = world()?;
    let options = "
downstreamResources: [{kind: Secret, name: pull}]
helm:
  values: {a: git, b: git, c: git, tier: '${ get .ClusterValues \"tier\" }'}
  valuesFrom: [{secretKeyRef: {name: values}, configMapKeyRef: {name: values, key: other}}]";
    let template = config_map("cm", "{{ .Values.a }} {{ .Values.b }} {{ .Values.c }} {{ .Values.tier }}");
    let check = r#"{{ if eq .Values.c "hunter2" }}{{ fail (print "weak: " .Values.c) }}{{ end }}"#;
    let set = |world: &World, object: &str, entry: &str| world.apply(&format!("{{apiVersion: v1, {object}, {entry}}}"));
    let secret = "kind: Secret, metadata: {name: values}";
    set(&world, "kind: ConfigMap, metadata: {name: values}", "data: {other: '{b: map, c: map}'}")?;
    set(&world, "kind: Secret, metadata: {name: pull, namespace: fleet-local}", "stringData: {token: one}")?;
    let (_, commit) =
        publish(&world, "app", &[("fleet.yaml", options), ("templates/cm.yaml", &format!("{check}\n{template}"))])?;
    await_error(&world, "app", "helm.valuesFrom: Secret default/values does not exist")?;
    set(&world, secret, "stringData: {values.yaml: 'c: secret'}")?;
    world.await_ready("app", &commit)?;
    assert_eq!(world.object("configmap/cm").text("/data/value"), "git map secret ");

    let audit = world.audit()?;
    set(&world, secret, "stringData: {values.yaml: 'c: edited'}")?;
    world.await_field("configmap/cm", "/data/value", "git map edited ")?;
    set(&world, secret, "stringData: {values.yaml: 'c: edited # the same', unrelated: x}")?;
    world.start_agent(|_| {})?;
    let writes = audit.until_at_rest()?.into_iter().filter(|request| request.is_write() && request.is_on("configmaps"));
    assert_eq!((writes.count(), release(&world, "app").as_str()), (1, "default/app:2"));

    world.patch(
        "clusters.fleet.cattle.io local -n fleet-local",
        &json!({"spec": {"templateValues": {"tier": "gold"}}}),
    )?;
    world.await_field("configmap/cm", "/data/value", "git map edited gold")?;
    set(&world, "kind: Secret, metadata: {name: pull, namespace: fleet-local}", "stringData: {token: two}")?;
    world.await_field("secret/pull", "/data/token", "dHdv")?;

    world.patch("configmap cm", &json!({"data": {"value": "drifted"}}))?;
    assert_eq!(world.await_state("app", Modified)?.modified_status[0].patch, r#"{"data":{"value":"***"}}"#);
    set(&world, secret, "stringData: {values.yaml: 'c: hunter2'}")?;
    await_error(&world, "app", "helm failed in templates/cm.yaml:1")?;
    assert!(!world.sandbox.log("agent").contains("hunter2"));
    Ok(())
}
