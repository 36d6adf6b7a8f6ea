//! What is chosen from pods, Events and hooks, and how it is worded.

use bundle_model::{
    api::BundleDeployment,
    explain::{
        Evidence, Gap, HookInterest, Lineage, LogTail, ObjectEvent, PodTrouble,
        logs::{ContainerRun, belongs_to},
        refusals, troubled_pods,
    },
    object::{Lookup, merge},
};
use serde_json::{Value, json};

use crate::support::{typed, yaml};

fn pod(status: &str) -> Value {
    let mut pod = yaml(
        "{metadata: {name: p, uid: u}, status: {phase: Running},
          spec: {restartPolicy: Always, containers: [{name: main, resources: {limits: {memory: 1Gi}}}]}}",
    );
    merge(&mut pod["status"], &yaml(status));
    pod
}

fn main_is(status: &str) -> String {
    format!("containerStatuses: [{{name: main, {status}}}]")
}

fn event(second: u32, reason: &str, message: &str) -> Value {
    json!({"involvedObject": {"kind": "Pod", "name": "p", "uid": "u"}, "type": "Warning", "reason": reason, "message": message,
        "lastTimestamp": format!("2026-01-01T00:00:{second:02}Z")})
}

#[test]
fn a_pod_says_what_holds_it_up_and_which_log_tells_more() {
    let crashed = "lastState: {terminated: {exitCode: 3, reason: Error}}, restartCount: 2";
    let restarted = |unready_since: &str| {
        let running = main_is(&format!("state: {{running: {{startedAt: '2026-01-01T10:00:00Z'}}}}, {crashed}"));
        let unready = format!(
            "{{type: Ready, status: 'False', reason: Unready, lastTransitionTime: '2026-01-01T{unready_since}Z'}}"
        );
        format!("{{{running}, conditions: [{unready}]}}")
    };
    let exited = "container main exited with 3 (Error, 2 restarts)";
    let after_init = |init: &str| {
        let main = main_is("state: {waiting: {reason: PodInitializing}}");
        format!(
            "{{phase: Pending, {main}, initContainerStatuses: [{{name: done, state: {{terminated: {{exitCode: 0}}}}}}, {{name: setup, state: {init}}}]}}"
        )
    };
    for (status, expected, previous) in [
        (main_is("state: {waiting: {reason: ErrImagePull, message: not found}}"), "ErrImagePull: not found", None),
        (main_is(&format!("state: {{waiting: {{reason: CrashLoopBackOff}}}}, {crashed}")), exited, Some(true)),
        (main_is(&format!("state: {{waiting: {{reason: ImagePullBackOff}}}}, {crashed}")), "ImagePullBackOff", None),
        (restarted("09:59:00"), exited, Some(true)),
        (restarted("11:00:00"), "Unready", None),
        (main_is("state: {terminated: {exitCode: 0}}"), "container main exited with 0", Some(false)),
        (
            main_is("state: {terminated: {exitCode: 137, reason: OOMKilled}}"),
            "container main exited with 137 (OOMKilled, memory limit 1Gi)",
            Some(false),
        ),
        (after_init("{terminated: {exitCode: 1, message: bad}}"), "init container setup exited with 1: bad", Some(false)),
        (after_init("{waiting: {reason: ErrImagePull}}"), "init container setup: ErrImagePull", None),
        (
            "{phase: Pending, conditions: [{type: PodScheduled, status: 'False', reason: Unschedulable, message: no node}]}".into(),
            "Unschedulable: no node",
            None,
        ),
        ("{phase: Failed, reason: Evicted, message: low on disk}".into(), "Evicted: low on disk", None),
    ] {
        let trouble = PodTrouble::of(&pod(&status)).unwrap();
        let log = LogTail::of_crash(&trouble).map(|log| log.previous);
        assert_eq!((trouble.to_string(), log), (format!("pod p: {expected}"), previous), "{status}");
    }
    assert_eq!(PodTrouble::of(&pod(&main_is("state: {running: {}}"))), None);
}

#[test]
fn an_evicted_pod_does_not_hide_an_older_one_that_is_still_trying() {
    let mut pods =
        ["phase: Pending", "{phase: Failed, reason: Evicted}", "phase: Pending", "phase: Succeeded"].map(pod);
    for (index, pod) in pods.iter_mut().enumerate() {
        pod["metadata"]["creationTimestamp"] = index.to_string().into();
    }
    let order = troubled_pods(&pods).into_iter().map(|pod| pod.text("/metadata/creationTimestamp"));
    assert_eq!(order.collect::<Vec<_>>(), ["2", "0", "1"]);
}

#[test]
fn only_the_events_of_the_stage_that_a_pod_is_at_are_shown() {
    let mut of_namesake = event(9, "Unhealthy", "Startup probe failed");
    of_namesake["involvedObject"]["uid"] = "earlier".into();
    let of_start = [
        event(0, "FailedScheduling", "no node"),
        event(1, "FailedMount", "no secret"),
        event(2, "Failed", "Failed to pull: denied"),
        event(3, "Failed", "Error: ErrImagePull"),
        event(4, "BackOff", "Back-off"),
        of_namesake,
    ];
    let shown = |status: &str, more: &[Value]| {
        let pod = pod(status);
        let events = ObjectEvent::of_pod(&[&of_start, more].concat(), &pod, &PodTrouble::of(&pod).unwrap());
        events.into_iter().map(|event| event.message).collect::<Vec<_>>()
    };
    assert_eq!(shown(&main_is("state: {waiting: {reason: ContainerCreating}}"), &[]), ["no secret"]);
    assert_eq!(shown(&main_is("state: {waiting: {reason: ImagePullBackOff}}"), &[]), ["Failed to pull: denied"]);
    assert!(
        shown(&main_is("state: {waiting: {reason: ErrImagePull, message: 'Failed to pull: denied'}}"), &[]).is_empty()
    );
    let probes = [
        event(7, "Unhealthy", "(combined from similar events): Readiness probe failed: 503"),
        event(5, "Unhealthy", "Readiness probe failed: refused"),
        event(6, "Unhealthy", "Liveness probe failed"),
    ];
    let unready = "conditions: [{type: Ready, status: 'False'}]";
    assert_eq!(shown(unready, &probes), ["Readiness probe failed: 503", "Liveness probe failed"]);
}

#[test]
fn a_refusal_counts_while_its_workload_lacks_pods_and_a_claims_event_until_it_is_bound() {
    let events = [event(1, "FailedCreate", "quota"), event(2, "FailedCreate", "policy"), event(3, "Other", "other")];
    assert_eq!(refusals(&events).map(|(_, event)| event.message).collect::<Vec<_>>(), ["policy"]);
    for (workload, lacks_pods) in [
        ("{kind: StatefulSet, spec: {replicas: 2}, status: {replicas: 1}}", true),
        ("{kind: ReplicaSet, spec: {replicas: 0}}", false),
        ("{kind: DaemonSet, status: {desiredNumberScheduled: 2, currentNumberScheduled: 1}}", true),
        ("{kind: DaemonSet, status: {desiredNumberScheduled: 2, currentNumberScheduled: 2}}", false),
        ("{kind: Job}", true),
        ("{kind: Job, status: {active: 1}}", false),
    ] {
        assert_eq!(Lineage::of(&yaml(workload)).lacks_pods, lacks_pods, "{workload}");
    }
    let mut waiting = event(2, "ExternalProvisioning", "waiting");
    waiting["type"] = "Normal".into();
    let events = [event(1, "ProvisioningFailed", "no class"), waiting];
    let told = |phase| ObjectEvent::of_claim(&events, &pod(&format!("phase: {phase}"))).map(|event| event.message);
    assert_eq!([told("Pending"), told("Bound")], [Some("no class".into()), None]);
}

#[test]
fn a_sensitive_render_keeps_reasons_and_exit_codes_and_no_text() {
    let pod = pod(&main_is("state: {terminated: {exitCode: 137, reason: OOMKilled, message: hunter2}}"));
    let mut evidence = Evidence {
        pod: PodTrouble::of(&pod),
        events: ObjectEvent::of_object(&[event(1, "Unhealthy", "hunter2"), event(0, "hunter2", "")], &pod),
        log: Some(LogTail::default().with_text("hunter2")),
        gaps: vec![Gap::Forbidden("events".into()), Gap::Forbidden("logs".into())],
        ..Evidence::default()
    };
    evidence.withhold();
    assert_eq!(
        evidence.causes(),
        ["pod p: container main exited with 137 (OOMKilled)", "pod p: Unhealthy", "pod p: ***"]
    );
    assert!(!json!(evidence).to_string().contains("hunter2"));
    let notes =
        ["you may not read events or logs, which may say more", "messages and logs may quote a Secret; `x` shows them"];
    assert_eq!(evidence.notes("x"), notes);
}

#[test]
fn a_log_is_cut_to_its_last_lines_and_a_deletion_names_what_it_waits_for() {
    let lines = LogTail::default().with_text(&format!("{}{}\n\n", "line\n".repeat(99), "é".repeat(999))).lines;
    assert_eq!((lines.len(), lines[9].len()), (10, 515));
    let namespace = yaml(
        "{kind: Namespace, metadata: {deletionTimestamp: now, finalizers: [a]}, spec: {finalizers: [kubernetes]},
          status: {conditions: [{status: 'False', message: fine}, {status: 'True', message: one widget is left}]}}",
    );
    assert_eq!(
        Evidence::of(&namespace).causes(),
        ["its deletion waits for the finalizers a, kubernetes", "one widget is left"]
    );
    assert!(Evidence::of(&yaml("metadata: {finalizers: [a]}")).causes().is_empty());
}

#[test]
fn only_a_hook_of_the_unfinished_revision_is_blamed() {
    use HookInterest::{MayBeRunning, MayHaveFailed};
    let deployment: BundleDeployment = typed("{metadata: {uid: 0123abcd-ef}, spec: {}, status: {release: 'a/b:2'}}");
    let job = |token: &str, condition: &str| {
        json!({"kind": "Job", "metadata": {"name": token, "annotations": {"ballast.dev/hook-run": format!("{token}-pre-upgrade")}},
            "status": {"conditions": [{"type": condition, "status": "True"}]}})
    };
    let (old, failed, running) = (job("0123abcd-1", "Failed"), job("0123abcd-3", "Failed"), job("0123abcd-4", ""));
    let mut stuck = job("0123abcd-2", "Complete");
    stuck["metadata"]["deletionTimestamp"] = "now".into();
    for (interest, hooks, expected) in [
        (MayHaveFailed, vec![&old, &failed], Some(&failed)),
        (MayHaveFailed, vec![&old, &job("ffffffff-9", "Failed")], None),
        (MayHaveFailed, vec![&failed, &job("0123abcd-4", "Complete")], None),
        (MayBeRunning, vec![&failed], None),
        (MayBeRunning, vec![&stuck], Some(&stuck)),
        (MayBeRunning, vec![&failed, &running], Some(&running)),
    ] {
        let hooks: Vec<Value> = hooks.into_iter().cloned().collect();
        assert_eq!(interest.choose(&deployment, &hooks), expected, "{hooks:?}");
    }
}

#[test]
fn a_pod_is_a_bundles_through_its_owners_and_has_a_log_once_it_has_started() {
    let deployment: BundleDeployment = typed(
        "{metadata: {name: app}, spec: {}, status: {resources: [{apiVersion: example.com/v1, kind: Database, namespace: a, name: db}]}}",
    );
    let owned_by = |name| {
        format!("{{namespace: a, ownerReferences: [{{apiVersion: example.com/v2, kind: Database, name: {name}}}]}}")
    };
    let of_bundle = |name| format!("{{labels: {{ballast.dev/bundle: {name}}}}}");
    for (line, expected) in [
        (vec![owned_by("db")], true),
        (vec![owned_by("other")], false),
        (vec![owned_by("other"), of_bundle("app")], true),
        (vec![owned_by("db"), of_bundle("other")], false),
    ] {
        let lineages: Vec<_> = line.iter().map(|it| Lineage::of(&yaml(&format!("metadata: {it}")))).collect();
        assert_eq!(belongs_to(&deployment, &lineages), expected, "{line:?}");
    }
    for (status, expected) in [
        ("state: {waiting: {}}", [0, 0]),
        ("state: {terminated: {}}", [1, 0]),
        ("state: {waiting: {}}, lastState: {terminated: {}}", [1, 1]),
    ] {
        assert_eq!(
            [false, true].map(|previous| ContainerRun::all_of(&pod(&main_is(status)), previous).len()),
            expected
        );
    }
}
