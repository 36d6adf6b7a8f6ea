//! The command to run next. One is named only if it shows more than the status does, or moves things on.

use kube_core::ResourceExt;

use super::evidence::LogTail;
use crate::{
    api::{BundleDeployment, HealthSummary, ResourceRef, SourceKind, keys},
    cause::Reason,
};

/// The namespaces in which commands look without `-n`.
const USUAL_WORKSPACES: [&str; 2] = ["fleet-local", "fleet-default"];

/// A command, and what to know before running it. Either may be empty.
#[derive(Default)]
pub(super) struct Next {
    pub advice: &'static str,
    pub command: String,
}

impl Next {
    fn run(command: String) -> Self {
        Self { advice: "", command }
    }
}

/// Writes the commands about one bundle in one cluster.
#[derive(Clone, Copy)]
pub struct Commands<'a> {
    pub deployment: &'a BundleDeployment,
    /// Its objects are in the cluster that was queried.
    pub is_local: bool,
    /// Its Bundle is in the cluster that was queried, and not on a hub.
    pub has_source: bool,
}

/// The flag that a command needs to find a GitRepo or bundle in a namespace, if any.
pub fn namespace_flag(workspace: &str) -> String {
    if workspace.is_empty() || USUAL_WORKSPACES.contains(&workspace) {
        String::new()
    } else {
        format!(" -n {workspace}")
    }
}

impl Commands<'_> {
    /// A command that takes the bundle's name, and reads the cluster that has its objects.
    pub fn about_objects(self, verb: &str) -> String {
        format!("ballast {verb} {}{}{}", self.deployment.name_any(), self.namespace_flag(), self.context_flag())
    }

    pub(super) fn for_log(self, log: &LogTail) -> String {
        let previous = if log.previous { " --previous" } else { "" };
        format!("{} -c {}{previous}", self.about_objects("logs"), log.container)
    }

    /// For a version that has not been deployed. `all` are the BundleDeployments of its cluster.
    pub(super) fn for_undeployed(self, reason: Reason, all: &[&BundleDeployment]) -> Next {
        let own = self.deployment;
        match reason {
            Reason::DependencyNotReady => own.unready_dependencies(all).first().map_or_else(Next::default, |other| {
                let flag = namespace_flag(other.label(keys::BUNDLE_NAMESPACE));
                Next::run(format!("ballast status {}{flag}", other.name_any()))
            }),
            Reason::ReleaseFailed if own.is_being_removed() && self.has_source => Next {
                advice: "this lets the removal go on without its hooks",
                command: format!(
                    "kubectl annotate bundledeployment {} -n {} {}=true",
                    own.name_any(),
                    own.namespace().unwrap_or_default(),
                    keys::SKIP_HOOKS
                ),
            },
            _ if own.is_being_removed() => Next::default(),
            Reason::ReleaseFailed | Reason::RolledBack => self.retry(),
            _ if self.repo().is_empty() => Next::default(),
            Reason::InvalidSpec | Reason::Contested => Next {
                advice: "in a checkout of the repository, this checks a fix before you push it",
                command: format!("ballast validate --repo-name {}", self.repo()),
            },
            Reason::RenderFailed | Reason::Refused | Reason::KindNotServed => Next {
                advice: "in a checkout of the repository, this checks a fix before you push it",
                command: self.diff(),
            },
            _ => Next::default(),
        }
    }

    pub(super) fn for_rollout(self, rollout: &ResourceRef, health: &HealthSummary) -> Next {
        let (verb, advice) = match Reason::named(&health.reason) {
            Some(Reason::AwaitingPromotion) => ("promote", ""),
            Some(Reason::Aborted) => ("status", "revert the change in Git, or push a fix"),
            _ => ("status", ""),
        };
        let ResourceRef { namespace, name, .. } = rollout;
        Next { advice, command: format!("ballast rollout {verb} {name} -n {namespace}{}", self.context_flag()) }
    }

    fn retry(self) -> Next {
        let Some((kind, name)) = self.deployment.source() else {
            let advice = "it is not retried; change the Bundle, or raise its forceSyncGeneration";
            return Next { advice, command: String::new() };
        };
        Next {
            advice: match kind {
                SourceKind::GitRepo => {
                    "push a fix, or retry with this, which renders every bundle again with new random values"
                }
                SourceKind::HelmOp => {
                    "change the HelmOp, or retry with this, which renders it again with new random values"
                }
            },
            command: format!("ballast sync {} --force{}{}", kind.qualify(name), self.namespace_flag(), self.hub_flag()),
        }
    }

    fn diff(self) -> String {
        let cluster = self.deployment.label(keys::CLUSTER);
        let joined = !self.is_local || !self.has_source;
        let flags = if joined { format!(" --cluster {cluster} --cluster-context <{cluster}>") } else { String::new() };
        format!("ballast diff --repo {}{}{}{flags}", self.repo(), self.namespace_flag(), self.hub_flag())
    }

    fn repo(&self) -> &str {
        self.deployment.label(keys::REPO_NAME)
    }

    fn namespace_flag(self) -> String {
        namespace_flag(self.deployment.label(keys::BUNDLE_NAMESPACE))
    }

    fn context_flag(self) -> String {
        if self.is_local { String::new() } else { format!(" --context <{}>", self.deployment.label(keys::CLUSTER)) }
    }

    fn hub_flag(self) -> &'static str {
        if self.has_source { "" } else { " --context <hub>" }
    }
}
