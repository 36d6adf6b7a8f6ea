//! What an agent is installed with. A second install must not turn a hub into a standalone agent or
//! drop the labels that bundles target, so these outlast an upgrade, and an uninstall too.

use bundle_model::{api::keys, object::Lookup};
use k8s_openapi::api::core::v1::ConfigMap;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    cli::{OperationError, connection::Session},
    daemon::Role,
    operations::MANAGER,
    runtime::client::{ApiError, Effect, Key},
};

const RECORD: &str = "ballast-settings";
const FORMAT: &str = "1";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Settings {
    pub role: Role,
    pub image: Option<String>,
    /// For `ballast run`, beyond those of the role. Each is one word.
    pub flags: Vec<String>,
}

impl Settings {
    /// A flag takes the place of those of its name, and a cluster label of the one with its key.
    pub fn amend(&mut self, given: &[String]) {
        let name = |flag: &String| {
            let parts = if flag.starts_with("--cluster-label=") { 2 } else { 1 };
            flag.split('=').take(parts).collect::<Vec<_>>().join("=")
        };
        let given = joined(given.to_vec());
        self.flags.retain(|flag| given.iter().all(|new| name(new) != name(flag)));
        self.flags.extend(given);
    }

    pub async fn remember(&self, session: &Session) -> Result<(), ApiError> {
        let metadata =
            json!({"namespace": session.agent_namespace, "name": RECORD, "annotations": {keys::FORMAT: FORMAT}});
        let record = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"settings": json!(self).to_string()}});
        session.kube.endpoint::<ConfigMap>().apply(&record, MANAGER, Effect::Real).await.map(drop)
    }

    pub async fn recall(session: &Session) -> Result<Self, OperationError> {
        let key = Key::new(&session.agent_namespace, RECORD);
        let Some(record) = session.kube.endpoint::<ConfigMap>().get(&key).await? else { return Ok(Self::default()) };
        let settings = serde_json::from_str(record.text("/data/settings")).ok();
        settings.filter(|_| record.annotation(keys::FORMAT) == Some(FORMAT)).ok_or_else(|| {
            OperationError::failed(
                format!("cannot read the last agent's settings in the ConfigMap {key}"),
                "Use a newer ballast, or delete it and give the settings again.",
            )
        })
    }

    pub async fn forget(session: &Session) -> Result<(), ApiError> {
        session.kube.endpoint::<ConfigMap>().delete_if_present(&Key::new(&session.agent_namespace, RECORD)).await
    }
}

/// `--a b` as `--a=b`.
pub fn joined(words: Vec<String>) -> Vec<String> {
    words.into_iter().fold(Vec::new(), |mut flags: Vec<String>, word| {
        match flags.last_mut().filter(|last| last.starts_with('-') && !last.contains('=') && !word.starts_with('-')) {
            Some(flag) => *flag = format!("{flag}={word}"),
            None => flags.push(word),
        }
        flags
    })
}
