mod checks;
mod operators;

use bundle_model::{
    object::{ObjectId, group_of},
    readiness::Health::{self, Failed, InProgress, Ready, Removing, Unjudged},
};

use crate::support::yaml;

fn check(api_version: &str, kind: &str, cases: &[(&str, Health)]) {
    for (object, expected) in cases {
        let id = ObjectId::new(group_of(api_version), kind, "default", "a");
        assert_eq!(Health::of(&id, &yaml(&format!("{{{object}}}"))), *expected, "{kind} {object}");
    }
}

fn waits(reason: &str) -> Health {
    InProgress(reason.into())
}

#[test]
fn a_deployment_is_ready_when_only_its_new_pods_run() {
    let at = |status| format!("spec: {{replicas: 2}}, status: {{observedGeneration: 1, {status}}}");
    check(
        "apps/v1",
        "Deployment",
        &[
            ("spec: {replicas: 0}", waits("Waiting for its controller to observe it")),
            (
                "metadata: {generation: 2}, status: {observedGeneration: 1}",
                waits("Deployment generation is 2, but latest observed generation is 1"),
            ),
            (&at("replicas: 2, updatedReplicas: 1"), waits("Updated: 1/2")),
            (&at("replicas: 3, updatedReplicas: 2, availableReplicas: 2"), waits("Pending termination: 1")),
            (&at("replicas: 2, updatedReplicas: 2, availableReplicas: 2, readyReplicas: 2"), Ready),
            (&at("conditions: [{type: Progressing, status: 'False'}]"), Failed("Progress deadline exceeded".into())),
            (
                &at("conditions: [{type: ReplicaFailure, status: 'True', message: over quota}]"),
                Failed("over quota".into()),
            ),
            ("metadata: {deletionTimestamp: now}", Removing),
        ],
    );
}

#[test]
fn sets_honour_their_update_strategy() {
    let at = |strategy| {
        format!(
            "spec: {{replicas: 3, updateStrategy: {strategy}}}, status: {{observedGeneration: 1, replicas: 3, readyReplicas: 3, updatedReplicas: 1}}"
        )
    };
    check(
        "apps/v1",
        "StatefulSet",
        &[
            (&at("{}"), waits("Updated: 1/3")),
            (&at("{rollingUpdate: {partition: 2}}"), Ready),
            (&at("{type: OnDelete}"), Ready),
        ],
    );
    let at = |status| {
        format!("status: {{observedGeneration: 1, desiredNumberScheduled: 2, currentNumberScheduled: 2, {status}}}")
    };
    check(
        "apps/v1",
        "DaemonSet",
        &[
            ("status: {}", waits("Waiting for its controller to observe it")),
            (&at("updatedNumberScheduled: 2, numberAvailable: 1"), waits("Available: 1/2")),
            (&at("updatedNumberScheduled: 2, numberAvailable: 2, numberReady: 2"), Ready),
        ],
    );
    check("apps/v1", "ReplicaSet", &[("status: {fullyLabeledReplicas: 1}", waits("Available: 0/1"))]);
}

#[test]
fn a_job_is_ready_only_when_it_is_complete() {
    check(
        "batch/v1",
        "Job",
        &[
            ("status: {}", waits("Job not started")),
            ("status: {startTime: now, active: 1}", waits("Job in progress. succeeded: 0/1")),
            ("status: {conditions: [{type: Complete, status: 'True'}]}", Ready),
            (
                "status: {conditions: [{type: Failed, status: 'True', reason: DeadlineExceeded}]}",
                Failed("Job Failed. DeadlineExceeded".into()),
            ),
        ],
    );
}

#[test]
fn pods_claims_services_and_definitions_say_why_not() {
    let crashing =
        "status: {phase: Running, containerStatuses: [{name: a, state: {waiting: {reason: CrashLoopBackOff}}}]}";
    check(
        "v1",
        "Pod",
        &[
            (crashing, Failed("Containers in CrashLoop state: a".into())),
            ("status: {phase: Running}", waits("Pod is running but is not Ready")),
            ("status: {phase: Succeeded}", Ready),
        ],
    );
    check(
        "v1",
        "PersistentVolumeClaim",
        &[("status: {phase: Pending}", waits("PVC is not Bound. phase: Pending")), ("status: {phase: Bound}", Ready)],
    );
    check(
        "v1",
        "Service",
        &[("spec: {type: LoadBalancer}", waits("Load balancer is being provisioned")), ("spec: {}", Ready)],
    );
    check(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        &[
            ("status: {}", waits("Install in progress")),
            ("status: {conditions: [{type: NamesAccepted, status: 'False', message: taken}]}", Failed("taken".into())),
        ],
    );
}

#[test]
fn other_kinds_are_judged_by_standard_conditions_or_not_at_all() {
    let with = |conditions| format!("metadata: {{generation: 2}}, status: {{conditions: [{conditions}]}}");
    check(
        "example.com/v1",
        "Deployment",
        &[
            ("status: 7", Unjudged),
            (&with("{type: Active, status: 'False'}"), Unjudged),
            (&with("{type: Ready, status: Unknown}"), waits("Ready is Unknown")),
            (&with("{type: Available, status: 'False', reason: Scaling}"), waits("Scaling")),
            (&with("{type: Ready, status: 'True'}, {type: Reconciling, status: 'True', message: busy}"), waits("busy")),
            (&with("{type: Stalled, status: 'True', message: bad spec}"), Failed("bad spec".into())),
            (
                &with("{type: Ready, status: 'True', observedGeneration: 1}"),
                waits("Deployment generation is 2, but latest observed generation is 1"),
            ),
        ],
    );
}

#[test]
fn other_kinds_are_not_ready_if_they_say_so_in_a_usual_way() {
    let with = |conditions| format!("status: {{conditions: [{conditions}]}}");
    let failed = |reason: &str| Failed(reason.into());
    check(
        "example.com/v1",
        "Widget",
        &[
            ("spec: {size: 1}", Unjudged),
            ("status: {phase: Running, message: fine}", Unjudged),
            ("status: {state: NoError}", Unjudged),
            ("status: {state: CompletedWithoutError}", Unjudged),
            ("status: {state: Reconciled with no error}", Unjudged),
            ("status: {state: KyvernoFailed}", failed("state is KyvernoFailed")),
            ("status: {phase: WaitForFirstConsumer}", Unjudged),
            ("status: {state: {failed: 0}, ready: 0}", Unjudged),
            ("status: {phase: Failed, message: no disk}", failed("phase is Failed: no disk")),
            ("status: {state: CREATE_ERROR}", failed("state is CREATE_ERROR")),
            ("status: {health: degraded}", failed("health is degraded")),
            ("status: {status: In Progress}", waits("status is In Progress")),
            ("status: {ready: false}", waits("ready is false")),
            ("status: {ready: false, failureMessage: no quota}", failed("It has failed: no quota")),
            ("status: {phase: Degraded, conditions: [{type: Available, status: 'True'}]}", failed("phase is Degraded")),
            (&with("{type: InvalidSpec, status: 'True', message: no size}"), failed("no size")),
            ("status: {phase: Error, conditions: [{type: Ready, status: 'False'}]}", failed("phase is Error")),
            ("status: {phase: Pending, conditions: [{type: Ready, status: 'True'}]}", Ready),
            (&with("{type: Degraded, status: 'False'}"), Unjudged),
            (&with("{type: Available, status: 'True'}, {type: Degraded, status: 'True'}"), failed("Degraded is True")),
            (&with("{type: Ready, status: 'False', severity: Error, reason: Gone}"), failed("Gone")),
            (&with("{type: Synced, status: 'False', message: retrying}"), waits("retrying")),
        ],
    );
}

#[test]
fn other_kinds_are_ready_while_they_rest_unless_they_have_failed() {
    check(
        "example.com/v1",
        "Widget",
        &[
            ("metadata: {generation: 2}, spec: {suspend: true}, status: {observedGeneration: 1}", Ready),
            ("spec: {replicas: 0}, status: {conditions: [{type: Available, status: 'False'}]}", Ready),
            ("status: {conditions: [{type: Ready, status: 'False'}, {type: Stopped, status: 'True'}]}", Ready),
            ("spec: {paused: false}, status: {phase: Pending}", waits("phase is Pending")),
            ("spec: {paused: true}, status: {phase: Failed}", Failed("phase is Failed".into())),
        ],
    );
}

#[test]
fn other_kinds_have_failed_if_their_health_or_phase_says_so_whatever_else_they_say() {
    let ready = "conditions: [{type: Ready, status: 'True'}]";
    for (status, message) in [
        ("health: Degraded", "health is Degraded"),
        ("health: red", "health is red"),
        ("health: {status: Degraded, message: no quorum}", "health.status is Degraded: no quorum"),
        ("health: {state: Critical}", "health.state is Critical"),
        ("healthStatus: HEALTH_ERR", "healthStatus is HEALTH_ERR"),
        ("phase: Running, health: Down", "health is Down"),
        ("phase: CrashLoopBackOff", "phase is CrashLoopBackOff"),
        ("phase: ErrImagePull", "phase is ErrImagePull"),
        ("state: FailedToStart", "state is FailedToStart"),
        ("state: OOMKilled", "state is OOMKilled"),
    ] {
        for rest in ["", ready] {
            check("example.com/v1", "Widget", &[(&format!("status: {{{status}, {rest}}}"), Failed(message.into()))]);
        }
    }
    check(
        "example.com/v1",
        "Widget",
        &[
            (
                "status: {conditions: [{type: Ready, status: 'True'}, {type: Degraded, status: 'True'}]}",
                Failed("Degraded is True".into()),
            ),
            ("status: {health: {status: Progressing}}", waits("health.status is Progressing")),
            ("status: {healthy: false}", waits("healthy is false")),
            ("status: {phase: Configured, health: green}", Unjudged),
            ("status: {phase: FailedOver, state: NotDegraded, health: {status: Healthy}}", Unjudged),
            ("status: {phase: ScaledDown, state: ErrorFree}", Unjudged),
            ("spec: {replicas: 0}, status: {health: red}", Ready),
            ("spec: {replicas: 0}, status: {health: red, phase: Failed}", Failed("phase is Failed".into())),
        ],
    );
}
