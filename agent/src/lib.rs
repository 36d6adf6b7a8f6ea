//! Ballast's agent and command line. They do the I/O, and `bundle_model` makes the decisions.
//!
//! ```text
//! git ─▶ GitRepo ─source─▶ Bundle ─targeting─▶ BundleDeployment ─deploy─▶ objects
//!                    ReplicaSets, Services, routes ◀─rollout─ Rollout
//! ```
//!
//! Each module uses only those below it:
//!
//! - `cli` has the commands, and `daemon` wires up the agent.
//! - `ui` is the web view.
//! - `operations` has what a person can ask for, such as a pause, and waits for the agent to confirm it.
//! - `query` has the reads that the commands share. It knows nothing of flags or terminals.
//! - `controllers` has one folder for each controller, and `server` the HTTP endpoints.
//! - `fetch` talks to Git and chart servers, and `render` runs Helm and kustomize.
//! - `storage` reads and writes the agent's records.
//! - `runtime` has the Kubernetes client, caches and queues.

mod cli;
mod controllers;
mod daemon;
mod fetch;
mod flags;
mod operations;
mod query;
mod render;
mod runtime;
mod server;
mod storage;
mod ui;

pub use cli::main;
