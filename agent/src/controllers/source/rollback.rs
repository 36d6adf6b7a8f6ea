//! Gets the earlier commits that rollbacks ask for, and lays them over the newest scan.

use std::borrow::Cow;

use bundle_model::{
    api::{Intervention, InterventionSpec, InterventionStatus, Source, SourceKind},
    interventions::Interventions,
    source::{Scan, Subject, Tip, Unavailable, admit_rollback, terms_of},
};
use kube::ResourceExt;

use super::{SourceController, SourceResource, poll_state::Poll};
use crate::{
    fetch::fetcher,
    runtime::{
        client::{ApiError, Key},
        printable, refs, time,
    },
    storage::blobs::Pin,
};

/// How often a commit is scanned for a rollback. Each time may find charts that those before depend on.
const MAX_SCANS: usize = 5;

impl<S: SourceResource> SourceController<S> {
    /// Those in force, given the newest commit that a poll has found.
    pub(super) fn rollbacks(&self, source: &dyn Source, newest: Option<&Scan>) -> Vec<Intervention> {
        let newest = newest.map(|scan| &scan.commit).or(source.status().map(|status| &status.polling_commit));
        let all = self.hub.interventions.in_namespace(source.namespace());
        let in_force = Interventions::new(refs(&all), time()).rollbacks_of(source, newest.map_or("", String::as_str));
        in_force.into_iter().cloned().collect()
    }

    pub(super) fn rollback_names(&self, source: &dyn Source, newest: Option<&Scan>) -> Vec<String> {
        self.rollbacks(source, newest).iter().map(ResourceExt::name_any).collect()
    }

    /// Gives each new rollback its snapshot or its error. A failure is final, so that none takes effect hours later.
    pub(super) async fn prepare_rollbacks(
        &self,
        source: &dyn Source,
        subject: Option<&Subject>,
        poll: &mut Poll,
    ) -> Result<(), ApiError> {
        for rollback in self.rollbacks(source, poll.findings.scan.as_ref()).iter().filter(|it| it.snapshot().is_none())
        {
            let obtained = self.obtain(source, subject, rollback, poll).await?;
            let fit = obtained.and_then(|it| it.1.check_for(rollback).map(|()| it));
            let status = match &fit {
                Ok((_, scan)) => InterventionStatus { snapshot: scan.snapshot.clone(), error: String::new() },
                Err(error) => InterventionStatus { snapshot: String::new(), error: printable(error) },
            };
            self.hub.interventions.set_status(rollback, &status).await?;
        }
        Ok(())
    }

    async fn obtain(
        &self,
        source: &dyn Source,
        subject: Option<&Subject>,
        rollback: &Intervention,
        poll: &mut Poll,
    ) -> Result<Result<(Vec<Pin>, Scan), Unavailable>, ApiError> {
        let past = match admit_rollback(source, rollback) {
            Ok(past) => past,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let stored = self.hub.deployable_snapshot(source.namespace(), past.map_or("", |it| &it.snapshot)).await?;
        let (stored, InterventionSpec { from, to, .. }) =
            (stored.filter(|it| it.terms == terms_of(source)), &rollback.spec);
        Ok(match (stored, subject.filter(|_| self.kind == SourceKind::GitRepo)) {
            (Some(scan), _) => Ok((self.pin(source, &scan), scan)),
            (None, None) => Err(Unavailable::NotStored),
            (None, Some(subject)) => {
                let (tip, descendant) =
                    (Tip::new(to, past.map_or("", |it| &it.tag)), past.is_none().then(|| from.clone()));
                let fetched = self.fetch_earlier(source, subject, (tip, descendant), poll).await;
                fetched.map_err(|cause| Unavailable::Fetch(to.clone(), cause))
            }
        })
    }

    /// Keeps a scan's snapshot and files from being collected.
    pub(super) fn pin(&self, source: &dyn Source, scan: &Scan) -> Vec<Pin> {
        scan.blobs()
            .chain([&scan.snapshot])
            .map(|name| self.hub.contents.pin(Key::new(source.namespace(), name)))
            .collect()
    }

    async fn fetch_earlier(
        &self,
        source: &dyn Source,
        subject: &Subject,
        (tip, descendant): (Tip, Option<String>),
        poll: &mut Poll,
    ) -> Result<(Vec<Pin>, Scan), String> {
        let credentials = self.credential_store.credentials(source, &subject.remote, &mut poll.watches).await?;
        let mut request =
            self.with_stored_content(&Key::of_source(source), self.request(source, subject, &credentials, poll).await?);
        (request.frozen_at, request.descendant, request.known) = (Some(tip), descendant, None);
        for _ in 0..MAX_SCANS {
            let Some(mut fetched) = fetcher::fetch(&request).await.map_err(|cause| cause.message)? else { break };
            if fetched.missing_charts.is_empty() {
                return Ok((self.store(source, &mut fetched).await.map_err(|cause| cause.message)?, fetched.scan));
            }
            for chart in &fetched.missing_charts {
                fetcher::pull(chart, request.timeout).await?;
            }
        }
        Err("its charts cannot be downloaded".into())
    }

    /// What the Bundles should be made from. `None` leaves them as they are.
    ///
    /// If no poll has succeeded, a rollback or its release starts from the stored scan of the newest commit.
    pub(super) async fn wanted_scan<'a>(
        &self,
        source: &dyn Source,
        newest: Option<&'a Scan>,
    ) -> Result<Option<Cow<'a, Scan>>, ApiError> {
        let (rollbacks, namespace) = (self.rollbacks(source, newest), source.namespace());
        let is_rolled_back = || self.bundles_of(&Key::of_source(source)).iter().any(|it| it.rollback().is_some());
        let mut scan = match (newest, source.status()) {
            (Some(scan), _) => Cow::Borrowed(scan),
            (None, Some(status)) if !rollbacks.is_empty() || is_rolled_back() => {
                match self.hub.deployable_snapshot(namespace, &status.snapshot).await? {
                    Some(scan) if scan.commit == status.polling_commit && scan.terms == terms_of(source) => {
                        Cow::Owned(scan)
                    }
                    _ if rollbacks.is_empty() => return Ok(None),
                    _ => Cow::Owned(Scan::unread(&status.polling_commit)),
                }
            }
            _ => return Ok(None),
        };
        for (rollback, snapshot) in rollbacks.iter().filter_map(|it| Some((it, it.snapshot()?))) {
            let Some(earlier) = self.hub.deployable_snapshot(namespace, snapshot).await? else { return Ok(None) };
            scan.to_mut().roll_back(rollback, &earlier);
        }
        Ok(Some(scan))
    }
}
