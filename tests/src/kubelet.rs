//! Stands in for the kubelet: a pod becomes ready at once, and a Job's pod succeeds, unless its image is
//! held. A Job's pod fails if its image is `failing`, and never ends if it is `running`.

mod node;

use std::{collections::BTreeSet, time::SystemTime};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::json;
use tokio::sync::watch;

pub use self::node::Node;
use crate::Cluster;

pub struct Kubelet {
    held_images: watch::Sender<BTreeSet<String>>,
}

impl Kubelet {
    pub(crate) fn start(cluster: &Cluster) -> Self {
        let (held_images, mut held) = watch::channel(BTreeSet::new());
        let client = cluster.client.clone();
        cluster.runtime.spawn(async move {
            // A new watch lists every pod again, which is what a change of rules needs.
            loop {
                let mut pods = watcher(Api::<Pod>::all(client.clone()), watcher::Config::default())
                    .default_backoff()
                    .applied_objects()
                    .boxed();
                loop {
                    tokio::select! {
                        Some(pod) = pods.next() => {
                            let pod = pod.ok().filter(|pod| may_start(pod, &held.borrow()));
                            if let Some(pod) = pod {
                                start(&client, &pod).await;
                            }
                        }
                        changed = held.changed() => if changed.is_ok() { break } else { return },
                    }
                }
            }
        });
        Self { held_images }
    }

    /// Pods with this image stay Pending from now on.
    pub fn hold(&self, image: &str) {
        self.held_images.send_modify(|held| _ = held.insert(image.into()));
    }

    pub fn release(&self, image: &str) {
        self.held_images.send_modify(|held| _ = held.remove(image));
    }
}

fn may_start(pod: &Pod, held: &BTreeSet<String>) -> bool {
    let mut images = pod.spec.iter().flat_map(|spec| &spec.containers).filter_map(|container| container.image.as_ref());
    pod.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Pending")
        && !images.any(|image| held.contains(image))
}

async fn start(client: &Client, pod: &Pod) {
    let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let has_image = |image| {
        pod.spec.iter().flat_map(|spec| &spec.containers).any(|container| container.image.as_deref() == Some(image))
    };
    let status = if pod.owner_references().iter().any(|owner| owner.kind == "Job") && !has_image("running") {
        json!({"phase": if has_image("failing") { "Failed" } else { "Succeeded" }})
    } else {
        json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": now}]})
    };
    let pods = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
    // The pod may have been deleted meanwhile.
    let _ = pods.patch_status(&pod.name_any(), &PatchParams::default(), &Patch::Merge(json!({"status": status}))).await;
}
