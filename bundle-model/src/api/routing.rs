//! The options of the traffic routers, and the kinds that they steer.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Unsupported;

api_structs!(
    /// The route that splits traffic. It has exactly one router.
    pub struct TrafficRouting {
        /// A Gateway API route.
        #[serde(rename = "gatewayAPI")]
        pub gateway_api: Option<GatewayRouting>,
        /// An Istio route.
        pub istio: Option<IstioRouting>,
        /// Argo's spelling of gatewayAPI, under the key argoproj-labs/gatewayAPI.
        pub plugins: BTreeMap<String, GatewayRouting>,
        /// The weight of all traffic. 100 if unset.
        pub max_traffic_weight: Option<i64>,
        #[serde(flatten)]
        pub other: Unsupported,
    }

    /// A Gateway API route.
    pub struct GatewayRouting {
        /// The HTTPRoute's name.
        pub http_route: String,
        /// Its namespace, which must be the Rollout's.
        pub namespace: String,
        #[serde(flatten)]
        pub other: Unsupported,
    }

    /// An Istio route.
    pub struct IstioRouting {
        /// The VirtualService.
        pub virtual_service: VirtualServiceRef,
        #[serde(flatten)]
        pub other: Unsupported,
    }

    /// Names a VirtualService.
    pub struct VirtualServiceRef {
        /// Its name.
        pub name: String,
        /// Its HTTP routes to steer. If unset, all that have the stable Service.
        pub routes: Vec<String>,
        #[serde(flatten)]
        pub other: Unsupported,
    }
);

/// A Service or route in the Rollout's namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct TrafficObject {
    /// Its kind.
    pub kind: TrafficKind,
    /// Its name.
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum TrafficKind {
    Service,
    #[serde(rename = "HTTPRoute")]
    HttpRoute,
    VirtualService,
}

impl TrafficKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Service => "Service",
            Self::HttpRoute => "HTTPRoute",
            Self::VirtualService => "VirtualService",
        }
    }

    pub fn group(self) -> &'static str {
        match self {
            Self::Service => "",
            Self::HttpRoute => "gateway.networking.k8s.io",
            Self::VirtualService => "networking.istio.io",
        }
    }
}
