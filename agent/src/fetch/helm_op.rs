//! A chart as a source. Helm finds the version by downloading it.

use bundle_model::{
    chart::RemoteChart,
    oci::Repository,
    signature::Verifier,
    source::{ChartAccess, ChartCommit, ChartRequest, FleetYaml, Provenance, Reference, SpecError, Tip, Tree},
};

use super::{
    backend::{Backend, BackendError, Checkout, CheckoutOptions},
    block::block_on,
    charts::{Pulled, Puller},
    registry::Registry,
};

pub struct ChartBackend<'a> {
    /// They name the chart.
    pub config: &'a FleetYaml,
    /// Take this one, whatever the range has now.
    pub kept_version: Option<&'a str>,
    pub access: &'a ChartAccess,
    pub puller: Puller<'a>,
}

impl Backend for ChartBackend<'_> {
    fn tips(&self, _: Vec<Reference>) -> Vec<(Reference, Tip)> {
        Vec::new()
    }

    fn check_out(&self, options: CheckoutOptions<'_>) -> Result<Option<Checkout>, BackendError> {
        let wanted = self.config.chart_at(options.frozen_at.map(Tip::tag).or(self.kept_version));
        let wanted = wanted.ok_or_else(|| BackendError::Failed(SpecError::NoChart.to_string()))?;
        if options.known.is_some_and(|known| self.highest_tag(&wanted).as_deref() == Some(known.tag())) {
            return Ok(None);
        }
        let keys = options.verifier.map(Verifier::cosign_keys).transpose()?.unwrap_or_default();
        let Pulled { files: pulled, signer } =
            self.puller.pull(&ChartRequest::new(&wanted, "", self.access).signed_by(keys))?;
        let ChartCommit { commit, version, files, chart } = self.config.commit_with(&pulled);
        let tip = options.frozen_at.cloned().unwrap_or_else(|| Tip::new(&commit, &version));
        if options.known.is_some_and(|known| tip.is(known)) {
            return Ok(None);
        }
        let (provenance, tree) = (
            Provenance {
                tag: tip.tag().into(),
                signer,
                range_digest: self.config.range_digest(),
                ..Provenance::default()
            },
            Tree::of(&files),
        );
        Ok(Some(Checkout {
            commit: tip.commit,
            provenance,
            tree,
            files: Box::new(files),
            chart: chart.zip(Some(pulled)),
        }))
    }
}

impl ChartBackend<'_> {
    /// The version that a range means in a registry. Unlike a download, this does not count towards a quota of pulls.
    fn highest_tag(&self, chart: &RemoteChart) -> Option<String> {
        let RemoteChart::Oci { url, version } = chart else { return None };
        let (repository, None) = Repository::parse(url)? else { return None };
        let ((access, _), timeout) = (self.access.for_url("", url), self.puller.timeout);
        let highest = async { Registry::new(repository, &access, timeout)?.highest(version).await };
        Some(block_on(highest, timeout).ok()?.tag().replace('_', "+"))
    }
}
