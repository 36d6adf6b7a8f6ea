//! What only one object may have, such as a node port or a host. A renamed object cannot get it until the old one is gone.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{
    manifest::Manifest,
    object::{Lookup, ObjectId},
};

/// Put in a name that a dry run must not ask for.
const STAND_IN: &str = "ballast-dry-run";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exclusive {
    NodePort(i64),
    Address(String),
    Host(String),
    /// The right to scale the workload of this namespace and name.
    Scaling(String, String),
    DefaultPriority,
}

impl Exclusive {
    pub fn can_be_held_by(id: &ObjectId) -> bool {
        !id.is_built_in()
            || matches!(id.kind.as_str(), "Service" | "Ingress" | "HorizontalPodAutoscaler" | "PriorityClass")
    }

    /// What a manifest asks for, or a live object has.
    pub fn all_of(id: &ObjectId, object: &Value) -> BTreeSet<Self> {
        let mut all = BTreeSet::new();
        if Self::can_be_held_by(id) {
            visit(id, "", &mut object.clone(), &mut |it| {
                all.insert(it);
                false
            });
        }
        all
    }

    /// A manifest that does not ask for these. If the server takes that, they are the only reason for its refusal.
    pub fn without(manifest: &Manifest, held: &BTreeSet<Self>) -> Manifest {
        let mut rest = manifest.clone();
        visit(&manifest.id, "", &mut rest.body, &mut |it| held.contains(&it));
        rest
    }
}

/// Shows `gives_up` everything exclusive in the field `key`, and takes out that for which it returns true.
fn visit(id: &ObjectId, key: &str, value: &mut Value, gives_up: &mut impl FnMut(Exclusive) -> bool) {
    let text = value.text("").to_owned();
    let (exclusive, instead) = match (key, &mut *value) {
        ("metadata" | "status", _) => return,
        ("scaleTargetRef", Value::Object(target)) => {
            let name = target.get("name").map_or("", |name| name.text("")).to_owned();
            target.extend(
                gives_up(Exclusive::Scaling(id.namespace.clone(), name)).then(|| ("name".into(), STAND_IN.into())),
            );
            return;
        }
        (_, Value::Object(map)) => {
            return map.retain(|key, child| {
                let was_null = child.is_null();
                visit(id, key, child, gives_up);
                was_null || !child.is_null()
            });
        }
        (_, Value::Array(items)) => {
            for item in &mut *items {
                visit(id, key, item, gives_up);
            }
            return items.retain(|item| !item.is_null());
        }
        ("nodePort" | "healthCheckNodePort", Value::Number(port)) if id.is_built_in() => {
            (port.as_i64().filter(|port| *port > 0).map(Exclusive::NodePort), Value::Null)
        }
        ("clusterIP" | "clusterIPs", _) if id.is_built_in() && !matches!(text.as_str(), "" | "None") => {
            (Some(Exclusive::Address(text)), Value::Null)
        }
        ("host" | "hosts" | "hostname" | "hostnames" | "fqdn", _) if !text.is_empty() => {
            let other = format!("{STAND_IN}.{}", text.trim_start_matches("*."));
            (Some(Exclusive::Host(text)), other.into())
        }
        ("globalDefault", Value::Bool(true)) => (Some(Exclusive::DefaultPriority), Value::Null),
        _ => return,
    };
    if exclusive.is_some_and(gives_up) {
        *value = instead;
    }
}
