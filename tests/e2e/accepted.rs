//! What a create accepts is deployed, and what rests on purpose is Ready.

use crate::fixtures::*;

fn with_container(object: &str, extra: &Value) -> String {
    let mut object: Value = serde_json::from_str(object).unwrap();
    bundle_model::object::merge(&mut object["spec"]["template"]["spec"]["containers"][0], extra);
    object.to_string()
}

fn variables(pairs: &[(&str, &str)]) -> Value {
    pairs.iter().map(|(name, value)| json!({"name": name, "value": value})).collect()
}

#[test]
fn repeated_keys_are_kept_through_updates_and_drift() -> Result<()> {
    const CONTAINER: &str = "/spec/template/spec/containers/0";
    let ports = json!([{"name": "http", "containerPort": 80}, {"name": "metrics", "containerPort": 80, "protocol": "TCP"},
        {"name": "udp", "containerPort": 53, "protocol": "UDP"}, {"name": "tcp", "containerPort": 53}]);
    let version = |env: &Value| with_container(&web("v1"), &json!({"env": env, "ports": ports}));
    let env = variables(&[("PATH", "/a"), ("LEVEL", "info"), ("PATH", "$(PATH):/b"), ("LEVEL", "debug")]);
    let once = with_container(&job("once", "quick").to_string(), &json!({"env": env}));
    let before = with_container(&hook("before", "quick", "pre-install"), &json!({"env": env}));
    let (world, repo) = deployed(&[("web.yaml", &version(&env)), ("job.yaml", &once), ("hook.yaml", &before)])?;
    let container = || world.object("deployment/web").pointer(CONTAINER).unwrap().clone();
    assert_eq!((&container()["env"], container().items("/ports").len()), (&env, 4));

    // Each push is one change of the pod template, and the Job, which cannot change, is not run again.
    let job_uid = world.uid("job/once");
    repo.write("job.yaml", once.replace(r#""name":"once""#, r#""name":"once","labels":{"a":"b"}"#))?;
    let changed = variables(&[("LEVEL", "info"), ("LEVEL", "trace")]);
    for (revision, env) in [("2", &changed), ("3", &variables(&[("LEVEL", "info")])), ("4", &env)] {
        world.await_ready("app", &repo.write("web.yaml", version(env))?.push()?)?;
        assert_eq!(&container()["env"], env);
        assert_eq!(world.object("deployment/web").annotation("deployment.kubernetes.io/revision"), Some(revision));
    }
    assert_eq!((world.uid("job/once"), world.object("job/once").label("a")), (job_uid, Some("b")));

    let edit = |change: Value| world.kubectl(&format!("patch deployment web --type=json -p {}", json!([change])));
    edit(json!({"op": "add", "path": format!("{CONTAINER}/env/-"), "value": {"name": "THEIRS", "value": "1"}}))?;
    world.cli("drift")?.expect(0, &["No drift"])?;
    edit(json!({"op": "replace", "path": format!("{CONTAINER}/env/0/value"), "value": "/edited"}))?;
    world.await_state("app", Modified)?;
    world.ballast("repair app")?;
    world.await_state("app", Ready)?;
    edit(json!({"op": "replace", "path": format!("{CONTAINER}/env/3/value"), "value": "edited"}))?;
    world.cli("drift")?.expect(1, &["edited"])?;
    world.await_state("app", Modified)?;
    world.ballast("repair app")?;
    world.await_state("app", Ready)?;
    assert_eq!(container().items("/env")[..4], *env.items(""));
    assert_eq!(container().text("/env/4/name"), "THEIRS");
    Ok(())
}

#[test]
fn a_hook_with_generate_name_runs_for_each_revision() -> Result<()> {
    let migrate =
        hook("x", "quick", "'pre-install,pre-upgrade'").replace(r#""name":"x""#, r#""generateName":"migrate-""#);
    let files =
        [("Chart.yaml", CHART), ("templates/job.yaml", &migrate), ("templates/cm.yaml", &config_map("cm", "1"))];
    let (world, repo) = deployed(&files)?;
    world.await_ready("app", &repo.write("templates/cm.yaml", config_map("cm", "2"))?.push()?)?;
    assert_eq!(world.kubectl("get jobs -n default -o name")?.matches("job.batch/migrate-").count(), 2);
    Ok(())
}

#[test]
fn keda_owns_the_replica_count_from_the_push_that_brings_it_until_the_one_that_removes_it() -> Result<()> {
    let scaled_object = "{apiVersion: keda.sh/v1alpha1, kind: ScaledObject, metadata: {name: web}, spec: {scaleTargetRef: {name: web}}}";
    let definition = "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: scaledobjects.keda.sh},
        spec: {group: keda.sh, scope: Namespaced, names: {kind: ScaledObject, plural: scaledobjects}, versions: [{name: v1alpha1,
        served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}";
    let three = deployment("web", "v1", &json!({"replicas": 3}));
    let (world, repo) = deployed(&[("fleet.yaml", CORRECTING), ("crd.yaml", definition), ("web.yaml", &three)])?;
    let replicas = || world.object("deployment/web")["spec"]["replicas"].clone();

    let commit =
        repo.write("web.yaml", three.replace(r#""replicas":3,"#, ""))?.write("keda.yaml", scaled_object)?.push()?;
    let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
    wait_for("the ScaledObject", || {
        world.merge_patch("/apis/keda.sh/v1alpha1/namespaces/default/scaledobjects/web", &ready)
    })?;
    world.await_ready("app", &commit)?;
    assert_eq!(replicas(), 3);

    world.apply(&AUTOSCALER.replace("metadata: {name: web}", "metadata: {name: keda-hpa-web}"))?;
    world.kubectl("scale deployment web --replicas=0")?;
    world.await_ready("app", &repo.write("web.yaml", web("v2"))?.push()?)?;
    assert_eq!(replicas(), 0);
    world.cli("drift")?.expect(0, &["No drift"])?;

    world.await_ready("app", &repo.write("fleet.yaml", "{}")?.remove("keda.yaml")?.push()?)?;
    assert_eq!(replicas(), 1);
    Ok(())
}

#[test]
fn a_pending_claim_is_ready_only_while_it_waits_for_its_first_pod() -> Result<()> {
    let claim = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: dumps}, \
                 spec: {storageClassName: lazy, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}";
    let world = world()?;
    let (_repo, commit) = publish(&world, "app", &[("claim.yaml", claim)])?;
    world.await_state("app", NotReady)?;
    world.apply("{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: lazy}, provisioner: example.com/disk, volumeBindingMode: WaitForFirstConsumer}")?;
    world.await_ready("app", &commit)?;
    world.kubectl("annotate pvc dumps volume.kubernetes.io/selected-node=one")?;
    world.await_state("app", NotReady).map(drop)
}
