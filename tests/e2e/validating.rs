//! `ballast validate` finds the faults of fields that the API server would, and no others.

use std::collections::BTreeSet;

use ballast_harness::{Run, Sandbox, Tools, WebServer};
use bundle_model::{manifest::Manifest, yaml};
use futures::{StreamExt, stream};

use crate::fixtures::*;

const CRD: &str = include_str!("validating/crd.yaml");
const OBJECTS: &str = include_str!("validating/objects.yaml");
/// How many other values each field is given.
const REPLACEMENTS: usize = 2;

/// An object with one field changed.
struct Mutant {
    change: String,
    object: Value,
    /// The same without that field, if it has become null. The agent applies that when the null is refused.
    without_null: Option<Value>,
}

/// The JSON pointers of a value's fields and items, at every depth.
fn pointers(value: &Value, at: &str) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(map) => map.iter().map(|(key, child)| (format!("{at}/{key}"), child)).collect(),
        Value::Array(items) => items.iter().enumerate().map(|(index, item)| (format!("{at}/{index}"), item)).collect(),
        _ => Vec::new(),
    };
    children.into_iter().flat_map(|(pointer, child)| [pointers(child, &pointer), vec![pointer]].concat()).collect()
}

/// The object itself, and for each field: without it, with it misspelt, and with other values.
fn mutants(object: &Value, dice: &mut impl Iterator<Item = usize>) -> Vec<Mutant> {
    let others = json!([null, true, 0, 3.0, 1.5, 12, "", "7", "fast", "1 GB", [], [1], {}, {"other": "a"}]);
    let others = others.items("");
    let mut all = vec![Mutant { change: "nothing".into(), object: object.clone(), without_null: None }];
    for pointer in pointers(object, "") {
        if ["/apiVersion", "/kind", "/metadata", "/metadata/name"].contains(&pointer.as_str()) {
            continue;
        }
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        let mut without = object.clone();
        let removed = without.remove(parent, key);
        for other in dice.take(REPLACEMENTS).map(|roll| &others[roll % others.len()]) {
            let mut changed = object.clone();
            *changed.pointer_mut(&pointer).unwrap() = other.clone();
            let without_null = (other.is_null() && removed.is_some()).then(|| without.clone());
            all.push(Mutant { change: format!("{pointer} = {other}"), object: changed, without_null });
        }
        if let Some(value) = removed {
            let mut misspelt = without.clone();
            misspelt.pointer_mut(parent).unwrap()[format!("{key}x")] = value;
            all.push(Mutant { change: format!("{pointer} misspelt"), object: misspelt, without_null: None });
            all.push(Mutant { change: format!("{pointer} removed"), object: without, without_null: None });
        }
    }
    all
}

/// The server's refusal of a strict dry run of the object as the agent would send it, with its status code.
async fn refusal(world: &World, object: &Value) -> Option<(u16, String)> {
    let body = Manifest::from_document(object.clone(), "").map_or_else(|_| object.clone(), |mut it| it.remove(0).body);
    let (api_version, kind) = (body.text("/apiVersion"), body.text("/kind").to_lowercase());
    let url = format!(
        "/{}/{api_version}{}/{kind}{}/{}?fieldManager=test&force=true&fieldValidation=Strict&dryRun=All",
        if api_version == "v1" { "api" } else { "apis" },
        if kind == "customresourcedefinition" { "" } else { "/namespaces/default" },
        if kind.ends_with('s') { "es" } else { "s" },
        body.text("/metadata/name"),
    );
    let request = http::Request::patch(url).header("content-type", "application/apply-patch+yaml");
    match world.client.request_text(request.body(body.to_string().into_bytes()).unwrap()).await {
        Ok(_) => None,
        Err(kube::Error::Api(status)) => Some((status.code, status.message.clone())),
        Err(error) => Some((0, error.to_string())),
    }
}

#[test]
fn validate_agrees_with_a_strict_dry_run_on_mutated_objects() -> Result<()> {
    let world = world_without_agent()?;
    world.apply(CRD)?;
    let objects: Vec<Value> = yaml::documents(OBJECTS.as_bytes())?.into_iter().map(|document| document.value).collect();
    wait_for("the new kind", || {
        world.runtime.block_on(refusal(&world, &objects[0])).map_or(Ok(()), |it| Err(anyhow::anyhow!("{it:?}")))
    })?;
    let seed = std::env::var("BALLAST_MUTATIONS").map_or(Ok(1), |seed| seed.parse())?;
    let mut dice = noise(seed, 4096).into_bytes().into_iter().map(usize::from);
    let mutants: Vec<Mutant> = objects.iter().flat_map(|object| mutants(object, &mut dice)).collect();

    // Each is a bundle of its own, so that one which cannot be rendered hides no other.
    world.sandbox.write("tree/crd/fleet.yaml", "")?;
    world.sandbox.write("tree/crd/crd.yaml", CRD)?;
    for (index, mutant) in mutants.iter().enumerate() {
        world.sandbox.write(&format!("tree/{index}/fleet.yaml"), "")?;
        world.sandbox.write(&format!("tree/{index}/object.json"), mutant.object.to_string())?;
    }
    let report = world.cli("validate tree -o json")?.expect(1, &[])?.json()?;
    let errors = report.items("/diagnostics").iter().filter(|found| found["severity"] == "error");
    let failed: BTreeSet<&str> = errors.filter_map(|error| error.text("/file").split('/').next()).collect();

    let refusals = stream::iter(&mutants).map(async |mutant| {
        match (refusal(&world, &mutant.object).await, &mutant.without_null) {
            (Some((422, _)), Some(without)) => refusal(&world, without).await,
            (first, _) => first,
        }
    });
    let refusals: Vec<_> = world.runtime.block_on(refusals.buffered(4).collect());
    let mut disagreements = Vec::new();
    for (index, (Mutant { change, object, .. }, refusal)) in mutants.iter().zip(&refusals).enumerate() {
        let has_error = failed.contains(index.to_string().as_str());
        let is_custom = matches!(object.text("/kind"), "Pump" | "GitRepo");
        let agrees = match refusal {
            None => !has_error,
            Some(_) if change == "nothing" => false,
            // No schema has the rules in Kubernetes' own code, such as that a selector must match or a name be valid.
            Some((422, _)) if !is_custom || change.contains("/metadata/") || change.contains("/child/") => true,
            Some(_) => has_error,
        };
        disagreements.extend((!agrees).then(|| format!("{} with {change}: {refusal:?}", object["kind"])));
    }
    assert!(disagreements.is_empty(), "{disagreements:#?}");
    let accepted = refusals.iter().filter(|refusal| refusal.is_none()).count();
    assert!(accepted > 100 && failed.len() > 200, "{accepted} accepted, {} failed", failed.len());
    Ok(())
}

#[test]
fn validate_places_faulty_fields_in_every_kind_of_bundle() -> Result<()> {
    let sandbox = Sandbox::new()?;
    Tools::get()?.link_into(&sandbox.folder().join("bin"))?;
    let validate = |line: &str| {
        let mut command = sandbox.command(BINARY);
        Run::of(command.arg("validate").args(line.split(' ')).env("PATH", sandbox.folder().join("bin")))
    };
    let pump = |name: &str, spec: &str| {
        format!("apiVersion: example.com/v1\nkind: {name}\nmetadata: {{name: a}}\nspec: {spec}\n")
    };
    let migration = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: {{ .Release.Name }}\n  annotations: {helm.sh/hook: pre-install}\n\
                     spec:\n  containers:\n  - name: a\n    tty: {{ .Values.tty }}\n";
    let probed = deployment("web", "web:1", &json!({})).replace("\"image\"", "\n\"readynessProbe\": {}, \"image\"");
    let files = [
        ("a-raw/fleet.yaml", ""),
        ("a-raw/pump.yaml", &*pump("Pump", "{size: 1, mode: fast}")),
        ("a-raw/secret.yaml", "{apiVersion: v1, kind: Secret, metadata: {name: a}, immutable: hunter2}"),
        ("a-raw/tap.yaml", &pump("Tap", "{}")),
        ("a-raw/widget.yaml", WIDGET),
        ("canary/fleet.yaml", "canary: [{deployment: web}]"),
        ("canary/web.yaml", &probed),
        ("chart/fleet.yaml", "targetCustomizations: [{name: prod, clusterName: prod, helm: {values: {tty: 1}}}]"),
        ("chart/Chart.yaml", CHART),
        ("chart/values.yaml", "tty: true"),
        ("chart/crds/pump.yaml", CRD),
        ("chart/templates/tap.yaml", &CRD.replace("Pump", "{{ title `tap` }}").replace("pumps", "taps")),
        ("chart/templates/hook.yaml", migration),
        ("kustomized/fleet.yaml", ""),
        ("kustomized/kustomization.yaml", "namePrefix: new-\nresources: [job.yaml, pod.yaml]"),
        ("kustomized/job.yaml", "apiVersion: batch/v1beta1\nkind: CronJob\nmetadata: {name: a}"),
        (
            "kustomized/pod.yaml",
            "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\nspec:\n  containers: []\n  colour: red",
        ),
    ];
    files.iter().try_for_each(|(name, content)| sandbox.write(&format!("tree/{name}"), content).map(drop))?;
    let run = validate("tree")?.expect(
        1,
        &[
            "a-raw/pump.yaml:4: error: Pump default/a: spec.mode must be one of \"Fast\", \"Careful\"; the nearest is Fast",
            "the CRD is in chart/crds/pump.yaml",
            "a-raw/secret.yaml:1: error: Secret default/a: immutable must be a boolean, not a string",
            "a-raw/tap.yaml:4: error: Tap default/a: spec.size is required",
            "canary/web.yaml:2: error: Rollout default/web: spec.template.spec.containers[0].readynessProbe is not",
            "the nearest is readinessProbe",
            "chart/templates/hook.yaml:9: error: Pod default/tree-chart: spec.containers[0].tty must be a boolean",
            "for: prod",
            "kustomized/job.yaml:1: error: CronJob default/new-a: batch/v1beta1 has not served this kind since",
            "kustomized/pod.yaml:6: error: Pod default/new-a: spec.colour is not a known field",
            "Not checked, since the tree has no CRD for them: Widget.example.com.",
            "7 errors, 0 warnings",
        ],
    )?;
    assert!(!run.mentions("hunter2"), "{run:?}");

    // Outside the folder, a CRD counts if it is written out.
    let report = validate("tree/a-raw --root tree --skip-kind Secret -o json")?.expect(1, &[])?.json()?;
    let fields: Vec<&str> = report.items("/diagnostics").iter().map(|found| found.text("/field")).collect();
    assert_eq!(
        (fields, &report["uncheckedKinds"]),
        (vec!["spec.mode"], &json!(["Tap.example.com", "Widget.example.com"]))
    );

    validate("tree/kustomized --skip-kind CronJob --kube-version v1.36.1")?.expect(0, &["0 errors, 1 warning"])?;
    validate("tree/kustomized --strict --skip-field spec.colour --kube-version v1.24.0")?.expect(0, &[])?;
    sandbox.write("tree/chart/fleet.yaml", "helm: {values: {tty: unset}, valuesFrom: [{secretKeyRef: {name: a}}]}")?;
    validate("tree/chart")?.expect(0, &["hook.yaml:9: warning:", "a cluster may fix this"]).map(drop)
}

#[test]
fn validate_and_render_send_credentials_only_to_the_urls_that_may_have_them() -> Result<()> {
    let world = world_without_agent()?;
    let server = WebServer::start(&world)?;
    world.publish_chart("web", "1.2.3")?;
    server.admit_only("deploy", "hunter2");
    world.sandbox.write("tree/web/fleet.yaml", format!("helm: {{repo: '{}files', chart: web}}", server.url))?;
    world.sandbox.write("paths.yaml", "web: {username: deploy, password: hunter2}")?;
    let run = |line: &str, password: &str| {
        let input = std::fs::File::open(world.sandbox.write("password", password)?)?;
        Run::of(world.cli_command(line).arg("--ca-file").arg(&server.authority_file).stdin(input))
    };
    let (login, allowed) = ("--username deploy --password-stdin", format!("--helm-repo-url-regex {}", server.url));

    run(&format!("validate tree {login}"), "hunter2")?.expect(2, &["--helm-repo-url-regex"])?;
    run(&format!("validate tree {login} {allowed}"), "\n")?.expect(1, &["gave no password"])?;
    run(&format!("validate tree {login} {allowed}other/"), "hunter2")?.expect(1, &["no credentials were sent"])?;
    assert!(server.visits().iter().all(|visit| visit.authorization.is_none()));

    assert!(!run(&format!("validate tree {login} {allowed}"), "hunter3")?.expect(1, &["401"])?.mentions("hunter3"));
    run(&format!("validate tree {login} {allowed}"), "hunter2\n")?.expect(0, &["0 errors"])?;
    run(&format!("render tree {login} {allowed}"), "hunter2\n")?.expect(0, &["1.2.3"])?;
    run(&format!("render tree --credentials-by-path paths.yaml {allowed}"), "")?.expect(0, &["1.2.3"]).map(drop)
}
