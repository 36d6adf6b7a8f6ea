//! Whoever asks for an operation.

use std::rc::Rc;

use bundle_model::object::Lookup;
use k8s_openapi::api::coordination::v1::Lease;
use serde_json::{Value, json};

use super::{Console, OperationError};
use crate::{
    daemon::AGENT_NAME,
    query::Query,
    runtime::client::{ApiError, Key},
};

/// The field manager of what a command writes.
pub const MANAGER: &str = "ballast-cli";

/// One user of one cluster. It dereferences to the [`Query`] that reads with their rights.
#[derive(Clone, derive_more::Deref)]
pub struct Caller {
    #[deref]
    pub query: Query,
    /// The namespace of the agent and its records.
    pub agent_namespace: String,
    pub console: Rc<dyn Console>,
}

impl Caller {
    /// The caller's name, as the API server knows it.
    pub async fn user(&self) -> Result<String, OperationError> {
        let reviews = self.kube.endpoint_named("authentication.k8s.io/v1", "SelfSubjectReview");
        Ok(reviews.create(&json!({"metadata": {}})).await?.text("/status/userInfo/username").into())
    }

    pub async fn lease(&self) -> Result<Option<Value>, ApiError> {
        self.kube.endpoint::<Lease>().get(&Key::new(&self.agent_namespace, AGENT_NAME)).await
    }
}
