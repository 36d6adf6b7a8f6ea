//! `render`, `validate` and `diff`, with the caller's key and without.

use ballast_harness::Run;

use super::{AgeKey, ONLY_DATA, PASSWORD, assert_hidden, secret};
use crate::fixtures::*;

#[test]
fn the_callers_key_is_found_wherever_sops_finds_it() -> Result<()> {
    let (world, key) = (world_without_agent()?, AgeKey::new());
    world.sandbox.write("app/db.yaml", key.encrypt(&world, "db.yaml", config_map("db", PASSWORD), ONLY_DATA)?)?;
    let without = world.cli("render app")?.expect(0, &["value: notdecrypted", "db.yaml: its values are stand-ins"])?;
    assert_hidden(&format!("{without:?}"));

    let as_notepad_saves = format!("\u{feff}{}{}", AgeKey::new().file, key.file).replace('\n', "\r\n");
    let file = world.sandbox.write("config/sops/age/keys.txt", as_notepad_saves)?.display().to_string();
    let config = world.sandbox.folder().join("config").display().to_string();
    for (variable, value) in [
        ("SOPS_AGE_KEY", &key.file),
        ("SOPS_AGE_KEY_FILE", &file),
        ("SOPS_AGE_KEY_CMD", &format!("/bin/cat {file}")),
        ("XDG_CONFIG_HOME", &config),
    ] {
        Run::of(world.cli_command("render app").env(variable, value))?.expect(0, &[PASSWORD])?;
    }
    world.sandbox.write(".config/sops/age/keys.txt", &key.file)?;
    world.cli("render app")?.expect(0, &[PASSWORD]).map(drop)
}

#[test]
fn validate_checks_all_that_it_can_without_a_key_and_the_mac_with_one() -> Result<()> {
    let (world, key) = (world_without_agent()?, AgeKey::new());
    let write = |name: &str, content: &str, flags| {
        world.sandbox.write(&format!("app/{name}"), key.encrypt(&world, name, content, flags)?)
    };
    write("service.yaml", &SERVICE.replace("port: 80", "port: 80, protocol: UDP"), "--encrypted-regex ^spec$")?;
    write("whole.yaml", &secret("whole", PASSWORD), "")?;
    world
        .cli("validate app --strict")?
        .expect(0, &["Not decrypted, since no key at hand fits: service.yaml, whole.yaml."])?;
    for variable in ["SOPS_AGE_KEY_FILE", "SOPS_AGE_KEY_CMD"] {
        Run::of(world.cli_command("validate app").env(variable, "false"))?
            .expect(0, &[&format!("warning: {variable}")])?;
    }
    assert!(!key.cli(&world, "validate app --strict")?.expect(0, &[])?.mentions("Not decrypted"));

    let file = write("db.yaml", &secret("db", "1234").replace("kind:", "imutable: true\nkind:"), ONLY_DATA)?;
    world.cli("validate app")?.expect(1, &["db.yaml:1", "a string"])?;
    write("db.yaml", &secret("db", PASSWORD).replace("kind:", "imutable: true\nkind:"), ONLY_DATA)?;
    world.cli("validate app")?.expect(1, &["db.yaml:2", "the nearest is immutable"])?;
    std::fs::write(&file, std::fs::read_to_string(&file)?.replace("imutable", "type: Opaque\nimmutable"))?;
    world.cli("validate app")?.expect(0, &[])?;
    key.cli(&world, "validate app")?.expect(1, &["db.yaml: error: its MAC does not match"]).map(drop)
}

#[test]
fn diff_compares_with_the_key_and_without_it_says_what_it_could_not() -> Result<()> {
    let (world, key) = (world()?, AgeKey::new());
    key.install(&world, "ballast-system", "sops-age")?;
    let encrypted = |password, flags| key.encrypt(&world, "db.yaml", secret("db", password), flags);
    let (repo, commit) = publish(&world, "app", &[("db.yaml", &encrypted("old", ONLY_DATA)?)])?;
    world.await_ready("app", &commit)?;

    repo.write("db.yaml", encrypted("old", ONLY_DATA)?)?;
    key.cli(&world, "diff work/app")?.expect(0, &["would change nothing"])?;
    repo.write("db.yaml", encrypted(PASSWORD, ONLY_DATA)?)?.write("cm.yaml", config_map("cm", "1"))?;
    assert_hidden(&format!(
        "{:?}",
        key.cli(&world, "diff work/app")?.expect(1, &["change Secret default/db", "password"])?
    ));
    world.cli("diff work/app")?.expect(1, &[&key.public, "create ConfigMap default/cm", "cannot be compared"])?;

    // Without the key not even its name is known, and it must not seem to be pruned.
    repo.write("db.yaml", encrypted("old", "")?)?;
    assert!(!world.cli("diff work/app")?.expect(2, &["db.yaml: it is encrypted with SOPS"])?.mentions("prune"));
    // A stand-in number would pass for a real one.
    repo.write("db.yaml", key.encrypt(&world, "db.yaml", SERVICE, "--encrypted-regex ^port$")?)?;
    world.cli("diff work/app")?.expect(2, &["db.yaml: it is encrypted with SOPS"])?;
    Ok(())
}
