//! From a new GitRepo to Ready, beside other ways to deploy the same objects.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use ballast_harness::{Repo, Request, Samples};

use crate::{baselines, bench::Bench, mebibytes, row, workload};

const FEW: usize = 50;

/// What one install cost.
struct Cost {
    time: Duration,
    /// With that of the agent's children.
    cpu: Duration,
    peak: u64,
    requests: usize,
    /// The requests for the agent's own records, by verb and resource.
    bookkeeping: BTreeMap<String, u32>,
}

impl Cost {
    /// Leaves the bundles installed.
    fn of(bench: &mut Bench, bundles: usize, write: fn(&Repo, usize) -> Result<&Repo>) -> Result<Self> {
        bench.start_agent()?;
        bench.world.audit()?.until_at_rest()?;
        let (audit, before) = (bench.world.audit()?, bench.cpu_time()?);
        let fill = |repo: &Repo| (0..bundles).try_for_each(|index| write(repo, index).map(drop));
        let installed = bench.add("app", fill, bundles * workload::OBJECTS_PER_BUNDLE, "15s")?;
        let (requests, mut bookkeeping) = (audit.until_at_rest()?, BTreeMap::new());
        let is_apply = |it: &Request| it.verb == "patch" && it.object_ref.namespace == installed.namespace;
        for Request { verb, object_ref, .. } in requests.iter().filter(|it| !is_apply(it)) {
            let what = format!("{verb} {} {}", object_ref.resource, object_ref.subresource);
            *bookkeeping.entry(what.trim().to_owned()).or_default() += 1;
        }
        let (cpu, peak) = (bench.cpu_time()?.saturating_sub(before), bench.world.running_agent()?.peak_memory()?);
        Ok(Self { time: installed.took, cpu, peak, requests: requests.len(), bookkeeping })
    }
}

/// Prints the medians of the times, and the most of the rest. Returns the times.
fn report(what: &str, bundles: usize, costs: &[Cost]) -> Result<Samples> {
    let (mut times, mut cpu) = (Samples::default(), Samples::default());
    for cost in costs {
        times.add(cost.time);
        cpu.add(cost.cpu);
    }
    row(&format!("{what}: Ballast"), &times);
    row(&format!("{what}: its CPU time"), cpu);
    row(&format!("{what}: its peak memory"), mebibytes(costs.iter().map(|it| it.peak).max().unwrap_or_default()));
    if let Some(Cost { requests, bookkeeping, .. }) = costs.iter().max_by_key(|it| it.requests) {
        let each = f64::from(bookkeeping.values().sum::<u32>()) / f64::from(u32::try_from(bundles)?);
        row(
            &format!("{what}: its requests"),
            format!("{requests}; {each:.1} of bookkeeping for each: {bookkeeping:?}"),
        );
    }
    Ok(times)
}

fn write_manifests(repo: &Repo, index: usize) -> Result<&Repo> {
    workload::write_bundle(repo, index, 1)
}

pub fn few(bench: &mut Bench, rounds: usize) -> Result<()> {
    let (mut floor, mut kubectl, mut costs) = (Samples::default(), Samples::default(), Vec::new());
    for _ in 0..rounds {
        floor.add(baselines::floor(bench, FEW)?);
        kubectl.add(baselines::kubectl(bench, FEW)?);
        costs.push(Cost::of(bench, FEW, write_manifests)?);
        bench.uninstall()?;
    }
    row("50 bundles: the floor", &floor);
    row("50 bundles: kubectl", &kubectl);
    let times = report("50 bundles", FEW, &costs)?;
    row("50 bundles: Ballast against the floor", format!("{:.2}×", times.ratio_to(&floor)));
    Ok(())
}

pub fn charts(bench: &mut Bench, rounds: usize) -> Result<()> {
    let (mut helm, mut costs) = (Samples::default(), Vec::new());
    for _ in 0..rounds {
        helm.add(baselines::helm(bench, FEW)?);
        costs.push(Cost::of(bench, FEW, |repo, index| {
            workload::write_chart(repo, &index.to_string(), &workload::manifests(index, 1))
        })?);
        bench.uninstall()?;
    }
    row("50 charts: helm", &helm);
    let times = report("50 charts", FEW, &costs)?;
    row("50 charts: Ballast against helm", format!("{:.2}×", times.ratio_to(&helm)));
    Ok(())
}

pub fn many(bench: &mut Bench) -> Result<()> {
    let costs = [Cost::of(bench, 100, write_manifests)?, {
        bench.uninstall()?;
        Cost::of(bench, 1000, write_manifests)?
    }];
    report("100 bundles", 100, &costs[..1])?;
    report("1,000 bundles", 1000, &costs[1..])?;
    let growth = |part: fn(&Cost) -> Duration| part(&costs[1]).div_duration_f64(part(&costs[0]));
    let (time, cpu) = (growth(|it| it.time), growth(|it| it.cpu));
    row("1,000 bundles against 100", format!("{time:.1}× the time, {cpu:.1}× the CPU time"));
    Ok(())
}
