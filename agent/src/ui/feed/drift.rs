//! A bundle's drift, compared again whenever its status or a drifted object changes.

use std::rc::Rc;

use bundle_model::{
    api::{BundleDeployment, ResourceRef, Time},
    explain::Node,
    object::ObjectId,
};
use futures::future::join_all;
use kube::ResourceExt;

use super::{Feed, Trees, reads::Reading};
use crate::{
    operations::{OperationError, drift::BundleDrift, examiner::Examiner},
    query::Quotes,
    runtime::{client::Key, masking, time},
};

pub struct Drift {
    pub found: BundleDrift,
    pub time: Time,
    /// It was compared with the agent's records, and is not only what a status lists.
    pub is_whole: bool,
}

impl Drift {
    /// Masks the words of names that come from a Secret. Those are known only from the records, and masking them for
    /// someone who may not read those would let them test a guess.
    pub fn masked(&self, text: &str) -> String {
        if self.is_whole { masking::mask(text) } else { text.into() }
    }
}

impl Feed {
    /// `None` until the first comparison has ended.
    pub async fn drift(
        &self,
        trees: &Rc<Trees>,
        node: &Node,
        deployment: &BundleDeployment,
    ) -> Option<Reading<Result<Drift, String>>> {
        // A second edit of the same field leaves the status as it was.
        let drifted = deployment.status.iter().filter(|_| node.is_local).flat_map(|status| &status.modified_status);
        let versions =
            join_all(drifted.filter(|entry| !entry.missing).map(|entry| self.version_of(&entry.object))).await;
        let inputs = format!("{:?} {:?} {versions:?}", deployment.resource_version(), node.state);
        let (caller, trees, own, is_local) = (self.caller.clone(), trees.clone(), deployment.clone(), node.is_local);
        let read = async move {
            let examiner = if is_local {
                Examiner::with_or_without_records(&caller, Quotes::Withheld).await?
            } else {
                Examiner::without_records(&caller).await?
            };
            let shown = |error: OperationError| {
                if examiner.has_records { masking::mask(&error.to_string()) } else { error.to_string() }
            };
            let found = BundleDrift::find(&examiner, &trees.resources(), &own).await.map_err(shown);
            Ok::<_, OperationError>(found.map(|found| Drift { found, time: time(), is_whole: examiner.has_records }))
        };
        let read = async move { Box::pin(read).await.unwrap_or_else(|error| Err(error.to_string())) };
        self.drift.get(Key::of(deployment), inputs, read).await
    }

    async fn version_of(&self, object: &ResourceRef) -> Option<String> {
        let (endpoint, _) = self
            .reader
            .discovery
            .find_any_version(&ObjectId::from(object).kind_in(&object.api_version))
            .await
            .ok()??;
        let found = self.versions.all(&endpoint, Key::new(&object.namespace, &object.name)).await.ok()?;
        found.first().map(ToString::to_string)
    }
}
