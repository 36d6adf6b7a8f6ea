//! The watches that one pass holds, and what they show.

use std::{collections::BTreeSet, sync::Arc};

use bundle_model::{
    deploy::{Entry, EntryState, Live},
    object::ObjectId,
};

use super::{discovery::Kind, error::DeployError, pass::Pass, watches::KindWatch};

impl Pass<'_> {
    /// Starts the watches of some entries, and waits for their lists. A kind that is not served gets none.
    pub async fn watch(&mut self, chosen: impl Fn(&ObjectId, &Entry) -> bool) -> Result<(), DeployError> {
        let entries = self
            .inventory
            .entries
            .iter()
            .filter(|(id, entry)| entry.state != EntryState::Borrowed && chosen(id, entry));
        let kinds = entries.map(|(id, entry)| kind_of(id, entry)).collect();
        self.watch_kinds(kinds).await
    }

    pub async fn watch_kind(&mut self, kind: Kind) -> Result<Option<Arc<KindWatch>>, DeployError> {
        self.watch_kinds([kind.clone()].into()).await?;
        Ok(self.memory.watches.get(&kind).cloned())
    }

    async fn watch_kinds(&mut self, kinds: BTreeSet<Kind>) -> Result<(), DeployError> {
        for kind in &kinds {
            // The kind may be served in another version now, or not at all.
            if self.memory.watches.get(kind).is_some_and(|watch| watch.cache.is_broken()) {
                self.forget_watch(kind);
            }
            if !self.memory.watches.contains_key(kind)
                && let Some((endpoint, _)) = self.deployer.discovery.find_any_version(kind).await?
            {
                self.memory.watches.insert(kind.clone(), self.deployer.watches.of(endpoint));
            }
        }
        for kind in kinds {
            let Some(watch) = self.memory.watches.get(&kind) else { continue };
            if let Err(cause) = watch.cache.listed().await {
                self.forget_watch(&kind);
                return Err(DeployError::Watch { kind: kind.1, cause });
            }
        }
        Ok(())
    }

    /// Makes the next pass ask the server about a kind afresh.
    pub fn forget_watch(&mut self, kind: &Kind) {
        self.deployer.discovery.forget(&kind.0);
        self.memory.watches.remove(kind);
    }

    pub fn watch_of(&self, id: &ObjectId, entry: &Entry) -> Option<&Arc<KindWatch>> {
        self.memory.watches.get(&kind_of(id, entry))
    }

    pub fn live(&self, id: &ObjectId, entry: &Entry) -> Option<Arc<Live>> {
        Some(self.watch_of(id, entry)?.get(id)?.masked(self.inventory.is_sensitive()))
    }

    pub fn release_unused_watches(&mut self) {
        let mut used: BTreeSet<Kind> = self.inventory.entries.iter().map(|(id, entry)| kind_of(id, entry)).collect();
        used.extend(self.inventory.started_hook().map(|hook| (hook.api_version.clone(), hook.id.kind.clone())));
        self.memory.watches.retain(|kind, _| used.contains(kind));
    }
}

fn kind_of(id: &ObjectId, entry: &Entry) -> Kind {
    (entry.api_version.clone(), id.kind.clone())
}
