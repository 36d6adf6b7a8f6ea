//! Splits a checkout into bundles, and writes the content that the cluster lacks to the working folder.

use std::{cell::RefCell, collections::BTreeMap, fs, io};

use bundle_model::{
    blob::{self, BlobKind},
    cause::Cause,
    chart::RemoteChart,
    content::Files,
    digest::Digest,
    source::{self, ChartRequest, Scan, SourceReader},
    values::StoredValues,
};

use super::{backend::Checkout, chart_cache::ChartCache, request::Request};

/// Also returns the charts that are not in the cache. Their bundles are left out.
pub fn scan(checkout: &Checkout, request: &Request, charts: &ChartCache) -> io::Result<(Scan, Vec<ChartRequest>)> {
    let reader = Reader { checkout, request, charts, missing: RefCell::default() };
    let bundles = source::scan(&checkout.tree, &checkout.commit, &request.subject.scope, &reader);
    let (commit, provenance, skipped) = (checkout.commit.clone(), checkout.provenance.clone(), bundles.skipped.clone());
    let mut scan = Scan { commit, provenance, skipped, ..Scan::default() };
    for found in bundles {
        match found {
            Ok((mut bundle, archive)) => {
                let values = StoredValues::extract(bundle.config.options_mut());
                bundle.values_id = values.as_ref().map(|values| BlobKind::Content.name(values)).unwrap_or_default();
                for (name, archive) in [(&bundle.contents_id, archive), (&bundle.values_id, values)] {
                    if let Some(archive) = archive.filter(|_| !request.stored.contains(name)) {
                        fs::write(name, blob::compress(&archive).map_err(io::Error::other)?)?;
                    }
                }
                scan.bundles.push(bundle);
            }
            Err(error) => {
                scan.has_transient_error |= error.is_transient();
                let cause = error.cause();
                scan.errors.push(Cause { message: request.access.redact(&cause.message), ..cause });
            }
        }
    }
    Ok((scan, reader.missing.take().into_values().collect()))
}

struct Reader<'a> {
    checkout: &'a Checkout,
    request: &'a Request,
    charts: &'a ChartCache,
    missing: RefCell<BTreeMap<Digest, ChartRequest>>,
}

impl SourceReader for Reader<'_> {
    fn read(&self, path: &str) -> Result<Vec<u8>, String> {
        self.checkout.files.read(path)
    }

    fn identity(&self, path: &str) -> Option<String> {
        self.checkout.files.identity(path)
    }

    fn pull(&self, folder: &str, chart: &RemoteChart) -> Result<Option<Files>, String> {
        if let Some((_, files)) = self.checkout.chart.as_ref().filter(|(downloaded, _)| downloaded == chart) {
            return Ok(Some(files.clone()));
        }
        let Request { subject, chart_access, verifier, failed_charts, .. } = self.request;
        let keys = verifier.as_ref().map(|verifier| verifier.keys_for_chart(chart.url())).transpose();
        let chart_request = ChartRequest::new(chart, folder, chart_access)
            .signed_by(keys.map_err(|error| error.to_string())?.unwrap_or_default())
            .at(&self.checkout.commit, &subject.scope);
        let key = chart_request.key();
        if let Some(files) = self.charts.read(key) {
            return Ok(Some(files));
        }
        self.missing.borrow_mut().insert(key, chart_request);
        failed_charts.get(&key).cloned().map_or(Ok(None), Err)
    }

    fn stored(&self, cache_key: &str) -> Option<String> {
        self.request.by_cache_key.get(cache_key).cloned()
    }

    fn has(&self, content: &str) -> bool {
        self.request.stored.contains(content)
    }
}
