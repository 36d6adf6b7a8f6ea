//! What goes into a render besides the files: the values that the hub sent, and those of `valuesFrom`.

use std::collections::BTreeMap;

use bundle_model::values::{Input, Inputs};

use super::{error::DeployError, pass::Pass};
use crate::storage::{
    inputs::{Following, Versions, endpoint, key_of},
    values,
};

#[derive(Default)]
pub struct InputMemory {
    following: Following<String>,
    /// While these stand, the inventory's digest does too.
    pub recorded: Versions,
}

impl Pass<'_> {
    pub async fn follow_inputs(&mut self) -> Result<Versions, DeployError> {
        let inputs = Input::in_cluster(&self.deployment.spec.options)?;
        self.deployer
            .inputs
            .follow(inputs, "", &self.bundle, &mut self.memory.inputs.following)
            .await
            .map_err(DeployError::WatchInput)
    }

    /// `None` while the values that were sent are not those of this version.
    pub async fn read_inputs(&self, versions: &Versions) -> Result<Option<Inputs>, DeployError> {
        let Some(values_secret) = values::read(&self.deployer.kube, &self.deployment).await? else { return Ok(None) };
        let mut objects = BTreeMap::new();
        for input in versions.keys() {
            let object = endpoint(self.tenant()?, input.kind).get(&key_of(input, "")).await;
            let object = object.map_err(|cause| DeployError::ReadInput { input: input.clone(), cause })?;
            objects.extend(object.map(|object| (input.clone(), object)));
        }
        Ok(Some(Inputs::of(&self.deployment.spec.options, values_secret, &objects)?))
    }
}
