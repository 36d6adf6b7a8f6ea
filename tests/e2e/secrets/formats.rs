//! Whatever `sops` writes is read as `sops` reads it.

use proptest::{
    prelude::*,
    strategy::ValueTree,
    test_runner::{Config, RngSeed, TestRunner},
};

use super::{AgeKey, ONLY_DATA, PASSWORD, await_entry, secret};
use crate::fixtures::*;

const KUSTOMIZATION: &str = "
resources: [base.yaml]
patches: [{path: patch.yaml}]
generatorOptions: {disableNameSuffixHash: true}
secretGenerator: [{name: generated, envs: [db.env], files: [key.bin, config.json, app.ini]}]
";

#[test]
fn each_format_is_decrypted_wherever_a_renderer_reads_it() -> Result<()> {
    let (world, key) = (world()?, AgeKey::new());
    key.install(&world, "ballast-system", "sops-age")?;
    let (repo, binary) = (world.git.create("app")?, [0, 0xff, 0xfe, b'\n', b'{', 0x80]);
    let commented = format!("# A comment.\n{}", documents(&[&secret("first", PASSWORD), &secret("second", "'007'")]));
    let as_json =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "json"}, "stringData": {"password": "é\n"}});
    let values = format!("password: {PASSWORD}\nport: 5432\nuser: overridden\nhosts:\n  # A comment.\n  - a\n  - b\n");
    for (name, content, flags) in [
        ("raw/two.yaml", commented.as_bytes(), ONLY_DATA),
        ("raw/whole.yaml", secret("whole", PASSWORD).as_bytes(), ""),
        ("raw/one.json", as_json.to_string().as_bytes(), ONLY_DATA),
        ("kustomize/patch.yaml", secret("patched", PASSWORD).as_bytes(), ONLY_DATA),
        ("kustomize/db.env", b"# A comment.\nURL=postgres://a:b@db/c?d=e\n", ""),
        ("kustomize/key.bin", &binary, ""),
        ("kustomize/config.json", br#"{"b": [1, true], "a": "x"}"#, ""),
        ("kustomize/app.ini", b"[db]\n; Kept.\na = b", "--input-type binary --output-type binary"),
        ("chart/secrets.yaml", values.as_bytes(), ""),
        ("chart/values.yaml", b"own: default", ""),
        ("chart/templates/static.yaml", secret("static", "'{{ fail }}'").as_bytes(), ONLY_DATA),
    ] {
        repo.write(name, key.encrypt(&world, name, content, flags)?)?;
    }
    // As a Windows checkout has it, and joined by hand with a file of another key.
    let crlf = key.encrypt(&world, "crlf.yaml", secret("crlf", PASSWORD), ONLY_DATA)?.replace('\n', "\r\n");
    let other = key.encrypt(&world, "other.yaml", secret("joined", PASSWORD), "--mac-only-encrypted")?;
    repo.write("raw/joined.yaml", format!("\u{feff}{}", documents(&[&crlf, &other, &config_map("plain", "1")])))?;
    repo.write("raw/fleet.yaml", "")?.write("kustomize/fleet.yaml", "")?;
    repo.write("kustomize/kustomization.yaml", KUSTOMIZATION)?
        .write("kustomize/base.yaml", secret("patched", "old"))?;
    repo.write("chart/fleet.yaml", "helm: {valuesFiles: [secrets.yaml, later.yaml]}")?;
    repo.write("chart/later.yaml", "user: later")?.write("chart/Chart.yaml", CHART)?;
    let commit = repo.write("chart/templates/s.yaml", secret("values", "{{ toJson .Values | quote }}"))?.push()?;
    world.add_repo("app", &repo.url, json!({}))?;
    world.await_ready("app", &commit)?;

    for name in ["first", "whole", "crlf", "joined", "patched"] {
        await_entry(&world, name, "password", PASSWORD)?;
    }
    let values = json!({"hosts": ["a", "b"], "own": "default", "password": PASSWORD, "port": 5432, "user": "later"});
    for (name, entry, value) in [
        ("second", "password", "007".as_bytes()),
        ("json", "password", "é\n".as_bytes()),
        ("static", "password", b"{{ fail }}"),
        ("generated", "URL", b"postgres://a:b@db/c?d=e"),
        ("generated", "app.ini", b"[db]\n; Kept.\na = b"),
        ("generated", "key.bin", &binary),
        ("generated", "config.json", b"{\"b\": [1, true], \"a\": \"x\"}\n"),
        ("values", "password", values.to_string().as_bytes()),
    ] {
        await_entry(&world, name, entry, value)?;
    }
    Ok(())
}

/// Flow YAML, with the scalars on which parsers disagree.
fn content() -> impl Strategy<Value = String> {
    let bare = [
        "yes",
        "No",
        "on",
        "~",
        "null",
        "true",
        "0x1f",
        "0644",
        "1e3",
        "1.0",
        "-2.50",
        "1_000",
        "1e21",
        "2024-01-02",
        "12:30",
    ];
    let scalar = prop_oneof![
        prop::sample::select(bare.to_vec()).prop_map(String::from),
        prop::sample::select(bare.to_vec()).prop_map(|word| format!("'{word}'")),
        any::<i32>().prop_map(|number| number.to_string()),
        "[ -~é語\n\t]{0,12}".prop_map(|text| json!(text).to_string()),
    ];
    let key = "(secret|plain|[a-c][ :._]?[a-c])(_unencrypted)?".prop_map(|key| json!(key).to_string());
    let mapping = move |inner| {
        let entries = prop::collection::btree_map(key.clone(), inner, 0..5);
        entries.prop_map(|all| all.iter().rev().map(|(key, value)| format!("{key}: {value}")).collect::<Vec<_>>())
    };
    let nested = mapping.clone();
    let tree = scalar.prop_recursive(3, 30, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(|items| format!("[{}]", items.join(", "))),
            nested(inner).prop_map(|entries| format!("{{{}}}", entries.join(", "))),
        ]
    });
    mapping(tree.boxed()).prop_map(|entries| format!("{{{}}}", entries.join(", ")))
}

#[test]
fn random_documents_render_as_they_do_after_sops_has_decrypted_them() -> Result<()> {
    const FLAGS: [&str; 4] =
        ["", "--encrypted-regex ^secret", "--mac-only-encrypted", "--unencrypted-regex ^(plain|kind|metadata)"];
    let (world, key) = (world_without_agent()?, AgeKey::new());
    let mut runner = TestRunner::new(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() });
    for index in 0..40 {
        let widgets = (0..=index % 3).map(|nth| {
            let spec = content().new_tree(&mut runner).unwrap().current();
            format!("apiVersion: example.com/v1\nkind: Widget\nmetadata: {{name: w{index}-{nth}}}\nspec: {spec}\n")
        });
        let (name, text) = (format!("{index}.yaml"), widgets.collect::<Vec<_>>().join("---\n"));
        let file = world.sandbox.write(&format!("ours/{name}"), key.encrypt(&world, &name, text, FLAGS[index % 4])?)?;
        let mut sops = world.command("sops")?;
        let decrypted = ballast_harness::Run::of(sops.arg("decrypt").arg(file).env("SOPS_AGE_KEY", &key.file))?;
        world.sandbox.write(&format!("theirs/{name}"), decrypted.expect(0, &[])?.out)?;
    }
    let objects = |folder| -> Result<Vec<Value>> {
        let printed = key.cli(&world, &format!("render {folder} --repo-name app"))?.expect(0, &[])?.out;
        Ok(bundle_model::yaml::documents(printed.as_bytes())?.into_iter().map(|it| it.value).collect())
    };
    let (ours, theirs) = (objects("ours")?, objects("theirs")?);
    assert_eq!((ours.len(), theirs.len()), (79, 79));
    for (ours, theirs) in ours.iter().zip(&theirs) {
        assert_eq!(ours, theirs);
    }
    Ok(())
}
