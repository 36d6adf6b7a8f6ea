//! Responses, and the headers that every one of them has.

use axum::response::{Html, IntoResponse, Redirect, Response};
use cookie::Cookie;
use http::{
    HeaderValue, StatusCode,
    header::{self, SET_COOKIE},
};
use maud::Markup;

use super::pages;

/// Nothing inline, and nothing from another host.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub fn html(status: StatusCode, document: Markup) -> Response {
    (status, Html(document.into_string())).into_response()
}

/// A page that only says what is wrong, and what to do next.
pub fn refusal(status: StatusCode, heading: &str, next: &Markup) -> Response {
    html(status, pages::document(None, &pages::message(heading, next)))
}

pub fn redirect(to: &str, cookies: &[Cookie<'_>]) -> Response {
    let mut response = Redirect::to(to).into_response();
    response.headers_mut().extend(cookies.iter().filter_map(|it| Some((SET_COOKIE, it.to_string().parse().ok()?))));
    response
}

pub fn secured(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    // With no-referrer, a browser would send its own forms with the Origin null.
    let fixed = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
    ];
    headers.extend(fixed.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
