//! The election's rules, on paused time and against Leases that are kept in memory.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use bundle_model::{explain::Term, hub::Identity, object::Lookup};
use http::{Method, Request, Response};
use kube::{Client, Config, client::Body};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::Election;
use crate::runtime::{client::Kube, leadership::Leadership};

const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/home/leases/ballast";
const LONG: Duration = Duration::from_mins(5);

/// Stands in for the API server. As there, a write fails unless it names the stored resourceVersion.
#[derive(Clone, Default)]
struct Server(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    leases: BTreeMap<String, Value>,
    writes: u64,
    is_down: bool,
    /// How long a reply takes after the request has been carried out.
    reply_delay: Duration,
}

impl State {
    fn answer(&mut self, method: &Method, path: &str, body: &[u8]) -> Result<Value, u16> {
        if self.is_down {
            return Err(503);
        } else if method == Method::GET {
            let namespace = path.starts_with("/api/v1/namespaces/").then(|| json!({"metadata": {}}));
            return namespace.or_else(|| self.leases.get(path).cloned()).ok_or(404);
        }
        let mut lease: Value = serde_json::from_slice(body).unwrap();
        let path =
            if method == Method::POST { format!("{path}/{}", lease.text("/metadata/name")) } else { path.into() };
        let stored = self.leases.get(&path).map_or("", |stored| stored.text("/metadata/resourceVersion"));
        if stored != lease.text("/metadata/resourceVersion") {
            return Err(409);
        }
        self.writes += 1;
        lease["metadata"]["resourceVersion"] = self.writes.to_string().into();
        self.leases.insert(path, lease.clone());
        Ok(lease)
    }
}

impl Server {
    async fn serve(self, request: Request<Body>) -> Result<Response<Body>, Infallible> {
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await.unwrap();
        let answer = self.0.lock().answer(&head.method, head.uri.path(), &body);
        let delay = self.0.lock().reply_delay;
        sleep(delay).await;
        let (code, body) = answer.map_or_else(|code| (code, Vec::new()), |object| (200, object.to_string().into()));
        Ok(Response::builder().status(code).body(body.into()).unwrap())
    }

    /// A standalone agent in the namespace `home`.
    fn agent(&self, name: &str, term_seconds: u64) -> Arc<Election> {
        self.agent_as(name, term_seconds, "standalone", "home")
    }

    fn agent_as(&self, name: &str, term_seconds: u64, role: &str, namespace: &str) -> Arc<Election> {
        let server = self.clone();
        let mut kube = Kube::direct(Config::new("http://127.0.0.1:1".parse().unwrap())).unwrap();
        kube.client = Client::new(tower::service_fn(move |request| server.clone().serve(request)), "default");
        let identity =
            Identity { role: role.into(), namespace: namespace.into(), cluster_name: None, deployment: None };
        let term = Term(Duration::from_secs(term_seconds));
        Arc::new(Election::new(&kube, name.into(), identity, term, Leadership::default()))
    }

    /// An agent that has won, and will not renew unless it is told to.
    async fn leader(&self, term_seconds: u64) -> Arc<Election> {
        let leader = self.agent("leader", term_seconds);
        leader.win().await.unwrap();
        leader
    }

    fn holder(&self) -> String {
        self.0.lock().leases[LEASE].text("/spec/holderIdentity").into()
    }

    fn writes(&self) -> u64 {
        self.0.lock().writes
    }
}

fn keep_renewing(leader: &Arc<Election>) {
    let leader = leader.clone();
    tokio::spawn(async move { leader.hold().await });
}

/// How many whole seconds of paused time something takes.
async fn seconds_for(future: impl Future) -> u64 {
    let start = Instant::now();
    assert!(timeout(LONG, future).await.is_ok(), "it does not end");
    start.elapsed().as_secs()
}

#[tokio::test(start_paused = true)]
async fn the_leader_renews_six_times_a_term_and_a_standby_waits_without_writing() {
    let server = Server::default();
    let (leader, standby) = (server.leader(30).await, server.agent("standby", 30));
    keep_renewing(&leader);
    assert!(timeout(Duration::from_secs(62), standby.win()).await.is_err());
    assert_eq!((server.holder().as_str(), server.writes()), ("leader", 1 + 12));
    assert!(leader.leadership.is_held() && !standby.leadership.is_held());
}

#[tokio::test(start_paused = true)]
async fn a_standby_takes_over_after_the_term_that_the_lease_states_and_not_its_own() {
    for (leaders_term, standbys_term) in [(60, 6), (6, 60)] {
        let server = Server::default();
        let (leader, standby) = (server.leader(leaders_term).await, server.agent("standby", standbys_term));
        assert_eq!(seconds_for(standby.win()).await, leaders_term);
        assert_eq!(server.holder(), "standby");
        assert!(standby.leadership.is_held() && !leader.leadership.is_held());
    }
}

#[tokio::test(start_paused = true)]
async fn a_standby_does_not_trust_the_renewal_time_of_another_clock() {
    let server = Server::default();
    server.leader(30).await;
    server.0.lock().leases.get_mut(LEASE).unwrap()["spec"]["renewTime"] = "2001-01-01T00:00:00.000000Z".into();
    assert_eq!(seconds_for(server.agent("standby", 30).win()).await, 30);
}

#[tokio::test(start_paused = true)]
async fn a_restarted_leader_does_not_wait_for_its_own_lease() {
    let server = Server::default();
    server.leader(30).await;
    assert_eq!(seconds_for(server.leader(30)).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_cut_off_stops_five_sixths_of_a_term_after_it_last_asked() {
    let server = Server::default();
    server.0.lock().reply_delay = Duration::from_secs(3);
    let leader = server.leader(30).await;
    server.0.lock().is_down = true;
    assert_eq!(seconds_for(leader.hold()).await, 25 - 3);
    assert!(!leader.leadership.is_held());
}

#[tokio::test(start_paused = true)]
async fn a_leader_outlasts_a_shorter_outage() {
    let server = Server::default();
    let leader = server.leader(30).await;
    keep_renewing(&leader);
    server.0.lock().is_down = true;
    sleep(Duration::from_secs(22)).await;
    server.0.lock().is_down = false;
    sleep(LONG).await;
    assert!(leader.leadership.is_held());
}

#[tokio::test(start_paused = true)]
async fn a_leader_whose_lease_was_taken_stops_and_does_not_take_it_back() {
    let server = Server::default();
    let leader = server.leader(30).await;
    let taken = json!({"metadata": {"resourceVersion": "99"}, "spec": {"holderIdentity": "another"}});
    server.0.lock().leases.insert(LEASE.into(), taken);
    // The renewal after 5 s meets a conflict, and the read a second later shows why.
    assert_eq!(seconds_for(leader.hold()).await, 6);
    assert_eq!((server.holder().as_str(), leader.leadership.is_held()), ("another", false));
}

#[tokio::test(start_paused = true)]
async fn resigning_ends_the_leadership_and_spares_the_standby_its_wait() {
    let server = Server::default();
    let leader = server.leader(30).await;
    leader.resign().await;
    assert!(!leader.leadership.is_held());
    assert_eq!(seconds_for(server.agent("standby", 30).win()).await, 0);
}

#[tokio::test(start_paused = true)]
async fn an_agent_of_another_identity_gives_up_if_the_leader_renews_and_starts_if_it_does_not() {
    for (role, namespace) in [("hub", "home"), ("standalone", "elsewhere")] {
        for renews in [true, false] {
            let server = Server::default();
            let (leader, start) = (server.leader(30).await, Instant::now());
            leader.enter_directory().await.unwrap();
            if renews {
                keep_renewing(&leader);
            }
            let outcome =
                timeout(LONG, server.agent_as("second", 30, role, namespace).rule_out_rivals()).await.unwrap();
            assert_eq!(outcome.is_err(), renews, "{role} in {namespace}");
            assert!(renews || start.elapsed().as_secs() == 30, "{role} in {namespace}");
        }
    }
}
