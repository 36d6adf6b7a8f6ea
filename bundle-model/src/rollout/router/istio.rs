//! Istio's VirtualService, split by host or by subset.

use std::collections::BTreeSet;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    interface::{HeaderRules, Router, Sides, Split},
    weighted::{Weighted, insert_before, matches_of, pointers, remove_from},
};
use crate::{
    api::{HeaderRoute, IstioRouting, PortRoute, TrafficKind, VirtualServiceRef, is_zero},
    invalid_spec::InvalidSpec,
    names,
    object::{Lookup, set},
    rollout::Side,
};

const FIELD: &str = "trafficRouting.istio";
const HTTP: &str = "/spec/http";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Istio {
    /// The HTTP rules to steer, by name. If empty, all that have the stable side.
    pub(super) rules: Vec<String>,
    #[serde(skip_serializing_if = "is_zero")]
    tls: Vec<PortRoute>,
    #[serde(skip_serializing_if = "is_zero")]
    tcp: Vec<PortRoute>,
    #[serde(skip_serializing_if = "is_zero")]
    subsets: Option<Subsets>,
}

/// The two subsets of a DestinationRule, which choose pods as Services otherwise do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Subsets {
    pub destination_rule: String,
    stable: String,
    canary: String,
}

impl Subsets {
    pub(in crate::rollout) fn of(options: &IstioRouting) -> Result<Option<Self>, InvalidSpec> {
        let Some(rule) = &options.destination_rule else { return Ok(None) };
        let field = &format!("{FIELD}.destinationRule");
        InvalidSpec::if_any(&rule.other, field)?;
        let (stable, canary) = (rule.stable_subset_name.clone(), rule.canary_subset_name.clone());
        let is_complete = names::is_dns_subdomain(&rule.name) && !stable.is_empty() && !canary.is_empty();
        InvalidSpec::unless(is_complete && stable != canary, field, "needs a name, and two different subsets")?;
        Ok(Some(Self { destination_rule: rule.name.clone(), stable, canary }))
    }

    pub fn name(&self, side: Side) -> &str {
        if side == Side::Stable { &self.stable } else { &self.canary }
    }

    /// A pointer to a side's subset in the DestinationRule.
    pub fn find(&self, rule: &Value, side: Side) -> Option<String> {
        pointers(rule, "/spec/subsets", |subset| subset.text("/name") == self.name(side)).into_iter().next()
    }
}

impl Istio {
    /// Each VirtualService's name, and its router.
    pub(super) fn of(options: &IstioRouting) -> Result<Vec<(String, Self)>, InvalidSpec> {
        InvalidSpec::if_any(&options.other, FIELD)?;
        let subsets = Subsets::of(options)?;
        let router = |it: &VirtualServiceRef| {
            InvalidSpec::if_any(&it.other, &format!("{FIELD}.virtualService"))?;
            let (rules, tls, tcp) = (it.routes.clone(), it.tls_routes.clone(), it.tcp_routes.clone());
            Ok((it.name.clone(), Self { rules, tls, tcp, subsets: subsets.clone() }))
        };
        options.virtual_service.iter().chain(&options.virtual_services).map(router).collect()
    }

    fn steers_http(&self, rule: &Value, sides: &Sides<'_>) -> bool {
        if self.rules.is_empty() {
            self.backend(rule, Side::Stable, sides).is_some()
        } else {
            self.rules.iter().any(|name| name == rule.text("/name"))
        }
    }

    /// `None` if one of those `wanted` is missing.
    fn by_port(&self, route: &Value, list: &str, wanted: &[PortRoute], sides: &Sides<'_>) -> Option<Vec<String>> {
        if wanted.is_empty() {
            return Some(pointers(route, list, |rule| {
                Side::BOTH.iter().all(|it| self.backend(rule, *it, sides).is_some())
            }));
        }
        let find = |wanted: &PortRoute| {
            let found = pointers(route, list, |rule| {
                let matches = rule.items("/match");
                let hosts: BTreeSet<&str> =
                    matches.iter().flat_map(|it| it.items("/sniHosts")).map(|it| it.text("")).collect();
                let port = matches.iter().map(|it| it.integer("/port").unwrap_or(0)).all_equal_value();
                let is_port =
                    if matches.is_empty() { wanted.port == 0 } else { port.is_ok_and(|it| it == wanted.port) };
                is_port && hosts == wanted.sni_hosts.iter().map(String::as_str).collect()
            });
            Some(found).filter(|found| !found.is_empty())
        };
        wanted.iter().map(find).collect::<Option<Vec<_>>>().map(|found| found.concat())
    }
}

impl Weighted for Istio {
    const BACKENDS: &str = "route";
    const DEFAULT_WEIGHT: i64 = 0;

    fn steered(&self, route: &Value, sides: &Sides<'_>) -> Vec<String> {
        let http = pointers(route, HTTP, |rule| self.steers_http(rule, sides));
        let all = [
            Some(http).filter(|http| http.len() >= self.rules.len()),
            self.by_port(route, "/spec/tls", &self.tls, sides),
            self.by_port(route, "/spec/tcp", &self.tcp, sides),
        ];
        let all = all.into_iter().collect::<Option<Vec<_>>>().unwrap_or_default().concat();
        // Other workloads may have subsets of the same names. Then only the spec can tell their rules from ours.
        let backends = all.iter().filter_map(|pointer| self.backend(route.pointer(pointer)?, Side::Stable, sides));
        let is_one_workload = backends.map(|it| it.text("/destination/host").split('.').next()).all_equal();
        if is_one_workload { all } else { Vec::new() }
    }

    fn leads_to(&self, backend: &Value, side: Side, sides: &Sides<'_>) -> bool {
        if let Some(subsets) = &self.subsets {
            return backend.text("/destination/subset") == subsets.name(side);
        }
        let mut host = backend.text("/destination/host").split('.');
        host.next() == Some(sides.service(side)) && sides.are_in(host.next().unwrap_or_default())
    }

    fn redirect(&self, backend: &mut Value, sides: &Sides<'_>) {
        let (key, value) = match &self.subsets {
            Some(subsets) => ("subset", subsets.canary.clone()),
            None => ("host", backend.text("/destination/host").replacen(sides.stable, sides.canary, 1)),
        };
        set(backend, &["destination", key], value);
    }
}

impl Router for Istio {
    fn kind(&self) -> TrafficKind {
        TrafficKind::VirtualService
    }

    fn splits(&self, route: &Value, sides: &Sides<'_>) -> Result<Vec<Split>, Side> {
        self.read_weights(route, sides)
    }

    fn write(&self, route: &mut Value, sides: &Sides<'_>, weight: i64) {
        self.write_weights(route, sides, weight);
    }

    fn header_rules(&self) -> Option<&dyn HeaderRules> {
        Some(self)
    }

    fn missing_rule(&self, route: &Value) -> Option<&str> {
        self.rules.iter().map(String::as_str).find(|name| route.items(HTTP).iter().all(|rule| rule["name"] != *name))
    }

    fn backend_name(&self, side: Side, sides: &Sides<'_>) -> String {
        match &self.subsets {
            Some(subsets) => format!("the subset {} of one host", subsets.name(side)),
            None => format!("the Service {}", sides.service(side)),
        }
    }
}

/// A request must have any one of the headers.
impl HeaderRules for Istio {
    fn add(&self, route: &mut Value, sides: &Sides<'_>, header_route: &HeaderRoute) {
        insert_before(route, HTTP, |rule| {
            let mut copy = self.canary_only(rule, sides).filter(|_| self.steers_http(rule, sides))?;
            let pairs = matches_of(rule, "match").into_iter().cartesian_product(&header_route.matches);
            let matches = pairs.filter_map(|(mut own, header)| {
                // Istio takes only lower case, and one test for each header.
                let name = header.header_name.to_lowercase();
                own["headers"].get(&name).is_none().then(|| {
                    set(&mut own, &["headers", &name], json!(header.header_value));
                    own
                })
            });
            set(&mut copy, &["match"], Some(matches.collect_vec()).filter(|matches| !matches.is_empty())?);
            set(&mut copy, &["name"], header_route.name.as_str());
            Some(copy)
        });
    }

    fn remove(&self, route: &mut Value, sides: &Sides<'_>, header_route: &HeaderRoute) {
        remove_from(route, HTTP, |rule| rule.text("/name") == header_route.name && self.is_canary_only(rule, sides));
    }
}
