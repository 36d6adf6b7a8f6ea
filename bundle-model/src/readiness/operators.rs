//! The rules of well-known operators' kinds, each written from the operator's own API types and controllers.
//!
//! To add a kind, add a row here, a case to `tests/model/readiness/operators.rs` and a line to `docs/readiness.md`.
//! [`Rule`] says what the columns mean, and [`Sign`] what can go in them. A kind that never gets a status needs no row.

use super::{
    reports::Reports,
    rule::{
        Kinds::{Having, Named},
        Rule,
    },
    sign::Sign::{
        self, All, Annotated, Annotation, Any, Because, Behind, Below, Field, Has, Is, Label, Not, Set, Severe,
        TrueIfSet, Unless,
    },
};

const BLANK: Rule =
    Rule { kinds: Having(&[]), reports: Reports::Status, failed: &[], resting: &[], busy: &[], ready: &[] };

/// For operators that set `Ready` to False only on failure, and leave it Unknown or absent while they work.
const READY_OR_FAILED: Rule = Rule { failed: &[Is("Ready", "False")], ready: &[Is("Ready", "True")], ..BLANK };

const SUSPENDED: Sign = Field("/spec/suspend", &["true"]);
const PAUSED: Sign = Field("/spec/paused", &["true"]);
const NO_REPLICAS: Sign = Field("/spec/replicas", &["0"]);

const GATEWAY_API: &[&str] = &["gateway.networking.k8s.io", "gateway.networking.x-k8s.io"];
const GATEWAYS: &[&str] = &["Gateway", "ListenerSet", "XListenerSet"];
const NOT_ACCEPTED: Sign = Unless("Accepted", "False", &["Pending", "Waiting", "NotReconciled"]);
const UNRESOLVED: Sign = Is("ResolvedRefs", "False");

const STRIMZI_PAUSED: Sign =
    Any(&[Annotation("strimzi.io/pause-reconciliation", "true"), Is("ReconciliationPaused", "True")]);
const ELASTIC_PAUSED: Sign = Any(&[
    Annotation("eck.k8s.elastic.co/managed", "false"),
    Annotation("eck.k8s.elastic.co/pause-orchestration", "true"),
]);
const CROSSPLANE_PAUSED: Sign =
    Any(&[Annotation("crossplane.io/paused", "true"), Because("Synced", "False", &["ReconcilePaused"])]);
const NOT_SYNCED: Sign = Unless("Synced", "False", &["ReconcilePaused"]);

/// Cluster API's v1beta1 reports failures in fields and severities, which v1beta2 has dropped.
const CAPI: Rule = Rule {
    failed: &[
        Field("/status/phase", &["Failed"]),
        Set("/status/failureMessage"),
        Severe("Ready"),
        Because("TopologyReconciled", "False", &["ReconcileFailed", "TopologyReconcileFailed"]),
    ],
    resting: &[PAUSED, Is("Paused", "True"), Annotated("cluster.x-k8s.io/paused")],
    ..BLANK
};

pub(super) const RULES: &[Rule] = &[
    // Gateway API
    Rule {
        kinds: Named(GATEWAY_API, &["GatewayClass", "XMesh"]),
        failed: &[NOT_ACCEPTED],
        ready: &[Is("Accepted", "True")],
        ..BLANK
    },
    Rule {
        kinds: Named(GATEWAY_API, GATEWAYS),
        failed: &[NOT_ACCEPTED, UNRESOLVED, Because("Programmed", "False", &["Invalid", "AddressNotUsable"])],
        ready: &[TrueIfSet("Accepted"), Is("Programmed", "True")],
        ..BLANK
    },
    Rule {
        kinds: Named(GATEWAY_API, GATEWAYS),
        reports: Reports::Listeners,
        failed: &[NOT_ACCEPTED, UNRESOLVED, Is("Conflicted", "True"), Because("Programmed", "False", &["Invalid"])],
        ready: &[TrueIfSet("Accepted"), TrueIfSet("ResolvedRefs"), TrueIfSet("Programmed")],
        ..BLANK
    },
    Rule {
        kinds: Named(
            &["gateway.networking.k8s.io", "policy.linkerd.io"],
            &["HTTPRoute", "GRPCRoute", "TLSRoute", "TCPRoute", "UDPRoute"],
        ),
        reports: Reports::Parents,
        failed: &[NOT_ACCEPTED, UNRESOLVED, Is("PartiallyInvalid", "True")],
        ready: &[Is("Accepted", "True"), TrueIfSet("ResolvedRefs"), TrueIfSet("Programmed")],
        ..BLANK
    },
    // A policy gets a status only once a route uses its target.
    Rule {
        kinds: Named(GATEWAY_API, &["BackendTLSPolicy", "XBackendTrafficPolicy"]),
        reports: Reports::Users("/status/ancestors"),
        failed: &[NOT_ACCEPTED, UNRESOLVED],
        ready: &[Is("Accepted", "True"), TrueIfSet("ResolvedRefs")],
        ..BLANK
    },
    // Each gateway has policies of its own, which may name their conditions otherwise.
    Rule {
        kinds: Having(&["/status/ancestors"]),
        reports: Reports::Users("/status/ancestors"),
        failed: &[NOT_ACCEPTED, UNRESOLVED],
        ready: &[TrueIfSet("Accepted"), TrueIfSet("ResolvedRefs")],
        ..BLANK
    },
    // cert-manager. A Certificate stays Ready through a renewal, for as long as the old one is valid.
    Rule {
        kinds: Named(&["cert-manager.io"], &["Certificate"]),
        failed: &[
            All(&[Is("Issuing", "False"), Is("Ready", "False")]),
            All(&[
                Unless("Ready", "False", &["DoesNotExist", "RequestChanged", "SecretMismatch"]),
                Not(&Has("Issuing")),
            ]),
        ],
        ready: &[Is("Ready", "True")],
        ..BLANK
    },
    Rule {
        kinds: Named(&["cert-manager.io"], &["CertificateRequest"]),
        failed: &[Is("Denied", "True"), Is("InvalidRequest", "True"), Unless("Ready", "False", &["Pending"])],
        ..READY_OR_FAILED
    },
    Rule { kinds: Named(&["cert-manager.io"], &["Issuer", "ClusterIssuer"]), ..READY_OR_FAILED },
    // External Secrets. One that is fetched only once keeps its first syncedResourceVersion.
    Rule {
        kinds: Named(&["external-secrets.io"], &["ExternalSecret"]),
        busy: &[All(&[
            Behind("/status/syncedResourceVersion"),
            Not(&Field("/spec/refreshPolicy", &["CreatedOnce"])),
            Not(&Field("/spec/refreshInterval", &["0", "0s", "0m", "0h", "0m0s", "0h0m0s"])),
        ])],
        ..READY_OR_FAILED
    },
    Rule {
        kinds: Named(&["external-secrets.io"], &["SecretStore", "ClusterSecretStore", "PushSecret"]),
        ..READY_OR_FAILED
    },
    Rule {
        kinds: Named(&["external-secrets.io"], &["ClusterExternalSecret", "ClusterPushSecret"]),
        failed: &[Is("Ready", "False"), Set("/status/failedNamespaces/0")],
        ..READY_OR_FAILED
    },
    // Sealed Secrets
    Rule {
        kinds: Named(&["bitnami.com"], &["SealedSecret"]),
        failed: &[Is("Synced", "False")],
        ready: &[Is("Synced", "True")],
        ..BLANK
    },
    // KEDA. Active=False on what it scales means only that there is no work.
    Rule {
        kinds: Named(&["keda.sh"], &["ScaledObject", "ScaledJob"]),
        failed: &[Is("Ready", "False"), Because("Ready", "Unknown", &["PartialTriggerError"]), Is("Fallback", "True")],
        resting: &[Is("Paused", "True")],
        ..READY_OR_FAILED
    },
    Rule {
        kinds: Named(&["eventing.keda.sh"], &["CloudEventSource", "ClusterCloudEventSource"]),
        failed: &[Because("Active", "False", &["CloudEventSourceFailed"])],
        ..BLANK
    },
    // Prometheus operator
    Rule {
        kinds: Named(&["monitoring.coreos.com"], &["Prometheus", "PrometheusAgent", "Alertmanager", "ThanosRuler"]),
        failed: &[Is("Reconciled", "False")],
        resting: &[PAUSED, NO_REPLICAS],
        busy: &[Below("/status/updatedReplicas", "/status/replicas")],
        ready: &[Is("Available", "True"), TrueIfSet("Reconciled")],
        ..BLANK
    },
    // These get a status only behind a feature gate.
    Rule {
        kinds: Named(
            &["monitoring.coreos.com"],
            &["ServiceMonitor", "PodMonitor", "Probe", "ScrapeConfig", "PrometheusRule", "AlertmanagerConfig"],
        ),
        reports: Reports::Users("/status/bindings"),
        failed: &[Is("Accepted", "False")],
        ready: &[TrueIfSet("Accepted")],
        ..BLANK
    },
    // Grafana operator
    Rule {
        kinds: Named(&["grafana.integreatly.org"], &["Grafana"]),
        failed: &[Field("/status/stageStatus", &["failed"])],
        resting: &[SUSPENDED],
        ready: &[
            Field("/status/stage", &["complete"]),
            Field("/status/stageStatus", &["success"]),
            TrueIfSet("GrafanaReady"),
        ],
        ..BLANK
    },
    Rule {
        kinds: Named(
            &["grafana.integreatly.org"],
            &[
                "GrafanaAlertRuleGroup",
                "GrafanaContactPoint",
                "GrafanaDashboard",
                "GrafanaDatasource",
                "GrafanaFolder",
                "GrafanaLibraryPanel",
                "GrafanaManifest",
                "GrafanaMuteTiming",
                "GrafanaNotificationPolicy",
                "GrafanaNotificationTemplate",
                "GrafanaServiceAccount",
            ],
        ),
        failed: &[
            Is("InvalidSpec", "True"),
            Is("*Synchronized", "False"),
            Is("NoMatchingFolder", "True"),
            Is("NotificationPolicyLoopDetected", "True"),
        ],
        resting: &[SUSPENDED],
        busy: &[Is("NoMatchingInstance", "True"), Field("/status/NoMatchingInstances", &["true"])],
        // Early releases of version 5 record only a hash of what they have sent.
        ready: &[Any(&[Is("*Synchronized", "True"), All(&[Not(&Set("/status/conditions")), Set("/status/hash")])])],
        ..BLANK
    },
    // CloudNativePG
    Rule {
        kinds: Named(&["postgresql.cnpg.io"], &["Cluster"]),
        failed: &[Field(
            "/status/phase",
            &[
                "Cluster cannot execute instance online upgrade due to missing architecture binary",
                "Cluster cannot proceed to reconciliation due to an error while interacting with plugins",
                "Cluster cannot proceed to reconciliation due to an unknown plugin being required",
                "Cluster has incomplete or invalid image catalog",
                "Cluster is unrecoverable and needs manual intervention",
                "Invalid cluster definition",
                "Unable to create required cluster objects",
            ],
        )],
        resting: &[
            All(&[Annotation("cnpg.io/hibernation", "on"), Is("cnpg.io/hibernation", "True")]),
            Annotation("cnpg.io/reconciliationLoop", "disabled"),
            Annotation("cnpg.io/fencedInstances", r#"["*"]"#),
        ],
        busy: &[Has("cnpg.io/hibernation")],
        ready: &[Field("/status/phase", &["Cluster in healthy state"]), TrueIfSet("Ready")],
        ..BLANK
    },
    Rule {
        kinds: Named(&["postgresql.cnpg.io"], &["Pooler"]),
        failed: &[Field("/status/phase", &["failed"])],
        resting: &[Field("/spec/pgbouncer/paused", &["true"]), Field("/spec/instances", &["0"])],
        busy: &[Field("/status/phase", &["inactive"]), Below("/status/instances", "/spec/instances")],
        ready: &[Set("/status")],
        ..BLANK
    },
    Rule {
        kinds: Named(&["postgresql.cnpg.io"], &["Backup"]),
        failed: &[Field("/status/phase", &["failed", "walArchivingFailing", "invalid backup definition"])],
        ready: &[Field("/status/phase", &["completed"])],
        ..BLANK
    },
    Rule {
        kinds: Named(&["postgresql.cnpg.io"], &["ScheduledBackup"]),
        failed: &[Set("/status/error")],
        resting: &[SUSPENDED],
        ready: &[Set("/status/lastCheckTime")],
        ..BLANK
    },
    Rule {
        kinds: Named(&["postgresql.cnpg.io"], &["Database", "DatabaseRole", "Publication", "Subscription"]),
        failed: &[Field("/status/applied", &["false"])],
        // A replica cluster gets them from its primary.
        resting: &[Field("/status/message", &["waiting for the cluster to become primary"])],
        ready: &[Field("/status/applied", &["true"])],
        ..BLANK
    },
    // Zalando's Postgres operator
    Rule {
        kinds: Named(&["acid.zalan.do"], &["postgresql"]),
        failed: &[Field("/status/PostgresClusterStatus", &["CreateFailed", "UpdateFailed", "SyncFailed", "Invalid"])],
        resting: &[Field("/spec/numberOfInstances", &["0"])],
        ready: &[Field("/status/PostgresClusterStatus", &["Running"])],
        ..BLANK
    },
    // Strimzi
    Rule {
        kinds: Named(
            &["kafka.strimzi.io"],
            &[
                "Kafka",
                "KafkaBridge",
                "KafkaConnect",
                "KafkaConnector",
                "KafkaMirrorMaker",
                "KafkaMirrorMaker2",
                "KafkaTopic",
                "KafkaUser",
            ],
        ),
        failed: &[Unless("NotReady", "True", &["Creating"]), Is("Ready", "False")],
        resting: &[STRIMZI_PAUSED, Is("Unmanaged", "True")],
        busy: &[Is("NotReady", "True")],
        ..READY_OR_FAILED
    },
    Rule {
        kinds: Named(&["kafka.strimzi.io"], &["KafkaNodePool"]),
        failed: &[Is("NotReady", "True")],
        ready: &[Set("/status/observedGeneration")],
        ..BLANK
    },
    // A proposal waits for a person, and a template is never run.
    Rule {
        kinds: Named(&["kafka.strimzi.io"], &["KafkaRebalance"]),
        failed: &[Is("NotReady", "True")],
        resting: &[STRIMZI_PAUSED, Is("Stopped", "True"), Annotation("strimzi.io/rebalance-template", "true")],
        busy: &[Is("PendingProposal", "True"), Is("Rebalancing", "True")],
        ready: &[Any(&[Is("Ready", "True"), Is("ProposalReady", "True")])],
        ..BLANK
    },
    // RabbitMQ's cluster and topology operators
    Rule {
        kinds: Named(&["rabbitmq.com"], &["RabbitmqCluster"]),
        failed: &[Is("ReconcileSuccess", "False")],
        resting: &[NO_REPLICAS, Label("rabbitmq.com/pauseReconciliation", "true")],
        ready: &[Is("AllReplicasReady", "True"), Is("ClusterAvailable", "True"), TrueIfSet("ReconcileSuccess")],
        ..BLANK
    },
    Rule {
        kinds: Named(
            &["rabbitmq.com"],
            &[
                "Binding",
                "Exchange",
                "Federation",
                "OperatorPolicy",
                "Permission",
                "Policy",
                "Queue",
                "SchemaReplication",
                "Shovel",
                "SuperStream",
                "TopicPermission",
                "User",
                "Vhost",
            ],
        ),
        ..READY_OR_FAILED
    },
    // Elastic Cloud on Kubernetes. A single node has nowhere to put replicas, and so stays yellow.
    Rule {
        kinds: Named(&["elasticsearch.k8s.elastic.co"], &["Elasticsearch"]),
        failed: &[
            Field("/status/phase", &["Invalid", "Stalled"]),
            All(&[Field("/status/health", &["red"]), Field("/status/phase", &["Ready"])]),
        ],
        resting: &[ELASTIC_PAUSED],
        busy: &[Below("/status/availableNodes", "/spec/nodeSets/*/count")],
        ready: &[
            Field("/status/phase", &["Ready"]),
            Any(&[
                Field("/status/health", &["green"]),
                All(&[Field("/status/health", &["yellow"]), Field("/status/availableNodes", &["1"])]),
            ]),
        ],
        ..BLANK
    },
    // Red means that no pod is available, as at every first start.
    Rule {
        kinds: Named(
            &[
                "agent.k8s.elastic.co",
                "apm.k8s.elastic.co",
                "beat.k8s.elastic.co",
                "enterprisesearch.k8s.elastic.co",
                "kibana.k8s.elastic.co",
                "logstash.k8s.elastic.co",
                "maps.k8s.elastic.co",
                "packageregistry.k8s.elastic.co",
            ],
            &[
                "Agent",
                "ApmServer",
                "Beat",
                "EnterpriseSearch",
                "Kibana",
                "Logstash",
                "ElasticMapsServer",
                "PackageRegistry",
            ],
        ),
        failed: &[
            Field("/status/associationStatus", &["Failed"]),
            Field("/status/elasticsearchAssociationStatus", &["Failed"]),
            Field("/status/kibanaAssociationStatus", &["Failed"]),
        ],
        resting: &[ELASTIC_PAUSED, Field("/spec/count", &["0"]), Field("/spec/deployment/replicas", &["0"])],
        ready: &[Field("/status/health", &["green"])],
        ..BLANK
    },
    Rule {
        kinds: Named(
            &["stackconfigpolicy.k8s.elastic.co", "autoops.k8s.elastic.co"],
            &["StackConfigPolicy", "AutoOpsAgentPolicy"],
        ),
        failed: &[Field("/status/phase", &["Invalid", "Error", "Conflict"])],
        resting: &[ELASTIC_PAUSED],
        ready: &[Field("/status/phase", &["Ready", "NoMonitoredResources"])],
        ..BLANK
    },
    Rule {
        kinds: Named(&["autoscaling.k8s.elastic.co"], &["ElasticsearchAutoscaler"]),
        failed: &[Is("Healthy", "False")],
        resting: &[ELASTIC_PAUSED],
        ready: &[Is("Healthy", "True")],
        ..BLANK
    },
    // Crossplane
    Rule {
        kinds: Named(&["pkg.crossplane.io"], &["Provider", "Configuration", "Function"]),
        failed: &[Is("Healthy", "False")],
        resting: &[CROSSPLANE_PAUSED],
        ready: &[Is("Installed", "True"), Is("Healthy", "True")],
        ..BLANK
    },
    Rule {
        kinds: Named(&["apiextensions.crossplane.io"], &["CompositeResourceDefinition"]),
        resting: &[CROSSPLANE_PAUSED],
        ready: &[Is("Established", "True"), TrueIfSet("Offered")],
        ..BLANK
    },
    Rule {
        kinds: Named(&["apiextensions.crossplane.io", "protection.crossplane.io"], &["Usage", "ClusterUsage"]),
        failed: &[NOT_SYNCED],
        resting: &[CROSSPLANE_PAUSED],
        ..READY_OR_FAILED
    },
    Rule {
        kinds: Named(&["ops.crossplane.io"], &["Operation"]),
        failed: &[Is("Succeeded", "False")],
        resting: &[CROSSPLANE_PAUSED],
        ready: &[Is("Succeeded", "True")],
        ..BLANK
    },
    Rule {
        kinds: Named(&["ops.crossplane.io"], &["CronOperation", "WatchOperation"]),
        failed: &[
            NOT_SYNCED,
            Because("Scheduling", "False", &["ScheduleInvalid"]),
            Because("Watching", "False", &["WatchFailed"]),
        ],
        resting: &[CROSSPLANE_PAUSED],
        ready: &[Any(&[Is("Scheduling", "True"), Is("Watching", "True")])],
        ..BLANK
    },
    // Managed resources, composites and claims are in groups that providers and users name.
    Rule {
        kinds: Having(&[
            "/spec/forProvider",
            "/spec/crossplane/compositionRef",
            "/spec/crossplane/compositionSelector",
            "/spec/crossplane/compositionUpdatePolicy",
            "/spec/compositionRef",
            "/spec/compositionUpdatePolicy",
            "/spec/compositeDeletePolicy",
        ]),
        failed: &[NOT_SYNCED, Is("LastAsyncOperation", "False")],
        resting: &[CROSSPLANE_PAUSED],
        ready: &[Is("Ready", "True"), TrueIfSet("Synced")],
        ..BLANK
    },
    // Cluster API. Its v1beta1 sums an object up in Ready, and v1beta2 in Available.
    Rule {
        kinds: Named(&["cluster.x-k8s.io"], &["Cluster"]),
        busy: &[Field("/status/phase", &["Pending", "Provisioning"]), Is("RollingOut", "True")],
        ready: &[Any(&[Is("Available", "True"), Is("Ready", "True")])],
        ..CAPI
    },
    Rule {
        kinds: Named(&["cluster.x-k8s.io"], &["Machine"]),
        ready: &[Field("/status/phase", &["Running"]), TrueIfSet("Ready")],
        ..CAPI
    },
    Rule {
        kinds: Named(
            &["cluster.x-k8s.io", "controlplane.cluster.x-k8s.io"],
            &["MachineDeployment", "MachineSet", "MachinePool", "KubeadmControlPlane"],
        ),
        busy: &[
            Field("/status/phase", &["Pending", "Provisioning", "ScalingUp", "ScalingDown", "Scaling"]),
            Is("RollingOut", "True"),
            Below("/status/readyReplicas", "/spec/replicas"),
            All(&[Below("/status/updatedReplicas", "/status/replicas"), Set("/status/updatedReplicas")]),
        ],
        ready: &[Set("/status/observedGeneration"), TrueIfSet("Available"), TrueIfSet("Ready")],
        ..CAPI
    },
    Rule {
        kinds: Named(&["cluster.x-k8s.io"], &["MachineHealthCheck"]),
        failed: &[Is("RemediationAllowed", "False")],
        busy: &[Below("/status/currentHealthy", "/status/expectedMachines")],
        ready: &[Set("/status")],
        ..CAPI
    },
    Rule {
        kinds: Named(&["cluster.x-k8s.io"], &["ClusterClass"]),
        failed: &[Is("VariablesReady", "False"), Is("VariablesReconciled", "False")],
        ready: &[Set("/status/observedGeneration")],
        ..CAPI
    },
    // It has no condition while it selects no cluster.
    Rule {
        kinds: Named(&["addons.cluster.x-k8s.io"], &["ClusterResourceSet"]),
        failed: &[Is("ResourcesApplied", "False")],
        ready: &[Set("/status")],
        ..CAPI
    },
    // Karpenter
    Rule { kinds: Named(&["karpenter.sh"], &["NodePool", "NodeClaim", "NodeOverlay"]), ..READY_OR_FAILED },
    Rule {
        kinds: Named(&["karpenter.k8s.aws", "karpenter.azure.com"], &["EC2NodeClass", "AKSNodeClass"]),
        ..READY_OR_FAILED
    },
    // Knative
    Rule {
        kinds: Named(&["serving.knative.dev"], &["Service", "Configuration", "Revision", "Route", "DomainMapping"]),
        ..READY_OR_FAILED
    },
    Rule {
        kinds: Named(
            &["eventing.knative.dev", "messaging.knative.dev", "flows.knative.dev"],
            &[
                "Broker",
                "Trigger",
                "EventPolicy",
                "EventTransform",
                "KafkaSink",
                "Channel",
                "InMemoryChannel",
                "KafkaChannel",
                "Subscription",
                "Parallel",
                "Sequence",
            ],
        ),
        ..READY_OR_FAILED
    },
    Rule {
        kinds: Named(
            &["sources.knative.dev", "sinks.knative.dev"],
            &[
                "ApiServerSource",
                "ContainerSource",
                "IntegrationSource",
                "KafkaSource",
                "PingSource",
                "SinkBinding",
                "IntegrationSink",
                "JobSink",
            ],
        ),
        ..READY_OR_FAILED
    },
    Rule {
        kinds: Named(&["operator.knative.dev"], &["KnativeServing", "KnativeEventing"]),
        failed: &[Because("Ready", "False", &["Error"])],
        ..READY_OR_FAILED
    },
    // Kyverno. A policy is not ready, with the reason Failed, until the webhooks have it.
    Rule {
        kinds: Named(&["kyverno.io"], &["Policy", "ClusterPolicy"]),
        ready: &[Any(&[Is("Ready", "True"), All(&[Field("/status/ready", &["true"]), Not(&Has("Ready"))])])],
        ..BLANK
    },
    Rule { kinds: Named(&["kyverno.io"], &["GlobalContextEntry"]), failed: &[Is("Ready", "False")], ..BLANK },
    Rule {
        kinds: Named(
            &["policies.kyverno.io"],
            &[
                "GeneratingPolicy",
                "ImageValidatingPolicy",
                "MutatingPolicy",
                "ValidatingPolicy",
                "NamespacedGeneratingPolicy",
                "NamespacedImageValidatingPolicy",
                "NamespacedMutatingPolicy",
                "NamespacedValidatingPolicy",
            ],
        ),
        ready: &[Field("/status/conditionStatus/ready", &["true"])],
        ..BLANK
    },
    // Contour
    Rule {
        kinds: Named(&["projectcontour.io"], &["HTTPProxy"]),
        failed: &[
            Is("Valid", "False"),
            All(&[Field("/status/currentStatus", &["invalid", "orphaned"]), Not(&Has("Valid"))]),
        ],
        ready: &[TrueIfSet("Valid"), Field("/status/currentStatus", &["valid"])],
        ..BLANK
    },
    Rule {
        kinds: Named(&["projectcontour.io"], &["ExtensionService"]),
        failed: &[Is("Valid", "False")],
        ready: &[Is("Valid", "True")],
        ..BLANK
    },
    // Volume snapshots
    Rule {
        kinds: Named(
            &["snapshot.storage.k8s.io", "groupsnapshot.storage.k8s.io"],
            &["VolumeSnapshot", "VolumeSnapshotContent", "VolumeGroupSnapshot", "VolumeGroupSnapshotContent"],
        ),
        failed: &[All(&[Set("/status/error"), Not(&Field("/status/readyToUse", &["true"]))])],
        ready: &[Field("/status/readyToUse", &["true"])],
        ..BLANK
    },
];
