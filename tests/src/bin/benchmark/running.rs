//! The life of a repository once it is deployed.

use std::{fs, path::Path, thread, time::Duration};

use anyhow::{Result, ensure};
use ballast_harness::{Request, Samples, wait_for};
use bundle_model::{
    api::{BundleDeployment, BundleState},
    names,
    object::Lookup,
    status::state_of,
};
use serde_json::{Value, json};

use crate::{
    bench::{Bench, Installed},
    mebibytes, row, workload,
};

const CHANGES: usize = 7;
const EDITS: usize = 50;
const ROLLOUTS: usize = 20;
const REST: Duration = Duration::from_mins(2);
const UNRELATED_MEGABYTES: usize = 500;

pub fn change_one_file(bench: &Bench, Installed { repo, namespace, .. }: &Installed) -> Result<()> {
    let (mut times, mut most_writes, mut most_objects) = (Samples::default(), 0, 0);
    bench.world.audit()?.until_at_rest()?;
    for index in 0..CHANGES {
        let (commit, audit) = (workload::write_bundle(repo, index, 2)?.push()?, bench.world.audit()?);
        times.add(bench.time_until_ready("app", &commit, || bench.call_webhook(repo))?);
        audit.until_at_rest()?;
        let writes = audit.matching(|request| request.is_write() && !request.is_on("leases"))?;
        most_writes = most_writes.max(writes.len());
        most_objects = most_objects.max(writes.iter().filter(|write| write.object_ref.namespace == *namespace).count());
    }
    row("One file changed, webhook to Ready", times);
    row("Its writes, at most", format!("{most_writes}, of which {most_objects} to a managed object"));
    Ok(())
}

pub fn edit_live(bench: &Bench, Installed { namespace, .. }: &Installed) -> Result<()> {
    let (mut times, home) = (Samples::default(), names::cluster_namespace("fleet-local", "local"));
    for index in CHANGES..CHANGES + EDITS {
        let path = format!("/api/v1/namespaces/{namespace}/configmaps/app-{index}-1");
        let time_edit = |revision: &str, state| {
            let edit = || bench.world.merge_patch(&path, &json!({"data": {"revision": revision}}));
            bench.time_until(&home, &format!("app-{index}"), edit, |it: &BundleDeployment| state_of(it) == state)
        };
        times.add(time_edit("edited", BundleState::Modified)?);
        time_edit("1", BundleState::Ready)?;
    }
    row("Live edit to Modified", format!("{times}; 95% within {} ms", times.percentile(95).as_millis()));
    Ok(())
}

pub fn rest(bench: &Bench) -> Result<()> {
    bench.world.audit()?.until_at_rest()?;
    let (agent, audit) = (bench.world.running_agent()?, bench.world.audit()?);
    let before = agent.cpu_times()?;
    thread::sleep(REST);
    let after = agent.cpu_times()?;
    let [own, polls] = [0, 1].map(|index| 100.0 * after[index].saturating_sub(before[index]).div_duration_f64(REST));
    let others = audit.matching(|request| !request.is_upkeep())?.len();
    row(
        "At rest",
        format!(
            "{own:.2}% of a core, and {polls:.2}% in polls of the remote; {others} requests besides watches, lease and heartbeat"
        ),
    );
    Ok(())
}

/// Returns how many pages it listed. One that is slow to come looks like rest, so at least `pages` are awaited.
pub fn restart(bench: &mut Bench, when: &str, pages: usize) -> Result<usize> {
    bench.world.audit()?.until_at_rest()?;
    let audit = bench.world.audit()?;
    bench.start_agent()?;
    wait_for("the lists", || {
        let listed = audit.matching(|request| request.verb == "list")?.len();
        ensure!(listed >= pages, "{listed} pages have come");
        Ok(())
    })?;
    audit.until_at_rest()?;
    let requests = audit.matching(|request| request.verb != "watch" && !request.is_on("leases"))?;
    let (writes, reads): (Vec<_>, Vec<_>) = requests.into_iter().partition(Request::is_write);
    let lists = reads.iter().filter(|read| read.verb == "list").count();
    let written: Vec<&str> = writes.iter().map(|write| write.object_ref.resource.as_str()).collect();
    let figures = format!("writes to {written:?}, {lists} pages of lists, {} other reads", reads.len() - lists);
    row(when, format!("{figures}; peak {}", mebibytes(bench.world.running_agent()?.peak_memory()?)));
    Ok(lists)
}

/// Each has one pod, and two Services that it steers.
pub fn add_rollouts(bench: &Bench, Installed { namespace, .. }: &Installed) -> Result<()> {
    for name in (0..ROLLOUTS).map(|index| format!("rollout-{index}")) {
        let (labels, [stable, canary]) =
            (json!({"app": name}), ["stable", "canary"].map(|side| format!("{name}-{side}")));
        for service in [&stable, &canary] {
            let spec = json!({"clusterIP": "None", "selector": labels, "ports": [{"port": 80}]});
            let service = json!({"metadata": {"name": service}, "spec": spec});
            bench.world.create(&format!("/api/v1/namespaces/{namespace}/services"), &service)?;
        }
        let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app", "image": "local.test/pause:1"}]}});
        let strategy = json!({"canary": {"stableService": stable, "canaryService": canary}});
        let spec = json!({"replicas": 1, "selector": {"matchLabels": labels}, "template": pod, "strategy": strategy});
        let rollout =
            json!({"apiVersion": "ballast.dev/v1alpha1", "kind": "Rollout", "metadata": {"name": name}, "spec": spec});
        bench.world.create(&format!("/apis/ballast.dev/v1alpha1/namespaces/{namespace}/rollouts"), &rollout)?;
    }
    let line =
        format!("wait rollouts.ballast.dev --all -n {namespace} --for=jsonpath={{.status.phase}}=Healthy --timeout=5m");
    bench.world.kubectl(&line).map(drop)
}

/// They stay, so this comes last.
pub fn add_unrelated_secrets(bench: &mut Bench, Installed { namespace, .. }: &Installed) -> Result<()> {
    let pages = restart(bench, "Restart after those edits, with 20 Rollouts", 0)?;
    for index in 0..UNRELATED_MEGABYTES {
        let secret =
            json!({"metadata": {"name": format!("unrelated-{index}")}, "stringData": {"text": "x".repeat(1_000_000)}});
        bench.world.create(&format!("/api/v1/namespaces/{namespace}/secrets"), &secret)?;
    }
    restart(bench, "The same among 500 MB of other Secrets", pages).map(drop)
}

/// Each push changes one of fifty bundles, and is Ready before the next.
pub fn soak(bench: &mut Bench, pushes: usize) -> Result<()> {
    const BUNDLES: usize = 50;
    let Installed { repo, .. } = bench.install(BUNDLES, "100ms")?;
    for push in 1..=pushes {
        workload::write_bundle(&repo, push % BUNDLES, push + 1)?.git("commit --all --message=Change")?;
        bench.time_until_ready("app", &repo.git("rev-parse HEAD")?, || repo.git("push").map(drop))?;
        if push % pushes.div_ceil(8) == 0 {
            bench.world.audit()?.until_at_rest()?;
            let memory = mebibytes(bench.world.running_agent()?.resident_memory()?);
            let count = |path| Ok::<_, anyhow::Error>(bench.world.get::<Value>(path)?.items("/items").len());
            let (stored, events) =
                (count("/api/v1/secrets?labelSelector=ballast.dev/store")?, count("/api/v1/events")?);
            let folders = scratch_folders(bench.world.sandbox.folder())?;
            row(
                &format!("After {push} pushes"),
                format!("{memory}, {folders} folders on disk, {stored} stored Secrets, {events} Events"),
            );
        }
    }
    bench.uninstall()
}

fn scratch_folders(temporary: &Path) -> Result<usize> {
    let names = fs::read_dir(temporary)?.flatten().map(|entry| entry.file_name());
    Ok(names.filter(|name| name.to_string_lossy().starts_with("ballast-scratch-")).count())
}
