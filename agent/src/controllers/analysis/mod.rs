//! Takes the measurements of AnalysisRuns.

mod http;

use std::{sync::Arc, time::Duration};

use bundle_model::{
    analysis::{Arguments, Check, Due, HostPattern, Probe, Query, SecretEntries, assess, checks_of, job_outcome},
    api::{AnalysisPhase, AnalysisRun, AnalysisRunStatus, JobTemplate, Measurement},
    object::Lookup,
    source::entries_of,
};
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{Pod, Secret},
};
use serde_json::Value;

use self::http::GuardedHttp;
use crate::runtime::{
    client::{ApiError, Key, Kube},
    printable,
    queue::{Queue, RequeueAfter},
    store::{Store, is_deleted},
    time,
};

const WORKERS: usize = 64;
const JOB_POLL: Duration = Duration::from_secs(1);

pub struct AnalysisController {
    kube: Kube,
    /// The agent's, which has the providers' shared Secrets.
    namespace: String,
    pub runs: Arc<Store<AnalysisRun>>,
    pub http: GuardedHttp,
}

impl AnalysisController {
    pub fn new(kube: Kube, namespace: String, hosts: Vec<HostPattern>) -> Arc<Self> {
        Arc::new(Self { runs: Store::watch(&kube), http: GuardedHttp::new(hosts), kube, namespace })
    }

    pub async fn run(self: Arc<Self>) {
        self.runs.listed_eventually().await;
        let queue = Queue::new();
        let listener = queue.clone();
        self.runs.on_change(move |change| listener.add(change.key.clone()));
        self.runs.entries().into_iter().for_each(|(key, _)| queue.add(key));
        queue.run("analysis", WORKERS, |key| self.clone().reconcile(key)).await;
    }

    /// A measurement counts only if the run was not changed meanwhile, say by being suspended.
    async fn reconcile(self: Arc<Self>, key: Key) -> Result<RequeueAfter, ApiError> {
        let Some(run) = self.runs.get(&key).filter(|run| !is_deleted(&**run)) else { return Ok(None) };
        let mut status = run.status.clone().unwrap_or_default();
        if status.phase != AnalysisPhase::Running {
            return Ok(None);
        }
        let prepared = self
            .arguments(&run)
            .await?
            .and_then(|arguments| checks_of(&run.spec, &arguments).map_err(|error| error.to_string()));
        let checks = match prepared {
            Ok(checks) => checks,
            Err(cause) => {
                (status.phase, status.message) = (AnalysisPhase::Error, printable(&cause));
                return self.runs.set_status(&run, &status).await.map(|()| None);
            }
        };

        let now = time();
        let due: Vec<Due> = assess(&run, &mut status, &checks, now).into_iter().filter(|due| due.at <= now).collect();
        let taken =
            futures::future::join_all(due.iter().map(|due| self.measure(&run, &checks[due.check], due.number))).await;
        for (due, measurement) in due.iter().zip(taken) {
            checks[due.check].record(&mut status.metric_results[due.check], measurement?);
        }
        let now = time();
        let next = assess(&run, &mut status, &checks, now).into_iter().map(|due| due.at).min();
        if status.phase != AnalysisPhase::Running {
            self.stop_jobs(&run, &checks, &status).await?;
        }
        self.runs.set_status(&run, &status).await?;
        Ok(next.map(|at| Some(now.until(at)).filter(|left| !left.is_zero()).unwrap_or(JOB_POLL)))
    }

    /// The inner error is the run's own fault.
    async fn arguments(&self, run: &AnalysisRun) -> Result<Result<Arguments, String>, ApiError> {
        let mut arguments = Arguments::default();
        for argument in &run.spec.args {
            let Some(reference) = argument.value_from.as_ref().and_then(|source| source.secret_key_ref.as_ref()) else {
                argument.value.iter().for_each(|value| arguments.insert(&argument.name, value.clone(), false));
                continue;
            };
            let secret = self.read_secret(&Key::new(Key::of(run).namespace, &reference.name)).await?;
            match secret.and_then(|mut secret| secret.0.remove(&reference.key)) {
                Some(value) => arguments.insert(&argument.name, value, true),
                None => return Ok(Err(format!("there is no key {} in a Secret {}", reference.key, reference.name))),
            }
        }
        Ok(Ok(arguments))
    }

    async fn read_secret(&self, key: &Key) -> Result<Option<SecretEntries>, ApiError> {
        let secret = self.kube.endpoint::<Secret>().get(key).await?;
        Ok(secret.map(|secret| SecretEntries(entries_of(&secret, true))))
    }

    /// The entries of the provider's own Secret. One that is missing has none, so that a tenant cannot tell which exist.
    async fn secret_of(&self, run: &AnalysisRun, query: &dyn Query) -> Result<SecretEntries, ApiError> {
        let Some(secret) = query.secret() else { return Ok(SecretEntries::default()) };
        let key = Key::new(if secret.is_local { Key::of(run).namespace } else { self.namespace.clone() }, secret.name);
        Ok(self.read_secret(&key).await?.unwrap_or_default())
    }

    async fn measure(&self, run: &AnalysisRun, check: &Check, number: i64) -> Result<Measurement, ApiError> {
        Ok(match &check.probe {
            Probe::Job(template) => {
                let (phase, message) = self.run_job(run, template, &check.name, number).await?;
                Measurement { phase, message, finished_at: Some(time()), ..Measurement::default() }
            }
            Probe::Query(query) => {
                let secret = self.secret_of(run, query.as_ref()).await?;
                check.measurement(self.http.ask(query.as_ref(), &secret).await, time())
            }
        })
    }

    async fn run_job(
        &self,
        run: &AnalysisRun,
        template: &JobTemplate,
        metric: &str,
        number: i64,
    ) -> Result<(AnalysisPhase, String), ApiError> {
        let running = (AnalysisPhase::Running, String::new());
        let wanted = template.instance(run, metric, number);
        let Some(job) = self.find_job(&wanted).await? else {
            return match self.kube.endpoint::<Job>().create(&wanted).await {
                Err(error) if matches!(error.code(), Some(400 | 403 | 422)) => {
                    Ok((AnalysisPhase::Error, error.to_string()))
                }
                other => other.map(|_| running),
            };
        };
        let selector = format!("batch.kubernetes.io/controller-uid={}", job.text("/metadata/uid"));
        let pods = self.kube.endpoint::<Pod>().list(job.text("/metadata/namespace"), &selector).await?;
        Ok(job_outcome(&job, &pods, time()).unwrap_or(running))
    }

    /// Deletes the Jobs whose measurements will now never be taken.
    async fn stop_jobs(&self, run: &AnalysisRun, checks: &[Check], status: &AnalysisRunStatus) -> Result<(), ApiError> {
        for (check, result) in checks.iter().zip(&status.metric_results) {
            let Probe::Job(template) = &check.probe else { continue };
            if let Some(job) = self.find_job(&template.instance(run, &check.name, result.count + result.error)).await? {
                self.kube.endpoint::<Job>().delete(&Key::of_json(&job), job.text("/metadata/uid"), None).await?;
            }
        }
        Ok(())
    }

    async fn find_job(&self, wanted: &Value) -> Result<Option<Value>, ApiError> {
        self.kube.endpoint::<Job>().get(&Key::of_json(wanted)).await
    }
}
