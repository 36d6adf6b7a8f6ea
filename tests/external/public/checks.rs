//! Checks of what the agent reports, and of the requests that it makes.

use anyhow::{Context, Result, ensure};
use ballast_harness::{Cluster, Request, wait_for};
use bundle_model::{
    api::{BundleDeployment, BundleDeploymentStatus, BundleState, GitRepo},
    object::{Lookup, group_of, is_built_in},
    status::state_of,
};
use serde_json::json;

use super::{
    api::Discovery,
    reference::{Action, Reference},
    test_cluster::TestCluster,
};

/// How many times a wait may run out.
const MAX_WAITS: usize = 4;

/// As `wait_for`, but it starts again if the agent has changed something meanwhile. Large CRDs are slow on a busy machine.
pub fn wait_while_busy(cluster: &TestCluster, what: &str, mut check: impl FnMut() -> Result<()>) -> Result<()> {
    for _ in 1..MAX_WAITS {
        let audit = cluster.audit()?;
        let outcome = wait_for(what, &mut check);
        if outcome.is_ok() || audit.matching(|it| it.is_write() && it.succeeded() && !it.is_upkeep())?.is_empty() {
            return outcome;
        }
    }
    wait_for(what, check)
}

/// The version that the bundle should run, which is empty before the install.
pub fn version(cluster: &TestCluster, bundle: &str) -> Result<String> {
    let deployment = cluster.find::<BundleDeployment>(&Cluster::deployment_path(bundle))?;
    Ok(deployment.map(|deployment| deployment.spec.deployment_id).unwrap_or_default())
}

pub fn await_deployed(cluster: &TestCluster, bundle: &str, commit: &str, replaced: &str) -> Result<()> {
    wait_while_busy(cluster, "the bundle to be deployed", || {
        let repo: GitRepo = cluster.get(&Cluster::fleet_path("gitrepos", bundle))?;
        let status = repo.status.unwrap_or_default();
        let is_new = version(cluster, bundle)? != replaced;
        ensure!(status.commit == commit && is_new, "the GitRepo says {:?}", status.display);
        healthy_status(cluster, bundle).map(drop)
    })
}

/// The status, if the version is applied, nothing is modified and only custom resources are not ready.
/// Those may wait for their operator, which does not run.
fn healthy_status(cluster: &TestCluster, bundle: &str) -> Result<BundleDeploymentStatus> {
    let deployment: BundleDeployment = cluster.get(&Cluster::deployment_path(bundle))?;
    let status = deployment.current_status().context("the BundleDeployment has no current status")?;
    let is_applied = status.applied_deployment_id == deployment.spec.deployment_id
        && matches!(state_of(&deployment), BundleState::Ready | BundleState::NotReady);
    let waits_only_for_operators = !status.incomplete_state
        && status.non_ready_status.iter().all(|it| !is_built_in(group_of(&it.object.api_version)) && !it.summary.error);
    ensure!(
        is_applied && status.non_modified && status.modified_status.is_empty() && waits_only_for_operators,
        "{:#}",
        json!({"conditions": status.conditions, "modified": status.modified_status, "notReady": status.non_ready_status})
    );
    Ok(status.clone())
}

/// The status is healthy, and counts the objects of the reference.
pub fn status(cluster: &TestCluster, bundle: &str, reference: &Reference) -> Result<()> {
    let counted = healthy_status(cluster, bundle)?.resource_counts.desired_ready;
    let wanted = reference.ids(&Discovery::of(cluster)?)?.len();
    ensure!(usize::try_from(counted)? == wanted, "the status counts {counted} objects, and the reference has {wanted}");
    Ok(())
}

/// The hooks of this action were written and no others, and a Job or Pod was created once for each of its events.
pub fn hooks(cluster: &TestCluster, reference: &Reference, action: Action, requests: &[Request]) -> Result<()> {
    let events = match action {
        Action::Install => ["pre-install", "post-install"],
        Action::Upgrade => ["pre-upgrade", "post-upgrade"],
        Action::Delete => ["pre-delete", "post-delete"],
    };
    let discovery = Discovery::of(cluster)?;
    let located = reference.hooks.iter().map(|hook| Ok((hook, reference.locate(&discovery, hook)?)));
    let located = located.collect::<Result<Vec<_>>>()?;
    let objects = reference.ids(&discovery)?;
    for (hook, (resource, id)) in located.iter().filter(|(_, (_, id))| !objects.contains(id)) {
        // Several hooks may share a name.
        let namesakes = located.iter().filter(|(_, (_, other))| other == id);
        let due = namesakes.flat_map(|(hook, _)| events.iter().filter(|it| hook.lists("helm.sh/hook", it))).count();
        let is_named = |name: &str| match id.name.as_str() {
            "" => name.starts_with(hook.body.text("/metadata/generateName")),
            exact => name == exact,
        };
        let writes = requests.iter().filter(|it| it.is_write() && it.succeeded() && it.verb != "delete");
        let writes: Vec<_> = writes.filter(|it| it.is_on(&resource.plural) && is_named(&it.object_ref.name)).collect();
        let created = writes.iter().filter(|request| request.response_status.code == 201).count();
        let is_right =
            if matches!(id.kind.as_str(), "Job" | "Pod") { created == due } else { writes.is_empty() == (due == 0) };
        ensure!(is_right, "the hook {id} is due {due} times in {events:?}, and its writes were {writes:#?}");
    }
    Ok(())
}

/// With an object's field managers forgotten its digest cannot match, so the agent has to ask the server whether
/// it has drifted. It must find that none has, and write nothing. CRDs are left out for their size.
pub fn no_drift_by_dry_run(cluster: &TestCluster, bundle: &str, reference: &Reference) -> Result<()> {
    let (discovery, audit) = (Discovery::of(cluster)?, cluster.audit()?);
    let mut touched = Vec::new();
    for expected in &reference.objects {
        let (resource, id) = reference.locate(&discovery, expected)?;
        if !id.is_crd() {
            cluster.merge_patch(&resource.path_of(&id), &json!({"metadata": {"managedFields": [{}]}}))?;
            touched.push((resource, id));
        }
    }
    wait_for("a dry run of each object", || {
        let dry_runs = audit.matching(|request| request.uri.contains("dryRun"))?;
        let left = touched.iter().find(|(resource, id)| {
            !dry_runs.iter().any(|request| request.is_on(&resource.plural) && request.object_ref.name == id.name)
        });
        left.map_or(Ok(()), |(_, id)| Err(anyhow::anyhow!("there is none of {id}")))
    })?;
    let mut writes = audit.until_at_rest()?;
    writes.retain(|it| it.is_write() && touched.iter().any(|(_, id)| id.name == it.object_ref.name));
    writes.retain(|it| touched.iter().any(|(resource, _)| it.is_on_deployed(&resource.plural)));
    ensure!(writes.is_empty(), "{writes:#?}");
    healthy_status(cluster, bundle)?;
    cluster.faults.ensure_none()
}
