//! Throwaway Kubernetes control planes, for Ballast's tests and its demo.
//!
//! A [`World`] is a real etcd, API server and controller manager on loopback, a real Git server, and
//! the real agent. Only the [`Kubelet`] is simulated. Everything runs in a [`Sandbox`], which ends it
//! however this process ends. Nothing here reads the user's kubeconfig or Git configuration.

mod agent;
mod audit;
mod baseline;
mod browser;
mod build;
mod cli;
mod cluster;
mod control_plane;
mod etcd;
mod git;
mod gitea;
mod hosted_registry;
mod inbox;
mod kubelet;
mod meter;
mod pki;
mod pool;
mod proxy;
mod samples;
mod sandbox;
mod services;
mod showcase;
mod tls;
mod tools;
mod view_timing;
mod wait;
mod web;
mod web_view;
mod world;

pub use agent::Agent;
pub use audit::{AuditLog, Request};
pub use browser::Browser;
pub use build::{build_agent, image_environment};
pub use cli::Run;
pub use cluster::Cluster;
pub use git::{GitServer, Repo};
pub use gitea::Gitea;
pub use hosted_registry::HostedRegistry;
pub use inbox::{Delivery, Inbox};
pub use kubelet::{Kubelet, Node};
pub use meter::Meter;
pub use proxy::{Call, Fault, Proxy};
pub use rustix::process::Signal;
pub use samples::Samples;
pub use sandbox::Sandbox;
pub use services::{Registry, Sshd, ssh_key, start_identity_provider, start_proxy};
pub use showcase::Showcase;
pub use tools::Tools;
pub use view_timing::ViewTimer;
pub use wait::wait_for;
pub use web::WebServer;
pub use web_view::WebView;
pub use world::World;
