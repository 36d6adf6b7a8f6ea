//! The traffic routers. Reads and writes the weights of a route, of which only the two named backends are touched.
//!
//! To add a router, declare its options in [`TrafficRouting`] and the kind of its route in [`TrafficKind`]. Then add a
//! variant to [`Router`], a row to [`TrafficKind::ALL`] and a case to [`Route::of`]. The compiler points to the rest,
//! all of which is in this file.

use kube_core::GroupVersionKind;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    api::{
        CanaryStrategy, GatewayRouting, IstioRouting, TrafficKind, TrafficObject, TrafficRouting, VirtualServiceRef,
    },
    invalid_spec::InvalidSpec,
    names,
    object::{Lookup, set},
    readiness::ParentRef,
};

const GATEWAY_PLUGIN: &str = "argoproj-labs/gatewayAPI";

impl TrafficKind {
    pub(super) const ALL: [Self; 3] = [Self::Service, Self::HttpRoute, Self::VirtualService];

    /// The API group, version and kind through which it is read and written.
    pub fn gvk(self) -> GroupVersionKind {
        let version = match self {
            Self::Service | Self::HttpRoute => "v1",
            // Served by every release of Istio from 1.5 on.
            Self::VirtualService => "v1beta1",
        };
        GroupVersionKind::gvk(self.group(), version, self.name())
    }
}

/// All that differs between routers is where a rule keeps its backends, how one is named, and how a route is accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Router {
    Gateway,
    Istio,
}

impl Router {
    /// The pointer to the rules, and the key of a rule's backends.
    fn layout(self) -> (&'static str, &'static str) {
        match self {
            Self::Gateway => ("/spec/rules", "backendRefs"),
            Self::Istio => ("/spec/http", "route"),
        }
    }

    fn names(self, backend: &Value, service: &str, namespace: &str) -> bool {
        match self {
            Self::Gateway => {
                backend.text("/name") == service
                    && matches!(backend.text("/kind"), "" | "Service")
                    && ["", namespace].contains(&backend.text("/namespace"))
            }
            Self::Istio => {
                let mut host = backend.text("/destination/host").split('.');
                host.next() == Some(service) && host.next().is_none_or(|own| own == namespace)
            }
        }
    }

    fn rename(self, backend: &mut Value, from: &str, to: &str) {
        match self {
            Self::Gateway => set(backend, &["name"], to),
            Self::Istio => {
                let host = backend.text("/destination/host").replacen(from, to, 1);
                set(backend, &["destination", "host"], host);
            }
        }
    }

    fn weight(self, backend: &Value) -> i64 {
        let default = match self {
            Self::Gateway => 1,
            Self::Istio => 0,
        };
        backend.integer("/weight").unwrap_or(default).clamp(0, 1_000_000)
    }

    fn is_accepted(self, route: &Value) -> bool {
        match self {
            Self::Gateway => is_accepted_by_gateways(route),
            // Istio reports nothing, so only the drain delay gives its proxies time to follow.
            Self::Istio => true,
        }
    }
}

/// Whether every parent of a Gateway API route has accepted its current generation.
fn is_accepted_by_gateways(route: &Value) -> bool {
    let holds = |parent: &Value, kind: &str| {
        parent.items("/conditions").iter().any(|condition| {
            (condition.text("/type"), condition.text("/status")) == (kind, "True")
                && condition.integer("/observedGeneration") == route.integer("/metadata/generation")
        })
    };
    let reports = route.items("/status/parents");
    let namespace = route.text("/metadata/namespace");
    let accepts = |parent: &Value| {
        let about = |parent: ParentRef<'_>| -> Vec<&Value> {
            reports.iter().filter(|report| ParentRef::of(&report["parentRef"], namespace) == parent).collect()
        };
        let parent = ParentRef::of(parent, namespace);
        // A gateway that does not support ports in a reference may leave the port out of its report.
        let own = Some(about(parent))
            .filter(|own| !own.is_empty())
            .unwrap_or_else(|| about(ParentRef { port: None, ..parent }));
        !own.is_empty() && own.iter().all(|report| holds(report, "Accepted") && holds(report, "ResolvedRefs"))
    };
    let parents = route.items("/spec/parentRefs");
    !parents.is_empty() && parents.iter().all(accepts)
}

/// A route and the two Services that it splits traffic between. It is also the mark left on the route.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    pub router: Router,
    pub name: String,
    /// The rules to steer, by name. If empty, all that have the stable Service.
    pub rules: Vec<String>,
    pub stable: String,
    pub canary: String,
    pub full: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("the route {route} has no backend for the Service {service} in every rule that is to be steered")]
pub struct MissingBackend {
    route: String,
    service: String,
}

/// What a live route says about the canary's weight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RouteReading {
    /// The canary Service's share of the full weight.
    pub weight: i64,
    /// The route gives exactly that weight, in every rule, and carries our marks.
    pub exact: bool,
    pub accepted: bool,
    /// The route is gone or lacks a backend, so it cannot be written.
    pub missing: bool,
}

impl RouteReading {
    /// Stable must be able to carry everything. Nothing is accepted, so no other revision counts as drained.
    pub const MISSING: Self = Self { weight: 0, exact: true, accepted: false, missing: true };
}

impl Route {
    /// Checks `trafficRouting`, and reads the route that it names.
    pub(super) fn of(
        routing: &TrafficRouting,
        canary: &CanaryStrategy,
        namespace: Option<&str>,
    ) -> Result<Self, InvalidSpec> {
        const FIELD: &str = "trafficRouting";
        InvalidSpec::if_any(&routing.other, FIELD)?;
        if let Some(plugin) = routing.plugins.keys().find(|name| *name != GATEWAY_PLUGIN) {
            return Err(InvalidSpec::new(&format!("{FIELD}.plugins.{plugin}"), "is not supported"));
        }
        let (router, name, rules) = match (&routing.gateway_api, routing.plugins.get(GATEWAY_PLUGIN), &routing.istio) {
            (Some(gateway), None, None) | (None, Some(gateway), None) => {
                InvalidSpec::if_any(&gateway.other, "trafficRouting.gatewayAPI")?;
                let is_local = gateway.namespace.is_empty() || namespace.is_none_or(|own| own == gateway.namespace);
                InvalidSpec::unless(is_local, "trafficRouting.gatewayAPI.namespace", "must be the Rollout's own")?;
                (Router::Gateway, &gateway.http_route, Vec::new())
            }
            (None, None, Some(istio)) => {
                InvalidSpec::if_any(&istio.other, "trafficRouting.istio")?;
                InvalidSpec::if_any(&istio.virtual_service.other, "trafficRouting.istio.virtualService")?;
                (Router::Istio, &istio.virtual_service.name, istio.virtual_service.routes.clone())
            }
            _ => return Err(InvalidSpec::new(FIELD, "must have exactly one router")),
        };
        InvalidSpec::unless(names::is_dns_subdomain(name), FIELD, "must name its route")?;
        let has_services = !canary.stable_service.is_empty() && !canary.canary_service.is_empty();
        InvalidSpec::unless(has_services, FIELD, "needs stableService and canaryService")?;
        let full = routing.max_traffic_weight.unwrap_or(100);
        let is_in_range = (1..=1_000_000).contains(&full);
        InvalidSpec::unless(is_in_range, "trafficRouting.maxTrafficWeight", "must be from 1 to 1000000")?;
        let (stable, canary) = (canary.stable_service.clone(), canary.canary_service.clone());
        Ok(Self { router, name: name.clone(), rules, stable, canary, full })
    }

    /// The reverse of [`Self::of`].
    pub(super) fn into_routing(self) -> TrafficRouting {
        let Self { router, name, rules, full, .. } = self;
        let mut routing = TrafficRouting { max_traffic_weight: Some(full), ..TrafficRouting::default() };
        match router {
            Router::Gateway => {
                routing.gateway_api = Some(GatewayRouting { http_route: name, ..GatewayRouting::default() });
            }
            Router::Istio => {
                let virtual_service = VirtualServiceRef { name, routes: rules, ..VirtualServiceRef::default() };
                routing.istio = Some(IstioRouting { virtual_service, ..IstioRouting::default() });
            }
        }
        routing
    }

    pub fn object(&self) -> TrafficObject {
        let kind = match self.router {
            Router::Gateway => TrafficKind::HttpRoute,
            Router::Istio => TrafficKind::VirtualService,
        };
        TrafficObject { kind, name: self.name.clone() }
    }

    pub fn read(&self, route: &Value) -> Result<RouteReading, MissingBackend> {
        let (rules, backends) = self.router.layout();
        let missing = |service: &str| MissingBackend { route: self.name.clone(), service: service.into() };
        let namespace = route.text("/metadata/namespace");
        let mut splits = Vec::new();
        for rule in route.items(rules).iter().filter(|rule| self.manages(rule, namespace)) {
            let weight = |service| {
                let backend = rule[backends].items("").iter().find(|it| self.router.names(it, service, namespace));
                backend.map(|backend| self.router.weight(backend)).ok_or_else(|| missing(service))
            };
            splits.push((weight(&self.canary)?, weight(&self.stable)?));
        }
        let share = |(canary, stable): &(i64, i64)| (canary * self.full).checked_div(canary + stable).unwrap_or(0);
        let has_every_rule = splits.len() >= self.rules.len();
        let weight = splits.iter().map(share).max().filter(|_| has_every_rule).ok_or_else(|| missing(&self.stable))?;
        let exact = splits.iter().all(|split| *split == (weight, self.full - weight));
        Ok(RouteReading { weight, exact, accepted: self.router.is_accepted(route), missing: false })
    }

    /// Gives the canary Service a weight. A rule without it gets a copy of the stable backend.
    pub fn write(&self, route: &mut Value, weight: i64) {
        let namespace = route.text("/metadata/namespace").to_owned();
        let (rules, key) = self.router.layout();
        let rules = route.pointer_mut(rules).and_then(Value::as_array_mut).into_iter().flatten();
        for backends in
            rules.filter(|rule| self.manages(rule, &namespace)).filter_map(|rule| rule.get_mut(key)?.as_array_mut())
        {
            let find = |backends: &[Value], service| {
                backends.iter().position(|backend| self.router.names(backend, service, &namespace))
            };
            let Some(stable) = find(backends, &self.stable) else { continue };
            let canary = find(backends, &self.canary).unwrap_or_else(|| {
                let mut copy = backends[stable].clone();
                self.router.rename(&mut copy, &self.stable, &self.canary);
                backends.push(copy);
                backends.len() - 1
            });
            set(&mut backends[stable], &["weight"], self.full - weight);
            set(&mut backends[canary], &["weight"], weight);
        }
    }

    /// A rule that has only the canary Service, such as one for a preview header, is not ours to change.
    fn manages(&self, rule: &Value, namespace: &str) -> bool {
        if self.rules.is_empty() {
            let backends = rule[self.router.layout().1].items("");
            backends.iter().any(|backend| self.router.names(backend, &self.stable, namespace))
        } else {
            self.rules.iter().any(|name| name == rule.text("/name"))
        }
    }
}
