//! One reconcile of one bundle: observe, plan and act until the planner is done, then write the status.

use std::{sync::Arc, time::Duration};

use bundle_model::{
    api::{BundleDeployment, BundleDeploymentStatus, BundleState, ConditionType, keys},
    cause::{Cause, Reason},
    deploy::{
        Autoscalers, BundleContext,
        planner::{MAX_STEPS, Memory, Observed, Outcome, Plan, State, plan},
    },
    status::status_debounce,
    values::{Input, InputKind, Origin, Versions},
};
use tracing::{info, warn};

use super::{
    context::Context,
    error::{DeployError, cause_of},
    executor::Executor,
    watches::WatchSet,
};
use crate::{
    runtime::{
        client::Key,
        metrics::{ErrorSource, METRICS},
        printable,
        queue::RequeueAfter,
        store::is_deleted,
        time,
    },
    storage::inputs::Following,
};

/// The queue's timers are not made for a hook's timeout of years.
const LONGEST_SLEEP: Duration = Duration::from_hours(24);

/// What is kept of a bundle between its reconciles.
#[derive(Default)]
pub struct Tracked {
    memory: Memory,
    watches: WatchSet,
    inputs: Following<String>,
}

pub struct Reconciled {
    pub is_settled: bool,
    pub requeue_after: RequeueAfter,
}

pub async fn reconcile(
    context: &Context,
    deployment: Arc<BundleDeployment>,
    mut observed: Observed,
    tracked: &mut Tracked,
) -> Result<Reconciled, Cause> {
    let deployment = context.upstream.deployments.add_finalizer(deployment, keys::BUNDLE_DEPLOYMENT_FINALIZER).await;
    let deployment = &*deployment.map_err(cause_of)?;
    let mut executor = Executor::new(context, deployment, &mut tracked.watches);
    if !is_deleted(deployment) {
        match follow_inputs(&executor, &tracked.memory, &mut tracked.inputs).await {
            Ok(versions) => observed.input_versions = versions,
            Err(error) => observed.input_failure = Some(error.into()),
        }
    }
    let mut state = State::new(executor.stored_inventory(), std::mem::take(&mut tracked.memory));
    executor.version().infer_sensitivity(&mut state.inventory).await;
    let outcome = run(&mut executor, &mut observed, &mut state).await;

    let bundle = executor.bundle;
    tracked.watches.retain(&state.objects().map(|(_, kind)| kind).collect());
    tracked.memory = state.memory;
    if state.has_failed {
        METRICS.count_error(ErrorSource::Deploy);
    }
    if let Some(cause) = state.disregarded {
        warn!(bundle, "{}", printable(&cause));
    }
    let debounce = match &outcome.status {
        Some(status) => report(context, deployment, &bundle, status).await?,
        None => None,
    };
    let requeue_after =
        outcome.requeue_at.map(|at| time().until(at).min(LONGEST_SLEEP)).into_iter().chain(debounce).min();
    outcome.error.map_or(Ok(Reconciled { is_settled: outcome.is_settled, requeue_after }), Err)
}

async fn run(executor: &mut Executor<'_>, observed: &mut Observed, state: &mut State) -> Outcome {
    for _ in 0..MAX_STEPS {
        let actions = match observe_and_plan(executor, observed, state) {
            Plan::Act(actions) => actions,
            Plan::Done(outcome) => return *outcome,
        };
        for action in actions {
            // On the heap, or the largest action would swell the future of every reconcile.
            let result = Box::pin(executor.execute(&action, state, observed)).await;
            if !state.record(action, result) {
                break;
            }
        }
    }
    Outcome { error: Some(Cause::new(Reason::Conflict, "the bundle keeps changing")), ..Outcome::default() }
}

fn observe_and_plan(executor: &Executor<'_>, observed: &mut Observed, state: &mut State) -> Plan {
    let Executor { context, deployment, bundle, watches, .. } = executor;
    observed.kinds = watches.versions();
    observed.live = state.objects().filter_map(|(id, kind)| Some((id.clone(), watches.get(&kind)?.get(id)?))).collect();
    let late_binding = context.storage_classes.entries().into_iter().filter(|(_, binds_late)| **binds_late);
    observed.late_binding_classes = late_binding.map(|(key, _)| key.name).collect();
    observed.has_render = context.renders.has(&context.own_key(&state.inventory.render));
    observed.withheld = executor.redactor.withheld();

    let (upstream, agent) = (&context.upstream, &context.agent);
    let index = upstream.indexes.get(&upstream.cluster_namespace, deployment.label(keys::REPO_NAME));
    let deployments = context.lookups.deployments.snapshot();
    let others: Vec<&BundleDeployment> = deployments.values().map(AsRef::as_ref).collect();
    // After the objects: whoever put its label on one had recorded it before.
    let neighbours = &context.neighbours_of(bundle);
    let inventories = neighbours.with_autoscalers().chain([&state.inventory]);
    observed.autoscalers = Autoscalers::new(context.autoscalers.all(), inventories);
    let context = BundleContext { bundle, deployment, agent, neighbours, others: &others, index: index.as_deref() };
    plan(&context, observed, state, time())
}

/// The Secrets with keys are followed only after a failure to decrypt, so that other bundles cost no watch. Following them
/// changes the versions, so the bundle is tried once more, and no change to them is missed.
async fn follow_inputs(
    executor: &Executor<'_>,
    memory: &Memory,
    following: &mut Following<String>,
) -> Result<Versions, DeployError> {
    let mut inputs = Input::in_cluster(&executor.deployment.spec.options)?;
    if memory.awaits_keys() {
        let input =
            |Key { namespace, name }| Input { kind: InputKind::Secret, origin: Origin::Namespace(namespace), name };
        inputs.extend(executor.version().key_secrets().into_iter().map(input));
    }
    executor.context.inputs.follow(inputs, "", &executor.bundle, following).await.map_err(DeployError::WatchInput)
}

/// Writes the status, or returns for how much longer it is debounced.
async fn report(
    context: &Context,
    deployment: &BundleDeployment,
    bundle: &str,
    status: &BundleDeploymentStatus,
) -> Result<Option<Duration>, Cause> {
    let delay = status_debounce(deployment, status, context.lookups.deployments.snapshot().values().map(AsRef::as_ref));
    if let Some(left) = context.debouncer.left(&Key::of(deployment), delay) {
        return Ok(Some(left));
    }
    context.upstream.deployments.update_status(deployment, status).await.map_err(cause_of)?;

    let is_news =
        deployment.status.as_ref().is_none_or(|old| old.display != status.display || old.release != status.release);
    let cause = ConditionType::Ready.false_message(&status.conditions).unwrap_or("in sync");
    match status.display.state.filter(|_| is_news) {
        Some(state @ BundleState::ErrApplied) => warn!(bundle, %state, "{cause}"),
        Some(state) => info!(bundle, %state, release = status.release, "{cause}"),
        None => {}
    }
    Ok(None)
}
