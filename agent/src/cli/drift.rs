//! `ballast drift`. A status has room for ten patches, so this asks the cluster itself, as the agent does.

use std::io;

use bundle_model::{
    api::{BundleDeployment, ComparePatch, ConditionType, DiffOptions, Options, ResourceRef, keys},
    deploy::{EntryState, IgnoreRules, Live, Subject},
    explain::{Addition, DryRun, FieldChange, ObjectDrift, State},
    manifest::Manifest,
    mask::Mask,
    object::{ObjectId, qualified_name},
    text::some_of,
};
use clap::Args;
use futures::{StreamExt, TryStreamExt, stream};
use kube::ResourceExt;
use serde::Serialize;
use serde_json::Value;

use super::{
    CliError, Verdict,
    connection::{Breadth, Session},
    examiner::{CONCURRENCY, Examiner, Reveal},
    fields::{Side, describe, draw_pair, draw_value},
    liveness::{WithAgent, draw_warning},
    terminal::{self, FAINT, GOOD, List, Output, PLAIN, Page, STRONG, WARNING, counted, to_yaml},
};
use crate::{flags, query::Snapshot};

#[derive(Args)]
#[command(after_help = "Exits with 0 if nothing has drifted, 1 if something has, and 2 on trouble.")]
pub struct Arguments {
    /// A GitRepo or a bundle [default: all]
    #[arg(value_parser = flags::source_or_bundle)]
    name: Option<String>,
    #[command(flatten)]
    breadth: Breadth,
    #[command(flatten)]
    reveal: Reveal,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct BundleDrift {
    bundle: String,
    /// Set if that is not the cluster that was asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<String>,
    examined: usize,
    #[serde(skip)]
    has_rules: bool,
    /// Those that differ from Git, or that others have added to.
    objects: Vec<ObjectDrift>,
}

impl Arguments {
    pub async fn run(&self, session: &Session) -> Result<Verdict, CliError> {
        let snapshot = Snapshot::read(session, self.breadth).await?;
        let (local, remote) = snapshot.local_and_remote(self.name.as_deref());
        let is_unknown =
            |name: &str| snapshot.resource_tree().tree().into_iter().all(|root| root.named(name).is_empty());
        let examiner = Examiner::with_or_without_records(session, self.reveal).await?;
        match &self.name {
            name if local.is_empty() && !remote.is_empty() && examiner.has_records => {
                return Err(CliError::Elsewhere(name.clone().unwrap_or_else(|| "every bundle".into())));
            }
            Some(name) if local.is_empty() && remote.is_empty() && is_unknown(name) => {
                return Err(session.not_found(self.breadth, name));
            }
            _ => {}
        }
        let mut bundles = Vec::new();
        if examiner.has_records {
            for deployment in local {
                bundles.push(examine(&examiner, deployment).await?);
            }
        } else {
            for deployment in local.iter().chain(&remote) {
                if let Some(silence) = snapshot.resource_tree().silence(deployment) {
                    let (bundle, cluster) = (deployment.name_any(), deployment.label(keys::CLUSTER));
                    let cause = format!("the drift of {bundle} in the cluster {cluster} is not known: {silence}");
                    return Err(CliError::failed(cause, "Try again when that cluster is back."));
                }
                bundles.push(reported(&examiner, deployment, local.contains(deployment)).await?);
            }
        }
        let agent = session.agent().await;
        self.output.try_print(&WithAgent { data: List { items: &bundles }, agent: &agent }, |page| {
            draw(page, &bundles).map(|()| draw_warning(page, &agent))
        })?;
        let has_drifted = bundles.iter().flat_map(|bundle| &bundle.objects).any(ObjectDrift::has_drifted);
        Ok(if has_drifted { Verdict::Found } else { Verdict::Clean })
    }
}

async fn examine(examiner: &Examiner, deployment: &BundleDeployment) -> Result<BundleDrift, CliError> {
    let bundle = deployment.name_any();
    let inventory = examiner.inventory(&bundle, Some(deployment))?;
    let rendered = examiner.render(&inventory).await?;
    let compare_patches = &deployment.spec.options.diff.compare_patches;
    let ignore_rules = IgnoreRules::new(compare_patches);
    let unexamined = [EntryState::Borrowed, EntryState::Expired, EntryState::Retained];
    let entries = inventory.entries.iter().filter(|(_, entry)| !unexamined.contains(&entry.state));
    let examinations = entries.map(async |(id, entry)| {
        let object = examiner.live(id, &entry.api_version).await?;
        let live = object.clone().map(|object| Live::of(id, object).into());
        let subject =
            Subject { id: id.clone(), entry: entry.clone(), is_served: true, live, ignore_rule: ignore_rules.of(id) };
        let manifest = rendered.as_ref().and_then(|rendered| subject.manifest_in(rendered));
        match (
            ObjectDrift::without_comparison(&subject, &bundle),
            manifest.zip(object).filter(|_| !subject.is_left_alone()),
        ) {
            (None, Some((manifest, object))) => {
                let mask = examiner.mask(id, inventory.is_sensitive(), &inventory.generated_keys);
                compare(examiner, &subject, manifest, &object, mask).await
            }
            (obvious, _) => Ok(obvious.unwrap_or_else(|| ObjectDrift::clean(&subject))),
        }
    });
    let all: Vec<ObjectDrift> = stream::iter(examinations).buffered(CONCURRENCY).try_collect().await?;
    let examined = all.len();
    let objects = all.into_iter().filter(|object| object.state != State::Ready || !object.added_by_others.is_empty());
    Ok(BundleDrift {
        bundle,
        cluster: None,
        examined,
        has_rules: !compare_patches.is_empty(),
        objects: objects.collect(),
    })
}

/// What the agent has found, for a caller who may not read the render.
async fn reported(examiner: &Examiner, deployment: &BundleDeployment, is_local: bool) -> Result<BundleDrift, CliError> {
    let (bundle, cluster) = (deployment.name_any(), deployment.label(keys::CLUSTER));
    let Some(status) =
        deployment.status.as_ref().filter(|it| ConditionType::Monitored.false_message(&it.conditions).is_none())
    else {
        let cause = format!("the agent has not been able to check {bundle} in the cluster {cluster}");
        return Err(CliError::failed(cause, format!("`ballast status {bundle}` says why.")));
    };
    if status.incomplete_state {
        terminal::warn(&format!("{bundle}: only the first ten objects that differ are shown"));
    }
    let mut objects = Vec::new();
    for entry in &status.modified_status {
        let id = ObjectId::from(&entry.object);
        // The patch of any other is masked.
        let is_comparable = is_local && !entry.patch.is_empty() && !status.sensitive && !id.is_secret();
        let live =
            if is_comparable { examiner.live_or(&id, &entry.object.api_version, Value::Null).await? } else { None };
        objects.push(ObjectDrift::reported(entry, live.as_ref().filter(|it| !it.is_null())));
    }
    let examined = status.resource_counts.desired_ready.try_into().unwrap_or(0);
    let cluster = Some(cluster.into()).filter(|_| !is_local);
    Ok(BundleDrift { bundle, cluster, examined, has_rules: false, objects })
}

async fn compare(
    examiner: &Examiner,
    subject: &Subject,
    manifest: &Manifest,
    object: &Value,
    mask: Mask<'_>,
) -> Result<ObjectDrift, CliError> {
    let Subject { id, entry, live, ignore_rule, .. } = subject;
    let desired = examiner.autoscalers.desired(manifest, object, ignore_rule);
    let is_as_applied =
        |live: &Live| entry.matches(live) && examiner.autoscalers.replica_drift(id, entry, live).is_none();
    let dry_run = if live.as_deref().is_some_and(is_as_applied) {
        DryRun::Predicted(object.clone())
    } else {
        examiner.predict(manifest, &desired, mask).await?
    };
    Ok(ObjectDrift::compared(manifest, ignore_rule, object, &desired, &dry_run, mask))
}

fn draw(page: &mut Page, bundles: &[BundleDrift]) -> io::Result<()> {
    for BundleDrift { bundle, cluster, objects, has_rules, .. } in
        bundles.iter().filter(|bundle| !bundle.objects.is_empty())
    {
        page.blank();
        page.line(&[
            (PLAIN, "Bundle "),
            (STRONG, bundle),
            (PLAIN, &cluster.as_ref().map(|it| format!(" in {it}")).unwrap_or_default()),
        ]);
        objects.iter().try_for_each(|object| draw_object(page, object))?;
        let compare_patches: Vec<ComparePatch> =
            objects.iter().filter_map(|object| object.ignore_rule.clone()).collect();
        if !compare_patches.is_empty() {
            page.blank();
            let (place, rules) = if *has_rules {
                ("under diff.comparePatches in", to_yaml(&compare_patches)?)
            } else {
                ("to", to_yaml(&Options { diff: DiffOptions { compare_patches }, ..Options::default() })?)
            };
            let advice = format!(
                "To keep the live values until Git next changes the object, add this {place} the bundle's fleet.yaml:"
            );
            page.flow("", "", &[(FAINT, &advice)]);
            page.blank();
            page.exact(if *has_rules { "  " } else { "" }, PLAIN, &rules);
        }
    }
    let drifted = bundles.iter().flat_map(|bundle| &bundle.objects).filter(|object| object.has_drifted()).count();
    let examined = counted(bundles.iter().map(|bundle| bundle.examined).sum(), "object");
    page.blank();
    if drifted == 0 {
        page.line(&[(GOOD, &format!("No drift in {examined}."))]);
    } else {
        let affected = bundles.iter().filter(|bundle| bundle.objects.iter().any(ObjectDrift::has_drifted));
        let commands = some_of(affected.map(|it| format!("`ballast repair {}`", it.bundle)), ", ");
        let advice = &format!("To undo it, run {commands}, or set correctDrift.enabled.");
        page.flow("", "", &[(WARNING, &format!("Drift in {drifted} of {examined}. ")), (PLAIN, advice)]);
    }
    Ok(())
}

fn draw_object(page: &mut Page, drift: &ObjectDrift) -> io::Result<()> {
    let ResourceRef { kind, namespace, name, .. } = &drift.object;
    let (tone, state) =
        if drift.state == State::Ready { (GOOD, "as in Git".into()) } else { (WARNING, drift.state.to_string()) };
    page.blank();
    page.line(&[(STRONG, &format!("{kind} {}  ", qualified_name(namespace, name))), (tone, &state)]);
    if !drift.message.is_empty() {
        page.flow("  ", "    ", &[(PLAIN, &drift.message)]);
    }
    for FieldChange { path, git, live, changed_by, .. } in &drift.fields {
        page.flow("  ", "    ", &[(PLAIN, path)]);
        draw_pair(page, "    ", &Side { label: "live: ", value: live }, &Side { label: "git:  ", value: git })?;
        let unknown = if live.is_null() {
            "Kubernetes does not record who removes a field"
        } else {
            "no other manager claims it"
        };
        let author = changed_by.as_ref().map_or_else(|| unknown.into(), describe);
        page.flow("    by:   ", "          ", &[(PLAIN, &author)]);
    }
    for Addition { path, live, added_by } in &drift.added_by_others {
        page.flow("  ", "    ", &[(PLAIN, path), (FAINT, "  (added; not drift)")]);
        draw_value(page, "    ", PLAIN, &Side { label: "live: ", value: live })?;
        if let Some(author) = added_by {
            page.flow("    by:   ", "          ", &[(PLAIN, &describe(author))]);
        }
    }
    Ok(())
}
