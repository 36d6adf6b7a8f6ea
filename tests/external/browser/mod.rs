//! The web view, in real Chromium against a real control plane.

mod actions;
mod fleet;
mod screens;
mod team;

use std::{env, path::Path, time::Duration};

use anyhow::{Result, ensure};
use ballast_harness::{Browser, Showcase, WebView, World, wait_for};

pub use self::{fleet::fleet, team::team};

/// Any value: it says that Chromium, ChromeDriver and the packages of `tests/browser` are installed.
pub const VARIABLES: [&str; 1] = ["BALLAST_TEST_BROWSER"];

/// These share one cluster, since setting it up costs more than they do.
pub fn one_cluster(_: [String; 1]) -> Result<()> {
    let [mut world] = worlds()?;
    world.start_agent(|agent| _ = agent.arg(Showcase::AGENT_FLAG))?;
    let (showcase, tab) = (Showcase::build(&world)?, Tab::start(&world)?);
    screens::the_overview_has_failures_first_and_filters(&tab)?;
    screens::a_repository_has_its_commits_and_bundles(&tab)?;
    screens::a_bundle_says_what_is_wrong_and_why(&world, &showcase, &tab)?;
    screens::a_rollout_has_its_steps_traffic_and_analysis(&tab)?;
    screens::a_page_follows_the_cluster_and_keeps_the_readers_place(&world, &tab)?;
    screens::more_windows_than_the_browser_has_connections_all_follow(&world, &tab)?;
    screens::what_others_wrote_stays_text(&showcase, &tab)?;
    actions::a_canary_is_promoted_aborted_and_retried(&world, &tab)?;
    actions::drift_is_repaired(&world, &tab)?;
    actions::a_prune_deletes_only_what_was_listed(&world, &tab)?;
    actions::a_repository_is_synced_paused_and_rolled_back(&world, &showcase, &tab)?;
    drop(showcase);
    screens::a_page_says_when_the_agent_or_the_connection_is_gone(&mut world, tab)
}

fn worlds<const N: usize>() -> Result<[World; N]> {
    let mut worlds = World::pooled::<N>(Path::new(env!("CARGO_BIN_EXE_ballast")))?;
    for world in &mut worlds {
        world.lease_duration = Some(Duration::from_secs(12));
    }
    Ok(worlds)
}

/// A browser, and the web view that it looks at.
struct Tab {
    browser: Browser,
    view: WebView,
}

impl std::ops::Deref for Tab {
    type Target = Browser;

    fn deref(&self) -> &Browser {
        &self.browser
    }
}

impl Tab {
    /// It has the agent's kubeconfig, so that its requests are audited.
    fn start(world: &World) -> Result<Self> {
        let tab =
            Self { browser: Browser::start(&world.sandbox)?, view: WebView::start(world, &world.agent_kubeconfig)? };
        tab.open(&tab.view.link)?;
        Ok(tab)
    }

    fn go(&self, path: &str) -> Result<&Browser> {
        self.open(&self.view.url(path))?.await_true("document.body.dataset.connection == 'live'")
    }

    /// Checks what holds for every screen. With `BALLAST_SCREENSHOTS=DIR`, it saves two pictures there.
    fn check(&self, name: &str) -> Result<()> {
        for (size, scheme, device) in [(Browser::PHONE, "dark", "phone"), (Browser::DESKTOP, "light", "desktop")] {
            self.resize(size)?;
            self.prefer(scheme)?;
            ensure!(
                self.evaluate("document.documentElement.scrollWidth <= innerWidth")? == true,
                "{name} is too wide for a {device}"
            );
            let is_dark = self.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] < 128")?;
            ensure!(is_dark == (scheme == "dark"), "{name} is not {scheme}");
            if let Some(folder) = env::var_os("BALLAST_SCREENSHOTS") {
                self.save_screenshot(&Path::new(&folder).join(format!("{name}-{device}.png")))?;
            }
        }
        let wordless = self.evaluate("[...document.querySelectorAll('.state, .tile, .cell')].filter(it => !(it.ariaLabel ?? it.textContent).trim()).length")?;
        ensure!(wordless == 0, "{name} tells a state by colour alone");
        let errors = self.errors()?;
        ensure!(errors.is_empty(), "{name}: {errors:?}");
        Ok(())
    }

    /// Waits until the elements that match a selector show this, and nothing else.
    fn await_only(&self, selector: &str, text: &str) -> Result<()> {
        wait_for(text, || {
            let shown = self.text(selector)?;
            ensure!(shown == text, "it shows {shown:?}");
            Ok(())
        })
    }

    /// Opens an action's dialog from the heading, agrees, and waits for the report.
    fn act(&self, label: &str, report: &[&str]) -> Result<()> {
        self.click(".heading", label)?.click("dialog form .actions", label)?;
        self.dismiss(report)
    }

    fn dismiss(&self, report: &[&str]) -> Result<()> {
        self.await_text("dialog", report)?
            .click("dialog", "Close")?
            .await_true("!document.querySelector('dialog').open")
            .map(drop)
    }

    /// The page is open through at least one of its stream's ticks.
    fn require_idle(&self, world: &World) -> Result<()> {
        world.audit()?.until_at_rest()?;
        // The agent has the same user, and now and then tries a refused object again.
        let requests = wait_for("a time with no retry of the agent's", || {
            let requests = world.audit()?.until_at_rest()?;
            ensure!(!requests.iter().any(|request| request.is_write() && !request.succeeded()), "{requests:#?}");
            Ok(requests)
        })?;
        ensure!(requests.is_empty(), "{} asked for {requests:#?}", self.evaluate("location.pathname")?);
        self.await_true("document.body.dataset.connection == 'live'").map(drop)
    }
}
