//! What a source records as its transitions.

use bundle_model::{
    api::{Bundle, BundleDeployment, GitRepo, Intervention, Time, TransitionKind::*},
    interventions::Interventions,
    source::Provenance,
    status::{SyncReport, repo_status, spent_interventions},
};

use crate::support::{time, typed};

fn gated(name: &str, reason: &str) -> Bundle {
    let gate = format!("{{reason: {reason}, message: it waits, partition: first}}");
    let status = format!(
        "{{observedGeneration: 1, gates: [{gate}], conditions: [{{type: Held, status: 'True', reason: {reason}, message: it waits}}]}}"
    );
    typed(&format!("{{metadata: {{name: {name}, namespace: a, generation: 1}}, spec: {{}}, status: {status}}}"))
}

struct Scene {
    repo: GitRepo,
    bundles: Vec<Bundle>,
    deployments: Vec<BundleDeployment>,
    interventions: Vec<Intervention>,
}

impl Scene {
    fn new() -> Self {
        Self {
            repo: typed("{metadata: {name: app, namespace: a}, spec: {}}"),
            bundles: Vec::new(),
            deployments: Vec::new(),
            interventions: Vec::new(),
        }
    }

    /// Writes a status, after a sync of `commit` if there is one. Returns its new transitions.
    fn report(&mut self, commit: Option<&str>) -> Vec<bundle_model::api::Transition> {
        let bundles: Vec<&Bundle> = self.bundles.iter().collect();
        let report = commit.map(|commit| SyncReport::Done {
            commit: commit.into(),
            provenance: Provenance::default(),
            snapshot: String::new(),
            errors: Vec::new(),
            withheld: Vec::new(),
            skipped: Vec::new(),
            digest: Bundle::digest_of(bundles.iter().copied()),
            fresh_since: Some(String::new()),
        });
        let last = self.repo.status.as_ref().and_then(|it| it.transitions.last()).map_or(0, |it| it.sequence);
        let interventions = Interventions::new(&self.interventions, time("2026-01-10T09:00:00Z"));
        let deployments: Vec<_> = self.deployments.iter().collect();
        let status =
            repo_status(&self.repo, report.as_ref().map(|it| (1, it)), &bundles, &deployments, &[], &interventions);
        self.repo.status.insert(status).transitions.iter().filter(|it| it.sequence > last).cloned().collect()
    }

    fn kinds(&mut self, commit: Option<&str>) -> Vec<bundle_model::api::TransitionKind> {
        self.report(commit).iter().map(|it| it.kind).collect()
    }

    fn intervene(&mut self, name: &str, spec: &str) {
        self.interventions.push(typed(&format!(
            "{{metadata: {{name: {name}, namespace: a}}, spec: {{source: app, by: ops, {spec}}}}}"
        )));
    }

    fn spent(&self) -> Vec<String> {
        let (spent, _) =
            spent_interventions(&Interventions::new(&self.interventions, Time::default()), &[&self.repo], &[]);
        spent.iter().filter_map(|it| it.metadata.name.clone()).collect()
    }
}

#[test]
fn a_gate_is_told_of_once_and_under_the_commit_that_it_holds() {
    let mut scene = Scene::new();
    assert_eq!(scene.kinds(Some("c1")), [Started, Ready]);
    scene.bundles = vec![gated("a", "Frozen"), gated("b", "Frozen")];
    assert_eq!(scene.kinds(None), [], "these Bundles are of a commit that has yet to be reported");
    assert_eq!(scene.kinds(Some("c2")), [Started, Frozen]);
    assert_eq!([scene.kinds(None), scene.kinds(Some("c2"))], [[]; 2]);
    assert_eq!(scene.kinds(Some("c3")), [Superseded, Started, Frozen]);
}

#[test]
fn many_approvals_take_few_transitions() {
    let mut scene = Scene::new();
    scene.bundles = (0..40)
        .map(|index| gated(&format!("b{index}"), if index < 20 { "AwaitingApproval" } else { "Soaking" }))
        .collect();
    assert_eq!(scene.kinds(Some("c1")), [Started, AwaitingApproval, Soaking]);
    scene.bundles[20] = gated("b20", "AwaitingApproval");
    assert_eq!(scene.kinds(None), [], "nobody has answered the first request");
    (0..21).for_each(|index| scene.intervene(&format!("a{index:02}"), &format!("action: Approve, bundle: b{index}")));
    let [approved] = &scene.report(None)[..] else { panic!() };
    assert!(approved.by == "ops" && approved.message.ends_with("the same for 20 more"), "{approved:?}");
    scene.bundles[21] = gated("b21", "AwaitingApproval");
    assert_eq!(scene.kinds(None), [AwaitingApproval]);
}

#[test]
fn an_intervention_is_deleted_only_once_it_is_on_record_and_that_outlasts_many_commits() {
    let mut scene = Scene::new();
    scene.report(Some("c0"));
    scene.intervene("pause", "action: Pause");
    assert_eq!((scene.kinds(None), scene.spent()), (vec![Paused], vec![]));
    scene.intervene("resume", "action: Resume, ends: [pause]");
    assert!(scene.spent().is_empty());
    assert_eq!((scene.kinds(None), scene.spent()), (vec![Resumed], vec!["pause".into()]));
    scene.interventions.remove(0);
    assert_eq!((scene.kinds(None), scene.spent()), (vec![], vec!["resume".into()]));

    (1..100).for_each(|index| drop(scene.report(Some(&format!("c{index}")))));
    let kept = scene.repo.status.unwrap().transitions;
    assert_eq!((kept.len(), kept[0].kind, kept[1].kind), (32, Paused, Resumed));
}

#[test]
fn nothing_is_resumed_while_another_pause_holds_it() {
    let mut scene = Scene::new();
    scene.report(Some("c0"));
    scene.intervene("one", "action: Pause");
    scene.intervene("two", "action: Pause");
    assert_eq!(scene.kinds(None), [Paused, Paused]);
    for expected in [&[][..], &[Resumed]] {
        scene.interventions.pop();
        assert_eq!(scene.kinds(None), expected);
    }
}

#[test]
fn a_commit_does_not_fail_by_the_broken_bundle_that_it_removes() {
    let mut scene = Scene::new();
    let broken = |metadata: &str| {
        let status = "{observedGeneration: 1, conditions: [{type: Deployed, status: 'False', message: refused}]}";
        vec![typed(&format!("{{metadata: {{name: b, generation: 1, {metadata}}}, spec: {{}}, status: {status}}}"))]
    };
    scene.bundles = vec![typed("{metadata: {name: b, generation: 1}, spec: {}, status: {observedGeneration: 1}}")];
    scene.deployments = broken("");
    assert_eq!(scene.kinds(Some("c1")), [Started, Failed]);
    let deleted = "deletionTimestamp: '2026-01-10T09:00:00Z'";
    scene.bundles = vec![typed(&format!("{{metadata: {{name: b, {deleted}}}, spec: {{}}, status: {{}}}}"))];
    assert_eq!(scene.kinds(Some("c2")), [Started]);
    scene.deployments = broken(deleted);
    assert_eq!(scene.kinds(None), [Failed], "a removal that fails is the commit's own failure");
}

#[test]
fn a_request_is_on_record_once_and_its_intervention_then_goes() {
    let mut scene = Scene::new();
    scene.report(Some("c0"));
    for (action, kind) in [("Sync", SyncRequested), ("Repair", RepairRequested), ("Prune", PruneRequested)] {
        scene.interventions.clear();
        scene.intervene(action, &format!("action: {action}"));
        assert!(scene.spent().is_empty());
        assert_eq!((scene.kinds(None), scene.kinds(None), scene.spent()), (vec![kind], vec![], vec![action.into()]));
    }
}
