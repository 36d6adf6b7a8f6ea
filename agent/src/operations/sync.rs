//! Asks for a fetch.

use std::time::SystemTime;

use serde_json::json;

use super::{Caller, OperationError};
use crate::query::SourceKey;

impl Caller {
    /// Asks the agent to fetch now, as a webhook does. Unlike a change to the spec, it renders nothing that Git has
    /// not changed.
    pub async fn call_for_fetch(&self, source: &SourceKey) -> Result<(), OperationError> {
        let now = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        Ok(source.endpoint(&self.kube).patch_status(source, json!({"lastWebhookTime": now})).await.map(drop)?)
    }
}
