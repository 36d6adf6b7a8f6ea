//! The `Retained` condition.

use std::fmt;

use super::conditions::Conditions;
use crate::{
    api::{ConditionStatus, ConditionType, RetainedResource},
    text::count,
};

impl fmt::Display for RetainedResource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.used_by {
            Some(user) => write!(f, "{} (in use by {})", self.object.title(), user.title()),
            None => write!(f, "{} (data)", self.object.title()),
        }
    }
}

impl Conditions<'_> {
    /// Names the first of `total` retained objects. `name` is what `ballast prune` takes to delete them.
    pub(super) fn retained(&mut self, listed: &[RetainedResource], total: i64, name: &str) {
        if listed.is_empty() {
            return;
        }
        let objects = itertools::join(listed, ", ");
        let more = match total.saturating_sub(count(listed.len())) {
            ..=0 => String::new(),
            more => format!(" and {more} more"),
        };
        let (reason, advice) = if listed.iter().any(|it| it.used_by.is_none()) {
            ("Data", format!("; `ballast prune {name}` deletes the data"))
        } else {
            ("InUse", String::new())
        };
        let message = format!("no longer in Git, and retained: {objects}{more}{advice}");
        self.set(ConditionType::Retained, ConditionStatus::True, reason, &message);
    }
}
