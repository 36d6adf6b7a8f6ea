//! Public charts and kustomizations: each is installed, upgraded and removed, and checked against the real Helm or
//! kustomize. docs/compatibility.md says what is checked, and what stands in for what.

mod api;
mod backend;
mod case;
mod checks;
mod comparison;
mod reference;
mod remains;
mod stand_ins;
mod test_cluster;

use std::{env, path::Path};

use anyhow::{Context, Result, bail, ensure};
use ballast_harness::{Cluster, Repo};
use serde_json::json;

pub use self::case::Case;
use self::{
    api::Discovery,
    reference::{Action, Reference},
    remains::Remains,
    test_cluster::TestCluster,
};

/// A folder with a folder for each case.
pub const VARIABLES: [&str; 1] = ["BALLAST_TEST_PUBLIC"];

pub fn cases() -> Vec<Case> {
    env::var_os(VARIABLES[0]).and_then(|folder| Case::all_in(Path::new(&folder)).ok()).unwrap_or_default()
}

/// Says why [`cases`] found none.
pub fn no_case([folder]: [String; 1]) -> Result<()> {
    Case::all_in(Path::new(&folder)).with_context(|| format!("cannot read {folder}"))?;
    bail!("{folder} has no folder in it; docs/compatibility.md says how to lay out a case")
}

pub fn run(case: &Case) -> Result<()> {
    let cluster = TestCluster::take()?;
    let log_start = cluster.sandbox.log("agent").len();
    if let Err(error) = life_cycle(&cluster, case) {
        let (log, faults) = (cluster.sandbox.log("agent").split_off(log_start), cluster.faults.take());
        bail!("{error:?}\n{faults:#?}\n--- the agent's log ---\n{log}");
    }
    cluster.give_back();
    Ok(())
}

fn life_cycle(cluster: &TestCluster, case: &Case) -> Result<()> {
    for file in case.prerequisites()? {
        cluster.apply(&std::fs::read_to_string(file)?)?;
        cluster.await_definitions()?;
    }
    let before = Discovery::of(cluster)?.objects(cluster, "")?;
    let repo = cluster.git.create(&case.name)?;

    let old = deploy(cluster, case, &repo, Action::Install, None).context("the install")?;
    let new = deploy(cluster, case, &repo, Action::Upgrade, Some(&old)).context("the upgrade")?;
    checks::no_drift_by_dry_run(cluster, &case.name, &new).context("with the field managers forgotten")?;

    let remains = Remains::expected(cluster, &case.name, before, [&old, &new])?;
    remove(cluster, &case.name, &new, &remains).context("the removal")
}

/// Pushes one of the case's two releases, and checks the outcome.
fn deploy(
    cluster: &TestCluster,
    case: &Case,
    repo: &Repo,
    action: Action,
    old: Option<&Reference>,
) -> Result<Reference> {
    let release = if action == Action::Install { case.previous()? } else { case.current()? };
    // Before the push, so that a chart sees the cluster that Ballast's render will see.
    let reference = Reference::of(cluster, &case.name, &release, action)?;
    ensure!(old.is_none_or(|old| reference.differs_from(old)), "the two releases have the same objects");

    let (audit, replaced) = (cluster.audit()?, checks::version(cluster, &case.name)?);
    let commit = release.push(repo)?;
    cluster.add_repo(&case.name, &repo.url, json!({}))?;
    checks::await_deployed(cluster, &case.name, &commit, &replaced)?;
    let requests = audit.until_at_rest()?;

    checks::status(cluster, &case.name, &reference)?;
    checks::hooks(cluster, &reference, action, &requests)?;
    comparison::identities(cluster, &case.name, &reference, old)?;
    comparison::contents(cluster, &reference)?;
    cluster.faults.ensure_none()?;
    Ok(reference)
}

fn remove(cluster: &TestCluster, name: &str, reference: &Reference, remains: &Remains) -> Result<()> {
    let (audit, path) = (cluster.audit()?, Cluster::fleet_path("gitrepos", name));
    api::delete(cluster, &path)?;
    checks::wait_while_busy(cluster, "the GitRepo to go", || {
        let deployment = cluster.find::<serde_json::Value>(&Cluster::deployment_path(name))?.unwrap_or_default();
        ensure!(cluster.find::<serde_json::Value>(&path)?.is_none(), "{}", deployment["status"]["conditions"]);
        Ok(())
    })?;
    checks::hooks(cluster, reference, Action::Delete, &audit.until_at_rest()?)?;
    remains.check(cluster)?;
    cluster.faults.ensure_none()
}
