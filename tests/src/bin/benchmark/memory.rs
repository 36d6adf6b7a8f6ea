//! The agent's memory with inputs that are large, or that expand.

use anyhow::Result;
use ballast_harness::Repo;
use bundle_model::{
    api::{BundleDeployment, BundleState},
    names,
    status::state_of,
};
use serde_json::json;

use crate::{bench::Bench, mebibytes, row, workload};

const GROUPS: usize = 500;
const EDITS: usize = 20;
const BOMB_BYTES: usize = 490;

/// 5,000 objects in one bundle, of which 20 are then edited by hand, one after another.
pub fn one_large_bundle(bench: &mut Bench) -> Result<()> {
    bench.start_agent()?;
    let fill = |repo: &Repo| {
        (0..GROUPS).try_for_each(|index| repo.write(&format!("{index}.yaml"), workload::manifests(index, 1)).map(drop))
    };
    let installed = bench.add("large", fill, GROUPS * workload::OBJECTS_PER_BUNDLE, "15s")?;
    let after_install = bench.world.running_agent()?.peak_memory()?;
    for index in 0..EDITS {
        let path = format!("/api/v1/namespaces/{}/configmaps/app-{index}-1", installed.namespace);
        let edit = || bench.world.merge_patch(&path, &json!({"data": {"revision": "edited"}}));
        let shows_it = |it: &BundleDeployment| {
            let modified = it.status.as_ref().map(|status| usize::try_from(status.resource_counts.modified));
            state_of(it) == BundleState::Modified && modified == Some(Ok(index + 1))
        };
        bench.time_until(&names::cluster_namespace("fleet-local", "local"), "large", edit, shows_it)?;
    }
    bench.world.audit()?.until_at_rest()?;
    let peak = bench.world.running_agent()?.peak_memory()?;
    row(
        "One bundle of 5,000 objects: peak memory",
        format!("{} once Ready; {} after 20 live edits", mebibytes(after_install), mebibytes(peak)),
    );
    Ok(())
}

/// Pushes ever deeper bombs. Those just within the limit on aliases cost the most, since they are expanded.
pub fn alias_bombs(bench: &mut Bench) -> Result<()> {
    bench.start_agent()?;
    let installed = bench.add("app", |repo| workload::write_bundle(repo, 0, 1).map(drop), 10, "100ms")?;
    bench.world.audit()?.until_at_rest()?;
    let before = bench.world.running_agent()?.resident_memory()?;
    for bomb in (8..26).map(bomb).take_while(|bomb| bomb.len() <= BOMB_BYTES) {
        let commit = installed.repo.write("0/bomb.yaml", bomb)?.push()?;
        bench.world.await_repo("app", |status| status.commit == commit && status.display.state == "ErrApplied")?;
        // So that the next error is that of the next bomb.
        bench.world.await_ready("app", &installed.repo.remove("0/bomb.yaml")?.push()?)?;
    }
    bench.world.audit()?.until_at_rest()?;
    let agent = bench.world.running_agent()?;
    let [peak, kept] = [agent.peak_memory()?, agent.resident_memory()?].map(|it| mebibytes(it.saturating_sub(before)));
    row("Memory added by alias bombs of up to 490 bytes", format!("{peak} at the peak; {kept} afterwards"));
    bench.uninstall()
}

/// A ConfigMap with a field that doubles `levels` times. The API server refuses that field, if the agent does not.
fn bomb(levels: u8) -> String {
    let name = |level: u8| char::from(b'A' + level);
    let doublings = (1..=levels).map(|level| format!("&{} [*{1},*{1}]", name(level), name(level - 1)));
    let items = doublings.collect::<Vec<_>>().join(",");
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: bomb}}\nbomb: [&A [x],{items}]\n")
}
