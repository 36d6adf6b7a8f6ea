//! All that it takes to download one chart.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Access, ChartAccess, Scope, redact_url};
use crate::{chart::RemoteChart, digest::Digest, signature::CosignKey};

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChartRequest {
    pub chart: RemoteChart,
    pub access: Access,
    /// If there are any, one must have signed it.
    pub keys: Vec<CosignKey>,
    /// There are credentials, and this chart's URL may not have them.
    is_withheld: bool,
    /// Tells this request from an earlier one whose download must not serve it.
    freshness: (Option<String>, Option<(String, i64)>),
}

impl ChartRequest {
    /// For the bundle in `folder`.
    pub fn new(chart: &RemoteChart, folder: &str, access: &ChartAccess) -> Self {
        let (access, is_withheld) = access.for_url(folder, chart.url());
        Self { chart: chart.clone(), access, keys: Vec::new(), is_withheld, freshness: (None, None) }
    }

    pub fn signed_by(self, keys: Vec<CosignKey>) -> Self {
        Self { keys, ..self }
    }

    /// A range is resolved again for each commit, and any chart is downloaded again for a forced sync.
    pub fn at(self, commit: &str, scope: &Scope) -> Self {
        let forced = (scope.force_sync_generation != 0).then(|| (scope.repo_name.clone(), scope.force_sync_generation));
        Self { freshness: (self.chart.floats().then(|| commit.into()), forced), ..self }
    }

    /// Requests with the same key share one download, so it covers the credentials and the trusted keys.
    pub fn key(&self) -> Digest {
        Digest::of(&json!(self))
    }

    /// Why its download failed, free of credentials.
    pub fn explain(&self, error: &str) -> String {
        let message = redact_url(&self.access.redact(error), self.chart.url());
        if self.is_withheld {
            return format!("{message} (no credentials were sent, since helmRepoURLRegex does not match this URL)");
        }
        message
    }
}
