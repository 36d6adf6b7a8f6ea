//! The notification controller: the transitions of sources, to the receivers of Notifiers.
//!
//! It sends one notification in each reconcile, and then writes how far it has got. An agent that is killed in between
//! leaves that one to be sent again, under the same id.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use bundle_model::{
    analysis::HostPattern,
    api::{Notifier, NotifierStatus, Source},
    http::HttpError,
    notify::{Answer, Next, Notification, Outbox, Receiver, ReceiverError, Sink, Verdict},
    source::Entries,
    view::Site,
};
use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    runtime::{
        cache::Change,
        client::{ApiError, Key},
        http::{Http, Reply},
        metrics::{ErrorSource, METRICS},
        named::{Followed, Named},
        printable,
        queue::{LONGEST_SLEEP, Queue, RequeueAfter},
        refs,
        store::Store,
        time,
    },
    storage::hub::Hub,
};

/// Each Notifier takes at most one, so this many receivers may hang before another waits.
const WORKERS: usize = 64;
const MAX_REPLY: usize = 1 << 20;
const STATUS_ATTEMPTS: usize = 5;

pub struct NotifyController {
    hub: Arc<Hub>,
    notifiers: Arc<Store<Notifier>>,
    hosts: Vec<HostPattern>,
    site: Option<Site>,
    secrets: Named<Entries, Key>,
    queue: Arc<Queue<Key>>,
    connections: Mutex<BTreeMap<Key, Connection>>,
}

/// What is kept of a Notifier between its reconciles. Losing it costs one lookup.
#[derive(Default)]
struct Connection {
    secret: Option<Arc<Followed<Entries, Key>>>,
    client: Option<(Receiver, Http)>,
    /// The UIDs of the sources whose last attempt is in the status, and cannot have arrived unseen.
    certain: BTreeSet<String>,
    not_before: Option<Instant>,
}

impl NotifyController {
    pub fn new(hub: Arc<Hub>, hosts: Vec<HostPattern>, site: Option<Site>) -> Arc<Self> {
        let queue = Queue::new();
        let waker = queue.clone();
        let secrets = Named::entries(hub.kube.endpoint::<Secret>(), move |notifier: &Key| waker.add(notifier.clone()));
        Arc::new(Self {
            notifiers: Store::watch(&hub.kube),
            hub,
            hosts,
            site,
            secrets,
            queue,
            connections: Mutex::default(),
        })
    }

    pub async fn run(self: Arc<Self>) {
        self.notifiers.listed_eventually().await;
        let (queue, for_repos, for_helm_ops) = (self.queue.clone(), self.clone(), self.clone());
        self.notifiers.on_change(move |change| queue.add(change.key.clone()));
        self.hub.repos.on_change(move |change| for_repos.source_changed(change));
        self.hub.helm_ops.on_change(move |change| for_helm_ops.source_changed(change));
        self.notifiers.entries().into_iter().for_each(|(key, _)| self.queue.add(key));
        self.queue.run("notify", WORKERS, |key| self.clone().work(key)).await;
    }

    fn source_changed<S: Source>(&self, change: &Change<'_, S>) {
        if change.alters(|it| (&it.metadata().labels, it.status().and_then(|status| status.transitions.last()))) {
            self.notifiers.in_namespace(&change.key.namespace).iter().for_each(|it| self.queue.add(Key::of(&**it)));
        }
    }

    async fn work(self: Arc<Self>, key: Key) -> Result<RequeueAfter, ApiError> {
        let mut connection = self.connections.lock().remove(&key).unwrap_or_default();
        let Some(notifier) = self.notifiers.get(&key) else { return Ok(None) };
        let result = self.reconcile(&notifier, &mut connection).await;
        let cursors = notifier.status.iter().flat_map(|status| &status.sources);
        connection.certain.retain(|uid| result.is_ok() && cursors.clone().any(|cursor| cursor.uid == *uid));
        self.connections.lock().insert(key, connection);
        result
    }

    async fn reconcile(&self, notifier: &Notifier, connection: &mut Connection) -> Result<RequeueAfter, ApiError> {
        if let Some(end) = connection.not_before.filter(|end| Instant::now() < *end) {
            return Ok(Some(end - Instant::now()));
        }
        let key = Key::of(notifier);
        let sources = self.hub.sources_in(&key.namespace);
        let mut outbox = Outbox::new(notifier, &refs(&sources), self.site.as_ref(), time());
        let fault = self.connect(notifier, connection, &mut outbox).await.err();
        if let (Next::Send(notification), Some((receiver, http))) = (outbox.next(), &connection.client) {
            let uid = notification.source.metadata().uid.clone().unwrap_or_default();
            let verdict = deliver(outbox.sink, receiver, http, notification, connection.certain.remove(&uid)).await;
            connection.certain.extend(matches!(verdict, Verdict::Delivered | Verdict::Rejected(_)).then_some(uid));
            connection.not_before = Some(Instant::now() + outbox.sink.spacing());
            if verdict != Verdict::Delivered {
                METRICS.count_error(ErrorSource::Notify);
            }
            outbox.record(notification, verdict, time());
        }
        self.write_status(notifier, &outbox.status(fault.as_deref())).await?;
        Ok(match outbox.next() {
            _ if fault.is_some() => Some(LONGEST_SLEEP),
            Next::Send(_) => Some(outbox.sink.spacing()),
            Next::WaitUntil(due) => Some(time().until(due).min(LONGEST_SLEEP)),
            Next::Idle => None,
        })
    }

    /// Leaves a client in the connection only if it succeeds.
    async fn connect(
        &self,
        notifier: &Notifier,
        connection: &mut Connection,
        outbox: &mut Outbox<'_>,
    ) -> Result<(), String> {
        let (key, name, earlier) = (Key::of(notifier), &notifier.spec.secret_name, connection.client.take());
        if name.is_empty() {
            return Err(ReceiverError::NoSecretName.to_string());
        }
        let entries =
            connection.secret.insert(self.secrets.follow(Key::new(&key.namespace, name), key)).current().await?;
        let receiver =
            entries.ok_or_else(|| ReceiverError::NoSecret(name.clone())).and_then(|it| Receiver::new(&it, &self.hosts));
        let receiver = receiver.and_then(|it| outbox.check(&it).map(|()| it)).map_err(|error| error.to_string())?;
        connection.client = earlier.filter(|(known, _)| *known == receiver);
        if connection.client.is_none() {
            let http = Http::new(&receiver.access()).map_err(|error| error.to_string())?;
            connection.client = Some((receiver, http));
            outbox.retry_now();
        }
        Ok(())
    }

    /// Only this controller writes the status. An edit of the Notifier meanwhile must not have a notification sent twice.
    async fn write_status(&self, notifier: &Notifier, status: &NotifierStatus) -> Result<(), ApiError> {
        let (key, mut attempts) = (Key::of(notifier), 1..STATUS_ATTEMPTS);
        while let Some(current) = self.notifiers.get(&key).filter(|it| it.metadata.uid == notifier.metadata.uid) {
            match self.notifiers.set_status(&current, status).await {
                Err(error) if error.is_conflict() && attempts.next().is_some() => {
                    let is_newer =
                        |cached: &Notifier| cached.metadata.resource_version != current.metadata.resource_version;
                    self.notifiers.catch_up_entry(&key, is_newer).await?;
                }
                written => return written,
            }
        }
        Ok(())
    }
}

/// Unless it `is_certain` that no earlier attempt has arrived, a receiver that can tell is asked first.
async fn deliver(
    sink: &dyn Sink,
    receiver: &Receiver,
    http: &Http,
    notification: Notification<'_>,
    is_certain: bool,
) -> Verdict {
    let failed = |error: HttpError| Verdict::Failed(receiver.redact(&printable(&error)));
    if let Some(lookup) = sink.lookup(receiver, notification).filter(|_| !is_certain) {
        let judge = |reply| answer_of(&reply).verdict_of_lookup(sink, notification, time());
        if let Some(verdict) = http.exchange(&lookup, MAX_REPLY).await.map_or_else(|error| Some(failed(error)), judge) {
            return verdict;
        }
    }
    match sink.request(receiver, notification) {
        Ok(request) => {
            http.exchange(&request, MAX_REPLY).await.map_or_else(failed, |it| answer_of(&it).verdict(sink, time()))
        }
        Err(error) => Verdict::Failed(error.to_string()),
    }
}

fn answer_of(reply: &Reply) -> Answer<'_> {
    let header = |name: &str| reply.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let limit_reset = if header("x-ratelimit-remaining") == "0" { header("x-ratelimit-reset") } else { "" };
    Answer { status: reply.status.as_u16(), retry_after: header("retry-after"), limit_reset, body: &reply.body }
}
