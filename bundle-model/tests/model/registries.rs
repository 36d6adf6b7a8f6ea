//! What a source's spec says to fetch from a registry, and where its credentials and its trust go.

use bundle_model::{
    api::{GitRepo, GitRepoSpec, HelmOp, Verify},
    content::Files,
    oci::Repository,
    signature::Verifier,
    source::{Access, Amendment, BundleChange, ChartAccess, Demands, Entries, Remote, Scope, Tree, plan_sync, scan},
};
use serde_json::json;

use crate::{
    source::Entries as Reader,
    support::{files, typed},
};

const POLICY: Demands = Demands { allow_local: false, requires_account: false };

fn helm_op(spec: &str) -> HelmOp {
    typed(&format!("{{metadata: {{name: shop, namespace: ours}}, spec: {spec}}}"))
}

#[test]
fn an_artifact_is_named_by_one_tag_digest_or_range() {
    let digest = format!("sha256:{}", "a".repeat(64));
    for (spec, expected) in [
        ("repo: 'oci://Reg.example:5000/a/b/'", "oci://reg.example:5000/a/b latest".to_owned()),
        ("repo: 'oci://[::1]:5000/ab:v1'", "oci://[::1]:5000/ab v1".into()),
        (&format!("repo: 'oci://r/ab:v1@{digest}'"), format!("oci://r/ab {digest}")),
        (&format!("repo: 'oci://r/ab', revision: '{digest}', semver: 1.x"), format!("oci://r/ab {digest}")),
        ("repo: 'oci://r/ab', semver: 1.x, branch: main", "oci://r/ab tag in the range \"1.x\"".into()),
        ("repo: 'oci://r/ab', revision: 1.0.0+5", "oci://r/ab 1.0.0_5".into()),
        ("repo: 'oci://r/ab:v1', semver: 1.x", "spec.repo ends in a tag".into()),
        ("repo: 'oci://r/ab', revision: '../../x'", "spec.revision \"../../x\" is not a tag".into()),
        ("repo: 'oci://r/ab', revision: 'sha256:abc'", "spec.revision \"sha256:abc\" is not a tag".into()),
        ("repo: 'oci://me:secret@r/ab'", "spec.repo must be oci://HOST/NAME".into()),
        ("repo: 'oci://r/a/../b'", "spec.repo must be oci://HOST/NAME".into()),
        ("repo: 'oci://r'", "spec.repo must be oci://HOST/NAME".into()),
    ] {
        let remote = Remote::of(&typed(&format!("{{{spec}}}")), false);
        let found = remote.map_or_else(|error| error.to_string(), |it| format!("{} {}", it.url, it.reference));
        assert!(found.starts_with(&expected), "{spec}: {found}");
    }
    let (official, _) = Repository::parse("oci://docker.io/nginx").unwrap();
    assert_eq!(official.api_url(false), "https://registry-1.docker.io/v2/library/nginx/");
}

#[test]
fn of_an_image_pull_secret_only_the_registrys_own_entry_is_used() {
    let config = r#"{"auths": {"other.example": {"auth": "eDp5"}, "https://index.docker.io/v1/": {"auth": "YTpiOmM="},
        "reg.example": {"username": "me", "password": "pw"}}}"#;
    let login = |repo: &str| {
        let spec = GitRepoSpec { repo: repo.into(), ..GitRepoSpec::default() };
        let access = Access::for_git(&spec, Some(&Entries::from([(".dockerconfigjson".into(), config.into())])), None);
        access.ok()?.login.map(|login| format!("{} {}", login.username, login.password))
    };
    let found = ["oci://reg.example/app", "oci://docker.io/team/app", "oci://reg.example.org/app"].map(login);
    assert_eq!(found, [Some("me pw".into()), Some("a b:c".into()), None]);
}

#[test]
fn a_helm_ops_credentials_go_only_to_the_servers_that_it_names() {
    let spec = "{helm: {repo: 'https://charts.example/stable', chart: web}, targets: [{helm: {repo: 'https://mirror.example'}}]}";
    let access = ChartAccess::for_helm_op(&helm_op(spec).spec, Some(&typed("{password: token, basicHTTP: 'true'}")));
    for (url, is_sent) in [
        ("https://charts.example/other", true),
        ("https://mirror.example", true),
        ("https://charts.example.org/stable", false),
        ("https://charts.example:8443/stable", false),
        ("http://charts.example/stable", false),
    ] {
        let (access, _) = access.for_url("", url);
        assert_eq!([access.has_credentials(), access.plain_http], [is_sent; 2], "{url}");
    }

    let spec = "{helm: {repo: 'oci://one.example/web'}, targets: [{helm: {repo: 'oci://two.example/web'}}]}";
    let config = r#"{"auths": {"one.example": {"auth": "YTpi"}, "three.example": {"auth": "eDp5"}}}"#;
    let access =
        ChartAccess::for_helm_op(&helm_op(spec).spec, Some(&[(".dockerconfigjson".into(), config.into())].into()));
    let user = |host| Some(access.for_url("", &format!("oci://{host}.example/web")).0.login?.username);
    assert_eq!(["one", "two", "three"].map(user), [Some("a".into()), None, None]);
}

#[test]
fn a_helm_ops_commit_changes_with_its_bundle_and_with_nothing_else() {
    let commit = |helm: &str, rest: &str, chart: &str| {
        let options = POLICY.accept(&helm_op(&format!("{{helm: {{{helm}}}, {rest}}}"))).unwrap().0.chart.unwrap();
        options.commit_with(&files(&[("Chart.yaml", chart)])).commit
    };
    let (ranged, archive) =
        ("repo: 'https://c.example', chart: web, version: 1.x", "chart: 'https://c.example/web.tgz'");
    let first = commit(ranged, "", "version: 1.0.0");
    assert_eq!(first, commit(&ranged.replace("1.x", "1.0.0"), "paused: true, pollingInterval: 1h", "version: 1.0.0"));
    assert_ne!(first, commit(ranged, "", "version: 1.0.1"));
    assert_ne!(first, commit(&format!("{ranged}, values: {{a: 1}}"), "", "version: 1.0.0"));
    assert_ne!(commit(archive, "", "version: 1.0.0"), commit(archive, "", "{version: 1.0.0, name: repacked}"));
}

#[test]
fn a_helm_op_keeps_its_restrictions_and_cannot_pose_as_a_git_repo() {
    let source = helm_op(
        "{helm: {repo: 'https://c.example', chart: web}, labels: {fleet.cattle.io/repo-name: app}, paused: true,
          targets: [{clusterName: a}], targetRestrictions: [{clusterName: b}]}",
    );
    let files: Files =
        POLICY.accept(&source).unwrap().0.chart.unwrap().commit_with(&files(&[("Chart.yaml", "version: 1.0.0")])).files;
    let entries = [("fleet.yaml", str::from_utf8(files.get("fleet.yaml").unwrap()).unwrap())];
    let scanned: Vec<_> =
        scan(&Tree::of(&files), "c1", &Scope::default(), &Reader(&entries)).map(|it| it.unwrap().0).collect();
    let changes = plan_sync(&source, "c1", &scanned, &[], &[]).changes;
    let [BundleChange::Create(bundle)] = &changes[..] else { panic!("{changes:?}") };
    assert_eq!((bundle.spec.options.helm.version.as_str(), bundle.spec.paused), ("1.0.0", true));
    assert_eq!(
        (&bundle.spec.targets, &bundle.spec.target_restrictions),
        (&source.spec.targets, &source.spec.target_restrictions)
    );

    for name in ["app", "shop"] {
        let repo: GitRepo = typed(&format!("{{metadata: {{name: {name}, namespace: ours}}, spec: {{}}}}"));
        assert_eq!(plan_sync(&repo, "c1", &[], &[], &[bundle]).changes, []);
    }
}

#[test]
fn a_chart_is_exempt_from_signing_only_at_or_below_a_listed_url() {
    let verify: Verify = typed("{unsignedCharts: ['https://charts.example/open/', '']}");
    // Any key will do: one that is damaged fails for just the charts that need a key.
    let verifier = Verifier::new(&verify, false, Entries::from([("key".into(), "damaged".into())]));
    for (url, is_exempt) in [
        ("https://charts.example/open", true),
        ("https://charts.example/open/more", true),
        ("https://charts.example/opener", false),
        ("https://charts.example/open/../closed", false),
        ("https://charts.example/open/%2e%2e/closed", false),
        ("oci://charts.example/open", false),
    ] {
        assert_eq!(verifier.keys_for_chart(url).is_ok(), is_exempt, "{url}");
    }
}

#[test]
fn adding_an_artifact_again_with_a_tag_replaces_its_range() {
    let existing: GitRepo = typed("{metadata: {}, spec: {repo: 'oci://r/ab', semver: 2.x, clientSecretName: s}}");
    let patch = Amendment { existing: &existing, wanted: &typed("{repo: 'oci://r/ab:latest'}") }.patch();
    assert_eq!(patch, json!({"repo": "oci://r/ab:latest", "branch": null, "semver": null, "revision": null}));
}
