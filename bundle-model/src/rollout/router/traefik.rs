//! Traefik's weighted TraefikService.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    interface::{Router, Sides, Split},
    weighted::Weighted,
};
use crate::{
    api::{TraefikRouting, TrafficKind},
    invalid_spec::InvalidSpec,
    object::set,
    rollout::Side,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traefik;

impl Traefik {
    /// The TraefikService's name, and its router.
    pub(super) fn of(options: &TraefikRouting) -> Result<Vec<(String, Self)>, InvalidSpec> {
        InvalidSpec::if_any(&options.other, "trafficRouting.traefik")?;
        Ok(vec![(options.weighted_traefik_service_name.clone(), Self)])
    }
}

impl Weighted for Traefik {
    const BACKENDS: &str = "services";
    const DEFAULT_WEIGHT: i64 = 1;

    fn steered(&self, _: &Value, _: &Sides<'_>) -> Vec<String> {
        vec!["/spec/weighted".into()]
    }

    fn leads_to(&self, backend: &Value, side: Side, sides: &Sides<'_>) -> bool {
        sides.is_named_by(backend, side)
    }

    fn redirect(&self, backend: &mut Value, sides: &Sides<'_>) {
        set(backend, &["name"], sides.canary);
    }
}

impl Router for Traefik {
    fn kind(&self) -> TrafficKind {
        TrafficKind::TraefikService
    }

    fn splits(&self, route: &Value, sides: &Sides<'_>) -> Result<Vec<Split>, Side> {
        self.read_weights(route, sides)
    }

    fn write(&self, route: &mut Value, sides: &Sides<'_>, weight: i64) {
        self.write_weights(route, sides, weight);
    }
}
