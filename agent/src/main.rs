//! The `ballast` binary. It observes, asks `bundle_model` what to do, does it, and reports.
//!
//! ```text
//! git ─▶ GitRepo ─source─▶ Bundle ─target─▶ BundleDeployment ─deploy─▶ objects
//!                    ReplicaSets, Services, routes ◀─rollout─ Rollout
//! ```
//!
//! Each controller has a folder. They talk only through those resources, using the caches, queues
//! and clients of [`shared`]. [`render`] runs Helm and kustomize, and in a downstream
//! cluster [`uplink`] brings BundleDeployments from the hub. [`cli`] wires them together.

mod cli;
mod deploy;
mod render;
mod rollout;
mod shared;
mod source;
mod target;
mod uplink;

fn main() -> std::process::ExitCode {
    cli::main()
}
