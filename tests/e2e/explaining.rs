//! `ballast status`, `logs`, `drift`, `diff` and `validate`.

mod causes;
mod history;

use std::process::Stdio;

use ballast_harness::{GitServer, Run, Sandbox, Tools};

use crate::{canaries::*, fixtures::*};

fn with_twenty_variables() -> String {
    let env: Vec<Value> = (0..20).map(|n| json!({"name": format!("V{n}"), "value": format!("git-{n}")})).collect();
    deployment(
        "web",
        "web:1",
        &json!({"template": {"spec": {"containers": [{"name": "main", "image": "web:1", "env": env}]}}}),
    )
}

fn secret(password: &str) -> String {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": {"password": password}})
        .to_string()
}

/// What `ballast drift` offers for fleet.yaml.
fn offered_rule(world: &World) -> Result<String> {
    let run = world.cli("drift app")?;
    Ok(run.out.split("fleet.yaml:\n\n").nth(1).and_then(|rest| rest.split("\n\n").next()).unwrap().into())
}

#[test]
fn case_07_one_value_among_twenty_is_one_path_with_both_values_and_a_rule_that_works() -> Result<()> {
    let (world, repo) = deployed(&[("web.yaml", &with_twenty_variables())])?;
    world.cli("drift app")?.expect(0, &["No drift in 1 object."])?;
    world.kubectl("set env deployment/web V7=live EXTRA=added")?;
    world.await_state("app", Modified)?;

    let found = world.cli("drift app -o json")?.expect(1, &[])?.json()?;
    let object = &found["items"][0]["objects"][0];
    let [field] = object.items("/fields") else { panic!("{found:#}") };
    assert_eq!(field["path"], "spec.template.spec.containers[name=main].env[name=V7].value");
    assert_eq!(
        (field.text("/git"), field.text("/live"), field.text("/changedBy/manager")),
        ("git-7", "live", "kubectl-set")
    );
    assert!(bundle_model::api::Time::parse(field.text("/changedBy/time")).is_some());
    let added: Vec<&str> = object.items("/addedByOthers").iter().map(|added| added.text("/path")).collect();
    assert_eq!(added, ["spec.template.spec.containers[name=main].env[name=EXTRA]"]);

    let paste = |rule: String| world.await_ready("app", &repo.write("fleet.yaml", rule)?.push()?);
    assert!(offered_rule(&world)?.contains("/spec/template/spec/containers/0/env/7/value"));
    paste(offered_rule(&world)?)?;
    world.cli("drift app")?.expect(0, &["env[name=EXTRA]  (added; not drift)", "No drift"])?;
    assert_eq!(world.object("deployment/web").text("/spec/template/spec/containers/0/env/7/value"), "live");

    // A second rule goes under the first.
    world.kubectl("set env deployment/web V8=live")?;
    world.await_state("app", Modified)?;
    paste(format!("{}\n{}", std::fs::read_to_string(repo.work.join("fleet.yaml"))?, offered_rule(&world)?))?;

    // With one variable gone, an index no longer names the same one on both sides.
    repo.remove("fleet.yaml")?.push()?;
    world.await_state("app", Modified)?;
    world.kubectl("set env deployment/web V2-")?;
    world
        .cli("drift app")?
        .expect(1, &["env[name=V2]\n    live: (not set)", "env[name=V7].value", "/containers/0/env\n"])?;
    paste(offered_rule(&world)?).map(drop)
}

#[test]
fn drift_is_uncapped_and_shows_no_secret_and_no_control_character() -> Result<()> {
    let files = [("all.yaml", &*documents(&[&config_maps(12, "1"), &secret("in-git"), SERVICE, &web("web:1")]))];
    let (world, _) = deployed(&files)?;
    for index in 0..11 {
        let value = "\u{1b}]0;title\u{7}\u{9b}2J\u{202e}";
        world.merge_patch(&path(&format!("configmap/cm-{index:02}")), &json!({"data": {"value": value}}))?;
    }
    world.kubectl("delete configmap cm-11")?;
    world.kubectl_with("apply", &secret("by-hand"))?;
    world.patch("service web", &json!([{"op": "replace", "path": "/spec/ports/0/port", "value": 4242}]))?;
    world.kubectl("scale deployment web --replicas=3")?;
    world.await_deployment("app", |_, status| status.resource_counts.modified == 14)?;

    let audit = world.audit()?;
    let mut as_the_agent = world.cli_command("drift --kubeconfig agent.kubeconfig");
    let expected = [
        "cm-10  Modified",
        "cm-11  Missing",
        "data.password\n    live: \"***\"",
        "].port\n",
        "live: 4242",
        "spec.replicas",
        "kubectl scale",
        "Drift in 15 of 15",
    ];
    Run::of(&mut as_the_agent)?.expect(1, &expected)?;
    assert!(audit.matching(|request| request.is_write() && request.object_ref.namespace == "default")?.is_empty());
    for line in ["drift", "drift -o json", "drift -o yaml", "status", "status -o json", "status -o yaml"] {
        let run = world.cli(line)?;
        assert!(!run.out.contains(|c: char| c != '\n' && (c.is_control() || c == '\u{202e}')), "{line}: {run:?}");
        assert!(
            !["in-git", "by-hand", "aW4tZ2l0", "YnktaGFuZA"].iter().any(|value| run.mentions(value)),
            "{line}: {run:?}"
        );
    }
    world.cli("drift nothing")?.expect(2, &["no GitRepo or bundle named nothing", "ballast status -A"]).map(drop)
}

#[test]
fn status_gives_the_cause_of_a_drift_a_failed_render_and_a_held_canary() -> Result<()> {
    let world = world_with_routers()?;
    let canary = |image| documents(&[&rollout(image, 4, &halfway()), &services(), VIRTUAL_SERVICE]);
    let files = [
        ("canary/fleet.yaml", ""),
        ("canary/all.yaml", &canary("web:1")),
        ("chart/fleet.yaml", ""),
        ("chart/Chart.yaml", CHART),
        ("chart/templates/cm.yaml", &config_map("chart", "1")),
        ("plain/fleet.yaml", ""),
        ("plain/cm.yaml", &config_maps(2, "1")),
    ];
    let (repo, first) = publish(&world, "app", &files)?;
    world.await_ready("app", &first)?;
    let all_ready = [&format!("GitRepo app  Ready  {first:.7}  3/3 bundles ready"), "└─ Bundle app-plain  Ready"];
    assert!(!world.cli("status")?.expect(0, &all_ready)?.mentions("ConfigMap"));
    world
        .cli("-n fleet-local status app-plain")?
        .expect(0, &["└─ Cluster local  Ready", "ConfigMap default/cm-01  Ready"])?;

    let mut watch = world.cli_command("status --watch");
    let watcher = ballast_harness::Agent::spawn(world.sandbox.clone(), "watch", &mut watch)?;
    watcher.await_log("3/3 bundles ready")?;
    world.kubelet.hold("web:2");
    world.patch("configmap cm-00", &json!({"data": {"value": "2"}}))?;
    repo.write("canary/all.yaml", canary("web:2"))?
        .write("chart/templates/cm.yaml", config_map("chart", "{{ nope }}"))?
        .push()?;
    let causes = [
        "Rollout default/web  NotReady",
        "step 1/2, weight 0; the canary side has 0 of the 2 available pods it needs",
        ": Pending",
        "Bundle app-chart  ErrApplied",
        "templates/cm.yaml:6",
        "ConfigMap default/cm-00  Modified",
        "differs from Git in data.value",
    ];
    wait_for("all three causes", || world.cli("status")?.expect(0, &causes))?;
    watcher.await_log("function \"nope\" not defined")?;
    world.cli("rollout list")?.expect(0, &["default/web  Progressing: step 1/2"])?;
    let tree = world.cli("status -A -o json")?.json()?;
    assert_eq!(tree.text("/items/0/children/2/children/0/next"), "ballast drift app-plain");

    let shown = Run::on_terminal(world.cli_command("status"))?;
    assert!(shown.out.contains("\u{1b}[31mErrApplied"), "{shown:?}");
    for line in [
        "status",
        "status app",
        "drift",
        "history app",
        "rollout status web",
        "wait app --timeout=1s",
        "diff work/app",
        "--help",
    ] {
        let mut command = world.cli_command(line);
        command.env("NO_COLOR", "1");
        let shown = Run::on_terminal(command)?.out;
        assert!(!shown.contains('\u{1b}') && shown.lines().all(|line| line.chars().count() <= 80), "{line}:\n{shown}");
    }
    for line in ["status --watch", "drift", "completion bash", "install --export", "crds", "schema"] {
        let (reader, writer) = std::io::pipe()?;
        drop(reader);
        let run = Run::of(world.cli_command(line).stdout(writer).stderr(Stdio::piped()))?;
        assert!(run.code <= 1 && run.err.is_empty(), "{line}: {run:?}");
    }
    Ok(())
}

#[test]
fn diff_foretells_what_the_push_then_does() -> Result<()> {
    let kept =
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: kept, annotations: {helm.sh/resource-policy: keep}}}";
    let files = [
        ("a/fleet.yaml", ""),
        (
            "a/web.yaml",
            &*documents(&[&with_twenty_variables(), &secret("first-password"), &job("migrate", "job:1").to_string()]),
        ),
        ("a/dropped.yaml", &documents(&[&config_map("dropped", "1"), kept, &config_map("moved", "1")])),
        ("gone/fleet.yaml", ""),
        ("gone/cm.yaml", &config_map("gone", "1")),
        ("random/fleet.yaml", ""),
        ("random/Chart.yaml", CHART),
        ("random/templates/cm.yaml", &config_map("random", "{{ randAlphaNum 9 }}")),
    ];
    let (world, repo) = deployed(&files)?;
    world.cli("diff work/app")?.expect(0, &["A push would change nothing."])?;

    let fewer = with_twenty_variables().replace(r#"{"name":"V3","value":"git-3"},"#, "").replace("web:1", "web:2");
    repo.write("a/web.yaml", documents(&[&fewer, &secret("second-password"), &job("migrate", "job:2").to_string()]))?;
    repo.remove("a/dropped.yaml")?.remove("gone")?.write("b/fleet.yaml", "defaultNamespace: new")?;
    repo.write(
        "b/cm.yaml",
        documents(&[
            &config_map("fresh", "1"),
            &config_map("moved", "1").replace("moved", "moved\n  namespace: default"),
        ]),
    )?;
    let (moved, audit) = (world.uid("configmap/moved"), world.audit()?);
    let run = world
        .cli("diff work/app/a --kubeconfig agent.kubeconfig")?
        .expect(1, &["env[name=V3]", "- \"web:1\"", "+ \"web:2\"", "the server may yet refuse it"])?;
    assert!(!run.mentions("-password") && !run.mentions("cGFzc3dvcm") && !run.mentions("3N3b3Jk"), "{run:?}");
    assert!(
        audit
            .matching(|request| request.is_write()
                && !request.is_upkeep()
                && request.object_ref.namespace == "default")?
            .is_empty()
    );
    let preview = world.cli("diff work/app -o json")?.json()?;
    let steps = preview.items("/items").iter().flat_map(|bundle| bundle.items("/steps"));
    let mut steps: Vec<String> = steps.map(|step| format!("{} {}", step.text("/action"), step.text("/name"))).collect();
    steps.sort();
    let expected = "change db, change moved, change web, create fresh, create new, keep kept, prune dropped, prune gone, replace migrate";
    assert_eq!(steps.join(", "), expected);

    world.await_ready("app", &repo.push()?)?;
    assert!(!world.exists("configmap/dropped") && !world.exists("configmap/gone") && world.exists("configmap/kept"));
    assert_eq!(world.uid("configmap/moved"), moved);
    world.cli("diff work/app")?.expect(0, &[])?;

    // A bundle that cannot be read is not one that has gone.
    repo.write("b/fleet.yaml", "[")?.write("a/typo.yaml", config_map("typo", "1").replace("\ndata", "\ndate"))?;
    let run = world
        .cli("diff work/app")?
        .expect(2, &["b/fleet.yaml:", "! fail ConfigMap default/typo", "typo.yaml:1", ".date"])?;
    assert!(!run.mentions("prune"), "{run:?}");
    // Nor is a push that has arrived, but failed, one with nothing to do.
    repo.write("b/fleet.yaml", "defaultNamespace: new")?.push()?;
    await_error(&world, "app-a", ".date")?;
    repo.write("b/lost.yaml", config_map("lost", "1").replace("lost", "lost\n  namespace: nowhere"))?;
    world
        .cli("diff work/app")?
        .expect(2, &["has not finished", "! fail ConfigMap default/typo", "nowhere does not exist"])?;
    let other = world.git.create("other")?;
    other.write("cm.yaml", config_map("other", "1"))?;
    world.cli("diff work/other")?.expect(2, &["no GitRepo follows", "fleet-local/app", "--repo"])?;
    world.cli("diff work/other --repo other")?.expect(1, &["+ create ConfigMap default/other", "1 to create."])?;

    // A name is taken for every cluster, even by a Bundle that goes to none.
    world.apply(
        "{apiVersion: fleet.cattle.io/v1alpha1, kind: Bundle, metadata: {name: taken, namespace: fleet-local}, spec: {}}",
    )?;
    other.write("fleet.yaml", "name: taken")?;
    world.cli("diff work/other --repo other")?.expect(2, &["taken by a Bundle made by hand"]).map(drop)
}

#[test]
fn validate_gives_each_fault_its_file_and_line_with_no_cluster() -> Result<()> {
    let sandbox = std::sync::Arc::new(Sandbox::new()?);
    Tools::get()?.link_into(&sandbox.folder().join("bin"))?;
    let repo = GitServer::start(sandbox.clone(), "127.0.0.1")?.create("app")?;
    let validate = |flags: &[&str]| {
        Run::of(
            sandbox
                .command(BINARY)
                .arg("validate")
                .arg(&repo.work)
                .args(flags)
                .env("PATH", sandbox.folder().join("bin")),
        )
    };
    repo.write("good/fleet.yaml", "")?.write("good/cm.yaml", config_map("good", "1"))?;
    validate(&[])?.expect(0, &["0 errors, 0 warnings in 1 bundle"])?;
    repo.write("typo/fleet.yaml", "\nowner: a\ndiff: {}\ndiff: {}")?.write("typo/cm.yaml", config_map("good", "1"))?;
    validate(&[])?.expect(
        0,
        &[
            "also in the bundle app-good",
            "typo/fleet.yaml:2: warning:",
            "owner is not a known key",
            "4: warning: diff is given twice",
        ],
    )?;
    validate(&["--strict"])?.expect(1, &[])?;
    repo.write("typo/fleet.yaml", "\ndefaultNamespce: a")?;
    validate(&[])?.expect(1, &["typo/fleet.yaml:2: error:", "defaultNamespace"])?;
    repo.write("typo/fleet.yaml", "")?;

    let targets = "helm: {chart: inner, values: {size: 1}}\ntargetCustomizations:\n- {name: dev, clusterName: dev}\n\
                   - {name: prod, clusterSelector: {matchLabels: {env: prod}}, helm: {values: {size: null, env: '${ .ClusterLabels.env }'}}}";
    let files = [
        ("syntax/fleet.yaml", ""),
        ("syntax/cm.yaml", "kind: ConfigMap\nmetadata:\n  name: a\n b: c\n"),
        ("chart/fleet.yaml", targets),
        ("chart/inner/Chart.yaml", CHART),
        ("chart/inner/templates/cm.yaml", &config_map("chart", "{{ required `size is needed` .Values.size }}")),
        ("option/fleet.yaml", "defaultNamespace: a\nkustomize:\n  dir: nowhere\n"),
        ("type/fleet.yaml", "helm:\n  atomic: maybe\n"),
        ("cycle/fleet.yaml", "paused: false\ndependsOn: [{name: app-cycle}]"),
        ("cycle/cm.yaml", &config_map("cycle", "1")),
    ];
    files.iter().try_for_each(|(name, content)| repo.write(name, content).map(drop))?;
    let report = validate(&["-o", "json"])?.expect(1, &[])?.json()?;
    let errors: Vec<&Value> =
        report.items("/diagnostics").iter().filter(|found| found["severity"] == "error").collect();
    let places: Vec<String> = errors.iter().map(|error| format!("{}:{}", error.text("/file"), error["line"])).collect();
    let expected = [
        "chart/inner/templates/cm.yaml:6",
        "cycle/fleet.yaml:2",
        "option/fleet.yaml:3",
        "syntax/cm.yaml:4",
        "type/fleet.yaml:2",
    ];
    assert_eq!(places, expected, "{report:#}");
    assert_eq!(errors[0]["targets"], json!(["prod"]));
    assert!(errors.iter().all(|error| !error.text("/hint").is_empty()), "{report:#}");
    Ok(())
}
