//! Private repositories, of Git and of charts, over TLS.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    thread,
};

use ballast_harness::{Repo, WebServer};

use crate::fixtures::*;

const PASSWORD: &str = "s3cret-p@ss";

fn pushed(world: &World, name: &str) -> Result<(Repo, String)> {
    let repo = world.git.create(name)?;
    let commit = repo.write("cm.yaml", config_map(name, "1"))?.push()?;
    Ok((repo, commit))
}

fn assert_unspoken(world: &World, secret: &str) {
    let statuses = world.kubectl("get gitrepos,bundles,bundledeployments -A -o jsonpath={.items[*].status}").unwrap();
    assert!(!statuses.contains(secret) && !world.sandbox.log("agent").contains(secret));
}

#[test]
fn a_password_is_sent_to_its_own_server_alone_and_a_new_one_is_used_at_once() -> Result<()> {
    let world = world()?;
    let (server, stranger) = (WebServer::start(&world)?, WebServer::start(&world)?);
    server.admit_only("me", PASSWORD);
    stranger.admit_only("someone", "else");
    let (repo, commit) = pushed(&world, "app")?;
    let url = format!("{}app", server.url);
    let add = |spec: Value| world.add_repo("app", &url, spec);

    add(json!({}))?;
    await_repo_error(&world, "app", "for a private authority, set spec.caBundle")?;
    add(json!({"insecureSkipTLSVerify": true}))?;
    await_repo_error(&world, "app", "needs a username and password")?;
    add(json!({"caBundle": server.ca_bundle(), "clientSecretName": "git", "pollingInterval": "1h"}))?;
    await_repo_error(&world, "app", "spec.clientSecretName names the Secret git, which does not exist")?;
    world.put_secret("git", &json!({"username": "me", "password": "wrong-password"}))?;
    await_repo_error(&world, "app", "the server refused the credentials")?;
    world.put_secret("git", &json!({"username": "me", "password": format!("{PASSWORD}\n")}))?;
    world.await_ready("app", &commit)?;

    // A submodule on the same server has the credentials, and nested ones are followed.
    let ((inner, _), (outer, _)) = (pushed(&world, "inner")?, pushed(&world, "outer")?);
    outer.add_submodule("inner", &format!("{}inner", server.url), &inner)?.push()?;
    let commit = repo.add_submodule("vendor/outer", "../outer", &outer)?.push()?;
    outer.write("cm.yaml", config_map("outer", "later"))?.push()?;
    world.put_secret("gitcredential", &json!({"username": "me", "password": PASSWORD}))?;
    add(json!({"insecureSkipTLSVerify": true}))?;
    world.await_ready("app", &commit)?;
    assert!(world.exists("configmap/inner") && world.object("configmap/outer").text("/data/value") == "1");

    repo.add_submodule("foreign", &format!("{}inner", stranger.url), &inner)?.push()?;
    await_repo_error(&world, "app", "foreign: cannot fetch the submodule")?;
    let elsewhere = stranger.url.replace("https://127.0.0.1", "localhost");
    world.add_repo(
        "moved",
        &format!("{}redirect/{elsewhere}app", server.url),
        json!({"insecureSkipTLSVerify": true}),
    )?;
    await_repo_error(&world, "moved", "redirect")?;
    assert!(!stranger.visits().is_empty() && stranger.visits().iter().all(|visit| visit.authorization.is_none()));
    assert!(world.exists("configmap/inner"));

    world.kubectl("delete secret -n fleet-local gitcredential")?;
    let (_, commit) = pushed(&world, "inline")?;
    let inline = format!("{}inline", server.url.replace("://", "://me:s3cret-p%40ss@"));
    world.add_repo("inline", &inline, json!({"caBundle": server.ca_bundle(), "branch": "absent"}))?;
    await_repo_error(&world, "inline", "it has no branch")?;
    assert_unspoken(&world, "s3cret");
    world.add_repo("inline", &inline, json!({"caBundle": server.ca_bundle()}))?;
    world.await_ready("inline", &commit).map(drop)
}

#[test]
fn a_github_app_trades_its_key_for_one_token() -> Result<()> {
    let world = world()?;
    let server = WebServer::start(&world)?;
    let key = server.install_app(7, 42)?;
    let (repo, commit) = pushed(&world, "app")?;
    let secret =
        |id: &str| json!({"github_app_id": id, "github_app_installation_id": "42", "github_app_private_key": key});
    world.put_secret("app", &secret("8"))?;
    world.add_repo(
        "app",
        &format!("{}app", server.url),
        json!({"caBundle": server.ca_bundle(), "clientSecretName": "app"}),
    )?;
    await_repo_error(&world, "app", "cannot get a token for the GitHub App: the server answered 401")?;

    world.put_secret("app", &secret("7"))?;
    world.await_ready("app", &commit)?;
    let trades = || server.visits().iter().filter(|visit| visit.path.ends_with("/access_tokens")).count();
    let before = trades();
    world.await_ready("app", &repo.write("cm.yaml", config_map("app", "2"))?.push()?)?;
    assert_eq!(trades(), before);
    assert_unspoken(&world, WebServer::APP_TOKEN);
    Ok(())
}

#[test]
fn charts_come_from_a_repository_by_range_with_their_dependencies() -> Result<()> {
    let mut world = world()?;
    let (private, public) = (WebServer::start(&world)?, WebServer::start(&world)?);
    private.admit_only("me", PASSWORD);
    for (name, version) in [("web", "1.0.0"), ("web", "1.2.0"), ("web", "2.0.0"), ("db", "3.1.0"), ("db", "3.2.0")] {
        world.publish_chart(name, version)?;
    }
    let (charts, open_charts) = (format!("{}files", private.url), format!("{}files", public.url));
    let authorities = [private.authority()?, public.authority()?].join("\n");
    world.put_secret("helm", &json!({"username": "me", "password": PASSWORD, "cacerts": authorities}))?;

    let repo = world.git.create("app")?;
    let (in_git, _) = pushed(&world, "in-git")?;
    in_git
        .write("charts/c/Chart.yaml", CHART)?
        .write("charts/c/templates/cm.yaml", config_map("from-git", "1"))?
        .push()?;
    let dependencies = format!(
        "{{apiVersion: v2, name: top, version: 1.0.0, dependencies: [{{name: db, version: ~3, repository: '{open_charts}'}}, \
         {{name: chart, version: 1.0.0, repository: 'file://../../library'}}]}}"
    );
    repo.write(
        "apps/ranged/fleet.yaml",
        format!("{{name: ranged, helm: {{repo: '{charts}', chart: web, version: ^1.0}}}}"),
    )?;
    repo.write("apps/archive/fleet.yaml", format!("{{name: archive, helm: {{chart: '{charts}/web-2.0.0.tgz'}}}}"))?;
    repo.write("apps/git/fleet.yaml", format!("helm: {{chart: 'git::{}//charts/c?ref=trunk'}}", in_git.url))?;
    repo.write("apps/top/fleet.yaml", "name: top")?.write("apps/top/Chart.yaml", dependencies)?;
    repo.write("apps/top/Chart.lock", "dependencies: [{name: db, version: 3.1.0}]")?;
    let commit = repo
        .write("library/Chart.yaml", CHART)?
        .write("library/templates/cm.yaml", config_map("library", "1"))?
        .push()?;
    let add = |world: &World, regex: &str| {
        world.add_repo(
            "app",
            &repo.url,
            json!({"paths": ["apps"], "helmSecretName": "helm", "helmRepoURLRegex": regex}),
        )
    };

    add(&world, "")?;
    await_repo_error(&world, "app", "no credentials were sent, since helmRepoURLRegex does not match")?;
    await_repo_error(&world, "app", "/files/index.yaml : 401 Unauthorized")?;
    world.await_state("top", Ready)?;
    assert!(private.visits().iter().all(|visit| visit.authorization.is_none()));
    add(&world, &private.url.replace('.', r"\."))?;
    world.await_ready("app", &commit)?;
    let version = |world: &World, name: &str| world.object(&format!("configmap/{name}")).text("/data/value").to_owned();
    assert_eq!(
        ["ranged-web", "archive-web", "top-db", "library", "from-git"].map(|name| version(&world, name)),
        ["1.2.0", "2.0.0", "3.1.0", "1", "1"]
    );
    assert!(public.visits().iter().all(|visit| visit.authorization.is_none()));
    assert_unspoken(&world, PASSWORD);

    // A restart asks no chart server and so upgrades nothing. A commit resolves the range again.
    world.publish_chart("web", "1.3.0")?;
    let visits = (private.visits().len(), public.visits().len());
    world.start_agent(|_| {})?;
    world.audit()?.until_at_rest()?;
    assert_eq!((private.visits().len(), version(&world, "ranged-web").as_str()), (visits.0, "1.2.0"));
    world.await_ready("app", &repo.push()?)?;
    assert_eq!((public.visits().len(), version(&world, "ranged-web").as_str()), (visits.1, "1.3.0"));

    // A chart that is published late is found without another commit.
    let commit = repo
        .write(
            "apps/ranged/fleet.yaml",
            format!("{{name: ranged, helm: {{repo: '{charts}', chart: web, version: 4.x}}}}"),
        )?
        .push()?;
    await_repo_error(&world, "app", "\"apps/ranged\": cannot fetch the chart")?;
    assert_eq!(version(&world, "ranged-web"), "1.3.0");
    world.publish_chart("web", "4.0.0")?;
    world.await_ready("app", &commit)?;
    assert_eq!(version(&world, "ranged-web"), "4.0.0");
    Ok(())
}

#[test]
fn a_chart_archive_needs_a_trusted_certificate_unless_that_check_is_switched_off() -> Result<()> {
    let world = world()?;
    let server = WebServer::start(&world)?;
    world.publish_chart("web", "1.0.0")?;
    let config = format!("helm: {{chart: '{}files/web-1.0.0.tgz'}}", server.url);
    let (repo, commit) = publish(&world, "app", &[("fleet.yaml", &config)])?;
    await_repo_error(&world, "app", "certificate")?;
    world.put_secret("helm", &json!({"insecureSkipVerify": "true"}))?;
    world.add_repo("app", &repo.url, json!({"helmSecretName": "helm", "helmRepoURLRegex": server.url}))?;
    world.await_ready("app", &commit).map(drop)
}

#[test]
fn a_chart_archive_is_asked_of_the_agents_proxy() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}", listener.local_addr()?);
    // It is both the proxy and the chart's server. Only a request to a proxy has the whole URL.
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: String = lines.take_while(|line| !line.is_empty()).collect();
            let status = if head.starts_with("GET http://") { 502 } else { 404 };
            let _ = write!(stream, "HTTP/1.1 {status} No\r\ncontent-length: 0\r\n\r\n");
        }
    });
    let mut world = world_without_agent()?;
    world.start_agent(|agent| _ = agent.env("HTTP_PROXY", &url))?;
    publish(&world, "app", &[("fleet.yaml", &format!("helm: {{chart: '{url}/web-1.0.0.tgz'}}"))])?;
    await_repo_error(&world, "app", "the server answered 502")
}
