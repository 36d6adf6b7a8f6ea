//! What a command finds in the cluster about an object that is not ready. It is read on demand with the caller's rights,
//! and is never stored.

use itertools::Itertools;
use serde::Serialize;
use serde_json::Value;

use super::{
    events::ObjectEvent,
    pods::{PodTrouble, redact},
};
use crate::{
    api::is_zero,
    object::{Lookup, container_statuses},
    text::{clip, some_of},
};

const MAX_LINE: usize = 512;
const MAX_FINALIZERS: usize = 10;

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_zero")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Evidence {
    /// What holds up its deletion.
    pub finalizers: Vec<String>,
    /// Of a Namespace that is being deleted, what Kubernetes says is left in it.
    pub remaining: Vec<String>,
    /// Its newest pod that has something wrong.
    pub pod: Option<PodTrouble>,
    pub events: Vec<ObjectEvent>,
    pub log: Option<LogTail>,
    #[serde(skip)]
    #[serde_with(skip_apply)]
    pub gaps: Vec<Gap>,
}

/// The end of one container's log.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct LogTail {
    pub pod: String,
    pub container: String,
    /// It is the log of the run before the current one.
    pub previous: bool,
    pub lines: Vec<String>,
}

/// Why some evidence is absent.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Gap {
    #[display("you may not read {_0}")]
    Forbidden(String),
    #[display("cannot read {what}: {}", clip(cause, MAX_LINE))]
    Unreadable { what: String, cause: String },
    #[display("there are more {_0} than were read")]
    TooMany(String),
    /// The bundle read a Secret.
    #[display("messages and logs may quote a Secret")]
    Withheld,
    /// A failed Job has no pod left.
    #[display("its pods have been deleted, and their logs with them")]
    PodsGone,
}

impl Evidence {
    /// Starts with what the object itself says of its deletion.
    pub fn of(object: &Value) -> Self {
        if object.text("/metadata/deletionTimestamp").is_empty() {
            return Self::default();
        }
        let is_namespace = object["kind"] == "Namespace";
        let of_namespace = object.items("/spec/finalizers").iter().filter(|_| is_namespace);
        let finalizers = object.items("/metadata/finalizers").iter().chain(of_namespace).filter_map(Value::as_str);
        let remaining = object.items("/status/conditions").iter().filter(|it| is_namespace && it["status"] == "True");
        Self {
            finalizers: finalizers.take(MAX_FINALIZERS).map_into().collect(),
            remaining: remaining.map(|condition| clip(condition.text("/message"), MAX_LINE)).collect(),
            ..Self::default()
        }
    }

    /// Drops all that may quote a value of a sensitive render. Names, reasons and exit codes stay.
    pub fn withhold(&mut self) {
        let before = self.clone();
        for event in &mut self.events {
            redact(&mut event.reason, &mut event.message);
        }
        self.pod.iter_mut().for_each(PodTrouble::withhold);
        self.log = None;
        if *self != before {
            self.gaps.push(Gap::Withheld);
        }
    }

    /// All but the log, one finding to a line.
    pub fn causes(&self) -> Vec<String> {
        let plural = if self.finalizers.len() > 1 { "s" } else { "" };
        let finalizers = (!self.finalizers.is_empty())
            .then(|| format!("its deletion waits for the finalizer{plural} {}", self.finalizers.join(", ")));
        let (pod, events) = (self.pod.iter().map(ToString::to_string), self.events.iter().map(ToString::to_string));
        finalizers.into_iter().chain(self.remaining.clone()).chain(pod).chain(events).unique().collect()
    }

    /// What is absent and why. Missing rights share one line. `reveal` is the command that shows what is withheld.
    pub fn notes(&self, reveal: &str) -> Vec<String> {
        let forbidden =
            self.gaps.iter().filter_map(|gap| if let Gap::Forbidden(what) = gap { Some(what) } else { None });
        let forbidden = some_of(forbidden.unique(), " or ");
        let note = |gap: &Gap| match gap {
            Gap::Forbidden(_) => format!("{}, which may say more", Gap::Forbidden(forbidden.clone())),
            Gap::Withheld => format!("{gap}; `{reveal}` shows them"),
            _ => gap.to_string(),
        };
        self.gaps.iter().map(note).unique().collect()
    }
}

impl LogTail {
    /// How many lines it has at most.
    pub const LINES: u16 = 10;

    /// The log to read for a container that has crashed. It has no lines yet.
    pub fn of_crash(trouble: &PodTrouble) -> Option<Self> {
        let previous = trouble.exit.as_ref()?.previous;
        Some(Self { pod: trouble.name.clone(), container: trouble.container.clone(), previous, lines: Vec::new() })
    }

    /// The log to read for a hook that has run out of time: that of the last container to start.
    pub fn of_running(pod: &Value) -> Option<Self> {
        let is_running = |status: &&Value| status["state"].get("running").is_some();
        let main = pod.items("/status/containerStatuses").iter().find(is_running);
        let container = main.or_else(|| container_statuses(pod).filter(is_running).last())?.text("/name").into();
        Some(Self { pod: pod.text("/metadata/name").into(), container, ..Self::default() })
    }

    /// Takes the last lines of a text, each cut to a length. Control characters stay, for whoever shows it to escape.
    pub fn with_text(self, text: &str) -> Self {
        let cut = |line: &str| match line.floor_char_boundary(MAX_LINE) {
            end if end < line.len() => format!("{}...", &line[..end]),
            _ => line.to_owned(),
        };
        Self { lines: text.trim_end().lines().tail(Self::LINES.into()).map(cut).collect(), ..self }
    }
}
