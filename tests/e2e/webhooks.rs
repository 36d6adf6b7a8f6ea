//! Webhooks.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use crate::fixtures::*;

/// Returns the status code.
fn call(address: &str, method: &str, headers: &str, body: &str) -> Result<u16> {
    let mut stream = TcpStream::connect(address)?;
    let request = format!(
        "{method} / HTTP/1.1\r\nHost: x\r\nConnection: close\r\nContent-Length: {}\r\n{headers}\r\n\r\n{body}",
        body.len()
    );
    // A server that has seen enough stops reading.
    let _ = stream.write_all(request.as_bytes());
    let mut status_line = [0; 12];
    stream.read_exact(&mut status_line)?;
    Ok(str::from_utf8(&status_line[9..])?.parse()?)
}

pub fn signature(world: &World, key: &str, body: &str) -> String {
    let file = world.sandbox.write("body", body).unwrap();
    let output =
        world.sandbox.command("openssl").args(["dgst", "-sha256", "-r", "-hmac", key]).arg(file).output().unwrap();
    String::from_utf8(output.stdout).unwrap()[..64].into()
}

#[test]
fn each_provider_prompts_a_fetch_if_it_has_the_secret_and_no_payload_is_believed() -> Result<()> {
    let mut world = world()?;
    world.start_agent(|agent| _ = agent.arg("--webhook-listen=127.0.0.1:0"))?;
    let standby = world.spawn_agent("standby", |agent| _ = agent.arg("--webhook-listen=127.0.0.1:0"))?;
    let address_of = |agent: &ballast_harness::Agent| {
        agent.await_log("serving webhooks").map(|line| line.rsplit('=').next().unwrap().to_owned())
    };
    let addresses = [address_of(world.agent.as_ref().unwrap())?, address_of(&standby)?];
    let mut silent = TcpStream::connect(&addresses[0])?;
    silent.write_all(b"POST / HTTP/1.1\r\n")?;
    silent.set_read_timeout(Some(std::time::Duration::from_mins(1)))?;
    let keys = ["gogs", "github", "gitlab", "bitbucket", "bitbucket-server", "azure-username", "azure-password"];
    world.put_secret("hooks", &keys.into_iter().map(|key| (key, "right")).collect())?;
    let repo = world.git.create("app")?;
    let mut commit = repo.write("cm.yaml", config_map("cm", "0"))?.push()?;
    world.add_repo("app", &repo.url, json!({"disablePolling": true, "webhookSecret": "hooks"}))?;
    world.await_ready("app", &commit)?;

    let (url, branch, claimed) = ("https://127.0.0.1/App.git", "refs/heads/trunk", "ab".repeat(20));
    let github = json!({"ref": branch, "after": claimed, "repository": {"html_url": url}});
    let providers = [
        ("X-Gogs-Event: push\r\nX-GitHub-Event: push\r\nX-Gogs-Signature: MAC", github.clone()),
        ("X-GitHub-Event: push\r\nX-Hub-Signature-256: sha256=MAC", github.clone()),
        (
            "X-Gitlab-Event: Push Hook\r\nX-Gitlab-Token: KEY",
            json!({"ref": branch, "checkout_sha": claimed, "project": {"git_ssh_url": "git@127.0.0.1:app.git"}}),
        ),
        (
            "X-Event-Key: repo:push\r\nX-Hook-UUID: KEY",
            json!({"repository": {"links": {"html": {"href": url}}}, "push": {"changes": [{"new": {"type": "branch", "name": "trunk", "target": {"hash": claimed}}}]}}),
        ),
        (
            "X-Event-Key: repo:refs_changed\r\nX-Hub-Signature: sha256=MAC",
            json!({"repository": {"links": {"clone": [{"href": url}]}}, "changes": [{"refId": branch, "toHash": claimed}]}),
        ),
        (
            "X-Vss-Activityid: 1\r\nAuthorization: Basic LOGIN",
            json!({"resource": {"repository": {"remoteUrl": url}, "refUpdates": [{"name": branch, "newObjectId": claimed}]}}),
        ),
    ];
    for (index, (headers, payload)) in providers.iter().enumerate() {
        let (address, body) = (&addresses[index % 2], payload.to_string());
        let proven = |key: &str| {
            let login = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, format!("right:{key}"));
            headers.replace("MAC", &signature(&world, key, &body)).replace("KEY", key).replace("LOGIN", &login)
        };
        commit = repo.write("cm.yaml", config_map("cm", &index.to_string()))?.push()?;
        let before = world.await_repo("app", |_| true)?.last_webhook_time;
        assert_eq!(call(address, "POST", &proven("wrong"), &body)?, 401, "{headers}");
        assert_eq!(world.await_repo("app", |_| true)?.last_webhook_time, before);
        assert_eq!(call(address, "POST", &proven("right"), &body)?, 200, "{headers}");
        assert_eq!(world.await_ready("app", &commit)?.webhook_commit, claimed);
    }

    let (address, body) = (&addresses[0], github.to_string());
    assert_eq!(call(address, "POST", "X-GitHub-Event: push", &body)?, 401);
    assert_eq!(call(address, "GET", "X-GitHub-Event: push", "")?, 405);
    assert_eq!(call(address, "POST", "X-Other: push", &body)?, 400);
    assert_eq!(call(address, "POST", "X-GitHub-Event: ping", "{}")?, 200);
    assert_eq!(call(address, "POST", "X-GitHub-Event: push", &" ".repeat((5 << 20) + 1))?, 413);
    assert_eq!(silent.read(&mut [0])?, 0, "a caller that never finishes is cut off");

    world.kubectl("delete secret -n fleet-local hooks")?;
    let signed = format!("X-GitHub-Event: push\r\nX-Hub-Signature-256: sha256={}", signature(&world, "right", &body));
    wait_for("a missing Secret to admit nobody", || {
        anyhow::ensure!(call(address, "POST", &signed, &body)? == 401);
        Ok(())
    })
}
