//! A row of the table of operators, and how it judges an object.

use super::{
    health::Health,
    reports::{Report, Reports},
    sign::Sign,
    subject::Subject,
};

pub(super) enum Kinds {
    /// These kinds in any of these groups.
    Named(&'static [&'static str], &'static [&'static str]),
    /// Objects of any other kind that have one of these fields.
    Having(&'static [&'static str]),
}

/// The first of `failed`, `resting`, `busy` and `ready` that shows decides. If none does, the object is in progress.
pub(super) struct Rule {
    pub kinds: Kinds,
    /// Where its conditions are. Each report must pass.
    pub reports: Reports,
    /// Any of these says that it has failed.
    pub failed: &'static [Sign],
    /// Any of these says that it rests on purpose. It is then ready, even if its operator no longer looks at it.
    pub resting: &'static [Sign],
    /// Any of these says that it is in progress.
    pub busy: &'static [Sign],
    /// All of these must show. With none, an object that has no status is ready.
    pub ready: &'static [Sign],
}

/// The worst verdict of the rules for an object, if there are any.
pub(super) fn judge(rules: &[Rule], subject: &Subject<'_>) -> Option<Health> {
    let (group, kind) = subject.id.group_kind();
    let names = |rule: &&Rule| match rule.kinds {
        Kinds::Named(groups, kinds) => groups.contains(&group) && kinds.contains(&kind),
        Kinds::Having(_) => false,
    };
    let has = |field: &&str| subject.object.pointer(field).is_some();
    let fits = |rule: &&Rule| matches!(rule.kinds, Kinds::Having(fields) if fields.iter().any(has));
    let mut own: Vec<&Rule> = rules.iter().filter(names).collect();
    if own.is_empty() {
        own.push(rules.iter().find(fits)?);
    }
    let verdicts =
        own.into_iter().flat_map(|rule| rule.reports.of(subject).into_iter().map(move |it| rule.judge(subject, &it)));
    let worst = verdicts.min_by_key(|verdict| (!matches!(verdict, Health::Failed(_)), *verdict == Health::Ready));
    Some(worst.unwrap_or(Health::Ready))
}

impl Rule {
    fn judge<'a>(&self, subject: &Subject<'a>, Report { prefix, body }: &Report<'a>) -> Health {
        let shown = |signs: &[Sign]| signs.iter().copied().find(|sign| sign.shows(subject, body, false));
        let describe = |sign: Sign| {
            let unreported = if body.is_null() { "to observe it" } else { "to report that it is ready" };
            let found = sign.describe(subject, body);
            format!("{prefix}{}", found.unwrap_or_else(|| format!("Waiting for its controller {unreported}")))
        };
        match (shown(self.failed).map(describe), subject.lag(subject.status())) {
            (Some(failure), None) => Health::Failed(failure),
            _ if shown(self.resting).is_some() => Health::Ready,
            // Some operators record a generation only once it has succeeded.
            (Some(failure), Some(lag)) => Health::InProgress(format!("{lag}; it last reported: {failure}")),
            (None, Some(lag)) => Health::InProgress(lag),
            (None, None) => {
                let unmet = || self.ready.iter().copied().find(|sign| !sign.shows(subject, body, true));
                shown(self.busy).or_else(unmet).map_or(Health::Ready, |sign| Health::InProgress(describe(sign)))
            }
        }
    }
}
