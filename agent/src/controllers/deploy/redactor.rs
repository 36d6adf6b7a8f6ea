//! Words errors without what Helm and the API server quote, wherever that may be secret, and keeps their full text.

use bundle_model::{cause::Cause, mask::Mask, object::ObjectId, text::clip};
use parking_lot::Mutex;

use super::error::DeployError;
use crate::{render::SecretReads, runtime::client::ApiError};

const MAX_KEPT: usize = 10;
const MAX_LENGTH: usize = 8192;

pub struct Redactor {
    /// The command that shows the full text. Without one, nothing is withheld.
    reveal_with: Option<String>,
    withheld: Mutex<Vec<String>>,
}

impl Redactor {
    pub fn new(reveal_with: Option<String>) -> Self {
        Self { reveal_with, withheld: Mutex::default() }
    }

    /// Why a request about an object failed.
    pub fn request_error(&self, mask: Mask<'_>, id: &ObjectId, error: impl Into<DeployError>) -> Cause {
        let error = error.into();
        let without_quotes = match &error {
            DeployError::Api(error) if mask.hides_quotes() => without_quotes(error, mask),
            _ => None,
        };
        let shown = without_quotes.and_then(|shown| self.withhold(&shown, &format!("{id}: {error}")));
        Cause::new(error.reason(), shown.unwrap_or_else(|| error.to_string())).refused_with(&error.to_string())
    }

    /// Why a render failed. Nothing is withheld unless it has read a Secret.
    pub fn render_error(&self, error: DeployError, secret_reads: &SecretReads) -> Cause {
        let without_quotes = match &error {
            _ if !secret_reads.any() => None,
            DeployError::Render(error) => error.without_quotes(),
            DeployError::Renderer(error) => error.without_quotes(),
            _ => None,
        };
        match without_quotes.and_then(|shown| self.withhold(&shown, &error.to_string())) {
            Some(shown) => Cause::new(error.reason(), shown),
            None => error.into(),
        }
    }

    fn withhold(&self, shown: &str, full: &str) -> Option<String> {
        let (command, mut withheld) = (self.reveal_with.as_ref()?, self.withheld.lock());
        let full = clip(full, MAX_LENGTH);
        if withheld.len() < MAX_KEPT && !withheld.contains(&full) {
            withheld.push(full);
        }
        Some(format!("{shown} (the full text may quote a Secret; `{command}` shows it)"))
    }

    /// The full texts.
    pub fn withheld(&self) -> Vec<String> {
        self.withheld.lock().clone()
    }
}

/// `None` if the error is in our own words already.
fn without_quotes(error: &ApiError, mask: Mask<'_>) -> Option<String> {
    if let Some(rejection) = error.rejection() {
        return Some(rejection.without_quotes(mask));
    }
    Some(match error.code()? {
        403 if error.is_unauthorized() => "the request is forbidden to this account".into(),
        400 | 403 | 422 => "the API server or its admission control refused it".into(),
        404 => "its namespace or its kind does not exist".into(),
        413 => "it is too large".into(),
        _ if error.is_refusal() => "a field is unknown, or has the wrong type".into(),
        code => format!("the API server answered {code}"),
    })
}
