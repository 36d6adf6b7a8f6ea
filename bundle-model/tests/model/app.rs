//! One bundle in a [`Cluster`], reconciled a step at a time.

use std::time::Duration;

use bundle_model::{api::ConditionType, deploy::planner::Memory};
use serde_json::json;

use crate::cluster::Cluster;

/// One bundle, `app`, and the agent's memory of it.
#[derive(Default)]
pub struct App {
    pub cluster: Cluster,
    pub memory: Memory,
    /// Of the `Ready` condition that the last reconcile gave.
    pub reason: String,
    pub message: String,
}

impl App {
    pub fn push(&mut self, documents: &[&str]) -> &mut Self {
        self.cluster.push("app", &documents.join("\n---\n"));
        self
    }

    pub fn edit(&mut self) -> &mut bundle_model::api::BundleDeployment {
        self.cluster.deployments.get_mut("app").unwrap()
    }

    /// Returns the writes other than to the inventory.
    pub fn reconcile(&mut self) -> Vec<String> {
        let status = self.cluster.reconcile("app", &mut self.memory).unwrap().status.unwrap_or_default();
        let ready = ConditionType::Ready.find(&status.conditions).cloned().unwrap_or_default();
        (self.reason, self.message) = (ready.reason, ready.message);
        self.cluster.writes.drain(..).filter(|write| write != "save").collect()
    }

    pub fn set_condition(&mut self, name: &str, condition: &str) {
        let object = self.cluster.objects.iter_mut().find(|(id, _)| id.name == name).unwrap().1;
        object["status"] = json!({"conditions": [{"type": condition, "status": "True"}]});
    }

    pub fn wait(&mut self, duration: Duration) -> &mut Self {
        self.cluster.now = self.cluster.now + duration;
        self
    }
}

pub const NOTHING: [&str; 0] = [];
