//! The schemas of Kubernetes' own kinds, from the types of k8s-openapi.

use std::collections::BTreeMap;

use k8s_openapi::{
    Resource,
    api::{
        admissionregistration, apiserverinternal, apps, authentication, authorization, autoscaling, batch,
        certificates, coordination, core, discovery, events, flowcontrol, networking, node, policy, rbac, resource,
        scheduling, storage, storagemigration,
    },
    apiextensions_apiserver::pkg::apis::apiextensions,
    kube_aggregator::pkg::apis::apiregistration,
};
use schemars::{JsonSchema, SchemaGenerator};
use serde::Deserialize;

use super::node::Schema;
use crate::object::Kind;

/// The schemas are those of Kubernetes 1.34.
pub(super) const KNOWN_MINOR: u32 = 34;

pub(super) const OBJECT_META: &str = "io.k8s.apimachinery.pkg.apis.meta.v1.ObjectMeta";
pub(super) const POD_TEMPLATE: &str = "io.k8s.api.core.v1.PodTemplateSpec";

/// The types whose required fields the server insists on. Its OpenAPI document requires more, which it defaults or
/// lets be empty, such as the `apiGroup` of a RoleRef and the `value` of an HTTPHeader.
const STRICT_TYPES: &str = "ClusterRoleBinding ContainerPort Container CronJobSpec CustomResourceDefinitionNames \
    CustomResourceDefinitionSpec DaemonSetSpec DeploymentSpec EnvVar HTTPGetAction HTTPIngressPath \
    HorizontalPodAutoscalerSpec JobSpec KeyToPath MutatingWebhook PodSpec PolicyRule RoleBinding ServicePort \
    StatefulSetSpec StorageClass Subject TCPSocketAction ValidatingWebhook Volume VolumeMount";

pub(super) struct BuiltIn {
    /// Each refers to one of `types`.
    pub kinds: BTreeMap<Kind, Schema>,
    types: BTreeMap<String, Schema>,
}

impl BuiltIn {
    pub fn generate() -> Self {
        let (mut generator, mut kinds) = (SchemaGenerator::default(), BTreeMap::new());
        macro_rules! add {
            ($($group:ident::$version:ident: $($kind:ident)+;)+) => {
                $($(add_kind::<$group::$version::$kind>(&mut kinds, &mut generator);)+)+
            };
        }
        add! {
            admissionregistration::v1: MutatingWebhookConfiguration ValidatingAdmissionPolicy
                ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration;
            admissionregistration::v1alpha1: MutatingAdmissionPolicy MutatingAdmissionPolicyBinding;
            admissionregistration::v1beta1: MutatingAdmissionPolicy MutatingAdmissionPolicyBinding;
            apiextensions::v1: CustomResourceDefinition;
            apiregistration::v1: APIService;
            apiserverinternal::v1alpha1: StorageVersion;
            apps::v1: ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet;
            authentication::v1: SelfSubjectReview TokenReview;
            authorization::v1: LocalSubjectAccessReview SelfSubjectAccessReview SelfSubjectRulesReview
                SubjectAccessReview;
            autoscaling::v1: HorizontalPodAutoscaler;
            autoscaling::v2: HorizontalPodAutoscaler;
            batch::v1: CronJob Job;
            certificates::v1: CertificateSigningRequest;
            certificates::v1alpha1: ClusterTrustBundle PodCertificateRequest;
            certificates::v1beta1: ClusterTrustBundle;
            coordination::v1: Lease;
            coordination::v1alpha2: LeaseCandidate;
            coordination::v1beta1: LeaseCandidate;
            core::v1: Binding ComponentStatus ConfigMap Endpoints Event LimitRange Namespace Node PersistentVolume
                PersistentVolumeClaim Pod PodTemplate ReplicationController ResourceQuota Secret Service ServiceAccount;
            discovery::v1: EndpointSlice;
            events::v1: Event;
            flowcontrol::v1: FlowSchema PriorityLevelConfiguration;
            networking::v1: IPAddress Ingress IngressClass NetworkPolicy ServiceCIDR;
            networking::v1beta1: IPAddress ServiceCIDR;
            node::v1: RuntimeClass;
            policy::v1: PodDisruptionBudget;
            rbac::v1: ClusterRole ClusterRoleBinding Role RoleBinding;
            resource::v1: DeviceClass ResourceClaim ResourceClaimTemplate ResourceSlice;
            resource::v1alpha3: DeviceTaintRule;
            resource::v1beta1: DeviceClass ResourceClaim ResourceClaimTemplate ResourceSlice;
            resource::v1beta2: DeviceClass ResourceClaim ResourceClaimTemplate ResourceSlice;
            scheduling::v1: PriorityClass;
            storage::v1: CSIDriver CSINode CSIStorageCapacity StorageClass VolumeAttachment VolumeAttributesClass;
            storage::v1alpha1: VolumeAttributesClass;
            storage::v1beta1: VolumeAttributesClass;
            storagemigration::v1alpha1: StorageVersionMigration;
        }
        let types = generator.take_definitions(false).into_iter().map(|(name, schema)| {
            let schema = as_decoded(&name, Schema::deserialize(&schema).unwrap_or_default());
            (name, schema)
        });
        Self { kinds, types: types.collect() }
    }

    /// The type that a schema refers to, if it does.
    pub fn referent(&self, schema: &Schema) -> Option<&Schema> {
        self.types.get(schema.reference.as_ref()?.rsplit('/').next()?)
    }

    pub fn resolve<'a>(&'a self, schema: &'a Schema) -> &'a Schema {
        self.referent(schema).unwrap_or(schema)
    }
}

fn add_kind<T: Resource + JsonSchema>(kinds: &mut BTreeMap<Kind, Schema>, generator: &mut SchemaGenerator) {
    generator.subschema_for::<T>();
    kinds.insert((T::API_VERSION.into(), T::KIND.into()), Schema::referring_to(&T::schema_name()));
}

/// Corrects a published schema to what the server's decoder accepts.
fn as_decoded(name: &str, mut schema: Schema) -> Schema {
    match name.rsplit('.').next().unwrap_or_default() {
        "Quantity" => schema.format = Schema::QUANTITY.into(),
        "FieldsV1" | "JSON" | "RawExtension" => schema = Schema::default(),
        short if STRICT_TYPES.split_whitespace().any(|strict| strict == short) => {}
        _ => schema.required.clear(),
    }
    schema
}
