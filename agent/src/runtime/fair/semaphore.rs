//! A semaphore whose next permit goes to the source that holds the fewest.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Share;

/// How many permits there are, and how many of them one source may hold.
#[derive(Clone, Copy)]
pub struct Limit {
    pub total: usize,
    pub per_source: usize,
}

impl Limit {
    /// One source may hold all.
    pub const fn of(total: usize) -> Self {
        Self { total, per_source: total }
    }
}

/// Sources that hold equally many take turns. Within one, permits go out in the order in which they were asked for.
pub struct FairSemaphore {
    limit: Limit,
    state: Mutex<State>,
}

struct State {
    next_ticket: u64,
    held: usize,
    /// Of the sources that hold or await a permit.
    claims: BTreeMap<Share, Claims>,
}

/// Of one source, by ticket.
#[derive(Default)]
struct Claims {
    /// Its place among the sources: the ticket at which it arrived, or last got a permit.
    turn: u64,
    held: BTreeSet<u64>,
    waiting: BTreeMap<u64, oneshot::Sender<()>>,
}

/// Given back when it is dropped.
pub struct FairPermit<'a> {
    semaphore: &'a FairSemaphore,
    share: Share,
    ticket: u64,
}

impl FairSemaphore {
    pub const fn new(limit: Limit) -> Self {
        Self { limit, state: Mutex::new(State { next_ticket: 0, held: 0, claims: BTreeMap::new() }) }
    }

    /// For the source of the current reconcile. Dropping the future gives up its place in the line.
    pub async fn acquire(&self) -> FairPermit<'_> {
        let (grant, granted) = oneshot::channel();
        let permit = self.enqueue(grant);
        // The sender is dropped only with the permit.
        let _ = granted.await;
        permit
    }

    fn enqueue(&self, grant: oneshot::Sender<()>) -> FairPermit<'_> {
        let (share, mut state) = (Share::current(), self.state.lock());
        let ticket = state.next_ticket;
        state.next_ticket += 1;
        let arrival = || Claims { turn: ticket, ..Claims::default() };
        state.claims.entry(share.clone()).or_insert_with(arrival).waiting.insert(ticket, grant);
        state.grant(self.limit);
        FairPermit { semaphore: self, share, ticket }
    }
}

impl State {
    fn grant(&mut self, limit: Limit) {
        while self.held < limit.total {
            let eligible =
                self.claims.values_mut().filter(|it| !it.waiting.is_empty() && it.held.len() < limit.per_source);
            let Some(next) = eligible.min_by_key(|it| (it.held.len(), it.turn)) else {
                return;
            };
            let Some((ticket, grant)) = next.waiting.pop_first() else { return };
            next.held.insert(ticket);
            next.turn = self.next_ticket;
            self.next_ticket += 1;
            self.held += 1;
            // If nobody listens any more, the permit is about to be dropped.
            let _ = grant.send(());
        }
    }
}

impl FairPermit<'_> {
    /// Whether this is its source's newest permit, and a waiting source holds at least two fewer.
    pub fn is_owed_to_another(&self) -> bool {
        let claims = &self.semaphore.state.lock().claims;
        claims.get(&self.share).is_some_and(|own| {
            own.held.last() == Some(&self.ticket)
                && claims.values().any(|other| !other.waiting.is_empty() && other.held.len() + 1 < own.held.len())
        })
    }
}

impl Drop for FairPermit<'_> {
    fn drop(&mut self) {
        let state = &mut *self.semaphore.state.lock();
        if let Some(claims) = state.claims.get_mut(&self.share) {
            claims.waiting.remove(&self.ticket);
            state.held -= usize::from(claims.held.remove(&self.ticket));
            if claims.held.is_empty() && claims.waiting.is_empty() {
                state.claims.remove(&self.share);
            }
        }
        state.grant(self.semaphore.limit);
    }
}
