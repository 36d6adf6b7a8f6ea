//! A command reports success only on the word of a living agent.

use ballast_harness::{Run, Signal};

use crate::{canaries::*, fixtures::*};

/// Runs commands side by side, since each waits out a renewal of the lease that never comes.
fn all_fail(world: &World, lines: &[&str]) -> Result<()> {
    std::thread::scope(|scope| {
        let runs: Vec<_> =
            lines.iter().map(|line| scope.spawn(move || world.cli(&format!("{line} --timeout 1s")))).collect();
        runs.into_iter().zip(lines).try_for_each(|(run, line)| {
            let run: Run = run.join().unwrap()?;
            assert!(
                run.code == 1 && run.out.is_empty() && run.err.contains("no agent has confirmed"),
                "{line}: {run:?}"
            );
            Ok(())
        })
    })
}

#[test]
fn no_command_succeeds_without_an_agent_and_status_says_that_there_is_none() -> Result<()> {
    let mut world = world_with_routers()?;
    let quiet = rollout("quiet:1", 0, &json!({})).replace("web", "quiet");
    let (_, commit) = publish(&world, "app", &[("quiet.yaml", &quiet)])?;
    publish(&world, "other", &[("cm.yaml", &config_map("cm", "1"))])?;
    world.apply(&documents(&[&services(), VIRTUAL_SERVICE, &rollout("web:1", 2, &halfway())]))?;
    await_rollout(&world, "Healthy")?;
    world.apply(&rollout("web:2", 2, &halfway()))?;
    await_rollout(&world, HALFWAY)?;
    world.await_ready("app", &commit)?;
    // With no Lease in that namespace, the agent shows life by answering a call for a fetch.
    world.cli("wait app --agent-namespace elsewhere")?.expect(0, &["is ready"])?;

    // Its lease still looks current.
    world.running_agent()?.signal(Signal::KILL)?;
    all_fail(
        &world,
        &["wait app", "resume app", "pause other", "rollout status quiet --watch", "rollout abort web --now"],
    )?;
    await_weight(&world, 50)?;

    let lapsed =
        bundle_model::api::Time::from_system(std::time::SystemTime::now() - std::time::Duration::from_secs(32));
    let renew_time = lapsed.to_seconds().replace('Z', ".000000Z");
    world.patch("lease ballast -n ballast-system", &json!({"spec": {"renewTime": renew_time}}))?;
    let tree = world.sandbox.write("tree/cm.yaml", config_map("new", "1"))?;
    world.cli(&format!("diff {} --repo new", tree.display()))?.expect(1, &["its lease has lapsed"])?;
    for line in ["status", "drift other", "rollout list", "rollout status web"] {
        assert!(world.cli(line)?.expect(0, &[])?.out.contains("its lease has lapsed"), "{line}");
        let agent = &world.cli(&format!("{line} -o json"))?.json()?["agent"];
        assert_eq!((&agent["alive"], agent.text("/lease")), (&json!(false), "Lapsed"), "{line}");
    }

    // The abort was left for the next agent, and the others are not.
    world.start_agent(|_| {})?;
    await_weight(&world, 0)?;
    assert_eq!(world.cli("status -o json")?.json()?["agent"]["alive"], true);
    world.cli("rollout retry web")?.expect(0, &["retried at revision"])?;
    await_rollout(&world, HALFWAY)?;
    world.cli("rollout abort web --now")?.expect(0, &["aborted at revision"])?;
    assert_eq!(world.object("virtualservice/web").integer("/spec/http/0/route/1/weight"), Some(0));
    world.agent.take().unwrap().terminate()?;
    assert!(world.cli("status")?.out.contains("its lease was released"));
    let before = world.object("rollout/web");
    all_fail(&world, &["rollout retry web", "rollout promote web --full"])?;
    assert_eq!(world.object("rollout/web"), before);
    Ok(())
}

#[test]
fn a_command_that_times_out_says_that_the_agent_is_dead() -> Result<()> {
    let (world, _repo) = deployed(&[("cm.yaml", &config_map("cm", "1"))])?;
    // Its lease still looks current.
    world.running_agent()?.signal(Signal::KILL)?;
    for line in ["sync app", "remove app --delete-workloads"] {
        let run = world.cli(&format!("{line} --timeout 1s"))?.expect(1, &["kubectl get pods -n ballast-system"])?;
        assert!(!run.mentions("carries on"), "{run:?}");
    }
    Ok(())
}
