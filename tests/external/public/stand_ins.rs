//! Does to objects what a real cluster and the operators in it would, beyond what the harness's kubelet does.
//! It also notes the faults that would be over before a check could see them.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Result, ensure};
use ballast_harness::Cluster;
use bundle_model::{api::keys, object::Lookup};
use futures::StreamExt;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::{WatchStreamExt, watcher},
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::api;

/// The field manager of every write here.
const MANAGER: &str = "fieldManager=stand-in";

/// The group, version, kind and plural of what is watched.
const WATCHED: [[&str; 4]; 9] = [
    ["", "v1", "PersistentVolumeClaim", "persistentvolumeclaims"],
    ["", "v1", "Pod", "pods"],
    ["", "v1", "Secret", "secrets"],
    ["", "v1", "Service", "services"],
    ["admissionregistration.k8s.io", "v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations"],
    ["admissionregistration.k8s.io", "v1", "ValidatingWebhookConfiguration", "validatingwebhookconfigurations"],
    ["apiextensions.k8s.io", "v1", "CustomResourceDefinition", "customresourcedefinitions"],
    ["apiregistration.k8s.io", "v1", "APIService", "apiservices"],
    ["fleet.cattle.io", "v1alpha1", "BundleDeployment", "bundledeployments"],
];

#[derive(Clone, Default)]
pub struct Faults(Arc<Mutex<BTreeSet<String>>>);

impl Faults {
    fn note(&self, fault: String) {
        self.0.lock().insert(fault);
    }

    pub fn take(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.0.lock())
    }

    pub fn ensure_none(&self) -> Result<()> {
        let faults = self.take();
        ensure!(faults.is_empty(), "{faults:#?}");
        Ok(())
    }
}

/// Whether a `caBundle` is left for an injector to fill in.
pub fn is_placeholder(ca_bundle: &str) -> bool {
    matches!(ca_bundle, "" | "Cg==")
}

/// They run for as long as the cluster.
pub fn start(cluster: &Cluster, ca_bundle: String) -> Faults {
    let (client, faults) = (cluster.client.clone(), Faults::default());
    let stand_ins = Arc::new(StandIns { client, ca_bundle, faults: faults.clone(), filled: Mutex::default() });
    for [group, version, kind, plural] in WATCHED {
        let resource = ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural);
        let api = Api::<DynamicObject>::all_with(cluster.client.clone(), &resource);
        let stand_ins = stand_ins.clone();
        cluster.runtime.spawn(async move {
            let mut objects = watcher(api, watcher::Config::default()).default_backoff().applied_objects().boxed();
            while let Some(object) = objects.next().await {
                let Ok(DynamicObject { metadata, data: mut object, .. }) = object else { continue };
                let collection = <DynamicObject as kube::Resource>::url_path(&resource, metadata.namespace.as_deref());
                object["metadata"] = json!(metadata);
                let path = format!("{collection}/{}", object.text("/metadata/name"));
                // The object may have changed or gone meanwhile, and the watch then shows that.
                let _ = stand_ins.act(kind, &path, &object).await;
            }
        });
    }
    faults
}

struct StandIns {
    client: Client,
    ca_bundle: String,
    faults: Faults,
    /// Each object's UID, with the fields of it that have been filled in.
    filled: Mutex<BTreeSet<(String, String)>>,
}

impl StandIns {
    async fn act(&self, kind: &str, path: &str, object: &Value) -> Result<()> {
        let phase = object.text("/status/phase");
        match kind {
            "BundleDeployment" => {
                self.note_modified(object);
                Ok(())
            }
            "Pod" if phase == "Running" && object.annotation("helm.sh/hook").is_some() => {
                self.set_status(path, json!({"phase": "Succeeded"})).await
            }
            "PersistentVolumeClaim" if phase == "Pending" => {
                let volume = json!({"spec": {"volumeName": format!("pvc-{}", object.text("/metadata/uid"))}});
                api::patch(&self.client, &format!("{path}?{MANAGER}"), api::MERGE, &volume).await?;
                self.set_status(path, json!({"phase": "Bound"})).await
            }
            "Service" if object["spec"]["selector"].is_object() => self.expose(path, object).await,
            // A chart ships such a Secret for its operator to put a key in.
            "Secret" if object.label(keys::OWNER).is_some() && object["data"].is_null() => {
                self.fill(path, object, vec![("data", "/data".into(), json!({"ca.crt": self.ca_bundle}))]).await
            }
            _ => self.inject_ca(kind, path, object).await,
        }
    }

    /// An object that has left Git is Modified while its finalizers run, which is true.
    fn note_modified(&self, deployment: &Value) {
        if deployment.text("/status/display/state") == "Modified" {
            let modified = deployment.items("/status/modifiedStatus").iter().filter(|entry| entry["delete"] != true);
            modified.for_each(|entry| self.faults.note(format!("this was reported as Modified: {entry}")));
        }
    }

    async fn set_status(&self, path: &str, status: Value) -> Result<()> {
        let path = format!("{path}/status?{MANAGER}");
        api::patch(&self.client, &path, api::MERGE, &json!({"status": status})).await.map(drop)
    }

    /// Gives a Service an endpoint, without which the API server does not try an aggregated API, and a load balancer.
    /// Nothing dials either address.
    async fn expose(&self, path: &str, service: &Value) -> Result<()> {
        if service.text("/spec/type") == "LoadBalancer" {
            self.set_status(path, json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}})).await?;
        }
        let [namespace, name, uid] = ["namespace", "name", "uid"].map(|key| service.text(&format!("/metadata/{key}")));
        let ports =
            service.items("/spec/ports").iter().map(|port| json!({"name": port.text("/name"), "port": port["port"]}));
        let slice = json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {
                "name": name,
                "labels": {"kubernetes.io/service-name": name},
                "ownerReferences": [{"apiVersion": "v1", "kind": "Service", "name": name, "uid": uid}],
            },
            "addressType": "IPv4",
            "endpoints": [{"addresses": ["192.0.2.2"], "conditions": {"ready": true}}],
            "ports": ports.collect::<Vec<_>>(),
        });
        let path = format!("/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices/{name}?{MANAGER}");
        api::patch(&self.client, &path, api::APPLY, &slice).await.map(drop)
    }

    /// As cert-manager's injector, a chart's Job or the operator itself does.
    async fn inject_ca(&self, kind: &str, path: &str, object: &Value) -> Result<()> {
        let clients = match kind {
            "APIService" if object["spec"]["insecureSkipTLSVerify"] != true => vec![("spec", "/spec".to_owned())],
            "CustomResourceDefinition" => vec![("conversion", "/spec/conversion/webhook/clientConfig".to_owned())],
            _ => (object.items("/webhooks").iter().enumerate())
                .map(|(index, webhook)| (webhook.text("/name"), format!("/webhooks/{index}/clientConfig")))
                .collect(),
        };
        let lacking = clients.into_iter().filter(|(_, pointer)| {
            object.pointer(pointer).is_some_and(|it| it["service"].is_object() && is_placeholder(it.text("/caBundle")))
        });
        let fields = lacking.map(|(name, pointer)| (name, format!("{pointer}/caBundle"), json!(self.ca_bundle)));
        self.fill(path, object, fields.collect()).await
    }

    /// Sets fields, each given by a lasting name and a pointer. Having to set one again means that Ballast emptied it.
    async fn fill(&self, path: &str, object: &Value, fields: Vec<(&str, String, Value)>) -> Result<()> {
        if fields.is_empty() {
            return Ok(());
        }
        let version = object.text("/metadata/resourceVersion");
        let mut patch = vec![json!({"op": "test", "path": "/metadata/resourceVersion", "value": version})];
        patch.extend(fields.iter().map(|(_, pointer, value)| json!({"op": "add", "path": pointer, "value": value})));
        api::patch(&self.client, &format!("{path}?{MANAGER}"), api::JSON_PATCH, &patch.into()).await?;
        for (name, pointer, _) in fields {
            if !self.filled.lock().insert((object.text("/metadata/uid").into(), name.into())) {
                self.faults.note(format!("{pointer} of {path} was filled in, and then emptied"));
            }
        }
        Ok(())
    }
}
