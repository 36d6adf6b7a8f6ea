//! `ballast status`.

use std::{sync::Arc, time::Duration};

use bundle_model::{
    api::ResourceRef,
    explain::{AgentStatus, Node, State},
    object::qualified_name,
    status::describe_retained,
};
use clap::Args;
use itertools::Itertools;
use kube::ResourceExt;
use serde::Serialize;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::{
    CliError,
    connection::{Breadth, Session},
    liveness::{WithAgent, draw_warning},
    terminal::{self, BAD, FAINT, Format, GOOD, List, Output, PLAIN, Page, STRONG, WARNING, counted},
};
use crate::{
    flags,
    query::{Snapshot, SnapshotWatch},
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
    #[arg(value_parser = flags::name)]
    name: Option<String>,
    /// Keep it up to date until interrupted
    #[arg(long, short)]
    watch: bool,
    /// Show instead the full text of the errors that may quote a Secret. It needs to read the agent's Secrets
    #[arg(long, requires = "name", conflicts_with = "watch")]
    reveal: bool,
    #[command(flatten)]
    breadth: Breadth,
    #[command(flatten)]
    output: Output,
}

impl Arguments {
    pub async fn run(&self, session: &Session) -> Result<(), CliError> {
        if let Some(name) = self.name.as_ref().filter(|_| self.reveal) {
            return reveal(session, name, self.breadth, self.output).await;
        }
        let snapshot = Snapshot::read(session, self.breadth).await?;
        let roots = session.trees(&snapshot, self.breadth.into(), self.name.as_deref()).await;
        match &self.name {
            _ if self.watch => return self.follow(session).await,
            Some(name) if roots.is_empty() => return Err(session.not_found(self.breadth, name)),
            None if roots.is_empty() && self.output.format.is_none() => terminal::progress(&format!(
                "There is no GitRepo in {}. Deploy one with `ballast add URL`.",
                session.describe_scope(self.breadth)
            )),
            _ => {}
        }
        Ok(self.print(&roots, &session.agent().await)?)
    }

    async fn follow(&self, session: &Session) -> Result<(), CliError> {
        let changed = Arc::new(Notify::new());
        let namespace = session.flags.namespace.as_deref().filter(|_| !self.breadth.all_namespaces);
        let watch = SnapshotWatch::start(&session.kube, namespace, &changed).await;
        let watch = watch.map_err(|cause| CliError::failed(cause, "Give -n, or leave out --watch."))?;
        let mut last = None;
        while !terminal::is_closed() {
            let roots = session.trees(&watch.snapshot(), self.breadth.into(), self.name.as_deref()).await;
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
}

/// Prints the full text of the errors that statuses give without their quotes.
///
/// The text is in the inventories, so only a caller who may read the agent's Secrets gets it.
async fn reveal(session: &Session, name: &str, breadth: Breadth, output: Output) -> Result<(), CliError> {
    let snapshot = Snapshot::read(session, breadth).await?;
    let (local, remote) = snapshot.local_and_remote(Some(name));
    if local.is_empty() && remote.is_empty() {
        return Err(session.not_found(breadth, name));
    } else if local.is_empty() {
        return Err(CliError::Elsewhere(name.into()));
    }
    let mut inventories = read_inventories(&session.kube, &session.flags.agent_namespace).await?;
    let mut items = Vec::new();
    for bundle in local.into_iter().map(ResourceExt::name_any) {
        match inventories.remove(&bundle) {
            Some(Err(cause)) => return Err(CliError::Inventory { bundle, cause }),
            Some(Ok(it)) if !it.withheld.is_empty() => items.push(Withheld { bundle, errors: it.withheld.clone() }),
            _ => {}
        }
    }
    Ok(output.print(&List { items: &items }, |page| {
        for Withheld { bundle, errors } in &items {
            page.blank();
            page.line(&[(PLAIN, "Bundle "), (STRONG, bundle)]);
            for error in errors {
                page.flow("  ", "    ", &[(BAD, "error: "), (PLAIN, error)]);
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
    let is_ours =
        matches!(kind, "GitRepo" | "Bundle" | "Cluster") && node.object.api_version.starts_with("fleet.cattle.io/");
    let shows_ready = match (kind, detail) {
        ("Bundle", Detail::Everything) => node.children.len() <= MAX_READY_CLUSTERS,
        ("GitRepo", Detail::Bundles) | (_, Detail::Everything) => true,
        _ => false,
    };
    let is_quiet =
        |child: &Node| child.state <= State::Unknown && child.warnings.is_empty() && child.retained.is_empty();
    let (hidden, shown): (Vec<&Node>, Vec<&Node>) =
        node.children.iter().partition(|child| !shows_ready && is_quiet(child));

    let ready = node.children.iter().filter(|child| child.state == State::Ready).count();
    let noun = match kind {
        "GitRepo" => "bundle",
        "Bundle" => "cluster",
        _ => "object",
    };
    let is_worth_counting =
        !node.children.is_empty() && (kind == "GitRepo" || !hidden.is_empty() && node.children.len() > 1);
    let facts = [
        (!node.commit.is_empty()).then(|| format!("{:.7}", node.commit)),
        is_worth_counting.then(|| format!("{ready}/{} ready", counted(node.children.len(), noun))),
    ];
    let tone = match node.state {
        State::Ready => GOOD,
        state if state.is_failure() => BAD,
        _ => WARNING,
    };
    let beside = format!("{indent}{}", if shown.is_empty() { "  " } else { "│ " });
    let state = format!("{}{}  ", node.state, if node.paused { ", paused" } else { "" });
    let (title, facts) = (format!("{name}  "), facts.into_iter().flatten().join("  "));
    let emphasis = if is_ours { STRONG } else { PLAIN };
    page.flow(lead, &beside, &[(PLAIN, &format!("{kind} ")), (emphasis, &title), (tone, &state), (FAINT, &facts)]);
    let continued = format!("{beside}  ");
    if !node.url.is_empty() {
        page.flow(&beside, &continued, &[(FAINT, &node.url)]);
    }
    node.causes.iter().for_each(|cause| page.flow(&beside, &continued, &[(tone, cause)]));
    for warning in &node.warnings {
        page.flow(&beside, &continued, &[(WARNING, "warning: "), (PLAIN, warning)]);
    }
    for bundle in &node.retained {
        let lead = format!("Retained from {}: ", bundle.name);
        let objects = describe_retained(std::slice::from_ref(bundle));
        page.flow(&beside, &continued, &[(WARNING, &lead), (PLAIN, &objects)]);
        if bundle.has_data() {
            let elsewhere = if node.is_local { String::new() } else { format!(" --context <{}>", node.object.name) };
            let command = format!("ballast prune {}{elsewhere}", bundle.name);
            page.flow(&beside, &continued, &[(FAINT, "to delete the data: "), (STRONG, &command)]);
        }
    }
    if !node.next.is_empty() {
        page.flow(&beside, &continued, &[(FAINT, "next: "), (STRONG, &node.next)]);
    }
    for (index, child) in shown.iter().enumerate() {
        let (branch, below) = if index + 1 == shown.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        let ResourceRef { namespace, name, .. } = &child.object;
        let name = if kind == "Cluster" { qualified_name(namespace, name) } else { name.clone() };
        draw_node(page, child, &name, (&format!("{indent}{branch}"), &format!("{indent}{below}")), detail);
    }
}
