//! What a router must provide.

use serde_json::Value;

use crate::{
    api::{HeaderRoute, TrafficKind},
    object::Lookup,
    rollout::Side,
};

/// Reads and writes one object. It touches only what leads to the two sides.
pub(super) trait Router {
    fn kind(&self) -> TrafficKind;

    /// The weights in each rule that it steers, or the side that some rule lacks.
    fn splits(&self, route: &Value, sides: &Sides<'_>) -> Result<Vec<Split>, Side>;

    /// `weight` is the canary side's.
    fn write(&self, route: &mut Value, sides: &Sides<'_>, weight: i64);

    /// Leaves all traffic with the stable side. The canary Service may be about to go.
    fn release(&self, route: &mut Value, sides: &Sides<'_>) {
        self.write(route, sides, 0);
    }

    /// A rule that the spec names, and that the route lacks.
    fn missing_rule(&self, _route: &Value) -> Option<&str> {
        None
    }

    /// What a rule must lead to, for an error.
    fn backend_name(&self, side: Side, sides: &Sides<'_>) -> String {
        format!("the Service {}", sides.service(side))
    }

    /// `None` if its objects never say.
    fn acceptance(&self, _route: &Value) -> Option<Acceptance> {
        None
    }

    fn header_rules(&self) -> Option<&dyn HeaderRules> {
        None
    }

    fn derivation(&self) -> Option<&dyn Derivation> {
        None
    }
}

/// For a router that can route by header. Each rule that it adds narrows one that it steers, and stands just before
/// that. So it takes no request that was bound for another workload.
pub(super) trait HeaderRules {
    fn add(&self, route: &mut Value, sides: &Sides<'_>, header_route: &HeaderRoute);

    fn remove(&self, route: &mut Value, sides: &Sides<'_>, header_route: &HeaderRoute);

    fn reserves(&self, _name: &str) -> bool {
        false
    }

    fn is_exact_only(&self) -> bool {
        false
    }
}

/// For a router whose object the Rollout makes, from one of the user's.
pub(super) trait Derivation {
    /// The name of that, which is of the same kind.
    fn source(&self) -> &str;

    /// Gives `route` all but its weights. Returns whether the source has the stable side.
    fn derive(&self, route: &mut Value, source: &Value, sides: &Sides<'_>) -> bool;
}

/// The two Services that a route splits traffic between.
pub(super) struct Sides<'a> {
    pub stable: &'a str,
    pub canary: &'a str,
    /// The weight of all traffic.
    pub full: i64,
    pub namespace: String,
    /// The route is in that namespace too.
    pub is_local: bool,
}

impl Sides<'_> {
    pub fn service(&self, side: Side) -> &str {
        if side == Side::Stable { self.stable } else { self.canary }
    }

    /// Whether a reference with a name, a kind and a namespace means a side's Service.
    pub fn is_named_by(&self, reference: &Value, side: Side) -> bool {
        reference.text("/name") == self.service(side)
            && matches!(reference.text("/kind"), "" | "Service")
            && self.are_in(reference.text("/namespace"))
    }

    /// Whether a backend that names this namespace, or none, is in that of the Services.
    pub fn are_in(&self, namespace: &str) -> bool {
        if namespace.is_empty() { self.is_local } else { namespace == self.namespace }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Split {
    pub stable: i64,
    pub canary: i64,
}

/// Declared so that several routes together have the least of theirs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Acceptance {
    #[default]
    Pending,
    /// Nothing says whether its proxies have the weights, so they are given the drain delay.
    Unreported,
    Accepted,
}
