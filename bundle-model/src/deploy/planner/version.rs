//! Renders a version once, and names its objects in the inventory. Only then may they be applied, so that a crash
//! leaves no object that no inventory knows of.

use std::time::Duration;

use super::{
    action::{Action, Render, Rights},
    apply,
    context::{DISCOVERY_LAG, Planner, Step, attempt},
    hooks,
};
use crate::{
    cause::Reason,
    deploy::{Progress, Revision, await_dependencies},
    digest::Digest,
    object::ObjectId,
    render::Rendered,
    values::Inputs,
};

/// A lost Secret of values is written again without a change to the BundleDeployment, so no watch shows it return.
const VALUES_POLL: Duration = Duration::from_secs(5);

/// Complete once the inventory records the version that should run, with its current inputs.
pub fn record(p: &mut Planner<'_>) -> Step<Progress> {
    p.observed.input_failure.clone().map_or(Ok(()), Err)?;
    let (spec, inventory) = (&p.deployment.spec, &p.state.inventory);
    let is_recorded = inventory.records(&spec.deployment_id) && p.observed.has_render;
    if is_recorded && p.observed.input_versions == p.state.memory.input_versions {
        return Ok(Progress::Complete);
    }
    if inventory.deployment_id != spec.deployment_id && !spec.depends_on.is_empty() && spec.rollback.is_empty() {
        match await_dependencies(p.context) {
            Progress::Complete => {}
            held_up => return Ok(held_up),
        }
    }

    p.perform(Action::ReadInputs)?;
    let Some(inputs) = p.state.inputs.as_ref().map(Inputs::digest) else {
        p.requeue_after(VALUES_POLL);
        return Ok(Progress::waiting("waiting for the Secret with this version's values"));
    };
    let is_same = inventory.is_of(&spec.deployment_id, inputs);
    if is_same && is_recorded {
        p.state.memory.input_versions.clone_from(&p.observed.input_versions);
        return Ok(Progress::Complete);
    }
    // Rendering the same version again would change the values that its chart generates.
    if is_same && inventory.undone.is_none() && p.state.new_render.is_none() {
        match attempt(p.render())? {
            Err(cause) if cause.reason == Reason::RecordMissing => {}
            stored => return begin(p, &*stored?, inventory.render.clone(), inputs, true),
        }
    }
    if let Some(waiting) = hooks::await_running_hook(p)? {
        return Ok(waiting);
    }
    match p.state.new_render.clone().ok_or_else(|| p.request(Action::Render))? {
        Render::Objects { rendered, name, is_upgrade } => begin(p, &rendered, name, inputs, is_upgrade),
        Render::NeedsDefinitions(definitions) => {
            p.save()?;
            let progress = apply::apply_from(p, &definitions, &|_| true)?;
            apply::require_accepted_definitions(p, &definitions)?;
            if progress != Progress::Complete {
                return Ok(progress);
            }
            p.requeue_after(DISCOVERY_LAG);
            Ok(Progress::waiting("waiting for the chart's CustomResourceDefinitions to be served"))
        }
    }
}

/// Gives objects their true identity once their kind is served. The render is not repeated, since that would change the
/// values that its chart generates.
pub fn resolve_scopes(p: &mut Planner<'_>) -> Step<()> {
    let unscoped = &p.state.inventory.unscoped;
    if unscoped.is_empty() {
        return Ok(());
    }
    // A kind that cannot be watched is reported when its turn comes.
    attempt(p.perform(Action::Watch(unscoped.clone())))?.ok();
    if unscoped.iter().any(|kind| p.observed.kinds.get(kind) == Some(&kind.0)) {
        p.perform(Action::ResolveScopes(p.render()?))?;
    }
    if let Some(name) = p.state.scoped_render.clone().filter(|name| *name != p.state.inventory.render) {
        let rendered = p.stored_render(&name)?;
        watch_objects_of(p, &rendered)?;
        (p.state.inventory.render, p.state.scoped_render) = (name, None);
        want(p, &rendered);
    }
    p.save()
}

fn begin(
    p: &mut Planner<'_>,
    rendered: &Rendered,
    render: String,
    inputs: Option<Digest>,
    is_upgrade: bool,
) -> Step<Progress> {
    let (spec, uid) = (&p.deployment.spec, p.deployment.metadata.uid.as_deref().unwrap_or_default());
    p.prepare_namespace(rendered)?;
    watch_objects_of(p, rendered)?;
    let adopted = if spec.options.helm.atomic { already_there(p, rendered)? } else { Vec::new() };
    let revision =
        Revision { deployment_id: &spec.deployment_id, inputs, render, release: &p.release, is_upgrade, uid };
    p.state.inventory.begin(revision, rendered, &spec.options.helm, p.now);
    if let Some(run) = &mut p.state.inventory.run {
        run.adopted.extend(adopted);
    }
    want(p, rendered);
    p.save().map(|()| Progress::Complete)
}

/// Comes before [`want`]. Without its watch an object is merely applied again, so a failure stops nothing.
pub fn watch_objects_of(p: &Planner<'_>, rendered: &Rendered) -> Step<()> {
    attempt(p.watch(|id, _| rendered.get(id).is_some())).map(drop)
}

/// Makes the inventory's entries those of a render.
pub fn want(p: &mut Planner<'_>, rendered: &Rendered) {
    let autoscalers = p.observed.autoscalers.clone().after(&p.state.inventory, rendered);
    p.state.inventory.want(rendered, &autoscalers, &p.observed.live);
    p.state.inventory.spare_ignored(&p.ignore_rules);
    p.state.memory.corrections.clear();
    p.state.unapplied.clear();
}

/// The objects that are new to the bundle, and exist.
fn already_there(p: &Planner<'_>, rendered: &Rendered) -> Step<Vec<ObjectId>> {
    let new = || rendered.manifests.iter().filter(|it| !p.state.inventory.entries.contains_key(&it.id));
    p.prefetch(Rights::Bundle, new().map(|it| it.id.reference(it.api_version())))?;
    let mut found = Vec::new();
    for manifest in new() {
        found.extend(p.read(Rights::Bundle, &manifest.id, manifest.api_version())?.map(|_| manifest.id.clone()));
    }
    Ok(found)
}
