//! Where a Schedule stands, computed from the clock alone. A restart or an edit therefore changes nothing by itself.

use std::time::Duration;

use croner::parser::{CronParser, Seconds, Year};
use jiff::{Timestamp, tz::TimeZone};
use kube_core::ResourceExt;

use crate::{
    api::{Cluster, ClusterGroup, ConditionType, Schedule, ScheduleSpec, ScheduleStatus, Time},
    cause::{Cause, Reason},
    conditions::Conditions,
    text::{MAX_ROLLUP_BYTES, within_budget},
};

const LONGEST_WINDOW: Duration = Duration::from_hours(366 * 24);
/// How many overlapping windows are followed to find their end.
const MAX_JOINED: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ScheduleError {
    #[error("spec.schedule {0:?} needs six or seven fields, seconds first, such as \"0 0 22 * * MON-FRI\"")]
    Fields(String),
    #[error("spec.schedule {0:?} is not valid: {1}")]
    Cron(String, String),
    #[error("spec.duration {0:?} must be from 1s to a year, such as 2h30m")]
    Duration(String),
    #[error("spec.location {0:?} is not a time zone such as Europe/Berlin")]
    Location(String),
}

/// One Schedule at one time.
pub struct Window<'a> {
    pub schedule: &'a Schedule,
    pub(super) phase: Result<Phase, ScheduleError>,
}

#[derive(Clone, Copy)]
pub(super) struct Phase {
    pub is_open: bool,
    /// When it next opens or closes. `None` if that is not in sight.
    pub until: Option<Time>,
    next_start: Option<Time>,
}

impl<'a> Window<'a> {
    pub fn of(schedule: &'a Schedule, now: Time) -> Self {
        Self { schedule, phase: phase(&schedule.spec, now) }
    }

    pub fn fault(&self) -> Option<String> {
        self.phase.as_ref().err().map(ToString::to_string)
    }

    pub fn next_change(&self) -> Option<Time> {
        self.phase.as_ref().ok()?.until
    }

    pub(super) fn applies_to(&self, cluster: &Cluster, groups: &[&ClusterGroup]) -> bool {
        let ScheduleSpec { targets, deny, .. } = &self.schedule.spec;
        *deny && targets.clusters.is_empty()
            || targets.clusters.iter().any(|target| super::matches(&target.clusters, cluster, groups))
    }

    pub fn status(&self, clusters: &[&Cluster], groups: &[&ClusterGroup], now: Time) -> ScheduleStatus {
        let (previous, now) = (self.schedule.status.clone().unwrap_or_default(), now.to_seconds());
        let matching = clusters.iter().filter(|it| self.applies_to(it, groups)).map(|it| it.name_any());
        let matching_clusters = within_budget(matching, MAX_ROLLUP_BYTES);
        let mut conditions = Conditions::new(&previous.conditions, &now);
        let fault = self.fault().map(|error| format!("{error}; its clusters take no change meanwhile"));
        conditions.check(ConditionType::Ready, fault.map(|it| Cause::new(Reason::InvalidSpec, it)).as_ref());
        conditions.warn(
            ConditionType::Supported,
            matching_clusters.is_empty().then(|| "its targets match no cluster".into()),
        );
        ScheduleStatus {
            observed_generation: self.schedule.metadata.generation.unwrap_or_default(),
            active: self.phase.as_ref().is_ok_and(|phase| phase.is_open),
            next_start_time: self.phase.as_ref().ok().and_then(|phase| phase.next_start),
            matching_clusters,
            conditions: conditions.finish(),
        }
    }
}

fn phase(spec: &ScheduleSpec, now: Time) -> Result<Phase, ScheduleError> {
    let ScheduleSpec { schedule, duration, location, .. } = spec;
    if !schedule.trim().starts_with('@') && !(6..=7).contains(&schedule.split_whitespace().count()) {
        return Err(ScheduleError::Fields(schedule.clone()));
    }
    let quartz = CronParser::builder().seconds(Seconds::Required).year(Year::Optional);
    let cron = quartz.alternative_weekdays(true).sloppy_ranges(true).build().parse(schedule);
    let cron = cron.map_err(|error| ScheduleError::Cron(schedule.clone(), error.to_string()))?;
    let length = humantime::parse_duration(duration).ok();
    let length = length.filter(|it| (Duration::from_secs(1)..=LONGEST_WINDOW).contains(it));
    let length = length.ok_or_else(|| ScheduleError::Duration(duration.clone()))?;
    let zone = match location.trim() {
        "" | "Local" => TimeZone::UTC,
        name => jiff::tz::db().get(name).map_err(|_| ScheduleError::Location(location.clone()))?,
    };

    let local = |time: Time| Some(Timestamp::from_second(time.unix_seconds()).ok()?.to_zoned_datetime(zone.clone()));
    let start_after = |time| {
        let start = cron.find_next_occurrence(&local(time)?, false).ok()?;
        Some(Time::from_unix_seconds(start.timestamp().as_second()))
    };
    let end_of_window_at = |time: Time| {
        let start = cron.find_previous_occurrence(&local(time)?, true).ok()?;
        Some(Time::from_unix_seconds(start.timestamp().as_second()) + length).filter(|end| time < *end)
    };
    let ends: Vec<Time> =
        std::iter::successors(end_of_window_at(now), |end| end_of_window_at(*end)).take(MAX_JOINED).collect();
    let next_start = start_after(now);
    Ok(match ends.last() {
        None => Phase { is_open: false, until: next_start, next_start },
        Some(_) if ends.len() == MAX_JOINED => Phase { is_open: true, until: None, next_start: None },
        Some(end) => Phase { is_open: true, until: Some(*end), next_start: start_after(*end) },
    })
}
