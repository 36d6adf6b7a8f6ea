//! Prometheus metrics. Only those of sources name an object, so the number of series is the same for any number of bundles.
//!
//! Counters are global, as the log is. States are counted from the caches at each scrape, by the leader alone.

use std::{
    fmt,
    sync::{Arc, LazyLock},
    task::{Context, Poll},
};

use bundle_model::{
    api::Source,
    status::{EventReason, SOURCE_GAUGES, StateCounts, source_labels},
};
use futures::{FutureExt, future::BoxFuture};
use http::{Method, Request, Response};
use parking_lot::RwLock;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, text},
    metrics::{MetricType, counter::Counter, family::Family, gauge::Gauge, histogram::Histogram, info::Info},
    registry::{Metric, Registry},
};
use tower::Service;

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

const PUSH_BUCKETS: [f64; 12] = [0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 900.0, 3600.0];

type Counters<Value, const LABELS: usize> = Family<[(&'static str, Value); LABELS], Counter>;

/// Where an error arose.
#[derive(Clone, Copy, derive_more::Display)]
#[display(rename_all = "lowercase")]
pub enum ErrorSource {
    Fetch,
    Deploy,
    Notify,
    /// Any other reconcile of a controller.
    Pass,
    Watch,
}

impl ErrorSource {
    const ALL: [Self; 5] = [Self::Fetch, Self::Deploy, Self::Notify, Self::Pass, Self::Watch];

    fn label(self) -> [(&'static str, String); 1] {
        [("stage", self.to_string())]
    }
}

pub struct Metrics {
    registry: RwLock<Registry>,
    pub leader: Gauge,
    pub push_to_ready: Histogram,
    pub dropped_events: Counter,
    drifts: Counter,
    corrections: Counter,
    holds: Counter,
    errors: Counters<String, 1>,
    requests: Counters<&'static str, 2>,
}

impl Metrics {
    fn new() -> Self {
        let mut registry = Registry::with_prefix("ballast");
        registry.register("build", "The agent's version", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
        let errors: Counters<String, 1> = register(&mut registry, "errors", "Attempts that failed");
        // A series that starts at 1 shows no increase.
        for stage in ErrorSource::ALL {
            drop(errors.get_or_create(&stage.label()));
        }
        let push_to_ready = Histogram::new(PUSH_BUCKETS);
        let help = "Time from the start of the fetch that found a commit until all of it was Ready";
        registry.register("push_to_ready_seconds", help, push_to_ready.clone());
        Self {
            leader: register(&mut registry, "leader", "Whether this agent holds the lease"),
            drifts: register(&mut registry, "drifts", "Times that a bundle began to differ from Git"),
            corrections: register(&mut registry, "drift_corrections", "Objects that drift correction rewrote"),
            holds: register(&mut registry, "guardrail_holds", "Times that a guardrail began to hold a canary"),
            requests: register(&mut registry, "api_requests", "Requests to an API server"),
            dropped_events: register(&mut registry, "dropped_events", "Events that were not written"),
            errors,
            push_to_ready,
            registry: registry.into(),
        }
    }

    pub fn count_error(&self, stage: ErrorSource) {
        self.errors.get_or_create(&stage.label()).inc();
    }

    pub fn count_transition(&self, reason: EventReason) {
        match reason {
            EventReason::Drifted => self.drifts.inc(),
            EventReason::DriftCorrected => self.corrections.inc(),
            EventReason::RolloutHeld => self.holds.inc(),
            _ => return,
        };
    }

    /// `status` is `None` for a request that got no answer.
    fn count_request(&self, verb: &'static str, status: Option<u16>) {
        let code = match status {
            None => "none",
            Some(404) => "404",
            Some(409) => "409",
            Some(429) => "429",
            Some(..400) => "2xx",
            Some(400..500) => "4xx",
            Some(_) => "5xx",
        };
        self.requests.get_or_create(&[("verb", verb), ("code", code)]).inc();
    }

    pub fn count_at_scrape(&self, count: impl Fn() -> Vec<StateCounts> + Send + Sync + 'static) {
        self.registry.write().register_collector(Box::new(Counting(count)));
    }

    pub fn describe_at_scrape(&self, sources: impl Fn() -> Vec<Arc<dyn Source>> + Send + Sync + 'static) {
        self.registry.write().register_collector(Box::new(Describing(sources)));
    }

    pub fn to_text(&self) -> Result<String, fmt::Error> {
        let mut page = String::new();
        text::encode(&mut page, &self.registry.read()).map(|()| page)
    }
}

fn register<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

/// A client's stack that counts its requests.
pub struct Counted<S>(pub S);

impl<S, Sent, Received> Service<Request<Sent>> for Counted<S>
where
    S: Service<Request<Sent>, Response = Response<Received>, Future: Send + 'static> + 'static,
    Sent: 'static,
    Received: 'static,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: Request<Sent>) -> Self::Future {
        let verb = verb_of(&request);
        let count = move |reply: &Result<S::Response, S::Error>| {
            METRICS.count_request(verb, reply.as_ref().ok().map(|reply| reply.status().as_u16()));
        };
        self.0.call(request).inspect(count).boxed()
    }
}

fn verb_of<Body>(request: &Request<Body>) -> &'static str {
    match *request.method() {
        Method::POST => "create",
        Method::PUT => "update",
        Method::PATCH => "patch",
        Method::DELETE => "delete",
        _ if request.uri().query().is_some_and(|query| query.contains("watch=true")) => "watch",
        _ => "read",
    }
}

#[derive(derive_more::Debug)]
struct Counting<F>(#[debug(skip)] F);

impl<F: Fn() -> Vec<StateCounts> + Send + Sync + 'static> Collector for Counting<F> {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for StateCounts { name, help, counts } in (self.0)() {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (state, count) in counts {
                family.encode_family(&[("state", state)])?.encode_gauge(&count)?;
            }
        }
        Ok(())
    }
}

#[derive(derive_more::Debug)]
struct Describing<F>(#[debug(skip)] F);

impl<F: Fn() -> Vec<Arc<dyn Source>> + Send + Sync + 'static> Collector for Describing<F> {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let sources = (self.0)();
        for gauge in &SOURCE_GAUGES {
            let mut family = encoder.encode_descriptor(gauge.name, gauge.help, None, MetricType::Gauge)?;
            for source in &sources {
                family
                    .encode_family(&source_labels(&**source))?
                    .encode_gauge(&source.status().map_or(0, gauge.value))?;
            }
        }
        Ok(())
    }
}
