//! Runs the hooks of one event, one after another. The cursor is saved after each step that could not
//! be told from the cluster afterwards.

use std::{sync::Arc, time::Duration};

use bundle_model::{
    api::keys::{FIELD_MANAGER, HOOK_RUN},
    deploy::{
        Deletion, DeletionCause, Denial, HookCursor, HookStep, Live, Progress, Started, Tidying, Work, is_at_work,
    },
    manifest::Manifest,
    object::Lookup,
    render::{Hook, HookEvent},
};
use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;
use tokio::time::Instant;
use tracing::info;

use super::{
    error::DeployError,
    pass::Pass,
    watches::key_of,
    writer::{CREATE_ONLY, apply, version_of},
};
use crate::runtime::{
    client::{ApiError, Effect, Endpoint},
    printable, time,
};

/// What an earlier tool left need not carry our label, so no watch may show it go.
const DELETION_POLL: Duration = Duration::from_secs(3);

impl Pass<'_> {
    pub async fn run_hooks(&mut self) -> Result<Progress, DeployError> {
        let Some(mut run) = self.inventory.run.clone() else { return Ok(Progress::Complete) };
        let token = run.token.clone();
        let Some((event, cursor)) = run.hooks() else { return Ok(Progress::Complete) };
        let (token, mut cursor) = (format!("{token}-{event}"), cursor.clone());
        // A bundle that waits for a hook is woken often, and must not read its render each time.
        if let Some((started, live)) = self.started_hook().await?
            && let HookStep::Await(cause) = started.judge(&token, Some(&live), time())
        {
            return Ok(self.await_hook(event, &started, &cause));
        }

        let rendered = self.load_render().await?;
        let hooks = rendered.hooks_for(event);
        if cursor == HookCursor::default()
            && !hooks.is_empty()
            && matches!(event, HookEvent::PreInstall | HookEvent::PreUpgrade)
        {
            match self.apply_from(&rendered, Manifest::precedes_hooks).await? {
                Progress::Complete => {}
                held_up => return Ok(held_up),
            }
        }
        while let Some(hook) = hooks.get(cursor.done).filter(|_| cursor.failure.is_none()) {
            let before = cursor.clone();
            let waiting = self.take_step(hook, event, &token, &mut cursor).await?;
            if cursor != before {
                self.save_cursor(&cursor).await?;
            }
            if let Some(progress) = waiting {
                return Ok(progress);
            }
        }
        for (hook, tidying) in cursor.tidying(&hooks) {
            self.tidy(hook, &tidying, &token).await?;
        }
        cursor.failure.map_or(Ok(Progress::Complete), |cause| Err(DeployError::Final(cause)))
    }

    /// A new version, or a removal, does not cut short a hook that is at work: it may be half-way through a migration.
    pub async fn await_running_hook(&mut self) -> Result<Option<Progress>, DeployError> {
        let Some((started, live)) = self.started_hook().await?.filter(|(started, _)| time() < started.deadline) else {
            return Ok(None);
        };
        let is_running = match live.work {
            // A Job's status does not tell a pod in its init containers from one that cannot start.
            Work::Idle => {
                let selector = format!("batch.kubernetes.io/controller-uid={}", live.uid);
                let pods = self.tenant()?.endpoint::<Pod>().list(&started.id.namespace, &selector).await;
                pods.map_or(true, |pods| pods.iter().any(is_at_work))
            }
            work => work == Work::Running,
        };
        Ok(is_running.then(|| {
            self.wake_by(started.deadline);
            Progress::Waiting(format!(
                "waiting for the previous version's hook {} to end; delete it to go on",
                started.id
            ))
        }))
    }

    async fn started_hook(&mut self) -> Result<Option<(Started, Arc<Live>)>, DeployError> {
        let Some(started) = self.inventory.started_hook().cloned() else { return Ok(None) };
        let watch = self.watch_kind((started.api_version.clone(), started.id.kind.clone())).await?;
        Ok(watch
            .and_then(|watch| watch.get(&started.id))
            .map(|live| (started, live.masked(self.inventory.is_sensitive()))))
    }

    fn await_hook(&mut self, event: HookEvent, started: &Started, cause: &str) -> Progress {
        self.wake_by(started.deadline);
        Progress::Waiting(format!("waiting for the {event} hook {}: {cause}", started.id))
    }

    async fn save_cursor(&mut self, cursor: &HookCursor) -> Result<(), DeployError> {
        if let Some(run) = &mut self.inventory.run {
            run.since = Some(time());
            run.hooks().into_iter().for_each(|(_, saved)| saved.clone_from(cursor));
        }
        self.save().await
    }

    /// Each step moves the hook on, or returns what it waits for.
    async fn take_step(
        &mut self,
        hook: &Hook,
        event: HookEvent,
        token: &str,
        cursor: &mut HookCursor,
    ) -> Result<Option<Progress>, DeployError> {
        let (manifest, id) = (&hook.manifest, &hook.manifest.id);
        let endpoint = self.endpoint_of(hook).await?;
        let object = endpoint.get(&key_of(id)).await.map_err(|error| self.hook_error(hook, error))?;
        let live = object.clone().map(|object| Arc::new(Live::of(id, object)).masked(self.inventory.is_sensitive()));
        let mut step = cursor.step(hook, token, live.as_deref(), time());
        if let (HookStep::Apply | HookStep::Clear, Some(object)) = (&step, &object) {
            self.require_claim(hook, object)?;
        }
        // What may not be deleted, such as a claim, is written over instead.
        if let Some(live) = live.as_ref().filter(|_| step == HookStep::Clear)
            && !self.delete_hook(hook, &endpoint, live).await?
        {
            step = HookStep::Apply;
        }
        let wait_options = self.inventory.run.as_ref().map(|run| run.wait_options).unwrap_or_default();
        let started = Started::new(hook, time() + wait_options.for_hook());
        match step {
            HookStep::Apply => {
                let version = object.as_ref().map_or(CREATE_ONLY, version_of);
                apply(&endpoint, hook.lasting_body(token), version, Effect::Real)
                    .await
                    .map_err(|error| self.hook_error(hook, error))?;
                info!(bundle = self.bundle, "started the {event} hook {}", printable(id));
                // Not left to the next step: were the object deleted at once, that would create it again.
                if hook.is_work() {
                    cursor.started = Some(started);
                } else {
                    cursor.done += 1;
                }
            }
            HookStep::Clear => {
                // A pass of its own, so that someone who keeps putting the object back cannot hold a worker.
                self.wake_at(Instant::now());
                return Ok(Some(Progress::Waiting(format!("waiting for the previous {id} to be deleted"))));
            }
            HookStep::AwaitDeletion => {
                self.wake_after(DELETION_POLL);
                return Ok(Some(Progress::Waiting(format!("waiting for the previous {id} to be deleted"))));
            }
            HookStep::NoteStart => cursor.started = Some(started),
            HookStep::Await(cause) => {
                self.started_hook().await?;
                return Ok(cursor.started.as_ref().map(|started| self.await_hook(event, started, &cause)));
            }
            HookStep::Succeeded => (cursor.done, cursor.started) = (cursor.done + 1, None),
            HookStep::Failed(cause) => {
                (cursor.failure, cursor.started) =
                    (Some(format!("the {event} hook {id} ({}) failed: {cause}", manifest.origin)), None);
            }
        }
        Ok(None)
    }

    fn require_claim(&self, hook: &Hook, object: &Value) -> Result<(), DeployError> {
        self.claimant().claim(&hook.manifest, object).map_err(|denial: Denial| {
            DeployError::Refused(vec![format!("hook {} ({}): {denial}", hook.manifest.id, hook.manifest.origin)])
        })
    }

    async fn tidy(&self, hook: &Hook, tidying: &Tidying, token: &str) -> Result<(), DeployError> {
        let (endpoint, id) = (self.endpoint_of(hook).await?, &hook.manifest.id);
        let object = endpoint.get(&key_of(id)).await.map_err(|error| self.hook_error(hook, error))?;
        let Some(object) = object.filter(|object| object.annotation(HOOK_RUN) == Some(token)) else { return Ok(()) };
        match tidying {
            Tidying::Delete => self.delete_hook(hook, &endpoint, &Live::of(id, object)).await.map(drop),
            Tidying::RestoreTtl => {
                let mut body = hook.body(token);
                // Were it gone by now, an apply would run it again; one that names a UID cannot create.
                body["metadata"]["uid"] = object["metadata"]["uid"].clone();
                endpoint
                    .apply(&body, FIELD_MANAGER, Effect::Real)
                    .await
                    .map(drop)
                    .map_err(|error| self.hook_error(hook, error))
            }
        }
    }

    /// Returns whether the hook's object was deleted.
    async fn delete_hook(&self, hook: &Hook, endpoint: &Endpoint, live: &Live) -> Result<bool, DeployError> {
        let cause = DeletionCause::Hook { deletes_data: self.deployment.deletes_data() };
        match self
            .deployer
            .try_delete(&self.deployment, endpoint, Deletion { id: &hook.manifest.id, live, cause })
            .await
        {
            Err(DeployError::Api(error)) => Err(self.hook_error(hook, error)),
            outcome => outcome,
        }
    }

    async fn endpoint_of(&self, hook: &Hook) -> Result<Endpoint, DeployError> {
        let kind = (hook.manifest.api_version().to_owned(), hook.manifest.id.kind.clone());
        let found = self.deployer.discovery.find(&kind).await?;
        let (endpoint, _) = found.ok_or(DeployError::Unserved { api_version: kind.0, kind: kind.1 })?;
        Ok(endpoint.through(self.tenant()?))
    }

    fn hook_error(&self, hook: &Hook, error: ApiError) -> DeployError {
        if error.is_conflict() {
            return error.into();
        }
        let (Manifest { id, origin, .. }, is_refusal) = (&hook.manifest, error.is_refusal());
        let cause = self.redactor.request_error(self.inventory.mask(id), id, error);
        DeployError::of_objects(vec![format!("hook {id} ({origin}): {cause}")], is_refusal)
    }
}
