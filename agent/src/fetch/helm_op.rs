//! A chart as a source. Helm finds the version by downloading it.

use bundle_model::{
    chart::RemoteChart,
    oci::Repository,
    signature::Verifier,
    source::{ChartAccess, ChartCommit, ChartOrder, FleetYaml, Provenance, Reference, SpecError, Tip, Tree},
};

use super::{
    block::block_on,
    charts::{Pulled, Puller},
    origin::{Checkout, Origin, OriginError, Terms},
    registry::Registry,
};

pub struct ChartOrigin<'a> {
    /// They name the chart.
    pub options: &'a FleetYaml,
    /// Take this one, whatever the range has now.
    pub kept_version: Option<&'a str>,
    pub access: &'a ChartAccess,
    pub puller: Puller<'a>,
}

impl Origin for ChartOrigin<'_> {
    fn tips(&self, _: Vec<Reference>) -> Vec<(Reference, Tip)> {
        Vec::new()
    }

    fn check_out(&self, terms: Terms<'_>) -> Result<Option<Checkout>, OriginError> {
        let wanted = self.options.chart_at(terms.frozen_at.map(Tip::tag).or(self.kept_version));
        let wanted = wanted.ok_or_else(|| OriginError::Failed(SpecError::NoChart.to_string()))?;
        if terms.known.is_some_and(|known| self.highest_tag(&wanted).as_deref() == Some(known.tag())) {
            return Ok(None);
        }
        let keys = terms.verifier.map(Verifier::cosign_keys).transpose()?.unwrap_or_default();
        let Pulled { files: pulled, signer } =
            self.puller.pull(&ChartOrder::new(&wanted, "", self.access).signed_by(keys))?;
        let ChartCommit { commit, version, files, chart } = self.options.commit_with(&pulled);
        let tip = terms.frozen_at.cloned().unwrap_or_else(|| Tip::new(&commit, &version));
        if terms.known.is_some_and(|known| tip.is(known)) {
            return Ok(None);
        }
        let (provenance, tree) =
            (Provenance { tag: tip.tag().into(), signer, range_digest: self.options.range_digest() }, Tree::of(&files));
        Ok(Some(Checkout {
            commit: tip.commit,
            provenance,
            tree,
            files: Box::new(files),
            chart: chart.zip(Some(pulled)),
        }))
    }
}

impl ChartOrigin<'_> {
    /// The version that a range means in a registry. Unlike a download, this does not count towards a quota of pulls.
    fn highest_tag(&self, chart: &RemoteChart) -> Option<String> {
        let RemoteChart::Oci { url, version } = chart else { return None };
        let (repository, None) = Repository::parse(url)? else { return None };
        let ((access, _), timeout) = (self.access.for_url("", url), self.puller.timeout);
        let highest = async { Registry::new(repository, &access, timeout)?.highest(version).await };
        Some(block_on(highest, timeout).ok()?.tag().replace('_', "+"))
    }
}
