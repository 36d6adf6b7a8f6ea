//! Checks the variables of health checks, which are the top-level fields of the objects that they judge.
//!
//! The agent takes an unknown one for a field that is yet to be written, so it would wait for ever or miss a failure.

use std::{collections::BTreeSet, slice};

use super::{Catalog, Tolerance, suggestion};
use crate::{
    api::HealthCheck,
    cause::{Cause, Place, Reason},
    manifest::Manifest,
    object::{ObjectId, group_of},
    readiness::{check_for, variables_of},
    source::FleetYaml,
    yaml::{Segment, dotted},
};

/// The fields that an object may have whatever is known of its kind.
const USUAL_FIELDS: [&str; 5] = ["apiVersion", "kind", "metadata", "spec", "status"];

impl Catalog {
    /// The variables in a bundle's checks that neither the kind's schema nor any of the bundle's `objects` has.
    pub fn unknown_variables(
        &self,
        config: &FleetYaml,
        objects: &[&Manifest],
        tolerance: &Tolerance<'_>,
    ) -> Vec<Cause> {
        let mut causes = Vec::new();
        for (place, options) in config.placed_options() {
            for (index, check) in options.health_checks.iter().enumerate() {
                let group = group_of(&check.api_version);
                if tolerance.skips(&ObjectId::new(group, &check.kind, "", "")) {
                    continue;
                }
                let known = self.fields_for(check, objects);
                let subject = if check.kind.is_empty() { &check.api_version } else { &check.kind };
                for (key, variable) in variables_of(check).filter(|(_, variable)| !known.contains(variable.as_str())) {
                    let own = [Segment::Key("healthChecks".into()), Segment::Index(index), Segment::Key(key.into())];
                    let nearest = suggestion::nearest(&variable, known.iter().copied());
                    let nearest = nearest.map(|it| format!("; the nearest is {it}")).unwrap_or_default();
                    let message =
                        format!("{} reads {variable}, which is not a field of {subject}{nearest}", dotted(&own));
                    let place =
                        Place { field: [place.as_slice(), &own].concat(), ..Place::new(Place::OPTIONS_FILE, 0) };
                    causes.push(Cause::new(Reason::InvalidSpec, message).naming(place));
                }
            }
        }
        causes
    }

    fn fields_for<'a>(&'a self, check: &'a HealthCheck, objects: &[&'a Manifest]) -> BTreeSet<&'a str> {
        let judged = objects.iter().filter(|it| check_for(slice::from_ref(check), &it.id).is_some());
        let written = judged.filter_map(|it| it.body.as_object()).flat_map(|body| body.keys().map(String::as_str));
        let declared = self.top_level_fields(group_of(&check.api_version), &check.kind);
        USUAL_FIELDS.into_iter().chain(declared).chain(written).collect()
    }
}
