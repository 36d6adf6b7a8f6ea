//! Times the web view in Chromium, for the benchmarks.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

use crate::{Browser, Samples, WebView, World};

const ROUNDS: usize = 7;
const IDLE: Duration = Duration::from_mins(1);

pub struct ViewTimer {
    browser: Browser,
    view: WebView,
}

impl ViewTimer {
    /// Returns each measure with its figure. The first of `pages` counts what has drifted, and `drift` adds one to that.
    pub fn measure(
        world: &World,
        pages: &[&str],
        drift: impl Fn(usize) -> Result<()>,
    ) -> Result<Vec<(String, String)>> {
        world.audit()?.until_at_rest()?;
        // With the agent's kubeconfig, its requests are audited.
        let timer =
            Self { browser: Browser::start(&world.sandbox)?, view: WebView::start(world, &world.agent_kubeconfig)? };
        // This sets the browser going, and asks nothing of the cluster.
        timer.browser.open(&timer.view.url("/healthz"))?;
        let first = pages.first().context("there is no page")?;
        let mut figures = vec![("a viewer's first page".into(), format!("{:.2} s", timer.load(first)?.as_secs_f64()))];
        for page in pages.iter().rev() {
            let mut times = Samples::default();
            (0..ROUNDS).try_for_each(|_| timer.load(page).map(|time| times.add(time)))?;
            figures.push((format!("the page {page}"), times.to_string()));
        }
        let mut times = Samples::default();
        for index in 0..ROUNDS {
            world.audit()?.until_at_rest()?;
            let start = Instant::now();
            drift(index)?;
            timer.until(&format!("document.querySelector('.tile.drifted .count').textContent == {}", index + 1))?;
            times.add(start.elapsed());
        }
        figures.push(("a change shows".into(), times.to_string()));

        world.audit()?.until_at_rest()?;
        let audit = world.audit()?;
        thread::sleep(IDLE);
        let requests = audit.matching(|request| !request.is_upkeep())?.len();
        figures.push(("an idle minute".into(), format!("{requests} requests besides watches")));
        figures.push(("its peak memory".into(), format!("{} MiB", timer.view.process.peak_memory()? / 1024)));
        Ok(figures)
    }

    /// From the start of the navigation until the page has its content, by the browser's clock.
    fn load(&self, path: &str) -> Result<Duration> {
        self.browser.open(&self.view.link.replace("/?", &format!("{path}?")))?;
        self.until("document.querySelector('#content') && !document.querySelector('main [aria-busy]')")
    }

    /// Returns the age of the page when an expression is found to hold.
    fn until(&self, expression: &str) -> Result<Duration> {
        let wait = format!(
            "new Promise(done => {{ const look = () => ({expression}) ? done(performance.now()) : setTimeout(look, 5); look() }})"
        );
        Ok(Duration::from_secs_f64(self.browser.evaluate(&wait)?.as_f64().context("the page gave no time")? / 1000.0))
    }
}
