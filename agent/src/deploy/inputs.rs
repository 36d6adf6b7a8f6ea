//! Follows and reads the ConfigMaps and Secrets that go into a render. The agent watches only their
//! versions; their content is read as the bundle's account.

use std::{collections::BTreeMap, sync::Arc};

use bundle_model::values::{Input, InputKind, Inputs, Origin};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};

use super::{Triggers, error::DeployError, pass::Pass};
use crate::shared::{
    api::{Endpoint, Key, Kube},
    named::{Followed, Named},
};

/// The inputs of all bundles in one cluster.
pub struct InputWatches {
    config_maps: Named<String, String>,
    secrets: Named<String, String>,
}

impl InputWatches {
    pub fn new(kube: &Kube, triggers: &Arc<Triggers>) -> Self {
        let waker = |triggers: Arc<Triggers>| move |bundle: &String| triggers.prompt(bundle);
        Self {
            config_maps: Named::versions(endpoint(kube, InputKind::ConfigMap), waker(triggers.clone())),
            secrets: Named::versions(endpoint(kube, InputKind::Secret), waker(triggers.clone())),
        }
    }
}

fn endpoint(kube: &Kube, kind: InputKind) -> Endpoint {
    match kind {
        InputKind::ConfigMap => kube.endpoint::<ConfigMap>(),
        InputKind::Secret => kube.endpoint::<Secret>(),
    }
}

/// The resourceVersion of each input that exists.
pub type Versions = BTreeMap<Input, Option<Arc<String>>>;

#[derive(Default)]
pub struct InputMemory {
    followed: Vec<Arc<Followed<String, String>>>,
    /// While these stand, the inventory's digest does too.
    pub recorded: Versions,
}

impl Pass<'_> {
    pub async fn follow_inputs(&mut self) -> Result<Versions, DeployError> {
        let inputs = Input::all(&self.deployment.spec.options)?;
        let follow = |input: &Input| {
            let watches = if input.origin == Origin::BesideBundle {
                &self.deployer.upstream_inputs
            } else {
                &self.deployer.inputs
            };
            let named = if input.kind == InputKind::Secret { &watches.secrets } else { &watches.config_maps };
            named.follow(self.key_of_input(input), self.bundle.clone())
        };
        self.memory.inputs.followed = inputs.iter().map(follow).collect();
        let mut versions = Versions::new();
        for (input, followed) in inputs.into_iter().zip(&self.memory.inputs.followed) {
            let unreadable = |cause| DeployError::ReadInput { input: input.clone(), cause };
            versions.insert(input.clone(), followed.current().await.map_err(unreadable)?);
        }
        Ok(versions)
    }

    pub async fn read_inputs(&self, versions: &Versions) -> Result<Inputs, DeployError> {
        let mut objects = BTreeMap::new();
        for input in versions.keys() {
            let kube = match input.origin {
                Origin::BesideBundle => self.deployer.upstream.kube.acting_like(self.tenant()?),
                Origin::Namespace(_) => self.tenant()?.clone(),
            };
            let object = endpoint(&kube, input.kind).get(&self.key_of_input(input)).await;
            let object =
                object.map_err(|error| DeployError::ReadInput { input: input.clone(), cause: error.to_string() })?;
            objects.extend(object.map(|object| (input.clone(), object)));
        }
        Ok(Inputs::of(&self.deployment.spec.options, &objects)?)
    }

    fn key_of_input(&self, input: &Input) -> Key {
        match &input.origin {
            Origin::Namespace(namespace) => Key::new(namespace, &input.name),
            Origin::BesideBundle => Key::new(self.bundle_namespace(), &input.name),
        }
    }
}
