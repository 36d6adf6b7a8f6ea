//! Keys, their faults and their limits, in the agent.

use super::{AgeKey, ONLY_DATA, PASSWORD, assert_hidden, await_entry, secret};
use crate::{fixtures::*, tenants::admit_tenant};

fn await_undecrypted(world: &World, bundle: &str, text: &str) -> Result<()> {
    let error = await_error(world, bundle, text)?;
    assert!(error.starts_with("db.yaml: "), "{error}");
    let conditions = world.await_state(bundle, ErrApplied)?.conditions;
    assert_eq!(ConditionType::Deployed.find(&conditions).unwrap().reason, "DecryptionFailed");
    Ok(())
}

#[test]
fn a_file_that_cannot_be_decrypted_is_named_with_its_cause_and_the_running_version_stays() -> Result<()> {
    let (world, key) = (world()?, AgeKey::new());
    key.install(&world, "ballast-system", "sops-age")?;
    let first = key.encrypt(&world, "db.yaml", secret("db", PASSWORD), ONLY_DATA)?;
    let (repo, commit) = publish(&world, "app", &[("db.yaml", &first), ("cm.yaml", &config_map("cm", "1"))])?;
    world.await_ready("app", &commit)?;

    let (next, stranger) = (key.encrypt(&world, "db.yaml", secret("db", "next"), ONLY_DATA)?, AgeKey::new());
    let edited = next.replace("name: db", "name: db\n    labels: {edited: by-hand}");
    repo.write("cm.yaml", config_map("cm", "2"))?;
    for (file, cause) in [
        (
            stranger.encrypt(&world, "db.yaml", secret("db", "next"), "")?,
            &*format!(
                "{}, and that key is missing: age.agekey in the Secret ballast-system/sops-age has another",
                stranger.public
            ),
        ),
        (next.replace("    age:", "    pgp:"), "for PGP only"),
        (next.replace("password:", "renamed:"), "the value of stringData.renamed cannot be decrypted"),
        (stranger.encrypt(&world, "db.bin", secret("db", "next"), "")?, "that key is missing"),
        (edited.clone(), "its MAC does not match"),
    ] {
        repo.write("db.yaml", file)?.push()?;
        await_undecrypted(&world, "app", cause)?;
        await_entry(&world, "db", "password", PASSWORD)?;
        assert_eq!(world.object("configmap/cm")["data"]["value"], "1");
    }
    world.await_ready("app", &repo.write("fleet.yaml", "decryption: {ignoreMAC: true}")?.push()?)?;
    await_entry(&world, "db", "password", "next")
}

#[test]
fn a_key_is_rotated_and_a_change_to_its_secret_is_tried_at_once() -> Result<()> {
    let (world, old, new) = (world()?, AgeKey::new(), AgeKey::post_quantum());
    let (audit, both) = (world.audit()?, format!("{ONLY_DATA} --age {},{}", old.public, new.public));
    let (repo, commit) =
        publish(&world, "app", &[("db.yaml", &old.encrypt(&world, "db.yaml", secret("db", "a"), &both)?)])?;
    await_undecrypted(&world, "app", "the Secret ballast-system/sops-age does not exist")?;
    let reads = || audit.matching(|it| it.verb == "get" && it.uri.ends_with("secrets/sops-age")).map(|all| all.len());
    wait_for("a watch of the Secret", || {
        let watches = audit.matching(|it| it.uri.contains("fieldSelector") && it.uri.contains("sops-age"))?;
        anyhow::ensure!(!watches.is_empty() && reads()? > 1, "there is none");
        Ok(())
    })?;
    old.install(&world, "ballast-system", "sops-age")?;
    world.await_ready("app", &commit)?;

    let keys = json!({"stringData": {"new.agekey": new.file}});
    world.patch("secret sops-age -n ballast-system", &keys)?;
    repo.write("new.yaml", new.encrypt(&world, "new.yaml", secret("new", "b"), ONLY_DATA)?)?;
    world.await_ready(
        "app",
        &repo.write("old.yaml", old.encrypt(&world, "old.yaml", secret("old", "c"), "")?)?.push()?,
    )?;
    world.patch("secret sops-age -n ballast-system", &json!({"data": {"age.agekey": null}}))?;
    world.await_ready("app", &repo.remove("old.yaml")?.push()?)?;
    await_entry(&world, "db", "password", "a").and(await_entry(&world, "new", "password", "b"))
}

#[test]
fn a_tenant_decrypts_only_with_keys_that_its_account_may_read() -> Result<()> {
    let (world, shared, others, own) = (world()?, AgeKey::new(), AgeKey::new(), AgeKey::new());
    admit_tenant(&world)?;
    shared.install(&world, "ballast-system", "sops-age")?;
    others.install(&world, "default", "keys")?;
    own.install(&world, "team", "keys")?;
    // Even a tenant that may read the shared keys has to name them.
    world.kubectl("create role keys -n ballast-system --verb=get --resource=secrets --resource-name=sops-age")?;
    world.kubectl("create rolebinding keys -n ballast-system --role=keys --serviceaccount=ballast-system:team")?;
    let repo = world.git.create("app")?;
    let push = |key: &AgeKey, reference: &str| {
        repo.write("fleet.yaml", format!("defaultNamespace: team\ndecryption: {{{reference}}}"))?;
        repo.write("db.yaml", key.encrypt(&world, "db.yaml", secret("db", PASSWORD), ONLY_DATA)?)?.push()
    };
    push(&shared, "")?;
    world.add_repo("app", &repo.url, json!({"serviceAccount": "team"}))?;
    await_undecrypted(&world, "app", "must name a Secret in decryption.secretRef")?;
    push(&others, "secretRef: {name: keys, namespace: default}")?;
    await_undecrypted(&world, "app", "the bundle's account may not read the Secret default/keys")?;
    assert!(!world.exists("secret/team/db"));
    world.await_ready("app", &push(&own, "secretRef: {name: keys}")?)?;
    await_entry(&world, "team/db", "password", PASSWORD)
}

#[test]
fn plaintext_reaches_no_status_event_or_log() -> Result<()> {
    let (mut world, key) = (world_without_agent()?, AgeKey::new());
    world.start_agent(|agent| _ = agent.arg("--log-level=trace"))?;
    key.install(&world, "ballast-system", "sops-age")?;
    let repo = world.git.create("app")?;
    let labelled = config_map("cm", "1").replace("  name:", &format!("  labels: {{a: '{PASSWORD}!'}}\n  name:"));
    let service = SERVICE.replace("port: 80", &format!("port: 80, protocol: {PASSWORD}"));
    let patch = format!("[{{op: remove, path: /data/{PASSWORD}}}]");
    for (name, content, flags) in [
        ("refused/it.yaml", &service, "--encrypted-regex ^spec$"),
        ("label/it.yaml", &labelled, "--encrypted-regex ^labels$"),
        ("named/it.yaml", &config_map(&PASSWORD.to_lowercase(), PASSWORD), ""),
        ("drift/it.yaml", &config_map("drift", PASSWORD), ONLY_DATA),
        ("chart/secrets.yaml", &format!("password: {PASSWORD}"), ""),
        ("path/kustomization.yaml", &format!("resources: ['../../../{PASSWORD}']"), ""),
        ("kustomize/patch.txt", &patch, ""),
    ] {
        repo.write(&format!("{}/fleet.yaml", name.split_once('/').unwrap().0), "")?;
        repo.write(name, key.encrypt(&world, name, content, flags)?)?;
    }
    repo.write("chart/fleet.yaml", "helm: {valuesFiles: [secrets.yaml]}")?.write("chart/Chart.yaml", CHART)?;
    repo.write("chart/templates/it.yaml", "{{ .Values.password | upper | fail }}")?;
    let kustomization = "{resources: [cm.yaml], patches: [{path: patch.txt, target: {name: cm}}]}";
    repo.write("kustomize/kustomization.yaml", kustomization)?
        .write("kustomize/cm.yaml", config_map("cm", "1"))?
        .push()?;
    world.add_repo("app", &repo.url, json!({}))?;
    for bundle in ["refused", "label", "chart", "kustomize"] {
        await_error(&world, &format!("app-{bundle}"), "--reveal")?;
    }
    await_error(&world, "app-path", "an encrypted file has a fault")?;
    world.await_state("app-named", Ready).and(world.await_state("app-drift", Ready))?;
    world.patch("configmap drift", &json!({"data": {"value": "edited"}}))?;
    world.await_state("app-drift", Modified)?;

    assert_hidden(&world.kubectl("get gitrepos,bundles,bundledeployments,events -A -o json")?);
    assert_hidden(&world.sandbox.log("agent"));
    repo.write("drift/it.yaml", key.encrypt(&world, "it.yaml", config_map("new", PASSWORD), ONLY_DATA)?)?;
    for line in ["status app", "drift app", "diff work/app", "validate work/app"] {
        assert_hidden(&format!("{:?}", key.cli(&world, line)?));
    }
    for line in ["status app-chart --reveal", "validate work/app --reveal"] {
        assert!(key.cli(&world, line)?.mentions(&PASSWORD.to_uppercase()), "{line}");
    }
    Ok(())
}

#[test]
fn a_chart_fails_on_an_undecrypted_file_that_it_reads_and_on_no_other() -> Result<()> {
    let world = world()?;
    let file = AgeKey::new().encrypt(&world, "password.txt", PASSWORD, "")?;
    let repo = world.git.create("app")?;
    for (bundle, read) in [
        ("named", r#".Files.Get "keys/db.txt""#),
        ("globbed", r#"(.Files.Glob "keys/*").AsConfig"#),
        ("other", r#"(.Files.Glob "pages/*").AsConfig"#),
    ] {
        repo.write(&format!("{bundle}/fleet.yaml"), "")?.write(&format!("{bundle}/Chart.yaml"), CHART)?;
        repo.write(&format!("{bundle}/templates/it.yaml"), secret(bundle, &format!("x{{{{ {read} | sha256sum }}}}")))?;
        repo.write(&format!("{bundle}/keys/db.txt"), &file)?;
    }
    repo.push()?;
    world.add_repo("app", &repo.url, json!({}))?;
    for bundle in ["app-named", "app-globbed"] {
        await_error(&world, bundle, "keys/db.txt: it is encrypted with SOPS for")?;
    }
    world.await_state("app-other", Ready).map(drop)
}
