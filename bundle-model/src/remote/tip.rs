//! Finds what a reference means among the refs that a remote lists.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Reference;
use crate::version;

const TAGS: &str = "refs/tags/";

/// The hash of each ref, by its full name. An annotated tag is there a second time, as `name^{}`, with its commit.
pub type Refs = BTreeMap<String, String>;

/// The commit that a reference means.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tip {
    /// It may be abbreviated if no ref has it.
    pub commit: String,
    /// The full name of the ref, unless the commit is asked for by its hash.
    pub name: Option<String>,
}

impl Tip {
    /// Empty unless the ref is a tag.
    pub fn tag(&self) -> &str {
        self.name.as_deref().and_then(|name| name.strip_prefix(TAGS)).unwrap_or_default()
    }

    /// Whether it is what an earlier fetch found.
    pub fn is(&self, known: &Self) -> bool {
        known.commit.starts_with(&self.commit) && known.tag() == self.tag()
    }

    /// `tag` may be empty.
    pub fn new(commit: &str, tag: &str) -> Self {
        Self { commit: commit.into(), name: (!tag.is_empty()).then(|| format!("{TAGS}{tag}")) }
    }
}

impl Reference {
    /// With `frozen_at`, the answer is that commit, and a ref counts only if it still points there.
    pub fn find(&self, refs: &Refs, frozen_at: Option<&str>) -> Option<Tip> {
        let tip_of = |name: String| {
            let commit = refs.get(&format!("{name}^{{}}")).or_else(|| refs.get(&name))?;
            frozen_at.is_none_or(|frozen| frozen == commit).then(|| Tip { commit: commit.clone(), name: Some(name) })
        };
        let by_hash = || Some(Tip { commit: frozen_at.map(Into::into).or_else(|| self.hash())?, name: None });
        self.candidates(refs).into_iter().find_map(tip_of).or_else(by_hash)
    }

    /// The names that this may mean, best first.
    fn candidates(&self, refs: &Refs) -> Vec<String> {
        match self {
            // As in Git, so that nobody can move a pin by naming a branch after its commit.
            Self::Revision(_) if self.hash().is_some_and(|hash| hash.len() == 40) => Vec::new(),
            Self::Artifact(_) => Vec::new(),
            Self::DefaultBranch => vec!["HEAD".into()],
            Self::Branch(name) | Self::Revision(name) if name.starts_with("refs/") => vec![name.clone()],
            Self::Branch(name) => vec![format!("refs/heads/{name}")],
            Self::Revision(name) => vec![format!("{TAGS}{name}"), format!("refs/heads/{name}")],
            Self::Range(range) => {
                let tags = refs.keys().filter_map(|name| name.strip_prefix(TAGS));
                version::highest_first(tags, range).map(|tag| format!("{TAGS}{tag}")).collect()
            }
        }
    }
}
