//! Lists a remote's refs once for all the GitRepos that reach it with the same credentials.

use std::sync::{Arc, LazyLock};

use bundle_model::{
    cause::Cause,
    digest::Digest,
    source::{Reference, Tip},
};
use tokio::{sync::Mutex, time::Instant};

use super::{cache, fetcher, request::Request};
use crate::runtime::pool::Pool;

static REMOTES: LazyLock<Pool<Digest, SharedRemote>> = LazyLock::new(Pool::default);

struct SharedRemote {
    key: Digest,
    followed: Pool<Reference, Reference>,
    /// It is locked while the next is being made.
    latest: Mutex<Option<Arc<Listing>>>,
}

impl Drop for SharedRemote {
    fn drop(&mut self) {
        cache::retain(|key| *key != self.key);
    }
}

struct Listing {
    began: Instant,
    /// What each reference means, if that could be told.
    tips: Result<Vec<(Reference, Tip)>, Cause>,
}

/// One GitRepo's share in a remote. The remote's cache goes with the last.
pub struct Subscription {
    remote: Arc<SharedRemote>,
    reference: Arc<Reference>,
    /// When the last listing or fetch began whose result the GitRepo has.
    pub seen_at: Instant,
}

impl Subscription {
    pub fn new(request: &Request) -> Self {
        let (key, reference) = (request.remote_key, &request.subject.remote.reference);
        let remote = REMOTES.share(key, || SharedRemote { key, followed: Pool::default(), latest: Mutex::default() });
        let reference = remote.followed.share(reference.clone(), || reference.clone());
        Self { remote, reference, seen_at: Instant::now() }
    }

    /// Whether the remote is surely still at the known commit. A listing that is newer than what the GitRepo has seen
    /// answers that, whoever asked for it.
    pub async fn is_unchanged(&mut self, request: &Request) -> Result<bool, Cause> {
        let mut latest = self.remote.latest.lock().await;
        let listing = if let Some(newer) = latest.clone().filter(|listing| listing.began > self.seen_at) {
            newer
        } else {
            let followed = self.remote.followed.select(|_| true).iter().map(|it| (**it).clone()).collect();
            let listing = Listing { began: Instant::now(), tips: fetcher::list(request, followed).await };
            latest.insert(listing.into()).clone()
        };
        self.seen_at = listing.began;
        let own =
            listing.tips.as_ref().map_err(Cause::clone)?.iter().find(|(reference, _)| *reference == *self.reference);
        Ok(own.zip(request.known.as_ref()).is_some_and(|((_, tip), known)| tip.is(known)))
    }
}
