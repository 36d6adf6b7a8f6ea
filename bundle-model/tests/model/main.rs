//! The model tier: tables and seeded properties, with no cluster.

#![allow(clippy::unwrap_used, reason = "a test's helper may fail as the test may")]

mod accepted;
mod access;
mod app;
mod bases;
mod cluster;
mod configuration;
mod deletion;
mod deploy;
mod explain;
mod field_places;
mod formats;
mod gates;
mod holds;
mod hub;
mod journal;
mod kustomize;
mod migration;
mod moves;
mod notifications;
mod order;
mod outside;
mod parsers;
mod peers;
mod places;
mod planner;
mod policies;
mod polling;
mod readiness;
mod reasons;
mod registries;
mod release;
mod render;
mod rereading;
mod rollback;
mod run;
mod schema;
mod source;
mod status;
mod support;
mod targeting;
mod teams;
mod values;
mod view;
mod yaml;
