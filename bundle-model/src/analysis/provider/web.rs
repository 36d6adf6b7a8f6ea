//! Any HTTP server. The result is its JSON, a part of that, or its text.

use serde_json::{Value, json};

use super::{
    error::ProbeError,
    query::{Query, Reading, SecretEntries, require_success, timeout},
};
use crate::{
    analysis::{expression::Datum, json_path},
    api::{OAuth2, Time, WebQuery},
    http::HttpRequest,
    invalid_spec::InvalidSpec,
};

impl WebQuery {
    fn method(&self) -> &str {
        if self.method.is_empty() { "GET" } else { &self.method }
    }
}

impl Query for WebQuery {
    fn check(&self, field: &str) -> Result<(), InvalidSpec> {
        InvalidSpec::if_any(&self.other, field)?;
        let is_complete = !self.url.is_empty() && matches!(self.method(), "GET" | "POST" | "PUT");
        InvalidSpec::unless(is_complete, field, "needs a url, and GET, POST or PUT")?;
        let (has_text, has_json) = (!self.body.is_empty(), !self.json_body.is_empty());
        InvalidSpec::unless(!has_text || !has_json, field, "cannot have both body and jsonBody")?;
        InvalidSpec::unless(!has_text && !has_json || self.method() != "GET", field, "cannot have a body with GET")?;
        InvalidSpec::unless(
            json_path::parse(&self.json_path).is_some(),
            &format!("{field}.jsonPath"),
            "supports only fields and indexes, in at most 1,024 bytes",
        )?;
        self.authentication.check(field)
    }

    fn request(&self, _: &SecretEntries, _: Time) -> Result<HttpRequest, ProbeError> {
        let mut request = HttpRequest::new(self.method(), &self.url, timeout(self.timeout_seconds, 10));
        (request.headers, request.body) = (self.headers.clone(), self.body.clone());
        if !self.json_body.is_empty() {
            request.headers.retain(|header| !header.key.eq_ignore_ascii_case("content-type"));
            request = request.with_json(&json!(self.json_body));
        }
        Ok(self.authentication.add_password(request))
    }

    fn read(&self, status: u16, body: &[u8]) -> Result<Reading, ProbeError> {
        require_success(status)?;
        match serde_json::from_slice::<Value>(body) {
            Ok(reply) => json_path::find(&reply, &self.json_path)
                .map(|found| Datum::from(found).into())
                .ok_or_else(|| ProbeError::NothingAt(self.json_path.clone())),
            // With a jsonPath, text is no result: a login page would pass every failureCondition.
            Err(_) if self.json_path.is_empty() => Ok(Datum::Text(String::from_utf8_lossy(body).into()).into()),
            Err(_) => Err(ProbeError::Unreadable("JSON")),
        }
    }

    fn oauth2(&self) -> Option<&OAuth2> {
        self.authentication.oauth2.as_ref()
    }

    fn skips_verification(&self) -> bool {
        self.insecure
    }

    fn is_about_samples(&self) -> bool {
        false
    }
}
