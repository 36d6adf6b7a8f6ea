//! `ballast diff --base` and `-o markdown`, with no cluster.

use ballast_harness::{GitServer, Repo, Run, Sandbox};

use crate::fixtures::*;

fn checkout() -> Result<(std::sync::Arc<Sandbox>, Repo)> {
    let sandbox = std::sync::Arc::new(Sandbox::new()?);
    let repo = GitServer::start(sandbox.clone(), "127.0.0.1")?.create("app")?;
    Ok((sandbox, repo))
}

fn diff(sandbox: &Sandbox, flags: &str) -> Result<Run> {
    Run::of(sandbox.command(BINARY).args(format!("diff work/app {flags}").split(' ')))
}

fn secret(value: &str) -> String {
    format!("{{apiVersion: v1, kind: Secret, metadata: {{name: login}}, stringData: {{password: {value}}}}}")
}

#[test]
fn a_branch_is_compared_with_where_it_left_its_base_and_deletions_come_first() -> Result<()> {
    let (sandbox, repo) = checkout()?;
    repo.write("a.yaml", config_map("changed", "1"))?.write("z.yaml", config_map("removed", "1"))?;
    repo.write("secret.yaml", secret("first-password"))?.push()?;
    repo.git("branch feature")?;
    repo.write("since.yaml", config_map("since", "1"))?.push()?;
    repo.git("switch feature")?;
    diff(&sandbox, "--base trunk -o markdown")?.expect(0, &["### Ballast: nothing would change"])?;
    diff(&sandbox, "--base trnk")?.expect(2, &["cannot read trnk", "fetch the whole history"])?;

    repo.write("a.yaml", config_map("changed", "``` @all <img>"))?
        .remove("z.yaml")?
        .write("secret.yaml", secret("second-password"))?;
    let in_order = [
        "#### Deletions",
        "ConfigMap default/removed",
        "#### Changes",
        "ConfigMap default/changed",
        "````diff",
        "@all",
        "\n````\n",
    ];
    let comment = diff(&sandbox, "--base trunk -o markdown")?.expect(1, &in_order)?;
    assert!(
        comment.mentions("Secret default/login") && !comment.mentions("-password") && !comment.mentions("since"),
        "{comment:?}"
    );
    assert_eq!(repo.git("status --porcelain")?.lines().count(), 3);

    // A file that cannot be read is an error, and not the deletion of its bundle.
    repo.write("a.yaml", "a: [")?;
    assert!(
        !diff(&sandbox, "--base trunk -o markdown")?
            .expect(2, &["would not deploy in full", "a.yaml"])?
            .mentions("Deletions")
    );
    Ok(())
}

#[test]
fn a_comment_fits_every_host_and_says_what_it_leaves_out() -> Result<()> {
    let (sandbox, repo) = checkout()?;
    repo.write("all.yaml", config_maps(300, "1"))?.write("z.yaml", config_map("removed", "1"))?.push()?;
    repo.write("all.yaml", config_maps(300, &"é".repeat(200)))?.remove("z.yaml")?;
    let comment = diff(&sandbox, "--base HEAD -o markdown")?
        .expect(1, &["300 to change", "default/removed", "more not shown"])?
        .out;
    assert!(comment.len() <= 32_000 && comment.matches("```").count() % 2 == 0, "{} bytes", comment.len());
    Ok(())
}
