//! Runs kustomize for a [`Build`].

use bundle_model::{
    content::Files,
    render::{Build, RawRender, Run},
};

use super::{RendererError, tool::Tool};
use crate::runtime::{off_thread, process::Bounds};

pub async fn build(mut build: Build, bounds: Bounds) -> Result<RawRender, RendererError> {
    loop {
        let (next, taken);
        (next, build) = off_thread(move || (build.next_run(), build)).await;
        let output = run(next?, bounds).await.map_err(|mut error| {
            if let RendererError::Program { cause, .. } = &mut error {
                *cause = build.explain(std::mem::take(cause));
            }
            error
        })?;
        (taken, build) = off_thread(move || (build.take(output), build)).await;
        if let Some(objects) = taken? {
            return Ok(objects);
        }
    }
}

async fn run(Run { files, folder, has_charts }: Run, bounds: Bounds) -> Result<String, RendererError> {
    let tool = Tool::prepare("kustomize", files, bounds).await?;
    let mut command = tool.command();
    command.arg("build").arg(tool.bundle().join(folder));
    if has_charts {
        let helm = Tool::prepare("helm", Files::default(), bounds).await?.command();
        command.args(["--enable-helm", "--helm-command"]).arg(helm.as_std().get_program());
        // Helm inherits the caps on memory and time. In this group, it is also killed together with kustomize.
        command.process_group(0);
    }
    tool.run(command, b"").await
}
