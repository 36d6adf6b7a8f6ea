//! `ballast status`.

use std::{sync::Arc, time::Duration};

use anstyle::Style;
use bundle_model::{
    api::ResourceRef,
    explain::{AgentStatus, LogTail, Node, State, namespace_flag},
    object::qualified_name,
    status::describe_retained,
    text::counted,
};
use clap::Args;
use itertools::Itertools;
use serde::Serialize;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::{
    OperationError,
    agent_status::{WithAgent, draw_warning},
    connection::{Breadth, Session},
    terminal::{self, BAD, FAINT, Format, GOOD, List, Output, PLAIN, Page, STRONG, WARNING},
};
use crate::{
    flags,
    query::{Coverage, OnChange, Quotes, Snapshot, SnapshotWatch},
    runtime::client::Key,
    storage::inventories::read_inventories,
};

/// With more clusters than this in a bundle, those that are Ready are only counted.
const MAX_READY_CLUSTERS: usize = 3;
const SHORTEST_FRAME: Duration = Duration::from_millis(250);
/// For what no watch shows here: pods, and the agent going away.
const LONGEST_FRAME: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct Arguments {
    /// A GitRepo or a bundle, to see all its objects [default: all, with only the objects that are not Ready]
    #[arg(value_parser = flags::source_or_bundle)]
    name: Option<String>,
    /// Keep it up to date until interrupted
    #[arg(long, short)]
    watch: bool,
    /// Show instead the errors, Events and logs that may quote a Secret. It needs to read the agent's Secrets
    #[arg(long, requires = "name", conflicts_with = "watch")]
    reveal: bool,
    #[command(flatten)]
    breadth: Breadth,
    #[command(flatten)]
    output: Output,
}

impl Arguments {
    pub async fn run(&self, session: &Session) -> Result<(), OperationError> {
        if let Some(name) = self.name.as_ref().filter(|_| self.reveal) {
            return reveal(session, name, self.breadth, self.output).await;
        }
        let snapshot = Snapshot::read(session, self.breadth).await?;
        let roots = session.trees(&snapshot, self.breadth.into(), self.name.as_deref(), Quotes::Withheld).await;
        match &self.name {
            _ if self.watch => return self.follow(session).await,
            Some(name) if roots.is_empty() => return Err(session.not_found(self.breadth, name)),
            None if roots.is_empty() && self.output.format.is_none() => terminal::progress(&format!(
                "There is no GitRepo or HelmOp in {}. Deploy one with `ballast add URL`.",
                session.describe_scope(self.breadth)
            )),
            _ => {}
        }
        Ok(self.print(&roots, &session.agent().await)?)
    }

    async fn follow(&self, session: &Session) -> Result<(), OperationError> {
        let changed = Arc::new(Notify::new());
        let waker = changed.clone();
        let on_change: OnChange = Arc::new(move || waker.notify_one());
        let coverage = Coverage::of(session, self.breadth.into()).await?;
        // Someone who may list but not watch reads again for each frame.
        let watch = SnapshotWatch::start(&session.kube, &coverage, &on_change)
            .await
            .ok()
            .filter(|_| !coverage.namespaces().is_empty());
        let mut last = None;
        while !terminal::is_closed() {
            let snapshot = match &watch {
                Some(watch) => watch.snapshot(session).await?,
                None => Snapshot::read(session, self.breadth).await?,
            };
            let roots = session.trees(&snapshot, self.breadth.into(), self.name.as_deref(), Quotes::Withheld).await;
            let agent = session.agent().await;
            let frame = Some((roots, agent.lease));
            if let Some((roots, _)) = frame.as_ref().filter(|_| frame != last) {
                self.print(roots, &agent)?;
            }
            last = frame;
            sleep(SHORTEST_FRAME).await;
            let _ = timeout(LONGEST_FRAME, changed.notified()).await;
        }
        Ok(())
    }

    fn print(&self, roots: &[Node], agent: &AgentStatus) -> std::io::Result<()> {
        if self.watch && self.output.format == Some(Format::Yaml) {
            terminal::print("---\n")?;
        }
        self.output.print(&WithAgent { data: List { items: roots }, agent }, |page| {
            draw(page, roots, if self.name.is_some() { Detail::Everything } else { Detail::Bundles });
            if self.watch && roots.is_empty() {
                page.line(&[(FAINT, "Nothing yet.")]);
            }
            draw_warning(page, agent);
            if self.watch {
                page.clear_screen();
            }
        })
    }
}

#[derive(Serialize)]
struct Withheld {
    bundle: String,
    errors: Vec<String>,
    /// Its objects and hooks that are not ready, with all their evidence.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    objects: Vec<Node>,
}

/// Prints the full text of the errors that statuses give without their quotes, and the evidence that `status` withholds.
///
/// The errors are in the inventories, so only a caller who may read the agent's Secrets gets any of it.
async fn reveal(session: &Session, name: &str, breadth: Breadth, output: Output) -> Result<(), OperationError> {
    let snapshot = Snapshot::read(session, breadth).await?;
    let (local, remote) = snapshot.local_and_remote(Some(name));
    if local.is_empty() && remote.is_empty() {
        return Err(session.not_found(breadth, name));
    } else if local.is_empty() {
        return Err(OperationError::Elsewhere(name.into()));
    }
    let mut inventories = read_inventories(&session.kube, &session.agent_namespace).await?;
    let mut items = Vec::new();
    let mut roots = session.trees(&snapshot, breadth.into(), Some(name), Quotes::Revealed).await;
    let mut clusters = roots.iter_mut().flat_map(Node::local_deployments).collect_vec();
    for deployment in local {
        let Key { namespace, name: bundle } = Key::of(deployment);
        let errors = match inventories.remove(&bundle) {
            Some(Err(cause)) => return Err(OperationError::Inventory { bundle, cause }),
            Some(Ok(inventory)) => inventory.withheld.clone(),
            None => Vec::new(),
        };
        let (key, is_sensitive) =
            (Some((namespace, bundle.clone())), deployment.status.as_ref().is_some_and(|it| it.sensitive));
        let cluster = clusters.iter_mut().find(|cluster| is_sensitive && cluster.deployment == key);
        let mut objects = cluster.map(|cluster| std::mem::take(&mut cluster.children)).unwrap_or_default();
        objects.retain(|object| object.needs_evidence);
        if !errors.is_empty() || !objects.is_empty() {
            items.push(Withheld { bundle, errors, objects });
        }
    }
    Ok(output.print(&List { items: &items }, |page| {
        for Withheld { bundle, errors, objects } in &items {
            page.blank();
            page.line(&[(PLAIN, "Bundle "), (STRONG, bundle)]);
            for error in errors {
                page.flow("  ", "    ", &[(BAD, "error: "), (PLAIN, error)]);
            }
            for node in objects {
                let name = qualified_name(&node.object.namespace, &node.object.name);
                draw_node(page, node, &name, ("  ", "  "), Detail::Troubles);
            }
        }
        if items.is_empty() {
            page.line(&[(PLAIN, "No error's text has been withheld.")]);
        }
    })?)
}

/// How much of what is Ready is drawn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Troubles,
    Bundles,
    Everything,
}

pub fn draw(page: &mut Page, roots: &[Node], detail: Detail) {
    let is_spread = !roots.iter().map(|root| &root.object.namespace).all_equal();
    for root in roots {
        page.blank();
        let ResourceRef { namespace, name, .. } = &root.object;
        let name = if is_spread { qualified_name(namespace, name) } else { name.clone() };
        draw_node(page, root, &name, ("", ""), detail);
    }
}

/// `lead` starts the node's own line, and `indent` all that is below it.
fn draw_node(page: &mut Page, node: &Node, name: &str, (lead, indent): (&str, &str), detail: Detail) {
    let kind = node.object.kind.as_str();
    let is_ours = matches!(kind, "GitRepo" | "HelmOp" | "Bundle" | "Cluster")
        && node.object.api_version.starts_with("fleet.cattle.io/");
    let shows_ready = match (kind, detail) {
        ("Bundle", Detail::Everything) => node.children.len() <= MAX_READY_CLUSTERS,
        ("GitRepo" | "HelmOp", Detail::Bundles) | (_, Detail::Everything) => true,
        _ => false,
    };
    let is_quiet = |child: &Node| {
        child.state <= State::Unknown
            && (child.gate.is_none() || child.gate == node.gate)
            && child.warnings.is_empty()
            && child.retained.is_empty()
    };
    let (hidden, shown): (Vec<&Node>, Vec<&Node>) =
        node.children.iter().partition(|child| !shows_ready && is_quiet(child));

    let ready = node.children.iter().filter(|child| child.state == State::Ready).count();
    let members = node.children.iter().filter(|child| !child.hook).count();
    let noun = match kind {
        "GitRepo" | "HelmOp" => "bundle",
        "Bundle" => "cluster",
        _ => "object",
    };
    let is_worth_counting = members > 0 && (kind == "GitRepo" || !hidden.is_empty() && members > 1);
    let facts = [
        node.hook.then(|| "hook".into()),
        (!node.version.is_empty()).then(|| node.version.clone()),
        (!node.commit.is_empty()).then(|| format!("{:.7}", node.commit)),
        is_worth_counting.then(|| format!("{ready}/{} ready", counted(members, noun))),
    ];
    let tone = match node.state {
        State::Ready => GOOD,
        state if state.is_failure() => BAD,
        _ => WARNING,
    };
    let beside = format!("{indent}{}", if shown.is_empty() { "  " } else { "│ " });
    let holds = [
        node.paused.then_some(", paused"),
        node.rolled_back.then_some(", rolled back"),
        (!node.revision.is_empty()).then_some(", pinned"),
    ];
    let state = format!("{}{}  ", node.state, holds.into_iter().flatten().join(""));
    let (title, facts) = (format!("{name}  "), facts.into_iter().flatten().join("  "));
    let emphasis = if is_ours { STRONG } else { PLAIN };
    page.flow(lead, &beside, &[(PLAIN, &format!("{kind} ")), (emphasis, &title), (tone, &state), (FAINT, &facts)]);
    draw_details(page, node, tone, &beside);
    for (index, child) in shown.iter().enumerate() {
        let (branch, below) = if index + 1 == shown.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        let ResourceRef { namespace, name, .. } = &child.object;
        let name = if kind == "Cluster" { qualified_name(namespace, name) } else { name.clone() };
        draw_node(page, child, &name, (&format!("{indent}{branch}"), &format!("{indent}{below}")), detail);
    }
}

/// The lines between a node's own and its children's. `beside` starts each.
fn draw_details(page: &mut Page, node: &Node, tone: Style, beside: &str) {
    let continued = format!("{beside}  ");
    if !node.url.is_empty() {
        let tag = (!node.tag.is_empty()).then(|| format!("tag {}", node.tag));
        let signer = (!node.signer.is_empty()).then(|| format!("signed by {}", node.signer));
        page.flow(beside, &continued, &[(FAINT, &[node.url.clone()].into_iter().chain(tag).chain(signer).join(", "))]);
    }
    if !node.revision.is_empty() {
        let pin = format!("pinned to {}, so a push to a branch is not deployed", node.revision);
        page.flow(beside, &continued, &[(WARNING, &pin)]);
    }
    node.holds.iter().for_each(|hold| page.flow(beside, &continued, &[(WARNING, &hold.sentence())]));
    node.causes.iter().for_each(|cause| page.flow(beside, &continued, &[(tone, cause)]));
    if let Some(gate) = node.gate.as_ref().filter(|it| node.causes.iter().all(|cause| !cause.contains(&it.message))) {
        page.flow(beside, &continued, &[(WARNING, &gate.message)]);
    }
    if let Some(LogTail { container, lines, .. }) = &node.evidence.log {
        let heading = format!("the log of {container} {}", if lines.is_empty() { "is empty" } else { "ends:" });
        page.flow(beside, &continued, &[(FAINT, &heading)]);
        for line in lines {
            page.log_line(&format!("{beside}> "), line);
        }
    }
    node.notes.iter().for_each(|note| page.flow(beside, &continued, &[(FAINT, note)]));
    for warning in &node.warnings {
        page.flow(beside, &continued, &[(WARNING, "warning: "), (PLAIN, warning)]);
    }
    for bundle in &node.retained {
        let lead = format!("Retained from {}: ", bundle.name);
        let objects = describe_retained(std::slice::from_ref(bundle));
        page.flow(beside, &continued, &[(WARNING, &lead), (PLAIN, &objects)]);
        if bundle.has_data() {
            let elsewhere = if node.is_local { String::new() } else { format!(" --context <{}>", node.object.name) };
            let command = format!("ballast prune {}{}{elsewhere}", bundle.name, namespace_flag(&node.object.namespace));
            page.flow(beside, &continued, &[(FAINT, "to delete the data: "), (STRONG, &command)]);
        }
    }
    if !node.advice.is_empty() {
        page.flow(beside, &continued, &[(PLAIN, &node.advice)]);
    }
    if !node.next.is_empty() {
        page.flow(beside, &continued, &[(FAINT, "next: "), (STRONG, &node.next)]);
    }
}
