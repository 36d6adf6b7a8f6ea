use std::collections::BTreeMap;

use bundle_model::{
    analysis::HostPattern,
    api::GitRepoSpec,
    chart::{ChartSource, RemoteChart},
    source::{Access, Call, ChartAccess, Entries, GitHubApp, Reference, Remote},
};
use serde_json::json;

use crate::support::typed;

fn remote(url: &str) -> Remote {
    Remote::new(url, Reference::DefaultBranch, false).unwrap()
}

#[test]
fn helm_credentials_go_only_where_the_regex_covers_the_whole_host() {
    let secret: Entries = typed("{username: me, password: secret}");
    let sends = |regex: &str, url| {
        let spec = GitRepoSpec { helm_repo_url_regex: regex.into(), ..GitRepoSpec::default() };
        ChartAccess::new(&spec, &Access::default(), Some(&secret), None).unwrap().for_url("", url).0.has_credentials()
    };
    let host = r"https://charts\.example\.com";
    assert!(
        sends(host, "https://charts.example.com")
            && sends(host, "https://charts.example.com:8443/a")
            && sends(r"https://\[fd00::1\]", "https://[fd00::1]:8443/a")
            && sends(".*", "oci://a.example/b")
    );
    for (regex, url) in [
        ("", "https://charts.example.com"),
        (host, "https://charts.example.com.other.example/a"),
        (host, "https://charts.example.com@other.example/a"),
        (host, "https://charts.example.com:1@other.example/a"),
        (r"https://[^/]+\.example\.com/", "https://other.example?.example.com/"),
        (host, "https://other.example/https://charts.example.com"),
        (r"https://a\.example/ours/", "https://a.example/ours/../theirs"),
        (r"https://\[fd00::1", "https://[fd00::1:2]/a"),
        (r"git@a\.example", "git@a.example.other.example:chart"),
    ] {
        assert!(!sends(regex, url), "{regex} {url}");
    }
}

#[test]
fn a_git_url_is_split_into_a_login_and_what_may_be_shown() {
    for (written, url, host, password) in [
        ("https://me:p%40s:s@Git.Example.com:443/a b", "https://git.example.com/a b", "git.example.com", "p@s:s"),
        ("http://[::1]:8080", "http://[::1]:8080", "[::1]:8080", ""),
        ("ssh://a.example:2222/~me/r", "ssh://git@a.example:2222/~me/r", "a.example:2222", ""),
        ("me@corp@a.example:/srv/r", "me@corp@a.example:/srv/r", "a.example", ""),
        ("me@[FD00:0::1]:team/r", "me@[fd00::1]:team/r", "[fd00::1]", ""),
        ("[me@fd00::1]:team/r", "me@[fd00::1]:team/r", "[fd00::1]", ""),
        ("[me@a.example:2222]:r", "[me@a.example:2222]:r", "a.example:2222", ""),
    ] {
        let remote = remote(written);
        let found = remote.login.map(|login| login.password).unwrap_or_default();
        assert_eq!((remote.url.as_str(), remote.host.as_deref(), found.as_str()), (url, Some(host), password));
    }
    for url in [
        "https://tok#en@a.example/r",
        "https://tok?en@a.example/r",
        r"https://a.example\@b.example/r",
        "https://a.example:99999/r",
        "https:///r",
        "ssh://-oProxyCommand=x/r",
        "ftp://a.example/r",
        "./a:b",
    ] {
        assert!(Remote::new(url, Reference::DefaultBranch, false).is_err(), "{url}");
    }
}

#[test]
fn libgit2_gets_an_ipv6_address_in_a_spelling_that_it_reads() {
    for (written, given) in [
        ("git@[::1]:team/r", "ssh://git@[::1]/~/team/r"),
        ("git@[::1]:/srv/r", "ssh://git@[::1]/srv/r"),
        ("git@[::1]:~me/r", "ssh://git@[::1]/~me/r"),
        ("git://[::1]:9418/r", "git://ipv6:unused@[::1]:9418/r"),
        ("git@a.example:team/r", "git@a.example:team/r"),
    ] {
        assert_eq!(remote(written).transport_url(), given);
    }
}

#[test]
fn analysis_may_be_allowed_an_ipv6_address_in_any_spelling() {
    let allows = |pattern: &str| pattern.parse::<HostPattern>().unwrap().allows("[fd00::1]", 9090);
    assert!(["fd00::1", "[FD00:0::1]", "[fd00::01]:9090"].into_iter().all(allows) && !allows("[fd00::1]:1"));
}

#[test]
fn a_submodule_has_the_credentials_only_on_the_same_server_and_is_never_local() {
    let access = Access::for_git(&GitRepoSpec::default(), Some(&typed("{password: token}")), None).unwrap();
    let parent = remote("https://git.example.com/team/app.git");
    let submodule = |url: &str| parent.submodule(url, "abcd");
    assert_eq!(submodule("../lib.git").unwrap().url, "https://git.example.com/team/lib.git");
    for (url, is_trusted) in
        [("../../other/lib", true), ("http://git.example.com/lib", false), ("https://git.example.com:1/lib", false)]
    {
        assert_eq!(access.for_submodule(&parent, &submodule(url).unwrap()).has_credentials(), is_trusted, "{url}");
    }
    for url in ["/var/run", "file:///var/run", "ext::sh -c x", "-oProxyCommand=x:y", "../../../up"] {
        assert!(submodule(url).is_err(), "{url}");
    }
    assert_eq!(remote("git.example.com:team/app").submodule("../b", "abcd").unwrap().url, "git@git.example.com:team/b");
}

#[test]
fn a_github_app_asks_the_api_of_its_own_host() {
    let secret: Entries = typed("{github_app_id: '1', github_app_installation_id: '2', github_app_private_key: k}");
    let url = |repo| GitHubApp::of(&secret, &remote(repo)).unwrap().unwrap().token_url;
    assert_eq!(url("https://github.com/a/b"), "https://api.github.com/app/installations/2/access_tokens");
    assert_eq!(url("https://git.example.com/a/b"), "https://git.example.com/api/v3/app/installations/2/access_tokens");
}

#[test]
fn a_chart_is_named_in_any_of_fleets_spellings() {
    let source = |helm: &str| match ChartSource::of(&typed(helm)).unwrap() {
        ChartSource::Remote(RemoteChart::Git { remote, folder }) => {
            format!("git {} {} {folder}", remote.url, remote.reference)
        }
        ChartSource::Remote(chart) => chart.candidates().iter().map(ToString::to_string).collect::<Vec<_>>().join(", "),
        local => format!("{local:?}"),
    };
    for (helm, expected) in [
        ("chart: ./chart", r#"Folder("./chart")"#),
        ("chart: web-1.0.0.tgz", r#"Packed("web-1.0.0.tgz")"#),
        ("{repo: 'https://a.example/', chart: web, version: ^1}", "https://a.example web ^1"),
        ("{repo: 'oci://a.example/charts', chart: web}", "oci://a.example/charts, oci://a.example/charts/web"),
        ("{repo: 'oci://a.example/charts/web/', chart: web}", "oci://a.example/charts/web"),
        ("{repo: 'oci://a.example/charts/web', chart: 'oci://b.example/web'}", "oci://a.example/charts/web"),
        ("chart: 'git@[::1]:repo//web'", "git git@[::1]:repo default branch web"),
        ("chart: 'https://me:secret@a.example/web.tgz?token=secret'", "https://a.example/web.tgz"),
        (
            "chart: 'git@a.example:team/repo//charts/web?ref=v1'",
            r#"git git@a.example:team/repo tag or commit "v1" charts/web"#,
        ),
        ("chart: github.com/team/repo/charts/web", "git https://github.com/team/repo default branch charts/web"),
    ] {
        assert_eq!(source(helm), expected);
    }
    assert!(ChartSource::of(&typed("chart: 'git::file:///srv/repo'")).is_err());
}

#[test]
fn a_push_concerns_the_gitrepos_that_follow_its_branch_under_any_url() {
    let headers = BTreeMap::from([("x-github-event".to_owned(), "push".to_owned())]);
    let prompts = |pushed_to: &str, spec: &str| {
        let body = json!({"ref": "refs/heads/main", "repository": {"html_url": pushed_to}}).to_string();
        let form = format!("payload={}", body.replace('"', "%22").replace('%', "%25").replace("%2522", "%22"));
        let (call, spec) = (Call::read(&headers, form.as_bytes()).unwrap(), typed(spec));
        call.is_about(&spec) && call.may_move(&spec)
    };
    let (plain, azure) = ("https://git.example.com/team/app", "https://dev.azure.com/org/My%20Project/_git/app");
    assert!(prompts(plain, "repo: 'ssh://git@Git.Example.com:2222/Team/app.git/'"));
    assert!(prompts(plain, "{repo: 'git@git.example.com:team/app.git', branch: main}"));
    assert!(prompts(azure, "repo: 'git@ssh.dev.azure.com:v3/org/My%20Project/app'"));
    assert!(prompts(azure, "repo: 'https://org.visualstudio.com/My%20Project/_git/app'"));
    assert!(!prompts(plain, &format!("repo: {plain}-two")));
    assert!(!prompts(plain, &format!("{{repo: '{plain}', branch: next}}")));
    assert!(!prompts(plain, &format!("{{repo: '{plain}', revision: v1}}")));
}

#[test]
fn a_secret_without_a_key_for_the_provider_admits_nobody() {
    let headers = BTreeMap::from(
        [("x-gitlab-event", "push"), ("x-gitlab-token", "")].map(|(name, value)| (name.into(), value.into())),
    );
    let call = Call::read(&headers, b"{}").unwrap();
    assert!(!call.is_proven_by(&typed("github: x")) && !call.is_proven_by(&typed("gitlab: ''")));
}

#[test]
fn a_login_in_a_url_is_masked_however_a_program_escapes_it() {
    for (written, quoted) in
        [("s3cret!pw", "s3cret%21pw"), ("s3c@ret", "s3c%40ret"), ("s3c%2fret", "s3c%2Fret"), ("s3c", "s3c")]
    {
        let message = format!("failed to fetch https://me:{quoted}@host/x/index.yaml?key=t0ken : 404");
        let shown = bundle_model::source::redact_url(&message, &format!("https://me:{written}@host/x?key=t0ken"));
        assert_eq!(shown, "failed to fetch https://host/x/index.yaml?key=*** : 404");
    }
}
