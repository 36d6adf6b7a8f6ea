//! Raw manifests, kustomize and Helm.

use crate::fixtures::*;

#[test]
fn raw_files_are_read_as_kubectl_reads_them_and_placed_in_their_namespace() -> Result<()> {
    let utf16: Vec<u8> =
        format!("\u{feff}{}", config_map("wide", "é")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "listed", "namespace": "default"}, "data": {"odd": "a\u{7f}\u{85}\u{2028}😀"}},
        {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "odd: name?#", "namespace": "x"}},
    ]});
    let world = world()?;
    let repo = world.git.create("app")?;
    repo.write("a/fleet.yaml", "defaultNamespace: fallback\r\n")?
        .write("a/wide.yml", utf16)?
        .write("a/list.json", list.to_string())?;
    repo.write("b/fleet.yaml", "namespace: forced\nnamespaceLabels: {team: blue}")?;
    repo.write("b/cm.yaml", config_map("moved", "1").replace("  name:", "  namespace: default\n  name:"))?;
    let commit = repo.push()?;
    world.add_repo("app", &repo.url, json!({}))?;
    world.await_ready("app", &commit)?;

    assert_eq!(world.object("configmap/fallback/wide").text("/data/value"), "é");
    assert_eq!(world.object("configmap/listed").text("/data/odd"), "a\u{7f}\u{85}\u{2028}😀");
    assert!(world.exists("clusterrole/odd:%20name%3F%23"));
    assert!(world.exists("configmap/forced/moved") && !world.exists("configmap/moved"));
    assert_eq!(world.object("namespace/forced").label("team"), Some("blue"));
    Ok(())
}

#[test]
fn kustomize_builds_the_named_folder() -> Result<()> {
    let (world, _) = deployed(&[
        ("fleet.yaml", "kustomize: {dir: ./overlays/prod/}"),
        ("base/kustomization.yaml", "resources: [cm.yaml]"),
        ("base/cm.yaml", &config_map("cm", "1")),
        ("overlays/prod/kustomization.yaml", "resources: [../../base]\nnamePrefix: prod-"),
    ])?;
    assert!(world.exists("configmap/prod-cm") && !world.exists("configmap/cm"));
    Ok(())
}

#[test]
fn helm_reads_objects_only_for_a_lookup_however_the_chart_spells_that() -> Result<()> {
    let world = world()?;
    let audit = world.audit()?;
    let (repo, commit) =
        publish(&world, "app", &[("Chart.yaml", CHART), ("templates/cm.yaml", &config_map("cm", "1"))])?;
    world.await_ready("app", &commit)?;
    let of_object =
        audit.matching(|request| request.is_on_deployed("configmaps") && request.object_ref.name == "cm")?;
    // The read is the agent's own, for whether Helm or Fleet installed the release before.
    assert_eq!(of_object.iter().map(|request| &request.verb).collect::<Vec<_>>(), ["get", "patch"]);

    let hidden =
        r"{{ tpl (printf `{%s (look%s %q %q %q %q).metadata.name %s}` `{` `up` `v1` `Namespace` `` `default` `}`) . }}";
    world.await_ready("app", &repo.write("templates/cm.yaml", config_map("cm", hidden))?.push()?)?;
    world.await_field("configmap/cm", "/data/value", "default")
}

#[test]
fn a_chart_sees_its_values_and_the_real_cluster() -> Result<()> {
    let template = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: "{{ .Release.Name }}"}
data:
  values: "{{ .Values.given }} {{ .Values.defaulted }}"
  version: "{{ .Capabilities.KubeVersion.Minor }}"
  removedApi: "{{ .Capabilities.APIVersions.Has "policy/v1beta1" }}"
  ownApi: "{{ .Capabilities.APIVersions.Has "example.com/v1/Widget" }}"
  lookup: "{{ (lookup "v1" "Namespace" "" "kube-system").metadata.name }}"
  upgrade: "{{ .Release.IsUpgrade }}"
  last: |
    line
"#;
    let test_hook = config_map("test", "1").replace("  name:", "  annotations: {helm.sh/hook: test}\n  name:");
    let (world, repo) = deployed(&[
        ("fleet.yaml", "namespace: shop\nhelm: {chart: chart, releaseName: named, values: {given: mine}}"),
        ("chart/Chart.yaml", CHART),
        ("chart/values.yaml", "{given: theirs, defaulted: theirs}"),
        ("chart/crds/widget.yaml", WIDGET_CRD),
        ("chart/templates/cm.yaml", template),
        ("chart/templates/widget.yaml", WIDGET),
        ("chart/templates/test.yaml", &test_hook),
        ("outside.yaml", &config_map("outside", "1")),
    ])?;
    let expected = json!({
        "values": "mine theirs", "version": "34", "removedApi": "false", "ownApi": "true", "lookup": "kube-system",
        "upgrade": "false", "last": "line\n",
    });
    assert_eq!(world.object("configmap/shop/named")["data"], expected);
    assert!(
        world.exists("widget/shop/one")
            && !world.exists("configmap/shop/test")
            && !world.exists("configmap/shop/outside")
    );

    world.await_ready("app", &repo.write("chart/values.yaml", "defaulted: new")?.push()?)?;
    assert_eq!(world.object("configmap/shop/named").text("/data/upgrade"), "true");

    // A second chart that ships the same definition shares it.
    let (_, commit) =
        publish(&world, "other", &[("Chart.yaml", CHART), ("crds/w.yaml", WIDGET_CRD), ("templates/w.yaml", WIDGET)])?;
    world.await_ready("other", &commit)?;
    assert_eq!(world.object("crd/widgets.example.com").label("ballast.dev/bundle"), Some("app"));
    Ok(())
}

#[test]
fn a_random_password_is_rendered_once_and_restored_without_helm_or_git() -> Result<()> {
    let secret =
        "{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: '{{ randAlphaNum 20 }}'}}";
    let (mut world, repo) =
        deployed(&[("fleet.yaml", CORRECTING), ("Chart.yaml", CHART), ("templates/secret.yaml", secret)])?;
    let password = world.object("secret/db")["data"].clone();

    std::fs::remove_dir_all(&repo.remote)?;
    world.start_agent(|agent| _ = agent.env("PATH", ""))?;
    world.kubectl("delete secret db --wait=false")?;
    world.await_field("secret/db", "/data", password)
}

#[test]
fn case_20_a_definition_and_its_instance_become_ready_in_one_go() -> Result<()> {
    let world = world()?;
    let audit = world.audit()?;
    let with_nulls = WIDGET.replace("colour: red", "colour: null, values: {unset: null}");
    let (_, commit) = publish(&world, "app", &[("a-widget.yaml", &with_nulls), ("z-crd.yaml", WIDGET_CRD)])?;
    world.await_ready("app", &commit)?;
    assert_eq!(world.object("widget/one")["spec"], json!({"size": 3, "values": {"unset": null}}));

    let gadgets = |text: &str| text.replace("idget", "adget");
    let chart =
        [("Chart.yaml", CHART), ("templates/a.yaml", &gadgets(WIDGET)), ("templates/z.yaml", &gadgets(WIDGET_CRD))];
    let (_, commit) = publish(&world, "chart", &chart)?;
    assert_eq!(world.await_ready("chart", &commit)?.resource_counts.ready, 2);

    assert!(!world.agent.as_ref().unwrap().log().contains("ErrApplied"));
    assert_eq!(audit.matching(|request| request.is_write() && request.is_on("customresourcedefinitions"))?.len(), 2);
    Ok(())
}

#[test]
fn a_bundle_whose_kind_another_bundle_brings_follows_it() -> Result<()> {
    let world = world()?;
    let (_, commit) = publish(&world, "user", &[("widget.yaml", WIDGET)])?;
    await_error(&world, "user", "(widget.yaml:1): the cluster does not serve the kind Widget in example.com/v1")?;
    publish(&world, "provider", &[("crd.yaml", WIDGET_CRD)])?;
    world.await_ready("user", &commit).map(drop)
}

#[test]
fn what_has_no_effect_is_named() -> Result<()> {
    let hook = config_map("migrate", "1").replace("  name:", "  annotations: {helm.sh/hook: crd-install}\n  name:");
    let (world, _) = deployed(&[
        ("fleet.yaml", "helm: {maxHistory: 5}\nowner: me\nimageScans: []"),
        ("cm.yaml", &config_map("cm", "1")),
        ("hook.yaml", &hook),
    ])?;
    let names = ["fleet.yaml:2: owner", "imageScans", "helm.maxHistory", "ConfigMap migrate"];
    let status = world.await_repo("app", |status| {
        names.iter().all(|name| false_message(ConditionType::Supported, &status.conditions).contains(name))
    });
    status.map(drop)
}

#[test]
fn a_chart_with_argos_kinds_sees_the_true_capabilities_and_can_look_up() -> Result<()> {
    let world = world()?;
    world.kubectl("create configmap found --from-literal=value=here")?;
    let has = ["networking.k8s.io/v1/NetworkPolicy", "policy/v1beta1"]
        .map(|api| format!("{{{{ .Capabilities.APIVersions.Has `{api}` }}}}"));
    let seen = format!("{} {} {{{{ (lookup `v1` `ConfigMap` `default` `found`).data }}}}", has[0], has[1]);
    let mut rollout: Value = serde_json::from_str(&deployment("web", "web:1", &json!({"strategy": {"canary": {}}})))?;
    (rollout["apiVersion"], rollout["kind"]) = ("argoproj.io/v1alpha1".into(), "Rollout".into());
    let files = [
        ("Chart.yaml", CHART),
        ("templates/web.yaml", &rollout.to_string()),
        ("templates/cm.yaml", &config_map("seen", &seen)),
    ];
    let (_, commit) = publish(&world, "app", &files)?;
    world.await_ready("app", &commit)?;
    assert_eq!(world.object("configmap/seen").text("/data/value"), "true false map[value:here]");
    world.cli("render work/app")?.expect(0, &["true false", "kind: Rollout"]).map(drop)
}

#[test]
fn the_commands_render_a_chart_from_a_repository() -> Result<()> {
    let (world, repo) = deployed(&[("cm.yaml", &config_map("cm", "1"))])?;
    let server = ballast_harness::WebServer::start(&world)?;
    world.publish_chart("web", "1.2.3")?;
    repo.remove("cm.yaml")?.write("fleet.yaml", format!("helm: {{repo: '{}files', chart: web}}", server.url))?;
    for (command, code, text) in
        [("render", 0, "1.2.3"), ("validate", 0, ""), ("diff", 1, "+ create ConfigMap default/app-web")]
    {
        let mut command = world.cli_command(&format!("{command} work/app"));
        ballast_harness::Run::of(command.env("SSL_CERT_FILE", &server.authority_file))?.expect(code, &[text])?;
    }
    Ok(())
}

#[test]
fn ciphertext_is_never_applied_and_data_files_keep_their_bytes() -> Result<()> {
    const VALUE: &str = "ENC[AES256_GCM,data:c2VjcmV0,iv:aXZpdml2aXY=,tag:dGFndGFn,type:str]";
    let metadata = format!("sops: {{mac: '{}', version: 3.9.0}}", VALUE.replace("c2VjcmV0", "bWFjbWFj"));
    let secret =
        |kind: &str| format!("{{apiVersion: {kind}, metadata: {{name: s}}, stringData: {{a: '{VALUE}'}}, {metadata}}}");
    let template = config_map("cm", "{{ .Values.password | sha256sum }}");
    let files = [
        ("raw/fleet.yaml", ""),
        ("raw/db.sops.yaml", &*secret("v1, kind: Secret")),
        ("dotenv/fleet.yaml", ""),
        ("dotenv/kustomization.yaml", "secretGenerator: [{name: db, envs: [db.env]}]"),
        ("dotenv/db.env", &format!("PASSWORD={VALUE}\n")),
        ("own/fleet.yaml", ""),
        ("own/Chart.yaml", CHART),
        ("own/values.yaml", &format!("password: {VALUE}\n{metadata}")),
        ("own/templates/cm.yaml", &template),
        ("values/fleet.yaml", "helm: {valuesFiles: [secrets.yaml]}"),
        ("values/Chart.yaml", CHART),
        ("values/secrets.yaml", &format!("password: {VALUE}\n{metadata}")),
        ("values/templates/cm.yaml", &template),
        ("operator/fleet.yaml", ""),
        ("operator/s.yaml", &secret("example.com/v1, kind: SopsSecret")),
    ];
    let world = world()?;
    let (repo, _) = publish(&world, "app", &files)?;
    for (bundle, file) in
        [("raw", "db.sops.yaml"), ("dotenv", "db.env"), ("own", "values.yaml"), ("values", "values/secrets.yaml")]
    {
        let error = await_error(&world, &format!("app-{bundle}"), "encrypted with SOPS")?;
        assert!(error.starts_with(file), "{error}");
    }
    assert_eq!(world.kubectl("get secrets,configmaps -o name")?, "");
    world.cli("render work/app/operator")?.expect(0, &[VALUE])?;

    let utf16 = |text: &str| {
        "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect::<Vec<u8>>()
    };
    repo.write(
        "bytes/kustomization.yaml",
        utf16("{resources: [cm.yaml], secretGenerator: [{name: k, files: [a.json]}]}"),
    )?;
    repo.write("bytes/cm.yaml", utf16(&config_map("parsed", "1")))?.write("bytes/a.json", utf16("{}"))?;
    world.cli("render work/app/bytes")?.expect(0, &["name: parsed", "a.json: //57AH0A"])?;
    repo.write("files/Chart.yaml", CHART)?.write("files/a.json", utf16("{}"))?;
    repo.write("files/templates/cm.yaml", utf16(&config_map("cm", "{{ .Files.Get `a.json` | b64enc }}")))?;
    world.cli("render work/app/files")?.expect(0, &["//57AH0A"]).map(drop)
}
