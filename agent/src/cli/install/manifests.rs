//! The agent's manifests: the files of `deploy`, put together as its kustomizations do.

use std::io;

use bundle_model::{
    object::{Lookup, set},
    yaml,
};
use serde_json::{Value, json};

use super::settings::{Settings, joined};
use crate::daemon::Role;

/// `agent/deploy` is a link to the workspace's folder, so that a packaged crate has these files too.
macro_rules! file {
    ($path:literal) => {
        parse(include_bytes!(concat!("../../../deploy/", $path)))?
    };
}

const CONTAINER: &str = "/spec/template/spec/containers/0";
const DEFAULT_NAMESPACE: &str = "ballast-system";

/// What outlives the agent: the CRDs and the namespaces.
pub fn foundations(namespace: &str) -> io::Result<Vec<Value>> {
    let mut namespaces = file!("crds/namespaces.yaml");
    // Another namespace may hold other people's pods, so it does not get our pod security label.
    let default = namespaces.iter_mut().find(|object| object["metadata"]["name"] == DEFAULT_NAMESPACE);
    if let Some(object) = default.filter(|_| namespace != DEFAULT_NAMESPACE) {
        set(object, &["metadata"], json!({"name": namespace}));
    }
    Ok(bundle_model::api::crds().iter().map(|crd| json!(crd)).chain(namespaces).collect())
}

/// The Deployment is last.
pub fn agent(Settings { role, image, flags }: &Settings, namespace: &str) -> io::Result<Vec<Value>> {
    let (mut objects, mut deployment) = (file!("agent/rbac.yaml"), file!("agent/deployment.yaml").swap_remove(0));
    match role {
        Role::Standalone => objects.extend(file!("agent/service.yaml")),
        Role::Hub => {
            objects.retain(|object| object["kind"] != "ClusterRole");
            objects.extend([file!("hub/rights.yaml"), file!("hub/tenants.yaml"), file!("agent/service.yaml")].concat());
            list(&mut deployment, &format!("{CONTAINER}/args"))?.push("--role=hub".into());
        }
        Role::Downstream => {
            let patch = file!("downstream/agent.yaml").swap_remove(0);
            list(&mut deployment, &format!("{CONTAINER}/args"))?.clear();
            list(&mut deployment, &format!("{CONTAINER}/ports"))?.retain(|port| port["name"] != "webhook");
            for pointer in
                [format!("{CONTAINER}/args"), format!("{CONTAINER}/volumeMounts"), "/spec/template/spec/volumes".into()]
            {
                list(&mut deployment, &pointer)?.splice(..0, patch.items(&pointer).to_vec());
            }
        }
    }
    list(&mut deployment, &format!("{CONTAINER}/args"))?.extend(flags.iter().map(|flag| flag.as_str().into()));
    if let Some((image, container)) = image.as_deref().zip(deployment.pointer_mut(CONTAINER)) {
        set(container, &["image"], image);
    }
    objects.extend(file!("teams/roles.yaml"));
    objects.push(deployment);
    for object in &mut objects {
        if !["Cluster", "ValidatingAdmission"].iter().any(|prefix| object.text("/kind").starts_with(prefix)) {
            set(object, &["metadata", "namespace"], namespace);
        }
        let subjects = list(object, "/subjects").into_iter().flatten();
        for account in subjects.filter(|subject| subject["kind"] == "ServiceAccount") {
            set(account, &["namespace"], namespace);
        }
    }
    Ok(objects)
}

/// What an installed Deployment was made with.
pub fn settings_of(deployment: &Value) -> io::Result<Settings> {
    let arguments = |deployment: &Value| -> Vec<String> {
        deployment.items(&format!("{CONTAINER}/args")).iter().map(|argument| argument.text("").into()).collect()
    };
    let mut flags = joined(arguments(deployment));
    let has = |role: &str| flags.iter().any(|flag| flag.trim_start_matches("--role=") == role);
    let role = [("hub", Role::Hub), ("downstream", Role::Downstream)].into_iter().find(|(name, _)| has(name));
    let role = role.map_or(Role::Standalone, |(_, role)| role);
    let own =
        agent(&Settings { role, ..Settings::default() }, DEFAULT_NAMESPACE)?.last().map(arguments).unwrap_or_default();
    // The role's own flags come first, whatever values the installed release gave them. A repeat is the user's.
    for name in own.iter().map(|flag| flag.split('=').next()) {
        if let Some(at) = flags.iter().position(|flag| flag.split('=').next() == name) {
            flags.remove(at);
        }
    }
    Ok(Settings { role, image: Some(deployment.text(&format!("{CONTAINER}/image")).into()), flags })
}

fn parse(bytes: &[u8]) -> io::Result<Vec<Value>> {
    Ok(yaml::documents(bytes).map_err(io::Error::other)?.into_iter().map(|document| document.value).collect())
}

fn list<'a>(object: &'a mut Value, pointer: &str) -> io::Result<&'a mut Vec<Value>> {
    let list = object.pointer_mut(pointer).and_then(Value::as_array_mut);
    list.ok_or_else(|| io::Error::other(format!("a built-in manifest lacks {pointer}")))
}
