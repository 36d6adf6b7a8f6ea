//! Other ways to deploy the same objects. Their requests are audited, as the agent's are.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use axum::http::Request;
use ballast_harness::Cluster;
use bundle_model::object::Lookup;
use futures::{StreamExt, TryStreamExt, stream};

use crate::{bench::Bench, workload};

const CONNECTIONS: usize = 16;
const HELMS: usize = 4;

/// One server-side apply for each object, and nothing else.
pub fn floor(bench: &mut Bench, bundles: usize) -> Result<Duration> {
    let (namespace, cluster) = (bench.fresh_namespace()?, audited(bench)?);
    let requests = (0..bundles).flat_map(|index| workload::bundle(index, 1)).map(|object| {
        let (api, name) = (object.text("/apiVersion"), object.text("/metadata/name"));
        let (root, kind) = (if api == "v1" { "api" } else { "apis" }, object.text("/kind").to_lowercase());
        Request::patch(format!("/{root}/{api}/namespaces/{namespace}/{kind}s/{name}?fieldManager=floor"))
            .header("content-type", "application/apply-patch+yaml")
            .body(object.to_string().into_bytes())
    });
    let requests = requests.collect::<Result<Vec<_>, _>>()?;
    let applies = stream::iter(requests).map(|request| cluster.client.request_text(request));
    timed(bench, &namespace, || {
        Ok(cluster.runtime.block_on(applies.buffer_unordered(CONNECTIONS).map_ok(drop).try_collect::<()>())?)
    })
}

pub fn kubectl(bench: &mut Bench, bundles: usize) -> Result<Duration> {
    let (namespace, cluster) = (bench.fresh_namespace()?, audited(bench)?);
    for index in 0..bundles {
        bench.world.sandbox.write(&format!("{namespace}/{index}/objects.yaml"), workload::manifests(index, 1))?;
    }
    timed(bench, &namespace, || {
        cluster.kubectl(&format!("apply --server-side -n {namespace} -R -f {namespace}")).map(drop)
    })
}

/// One release for each bundle.
pub fn helm(bench: &mut Bench, bundles: usize) -> Result<Duration> {
    let (namespace, cluster) = (bench.fresh_namespace()?, audited(bench)?);
    for index in 0..bundles {
        let write = |name, text: &str| bench.world.sandbox.write(&format!("{namespace}/{index}/{name}"), text);
        write("Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0}")?;
        write("templates/objects.yaml", &workload::manifests(index, 1))?;
    }
    let install = async |index| {
        let mut helm = tokio::process::Command::from(cluster.command("helm")?);
        helm.args(["install", &format!("app-{index}"), &format!("./{namespace}/{index}"), "-n", &namespace]);
        let output = helm.output().await?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    };
    timed(bench, &namespace, || {
        cluster.runtime.block_on(stream::iter(0..bundles).map(install).buffer_unordered(HELMS).try_collect())
    })
}

fn audited(bench: &Bench) -> Result<Cluster> {
    Cluster::connect(bench.world.sandbox.clone(), bench.world.agent_kubeconfig.clone())
}

fn timed(bench: &Bench, namespace: &str, work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    work()?;
    let took = start.elapsed();
    bench.remove_namespace(namespace).map(|()| took)
}
