//! The pods and Events of a bundle's objects, and the evidence for those that are not ready.

use std::{collections::BTreeSet, rc::Rc, sync::Arc};

use bundle_model::{
    api::{BundleDeployment, ResourceRef, keys},
    explain::{Gap, Node, State, may_have_pods},
    names,
    object::ObjectId,
    view::{Branch, Health, PodSummary, RecentEvent},
};
use futures::{StreamExt, future::join_all, stream};
use itertools::Itertools;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::ResourceExt;

use super::{Feed, Trees};
use crate::{
    query::{Quotes, add_evidence},
    runtime::client::Key,
};

/// In how many namespaces one bundle's pods and Events are watched.
const MAX_NAMESPACES: usize = 10;
/// How many pods are traced to their owners at once.
const CONCURRENCY: usize = 16;

/// Something that was looked for, and why it may not be all.
pub struct Found<T> {
    pub items: Vec<T>,
    pub gaps: Vec<Gap>,
}

/// One bundle in one cluster.
pub struct Objects {
    /// Its Cluster node, with evidence.
    pub node: Rc<Node>,
    /// One for each child of the node.
    pub branches: Found<Branch>,
}

impl Feed {
    pub async fn objects(&self, trees: &Rc<Trees>, node: &Node, deployment: &BundleDeployment) -> Objects {
        let branches_of = async |node: &Node| {
            let objects = node.children.iter().map(|it| &it.object).collect_vec();
            if node.is_local {
                self.branches(&objects).await
            } else {
                Found { items: objects.iter().map(|it| Branch::of(it, &[])).collect(), gaps: Vec::new() }
            }
        };
        let (plain, branches) = (Rc::new(node.clone()), branches_of(node).await);
        if !node.is_local || node.state == State::Ready {
            return Objects { node: plain, branches };
        }
        let troubles =
            branches.items.iter().flat_map(Branch::all_pods).filter(|pod| pod.health != Health::Ready).collect_vec();
        let warnings =
            self.events_of(&branches.items).await.items.into_iter().filter(|it| it.is_warning).map(|it| it.event);
        let inputs = format!("{:?} {troubles:?} {:?}", deployment.resource_version(), warnings.collect_vec());
        let (kube, trees, mut nodes) = (self.caller.kube.clone(), trees.clone(), [node.clone()]);
        let read = async move {
            Box::pin(add_evidence(&kube, &trees.resources(), &mut nodes, Quotes::Withheld)).await;
            let [node] = nodes;
            node
        };
        // Evidence that is a moment old may stand, but not with states that have changed since.
        let states = |node: &Node| {
            node.children.iter().filter(|it| !it.hook).map(|it| (it.object.clone(), it.state)).collect_vec()
        };
        let reading = self.evidence.get(Key::of(deployment), inputs, read).await;
        match reading.filter(|it| it.is_current || it.value.state == node.state && states(&it.value) == states(node)) {
            Some(reading) => Objects { branches: branches_of(&reading.value).await, node: reading.value },
            None => Objects { node: plain, branches },
        }
    }

    /// What each of these objects of this cluster has made.
    pub async fn branches(&self, objects: &[&ResourceRef]) -> Found<Branch> {
        let workloads = objects.iter().copied().filter(|it| may_have_pods(&ObjectId::from(*it))).collect_vec();
        let endpoint = self.caller.kube.endpoint::<Pod>();
        let watch = async |namespace: &str| self.pods.all(&endpoint, Key::new(namespace, "")).await;
        let Found { items: pods, gaps } = in_namespaces(workloads.iter().map(|it| it.namespace.as_str()), watch).await;
        let candidates = pods.into_iter().filter(|pod| workloads.iter().any(|it| pod.may_descend_from(it)));
        let trace = async |pod: Arc<PodSummary>| (pod.clone(), self.reader.owners_above(pod.owner.clone()).await);
        let owned: Vec<_> = stream::iter(candidates).map(trace).buffered(CONCURRENCY).collect().await;
        let branch = |object: &&ResourceRef| {
            Branch::of(object, if may_have_pods(&ObjectId::from(*object)) { &owned } else { &[] })
        };
        Found { items: objects.iter().map(branch).collect(), gaps }
    }

    /// The Events of a bundle in one cluster, newest first: the agent's, and those of its objects and their pods.
    pub async fn events(&self, node: &Node, deployment: &BundleDeployment) -> Found<RecentEvent> {
        let objects = node.children.iter().filter(|_| node.is_local).map(|it| &it.object).collect_vec();
        let branches = self.branches(&objects).await;
        let mut found = self.events_of(&branches.items).await;
        found.gaps.extend(branches.gaps);
        if deployment.may_be_sensitive() && !found.items.is_empty() {
            found.items.iter_mut().for_each(RecentEvent::withhold);
            found.gaps.push(Gap::Withheld);
        }
        // The agent has left out of its own what may quote a Secret. A team may not read those of a BundleDeployment.
        let (Key { namespace, name }, workspace) = (Key::of(deployment), deployment.label(keys::BUNDLE_NAMESPACE));
        let own = [("BundleDeployment", namespace.as_str(), name.as_str()), ("Bundle", workspace, &name)];
        found.items.extend(self.events_about(own.into()).await.items);
        found.items.sort_by(|a, b| (b.time, &b.uid).cmp(&(a.time, &a.uid)));
        found
    }

    async fn events_of(&self, branches: &[Branch]) -> Found<RecentEvent> {
        let objects = branches.iter().flat_map(Branch::objects);
        self.events_about(objects.map(|it| (it.kind.as_str(), it.namespace.as_str(), it.name.as_str())).collect()).await
    }

    /// `subjects` are as [`RecentEvent::subject`] gives them.
    async fn events_about(&self, subjects: BTreeSet<(&str, &str, &str)>) -> Found<RecentEvent> {
        let endpoint = self.caller.kube.endpoint::<Event>();
        let watch = async |namespace: &str| self.events.all(&endpoint, Key::new(namespace, "")).await;
        // The Events of an object that has no namespace are kept in `default`.
        let namespaces =
            subjects.iter().map(|(_, namespace, _)| if namespace.is_empty() { "default" } else { namespace });
        let Found { items, gaps } = in_namespaces(namespaces, watch).await;
        Found {
            items: items.iter().filter(|it| subjects.contains(&it.subject())).map(|it| (**it).clone()).collect(),
            gaps,
        }
    }
}

async fn in_namespaces<'a, T>(
    namespaces: impl Iterator<Item = &'a str>,
    watch: impl AsyncFn(&str) -> Result<Vec<T>, Gap>,
) -> Found<T> {
    // One that is masked cannot be asked about.
    let namespaces = namespaces.unique().filter(|it| names::is_dns_label(it)).collect_vec();
    let lists = join_all(namespaces.iter().take(MAX_NAMESPACES).map(|namespace| watch(namespace))).await;
    let (lists, mut gaps): (Vec<Vec<T>>, Vec<Gap>) = lists.into_iter().partition_result();
    gaps.extend((namespaces.len() > MAX_NAMESPACES).then(|| Gap::TooMany("namespaces".into())));
    Found { items: lists.into_iter().flatten().collect(), gaps }
}
