//! The revisions of a Rollout.

use bundle_model::{
    api::Rollout,
    view::{ReplicaSetSummary, Revision},
};
use itertools::Itertools;

use super::Query;
use crate::{controllers::rollout::sets_of, runtime::client::ApiError};

impl Query {
    pub async fn revisions(&self, rollout: &Rollout) -> Result<Vec<Revision>, ApiError> {
        let sets = sets_of(&self.kube, rollout).await?.iter().map(ReplicaSetSummary::of).collect_vec();
        Ok(Revision::all_of(rollout, &sets))
    }
}
