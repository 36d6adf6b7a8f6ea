//! What the commands that read say about the agent.

use bundle_model::explain::AgentStatus;
use serde::Serialize;

use super::terminal::{PLAIN, Page, WARNING};

/// A command's `-o json`, with the field `agent` added.
#[derive(Serialize)]
pub struct WithAgent<'a, T> {
    #[serde(flatten)]
    pub data: T,
    pub agent: &'a AgentStatus,
}

/// Draws the warning about the agent, if there is one. It is part of the result, so that it is not lost with standard error.
pub fn draw_warning(page: &mut Page, agent: &AgentStatus) {
    if !agent.warning.is_empty() {
        page.blank();
        page.line(&[(WARNING, "warning: "), (PLAIN, &agent.warning)]);
    }
}
