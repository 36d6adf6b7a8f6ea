//! Who is asking. What they may do is then up to Kubernetes alone.

mod local;
mod oidc;
mod team;

use std::rc::Rc;

use axum::response::Response;
use bundle_model::view::{Address, Site, User};
use cookie::{Cookie, SameSite};
use http::{header::COOKIE, request::Parts};

use self::team::Session;
pub use self::{
    local::LocalAccess,
    oidc::{OidcSettings, Provider},
    team::TeamAccess,
};

pub enum Access {
    Local(LocalAccess),
    Team(Box<TeamAccess>),
}

pub enum Login {
    /// Of the holder of the link.
    Link,
    Session(Rc<Session>),
}

impl Login {
    pub fn user(&self) -> Option<&User> {
        if let Self::Session(session) = self { Some(&session.user) } else { None }
    }

    pub fn is_current(&self) -> bool {
        if let Self::Session(session) = self { session.is_current() } else { true }
    }
}

impl Access {
    /// The site that a request's Host names, if that is this server.
    pub(super) fn site(&self, host: &str) -> Option<Site> {
        match self {
            // Only a name for loopback parses with http. The port is free, since a tunnel may change it.
            Self::Local(_) => format!("http://{host}").parse().ok(),
            Self::Team(team) => team.site.has_host(host).then(|| team.site.clone()),
        }
    }

    /// Answers a request that is a step of signing in or out.
    pub(super) async fn answer(&self, head: &Parts) -> Option<Response> {
        match self {
            Self::Local(local) => local.take_token(head),
            Self::Team(team) => team.answer(head).await,
        }
    }

    pub(super) fn login(&self, head: &Parts) -> Option<Login> {
        match self {
            Self::Local(local) => local.admits(head).then_some(Login::Link),
            Self::Team(team) => team.session(head).map(Login::Session),
        }
    }

    /// The answer to someone who has no login.
    pub(super) fn challenge(&self, head: &Parts) -> Response {
        match self {
            Self::Local(_) => LocalAccess::challenge(),
            Self::Team(team) => team.challenge(head),
        }
    }
}

fn cookie_value(head: &Parts, name: &str) -> Option<String> {
    let headers = head.headers.get_all(COOKIE).iter().map(|header| String::from_utf8_lossy(header.as_bytes()));
    headers.flat_map(Cookie::split_parse).flatten().find(|it| it.name() == name).map(|it| it.value().into())
}

/// Lax, so that a link in a chat message opens its page. The check of the Origin keeps out other sites' forms.
fn new_cookie(name: String, value: String) -> Cookie<'static> {
    Cookie::build((name, value)).path("/").http_only(true).same_site(SameSite::Lax).build()
}

/// The page to go to after signing in. It is parsed and written anew, so it cannot lead to another site.
fn page_or_overview(target: &str) -> String {
    Address::parse(target).map_or_else(|| "/".into(), |address| address.to_string())
}
