//! Asks the agent for one round of drift correction, and waits for its report.

use bundle_model::{
    api::{BundleDeployment, BundleDeploymentStatus, InterventionAction, ModifiedStatus, keys},
    text::{counted, some_of},
};
use kube::ResourceExt;

use super::{OperationError, Request, Tone};
use crate::runtime::{client::Key, random_token};

impl Request<'_> {
    /// `chosen` are BundleDeployments of one bundle.
    pub async fn repair(&self, chosen: &[&BundleDeployment]) -> Result<(), OperationError> {
        let Some((first, bundle)) = chosen.first().map(|it| (*it, it.name_any())) else { return Ok(()) };
        let (endpoint, request) = (self.kube.endpoint::<BundleDeployment>(), random_token()?);
        for deployment in chosen {
            endpoint.annotate(&Key::of(*deployment), keys::REPAIR, &request).await?;
        }
        self.record_for(first, InterventionAction::Repair).await;
        let mut failures = Vec::new();
        for deployment in chosen.iter().copied() {
            let place = format!("{bundle} in the cluster {}", deployment.label(keys::CLUSTER));
            let report = async |_| {
                let now: Option<BundleDeployment> = self.get(&Key::of(deployment)).await?;
                Ok(now.and_then(|it| it.status).filter(|status| status.last_repair == request))
            };
            let after = self.confirm(&format!("the repair of {place}"), self.timeout, report).await?;
            failures.extend(drifted(&after).map(|entry| match entry.message.as_str() {
                "" => format!("{place}: {}", entry.plainly()),
                cause => format!("{place}: {} ({cause})", entry.plainly()),
            }));
            if drifted(&after).next().is_none() {
                let before = deployment.status.clone().unwrap_or_default().resource_counts;
                let news = match usize::try_from(before.modified.saturating_add(before.missing)) {
                    Ok(number @ 1..) => format!("{} written again", counted(number, "object")),
                    _ => "nothing had drifted".into(),
                };
                self.console.say(Tone::Good, &format!("{place}: {news}."))?;
            }
        }
        if failures.is_empty() {
            return Ok(());
        }
        let next = format!("`ballast status {bundle}` shows more.");
        Err(OperationError::failed(format!("not repaired: {}", some_of(failures, "; ")), next))
    }
}

fn drifted(status: &BundleDeploymentStatus) -> impl Iterator<Item = &ModifiedStatus> {
    status.modified_status.iter().filter(|entry| !entry.delete)
}
