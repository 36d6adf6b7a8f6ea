//! What `ballast migrate` carries over, and what it stops at.

use bundle_model::{
    api::{GitRepo, Time},
    migration::{Assessment, Fleet, with_new_accounts},
    object::Lookup,
    source::frozen_tip,
};
use serde_json::json;

use crate::support::{typed, yaml};

fn fleet(resources: &[&str]) -> Fleet {
    let names = ["gitrepos", "bundles", "schedules"];
    let crds = names.map(|name| json!({"metadata": {"name": format!("{name}.fleet.cattle.io")}})).into();
    let mut fleet = Fleet { crds, ..Fleet::default() };
    for object in resources.iter().map(|text| yaml(text)) {
        fleet.resources.entry(object.text("/kind").into()).or_default().push(object);
    }
    fleet
}

const REPO: &str = "{kind: GitRepo, metadata: {name: app, namespace: a, uid: u1}, spec: {}, status: {commit: newest}}";

fn deployed(commit: &str) -> String {
    let labels = format!(
        "fleet.cattle.io/repo-name: app, fleet.cattle.io/bundle-namespace: a, fleet.cattle.io/commit: {commit}"
    );
    format!("{{kind: BundleDeployment, metadata: {{labels: {{{labels}}}}}}}")
}

#[test]
fn whatever_would_be_lost_or_unreadable_is_named() {
    let one = |kind, rest| format!("{{kind: {kind}, metadata: {{name: x}}, {rest}}}");
    for (resources, is_blocker, expected) in [
        (vec![one("ImageScan", "spec: {}")], false, "ImageScan x stops working"),
        (vec![one("GitRepo", "spec: {future: true, unset: false}")], false, "GitRepo x loses spec.future"),
        (vec![REPO.into(), deployed("c1"), deployed("c2")], false, "GitRepo a/app is deployed from several commits"),
        (vec![one("Schedule", "spec: {schedule: never}")], true, "Schedule x cannot be read"),
        (vec![one("Bundle", "spec: {valuesHash: abc}")], true, "Bundle x keeps its values or files outside itself"),
    ] {
        let Assessment { blockers, losses, .. } =
            Assessment::of(&fleet(&resources.iter().map(|it| &**it).collect::<Vec<_>>()), Time::default());
        let [found, other] = if is_blocker { [blockers, losses] } else { [losses, blockers] };
        assert!(found.len() == 1 && found[0].starts_with(expected) && other.is_empty(), "{found:?}, {other:?}");
    }
    assert_eq!(Assessment::of(&fleet(&[REPO, &deployed("c1")]), Time::default()), Assessment::default());
}

#[test]
fn a_gitrepo_starts_at_what_was_deployed_but_a_copy_of_it_does_not() {
    let mut carried = fleet(&[REPO, &deployed("c1")]).carried_over(&yaml(REPO));
    assert_eq!(fleet(&[]).carried_over(&carried), carried, "a second run changes nothing");
    carried.remove("", "status");
    let mut repo: GitRepo = typed(&carried.to_string());
    assert_eq!((frozen_tip(&repo).unwrap().commit, &*repo.spec.branch), ("c1".into(), "master"));
    repo.metadata.uid = Some("u2".into());
    assert!(frozen_tip(&repo).is_none());
}

#[test]
fn a_binding_gains_the_moved_account_once() {
    let binding = yaml(
        "subjects: [{kind: ServiceAccount, name: team, namespace: old}, {kind: ServiceAccount, name: other, namespace: old}]",
    );
    let moved = |binding| with_new_accounts(binding, &["team".into(), "unbound".into()].into(), "old", "new");
    let next = moved(&binding).unwrap();
    assert_eq!(next.items("/subjects")[2..], [json!({"kind": "ServiceAccount", "name": "team", "namespace": "new"})]);
    assert_eq!(moved(&next), None);
}
