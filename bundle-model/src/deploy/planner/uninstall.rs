//! Takes a bundle out of the cluster: its delete hooks, its objects, its namespace and at last its records.

use super::{
    action::{Action, Rights},
    context::{Planner, Step, attempt},
    delete, hooks, prune, release, retained,
};
use crate::{
    api::keys,
    cause::{Cause, Reason},
    deploy::{DeletionCause, EntryState, Live, Progress, Removal, await_dependents, namespace_removal},
    object::ObjectId,
};

pub fn uninstall(p: &mut Planner<'_>) -> Step<Progress> {
    let skips_hooks = p.deployment.skips_delete_hooks() || !p.observed.has_render;
    if !skips_hooks && !p.state.inventory.is_deleting() {
        if let Some(waiting) = hooks::await_running_hook(p)? {
            return Ok(waiting);
        }
        let inventory = &p.state.inventory;
        let siblings = p.context.await_siblings(inventory).filter(|_| inventory.has_delete_hooks);
        let dependents = || await_dependents(p.context).filter(|_| inventory.needs_delete_hooks(p.context));
        if let Some(cause) = siblings.or_else(dependents) {
            return Ok(Progress::Waiting(cause));
        }
    }
    p.state.inventory.begin_removal(p.context, skips_hooks, p.now);

    let with_advice = |cause: Cause| {
        let advice = format!("to go on without hooks, annotate the BundleDeployment {}=true", keys::SKIP_HOOKS);
        Cause { message: format!("{}; {advice}", cause.message), ..cause }
    };
    let mut progress = match attempt(release::finish_run(p))? {
        Ok(Progress::Failed(cause)) => Progress::Failed(with_advice(cause)),
        result => result.map_err(with_advice)?,
    };
    if progress == Progress::Complete {
        progress = prune::prune_all(p)?;
    }
    if progress == Progress::Complete && p.deployment.deletes_namespace() {
        progress = delete_namespace(p)?;
    }
    Ok(progress)
}

/// Carries out `deleteNamespace`. Of the bundles that share the namespace, the last to empty it deletes it.
fn delete_namespace(p: &mut Planner<'_>) -> Step<Progress> {
    p.save()?;
    let id = &ObjectId::namespace(&p.release.namespace);
    let explain = |cause: Cause| cause.prefixed("deleteNamespace");
    let Some(object) = attempt(p.read(Rights::Bundle, id, "v1"))?.map_err(explain)? else {
        p.state.inventory.entries.retain(|other, _| other != id && other.namespace != id.name);
        return Ok(Progress::Complete);
    };
    match namespace_removal(&Live::of(id, (*object).clone()), &p.state.inventory, p.context) {
        Removal::AwaitVacancy(occupant) => {
            let message = format!("waiting for bundle {occupant} to leave {id}");
            return Ok(Progress::Waiting(Cause::new(Reason::Pruning, message)));
        }
        Removal::Delete => {
            attempt(delete::delete_unless_kept(p, id, "v1", &object, DeletionCause::DeleteNamespace))?
                .map_err(explain)?;
        }
        _ => {}
    }
    Ok(Progress::Complete)
}

/// Removes the records and the finalizer, once every object is gone, handed over or retained. The inventory stays if it
/// retains any.
pub fn finish(p: &mut Planner<'_>) -> Step<()> {
    p.perform(Action::CollectRenders(Vec::new()))?;
    match p.state.inventory.after_removal(p.deployment) {
        Some(rest) => {
            p.state.inventory = rest;
            p.save()?;
        }
        None => p.perform(Action::DeleteInventory)?,
    }
    p.perform(Action::RemoveFinalizer)
}

/// Goes on pruning for a bundle that has been removed. Returns whether it is settled.
pub fn prune_after_removal(p: &mut Planner<'_>) -> Step<bool> {
    p.state.failure_of(&Action::SaveInventory).map_or(Ok(()), Err)?;
    retained::forget_lost(p)?;
    let pruned = attempt(prune::prune(p))?;
    if p.state.inventory.entries.is_empty() {
        return p.perform(Action::DeleteInventory).map(|()| true);
    }
    p.save()?;
    pruned?;
    Ok(p.state.inventory.entries.values().all(|it| it.state == EntryState::Retained && it.released_from.is_none()))
}
