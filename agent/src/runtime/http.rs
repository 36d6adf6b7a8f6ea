//! HTTP to every server but Kubernetes and Git, with the proxy, certificate authorities and login for it.
//!
//! Helm and libgit2 have their own clients, and get the same proxy and authorities through their environment.

use std::{env, fs, io, path::Path, time::Duration};

use axum::body::{Body, Bytes};
use bundle_model::{
    http::{HttpError, HttpRequest},
    source::Access,
};
use reqwest::{
    Certificate, Client, Method, Response, StatusCode,
    header::{AUTHORIZATION, HeaderMap, LOCATION},
    redirect::Policy,
};
use tokio::{process::Command, time::timeout};

use super::root_cause;

pub const USER_AGENT: &str = concat!("ballast/", env!("CARGO_PKG_VERSION"));
const MAX_REDIRECTS: usize = 10;

/// What a child that goes to the network takes from the agent's environment.
const INHERITED: [&str; 8] =
    ["SSL_CERT_FILE", "SSL_CERT_DIR", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"];

/// A client that takes its proxy from the environment, and trusts the system's authorities and those of one [`Access`].
pub struct Http(Client);

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// After redirects, it is empty unless the status is a success.
    pub body: Bytes,
    /// A redirect has led to another server.
    pub is_from_elsewhere: bool,
}

impl Http {
    #[expect(deprecated, reason = "ring is the provider that kube already builds")]
    pub fn new(access: &Access) -> Result<Self, HttpError> {
        // It fails only if a provider is installed already.
        let _ = rustls::crypto::ring::default_provider().install_default();
        let unusable = |error| HttpError::Certificates(root_cause(&error));
        let builder = Client::builder()
            .user_agent(USER_AGENT)
            .redirect(Policy::none())
            .tls_certs_merge(Certificate::from_pem_bundle(access.authorities.as_bytes()).map_err(unusable)?)
            .tls_danger_accept_invalid_certs(access.skips_verification);
        builder.build().map(Self).map_err(unusable)
    }

    /// Returns the reply's status, and its body if that is at most `limit` bytes. It follows no redirect.
    pub async fn send(&self, request: &HttpRequest, limit: usize) -> Result<(u16, Bytes), HttpError> {
        let exchange = async {
            let reply = self.start(request).await?;
            Ok((reply.status().as_u16(), read_body(reply, limit).await?))
        };
        timeout(request.timeout, exchange).await.map_err(|_| HttpError::Timeout)?
    }

    /// Like [`Self::send`], with the headers. A body that cannot be read is empty, since the status says what happened.
    pub async fn exchange(&self, request: &HttpRequest, limit: usize) -> Result<Reply, HttpError> {
        let reply = timeout(request.timeout, self.start(request)).await.map_err(|_| HttpError::Timeout)??;
        let (status, headers) = (reply.status(), reply.headers().clone());
        let body =
            timeout(request.timeout, read_body(reply, limit)).await.ok().and_then(Result::ok).unwrap_or_default();
        Ok(Reply { status, headers, body, is_from_elsewhere: false })
    }

    /// Returns the file at a URL, if it is at most `limit` bytes.
    pub async fn download(url: &str, access: &Access, time: Duration, limit: usize) -> Result<Bytes, HttpError> {
        let mut request = HttpRequest::new("GET", url, time);
        if let Some(login) = &access.login {
            request = request.with_header(AUTHORIZATION.as_str(), format!("Basic {}", login.basic()));
        }
        let reply = Self::new(access)?.follow(request, limit).await?;
        if reply.status.is_success() { Ok(reply.body) } else { Err(HttpError::Status(reply.status.as_u16())) }
    }

    /// Follows redirects, and sends the authorization until one leads to another server. reqwest's own redirects would
    /// send it to another host that then redirects to itself.
    pub async fn follow(&self, mut request: HttpRequest, limit: usize) -> Result<Reply, HttpError> {
        let (time, mut is_from_elsewhere) = (request.timeout, false);
        let exchange = async {
            for _ in 0..=MAX_REDIRECTS {
                let reply = self.start(&request).await?;
                let location = reply.headers().get(LOCATION).and_then(|to| reply.url().join(to.to_str().ok()?).ok());
                let Some(next) = location.filter(|_| reply.status().is_redirection()) else {
                    let (status, headers) = (reply.status(), reply.headers().clone());
                    let body = if status.is_success() { read_body(reply, limit).await? } else { Bytes::new() };
                    return Ok(Reply { status, headers, body, is_from_elsewhere });
                };
                is_from_elsewhere |= next.origin() != reply.url().origin();
                request.url = next.into();
                request.headers.retain(|header| !is_from_elsewhere || header.key != AUTHORIZATION.as_str());
            }
            Err(HttpError::Redirects)
        };
        timeout(time, exchange).await.map_err(|_| HttpError::Timeout)?
    }

    async fn start(&self, request: &HttpRequest) -> Result<Response, HttpError> {
        let method: Method = request.method.parse().map_err(|_| HttpError::Malformed)?;
        let builder = self.0.request(method, &request.url).body(request.body.clone());
        let builder =
            request.headers.iter().fold(builder, |builder, header| builder.header(&header.key, &header.value));
        builder.send().await.map_err(|error| match error {
            error if error.is_builder() => HttpError::Malformed,
            // The URL may hold a credential.
            error => HttpError::Transport(root_cause(&error.without_url())),
        })
    }
}

async fn read_body(reply: Response, limit: usize) -> Result<Bytes, HttpError> {
    axum::body::to_bytes(Body::new(reqwest::Body::from(reply)), limit).await.map_err(|_| HttpError::Body(limit))
}

/// Gives a child the agent's proxy, and has it trust `authorities` besides the system's. OpenSSL and Go both read
/// them from a file that the environment names, which is written to `folder`.
pub fn configure_child(command: &mut Command, folder: &Path, authorities: &str) -> io::Result<()> {
    command.envs(INHERITED.iter().filter_map(|name| Some((name, env::var_os(name)?))));
    if authorities.trim().is_empty() {
        return Ok(());
    }
    let system = openssl_probe::probe().cert_file.and_then(|file| fs::read(file).ok()).unwrap_or_default();
    set_ca_file(command, folder, &[&system, &b"\n"[..], authorities.as_bytes()].concat())
}

/// Like [`configure_child`], but leaves out the system's file of authorities, which takes OpenSSL ten times as long
/// to read as a poll otherwise takes. Most systems also have them in a folder, where it reads only the one it needs.
/// A file that the agent was given is kept, since no folder has its authorities.
pub fn configure_child_without_ca_file(command: &mut Command, folder: &Path, authorities: &str) -> io::Result<()> {
    if env::var_os("SSL_CERT_FILE").is_some() {
        return configure_child(command, folder, authorities);
    }
    configure_child(command, folder, "")?;
    set_ca_file(command, folder, authorities.as_bytes())
}

fn set_ca_file(command: &mut Command, folder: &Path, pem: &[u8]) -> io::Result<()> {
    let file = folder.join("authorities.pem");
    command.env("SSL_CERT_FILE", &file);
    fs::write(file, pem)
}

#[cfg(test)]
mod tests {
    use axum::{Router, response::Redirect, routing::get};
    use bundle_model::source::Login;
    use tokio::net::TcpListener;

    use super::*;

    const TIME: Duration = Duration::from_secs(20);

    async fn serve(routes: Router) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, routes).into_future());
        url
    }

    #[tokio::test]
    async fn a_login_follows_no_redirect_to_another_server() {
        let login_of = async |headers: HeaderMap| format!("{:?}", headers.get("authorization"));
        let routes = Router::new().route("/hop", get(Redirect::to("/end"))).route("/end", get(login_of));
        let other = serve(routes.clone()).await;
        let own = serve(routes.route("/away", get(Redirect::to(&format!("{other}/hop"))))).await;
        let access = Access { login: Login::new("me".into(), "pw".into()), ..Access::default() };
        let seen = async |path| Http::download(&format!("{own}{path}"), &access, TIME, 99).await.unwrap();
        assert_eq!(seen("/hop").await, r#"Some("Basic bWU6cHc=")"#);
        assert_eq!(seen("/away").await, "None");
    }

    #[tokio::test]
    async fn size_time_and_redirects_are_bounded() {
        let routes = Router::new()
            .route("/long", get("0123456789"))
            .route("/loop", get(Redirect::to("/loop")))
            .route("/stall", get(std::future::pending::<()>))
            .route("/refuse", get(StatusCode::UNAUTHORIZED));
        let (url, access) = (serve(routes).await, Access::default());
        for (path, time, error) in [
            ("/long", TIME, HttpError::Body(9)),
            ("/loop", TIME, HttpError::Redirects),
            ("/stall", Duration::from_millis(50), HttpError::Timeout),
            ("/refuse", TIME, HttpError::Status(401)),
        ] {
            assert_eq!(Http::download(&format!("{url}{path}"), &access, time, 9).await, Err(error));
        }
        let request = HttpRequest::new("GET", &format!("{url}/loop"), TIME);
        assert_eq!(Http::new(&access).unwrap().send(&request, 9).await.unwrap().0, 303);
    }
}
