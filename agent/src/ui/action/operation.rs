//! The operation behind each action, and the right that it needs.

use std::{rc::Rc, time::Duration};

use bundle_model::{
    api::{Bundle, BundleDeployment, Intervention, Rollout},
    explain::{BundleOrigin, ResourceTree, Selection},
    rollout::Command,
    view::revision_of,
};
use itertools::Itertools;
use kube::ResourceExt;

use super::{Action, Answers, Verb};
use crate::{
    flags,
    operations::{
        Caller, OperationError, Request, Target, Wait,
        rollout::{Expected, Handle},
    },
    query::{Scope, Snapshot, SourceKey},
    runtime::client::Key,
    ui::{feed::Trees, viewer::Viewer},
};

/// How long an action waits for the agent. Proxies commonly give up on a request after a minute.
pub const TIMEOUT: Duration = Duration::from_secs(45);

/// Only to spare someone a dialog that would fail. The API server decides when the action is taken.
pub async fn is_allowed(viewer: &Viewer, trees: Option<&Trees>, action: &Action) -> Result<bool, OperationError> {
    let (kube, key) = (&viewer.caller(Vec::new(), Rc::default())?.query.kube, action.key());
    let may_intervene = async || kube.endpoint::<Intervention>().may("create", &Key::new(&key.namespace, "")).await;
    Ok(match (action.verb, action.source()) {
        (Verb::Sync, Some(source)) => source.endpoint(kube).may("patch/status", &key).await?,
        (Verb::Pause | Verb::Resume, Some(source)) => {
            may_intervene().await? || source.endpoint(kube).may("patch", &key).await?
        }
        (Verb::Promote | Verb::PromoteFull | Verb::Abort | Verb::Retry, _) => {
            kube.endpoint::<Rollout>().may("update/status", &key).await?
        }
        (Verb::Repair, _) => {
            match trees.and_then(|it| action.deployments(&it.resources()).first().map(|it| Key::of(*it))) {
                Some(deployment) => kube.endpoint::<BundleDeployment>().may("patch", &deployment).await?,
                None => true,
            }
        }
        (Verb::Prune, _) => kube.endpoint::<Bundle>().may("patch", &Key::new(&key.namespace, "")).await?,
        _ => may_intervene().await?,
    })
}

pub async fn run(caller: &Caller, action: &Action, answers: &Answers) -> Result<(), OperationError> {
    let request = Request { caller, reason: answers.reason.trim(), timeout: TIMEOUT };
    let steer = async |command, step| {
        let expected = Expected { revision: Some(action.revision.clone()), step };
        request.steer(&Handle::new(caller, action.key()), command, &expected).await.map(drop)
    };
    match action.verb {
        Verb::Sync => request.sync(&SourceKey::of(action.target_as_shown(caller).await?.source_of_commits()?)).await,
        Verb::Pause => {
            let duration = Some(&*answers.duration).filter(|it| !it.is_empty()).map(flags::long_duration).transpose();
            request
                .pause(
                    &action.target_as_shown(caller).await?,
                    duration.map_err(|it| OperationError::Failed(it.into()))?,
                )
                .await
        }
        Verb::Resume => request.resume(&action.target_as_shown(caller).await?).await,
        Verb::RollBack => {
            request.roll_back(&action.target_as_shown(caller).await?, action.to.clone(), Wait::UntilBegun).await
        }
        Verb::Release => request.release_rollback(&action.target_as_shown(caller).await?).await,
        Verb::Approve => {
            let target = action.target(caller).await?;
            if target.bundle.as_ref().is_none_or(|it| it.version() != action.revision)
                || target.awaited_partition() != action.partition
            {
                return Err(moved_on("that version no longer waits for this approval"));
            }
            request.approve(&target, Some(&action.revision), false).await
        }
        Verb::Repair => {
            let snapshot = Snapshot::read(caller, Scope::Workspaces).await?;
            let mut chosen = action.deployments(&snapshot.resource_tree());
            chosen.retain(|it| it.spec.deployment_id == action.revision);
            if chosen.is_empty() {
                Err(moved_on("another version of it is deployed there now"))
            } else {
                request.repair(&chosen).await
            }
        }
        Verb::Prune => {
            let snapshot = Snapshot::read(caller, Scope::Workspaces).await?;
            let selection = Selection {
                workspace: action.namespace.clone(),
                name: action.name.clone(),
                kind: action.source_kind(),
            };
            request.prune(&snapshot.resource_tree(), &selection, true).await
        }
        Verb::Promote => steer(Command::Promote, action.step).await,
        Verb::PromoteFull => steer(Command::PromoteFull, None).await,
        Verb::Abort => steer(Command::Abort { now: false }, None).await,
        Verb::Retry => steer(Command::Retry, None).await,
    }
}

fn moved_on(cause: &str) -> OperationError {
    OperationError::failed(format!("nothing was done, since {cause}"), "Look at the page again.")
}

impl Action {
    fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    fn source(&self) -> Option<SourceKey> {
        Some(SourceKey { kind: self.source_kind()?, key: self.key() })
    }

    /// The bundle's, in the cluster that it names.
    pub(super) fn deployments<'a>(&self, resources: &ResourceTree<'a>) -> Vec<&'a BundleDeployment> {
        let is_meant = |it: &&BundleDeployment| {
            it.name_any() == self.name
                && BundleOrigin::of(*it).workspace == self.namespace
                && Some(it.cluster_id()) == self.cluster
        };
        resources.deployments.iter().copied().filter(is_meant).collect_vec()
    }

    async fn target(&self, caller: &Caller) -> Result<Target, OperationError> {
        let deleted = || moved_on(&format!("the {} {} no longer exists", self.kind, self.key()));
        match self.source() {
            Some(source) => Ok(Target::of_source(caller.read_source(&source).await?.ok_or_else(deleted)?)),
            None => caller.target_of(caller.get(&self.key()).await?.ok_or_else(deleted)?).await,
        }
    }

    async fn target_as_shown(&self, caller: &Caller) -> Result<Target, OperationError> {
        let target = self.target(caller).await?;
        match revision_of(target.source.as_deref(), target.bundle.as_ref()) {
            current if current == self.revision => Ok(target),
            current => {
                Err(moved_on(&format!("the page showed {:.7}, and {current:.7} has arrived since", self.revision)))
            }
        }
    }
}
