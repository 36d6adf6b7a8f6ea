//! An encrypted password on its way through a hub.

use ballast_harness::{Request, ssh_key};
use base64::{Engine, prelude::BASE64_STANDARD};

use super::{AgeKey, PASSWORD, assert_hidden, await_entry, secret};
use crate::{
    fixtures::*,
    hub::{add_repo, await_released, await_status, install_hub, join},
};

#[test]
fn a_signed_password_reaches_the_cluster_that_alone_has_the_key_and_an_unsigned_push_does_not() -> Result<()> {
    let ([mut hub, mut edge], key) = (worlds()?, AgeKey::new());
    install_hub(&mut hub)?;
    join(&hub, &mut edge, "edge", "env=prod")?;
    key.install(&edge, "ballast-system", "sops-age")?;
    let repo = hub.git.create("app")?;
    ssh_key(&hub.sandbox, "signer", "ed25519")?;
    hub.kubectl("create secret generic signers -n fleet-default --from-file=signer.pub")?;
    let signing_key = format!("user.signingKey {}", hub.sandbox.folder().join("signer").display());
    for setting in ["gpg.format ssh", "commit.gpgSign true", &signing_key] {
        repo.git(&format!("config {setting}"))?;
    }
    let customizations = "[{clusterSelector: {matchLabels: {env: prod}}, helm: {valuesFiles: [prod.yaml]}}]";
    repo.write("fleet.yaml", format!("{{helm: {{valuesFiles: [dev.yaml]}}, targetCustomizations: {customizations}}}"))?;
    repo.write("dev.yaml", AgeKey::new().encrypt(&hub, "dev.yaml", "password: dev", "")?)?;
    repo.write("prod.yaml", key.encrypt(&hub, "prod.yaml", format!("password: {PASSWORD}"), "")?)?;
    let commit =
        repo.write("Chart.yaml", CHART)?.write("templates/db.yaml", secret("db", "{{ .Values.password }}"))?.push()?;
    add_repo(&hub, &repo.url, json!({"verify": {"secretName": "signers"}}))?;
    await_released(&hub, &commit)?;
    await_entry(&edge, "db", "password", PASSWORD)?;

    let (before, audit) = (edge.object("secret/db"), edge.audit()?);
    repo.git("config commit.gpgSign false")?;
    let unsigned = repo.write("prod.yaml", key.encrypt(&hub, "prod.yaml", "password: intruder", "")?)?.push()?;
    await_status(&hub, "gitrepos/app", |status| status["failure"] == format!("commit {unsigned:.7} is not signed"))?;
    let requests = audit.until_at_rest()?;
    let is_change =
        |it: &Request| it.is_write() && it.is_on("bundledeployments") && it.object_ref.subresource.is_empty();
    assert!(!requests.iter().any(is_change), "{requests:#?}");
    assert_eq!(edge.object("secret/db"), before);

    let secrets: Value = hub.get("/api/v1/secrets")?;
    for data in secrets.items("/items").iter().filter_map(|it| it["data"].as_object()).flat_map(|it| it.values()) {
        assert_hidden(&String::from_utf8_lossy(&BASE64_STANDARD.decode(data.text(""))?));
    }
    assert_eq!(hub.stored("render"), [""; 0]);
    assert_hidden(
        &(hub.kubectl("get gitrepos,bundles,bundledeployments,events -A -o json")? + &hub.sandbox.log("agent")),
    );
    Ok(())
}
