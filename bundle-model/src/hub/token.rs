//! When a cluster's token for the hub is replaced.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::Value;

use crate::{api::Time, object::Lookup};

/// After `longest`, or a third of its life if the hub gave it a short one. `None` if it is no ServiceAccount's token.
pub fn renewal_time(token: &str, longest: Duration) -> Option<Time> {
    let claims: Value = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()?;
    let instant = |claim| Some(Time::default() + Duration::from_secs(claims.integer(claim)?.try_into().ok()?));
    let (issued, expires) = (instant("/iat")?, instant("/exp")?);
    claims.text("/sub").starts_with("system:serviceaccount:").then(|| issued + longest.min(issued.until(expires) / 3))
}
