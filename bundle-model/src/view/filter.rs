//! The query of a page's URL, which narrows a list and chooses a part of it.

use std::{collections::BTreeMap, ops::Range};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Health;
use crate::api::{LabelOperator, LabelRequirement, LabelSelector, is_zero};

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_zero")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Filter {
    /// Words that must all occur, in any case.
    #[serde(rename = "q")]
    pub search: String,
    pub state: Option<Health>,
    /// A cluster's name.
    pub cluster: String,
    /// A label selector.
    pub label: String,
    /// From 1. Zero is the first too.
    pub page: usize,
    /// The same for the columns of the fleet.
    pub columns: usize,
    /// Of logs.
    pub container: String,
    pub previous: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a label. Write key=value, key!=value, key or !key, with commas between them.")]
pub struct FilterError(String);

impl Filter {
    pub fn in_cluster(name: &str) -> Self {
        Self { cluster: name.into(), ..Self::default() }
    }

    /// Whether it may leave something out of a list.
    pub fn narrows(&self) -> bool {
        self.state.is_some() || [&self.search, &self.cluster, &self.label].iter().any(|text| !text.trim().is_empty())
    }

    pub fn finds(&self, texts: &[&str]) -> bool {
        let mut words = self.search.split_whitespace().map(str::to_lowercase);
        words.all(|word| texts.iter().any(|text| text.to_lowercase().contains(&word)))
    }

    pub fn selector(&self) -> Result<LabelSelector, FilterError> {
        let terms = self.label.split(',').map(str::trim).filter(|term| !term.is_empty());
        Ok(LabelSelector { match_labels: BTreeMap::new(), match_expressions: terms.map(requirement).try_collect()? })
    }
}

fn requirement(term: &str) -> Result<LabelRequirement, FilterError> {
    let (key, operator, value) = match (term.split_once("!="), term.split_once('='), term.strip_prefix('!')) {
        (Some((key, value)), ..) => (key, LabelOperator::NotIn, Some(value)),
        (_, Some((key, value)), _) => (key, LabelOperator::In, Some(value.trim_start_matches('='))),
        (.., Some(key)) => (key, LabelOperator::DoesNotExist, None),
        _ => (term, LabelOperator::Exists, None),
    };
    let (key, value) = (key.trim(), value.map(str::trim));
    let is_plain = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    if key.is_empty() || !is_plain(key) || !value.is_none_or(is_plain) {
        return Err(FilterError(term.into()));
    }
    Ok(LabelRequirement { key: key.into(), operator, values: value.into_iter().map_into().collect() })
}

/// One page of a list.
#[derive(Debug, PartialEq, Eq)]
pub struct Paged<T> {
    pub items: Vec<T>,
    /// From 1.
    pub number: usize,
    /// Where the items are in the whole list.
    pub range: Range<usize>,
    pub total: usize,
}

impl<T> Paged<T> {
    pub const USUAL_SIZE: usize = 50;

    /// A number past the end gives the last page, since a list may shrink while someone reads it.
    pub fn new(mut all: Vec<T>, number: usize, size: usize) -> Self {
        let total = all.len();
        let number = number.min(total.div_ceil(size)).max(1);
        let range = (number - 1) * size..total.min(number * size);
        Self { items: all.drain(range.clone()).collect(), number, range, total }
    }

    pub fn usual(all: Vec<T>, number: usize) -> Self {
        Self::new(all, number, Self::USUAL_SIZE)
    }
}
