//! Which commit is fetched, and what that costs.

use crate::fixtures::*;

#[test]
fn a_range_follows_its_highest_tag() -> Result<()> {
    let world = world()?;
    let repo = world.git.create("app")?;
    let release = |tag: &str| {
        let commit = repo.write("cm.yaml", config_map("cm", tag))?.push()?;
        repo.git(&format!("tag --annotate --message=Release {tag}"))?;
        repo.git("push --tags origin").map(|_| commit)
    };
    let (first, _) = (release("v1.9.0")?, release("v2.0.0")?);
    world.ballast(&format!("add {} --semver 1.x --interval 1s", repo.url))?;
    assert_eq!(world.await_ready("app", &first)?.tag, "v1.9.0");
    release("v1.11.0-rc.1")?;
    world.await_ready("app", &release("v1.10.0")?)?;
    repo.git("tag v1.10.1").and(repo.git("push --tags origin"))?;
    world.await_repo("app", |status| status.tag == "v1.10.1")?;
    world.cli("status app")?.expect(0, &["tag v1.10.1"])?;

    for (range, cause) in [("3.x", "it has no tag in the range"), ("newest", "spec.semver \"newest\" is not a range")] {
        world.patch("gitrepo app -n fleet-local", &json!({"spec": {"semver": range}}))?;
        await_repo_error(&world, "app", cause)?;
        assert_eq!(world.object("configmap/cm")["data"]["value"], "v1.10.0");
    }
    Ok(())
}
