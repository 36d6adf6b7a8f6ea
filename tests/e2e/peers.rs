//! The annotations of Argo CD and Flux. The model tier has their order and their corner cases.

use crate::fixtures::*;

fn annotated(object: &str, annotation: &str, value: &str) -> String {
    let mut object = bundle_model::yaml::documents(object.as_bytes()).unwrap().remove(0).value;
    object["metadata"]["annotations"][annotation] = value.into();
    object.to_string()
}

fn flux(object: &str, annotation: &str, value: &str) -> String {
    annotated(object, &format!("kustomize.toolkit.fluxcd.io/{annotation}"), value)
}

#[test]
fn argo_waves_and_hooks_wait_for_health() -> Result<()> {
    let world = world()?;
    let smoke = job("x", "quick").to_string().replace(r#""name":"x""#, r#""generateName":"smoke-""#);
    let all = documents(&[
        &annotated(&web("slow"), "argocd.argoproj.io/sync-wave", "-1"),
        &config_map("later", "1"),
        &annotated(&smoke, "argocd.argoproj.io/hook", "PostSync"),
    ]);
    let jobs = || world.kubectl("get jobs -n default -o name").unwrap().matches("smoke-").count();
    world.kubelet.hold("slow");
    let (_repo, commit) =
        publish(&world, "app", &[("fleet.yaml", "argoCD: {syncWaves: true, hooks: true}"), ("all.yaml", &all)])?;
    world.await_deployment("app", |_, status| {
        false_message(ConditionType::Ready, &status.conditions)
            .starts_with("wave 0: waiting for Deployment default/web")
    })?;
    assert_eq!((world.exists("configmap/later"), jobs()), (false, 0));
    world.kubelet.release("slow");
    world.await_ready("app", &commit)?;
    assert_eq!((world.exists("configmap/later"), jobs()), (true, 1));
    Ok(())
}

#[test]
fn flux_annotations_decide_how_each_object_is_applied() -> Result<()> {
    let world = world()?;
    world.apply(&documents(&[&config_map("once", "theirs"), &(config_map("merged", "0") + "  theirs: stays\n")]))?;
    let version = |value| {
        documents(&[
            &flux(&config_map("once", value), "ssa", "IfNotPresent"),
            &flux(&config_map("merged", value), "ssa", "Merge"),
            &flux(&config_map("ignored", value), "ssa", "Ignore"),
            &flux(&(config_map("forced", value) + "immutable: true\n"), "force", "enabled"),
            &config_map("paused", value),
        ])
    };
    let (repo, commit) = publish(&world, "app", &[("fleet.yaml", CORRECTING), ("all.yaml", &version("1"))])?;
    world.await_ready("app", &commit)?;
    world.kubectl("annotate configmap paused kustomize.toolkit.fluxcd.io/reconcile=disabled")?;
    world.await_ready("app", &repo.write("all.yaml", version("2"))?.push()?)?;

    let data = |name: &str| world.object(&format!("configmap/{name}"))["data"].clone();
    assert_eq!(["once", "forced", "paused"].map(|name| data(name)["value"].clone()), ["theirs", "2", "1"]);
    assert_eq!((data("merged"), world.exists("configmap/ignored")), (json!({"value": "2", "theirs": "stays"}), false));
    world.cli("drift")?.expect(0, &["No drift"])?;
    world.cli("status app")?.expect(0, &["ConfigMap default/paused is not updated"])?;
    world.kubectl("annotate configmap paused kustomize.toolkit.fluxcd.io/reconcile-")?;
    world.await_field("configmap/paused", "/data/value", "2")
}
