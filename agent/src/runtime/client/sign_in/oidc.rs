//! Renews the token of a kubeconfig's `auth-provider: oidc`, and saves it there as kubectl does.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use bundle_model::{
    http::{HttpError, HttpRequest},
    source::{Access, Login},
};
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use url::form_urlencoded::{Serializer, byte_serialize};

use super::error::SignInError;
use crate::runtime::http::Http;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPLY: usize = 1 << 20;
/// A token counts as expired this many seconds early, so that it does not expire on its way.
const MARGIN: i64 = 10;

pub struct Provider {
    /// The `config` of the auth provider.
    pub settings: BTreeMap<String, String>,
    pub files: Vec<PathBuf>,
}

impl Provider {
    /// A token that is valid now, and when to ask again.
    pub async fn token(&mut self) -> Result<(String, Option<Timestamp>), SignInError> {
        if self.setting("id-token").ok().and_then(expiry).is_none_or(|expiry| expiry <= Timestamp::now()) {
            let reply = self.refresh().await?;
            reply["id_token"].as_str().ok_or(SignInError::NoField("id_token"))?;
            self.keep(&reply)?;
        }
        let token = self.setting("id-token")?;
        Ok((token.into(), expiry(token)))
    }

    fn setting(&self, name: &'static str) -> Result<&str, SignInError> {
        self.settings
            .get(name)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
            .ok_or(SignInError::NoSetting(name))
    }

    async fn refresh(&self) -> Result<Value, SignInError> {
        let (refresh_token, id) = (self.setting("refresh-token")?, self.setting("client-id")?);
        let http = Http::new(&Access { authorities: self.authorities()?, ..Access::default() })?;
        let discovery =
            format!("{}/.well-known/openid-configuration", self.setting("idp-issuer-url")?.trim_end_matches('/'));
        let metadata = ask(&http, &HttpRequest::new("GET", &discovery, TIMEOUT)).await?;
        let endpoint = metadata["token_endpoint"].as_str().ok_or(SignInError::NoField("token_endpoint"))?;

        let request = |client: &[(&str, &str)]| {
            let grant = [("grant_type", "refresh_token"), ("refresh_token", refresh_token)];
            let body = Serializer::new(String::new()).extend_pairs(grant).extend_pairs(client).finish();
            let request = HttpRequest { body, ..HttpRequest::new("POST", endpoint, TIMEOUT) };
            request.with_header("content-type", "application/x-www-form-urlencoded".into())
        };
        let Ok(secret) = self.setting("client-secret") else { return ask(&http, &request(&[("client_id", id)])).await };
        // A provider takes the client's secret in a header or in the form, and need not say which.
        let [username, password] = [id, secret].map(|text| byte_serialize(text.as_bytes()).collect());
        let basic = format!("Basic {}", Login { username, password }.basic());
        match ask(&http, &request(&[]).with_header("authorization", basic)).await {
            Err(SignInError::Provider(HttpError::Status(400..500))) => {
                ask(&http, &request(&[("client_id", id), ("client_secret", secret)])).await
            }
            outcome => outcome,
        }
    }

    fn authorities(&self) -> Result<String, SignInError> {
        if let Ok(data) = self.setting("idp-certificate-authority-data") {
            let pem = BASE64_STANDARD.decode(data).map_err(|error| HttpError::Certificates(error.to_string()))?;
            return Ok(String::from_utf8_lossy(&pem).into());
        }
        let Ok(file) = self.setting("idp-certificate-authority") else { return Ok(String::new()) };
        fs::read_to_string(file).map_err(|error| SignInError::File(file.into(), error))
    }

    /// Takes the new tokens, and puts them in place of the old ones in each kubeconfig that has those. A file that
    /// cannot be written is an error only if the provider has replaced the refresh token, which is then lost.
    fn keep(&mut self, reply: &Value) -> Result<(), SignInError> {
        for (setting, field) in [("refresh-token", "refresh_token"), ("id-token", "id_token")] {
            let Some(new) = reply[field].as_str().filter(|new| !new.is_empty()) else { continue };
            let old = self.settings.insert(setting.into(), new.into()).filter(|old| !old.is_empty() && old != new);
            for (file, old) in self.files.iter().filter_map(|file| Some((file, old.as_deref()?))) {
                match replace_in(file, setting, old, new) {
                    Err(error) if setting == "refresh-token" => return Err(SignInError::File(file.clone(), error)),
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

async fn ask(http: &Http, request: &HttpRequest) -> Result<Value, SignInError> {
    match http.send(request, MAX_REPLY).await? {
        (200..300, body) => Ok(serde_json::from_slice(&body).unwrap_or_default()),
        (status, _) => Err(HttpError::Status(status).into()),
    }
}

fn expiry(token: &str) -> Option<Timestamp> {
    let payload = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    let seconds = serde_json::from_slice::<Value>(&payload).ok()?["exp"].to_string();
    Timestamp::from_second(seconds.split('.').next()?.parse::<i64>().ok()?.checked_sub(MARGIN)?).ok()
}

/// Changes the value of a key in the text of a file, so that its comments and order stay. The file is replaced whole
/// or not at all.
fn replace_in(file: &Path, key: &str, old: &str, new: &str) -> io::Result<()> {
    let Ok(text) = fs::read_to_string(file) else { return Ok(()) };
    let changed = with_value(&text, key, old, new);
    if changed == text {
        return Ok(());
    }
    let file = file.canonicalize()?;
    let mut draft = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(&file))?;
    draft.as_file().set_permissions(fs::metadata(&file)?.permissions())?;
    draft.write_all(changed.as_bytes())?;
    Ok(draft.persist(&file).map(drop)?)
}

/// The new value is written as a JSON string, which is YAML too.
fn with_value(text: &str, key: &str, old: &str, new: &str) -> String {
    let (key, old) = (regex::escape(key), regex::escape(old));
    let entry = regex::Regex::new(&format!(r#"({key}["']?\s*:\s*)(?:"{old}"|'{old}'|{old})([\s,}}]|$)"#));
    let rewrite = |found: &regex::Captures<'_>| format!("{}{}{}", &found[1], Value::from(new), &found[2]);
    entry.map_or_else(|_| text.into(), |entry| entry.replace_all(text, rewrite).into())
}
