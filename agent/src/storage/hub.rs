//! The cluster that holds sources and Bundles. By default it is also the cluster that they deploy to.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use bundle_model::{
    api::{
        Bundle, BundleDeployment, BundleNamespaceMapping, Cluster, ClusterGroup, GitRepo, GitRepoRestriction, HelmOp,
        Intervention, Policy, Schedule, Source, SourceKind, keys,
    },
    blob::BlobKind,
    hub::TeamBinding,
    index::Index,
    policy::Rules,
    targeting::Mappings,
};
use k8s_openapi::api::{core::v1::Namespace, rbac::v1::RoleBinding};
use kube::{
    ResourceExt,
    api::{DynamicObject, PartialObjectMeta},
};

use super::{blobs::Blobs, records::Records, uploads::Uploads};
use crate::runtime::{
    cache::{Cache, Grouping},
    client::{Key, Kube, to_json},
    refs,
    store::Store,
};

pub struct Hub {
    pub kube: Kube,
    pub repos: Arc<Store<GitRepo>>,
    pub helm_ops: Arc<Store<HelmOp>>,
    pub bundles: Arc<Store<Bundle>>,
    pub deployments: Arc<Store<BundleDeployment>>,
    pub clusters: Arc<Store<Cluster>>,
    pub groups: Arc<Store<ClusterGroup>>,
    pub schedules: Arc<Store<Schedule>>,
    pub interventions: Arc<Store<Intervention>>,
    pub policies: Arc<Store<Policy>>,
    pub restrictions: Arc<Store<GitRepoRestriction>>,
    pub mappings: Arc<Store<BundleNamespaceMapping>>,
    /// The labels of each.
    pub namespaces: Cache<BTreeMap<String, String>>,
    /// One for each RoleBinding there is.
    pub team_bindings: Cache<TeamBinding>,
    pub contents: Blobs,
    pub uploads: Arc<Uploads>,
    pub indexes: Arc<Records<Index>>,
    bundles_by_source: Grouping<(SourceKind, Key), Bundle>,
    deployments_by_source: Grouping<(SourceKind, Key), BundleDeployment>,
    deployments_by_bundle: Grouping<Key, BundleDeployment>,
}

impl Hub {
    /// Starts the watches, and returns once each has its first list.
    pub async fn watch(kube: &Kube) -> Arc<Self> {
        let (bundles, deployments) = (Store::<Bundle>::watch(kube), Store::<BundleDeployment>::watch(kube));
        let hub = Self {
            bundles_by_source: Grouping::new(&bundles, |key, bundle: &Bundle| {
                SourceKind::of(bundle.labels()).map(|(kind, name)| (kind, Key::new(&key.namespace, name)))
            }),
            deployments_by_source: Grouping::new(&deployments, |_, it: &BundleDeployment| {
                it.source().map(|(kind, name)| (kind, Key::new(it.label(keys::BUNDLE_NAMESPACE), name)))
            }),
            deployments_by_bundle: Grouping::new(&deployments, |key, it: &BundleDeployment| {
                [Key::new(it.label(keys::BUNDLE_NAMESPACE), &key.name)]
            }),
            kube: kube.clone(),
            repos: Store::watch(kube),
            helm_ops: Store::watch(kube),
            bundles,
            deployments,
            clusters: Store::watch(kube),
            groups: Store::watch(kube),
            schedules: Store::watch(kube),
            interventions: Store::watch(kube),
            policies: Store::watch(kube),
            restrictions: Store::watch(kube),
            mappings: Store::watch(kube),
            namespaces: Cache::watch(
                "namespaces",
                kube.endpoint::<Namespace>().api(None),
                "",
                |it: PartialObjectMeta<DynamicObject>| Ok(it.labels().clone()),
            ),
            team_bindings: Cache::watch(
                "RoleBindings",
                kube.endpoint::<RoleBinding>().api(None),
                "",
                |it: DynamicObject| Ok(TeamBinding::of(serde_json::from_value(to_json(it)?)?)),
            ),
            contents: Blobs::watch(kube, BlobKind::Content, None),
            uploads: Arc::default(),
            indexes: Records::watch(kube, None),
        };
        hub.repos.listed_eventually().await;
        hub.helm_ops.listed_eventually().await;
        hub.bundles.listed_eventually().await;
        hub.deployments.listed_eventually().await;
        hub.clusters.listed_eventually().await;
        hub.groups.listed_eventually().await;
        hub.schedules.listed_eventually().await;
        hub.interventions.listed_eventually().await;
        hub.policies.listed_eventually().await;
        hub.restrictions.listed_eventually().await;
        hub.mappings.listed_eventually().await;
        hub.namespaces.listed_eventually().await;
        hub.team_bindings.listed_eventually().await;
        hub.contents.parts.listed_eventually().await;
        hub.indexes.cache.listed_eventually().await;
        Arc::new(hub)
    }

    /// How long to gather changes before a reconcile over many clusters. It grows with their number, so that
    /// reconciles and their writes take the same share of the time at any size.
    pub fn delay_for_clusters(&self) -> Duration {
        const PER_CLUSTER: Duration = Duration::from_millis(2);
        (PER_CLUSTER * u32::try_from(self.clusters.count()).unwrap_or(u32::MAX)).min(Duration::from_secs(10))
    }

    pub fn mappings_of(&self, namespace: &str) -> Mappings {
        let mappings = self.mappings.in_namespace(namespace);
        let all = if mappings.is_empty() { Vec::new() } else { self.namespaces.entries() };
        let labelled: Vec<_> = all.iter().map(|(key, labels)| (key.name.as_str(), &**labels)).collect();
        Mappings::of(namespace, &refs(&mappings), &labelled)
    }

    /// The namespaces whose Bundles may target the Clusters of a workspace, that one among them.
    pub fn users_of(&self, workspace: &str) -> BTreeSet<String> {
        let mapped: BTreeSet<String> = self.mappings.entries().into_iter().map(|(key, _)| key.namespace).collect();
        let users = mapped.into_iter().filter(|namespace| self.mappings_of(namespace).workspaces().contains(workspace));
        users.chain([workspace.into()]).collect()
    }

    pub fn rules_in(&self, namespace: &str) -> Rules {
        Rules::of(&refs(&self.policies.in_namespace(namespace)), &refs(&self.restrictions.in_namespace(namespace)))
            .with_tenants(self.team_bindings.in_namespace(namespace).iter().any(|it| it.are_tenants))
    }

    /// Tells of each namespace whose [`Rules`] may have changed.
    pub fn on_rules_change(&self, listener: impl Fn(&str) + Clone + Send + Sync + 'static) {
        let (for_policies, for_tenants) = (listener.clone(), listener.clone());
        self.team_bindings.on_change(move |change| {
            if change.sides().any(|it| it.are_tenants) {
                for_tenants(&change.key.namespace);
            }
        });
        self.policies.on_change(move |change| for_policies(&change.key.namespace));
        self.restrictions.on_change(move |change| listener(&change.key.namespace));
    }

    /// The GitRepos and HelmOps whose key passes a test.
    pub fn sources(&self, test: impl Fn(&Key) -> bool) -> Vec<Arc<dyn Source>> {
        let repos = self.repos.select(|key, _| test(key)).into_iter().map(|it| it as Arc<dyn Source>);
        repos.chain(self.helm_ops.select(|key, _| test(key)).into_iter().map(|it| it as Arc<dyn Source>)).collect()
    }

    pub fn sources_in(&self, namespace: &str) -> Vec<Arc<dyn Source>> {
        self.sources(|key| key.namespace == namespace)
    }

    pub fn bundles_of(&self, kind: SourceKind, source: &Key) -> Vec<Arc<Bundle>> {
        self.bundles_by_source.get(&(kind, source.clone()))
    }

    pub fn count_bundles_of(&self, kind: SourceKind, source: &Key) -> usize {
        self.bundles_by_source.count(&(kind, source.clone()))
    }

    pub fn deployments_of(&self, kind: SourceKind, source: &Key) -> Vec<Arc<BundleDeployment>> {
        self.deployments_by_source.get(&(kind, source.clone()))
    }

    pub fn deployments_of_bundle(&self, bundle: &Key) -> Vec<Arc<BundleDeployment>> {
        self.deployments_by_bundle.get(bundle)
    }

    /// Whether the GitRepo or HelmOp that a Bundle comes from exists.
    pub fn has_source_of(&self, bundle: &Bundle) -> bool {
        source_of_bundle(SourceKind::GitRepo, bundle).is_some_and(|repo| self.repos.get(&repo).is_some())
            || source_of_bundle(SourceKind::HelmOp, bundle).is_some_and(|it| self.helm_ops.get(&it).is_some())
    }
}

/// How long to gather changes before work on so many bundles.
pub fn delay_for_bundles(bundles: usize) -> Duration {
    const PER_BUNDLE: Duration = Duration::from_micros(200);
    (PER_BUNDLE * u32::try_from(bundles).unwrap_or(u32::MAX)).min(Duration::from_secs(2))
}

/// The source that a Bundle comes from, if that is of this kind.
pub fn source_of_bundle(kind: SourceKind, bundle: &Bundle) -> Option<Key> {
    let (_, name) = SourceKind::of(bundle.labels()).filter(|source| source.0 == kind)?;
    Some(Key::new(bundle.namespace()?, name))
}

pub fn source_of_deployment(kind: SourceKind, deployment: &BundleDeployment) -> Option<Key> {
    let (_, name) = deployment.source().filter(|source| source.0 == kind)?;
    Some(Key::new(deployment.label(keys::BUNDLE_NAMESPACE), name))
}

/// Only a GitRepo has an index, since a HelmOp's bundle has no sibling.
pub fn repo_of_bundle(bundle: &Bundle) -> Option<Key> {
    source_of_bundle(SourceKind::GitRepo, bundle)
}

pub fn repo_of_deployment(deployment: &BundleDeployment) -> Option<Key> {
    source_of_deployment(SourceKind::GitRepo, deployment)
}
