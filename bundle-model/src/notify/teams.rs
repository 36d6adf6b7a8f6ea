//! Microsoft Teams, as an Adaptive Card for a Workflows webhook.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Notification, Receiver, ReceiverError, Sink};
use crate::http::HttpRequest;

pub struct Teams;

impl Sink for Teams {
    fn request(&self, receiver: &Receiver, notification: Notification<'_>) -> Result<HttpRequest, ReceiverError> {
        // Unlike a TextBlock or a FactSet, a TextRun is not read as Markdown. It still expands {{DATE(…)}}.
        let run =
            |text: &str, weight: &str| json!({"type": "TextRun", "text": text.replace("{{", "{ {"), "weight": weight});
        let line = |label: &str, text: &str| json!({"type": "RichTextBlock", "inlines": [run(label, "Bolder"), run(text, "Default")]});
        let details = notification.details().into_iter().map(|(label, text)| line(&format!("{label}: "), &text));
        let body: Value = [line(&notification.heading(), ""), line("", &notification.transition.sentence())]
            .into_iter()
            .chain(details)
            .collect();
        let mut card = json!({"type": "AdaptiveCard", "version": "1.4", "body": body});
        if let Some(link) = notification.link() {
            card["actions"] = json!([{"type": "Action.OpenUrl", "title": "Open in Ballast", "url": link}]);
        }
        let attachment = json!({"contentType": "application/vnd.microsoft.card.adaptive", "content": card});
        Ok(receiver.post().with_json(&json!({"type": "message", "attachments": [attachment]})))
    }

    fn spacing(&self) -> Duration {
        Duration::from_millis(250)
    }
}
