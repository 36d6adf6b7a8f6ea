//! Each action, on the showcase. The user is `agent`.

use anyhow::{Result, ensure};
use ballast_harness::{Browser, Showcase, World, wait_for};
use bundle_model::{api::BundleState, object::Lookup};
use serde_json::{Value, json};

use super::Tab;

const CLAIM: &str = "/api/v1/namespaces/store/persistentvolumeclaims/orders-archive";

pub fn a_canary_is_promoted_aborted_and_retried(world: &World, tab: &Tab) -> Result<()> {
    // A dialog stays at the step that it was opened at.
    tab.go("/rollouts/store/checkout")?.click(".heading", "Promote")?.await_text("dialog", &["at step 4"])?;
    tab.check("dialog")?;
    world.kubelet.hold("checkout:5.1.0");
    world.ballast("rollout promote checkout -n store")?;
    tab.await_text("#troubles", &["A guardrail holds it: the canary side has 2 of the 4 available pods it needs"])?;
    tab.click("dialog form", "Promote")?;
    tab.dismiss(&["It did not succeed", "step 5, so nothing was done"])?;
    tab.await_text("#traffic", &["40% of traffic", "2 of 4 pods available"])?;
    tab.check("held")?;
    world.kubelet.release("checkout:5.1.0");

    // With the keyboard alone.
    tab.evaluate("document.querySelector('[data-key=Abort]').focus()")?;
    tab.press(Browser::ENTER)?
        .await_text("dialog", &["Abort the Rollout checkout?"])?
        .press("too slow")?
        .press(Browser::ENTER)?;
    tab.await_text("dialog", &["Done", "aborted at revision"])?.press(Browser::ESCAPE)?;
    tab.await_text("main", &["Degraded", "100% of traffic", "Aborted at", "by agent: too slow"])?;

    tab.await_true("document.querySelector('main').contains(document.activeElement)")?;

    tab.act("Retry", &["Done", "retried"])?;
    tab.await_text("[aria-current=step]", &["4 Pause until promoted"])?
        .await_text("#troubles", &["paused until promoted"])?;
    tab.act("Promote", &["Done", "promoted at revision"])?;
    Showcase::await_canary(world, "step 6/6, weight 80; paused until promoted")?;
    tab.act("Promote in full", &["Done", "promoted in full"])?;
    tab.await_text("main", &["Healthy", "checkout:5.1.0", "100% of traffic"]).map(drop)
}

pub fn drift_is_repaired(world: &World, tab: &Tab) -> Result<()> {
    tab.go("/bundles/fleet-local/store-search/drift")?.click(".heading", "Repair")?;
    tab.await_text("dialog", &["edits that were made in the cluster are lost", "Deployment store/search"])?
        .click("dialog", "Cancel")?;
    world.await_state("store-search", BundleState::Modified)?;
    tab.act("Repair", &["Done", "1 object written again"])?;
    tab.await_text("#tab", &["No drift in 2 objects"])?;
    let live: Value = world.get("/apis/apps/v1/namespaces/store/deployments/search")?;
    ensure!(live.text("/spec/template/spec/containers/0/image") == "search:0.9.4");
    Ok(())
}

pub fn a_prune_deletes_only_what_was_listed(world: &World, tab: &Tab) -> Result<()> {
    tab.go("/bundles/fleet-local/store-orders/retained")?
        .click(".heading", "Prune")?
        .click("dialog form", "List what would go")?;
    tab.await_text("dialog", &["Delete PersistentVolumeClaim store/orders-archive", "Git cannot bring the data back"])?;
    tab.check("prune")?;
    // An answer to another list, such as one with an earlier claim of this name, deletes nothing.
    tab.evaluate("document.querySelector('[name=agreed]').value = 'another'")?;
    tab.click("dialog form", "Yes, prune")?
        .await_text("dialog", &["Nothing was deleted, since the list has changed"])?;
    ensure!(world.get::<Value>(CLAIM)?.text("/metadata/deletionTimestamp").is_empty());
    tab.click("dialog form", "Yes, prune")?;
    tab.dismiss(&["Done", "Deleted 1 object"])?;
    ensure!(world.find::<Value>(CLAIM)?.is_none());
    tab.await_text("#tab", &["It retains nothing"])?;
    tab.go("/gitrepos/fleet-local/store")?;
    let newest_first = [
        "A prune of bundle store-orders is requested by agent",
        "A repair of bundle store-search is requested by agent",
        "is aborted by agent",
    ];
    tab.await_text("#activity", &newest_first).map(drop)
}

pub fn a_repository_is_synced_paused_and_rolled_back(world: &World, showcase: &Showcase<'_>, tab: &Tab) -> Result<()> {
    let push = |version| showcase.platform.write("metrics/app.yaml", Showcase::workload("metrics", version, 1))?.push();
    let await_image = |version: &str| {
        wait_for(version, || {
            let live: Value = world.get("/apis/apps/v1/namespaces/platform/deployments/metrics")?;
            ensure!(live.text("/spec/template/spec/containers/0/image").ends_with(version));
            Ok(())
        })
    };
    world.add_repo("platform", &showcase.platform.url, json!({"pollingInterval": "1h"}))?;
    world.await_repo("platform", |status| status.polled_generation == status.observed_generation)?;
    showcase.platform.remove("gateway")?;
    let second = push("2.3.0")?;
    tab.go("/gitrepos/fleet-local/platform")?;
    tab.act("Sync", &["Done", &format!("fetched commit {second:.7}")])?;
    world.await_ready("platform", &second)?;
    tab.await_text("#activity", &["A fetch is requested by agent"])?.await_text(".facts", &[&second[..7]])?;

    tab.click(".heading", "Pause")?
        .fill("[name=duration]", "2 hours")?
        .fill("[name=reason]", "a freeze")?
        .click("dialog form", "Pause")?;
    tab.dismiss(&["Done", "is paused until"])?;
    tab.await_text("#gates", &["Paused", "by agent (a freeze)"])?;
    // Nobody resumes into a commit that they have not seen.
    tab.click(".heading", "Resume")?.await_text("dialog", &[&second[..7]])?;
    let third = push("2.4.0")?;
    world.ballast("sync platform")?;
    tab.await_text("main .facts", &[&third[..7]])?.click("dialog form", "Resume")?;
    tab.dismiss(&["It did not succeed", &format!("{third:.7} has arrived since")])?;
    await_image("2.3.0")?;
    tab.act("Resume", &["Done", "is resumed"])?;
    world.await_ready("platform", &third)?;

    tab.await_text("#commits tbody tr:first-child", &["Ready"])?;
    tab.click(".heading", "Roll back")?
        .await_text("dialog", &[&third[..7], "Return to", &second[..7]])?
        .click("dialog form", "Roll back")?;
    tab.dismiss(&["Done", &format!("rolled back to {second:.7}")])?;
    await_image("2.3.0")?;
    tab.await_text("#gates", &["Rolled back", "by agent"])?;
    tab.check("rolled-back")?;
    tab.act("End the rollback", &["Done", "is released"])?;
    await_image("2.4.0")
}
