//! The requests of analysis. They go only to listed hosts, and a redirect is not followed.

use std::sync::OnceLock;

use axum::body::Bytes;
use bundle_model::{
    analysis::{HostPattern, ProbeError, Query, Reading, SecretEntries},
    api::OAuth2,
    http::{HttpError, HttpRequest},
    source::Access,
};
use reqwest::Url;

use crate::runtime::{http::Http, time};

const MAX_REPLY: usize = 1 << 20;

pub struct GuardedHttp {
    hosts: Vec<HostPattern>,
    /// One that verifies certificates, and one that does not. Each is made on first use, since that costs memory.
    clients: [OnceLock<Result<Http, HttpError>>; 2],
}

impl GuardedHttp {
    pub fn new(hosts: Vec<HostPattern>) -> Self {
        Self { hosts, clients: Default::default() }
    }

    /// Why a URL may not be called. It is parsed as the client parses it, so one that has no host and port here
    /// cannot be called at all.
    pub fn forbids(&self, url: &str) -> Option<ProbeError> {
        let url = Url::parse(url).ok()?;
        let (host, port) = (url.host_str()?, url.port_or_known_default()?);
        let is_listed = self.hosts.iter().any(|pattern| pattern.allows(host, port));
        (!is_listed).then(|| ProbeError::Forbidden(format!("{host}:{port}")))
    }

    /// Takes one reading, with a new token if the provider needs one.
    pub async fn ask(&self, query: &dyn Query, secret: &SecretEntries) -> Result<Reading, ProbeError> {
        let (mut request, skips_verification) = (query.request(secret, time())?, query.skips_verification());
        if let Some(client) = query.oauth2() {
            let (status, grant) = self.send(&client.token_request(request.timeout), skips_verification).await?;
            request = OAuth2::authorize(request, status, &grant)?;
        }
        let (status, body) = self.send(&request, skips_verification).await?;
        query.read(status, &body)
    }

    async fn send(&self, request: &HttpRequest, skips_verification: bool) -> Result<(u16, Bytes), ProbeError> {
        self.forbids(&request.url).map_or(Ok(()), Err)?;
        let client = self.clients[usize::from(skips_verification)]
            .get_or_init(|| Http::new(&Access { skips_verification, ..Access::default() }));
        Ok(client.as_ref().map_err(Clone::clone)?.send(request, MAX_REPLY).await?)
    }
}

#[cfg(test)]
mod tests {
    use std::{net::TcpListener, time::Duration};

    use super::*;

    #[tokio::test]
    async fn no_spelling_of_an_unlisted_host_is_called() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let (port, http) =
            (listener.local_addr().unwrap().port(), GuardedHttp::new(vec!["localhost:1".parse().unwrap()]));
        for url in [
            format!("http://127.0.0.1:{port}"),
            format!("http://localhost:{port}"),
            format!("http://localhost:1@127.0.0.1:{port}"),
            format!("http://127.0.0.1:{port}\\@localhost:1"),
            format!("http:0x7f.1:{port}"),
            format!("other://127.0.0.1:{port}"),
        ] {
            let refusal = http.send(&HttpRequest::new("GET", &url, Duration::from_secs(1)), false).await;
            assert!(matches!(refusal, Err(ProbeError::Forbidden(_))), "{url}");
        }
        assert!(listener.accept().is_err());
    }
}
