use kube_derive::CustomResource;

use super::{ClusterTarget, Condition, Time};

api_structs!(
    /// When a window opens, for how long, and for which clusters.
    #[derive(CustomResource)]
    #[kube(group = "fleet.cattle.io", version = "v1alpha1", namespaced, category = "fleet")]
    #[kube(derive = "Default", derive = "PartialEq", crates(kube_core = "::kube_core"))]
    #[kube(kind = "Schedule", status = "ScheduleStatus", doc = "Times at which clusters may change, or may not.")]
    #[kube(
        printcolumn = r#"{"name":"Schedule","type":"string","jsonPath":".spec.schedule"}"#,
        printcolumn = r#"{"name":"Duration","type":"string","jsonPath":".spec.duration"}"#,
        printcolumn = r#"{"name":"Deny","type":"boolean","jsonPath":".spec.deny"}"#,
        printcolumn = r#"{"name":"Active","type":"boolean","jsonPath":".status.active"}"#,
        printcolumn = r#"{"name":"Next","type":"string","jsonPath":".status.nextStartTime"}"#,
        printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
    )]
    pub struct ScheduleSpec {
        /// When each window starts: second, minute, hour, day, month, weekday and an optional year. Sunday is 1.
        pub schedule: String,
        /// How long each lasts, such as 2h30m.
        pub duration: String,
        /// The time zone, such as Europe/Berlin. UTC if unset.
        pub location: String,
        /// Make it a freeze: nothing changes during its windows, whatever another Schedule allows.
        pub deny: bool,
        /// The clusters. If unset, all for a freeze, and otherwise none.
        pub targets: ScheduleTargets,
    }

    /// The clusters of a Schedule.
    pub struct ScheduleTargets {
        /// A cluster must match one of these.
        pub clusters: Vec<ClusterTarget>,
    }

    /// Where the clock stands.
    pub struct ScheduleStatus {
        /// The generation of the spec that this status describes.
        pub observed_generation: i64,
        /// One of its windows is open.
        #[serde_with(skip_apply)]
        pub active: bool,
        /// When the next one starts.
        pub next_start_time: Option<Time>,
        /// The Clusters that it applies to.
        pub matching_clusters: Vec<String>,
        /// Ready, and Supported when it has something to say.
        pub conditions: Vec<Condition>,
    }
);
