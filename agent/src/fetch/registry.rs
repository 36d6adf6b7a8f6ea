//! Reads one repository of an OCI registry. Whatever is asked for by digest is checked against it.

use std::{io, time::Duration};

use axum::body::Bytes;
use bundle_model::{
    archive::ArchiveError,
    digest::sha256_hex,
    http::{HttpError, HttpRequest},
    oci::{Descriptor, LayerError, MANIFEST_TYPES, Manifest, Repository, Version},
    signature::VerifyError,
    source::Access,
};
use http::{
    StatusCode,
    header::{ACCEPT, AUTHORIZATION, LINK, WWW_AUTHENTICATE},
};
use http_auth::{ChallengeParser, ChallengeRef};
use serde::{Deserialize, de::DeserializeOwned};
use url::Url;

use crate::runtime::http::{Http, Reply};

/// Of a manifest, a token or one page of a list.
const MAX_DOCUMENT: usize = 4 << 20;
const MAX_PAGES: usize = 100;

#[derive(Debug, thiserror::Error)]
pub enum RegistryError {
    #[error(transparent)]
    Http(#[from] HttpError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Unverified(#[from] VerifyError),
    #[error("the URL must be oci://HOST/NAME, with the name in lower case and no login")]
    BadUrl,
    #[error("the registry refused the credentials, or they may not read this repository")]
    Refused,
    #[error("it does not exist, or needs a username and password")]
    NeedsLogin,
    #[error("the registry does not speak TLS; if that is meant, set basicHTTP to true in its Secret")]
    NoTls,
    #[error("the registry sends its clients to a token service without TLS")]
    PlainTokenService,
    #[error("the registry's reply is not that of an OCI registry")]
    Malformed,
    #[error("the registry's list has more than {MAX_PAGES} pages")]
    TooManyPages,
    #[error("it does not exist, or has no {0}")]
    NoSuchVersion(Version),
    #[error("it does not exist, or has no tag in the range {0:?}")]
    NoneInRange(String),
    #[error("what the registry sent does not match the digest {0}")]
    Tampered(Version),
    #[error(transparent)]
    Layer(#[from] LayerError),
    #[error("its layer cannot be unpacked: {0}")]
    Archive(#[from] ArchiveError),
}

pub struct Registry<'a> {
    http: Http,
    repository: Repository,
    access: &'a Access,
    /// For each request.
    timeout: Duration,
    /// The answer to the registry's last challenge.
    authorization: Option<String>,
}

impl<'a> Registry<'a> {
    pub fn new(repository: Repository, access: &'a Access, timeout: Duration) -> Result<Self, RegistryError> {
        Ok(Self { http: Http::new(access)?, repository, access, timeout, authorization: None })
    }

    pub async fn highest(&mut self, range: &str) -> Result<Version, RegistryError> {
        #[derive(Deserialize)]
        struct Page {
            tags: Option<Vec<String>>,
        }
        let pages: Vec<Page> = self.pages("tags/list?n=1000").await?;
        let tags: Vec<String> = pages.into_iter().filter_map(|page| page.tags).flatten().collect();
        Version::highest(&tags, range).ok_or_else(|| RegistryError::NoneInRange(range.into()))
    }

    /// The digest that the registry claims for a version. Hosted registries do not count this as a pull.
    pub async fn claimed_digest(&mut self, version: &Version) -> Result<Option<String>, RegistryError> {
        let reply = self.ask("HEAD", &self.url(&format!("manifests/{version}"))?, 0).await?;
        let digest = |reply: Reply| {
            Some(reply.headers.get("docker-content-digest")?.to_str().ok()?.strip_prefix("sha256:")?.into())
        };
        Ok(reply.and_then(digest))
    }

    /// Also returns the hex digits of its digest.
    pub async fn manifest(&mut self, version: &Version) -> Result<(Manifest, String), RegistryError> {
        let bytes = self.read("manifests", version, MAX_DOCUMENT).await?;
        Ok((parse(&bytes)?, sha256_hex(&bytes)))
    }

    /// Like [`Self::manifest`], for one that need not exist.
    pub async fn find(&mut self, version: &Version) -> Result<Option<Manifest>, RegistryError> {
        match self.manifest(version).await {
            Err(RegistryError::NoSuchVersion(_)) => Ok(None),
            found => Ok(Some(found?.0)),
        }
    }

    /// The indexes of the manifests that refer to one. There is none if the registry lacks that API.
    pub async fn referrers(&mut self, digest: &str) -> Result<Vec<Manifest>, RegistryError> {
        match self.pages(&format!("referrers/sha256:{digest}")).await {
            Err(RegistryError::Http(HttpError::Status(400 | 405 | 406 | 501)) | RegistryError::Malformed) => {
                Ok(Vec::new())
            }
            pages => pages,
        }
    }

    pub async fn layer(&mut self, layer: &Descriptor, limit: usize) -> Result<Bytes, RegistryError> {
        self.read("blobs", &layer.version().ok_or(RegistryError::Malformed)?, limit).await
    }

    async fn read(&mut self, kind: &str, version: &Version, limit: usize) -> Result<Bytes, RegistryError> {
        let reply = self.ask("GET", &self.url(&format!("{kind}/{version}"))?, limit).await?;
        let bytes = reply.ok_or_else(|| RegistryError::NoSuchVersion(version.clone()))?.body;
        match version {
            Version::Digest(digest) if *digest != sha256_hex(&bytes) => Err(RegistryError::Tampered(version.clone())),
            _ => Ok(bytes),
        }
    }

    /// Empty if there is no such list.
    async fn pages<T: DeserializeOwned>(&mut self, path: &str) -> Result<Vec<T>, RegistryError> {
        let (mut pages, mut url) = (Vec::new(), self.url(path)?);
        while let Some(reply) = self.ask("GET", &url, MAX_DOCUMENT).await? {
            pages.push(parse(&reply.body)?);
            let links = reply.headers.get_all(LINK).iter().filter_map(|value| value.to_str().ok());
            let mut next = links.flat_map(|value| value.split('<')).filter_map(|link| link.split_once('>'));
            let Some((next, _)) = next.find(|(_, relation)| relation.contains("next")) else { return Ok(pages) };
            // The authorization goes with it.
            url = url.join(next).ok().filter(|next| next.origin() == url.origin()).ok_or(RegistryError::Malformed)?;
            if pages.len() == MAX_PAGES {
                return Err(RegistryError::TooManyPages);
            }
        }
        // A part of the tags could pass for a range whose highest is an older one.
        if pages.is_empty() { Ok(pages) } else { Err(RegistryError::Malformed) }
    }

    fn url(&self, path: &str) -> Result<Url, HttpError> {
        Url::parse(&(self.repository.api_url(self.access.plain_http) + path)).map_err(|_| HttpError::Malformed)
    }

    /// `None` if there is nothing at that URL.
    async fn ask(&mut self, method: &str, url: &Url, limit: usize) -> Result<Option<Reply>, RegistryError> {
        let request =
            HttpRequest::new(method, url.as_str(), self.timeout).with_header(ACCEPT.as_str(), MANIFEST_TYPES.into());
        let mut reply = self.send(request.clone(), self.authorization.clone(), limit).await?;
        // Only the registry itself may say where its credentials go.
        if reply.status == StatusCode::UNAUTHORIZED && !reply.is_from_elsewhere {
            self.authorization = self.answer_challenge(&reply).await?;
            reply = self.send(request, self.authorization.clone(), limit).await?;
        }
        if reply.status == StatusCode::NOT_FOUND { Ok(None) } else { self.succeeded(reply).map(Some) }
    }

    async fn send(
        &self,
        request: HttpRequest,
        authorization: Option<String>,
        limit: usize,
    ) -> Result<Reply, RegistryError> {
        let request =
            authorization.into_iter().fold(request, |it, value| it.with_header(AUTHORIZATION.as_str(), value));
        self.http.follow(request, limit).await.map_err(|error| match error {
            // How rustls says that the reply is not TLS at all.
            HttpError::Transport(cause) if cause.contains("InvalidContentType") => RegistryError::NoTls,
            error => error.into(),
        })
    }

    fn succeeded(&self, reply: Reply) -> Result<Reply, RegistryError> {
        match reply.status.as_u16() {
            200..300 => Ok(reply),
            401 | 403 if self.access.login.is_some() => Err(RegistryError::Refused),
            401 | 403 => Err(RegistryError::NeedsLogin),
            status => Err(HttpError::Status(status).into()),
        }
    }

    /// A token from the service that the registry names, or else the login itself.
    async fn answer_challenge(&self, refusal: &Reply) -> Result<Option<String>, RegistryError> {
        #[derive(Deserialize)]
        struct Grant {
            token: Option<String>,
            access_token: Option<String>,
        }
        let login = self.access.login.as_ref().map(|login| format!("Basic {}", login.basic()));
        let headers = refusal.headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
        let bearer =
            headers.flat_map(ChallengeParser::new).flatten().find(|it| it.scheme.eq_ignore_ascii_case("bearer"));
        let Some(challenge) = bearer else { return Ok(login) };
        let mut url: Url =
            parameter(&challenge, "realm").and_then(|it| it.parse().ok()).ok_or(RegistryError::Malformed)?;
        if url.scheme() != "https" && !self.access.plain_http {
            return Err(RegistryError::PlainTokenService);
        }
        let service = parameter(&challenge, "service").map(|service| ("service", service));
        url.query_pairs_mut().extend_pairs(service).append_pair("scope", &self.repository.scope());
        let reply = self.send(HttpRequest::new("GET", url.as_str(), self.timeout), login, MAX_DOCUMENT).await?;
        let Grant { token, access_token } = parse(&self.succeeded(reply)?.body)?;
        Ok(Some(format!("Bearer {}", token.or(access_token).ok_or(RegistryError::Malformed)?)))
    }
}

fn parameter(challenge: &ChallengeRef<'_>, name: &str) -> Option<String> {
    challenge.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.to_unescaped())
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, RegistryError> {
    serde_json::from_slice(json).map_err(|_| RegistryError::Malformed)
}

#[cfg(test)]
mod tests {
    use axum::{Router, extract::RawQuery, response::IntoResponse, routing::get};
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_registry_without_tls_is_named_and_a_list_that_breaks_off_is_no_list() {
        let first_page_only = async |RawQuery(query): RawQuery| match query.as_deref() {
            Some("n=1000") => ([(LINK, r#"<list?last=1.0.0>; rel="next""#)], r#"{"tags": ["1.0.0"]}"#).into_response(),
            _ => StatusCode::NOT_FOUND.into_response(),
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (repository, _) = Repository::parse(&format!("oci://{}/app", listener.local_addr().unwrap())).unwrap();
        tokio::spawn(
            axum::serve(listener, Router::new().route("/v2/app/tags/list", get(first_page_only))).into_future(),
        );
        for (plain_http, expected) in [(false, RegistryError::NoTls), (true, RegistryError::Malformed)] {
            let access = Access { plain_http, ..Access::default() };
            let mut registry = Registry::new(repository.clone(), &access, Duration::from_mins(1)).unwrap();
            assert_eq!(registry.highest("1.x").await.unwrap_err().to_string(), expected.to_string());
        }
    }
}
