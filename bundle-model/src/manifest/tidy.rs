//! Rewrites what server-side apply would refuse, or would claim to no purpose.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::Problem;
use crate::object::{Lookup, ObjectId, set};

/// What `kubectl get -o yaml` leaves in a manifest, and only the server may set.
const SERVER_METADATA: [&str; 8] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// Also left by an export, and kept up by a controller or by kubectl.
const BOOKKEEPING: [&str; 3] = [
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
    "kubectl.kubernetes.io/last-applied-configuration",
];

pub(super) fn tidy(id: &ObjectId, body: &mut Value) -> Result<(), Problem> {
    body.remove("", "status");
    for field in SERVER_METADATA {
        body.remove("/metadata", field);
    }
    for annotation in BOOKKEEPING {
        body.remove("/metadata/annotations", annotation);
    }
    require_strings(body, "metadata.labels")?;
    require_strings(body, "metadata.annotations")?;
    match id.group_kind() {
        ("", "ConfigMap") => require_strings(body, "data")?,
        ("", "Secret") => fold_string_data(body)?,
        // The aggregation controller writes the rules.
        ("rbac.authorization.k8s.io", "ClusterRole") if body["aggregationRule"].is_object() => {
            body.remove("", "rules");
        }
        ("admissionregistration.k8s.io", _) => {
            for webhook in body.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten() {
                drop_placeholder_ca(webhook, "/clientConfig");
            }
        }
        ("apiextensions.k8s.io", _) => drop_placeholder_ca(body, "/spec/conversion/webhook/clientConfig"),
        ("apiregistration.k8s.io", _) => drop_placeholder_ca(body, "/spec"),
        _ => {}
    }
    // In a custom resource a null may be data, as in Helm values.
    drop_nulls(if id.is_built_in() { body } else { &mut body["metadata"] });
    Ok(())
}

/// Checked here because the server's own complaint quotes the value. A bare key is the empty string.
fn require_strings(body: &mut Value, field: &'static str) -> Result<(), Problem> {
    let map = match body.pointer_mut(&format!("/{}", field.replace('.', "/"))) {
        None | Some(Value::Null) => return Ok(()),
        Some(Value::Object(map)) => map,
        Some(_) => return Err(Problem::NotAMap(field)),
    };
    for (key, value) in map {
        match value {
            Value::String(_) => {}
            Value::Null => *value = "".into(),
            _ => return Err(Problem::NotAString { field, key: key.clone() }),
        }
    }
    Ok(())
}

/// The server never returns `stringData`, so a key that left it would stay in `data` for ever.
fn fold_string_data(secret: &mut Value) -> Result<(), Problem> {
    require_strings(secret, "data")?;
    require_strings(secret, "stringData")?;
    if let Some(Value::Object(plain)) = secret.remove("", "stringData") {
        for (key, value) in plain {
            set(secret, &["data", &key], BASE64_STANDARD.encode(value.text("")));
        }
    }
    match secret["data"].as_object().into_iter().flatten().find(|(_, value)| decode(value).is_none()) {
        Some((key, _)) => Err(Problem::NotBase64(key.clone())),
        None => Ok(()),
    }
}

/// Go's decoder skips line breaks and tolerates stray bits after the last byte.
fn decode(value: &Value) -> Option<Vec<u8>> {
    use base64::engine::{GeneralPurpose, general_purpose::PAD};
    let lenient = GeneralPurpose::new(&base64::alphabet::STANDARD, PAD.with_decode_allow_trailing_bits(true));
    lenient.decode(value.text("").replace(['\n', '\r'], "")).ok()
}

/// Charts leave an empty `caBundle`, or one newline, for an injector to fill in.
fn drop_placeholder_ca(object: &mut Value, pointer: &str) {
    if matches!(object.text(&format!("{pointer}/caBundle")), "" | "Cg==") {
        object.remove(pointer, "caBundle");
    }
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(map) => {
            map.retain(|_, value| !value.is_null());
            map.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
