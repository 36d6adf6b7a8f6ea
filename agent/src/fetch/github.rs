//! Trades a GitHub App's key for an installation token.

use std::time::{Duration, SystemTime};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use bundle_model::{
    http::{HttpError, HttpRequest},
    source::{Access, GitHubApp, Login},
};
use ring::{rand::SystemRandom, rsa::KeyPair, signature::RSA_PKCS1_SHA256};
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::runtime::http::Http;

/// GitHub's tokens last an hour.
const RENEW_AFTER: Duration = Duration::from_mins(50);
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPLY: usize = 1 << 20;
const FAILURE: &str = "cannot get a token for the GitHub App";

pub struct Token {
    app: GitHubApp,
    renew_at: Instant,
    pub login: Login,
}

impl Token {
    pub fn serves(&self, app: &GitHubApp) -> bool {
        self.app == *app && Instant::now() < self.renew_at
    }

    pub async fn request(app: GitHubApp, access: &Access) -> Result<Self, String> {
        let assertion =
            assertion(&app).ok_or("github_app_private_key is not an RSA key of at least 2048 bits in PEM")?;
        let request = HttpRequest::new("POST", &app.token_url, TIMEOUT)
            .with_header("accept", "application/vnd.github+json".into())
            .with_header("content-length", "0".into())
            .with_header("authorization", format!("Bearer {assertion}"));
        let failed = |error: HttpError| format!("{FAILURE}: {error}");
        let (status, body) = Http::new(access).map_err(failed)?.send(&request, MAX_REPLY).await.map_err(failed)?;
        if !(200..300).contains(&status) {
            return Err(failed(HttpError::Status(status)));
        }
        let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
        let password = reply["token"].as_str().ok_or_else(|| format!("{FAILURE}: the reply has none"))?.into();
        let login = Login { username: "x-access-token".into(), password };
        Ok(Self { app, renew_at: Instant::now() + RENEW_AFTER, login })
    }
}

/// A JSON web token. It is dated a minute back, since GitHub refuses one whose time is ahead of GitHub's clock.
fn assertion(app: &GitHubApp) -> Option<String> {
    let key = match PrivateKeyDer::from_pem_slice(app.private_key.as_bytes()).ok()? {
        PrivateKeyDer::Pkcs1(der) => KeyPair::from_der(der.secret_pkcs1_der()),
        other => KeyPair::from_pkcs8(other.secret_der()),
    };
    let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs();
    let claims = json!({"iss": app.id.to_string(), "iat": now.saturating_sub(60), "exp": now + 300});
    let [header, claims] =
        [json!({"alg": "RS256", "typ": "JWT"}), claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
    let (key, message) = (key.ok()?, format!("{header}.{claims}"));
    let mut signature = vec![0; key.public().modulus_len()];
    key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), message.as_bytes(), &mut signature).ok()?;
    Some(format!("{message}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
}
