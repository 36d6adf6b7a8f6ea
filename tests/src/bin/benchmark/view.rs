//! The web view, among many bundles.

use anyhow::Result;
use ballast_harness::ViewTimer;
use serde_json::json;

use crate::{bench::Bench, row};

const BUNDLES: usize = 1000;

pub fn among_many_bundles(bench: &mut Bench) -> Result<()> {
    let namespace = bench.install(BUNDLES, "15s")?.namespace;
    let pages = [
        "/",
        "/gitrepos/fleet-local/app",
        "/fleet",
        "/bundles/fleet-local/app-999",
        "/bundles/fleet-local/app-999/drift",
    ];
    let drift = |index: usize| {
        let path = format!("/api/v1/namespaces/{namespace}/configmaps/app-{index}-1");
        bench.world.merge_patch(&path, &json!({"data": {"revision": "edited"}}))
    };
    for (measure, figure) in ViewTimer::measure(&bench.world, &pages, drift)? {
        row(&format!("The web view of 1,000 bundles: {measure}"), figure);
    }
    bench.uninstall()
}
