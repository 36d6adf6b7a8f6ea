//! Enforces the Policies and GitRepoRestrictions of one namespace, merged as Fleet merges them.
//!
//! Lists unite, switches are on if any is, and the first default wins. Defaults are filled in first, and must pass the lists.

use std::collections::BTreeMap;

use regex::Regex;

use crate::{
    api::{
        GitRepoRestriction, GitRepoRules, GitRepoSpec, HelmOpSpec, NamespaceRules, Options, Policy, PolicyRules,
        RestrictionRules,
    },
    text::some_of,
};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("the rules of this namespace require a serviceAccount")]
    NoAccount,
    #[error("this namespace has tenants, so it needs a Policy with allowedServiceAccounts")]
    Unconfined,
    #[error("a GitRepoRestriction of this namespace requires a targetNamespace")]
    NoTargetNamespace,
    #[error("{field} {value:?} is not allowed in this namespace, whose rules allow {allowed}")]
    NotListed { field: &'static str, value: String, allowed: String },
    /// It does not quote the URL, which may have a credential.
    #[error("{field} is not allowed in this namespace, whose rules allow {allowed}")]
    NoMatch { field: &'static str, allowed: String },
    #[error("a Policy forbids creating the namespace {0}, and it does not exist")]
    NoNamespace(String),
    #[error("a GitRepoRestriction requires the namespace {namespace} to exist, with labels that match {selector}")]
    Unlabelled { namespace: String, selector: String },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rules {
    policies: Vec<PolicyRules>,
    restrictions: Vec<RestrictionRules>,
    has_tenants: bool,
}

impl Rules {
    /// Each list is in the order of the names.
    pub fn of(policies: &[&Policy], restrictions: &[&GitRepoRestriction]) -> Self {
        Self {
            policies: policies.iter().map(|it| it.rules.clone()).collect(),
            restrictions: restrictions.iter().map(|it| it.rules.clone()).collect(),
            has_tenants: false,
        }
    }

    /// A tenant writes sources. Unless each must name a listed account, that would give them the agent's rights.
    #[must_use]
    pub fn with_tenants(self, has_tenants: bool) -> Self {
        Self { has_tenants, ..self }
    }

    /// Fills in the defaults, and checks the result.
    pub fn admit_repo(&self, spec: &mut GitRepoSpec) -> Result<(), Violation> {
        let restricted = || self.restrictions.iter().map(|it| &it.git_repo);
        let all = || restricted().chain(self.policies.iter().map(|it| &it.git_repo));
        fill(&mut spec.service_account, all().map(|it| &it.default_service_account));
        fill(&mut spec.client_secret_name, all().map(|it| &it.default_client_secret_name));
        self.check_account(&spec.service_account)?;
        listed("clientSecretName", &spec.client_secret_name, all().flat_map(|it| &it.allowed_client_secret_names))?;

        let namespaces = || self.restrictions.iter().flat_map(|it| &it.allowed_target_namespaces);
        if spec.target_namespace.is_empty()
            && (namespaces().next().is_some() || !self.for_namespace().selectors.is_empty())
        {
            return Err(Violation::NoTargetNamespace);
        }
        listed("targetNamespace", &spec.target_namespace, namespaces())?;
        let patterns = |rules: &GitRepoRules, is_anchored| -> Vec<Pattern> {
            rules.allowed_repo_patterns.iter().map(|text| Pattern { text: text.clone(), is_anchored }).collect()
        };
        let anchored = self.policies.iter().flat_map(|it| patterns(&it.git_repo, true));
        matched(
            "repo",
            spec.repo.trim(),
            &restricted().flat_map(|it| patterns(it, false)).chain(anchored).collect::<Vec<_>>(),
        )
    }

    /// The same. Its targets may name another account or chart, so they are checked too.
    pub fn admit_helm_op(&self, spec: &mut HelmOpSpec) -> Result<(), Violation> {
        let all = || self.policies.iter().map(|it| &it.helm_op);
        fill(&mut spec.options.service_account, all().map(|it| &it.default_service_account));
        fill(&mut spec.helm_secret_name, all().map(|it| &it.default_helm_secret_name));
        self.check_account(&spec.options.service_account)?;
        listed("helmSecretName", &spec.helm_secret_name, all().flat_map(|it| &it.allowed_helm_secret_names))?;
        let anchored = |text: &String| Pattern { text: text.clone(), is_anchored: true };
        let repos: Vec<Pattern> = all().flat_map(|it| &it.allowed_helm_repo_patterns).map(anchored).collect();
        let charts: Vec<Pattern> = all().flat_map(|it| &it.allowed_chart_patterns).map(anchored).collect();
        for Options { service_account, helm, .. } in spec.targets.iter().map(|it| &it.options).chain([&spec.options]) {
            listed("serviceAccount", service_account, self.allowed_accounts())?;
            matched("helm.repo", &helm.repo, &repos)?;
            matched("helm.chart", &helm.chart, &charts)?;
            // A URL there names a server too, which would otherwise pass the patterns for helm.repo.
            matched(
                "helm.chart",
                if charts.is_empty() && helm.chart.contains("://") { &helm.chart } else { "" },
                &repos,
            )?;
        }
        Ok(())
    }

    /// For a source, and for a bundle in each cluster, since a fleet.yaml or a Bundle written by hand may name an account too.
    pub fn check_account(&self, account: &str) -> Result<(), Violation> {
        if self.has_tenants && self.allowed_accounts().next().is_none() {
            return Err(Violation::Unconfined);
        } else if account.is_empty() && (self.has_tenants || self.requires_account()) {
            return Err(Violation::NoAccount);
        }
        listed("serviceAccount", account, self.allowed_accounts())
    }

    pub fn for_namespace(&self) -> NamespaceRules {
        NamespaceRules {
            must_exist: self.requires_account() && !self.policies.iter().any(|it| it.allow_namespace_creation),
            selectors: self.restrictions.iter().filter_map(|it| it.allowed_target_namespace_selector.clone()).collect(),
        }
    }

    fn requires_account(&self) -> bool {
        self.policies.iter().any(|it| it.require_service_account)
    }

    fn allowed_accounts(&self) -> impl Iterator<Item = &String> + Clone {
        let of_policies = self.policies.iter().flat_map(|it| &it.allowed_service_accounts);
        self.restrictions.iter().flat_map(|it| &it.allowed_service_accounts).chain(of_policies)
    }
}

impl NamespaceRules {
    /// `labels` are `None` if the namespace does not exist. `would_create` says that Ballast would then create it.
    pub fn check(
        &self,
        namespace: &str,
        labels: Option<&BTreeMap<String, String>>,
        would_create: bool,
    ) -> Result<(), Violation> {
        match self.selectors.iter().find(|selector| labels.is_none_or(|labels| !selector.matches(labels))) {
            Some(selector) => {
                Err(Violation::Unlabelled { namespace: namespace.into(), selector: selector.to_string() })
            }
            None if self.must_exist && labels.is_none() && would_create => {
                Err(Violation::NoNamespace(namespace.into()))
            }
            None => Ok(()),
        }
    }
}

struct Pattern {
    text: String,
    is_anchored: bool,
}

fn fill<'a>(value: &mut String, mut defaults: impl Iterator<Item = &'a String>) {
    if let Some(default) = defaults.find(|it| !it.is_empty()).filter(|_| value.is_empty()) {
        value.clone_from(default);
    }
}

/// An empty value passes any list, and any value passes an empty list.
fn listed<'a>(field: &'static str, value: &str, allowed: impl Iterator<Item = &'a String>) -> Result<(), Violation> {
    let allowed: Vec<&String> = allowed.collect();
    if value.is_empty() || allowed.is_empty() || allowed.iter().any(|it| *it == value) {
        return Ok(());
    }
    Err(Violation::NotListed { field, value: value.into(), allowed: some_of(allowed, ", ") })
}

/// The same. A pattern that is not valid matches only its own text.
fn matched(field: &'static str, value: &str, patterns: &[Pattern]) -> Result<(), Violation> {
    let matches = |Pattern { text, is_anchored }: &Pattern| {
        let expression = if *is_anchored { format!("^(?:{text})$") } else { text.clone() };
        text == value || Regex::new(&expression).is_ok_and(|regex| regex.is_match(value))
    };
    // A server would resolve these, and so leave the path that a pattern allows.
    let climbs = value.to_lowercase().replace("%2e", ".").split(['/', '\\']).any(|segment| segment == "..");
    if value.is_empty() || patterns.is_empty() || !climbs && patterns.iter().any(matches) {
        return Ok(());
    }
    Err(Violation::NoMatch { field, allowed: some_of(patterns.iter().map(|it| &it.text), ", ") })
}
