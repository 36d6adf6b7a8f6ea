//! The options of the traffic routers, and the kinds that they steer.

use std::collections::BTreeMap;

use kube_core::GroupVersionKind;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Unsupported, is_zero};

api_structs!(
    /// The routes that split traffic. All get the same weights.
    pub struct TrafficRouting {
        /// Gateway API routes.
        #[serde(rename = "gatewayAPI")]
        pub gateway_api: Option<GatewayRouting>,
        /// Istio's routes.
        pub istio: Option<IstioRouting>,
        /// A TraefikService.
        pub traefik: Option<TraefikRouting>,
        /// Ingresses of ingress-nginx.
        pub nginx: Option<NginxRouting>,
        /// Ingresses of the AWS Load Balancer Controller.
        pub alb: Option<AlbRouting>,
        /// Argo's spelling of gatewayAPI, under the key argoproj-labs/gatewayAPI.
        pub plugins: BTreeMap<String, GatewayRouting>,
        /// The header routes that steps may set, in their order of precedence.
        pub managed_routes: Vec<ManagedRoute>,
        /// The weight of all traffic. 100 if unset.
        pub max_traffic_weight: Option<i64>,
        #[serde(flatten)]
        pub other: Unsupported,
    }

    /// Gateway API routes.
    pub struct GatewayRouting {
        /// An HTTPRoute's name.
        pub http_route: String,
        /// A GRPCRoute's name.
        pub grpc_route: String,
        /// More HTTPRoutes.
        pub http_routes: Vec<GatewayRouteRef>,
        /// More GRPCRoutes.
        pub grpc_routes: Vec<GatewayRouteRef>,
        /// Their namespace. The Rollout's if unset.
        pub namespace: String,
        #[serde(flatten)]
        pub other: Unsupported,
    }

    /// Names a Gateway API route.
    pub struct GatewayRouteRef {
        /// Its name.
        pub name: String,
        /// It gets the header routes too.
        pub use_header_routes: bool,
    }

    /// Istio's routes.
    pub struct IstioRouting {
        /// A VirtualService.
        pub virtual_service: Option<VirtualServiceRef>,
        /// More of them.
        pub virtual_services: Vec<VirtualServiceRef>,
        /// Split by subset, and not by Service.
        pub destination_rule: Option<DestinationRuleRef>,
        #[serde(flatten)]
        pub other: Unsupported,
    }

    /// Names a VirtualService.
    pub struct VirtualServiceRef {
        /// Its name.
        pub name: String,
        /// Its HTTP routes to steer. If unset, all that have the stable side.
        pub routes: Vec<String>,
        /// Its TLS routes to steer. If unset, all that have both sides.
        pub tls_routes: Vec<PortRoute>,
        /// Its TCP routes to steer. If unset, all that have both sides.
        pub tcp_routes: Vec<PortRoute>,
        #[serde(flatten)]
        pub other: Unsupported,
    }

    /// Names a TLS or TCP route by what it matches.
    #[derive(Eq)]
    pub struct PortRoute {
        /// Its port.
        pub port: i64,
        /// All its SNI hosts.
        pub sni_hosts: Vec<String>,
    }

    /// Names a DestinationRule.
    pub struct DestinationRuleRef {
        /// Its name.
        pub name: String,
        /// The subset of the stable pods.
        pub stable_subset_name: String,
        /// The subset of the new pods.
        pub canary_subset_name: String,
        #[serde(flatten)]
        pub other: Unsupported,
    }

    /// A TraefikService.
    pub struct TraefikRouting {
        /// Its name.
        pub weighted_traefik_service_name: String,
        #[serde(flatten)]
        pub other: Unsupported,
    }

    /// Ingresses of ingress-nginx. Each gets a canary Ingress beside it.
    pub struct NginxRouting {
        /// An Ingress that has the stable Service.
        pub stable_ingress: String,
        /// More of them.
        pub stable_ingresses: Vec<String>,
        /// nginx.ingress.kubernetes.io if unset.
        pub annotation_prefix: String,
        /// Annotations for the canary Ingress, without that prefix.
        pub additional_ingress_annotations: BTreeMap<String, String>,
        /// Annotations for it, with their whole keys.
        pub canary_ingress_annotations: BTreeMap<String, String>,
        #[serde(flatten)]
        pub other: Unsupported,
    }

    /// Ingresses of the AWS Load Balancer Controller.
    pub struct AlbRouting {
        /// An Ingress with a backend whose port is named use-annotation.
        pub ingress: String,
        /// More of them.
        pub ingresses: Vec<String>,
        /// That backend's name. stableService if unset.
        pub root_service: String,
        /// The port of the two Services.
        pub service_port: i64,
        /// alb.ingress.kubernetes.io if unset.
        pub annotation_prefix: String,
        /// Keep a client on one side.
        pub stickiness_config: Stickiness,
        #[serde(flatten)]
        pub other: Unsupported,
    }

    /// Whether a client stays on one side.
    pub struct Stickiness {
        /// It does.
        pub enabled: bool,
        /// For how long.
        pub duration_seconds: i64,
    }

    /// Names a header route.
    pub struct ManagedRoute {
        /// Its name.
        pub name: String,
    }

    /// Sends requests with certain headers to the new pods, whatever the weight.
    #[derive(Eq, Hash)]
    pub struct HeaderRoute {
        /// One of managedRoutes.
        pub name: String,
        /// The headers. With none, the route is removed.
        #[serde(rename = "match")]
        pub matches: Vec<HeaderMatch>,
    }

    /// A test of one header.
    #[derive(Eq, Hash)]
    pub struct HeaderMatch {
        /// Its name.
        pub header_name: String,
        /// Its value.
        pub header_value: ValueMatch,
    }

    /// A test of a text. It has exactly one key.
    #[derive(Eq, Hash)]
    pub struct ValueMatch {
        /// It is this.
        pub exact: String,
        /// It starts with this.
        pub prefix: String,
        /// It matches this regular expression.
        pub regex: String,
    }
);

/// An object that a Rollout steers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct TrafficObject {
    /// Its kind.
    pub kind: TrafficKind,
    /// Its name.
    pub name: String,
    /// Its namespace, if that is not the Rollout's.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub namespace: String,
}

impl TrafficObject {
    /// In the Rollout's namespace.
    pub fn new(kind: TrafficKind, name: &str) -> Self {
        Self { kind, name: name.into(), namespace: String::new() }
    }

    pub fn namespace_or<'a>(&'a self, rollouts: &'a str) -> &'a str {
        if self.namespace.is_empty() { rollouts } else { &self.namespace }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum TrafficKind {
    Service,
    #[serde(rename = "HTTPRoute")]
    HttpRoute,
    #[serde(rename = "GRPCRoute")]
    GrpcRoute,
    VirtualService,
    DestinationRule,
    TraefikService,
    Ingress,
}

impl TrafficKind {
    pub const ALL: [Self; 7] = [
        Self::Service,
        Self::HttpRoute,
        Self::GrpcRoute,
        Self::VirtualService,
        Self::DestinationRule,
        Self::TraefikService,
        Self::Ingress,
    ];

    /// Its group, the version through which it is read and written, and its name.
    fn coordinates(self) -> [&'static str; 3] {
        match self {
            Self::Service => ["", "v1", "Service"],
            Self::HttpRoute => ["gateway.networking.k8s.io", "v1", "HTTPRoute"],
            Self::GrpcRoute => ["gateway.networking.k8s.io", "v1", "GRPCRoute"],
            // Every release of Istio from 1.5 on serves this version.
            Self::VirtualService => ["networking.istio.io", "v1beta1", "VirtualService"],
            Self::DestinationRule => ["networking.istio.io", "v1beta1", "DestinationRule"],
            Self::TraefikService => ["traefik.io", "v1alpha1", "TraefikService"],
            Self::Ingress => ["networking.k8s.io", "v1", "Ingress"],
        }
    }

    pub fn gvk(self) -> GroupVersionKind {
        let [group, version, name] = self.coordinates();
        GroupVersionKind::gvk(group, version, name)
    }

    pub fn group(self) -> &'static str {
        self.coordinates()[0]
    }

    pub fn name(self) -> &'static str {
        self.coordinates()[2]
    }

    /// Whether it chooses the pods of a side, and has no weights.
    pub fn selects_pods(self) -> bool {
        matches!(self, Self::Service | Self::DestinationRule)
    }
}
