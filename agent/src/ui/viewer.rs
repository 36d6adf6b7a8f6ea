//! One person, and the feed that their pages share.

use std::{cell::RefCell, collections::BTreeSet, rc::Rc, sync::Arc, time::Duration};

use bundle_model::{
    api::{GitRepo, HelmOp},
    view::User,
};
use tokio::{
    sync::{Mutex, OwnedSemaphorePermit, Semaphore, watch},
    time::Instant,
};

use super::{Cluster, action::Transcript, feed::Feed};
use crate::{
    operations::{Caller, OperationError},
    query::{Coverage, OnChange, Query, Scope},
    runtime::client::{Key, Kube, found},
};

/// A page that is loaded asks about rights again, unless that was done this recently.
const RIGHTS_LAST: Duration = Duration::from_secs(5);
/// The time between two attempts to replace a feed that fails.
const RETRY: Duration = Duration::from_secs(2);
/// In how many namespaces the rights of someone who has none everywhere are looked for.
const MAX_NAMESPACES: usize = 500;
const MAX_STREAMS: usize = 32;
const MAX_ACTIONS: usize = 8;

pub struct Viewer {
    cluster: Rc<Cluster>,
    /// `None` for the holder of the link, who has the rights of this process.
    pub user: Option<User>,
    changed: watch::Sender<()>,
    feed: RefCell<Result<Rc<Feed>, String>>,
    /// When the feed was last checked against the viewer's rights.
    checked: Mutex<Option<Instant>>,
    streams: Arc<Semaphore>,
    actions: Arc<Semaphore>,
}

impl Viewer {
    pub fn new(cluster: Rc<Cluster>, user: Option<User>) -> Self {
        let [streams, actions] = [MAX_STREAMS, MAX_ACTIONS].map(|limit| Arc::new(Semaphore::new(limit)));
        let (changed, feed) = (watch::Sender::new(()), RefCell::new(Err(String::new())));
        Self { cluster, user, changed, feed, checked: Mutex::default(), streams, actions }
    }

    /// Tells of every change from now on to anything that the feed has.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub fn open_stream(&self) -> Option<OwnedSemaphorePermit> {
        self.streams.clone().try_acquire_owned().ok()
    }

    pub fn begin_action(&self) -> Option<OwnedSemaphorePermit> {
        self.actions.clone().try_acquire_owned().ok()
    }

    pub fn sweep(&self) {
        self.feed.borrow().iter().for_each(|feed| feed.sweep());
    }

    /// Notes that a page is being loaded. That is when rights that have been granted are found.
    pub async fn visit(&self) {
        self.check(RIGHTS_LAST).await;
        self.feed.borrow().iter().for_each(|feed| feed.renew());
    }

    /// The feed, or why there is none. A right that has been taken away makes its watch fail, and so is found here.
    pub async fn feed(&self) -> Result<Rc<Feed>, String> {
        if self.working_feed().is_none() {
            self.check(RETRY).await;
        }
        self.feed.borrow().clone()
    }

    /// Acts with the viewer's rights, on the sources of these namespaces.
    pub fn caller(&self, workspaces: Vec<String>, transcript: Rc<Transcript>) -> Result<Caller, OperationError> {
        let Cluster { config, query, agent_namespace, .. } = &*self.cluster;
        let kube = match (&self.user, self.working_feed()) {
            (_, Some(feed)) => feed.caller.kube.clone(),
            (None, _) => query.kube.clone(),
            (Some(User { name, groups }), _) => Kube::for_command(config.impersonating(name, groups))
                .map_err(|error| OperationError::Config(error.into()))?,
        };
        Ok(Caller { query: Query { kube, workspaces }, agent_namespace: agent_namespace.clone(), console: transcript })
    }

    fn working_feed(&self) -> Option<Rc<Feed>> {
        self.feed.borrow().clone().ok().filter(|feed| feed.failure().is_none())
    }

    async fn check(&self, unless_within: Duration) {
        let mut checked = self.checked.lock().await;
        if checked.is_some_and(|time| time.elapsed() < unless_within) {
            return;
        }
        let feed = self.current_feed().await;
        *checked = Some(Instant::now());
        match feed {
            Ok(feed) => drop(self.feed.replace(Ok(feed))),
            // While the cluster is out of reach, what was last read is the best there is. Its pages say so.
            Err(OperationError::Api(error))
                if !matches!(error.code(), Some(401 | 403)) && self.feed.borrow().is_ok() => {}
            Err(error) => drop(self.feed.replace(Err(error.to_string()))),
        }
    }

    /// The feed that there is, if it works and covers what the viewer may see now. Otherwise a new one.
    async fn current_feed(&self) -> Result<Rc<Feed>, OperationError> {
        let caller = self.caller(self.workspaces().await?, Rc::default())?;
        let coverage = Coverage::of(&caller, self.cluster.scope).await?;
        if let Some(feed) = self.working_feed().filter(|feed| feed.coverage == coverage) {
            return Ok(feed);
        }
        let changed = self.changed.clone();
        let on_change: OnChange = Arc::new(move || changed.send_replace(()));
        Ok(Feed::start(caller, self.cluster.scope, coverage, on_change).await?.into())
    }

    /// A member of a team may not ask which namespaces there are, so this process does. It shows them only those that
    /// they turn out to have rights in.
    async fn workspaces(&self) -> Result<Vec<String>, OperationError> {
        let Cluster { query, scope, .. } = &*self.cluster;
        let mut namespaces = BTreeSet::from_iter(query.workspaces.clone());
        if self.user.is_some() && *scope == Scope::Everywhere {
            let kube = query.kube.for_metadata();
            for endpoint in [kube.endpoint::<GitRepo>(), kube.endpoint::<HelmOp>()] {
                namespaces
                    .extend(found(endpoint.list("", "").await)?.iter().flatten().map(|it| Key::of_json(it).namespace));
            }
        }
        Ok(namespaces.into_iter().take(MAX_NAMESPACES).collect())
    }
}
