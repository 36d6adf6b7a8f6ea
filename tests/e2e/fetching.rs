//! Which commit is fetched, and what that costs.

use std::{cell::Cell, fs, path::PathBuf};

use anyhow::ensure;
use ballast_harness::{Meter, WebServer};

use crate::fixtures::*;

const LARGE: usize = 2 << 20;

fn caches(world: &World) -> Vec<PathBuf> {
    let folders = fs::read_dir(world.sandbox.folder()).unwrap().flatten().map(|entry| entry.path());
    folders.filter(|it| it.to_string_lossy().contains("ballast-scratch-") && it.join("objects").exists()).collect()
}

fn packs(world: &World) -> Vec<PathBuf> {
    let files = caches(world).into_iter().flat_map(|cache| fs::read_dir(cache.join("objects/pack")).unwrap().flatten());
    files.map(|file| file.path()).filter(|file| file.extension().is_some_and(|it| it == "pack")).collect()
}

#[test]
fn a_push_downloads_only_what_is_new_and_a_damaged_cache_costs_one_download() -> Result<()> {
    let (world, value) = (world()?, Cell::new(0));
    let repo = world.git.create("app")?;
    let meter = Meter::before(&repo.url)?;
    repo.write("large.txt", noise(1, LARGE))?.write("fleet.yaml", "")?.push()?;
    world.add_repo("app", &meter.url, json!({}))?;
    let push = || {
        let commit = repo.write("cm.yaml", config_map("cm", &value.replace(value.get() + 1).to_string()))?.push()?;
        world.await_ready("app", &commit).map(|_| meter.take_downloaded() > LARGE / 2)
    };
    assert_eq!([push()?, push()?, push()?], [true, false, false]);
    repo.git("reset --hard HEAD~2")?;
    assert!(!push()?, "after a force-push");

    let largest = || packs(&world).into_iter().max_by_key(|pack| fs::metadata(pack).unwrap().len()).unwrap();
    let overwrite = |file: PathBuf, change: fn(&mut Vec<u8>)| {
        let mut bytes = fs::read(&file)?;
        change(&mut bytes);
        fs::remove_file(&file).and(fs::write(&file, bytes))
    };
    let damages: [&dyn Fn() -> std::io::Result<()>; 4] = [
        &|| overwrite(largest(), |bytes| bytes[LARGE / 4..LARGE / 2].fill(0)),
        &|| overwrite(largest(), |bytes| bytes.truncate(100)),
        &|| fs::write(caches(&world)[0].join("shallow"), "damaged"),
        &|| fs::remove_dir_all(&caches(&world)[0]),
    ];
    for (index, damage) in damages.iter().enumerate() {
        damage()?;
        assert_eq!([push()?, push().and(push())?], [true, false], "{index}");
    }
    assert!(!world.kubectl("get events -A")?.contains("FetchFailed"));
    world.ballast("remove app --keep-workloads")?;
    wait_for("the cache to go", || ensure_empty(&caches(&world)))
}

#[test]
fn a_submodule_is_downloaded_once() -> Result<()> {
    let world = world()?;
    let (repo, inner) = (world.git.create("app")?, world.git.create("inner")?);
    let meter = Meter::before(&inner.url)?;
    inner.write("large.txt", noise(1, LARGE))?.write("cm.yaml", config_map("inner", "1"))?.push()?;
    let commit = repo.add_submodule("inner", &meter.url, &inner)?.push()?;
    world.add_repo("app", &repo.url, json!({}))?;
    world.await_ready("app", &commit)?;
    assert!(meter.take_downloaded() > LARGE / 2);
    world.await_ready("app", &repo.write("cm.yaml", config_map("cm", "1"))?.push()?)?;
    assert_eq!(meter.take_downloaded(), 0);

    inner.write("cm.yaml", config_map("inner", "2"))?.push()?;
    repo.add_submodule("inner", &meter.url, &inner)?.push()?;
    world.await_field("configmap/inner", "/data/value", "2")?;
    assert!(meter.take_downloaded() < LARGE / 2);
    Ok(())
}

fn ensure_empty(folders: &[PathBuf]) -> Result<()> {
    ensure!(folders.is_empty(), "{folders:?}");
    Ok(())
}

#[test]
fn git_repos_with_one_remote_share_its_polls_and_its_downloads() -> Result<()> {
    const REPOS: usize = 8;
    let world = world()?;
    let repo = world.git.create("app")?;
    let meter = Meter::before(&repo.url)?;
    for index in 0..REPOS {
        repo.write(&format!("{index}/cm.yaml"), config_map(&format!("cm-{index}"), "1"))?;
    }
    let commit = repo.write("large.txt", noise(1, LARGE))?.push()?;
    repo.git("push origin HEAD:refs/heads/other")?;
    let await_all =
        |commit: &str| (0..REPOS).try_for_each(|it| world.await_ready(&format!("app-{it}"), commit).map(drop));
    for index in 0..REPOS {
        let spec = json!({"paths": [index.to_string()], "branch": (["trunk", "other"][index % 2])});
        world.add_repo(&format!("app-{index}"), &meter.url, spec)?;
    }
    await_all(&commit)?;
    assert!(meter.take_downloaded() < LARGE);

    // A GitRepo with a remote of its own tells how many intervals have passed.
    let clock = Meter::before(&repo.url)?;
    world.add_repo("clock", &clock.url, json!({"paths": ["none"]}))?;
    let ticks =
        |count| wait_for("polls", || (clock.connections() >= count).then_some(()).ok_or(anyhow::anyhow!("few")));
    ticks(4)?;
    let before = [&meter, &clock].map(|it| it.connections());
    ticks(before[1] + 8)?;
    let [shared, alone] = [0, 1].map(|index| [&meter, &clock][index].connections() - before[index]);
    assert!(shared <= 2 * alone, "{shared} connections, against {alone}");

    let commit = repo.write("0/cm.yaml", config_map("cm-0", "2"))?.push()?;
    repo.git("push origin HEAD:refs/heads/other")?;
    await_all(&commit)
}

#[test]
fn nothing_is_shared_across_credentials() -> Result<()> {
    let world = world()?;
    let (server, repo) = (WebServer::start(&world)?, world.git.create("app")?);
    server.admit_only("deploy", "right");
    repo.write("a/cm.yaml", config_map("a", "1"))?.write("b/cm.yaml", config_map("b", "1"))?;
    let commit = repo.write("large.txt", noise(1, LARGE))?.push()?;
    let add = |name: &str, password: &str| {
        world.put_secret(name, &json!({"username": "deploy", "password": password}))?;
        let spec =
            json!({"paths": [name], "revision": commit, "clientSecretName": name, "caBundle": server.ca_bundle()});
        world.add_repo(name, &format!("{}app", server.url), spec)
    };
    add("a", "right")?;
    world.await_ready("a", &commit)?;
    add("b", "wrong")?;
    await_repo_error(&world, "b", "the server refused the credentials")?;
    assert!(!world.exists("configmap/b"));

    // Over HTTP too, only what is new comes.
    let next = repo.write("a/cm.yaml", config_map("a", "2"))?.push()?;
    world.patch("gitrepo a -n fleet-local", &json!({"spec": {"revision": next}}))?;
    world.await_ready("a", &next)?;
    let is_large = |pack: &PathBuf| fs::metadata(pack).unwrap().len() > LARGE as u64 / 2;
    let large = || packs(&world).into_iter().filter(is_large).count();
    assert_eq!((packs(&world).len(), large()), (2, 1));

    // Other credentials have a cache of their own, even once they are accepted.
    server.admit_only("deploy", "wrong");
    world.await_ready("b", &commit)?;
    assert_eq!(large(), 2);
    Ok(())
}

#[test]
fn a_chart_is_downloaded_once_for_each_set_of_credentials_and_again_if_its_file_is_damaged() -> Result<()> {
    let world = world()?;
    let (server, repo) = (WebServer::start(&world)?, world.git.create("app")?);
    world.publish_chart("web", "1.0.0")?;
    server.admit_only("deploy", "right");
    let options = format!("helm: {{repo: '{}files', chart: web, version: 1.0.0}}", server.url);
    let commit = repo.write("a/fleet.yaml", &options)?.write("b/fleet.yaml", &options)?.push()?;
    let add = |name: &str, password: &str| {
        world.put_secret(name, &json!({"username": "deploy", "password": password, "cacerts": server.authority()?}))?;
        world.add_repo(name, &repo.url, json!({"helmSecretName": name, "helmRepoURLRegex": server.url}))
    };
    let downloads = || server.visits().iter().filter(|visit| visit.path.contains("web-1.0.0")).count();
    add("app", "right")?;
    world.await_ready("app", &commit)?;
    world.await_ready("app", &repo.write("a/notes.txt", "1")?.push()?)?;
    assert_eq!(downloads(), 1);

    let folders = fs::read_dir(world.sandbox.folder())?.flatten().map(|entry| entry.path().join("charts"));
    for file in folders.flat_map(fs::read_dir).flatten() {
        fs::write(file?.path(), "damaged")?;
    }
    world.await_ready("app", &repo.write("a/notes.txt", "2")?.push()?)?;
    assert_eq!(downloads(), 2);
    assert!(!world.kubectl("get events -A")?.contains("Failed"));

    add("other", "wrong")?;
    await_repo_error(&world, "other", "401")
}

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
