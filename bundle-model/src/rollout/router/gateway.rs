//! The Gateway API's HTTPRoute and GRPCRoute.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    interface::{Acceptance, HeaderRules, Router, Sides, Split},
    weighted::{Weighted, insert_before, matches_of, pointers},
};
use crate::{
    api::{GatewayRouteRef, GatewayRouting, HeaderMatch, HeaderRoute, TrafficKind, ValueMatch, is_zero},
    invalid_spec::InvalidSpec,
    names,
    object::{Lookup, set},
    readiness::ParentRef,
    rollout::Side,
};

const RULES: &str = "/spec/rules";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Gateway {
    #[serde(skip_serializing_if = "is_zero")]
    is_grpc: bool,
    #[serde(skip_serializing_if = "is_zero")]
    skips_headers: bool,
}

impl Gateway {
    /// Each route's name, and its router.
    pub(super) fn of(options: &GatewayRouting) -> Result<Vec<(String, Self)>, InvalidSpec> {
        const FIELD: &str = "trafficRouting.gatewayAPI";
        InvalidSpec::if_any(&options.other, FIELD)?;
        let is_namespace = options.namespace.is_empty() || names::is_dns_label(&options.namespace);
        InvalidSpec::unless(is_namespace, &format!("{FIELD}.namespace"), "is not the name of a namespace")?;
        let of_kind = |single: &String, more: &[GatewayRouteRef], is_grpc| {
            let single =
                (!single.is_empty()).then(|| GatewayRouteRef { name: single.clone(), use_header_routes: true });
            let all = single.into_iter().chain(more.iter().cloned());
            all.map(|it| (it.name, Self { is_grpc, skips_headers: !it.use_header_routes })).collect_vec()
        };
        Ok([
            of_kind(&options.http_route, &options.http_routes, false),
            of_kind(&options.grpc_route, &options.grpc_routes, true),
        ]
        .concat())
    }
}

impl Weighted for Gateway {
    const BACKENDS: &str = "backendRefs";
    const DEFAULT_WEIGHT: i64 = 1;

    /// A rule that has only the canary Service, such as one for a preview header, is not ours to change.
    fn steered(&self, route: &Value, sides: &Sides<'_>) -> Vec<String> {
        let steered = pointers(route, RULES, |rule| self.backend(rule, Side::Stable, sides).is_some());
        // In another namespace's route, a greater weight would take traffic from someone else's backend.
        let mut backends = steered.iter().flat_map(|rule| route.items(&format!("{rule}/{}", Self::BACKENDS)));
        if sides.is_local || backends.all(|it| sides.are_in(it.text("/namespace"))) { steered } else { Vec::new() }
    }

    fn leads_to(&self, backend: &Value, side: Side, sides: &Sides<'_>) -> bool {
        sides.is_named_by(backend, side)
    }

    fn redirect(&self, backend: &mut Value, sides: &Sides<'_>) {
        set(backend, &["name"], sides.canary);
    }
}

impl Router for Gateway {
    fn kind(&self) -> TrafficKind {
        if self.is_grpc { TrafficKind::GrpcRoute } else { TrafficKind::HttpRoute }
    }

    fn splits(&self, route: &Value, sides: &Sides<'_>) -> Result<Vec<Split>, Side> {
        self.read_weights(route, sides)
    }

    fn write(&self, route: &mut Value, sides: &Sides<'_>, weight: i64) {
        self.write_weights(route, sides, weight);
    }

    fn backend_name(&self, side: Side, sides: &Sides<'_>) -> String {
        let alone = if sides.is_local { "" } else { ", with none of another namespace beside it," };
        format!("the Service {}{alone}", sides.service(side))
    }

    /// Every parent must have accepted the current generation. Some, such as Linkerd, do not say which they mean.
    fn acceptance(&self, route: &Value) -> Option<Acceptance> {
        let of_condition = |report: &Value, kind: &str| {
            let condition = report.items("/conditions").iter().find(|it| it["type"] == kind && it["status"] == "True");
            match condition.map(|it| it.integer("/observedGeneration")) {
                Some(seen) if seen == route.integer("/metadata/generation") => Acceptance::Accepted,
                Some(None) => Acceptance::Unreported,
                _ => Acceptance::Pending,
            }
        };
        let (reports, namespace) = (route.items("/status/parents"), route.text("/metadata/namespace"));
        let about = |parent: ParentRef<'_>| {
            reports.iter().filter(|report| ParentRef::of(&report["parentRef"], namespace) == parent).collect_vec()
        };
        let of_parent = |parent: &Value| {
            let parent = ParentRef::of(parent, namespace);
            // A gateway that does not support ports in a reference may leave the port out of its report.
            let own = Some(about(parent))
                .filter(|own| !own.is_empty())
                .unwrap_or_else(|| about(ParentRef { port: None, ..parent }));
            let each = own.into_iter().flat_map(|it| ["Accepted", "ResolvedRefs"].map(|kind| of_condition(it, kind)));
            each.min().unwrap_or_default()
        };
        Some(route.items("/spec/parentRefs").iter().map(of_parent).min().unwrap_or_default())
    }

    fn header_rules(&self) -> Option<&dyn HeaderRules> {
        if self.skips_headers { None } else { Some(self) }
    }
}

/// A request must have all the headers. Our rules are known by those, since older CRDs drop a rule's name.
impl HeaderRules for Gateway {
    fn add(&self, route: &mut Value, sides: &Sides<'_>, header_route: &HeaderRoute) {
        let headers = header_route.matches.iter().map(header).collect_vec();
        // A match can test a header only once.
        let is_tested = |own: &Value| headers.iter().any(|it| it.text("/name").eq_ignore_ascii_case(own.text("/name")));
        let narrow = |mut own: Value| {
            let all = [own.items("/headers"), &headers].concat();
            let is_free = !own.items("/headers").iter().any(is_tested);
            set(&mut own, &["headers"], all);
            is_free.then_some(own)
        };
        insert_before(route, RULES, |rule| {
            let mut copy = self.backend(rule, Side::Stable, sides).and(self.canary_only(rule, sides))?;
            let matches = matches_of(rule, "matches").into_iter().filter_map(narrow).collect_vec();
            set(&mut copy, &["matches"], Some(matches).filter(|matches| !matches.is_empty())?);
            Some(copy)
        });
    }

    fn remove(&self, route: &mut Value, sides: &Sides<'_>, header_route: &HeaderRoute) {
        let headers = header_route.matches.iter().map(header).collect_vec();
        let is_like_ours = |rule: &Value| {
            self.is_canary_only(rule, sides)
                && matches_of(rule, "matches").iter().all(|own| own.items("/headers").ends_with(&headers))
        };
        let Some(rules) = route.pointer_mut(RULES).and_then(Value::as_array_mut) else { return };
        // Ours is the nearest before each steered rule. One before that is the user's.
        let mut is_sought = false;
        for index in (0..rules.len()).rev() {
            if self.backend(&rules[index], Side::Stable, sides).is_some() {
                is_sought = true;
            } else if is_sought && is_like_ours(&rules[index]) {
                rules.remove(index);
                is_sought = false;
            }
        }
    }
}

fn header(HeaderMatch { header_name, header_value }: &HeaderMatch) -> Value {
    let (kind, value) = match header_value {
        ValueMatch { exact, .. } if !exact.is_empty() => ("Exact", exact.clone()),
        ValueMatch { prefix, .. } if !prefix.is_empty() => {
            ("RegularExpression", format!("^{}.*", regex::escape(prefix)))
        }
        ValueMatch { regex, .. } => ("RegularExpression", regex.clone()),
    };
    json!({"name": header_name, "type": kind, "value": value})
}
