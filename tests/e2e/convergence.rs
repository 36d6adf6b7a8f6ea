//! Whatever happens on the way, the cluster ends as it does when nothing does.
//!
//! A script is played undisturbed, then with the agent killed after every single write, then in a
//! storm of faults. After each of its steps the cluster must come to the same state, and at the end by
//! the same creations and deletions.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    ops::Range,
    time::Duration,
};

use anyhow::{Context, ensure};
use ballast_harness::{AuditLog, Call, Fault, Proxy, Repo, Request};
use bundle_model::api::keys;

use crate::{canaries::*, fixtures::*};

/// More than any step needs, so that an agent that goes round in circles fails.
const MAX_DISTURBANCES: usize = 300;

#[test]
fn an_install_an_upgrade_and_a_deletion_end_the_same_whatever_befalls_them() -> Result<()> {
    let (mut world, proxy) = proxied()?;
    let repo = world.git.create("app")?;
    let hooks = documents(&[
        &hook("before", "quick", "'pre-install,pre-upgrade', helm.sh/hook-delete-policy: hook-succeeded"),
        &hook("after", "quick", "'post-install,post-upgrade'"),
        &hook("farewell", "quick", "pre-delete"),
    ]);
    repo.write("a/fleet.yaml", "")?.write("a/hooks.yaml", hooks)?.write("a/web.yaml", web("web:1"))?;
    repo.write("a/old.yaml", config_map("old", "1"))?.write("a/moving.yaml", config_map("moving", "1"))?;
    let first = repo.write("b/fleet.yaml", "")?.write("b/b.yaml", config_map("b", "1"))?.push()?;
    repo.git("mv a/moving.yaml b")?;
    let second = repo.remove("a/old.yaml")?.write("a/new.yaml", config_map("new", "1"))?.push()?;

    let script = [Step::Push(first), Step::Push(second), Step::Delete];
    let states = converges(&mut world, &proxy, &repo, &script)?;
    let changes = |step: usize| states[step].changes.join(" ");
    assert_eq!(changes(0), "+after +b +before +moving +old +web -before");
    assert_eq!(changes(1), "+after +before +new -after -before -old");
    assert_eq!(changes(2), "+farewell -b -moving -new -web");
    assert_eq!(states[2].objects.keys().collect::<Vec<_>>(), ["jobs/after", "jobs/farewell"]);
    Ok(())
}

#[test]
fn a_canary_ends_the_same_whatever_befalls_it() -> Result<()> {
    let (mut world, proxy) = proxied()?;
    add_routers(&world)?;
    let repo = world.git.create("app")?;
    repo.write("rest.yaml", documents(&[&services(), VIRTUAL_SERVICE]))?;
    let first = repo.write("web.yaml", rollout("web:1", 2, &halfway()))?.push()?;
    let second = repo.write("web.yaml", rollout("web:2", 2, &halfway()))?.push()?;

    let script = [Step::Push(first), Step::Canary(second), Step::Promote, Step::Delete];
    let states = converges(&mut world, &proxy, &repo, &script)?;
    let weight = |step: usize| &states[step].objects["virtualservices/web"]["spec"]["http"][0]["route"][1]["weight"];
    assert_eq!([weight(0), weight(1), weight(2)], [0, 50, 0]);
    assert_eq!(states[3].objects, BTreeMap::new());
    Ok(())
}

enum Step {
    Push(String),
    /// A push that stops at a pause.
    Canary(String),
    Promote,
    Delete,
}

impl Step {
    fn take(&self, world: &World, repo: &Repo) -> Result<()> {
        match self {
            Self::Push(commit) | Self::Canary(commit) => {
                repo.git(&format!("push --force origin {commit}:refs/heads/trunk"))?;
                world.add_repo("app", &repo.url, json!({}))
            }
            // What `rollout promote` writes. The command would wait for an agent that may be cut off just now.
            Self::Promote => {
                world.patch("rollout web --subresource=status", &json!({"status": {"pauseConditions": null}}))
            }
            Self::Delete => world.kubectl("delete gitrepo -n fleet-local app --wait=false").map(drop),
        }
    }

    fn await_end(&self, world: &World) -> Result<()> {
        match self {
            Self::Push(commit) => world.await_ready("app", commit).map(drop),
            Self::Canary(_) => await_rollout(world, HALFWAY).map(drop),
            Self::Promote => await_rollout(world, "Healthy").and_then(|_| await_sets(world, &["web:2=2"])),
            Self::Delete => world.await_absent(&Cluster::fleet_path("gitrepos", "app")),
        }
    }
}

/// Where a step has led.
struct State {
    objects: BTreeMap<String, Value>,
    changes: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
enum Disturbance {
    /// The agent is killed whenever it has made this many changes.
    Crashes(usize),
    Storm {
        seed: usize,
    },
}

/// Returns the states of the undisturbed run.
fn converges(world: &mut World, proxy: &Proxy, repo: &Repo, script: &[Step]) -> Result<Vec<State>> {
    let mut states = Vec::new();
    for step in script {
        let audit = world.audit()?;
        step.take(world, repo)?;
        step.await_end(world)?;
        audit.until_at_rest()?;
        states.push(State { objects: objects(world)?, changes: changes(&audit)? });
    }
    let crashes = range("BALLAST_CRASHES", 1..2).map(Disturbance::Crashes);
    for disturbance in crashes.chain(range("BALLAST_SEEDS", 0..1).map(|seed| Disturbance::Storm { seed })) {
        world.kubectl("delete jobs --all")?;
        match disturbance {
            Disturbance::Crashes(changes) => proxy.ration(changes),
            Disturbance::Storm { seed } => proxy.inject(storm(seed)),
        }
        let (audit, mut suffered) = (world.audit()?, 0);
        for (index, (step, expected)) in script.iter().zip(&states).enumerate() {
            step.take(world, repo)?;
            suffered += endure(world, proxy, disturbance, &expected.objects)
                .with_context(|| format!("in step {index} with {disturbance:?}"))?;
        }
        eprintln!("{disturbance:?}: {suffered} times");
        assert!(suffered > 0);
        proxy.heal();
        world.start_agent(|_| {})?;
        audit.until_at_rest()?;
        compare(world, &states[script.len() - 1].objects)?;
        let mut expected: Vec<String> = states.iter().flat_map(|state| state.changes.clone()).collect();
        expected.sort();
        assert_eq!(changes(&audit)?, expected, "with {disturbance:?}");
    }
    Ok(states)
}

/// Waits for the expected objects, and returns how often the agent was disturbed meanwhile.
fn endure(
    world: &mut World,
    proxy: &Proxy,
    disturbance: Disturbance,
    expected: &BTreeMap<String, Value>,
) -> Result<usize> {
    let (before, mut kills) = (proxy.faults().len(), 0);
    for _ in 0..MAX_DISTURBANCES {
        let faults = proxy.faults().len();
        let is_there = wait_for("the state of the undisturbed run", || {
            if proxy.is_spent() {
                return Ok(false);
            }
            let is_retrying = proxy.faults()[faults..].iter().any(|fault| !matches!(fault, Fault::Delay(_)));
            compare(world, expected)
                .map(|()| true)
                .or_else(|difference| if is_retrying { Ok(false) } else { Err(difference) })
        })?;
        match disturbance {
            _ if is_there => return Ok(kills + proxy.faults().len() - before),
            Disturbance::Crashes(changes) => {
                (world.agent, kills) = (None, kills + 1);
                proxy.ration(changes);
                world.agent = Some(world.spawn_agent("agent", |_| {})?);
            }
            Disturbance::Storm { .. } => {}
        }
    }
    compare(world, expected).context("the agent makes no headway").map(|()| kills)
}

/// One call in ten goes wrong. Which does depends on the seed and on the call, not on the order of calls.
fn storm(seed: usize) -> impl FnMut(&Call) -> Option<Fault> {
    let mut seen = BTreeMap::new();
    move |call| {
        let kind = (call.method.to_string(), call.path().to_owned(), call.is_event);
        let mut dice = DefaultHasher::new();
        (seed, &kind, *seen.entry(kind.clone()).and_modify(|times| *times += 1).or_insert(0)).hash(&mut dice);
        match (dice.finish() % 50, call.is_event) {
            (0 | 1, true) => Some(Fault::Refuse(410)),
            (0, false) => Some(Fault::Refuse(500)),
            (1, false) => call.is_write().then_some(Fault::Refuse(409)),
            (2, _) => Some(Fault::Throttle(1)),
            (3, _) => Some(Fault::LoseReply),
            (4, _) => Some(Fault::Delay(Duration::from_millis(700))),
            _ => None,
        }
    }
}

/// `from..to`, from the environment.
fn range(variable: &str, usual: Range<usize>) -> Range<usize> {
    let Ok(text) = std::env::var(variable) else { return usual };
    let (from, to) = text.split_once("..").unwrap();
    from.parse().unwrap()..to.parse().unwrap()
}

const COLLECTIONS: [&str; 11] = [
    "/apis/fleet.cattle.io/v1alpha1/gitrepos",
    "/apis/fleet.cattle.io/v1alpha1/bundles",
    "/apis/fleet.cattle.io/v1alpha1/bundledeployments",
    "/api/v1/secrets",
    "/api/v1/namespaces/default/configmaps",
    "/api/v1/namespaces/default/services",
    "/apis/apps/v1/deployments",
    "/apis/apps/v1/replicasets",
    "/apis/batch/v1/jobs",
    "/apis/ballast.dev/v1alpha1/rollouts",
    "/apis/networking.istio.io/v1beta1/virtualservices",
];

fn objects(world: &World) -> Result<BTreeMap<String, Value>> {
    COLLECTIONS
        .iter()
        .try_fold(BTreeMap::new(), |all, path| Ok(all.into_iter().chain(collection(world, path)?).collect()))
}

fn compare(world: &World, expected: &BTreeMap<String, Value>) -> Result<()> {
    for path in COLLECTIONS {
        let (found, prefix) = (collection(world, path)?, format!("{}/", plural(path)));
        for name in found.keys().chain(expected.keys().filter(|name| name.starts_with(&prefix))) {
            let [found, expected] = [&found, expected].map(|objects| json!(objects.get(name)));
            ensure!(found == expected, "{name} is\n{found}\nand not\n{expected}");
        }
    }
    Ok(())
}

fn plural(path: &str) -> &str {
    path.rsplit('/').next().unwrap()
}

/// Without what differs between any two runs: identities, addresses, counters and times.
fn collection(world: &World, path: &str) -> Result<BTreeMap<String, Value>> {
    const COMPARED: [&str; 14] = [
        "/metadata/labels",
        "/metadata/annotations",
        "/metadata/finalizers",
        "/metadata/deletionTimestamp",
        "/spec",
        "/data",
        "/status/commit",
        "/status/display",
        "/status/release",
        "/status/resourceCounts",
        "/status/phase",
        "/status/message",
        "/status/availableReplicas",
        "/status/succeeded",
    ];
    let list: Value = world.find(path)?.unwrap_or_default();
    let essence = |object: &Value| {
        let mut essence = json!({});
        for pointer in COMPARED {
            if let Some(value) = object.pointer(pointer) {
                bundle_model::object::set(&mut essence, &pointer[1..].split('/').collect::<Vec<_>>(), value.clone());
            }
        }
        let incidental: &[_] = match plural(path) {
            "jobs" => &[("", "metadata"), ("", "spec")],
            "secrets" => &[("", "data")],
            "bundledeployments" => &[("/metadata/annotations", keys::STAGED_AT)],
            _ => &[("/spec", "clusterIP"), ("/spec", "clusterIPs")],
        };
        for (parent, key) in incidental {
            essence.remove(parent, key);
        }
        (format!("{}/{}", plural(path), object.text("/metadata/name")), essence)
    };
    Ok(list.items("/items").iter().map(essence).filter(|(name, _)| name != "services/kubernetes").collect())
}

/// What the agent created and deleted of the deployed objects, sorted. A hook that ran twice, or an
/// object that went and came back, shows here.
fn changes(audit: &AuditLog) -> Result<Vec<String>> {
    let is_change = |request: &Request| {
        let comes_or_goes = request.verb == "delete" && request.succeeded() || request.response_status.code == 201;
        request.object_ref.namespace == "default" && request.is_write() && comes_or_goes && !request.is_on("events")
    };
    let describe =
        |request: Request| format!("{}{}", if request.verb == "delete" { '-' } else { '+' }, request.object_ref.name);
    let mut changes: Vec<String> = audit.matching(is_change)?.into_iter().map(describe).collect();
    changes.sort();
    Ok(changes)
}
