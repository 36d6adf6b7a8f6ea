//! Access for one person, on loopback: whoever has the link that `ballast ui` prints.

use std::{cell::RefCell, io, net::SocketAddr};

use axum::response::Response;
use bundle_model::digest::sha256_hex;
use http::{StatusCode, request::Parts};
use maud::html;
use serde::Deserialize;

use super::{cookie_value, new_cookie, page_or_overview};
use crate::{runtime::random_token, ui::reply};

pub struct LocalAccess {
    address: SocketAddr,
    token: String,
    token_for_one_use: RefCell<Option<String>>,
}

#[derive(Deserialize)]
struct Offered {
    token: String,
}

impl LocalAccess {
    pub fn new(address: SocketAddr) -> io::Result<Self> {
        Ok(Self { address, token: random_token()?, token_for_one_use: RefCell::default() })
    }

    pub fn link(&self) -> String {
        self.link_with(&self.token)
    }

    /// For a browser's command line, which other users of the machine can read for as long as it runs.
    pub fn link_for_one_use(&self) -> io::Result<String> {
        Ok(self.link_with(self.token_for_one_use.borrow_mut().insert(random_token()?)))
    }

    fn link_with(&self, token: &str) -> String {
        format!("http://{}/?token={token}", self.address)
    }

    /// Exchanges the token in a URL for a cookie, and takes it out of the address bar.
    pub(super) fn take_token(&self, head: &Parts) -> Option<Response> {
        let Offered { token } = serde_urlencoded::from_str(head.uri.query()?).ok()?;
        let is_right = is_same(&token, &self.token)
            || self.token_for_one_use.borrow_mut().take_if(|it| is_same(it, &token)).is_some();
        let page = page_or_overview(head.uri.path_and_query()?.as_str());
        is_right.then(|| reply::redirect(&page, &[new_cookie(self.cookie_name(), self.token.clone())]))
    }

    pub(super) fn admits(&self, head: &Parts) -> bool {
        cookie_value(head, &self.cookie_name()).is_some_and(|token| is_same(&token, &self.token))
    }

    pub(super) fn challenge() -> Response {
        let next =
            html! { "Open the link that " code { "ballast ui" } " printed in your terminal. Each run has a new one." };
        reply::refusal(StatusCode::UNAUTHORIZED, "This page needs its link", &next)
    }

    /// A browser shares cookies among the ports of a host, and someone may look at two clusters at once.
    fn cookie_name(&self) -> String {
        format!("ballast-{}", self.address.port())
    }
}

/// Compares digests, so that the time it takes says nothing of the token.
fn is_same(one: &str, other: &str) -> bool {
    sha256_hex(one) == sha256_hex(other)
}
