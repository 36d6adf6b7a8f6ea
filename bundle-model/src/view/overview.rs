//! The lists of bundles and of sources, with failures first.

use std::collections::BTreeMap;

use itertools::Itertools;
use kube_core::ResourceExt;

use super::{Assessment, Filter, FilterError, Health, Paged};
use crate::{
    api::SourceKind,
    explain::{Node, ResourceTree},
};

/// A bundle, or a source.
pub struct Row<'a> {
    pub node: &'a Node,
    /// Of a bundle.
    pub source: Option<&'a Node>,
    pub assessment: Assessment,
}

pub struct Listing<'a> {
    pub rows: Paged<Row<'a>>,
    /// Of the rows that pass every part of the filter but its state.
    pub counts: BTreeMap<Health, usize>,
}

impl Node {
    pub fn source_kind(&self) -> Option<SourceKind> {
        SourceKind::ALL.into_iter().find(|kind| kind.to_string() == self.object.kind)
    }
}

/// Every Bundle node of a tree, with the node of its source.
pub fn bundles_of(roots: &[Node]) -> impl Iterator<Item = (&Node, Option<&Node>)> {
    roots.iter().flat_map(|root| {
        let below = root.children.iter().filter(|_| root.source_kind().is_some()).map(move |it| (it, Some(root)));
        below.chain((root.object.kind == "Bundle").then_some((root, None)))
    })
}

impl<'a> Row<'a> {
    /// With a cluster in the filter, a bundle is judged as it is there. `None` if it does not go there.
    fn of(node: &'a Node, source: Option<&'a Node>, filter: &Filter) -> Option<Self> {
        let in_cluster = |bundle: &'a Node| bundle.children.iter().find(|it| it.object.name == filter.cluster.trim());
        let assessment = match (filter.cluster.trim(), node.source_kind()) {
            ("", _) => Assessment::of(node),
            (_, None) => Assessment::of(in_cluster(node)?),
            (_, Some(_)) => node.children.iter().find_map(in_cluster).map(|_| Assessment::of(node))?,
        };
        Some(Self { node, source, assessment })
    }

    /// A bundle's are its own and its source's.
    fn labels(&self, tree: &ResourceTree<'_>) -> BTreeMap<String, String> {
        let (source, object) = (self.source.unwrap_or(self.node), &self.node.object);
        let of_source = source.source_kind().and_then(|kind| tree.source(kind, &object.namespace, &source.object.name));
        let own = tree.bundle(&object.namespace, &object.name).filter(|_| self.node.source_kind().is_none());
        let inherited = of_source.and_then(|it| it.metadata().labels.clone());
        inherited.into_iter().chain(own.map(|it| it.labels().clone())).flatten().collect()
    }

    fn is_found_by(&self, filter: &Filter) -> bool {
        let (node, source) = (self.node, self.source.map_or("", |it| &it.object.name));
        let own = [&*node.object.name, &node.object.namespace, source, &node.commit, &node.url, &self.assessment.cause];
        // Those of one cluster stand for all, since the names seldom differ.
        let objects =
            node.children.first().filter(|_| node.source_kind().is_none()).into_iter().flat_map(|it| &it.children);
        filter.search.is_empty()
            || filter.finds(&own.into_iter().chain(objects.map(|it| &*it.object.name)).collect_vec())
    }
}

impl<'a> Listing<'a> {
    /// The bundles, and the sources that have a fault of their own or no bundle.
    pub fn of_everything(roots: &'a [Node], tree: &ResourceTree<'_>, filter: &Filter) -> Result<Self, FilterError> {
        let sources = roots.iter().filter(|it| {
            it.source_kind().is_some() && (it.state.is_failure() && !it.causes.is_empty() || it.children.is_empty())
        });
        Self::of(sources.map(|it| (it, None)).chain(bundles_of(roots)), tree, filter)
    }

    pub fn of_sources(roots: &'a [Node], tree: &ResourceTree<'_>, filter: &Filter) -> Result<Self, FilterError> {
        Self::of(roots.iter().filter(|it| it.source_kind().is_some()).map(|it| (it, None)), tree, filter)
    }

    pub fn of_source(source: &'a Node, tree: &ResourceTree<'_>, filter: &Filter) -> Result<Self, FilterError> {
        Self::of(source.children.iter().map(|it| (it, Some(source))), tree, filter)
    }

    fn of(
        nodes: impl Iterator<Item = (&'a Node, Option<&'a Node>)>,
        tree: &ResourceTree<'_>,
        filter: &Filter,
    ) -> Result<Self, FilterError> {
        let selector = filter.selector()?;
        let is_selected = |row: &Row<'_>| selector.match_expressions.is_empty() || selector.matches(&row.labels(tree));
        let rows = nodes.filter_map(|(node, source)| Row::of(node, source, filter));
        let mut rows = rows.filter(|row| row.is_found_by(filter) && is_selected(row)).collect_vec();
        let counts = rows.iter().map(|row| row.assessment.health).counts().into_iter().collect();
        rows.retain(|row| filter.state.is_none_or(|state| row.assessment.health == state));
        rows.sort_by_key(|row| (row.assessment.health, &row.node.object.name, &row.node.object.namespace));
        Ok(Self { rows: Paged::usual(rows, filter.page), counts })
    }
}
