//! What each screen shows of the showcase.

use anyhow::{Result, ensure};
use ballast_harness::{Browser, Showcase, World};
use serde_json::json;

use super::Tab;

const NAMES: &str = ".rows .name > a";
const HOSTILE: &str = "<img src=x onerror=\"window.ran=1\"><script>window.ran=1</script>";

pub fn the_overview_has_failures_first_and_filters(tab: &Tab) -> Result<()> {
    tab.await_true("location.search == ''")?;
    let worst_first = [
        "Failed platform-gateway",
        "80443",
        "Not ready store-payments",
        "Drifted store-search",
        "Awaits promotion store-checkout",
        "Ready",
    ];
    tab.go("/")?
        .await_text(".rows", &worst_first)?
        .await_text(".tiles", &["1 Failed 1 Not ready 1 Drifted 1 Waiting 3 Ready"])?;
    tab.check("overview")?;

    let shows = |names: &str| tab.await_only(NAMES, names);
    tab.click(".tiles", "3")?;
    shows("platform-metrics store-catalog store-orders")?;
    tab.fill("[name=label]", "team=store")?;
    shows("store-catalog store-orders")?;
    tab.fill("[name=cluster]", "local")?.fill("[name=q]", "ORDERS")?;
    shows("store-orders")?;
    // The address has it all.
    tab.open(tab.evaluate("location.href")?.as_str().unwrap_or_default())?;
    shows("store-orders")?;
    tab.fill("[name=cluster]", "x")?.await_text("main", &["Nothing matches", "Clear the filters"])?;
    tab.go("/?label=a+in+(b)")?.await_text("main", &["is not a label"])?;
    tab.go("/bundles/fleet-local/absent")?.await_text("main", &["No bundle named absent", "Go to the overview"])?;
    tab.check("absent")
}

pub fn a_repository_has_its_commits_and_bundles(tab: &Tab) -> Result<()> {
    tab.click(".bar", "Repositories")?.await_text(".rows", &["Failed platform", "Not ready store"])?;
    tab.check("repositories")?;
    tab.click(".rows", "store")?.await_text("#bundles", &["store-payments", "store-orders"])?;
    tab.await_text("#commits", &["Progressing", "Take payments", "Store team", "Ready", "Deploy the store"])?;
    tab.check("repository")?;
    tab.click(".heading", "Roll back")?.await_text(
        "dialog",
        &["Remove 1 bundle, added since then store-payments", "Change back 2 bundles store-checkout, store-orders"],
    )?;
    tab.check("rollback")?;
    tab.click("dialog", "Cancel").map(drop)
}

pub fn a_bundle_says_what_is_wrong_and_why(world: &World, showcase: &Showcase<'_>, tab: &Tab) -> Result<()> {
    let pod = &*showcase.crashing_pod;
    tab.go("/bundles/fleet-local/platform-gateway")?
        .await_text("#findings", &["app.yaml:15", "must be between 1 and 65535"])?;
    tab.check("refused")?;
    tab.go("/bundles/fleet-local/store-payments")?
        .await_text("#findings", &["exited with 1", "fatal: GATEWAY_URL is not set"])?;
    tab.await_text("#picture", &["Deployment", "payments", "ReplicaSet", pod, "Crashing, restarts: 2", "Service"])?;
    ensure!(!tab.text("#picture")?.contains("catalog"), "it has another bundle's pods");
    tab.check("objects")?;
    tab.require_idle(world)?;

    tab.click(".tabs", "Events")?.await_text("#events", &[&format!("Created pod: {pod}")])?;
    ensure!(!tab.text("#events")?.contains("catalog"), "it has another bundle's Events");
    tab.check("events")?;
    tab.click(".tabs", "Logs")?.await_text("#log", &[pod, "fatal: GATEWAY_URL"])?;
    showcase.node.run(pod, "payments", &["a later run"])?;
    tab.await_text("#log", &["fatal: GATEWAY_URL", "a later run"])?;
    tab.check("logs")?;
    tab.click("#filters", "The run before")?
        .await_true("!document.querySelector('#log').innerText.includes('a later run')")?;

    tab.go("/bundles/fleet-local/store-search/drift")?;
    tab.await_text(
        "#tab",
        &["containers[name=search].image", "kubectl-set", "In Git \"search:0.9.4\"", "In the cluster \"search:debug\""],
    )?;
    tab.check("drift")?;
    // The status stays as it is.
    world.kubectl("set image deployment/search search=search:again -n store")?;
    tab.await_text("#tab", &["In the cluster \"search:again\""])?;
    tab.require_idle(world)?;
    tab.go("/bundles/fleet-local/store-orders/retained")?.await_text("#tab", &["orders-archive", "holds data"])?;
    tab.check("retained")
}

pub fn a_rollout_has_its_steps_traffic_and_analysis(tab: &Tab) -> Result<()> {
    tab.click(".bar", "Rollouts")?.await_text(".rows", &["Paused checkout", "weight 40"])?;
    tab.check("rollouts")?;
    tab.click(".rows", "checkout")?.await_text("[aria-current=step]", &["4 Pause until promoted"])?;
    tab.await_text(
        "#traffic",
        &[
            "checkout:5.0.1",
            "60% of traffic",
            "5 of 5 pods",
            "needs 3",
            "checkout:5.1.0",
            "40% of traffic",
            "2 of 2 pods",
        ],
    )?;
    tab.await_text("#analysis", &["Successful", "errors", "limit 0.02"])?
        .await_true("document.querySelectorAll('.plot circle').length == 6")?;
    tab.check("rollout")?;
    tab.click("#analysis", "6 measurements")?.await_text("#analysis details", &["0.012"]).map(drop)
}

pub fn a_page_follows_the_cluster_and_keeps_the_readers_place(world: &World, tab: &Tab) -> Result<()> {
    tab.resize((800, 300))?;
    tab.go("/")?.press("/store")?.await_true("location.search == '?q=store'")?;
    tab.evaluate("(scrollTo(0, 150), window.row = document.querySelector('[data-key$=store-catalog]'))")?;
    world.merge_patch("/apis/apps/v1/namespaces/store/deployments/catalog", &json!({"spec": {"replicas": 1}}))?;
    tab.await_text(".rows", &["Drifted store-catalog", "store-search"])?;
    let place = tab.evaluate(
        "[scrollY, document.activeElement.value, document.activeElement.selectionStart, window.row.isConnected]",
    )?;
    ensure!(place == json!([150, "store", 5, true]), "{place}");
    tab.resize(Browser::DESKTOP)
}

pub fn more_windows_than_the_browser_has_connections_all_follow(world: &World, tab: &Tab) -> Result<()> {
    tab.go("/")?
        .evaluate("window.others = [1, 2, 3, 4, 5, 6, 7].map(it => open('/?q=catalog', `w${it}`, 'popup')), null")?;
    let all_show = |state: &str| {
        tab.await_true(&format!("others.every(it => !it.document.hidden && it.document.querySelector('.rows')?.textContent.includes('{state}store-catalog'))"))
    };
    all_show("Drifted")?;
    world.merge_patch("/apis/apps/v1/namespaces/store/deployments/catalog", &json!({"spec": {"replicas": 3}}))?;
    all_show("Ready")?.evaluate("others.forEach(it => it.close())").map(drop)
}

pub fn what_others_wrote_stays_text(showcase: &Showcase<'_>, tab: &Tab) -> Result<()> {
    showcase.platform.push_by("Platform team", HOSTILE)?;
    showcase.node.write(&showcase.crashing_pod, "payments", &[HOSTILE, "\x1b[2J \u{202e}turned"]);
    let is_inert = "window.ran === undefined && !document.querySelector('main img, main script')";
    tab.go("/gitrepos/fleet-local/platform")?.await_text("#commits", &[HOSTILE])?.await_true(is_inert)?;
    tab.go("/bundles/fleet-local/store-payments/logs")?
        .await_text("#log", &[HOSTILE, r"\u{1b}[2J \u{202e}turned"])?
        .await_true(is_inert)?;
    tab.go(&format!("/?q=\">{HOSTILE}&label={HOSTILE}"))?.await_true(is_inert)?;
    tab.check("hostile")?;
    // Had something got through, the policy would not let it run.
    tab.evaluate(&format!("document.body.insertAdjacentHTML('beforeend', {})", json!(HOSTILE)))?;
    ballast_harness::wait_for("the policy to refuse it", || {
        ensure!(tab.errors()?.concat().contains("Content Security Policy"));
        Ok(())
    })
}

pub fn a_page_says_when_the_agent_or_the_connection_is_gone(world: &mut World, mut tab: Tab) -> Result<()> {
    tab.go("/")?;
    ensure!(tab.text("#staleness, #connection")?.is_empty());
    world.agent.take().map(|mut agent| agent.terminate()).transpose()?;
    tab.await_text("#staleness", &["The agent is not running", "kubectl get pods"])?;
    tab.go("/gitrepos/fleet-local/store")?;
    tab.act("Sync", &["It did not succeed", "No agent has confirmed the fetch"])?;

    world.stop_api_server()?;
    tab.await_text("#staleness", &["The cluster cannot be read"])?.await_text("#bundles", &["store-catalog"])?;
    tab.check("unreachable")?;
    world.start_api_server()?;
    tab.await_text("#staleness", &["The agent is not running"])?;

    tab.view.process.terminate()?;
    tab.await_text("#connection", &["The connection is lost"])?;
    tab.check("lost")
}
