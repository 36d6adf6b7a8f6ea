//! Commits and tags that the real `git` has signed, with `ssh-keygen` and `gpg`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use ballast_harness::{Repo, Run, World, ssh_key};
use bundle_model::api::ConditionType;
use serde_json::json;

struct Signing {
    world: World,
    repo: Repo,
}

impl Signing {
    fn new(spec: &serde_json::Value) -> Result<Self> {
        let world = World::new(Path::new(env!("CARGO_BIN_EXE_ballast")))?;
        let repo = world.git.create("app")?;
        world.add_repo("app", &repo.url, spec.clone())?;
        Ok(Self { world, repo })
    }

    /// Pushes a ConfigMap with this value. `key` is that of Git's `user.signingKey`, or empty.
    fn push(&self, value: &str, key: &str) -> Result<String> {
        self.repo.git(&format!("config commit.gpgSign {}", !key.is_empty()))?;
        self.repo.git(&format!("config user.signingKey {}", if key.is_empty() { "none" } else { key }))?;
        let config_map =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "cm"}, "data": {"value": value}});
        self.repo.write("cm.yaml", config_map.to_string())?.push()
    }

    /// The path of a new SSH key, and its public half.
    fn ssh_key(&self, name: &str, kind: &str) -> Result<(String, String)> {
        self.repo.git("config gpg.format ssh")?;
        let (_, public) = ssh_key(&self.world.sandbox, name, kind)?;
        Ok((self.world.sandbox.folder().join(name).display().to_string(), public))
    }

    fn await_refusal(&self, cause: &str, running: &str) -> Result<()> {
        let status = self.world.await_repo("app", |status| status.failure.contains(cause))?;
        let reason = ConditionType::GitPolling.find(&status.conditions).map(|it| it.reason.as_str());
        ensure!(reason == Some("Unverified"), "{status:#?}");
        let found = self.world.kubectl("get configmap cm --ignore-not-found -o jsonpath={.data.value}")?;
        ensure!(found == running, "{found} is deployed");
        Ok(())
    }

    fn gpg(&self, line: &str) -> Result<String> {
        let mut command = self.world.sandbox.command("gpg");
        command.args(["--batch", "--pinentry-mode=loopback", "--passphrase="]).args(line.split_whitespace());
        Ok(Run::of(&mut command)?.expect(0, &[])?.out)
    }

    /// The fingerprints of a user's key and its subkeys.
    fn fingerprints(&self, user: &str) -> Result<Vec<String>> {
        let listing = self.gpg(&format!("--list-keys --with-colons {user}"))?;
        Ok(listing.lines().filter_map(|line| Some(line.strip_prefix("fpr")?.replace(':', ""))).collect())
    }
}

impl Drop for Signing {
    /// GnuPG's agent leaves the sandbox's process group.
    fn drop(&mut self) {
        let _ = self.world.sandbox.command("gpgconf").args(["--kill", "gpg-agent"]).output();
    }
}

pub fn ssh(_: [String; 1]) -> Result<()> {
    let it = Signing::new(&json!({"verify": {"secretName": "signers"}}))?;
    let Signing { world, repo } = &it;
    let keys = [it.ssh_key("a", "ed25519")?, it.ssh_key("b", "rsa")?, it.ssh_key("c", "ecdsa")?];
    let [(_, first), (_, second), (_, third)] = &keys;
    let allowed =
        format!("\u{feff}# Release keys\r\nrelease@example.invalid namespaces=\"git\" {second}\r\n{third} third\r\n");
    it.push("unsigned", "")?;
    world.put_secret("signers", &json!({"a.sshpub": first, "allowed_signers": allowed}))?;
    it.await_refusal("is not signed", "")?;
    for (key, _) in &keys {
        let signer = world.await_ready("app", &it.push("signed", key)?)?.signer;
        let listed = Run::of(world.sandbox.command("ssh-keygen").args(["-lf", key]))?.out;
        ensure!(signer.contains(listed.split(' ').nth(1).context("no fingerprint")?), "{signer}");
    }
    let signed = repo.git("cat-file commit HEAD")?;

    let unsigned = it.push("unsigned", "")?;
    it.await_refusal(&format!("commit {unsigned:.7} is not signed"), "signed")?;
    world.cli(&format!("wait app --commit {unsigned}"))?.expect(1, &["is not signed"])?;
    // The signature of one commit, on the files of another.
    let forged = format!("tree {}{}\n", repo.git("rev-parse HEAD^{tree}")?, &signed[signed.find('\n').unwrap_or(0)..]);
    let forged = repo.git(&format!("hash-object -t commit -w {}", world.sandbox.write("forged", forged)?.display()))?;
    repo.git(&format!("push --force origin {forged}:refs/heads/trunk"))?;
    it.await_refusal("(third) that does not match it", "signed")?;

    let (stranger, strangers_half) = it.ssh_key("d", "ed25519")?;
    let commit = it.push("new", &stranger)?;
    it.await_refusal("which is not among the trusted keys", "signed")?;
    for (index, lead) in [r#"old valid-before="20200101""#, "cert-authority", "@revoked"].iter().enumerate() {
        world.put_secret("signers", &json!({format!("keys-{index}"): format!("{lead} {strangers_half}")}))?;
        it.await_refusal(&format!("keys-{index} in the Secret of spec.verify must have"), "signed")?;
        world.kubectl("delete secret signers -n fleet-local")?;
    }
    world.put_secret("signers", &json!({"keys": strangers_half}))?;
    world.await_ready("app", &commit)?;
    world.put_secret("signers", &json!({"keys": first}))?;
    it.await_refusal("which is not among the trusted keys", "new")
}

pub fn staged(_: [String; 1]) -> Result<()> {
    let it = Signing::new(&json!({}))?;
    let Signing { world, repo } = &it;
    let (key, public) = it.ssh_key("a", "ed25519")?;
    world.await_ready("app", &it.push("running", "")?)?;
    world.ballast("pause app")?;
    let unsigned = it.push("unsigned", "")?;
    world.await_repo("app", |status| status.commit == unsigned)?;
    world.put_secret("signers", &json!({"keys": public}))?;
    world.patch("gitrepo app -n fleet-local", &json!({"spec": {"verify": {"secretName": "signers"}}}))?;
    world.cli("resume app")?.expect(1, &["stay paused"])?;
    world.audit()?.until_at_rest()?;
    it.await_refusal("is not signed", "running")?;
    repo.git("reset --hard HEAD~1")?;
    world.await_ready("app", &it.push("signed", &key)?)?;
    ensure!(!world.running_agent()?.log().contains("default/app:3"), "the staged version was deployed on the way");
    Ok(())
}

pub fn openpgp(_: [String; 1]) -> Result<()> {
    let it = Signing::new(&json!({"verify": {"secretName": "signers"}}))?;
    let (world, past) = (&it.world, "--faked-system-time 20200101T000000");
    it.gpg("--quick-generate-key rsa@example.invalid rsa2048 sign never")?;
    it.gpg("--quick-generate-key stranger@example.invalid ed25519 sign never")?;
    it.gpg(&format!("{past} --quick-generate-key sub@example.invalid ed25519 cert never"))?;
    let primary = it.fingerprints("sub@")?.remove(0);
    it.gpg(&format!("{past} --quick-add-key {primary} ed25519 sign 1d"))?;
    let (subkey, expired) = (it.fingerprints("sub@")?.remove(1), it.gpg("--armor --export sub@")?);
    it.gpg(&format!("--quick-set-expire {primary} never {subkey}"))?;
    let (rsa, renewed) = (it.gpg("--armor --export rsa@")?, it.gpg("--armor --export sub@")?);

    world.put_secret("signers", &json!({"keys.asc": format!("{rsa}{expired}").replace('\n', "\r\n")}))?;
    let signer = world.await_ready("app", &it.push("rsa", "rsa@")?)?.signer;
    ensure!(signer == format!("the OpenPGP key {} (rsa@example.invalid)", it.fingerprints("rsa@")?[0]), "{signer}");
    it.push("stranger", "stranger@")?;
    it.await_refusal(&format!("{}, which is not among", it.fingerprints("stranger@")?[0]), "rsa")?;
    world.sandbox.write(".gnupg/gpg.conf", "digest-algo SHA1")?;
    it.push("weak", "rsa@")?;
    it.await_refusal("weaker than SHA-256", "rsa")?;
    world.sandbox.write(".gnupg/gpg.conf", "")?;

    let commit = it.push("subkey", &subkey)?;
    it.await_refusal("has expired", "rsa")?;
    world.put_secret("signers", &json!({"renewed.asc": renewed}))?;
    world.await_ready("app", &commit)?;

    it.push("late", &subkey)?;
    let revocation =
        std::fs::read_to_string(world.sandbox.folder().join(format!(".gnupg/openpgp-revocs.d/{primary}.rev")))?;
    it.gpg(&format!(
        "--import {}",
        world.sandbox.write("revocation", revocation.replace(":-----", "-----"))?.display()
    ))?;
    world.await_ready("app", &it.repo.git("rev-parse HEAD")?)?;
    world.put_secret("signers", &json!({"renewed.asc": renewed, "revoked.asc": it.gpg("--armor --export sub@")?}))?;
    it.await_refusal("which is revoked", "late")
}

pub fn tags(_: [String; 1]) -> Result<()> {
    let mut it = Signing::new(&json!({"semver": "1.x", "verify": {"secretName": "signers"}}))?;
    let (key, public) = it.ssh_key("a", "ed25519")?;
    it.world.put_secret("signers", &json!({"key": public}))?;
    let tag = |it: &Signing, line: &str| it.repo.git(&format!("tag {line}")).and(it.repo.git("push --tags origin"));
    let release = |it: &Signing, name: &str| {
        let commit = it.push(name, "")?;
        tag(it, &format!("--local-user={key} --message=Release {name}")).map(|_| commit)
    };
    release(&it, "v1.0.0")?;
    it.world.await_ready("app", &release(&it, "v1.1.0")?)?;

    tag(&it, "v1.2.0 v1.0.0")?;
    it.await_refusal("the tag v1.2.0 was made under another name", "v1.1.0")?;
    let signed = it.push("signed", &key)?;
    tag(&it, "v1.3.0")?;
    it.await_refusal("the tag v1.3.0 is not signed", "v1.1.0")?;
    let set = |it: &Signing, spec| it.world.patch("gitrepo app -n fleet-local", &json!({"spec": spec}));
    set(&it, json!({"revision": "v1.2.0"}))?;
    it.await_refusal("another name, and commit", "v1.1.0")?;
    set(&it, json!({"revision": null, "verify": {"mode": "HEAD"}}))?;
    it.world.await_ready("app", &signed)?;
    set(&it, json!({"verify": {"mode": "TagAndHEAD"}}))?;
    let commit = release(&it, "v1.4.0")?;
    it.await_refusal(&format!("commit {commit:.7} is not signed"), "signed")?;

    // With polling off, a new agent stays at the commit, and must find its tag again.
    set(&it, json!({"verify": {"mode": "Tag"}, "disablePolling": true}))?;
    it.world.await_ready("app", &commit)?;
    release(&it, "v1.5.0")?;
    it.world.start_agent(|_| {})?;
    it.world.put_secret("signers", &json!({"key": it.ssh_key("b", "ed25519")?.1}))?;
    it.await_refusal("the tag v1.4.0 is signed by", "v1.4.0")
}
