//! Reads the age keys that a bundle may decrypt with.

use bundle_model::sops::Keys;
use k8s_openapi::api::core::v1::Secret;

use super::error::DeployError;
use crate::runtime::client::{Key, Kube};

/// `kube` has the bundle's rights. A Secret that is missing or forbidden is no error yet, since another may have the key.
pub async fn read_keys(kube: &Kube, secrets: &[Key]) -> Result<Keys, DeployError> {
    let mut keys = Keys::default();
    for secret in secrets {
        let place = format!("the Secret {secret}");
        match kube.endpoint::<Secret>().get(secret).await {
            Ok(Some(found)) => keys.add_secret(&place, &found),
            Ok(None) => keys.note(format!("{place} does not exist")),
            Err(error) if error.is_unauthorized() => keys.note(format!("the bundle's account may not read {place}")),
            Err(cause) => return Err(DeployError::ReadKeys { secret: secret.clone(), cause }),
        }
    }
    Ok(keys)
}
