//! Faults of the cluster and of the remote, one at a time.

use std::time::Duration;

use anyhow::{Context, ensure};
use ballast_harness::{Call, Fault, Proxy, Repo, Run, Signal, WebServer};
use bundle_model::api::BundleDeploymentStatus;
use itertools::Itertools;

use crate::{
    canaries::{await_rollout, rollout},
    fixtures::*,
};

fn two_bundles(world: &World) -> Result<Repo> {
    let files = [
        ("a/fleet.yaml", ""),
        ("a/a.yaml", &*config_map("a", "1")),
        ("a/moving.yaml", &config_map("moving", "1")),
        ("b/fleet.yaml", ""),
        ("b/b.yaml", &config_map("b", "1")),
    ];
    let (repo, commit) = publish(world, "app", &files)?;
    world.await_ready("app", &commit)?;
    Ok(repo)
}

fn writes_to(name: &'static str) -> impl Fn(&Call) -> bool {
    move |call| call.is_write() && call.path().starts_with(&format!("/api/v1/namespaces/default/configmaps/{name}"))
}

/// The list, the watch, or one of its events.
fn is_of_managed_config_maps(call: &Call) -> bool {
    call.path() == "/api/v1/configmaps" && call.uri.contains("bundle")
}

/// Injects a fault into the first call that passes a test.
fn once(proxy: &Proxy, fault: Fault, test: impl Fn(&Call) -> bool + Send + 'static) {
    let mut fault = Some(fault);
    proxy.inject(move |call| fault.take_if(|_| test(call)));
}

fn await_fault(proxy: &Proxy, fault: Fault) -> Result<()> {
    wait_for(&format!("{fault:?}"), || proxy.faults().contains(&fault).then_some(()).context("it has not struck"))
}

#[test]
fn a_passing_fault_is_no_error_and_hanging_bundles_hold_up_no_other() -> Result<()> {
    let (world, proxy) = proxied()?;
    let repo = two_bundles(&world)?;

    once(&proxy, Fault::Throttle(2), writes_to("a"));
    world.await_ready("app", &repo.write("a/a.yaml", config_map("a", "2"))?.push()?)?;
    let attempts: Vec<Call> = proxy.requests().into_iter().filter(writes_to("a")).collect();
    assert_eq!(attempts.len(), 3);
    assert!(attempts[2].at - attempts[1].at >= Duration::from_secs(2));
    for (value, fault) in [("3", Fault::Refuse(500)), ("4", Fault::LoseReply)] {
        once(&proxy, fault, writes_to("a"));
        world.await_ready("app", &repo.write("a/a.yaml", config_map("a", value))?.push()?)?;
    }
    assert!(!world.running_agent()?.log().contains("ErrApplied"));

    // A kind that can no longer be watched must not stay Ready on old knowledge.
    let is_blind =
        |status: &BundleDeploymentStatus| false_message(ConditionType::Monitored, &status.conditions).contains("503");
    proxy.inject(|call| is_of_managed_config_maps(call).then_some(Fault::Refuse(503)));
    world.kubectl("annotate configmap b touched=true")?;
    world.await_deployment("app-b", |_, status| is_blind(status))?;
    proxy.heal();
    world.await_deployment("app-a", |_, status| !is_blind(status))?;

    proxy.inject(|call| writes_to("cm-")(call).then_some(Fault::Stall));
    for n in 0..5 {
        repo.write(&format!("{n}/fleet.yaml"), "")?;
        repo.write(&format!("{n}/many.yaml"), config_maps(16, "1").replace("cm-", &format!("cm-{n}-")))?;
    }
    repo.push()?;
    let hanging = || proxy.requests().into_iter().filter(writes_to("cm-")).count();
    wait_for("each bundle to hang", || (hanging() >= 5 * 8).then_some(()).context("some have yet to"))?;
    repo.write("b/b.yaml", config_map("b", "2"))?.push()?;
    world.await_field("configmap/b", "/data/value", "2")?;
    world.await_state("app-b", Ready)?;
    assert_eq!(hanging(), 5 * 8, "none has even timed out");

    // Nor do more bundles than there are workers, of another GitRepo.
    let other = world.git.create("other")?;
    for n in 0..40 {
        other
            .write(&format!("{n}/fleet.yaml"), "")?
            .write(&format!("{n}/cm.yaml"), config_map(&format!("cm-x{n}"), "1"))?;
    }
    other.push()?;
    world.add_repo("other", &other.url, json!({}))?;
    let hanging = || proxy.requests().into_iter().filter(writes_to("cm-x")).map(|call| call.path().to_owned());
    wait_for("each bundle to hang", || (hanging().unique().count() == 40).then_some(()).context("some have yet to"))?;
    repo.write("b/b.yaml", config_map("b", "3"))?.push()?;
    world.await_field("configmap/b", "/data/value", "3")?;
    assert_eq!(hanging().count(), 40, "none has even timed out");
    Ok(())
}

#[test]
fn hanging_rollouts_hold_up_none_of_another_namespace() -> Result<()> {
    let (world, proxy) = proxied()?;
    let hangs = |call: &Call| call.is_write() && call.path() == "/apis/apps/v1/namespaces/other/replicasets";
    proxy.inject(move |call| hangs(call).then_some(Fault::Stall));
    let web = rollout("web:1", 1, &json!({}));
    let others = (0..20).map(|n| web.replace("web", &format!("web{n}"))).join("\n---\n");
    world.kubectl("create namespace other")?;
    world.kubectl_with("apply --namespace other", &others)?;
    let hanging = || proxy.requests().into_iter().filter(hangs).count();
    wait_for("each Rollout to hang", || (hanging() >= 20).then_some(()).context("some have yet to"))?;

    world.apply(&web)?;
    await_rollout(&world, "Healthy")?;
    assert_eq!(hanging(), 20, "none has even timed out");
    Ok(())
}

#[test]
fn a_watch_that_stalls_in_silence_is_replaced_and_misleads_nobody() -> Result<()> {
    let (world, proxy) = proxied()?;
    let repo = two_bundles(&world)?;
    let uid = world.uid("configmap/moving");

    // Unless the agent sees its own mark that the push is incomplete, `a` prunes what `b` has yet to claim.
    let mut stall = Some(Fault::Stall);
    proxy.inject(move |call| match call.path() {
        path if call.is_event && path.ends_with("/gitrepos") => stall.take(),
        path if call.is_write() && path.ends_with("/bundles/app-b") => Some(Fault::Delay(Duration::from_secs(3))),
        _ => None,
    });
    repo.git("mv a/moving.yaml b")?;
    world.await_ready("app", &repo.push()?)?;
    world.running_agent()?.await_log("the watch of gitrepos has stalled")?;
    assert_eq!(world.uid("configmap/moving"), uid);

    // No write of its own is owed here, so only the watch's age gives it away.
    once(&proxy, Fault::Stall, |call| call.is_event && is_of_managed_config_maps(call));
    world.patch("configmap b", &json!({"data": {"value": "edited"}}))?;
    world.await_state("app-b", Modified)?;

    // The list that follows an expired watch can stall as well.
    let mut faults = vec![Fault::Stall, Fault::Refuse(410)];
    proxy.inject(move |call| is_of_managed_config_maps(call).then(|| faults.pop()).flatten());
    world.patch("configmap a", &json!({"data": {"value": "edited"}}))?;
    world.await_state("app-a", Modified)?;
    assert_eq!(proxy.faults().iter().filter(|fault| **fault == Fault::Stall).count(), 3);
    Ok(())
}

#[test]
fn a_leader_frozen_past_its_lease_is_replaced_and_writes_nothing_when_it_wakes() -> Result<()> {
    let mut world = world_without_agent()?;
    let direct = world.agent_kubeconfig.clone();
    let proxy = world.interpose()?;
    world.start_agent(|_| {})?;
    world.agent_kubeconfig = direct;
    let (repo, commit) = publish(&world, "app", &[("fleet.yaml", CORRECTING), ("a.yaml", &config_map("a", "1"))])?;
    world.await_ready("app", &commit)?;
    let standby = world.spawn_agent("standby", |_| {})?;
    standby.await_log("agent holds the lease")?;

    // It is frozen while it waits to repeat a write, which is long due when it wakes.
    once(&proxy, Fault::Throttle(8), writes_to("a"));
    world.kubectl("delete configmap a")?;
    await_fault(&proxy, Fault::Throttle(8))?;
    let mut leader = world.agent.take().unwrap();
    leader.signal(Signal::STOP)?;
    standby.await_log("running")?;
    world.await_ready("app", &repo.remove("a.yaml")?.write("b.yaml", config_map("b", "1"))?.push()?)?;

    let before = proxy.requests().len();
    leader.signal(Signal::CONT)?;
    assert!(!leader.await_exit()?.success());
    leader.await_log("another agent may have taken over")?;
    let late = proxy.requests().split_off(before);
    assert!(!late.iter().any(|call| call.is_write() && !call.is_upkeep()), "{late:#?}");
    assert_eq!(world.kubectl("get lease -n ballast-system ballast -o jsonpath={.spec.holderIdentity}")?, "standby");
    assert!(!world.exists("configmap/a"));
    Ok(())
}

/// A leader that wakes exits too quickly to show this, so here a stalled release of the lease holds the exit up.
#[test]
fn a_write_that_falls_due_after_the_lease_has_ended_is_not_sent() -> Result<()> {
    let (mut world, proxy) = proxied()?;
    let is_release = |call: &Call| !call.is_write() && call.path().contains("/leases/");
    let mut throttle = Some(Fault::Throttle(4));
    proxy.inject(move |call| {
        throttle.take_if(|_| call.path().ends_with("/events")).or(is_release(call).then_some(Fault::Stall))
    });
    publish(&world, "app", &[("a.yaml", &config_map("a", "1"))])?;
    await_fault(&proxy, Fault::Throttle(4))?;
    assert!(world.agent.as_mut().unwrap().terminate()?.success());

    let calls = proxy.requests();
    let throttled = calls.iter().find(|call| call.path().ends_with("/events")).unwrap();
    assert!(throttled.at.elapsed() > Duration::from_secs(4), "the agent was gone before the write fell due");
    // Writes that were already on their way get time to arrive.
    let end = calls.iter().rfind(|call| is_release(call)).unwrap().at + Duration::from_secs(2);
    let late: Vec<&Call> = calls.iter().filter(|call| call.is_write() && call.at > end).collect();
    assert!(late.is_empty(), "{late:#?}");
    Ok(())
}

#[test]
fn a_push_during_a_restart_of_the_api_server_arrives_and_drift_is_seen_again() -> Result<()> {
    let mut world = world()?;
    let repo = two_bundles(&world)?;
    let uid = world.uid("configmap/moving");
    world.stop_api_server()?;
    repo.git("mv a/moving.yaml b")?;
    let commit = repo.remove("a/a.yaml")?.write("a/new.yaml", config_map("new", "1"))?.push()?;
    world.start_api_server()?;
    // On a slow machine the outage outlasts the lease, and the agent exits to be restarted.
    wait_for("the push to arrive", || {
        if world.running_agent()?.log().contains("error: the lease") {
            world.start_agent(|_| {})?;
        }
        ensure!(!world.exists("configmap/a"));
        Ok(())
    })?;
    world.await_ready("app", &commit)?;
    assert_eq!(world.uid("configmap/moving"), uid);
    world.patch("configmap b", &json!({"data": {"value": "edited"}}))?;
    world.await_state("app-b", Modified).map(drop)
}

const BROKEN_API: &str = "
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.broken.example.com}
spec:
  {group: broken.example.com, version: v1, groupPriorityMinimum: 100, versionPriority: 100,
   insecureSkipTLSVerify: true, service: {namespace: default, name: absent}}
";

#[test]
fn a_broken_api_a_rejecting_webhook_or_a_lost_crd_stops_only_the_bundle_that_needs_it() -> Result<()> {
    let mut world = world_without_agent()?;
    world.apply(&documents(&[BROKEN_API, WIDGET_CRD]))?;
    wait_for("the API", || world.kubectl("wait --for=condition=Available=false apiservice v1.broken.example.com"))?;
    world.start_agent(|_| {})?;
    let guarded = |value| config_map("guarded", value).replace("  name:", "  labels: {guarded: 'true'}\n  name:");
    let files = [
        ("chart/fleet.yaml", ""),
        ("chart/Chart.yaml", CHART),
        ("chart/templates/cm.yaml", &config_map("chart", "1")),
        ("guarded/fleet.yaml", ""),
        ("guarded/cm.yaml", &guarded("1")),
        ("widget/fleet.yaml", CORRECTING),
        ("widget/all.yaml", &documents(&[WIDGET, &config_map("beside", "1")])),
    ];
    let (repo, commit) = publish(&world, "app", &files)?;
    world.await_ready("app", &commit)?;
    publish(&world, "needy", &[("it.yaml", &WIDGET.replace("example.com", "broken.example.com"))])?;
    await_error(&world, "needy", "cannot look up the kinds of broken.example.com/v1")?;
    world.kubectl("delete gitrepo -n fleet-local needy --timeout=60s")?;

    let server = WebServer::start(&world)?;
    let rules = json!([{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["*"]}]);
    let webhook = json!({
        "name": "deny.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "rules": rules,
        "objectSelector": {"matchLabels": {"guarded": "true"}},
        "clientConfig": {"url": format!("{}deny", server.url), "caBundle": server.ca_bundle()},
    });
    let (api, kind) = ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration");
    world.apply(
        &json!({"apiVersion": api, "kind": kind, "metadata": {"name": "deny"}, "webhooks": [webhook]}).to_string(),
    )?;
    wait_for("the webhook", || world.kubectl("delete configmap guarded --dry-run=server").err().context("it admits"))?;
    repo.write("guarded/cm.yaml", guarded("2"))?.write("chart/templates/cm.yaml", config_map("chart", "2"))?.push()?;
    await_error(&world, "app-guarded", "denied the request: not today")?;
    world.await_field("configmap/chart", "/data/value", "2")?;
    let commit = repo.remove("guarded")?.push()?;
    await_error(&world, "app-guarded", "cannot delete ConfigMap default/guarded: admission webhook")?;
    world.kubectl(&format!("delete {kind} deny"))?;
    world.await_ready("app", &commit)?;
    assert!(!world.exists("configmap/guarded"));

    let uid = world.uid("configmap/beside");
    world.kubectl("delete crd widgets.example.com")?;
    world.await_deployment("app-widget", |_, status| status.resource_counts.missing == 1)?;
    repo.write("chart/templates/cm.yaml", config_map("chart", "3"))?.push()?;
    world.await_field("configmap/chart", "/data/value", "3")?;
    world.apply(WIDGET_CRD)?;
    world.await_field("widget/one", "/spec/colour", "red")?;
    world.patch("widget one", &json!({"spec": {"colour": "blue"}}))?;
    world.await_field("widget/one", "/spec/colour", "red")?;
    assert_eq!(world.uid("configmap/beside"), uid);
    world.kubectl("delete crd widgets.example.com")?;
    world.kubectl("delete gitrepo -n fleet-local app --timeout=60s").map(drop)
}

#[test]
fn a_download_that_is_cut_short_deploys_no_part_and_a_killed_agent_leaves_no_files() -> Result<()> {
    let mut world = world()?;
    let (server, repo) = (WebServer::start(&world)?, world.git.create("app")?);
    let first = repo.write("a.yaml", config_map("a", "1"))?.write("b.yaml", config_map("b", "1"))?.push()?;
    world.add_repo("app", &format!("{}app", server.url), json!({"caBundle": server.ca_bundle()}))?;
    world.await_ready("app", &first)?;

    server.truncate_packs(true);
    let audit = world.audit()?;
    let second = repo.write("a.yaml", config_map("a", &noise(1, 200_000)))?.push()?;
    await_repo_error(&world, "app", "cannot fetch")?;
    assert_eq!(world.await_repo("app", |_| true)?.commit, first);
    assert!(audit.matching(|request| request.is_write() && request.is_on("configmaps"))?.is_empty());
    server.truncate_packs(false);
    world.await_ready("app", &second)?;

    // A fetch leaves out the files that are stored when it starts. They may be collected before it ends.
    let slow = WebServer::start(&world)?;
    slow.delay_downloads(Duration::MAX);
    let spec = json!({"caBundle": slow.ca_bundle(), "targetNamespace": "twin"});
    world.add_repo("twin", &format!("{}app", slow.url), spec)?;
    wait_for("the fetch to start", || slow.visits().pop().context("nobody has called"))?;
    let content = world.kubectl("get bundle -n fleet-local app -o jsonpath={.spec.contentsId}")?;
    world.kubectl("delete gitrepo -n fleet-local app --timeout=60s")?;
    world.await_absent(&format!("/api/v1/namespaces/fleet-local/secrets/{content}-0"))?;
    slow.delay_downloads(Duration::ZERO);
    world.await_ready("twin", &second)?;
    assert!(!world.running_agent()?.log().contains("ErrApplied"));

    let left_behind = world.sandbox.write("ballast-scratch-left/pack", "")?;
    let in_use = world.sandbox.write("ballast-scratch-used/pack", "")?;
    let lock = std::fs::File::open(in_use.parent().unwrap())?;
    lock.lock()?;
    world.start_agent(|_| {})?;
    assert!(!left_behind.exists() && in_use.exists());
    Ok(())
}

#[test]
fn a_chart_that_is_slow_to_come_holds_up_neither_its_siblings_nor_later_pushes() -> Result<()> {
    let mut world = world_without_agent()?;
    world.start_agent(|agent| _ = agent.arg("--git-timeout=10m"))?;
    let (server, repo) = (WebServer::start(&world)?, world.git.create("app")?);
    world.publish_chart("web", "1.0.0")?;
    server.delay_downloads(Duration::MAX);
    let silent = std::net::TcpListener::bind("127.0.0.1:0")?;
    repo.write("a/fleet.yaml", format!("helm: {{repo: '{}files', chart: web}}", server.url))?;
    repo.write("git/fleet.yaml", format!("helm: {{chart: 'git::http://{}/charts//web'}}", silent.local_addr()?))?;
    repo.write("b/fleet.yaml", "")?.write("b/b.yaml", config_map("b", "1"))?.push()?;
    world.add_repo("app", &repo.url, json!({"caBundle": server.ca_bundle()}))?;
    world.await_field("configmap/b", "/data/value", "1")?;

    let commit = repo.write("b/b.yaml", config_map("b", "2"))?.push()?;
    world.await_field("configmap/b", "/data/value", "2")?;
    let display = world.await_repo("app", |status| status.polling_commit == commit)?.display;
    assert_eq!((display.state.as_str(), display.error), ("GitUpdating", false));
    assert!(display.message.ends_with("is being downloaded"), "{}", display.message);

    // Nor does it hold up another chart, or hide its failure.
    let quick = WebServer::start(&world)?;
    world.put_secret("helm", &json!({"cacerts": quick.authority()?}))?;
    world.add_repo("app", &repo.url, json!({"caBundle": server.ca_bundle(), "helmSecretName": "helm"}))?;
    repo.write("quick/fleet.yaml", format!("helm: {{repo: '{}files', chart: web}}", quick.url))?.push()?;
    world.await_field("configmap/app-quick-web", "/data/value", "1.0.0")?;
    drop(silent);
    await_repo_error(&world, "app", "Connection refused")?;
    server.delay_downloads(Duration::ZERO);
    world.await_field("configmap/app-a-web", "/data/value", "1.0.0")?;
    world.await_ready("app", &repo.remove("git")?.push()?)?;
    assert!(!world.running_agent()?.log().contains("ErrApplied"));

    // A download that is no longer wanted ends long before helm would give up.
    let silent = std::net::TcpListener::bind("127.0.0.1:0")?;
    repo.write("a/fleet.yaml", format!("helm: {{repo: 'http://{}', chart: web}}", silent.local_addr()?))?.push()?;
    silent.set_nonblocking(true)?;
    let mut download = wait_for("a download", || Ok(silent.accept()?.0))?;
    world.kubectl("delete gitrepo -n fleet-local app --timeout=60s")?;
    download.set_read_timeout(Some(Duration::from_mins(1)))?;
    std::io::copy(&mut download, &mut std::io::sink()).map(drop).context("helm is still connected")
}

#[test]
fn a_kind_that_cannot_be_looked_up_or_listed_costs_no_other_its_watch() -> Result<()> {
    let (mut world, proxy) = proxied()?;
    let (_, commit) = publish(&world, "app", &[("web.yaml", &web("v1")), ("cm.yaml", &config_map("cm", "1"))])?;
    world.await_ready("app", &commit)?;
    for broken in ["/apis/apps/v1", "/apis/apps/v1/deployments"] {
        world.agent = None;
        let (requests, faults) = (proxy.requests().len(), proxy.faults().len());
        proxy.inject(move |call| (call.path() == broken).then_some(Fault::Refuse(403)));
        world.start_agent(|_| {})?;
        wait_for("several attempts", || (proxy.faults().len() > faults + 4).then_some(()).context("too few"))?;
        let mut lists = proxy.requests().split_off(requests);
        lists.retain(|call| is_of_managed_config_maps(call) && !call.is_watch());
        assert_eq!(lists.len(), 1, "with {broken} refused: {lists:#?}");
    }
    Ok(())
}

#[test]
fn diff_repeats_a_dry_run_that_meets_a_conflict() -> Result<()> {
    let (world, proxy) = proxied()?;
    let repo = two_bundles(&world)?;
    repo.write("a/a.yaml", config_map("a", "edited"))?;
    once(&proxy, Fault::Refuse(409), |call| call.uri.contains("dryRun"));
    let mut diff = world.cli_command("diff");
    diff.current_dir(&repo.work).env("KUBECONFIG", &world.agent_kubeconfig);
    Run::of(&mut diff)?.expect(1, &["edited"])?;
    assert_eq!(proxy.faults(), [Fault::Refuse(409)]);
    Ok(())
}
