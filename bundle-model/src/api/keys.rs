//! Labels, annotations and finalizers.

/// Label on Bundles and BundleDeployments: the GitRepo that they come from.
pub const REPO_NAME: &str = "fleet.cattle.io/repo-name";
/// The same for a HelmOp.
pub const HELM_OP_NAME: &str = "fleet.cattle.io/fleet-helm-name";
/// Label on Bundles and BundleDeployments: the commit that last changed the bundle.
pub const COMMIT: &str = "fleet.cattle.io/commit";
pub const BUNDLE_NAME: &str = "fleet.cattle.io/bundle-name";
pub const BUNDLE_NAMESPACE: &str = "fleet.cattle.io/bundle-namespace";
pub const CLUSTER: &str = "fleet.cattle.io/cluster";
pub const CLUSTER_NAMESPACE: &str = "fleet.cattle.io/cluster-namespace";
pub const CONTENT_NAME: &str = "fleet.cattle.io/content-name";
pub const MANAGED: &str = "fleet.cattle.io/managed";
pub const CLUSTER_DISPLAY_NAME: &str = "management.cattle.io/cluster-display-name";

pub const GIT_REPO_FINALIZER: &str = "fleet.cattle.io/gitrepo-finalizer";
pub const HELM_OP_FINALIZER: &str = "fleet.cattle.io/helmop-finalizer";
pub const BUNDLE_FINALIZER: &str = "fleet.cattle.io/bundle-finalizer";
pub const BUNDLE_DEPLOYMENT_FINALIZER: &str = "fleet.cattle.io/bundle-deployment-finalizer";

/// Label on what installs Ballast itself.
pub const APPLICATION: &str = "app.kubernetes.io/name";

/// Label on a GitRepo or HelmOp: the team that its metrics name.
pub const TEAM: &str = "ballast.dev/team";

/// Annotation on a Cluster whose agent runs elsewhere, and dials in. It is also a label on those of its BundleDeployments
/// whose Bundle is in another namespace, since their team may not read the Cluster.
pub const JOINED: &str = "ballast.dev/joined";
/// Annotation on a Cluster that is being removed with its workloads: no bundle targets it.
pub const DRAINING: &str = "ballast.dev/draining";
/// Label on every object in which the agent stores something: what that is.
pub const STORE: &str = "ballast.dev/store";
/// Annotation on those objects: the version of their format.
pub const FORMAT: &str = "ballast.dev/format";

/// Annotation that `ballast migrate` puts on a source: the commit, or chart version, that Fleet had deployed. It is fetched first.
pub const MIGRATED_AT: &str = "ballast.dev/migrated-at";
/// Annotation on a Bundle: what its fleet.yaml says that has no effect, one note to a line.
pub const IGNORED: &str = "ballast.dev/ignored";
/// Annotation on a Bundle with downloaded charts: a digest of all that decided its content.
pub const CONTENT_CACHE_KEY: &str = "ballast.dev/recipe";
/// Annotation on a Bundle with kustomizations: those that it deploys with no fleet.yaml of their own, as a JSON list.
pub const KUSTOMIZATIONS: &str = "ballast.dev/kustomizations";
/// Annotation on a BundleDeployment: a resourceVersion from when its newest version was staged.
pub const STAGED_AT: &str = "ballast.dev/staged-at";
/// Annotation on a Bundle, and on the Rollouts rendered from it: the Intervention that has rolled it back.
pub const ROLLBACK: &str = "ballast.dev/rollback";
/// Annotation that a person puts on a BundleDeployment to let its deletion finish although a delete hook has failed.
pub const SKIP_HOOKS: &str = "ballast.dev/skip-hooks";
/// Annotation that `ballast prune` puts on a BundleDeployment, so that one version does not wait for its siblings.
pub const PRUNE_NOW: &str = "ballast.dev/prune-now";
/// Annotation that `ballast repair` puts on a BundleDeployment. Each new value asks for one correction of its drift.
pub const REPAIR: &str = "ballast.dev/repair";
/// Annotation that `ballast wait` puts on a BundleDeployment. Each new value asks the joined cluster for a heartbeat.
pub const CHECK_IN: &str = "ballast.dev/check-in";
/// Annotation on a Bundle or BundleDeployment that is being deleted: the name of a [`super::DeletionReason`].
pub const DELETION_REASON: &str = "ballast.dev/departure";
/// Annotation on a Bundle: a digest of the targets under which its removal was confirmed.
pub const CONFIRMED_REMOVAL: &str = "ballast.dev/confirmed-removal";
/// Annotation on a Namespace that must not be pruned, since it holds what is not ours to delete.
pub const PRUNE_PROTECTION: &str = "ballast.dev/shelter";

/// Label on every deployed object: the bundle that owns it. Watches select on it.
pub const OWNER: &str = "ballast.dev/bundle";
/// Annotation on a hook's object: the run that created it.
pub const HOOK_RUN: &str = "ballast.dev/hook-run";
/// Annotation on a deployed object: its bundle's `ignore.conditions`, as JSON. A watch serves every
/// bundle, so an object has to carry what its readiness is judged by.
pub const IGNORED_CONDITIONS: &str = "ballast.dev/ignored-conditions";
/// Annotation on a deployed object: the one of its bundle's `healthChecks` that is for its kind, as JSON.
pub const HEALTH_CHECK: &str = "ballast.dev/health-check";
/// Annotation on an object that Ballast has made from another of the bundle: the name of that.
pub const COPY_OF: &str = "ballast.dev/copy-of";
/// Annotation that a person puts on a ConfigMap or Secret in Git, so that a change to it is no new revision.
pub const EXCLUDE_FROM_REVISION: &str = "ballast.dev/exclude-from-revision";
/// Annotation on a ConfigMap or Secret whose copies Rollouts use: what their names are hashed with.
pub const COPY_SALT: &str = "ballast.dev/copy-salt";
/// Fleet's annotation and label on a deployed object, kept for the scripts that read them.
pub const SET_ID: &str = "objectset.rio.cattle.io/id";
pub const SET_HASH: &str = "objectset.rio.cattle.io/hash";

/// The server-side apply field manager of every deployed object.
pub const FIELD_MANAGER: &str = "ballast";
