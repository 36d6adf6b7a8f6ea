//! Whom a login may act as. The web view impersonates that user, so this decides what a person can do.

use itertools::Itertools;
use serde_json::Value;

/// Kubernetes' own users and groups, among which are its administrators and every ServiceAccount.
const RESERVED: &str = "system:";
const MAX_NAME: usize = 512;
/// Each is a header of every request, and costs the API server one authorization.
const MAX_GROUPS: usize = 500;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct User {
    pub name: String,
    pub groups: Vec<String>,
}

/// How the claims of an ID token become a user, as in the API server's flags of the same names.
#[derive(Clone, Debug)]
pub struct ClaimRules {
    pub username_claim: String,
    pub username_prefix: String,
    pub groups_claim: String,
    pub groups_prefix: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ClaimError {
    #[error("the provider's ID token has no claim {0:?} to take a user's name from")]
    NoName(String),
    #[error("the provider has not verified your email address")]
    Unverified,
    #[error("your name is one that Kubernetes reserves, or that a request cannot carry unchanged")]
    Unusable,
    #[error("the provider's claim {0:?} is not a list of at most {MAX_GROUPS} names")]
    Groups(String),
}

impl User {
    /// `claims` are of a token that has been verified. A group that may not be impersonated is left out.
    pub fn of(claims: &Value, rules: &ClaimRules) -> Result<Self, ClaimError> {
        let name = claims[&rules.username_claim].as_str().filter(|name| !name.is_empty());
        let name = name.ok_or_else(|| ClaimError::NoName(rules.username_claim.clone()))?;
        let is_unverified = claims.get("email_verified").is_some_and(|it| *it != true && it != "true");
        if rules.username_claim == "email" && is_unverified {
            return Err(ClaimError::Unverified);
        }
        let groups = match &claims[&rules.groups_claim] {
            Value::Null => Some(Vec::new()),
            Value::String(one) => Some(vec![one.as_str()]),
            many => many
                .as_array()
                .filter(|all| all.len() <= MAX_GROUPS)
                .and_then(|all| all.iter().map(Value::as_str).collect()),
        };
        let groups = groups.ok_or_else(|| ClaimError::Groups(rules.groups_claim.clone()))?.into_iter();
        Ok(Self {
            name: usable(&rules.username_prefix, name).ok_or(ClaimError::Unusable)?,
            groups: groups.filter_map(|group| usable(&rules.groups_prefix, group)).sorted().dedup().collect(),
        })
    }
}

/// A server trims the value of a header, which would turn ` system:masters` into the real group.
fn usable(prefix: &str, claimed: &str) -> Option<String> {
    let name = format!("{prefix}{claimed}");
    let is_carried = name.trim() == name && name.len() <= MAX_NAME && !name.contains(char::is_control);
    (is_carried && !claimed.is_empty() && !name.to_lowercase().starts_with(RESERVED)).then_some(name)
}
