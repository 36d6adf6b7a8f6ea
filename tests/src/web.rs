//! A server over TLS: the sandbox's repositories through the real `git http-backend`, and its folder
//! `files` as a chart repository. It also issues a GitHub App's tokens, as GitHub documents that, and
//! renews an OIDC token, as RFC 6749 does. `deny` is an admission webhook that admits nothing.

use std::{
    fs,
    path::PathBuf,
    process::Stdio,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, ensure};
use axum::{
    Router,
    body::{Body, Bytes},
    extract::State,
    http::{
        HeaderMap, Method, Response, StatusCode, Uri,
        header::{AUTHORIZATION, CONTENT_TYPE, HOST, LOCATION, WWW_AUTHENTICATE},
    },
};
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::{Sandbox, World, sandbox::output, tls::TlsListener};

pub struct WebServer {
    /// Append a repository's name, `files`, or `redirect/` and the rest of an HTTPS URL.
    pub url: String,
    /// The authority that signed its certificate.
    pub authority_file: PathBuf,
    site: Arc<Site>,
}

#[derive(Clone)]
pub struct Visit {
    pub path: String,
    pub authorization: Option<String>,
}

struct Site {
    sandbox: Arc<Sandbox>,
    rules: Mutex<Rules>,
}

#[derive(Default)]
struct Rules {
    authorization: Option<String>,
    /// The app's id, and its installation's.
    app: (u64, u64),
    /// The schemes that a refusal offers, if not just Basic.
    challenges: Vec<&'static str>,
    id_token: String,
    /// How often that has been issued. The one valid refresh token is `refresh-` and this number.
    refreshes: usize,
    visits: Vec<Visit>,
    truncates: bool,
    lacks_shallow_fetch: bool,
    delay: Duration,
}

impl WebServer {
    pub const APP_TOKEN: &str = "installation-token";

    pub fn start(world: &World) -> Result<Self> {
        Self::start_on(world, "127.0.0.1")
    }

    /// `host` is an address of loopback.
    pub fn start_on(world: &World, host: &str) -> Result<Self> {
        let listener = world.runtime.block_on(TlsListener::bind(host))?;
        let url = format!("https://{}/", listener.address);
        let authority_file =
            world.sandbox.write(&format!("authority-{}.crt", listener.address.port()), &listener.authority_pem)?;
        let site = Arc::new(Site { sandbox: world.sandbox.clone(), rules: Mutex::default() });
        let routes = Router::new().fallback(serve).with_state(site.clone());
        world.runtime.spawn(axum::serve(listener, routes).into_future());
        Ok(Self { url, authority_file, site })
    }

    pub fn authority(&self) -> Result<String> {
        Ok(fs::read_to_string(&self.authority_file)?)
    }

    /// As a GitRepo takes it.
    pub fn ca_bundle(&self) -> String {
        BASE64_STANDARD.encode(self.authority().unwrap_or_default())
    }

    pub fn admit_only(&self, user: &str, password: &str) {
        self.site.rules().authorization =
            Some(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))));
    }

    /// Admits only the token of this GitHub App, and returns its private key.
    pub fn install_app(&self, app: u64, installation: u64) -> Result<String> {
        self.admit_only("x-access-token", Self::APP_TOKEN);
        self.site.rules().app = (app, installation);
        self.site.openssl("genrsa -traditional -out app.key 2048")?;
        Ok(fs::read_to_string(self.site.sandbox.folder().join("app.key"))?)
    }

    /// Offers these schemes when it asks for a login. It still takes only Basic.
    pub fn challenge_with(&self, schemes: &[&'static str]) {
        self.site.rules().challenges = schemes.into();
    }

    pub fn withhold_shallow_fetch(&self) {
        self.site.rules().lacks_shallow_fetch = true;
    }

    /// Trades the refresh token `refresh-0` for this token and `refresh-1`, and so on, for the client `cli`.
    pub fn issue_id_token(&self, token: &str) {
        self.site.rules().id_token = token.into();
    }

    /// Whether a pack of Git objects ends halfway.
    pub fn truncate_packs(&self, truncates: bool) {
        self.site.rules().truncates = truncates;
    }

    /// It also applies to the requests that are waiting.
    pub fn delay_downloads(&self, delay: Duration) {
        self.site.rules().delay = delay;
    }

    pub fn visits(&self) -> Vec<Visit> {
        self.site.rules().visits.clone()
    }
}

impl Site {
    fn rules(&self) -> MutexGuard<'_, Rules> {
        self.rules.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn openssl(&self, line: &str) -> Result<String> {
        output(self.sandbox.command("openssl").args(line.split_whitespace()))
    }

    fn refresh(&self, form: &[u8]) -> Option<Value> {
        let (mut rules, fields) = (self.rules(), str::from_utf8(form).ok()?.split('&'));
        let wanted =
            ["grant_type=refresh_token", "client_id=cli", &format!("refresh_token=refresh-{}", rules.refreshes)];
        wanted.iter().all(|wanted| fields.clone().any(|field| field == *wanted)).then(|| {
            rules.refreshes += 1;
            json!({"id_token": rules.id_token, "refresh_token": format!("refresh-{}", rules.refreshes)})
        })
    }

    fn refusal(&self) -> Result<Response<Body>, StatusCode> {
        let mut schemes = self.rules().challenges.clone();
        schemes.extend(schemes.is_empty().then_some("Basic realm=\"private\""));
        let reply = Response::builder().status(StatusCode::UNAUTHORIZED);
        let reply = schemes.into_iter().fold(reply, |reply, scheme| reply.header(WWW_AUTHENTICATE, scheme));
        reply.body(Body::empty()).map_err(|_| StatusCode::BAD_REQUEST)
    }

    fn check_app(&self, path: &str, authorization: &str) -> Result<()> {
        let (message, signature) = authorization.trim_start_matches("Bearer ").rsplit_once('.').context("no JWT")?;
        self.sandbox.write("jwt", message)?;
        self.sandbox.write("jwt.sig", BASE64_URL_SAFE_NO_PAD.decode(signature)?)?;
        self.openssl("dgst -sha256 -prverify app.key -signature jwt.sig jwt")?;
        let claims: Value =
            serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(message.split_once('.').context("no claims")?.1)?)?;
        let ((app, installation), now) = (self.rules().app, SystemTime::UNIX_EPOCH.elapsed()?.as_secs());
        ensure!(
            path == format!("/api/v3/app/installations/{installation}/access_tokens")
                && claims["iss"] == json!(app.to_string())
        );
        ensure!(claims["iat"].as_u64() <= Some(now) && (Some(now)..Some(now + 600)).contains(&claims["exp"].as_u64()));
        Ok(())
    }
}

async fn serve(
    State(site): State<Arc<Site>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response<Body>, StatusCode> {
    let (sandbox, path) = (&site.sandbox, uri.path());
    let authorization = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()).map(String::from);
    site.rules().visits.push(Visit { path: path.into(), authorization: authorization.clone() });
    let reply = |status, header, value: &str| {
        Response::builder()
            .status(status)
            .header(header, value)
            .body(Body::empty())
            .map_err(|_| StatusCode::BAD_REQUEST)
    };
    if let Some(target) = uri.path_and_query().and_then(|all| all.as_str().strip_prefix("/redirect/")) {
        return reply(StatusCode::FOUND, LOCATION, &format!("https://{target}"));
    }
    if path == "/deny" {
        let mut review: Value = serde_json::from_slice(&body).map_err(|_| StatusCode::BAD_REQUEST)?;
        review["response"] =
            json!({"uid": review["request"]["uid"], "allowed": false, "status": {"message": "not today"}});
        let reply = Response::builder().header(CONTENT_TYPE, "application/json").body(review.to_string().into());
        return reply.map_err(|_| StatusCode::BAD_REQUEST);
    }
    if path == "/.well-known/openid-configuration" {
        let host = headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
        return Ok(Response::new(json!({"token_endpoint": format!("https://{host}/token")}).to_string().into()));
    }
    if path == "/token" {
        return Ok(Response::new(site.refresh(&body).ok_or(StatusCode::BAD_REQUEST)?.to_string().into()));
    }
    if path.starts_with("/api/") {
        site.check_app(path, &authorization.unwrap_or_default()).map_err(|_| StatusCode::UNAUTHORIZED)?;
        return Ok(Response::new(json!({"token": WebServer::APP_TOKEN}).to_string().into()));
    }
    if site.rules().authorization.as_ref().is_some_and(|wanted| Some(wanted) != authorization.as_ref()) {
        return site.refusal();
    }
    let asked = Instant::now();
    while asked.elapsed() < site.rules().delay {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    if let Some(name) = path.strip_prefix("/files/").filter(|name| !name.contains('/')) {
        return Ok(Response::new(
            fs::read(sandbox.folder().join("files").join(name)).map_err(|_| StatusCode::NOT_FOUND)?.into(),
        ));
    }
    let mut backend = sandbox.command("git");
    backend.arg("http-backend").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    backend.env("GIT_PROJECT_ROOT", sandbox.folder().join("remotes")).envs([
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REQUEST_METHOD", method.as_str()),
        ("PATH_INFO", uri.path()),
        ("QUERY_STRING", uri.query().unwrap_or_default()),
        ("CONTENT_TYPE", headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default()),
    ]);
    run_cgi(backend.into(), &body, &site).await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

async fn run_cgi(mut program: tokio::process::Command, input: &[u8], site: &Site) -> Result<Response<Body>> {
    let mut child = program.spawn()?;
    child.stdin.take().context("no input")?.write_all(input).await?;
    let mut output = child.wait_with_output().await?.stdout;
    if let Some(at) = output.windows(9).position(|window| window == b" shallow ")
        && site.rules().lacks_shallow_fetch
    {
        // The line states its length, so the capability is renamed and not removed.
        output[at + 1] = b'x';
    }
    let end = output.windows(4).position(|window| window == b"\r\n\r\n").context("no headers")?;
    let mut response = Response::builder();
    for (name, value) in str::from_utf8(&output[..end])?.lines().filter_map(|line| line.split_once(": ")) {
        response = if name == "Status" {
            response.status(value.get(..3).unwrap_or(value))
        } else {
            response.header(name, value)
        };
    }
    let body = &output[end + 4..];
    let is_cut = site.rules().truncates && body.windows(4).any(|window| window == b"PACK");
    Ok(response.body(body[..if is_cut { body.len() / 2 } else { body.len() }].to_vec().into())?)
}
