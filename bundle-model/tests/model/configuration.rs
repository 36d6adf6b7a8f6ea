//! ConfigMaps and Secrets as part of a Rollout's revision.

use std::collections::{BTreeMap, HashSet};

use bundle_model::{
    api::{Options, Rollout, RolloutPhase, keys},
    deploy::{Configuration, Inventory, planner::Memory},
    object::{Lookup, ObjectId},
    render::Rendered,
    rollout::{Command, Position, Simulation, template_digest},
};
use serde_json::json;

use crate::{
    cluster::{Cluster, Objects},
    support::*,
};

const MOUNT: &str = "volumes: [{name: v, configMap: {name: page}}]";
const MOUNTED: &str = "/spec/template/spec/volumes/0/configMap/name";

fn page(text: &str) -> String {
    format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: page}}, data: {{text: {text}}}}}")
}

fn workload(kind: &str, name: &str, pod: &str) -> String {
    let pod = if pod.contains("containers") { pod.into() } else { format!("containers: [], {pod}") };
    let (api_version, strategy) = match kind {
        "Rollout" => ("ballast.dev/v1alpha1", "strategy: {canary: {steps: [{setWeight: 50}, {pause: {}}]}},"),
        _ => ("apps/v1", ""),
    };
    format!(
        "{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: {name}}}, spec: {{replicas: 2, {strategy}
          selector: {{matchLabels: {{a: b}}}}, template: {{metadata: {{labels: {{a: b}}}}, spec: {{{pod}}}}}}}}}"
    )
}

fn web() -> ObjectId {
    ObjectId::new("ballast.dev", "Rollout", "default", "web")
}

fn plain(documents: &[&str], options: &Options) -> Rendered {
    render(&[("m.yaml", &documents.join("\n---\n"))], options).unwrap()
}

/// The cluster once a render has been applied, and its Rollout has served.
fn running(rendered: &Rendered, uid: &str) -> Objects {
    let live = rendered.manifests.iter().map(|manifest| {
        let mut object = manifest.body.clone();
        (object["metadata"]["uid"], object["status"]) = (uid.into(), json!({"stableHistory": ["a"]}));
        (manifest.id.clone(), object)
    });
    live.collect()
}

fn over(live: &Objects, documents: &[&str], options: &Options) -> Rendered {
    let mut rendered = plain(documents, options);
    Configuration::of(&rendered, options).apply(&mut rendered, &Inventory::default(), live);
    rendered
}

fn copies(rendered: &Rendered) -> Vec<&str> {
    let copies = rendered.manifests.iter().filter(|it| it.body.annotation(keys::COPY_OF).is_some());
    copies.map(|it| it.id.name.as_str()).collect()
}

#[test]
fn every_way_of_reading_an_object_is_pointed_at_the_copy_of_its_new_content() {
    let secret = |text| page(text).replace("ConfigMap", "Secret").replace(" data", " stringData");
    for (object, pod, is_copied) in [
        (page as fn(&'static str) -> String, MOUNT, true),
        (page, "volumes: [{projected: {sources: [{}, {configMap: {name: page}}]}}]", true),
        (page, "containers: [{env: [{valueFrom: {configMapKeyRef: {name: page}}}]}]", true),
        (page, "containers: [], initContainers: [{envFrom: [{configMapRef: {name: page}}]}]", true),
        (secret, "volumes: [{secret: {secretName: page}}]", true),
        (secret, "volumes: [{projected: {sources: [{secret: {name: page}}]}}]", true),
        (secret, "containers: [{}, {env: [{valueFrom: {secretKeyRef: {name: page}}}]}]", true),
        (secret, "containers: [{envFrom: [{secretRef: {name: page}}]}]", true),
        (secret, "imagePullSecrets: [{name: page}]", false),
        (secret, MOUNT, false),
    ] {
        let (rollout, options) = (&workload("Rollout", "web", pod), &Options::default());
        let first = plain(&[&object("a"), rollout], options);
        let live = running(&first, "1");
        assert_eq!(over(&live, &[&object("a"), rollout], options), first, "the first content keeps its name");
        let second = over(&live, &[&object("b"), rollout], options);
        assert_eq!(copies(&second).len(), usize::from(is_copied), "{pod}");
        let name = copies(&second).first().copied().unwrap_or("page");
        let expected = first.get(&web()).unwrap().body.to_string().replace("\"page\"", &format!("{name:?}"));
        assert_eq!(second.get(&web()).unwrap().body.to_string(), expected);
    }
}

#[test]
fn a_copys_name_cannot_be_worked_out_from_its_content_and_stays_the_same() {
    let (rollout, options) = (&workload("Rollout", "web", MOUNT), &Options::default());
    let first = plain(&[&page("a"), rollout], options);
    let [second, elsewhere] = ["1", "2"].map(|uid| over(&running(&first, uid), &[&page("b"), rollout], options));
    assert_ne!(copies(&second), copies(&elsewhere));
    let live = running(&second, "1");
    let relabelled = page("b").replace("name: page", "name: page, labels: {chart: v2}");
    let again = over(&live, &[&relabelled, rollout], options);
    assert_eq!(again.get(&web()), second.get(&web()));
    assert_eq!(again.get(&id(copies(&again)[0])).unwrap().body.label("chart"), None);
    assert_eq!(over(&live, &[&page("a"), rollout], options), first, "a revert is the first revision again");
}

#[test]
fn what_is_excluded_or_filled_in_by_others_changes_in_place() {
    let rollout = &workload("Rollout", "web", MOUNT);
    let annotated =
        |annotation: &str| page("b").replace("name: page", &format!("name: page, annotations: {{{annotation}}}"));
    let live = running(&plain(&[&page("a"), rollout], &Options::default()), "1");
    for (object, options) in [
        (annotated("ballast.dev/exclude-from-revision: 'true'"), "{}"),
        (annotated("kustomize.toolkit.fluxcd.io/ssa: IfNotPresent"), "{}"),
        (
            page("b"),
            "diff: {comparePatches: [{apiVersion: v1, kind: ConfigMap, name: page, jsonPointers: [/data/text]}]}",
        ),
    ] {
        assert_eq!(copies(&over(&live, &[&object, rollout], &typed(options))), [""; 0], "{object} {options}");
    }
    for (excluded, count) in [("other", 1), ("page", 0)] {
        let options = typed(&format!("canary: [{{deployment: web, excludeFromRevision: [{excluded}]}}]"));
        assert_eq!(copies(&over(&live, &[&page("b"), &workload("Deployment", "web", MOUNT)], &options)).len(), count);
    }

    assert_eq!(copies(&over(&live, &[&config_map("page"), rollout], &Options::default())).len(), 1, "it was emptied");
    let mut live = live;
    live.get_mut(&id("page")).unwrap()["metadata"]["managedFields"] =
        json!([{"manager": "injector", "fieldsV1": {"f:data": {"f:ca.crt": {}}}}]);
    let rendered = over(&live, &[&page("b"), rollout], &Options::default());
    assert!(copies(&rendered).is_empty() && rendered.notes[0].contains("has keys that Git does not set"));
}

/// The deploy planner and the rollout planner, on one cluster.
#[derive(Clone)]
struct Both {
    cluster: Cluster,
    rollout: Simulation,
    /// By template digest: the ConfigMap that its pods mount, and the text that it was pushed with.
    revisions: BTreeMap<String, (String, String)>,
    /// The text of every ConfigMap that there has been. This cluster prunes without asking what is in use.
    texts: BTreeMap<String, String>,
    rest: String,
    pushed: &'static str,
    pushes_left: u8,
}

impl Both {
    /// `first` and `rest` are the other objects of the first push, and of the later ones.
    fn at_rest(first: &str, rest: &str) -> Self {
        let (rollout, texts) = (Simulation::new(Rollout::new("web", typed("{}"))), BTreeMap::new());
        let (cluster, revisions) = (Cluster::default(), BTreeMap::new());
        let pushes_left = 1 + std::env::var("BALLAST_PUSHES").map_or(2, |count| count.parse().unwrap());
        let mut both = Self { cluster, rollout, revisions, texts, rest: first.into(), pushed: "", pushes_left };
        both.push("a");
        both.rest = rest.into();
        both.finish();
        both
    }

    fn push(&mut self, text: &'static str) {
        (self.pushed, self.pushes_left) = (text, self.pushes_left - 1);
        let documents = [page(text), workload("Rollout", "web", MOUNT), self.rest.clone()];
        self.cluster.push("app", &documents.join("\n---\n"));
    }

    fn deploy(&mut self, writes: Option<usize>) {
        self.cluster.writes.clear();
        self.cluster.crash_after = writes;
        self.cluster.reconcile("app", &mut Memory::default());
        let maps = self.cluster.objects.iter().filter(|(id, _)| id.kind == "ConfigMap");
        self.texts.extend(maps.map(|(id, object)| (id.name.clone(), object.text("/data/text").into())));
        if self.cluster.writes.iter().any(|write| write == "apply web") {
            let object = &self.cluster.objects[&web()];
            let digest = template_digest(&serde_json::from_value(object.clone()).unwrap());
            self.revisions.entry(digest).or_insert((object.text(MOUNTED).into(), self.pushed.into()));
        }
    }

    fn roll(&mut self, command: Option<Command>) {
        let object = self.cluster.objects.get_mut(&web()).unwrap();
        object["metadata"]["generation"] = object.integer("/metadata/generation").unwrap_or(1).into();
        self.rollout.rollout = serde_json::from_value(object.clone()).unwrap();
        self.rollout.settle().unwrap();
        let rollout = &mut self.rollout.rollout;
        if let Some(Ok(status)) = command.map(|command| command.apply(rollout, &Position::of(rollout))) {
            rollout.status = Some(status);
            self.rollout.settle().unwrap();
        }
        object["status"] = json!(self.rollout.rollout.status);
    }

    fn finish(&mut self) {
        self.deploy(None);
        self.roll(Some(Command::PromoteFull));
        self.deploy(None);
        self.roll(None);
    }

    /// What the pods of each running revision read, and what they were pushed with.
    fn served(&self) -> Vec<(&str, &str)> {
        let running = self.rollout.observed.sets.iter().filter(|set| set.size > 0);
        running
            .map(|set| &self.revisions[&set.digest])
            .map(|(name, text)| (&*self.texts[name], text.as_str()))
            .collect()
    }

    fn fingerprint(&self) -> String {
        let status = self.rollout.rollout.status.as_ref().unwrap();
        let objects =
            self.cluster.objects.values().map(|it| (&it["data"], &it["metadata"]["annotations"], &it["spec"]));
        let web = &self.cluster.objects[&web()];
        let is_seen = web.integer("/metadata/generation") == status.observed_generation.parse().ok();
        let inventory = self.cluster.inventories["app"].as_ref().unwrap();
        let entries: Vec<_> =
            inventory.entries.iter().map(|(id, entry)| (&id.name, entry.is_applied(), entry.desired)).collect();
        let rollout = (&status.stable_rs, &status.current_pod_hash, status.abort, is_seen);
        format!("{:?}", (objects.collect::<Vec<_>>(), rollout, entries, self.pushed, self.pushes_left))
    }
}

/// Every order of two pushes, deployments that crash after any write, promotions and aborts.
fn search(start: Both) -> Result<usize, String> {
    let (mut seen, mut open) = (HashSet::new(), vec![start]);
    while let Some(state) = open.pop() {
        if state.served().iter().any(|(read, pushed)| read != pushed) {
            return Err(format!("pods read the text of another revision: {:?}", state.served()));
        }
        let after = |change: &dyn Fn(&mut Both)| {
            let mut next = state.clone();
            change(&mut next);
            next
        };
        let end = after(&Both::finish);
        let phase = end.rollout.rollout.status.as_ref().unwrap().phase;
        if (end.served(), &*end.texts["page"], phase)
            != (vec![(end.pushed, end.pushed)], end.pushed, Some(RolloutPhase::Healthy))
        {
            return Err(format!("it ends with {:?} and {:?}, and not with {}", end.served(), end.texts, end.pushed));
        }
        let pushes = ["a", "b", "c"].into_iter().filter(|text| *text != state.pushed && state.pushes_left > 0);
        let pushes = pushes.map(|text| after(&|it| it.push(text)));
        let deploys = (1..=4).map(Some).chain([None]).map(|writes| after(&|it| it.deploy(writes)));
        let commands = [None, Some(Command::Promote), Some(Command::Abort { now: false })];
        let next = pushes.chain(deploys).chain(commands.map(|command| after(&|it| it.roll(command))));
        open.extend(next.filter(|state| seen.insert(state.fingerprint())));
    }
    Ok(seen.len())
}

#[test]
fn each_revision_reads_its_own_content_in_every_state_and_the_last_push_is_reached_from_each() {
    let worker = &workload("Deployment", "worker", MOUNT);
    for (first, rest) in [("", ""), (worker, worker), ("", worker)] {
        println!("{} states", search(Both::at_rest(first, rest)).unwrap());
    }
}

#[test]
fn the_search_finds_stable_reading_new_content_when_the_object_is_excluded() {
    let mut both = Both::at_rest("", "");
    let ignored = "diff: {comparePatches: [{apiVersion: v1, kind: ConfigMap, name: page, jsonPointers: [/data]}]}";
    both.cluster.deployments.get_mut("app").unwrap().spec.options = typed(ignored);
    assert!(search(both).is_err());
}

#[test]
fn a_new_version_of_another_workload_does_not_wait_for_a_promotion_and_is_not_restarted_after_it() {
    let worker = |image| workload("Deployment", "worker", &format!("containers: [{{image: {image}}}], {MOUNT}"));
    let mounted = |both: &Both| {
        both.cluster.objects[&ObjectId::new("apps", "Deployment", "default", "worker")].text(MOUNTED).to_owned()
    };
    // Shared from the start, or only since this push.
    for first in [worker("old"), String::new()] {
        let mut both = Both::at_rest(&first, &worker("new"));
        both.push("b");
        both.deploy(None);
        let name = mounted(&both);
        assert_eq!((&*both.texts["page"], &*both.texts[&name]), ("a", "b"));
        both.finish();
        both.rest = [both.rest, config_map("unrelated")].join("\n---\n");
        both.push("b");
        both.finish();
        assert_eq!((&*both.texts["page"], mounted(&both)), ("b", name));
    }
}

#[test]
fn hooks_and_later_waves_go_ahead_of_the_object_that_waits() {
    let hook = format!(
        "{{apiVersion: batch/v1, kind: Job, metadata: {{name: migrate, annotations: {{helm.sh/hook: post-upgrade}}}},
          spec: {{template: {{spec: {{containers: [], {MOUNT}}}}}}}}}"
    );
    let mut both = Both::at_rest("", "");
    let early = page("b").replace("name: page", "name: page, annotations: {argocd.argoproj.io/sync-wave: '-1'}");
    let text = [early, workload("Rollout", "web", MOUNT), hook].join("\n---\n");
    both.cluster.push("app", &text).spec.options = typed("argoCD: {syncWaves: true}");
    both.deploy(None);
    let job = &both.cluster.objects[&ObjectId::new("batch", "Job", "default", "migrate")];
    assert_eq!((&*both.texts["page"], &*both.texts[job.text(MOUNTED)]), ("a", "b"));
}

#[test]
fn an_abort_reaches_the_release_and_an_undo_does_not_let_the_new_content_through() {
    let mut both = Both::at_rest("", "");
    let template = both.cluster.objects[&web()]["spec"]["template"].clone();
    both.push("b");
    both.deploy(None);
    both.roll(Some(Command::Abort { now: false }));
    let status = both.cluster.reconcile("app", &mut Memory::default()).unwrap().status.unwrap();
    assert!(status.aborted_canary.contains("aborted by request") && !status.ready, "{status:?}");

    both.cluster.objects.get_mut(&web()).unwrap()["spec"]["template"] = template;
    both.roll(None);
    both.deploy(None);
    assert_eq!(both.served(), [("a", "a")]);
}

#[test]
fn an_edit_by_hand_starts_no_revision_and_ends_no_abort() {
    for text in ["a", "b"] {
        let mut both = Both::at_rest("", "");
        both.push(text);
        both.deploy(None);
        both.roll(Some(Command::Abort { now: false }));
        let before = both.cluster.objects[&web()]["spec"].clone();
        both.cluster.objects.get_mut(&id("page")).unwrap()["data"]["text"] = "hotfix".into();
        both.rest = config_map("unrelated");
        both.push(text);
        both.deploy(None);
        assert_eq!(both.cluster.objects[&web()]["spec"], before, "{text}");
    }
}

#[test]
fn pods_read_the_object_itself_once_another_writer_has_added_a_key() {
    let (rollout, worker) = (&workload("Rollout", "web", MOUNT), &workload("Deployment", "worker", MOUNT));
    let options = &Options::default();
    let first = over(&Objects::new(), &[&page("a"), rollout, worker], options);
    assert_eq!(copies(&first), [""; 0], "an injector has yet to write");
    let mut live = running(&over(&running(&first, "1"), &[&page("b"), rollout, worker], options), "1");
    live.get_mut(&id("page")).unwrap()["metadata"]["managedFields"] =
        json!([{"manager": "injector", "fieldsV1": {"f:data": {"f:ca.crt": {}}}}]);
    assert_eq!(copies(&over(&live, &[&page("b"), rollout, worker], options)), [""; 0]);
}

#[test]
fn what_only_the_stable_revision_reads_is_checked_for_drift_and_repaired() {
    // Stable reads the object itself, or a copy.
    for (promoted, is_deleted) in [("a", false), ("a", true), ("b", false), ("b", true)] {
        let mut both = Both::at_rest("", "");
        both.pushes_left = 3;
        both.push(promoted);
        both.finish();
        let read = id(both.cluster.objects[&web()].text(MOUNTED));
        for text in ["c", "d"] {
            both.push(text);
            both.deploy(None);
            both.roll(None);
        }
        if is_deleted {
            both.cluster.objects.remove(&read);
        } else {
            both.cluster.objects.get_mut(&read).unwrap()["data"]["text"] = "edited".into();
        }
        let status = both.cluster.reconcile("app", &mut Memory::default()).unwrap().status.unwrap();
        let drifted: Vec<_> = status.modified_status.iter().map(|it| (&it.object.name, it.missing)).collect();
        assert_eq!(drifted, [(&read.name, is_deleted)], "{promoted}");

        let request = [(keys::REPAIR.into(), "1".into())];
        both.cluster.deployments.get_mut("app").unwrap().metadata.annotations = Some(request.into());
        both.deploy(None);
        assert_eq!(both.cluster.objects[&read].text("/data/text"), promoted);
        both.finish();
        let left = both.cluster.objects.values().filter(|it| it["kind"] == "ConfigMap");
        assert_eq!(left.map(|it| it.text("/data/text")).collect::<Vec<_>>(), ["d", "d"]);
    }
}
