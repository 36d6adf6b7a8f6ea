//! An AnalysisRun, with a plot of each metric.

use bundle_model::{
    api::{AnalysisPhase, AnalysisRun, MetricResult},
    text::{clip, counted},
    view::{Health, Plot, Point},
};
use itertools::Itertools;
use kube::ResourceExt;
use maud::{Markup, html};

use super::parts::{ago, sentence, state, text};

const MAX_METRICS: usize = 12;
const MAX_VALUE: usize = 120;

// The plot's area within a picture of 420 by 170.
const LEFT: f64 = 64.0;
const RIGHT: f64 = 404.0;
const TOP: f64 = 16.0;
const BOTTOM: f64 = 122.0;
/// Where the measurements that have no number are drawn, and then the labels of time.
const UNPLOTTED: f64 = 140.0;
const TIMES: f64 = 164.0;

/// A condition is left out for a sensitive render, since it is a value of that.
pub fn run(run: &AnalysisRun, is_sensitive: bool) -> Markup {
    let mut status = run.status.clone().unwrap_or_default();
    if is_sensitive {
        status.withhold();
    }
    let condition_of = |result: &MetricResult| {
        let metric = run.spec.metrics.iter().find(|it| it.name == result.name).filter(|_| !is_sensitive)?;
        let both = [("Succeeds if", &metric.success_condition), ("Fails if", &metric.failure_condition)];
        both.into_iter().find(|(_, it)| !it.is_empty()).map(|(label, it)| (label, it.as_str()))
    };
    html! {
        section.panel data-key=(run.name_any()) {
            h3 { (verdict(status.phase)) " " (run.name_any()) " " span.faint { "began " (ago(status.started_at)) } }
            @if !status.message.is_empty() { p { (sentence(&status.message)) } }
            .metrics { @for result in status.metric_results.iter().take(MAX_METRICS) { (metric(result, condition_of(result))) } }
        }
    }
}

fn health(phase: AnalysisPhase) -> Health {
    match phase {
        AnalysisPhase::Successful => Health::Ready,
        AnalysisPhase::Running => Health::NotReady,
        AnalysisPhase::Inconclusive => Health::Waiting,
        AnalysisPhase::Error | AnalysisPhase::Failed => Health::Failed,
    }
}

fn verdict(phase: AnalysisPhase) -> Markup {
    state(health(phase), &format!("{phase:?}"))
}

fn metric(result: &MetricResult, condition: Option<(&str, &str)>) -> Markup {
    let plot = Plot::of(result, condition.map_or("", |(_, it)| it));
    html! {
        figure data-key=(result.name) {
            figcaption {
                strong { (text(&result.name)) } " " (verdict(result.phase)) @if result.dry_run { span.faint { " decides nothing" } }
                @if let Some((label, condition)) = condition { small { (label) " " code { (text(condition)) } } }
            }
            @if plot.points.is_empty() { p.faint { "Nothing has been measured yet." } } @else {
                (picture(&plot, &result.name))
                details {
                    summary { (counted(plot.points.len(), "measurement")) }
                    table.list {
                        @for Point { measurement: it, .. } in plot.points.iter().rev() {
                            tr { td { (verdict(it.phase)) } td.why { (text(&clip(&it.value, MAX_VALUE))) " " (text(&it.message)) } td.figure { (ago(it.finished_at)) } }
                        }
                    }
                }
            }
        }
    }
}

fn picture(Plot { points, marks, limit }: &Plot<'_>, name: &str) -> Markup {
    let (across, up) =
        (|x: f64| (LEFT + 10.0 + x * (RIGHT - LEFT - 20.0)).round(), |y: f64| (BOTTOM - y * (BOTTOM - TOP)).round());
    let line = points.iter().filter_map(|it| Some(format!("{},{}", across(it.x), up(it.y?)))).join(" ");
    let clock = |point: &Point<'_>| {
        point.measurement.finished_at.and_then(|it| Some(it.to_seconds().get(11..)?.to_owned())).unwrap_or_default()
    };
    html! {
        svg.plot viewBox="0 0 420 170" role="img" aria-label={ "The measurements of " (name) ", which the list below has too" } {
            @for (value, y) in marks {
                line.rule x1=(LEFT) x2=(RIGHT) y1=(up(*y)) y2=(up(*y)) {}
                text x=(LEFT - 8.0) y=(up(*y) + 4.0) text-anchor="end" { (number(*value)) }
            }
            @if let Some((value, y)) = limit {
                line.limit x1=(LEFT) x2=(RIGHT) y1=(up(*y)) y2=(up(*y)) {}
                text.limit x=(RIGHT) y=(up(*y) - 5.0) text-anchor="end" { "limit " (number(*value)) }
            }
            @if points.iter().any(|it| it.y.is_none()) { text x=(LEFT - 8.0) y=(UNPLOTTED + 4.0) text-anchor="end" { "no value" } }
            polyline points=(line) {}
            @for point in points {
                @let (x, y, key) = (across(point.x), point.y.map_or(UNPLOTTED, up), health(point.measurement.phase).key());
                g.(key) {
                    title { (format!("{:?}", point.measurement.phase)) " " (clip(&point.measurement.value, MAX_VALUE)) }
                    @if point.measurement.phase == AnalysisPhase::Successful { circle cx=(x) cy=(y) r="4" {} }
                    @else { use href={ "#" (key) } x=(x - 7.0) y=(y - 7.0) width="14" height="14" {} }
                }
            }
            @if let [first, .., last] = &points[..] {
                text x=(LEFT) y=(TIMES) { (clock(first)) }
                text x=(RIGHT) y=(TIMES) text-anchor="end" { (clock(last)) }
            }
        }
    }
}

/// Short enough for an axis.
fn number(value: f64) -> String {
    let plain = format!("{value:.4}").trim_end_matches('0').trim_end_matches('.').to_owned();
    match value.abs() {
        100.0..1e7 => format!("{value:.0}"),
        0.0 | 0.001..100.0 => plain,
        _ => format!("{value:.1e}"),
    }
}
