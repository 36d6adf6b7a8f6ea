//! What a chart makes of a secret reaches no status, Event or log.

use std::fmt::Write;

use proptest::{
    prelude::*,
    strategy::ValueTree,
    test_runner::{Config, RngSeed, TestRunner},
};

use crate::fixtures::*;

const SECRET: &str = "*Tr0ub4dor&3 <horse> Battery/Staple=";
/// Each maps text to text, and keeps enough of it to recognise.
const FUNCTIONS: [&str; 14] = [
    "b64enc",
    "b32enc",
    "upper",
    "lower",
    "swapcase",
    "urlquery",
    "html",
    "toJson",
    "sha256sum",
    "nospace",
    "trunc 24",
    "printf \"bob:%s\"",
    "printf \"%x\"",
    "replace \"r\" \"-\"",
];
const SOURCES: [&str; 2] = [".Values.password", r#"(lookup "v1" "Secret" "default" "db").data.password | b64dec"#];

/// The ways in which a value comes back: each is a template with `VALUE` in it.
fn sinks() -> Vec<String> {
    let value = "{{ VALUE | toJson }}";
    let object = |kind: &str, rest: &str| format!("apiVersion: v1\nkind: {kind}\nmetadata:\n  name: NAME\n{rest}");
    vec![
        "{{ VALUE | fail }}".into(),
        object("ConfigMap", "data:\n  a: *{{ VALUE }}"),
        object("ConfigMap", "  labels:\n    a: {{ VALUE | printf \"%s!\" | toJson }}"),
        object("ConfigMap", "  namespace: {{ VALUE | printf \"%s!\" | toJson }}"),
        object("ConfigMap", "")
            .replace("NAME", "{{ VALUE | replace `/` `` | replace `%` `` | printf `BAD_%s` | toJson }}"),
        object("Service", &format!("spec:\n  ports: [{{port: {value}}}]")),
        object("Service", &format!("spec:\n  ports: [{{port: 80, protocol: {value}}}]")),
        object("ConfigMap", &format!("  annotations: {{helm.sh/hook: pre-install, refuse: {value}}}")),
        format!("apiVersion: example.com/v1\nkind: Widget\nmetadata:\n  name: NAME\nspec:\n  colour: {value}"),
        web("web:1")
            .replace("web\"", "NAME\"")
            .replace(r#""image":"#, &format!(r#""env":[{{"name":"A","value": {value} }}],"image":"#)),
    ]
}

const QUOTING_POLICY: &str = "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: quoting}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: ['*'], resources: [configmaps]}]}
  validations:
    - expression: '!object.metadata.?annotations.refuse.hasValue()'
      messageExpression: '\"refused \" + object.metadata.annotations.refuse'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: quoting}
spec: {policyName: quoting, validationActions: [Deny]}
";

/// One expression for each sink and source.
fn expressions(count: usize) -> Vec<String> {
    let mut runner = TestRunner::new(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() });
    let pipelines = prop::collection::vec(prop::sample::select(&FUNCTIONS[..]), 1..4);
    let pipeline = |index: usize| {
        [vec![SOURCES[index % 2]], pipelines.new_tree(&mut runner).unwrap().current()].concat().join(" | ")
    };
    (0..count).map(pipeline).collect()
}

#[test]
fn a_secret_passed_through_any_template_functions_shows_nowhere() -> Result<()> {
    let mut world = world()?;
    world.start_agent(|agent| _ = agent.arg("--log-level=trace"))?;
    let entries = json!({"password": SECRET, "values.yaml": json!({"password": SECRET}).to_string()});
    world.apply(
        &json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": entries}).to_string(),
    )?;
    world.apply(&documents(&[WIDGET_CRD, QUOTING_POLICY]))?;
    wait_for("the policy", || {
        let refused = config_map("probe", "1").replace("  name:", "  annotations: {refuse: x}\n  name:");
        world.kubectl_with("create --dry-run=server", &refused).err().ok_or(anyhow::anyhow!("allowed"))
    })?;

    let (repo, sinks) = (world.git.create("app")?, sinks());
    let expressions = expressions(2 * sinks.len());
    let values_from = "helm: {valuesFrom: [{secretKeyRef: {name: db}}]}";
    let mut oracle = "apiVersion: v1\nkind: Secret\nmetadata: {name: oracle}\nstringData:\n".to_owned();
    for (index, expression) in expressions.iter().enumerate() {
        let template = sinks[index / 2].replace("NAME", &format!("b{index}")).replace("VALUE", expression);
        repo.write(&format!("b{index}/fleet.yaml"), if index % 2 == 0 { values_from } else { "" })?;
        repo.write(&format!("b{index}/Chart.yaml"), CHART)?.write(&format!("b{index}/templates/it.yaml"), template)?;
        writeln!(oracle, "  b{index}: {{{{ {expression} | toJson }}}}")?;
    }
    // Helm itself says what each expression gives.
    repo.write("oracle/fleet.yaml", values_from)?
        .write("oracle/Chart.yaml", CHART)?
        .write("oracle/templates/s.yaml", oracle)?;
    repo.push()?;
    world.add_repo("app", &repo.url, json!({}))?;

    let (widgets, workloads) = (expressions.len() - 4, expressions.len() - 2);
    for index in 0..expressions.len() {
        world.await_state(&format!("app-b{index}"), if index < widgets { ErrApplied } else { Ready })?;
    }
    for index in widgets..workloads {
        let quote = world.object(&format!("widget/b{index}"))["spec"]["colour"].clone();
        let conditions = json!([{"type": "Ready", "status": "False", "reason": "Error", "message": quote}]);
        world
            .patch(&format!("widget b{index} --subresource=status"), &json!({"status": {"conditions": conditions}}))?;
        world.await_state(&format!("app-b{index}"), NotReady)?;
    }
    for index in workloads..expressions.len() {
        world.kubectl(&format!("set image deployment/b{index} main=web:edited"))?;
        world.await_state(&format!("app-b{index}"), Modified)?;
    }
    world.await_repo("app", |status| status.summary.modified == 2 && status.summary.not_ready == 2)?;

    repo.write("b18/templates/new.yaml", config_map("new", "{{ .Values.password | b64enc }}"))?;
    let shown = [
        world.kubectl("get gitrepos,bundles,bundledeployments,clusters.fleet.cattle.io,events -A -o json")?,
        world.sandbox.log("agent"),
        format!("{:?}", [world.cli("status app")?, world.cli("drift app")?, world.cli("diff work/app")?]),
    ];
    // However a text is escaped or broken into lines, its letters and digits stay in order.
    let letters = |text: &str| text.chars().filter(char::is_ascii_alphanumeric).collect::<String>();
    let all = letters(&shown.concat());
    let oracle: k8s_openapi::api::core::v1::Secret = world.get(&path("secret/oracle"))?;
    let values = oracle.data.unwrap_or_default();
    assert_eq!(values.len(), expressions.len());
    for (bundle, value) in &values {
        let value = letters(std::str::from_utf8(&value.0)?);
        let leaked = (0..=value.len() - 8).map(|start| &value[start..start + 8]).find(|part| all.contains(part));
        assert_eq!(leaked, None, "of {value}, in {bundle}");
    }

    let value_of = |bundle: &str| String::from_utf8_lossy(&values[bundle].0).into_owned();
    await_error(
        &world,
        "app-b0",
        "helm failed in templates/it.yaml:1 (the full text may quote a Secret; `ballast status app-b0 --reveal`",
    )?;
    await_error(&world, "app-b5", "metadata.labels is not valid")?;
    world.cli("status app-b0 --reveal")?.expect(0, &[&value_of("b0")])?;
    world.cli("drift app-b18")?.expect(1, &["containers[name=main].image", "***"])?;
    world.cli("drift app-b18 --reveal")?.expect(1, &["web:edited"])?;
    Ok(())
}

#[test]
fn a_password_that_a_chart_makes_up_until_it_can_look_it_up_is_masked_too() -> Result<()> {
    let password = r#"{{ $password := (lookup "v1" "Secret" "default" "db").data | default (dict "a" (randAlphaNum 12 | b64enc)) }}"#;
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: db}, data: {a: '{{ $password.a }}'}}";
    let template = documents(&[password, secret, &config_map("url", "db://{{ $password.a }}@host")]);
    let (world, _) = deployed(&[("Chart.yaml", CHART), ("templates/all.yaml", &template)])?;
    world.patch("configmap url", &json!({"data": {"value": "edited"}}))?;
    assert_eq!(world.await_state("app", Modified)?.modified_status[0].patch, r#"{"data":{"value":"***"}}"#);
    Ok(())
}

#[test]
fn a_key_that_is_made_of_a_secret_is_masked_and_one_from_git_is_not() -> Result<()> {
    let world = world()?;
    world.kubectl("create secret generic db --from-literal=token=hunter2token")?;
    let token = r#"{{ (lookup "v1" "Secret" "default" "db").data.token | b64dec }}"#;
    let tokens =
        format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: tokens}}\ndata:\n  plain: a\n  {token}: a");
    let workload =
        web("web:1").replace(r#""image":"#, &format!(r#""env":[{{"name":"{token}","value":"a"}}],"image":"#));
    let (repo, commit) =
        publish(&world, "app", &[("Chart.yaml", CHART), ("templates/all.yaml", &documents(&[&tokens, &workload]))])?;
    world.await_ready("app", &commit)?;
    world.patch("configmap tokens", &json!({"data": {"plain": "b", "hunter2token": "b"}}))?;
    world.kubectl("set env deployment/web hunter2token=b")?;
    world.await_repo("app", |status| status.resource_counts.modified == 2)?;

    repo.write("templates/all.yaml", tokens.replace(token, "other"))?;
    let shown = [
        world.kubectl("get gitrepos,bundles,bundledeployments,clusters.fleet.cattle.io,events -A -o json")?,
        world.sandbox.log("agent"),
        format!("{:?}", world.cli("drift app")?.expect(1, &["data.plain"])?),
        format!("{:?}", world.cli("drift app -o json")?),
        format!("{:?}", world.cli("diff work/app")?.expect(1, &["data.other"])?),
    ];
    assert_eq!(shown.iter().find(|text| text.contains("hunter2")), None);
    world.cli("drift app --reveal")?.expect(1, &["data.hunter2token"]).map(drop)
}

#[test]
fn a_name_that_is_made_of_a_secret_is_masked_from_its_creation_to_its_deletion() -> Result<()> {
    let mut world = world()?;
    world.kubectl("create secret generic db --from-literal=token=Hunter2Token")?;
    let name = "web-{{ (lookup `v1` `Secret` `default` `db`).data.token | b64dec | lower }}";
    let rollout = deployment(name, "web:1", &json!({"strategy": {"canary": {}}}))
        .replace("apps/v1", "ballast.dev/v1alpha1")
        .replace("Deployment", "Rollout");
    let named = documents(&[&config_map(name, "1"), &rollout, &hook(name, "hook:1", "pre-install")]);
    let files =
        [("Chart.yaml", CHART), ("templates/a.yaml", &named), ("templates/b.yaml", &config_map("web-plain", "1"))];
    let (repo, commit) = publish(&world, "app", &files)?;
    world.await_ready("app", &commit)?;
    let mut shown = vec![world.sandbox.log("agent")];
    let mut look = |world: &World| -> Result<()> {
        shown.push(world.kubectl("get gitrepos,bundles,bundledeployments,clusters.fleet.cattle.io -A -o json")?);
        shown
            .push(world.kubectl(
                "get events -A --field-selector involvedObject.apiVersion=fleet.cattle.io/v1alpha1 -o json",
            )?);
        shown.push(world.sandbox.log("agent"));
        for line in ["status app", "drift app", "drift app -o yaml", "diff work/app", "diff work/app -o json"] {
            shown.push(format!("{:?}", world.cli(line)?));
        }
        Ok(())
    };

    world.start_agent(|agent| _ = agent.arg("--log-level=debug"))?;
    world.patch("configmap web-hunter2token", &json!({"data": {"value": "edited"}}))?;
    let status = world.await_state("app", Modified)?;
    assert_eq!(status.modified_status[0].object.name, "web-***");
    assert!(status.resources.iter().any(|it| it.object.name == "web-plain"));
    world.cli("drift app --reveal")?.expect(1, &["web-hunter2token"])?;
    repo.write("templates/c.yaml", config_map(&name.replace("lower", "lower | printf `x%s`"), "1"))?;
    look(&world)?;

    repo.write("templates/d.yaml", config_map(name, "twice"))?.push()?;
    await_error(&world, "app", "ConfigMap default/web-*** is defined twice")?;
    look(&world)?;

    repo.remove("templates/a.yaml")?.remove("templates/c.yaml")?.remove("templates/d.yaml")?;
    look(&world)?;
    world.await_ready("app", &repo.push()?)?;
    crate::pruning::data::await_event(&world, "Deleted", "ConfigMap default/web-***")?;
    look(&world)?;
    assert_eq!(shown.iter().find(|text| text.contains("hunter2")), None);
    Ok(())
}

#[test]
fn a_name_that_is_made_of_a_secret_is_masked_where_another_bundle_names_it() -> Result<()> {
    let world = world()?;
    world.kubectl("create secret generic db --from-literal=values.yaml={\"token\":\"hunter2\"}")?;
    let mounts = json!({"template": {"spec": {"volumes": [{"name": "v", "configMap": {"name": "shared"}}]}}});
    let (repo, commit) = publish(
        &world,
        "app",
        &[
            ("a/fleet.yaml", ""),
            ("a/all.yaml", &documents(&[&config_map("shared", "1"), &config_map("other", "1")])),
            ("b/fleet.yaml", "helm: {valuesFrom: [{secretKeyRef: {name: db}}]}"),
            ("b/Chart.yaml", CHART),
            ("b/templates/it.yaml", &deployment("db-{{ .Values.token }}", "db:1", &mounts)),
        ],
    )?;
    world.await_ready("app", &commit)?;
    repo.write("a/all.yaml", config_map("other", "1"))?.push()?;
    let status = world.await_deployment("app-a", |_, status| !status.retained.is_empty())?;
    assert_eq!(status.retained[0].used_by.as_ref().map(|it| &*it.name), Some("db-***"));
    Ok(())
}
