//! Data is retained, whatever takes it out of Git, until someone asks for it to be deleted.

use bundle_model::api::Condition;

use crate::fixtures::*;

const CLAIM_SPEC: &str = "{accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}";

pub fn claim(name: &str) -> String {
    format!("{{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {{name: '{name}'}}, spec: {CLAIM_SPEC}}}")
}

/// There is no provisioner.
pub fn bind(world: &World, claim: &str) -> Result<()> {
    wait_for("the claim", || {
        world.patch(&format!("pvc {claim} --subresource=status"), &json!({"status": {"phase": "Bound"}}))
    })
}

pub fn retained(conditions: &[Condition]) -> &str {
    ConditionType::Retained.find(conditions).map_or("", |condition| &condition.message)
}

pub fn await_retained(world: &World, bundle: &str, text: &str) -> Result<()> {
    world.await_deployment(bundle, |_, status| retained(&status.conditions).contains(text)).map(drop)
}

pub fn await_event(world: &World, reason: &str, text: &str) -> Result<()> {
    wait_for(&format!("an Event {reason} about {text}"), || {
        let messages =
            world.kubectl(&format!("get events -A --field-selector reason={reason} -o jsonpath={{..message}}"))?;
        anyhow::ensure!(messages.contains(text), "{messages}");
        Ok(())
    })
}

/// Its UID, unless it is being deleted.
fn intact(world: &World, object: &str) -> String {
    let live = world.object(object);
    assert_eq!(live.text("/metadata/deletionTimestamp"), "", "{object}");
    live.text("/metadata/uid").into()
}

fn mounting(claim: &str) -> String {
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]);
    deployment("db", "db:1", &json!({"template": {"spec": {"volumes": volumes}}}))
}

#[test]
fn a_claim_outlives_an_emptied_file_and_a_force_push_and_goes_only_on_request() -> Result<()> {
    let mut world = world()?;
    let (repo, first) = publish(&world, "app", &[("web/fleet.yaml", ""), ("web/cm.yaml", &config_map("web", "1"))])?;
    repo.write("db/fleet.yaml", "")?.write("db/claim.yaml", claim("data"))?.write("db/db.yaml", mounting("data"))?;
    let good = repo.push()?;
    bind(&world, "data")?;
    world.await_ready("app", &good)?;
    let uid = world.uid("persistentvolumeclaim/data");

    repo.write("db/claim.yaml", "")?;
    let preview = world.cli("diff work/app")?;
    world.await_ready("app", &repo.push()?)?;
    assert_eq!(intact(&world, "persistentvolumeclaim/data"), uid);
    preview.expect(1, &["= retain PersistentVolumeClaim default/data", "1 to retain."])?;
    await_retained(&world, "app-db", "PersistentVolumeClaim default/data (data)")?;
    await_event(&world, "Retained", "PersistentVolumeClaim default/data")?;
    world
        .cli("status app")?
        .expect(0, &["Retained from app-db: PersistentVolumeClaim default/data", "ballast prune app-db"])?;
    world
        .cli("prune app --yes")?
        .expect(1, &["= retain PersistentVolumeClaim default/data", "Deployment default/db uses it"])?;

    world.await_ready("app", &repo.write("db/claim.yaml", claim("data"))?.push()?)?;
    let status = world.await_state("app-db", Ready)?;
    assert_eq!((retained(&status.conditions), status.resource_counts.ready), ("", 2));

    repo.git(&format!("reset --hard {first}"))?;
    world.await_ready("app", &repo.push()?)?;
    world.await_absent(&Cluster::deployment_path("app-db"))?;
    assert!(!world.exists("deployment/db"));
    await_event(&world, "Deleted", "Deployment default/db")?;
    await_event(&world, "Removed", "removed from the cluster")?;
    world.start_agent(|_| {})?;
    world.await_repo("app", |status| retained(&status.conditions).contains("PersistentVolumeClaim default/data"))?;
    world
        .cli("status")?
        .expect(0, &["GitRepo app", "Ready", "PersistentVolumeClaim default/data", "ballast prune app-db"])?;

    world
        .cli("remove app --delete-workloads")?
        .expect(0, &["PersistentVolumeClaim default/data", "ballast prune app"])?;
    world.cli("status")?.expect(0, &["PersistentVolumeClaim default/data"])?;
    world
        .cli("prune app")?
        .expect(1, &["- delete PersistentVolumeClaim default/data", "nothing was deleted", "--yes"])?;
    assert_eq!(intact(&world, "persistentvolumeclaim/data"), uid);
    world.cli("prune app --yes")?.expect(0, &["Deleted 1 object."])?;
    assert!(!world.exists("persistentvolumeclaim/data"));
    await_event(&world, "Deleted", "`ballast prune` deleted PersistentVolumeClaim default/data")?;
    wait_for("the records to go", || {
        let cluster: bundle_model::api::Cluster = world.get(&Cluster::fleet_path("clusters", "local"))?;
        anyhow::ensure!(
            world.stored("inventory").is_empty() && retained(&cluster.status.unwrap().conditions).is_empty()
        );
        Ok(())
    })
}

#[test]
fn a_renamed_release_keeps_its_old_claim_and_delete_data_is_a_request() -> Result<()> {
    let world = world()?;
    let chart = |folder: &str| {
        [
            ("fleet.yaml", String::new()),
            ("Chart.yaml", CHART.into()),
            ("templates/claim.yaml", claim("{{ .Release.Name }}")),
        ]
        .map(|(name, content)| (format!("{folder}/{name}"), content))
    };
    let files = chart("db");
    let (repo, commit) = publish(&world, "app", &files.each_ref().map(|(name, content)| (&**name, &**content)))?;
    bind(&world, "app-db")?;
    world.await_ready("app", &commit)?;
    repo.git("mv db postgres")?;
    repo.write("postgres/templates/set.yaml", stateful_set("1Gi").replace(r#""Delete""#, r#""Retain""#))?;
    let commit = repo.write("postgres/templates/scratch.yaml", claim("scratch"))?.push()?;
    ["app-postgres", "scratch"].iter().try_for_each(|name| bind(&world, name))?;
    world.await_ready("app", &commit)?;
    intact(&world, "persistentvolumeclaim/app-db");

    world.await_ready("app", &repo.remove("postgres/templates/scratch.yaml")?.push()?)?;
    await_retained(&world, "app-postgres", "default/scratch")?;
    repo.write("postgres/fleet.yaml", "deleteData: true")?;
    world.cli("diff work/app")?.expect(1, &["- prune PersistentVolumeClaim default/scratch"])?;
    repo.push()?;
    world.await_absent(&path("persistentvolumeclaim/scratch"))?;
    intact(&world, "persistentvolumeclaim/app-db");

    world.await_ready("app", &repo.write("postgres/fleet.yaml", "")?.push()?)?;
    // A GitRepo that is named like a bundle of this one has no say over that bundle's data.
    world.add_repo("app-db", &repo.url, json!({"paths": ["none"]}))?;
    world.cli("remove app-db --delete-data")?.expect(0, &["app-db is removed"])?;
    intact(&world, "persistentvolumeclaim/app-db");

    world.cli("remove app --delete-data")?.expect(0, &["app is removed"])?;
    wait_for("every claim to go, the StatefulSet's too", || {
        let left = world.kubectl("get pvc -o name")?;
        anyhow::ensure!(left.is_empty(), "{left}");
        Ok(())
    })
}

#[test]
fn a_namespace_with_objects_of_others_is_retained_and_the_marks_of_peers_protect() -> Result<()> {
    let world = world()?;
    let namespace = |name| format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {name}}}}}");
    for name in ["shop", "vault", "empty"] {
        world.kubectl(&format!("create namespace {name}"))?;
    }
    world.kubectl_with("create -n shop", &claim("by-hand"))?;
    world.kubectl("create secret generic by-hand -n vault --from-literal=a=b")?;
    let marks = [
        "annotations: {kustomize.toolkit.fluxcd.io/prune: disabled}",
        "labels: {kustomize.toolkit.fluxcd.io/prune: Disabled}",
        "annotations: {argocd.argoproj.io/sync-options: 'Replace=true, Prune=false'}",
        "annotations: {argocd.argoproj.io/sync-options: Delete=confirm}",
    ];
    let marked = marks.iter().enumerate().map(|(index, mark)| {
        config_map(&format!("marked-{index}"), "1").replace("  name:", &format!("  {mark}\n  name:"))
    });
    let leaving: Vec<String> = marked.chain(["shop", "vault", "empty"].map(namespace)).collect();
    let files = [
        ("a/fleet.yaml", ""),
        ("a/all.yaml", &leaving.join("\n---\n")),
        ("b/fleet.yaml", ""),
        ("b/cm.yaml", &config_map("b", "1")),
    ];
    let (repo, commit) = publish(&world, "app", &files)?;
    world.await_ready("app", &commit)?;

    repo.remove("a")?;
    let preview = world.cli("diff work/app")?;
    world.await_ready("app", &repo.push()?)?;
    world.await_absent(&Cluster::deployment_path("app-a"))?;
    assert!(!world.exists("namespace/empty"));
    for object in ["persistentvolumeclaim/shop/by-hand", "secret/vault/by-hand", "namespace/shop", "namespace/vault"] {
        intact(&world, object);
    }
    assert!((0..marks.len()).all(|index| world.exists(&format!("configmap/marked-{index}"))));
    preview
        .expect(1, &["- prune Namespace empty", "= retain Namespace shop", "it holds PersistentVolumeClaim by-hand"])?;

    world.kubectl("annotate namespace shop helm.sh/resource-policy=keep")?;
    world.await_repo("app", |status| retained(&status.conditions).contains("retained: Namespace vault (data);"))?;
    world
        .cli("prune app-a --yes")?
        .expect(0, &["- delete Namespace vault", "with Secret by-hand", "Deleted 1 object."])?;
    assert!(
        !world.exists("namespace/vault")
            && world.exists("persistentvolumeclaim/shop/by-hand")
            && world.exists("configmap/marked-0")
    );
    Ok(())
}

fn stateful_set(size: &str) -> String {
    let mut set: Value = serde_json::from_str(&deployment("db", "db:1", &json!({"serviceName": "db"}))).unwrap();
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}});
    set["kind"] = "StatefulSet".into();
    set["spec"]["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": spec}]);
    set["spec"]["persistentVolumeClaimRetentionPolicy"] = json!({"whenDeleted": "Delete"});
    set.to_string()
}

#[test]
fn claims_are_released_from_an_owner_that_is_replaced_or_pruned() -> Result<()> {
    let world = world()?;
    let files = [
        ("fleet.yaml", "helm: {force: true}"),
        ("db.yaml", &stateful_set("1Gi")),
        ("crd.yaml", WIDGET_CRD),
        ("widget.yaml", WIDGET),
        ("cm.yaml", &config_map("stays", "1")),
    ];
    let (repo, commit) = publish(&world, "app", &files)?;
    world.await_ready("app", &commit)?;
    world.await_field("persistentvolumeclaim/data-db-0", "/metadata/ownerReferences/0/kind", "StatefulSet")?;
    // As an operator would make them: the Widget owns an object that owns the claim.
    let owned_by = |manifest: &str, owner: &str| {
        let (owner, mut object) =
            (world.object(owner), bundle_model::yaml::documents(manifest.as_bytes()).unwrap().remove(0).value);
        let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
        object["metadata"]["ownerReferences"] =
            json!([{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid}]);
        world.apply(&object.to_string())
    };
    owned_by(&config_map("between", "1"), "widget/one")?;
    owned_by(&claim("operated"), "configmap/between")?;
    let claims = ["persistentvolumeclaim/data-db-0", "persistentvolumeclaim/operated"];
    let (uids, set, pod) = (claims.map(|claim| world.uid(claim)), world.uid("statefulset/db"), world.uid("pod/db-0"));

    world.await_ready("app", &repo.write("db.yaml", stateful_set("2Gi"))?.push()?)?;
    assert!(world.uid("statefulset/db") != set && world.uid("pod/db-0") != pod);
    assert_eq!(intact(&world, claims[0]), uids[0]);

    repo.remove("db.yaml")?.remove("widget.yaml")?;
    world
        .cli("diff work/app")?
        .expect(1, &["= retain PersistentVolumeClaim default/operated", "it is the data of Widget"])?;
    world.await_ready("app", &repo.push()?)?;
    world.await_absent(&path("pod/db-0"))?;
    world.await_absent(&path("configmap/between"))?;
    // The garbage collector has judged the claim once it has dropped the dead owner.
    world.await_field(claims[1], "/metadata/ownerReferences/0/kind", "Namespace")?;
    assert_eq!(claims.map(|claim| intact(&world, claim)), uids);
    await_retained(&world, "app", "default/data-db-0 (data), PersistentVolumeClaim default/operated (data)")?;

    world.await_ready("app", &repo.write("db.yaml", stateful_set("2Gi"))?.push()?)?;
    await_retained(&world, "app", "retained: PersistentVolumeClaim default/operated (data);")
}

#[test]
fn neither_atomic_nor_a_hook_policy_deletes_a_claim() -> Result<()> {
    let world = world()?;
    let as_hook =
        claim("hooked").replace("metadata: {", "metadata: {annotations: {helm.sh/hook: 'pre-install,pre-upgrade'}, ");
    let files = [
        ("fleet.yaml", "helm: {atomic: true}"),
        ("all.yaml", &documents(&[&claim("data"), &as_hook, &config_map("cm", "1")])),
        ("hook.yaml", &hook("check", "failing", "post-install")),
    ];
    let (repo, _) = publish(&world, "app", &files)?;
    bind(&world, "data")?;
    await_outcome(&world, "app", "uninstalled, since helm.atomic is set")?;
    let claims = ["persistentvolumeclaim/data", "persistentvolumeclaim/hooked"];
    let uids = claims.map(|claim| intact(&world, claim));
    assert!(!world.exists("configmap/cm"));

    world.await_ready("app", &repo.remove("hook.yaml")?.push()?)?;
    assert_eq!(claims.map(|claim| intact(&world, claim)), uids);
    Ok(())
}

#[test]
fn a_chart_that_renders_nothing_is_an_error_unless_that_is_allowed() -> Result<()> {
    let template = format!("{{{{ if .Values.enabled }}}}\n{}{{{{ end }}}}", config_map("cm", "1"));
    let files = [
        ("fleet.yaml", "helm: {values: {enabled: true}}"),
        ("Chart.yaml", CHART),
        ("crds/widget.yaml", WIDGET_CRD),
        ("templates/cm.yaml", &template),
    ];
    let (world, repo) = deployed(&files)?;
    let commit = repo.write("fleet.yaml", "")?.push()?;
    world.cli(&format!("wait app --commit {commit}"))?.expect(1, &["no longer renders any object", "allowEmpty"])?;
    assert!(world.exists("configmap/cm"));
    world.await_ready("app", &repo.write("fleet.yaml", "allowEmpty: true")?.push()?)?;
    assert!(!world.exists("configmap/cm"));
    Ok(())
}

#[test]
fn a_revert_finds_the_generated_password_of_a_retained_claim() -> Result<()> {
    let data =
        r#"{{ (lookup "v1" "Secret" "default" "db").data | default (dict "a" (randAlphaNum 12 | b64enc)) | toJson }}"#;
    let secret = format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: db}}\ndata: {data}");
    let files = [
        ("web/fleet.yaml", ""),
        ("web/cm.yaml", &*config_map("web", "1")),
        ("db/fleet.yaml", ""),
        ("db/Chart.yaml", CHART),
        ("db/templates/all.yaml", &documents(&[&secret, &stateful_set("1Gi")])),
    ];
    let (world, repo) = deployed(&files)?;
    let password = world.object("secret/db")["data"].clone();
    world.await_ready("app", &repo.remove("db")?.push()?)?;
    world.await_absent(&Cluster::deployment_path("app-db"))?;
    repo.git("revert --no-edit HEAD")?;
    world.await_ready("app", &repo.push()?)?;
    assert_eq!(world.object("secret/db")["data"], password);
    Ok(())
}

#[test]
fn a_claim_that_returns_to_git_while_prune_asks_is_not_deleted() -> Result<()> {
    let world = world()?;
    let (repo, commit) =
        publish(&world, "app", &[("cm.yaml", &config_map("cm", "1")), ("claim.yaml", &claim("data"))])?;
    bind(&world, "data")?;
    world.await_ready("app", &commit)?;
    world.await_ready("app", &repo.remove("claim.yaml")?.push()?)?;
    let revert = || world.await_ready("app", &repo.write("claim.yaml", claim("data"))?.push()?).map(drop);
    ballast_harness::Run::confirming(world.cli_command("prune app"), revert)?.expect(1, &["back in Git"])?;
    intact(&world, "persistentvolumeclaim/data");
    Ok(())
}

/// No check can tell these from a change that is meant. Each deploys the bundle to `default`, and not to `shop`.
#[test]
fn a_slip_that_moves_a_bundle_to_another_namespace_is_undone_by_a_revert() -> Result<()> {
    let world = world()?;
    let customized = |name| format!("targetCustomizations: [{{clusterName: {name}, defaultNamespace: shop}}]");
    let (repo, _) = publish(&world, "app", &[("fleet.yaml", &customized("local")), ("claim.yaml", &claim("data"))])?;
    let original = "persistentvolumeclaim/shop/data";
    world.await_field(original, "/metadata/name", "data")?;
    let uid = world.uid(original);
    for slip in [
        &*customized("locl"),
        "",
        "defaultNamespace: shop\ndefaultNamespace: default",
        "helm:\n  values:\n    defaultNamespace: shop",
    ] {
        repo.write("fleet.yaml", slip)?.push()?;
        await_retained(&world, "app", "PersistentVolumeClaim shop/data")?;
        repo.write("fleet.yaml", customized("local"))?.push()?;
        await_retained(&world, "app", "PersistentVolumeClaim default/data")?;
        assert_eq!(intact(&world, original), uid, "{slip}");
    }
    Ok(())
}

#[test]
fn prune_deletes_no_claim_that_a_version_which_has_yet_to_render_may_need() -> Result<()> {
    let (world, repo) = deployed(&[("cm.yaml", &config_map("cm", "1")), ("claim.yaml", "")])?;
    repo.write("claim.yaml", claim("data"))?.push()?;
    bind(&world, "data")?;
    world.await_ready("app", &repo.write("claim.yaml", "")?.push()?)?;
    repo.write("claim.yaml", claim("data"))?.write("cm.yaml", "[")?.push()?;
    await_error(&world, "app", "cm.yaml")?;
    world.cli("prune app --yes")?.expect(1, &["the newest version of app is not deployed yet"])?;
    intact(&world, "persistentvolumeclaim/data");
    Ok(())
}

#[test]
fn a_mark_that_only_git_has_protects_its_object_from_the_deletion_of_its_namespace() -> Result<()> {
    let marked = config_map("cm", "1")
        .replace("  name:", "  annotations: {kustomize.toolkit.fluxcd.io/reconcile: disabled}\n  name:");
    let (world, repo) = deployed(&[
        ("a/fleet.yaml", "{defaultNamespace: a, deleteNamespace: true}"),
        ("a/cm.yaml", &config_map("cm", "1")),
        ("b/fleet.yaml", "{defaultNamespace: b, deleteData: true}"),
        ("b/cm.yaml", &config_map("cm", "1")),
        ("b/namespace.yaml", "{apiVersion: v1, kind: Namespace, metadata: {name: b}}"),
    ])?;
    world.await_ready("app", &repo.write("a/cm.yaml", &marked)?.write("b/cm.yaml", &marked)?.push()?)?;
    world.cli("remove app --delete-workloads")?.expect(0, &["app is removed"])?;
    for object in ["namespace/a", "namespace/b", "configmap/a/cm", "configmap/b/cm"] {
        intact(&world, object);
    }
    Ok(())
}

#[test]
fn a_push_that_scales_a_stateful_set_down_retains_its_claims_whatever_its_policy() -> Result<()> {
    let set = |replicas: u8| {
        stateful_set("1Gi")
            .replace("whenDeleted", "whenScaled")
            .replace(r#""replicas":1"#, &format!(r#""replicas":{replicas}"#))
    };
    let (world, repo) = deployed(&[("db.yaml", &set(3))])?;
    let claims = ["persistentvolumeclaim/data-db-1", "persistentvolumeclaim/data-db-2"];
    let uids = claims.map(|claim| world.uid(claim));
    repo.write("db.yaml", set(1))?;
    let preview = world.cli("diff work/app")?;
    world.await_ready("app", &repo.push()?)?;
    world.await_absent(&path("pod/db-1"))?;
    for claim in claims {
        // The garbage collector has judged the claim once it has dropped the pod from its owners.
        wait_for("the claim to have one owner", || {
            let owners = world.get::<Value>(&path(claim))?.items("/metadata/ownerReferences").to_vec();
            anyhow::ensure!(owners.len() == 1 && owners[0]["kind"] == "Namespace", "{owners:?}");
            Ok(())
        })?;
    }
    assert_eq!(claims.map(|claim| intact(&world, claim)), uids);
    preview.expect(1, &["= retain PersistentVolumeClaim default/data-db-2", "2 to retain"])?;
    await_retained(&world, "app", "default/data-db-1 (data), PersistentVolumeClaim default/data-db-2 (data)")?;

    world.await_ready("app", &repo.write("db.yaml", set(2))?.push()?)?;
    await_retained(&world, "app", "retained: PersistentVolumeClaim default/data-db-2 (data);")?;
    world.cli("prune app --yes")?.expect(0, &["Deleted 1 object."])?;
    assert_eq!(intact(&world, claims[0]), uids[0]);
    Ok(())
}

#[test]
fn a_scale_down_retains_claims_under_a_policy_that_only_the_live_stateful_set_has() -> Result<()> {
    let set = |replicas: u8| stateful_set("1Gi").replace(r#""replicas":1"#, &format!(r#""replicas":{replicas}"#));
    let (world, repo) = deployed(&[("db.yaml", &set(2))])?;
    let claim = "persistentvolumeclaim/data-db-1";
    let uid = world.uid(claim);
    world.patch(
        "statefulset db",
        &json!({"spec": {"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}}}),
    )?;
    world.await_ready("app", &repo.write("db.yaml", set(1))?.push()?)?;
    await_retained(&world, "app", "default/data-db-1 (data)")?;
    world.await_absent(&path("pod/db-1"))?;
    assert_eq!(intact(&world, claim), uid);
    Ok(())
}
