//! OpenID Connect's authorization code flow, with PKCE.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use bundle_model::{
    digest::sha256_hex,
    http::{HttpError, HttpRequest},
    source::{Access, Login},
    view::{ClaimError, is_loopback},
};
use itertools::Itertools;
use jsonwebtoken::{Algorithm, DecodingKey, Validation, jwk::Jwk};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use url::{
    Url,
    form_urlencoded::{Serializer, byte_serialize},
};

use crate::runtime::http::Http;

const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_REPLY: usize = 1 << 20;
const USUAL_SCOPES: [&str; 3] = ["email", "profile", "groups"];

pub struct OidcSettings {
    pub issuer: String,
    pub client_id: String,
    pub client_secret: Option<String>,
    /// In PEM.
    pub authorities: String,
    /// Empty for the usual ones.
    pub scopes: Vec<String>,
    pub redirect_uri: String,
}

#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    #[error("the provider's {0} cannot be read: {1}")]
    Request(&'static str, HttpError),
    #[error("the provider's {0} is not of the expected form")]
    Malformed(&'static str),
    #[error("{0} is not an https URL")]
    NotEncrypted(String),
    #[error("it calls itself {0}, and the two must be the same")]
    OtherIssuer(String),
    #[error("it did not begin in this browser, or took more than ten minutes")]
    Unexpected,
    #[error("the provider answered {0}")]
    Refused(String),
    #[error("the provider's ID token is not valid: {0}")]
    Token(#[from] jsonwebtoken::errors::Error),
    #[error("the provider's ID token {0}")]
    Untrusted(&'static str),
    #[error(transparent)]
    Claims(#[from] ClaimError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// The three values that tie a login to the browser that began it.
pub struct Attempt {
    pub state: String,
    nonce: String,
    verifier: String,
}

impl Attempt {
    /// None of them tells the secret, or another of them.
    pub fn of(secret: &str) -> Self {
        let [state, nonce, verifier] =
            ["state", "nonce", "verifier"].map(|purpose| sha256_hex(format!("{purpose} {secret}")));
        Self { state, nonce, verifier }
    }
}

#[derive(Deserialize)]
struct Metadata {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    jwks_uri: String,
    scopes_supported: Option<Vec<String>>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Tokens {
    id_token: String,
}

/// Each key is read apart, since a provider may also publish keys of sorts that are of no use here.
#[derive(Deserialize)]
struct Keys {
    keys: Vec<Value>,
}

pub struct Provider {
    settings: OidcSettings,
    metadata: Metadata,
    authorization_endpoint: Url,
    http: Http,
}

impl Provider {
    pub async fn discover(settings: OidcSettings) -> Result<Self, LoginError> {
        const WHAT: &str = "discovery document";
        let access = Access { authorities: settings.authorities.clone(), ..Access::default() };
        let http = Http::new(&access).map_err(|error| LoginError::Request(WHAT, error))?;
        let url = format!("{}/.well-known/openid-configuration", settings.issuer.trim_end_matches('/'));
        let metadata: Metadata = ask(&http, WHAT, HttpRequest::new("GET", &url, TIMEOUT)).await?;
        if metadata.issuer != settings.issuer {
            return Err(LoginError::OtherIssuer(metadata.issuer));
        }
        Ok(Self { authorization_endpoint: encrypted(&metadata.authorization_endpoint)?, settings, metadata, http })
    }

    pub(super) fn login_url(&self, attempt: &Attempt) -> Url {
        let OidcSettings { client_id, scopes, redirect_uri, .. } = &self.settings;
        // Some providers refuse a scope that they do not know, and others give no groups unasked.
        let is_known = |scope: &&str| {
            self.metadata.scopes_supported.as_ref().map_or(*scope != "groups", |all| all.iter().any(|it| it == scope))
        };
        let usual = USUAL_SCOPES.into_iter().filter(is_known).filter(|_| scopes.is_empty());
        let scope = ["openid"].into_iter().chain(usual).chain(scopes.iter().map(String::as_str)).unique().join(" ");
        let challenge = BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, attempt.verifier.as_bytes()));
        let mut url = self.authorization_endpoint.clone();
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", client_id),
            ("redirect_uri", redirect_uri),
            ("scope", &scope),
            ("state", &attempt.state),
            ("nonce", &attempt.nonce),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
        ]);
        url
    }

    /// Exchanges a code for an ID token, and verifies that. The keys are read anew, since a provider rotates them.
    pub(super) async fn claims(&self, code: &str, attempt: &Attempt) -> Result<Value, LoginError> {
        let Tokens { id_token } = ask(&self.http, "token endpoint", self.token_request(code, attempt)).await?;
        let Keys { keys } =
            ask(&self.http, "list of keys", HttpRequest::new("GET", &self.metadata.jwks_uri, TIMEOUT)).await?;
        let keys = keys.into_iter().filter_map(|key| serde_json::from_value(key).ok()).collect_vec();
        verify(&id_token, &keys, &self.settings, attempt)
    }

    fn token_request(&self, code: &str, attempt: &Attempt) -> HttpRequest {
        let OidcSettings { client_id, client_secret, redirect_uri, .. } = &self.settings;
        let mut request = HttpRequest::new("POST", &self.metadata.token_endpoint, TIMEOUT);
        let mut form = Serializer::new(String::new());
        form.extend_pairs([
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", redirect_uri),
            ("code_verifier", &attempt.verifier),
        ]);
        let methods = self.metadata.token_endpoint_auth_methods_supported.as_ref();
        match client_secret {
            Some(secret) if methods.is_none_or(|all| all.iter().any(|it| it == "client_secret_basic")) => {
                let [username, password] = [client_id, secret].map(|text| byte_serialize(text.as_bytes()).collect());
                request =
                    request.with_header("authorization", format!("Basic {}", Login { username, password }.basic()));
            }
            secret => {
                form.append_pair("client_id", client_id).extend_pairs(secret.iter().map(|it| ("client_secret", it)));
            }
        }
        HttpRequest { body: form.finish(), ..request }
            .with_header("content-type", "application/x-www-form-urlencoded".into())
    }
}

fn verify(token: &str, keys: &[Jwk], settings: &OidcSettings, attempt: &Attempt) -> Result<Value, LoginError> {
    let header = jsonwebtoken::decode_header(token)?;
    if [Algorithm::HS256, Algorithm::HS384, Algorithm::HS512].contains(&header.alg) {
        return Err(LoginError::Untrusted("is signed with a shared secret"));
    }
    let key = keys.iter().find(|key| header.kid.is_none() || key.common.key_id == header.kid);
    let key =
        DecodingKey::from_jwk(key.ok_or(LoginError::Untrusted("is signed with a key that it does not publish"))?)?;
    let mut validation = Validation::new(header.alg);
    validation.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
    validation.set_issuer(&[&settings.issuer]);
    validation.set_audience(&[&settings.client_id]);
    validation.validate_nbf = true;
    let claims = jsonwebtoken::decode::<Value>(token, &key, &validation)?.claims;
    if claims["nonce"] != attempt.nonce || claims.get("azp").is_some_and(|party| *party != settings.client_id) {
        return Err(LoginError::Untrusted("is of another login"));
    }
    Ok(claims)
}

fn encrypted(url: &str) -> Result<Url, LoginError> {
    let is_safe = |url: &Url| url.scheme() == "https" || url.scheme() == "http" && is_loopback(url);
    Url::parse(url).ok().filter(is_safe).ok_or_else(|| LoginError::NotEncrypted(url.into()))
}

async fn ask<T: DeserializeOwned>(http: &Http, what: &'static str, request: HttpRequest) -> Result<T, LoginError> {
    encrypted(&request.url)?;
    match http.send(&request, MAX_REPLY).await.map_err(|error| LoginError::Request(what, error))? {
        (200, body) => serde_json::from_slice(&body).map_err(|_| LoginError::Malformed(what)),
        (status, _) => Err(LoginError::Request(what, HttpError::Status(status))),
    }
}

#[cfg(test)]
mod tests {
    use jsonwebtoken::{EncodingKey, Header, get_current_timestamp};
    use serde_json::json;

    use super::*;

    fn new_key() -> (EncodingKey, Jwk) {
        let key = EncodingKey::from_ec_der(
            &rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().serialize_der(),
        );
        (key.clone(), Jwk::from_encoding_key(&key, Algorithm::ES256).unwrap())
    }

    #[test]
    fn only_a_current_token_of_this_provider_for_this_login_is_accepted() {
        let ((key, public), attempt, text) = (new_key(), Attempt::of("secret"), String::from);
        let settings = OidcSettings {
            issuer: text("https://id.test"),
            client_id: text("ballast"),
            client_secret: None,
            authorities: String::new(),
            scopes: Vec::new(),
            redirect_uri: String::new(),
        };
        let now = get_current_timestamp();
        let accepts = |algorithm, key: &EncodingKey, change: Value| {
            let mut claims = json!({"iss": "https://id.test", "aud": "ballast", "sub": "1", "exp": now + 600, "nonce": attempt.nonce});
            bundle_model::object::merge(&mut claims, &change);
            let token = jsonwebtoken::encode(&Header::new(algorithm), &claims, key).unwrap();
            verify(&token, std::slice::from_ref(&public), &settings, &attempt).is_ok()
        };
        assert!(accepts(Algorithm::ES256, &key, json!({})));
        assert!(!accepts(Algorithm::ES256, &new_key().0, json!({})));
        assert!(!accepts(Algorithm::HS256, &EncodingKey::from_secret(&[7; 32]).unwrap(), json!({})));
        for change in [
            json!({"iss": "https://other.test"}),
            json!({"aud": "other"}),
            json!({"aud": null}),
            json!({"aud": ["ballast", "other"], "azp": "other"}),
            json!({"exp": now - 600}),
            json!({"nbf": now + 600}),
            json!({"nonce": Attempt::of("other").nonce}),
            json!({"nonce": null}),
        ] {
            assert!(!accepts(Algorithm::ES256, &key, change.clone()), "{change}");
        }
    }
}
