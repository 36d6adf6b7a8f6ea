//! The AWS Load Balancer Controller, which reads weights from an annotation of the Ingress.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    interface::{HeaderRules, Router, Sides, Split},
    weighted::{MAX_WEIGHT, insert_before, pointers, remove_from},
};
use crate::{
    api::{AlbRouting, HeaderRoute, TrafficKind},
    invalid_spec::InvalidSpec,
    names,
    object::{Lookup, set},
    rollout::Side,
};

const FIELD: &str = "trafficRouting.alb";
const PREFIX: &str = "alb.ingress.kubernetes.io";
/// The port of a backend that names an action, and not a Service.
const BY_ANNOTATION: &str = "use-annotation";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Alb {
    action: String,
    port: i64,
    prefix: String,
    sticky_seconds: Option<i64>,
}

impl Alb {
    /// Each Ingress's name, and its router.
    pub(super) fn of(
        options: &AlbRouting,
        stable_service: &str,
        full: i64,
    ) -> Result<Vec<(String, Self)>, InvalidSpec> {
        InvalidSpec::if_any(&options.other, FIELD)?;
        let or = |text: &String, default: &str| if text.is_empty() { default.into() } else { text.clone() };
        let router = Self {
            action: or(&options.root_service, stable_service),
            port: options.service_port,
            prefix: or(&options.annotation_prefix, PREFIX),
            sticky_seconds: options.stickiness_config.enabled.then_some(options.stickiness_config.duration_seconds),
        };
        let rules = [
            (names::is_dns_label(&router.action), "needs a rootService"),
            ((1..=65535).contains(&router.port), "needs a servicePort"),
            (
                router.sticky_seconds.is_none_or(|it| (1..=604_800).contains(&it)),
                "needs a stickiness of 1 to 604800 seconds",
            ),
            (full <= 999, "takes a maxTrafficWeight of at most 999"),
        ];
        rules.into_iter().try_for_each(|(holds, problem)| InvalidSpec::unless(holds, FIELD, problem))?;
        let single = Some(&options.ingress).filter(|name| !name.is_empty());
        Ok(single.into_iter().chain(&options.ingresses).map(|name| (name.clone(), router.clone())).collect())
    }

    fn key(&self, kind: &str, action: &str) -> String {
        format!("{}/{kind}.{action}", self.prefix)
    }

    fn forward(&self, route: &mut Value, action: &str, weights: &[(&str, i64)]) {
        let group = |(service, weight): &(&str, i64)| json!({"ServiceName": service, "ServicePort": self.port.to_string(), "Weight": weight});
        let mut config = json!({"TargetGroups": weights.iter().map(group).collect_vec()});
        if let Some(seconds) = self.sticky_seconds {
            config["TargetGroupStickinessConfig"] = json!({"Enabled": true, "DurationSeconds": seconds});
        }
        let text = json!({"Type": "forward", "ForwardConfig": config}).to_string();
        set(route, &["metadata", "annotations", &self.key("actions", action)], text);
    }
}

fn uses(backend: &Value, action: &str) -> bool {
    backend.text("/service/name") == action && backend.text("/service/port/name") == BY_ANNOTATION
}

/// Pointers to each rule's list of paths.
fn path_lists(route: &Value) -> Vec<String> {
    pointers(route, "/spec/rules", |_| true).into_iter().map(|rule| rule + "/http/paths").collect()
}

impl Router for Alb {
    fn kind(&self) -> TrafficKind {
        TrafficKind::Ingress
    }

    /// The action need not exist yet.
    fn splits(&self, route: &Value, sides: &Sides<'_>) -> Result<Vec<Split>, Side> {
        let paths = route.items("/spec/rules").iter().flat_map(|rule| rule.items("/http/paths"));
        let mut backends = paths.map(|path| &path["backend"]).chain([&route["spec"]["defaultBackend"]]);
        if !backends.any(|backend| uses(backend, &self.action)) {
            return Err(Side::Stable);
        }
        let action: Value = route.json_annotation(&self.key("actions", &self.action)).unwrap_or_default();
        let weight = |service: &str| {
            let group = action.items("/ForwardConfig/TargetGroups").iter().find(|it| it["ServiceName"] == service);
            group.and_then(|group| group.integer("/Weight")).unwrap_or(0).clamp(0, MAX_WEIGHT)
        };
        Ok(vec![Split { stable: weight(sides.stable), canary: weight(sides.canary) }])
    }

    /// In the order of their names, so that a swap of sides changes nothing.
    fn write(&self, route: &mut Value, sides: &Sides<'_>, weight: i64) {
        let weights = itertools::sorted([(sides.stable, sides.full - weight), (sides.canary, weight)]).collect_vec();
        self.forward(route, &self.action, &weights);
    }

    /// Git may not have the annotation, and then no apply would take the canary Service out of it.
    fn release(&self, route: &mut Value, sides: &Sides<'_>) {
        self.forward(route, &self.action, &[(sides.stable, sides.full)]);
    }

    fn backend_name(&self, _: Side, _: &Sides<'_>) -> String {
        format!("{} with the port {BY_ANNOTATION}", self.action)
    }

    fn header_rules(&self) -> Option<&dyn HeaderRules> {
        Some(self)
    }
}

/// A request must have each header, with any of the values that are listed for it.
impl HeaderRules for Alb {
    fn add(&self, route: &mut Value, sides: &Sides<'_>, HeaderRoute { name, matches }: &HeaderRoute) {
        let condition = |header: &String| {
            let values = matches.iter().filter(|it| it.header_name == *header).map(|it| &it.header_value.exact);
            json!({"field": "http-header", "httpHeaderConfig": {"httpHeaderName": header, "values": values.collect_vec()}})
        };
        let conditions: Value = matches.iter().map(|it| &it.header_name).unique().map(condition).collect();
        // The conditions of the action that it narrows still hold.
        let inherited: Value = route.json_annotation(&self.key("conditions", &self.action)).unwrap_or_default();
        let all = json!([inherited.items(""), conditions.items("")].concat());
        set(route, &["metadata", "annotations", &self.key("conditions", name)], all.to_string());
        self.forward(route, name, &[(sides.canary, sides.full)]);
        for paths in path_lists(route) {
            insert_before(route, &paths, |path| {
                let mut copy = Some(path.clone()).filter(|path| uses(&path["backend"], &self.action))?;
                set(&mut copy, &["backend", "service", "name"], name.as_str());
                Some(copy)
            });
        }
    }

    fn remove(&self, route: &mut Value, _: &Sides<'_>, HeaderRoute { name, .. }: &HeaderRoute) {
        for kind in ["actions", "conditions"] {
            route.remove("/metadata/annotations", &self.key(kind, name));
        }
        for paths in path_lists(route) {
            remove_from(route, &paths, |path| uses(&path["backend"], name));
        }
    }

    fn reserves(&self, name: &str) -> bool {
        name == self.action
    }

    fn is_exact_only(&self) -> bool {
        true
    }
}
