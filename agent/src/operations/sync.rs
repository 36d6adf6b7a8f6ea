//! Asks for a fetch.

use std::time::{Duration, SystemTime};

use bundle_model::{
    api::{InterventionAction, InterventionSpec},
    explain::{CommitProgress, Ending},
};
use serde_json::json;
use tokio::time::Instant;

use super::{Caller, OperationError, Request, Tone};
use crate::query::SourceKey;

/// The longest that a failure must last before it is reported.
const PATIENCE: Duration = Duration::from_secs(5);

impl Caller {
    /// Asks the agent to fetch now, as a webhook does. Unlike a change to the spec, it renders nothing that Git has
    /// not changed.
    pub async fn call_for_fetch(&self, source: &SourceKey) -> Result<(), OperationError> {
        let now = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        Ok(source.endpoint(&self.kube).patch_status(source, json!({"lastWebhookTime": now})).await.map(drop)?)
    }
}

impl Request<'_> {
    /// Asks for a fetch in the caller's name, and returns once it is done.
    pub async fn sync(&self, source: &SourceKey) -> Result<(), OperationError> {
        self.call_for_fetch(source).await?;
        let spec = InterventionSpec {
            action: InterventionAction::Sync,
            source: source.argument(),
            ..InterventionSpec::default()
        };
        self.record(&source.namespace, spec).await;
        let mut failing_since = None;
        let outcome = async |_| {
            let deleted = || OperationError::Failed(format!("the {source} has been deleted"));
            let ending = CommitProgress::of_fetch(&*self.read_source(source).await?.ok_or_else(deleted)?).ending;
            failing_since = ending.as_ref().and(failing_since.or(Some(Instant::now())));
            let has_lasted =
                |it: &Ending| failing_since.is_some_and(|since: Instant| since.elapsed() >= it.after.min(PATIENCE));
            Ok(ending.filter(has_lasted).map(|it| it.outcome))
        };
        let news = self.confirm("the fetch", self.timeout, outcome).await?.map_err(OperationError::Failed)?;
        Ok(self.console.say(Tone::Good, &format!("{}: {news}.", source.name))?)
    }
}
