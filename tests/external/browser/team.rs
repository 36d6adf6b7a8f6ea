//! The web view as the chart runs it, with a real OpenID Connect provider.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use ballast_harness::{Browser, Node, Repo, Showcase, WebView, World, start_identity_provider, wait_for};
use bundle_model::object::Lookup;
use serde_json::{Value, json};

use super::{Tab, worlds};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/chart");
const PASSWORD: &str = "hunter2-do-not-show";

const TEAM: &str = "
{apiVersion: v1, kind: Namespace, metadata: {name: TEAM}}
---
apiVersion: fleet.cattle.io/v1alpha1
kind: BundleNamespaceMapping
metadata: {name: local, namespace: TEAM}
bundleSelector: {}
namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: fleet-local}}
---
apiVersion: fleet.cattle.io/v1alpha1
kind: GitRepo
metadata: {name: TEAM, namespace: TEAM}
spec: {repo: 'URL', pollingInterval: 1s, targetNamespace: TEAM, targets: [{clusterName: local}]}
";

/// It puts a value of a Secret into a pod, a ConfigMap and the message of a Rollout.
const LEAKY: &str = "
{apiVersion: v1, kind: ConfigMap, metadata: {name: db}, data: {url: '{{ .Values.password }}'}}
---
apiVersion: v1
kind: Pod
metadata: {name: db}
spec: {nodeName: stand-in, containers: [{name: db, image: 'db:1', args: ['{{ .Values.password }}']}]}
---
apiVersion: ballast.dev/v1alpha1
kind: Rollout
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  template: {metadata: {labels: {app: db}}, spec: {containers: [{name: db, image: '{{ .Values.password }}'}]}}
  strategy: {canary: {stableService: '{{ .Values.password }}', canaryService: other}}
";

pub fn team(_: [String; 1]) -> Result<()> {
    let [mut world] = worlds()?;
    world.kubectl("create namespace ballast-system")?;
    world.start_agent(|_| {})?;
    let port = world.sandbox.port()?;
    let issuer = start_identity_provider(&world.sandbox, &format!("http://127.0.0.1:{port}/auth/callback"))?;
    let (kubeconfig, flags) = install_chart(&world, port, &issuer)?;
    let (shop, node) = (deploy_teams(&world)?, Node::start_in(&world, "shop")?);
    let tab =
        Tab { view: WebView::start_with(&world, &kubeconfig, port, &flags)?, browser: Browser::start(&world.sandbox)? };

    a_link_leads_through_the_login_to_its_page(&world, &tab)?;
    an_open_log_ends_with_the_role(&world, &node, &tab)?;
    nothing_of_a_secret_is_shown(&world, &shop, &node, &tab)?;
    an_action_has_the_users_rights_and_name(&world, &tab)?;
    nobody_becomes_a_system_identity(&tab)
}

/// Returns a kubeconfig of the view's ServiceAccount, and the flags of its Deployment.
fn install_chart(world: &World, port: u16, issuer: &str) -> Result<(PathBuf, String)> {
    let template = |values: &str| {
        world.run("helm", &format!("template ballast {CHART} -n ballast-system --set ui.enabled=true,ui.url=http://127.0.0.1:{port}{values}"))
    };
    ensure!(template("").is_err_and(|error| error.to_string().contains("needs a login")));
    world.apply(&template(&format!(
        ",ui.oidc.issuer={issuer},ui.oidc.clientID=ballast,ui.oidc.secretName=oidc,replicas=0"
    ))?)?;
    let arguments = |name: &str| {
        let deployment: Value = world.get(&format!("/apis/apps/v1/namespaces/ballast-system/deployments/{name}"))?;
        anyhow::Ok(
            deployment
                .items("/spec/template/spec/containers/0/args")
                .iter()
                .map(|it| it.text("").to_owned())
                .collect::<Vec<_>>(),
        )
    };
    ensure!(arguments("ballast")?.contains(&format!("--ui-url=http://127.0.0.1:{port}")));
    world.sandbox.write("oidc/client-secret", "client-secret\n")?;
    let flags = arguments("ballast-ui")?[2..].join(" ").replace("/etc/ballast/", "");
    let mut config: Value = serde_json::from_slice(&std::fs::read(world.kubeconfig())?)?;
    config["users"][0]["user"] = json!({"token": world.kubectl("-n ballast-system create token ballast-ui")?});
    Ok((world.sandbox.write("ui.kubeconfig", config.to_string())?, flags))
}

/// Returns the repository of the team `shop`.
fn deploy_teams(world: &World) -> Result<Repo> {
    let (shop, payroll) = (world.git.create("shop")?, world.git.create("payroll")?);
    shop.write("web/fleet.yaml", "")?.write("web/app.yaml", Showcase::workload("web", "1", 1))?;
    shop.write("web/pod.yaml", "{apiVersion: v1, kind: Pod, metadata: {name: chatty}, spec: {nodeName: stand-in, containers: [{name: chatty, image: chatty}]}}")?;
    shop.push()?;
    payroll.write("salaries.yaml", Showcase::workload("salaries", "1", 1))?.push()?;
    world.kubelet.hold("db:1");
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db", "namespace": "shop"}, "stringData": {"values.yaml": format!("password: {PASSWORD}")}});
    let teams = [("shop", &shop), ("payroll", &payroll)]
        .map(|(team, repo)| TEAM.replace("TEAM", team).replace("URL", &repo.url));
    world.apply(&format!("{}\n---\n{secret}", teams.join("\n---\n")))?;
    for (role, group) in
        [("ballast-operator", "shop-operators"), ("view", "shop-operators"), ("ballast-viewer", "shop-viewers")]
    {
        world.kubectl(&format!("-n shop create rolebinding {role} --clusterrole={role} --group={group}"))?;
    }
    Ok(shop)
}

/// `account` is an email address and groups, with commas between them.
fn sign_in(tab: &Tab, path: &str, account: &str) -> Result<()> {
    tab.forget_cookies()?;
    tab.open(&tab.view.url(path))?
        .fill("[name=login]", account)?
        .fill("[name=password]", "any")?
        .click("form", "Sign-in")?
        .click("form", "Continue")?;
    tab.await_true(&format!("location.host == '{}'", tab.view.host)).map(drop)
}

fn a_link_leads_through_the_login_to_its_page(world: &World, tab: &Tab) -> Result<()> {
    let host = format!("Host: {}", tab.view.host);
    ensure!(tab.view.send("GET /", &[&host])?.contains("code_challenge="));
    ensure!(tab.view.send("GET /", &["Host: localhost"])?.contains(" 403 "));
    ensure!(
        tab.view
            .send("GET /auth/callback?code=stolen&state=other", &[&host])?
            .contains("did not begin in this browser")
    );

    sign_in(tab, "/?q=shop", "operator@shop.test,shop-operators")?;
    tab.await_true("location.search == '?q=shop'")?
        .await_text("body", &["operator@shop.test", "in shop", "Ready shop-web"])?;
    tab.check("team")?;
    world.await_state("payroll", bundle_model::api::BundleState::Ready)?;
    for path in ["/", "/repositories", "/fleet", "/rollouts"] {
        let shown = tab
            .go(path)?
            .await_true("!document.querySelector('main [aria-busy]')")?
            .evaluate("document.body.innerHTML")?;
        ensure!(!shown.text("").contains("payroll"), "{path} shows another team's");
    }
    for path in ["/gitrepos/payroll/payroll", "/bundles/payroll/payroll/logs", "/rollouts/payroll/salaries"] {
        tab.go(path)?.await_text("main", &["is to be seen", "no role in the namespace payroll"])?;
    }

    // A team may not watch its BundleDeployments, and still its pages are live and idle.
    tab.go("/bundles/shop/shop-web")?.await_text("#picture", &["ReplicaSet", "1 of 1 ready"])?;
    world.kubectl("-n shop set image deployment/web web=web:edited")?;
    tab.await_text(".heading", &["Drifted"])?
        .click(".tabs", "Drift")?
        .await_text("#tab", &["kubectl-set", "web:edited"])?;
    ensure!(tab.text("#staleness")?.is_empty());
    tab.require_idle(world)
}

fn an_open_log_ends_with_the_role(world: &World, node: &Node<'_>, tab: &Tab) -> Result<()> {
    world.kubectl("-n shop create role no-logs --verb=get,list,watch --resource=pods,bundles.fleet.cattle.io,gitrepos.fleet.cattle.io")?;
    world.kubectl("-n shop create rolebinding no-logs --role=no-logs --group=readers")?;
    world.kubectl("-n shop create rolebinding readers --clusterrole=ballast-viewer --group=readers")?;
    node.run("chatty", "chatty", &["a first line"])?;
    sign_in(tab, "/bundles/shop/shop-web/logs", "reader@shop.test,readers")?;
    tab.await_text("#log", &["a first line"])?;
    world.kubectl("-n shop delete rolebinding readers")?;
    wait_for("the log to end", || {
        node.write("chatty", "chatty", &["one more"]);
        ensure!(tab.text("main")?.contains("You may no longer read the logs in shop") && tab.text("#log")?.is_empty());
        Ok(())
    })
}

fn nothing_of_a_secret_is_shown(world: &World, shop: &Repo, node: &Node<'_>, tab: &Tab) -> Result<()> {
    shop.write("db/fleet.yaml", "helm: {valuesFrom: [{secretKeyRef: {name: db}}]}")?
        .write("db/templates/all.yaml", LEAKY)?;
    shop.write("db/Chart.yaml", "{apiVersion: v2, name: db, version: 1.0.0}")?.push()?;
    let pod: Value = wait_for("the pod", || world.get("/api/v1/namespaces/shop/pods/db"))?;
    node.run("db", "db", &[&format!("cannot log in with {PASSWORD}")])?.exit("db", "db", 1, "Error")?;
    let about = json!({"kind": "Pod", "namespace": "shop", "name": "db", "uid": pod["metadata"]["uid"]});
    let event = json!({"metadata": {"name": "leak"}, "involvedObject": about, "type": "Warning", "reason": "Unhealthy", "message": PASSWORD});
    world.create("/api/v1/namespaces/shop/events", &event)?;
    world.merge_patch(
        "/api/v1/namespaces/shop/configmaps/db",
        &json!({"data": {"url": format!("{PASSWORD}-edited")}}),
    )?;
    wait_for("the Rollout's message to quote it", || {
        ensure!(
            world
                .get::<Value>("/apis/ballast.dev/v1alpha1/namespaces/shop/rollouts/db")?
                .text("/status/message")
                .contains(PASSWORD)
        );
        Ok(())
    })?;
    world.kubectl("create clusterrolebinding admins --clusterrole=cluster-admin --group=admins")?;
    for account in ["operator@shop.test,shop-operators", "admin@example.test,admins"] {
        sign_in(tab, "/", account)?;
        for (path, shown) in [
            ("/bundles/shop/shop-db", "exited with 1"),
            ("/bundles/shop/shop-db/events", "Unhealthy"),
            ("/bundles/shop/shop-db/logs", "withheld"),
            ("/bundles/shop/shop-db/drift", "data.url"),
            ("/rollouts", "may quote a Secret"),
            ("/rollouts/shop/db", "may quote a Secret"),
        ] {
            let page = tab.go(path)?.await_text("main", &[shown])?.evaluate("document.body.innerHTML")?;
            ensure!(!page.text("").contains(PASSWORD), "{account} is shown the Secret in {path}");
        }
    }
    Ok(())
}

fn an_action_has_the_users_rights_and_name(world: &World, tab: &Tab) -> Result<()> {
    sign_in(tab, "/gitrepos/shop/shop", "viewer@shop.test,shop-viewers")?;
    tab.click(".heading", "Pause")?;
    tab.dismiss(&["You may not do that", "ballast-operator"])?;
    let post = "fetch(document.querySelector('[data-key=Pause]').href, {method: 'POST'}).then(it => it.status)";
    ensure!(tab.evaluate(post)? == 403);
    // What a role showed goes with the role.
    world.kubectl("-n shop delete rolebinding ballast-viewer")?;
    wait_for("the role to go", || {
        ensure!(tab.go("/")?.text("main")?.contains("You have no role"));
        Ok(())
    })?;

    sign_in(tab, "/gitrepos/shop/shop", "operator@shop.test,shop-operators")?;
    tab.act("Sync", &["Done"])?;
    tab.act("Pause", &["Done", "is paused"])?;
    tab.await_text("#activity", &["paused by operator@shop.test", "A fetch is requested by operator@shop.test"])?;

    // Signing out also ends the pages that are open.
    tab.evaluate("fetch('/auth/sign-out', {method: 'POST'}).then(() => null)")?;
    tab.await_text("#connection", &["Your login has ended", "Sign in again"])?;
    ensure!(tab.evaluate(&post.replace("Pause", "Resume"))? == 401);
    Ok(())
}

fn nobody_becomes_a_system_identity(tab: &Tab) -> Result<()> {
    sign_in(tab, "/", "stranger@example.test,system:masters, system:masters")?;
    tab.await_text("body", &["stranger@example.test", "You have no role"])?
        .click(".bar", "Sign out")?
        .await_text("main", &["You are signed out"])?;
    tab.check("signed-out")?;
    sign_in(tab, "/", "system:serviceaccount:ballast-system:ballast")?;
    tab.await_text("main", &["You are not signed in", "Kubernetes reserves"]).map(drop)
}
