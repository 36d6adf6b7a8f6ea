//! A chart as a source. Helm finds the version by downloading it, so every poll is a fetch.

use bundle_model::{
    signature::Verifier,
    source::{ChartAccess, ChartCommit, ChartOrder, FleetYaml, Provenance, Reference, SpecError, Tip, Tree},
};

use super::{
    charts::{Pulled, Puller},
    origin::{Checkout, Origin, OriginError, Terms},
};

pub struct ChartOrigin<'a> {
    /// They name the chart.
    pub options: &'a FleetYaml,
    pub access: &'a ChartAccess,
    pub puller: Puller<'a>,
}

impl Origin for ChartOrigin<'_> {
    fn tips(&self, _: Vec<Reference>) -> Vec<(Reference, Tip)> {
        Vec::new()
    }

    fn check_out(&self, terms: Terms<'_>) -> Result<Option<Checkout>, OriginError> {
        let wanted = self.options.chart_at(terms.frozen_at.map(Tip::tag));
        let wanted = wanted.ok_or_else(|| OriginError::Failed(SpecError::NoChart.to_string()))?;
        let keys = terms.verifier.map(Verifier::cosign_keys).transpose()?.unwrap_or_default();
        let Pulled { files: pulled, signer } =
            self.puller.pull(&ChartOrder::new(&wanted, "", self.access).signed_by(keys))?;
        let ChartCommit { commit, version, files, chart } = self.options.commit_with(&pulled);
        let tip = terms.frozen_at.cloned().unwrap_or_else(|| Tip::new(&commit, &version));
        if terms.known.is_some_and(|known| tip.is(known)) {
            return Ok(None);
        }
        let (provenance, tree) = (Provenance { tag: tip.tag().into(), signer }, Tree::of(&files));
        Ok(Some(Checkout {
            commit: tip.commit,
            provenance,
            tree,
            files: Box::new(files),
            chart: chart.zip(Some(pulled)),
        }))
    }
}
