//! What not every machine has: sshd, an OCI registry, a proxy, and the right to mount a small disk.

use std::{fs, io, path::Path};

use anyhow::{Result, ensure};
use ballast_harness::{Agent, Registry, Sshd, WebServer, World, ssh_key, start_proxy};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

/// Any value: it says that they are.
pub const VARIABLES: [&str; 1] = ["BALLAST_TEST_SERVICES"];
const CONFIG_MAP: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: cm}}";

fn await_error(world: &World, text: &str) -> Result<()> {
    world.await_repo("app", |status| status.display.error && status.display.message.contains(text)).map(drop)
}

pub fn ssh(_: [String; 1]) -> Result<()> {
    let world = World::new(Path::new(env!("CARGO_BIN_EXE_ballast")))?;
    let keys = [
        ssh_key(&world.sandbox, "a", "ed25519")?,
        ssh_key(&world.sandbox, "b", "rsa")?,
        ssh_key(&world.sandbox, "c", "ed25519")?,
    ];
    let [(ed25519, first), (rsa, second), (stranger, strangers_half)] = &keys;
    let sshd = Sshd::start(&world.sandbox, &[first, second])?;
    let known = |key: &str| format!("{} {key}\n", sshd.host);
    let repo = world.git.create("app")?;
    let commit = repo.write("cm.yaml", CONFIG_MAP)?.push()?;
    let set = |key: &str, hosts: &str| world.put_secret("git", &json!({"ssh-privatekey": key, "known_hosts": hosts}));

    world.add_repo(
        "app",
        &format!("{}app", sshd.url),
        json!({"clientSecretName": "git", "insecureSkipTLSVerify": true}),
    )?;
    let revoked = format!("@revoked * {}\n{}", sshd.host_keys[0], known(&sshd.host_keys[0]));
    for hosts in [String::new(), known(strangers_half), revoked] {
        set(stranger, &known(&sshd.host_keys[0]))?;
        await_error(&world, "the server refused the credentials")?;
        set(ed25519, &hosts)?;
        await_error(&world, "put the server's key in the Secret's known_hosts")?;
    }
    ensure!(!world.sandbox.log("sshd").contains("Accepted publickey"), "it signed in to a host that it did not know");
    set(ed25519, &format!("# ours\r\nother ssh-rsa short\n|1|cut {second}\n{}", known(&sshd.host_keys[0])))?;
    world.await_ready("app", &commit)?;

    // The server's other key, hashed, from the shared ConfigMap.
    let hosts = world.sandbox.write("hosts", known(&sshd.host_keys[1]))?;
    world.sandbox.command("ssh-keygen").arg("-Hf").arg(&hosts).output()?;
    set(rsa, "")?;
    await_error(&world, "known_hosts")?;
    world.kubectl("create configmap known-hosts -n ballast-system --from-file=known_hosts=hosts")?;
    let inner = world.git.create("inner")?;
    inner.write("cm.yaml", CONFIG_MAP.replace("cm}", "inner}"))?.push()?;
    ensure!(
        world.await_ready("app", &repo.add_submodule("inner", "../inner", &inner)?.push()?)?.resource_counts.ready == 2
    );
    ensure!(!world.sandbox.log("agent").contains("PRIVATE KEY"));
    Ok(())
}

pub fn registry(_: [String; 1]) -> Result<()> {
    let world = World::new(Path::new(env!("CARGO_BIN_EXE_ballast")))?;
    let registry = Registry::start(&world.sandbox)?;
    let url = format!("oci://{}/charts", registry.host);
    for version in ["1.0.0", "1.1.0", "2.0.0"] {
        let (package, authority) = (world.publish_chart("web", version)?, registry.authority.display());
        let login = format!("--username {} --password {}", Registry::USER, Registry::PASSWORD);
        world.run("helm", &format!("push {} {url} --ca-file {authority} {login}", package.display()))?;
    }
    let authority = BASE64_STANDARD.encode(std::fs::read(&registry.authority)?);
    let set = |password: &str| {
        let entry = json!({"username": Registry::USER, "password": password, "caBundle": authority});
        world.put_secret("helm", &json!({"secrets-path.yaml": json!({"apps/*": entry}).to_string()}))
    };

    let repo = world.git.create("app")?;
    repo.write("apps/a/fleet.yaml", format!("{{name: a, helm: {{repo: '{url}/web', version: '<2'}}}}"))?;
    repo.write("apps/b/fleet.yaml", format!("{{name: b, helm: {{chart: '{url}/web', version: 2.0.0}}}}"))?;
    repo.write("apps/d/fleet.yaml", format!("{{name: d, helm: {{repo: '{url}/web', chart: other, version: 1.0.0}}}}"))?;
    repo.write("apps/e/fleet.yaml", format!("{{name: e, helm: {{repo: '{url}', chart: web, version: 1.1.0}}}}"))?;
    let dependent = format!(
        "{{apiVersion: v2, name: c, version: 1.0.0, dependencies: [{{name: web, version: 1.0.x, repository: '{url}'}}]}}"
    );
    let commit = repo.write("apps/c/fleet.yaml", "name: c")?.write("apps/c/Chart.yaml", dependent)?.push()?;
    let add = |regex: &str| {
        world.add_repo("app", &repo.url, json!({"helmSecretNameForPaths": "helm", "helmRepoURLRegex": regex}))
    };
    set(Registry::PASSWORD)?;
    add("oci://elsewhere/")?;
    await_error(&world, "helmRepoURLRegex does not match")?;
    set("wrong-password")?;
    add(&url)?;
    await_error(&world, "401")?;
    set(Registry::PASSWORD)?;
    world.await_ready("app", &commit)?;
    let versions = world.kubectl("get configmap a-web b-web c-web d-web e-web -o jsonpath={.items[*].data.value}")?;
    ensure!(versions == "1.1.0 2.0.0 1.0.0 1.0.0 1.1.0", "{versions}");
    ensure!(!world.sandbox.log("agent").contains("-password"));
    Ok(())
}

pub fn proxy(_: [String; 1]) -> Result<()> {
    let mut world = World::without_agent(Path::new(env!("CARGO_BIN_EXE_ballast")))?;
    let (proxy, server) = (start_proxy(&world.sandbox)?, WebServer::start(&world)?);
    server.admit_only("me", "git-password");
    world.start_agent(|agent| _ = agent.env("HTTPS_PROXY", &proxy))?;
    world.put_secret("gitcredential", &json!({"username": "me", "password": "git-password"}))?;
    let repo = world.git.create("app")?;
    let commit = repo.write("cm.yaml", CONFIG_MAP)?.push()?;
    world.add_repo("app", &format!("{}app", server.url), json!({"caBundle": server.ca_bundle()}))?;
    world.await_ready("app", &commit)?;
    let tunnel = format!("CONNECT {}", server.url.trim_start_matches("https://").trim_end_matches('/'));
    ensure!(world.sandbox.log("proxy").contains(&tunnel), "{}", world.sandbox.log("proxy"));

    world.start_agent(|agent| {
        _ = agent.env("HTTPS_PROXY", proxy.replace("proxy-password", "wrong")).env("NO_PROXY", "127.0.0.1");
    })?;
    world.await_ready("app", &repo.push()?)?;
    ensure!(!world.sandbox.log("agent").contains("-password"));
    Ok(())
}

pub fn full_disk(_: [String; 1]) -> Result<()> {
    // The mount is private to the agent, and goes with it. We reach it through that process's root.
    const ON_SMALL_DISK: &str = r#"mount -t tmpfs -o size=4m tmpfs "$TMPDIR" && echo $$ >pid && exec "$@""#;
    let binary = env!("CARGO_BIN_EXE_ballast");
    let world = World::without_agent(Path::new(binary))?;
    let disk = world.sandbox.folder().join("disk");
    fs::create_dir(&disk)?;
    let mut command = world.sandbox.command("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", ON_SMALL_DISK, "sh", binary, "run", "--kubeconfig"]);
    command.arg(&world.agent_kubeconfig).env("TMPDIR", &disk);
    let agent = Agent::spawn(world.sandbox.clone(), "agent", &mut command)?;
    agent.await_log("running")?;

    let repo = world.git.create("app")?;
    let commit = repo.write("cm.yaml", CONFIG_MAP)?.push()?;
    world.add_repo("app", &repo.url, json!({}))?;
    world.await_ready("app", &commit)?;

    // The cache of one remote must make room for another.
    for name in ["one", "two"] {
        let large = world.git.create(name)?;
        let mut noise = vec![0; 2500 << 10];
        io::Read::read_exact(&mut fs::File::open("/dev/urandom")?, &mut noise)?;
        let commit = large.write(".large", noise)?.write("fleet.yaml", "")?.push()?;
        world.add_repo(name, &large.url, json!({"disablePolling": true}))?;
        world.await_ready(name, &commit)?;
    }
    ensure!(!agent.log().contains("cannot fetch"));

    let pid = fs::read_to_string(world.sandbox.folder().join("pid"))?;
    let filler = format!("/proc/{}/root{}/filler", pid.trim(), disk.display());
    // A poll that ends frees a little, so the disk is topped up until one fails.
    ballast_harness::wait_for("the disk to fill", || {
        let _ = io::copy(&mut io::repeat(0), &mut fs::File::options().create(true).append(true).open(&filler)?);
        ensure!(agent.log().contains("cannot fetch"));
        Ok(())
    })?;
    let commit = repo.write("cm.yaml", CONFIG_MAP.replace("cm}", "next}"))?.push()?;
    await_error(&world, "No space left on device")?;
    ensure!(world.kubectl("get configmaps -o name")? == "configmap/cm");

    fs::remove_file(filler)?;
    world.await_ready("app", &commit)?;
    ensure!(world.kubectl("get configmaps -o name")? == "configmap/next");
    Ok(())
}
