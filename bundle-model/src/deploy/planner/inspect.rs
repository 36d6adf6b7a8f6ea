//! Compares the cluster with the inventory. An object whose digest is as recorded costs nothing. Any
//! other is put to the server once, and its answer is kept until the object changes again.

use std::{collections::BTreeMap, time::Duration};

use super::{
    action::Action,
    context::{Planner, RECHECK, Step},
};
use crate::{
    deploy::{Answer, Comparisons, ResourceStatus, Subject},
    object::ObjectId,
};

/// A burst of edits costs one write of the inventory, and that does not delay their status.
const QUIET: Duration = Duration::from_secs(1);
/// For an object that a controller keeps rewriting.
const BETWEEN_STORES: Duration = Duration::from_mins(5);

pub fn inspect(p: &mut Planner<'_>) -> Step<BTreeMap<ObjectId, ResourceStatus>> {
    p.watch(|_, _| true)?;
    let mut subjects = Vec::new();
    for (id, entry) in &p.state.inventory.entries {
        let live = p.state.compared.get(id).cloned().unwrap_or_else(|| Ok(p.live(id)))?;
        let (is_served, ignore_rule) = (p.is_watched(id, entry), p.ignore_rules.of(id));
        subjects.push(Subject { id: id.clone(), entry: entry.clone(), is_served, live, ignore_rule });
    }
    if subjects.iter().any(|subject| !subject.is_served && subject.entry.is_applied()) {
        p.requeue_after(RECHECK);
    }
    compare_suspects(p, &subjects)?;
    if let Some(time) = p.state.memory.answers.values().filter_map(Answer::expiry).min() {
        p.requeue_at(time);
    }
    let status = |subject: Subject| {
        let (id, memory) = (subject.id.clone(), &p.state.memory);
        let (answer, denial) = (memory.answers.get(&id), memory.foreign.get(&id));
        Some((id, subject.resource_status(p.context.bundle, answer, denial, &p.observed.autoscalers)?))
    };
    Ok(subjects.into_iter().filter_map(status).collect())
}

/// Leaves an answer in memory for every suspect, and for nothing else.
fn compare_suspects(p: &mut Planner<'_>, subjects: &[Subject]) -> Step<()> {
    let (memory, rules) = (&mut p.state.memory, &p.deployment.spec.options.diff.compare_patches);
    let mut earlier = std::mem::take(&mut memory.answers);
    if memory.compare_patches != *rules {
        (earlier, memory.compare_patches) = (BTreeMap::new(), rules.clone());
    }
    let (mut open, rules_digest) = (Vec::new(), Comparisons::rules(rules));
    for subject in subjects.iter().filter(|subject| subject.is_served && subject.is_suspect(p.context.bundle)) {
        let holds =
            |answer: &Answer| p.state.compared.contains_key(&subject.id) || subject.is_answered_by(answer, p.now);
        let stored = || p.state.inventory.comparisons.answer(rules_digest, &subject.id);
        match earlier.remove(&subject.id).or_else(stored).filter(holds) {
            Some(answer) => drop(memory.answers.insert(subject.id.clone(), answer)),
            None => open.push(subject.clone()),
        }
    }

    let needs_render = open.iter().any(|subject| subject.live.is_some()) && !p.state.inventory.render.is_empty();
    let rendered = needs_render.then(|| p.excerpt(open.iter().map(|subject| &subject.id))).transpose()?;
    // A definition installed ahead of its chart is in no stored render, and waits for that to be judged.
    open.retain(|subject| {
        subject.live.is_none() || rendered.as_ref().is_some_and(|it| subject.manifest_in(it).is_some())
    });
    if open.is_empty() {
        return Ok(());
    }
    p.state.memory.last_answer = Some(p.now);
    Err(p.request(Action::Compare { subjects: open, rendered }))
}

/// Stores the answers once no new one has come for a while. It is tried once, and a failure only costs requests.
pub fn store_comparisons(p: &mut Planner<'_>) -> Step<()> {
    let Some(last_answer) = p.state.memory.last_answer.take() else { return Ok(()) };
    let comparisons = Comparisons::of(Comparisons::rules(&p.state.memory.compare_patches), &p.state.memory.answers);
    if !comparisons.has_news_over(&p.state.inventory.comparisons) {
        return Ok(());
    }
    let due = (last_answer + QUIET).max(p.state.memory.last_store.map_or(p.now, |last| last + BETWEEN_STORES));
    if p.now < due {
        p.state.memory.last_answer = Some(last_answer);
        p.requeue_at(due);
        return Ok(());
    }
    p.state.memory.last_store = Some(p.now);
    p.state.inventory.comparisons = comparisons;
    p.save()
}
