//! What a person can do from a page. A GET of an action's URL asks, and a POST does it.
//!
//! The URL names the revision that the page showed. An action is refused if that is no longer the current one.

mod dialog;
mod operation;
mod transcript;

use std::{fmt, rc::Rc};

use axum::response::Response;
use bundle_model::{
    api::SourceKind,
    view::{Name, Page, Tab},
};
use http::StatusCode;
use maud::{Markup, html};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_local;

use super::{App, access::Login, pages, reply, viewer::Viewer};
use crate::operations::OperationError;

pub use self::transcript::Transcript;

const PATH: &str = "/action?";
const MAX_FIELD: usize = 253;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verb {
    Sync,
    Pause,
    Resume,
    Repair,
    Approve,
    RollBack,
    /// Ends a rollback.
    Release,
    Prune,
    Promote,
    PromoteFull,
    Abort,
    Retry,
}

/// What an action is on.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
pub enum Kind {
    GitRepo,
    HelmOp,
    #[display("bundle")]
    Bundle,
    Rollout,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Action {
    pub verb: Verb,
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
    /// What the page showed: see [`bundle_model::view::revision_of`]. For an approval it is the Bundle's version, for a repair the
    /// BundleDeployment's, and for a Rollout its revision. A prune is bound to the list that it shows instead.
    pub revision: String,
    /// The commit to roll back to.
    pub to: Option<String>,
    /// The partition that is approved.
    pub partition: Option<String>,
    /// The cluster that is repaired, as namespace/name.
    pub cluster: Option<String>,
    /// The step at which a Rollout is promoted.
    pub step: Option<usize>,
}

/// What the person has filled in.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Answers {
    reason: String,
    /// Of a pause. Empty for no end.
    duration: String,
    /// The digest of the question that they have agreed to.
    agreed: String,
}

impl From<SourceKind> for Kind {
    fn from(kind: SourceKind) -> Self {
        if kind == SourceKind::GitRepo { Self::GitRepo } else { Self::HelmOp }
    }
}

impl Action {
    pub fn new(verb: Verb, kind: Kind, Name { namespace, name }: &Name, revision: &str) -> Self {
        let (namespace, name, revision) = (namespace.clone(), name.clone(), revision.into());
        Self { verb, kind, namespace, name, revision, to: None, partition: None, cluster: None, step: None }
    }

    /// Reads a path with its query. Anyone can send someone a link, so what a dialog repeats must be a name or a hash.
    pub fn parse(target: &str) -> Option<Self> {
        let action: Self = serde_urlencoded::from_str(target.strip_prefix(PATH)?).ok()?;
        let is_word = |text: &String| {
            text.len() <= MAX_FIELD && text.chars().all(|c| c.is_ascii_alphanumeric() || "-.:/".contains(c))
        };
        let are_words =
            [Some(&action.revision), action.to.as_ref(), action.cluster.as_ref()].into_iter().flatten().all(is_word);
        let suits = match action.verb {
            Verb::Sync => action.source_kind().is_some(),
            Verb::Pause | Verb::Resume | Verb::Release | Verb::Prune => action.kind != Kind::Rollout,
            Verb::RollBack => action.kind != Kind::Rollout && action.to.is_some(),
            Verb::Approve => action.kind == Kind::Bundle && action.partition.is_some(),
            Verb::Repair => action.kind == Kind::Bundle && action.cluster.is_some(),
            Verb::Promote | Verb::PromoteFull | Verb::Abort | Verb::Retry => action.kind == Kind::Rollout,
        };
        (action.subject().is_valid() && are_words && suits).then_some(action)
    }

    /// It stands out if it is the usual way to move on.
    pub fn button(&self) -> Markup {
        self.link(
            self.verb.label(),
            matches!(self.verb, Verb::Approve | Verb::Promote | Verb::Resume | Verb::Repair | Verb::Retry),
        )
    }

    pub fn plain_button(&self, label: &str) -> Markup {
        self.link(label, false)
    }

    /// To its dialog. The key keeps the keyboard's focus on the same action when the page changes.
    fn link(&self, label: &str, is_primary: bool) -> Markup {
        html! { a.button.primary[is_primary] href=(self) data-action data-key=(label) { (label) } }
    }

    fn subject(&self) -> Name {
        Name::new(&self.namespace, &self.name)
    }

    fn source_kind(&self) -> Option<SourceKind> {
        SourceKind::ALL.into_iter().find(|kind| Kind::from(*kind) == self.kind)
    }

    /// The page of what it is on.
    fn page(&self) -> Page {
        match self.source_kind() {
            Some(kind) => Page::Source(kind, self.subject()),
            None if self.kind == Kind::Bundle => Page::Bundle(self.subject(), Tab::Objects),
            None => Page::Rollout(self.subject()),
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PATH}{}", serde_urlencoded::to_string(self).map_err(|_| fmt::Error)?)
    }
}

impl Verb {
    fn label(self) -> &'static str {
        match self {
            Self::Sync => "Sync",
            Self::Pause => "Pause",
            Self::Resume => "Resume",
            Self::Repair => "Repair",
            Self::Approve => "Approve",
            Self::RollBack => "Roll back",
            Self::Release => "End the rollback",
            Self::Prune => "Prune",
            Self::Promote => "Promote",
            Self::PromoteFull => "Promote in full",
            Self::Abort => "Abort",
            Self::Retry => "Retry",
        }
    }
}

/// Shows the dialog. It changes nothing.
pub(super) async fn ask(app: &App, login: &Login, action: &Action) -> Response {
    let viewer = app.viewer(login.user());
    let trees = async { viewer.feed().await.ok()?.trees().await.ok() }.await;
    // If that cannot be told, the attempt itself will say.
    let view = if operation::is_allowed(&viewer, trees.as_deref(), action).await.unwrap_or(true) {
        dialog::question(action, trees.as_deref())
    } else {
        dialog::not_allowed(action)
    };
    respond(app, &viewer, &view)
}

pub(super) async fn perform(app: &App, login: &Login, action: Action, answers: Answers) -> Response {
    let viewer = app.viewer(login.user());
    let Some(permit) = viewer.begin_action() else {
        return reply::refusal(
            StatusCode::TOO_MANY_REQUESTS,
            "Nothing was done",
            &html! { "Wait for your other actions to end." },
        );
    };
    let (actor, transcript) = (viewer.clone(), Rc::new(Transcript::agreeing_to(&answers.agreed)));
    // A task of its own, so that closing the tab does not stop it halfway.
    let task = spawn_local(async move {
        let outcome: Result<(), OperationError> = async {
            let caller = actor.caller(vec![action.namespace.clone()], transcript.clone())?;
            Box::pin(operation::run(&caller, &action, &answers)).await
        }
        .await;
        drop(permit);
        dialog::outcome(&action, &answers, &transcript, outcome.err())
    });
    match task.await {
        Ok(view) => respond(app, &viewer, &view),
        Err(_) => reply::refusal(
            StatusCode::INTERNAL_SERVER_ERROR,
            "The outcome is not known",
            &html! { "Look at the page before you try again." },
        ),
    }
}

fn respond(app: &App, viewer: &Viewer, view: &pages::View) -> Response {
    reply::html(view.status, pages::document(Some(&pages::Frame::new(app, viewer, None)), view))
}
