//! The accounts of tenants, which move from the namespace of Fleet's agent to that of Ballast's.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Fate, Fleet};
use crate::{deploy::DEFAULT_ACCOUNT, object::Lookup};

const NAMING_FIELDS: [&str; 3] = ["serviceAccount", "defaultServiceAccount", "allowedServiceAccounts"];

impl Fleet {
    /// Every account that a bundle may act as. Without the default one, a bundle would get the agent's own rights.
    pub fn accounts(&self) -> BTreeSet<String> {
        let mut names = BTreeSet::from([DEFAULT_ACCOUNT.to_owned()]);
        let mut open: Vec<&Value> =
            self.all().filter(|(fate, _)| *fate != Fate::Left).map(|(_, object)| object).collect();
        while let Some(value) = open.pop() {
            open.extend(value.items(""));
            // Helm values often have a key of that name too.
            for (key, inner) in value.as_object().into_iter().flatten().filter(|(key, _)| *key != "helm") {
                let named = inner.items("").iter().chain([inner]).filter_map(Value::as_str);
                names.extend(
                    named.filter(|name| !name.is_empty() && NAMING_FIELDS.contains(&key.as_str())).map(Into::into),
                );
                open.push(inner);
            }
        }
        names
    }
}

/// A RoleBinding or ClusterRoleBinding that also binds the `accounts` in the namespace `to`, wherever it binds them in
/// `from`. `None` if it needs no change.
pub fn with_new_accounts(binding: &Value, accounts: &BTreeSet<String>, from: &str, to: &str) -> Option<Value> {
    let (subjects, group) = (binding.items("/subjects"), format!("system:serviceaccounts:{from}"));
    let binds = |subject: &Value, namespace: &str, account: &str| match subject.text("/kind") {
        "ServiceAccount" => {
            subject["name"] == account
                && subject.get("namespace").unwrap_or(&binding["metadata"]["namespace"]) == namespace
        }
        "User" => subject["name"] == format!("system:serviceaccount:{namespace}:{account}"),
        _ => namespace == from && subject["name"] == group,
    };
    let is_bound = |namespace: &str, account: &str| subjects.iter().any(|subject| binds(subject, namespace, account));
    let missing = accounts.iter().filter(|account| is_bound(from, account) && !is_bound(to, account));
    let added: Vec<Value> =
        missing.map(|name| json!({"kind": "ServiceAccount", "namespace": to, "name": name})).collect();
    (!added.is_empty()).then(|| {
        let mut next = binding.clone();
        next["subjects"] = [subjects, &added].concat().into();
        next
    })
}
