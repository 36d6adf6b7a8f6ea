//! The fleet: clusters against bundles, with the worst of each first.

use std::collections::BTreeMap;

use itertools::Itertools;
use kube_core::ResourceExt;

use super::{Assessment, Filter, FilterError, Health, Name, Paged, bundles_of};
use crate::{
    api::Cluster,
    explain::{Node, ResourceTree},
};

const COLUMNS: usize = 12;

pub struct Matrix<'a> {
    /// Bundle nodes.
    pub columns: Paged<&'a Node>,
    pub rows: Paged<MatrixRow<'a>>,
    /// Of the clusters that pass every part of the filter but its state.
    pub counts: BTreeMap<Health, usize>,
}

pub struct MatrixRow<'a> {
    pub name: Name,
    /// `None` for someone who may not read it.
    pub cluster: Option<&'a Cluster>,
    /// By bundle.
    pub cells: BTreeMap<Name, Assessment>,
}

impl MatrixRow<'_> {
    pub fn is_silent(&self) -> bool {
        self.cluster.is_some_and(Cluster::is_silent)
    }

    pub fn health(&self) -> Health {
        let of_cells = self.cells.values().map(|cell| cell.health);
        of_cells.chain(self.is_silent().then_some(Health::Failed)).min().unwrap_or(Health::Ready)
    }
}

impl<'a> Matrix<'a> {
    /// The search chooses bundles. The cluster, which may be part of a name, the label and the state choose clusters.
    pub fn of(roots: &'a [Node], tree: &ResourceTree<'a>, filter: &Filter) -> Result<Self, FilterError> {
        let row = |name: Name, cluster| (name.clone(), MatrixRow { name, cluster, cells: BTreeMap::new() });
        let known = tree
            .clusters
            .iter()
            .map(|it| row(Name::new(&it.namespace().unwrap_or_default(), &it.name_any()), Some(*it)));
        let mut rows: BTreeMap<Name, MatrixRow<'a>> = known.collect();
        let bundles = bundles_of(roots)
            .map(|(it, _)| it)
            .filter(|it| filter.finds(&[&it.object.name, &it.object.namespace]))
            .collect_vec();
        for (bundle, placed) in bundles.iter().flat_map(|bundle| bundle.children.iter().map(move |it| (bundle, it))) {
            let (name, blank) = row(Name::of(&placed.object), None);
            rows.entry(name).or_insert(blank).cells.insert(Name::of(&bundle.object), Assessment::of(placed));
        }

        let (selector, part, unlabelled) = (filter.selector()?, filter.cluster.trim().to_lowercase(), BTreeMap::new());
        let is_chosen = |row: &MatrixRow<'_>| {
            row.name.name.contains(&part)
                && selector.matches(row.cluster.map_or(&unlabelled, ResourceExt::labels))
                && (filter.search.trim().is_empty() || !row.cells.is_empty())
        };
        let mut rows = rows.into_values().filter(is_chosen).collect_vec();
        let counts = rows.iter().map(MatrixRow::health).counts().into_iter().collect();
        rows.retain(|row| filter.state.is_none_or(|state| row.health() == state));
        rows.sort_by_cached_key(|row| (row.health(), row.name.name.clone()));

        let worst = rows
            .iter()
            .flat_map(|row| &row.cells)
            .map(|(bundle, cell)| (bundle, cell.health))
            .into_grouping_map()
            .min();
        let ranked = bundles.into_iter().filter_map(|it| Some((*worst.get(&Name::of(&it.object))?, it)));
        let columns = ranked.sorted_by_key(|(health, it)| (*health, &it.object.name)).map(|(_, it)| it).collect();
        Ok(Self {
            columns: Paged::new(columns, filter.columns, COLUMNS),
            rows: Paged::usual(rows, filter.page),
            counts,
        })
    }
}
