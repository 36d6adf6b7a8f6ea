//! One transition of one source, as receivers are told of it.

use itertools::Itertools;

use crate::{
    api::{Source, SourceSpec, Transition},
    source::without_login,
    text::count,
    view::{Name, Page, Site},
};

#[derive(Clone, Copy)]
pub struct Notification<'a> {
    pub source: &'a dyn Source,
    pub transition: &'a Transition,
    /// Of the web view, if there is one.
    pub site: Option<&'a Site>,
}

impl Notification<'_> {
    /// The same for every attempt, and for every agent that makes one.
    pub fn id(&self) -> String {
        format!("{}-{}", self.source.metadata().uid.as_deref().unwrap_or_default(), self.transition.sequence)
    }

    pub(super) fn heading(&self) -> String {
        format!("{} {}/{}: {}", self.source.kind(), self.source.namespace(), self.source.name(), self.transition.kind)
    }

    /// The page of its source.
    pub(super) fn link(&self) -> Option<String> {
        Some(self.site?.link(&Page::Source(self.source.kind(), Name::new(self.source.namespace(), self.source.name()))))
    }

    /// The URL of its Git repository, if it has one.
    pub(super) fn repository(&self) -> Option<String> {
        match self.source.spec() {
            SourceSpec::GitRepo(spec) if !spec.is_oci() => Some(without_login(spec.repo.trim())),
            _ => None,
        }
    }

    /// Labelled lines for a chat message. They hold text from Git, which each receiver must show as it is.
    pub(super) fn details(&self) -> Vec<(&'static str, String)> {
        let Transition { commit, version, subject, author, clusters, cluster_count, .. } = self.transition;
        let more = cluster_count.saturating_sub(count(clusters.len()));
        let clusters = clusters.iter().cloned().chain((more > 0).then(|| format!("and {more} more"))).join(", ");
        let commit = if version.is_empty() { format!("{commit:.7} {subject}").trim().into() } else { String::new() };
        let all =
            [("Commit", commit), ("Version", version.clone()), ("Author", author.clone()), ("Clusters", clusters)];
        all.into_iter().filter(|(_, text)| !text.is_empty()).collect()
    }
}
