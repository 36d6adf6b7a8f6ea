//! CloudEvents 1.0 in structured mode, signed if there is a token.

use hmac::{Hmac, KeyInit, Mac};
use serde::Serialize;
use serde_json::json;
use sha2::Sha256;

use super::{Notification, Receiver, ReceiverError, Sink};
use crate::{
    api::{Time, Transition},
    digest::hex,
    http::HttpRequest,
};

pub struct Webhook;

#[derive(Serialize)]
struct CloudEvent<'a> {
    specversion: &'static str,
    id: String,
    source: String,
    #[serde(rename = "type")]
    kind: String,
    subject: Option<&'a str>,
    time: Time,
    datacontenttype: &'static str,
    data: Data<'a>,
}

#[derive(Serialize)]
struct Data<'a> {
    kind: String,
    namespace: &'a str,
    name: &'a str,
    repo: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    url: Option<String>,
    #[serde(flatten)]
    transition: &'a Transition,
}

impl Sink for Webhook {
    fn request(&self, receiver: &Receiver, notification: Notification<'_>) -> Result<HttpRequest, ReceiverError> {
        let Notification { source, transition, .. } = notification;
        let (kind, namespace, name) = (source.kind().to_string(), source.namespace(), source.name());
        let event = CloudEvent {
            specversion: "1.0",
            id: notification.id(),
            source: format!("/apis/fleet.cattle.io/v1alpha1/namespaces/{namespace}/{}s/{name}", kind.to_lowercase()),
            kind: format!("dev.ballast.{}", transition.kind),
            subject: Some(transition.commit.as_str()).filter(|commit| !commit.is_empty()),
            time: transition.time,
            datacontenttype: "application/json",
            data: Data { kind, namespace, name, repo: notification.repository(), url: notification.link(), transition },
        };
        let body = json!(event).to_string();
        let mac = receiver.get("token").and_then(|token| Hmac::<Sha256>::new_from_slice(token.as_bytes()).ok());
        let signature = mac.map(|mac| format!("sha256={}", hex(mac.chain_update(&body).finalize().into_bytes())));
        let request =
            HttpRequest { body, ..receiver.post() }.with_header("Content-Type", "application/cloudevents+json".into());
        Ok(signature.into_iter().fold(request, |request, signature| request.with_header("X-Signature", signature)))
    }
}
