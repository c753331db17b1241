//! Tests of the built `modhost` binary, from outside: its command line, its HTTP, and the processes that it leaves.

// The harness is test code too, though clippy sees that only in `#[test]` functions.
#![allow(clippy::unwrap_used)]

mod agents;
mod api;
mod archives;
mod audit;
mod bundles;
mod burrow;
mod burrow_services;
mod chaos;
mod check;
mod cleanup;
mod cli;
mod config;
mod confinement;
mod console;
mod crashes;
mod dev;
mod drop_ins;
mod embedding;
mod events;
mod examples;
mod extensions;
mod gateway;
mod harness;
mod health;
mod hooks;
mod import;
mod interop;
mod jobs;
mod keys;
mod lifecycle;
mod logs;
mod manifest_schema;
mod migrations;
mod models;
mod packages;
mod passthrough;
mod protocol;
mod remote;
mod replay;
mod routes;
mod scaling;
mod sdk;
mod servers;
mod services;
mod signatures;
mod skills;
mod sources;
mod starts;
mod streams;
mod swaps;
mod tutorial;
mod values;
mod watching;
