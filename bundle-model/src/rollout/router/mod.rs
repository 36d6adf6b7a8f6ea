//! The traffic routers.
//!
//! To add one, declare its options in [`TrafficRouting`] and the kind of its object in `TrafficKind`. Implement
//! `Router` in a file here, and add it to `AnyRouter` and [`Route::all_of`].

mod alb;
mod gateway;
mod interface;
mod istio;
mod nginx;
mod traefik;
mod weighted;

pub use interface::Acceptance;
pub use istio::Subsets;
use itertools::Itertools;
use kube_core::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::{
    alb::Alb,
    gateway::Gateway,
    interface::{HeaderRules, Router, Sides, Split},
    istio::Istio,
    nginx::Nginx,
    traefik::Traefik,
    weighted::MAX_WEIGHT,
};
use super::Side;
use crate::{
    api::{
        CanaryStrategy, GatewayRouting, HeaderRoute, IstioRouting, Rollout, TrafficObject, TrafficRouting,
        VirtualServiceRef, is_zero,
    },
    invalid_spec::InvalidSpec,
    names,
    object::Lookup,
};

const FIELD: &str = "trafficRouting";
const GATEWAY_PLUGIN: &str = "argoproj-labs/gatewayAPI";
const MAX_ROUTES: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "router")]
enum AnyRouter {
    Gateway(Gateway),
    Istio(Istio),
    Traefik(Traefik),
    Nginx(Nginx),
    Alb(Alb),
}

impl AnyRouter {
    fn get(&self) -> &dyn Router {
        match self {
            Self::Gateway(router) => router,
            Self::Istio(router) => router,
            Self::Traefik(router) => router,
            Self::Nginx(router) => router,
            Self::Alb(router) => router,
        }
    }

    /// The routers under one key of `trafficRouting`, each with the name of its object.
    fn each<O, R>(
        options: Option<&O>,
        read: impl Fn(&O) -> Result<Vec<(String, R)>, InvalidSpec>,
        wrap: fn(R) -> Self,
    ) -> Result<Vec<(String, Self)>, InvalidSpec> {
        let Some(routers) = options.map(read).transpose()? else { return Ok(Vec::new()) };
        let are_named = !routers.is_empty() && routers.iter().all(|(name, _)| names::is_dns_subdomain(name));
        InvalidSpec::unless(are_named, FIELD, "must name its routes")?;
        Ok(routers.into_iter().map(|(name, router)| (name, wrap(router))).collect())
    }
}

/// One object that splits traffic between the two sides. It is stored in the mark on that object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    #[serde(flatten)]
    router: AnyRouter,
    pub name: String,
    /// Set only if it is not the Rollout's.
    #[serde(default, skip_serializing_if = "is_zero")]
    namespaces: Option<Namespaces>,
    /// The Services.
    pub stable: String,
    pub canary: String,
    pub full: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Namespaces {
    route: String,
    services: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum MissingBackend {
    #[error("the route {route} has no backend for {backend} in every rule that is to be steered")]
    InRule { route: String, backend: String },
    #[error("the route {route} has no rule named {rule}")]
    WholeRule { route: String, rule: String },
}

impl Route {
    /// Checks `trafficRouting`, and reads the routes that it names. The Services are those of each side now.
    pub(super) fn all_of(
        rollout: &Rollout,
        strategy: &CanaryStrategy,
        [stable, canary]: [&str; 2],
    ) -> Result<Vec<Self>, InvalidSpec> {
        let Some(routing) = &strategy.traffic_routing else { return Ok(Vec::new()) };
        InvalidSpec::if_any(&routing.other, FIELD)?;
        if let Some(plugin) = routing.plugins.keys().find(|name| *name != GATEWAY_PLUGIN) {
            return Err(InvalidSpec::new(&format!("{FIELD}.plugins.{plugin}"), "is not supported"));
        }
        let full = routing.max_traffic_weight.unwrap_or(100);
        let is_in_range = (1..=MAX_WEIGHT).contains(&full);
        InvalidSpec::unless(is_in_range, "trafficRouting.maxTrafficWeight", "must be from 1 to 1000000")?;
        let gateway = routing.gateway_api.iter().chain(routing.plugins.values()).at_most_one();
        let gateway = gateway.map_err(|_| InvalidSpec::new(FIELD, "cannot have both gatewayAPI and its plugin"))?;
        let routers = [
            AnyRouter::each(gateway, Gateway::of, AnyRouter::Gateway)?,
            AnyRouter::each(routing.istio.as_ref(), Istio::of, AnyRouter::Istio)?,
            AnyRouter::each(routing.traefik.as_ref(), Traefik::of, AnyRouter::Traefik)?,
            AnyRouter::each(routing.nginx.as_ref(), |it| Nginx::of(it, &rollout.name_any()), AnyRouter::Nginx)?,
            AnyRouter::each(routing.alb.as_ref(), |it| Alb::of(it, &strategy.stable_service, full), AnyRouter::Alb)?,
        ];
        let elsewhere =
            gateway.zip(rollout.namespace()).filter(|(it, own)| !["", own].contains(&it.namespace.as_str()));
        let elsewhere = elsewhere.map(|(it, services)| Namespaces { route: it.namespace.clone(), services });
        let route = |(name, router)| {
            let namespaces = elsewhere.clone().filter(|_| matches!(router, AnyRouter::Gateway(_)));
            Self { router, name, namespaces, stable: stable.into(), canary: canary.into(), full }
        };
        let routes = routers.concat().into_iter().map(route).collect_vec();
        let are_distinct = routes.iter().flat_map(Self::objects).all_unique();
        InvalidSpec::unless(
            are_distinct && (1..=MAX_ROUTES).contains(&routes.len()),
            FIELD,
            "must name 1 to 32 different routes",
        )?;
        Ok(routes)
    }

    /// The reverse of [`Self::all_of`], for the one HTTPRoute or VirtualService of a status with no `lastValidSpec`.
    pub(super) fn into_routing(self) -> TrafficRouting {
        let mut routing = TrafficRouting { max_traffic_weight: Some(self.full), ..TrafficRouting::default() };
        if let AnyRouter::Istio(istio) = self.router {
            let reference = VirtualServiceRef { name: self.name, routes: istio.rules, ..VirtualServiceRef::default() };
            routing.istio = Some(IstioRouting { virtual_service: Some(reference), ..IstioRouting::default() });
        } else {
            routing.gateway_api = Some(GatewayRouting { http_route: self.name, ..GatewayRouting::default() });
        }
        routing
    }

    pub fn object(&self) -> TrafficObject {
        let namespace = self.namespaces.as_ref().map(|it| it.route.clone()).unwrap_or_default();
        TrafficObject { kind: self.router.get().kind(), name: self.name.clone(), namespace }
    }

    /// The user's object, if the Rollout makes the route from that.
    pub fn source(&self) -> Option<TrafficObject> {
        let router = self.router.get();
        router.derivation().map(|derivation| TrafficObject::new(router.kind(), derivation.source()))
    }

    pub fn objects(&self) -> impl Iterator<Item = TrafficObject> + use<> {
        self.source().into_iter().chain([self.object()])
    }

    /// Whether it is this route, or was before the sides swapped their Services.
    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        self == other || *self == Self { stable: other.canary.clone(), canary: other.stable.clone(), ..other.clone() }
    }

    /// Whether its object can say that the weights are in force.
    pub fn can_confirm(&self) -> bool {
        self.router.get().acceptance(&Value::Null).is_some()
    }

    pub fn acceptance(&self, route: &Value) -> Acceptance {
        self.router.get().acceptance(route).unwrap_or(Acceptance::Unreported)
    }

    pub(super) fn is_alb(&self) -> bool {
        matches!(self.router, AnyRouter::Alb(_))
    }

    /// Not in another namespace, where a rule with more headers would outrank those of others.
    pub fn routes_by_header(&self) -> bool {
        self.router.get().header_rules().is_some() && self.namespaces.is_none()
    }

    /// Whether a header route of this name would replace what the weights are written to.
    pub(super) fn reserves(&self, name: &str) -> bool {
        self.router.get().header_rules().is_some_and(|rules| rules.reserves(name))
    }

    pub(super) fn takes_only_exact_headers(&self) -> bool {
        self.router.get().header_rules().is_some_and(HeaderRules::is_exact_only)
    }

    /// The canary side's highest share in any rule.
    pub fn read(&self, route: &Value) -> Result<i64, MissingBackend> {
        let share = |Split { stable, canary }| (canary * self.full).checked_div(canary + stable).unwrap_or(0);
        let splits = self.router.get().splits(route, &self.sides(route));
        splits
            .and_then(|splits| splits.into_iter().map(share).max().ok_or(Side::Stable))
            .map_err(|side| self.lacks(route, side))
    }

    pub fn write(&self, route: &mut Value, weight: i64) {
        let sides = self.sides(route);
        self.router.get().write(route, &sides, weight);
    }

    pub(super) fn release(&self, route: &mut Value) {
        let sides = self.sides(route);
        self.router.get().release(route, &sides);
    }

    /// Replaces one set of header routes with another.
    pub(super) fn write_headers(&self, route: &mut Value, before: &[HeaderRoute], after: &[HeaderRoute]) {
        let (Some(rules), sides) = (self.router.get().header_rules(), self.sides(route)) else { return };
        for header_route in before {
            rules.remove(route, &sides, header_route);
        }
        for header_route in after {
            rules.add(route, &sides, header_route);
        }
    }

    /// Brings a route up to date with its [`Self::source`].
    pub(super) fn derive(&self, route: &mut Value, source: &Value) -> Result<(), MissingBackend> {
        let sides = self.sides(source);
        let is_derived = self.router.get().derivation().is_none_or(|it| it.derive(route, source, &sides));
        if is_derived { Ok(()) } else { Err(self.lacks(source, Side::Stable)) }
    }

    fn lacks(&self, route: &Value, side: Side) -> MissingBackend {
        let name = self.source().map_or_else(|| self.name.clone(), |source| source.name);
        match self.router.get().missing_rule(route) {
            Some(rule) => MissingBackend::WholeRule { route: name, rule: rule.into() },
            None => MissingBackend::InRule {
                route: name,
                backend: self.router.get().backend_name(side, &self.sides(route)),
            },
        }
    }

    fn sides(&self, route: &Value) -> Sides<'_> {
        let namespace = self.namespaces.as_ref().map_or(route.text("/metadata/namespace"), |it| &it.services).into();
        Sides {
            stable: &self.stable,
            canary: &self.canary,
            full: self.full,
            namespace,
            is_local: self.namespaces.is_none(),
        }
    }
}
