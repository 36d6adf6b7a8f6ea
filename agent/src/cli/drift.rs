//! `ballast drift`.

use std::io;

use bundle_model::{
    api::{ComparePatch, DiffOptions, Options, ResourceRef},
    explain::{Addition, FieldChange, ObjectDrift, State},
    object::qualified_name,
    text::{counted, some_of},
};
use clap::Args;

use super::{
    OperationError, Verdict,
    agent_status::{WithAgent, draw_warning},
    connection::{Breadth, Session},
    fields::{Side, describe, draw_pair, draw_value},
    request::Reveal,
    terminal::{self, FAINT, GOOD, List, Output, PLAIN, Page, STRONG, WARNING, to_yaml},
};
use crate::{
    flags,
    operations::{drift::BundleDrift, examiner::Examiner},
    query::Snapshot,
};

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

impl Arguments {
    pub async fn run(&self, session: &Session) -> Result<Verdict, OperationError> {
        let snapshot = Snapshot::read(session, self.breadth).await?;
        let (local, remote) = snapshot.local_and_remote(self.name.as_deref());
        let is_unknown =
            |name: &str| snapshot.resource_tree().tree().into_iter().all(|root| root.named(name).is_empty());
        let examiner = Examiner::with_or_without_records(session, self.reveal.into()).await?;
        match &self.name {
            name if local.is_empty() && !remote.is_empty() && examiner.has_records => {
                return Err(OperationError::Elsewhere(name.clone().unwrap_or_else(|| "every bundle".into())));
            }
            Some(name) if local.is_empty() && remote.is_empty() && is_unknown(name) => {
                return Err(session.not_found(self.breadth, name));
            }
            _ => {}
        }
        let (mut bundles, resource_tree) = (Vec::new(), snapshot.resource_tree());
        for deployment in local.iter().chain(remote.iter().filter(|_| !examiner.has_records)) {
            let drift = BundleDrift::find(&examiner, &resource_tree, deployment).await?;
            if drift.is_cut {
                terminal::warn(&format!("{}: only the first ten objects that differ are shown", drift.bundle));
            }
            bundles.push(drift);
        }
        let agent = session.agent().await;
        self.output.try_print(&WithAgent { data: List { items: &bundles }, agent: &agent }, |page| {
            draw(page, &bundles).map(|()| draw_warning(page, &agent))
        })?;
        let has_drifted = bundles.iter().flat_map(|bundle| &bundle.objects).any(ObjectDrift::has_drifted);
        Ok(if has_drifted { Verdict::Found } else { Verdict::Clean })
    }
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
