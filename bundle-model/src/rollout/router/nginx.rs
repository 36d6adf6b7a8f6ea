//! ingress-nginx, which splits traffic between an Ingress and a canary Ingress with the same paths.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    interface::{Derivation, Router, Sides, Split},
    weighted::MAX_WEIGHT,
};
use crate::{
    api::{NginxRouting, TrafficKind},
    invalid_spec::InvalidSpec,
    names,
    object::{Lookup, set},
    rollout::Side,
};

const FIELD: &str = "trafficRouting.nginx";
const PREFIX: &str = "nginx.ingress.kubernetes.io";
const CLASS: &str = "kubernetes.io/ingress.class";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Nginx {
    source: String,
    prefix: String,
    annotations: BTreeMap<String, String>,
}

impl Nginx {
    /// The name of each canary Ingress, which is Argo's, and its router.
    pub(super) fn of(options: &NginxRouting, rollout: &str) -> Result<Vec<(String, Self)>, InvalidSpec> {
        InvalidSpec::if_any(&options.other, FIELD)?;
        let prefix = if options.annotation_prefix.is_empty() { PREFIX } else { &options.annotation_prefix };
        let whole = |key: &String| if key.starts_with(prefix) { key.clone() } else { format!("{prefix}/{key}") };
        let prefixed = options.additional_ingress_annotations.iter().map(|(key, value)| (whole(key), value.clone()));
        let annotations: BTreeMap<_, _> = prefixed.chain(options.canary_ingress_annotations.clone()).collect();
        let router = |source: &String| {
            InvalidSpec::unless(names::is_dns_subdomain(source), FIELD, "must name its Ingresses")?;
            let router = Self { source: source.clone(), prefix: prefix.into(), annotations: annotations.clone() };
            Ok((format!("{rollout}-{source}-canary"), router))
        };
        let single = Some(&options.stable_ingress).filter(|name| !name.is_empty());
        single.into_iter().chain(&options.stable_ingresses).map(router).collect()
    }

    fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.prefix)
    }
}

impl Router for Nginx {
    fn kind(&self) -> TrafficKind {
        TrafficKind::Ingress
    }

    fn splits(&self, route: &Value, _: &Sides<'_>) -> Result<Vec<Split>, Side> {
        let number = |name| route.annotation(&self.key(name))?.parse::<i64>().ok();
        let total = number("canary-weight-total").unwrap_or(100).clamp(0, MAX_WEIGHT);
        let canary = number("canary-weight").unwrap_or(0).clamp(0, total);
        Ok(vec![Split { stable: total - canary, canary }])
    }

    fn write(&self, route: &mut Value, sides: &Sides<'_>, weight: i64) {
        let own = [("canary", "true".into()), ("canary-weight", weight.to_string())];
        for (name, value) in own.into_iter().chain([("canary-weight-total", sides.full.to_string())]) {
            set(route, &["metadata", "annotations", &self.key(name)], value);
        }
    }

    fn derivation(&self) -> Option<&dyn Derivation> {
        Some(self)
    }
}

impl Derivation for Nginx {
    fn source(&self) -> &str {
        &self.source
    }

    /// Only the paths of the stable Service are copied, so that other workloads on the host get no canary.
    fn derive(&self, route: &mut Value, source: &Value, sides: &Sides<'_>) -> bool {
        let redirected = |path: &Value| {
            let mut path = Some(path.clone()).filter(|path| path.text("/backend/service/name") == sides.stable)?;
            set(&mut path, &["backend", "service", "name"], sides.canary);
            Some(path)
        };
        let rule = |rule: &Value| {
            let (mut copy, paths) =
                (rule.clone(), rule.items("/http/paths").iter().filter_map(redirected).collect_vec());
            set(&mut copy, &["http", "paths"], Some(paths).filter(|paths| !paths.is_empty())?);
            Some(copy)
        };
        route["spec"] = json!({"rules": source.items("/spec/rules").iter().filter_map(rule).collect_vec()});
        for (key, value) in ["ingressClassName", "tls"].iter().filter_map(|key| Some((key, source["spec"].get(key)?))) {
            set(route, &["spec", key], value.clone());
        }
        let own = self.annotations.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        for (key, value) in source.annotation(CLASS).map(|class| (CLASS, class)).into_iter().chain(own) {
            set(route, &["metadata", "annotations", key], value);
        }
        !route.items("/spec/rules").is_empty()
    }
}
