//! Why something is not as it should be. Code looks at the [`Reason`]; text is made at the edge and never read back.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{object::ObjectId, origin, text::some_of, yaml::Segment};

/// The `reason` of a condition. Programs rely on these names, which docs/status.md lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    /// Work is under way, and needs nobody's help.
    Waiting,
    Paused,
    /// A Schedule with `deny` is in one of its windows.
    Frozen,
    /// Schedules allow changes only at other times.
    OutsideWindow,
    /// A partition must stay Ready for a while before the next one starts.
    Soaking,
    /// The next partition waits for `ballast approve`.
    AwaitingApproval,
    /// Everything is applied, and what has left Git is about to be deleted.
    Pruning,
    /// Everything is applied, and pruning waits for the rest of the commit, since objects may have moved there.
    PruneWaiting,
    /// The same, but another bundle of the commit is broken or held back, so the wait will not end by itself.
    PruneBlocked,
    DependencyNotReady,
    InvalidSpec,
    /// A Secret or ConfigMap with Helm values is missing or malformed.
    InputFailed,
    /// A file that SOPS has encrypted cannot be decrypted.
    DecryptionFailed,
    RenderFailed,
    KindNotServed,
    /// The API server rejects the object, or the object belongs to someone else.
    Refused,
    /// An admission webhook or policy denies the object.
    Denied,
    /// The API server cannot call an admission webhook that guards the object.
    WebhookUnavailable,
    /// A ResourceQuota allows no more objects of the kind.
    QuotaFull,
    NamespaceMissing,
    /// The bundle's account lacks a right.
    Forbidden,
    /// Another bundle wants the same object.
    Contested,
    /// A hook or a Job has failed or timed out. Only a new version goes on from there.
    ReleaseFailed,
    /// `helm.timeoutSeconds` has passed, and the objects may yet become ready.
    TimedOut,
    /// `ballast rollback` holds the source, or one of its bundles, at an earlier commit.
    Rollback,
    /// `helm.atomic` has undone the version.
    RolledBack,
    /// One of the agent's own records is gone.
    RecordMissing,
    /// One of the agent's own records is damaged or too large.
    RecordInvalid,
    /// The API server or the agent's machine is at fault, not the bundle.
    Unavailable,
    /// Something changed between a read and a write, so the work is planned again.
    Conflict,
    NotReady,
    Modified,
    OutOfSync,
    /// A deployed object has failed, as opposed to being on its way.
    ObjectFailed,
    /// A Rollout is at a pause step that has no duration.
    AwaitingPromotion,
    /// A Rollout's update was aborted.
    Aborted,
    /// The GitRepo's remote does not answer, or lacks the branch or revision.
    FetchFailed,
    /// The commit that was fetched is not signed as `spec.verify` demands.
    Unverified,
    /// Part of a commit could not be turned into Bundles.
    SyncFailed,
    /// The Bundle's targets name a missing ClusterGroup, or its name is too long to label its objects.
    InvalidTargets,
    /// The Bundle's `rolloutStrategy` cannot be followed.
    InvalidStrategy,
    /// The files in the Bundle's `spec.resources` cannot be stored.
    InvalidResources,
    /// The Bundle's values could not be read, or its BundleDeployments could not be written.
    PropagationFailed,
    /// A removal looks like a mistake, and waits for `ballast prune`.
    RemovalUnconfirmed,
    /// A staged release has stopped, because a canary was aborted.
    Halted,
    /// The Bundle or Cluster is being deleted.
    Removing,
    /// A joined cluster's agent has stopped sending heartbeats.
    ClusterSilent,
    /// A Notifier cannot reach its receiver, or is refused by it.
    DeliveryFailed,
    /// Something was accepted, but has no effect or may not work as meant.
    Warning,
    /// Nothing more exact is known. Earlier releases gave this reason for every failure.
    Error,
}

impl Reason {
    pub fn name(self) -> String {
        format!("{self:?}")
    }

    /// Returns `None` for a name that this release does not know, such as one from a newer agent.
    pub fn named(name: &str) -> Option<Self> {
        serde_json::from_value(name.into()).ok()
    }

    /// Whether a server is at fault and not the bundle, so that the same request may succeed soon.
    pub fn is_outage(self) -> bool {
        matches!(self, Self::Unavailable | Self::WebhookUnavailable)
    }

    pub fn is_of_gate(self) -> bool {
        matches!(self, Self::Paused | Self::Frozen | Self::OutsideWindow | Self::Soaking | Self::AwaitingApproval)
    }

    pub fn is_of_admission(self) -> bool {
        matches!(self, Self::Denied | Self::WebhookUnavailable)
    }

    /// Whether something has gone wrong, as opposed to being unfinished or held back on purpose.
    pub fn is_failure(self) -> bool {
        use Reason as R;
        let is_under_way = matches!(
            self,
            R::Waiting | R::Pruning | R::PruneWaiting | R::Removing | R::Conflict | R::DependencyNotReady
        );
        let is_held =
            self.is_of_gate() || matches!(self, R::Rollback | R::PruneBlocked | R::OutOfSync | R::AwaitingPromotion);
        !is_under_way && !is_held && !matches!(self, R::NotReady | R::Modified | R::Warning)
    }
}

/// Where in a repository a fault is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// From the repository's root, the bundle's folder or the chart's, whichever the step that failed works in.
    pub file: String,
    /// From 1, or 0 if it is not known.
    pub line: usize,
    /// The path of a field in the file, from which its line can be found.
    pub field: Vec<Segment>,
    /// The index in a `List` document, and in any `List` within that.
    #[serde(default)]
    pub items: Vec<usize>,
}

impl Place {
    /// Stands for the bundle's options file, whatever that is called.
    pub const OPTIONS_FILE: &str = "fleet.yaml";

    pub fn new(file: &str, line: usize) -> Self {
        Self { file: file.into(), line, ..Self::default() }
    }

    /// An option of the bundle, such as `helm.chart`.
    pub fn option(path: &str) -> Self {
        Self {
            field: path.split('.').map(|key| Segment::Key(key.into())).collect(),
            ..Self::new(Self::OPTIONS_FILE, 0)
        }
    }

    /// The place that a manifest's stored `origin` stands for.
    pub fn of_origin(stored: &str) -> Self {
        let origin::Decoded { file, line, items } = origin::decode(stored);
        Self { items, ..Self::new(file, line) }
    }
}

/// The field is left out, since messages name it.
impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        if self.line > 0 {
            write!(f, ":{}", self.line)?;
        }
        self.items.iter().try_for_each(|index| write!(f, ", item {index}"))
    }
}

/// It is shown as `object (place): message`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cause {
    pub reason: Reason,
    pub object: Option<Box<ObjectId>>,
    pub place: Option<Box<Place>>,
    /// False if the message itself says where the fault is, so that the place is not shown twice.
    pub shows_place: bool,
    pub message: String,
    /// The names of the webhooks and policies that refused the object. They are never shown.
    #[serde(skip)]
    pub refusers: Box<[String]>,
}

impl Cause {
    pub fn new(reason: Reason, message: impl fmt::Display) -> Self {
        Self {
            reason,
            object: None,
            place: None,
            shows_place: false,
            message: message.to_string(),
            refusers: [].into(),
        }
    }

    pub fn warning(message: impl fmt::Display) -> Self {
        Self::new(Reason::Warning, message)
    }

    pub fn kind_not_served((api_version, kind): &crate::object::Kind) -> Self {
        Self::new(Reason::KindNotServed, format!("the cluster does not serve the kind {kind} in {api_version}"))
    }

    pub fn about(self, object: &ObjectId) -> Self {
        Self { object: Some(object.clone().into()), ..self }
    }

    /// Places it at the `origin` of a manifest.
    pub fn at(self, origin: &str) -> Self {
        self.in_place(Place::of_origin(origin))
    }

    pub fn in_place(self, place: Place) -> Self {
        Self { place: Some(place.into()), shows_place: true, ..self }
    }

    /// Records a place that the message already names in its own words.
    pub fn naming(self, place: Place) -> Self {
        Self { shows_place: false, ..self.in_place(place) }
    }

    /// Starts the text with what was being done, or with the member that a roll-up quotes.
    pub fn prefixed(self, prefix: impl fmt::Display) -> Self {
        Self { message: format!("{prefix}: {self}"), object: None, shows_place: false, ..self }
    }

    /// Several causes as one, led by the first that is not an outage. Returns `None` if there are none.
    pub fn join(mut causes: Vec<Self>) -> Option<Self> {
        causes.sort_by_key(|cause| (cause.reason == Reason::Conflict, cause.reason.is_outage()));
        let (first, rest) = causes.split_first()?;
        let messages = std::iter::once(first.message.clone()).chain(rest.iter().map(Self::to_string));
        Some(Self { message: some_of(messages, "; "), ..first.clone() })
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.object, self.place.as_ref().filter(|_| self.shows_place)) {
            (Some(object), Some(place)) => write!(f, "{object} ({place}): ")?,
            (Some(object), None) => write!(f, "{object}: ")?,
            (None, Some(place)) => write!(f, "{place}: ")?,
            (None, None) => {}
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Cause {}
