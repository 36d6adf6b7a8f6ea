//! An HTTP request as data, and why one gave no usable reply.

use std::time::Duration;

use serde_json::Value;

use crate::api::Header;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HttpRequest {
    pub method: String,
    pub url: String,
    pub headers: Vec<Header>,
    pub body: String,
    /// For the whole exchange, up to the last byte of the reply.
    pub timeout: Duration,
}

impl HttpRequest {
    /// A request with no headers and no body.
    pub fn new(method: &str, url: &str, timeout: Duration) -> Self {
        Self { method: method.into(), url: url.into(), timeout, ..Self::default() }
    }

    pub fn with_header(mut self, key: &str, value: String) -> Self {
        self.headers.push(Header { key: key.into(), value });
        self
    }

    pub fn with_json(self, body: &Value) -> Self {
        Self { body: body.to_string(), ..self }.with_header("Content-Type", "application/json".into())
    }
}

/// Only `Transport` can hold text from the request or the server.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HttpError {
    #[error("the URL, method or a header is not valid")]
    Malformed,
    #[error("cannot load the trusted certificates: {0}")]
    Certificates(String),
    #[error("the request failed: {0}")]
    Transport(String),
    #[error("the reply was cut short, or is larger than {} MiB", .0 >> 20)]
    Body(usize),
    #[error("the server did not answer in time")]
    Timeout,
    #[error("the server answered {0}")]
    Status(u16),
    #[error("the server redirects too often")]
    Redirects,
}
