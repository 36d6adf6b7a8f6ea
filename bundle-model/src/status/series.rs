//! Metrics for each GitRepo and HelmOp, by which an alert can reach its team.

use crate::api::{InterventionAction, Source, SourceStatus, keys};

pub struct SourceGauge {
    pub name: &'static str,
    pub help: &'static str,
    pub value: fn(&SourceStatus) -> i64,
}

pub const SOURCE_GAUGES: [SourceGauge; 5] = [
    SourceGauge { name: "source_ready", help: "1 if it is Ready.", value: |it| it.is_ready().into() },
    SourceGauge {
        name: "source_failed",
        help: "1 if its fetch or a deployment has failed.",
        value: |it| (!it.failure.is_empty()).into(),
    },
    SourceGauge {
        name: "source_drifted_objects",
        help: "Its objects that are modified or missing.",
        value: |it| it.resource_counts.modified.saturating_add(it.resource_counts.missing),
    },
    SourceGauge {
        name: "source_paused",
        help: "1 if it, or one of its bundles, is paused.",
        value: |it| it.holds.iter().any(|hold| hold.action == InterventionAction::Pause).into(),
    },
    SourceGauge {
        name: "source_rolled_back",
        help: "1 if a rollback holds.",
        value: |it| it.rollbacks().next().is_some().into(),
    },
];

/// Kubernetes allows no character in these values that would need escaping. `namespace` would be that of the scraped pod.
pub fn source_labels(source: &dyn Source) -> [(&'static str, String); 4] {
    let team = source.metadata().labels.as_ref().and_then(|labels| labels.get(keys::TEAM));
    let team = team.map_or(source.namespace(), String::as_str);
    [
        ("kind", source.kind().to_string()),
        ("workspace", source.namespace().into()),
        ("name", source.name().into()),
        ("team", team.into()),
    ]
}
