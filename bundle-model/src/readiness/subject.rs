//! The object under judgement: which of its conditions count, and which of its words a message may quote.

use std::{borrow::Cow, collections::BTreeMap};

use serde_json::Value;

use super::health::{MAX_REASON, explain};
use crate::{
    api::keys,
    object::{Lookup, ObjectId},
    text::clip,
};

/// Where operators say in words what is wrong, outside their conditions.
const DETAILS: [&str; 10] = [
    "/status/message",
    "/status/error/message",
    "/status/error",
    "/status/errorMessage",
    "/status/failureMessage",
    "/status/phaseReason",
    "/status/lastMessage",
    "/status/description",
    "/status/conditionStatus/message",
    "/status/health/message",
];

/// Every text that goes from an object into a verdict goes through this type.
pub(super) struct Subject<'a> {
    pub id: &'a ObjectId,
    pub object: &'a Value,
    /// False for a sensitive render, since a controller's text may repeat any value of the object.
    pub may_quote: bool,
    /// The bundle's `ignore.conditions`.
    ignored: Vec<BTreeMap<String, String>>,
}

impl<'a> Subject<'a> {
    pub fn new(id: &'a ObjectId, object: &'a Value, may_quote: bool) -> Self {
        Self { id, object, may_quote, ignored: object.json_annotation(keys::IGNORED_CONDITIONS).unwrap_or_default() }
    }

    pub fn status(&self) -> &'a Value {
        &self.object["status"]
    }

    /// A condition of a report, which is a status or a part of one. A `kind` of `*Synced` is any that ends so.
    pub fn condition(&self, report: &'a Value, kind: &str) -> Option<&'a Value> {
        report.items("/conditions").iter().find(|condition| is_of_type(condition, kind) && !self.ignores(condition))
    }

    /// Whether the bundle disregards this condition as it stands, or whatever it may come to say.
    pub fn waives(&self, report: &Value, kind: &str) -> bool {
        let names_only = |rule: &BTreeMap<String, String>| {
            rule.len() == 1 && rule.get("type").is_some_and(|ignored| ignored.eq_ignore_ascii_case(kind))
        };
        self.ignored.iter().any(names_only)
            || report.items("/conditions").iter().any(|it| is_of_type(it, kind) && self.ignores(it))
    }

    pub fn without_ignored_conditions(&self) -> Cow<'a, Value> {
        let mut rest = Cow::Borrowed(self.object);
        if !self.ignored.is_empty()
            && let Some(Value::Array(conditions)) = rest.to_mut().pointer_mut("/status/conditions")
        {
            conditions.retain(|condition| !self.ignores(condition));
        }
        rest
    }

    fn ignores(&self, condition: &Value) -> bool {
        // An unquoted `status: False` reaches here as "false".
        let has = |(key, value): (&String, &String)| condition[key].text("").eq_ignore_ascii_case(value);
        self.ignored.iter().any(|rule| !rule.is_empty() && rule.iter().all(has))
    }

    /// Says so if a status or a condition is about an earlier generation. One that names none counts as current.
    pub fn lag(&self, report: &Value) -> Option<String> {
        self.lag_of(report.integer("/observedGeneration")?)
    }

    pub fn lag_of(&self, observed: i64) -> Option<String> {
        let generation = self.object.integer("/metadata/generation").filter(|generation| observed < *generation)?;
        Some(format!("{} generation is {generation}, but latest observed generation is {observed}", self.id.kind))
    }

    pub fn explain(&self, condition: &Value) -> String {
        if self.may_quote {
            return explain(condition);
        }
        let word = |pointer| Some(condition.text(pointer)).filter(|text| is_code(text));
        match (word("/reason"), word("/type"), word("/status")) {
            (Some(reason), ..) => reason.into(),
            (None, Some(kind), Some(status)) => format!("{kind} is {status}"),
            _ => "Its own status says why".into(),
        }
    }

    pub fn quote(&self, text: &str) -> Option<String> {
        (self.may_quote && !text.is_empty()).then(|| clip(text, MAX_REASON))
    }

    /// Adds the operator's own account of what is wrong, if it gives one.
    pub fn with_detail(&self, message: String) -> String {
        let in_conditions = self.status().items("/conditions").iter().filter(|it| it["status"] == "False");
        let texts = DETAILS.iter().map(|pointer| self.object.text(pointer));
        match texts.chain(in_conditions.map(|it| it.text("/message"))).find_map(|text| self.quote(text)) {
            Some(detail) => format!("{message}: {detail}"),
            None => message,
        }
    }
}

/// Whether a text has the form of a reason code, as opposed to a sentence or a value.
pub(super) fn is_code(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphabetic())
}

fn is_of_type(condition: &Value, kind: &str) -> bool {
    let own = condition.text("/type");
    kind.strip_prefix('*').map_or(own == kind, |ending| own.ends_with(ending))
}
