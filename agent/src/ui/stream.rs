//! Keeps an open page up to date, by server-sent events.
//!
//! | Event | Meaning |
//! |---|---|
//! | `page` | The page differs from the last that was sent |
//! | `same` | It does not. A page that hears nothing for some seconds has lost its connection |
//! | `slow` | The cluster has yet to answer, so the page may be out of date |
//! | `signed-out`, `busy` | The stream ends, since the login has, or since there are too many |

use std::{convert::Infallible, pin::pin, rc::Rc, time::Duration};

use axum::response::{IntoResponse, Response, Sse, sse::Event};
use bundle_model::view::Address;
use futures::stream;
use serde::Serialize;
use tokio::{
    sync::mpsc::{self, Sender},
    task::spawn_local,
    time::{sleep, timeout},
};

use super::{App, access::Login, pages};

/// The least time between two drawings.
const SPACING: Duration = Duration::from_millis(150);
/// The most. It is for what time alone changes, such as a Lease that lapses, and asks the cluster nothing.
const TICK: Duration = Duration::from_secs(2);
const SLOW: Duration = Duration::from_secs(4);
/// How long a browser may take to accept an event.
const SEND_DEADLINE: Duration = Duration::from_secs(30);

#[derive(Default, PartialEq, Serialize)]
struct Update {
    title: String,
    html: String,
}

pub(super) fn follow(app: &Rc<App>, login: Login, address: Address) -> Response {
    let permits = app.viewer(login.user()).open_stream().zip(app.streams.clone().try_acquire_owned().ok());
    let Some(permits) = permits else { return only("busy") };
    let ((sender, mut receiver), app) = (mpsc::channel(1), app.clone());
    spawn_local(async move {
        tokio::select! {
            _ = send_updates(&app, &login, &address, &sender) => {}
            () = sender.closed() => {}
        }
        drop(permits);
    });
    let events = stream::poll_fn(move |context| receiver.poll_recv(context));
    // nginx would otherwise hold events back until it has a buffer full.
    ([("x-accel-buffering", "no")], Sse::new(events)).into_response()
}

/// An `EventSource` does not tell its script the status of a response, so a refusal is an event too.
pub fn refuse() -> Response {
    only("signed-out")
}

fn only(name: &str) -> Response {
    Sse::new(stream::iter([Ok::<_, Infallible>(signal(name))])).into_response()
}

/// A browser drops an event that has no data.
fn signal(name: &str) -> Event {
    Event::default().event(name).data(name)
}

async fn send_updates(
    app: &App,
    login: &Login,
    address: &Address,
    sender: &Sender<Result<Event, Infallible>>,
) -> Option<()> {
    let send = async |event| sender.send_timeout(Ok(event), SEND_DEADLINE).await.ok();
    let mut last = Update::default();
    while login.is_current() {
        let viewer = app.viewer(login.user());
        let (mut changes, mut drawing) = (viewer.changes(), pin!(pages::draw(&viewer, address)));
        let view = loop {
            match timeout(SLOW, &mut drawing).await {
                Ok(view) => break view,
                Err(_) => send(signal("slow")).await?,
            }
        };
        let update = Update { title: view.full_title(), html: view.body.into_string() };
        let event = if update == last {
            signal("same")
        } else {
            Event::default().event("page").data(serde_json::to_string(&update).ok()?)
        };
        send(event).await?;
        last = update;
        sleep(SPACING).await;
        let _ = timeout(TICK, changes.changed()).await;
    }
    send(signal("signed-out")).await
}
