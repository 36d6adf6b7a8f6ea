//! Checks where a request comes from and who makes it, and then answers it.

use std::{rc::Rc, time::Duration};

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use bundle_model::view::Address;
use http::{
    Method, Request, StatusCode,
    header::{ACCEPT, CONTENT_TYPE, HOST, HeaderName, ORIGIN},
    request::Parts,
};
use maud::html;
use tokio::{task::spawn_local, time::timeout};

use super::{
    App,
    access::Login,
    action::{self, Action},
    pages, reply, stream,
};

const ASSETS: [(&str, &str, &str); 3] = [
    ("/assets/style.css", "text/css; charset=utf-8", include_str!("assets/style.css")),
    ("/assets/app.js", "text/javascript; charset=utf-8", include_str!("assets/app.js")),
    ("/assets/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];
/// A page that takes longer is sent as loading, and its stream fills it in.
const FIRST_PAINT: Duration = Duration::from_millis(700);
const MAX_FORM_BYTES: usize = 8 << 10;
const FORM_DEADLINE: Duration = Duration::from_secs(10);

pub(super) async fn answer(app: &Rc<App>, request: Request<Body>) -> Response {
    let (head, body) = request.into_parts();
    reply::secured(route(app, &head, body).await)
}

async fn route(app: &Rc<App>, head: &Parts, body: Body) -> Response {
    let (path, is_post) = (head.uri.path(), head.method == Method::POST);
    // A kubelet's probe names the pod's address as its host.
    if path == "/healthz" {
        return "ok\n".into_response();
    }
    if let Err(cause) = check_source(app, head) {
        return (StatusCode::FORBIDDEN, cause).into_response();
    }
    if let Some((_, media_type, content)) = ASSETS.iter().find(|(name, ..)| *name == path) {
        return ([(CONTENT_TYPE, *media_type)], *content).into_response();
    }
    if let Some(response) = app.access.answer(head).await {
        return response;
    }
    let is_stream = header(head, &ACCEPT) == Some("text/event-stream");
    let Some(login) = app.access.login(head) else {
        return if is_stream { stream::refuse() } else { app.access.challenge(head) };
    };
    let target = head.uri.path_and_query().map_or(path, |it| it.as_str());
    match (Action::parse(target), Address::parse(target)) {
        (Some(action), _) if is_post => perform(app, &login, action, body).await,
        (Some(action), _) if head.method == Method::GET => action::ask(app, &login, &action).await,
        (_, Some(address)) if head.method == Method::GET && is_stream => stream::follow(app, login, address),
        (_, Some(address)) if head.method == Method::GET => show(app, &login, address).await,
        (None, None) => reply::refusal(
            StatusCode::NOT_FOUND,
            "There is no such page",
            &html! { p { "Its path is unknown, or a filter in its address has a value that it cannot have." } a.button href="/" { "Go to the overview" } },
        ),
        _ => StatusCode::METHOD_NOT_ALLOWED.into_response(),
    }
}

/// The Host keeps out a name that has been pointed at this address, and the Origin another site's forms and scripts.
fn check_source(app: &App, head: &Parts) -> Result<(), &'static str> {
    let site = header(head, &HOST)
        .and_then(|host| app.access.site(host))
        .ok_or("This server does not go by that host name.\n")?;
    let is_own = match head.headers.get(ORIGIN) {
        Some(origin) => *origin == *site.to_string(),
        None => head.method != Method::POST,
    };
    is_own.then_some(()).ok_or("This request does not come from a page of this server.\n")
}

fn header<'a>(head: &'a Parts, name: &HeaderName) -> Option<&'a str> {
    head.headers.get(name)?.to_str().ok()
}

async fn show(app: &App, login: &Login, address: Address) -> Response {
    let viewer = app.viewer(login.user());
    let (visitor, page) = (viewer.clone(), address.clone());
    // A task of its own, so that what it has started is there for the stream.
    let drawing = spawn_local(async move {
        visitor.visit().await;
        pages::draw(&visitor, &page).await
    });
    let view = timeout(FIRST_PAINT, drawing).await.ok().and_then(Result::ok).unwrap_or_else(pages::loading);
    reply::html(view.status, pages::document(Some(&pages::Frame::new(app, &viewer, Some(&address.page))), &view))
}

async fn perform(app: &App, login: &Login, action: Action, body: Body) -> Response {
    let form = timeout(FORM_DEADLINE, axum::body::to_bytes(body, MAX_FORM_BYTES)).await.ok().and_then(Result::ok);
    match form.and_then(|form| serde_urlencoded::from_bytes(&form).ok()) {
        Some(answers) => action::perform(app, login, action, answers).await,
        None => reply::refusal(
            StatusCode::BAD_REQUEST,
            "Nothing was done",
            &html! { "The form could not be read. Give a shorter reason." },
        ),
    }
}
