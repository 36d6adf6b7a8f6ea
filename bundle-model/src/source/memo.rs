//! Spares a scan the files of a bundle that has not changed.
//!
//! A bundle's content may come from anywhere in the tree. The loader therefore notes what it looks up while it gathers
//! that content. If the next tree gives the same answers, the content is the same.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{ScanError, files::Loader, tree::ResolvedFile};
use crate::digest::Digest;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Query {
    File(String),
    /// The files below it.
    Folder(String),
    /// Where it leads.
    Path(String),
}

/// How one scan came to a bundle's content.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Memo {
    /// Of the folder and the options that it started from.
    pub(super) start: Digest,
    pub(super) queries: BTreeSet<Query>,
    pub(super) answers: Digest,
    pub(super) content: String,
    pub(super) cache_key: Option<String>,
}

impl Loader<'_> {
    /// An earlier memo that holds for this tree too, and whose content is still stored.
    pub(super) fn earlier_memo(&self, start: Digest) -> Option<&Memo> {
        let earlier = self.scope.memos.iter().find(|memo| memo.start == start)?;
        (self.reader.has(&earlier.content) && self.answers(&earlier.queries)? == earlier.answers).then_some(earlier)
    }

    /// `None` if only its bytes could tell whether some file has changed.
    pub(super) fn answers(&self, queries: &BTreeSet<Query>) -> Option<Digest> {
        let of_file = |file: Result<Option<ResolvedFile>, ScanError>| match file {
            Ok(Some(file)) => Some(json!([self.reader.identity(&file.path)?, file.path])),
            Ok(None) => Some(Value::Null),
            Err(error) => Some(error.to_string().into()),
        };
        let answer = |query: &Query| match query {
            Query::File(path) => of_file(self.tree.file(path)),
            Query::Folder(folder) => match self.tree.list(folder) {
                Ok(files) => files.into_iter().map(|(name, file)| Some((name, of_file(file.map(Some))?))).collect(),
                Err(error) => of_file(Err(error)),
            },
            Query::Path(path) => Some(self.tree.follow(path).ok().into()),
        };
        Some(Digest::of(&queries.iter().map(answer).collect::<Option<Value>>()?))
    }
}
