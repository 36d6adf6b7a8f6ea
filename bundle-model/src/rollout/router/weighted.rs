//! What routers share whose objects have rules, each with a list of weighted backends.

use serde_json::Value;

use super::interface::{Sides, Split};
use crate::{
    object::{Lookup, set},
    rollout::Side,
};

pub(super) const MAX_WEIGHT: i64 = 1_000_000;

pub(super) trait Weighted {
    /// The key of a rule's backends.
    const BACKENDS: &str;
    const DEFAULT_WEIGHT: i64;

    /// Pointers to the rules that it steers. There are none if one that the spec names is missing.
    fn steered(&self, route: &Value, sides: &Sides<'_>) -> Vec<String>;

    fn leads_to(&self, backend: &Value, side: Side, sides: &Sides<'_>) -> bool;

    /// Makes a copy of the stable backend lead to the canary side.
    fn redirect(&self, backend: &mut Value, sides: &Sides<'_>);

    fn backend<'a>(&self, rule: &'a Value, side: Side, sides: &Sides<'_>) -> Option<&'a Value> {
        rule[Self::BACKENDS].items("").iter().find(|backend| self.leads_to(backend, side, sides))
    }

    fn read_weights(&self, route: &Value, sides: &Sides<'_>) -> Result<Vec<Split>, Side> {
        let split = |rule: &Value| {
            let weight = |side| {
                let backend = self.backend(rule, side, sides).ok_or(side)?;
                Ok::<_, Side>(backend.integer("/weight").unwrap_or(Self::DEFAULT_WEIGHT).clamp(0, MAX_WEIGHT))
            };
            Ok(Split { stable: weight(Side::Stable)?, canary: weight(Side::Canary)? })
        };
        self.steered(route, sides).iter().filter_map(|pointer| route.pointer(pointer)).map(split).collect()
    }

    /// A rule without the canary side gets a copy of the stable backend.
    fn write_weights(&self, route: &mut Value, sides: &Sides<'_>, weight: i64) {
        for pointer in self.steered(route, sides) {
            let backends = route.pointer_mut(&format!("{pointer}/{}", Self::BACKENDS)).and_then(Value::as_array_mut);
            let Some(backends) = backends else { continue };
            let find = |backends: &[Value], side| backends.iter().position(|it| self.leads_to(it, side, sides));
            let Some(stable) = find(backends, Side::Stable) else { continue };
            let canary = find(backends, Side::Canary).unwrap_or_else(|| {
                let mut copy = backends[stable].clone();
                self.redirect(&mut copy, sides);
                backends.push(copy);
                backends.len() - 1
            });
            set(&mut backends[stable], &["weight"], sides.full - weight);
            set(&mut backends[canary], &["weight"], weight);
        }
    }

    /// A copy of a rule that sends all to the canary side, and has no name.
    fn canary_only(&self, rule: &Value, sides: &Sides<'_>) -> Option<Value> {
        let (mut copy, mut backend) = (rule.clone(), self.backend(rule, Side::Canary, sides)?.clone());
        set(&mut backend, &["weight"], sides.full);
        set(&mut copy, &[Self::BACKENDS], vec![backend]);
        copy.remove("", "name");
        Some(copy)
    }

    fn is_canary_only(&self, rule: &Value, sides: &Sides<'_>) -> bool {
        matches!(rule[Self::BACKENDS].items(""), [only] if self.leads_to(only, Side::Canary, sides))
    }
}

/// Pointers to the chosen items of a list.
pub(super) fn pointers(route: &Value, list: &str, is_chosen: impl Fn(&Value) -> bool) -> Vec<String> {
    let chosen = route.items(list).iter().enumerate().filter(|(_, rule)| is_chosen(rule));
    chosen.map(|(index, _)| format!("{list}/{index}")).collect()
}

/// Puts before each item of a list what `make` makes of it.
pub(super) fn insert_before(route: &mut Value, list: &str, mut make: impl FnMut(&Value) -> Option<Value>) {
    if let Some(items) = route.pointer_mut(list).and_then(Value::as_array_mut) {
        *items = std::mem::take(items).into_iter().flat_map(|item| make(&item).into_iter().chain([item])).collect();
    }
}

pub(super) fn remove_from(route: &mut Value, list: &str, is_ours: impl Fn(&Value) -> bool) {
    if let Some(items) = route.pointer_mut(list).and_then(Value::as_array_mut) {
        items.retain(|item| !is_ours(item));
    }
}

/// A rule's `key`, which has its alternative matches. A rule with none matches everything, as an empty match does.
pub(super) fn matches_of(rule: &Value, key: &str) -> Vec<Value> {
    let own = rule[key].items("");
    if own.is_empty() { vec![Value::Object(serde_json::Map::new())] } else { own.to_vec() }
}
