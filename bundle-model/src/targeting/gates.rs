//! The gates that stop every change to a bundle in a cluster: pauses, freezes and windows.
//!
//! This is the one place that reads them. The answer goes into the BundleDeployment, where everything else finds it.

use kube_core::ResourceExt;

use super::schedule::Window;
use crate::{
    api::{Bundle, Cluster, ClusterGroup, Gate, GateReason, Schedule, Time, attributed},
    interventions::Interventions,
    text::{MAX_MESSAGE, clip, some_of},
};

/// What applies to the Bundles of one namespace.
#[derive(Default)]
pub struct Gates<'a> {
    pub interventions: Interventions<'a>,
    windows: Vec<Window<'a>>,
}

impl<'a> Gates<'a> {
    /// `schedules` are those beside the Bundles, and those beside their Clusters.
    pub fn new(interventions: Interventions<'a>, schedules: &[&'a Schedule]) -> Self {
        Self { windows: schedules.iter().map(|it| Window::of(it, interventions.now)).collect(), interventions }
    }

    /// When a gate next opens or closes by itself.
    pub fn next_change(&self) -> Option<Time> {
        self.windows.iter().filter_map(Window::next_change).chain(self.interventions.next_change()).min()
    }

    pub fn closed(&self, bundle: &Bundle, cluster: &Cluster, groups: &[&ClusterGroup]) -> Option<Gate> {
        let paused = |what: &str, until| Gate::new(GateReason::Paused, what, until);
        // What has left Git has no fleet.yaml to say that it is paused.
        let is_paused_in_spec = bundle.spec.paused && !bundle.is_deleted();
        match self.interventions.pause_of(bundle, cluster) {
            Some(pause) if !is_paused_in_spec || pause.spec.until.is_none() => {
                let subject = if pause.is_for_all() {
                    format!("everything in {}", pause.namespace().unwrap_or_default())
                } else {
                    "it".into()
                };
                Some(paused(
                    &attributed(&format!("{subject} is paused"), &pause.by(), &pause.reason()),
                    pause.spec.until,
                ))
            }
            _ if is_paused_in_spec => Some(paused("the bundle is paused", None)),
            _ if cluster.spec.paused => Some(paused("the Cluster is paused", None)),
            _ => self.closed_by_schedules(bundle, cluster, groups),
        }
    }

    fn closed_by_schedules(&self, bundle: &Bundle, cluster: &Cluster, groups: &[&ClusterGroup]) -> Option<Gate> {
        let applying = |namespace: &Option<String>| -> Vec<&Window<'_>> {
            let is_beside = |it: &&Window<'_>| it.schedule.metadata.namespace == *namespace;
            self.windows.iter().filter(is_beside).filter(|it| it.applies_to(cluster, groups)).collect()
        };
        // Each namespace is judged alone, so that a team's own window cannot open one that the cluster's owner has closed.
        [&cluster.metadata.namespace, &bundle.metadata.namespace].into_iter().find_map(|it| closed_by(&applying(it)))
    }
}

fn closed_by(windows: &[&Window<'_>]) -> Option<Gate> {
    let (mut freezes, mut allowing) = (Vec::new(), Vec::new());
    for Window { schedule, phase } in windows {
        let name = schedule.name_any();
        match phase {
            // It was meant to hold something back.
            Err(error) => {
                let what = format!("it is frozen, since the Schedule {name} is not valid: {error}");
                return Some(Gate::new(GateReason::Frozen, &clip(&what, MAX_MESSAGE), None));
            }
            Ok(phase) if schedule.spec.deny => freezes.extend(phase.is_open.then_some((name, phase.until))),
            Ok(phase) => allowing.push((name, *phase)),
        }
    }
    if let Some((name, until)) = freezes.into_iter().max_by_key(|(_, until)| (until.is_none(), *until)) {
        return Some(Gate::new(GateReason::Frozen, &format!("it is frozen by the Schedule {name}"), until));
    }
    let is_closed = !allowing.is_empty() && allowing.iter().all(|(_, phase)| !phase.is_open);
    is_closed.then(|| {
        let what = format!("the window of {} is closed", some_of(allowing.iter().map(|(name, _)| name), " and "));
        Gate::new(GateReason::OutsideWindow, &what, allowing.iter().filter_map(|(_, phase)| phase.until).min())
    })
}
