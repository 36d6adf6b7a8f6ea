//! Slack, through an incoming webhook or, with a token, `chat.postMessage`.

use std::time::Duration;

use itertools::Itertools;
use serde_json::{Value, json};

use super::{Answer, Notification, Receiver, ReceiverError, Sink, Verdict};
use crate::{http::HttpRequest, object::Lookup};

pub struct Slack;

impl Sink for Slack {
    fn required_keys(&self, receiver: &Receiver) -> &'static [&'static str] {
        if receiver.get("token").is_some() { &["channel"] } else { &[] }
    }

    fn request(&self, receiver: &Receiver, notification: Notification<'_>) -> Result<HttpRequest, ReceiverError> {
        let details = notification.details().into_iter().map(|(label, text)| format!("{label}: {text}"));
        let text = [notification.heading(), notification.transition.sentence()].into_iter().chain(details).join("\n");
        // Mentions and links are written in angle brackets, and all other markup is turned off.
        let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let text = [text].into_iter().chain(notification.link().map(|link| format!("<{link}>"))).join("\n");
        let mut message = json!({"text": text, "mrkdwn": false, "parse": "none", "link_names": false, "unfurl_links": false, "unfurl_media": false});
        if let Some(channel) = receiver.get("channel") {
            message["channel"] = channel.into();
        }
        let request = receiver.post().with_json(&message);
        Ok(receiver
            .get("token")
            .into_iter()
            .fold(request, |request, token| request.with_header("Authorization", format!("Bearer {token}"))))
    }

    /// The Web API reports an error with the status 200.
    fn reinterpret(&self, answer: &Answer<'_>) -> Option<Verdict> {
        let reply =
            serde_json::from_slice::<Value>(answer.body).ok().filter(|it| answer.status == 200 && it["ok"] == false)?;
        let code: String =
            reply.text("/error").chars().take_while(|c| c.is_ascii_lowercase() || *c == '_').take(40).collect();
        Some(Verdict::Failed(format!("Slack answered with the error {code}")))
    }

    fn spacing(&self) -> Duration {
        Duration::from_secs(1)
    }
}
