//! Other programs as they are: Git servers, Helm, kubeconfigs and IPv6.

use std::{
    ffi::OsStr,
    fs,
    io::{self, Read, Write},
    net::{Ipv4Addr, Ipv6Addr, TcpListener, TcpStream},
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{Path, PathBuf},
    thread,
    time::{Duration, SystemTime},
};

use anyhow::Context;
use ballast_harness::{GitServer, Run, Sandbox, Tools, WebServer};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};

use crate::fixtures::*;

fn script(sandbox: &Sandbox, name: &str, text: &str) -> Result<PathBuf> {
    let path = sandbox.write(name, format!("#!/bin/sh\n{text}\n"))?;
    fs::set_permissions(&path, fs::Permissions::from_mode(0o700))?;
    Ok(path)
}

fn parsed(yaml: &str) -> Result<Vec<Value>> {
    Ok(bundle_model::yaml::documents(yaml.as_bytes())?.into_iter().map(|document| document.value).collect())
}

/// Writes the administrator's kubeconfig with a change, as `edited`.
fn edit_kubeconfig(world: &World, change: impl FnOnce(&mut Value)) -> Result<PathBuf> {
    let mut config = serde_json::from_slice(&fs::read(world.kubeconfig())?)?;
    change(&mut config);
    world.sandbox.write("edited", format!("# Ours.\n{config:#}"))
}

#[test]
fn a_git_server_may_offer_ntlm_lack_shallow_fetch_and_have_refs_that_are_not_utf8() -> Result<()> {
    let world = world()?;
    let server = WebServer::start(&world)?;
    let repo = world.git.create("app")?;
    let first = repo.write("cm.yaml", config_map("app", "1"))?.push()?;
    fs::write(repo.remote.join(OsStr::from_bytes(b"refs/heads/caf\xe9")), format!("{first}\n"))?;
    world.put_secret("git", &json!({"username": "me", "password": "wrong-password"}))?;
    let add = |revision: &str| {
        let spec = json!({"caBundle": server.ca_bundle(), "clientSecretName": "git", "revision": revision});
        world.add_repo("app", &format!("{}app", server.url), spec)
    };
    add("")?;
    world.await_ready("app", &first)?;
    assert!(server.visits().iter().all(|visit| visit.authorization.is_none()), "a public server got the login");

    server.challenge_with(&["Bearer", "Basic realm=\"tfs\"", "Negotiate", "NTLM"]);
    server.admit_only("me", "password");
    await_repo_error(&world, "app", "the server refused the credentials")?;
    world.put_secret("git", &json!({"username": "me", "password": "password"}))?;
    world.await_ready("app", &repo.push()?)?;
    server.challenge_with(&["Negotiate"]);
    world.await_ready("app", &repo.push()?)?;

    server.withhold_shallow_fetch();
    world.await_ready("app", &repo.write("cm.yaml", config_map("app", "2"))?.push()?)?;
    add(&first)?;
    world.await_field("configmap/app", "/data/value", "1")
}

#[test]
fn the_agent_serves_and_fetches_over_both_ip_families_and_the_last_flag_wins() -> Result<()> {
    let mut world = world_without_agent()?;
    let port = world.sandbox.port()?;
    world.start_agent(|agent| _ = agent.args(["--listen=127.0.0.1:0", &format!("--listen=:{port}")]))?;
    let probe = |mut stream: TcpStream| {
        stream.write_all(b"GET /readyz HTTP/1.0\r\n\r\n")?;
        io::read_to_string(stream)
    };
    assert!(probe(TcpStream::connect((Ipv4Addr::LOCALHOST, port))?)?.contains(" 200 "));
    if TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_err() {
        return Ok(writeln!(io::stderr(), "Skipped the checks of IPv6, which this host lacks")?);
    }
    assert!(probe(TcpStream::connect((Ipv6Addr::LOCALHOST, port))?)?.contains(" 200 "));

    let (git, web) = (GitServer::start(world.sandbox.clone(), "::1")?, WebServer::start_on(&world, "::1")?);
    let (repo, library) = (git.create("app")?, git.create("library")?);
    library.write("c/Chart.yaml", CHART)?.write("c/templates/cm.yaml", config_map("from-git", "1"))?.push()?;
    world.publish_chart("web", "1.0.0")?;
    let options =
        |name: &str, helm: Value| repo.write(&format!("{name}/fleet.yaml"), json!({"helm": helm}).to_string());
    options("git", json!({"chart": format!("git::{}//c", library.url)}))?;
    options("indexed", json!({"repo": format!("{}files", web.url), "chart": "web"}))?;
    let commit = options("archive", json!({"chart": format!("{}files/web-1.0.0.tgz", web.url)}))?.push()?;
    world.add_repo("app", &format!("{}app", web.url), json!({"caBundle": web.ca_bundle()}))?;
    assert_eq!(world.await_ready("app", &commit)?.resource_counts.ready, 3);
    Ok(())
}

#[test]
fn a_helm_that_is_too_old_is_refused_and_a_helm_is_asked_its_version_once() -> Result<()> {
    let mut world = world_without_agent()?;
    let (sandbox, real) = (world.sandbox.clone(), Tools::get()?.path("helm")?.display());
    let (asked, path) = (sandbox.log_path("asked"), sandbox.folder().join("other"));
    let install = |version: &str| {
        let answer = format!("echo >>{}; echo {version}", asked.display());
        let draft = script(
            &sandbox,
            "other/draft",
            &format!("if [ $1 = version ]; then {answer}; else exec {real} \"$@\"; fi"),
        )?;
        anyhow::Ok(fs::rename(draft, path.join("helm"))?)
    };
    install("v3.19.0+g3d8990f")?;
    world.start_agent(|agent| _ = agent.env("PATH", &path))?;
    let files = [("Chart.yaml", CHART), ("templates/cm.yaml", &config_map("cm", "1"))];
    let (repo, _) = publish(&world, "app", &files)?;
    let refusal = "helm: the program on PATH is v3.19.0, which is too old; install version 4 or later";
    world.await_deployment("app", |_, status| {
        false_message(ConditionType::Deployed, &status.conditions).contains(refusal)
    })?;
    assert!(!world.exists("configmap/cm"));

    install("v4.0.0")?;
    for value in ["2", "3"] {
        world.await_ready("app", &repo.write("templates/cm.yaml", config_map("cm", value))?.push()?)?;
    }
    assert_eq!(sandbox.log("asked").lines().count(), 2);

    install("v3.19.0")?;
    for (command, code) in [("render", 1), ("validate", 1), ("diff", 2)] {
        repo.write("templates/cm.yaml", config_map("cm", "4"))?;
        Run::of(world.cli_command(command).current_dir(&repo.work).env("PATH", &path))?.expect(code, &[refusal])?;
    }
    Ok(())
}

#[test]
fn a_chart_with_a_helmignore_renders_what_helm_template_renders() -> Result<()> {
    let (sandbox, helm) = (Sandbox::new()?, Tools::get()?.path("helm")?);
    let listing = "{apiVersion: v1, kind: ConfigMap, metadata: {name: 'files-{{ .Chart.Name }}'}, \
                   data: {names: '{{ range $name, $_ := .Files.Glob \"**\" }}{{ if ne $name \".helmignore\" }}{{ $name }} {{ end }}{{ end }}'}}";
    for (folder, name) in [("app", "top"), ("app/charts/sub", "sub"), ("packed", "packed")] {
        sandbox.write(&format!("{folder}/Chart.yaml"), CHART.replace("chart", name))?;
        sandbox.write(&format!("{folder}/templates/files.yaml"), listing)?;
        for file in ["old.yaml", "a.yaml.bak", "ci/b.yaml"] {
            let object = config_map(&format!("{name}-{}", file.replace('/', "-")), "1");
            sandbox.write(&format!("{folder}/templates/{file}"), object)?;
        }
        for file in ["README.md", "docs/README.md", "ci", "!x", "a*", "x1"] {
            sandbox.write(&format!("{folder}/{file}"), "text")?;
        }
    }
    sandbox.write("app/charts/sub/.helmignore", "x1\nci/")?;
    Run::of(sandbox.command(helm).args(["package", "packed", "--destination", "app/charts"]))?.expect(0, &[])?;

    let objects = |run: Run| {
        let all = parsed(&run.expect(0, &[])?.out)?.into_iter();
        let mut all: Vec<_> = all.map(|object| format!("{} {}", object["metadata"]["name"], object["data"])).collect();
        all.sort();
        anyhow::Ok(all)
    };
    for rules in [
        "old.yaml\n*.bak",
        "\u{feff}/README.md\r\n  # A comment.\r\n ci/ \r\n",
        "templates/old.yaml\ncharts/*/docs\n*/README.md",
        "[!]x\na\\*\nx[0-9]\n[^A-Zdtc]??.yaml",
        "charts/sub/\n/templates/*/",
        "*.tgz\n![a-zC]*",
    ] {
        sandbox.write("app/.helmignore", rules)?;
        let ours = Run::of(
            sandbox.command(BINARY).args(["render", "app"]).env("PATH", helm.parent().unwrap_or(Path::new("/"))),
        )?;
        assert_eq!(objects(ours)?, objects(Run::of(sandbox.command(helm).args(["template", "app"]))?)?, "{rules}");
    }
    Ok(())
}

/// Serves SOCKS5 until the process ends, and connects each client to this port of loopback, whatever it asks for.
fn start_socks_proxy(port: u16) -> Result<String> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let url = format!("socks5://{}", listener.local_addr()?);
    let relay = move |mut client: TcpStream| {
        // A greeting with one method, and then a request for an IPv4 address.
        client.read_exact(&mut [0; 3])?;
        client.write_all(&[5, 0])?;
        client.read_exact(&mut [0; 10])?;
        client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        let (mut from, mut to) = (server.try_clone()?, client.try_clone()?);
        thread::spawn(move || io::copy(&mut from, &mut to));
        io::copy(&mut client, &mut server)
    };
    thread::spawn(move || listener.incoming().flatten().for_each(|client| drop(thread::spawn(move || relay(client)))));
    Ok(url)
}

#[test]
fn a_kubeconfig_may_have_a_socks_proxy_an_exec_plugin_or_an_oidc_provider() -> Result<()> {
    let world = world()?;
    let admin: Value = serde_json::from_slice(&fs::read(world.kubeconfig())?)?;
    let (token, status) = (admin.text("/users/0/user/token"), || world.cli("status --kubeconfig edited"));
    let sign_in_with = |user: Value| edit_kubeconfig(&world, |config| config["users"][0]["user"] = user);

    let port = admin.text("/clusters/0/cluster/server").rsplit(':').next().unwrap().parse()?;
    let proxy = start_socks_proxy(port)?;
    edit_kubeconfig(&world, |config| {
        let cluster = &mut config["clusters"][0]["cluster"];
        (cluster["server"], cluster["proxy-url"]) = ("https://127.0.0.1:1".into(), proxy.into());
    })?;
    status()?.expect(0, &[])?;

    let body = r#"echo "$KUBERNETES_EXEC_INFO" >>plugin.log; if [ -e "$1" ]; then echo "$LATER"; else echo "$FIRST"; : >"$1"; fi"#;
    let plugin = script(&world.sandbox, "plugin", body)?;
    let lasting = json!({"token": token, "expirationTimestamp": "2999-01-01T00:00:00+02:00"});
    let expired = json!({"token": "stale", "expirationTimestamp": "2001-01-01T00:00:00Z"});
    for (name, first, runs) in [("a", json!({"token": token}), 1), ("b", lasting.clone(), 1), ("c", expired, 2)] {
        let variable =
            |name: &str, status: &Value| json!({"name": name, "value": json!({"status": status}).to_string()});
        let env = [variable("FIRST", &first), variable("LATER", &lasting)];
        sign_in_with(json!({"exec": {"command": plugin, "args": [name], "env": env, "provideClusterInfo": true}}))?;
        world.sandbox.write("plugin.log", "")?;
        status()?.expect(0, &[])?;
        assert_eq!(world.sandbox.log("plugin").matches("\"server\":\"https://127.0.0.1").count(), runs, "{first}");
    }
    sign_in_with(json!({"exec": {"command": "absent", "installHint": "Ask the platform team."}}))?;
    status()?.expect(1, &["the exec plugin absent is not installed. Ask the platform team."])?;

    // The provider takes each refresh token once. The API server's token states no expiry, so each command renews it.
    let provider = WebServer::start(&world)?;
    provider.issue_id_token(token);
    let oidc = |expiry: u64| {
        let claims = BASE64_URL_SAFE_NO_PAD.encode(json!({"exp": expiry}).to_string());
        let config = json!({
            "idp-issuer-url": provider.url, "idp-certificate-authority-data": provider.ca_bundle(), "client-id": "cli",
            "id-token": format!("e30.{claims}.x"), "refresh-token": "refresh-0",
        });
        sign_in_with(json!({"auth-provider": {"name": "oidc", "config": config}}))
    };
    oidc(1 << 34)?;
    status()?.expect(1, &["Sign in to the cluster again"])?;
    assert!(provider.visits().is_empty());
    let file = oidc(1000)?;
    status()?.expect(0, &[])?;
    Run::of(world.cli_command("status").env("KUBECONFIG", &file))?.expect(0, &[])?;
    let saved = fs::read_to_string(file)?;
    assert!(saved.starts_with("# Ours.") && saved.contains("\"refresh-2\"") && saved.contains(token));
    oidc(1000)?;
    status()?.expect(1, &["cannot renew the OIDC token: the server answered 400"]).map(drop)
}

#[test]
fn cluster_add_prints_the_real_deadline_and_a_kubeconfig_that_works_where_ours_does() -> Result<()> {
    let hub = world_without_agent()?;
    edit_kubeconfig(&hub, |config| {
        let cluster = &mut config["clusters"][0]["cluster"];
        *cluster = json!({"server": cluster["server"], "insecure-skip-tls-verify": true});
    })?;
    let warnings = ["issues no token for as long as 1day", "insecure-skip-tls-verify"];
    let run = hub.cli("cluster add edge --kubeconfig edited --kubeconfig-out joined")?.expect(0, &warnings)?;
    hub.kubectl("--kubeconfig joined get bundledeployments")?;

    let joined = parsed(&fs::read_to_string(hub.sandbox.folder().join("joined"))?)?.remove(0);
    let claims = joined.text("/users/0/user/token").split('.').nth(1).context("it is no JWT")?;
    let claims: Value = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(claims)?)?;
    let expiry = SystemTime::UNIX_EPOCH + Duration::from_secs(claims["exp"].as_u64().context("it has no expiry")?);
    run.expect(0, &[&format!("Before {}", humantime::format_rfc3339_seconds(expiry))])?;
    assert_eq!(hub.cli("cluster add edge --valid-for 1h")?.expect(0, &[])?.err, "");
    Ok(())
}
