//! What the real Helm or kustomize makes of a release. Ballast's code reads none of it: kubectl turns it into JSON.

use std::{collections::BTreeSet, process::Command};

use anyhow::{Result, ensure};
use ballast_harness::Run;
use bundle_model::{
    api::keys,
    object::{Lookup, ObjectId},
};
use serde_json::{Value, json};

use super::{
    api::{Discovery, Resource},
    case::Release,
    test_cluster::TestCluster,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Install,
    Upgrade,
    Delete,
}

pub struct Reference {
    pub namespace: String,
    /// Without the hooks.
    pub objects: Vec<Expected>,
    pub hooks: Vec<Expected>,
}

pub struct Expected {
    pub body: Value,
    /// Pointers to the fields that differ between two renders, such as a random password.
    pub generated: Vec<String>,
}

impl Expected {
    /// Whether an annotation that holds a list has this item.
    pub fn lists(&self, annotation: &str, item: &str) -> bool {
        self.body.annotation(annotation).unwrap_or_default().split(',').any(|listed| listed.trim() == item)
    }
}

impl Reference {
    pub fn of(cluster: &TestCluster, bundle: &str, release: &Release, action: Action) -> Result<Self> {
        let (first, second) = if release.is_chart() {
            let mut helm = helm_template(cluster, bundle, release, action)?;
            (objects_from(cluster, bundle, &mut helm)?, objects_from(cluster, bundle, &mut helm)?)
        } else {
            let mut kustomize = cluster.offline_command("kustomize")?;
            let objects = objects_from(cluster, bundle, kustomize.arg("build").arg(release.kustomization()))?;
            (objects.clone(), objects)
        };
        ensure!(!first.is_empty() && first.len() == second.len(), "{} objects, then {}", first.len(), second.len());
        let all = first.into_iter().zip(second).map(|(body, again)| Expected { generated: diff(&body, &again), body });
        let (hooks, objects) = all.partition(|expected| expected.body.annotation("helm.sh/hook").is_some());
        Ok(Self { namespace: release.namespace().into(), objects, hooks })
    }

    /// Whether an object is new, or has changed in more than its generated values.
    pub fn differs_from(&self, old: &Self) -> bool {
        let is_same = |new: &Expected, old: &Expected| {
            let is_generated = |pointer: &String| new.generated.contains(pointer) || old.generated.contains(pointer);
            new.body["kind"] == old.body["kind"] && diff(&new.body, &old.body).iter().all(is_generated)
        };
        self.objects.iter().any(|new| !old.objects.iter().any(|old| is_same(new, old)))
    }

    pub fn locate<'a>(&self, discovery: &'a Discovery, expected: &Expected) -> Result<(&'a Resource, ObjectId)> {
        let resource = discovery.resource_of(&expected.body)?;
        Ok((resource, resource.id_of(&expected.body, &self.namespace)))
    }

    pub fn ids(&self, discovery: &Discovery) -> Result<BTreeSet<ObjectId>> {
        self.objects.iter().map(|expected| Ok(self.locate(discovery, expected)?.1)).collect()
    }
}

fn helm_template(cluster: &TestCluster, bundle: &str, release: &Release, action: Action) -> Result<Command> {
    let options = &release.options["helm"];
    let values = cluster.sandbox.write("values.json", options.get("values").unwrap_or(&json!({})).to_string())?;
    let mut helm = cluster.offline_command("helm")?;
    helm.args(["template", options["releaseName"].as_str().unwrap_or(bundle)]).arg(&release.folder);
    // A schema may refer to a URL, which Helm would fetch.
    helm.args(["--namespace", release.namespace(), "--include-crds", "--skip-schema-validation"]);
    helm.arg("--values").arg(values);
    if action == Action::Upgrade {
        helm.args(["--is-upgrade", "--dry-run=server", "--take-ownership", "--disable-openapi-validation"]);
        return Ok(helm);
    }
    // `helm install` creates what is in crds/ before it renders. A dry run does not, and refuses objects of those kinds.
    let mut kinds: Vec<_> = Discovery::of(cluster)?.0.into_iter().map(|kind| (kind.api_version, kind.kind)).collect();
    for crd in
        objects_from(cluster, bundle, cluster.offline_command("helm")?.args(["show", "crds"]).arg(&release.folder))?
    {
        let (group, kind) = (crd.text("/spec/group"), crd.text("/spec/names/kind"));
        kinds.extend(
            crd.items("/spec/versions").iter().map(|it| (format!("{group}/{}", it.text("/name")), kind.into())),
        );
    }
    helm.args(kinds.iter().map(|(version, kind)| format!("--api-versions={version},{version}/{kind}")));
    helm.args(["--kube-version", cluster.get::<Value>("/version")?.text("/gitVersion")]);
    Ok(helm)
}

/// The objects that a program prints, sorted, and with the bundle's label.
fn objects_from(cluster: &TestCluster, bundle: &str, program: &mut Command) -> Result<Vec<Value>> {
    let manifests = Run::of(program)?.expect(0, &[])?.out;
    if manifests.trim().is_empty() {
        return Ok(Vec::new());
    }
    let json = cluster.kubectl_with(&format!("label --local --output=json {}={bundle}", keys::OWNER), &manifests)?;
    let mut objects: Vec<Value> = serde_json::Deserializer::from_str(&json).into_iter().collect::<Result<_, _>>()?;
    objects
        .sort_by_cached_key(|it| ["/kind", "/metadata/namespace", "/metadata/name"].map(|key| it.text(key).to_owned()));
    Ok(objects)
}

/// Pointers to the places where two values differ. Lists of different lengths differ as a whole.
pub fn diff(one: &Value, other: &Value) -> Vec<String> {
    let below = |key: String, one: &Value, other: &Value| {
        let step = key.replace('~', "~0").replace('/', "~1");
        diff(one, other).into_iter().map(|rest| format!("/{step}{rest}")).collect::<Vec<_>>()
    };
    match (one, other) {
        _ if one == other => Vec::new(),
        (Value::Object(first), Value::Object(second)) => {
            let keys: BTreeSet<&String> = first.keys().chain(second.keys()).collect();
            keys.into_iter().flat_map(|key| below(key.clone(), &one[key], &other[key])).collect()
        }
        (Value::Array(first), Value::Array(second)) if first.len() == second.len() => {
            (0..first.len()).flat_map(|index| below(index.to_string(), &one[index], &other[index])).collect()
        }
        _ => vec![String::new()],
    }
}
