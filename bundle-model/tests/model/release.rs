use bundle_model::{
    api::{Bundle, Cluster, ClusterGroup, ConditionType, Gate, RolloutStrategy},
    cause::{Cause, Reason},
    status::{self, bundle_status, group_status},
    targeting::{
        Clearance, ClusterHealth, LostReference, Member, References, StagedRollout, StrategyError, check_partitions,
        plan_release,
    },
    text::json_len,
};

use crate::support::typed;

/// A letter for each cluster, and `|` between partitions. A capital has been given the newest version.
///
/// r: Ready, u: unavailable, a: aborted, m: modified, s: silent, p: paused, n: runs no version,
/// q: has yet to say.
pub fn members(picture: &str) -> Vec<Member> {
    let partitions = picture.split('|').enumerate();
    let letters = partitions.flat_map(|(partition, letters)| letters.chars().map(move |letter| (partition, letter)));
    let member = |(index, (partition, letter)): (usize, (usize, char))| Member {
        name: format!("c{index}"),
        partition: picture.contains('|').then_some(partition),
        health: match letter.to_ascii_lowercase() {
            'u' => ClusterHealth::Unavailable,
            'a' => ClusterHealth::Aborted("too slow".into()),
            'm' => ClusterHealth::Drifted,
            'n' => ClusterHealth::Unplaced,
            'q' => ClusterHealth::Unheard,
            _ => ClusterHealth::Ready,
        },
        is_current: letter.is_ascii_uppercase(),
        is_silent: letter.eq_ignore_ascii_case(&'s'),
        gate: letter.eq_ignore_ascii_case(&'p').then(Gate::default),
    };
    letters.enumerate().map(member).collect()
}

fn plan(strategy: &str, picture: &str) -> StagedRollout {
    plan_release(Some(&typed(strategy)), &members(picture), &Clearance::default()).unwrap()
}

const TWO: &str = "partitions: [{name: first}, {name: second}]";

#[test]
fn who_goes_next() {
    let tolerant = "{maxUnavailable: 2, partitions: [{}, {}]}";
    let strict = "{maxUnavailable: 1, partitions: [{}, {}]}";
    for (strategy, picture, expected) in [
        ("{}", "rrr", &[0, 1, 2][..]),
        ("maxUnavailable: 2", "rrrr", &[0, 1]),
        ("maxUnavailable: 50%", "Urrrr", &[1]),
        ("maxUnavailable: 0", "rr", &[0]),
        ("maxUnavailable: 1", "rru", &[2]),
        ("maxUnavailable: 1", "rrs", &[]),
        ("maxUnavailable: 1", "prr", &[1]),
        ("maxUnavailable: 1", "nnn", &[0, 1, 2]),
        ("maxUnavailable: 1", "qrn", &[1, 2]),
        ("{}", "Aru", &[]),
        ("{}", "aru", &[0, 1, 2]),
        (TWO, "r|rr", &[0]),
        (TWO, "n|nn", &[0]),
        (TWO, "U|ru", &[]),
        (TWO, "U|ran", &[]),
        (TWO, "U|Rn", &[]),
        (TWO, "p|u", &[]),
        (strict, "rr|uu", &[0]),
        (strict, "Ur|uu", &[]),
        (strict, "RR|ruu", &[3, 4]),
        (TWO, "R|rr", &[1, 2]),
        (TWO, "M|rr", &[]),
        (TWO, "S|rr", &[]),
        (TWO, "RS|rr", &[]),
        (TWO, "|rr", &[0, 1]),
        (tolerant, "RS|rr", &[2]),
        (tolerant, "RU|rr", &[]),
        ("partitions: [{}, {maxUnavailable: 1}]", "R|rr", &[1]),
        ("{maxUnavailablePartitions: 1, partitions: [{}, {}, {}]}", "r|r|r", &[0, 1]),
        ("{autoPartitionThreshold: 4, autoPartitionSize: 50%}", "rrrr", &[0, 1]),
    ] {
        assert_eq!(Vec::from_iter(plan(strategy, picture).promoted), expected, "{picture} with {strategy}");
    }
    assert_eq!(plan_release(None, &members("Asr"), &Clearance::default()).unwrap().promoted, [1, 2].into());
}

#[test]
fn a_hold_names_the_cluster_and_the_cause() {
    let halted = "the release is halted, since a canary was aborted in cluster c0: too slow";
    assert_eq!(plan(TWO, "A|r").hold, Some(Cause::new(Reason::Halted, halted)));
    assert_eq!(plan(TWO, "S|r").hold, Some(Cause::new(Reason::Waiting, "waiting for partition first: c0 is silent")));
    assert_eq!(plan(TWO, "R|U").hold, None);
    let error = plan_release(Some(&typed("partitions: [{maxUnavailable: few}]")), &members("r"), &Clearance::default())
        .unwrap_err();
    assert!(error.to_string().starts_with("rolloutStrategy.partitions[0].maxUnavailable must be"), "{error}");
}

#[test]
fn roll_ups_of_ten_thousand_clusters_stay_small() {
    let strategy: RolloutStrategy = typed("{autoPartitionThreshold: 1, autoPartitionSize: 1}");
    let members = members(&"s".repeat(10_000));
    let release = plan_release(Some(&strategy), &members, &Clearance::default()).unwrap();
    let mut bundle: Bundle = typed("{metadata: {name: app}, spec: {}}");
    bundle.spec.rollout_strategy = Some(strategy);
    let silent = |member: &Member| status::Member { name: member.name.clone(), deployment: None, is_silent: true };
    let status = bundle_status(&bundle, &members.iter().map(silent).collect::<Vec<_>>(), &release, None, "now");
    assert_eq!((status.summary.silent, status.summary.non_ready_resources.len()), (10_000, 10));
    assert!(json_len(&status) < 300 << 10, "{} bytes", json_len(&status));

    let cluster: Cluster =
        typed("{metadata: {name: edge, namespace: fleet}, spec: {}, status: {display: {state: Silent}}}");
    let status = group_status(&ClusterGroup::everyone("fleet"), &vec![&cluster; 10_000], "now");
    assert_eq!((status.non_ready_cluster_count, status.non_ready_clusters.len()), (10_000, 10));
    assert!(ConditionType::Ready.false_message(&status.conditions).is_some() && json_len(&status) < 2 << 10);
}

#[test]
fn a_partition_that_chooses_nobody_does_not_pass_in_silence() {
    let bundle: Bundle =
        typed("{metadata: {name: app}, spec: {rolloutStrategy: {partitions: [{clusterGroup: canry}]}}}");
    assert_eq!(check_partitions(&bundle, &[]), Err(StrategyError::NoSuchGroup("canry".into())));
    let member = status::Member { name: "c0".into(), deployment: None, is_silent: false };
    let status = bundle_status(&bundle, &[member], &plan(TWO, "|r"), None, "now");
    assert_eq!(
        ConditionType::Supported.false_message(&status.conditions),
        Some("the partition first has no cluster, so it gates nothing")
    );
}

#[test]
fn a_partition_or_customization_that_stops_selecting_anything_stops_the_release() {
    let spec = "{rolloutStrategy: {partitions: [{name: canary, clusterSelector: {matchLabels: {env: canary}}}]},
        targets: [{name: large, clusterGroup: large}, {clusterSelector: {}}], targetRestrictions: [{clusterSelector: {}}]}";
    let (canary, large): (Cluster, ClusterGroup) =
        (typed("{metadata: {labels: {env: canary}}, spec: {}}"), typed("{metadata: {name: large}, spec: {}}"));
    let mut bundle: Bundle = typed(&format!("{{metadata: {{}}, spec: {spec}}}"));
    let never = References::of(&bundle, &[], &[]);
    assert_eq!((never.lost, never.patch), (None, None));

    bundle.metadata = serde_json::from_value(References::of(&bundle, &[&canary], &[&large]).patch.unwrap()).unwrap();
    for (clusters, groups, lost) in [
        (&[&canary][..], &[&large][..], None),
        (&[], &[&large], Some(LostReference::Partition("canary".into()))),
        (&[&canary], &[], Some(LostReference::Group("large".into()))),
    ] {
        let found = References::of(&bundle, clusters, groups);
        assert_eq!((found.lost, found.patch), (lost, None));
    }
    let mut mistyped = bundle.clone();
    mistyped.spec.target_restrictions = typed("[{clusterName: canry}]");
    assert_eq!(References::of(&mistyped, &[&canary], &[&large]).lost, Some(LostReference::Partition("canary".into())));

    bundle.spec.rollout_strategy = None;
    let without_gate = References::of(&bundle, &[], &[&large]);
    assert!(without_gate.lost.is_none() && without_gate.patch.is_some());
}

#[test]
fn what_a_cluster_runs_from_an_earlier_hub_counts() {
    let health = |status| {
        ClusterHealth::of(Some(&typed(&format!(
            "{{metadata: {{}}, spec: {{stagedDeploymentID: new}}, status: {status}}}"
        ))))
    };
    let running = "{appliedDeploymentID: old, ready: true, conditions: [{type: Deployed, status: 'True'}]}";
    assert_eq!(
        ["null", "{}", running].map(health),
        [ClusterHealth::Unheard, ClusterHealth::Unplaced, ClusterHealth::Ready]
    );
}
