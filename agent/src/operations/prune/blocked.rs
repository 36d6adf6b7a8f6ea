//! Finds the prunes that wait for a sibling or for the index, and lets them go ahead.

use std::time::Duration;

use bundle_model::{
    api::{BundleDeployment, Condition, ConditionType, keys},
    text::some_of,
};
use kube::ResourceExt;

use crate::{
    operations::{Caller, Item, OperationError},
    runtime::client::Key,
};

fn blocking_condition(deployment: &BundleDeployment) -> Option<&Condition> {
    ConditionType::Deployed.find(&deployment.current_status().filter(|_| deployment.awaits_prune())?.conditions)
}

/// What going ahead does, and why it has not been done. `None` if the prune is not blocked.
pub fn item(deployment: &BundleDeployment) -> Option<Item> {
    let (condition, status) = (blocking_condition(deployment)?, deployment.status.as_ref()?);
    let leaving = some_of(status.modified_status.iter().filter(|it| it.delete).map(|it| it.object.title()), ", ");
    let objects = match status.resource_counts.orphaned {
        0 => "its objects".into(),
        count => format!("{count} that left Git ({leaving})"),
    };
    let (bundle, cluster) = (deployment.name_any(), deployment.label(keys::CLUSTER));
    let action =
        format!("let {bundle} prune {objects} in the cluster {cluster}, even if it is moving to another bundle");
    Some(Item { action, detail: condition.message.clone(), identity: deployment.prune_token(), ..Item::default() })
}

/// Returns once the agents have stopped waiting. The annotation names the version that was shown, and covers no other.
pub async fn release(caller: &Caller, blocked: &[&BundleDeployment], timeout: Duration) -> Result<(), OperationError> {
    let endpoint = caller.kube.endpoint::<BundleDeployment>();
    for deployment in blocked {
        endpoint.annotate(&Key::of(*deployment), keys::PRUNE_NOW, &deployment.prune_token()).await?;
    }
    for deployment in blocked {
        let what = format!("the prune of {} in {}", deployment.name_any(), deployment.label(keys::CLUSTER));
        let has_gone_on = async |_| {
            let now: Option<BundleDeployment> = caller.get(&Key::of(*deployment)).await?;
            Ok(now.as_ref().and_then(blocking_condition).is_none().then_some(()))
        };
        caller.confirm(&what, timeout, has_gone_on).await?;
    }
    Ok(())
}
