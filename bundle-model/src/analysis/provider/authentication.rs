//! A provider's `authentication`: a password, or a token from OAuth 2's client credentials grant (RFC 6749, 4.4).

use std::time::Duration;

use serde::Deserialize;
use url::form_urlencoded::byte_serialize;

use super::{
    error::ProbeError,
    query::{form, parse},
};
use crate::{
    api::{Authentication, OAuth2},
    http::HttpRequest,
    invalid_spec::InvalidSpec,
    remote::Login,
};

const AUTHORIZATION: &str = "Authorization";

impl Authentication {
    pub(super) fn check(&self, parent: &str) -> Result<(), InvalidSpec> {
        let field = &format!("{parent}.authentication");
        InvalidSpec::if_any(&self.other, field)?;
        let (needed, problem): (&[&String], _) = match (&self.basic_auth, &self.oauth2) {
            (None, None) => return Ok(()),
            (Some(it), None) => (&[&it.username, &it.password], "needs a username and a password"),
            (None, Some(it)) => {
                (&[&it.token_url, &it.client_id, &it.client_secret], "needs a tokenUrl, a clientId and a clientSecret")
            }
            (Some(_), Some(_)) => return Err(InvalidSpec::new(field, "cannot have both basicAuth and oauth2")),
        };
        InvalidSpec::unless(needed.iter().all(|text| !text.is_empty()), field, problem)
    }

    pub(super) fn add_password(&self, request: HttpRequest) -> HttpRequest {
        self.basic_auth.iter().fold(request, |request, it| with_login(request, line(&it.username), line(&it.password)))
    }
}

impl OAuth2 {
    pub fn token_request(&self, timeout: Duration) -> HttpRequest {
        let scope = self.scopes.join(" ");
        let pairs = [("grant_type", "client_credentials"), ("scope", &scope)];
        let body = form(if scope.is_empty() { &pairs[..1] } else { &pairs });
        let request = HttpRequest { body, ..HttpRequest::new("POST", self.token_url.trim(), timeout) }
            .with_header("Content-Type", "application/x-www-form-urlencoded".into());
        let [id, secret] = [&self.client_id, &self.client_secret]
            .map(|text| byte_serialize(line(text).as_bytes()).collect::<String>());
        with_login(request, &id, &secret)
    }

    /// Adds the token in the service's reply to a request.
    pub fn authorize(request: HttpRequest, status: u16, body: &[u8]) -> Result<HttpRequest, ProbeError> {
        #[derive(Deserialize)]
        struct Grant {
            access_token: String,
        }
        let grant: Grant = parse(status, body, "a grant").map_err(|_| ProbeError::NoToken(status))?;
        Ok(request.with_header(AUTHORIZATION, format!("Bearer {}", grant.access_token)))
    }
}

fn with_login(request: HttpRequest, username: &str, password: &str) -> HttpRequest {
    let login = Login { username: username.into(), password: password.into() };
    request.with_header(AUTHORIZATION, format!("Basic {}", login.basic()))
}

/// A Secret that was made from a file nearly always ends in a line break.
fn line(text: &str) -> &str {
    text.trim_end_matches(['\r', '\n'])
}
