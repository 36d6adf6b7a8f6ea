//! Artifacts and charts in a real registry, pushed by `oras` and `helm`, and signed by `cosign`.

use std::{fs, path::Path};

use anyhow::{Result, ensure};
use ballast_harness::{HostedRegistry, Registry, Run, WebServer, World};
use base64::{Engine, prelude::BASE64_STANDARD};
use bundle_model::api::{ConditionType, SourceStatus};
use serde_json::{Value, json};

/// The flags with which cosign signs in each of its formats, and asks no public service.
const BUNDLE: &str = "--signing-config services.json --trusted-root root.json";
const SIMPLE: &str = "--use-signing-config=false --new-bundle-format=false --tlog-upload=false";

struct Publisher {
    world: World,
    registry: Registry,
}

impl Publisher {
    /// The Secret `registry` has its login and its authority.
    fn new() -> Result<Self> {
        let world = World::new(Path::new(env!("CARGO_BIN_EXE_ballast")))?;
        let registry = Registry::start(&world.sandbox)?;
        let login = BASE64_STANDARD.encode(format!("{}:{}", Registry::USER, Registry::PASSWORD));
        let config = json!({"auths": {&registry.host: {"auth": login}}}).to_string();
        world.sandbox.write(".docker/config.json", &config)?;
        world.put_secret(
            "registry",
            &json!({".dockerconfigjson": config, "cacerts": fs::read_to_string(&registry.authority)?}),
        )?;
        world
            .sandbox
            .write("services.json", r#"{"mediaType": "application/vnd.dev.sigstore.signingconfig.v0.2+json"}"#)?;
        world
            .sandbox
            .write("root.json", r#"{"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1"}"#)?;
        Ok(Self { world, registry })
    }

    /// Any other host would be asked through a proxy that does not exist.
    fn run(&self, program: &str, line: &str) -> Result<String> {
        let mut command = self.world.command(program)?;
        command.envs([
            ("COSIGN_PASSWORD", ""),
            ("HTTPS_PROXY", "http://127.0.0.1:1"),
            ("HTTP_PROXY", "http://127.0.0.1:1"),
        ]);
        command.env("SSL_CERT_FILE", &self.registry.authority).args(line.split_whitespace());
        Ok(Run::of(&mut command)?.expect(0, &[])?.out)
    }

    fn url(&self, name: &str) -> String {
        format!("oci://{}/{name}", self.registry.host)
    }

    /// Pushes files as `flux push artifact` does, and returns the hex digits of the digest.
    fn push_files(&self, tag: &str, files: &[(&str, &str)]) -> Result<String> {
        let sandbox = &self.world.sandbox;
        let _ = fs::remove_dir_all(sandbox.folder().join("artifact"));
        files.iter().try_for_each(|(name, content)| sandbox.write(&format!("artifact/{name}"), content).map(drop))?;
        self.push_folder(tag)
    }

    fn push_folder(&self, tag: &str) -> Result<String> {
        let sandbox = &self.world.sandbox;
        Run::of(sandbox.command("tar").args(["--sort=name", "-czf", "files.tgz", "-C", "artifact", "."]))?
            .expect(0, &[])?;
        sandbox.write("config.json", "{}")?;
        let parts = "--config config.json:application/vnd.cncf.flux.config.v1+json \
                     files.tgz:application/vnd.cncf.flux.content.v1.tar+gzip";
        self.run("oras", &format!("push {}/app:{tag} {parts}", self.registry.host))?;
        self.digest(&format!("app:{tag}"))
    }

    /// An artifact with one ConfigMap.
    fn push(&self, tag: &str, value: &str) -> Result<String> {
        let config_map =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "cm"}, "data": {"value": value}});
        self.push_files(tag, &[("cm.yaml", &config_map.to_string())])
    }

    fn push_chart(&self, version: &str) -> Result<String> {
        let package = self.world.publish_chart("web", version)?;
        self.run("helm", &format!("push {} {}", package.display(), self.url("charts")))?;
        self.digest(&format!("charts/web:{}", version.replace('+', "_")))
    }

    fn digest(&self, reference: &str) -> Result<String> {
        Ok(self.run("oras", &format!("resolve {}/{reference}", self.registry.host))?.trim().replace("sha256:", ""))
    }

    /// Returns the public half.
    fn key(&self, name: &str) -> Result<String> {
        self.run("cosign", &format!("generate-key-pair --output-key-prefix {name}"))?;
        Ok(fs::read_to_string(self.world.sandbox.folder().join(format!("{name}.pub")))?)
    }

    fn sign(&self, name: &str, digest: &str, key: &str, format: &str) -> Result<()> {
        self.run(
            "cosign",
            &format!("sign --yes --key {key}.key {format} {}/{name}@sha256:{digest}", self.registry.host),
        )
        .map(drop)
    }

    fn follow(&self, mut spec: Value) -> Result<()> {
        spec["clientSecretName"] = "registry".into();
        self.world.add_repo("app", &self.url("app"), spec)
    }

    fn ensure_running(&self, name: &str, expected: &str) -> Result<()> {
        let found =
            self.world.kubectl(&format!("get configmap {name} --ignore-not-found -o jsonpath={{.data.value}}"))?;
        ensure!(found == expected, "{found:?} is deployed, and not {expected:?}");
        Ok(())
    }

    fn await_failure(&self, cause: &str, running: &str) -> Result<SourceStatus> {
        let status = self.world.await_repo("app", |status| status.failure.contains(cause))?;
        self.ensure_running("cm", running).map(|()| status)
    }
}

pub fn references(_: [String; 1]) -> Result<()> {
    let mut it = Publisher::new()?;
    let (first, _) = (it.push("1.9.0", "1.9.0")?, it.push("2.0.0", "2.0.0")?);
    it.world.ballast(&format!("add {} --semver 1.x --interval 1s --secret registry", it.url("app")))?;
    ensure!(it.world.await_ready("app", &first)?.tag == "1.9.0");
    it.push("1.11.0-rc.1", "candidate")?;
    let newer = it.push("1.10.0_build.1", "1.10.0")?;
    it.world.cli(&format!("wait app --commit sha256:{newer}"))?.expect(0, &["is ready"])?;
    it.ensure_running("cm", "1.10.0")?;
    it.world.cli("history app")?.expect(0, &[&newer[..7], &first[..7]])?;
    it.world.kubectl("delete gitrepo app -n fleet-local")?;

    it.follow(json!({"revision": format!("sha256:{first}")}))?;
    it.world.await_ready("app", &first)?;
    it.follow(json!({}))?;
    it.await_failure("has no latest", "1.9.0")?;
    for value in ["one", "two"] {
        it.world.await_ready("app", &it.push("latest", value)?)?;
    }
    // The ConfigMap is only behind a symlink to a hard link.
    let folder = it.world.sandbox.folder().join("artifact");
    fs::rename(folder.join("cm.yaml"), folder.join(".a"))?;
    fs::hard_link(folder.join(".a"), folder.join(".b"))?;
    std::os::unix::fs::symlink(".b", folder.join("cm.yaml"))?;
    it.world.await_ready("app", &it.push_folder("latest")?)?;
    it.push_files("latest", &[("README.md", "Nothing to deploy")])?;
    it.await_failure("no resource found", "two")?;

    // With polling off, a restart is no reason to follow a tag that has moved.
    let frozen = it.push("main", "frozen")?;
    it.follow(json!({"branch": "main", "disablePolling": true}))?;
    it.world.await_ready("app", &frozen)?;
    let moved = it.push("main", "moved")?;
    it.world.audit()?.until_at_rest()?;
    it.world.start_agent(|_| {})?;
    let mut writes = it.world.audit()?.until_at_rest()?;
    writes.retain(ballast_harness::Request::is_write);
    ensure!(writes.is_empty(), "{writes:#?}");
    ensure!(it.world.await_ready("app", &frozen)?.tag == "main");
    it.world.cli("sync app --wait")?.expect(0, &[&moved[..7]])?;

    it.push_chart("1.0.0")?;
    it.world.add_repo("app", &it.url("charts/web:1.0.0"), json!({"clientSecretName": "registry"}))?;
    it.await_failure("deploy that with a HelmOp", "moved")?;

    // The namespace's Git credentials are not for a registry, even where they would do.
    it.world.put_secret("gitcredential", &json!({"username": Registry::USER, "password": Registry::PASSWORD}))?;
    it.world.add_repo("app", &it.url("app:main"), json!({"insecureSkipTLSVerify": true}))?;
    it.await_failure("needs a username and password", "moved").map(drop)
}

pub fn hosted(_: [String; 1]) -> Result<()> {
    let it = Publisher::new()?;
    let (world, hosted) = (&it.world, HostedRegistry::before(&it.world, &it.registry)?);
    let set = |password: &str| {
        world.put_secret(
            "hosted",
            &json!({"username": Registry::USER, "password": password, "cacerts": hosted.authority_pem}),
        )
    };
    world.put_secret("signers", &json!({"cosign.pub": it.key("ours")?}))?;
    let (_, digest, _) = (it.push("1.0.0", "old")?, it.push("1.1.0", "new")?, it.push("2.0.0", "other")?);
    it.sign("app", &digest, "ours", BUNDLE)?;
    set("wrong-password")?;
    let spec = json!({"clientSecretName": "hosted", "semver": "1.x", "verify": {"secretName": "signers"}});
    world.add_repo("app", &format!("oci://{}/app", hosted.host), spec)?;
    it.await_failure("the registry refused the credentials", "")?;
    hosted.tamper(true);
    set(Registry::PASSWORD)?;
    it.await_failure("does not match the digest", "")?;
    hosted.tamper(false);
    world.await_ready("app", &digest)?;
    ensure!(!world.sandbox.log("agent").contains("-password"));
    it.ensure_running("cm", "new")
}

pub fn signatures(_: [String; 1]) -> Result<()> {
    let it = Publisher::new()?;
    let (world, ours, theirs) = (&it.world, it.key("ours")?, it.key("theirs")?);
    world.put_secret("signers", &json!({"ours.pub": format!("\u{feff}{}", ours.replace('\n', "\r\n"))}))?;
    it.follow(json!({"verify": {"secretName": "signers"}}))?;
    let (mut running, mut signed) = ("", String::new());
    for (value, format, stranger) in
        [("bundle", BUNDLE, "by the cosign key "), ("simple", SIMPLE, "that it does not name")]
    {
        signed = it.push("latest", value)?;
        let status = it.await_failure(&format!("the tag latest, at sha256:{signed:.7}, is not signed"), running)?;
        ensure!(ConditionType::GitPolling.find(&status.conditions).is_some_and(|it| it.reason == "Unverified"));
        it.sign("app", &signed, "theirs", format)?;
        it.await_failure(stranger, running)?;
        it.sign("app", &signed, "ours", format)?;
        ensure!(world.await_ready("app", &signed)?.signer.ends_with("(ours.pub)"));
        running = value;
    }

    // Our signature of one artifact, under the name of another's.
    let other = it.push("latest", "forged")?;
    it.run("oras", &format!("tag {}/app:sha256-{signed}.sig sha256-{other}.sig", it.registry.host))?;
    it.await_failure("(ours.pub) that does not match it", running)?;

    // Our key vouches only for a report about it.
    let attested = it.push("staging", "attested")?;
    world.sandbox.write("report.json", "{}")?;
    let subject = format!("{}/app@sha256:{attested}", it.registry.host);
    it.run("cosign", &format!("attest --yes --key ours.key {BUNDLE} --type custom --predicate report.json {subject}"))?;
    it.run("oras", &format!("tag {subject} latest"))?;
    it.await_failure(&format!("{attested:.7}, is not signed"), running)?;

    let trust_new_key = |algorithm: &str| -> Result<()> {
        let generate = format!("genpkey -out other.pem -algorithm {algorithm}");
        Run::of(world.sandbox.command("openssl").args(generate.split_whitespace()))?.expect(0, &[])?;
        it.run("cosign", "import-key-pair --yes --key other.pem --output-key-prefix other")?;
        let public = fs::read_to_string(world.sandbox.folder().join("other.pub"))?;
        world.put_secret("signers", &json!({"keys": format!("{theirs}{public}")}))
    };
    for algorithm in ["RSA", "EC -pkeyopt ec_paramgen_curve:P-384"] {
        trust_new_key(algorithm)?;
        let digest = it.push("latest", algorithm)?;
        it.sign("app", &digest, "other", BUNDLE)?;
        world.await_ready("app", &digest)?;
        running = algorithm;
    }
    trust_new_key("ED25519")?;
    it.await_failure("or cosign public keys for ECDSA or RSA", running)?;
    world.put_secret("signers", &json!({"damaged": ours.replace("MFk", "MAk")}))?;
    it.await_failure("damaged in the Secret of spec.verify must have", running).map(drop)
}

pub fn signed_helm_op(_: [String; 1]) -> Result<()> {
    let it = Publisher::new()?;
    let (world, key) = (&it.world, it.key("ours")?);
    let await_failure = |cause: &str| world.await_helm_op("shop", |status| status.failure.contains(cause));
    let await_ready =
        |version: &str| world.await_helm_op("shop", |status| status.version == version && status.is_ready());
    let first = it.push_chart("1.0.0")?;
    let mut spec = json!({"helm": {"repo": it.url("charts/web"), "version": "1.x"}, "helmSecretName": "registry", "pollingInterval": "1s"});
    world.add_helm_op("shop", &spec)?;
    await_ready("1.0.0")?;

    world.put_secret("signers", &json!({}))?;
    spec["verify"] = json!({"secretName": "signers"});
    world.add_helm_op("shop", &spec)?;
    await_failure("has no cosign public key")?;
    world.put_secret("signers", &json!({"cosign.pub": key}))?;
    let second = it.push_chart("1.1.0+build.1")?;
    await_failure(&format!("{second:.7}, is not signed"))?;
    it.ensure_running("shop-web", "1.0.0")?;
    it.sign("charts/web", &second, "ours", BUNDLE)?;
    ensure!(await_ready("1.1.0+build.1")?.signer.ends_with("(cosign.pub)"));

    it.sign("charts/web", &first, "ours", SIMPLE)?;
    for tag in ["1.9.0", "1.099.0"] {
        it.run("oras", &format!("tag {}/charts/web:1.0.0 {tag}", it.registry.host))?;
        await_failure(&format!("the tag {tag} is on version 1.0.0 of the chart"))?;
    }
    it.ensure_running("shop-web", "1.1.0+build.1")
}

pub fn signed_charts_of_bundles(_: [String; 1]) -> Result<()> {
    let it = Publisher::new()?;
    let (world, server) = (&it.world, WebServer::start(&it.world)?);
    let chart = it.push_chart("1.0.0")?;
    let files = [
        ("a/fleet.yaml", &*format!("helm: {{repo: '{}', version: 1.0.0}}", it.url("charts/web"))),
        ("b/fleet.yaml", &*format!("helm: {{repo: '{}files', chart: web, version: 1.0.0}}", server.url)),
    ];
    let artifact = it.push_files("latest", &files)?;
    let authorities = fs::read_to_string(&it.registry.authority)? + &server.authority()?;
    world.put_secret(
        "helm",
        &json!({"username": Registry::USER, "password": Registry::PASSWORD, "cacerts": authorities}),
    )?;
    let mut spec = json!({"helmSecretName": "helm", "helmRepoURLRegex": it.url("charts")});
    it.follow(spec.clone())?;
    world.await_ready("app", &artifact)?;

    // What was downloaded before has met no check.
    world.put_secret("signers", &json!({"cosign.pub": it.key("ours")?}))?;
    it.sign("app", &artifact, "ours", BUNDLE)?;
    spec["verify"] = json!({"secretName": "signers"});
    it.follow(spec.clone())?;
    it.await_failure(&format!("{chart:.7}, is not signed"), "")?;
    it.await_failure("only a chart in an OCI registry can have a cosign signature", "")?;
    spec["verify"]["unsignedCharts"] = json!([server.url]);
    it.follow(spec)?;
    it.await_failure(&format!("{chart:.7}, is not signed"), "")?;

    // The chart that is signed takes the place of the one that was not, with no new commit or spec.
    world.sandbox.write(
        "unpacked/templates/more.yaml",
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: more}, data: {value: signed}}",
    )?;
    it.sign("charts/web", &it.push_chart("1.0.0")?, "ours", SIMPLE)?;
    world.await_ready("app", &artifact)?;
    it.ensure_running("more", "signed")
}
