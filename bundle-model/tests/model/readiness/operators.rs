use bundle_model::{
    api::keys,
    object::{ObjectId, merge, set},
    readiness::Health,
};
use serde_json::{Value, json};

use self::State::{Failed, Ready, Waits};
use crate::support::yaml;

/// It stands in every text of a case that a controller or a user chooses.
const SECRET: &str = "s3cret";

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Ready,
    Waits,
    Failed,
}

/// The expected state, the conditions as [`conditions`] reads them, and any other fields.
type Case<'a> = (State, &'a str, &'a str);

/// `Ready=False:Reason@1 Other=True`. The number is an `observedGeneration`.
fn conditions(text: &str) -> Value {
    let condition = |text: &str| {
        let (text, generation) = text.split_once('@').map_or((text, None), |(a, b)| (a, b.parse::<i64>().ok()));
        let (text, reason) = text.split_once(':').unwrap_or((text, ""));
        let (kind, status) = text.split_once('=').unwrap();
        json!({"type": kind, "status": status, "reason": reason, "observedGeneration": generation, "message": SECRET})
    };
    text.split_whitespace().map(condition).collect()
}

/// An object in its second generation.
fn object(own_conditions: &str, fields: &str) -> Value {
    let mut object = json!({"metadata": {"namespace": "shop", "generation": 2}});
    if !own_conditions.is_empty() {
        set(&mut object, &["status", "conditions"], conditions(own_conditions));
    }
    merge(&mut object, &yaml(&format!("{{{fields}}}")));
    object
}

fn id(kind: &str) -> ObjectId {
    let (kind, group) = kind.split_once('.').unwrap();
    ObjectId::new(group, kind, "shop", "a")
}

fn state(health: &Health) -> State {
    health.summary().map_or(Ready, |summary| if summary.error { Failed } else { Waits })
}

/// Also checks that a sensitive render gets the same state, and none of the object's texts.
fn check(kinds: &[&str], cases: &[Case<'_>]) {
    for kind in kinds {
        for (expected, own_conditions, fields) in cases {
            let object = object(own_conditions, fields);
            let (health, masked) = (Health::of(&id(kind), &object), Health::without_quotes(&id(kind), &object));
            assert_eq!((state(&health), state(&masked)), (*expected, *expected), "{kind} {object}: {health:?}");
            assert!(!format!("{masked:?}").contains(SECRET), "{kind} {object}: {masked:?}");
        }
    }
}

fn message(kind: &str, object: &Value) -> String {
    Health::of(&id(kind), object).summary().unwrap().message.remove(0)
}

/// A route with these references, and a report with these conditions on each of those.
fn route(parents: &str, reports: &[(&str, &str)]) -> String {
    let report = |(parent, text): &(&str, &str)| json!({"parentRef": yaml(parent), "conditions": conditions(text)});
    format!("spec: {{parentRefs: [{parents}]}}, status: {{parents: {}}}", reports.iter().map(report).collect::<Value>())
}

/// A status with one item in a list, which has these conditions.
fn part(list: &str, text: &str) -> String {
    format!("status: {{{list}: [{{name: {SECRET}, conditions: {}}}]}}", conditions(text))
}

const ROUTE: &str = "HTTPRoute.gateway.networking.k8s.io";
const GATEWAY: &str = "Gateway.gateway.networking.k8s.io";

#[test]
fn a_route_is_ready_when_each_of_its_parents_has_taken_it() {
    let (edge, other) = ("{name: s3cret}", "{name: other}");
    let good = "Accepted=True@2 ResolvedRefs=True@2";
    let one = |text| route(edge, &[(edge, text)]);
    let (web, api) = ("{name: a, sectionName: web}", "{name: a, sectionName: api}");
    check(
        &[ROUTE, "GRPCRoute.gateway.networking.k8s.io", "TCPRoute.gateway.networking.k8s.io"],
        &[
            (Waits, "", "spec: {parentRefs: [{name: s3cret}]}"),
            (Ready, "", "spec: {rules: []}"),
            (Ready, "", &one(good)),
            (Ready, "", &one("Accepted=True@2")),
            (Failed, "", &one("Accepted=True@2 ResolvedRefs=False:BackendNotFound@2")),
            (Failed, "", &one("Accepted=False:NotAllowedByListeners@2")),
            (Failed, "", &one("Accepted=True@2 PartiallyInvalid=True@2")),
            (Waits, "", &one("Accepted=False:Pending@2")),
            // As after each step of a canary, and after a fix is pushed.
            (Waits, "", &one("Accepted=True@1 ResolvedRefs=True@1")),
            (Waits, "", &one("Accepted=True@2 ResolvedRefs=False@1")),
            (Waits, "", &route(&format!("{edge}, {other}"), &[(edge, good)])),
            (Failed, "", &route(&format!("{edge}, {other}"), &[(other, "Accepted=False@2")])),
            (Waits, "", &route(edge, &[("{name: s3cret, namespace: elsewhere}", good)])),
            (Waits, "", &route(&format!("{web}, {api}"), &[(web, good)])),
            (Ready, "", &route("{name: a}", &[(web, good)])),
            (Ready, "", &route("{name: a, port: 80}", &[("{name: a, namespace: shop, kind: Gateway}", good)])),
            // What a former parent, or a former controller, has left behind.
            (Ready, "", &route(edge, &[(other, "Accepted=False@1"), (edge, good)])),
            (Ready, "", &route(edge, &[(edge, "Accepted=True@1"), (edge, good)])),
        ],
    );
}

#[test]
fn a_mesh_that_names_no_generation_is_believed() {
    let reported = "{group: core, kind: Service, name: web, namespace: shop}";
    let with = |text| route("{group: '', kind: Service, name: web, port: 80}", &[(reported, text)]);
    check(
        &[ROUTE, "HTTPRoute.policy.linkerd.io"],
        &[
            (Ready, "", &with("Accepted=True ResolvedRefs=True")),
            (Failed, "", &with("Accepted=True ResolvedRefs=False")),
        ],
    );
}

#[test]
fn a_gateway_is_ready_when_it_and_its_listeners_are_programmed() {
    let good = "Accepted=True@2 Programmed=True@2";
    check(
        &[GATEWAY, "ListenerSet.gateway.networking.k8s.io"],
        &[
            (Waits, "", ""),
            (Waits, "Accepted=Unknown:Pending Programmed=Unknown:Pending", ""),
            (Waits, "Accepted=True@2 Programmed=False:AddressNotAssigned@2", ""),
            (Waits, "Accepted=True@1 Programmed=True@1", ""),
            (Failed, "Accepted=False:InvalidParameters@2", ""),
            (Ready, good, &part("listeners", "Programmed=True@2 Conflicted=False@2")),
            (Waits, good, &part("listeners", "Programmed=True@1")),
            (Failed, good, &part("listeners", "Conflicted=True@2")),
            (Failed, "Programmed=Unknown", &part("listeners", "ResolvedRefs=False:InvalidCertificateRef@2")),
        ],
    );
    check(
        &["GatewayClass.gateway.networking.k8s.io"],
        &[(Waits, "Accepted=Unknown:Pending", ""), (Failed, "Accepted=False", ""), (Ready, "Accepted=True", "")],
    );
}

#[test]
fn what_gets_a_status_only_when_it_is_used_does_not_wait_for_one() {
    for (kind, list) in [
        ("BackendTLSPolicy.gateway.networking.k8s.io", "ancestors"),
        ("RetryPolicy.example.com", "ancestors"),
        ("ServiceMonitor.monitoring.coreos.com", "bindings"),
        ("PrometheusRule.monitoring.coreos.com", "bindings"),
    ] {
        check(
            &[kind],
            &[
                (Ready, "", ""),
                (Ready, "", &part(list, "Accepted=True@2")),
                (Waits, "", &part(list, "Accepted=True@1")),
                (Failed, "", &part(list, "Accepted=False:Invalid@2")),
            ],
        );
    }
    let unusual = part("ancestors", "Attached=True");
    check(&["BackendTLSPolicy.gateway.networking.k8s.io"], &[(Waits, "", &unusual)]);
    check(&["RetryPolicy.example.com"], &[(Ready, "", &unusual)]);
    check(
        &[
            "ReferenceGrant.gateway.networking.k8s.io",
            "TriggerAuthentication.keda.sh",
            "GrafanaNotificationPolicyRoute.grafana.integreatly.org",
            "ImageCatalog.postgresql.cnpg.io",
            "Composition.apiextensions.crossplane.io",
            "ProviderConfig.aws.upbound.io",
            "KubeadmConfigTemplate.bootstrap.cluster.x-k8s.io",
            "PolicyException.kyverno.io",
            "CleanupPolicy.kyverno.io",
            "TLSCertificateDelegation.projectcontour.io",
            "VolumeSnapshotClass.snapshot.storage.k8s.io",
        ],
        &[(Ready, "", "spec: {}")],
    );
}

#[test]
fn a_false_ready_is_a_failure_where_the_operator_means_that() {
    check(
        &[
            "Issuer.cert-manager.io",
            "CertificateRequest.cert-manager.io",
            "ExternalSecret.external-secrets.io",
            "ClusterSecretStore.external-secrets.io",
            "ScaledJob.keda.sh",
            "KafkaTopic.kafka.strimzi.io",
            "Queue.rabbitmq.com",
            "NodePool.karpenter.sh",
            "EC2NodeClass.karpenter.k8s.aws",
            "Service.serving.knative.dev",
            "Trigger.eventing.knative.dev",
            "PingSource.sources.knative.dev",
        ],
        &[
            (Waits, "", ""),
            (Waits, "", "status: {}"),
            (Waits, "Ready=Unknown", ""),
            (Waits, "Ready=True@1", ""),
            (Waits, "Ready=True", "status: {observedGeneration: 1}"),
            (Waits, "Ready=False", "status: {observedGeneration: 1}"),
            (Failed, "Ready=False:Broken", ""),
            (Ready, "Ready=True@2", ""),
        ],
    );
}

#[test]
fn certificates_and_secrets() {
    check(
        &["Certificate.cert-manager.io"],
        &[
            (Waits, "", ""),
            (Waits, "Ready=False:DoesNotExist", ""),
            (Waits, "Ready=False:Expired Issuing=True", ""),
            (Failed, "Ready=False:DoesNotExist Issuing=False:Failed", ""),
            (Failed, "Ready=False:Expired", ""),
            (Ready, "Ready=True@2 Issuing=False:Failed@1", ""),
        ],
    );
    check(&["CertificateRequest.cert-manager.io"], &[(Waits, "Ready=False:Pending", ""), (Failed, "Denied=True", "")]);
    check(
        &["ExternalSecret.external-secrets.io"],
        &[
            (Ready, "Ready=True", "status: {syncedResourceVersion: 2-ab}"),
            (Waits, "Ready=True", "status: {syncedResourceVersion: 1-ab}"),
            (Ready, "Ready=True", "spec: {refreshPolicy: CreatedOnce}, status: {syncedResourceVersion: 1-ab}"),
            (Ready, "Ready=True", "spec: {refreshInterval: 0s}, status: {syncedResourceVersion: 1-ab}"),
        ],
    );
    check(
        &["ClusterExternalSecret.external-secrets.io"],
        &[(Failed, "", "status: {failedNamespaces: [{namespace: s3cret}]}"), (Ready, "Ready=True", "")],
    );
    check(&["SealedSecret.bitnami.com"], &[(Waits, "", ""), (Failed, "Synced=False", ""), (Ready, "Synced=True", "")]);
}

#[test]
fn autoscaling_and_monitoring() {
    check(
        &["ScaledObject.keda.sh"],
        &[
            (Ready, "Ready=True Active=False Fallback=False Paused=False", ""),
            (Ready, "Ready=Unknown Paused=True", ""),
            (Failed, "Ready=True Fallback=True", ""),
            (Failed, "Ready=Unknown:PartialTriggerError", ""),
        ],
    );
    check(
        &["Prometheus.monitoring.coreos.com", "Alertmanager.monitoring.coreos.com"],
        &[
            (Waits, "", ""),
            (Waits, "Available=Degraded Reconciled=True", ""),
            (Waits, "Available=True@2 Reconciled=True@1", ""),
            (Waits, "Available=True", "status: {replicas: 2, updatedReplicas: 1}"),
            (Failed, "Available=True Reconciled=False", ""),
            (Ready, "Available=True Reconciled=True", "status: {replicas: 2, updatedReplicas: 2}"),
            (Ready, "Available=False@1", "spec: {paused: true}"),
        ],
    );
    check(
        &["Grafana.grafana.integreatly.org"],
        &[
            (Waits, "", "status: {stage: s3cret, stageStatus: in progress}"),
            (Failed, "", "status: {stage: config, stageStatus: failed, lastMessage: s3cret}"),
            (Ready, "", "status: {stage: complete, stageStatus: success}"),
            (Waits, "GrafanaReady=True@1", "status: {stage: complete, stageStatus: success}"),
        ],
    );
    check(
        &["GrafanaDashboard.grafana.integreatly.org"],
        &[
            (Waits, "", ""),
            (Waits, "DashboardSynchronized=True NoMatchingInstance=True", ""),
            (Failed, "DashboardSynchronized=False:ApplyFailed", "status: {hash: ab}"),
            (Failed, "InvalidSpec=True", ""),
            (Ready, "DashboardSynchronized=True", ""),
            (Ready, "", "status: {hash: ab}"),
            (Ready, "Suspended=True", "spec: {suspend: true}"),
        ],
    );
}

#[test]
fn databases() {
    let healthy = "status: {phase: Cluster in healthy state}";
    let hibernating = format!("metadata: {{annotations: {{cnpg.io/hibernation: 'on'}}}}, {healthy}");
    check(
        &["Cluster.postgresql.cnpg.io"],
        &[
            (Waits, "", ""),
            (Waits, "Ready=True", "status: {phase: Upgrading s3cret, phaseReason: s3cret}"),
            (Failed, "", "status: {phase: Invalid cluster definition, phaseReason: s3cret}"),
            (Ready, "Ready=True", healthy),
            (Waits, "Ready=False", healthy),
            (Ready, "Ready=False cnpg.io/hibernation=True", &hibernating),
            (Waits, "Ready=True cnpg.io/hibernation=False", &hibernating),
        ],
    );
    check(
        &["Database.postgresql.cnpg.io"],
        &[
            (Waits, "", ""),
            (Failed, "", "status: {applied: false, message: s3cret}"),
            (Ready, "", "status: {applied: true}"),
            (Ready, "", "status: {message: waiting for the cluster to become primary}"),
        ],
    );
    check(
        &["Pooler.postgresql.cnpg.io"],
        &[(Waits, "", "spec: {instances: 1}"), (Ready, "", "spec: {instances: 1}, status: {instances: 1}")],
    );
    check(
        &["Backup.postgresql.cnpg.io"],
        &[(Failed, "", "status: {phase: failed, error: s3cret}"), (Ready, "", "status: {phase: completed}")],
    );
    check(&["ScheduledBackup.postgresql.cnpg.io"], &[(Waits, "", ""), (Ready, "", "spec: {suspend: true}")]);
    check(
        &["postgresql.acid.zalan.do"],
        &[
            (Waits, "", "status: {PostgresClusterStatus: Creating}"),
            (Failed, "", "status: {PostgresClusterStatus: SyncFailed}"),
            (Ready, "", "status: {PostgresClusterStatus: Running}"),
        ],
    );
    check(
        &["Elasticsearch.elasticsearch.k8s.elastic.co"],
        &[
            (Waits, "", "status: {phase: ApplyingChanges, health: red}"),
            (Waits, "", "status: {phase: Ready, health: yellow, availableNodes: 3}"),
            (Ready, "", "status: {phase: Ready, health: yellow, availableNodes: 1}"),
            (Failed, "", "status: {phase: Ready, health: red}"),
            (Failed, "", "status: {phase: Invalid}"),
            (
                Waits,
                "",
                "spec: {nodeSets: [{count: 2}, {count: 1}]}, status: {phase: Ready, health: green, availableNodes: 2}",
            ),
            (Ready, "", "status: {phase: Ready, health: green}"),
        ],
    );
    check(
        &["Kibana.kibana.k8s.elastic.co", "Beat.beat.k8s.elastic.co"],
        &[
            (Waits, "", "status: {health: red}"),
            (Failed, "", "status: {health: red, elasticsearchAssociationStatus: Failed}"),
            (Ready, "", "status: {health: green}"),
            (Ready, "", "metadata: {annotations: {eck.k8s.elastic.co/managed: 'false'}}"),
        ],
    );
}

#[test]
fn message_brokers() {
    check(
        &["Kafka.kafka.strimzi.io"],
        &[
            (Waits, "NotReady=True:Creating", ""),
            (Failed, "NotReady=True:TimeoutException", ""),
            (Ready, "Warning=True Ready=True", ""),
            (Ready, "ReconciliationPaused=True", "status: {observedGeneration: 1}"),
        ],
    );
    check(&["KafkaNodePool.kafka.strimzi.io"], &[(Waits, "", ""), (Ready, "", "status: {observedGeneration: 2}")]);
    check(
        &["KafkaRebalance.kafka.strimzi.io"],
        &[
            (Waits, "Rebalancing=True", ""),
            (Ready, "ProposalReady=True", ""),
            (Ready, "", "metadata: {annotations: {strimzi.io/rebalance-template: 'true'}}"),
        ],
    );
    check(
        &["RabbitmqCluster.rabbitmq.com"],
        &[
            (Waits, "AllReplicasReady=False ClusterAvailable=True ReconcileSuccess=True", ""),
            (Failed, "AllReplicasReady=True ClusterAvailable=True ReconcileSuccess=False", ""),
            (Ready, "AllReplicasReady=True ClusterAvailable=True ReconcileSuccess=True NoWarnings=False", ""),
            (Ready, "AllReplicasReady=False:ScaledToZero ClusterAvailable=False", "spec: {replicas: 0}"),
            (Ready, "", "metadata: {labels: {rabbitmq.com/pauseReconciliation: 'true'}}"),
        ],
    );
}

#[test]
fn infrastructure() {
    for spec in ["spec: {forProvider: {}}", "spec: {compositeDeletePolicy: Background}"] {
        check(
            &["Bucket.storage.example.com"],
            &[
                (Waits, "", spec),
                (Waits, "Synced=True Ready=False:Creating", spec),
                (Failed, "Synced=False:ReconcileError Ready=True", spec),
                (Ready, "Synced=False:ReconcilePaused", spec),
                (Ready, "Synced=True Ready=True", spec),
            ],
        );
    }
    check(
        &["Provider.pkg.crossplane.io"],
        &[(Waits, "Installed=True", ""), (Failed, "Healthy=False", ""), (Ready, "Installed=True Healthy=True", "")],
    );
    check(
        &["CompositeResourceDefinition.apiextensions.crossplane.io"],
        &[(Waits, "", ""), (Ready, "Established=True", "")],
    );
    check(
        &["Cluster.cluster.x-k8s.io"],
        &[
            (Waits, "", ""),
            (Waits, "Available=True RollingOut=True", ""),
            (Failed, "", "status: {phase: Provisioned, failureMessage: s3cret}"),
            (Failed, "", "status: {conditions: [{type: Ready, status: 'False', severity: Error, reason: s3cret}]}"),
            (Ready, "Ready=True", "status: {phase: Provisioned}"),
            (Ready, "Available=True Paused=False", ""),
            (Ready, "", "metadata: {annotations: {cluster.x-k8s.io/paused: ''}}"),
        ],
    );
    check(
        &["MachineDeployment.cluster.x-k8s.io", "KubeadmControlPlane.controlplane.cluster.x-k8s.io"],
        &[
            (Waits, "Available=True", "spec: {replicas: 3}, status: {observedGeneration: 2, readyReplicas: 2}"),
            (Ready, "Available=True", "spec: {replicas: 3}, status: {observedGeneration: 2, readyReplicas: 3}"),
            (Ready, "", "spec: {replicas: 0}, status: {observedGeneration: 2}"),
        ],
    );
    check(
        &["KnativeServing.operator.knative.dev"],
        &[(Waits, "Ready=False:NotReady", ""), (Failed, "Ready=False:Error", ""), (Ready, "Ready=True", "")],
    );
    check(
        &["VolumeSnapshot.snapshot.storage.k8s.io"],
        &[
            (Waits, "", ""),
            (Waits, "", "status: {readyToUse: false}"),
            (Failed, "", "status: {readyToUse: false, error: {message: s3cret}}"),
            (Ready, "", "status: {readyToUse: true}"),
        ],
    );
}

#[test]
fn policies_and_proxies() {
    check(
        &["ClusterPolicy.kyverno.io"],
        &[
            (Waits, "", ""),
            (Waits, "Ready=False:Failed", ""),
            (Ready, "Ready=True", "status: {ready: false}"),
            (Ready, "", "status: {ready: true}"),
        ],
    );
    check(
        &["ValidatingPolicy.policies.kyverno.io"],
        &[
            (Waits, "", "status: {conditionStatus: {ready: false, message: s3cret}}"),
            (Ready, "", "status: {conditionStatus: {ready: true}}"),
        ],
    );
    check(
        &["HTTPProxy.projectcontour.io"],
        &[
            (Waits, "", "status: {currentStatus: NotReconciled, description: s3cret}"),
            (Failed, "", "status: {currentStatus: orphaned, description: s3cret}"),
            (Failed, "Valid=False@2", "status: {currentStatus: invalid}"),
            (Waits, "Valid=True@1", "status: {currentStatus: valid}"),
            (Ready, "Valid=True@2", "status: {currentStatus: valid}"),
        ],
    );
}

#[test]
fn a_sensitive_render_gets_no_text_of_an_unknown_kind() {
    check(
        &["Widget.example.com"],
        &[
            (Failed, "", "status: {phase: s3cret failed, message: s3cret}"),
            (Waits, "Ready=s3cret:s3cret", ""),
            (Waits, "Other=False", "status: {ready: false}"),
        ],
    );
}

#[test]
fn a_message_says_where_and_why() {
    let unresolved = object("", &route("{name: edge}", &[("{name: edge}", "ResolvedRefs=False:BackendNotFound")]));
    assert_eq!(message(ROUTE, &unresolved), "Parent edge: s3cret");
    assert_eq!(Health::without_quotes(&id(ROUTE), &unresolved), Health::Failed("Parent: BackendNotFound".into()));
    for (kind, own_conditions, fields, expected) in [
        (ROUTE, "", "spec: {parentRefs: [{name: edge}]}", "Parent edge: Waiting for its controller to observe it"),
        (GATEWAY, "Programmed=True@1", "", "Gateway generation is 2, but latest observed generation is 1"),
        ("Backup.postgresql.cnpg.io", "", "status: {phase: failed, error: no bucket}", "phase is failed: no bucket"),
        ("MachineSet.cluster.x-k8s.io", "", "spec: {replicas: 3}, status: {readyReplicas: 1}", "readyReplicas: 1/3"),
        (
            "Queue.rabbitmq.com",
            "Ready=False",
            "status: {observedGeneration: 1}",
            "Queue generation is 2, but latest observed generation is 1; it last reported: s3cret",
        ),
    ] {
        assert_eq!(message(kind, &object(own_conditions, fields)), expected);
    }
}

#[test]
fn an_ignored_condition_is_neither_held_against_an_object_nor_waited_for() {
    let ignoring = |rule: &str, fields: &str| {
        let rules = Value::from(json!([yaml(rule)]).to_string());
        format!("metadata: {{annotations: {{{}: {rules}}}}}, {fields}", keys::IGNORED_CONDITIONS)
    };
    let unresolved = route("{name: a}", &[("{name: a}", "Accepted=True ResolvedRefs=False:BackendNotFound")]);
    check(
        &[ROUTE],
        &[
            (Ready, "", &ignoring("{reason: BackendNotFound}", &unresolved)),
            (Failed, "", &ignoring("{reason: Other}", &unresolved)),
            (Ready, "", &ignoring("{type: Accepted}", "spec: {parentRefs: [{name: a}]}")),
        ],
    );
    check(
        &["SealedSecret.bitnami.com"],
        &[
            (Ready, "", &ignoring("{type: Synced}", "spec: {}")),
            (Waits, "", &ignoring("{type: Synced, reason: Idle}", "spec: {}")),
            (Ready, "Synced=False:Idle", &ignoring("{type: Synced, reason: Idle}", "spec: {}")),
        ],
    );
}
