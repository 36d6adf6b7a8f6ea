//! What to make of a write that the API server refused as invalid.

use itertools::Itertools;
use regex::Regex;
use serde_json::Value;

use crate::{
    cause::{Cause, Reason},
    mask::Mask,
    object::Lookup,
    yaml::{Segment, dotted},
};

impl Reason {
    /// The reason for a refusal that is about the cluster and not about the object's own fields. The API server has no
    /// code for these.
    pub fn of_refusal(message: &str) -> Option<Self> {
        let has = |parts: [&str; 2]| parts.iter().all(|part| message.contains(part));
        if message.starts_with("Internal error occurred: failed calling webhook") {
            Some(Self::WebhookUnavailable)
        } else if has(["admission webhook \"", "denied the request"]) || has(["AdmissionPolicy '", "denied request"]) {
            Some(Self::Denied)
        } else if message.starts_with("namespaces \"") && message.ends_with("\" not found") {
            Some(Self::NamespaceMissing)
        } else {
            is_count_used_up(message).then_some(Self::QuotaFull)
        }
    }
}

impl Cause {
    /// Records who a refusal by admission control names. Gatekeeper puts a constraint in brackets, and Kyverno a policy
    /// on a line of its own.
    pub fn refused_with(self, message: &str) -> Self {
        let names = Regex::new(r#"(?m)webhook "([^"]+)"|(?:Policy|binding) '([^']+)'|\[([\w.-]+)\] |^([\w.-]+):$"#);
        let found =
            names.iter().filter(|_| self.reason.is_of_admission()).flat_map(|names| names.captures_iter(message));
        Self { refusers: found.map(|it| it.extract::<1>().1[0].to_owned()).collect(), ..self }
    }

    /// Whether the refusal names a policy, or a webhook of a configuration.
    pub fn is_refusal_by(&self, policy: &Value) -> bool {
        let is_named = |name: &str| self.refusers.iter().any(|it| it == name);
        match policy.get("webhooks") {
            Some(webhooks) => webhooks.items("").iter().any(|it| is_named(it.text("/name"))),
            None => is_named(policy.text("/metadata/name")),
        }
    }
}

/// Whether a quota lacks room for just one more object, so that deleting one of its kind would do.
fn is_count_used_up(message: &str) -> bool {
    let figures = message.split_once("exceeded quota: ").and_then(|(_, rest)| rest.split(", ").collect_tuple());
    let Some((_, requested, used, limited)) = figures else { return false };
    let is_count = |amount: &str| amount.ends_with("s=1") && !amount.contains('.') || amount.starts_with("count/");
    requested.trim_start_matches("requested: ").split(',').all(is_count)
        && used.strip_prefix("used: ") == limited.strip_prefix("limited: ")
}

/// One entry of a refusal's `details.causes`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldCause {
    /// Such as `spec.ports[1].name`.
    pub field: String,
    /// Such as `FieldValueForbidden`.
    pub reason: String,
    pub message: String,
}

impl FieldCause {
    /// The field, up to the first map key in brackets.
    pub fn field_without_keys(&self) -> String {
        let is_index = |rest: &str| rest.split_once(']').is_some_and(|(index, _)| index.parse::<u8>().is_ok());
        let parts = self.field.split('[').enumerate();
        parts.take_while(|(position, rest)| *position == 0 || is_index(rest)).map(|(_, part)| part).join("[")
    }

    fn is_immutable(&self) -> bool {
        ["immutable", "may not change", "updates to", "cannot change"]
            .iter()
            .any(|phrase| self.message.contains(phrase))
    }

    /// The message without the value that it quotes, when that is a whole structure.
    fn brief(&self) -> String {
        let first_line = self.message.lines().next().unwrap_or_default();
        let is_dump =
            |rest: &&str| rest.starts_with(['{', '[']) || rest.split(':').next().is_some_and(|v| v.contains('{'));
        match first_line.strip_prefix("Invalid value: ").filter(is_dump) {
            Some(rest) => {
                rest.rsplit_once("}: ").or(rest.rsplit_once("]: ")).map_or("invalid value", |(_, why)| why).into()
            }
            None => first_line.into(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection(pub Vec<FieldCause>);

impl Rejection {
    /// Sorted, since the server lists causes in the order of a hash map.
    pub fn describe(&self) -> String {
        self.0.iter().map(|cause| format!("{}: {}", cause.field, cause.brief())).sorted().dedup().join("; ")
    }

    /// The fields and our own word for what is wrong with each. The server's messages quote values, and its paths map keys.
    pub fn without_quotes(&self, mask: Mask<'_>) -> String {
        let describe = |cause: &FieldCause| {
            let fault = match cause.reason.as_str() {
                _ if cause.is_immutable() => "is immutable",
                "FieldValueRequired" => "is required",
                "FieldValueForbidden" => "is forbidden",
                "FieldValueDuplicate" => "is a duplicate",
                "FieldValueTooLong" | "FieldValueTooMany" => "is too long",
                "FieldValueTypeInvalid" => "has the wrong type",
                _ => "is not valid",
            };
            format!("{} {fault}", mask.field(&cause.field_without_keys()))
        };
        self.0.iter().map(describe).sorted().dedup().join("; ")
    }

    /// Whether the write was refused only because it changes immutable fields.
    pub fn is_for_immutable_fields(&self) -> bool {
        // A changed template also fails to match the generated selector; those causes follow from the first.
        let follows = |cause: &FieldCause| cause.field.starts_with("spec.template.metadata.labels");
        self.0.iter().any(FieldCause::is_immutable) && self.0.iter().all(|cause| cause.is_immutable() || follows(cause))
    }

    /// The body without the nulls that its schema forbids, if there are any. A create would prune
    /// them from a custom resource, but an apply refuses them.
    pub fn without_nulls(&self, body: &Value) -> Option<Value> {
        fn prune(value: &mut Value, path: &mut Vec<Segment>, causes: &[FieldCause]) {
            let mut visit = |step, child: &mut Value| {
                path.push(step);
                prune(child, path, causes);
                let refused = child.is_null() && causes.iter().any(|cause| cause.field == dotted(path));
                path.pop();
                !refused
            };
            match value {
                Value::Object(map) => map.retain(|key, child| visit(Segment::Key(key.clone()), child)),
                Value::Array(items) => {
                    for (index, item) in items.iter_mut().enumerate() {
                        visit(Segment::Index(index), item);
                    }
                }
                _ => {}
            }
        }
        let mut pruned = body.clone();
        prune(&mut pruned, &mut Vec::new(), &self.0);
        (pruned != *body).then_some(pruned)
    }

    /// The live object without the leftovers that make an apply invalid, if it has any.
    ///
    /// An apply only adds to what others own. So an edited Service port ends up beside ours, and a
    /// defaulted `rollingUpdate` beside `Recreate`. Each place that the server names is reset to Git.
    pub fn without_leftovers(&self, desired: &Value, live: &Value) -> Option<Value> {
        if self.0.iter().any(FieldCause::is_immutable) {
            return None;
        }
        let mut repaired = live.clone();
        for cause in &self.0 {
            let path = steps(&cause.field);
            if let [Segment::Key(top), rest @ ..] = path.as_slice()
                && top != "metadata"
            {
                match rest {
                    [] => {}
                    [Segment::Index(_), ..] => reset(&mut repaired, desired, &path, cause),
                    _ => repaired.get_mut(top).into_iter().for_each(|part| reset(part, &desired[top], rest, cause)),
                }
            }
        }
        (repaired != *live).then_some(repaired)
    }
}

fn steps(field: &str) -> Vec<Segment> {
    let parts = field.split(['.', '[']).map(|part| match part.strip_suffix(']').map(str::parse) {
        Some(Ok(index)) => Segment::Index(index),
        _ => Segment::Key(part.trim_end_matches(']').into()),
    });
    parts.collect()
}

/// Resets the smallest part that holds both sides of the conflict: the map or list item around the
/// field, or the whole list when its items clash with each other.
fn reset(live: &mut Value, desired: &Value, path: &[Segment], cause: &FieldCause) {
    let [Segment::Key(key), rest @ ..] = path else { return };
    match (rest, live.get_mut(key)) {
        ([Segment::Key(_), _, ..], Some(inner)) => return reset(inner, &desired[key], rest, cause),
        ([Segment::Index(index), within @ ..], Some(Value::Array(items))) => {
            let items_clash =
                within.len() <= 1 && matches!(cause.reason.as_str(), "FieldValueDuplicate" | "FieldValueRequired");
            let item = items.get_mut(*index).filter(|item| !items_clash && !item.text("/name").is_empty());
            let twin =
                item.as_ref().and_then(|item| desired[key].items("").iter().find(|twin| twin["name"] == item["name"]));
            match item.zip(twin) {
                Some((item, twin)) if within.len() > 1 => return reset(item, twin, within, cause),
                Some((item, twin)) => return *item = twin.clone(),
                None => {}
            }
        }
        _ => {}
    }
    match (live.as_object_mut(), desired.get(key)) {
        (Some(map), Some(wanted)) => drop(map.insert(key.clone(), wanted.clone())),
        (Some(map), None) if rest.is_empty() && cause.reason == "FieldValueForbidden" => drop(map.remove(key)),
        _ => {}
    }
}
