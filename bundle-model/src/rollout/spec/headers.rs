//! Reads the steps that set header routes.

use itertools::Itertools;
use regex::Regex;

use crate::{
    api::{CanaryStrategy, HeaderMatch, HeaderRoute, ValueMatch},
    invalid_spec::InvalidSpec,
    names,
    rollout::router::Route,
};

const MAX_MANAGED_ROUTES: usize = 16;

/// Those in force at each step, in the order of `managedRoutes`.
pub(super) fn header_routes(canary: &CanaryStrategy, routes: &[Route]) -> Result<Vec<Vec<HeaderRoute>>, InvalidSpec> {
    let managed =
        canary.traffic_routing.iter().flat_map(|routing| &routing.managed_routes).map(|it| &it.name).collect_vec();
    let are_named = managed.len() <= MAX_MANAGED_ROUTES && managed.iter().all(|name| names::is_dns_label(name));
    InvalidSpec::unless(are_named, "trafficRouting.managedRoutes", "takes up to 16 names, each a DNS label")?;
    let (mut in_force, mut at_each_step) = (Vec::<HeaderRoute>::new(), Vec::new());
    for (index, step) in canary.steps.iter().enumerate() {
        if let Some(wanted) = &step.set_header_route {
            let field = &format!("strategy.canary.steps[{index}].setHeaderRoute");
            InvalidSpec::unless(
                routes.iter().any(Route::routes_by_header),
                field,
                "needs a route of the Gateway API, Istio or ALB that takes header routes, in the Rollout's namespace",
            )?;
            InvalidSpec::unless(managed.contains(&&wanted.name), field, "must have a name from managedRoutes")?;
            let is_free = !routes.iter().any(|route| route.reserves(&wanted.name));
            InvalidSpec::unless(is_free, field, "must not have the name of ALB's action")?;
            wanted.matches.iter().try_for_each(|it| check(it, routes, field))?;
            in_force.retain(|other| other.name != wanted.name);
            in_force.extend((!wanted.matches.is_empty()).then(|| wanted.clone()));
            in_force.sort_by_key(|it| managed.iter().position(|name| **name == it.name));
        }
        at_each_step.push(in_force.clone());
    }
    Ok(at_each_step)
}

fn check(
    HeaderMatch { header_name, header_value }: &HeaderMatch,
    routes: &[Route],
    field: &str,
) -> Result<(), InvalidSpec> {
    let ValueMatch { exact, prefix, regex } = header_value;
    let is_token = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c);
    let rules = [
        (!header_name.is_empty() && header_name.chars().all(is_token), "needs the name of a header"),
        (
            [exact, prefix, regex].iter().filter(|it| !it.is_empty()).count() == 1,
            "needs one of exact, prefix and regex",
        ),
        (Regex::new(regex).is_ok(), "has a regex that is not valid"),
        (!exact.is_empty() || !routes.iter().any(Route::takes_only_exact_headers), "must be exact under ALB"),
    ];
    rules.into_iter().try_for_each(|(holds, problem)| InvalidSpec::unless(holds, field, problem))
}
