use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bundle_model::{
    api::{BundleDeployment, Options, Time},
    deploy::*,
    render::HelmRelease,
};

use crate::support::{config_map, id, render, typed};

fn begin(inventory: &mut Inventory, version: &str, helm: &str) {
    let hook = config_map("h, annotations: {helm.sh/hook: 'post-install,pre-delete'}");
    let rendered = render(&[("a.yaml", &config_map("a")), ("h.yaml", &hook)], &Options::default()).unwrap();
    let release = HelmRelease { namespace: "default".into(), name: "app".into() };
    let is_upgrade = inventory.is_upgraded_by(&release);
    let revision = Revision {
        deployment_id: version,
        inputs: None,
        render: version.into(),
        release: &release,
        is_upgrade,
        uid: "u",
    };
    inventory.begin(revision, &rendered, &typed(helm), Time::default());
    inventory.want(&rendered, &Autoscalers::default(), &BTreeMap::new());
}

#[test]
fn what_a_setback_means_depends_on_the_phase_the_options_and_the_time() {
    let judge = |helm, phases, attempt: fn(String) -> Attempt, seconds| {
        let mut inventory = Inventory::default();
        begin(&mut inventory, "v1", helm);
        let run = (0..phases).fold(inventory.run.unwrap(), |run, _| run.advanced(Time::default()).unwrap());
        format!("{:?}", run.judge(attempt("x".into()), Time::default() + Duration::from_secs(seconds)))
    };
    let (atomic, timed) = ("{atomic: true, timeoutSeconds: 9}", "timeoutSeconds: 9");
    for (helm, phases, attempt, seconds, expected) in [
        (atomic, 2, Attempt::Refused as fn(_) -> _, 0, "Recover(Uninstall"),
        (atomic, 2, Attempt::Faulted, 8, "Stay(Some"),
        (atomic, 2, Attempt::Faulted, 9, "Recover(Uninstall"),
        (atomic, 0, Attempt::Faulted, 9, "Recover(Uninstall"),
        (atomic, 3, Attempt::Waiting, 9, "Recover(Uninstall"),
        (timed, 3, Attempt::Waiting, 9, "Late"),
        (timed, 2, Attempt::Refused, 99, "Stay(None"),
        (timed, 1, Attempt::Waiting, 99, "Stay(None"),
        (timed, 0, Attempt::Waiting, 9, "Recover(Stop"),
        ("{}", 0, Attempt::Failed, 0, "Recover(Stop"),
    ] {
        let verdict = judge(helm, phases, attempt, seconds);
        assert!(verdict.starts_with(expected), "{helm} after {phases} phases and {seconds} s: {verdict}");
    }
}

#[test]
fn a_pause_stops_the_clock() {
    let mut inventory = Inventory::default();
    begin(&mut inventory, "v1", "atomic: true");
    let later = Time::default() + Duration::from_hours(9);
    inventory.set_clock(None);
    inventory.set_clock(Some(later));
    assert!(matches!(inventory.run.unwrap().judge(Attempt::Faulted("x".into()), later), Verdict::Stay(_)));
}

#[test]
fn atomic_does_not_uninstall_what_an_earlier_unfinished_revision_put_in_service() {
    let after = |first| {
        let mut inventory = Inventory::default();
        begin(&mut inventory, "v1", first);
        begin(&mut inventory, "v2", "atomic: true");
        inventory.undo_install("x");
        inventory.in_state(EntryState::Leaving).count()
    };
    assert_eq!([after("{}"), after("atomic: true")], [0, 1]);
}

#[test]
fn only_a_bundle_that_could_take_over_suppresses_delete_hooks() {
    let runs_hooks = |label: &str, claimant: &str| {
        let mut inventory = Inventory::default();
        begin(&mut inventory, "v1", "{}");
        inventory.run = None;
        assert!(inventory.wants(&id("a")));
        let neighbours = Neighbours::of("app", [(&"other".into(), &Ok(Arc::new(inventory.clone())))], |_| true);
        let other: BundleDeployment = typed(&format!(
            "{{metadata: {{name: other, labels: {{fleet.cattle.io/{label}: r}}}}, spec: {{options: {claimant}}}}}"
        ));
        let agent =
            Agent { namespace: "n".into(), name: "b".into(), work_namespaces: Vec::new(), requires_account: false };
        let context = BundleContext {
            bundle: "app",
            deployment: &BundleDeployment::default(),
            agent: &agent,
            neighbours: &neighbours,
            others: &[&other],
            index: None,
        };
        inventory.begin_removal(&context, false, Time::default());
        inventory.is_deleting()
    };
    for label in ["repo-name", "fleet-helm-name"] {
        assert_eq!([runs_hooks(label, "{}"), runs_hooks(label, "{serviceAccount: tenant}")], [false, true]);
    }
}
