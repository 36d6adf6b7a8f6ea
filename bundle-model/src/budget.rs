//! Disruption budgets, shared by staged releases and canaries: nothing healthy is taken out of service while
//! the allowed number is already unavailable.

use serde_json::Value;

/// A number, or a percentage of a total.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allowance {
    Count(i64),
    Percent(i64),
}

impl Allowance {
    pub fn parse(value: &Value) -> Option<Self> {
        let number = |text: &str| text.parse::<i32>().ok().map(i64::from).filter(|number| *number >= 0);
        let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
        text.strip_suffix('%')
            .map_or_else(|| number(&text).map(Self::Count), |percent| number(percent).map(Self::Percent))
    }

    pub fn rounded_down(self, total: i64) -> i64 {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => total * percent / 100,
        }
    }

    pub fn rounded_up(self, total: i64) -> i64 {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => (total * percent + 99) / 100,
        }
    }
}

/// How many healthy members may be taken out of service now.
pub fn spare(healthy: i64, wanted: i64, max_unavailable: i64) -> i64 {
    (healthy - (wanted - max_unavailable)).max(0)
}
