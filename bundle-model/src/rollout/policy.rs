//! A Rollout's spec, checked and with its defaults filled in.

use std::time::Duration;

use itertools::Itertools;

use super::{
    Selector, Side,
    router::{Route, Subsets},
};
use crate::api::{HeaderRoute, TrafficObject};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Weight(i64),
    Pause(Option<Duration>),
    /// `None` follows the weight again.
    Scale(Option<FixedScale>),
    Analysis,
    HeaderRoute,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FixedScale {
    Pods(i64),
    Weight(i64),
}

/// What decides which revision gets a request. Each has a file that plans its traffic and sizes.
#[derive(Clone, Debug)]
pub enum Strategy {
    /// The number of pods on each side.
    Basic,
    Routed(Vec<Route>),
    /// The stable side's Service alone, which users call the active one.
    BlueGreen {
        preview_pods: i64,
    },
}

/// How a Service is kept from changing its selector while it has traffic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PingPong {
    Off,
    /// The two Services swap sides at each promotion.
    Swapping,
    /// ALB has these two of its own, for the stable and the canary side. The other routers' Services cannot swap sides,
    /// so none does, and each is drained first.
    Fixed([String; 2]),
}

#[derive(Clone, Debug)]
pub struct Policy {
    pub replicas: i64,
    /// The weight of all traffic.
    pub full: i64,
    pub steps: Vec<Step>,
    pub surge: i64,
    pub unavailable: i64,
    pub stable_service: Option<String>,
    pub canary_service: Option<String>,
    pub subsets: Option<Subsets>,
    pub ping_pong: PingPong,
    pub strategy: Strategy,
    /// The header routes in force at each step.
    pub header_routes: Vec<Vec<HeaderRoute>>,
    pub dynamic: bool,
    pub min_pods: i64,
    pub drain: Duration,
    pub scale_down_delay: Duration,
    /// How many former revisions get that delay.
    pub delayed_revisions: i64,
    /// `None` keeps aborted pods for ever.
    pub abort_delay: Option<Duration>,
    pub deadline: Duration,
    /// The step at which the background analysis starts, if there is one.
    pub background_from: Option<usize>,
}

impl Policy {
    pub fn routes(&self) -> &[Route] {
        if let Strategy::Routed(routes) = &self.strategy { routes } else { &[] }
    }

    /// Whether the number of pods on each side splits the traffic.
    pub fn is_basic(&self) -> bool {
        matches!(self.strategy, Strategy::Basic)
    }

    pub fn is_blue_green(&self) -> bool {
        matches!(self.strategy, Strategy::BlueGreen { .. })
    }

    /// The pods that a share of the traffic needs.
    pub fn need(&self, share: i64) -> i64 {
        pods_needed(self.replicas, share, self.full)
    }

    /// The share that some pods can carry.
    pub fn capacity(&self, pods: i64) -> i64 {
        (self.full * pods).checked_div(self.replicas).map_or(self.full, |share| share.min(self.full))
    }

    /// The weight in force at a step: the latest so far, and everything after the last step.
    pub fn weight_at(&self, index: usize) -> i64 {
        let Some(so_far) = self.steps.get(..=index) else { return self.full };
        let weight = |step: &Step| if let Step::Weight(weight) = step { Some(*weight) } else { None };
        so_far.iter().rev().find_map(weight).unwrap_or(0)
    }

    /// Whether a step is a pause that only a person ends.
    pub fn awaits_promotion_at(&self, index: usize) -> bool {
        self.steps.get(index) == Some(&Step::Pause(None))
    }

    /// A subset is first, since that is what the routes go by if there is one.
    pub fn selectors(&self, side: Side) -> Vec<Selector<'_>> {
        let service = if side == Side::Stable { &self.stable_service } else { &self.canary_service };
        let subset = self.subsets.as_ref().map(|subsets| Selector::Subset(subsets, side));
        let of_alb = if let PingPong::Fixed(both) = &self.ping_pong { both.get(side as usize) } else { None };
        subset.into_iter().chain(service.iter().chain(of_alb).map(|name| Selector::Service(name))).collect()
    }

    /// The objects that the spec names or makes, sorted.
    pub fn steered(&self) -> Vec<TrafficObject> {
        let selectors = Side::BOTH.into_iter().flat_map(|side| self.selectors(side)).map(Selector::object);
        selectors.chain(self.routes().iter().flat_map(Route::objects)).sorted().dedup().collect()
    }
}

/// How many of the `replicas` a `share` of the `full` weight needs.
pub fn pods_needed(replicas: i64, share: i64, full: i64) -> i64 {
    replicas.saturating_mul(share.min(full)).saturating_add(full - 1) / full
}
