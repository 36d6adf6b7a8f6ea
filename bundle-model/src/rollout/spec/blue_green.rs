//! Reads `strategy.blueGreen`.

use std::time::Duration;

use itertools::Itertools;

use super::{
    fields::{abort_delay, allowance, bounded, revision_limit, seconds, service},
    steps::{check_analysis, step},
};
use crate::{
    api::{BlueGreenStrategy, Rollout},
    budget::Allowance,
    invalid_spec::InvalidSpec,
    rollout::policy::{PingPong, Policy, Strategy},
};

const FIELD: &str = "strategy.blueGreen";
const FULL: i64 = 100;

pub(super) fn policy(
    rollout: &Rollout,
    options: &BlueGreenStrategy,
    replicas: i64,
    deadline: Duration,
) -> Result<Policy, InvalidSpec> {
    // Even one that is false, since it may be meant for `autoPromotionEnabled`.
    if let Some((key, _)) = options.other.iter().find(|(_, value)| !value.is_null()) {
        return Err(InvalidSpec::new(&format!("{FIELD}.{key}"), "is not supported"));
    }
    InvalidSpec::unless(!options.active_service.is_empty(), FIELD, "needs an activeService")?;
    let is_distinct = options.preview_service != options.active_service;
    InvalidSpec::unless(is_distinct, "previewService", "must differ from activeService")?;
    bounded("autoPromotionSeconds", options.auto_promotion_seconds)?;
    let analyses = [("pre", &options.pre_promotion_analysis), ("post", &options.post_promotion_analysis)];
    for (when, using) in analyses {
        using.iter().try_for_each(|using| check_analysis(using, &format!("{FIELD}.{when}PromotionAnalysis")))?;
    }
    let preview_pods = bounded("previewReplicaCount", options.preview_replica_count.unwrap_or(replicas))?;
    let unavailable = allowance("maxUnavailable", options.max_unavailable.as_ref(), Allowance::Percent(0))?;
    Ok(Policy {
        steps: rollout.spec.strategy.steps().iter().map(|each| step(each, FIELD, FULL, false)).try_collect()?,
        stable_service: service("activeService", &options.active_service)?,
        canary_service: service("previewService", &options.preview_service)?,
        strategy: Strategy::BlueGreen { preview_pods },
        unavailable: unavailable.rounded_down(replicas).min(replicas),
        drain: seconds("drainSeconds", options.drain_seconds, 30)?,
        scale_down_delay: seconds("scaleDownDelaySeconds", options.scale_down_delay_seconds, 30)?,
        delayed_revisions: revision_limit(options.scale_down_delay_revision_limit)?,
        abort_delay: abort_delay(options.abort_scale_down_delay_seconds, 30)?,
        full: FULL,
        surge: replicas,
        subsets: None,
        ping_pong: PingPong::Off,
        header_routes: Vec::new(),
        dynamic: false,
        min_pods: 0,
        background_from: None,
        replicas,
        deadline,
    })
}
