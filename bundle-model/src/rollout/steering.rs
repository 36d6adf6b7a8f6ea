//! Changes the objects that a Rollout steers, and gives them back.

use std::borrow::Cow;

use kube_core::ApiResource;
use serde_json::{Value, json};

use super::{
    ReferenceFault, Side,
    marks::Mark,
    router::Route,
    selector::{Selector, label_subset, pin, selected_hash, selected_labels, unpin},
};
use crate::{
    api::{HeaderRoute, Rollout, TrafficObject},
    metadata::child_metadata,
};

pub const FINALIZER: &str = "ballast.dev/release-traffic";

/// A route's object, up to date with its source if it has one. It is new if it has yet to be made.
pub(super) fn route_object<'a>(
    rollout: &Rollout,
    route: &Route,
    find: &impl Fn(&TrafficObject) -> Option<&'a Value>,
) -> Result<Cow<'a, Value>, ReferenceFault> {
    let require = |object: TrafficObject| find(&object).ok_or(ReferenceFault::Missing(object));
    let Some(source) = route.source() else { return require(route.object()).map(Cow::Borrowed) };
    let mut object = match find(&route.object()) {
        Some(live) if Mark::of(live, rollout).is_none() => return Err(ReferenceFault::NameTaken(route.object())),
        Some(live) => live.clone(),
        None => {
            let ApiResource { api_version, kind, .. } = ApiResource::from_gvk(&source.kind.gvk());
            json!({"apiVersion": api_version, "kind": kind, "metadata": child_metadata(rollout, &route.name)})
        }
    };
    route.derive(&mut object, require(source)?)?;
    Ok(Cow::Owned(object))
}

/// The objects that must change for the routes to have a weight and these header routes, each as it is to be.
pub fn route_changes<'a>(
    rollout: &Rollout,
    routes: &[Route],
    (weight, headers): (i64, &[HeaderRoute]),
    find: &impl Fn(&TrafficObject) -> Option<&'a Value>,
) -> Vec<(TrafficObject, Value)> {
    let mut changes = Vec::new();
    for route in routes {
        if let Some((source, mut object)) = route.source().and_then(|it| Some((it.clone(), find(&it)?.clone()))) {
            Mark::Source.leave(&mut object, rollout);
            changes.push((source, object));
        }
        if let Ok(mut object) = route_object(rollout, route, find).map(Cow::into_owned) {
            let (before, headers) =
                (marked_headers(&object, rollout), if route.routes_by_header() { headers } else { &[] });
            route.write(&mut object, weight);
            route.write_headers(&mut object, &before, headers);
            Mark::Route { route: route.clone().into(), headers: headers.into() }.leave(&mut object, rollout);
            changes.push((route.object(), object));
        }
    }
    changes.retain(|(object, wanted)| find(object) != Some(wanted));
    changes
}

pub(super) fn marked_headers(route: &Value, rollout: &Rollout) -> Vec<HeaderRoute> {
    if let Some(Mark::Route { headers, .. }) = Mark::of(route, rollout) { headers } else { Vec::new() }
}

/// The object as it is without the Rollout. `None` if the Rollout made it.
pub fn released(live: &Value, rollout: &Rollout) -> Option<Value> {
    let mut object = live.clone();
    match Mark::take(&mut object, rollout) {
        Some(Mark::Route { route, .. }) if route.source().is_some() => return None,
        Some(Mark::Route { route, headers }) => {
            route.write_headers(&mut object, &headers, &[]);
            route.release(&mut object);
        }
        Some(Mark::Selector) => unpin(&mut object),
        Some(Mark::Subsets(subsets)) => {
            for side in Side::BOTH {
                label_subset(&mut object, &subsets, side, None);
            }
        }
        Some(Mark::Source) | None => {}
    }
    Some(object)
}

/// Lays what Rollouts own in a live object over its Git version, so that an apply leaves it be and a comparison does
/// not see it.
pub fn overlay(desired: &mut Value, live: &Value) {
    for (_, mark) in Mark::all(live) {
        match mark {
            Mark::Route { route, headers } => {
                route.read(live).into_iter().for_each(|weight| route.write(desired, weight));
                route.write_headers(desired, &[], &headers);
            }
            Mark::Selector if selected_hash(live).is_some() && desired["spec"]["selector"].is_object() => {
                pin(desired, &selected_labels(live));
            }
            Mark::Subsets(subsets) => {
                for side in Side::BOTH {
                    label_subset(desired, &subsets, side, Selector::Subset(&subsets, side).selected(live));
                }
            }
            Mark::Selector | Mark::Source => {}
        }
    }
}
