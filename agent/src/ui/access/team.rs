//! Access for a team: a login at an OpenID Connect provider, and then a session in memory.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
    time::Duration,
};

use axum::response::Response;
use bundle_model::{
    digest::sha256_hex,
    view::{ClaimRules, Site, User},
};
use cookie::Cookie;
use http::{Method, StatusCode, request::Parts};
use itertools::Itertools;
use maud::html;
use serde::Deserialize;
use tokio::time::Instant;

use super::{
    cookie_value, new_cookie,
    oidc::{Attempt, LoginError, Provider},
    page_or_overview,
};
use crate::{
    runtime::{printable, random_token},
    ui::reply,
};

const SIGN_OUT: &str = "/auth/sign-out";
const SIGNED_OUT: &str = "/auth/signed-out";
const SESSION_COOKIE: &str = "session";
/// How long someone may take at the provider.
const LOGIN_TIME: cookie::time::Duration = cookie::time::Duration::minutes(10);
/// Past either, the oldest session ends.
const MAX_SESSIONS: usize = 10_000;
const MAX_SESSIONS_OF_ONE: usize = 20;

pub struct TeamAccess {
    pub site: Site,
    provider: Provider,
    rules: ClaimRules,
    session_duration: Duration,
    /// By the digest of their cookie.
    sessions: RefCell<BTreeMap<String, Rc<Session>>>,
}

pub struct Session {
    pub user: User,
    end: Cell<Instant>,
}

impl Session {
    pub fn is_current(&self) -> bool {
        Instant::now() < self.end.get()
    }

    fn end(&self) {
        self.end.set(Instant::now());
    }
}

/// What the provider sends the browser back with.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Callback {
    state: String,
    code: String,
    error: String,
}

impl TeamAccess {
    pub const CALLBACK: &str = "/auth/callback";

    pub fn new(site: Site, provider: Provider, rules: ClaimRules, session_duration: Duration) -> Self {
        Self { site, provider, rules, session_duration, sessions: RefCell::default() }
    }

    pub(super) fn session(&self, head: &Parts) -> Option<Rc<Session>> {
        let id = cookie_value(head, &self.cookie_name(SESSION_COOKIE))?;
        self.sessions.borrow().get(&sha256_hex(id)).filter(|session| session.is_current()).cloned()
    }

    /// Sends the browser to the provider. All that is known of the attempt is in a cookie, so strangers cannot fill this
    /// server's memory with attempts.
    pub(super) fn challenge(&self, head: &Parts) -> Response {
        let is_navigation = head.headers.get("sec-fetch-mode").is_none_or(|mode| mode == "navigate");
        let Some(secret) = random_token().ok().filter(|_| head.method == Method::GET && is_navigation) else {
            return reply::refusal(
                StatusCode::UNAUTHORIZED,
                "Your login has ended",
                &html! { "Nothing was done. Load the page again to sign in." },
            );
        };
        let (attempt, page) =
            (Attempt::of(&secret), page_or_overview(head.uri.path_and_query().map_or("/", |it| it.as_str())));
        let mut cookie = self.cookie(&attempt_cookie(&attempt.state), format!("{secret}{page}"));
        cookie.set_max_age(LOGIN_TIME);
        reply::redirect(self.provider.login_url(&attempt).as_str(), &[cookie])
    }

    pub(super) async fn answer(&self, head: &Parts) -> Option<Response> {
        let again = html! { a.button.primary href="/" { "Sign in" } };
        Some(match (&head.method, head.uri.path()) {
            (&Method::GET, Self::CALLBACK) => self.finish_login(head).await.unwrap_or_else(|error| {
                let cause = printable(&error);
                reply::refusal(
                    StatusCode::FORBIDDEN,
                    "You are not signed in",
                    &html! { p { "The login failed: " (cause) "." } (again) },
                )
            }),
            (&Method::POST, SIGN_OUT) => {
                self.session(head).inspect(|session| session.end());
                reply::redirect(SIGNED_OUT, &[self.removal(SESSION_COOKIE)])
            }
            (&Method::GET, SIGNED_OUT) => reply::refusal(StatusCode::OK, "You are signed out", &again),
            _ => return None,
        })
    }

    async fn finish_login(&self, head: &Parts) -> Result<Response, LoginError> {
        let Callback { state, code, error } =
            serde_urlencoded::from_str(head.uri.query().unwrap_or_default()).unwrap_or_default();
        let kept = cookie_value(head, &self.cookie_name(&attempt_cookie(&state))).unwrap_or_default();
        let (secret, page) = kept.split_at(kept.find('/').ok_or(LoginError::Unexpected)?);
        let attempt = Some(Attempt::of(secret)).filter(|it| it.state == state).ok_or(LoginError::Unexpected)?;
        if !error.is_empty() {
            return Err(LoginError::Refused(error));
        }
        let user = User::of(&self.provider.claims(&code, &attempt).await?, &self.rules)?;
        let cookies = [self.cookie(SESSION_COOKIE, self.open_session(user)?), self.removal(&attempt_cookie(&state))];
        Ok(reply::redirect(&page_or_overview(page), &cookies))
    }

    /// Returns the value of its cookie.
    fn open_session(&self, user: User) -> std::io::Result<String> {
        let (id, mut sessions) = (random_token()?, self.sessions.borrow_mut());
        let own = sessions.values().filter(|it| it.user.name == user.name).collect_vec();
        for (rivals, limit) in [(own, MAX_SESSIONS_OF_ONE), (sessions.values().collect(), MAX_SESSIONS)] {
            let is_full = rivals.len() >= limit;
            rivals.into_iter().min_by_key(|it| it.end.get()).filter(|_| is_full).inspect(|oldest| oldest.end());
        }
        sessions.retain(|_, session| session.is_current());
        sessions
            .insert(sha256_hex(&id), Session { user, end: Cell::new(Instant::now() + self.session_duration) }.into());
        Ok(id)
    }

    /// With that prefix, a browser lets no other host of the domain set the cookie.
    fn cookie_name(&self, name: &str) -> String {
        format!("{}ballast-{name}", if self.site.is_encrypted() { "__Host-" } else { "" })
    }

    fn cookie(&self, name: &str, value: String) -> Cookie<'static> {
        let mut cookie = new_cookie(self.cookie_name(name), value);
        cookie.set_secure(self.site.is_encrypted());
        cookie
    }

    fn removal(&self, name: &str) -> Cookie<'static> {
        let mut cookie = self.cookie(name, String::new());
        cookie.make_removal();
        cookie
    }
}

/// Each attempt has its own, since several tabs may sign in at once.
fn attempt_cookie(state: &str) -> String {
    format!("login-{state:.8}")
}
