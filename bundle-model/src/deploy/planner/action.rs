//! What the planner asks of an executor, and what the executor replies.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::Value;

use crate::{
    api::ResourceRef,
    cause::Cause,
    deploy::{
        Answer, Autoscalers, Deletion, DeletionCause, Denial, IgnoreRule, Impact, Live, OwnedData, Permit, Subject,
    },
    manifest::Manifest,
    object::{Kind, ObjectId},
    render::Rendered,
    values::Inputs,
};

/// No object has this version, and the server disregards the precondition when it creates. So an
/// apply with it creates, or fails with a conflict: a new object needs no read first.
pub const CREATE_ONLY: &str = "1";

/// Each is answered with [`Reply::Done`], unless it names another reply.
#[derive(Debug, PartialEq)]
pub enum Action {
    /// Start watching those of these kinds that are served, and wait for their lists.
    Watch(BTreeSet<Kind>),
    /// Read objects from the server: [`Reply::Objects`].
    Read(Rights, Vec<ResourceRef>),
    /// List the pods of a hook's Job: [`Reply::HookPods`].
    ReadHookPods {
        namespace: String,
        job_uid: String,
    },
    /// Read the version's Helm values: [`Reply::Inputs`].
    ReadInputs,
    /// Render the version from those inputs, and store the result: [`Reply::NewRender`].
    Render,
    /// Look up the kinds that a render lacks the scope of, and store the result: [`Reply::ScopedRender`].
    ResolveScopes(Arc<Rendered>),
    /// Read a stored render: [`Reply::StoredRender`].
    ReadRender(String),
    /// Read the [`Rendered::excerpt`] of a stored render for some objects: [`Reply::StoredRender`].
    ReadExcerpt(String, BTreeSet<ObjectId>),
    /// Delete the bundle's stored renders, except these.
    CollectRenders(Vec<String>),
    SaveInventory,
    DeleteInventory,
    /// Create and label the release namespace. If the bundle declares it, it is not created bare.
    PrepareNamespace {
        is_declared: bool,
    },
    /// Annotate this version of a Namespace, so that it is never pruned.
    ProtectNamespace {
        name: String,
        version: String,
    },
    /// Apply objects, all at once, and wait until the watches show them: [`Reply::Written`].
    Apply(Batch),
    /// Ask whether the server would apply an object.
    DryRun(Box<Manifest>),
    /// Apply a hook over one version of its object, or over any if that is empty: [`Reply::Hook`].
    ApplyHook {
        manifest: Box<Manifest>,
        version: String,
    },
    /// Read what deleting these would affect, given the render of what stays: [`Reply::Impact`].
    ReadImpact {
        candidates: Vec<Candidate>,
        cause: DeletionCause,
        rendered: Option<Arc<Rendered>>,
    },
    /// Delete objects, each given with its API version, and wait until the watches show it: [`Reply::Deleted`].
    /// The data that they release is labelled as the bundle's if it is `adopted`.
    Delete {
        permits: Vec<(Permit, String)>,
        cause: DeletionCause,
        adopted: BTreeSet<ObjectId>,
    },
    /// Keep the garbage collector from deleting these claims. Those that are `adopted` are labelled as the bundle's.
    Release {
        claims: Vec<OwnedData>,
        adopted: BTreeSet<ObjectId>,
    },
    /// Ask the server how these objects differ from their manifests: [`Reply::Compared`].
    Compare {
        subjects: Vec<Subject>,
        rendered: Option<Arc<Rendered>>,
    },
    /// Let the deleted BundleDeployment go.
    RemoveFinalizer,
}

/// A list has one item for each object of the action, in the same order.
pub enum Reply {
    Done,
    /// An object of a kind that is not served is `None`.
    Objects(Vec<Result<Option<Value>, Cause>>),
    HookPods(Vec<Value>),
    /// `None` while the values that the hub sent are not those of this version.
    Inputs(Option<Inputs>),
    NewRender(Render),
    StoredRender(Arc<Rendered>),
    /// With the name of the stored copy.
    ScopedRender(Arc<Rendered>, String),
    /// `lag` is why the watches do not show them, if they do not.
    Written {
        results: Vec<Written>,
        lag: Option<Cause>,
    },
    Hook(Value),
    Impact(Box<Impact>),
    Deleted(Vec<Result<(), Cause>>),
    Compared(Vec<Result<Answer, Cause>>),
}

/// Whose rights a read has. Every write of a bundle's object has the bundle's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rights {
    Agent,
    Bundle,
}

#[derive(Clone)]
pub enum Render {
    /// `name` is that of the stored copy.
    Objects { rendered: Arc<Rendered>, name: String, is_upgrade: bool },
    /// The chart cannot be rendered until these CustomResourceDefinitions are served.
    NeedsDefinitions(Arc<Rendered>),
}

/// The objects of one turn.
#[derive(Debug, PartialEq)]
pub struct Batch {
    pub purpose: Purpose,
    pub(super) force: bool,
    pub autoscalers: Autoscalers,
    /// See [`crate::deploy::BundleContext::waiting_dependents`].
    pub overrides: Vec<String>,
    pub(super) writes: Vec<Write>,
    pub(super) rendered: Arc<Rendered>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Write {
    pub id: ObjectId,
    /// The manifest, if it is not exactly that of the render.
    pub adjusted: Option<Box<Manifest>>,
    pub kept: IgnoreRule,
}

impl Batch {
    /// Whether an object is replaced if its immutable fields differ.
    pub fn forces(&self, manifest: &Manifest) -> bool {
        self.force || manifest.is_forced()
    }

    /// Each manifest, with the fields that keep their live values.
    pub fn writes(&self) -> impl Iterator<Item = (&Manifest, &IgnoreRule)> {
        self.writes.iter().filter_map(|it| Some((it.adjusted.as_deref().or(self.rendered.get(&it.id))?, &it.kept)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Deploy,
    CorrectDrift,
}

/// What came of applying one object.
#[derive(Clone, Debug)]
pub enum Written {
    Applied(Box<Live>),
    /// Fields that others added were removed, which was all that a correction needed. Holds the new resourceVersion.
    Repaired(String),
    /// An annotation leaves it as it is. Holds its resourceVersion, unless it is not the bundle's to adopt.
    Skipped(Option<String>),
    Denied(Denial),
    /// An earlier object of its name is still being deleted.
    Terminating,
    Failed(Cause),
}

impl Written {
    /// The resourceVersion that the write has made.
    pub fn version(&self) -> Option<&str> {
        match self {
            Self::Applied(live) => Some(&live.resource_version),
            Self::Repaired(version) | Self::Skipped(Some(version)) => Some(version),
            _ => None,
        }
    }
}

/// An object that is put forward for deletion.
#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    pub id: ObjectId,
    pub api_version: String,
    pub live: Arc<Live>,
}

impl Candidate {
    pub fn deletion(&self, cause: DeletionCause) -> Deletion<'_> {
        Deletion { id: &self.id, live: &self.live, cause }
    }
}
