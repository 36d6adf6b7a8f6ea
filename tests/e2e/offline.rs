//! What `validate` and `render` make of a folder, with no cluster.

use ballast_harness::{Run, Sandbox, Tools};

use crate::fixtures::*;

/// Runs a command beside a folder `tree` that has these files.
fn run(line: &str, files: &[(&str, &str)]) -> Result<Run> {
    let sandbox = Sandbox::new()?;
    Tools::get()?.link_into(&sandbox.folder().join("bin"))?;
    files.iter().try_for_each(|(name, content)| sandbox.write(&format!("tree/{name}"), content).map(drop))?;
    Run::of(sandbox.command(BINARY).args(line.split(' ')).env("PATH", sandbox.folder().join("bin")))
}

#[test]
fn a_mistyped_mark_fails_the_render_and_an_unknown_one_fails_validate() -> Result<()> {
    let marked = |mark: &str| config_map("a", "1").replace("  name:", &format!("  annotations: {{{mark}}}\n  name:"));
    let mistyped = marked("kustomize.toolkit.fluxcd.io/prune: disabeld");
    run("validate tree", &[("a.yaml", &mistyped)])?
        .expect(1, &["a.yaml:1: error: ConfigMap a: ", "fluxcd.io/prune", "the nearest is disabled"])?;
    let chart = [("Chart.yaml", CHART), ("templates/a.yaml", &marked("helm.sh/resource-policy: kepe"))];
    run("render tree", &chart)?.expect(1, &["templates/a.yaml: ", "the nearest is keep"])?;

    let unknown = marked("kustomize.toolkit.fluxcd.io/force: 'true'");
    run("render tree", &[("a.yaml", &unknown)])?.expect(0, &["takes only enabled, disabled"])?;
    run("validate tree", &[("a.yaml", &unknown)])?.expect(1, &["a.yaml:1: error: "]).map(drop)
}

#[test]
fn a_variable_of_a_health_check_must_be_a_field_of_its_kind() -> Result<()> {
    let options = "healthChecks:
  - {apiVersion: v1, kind: ConfigMap, current: has(binaryData) || has(data)}
  - {apiVersion: example.com/v1, kind: Gadget, current: size(specs) > 0 && status.up}
  - apiVersion: example.com/v1
    kind: Widget
    current: staus.up
    failed: status.conditions.exists(c, e.type == 'Down')
targetCustomizations:
  - name: prod
    clusterName: prod
    healthChecks: [{apiVersion: v1, current: self.status.up}]";
    let gadget = "{apiVersion: example.com/v1, kind: Gadget, metadata: {name: a}, specs: []}";
    let objects = documents(&[&config_map("a", "1"), WIDGET, gadget]);
    let expected = [
        "fleet.yaml:6: error: healthChecks[2].current reads staus, which is not a field of Widget; the nearest is status",
        "fleet.yaml:7: error: healthChecks[2].failed reads e,",
        "fleet.yaml:11: error: healthChecks[0].current reads self,",
        "3 errors",
    ];
    run("validate tree", &[("fleet.yaml", options), ("all.yaml", &objects)])?.expect(1, &expected).map(drop)
}

#[test]
fn a_crd_anywhere_in_the_tree_says_whether_its_kind_has_a_namespace() -> Result<()> {
    let crd = |kind: &str, scope| WIDGET_CRD.replace("Widget", kind).replace("Namespaced", scope);
    let group = "{apiVersion: fleet.cattle.io/v1alpha1, kind: ClusterGroup, metadata: {name: one}}";
    let objects =
        ["Widget", "ClusterPump", "Tap", "Unknown"].map(|kind| WIDGET.replace("Widget", kind)).join("\n---\n");
    let files = [
        ("apps/a/fleet.yaml", ""),
        ("apps/a/all.yaml", &*documents(&[&objects, group])),
        ("apps/z/fleet.yaml", ""),
        ("apps/z/Chart.yaml", CHART),
        ("apps/z/templates/tap.yaml", &crd("{{ title `tap` }}", "Cluster")),
        ("crds/all.yaml", &documents(&[&crd("Widget", "Cluster"), &crd("ClusterPump", "Namespaced")])),
    ];
    let render = run("render tree/apps --root tree", &files)?.expect(0, &["have a namespace: Unknown\n"])?;
    let printed = bundle_model::yaml::documents(render.out.as_bytes())?;
    let namespaced = printed.iter().filter(|it| !it.value.text("/metadata/namespace").is_empty());
    let kinds: Vec<&str> = namespaced.map(|it| it.value.text("/kind")).collect();
    assert_eq!(kinds, ["ClusterPump", "Unknown", "ClusterGroup"]);
    run("validate tree/apps --root tree --target-namespace only", &files)?
        .expect(1, &["Widget one is cluster-scoped"])
        .map(drop)
}
