//! The places in a status that have conditions.

use serde_json::Value;

use super::subject::Subject;
use crate::object::Lookup;

#[derive(Clone, Copy)]
pub(super) enum Reports {
    Status,
    /// One for each of a route's `spec.parentRefs`.
    Parents,
    /// One for each listener of a Gateway.
    Listeners,
    /// The items of this list, which is empty while nothing uses the object.
    Users(&'static str),
}

/// A status or a part of one. It is null if it is yet to be written.
pub(super) struct Report<'a> {
    /// Starts the message, such as `Listener web: `.
    pub prefix: String,
    pub body: &'a Value,
}

impl Reports {
    pub fn of<'a>(self, subject: &Subject<'a>) -> Vec<Report<'a>> {
        let object = subject.object;
        let report = |title: &str, name: &str, body| {
            let prefix = subject.quote(name).map_or_else(|| format!("{title}: "), |name| format!("{title} {name}: "));
            Report { prefix, body }
        };
        match self {
            Self::Status => vec![Report { prefix: String::new(), body: subject.status() }],
            Self::Listeners => {
                object.items("/status/listeners").iter().map(|it| report("Listener", it.text("/name"), it)).collect()
            }
            Self::Parents if !object.items("/spec/parentRefs").is_empty() => {
                let of_parent = |parent: &'a Value| {
                    let mut own = newest(subject, about(object, parent));
                    own.resize(own.len().max(1), &Value::Null);
                    own.into_iter().map(move |body| report("Parent", parent.text("/name"), body))
                };
                object.items("/spec/parentRefs").iter().flat_map(of_parent).collect()
            }
            // Another route may include this one. What an earlier generation's parents said is never updated.
            Self::Parents => {
                let current = object.items("/status/parents").iter().filter(|it| is_current(subject, it));
                current.map(|it| report("Parent", it.text("/parentRef/name"), it)).collect()
            }
            Self::Users(pointer) => {
                object.items(pointer).iter().map(|body| Report { prefix: String::new(), body }).collect()
            }
        }
    }
}

/// The reports on the current generation, if there are any. A controller that is gone leaves its last one behind.
fn newest<'a>(subject: &Subject<'_>, mut reports: Vec<&'a Value>) -> Vec<&'a Value> {
    if reports.iter().any(|report| is_current(subject, report)) {
        reports.retain(|report| is_current(subject, report));
    }
    reports
}

fn is_current(subject: &Subject<'_>, report: &Value) -> bool {
    report.items("/conditions").iter().any(|condition| subject.lag(condition).is_none())
}

/// A route's reports on one parent. Gateways may leave out, or fill in, the reference's section and port.
fn about<'a>(route: &'a Value, parent: &Value) -> Vec<&'a Value> {
    let namespace = route.text("/metadata/namespace");
    let parent = ParentRef::of(parent, namespace);
    let matching = |matches: &dyn Fn(ParentRef<'_>) -> bool| -> Vec<&'a Value> {
        let reports = route.items("/status/parents").iter();
        reports.filter(|report| matches(ParentRef::of(&report["parentRef"], namespace))).collect()
    };
    let exact = matching(&|reported| reported == parent);
    if exact.is_empty() { matching(&|reported| reported.overlaps(parent)) } else { exact }
}

/// What identifies a parent of a Gateway API route, with the defaults filled in.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ParentRef<'a> {
    pub group: &'a str,
    pub kind: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
    pub section: &'a str,
    pub port: Option<i64>,
}

impl<'a> ParentRef<'a> {
    pub fn of(reference: &'a Value, route_namespace: &'a str) -> Self {
        let or = |key: &str, default| reference[key].as_str().unwrap_or(default);
        Self {
            // Linkerd spells out the core group.
            group: Some(or("group", "gateway.networking.k8s.io")).filter(|group| *group != "core").unwrap_or_default(),
            kind: or("kind", "Gateway"),
            namespace: or("namespace", route_namespace),
            name: or("name", ""),
            section: or("sectionName", ""),
            port: reference.integer("/port"),
        }
    }

    fn overlaps(self, other: ParentRef<'_>) -> bool {
        (self.group, self.kind, self.namespace, self.name) == (other.group, other.kind, other.namespace, other.name)
            && (self.section == other.section || self.section.is_empty() || other.section.is_empty())
            && self.port.zip(other.port).is_none_or(|(own, other)| own == other)
    }
}
