//! The real binary over real sockets. One test binary, so that it is linked once.

#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers of tests may panic too")]

mod addresses;
mod agents;
mod approvals;
mod bus;
mod chat;
mod client_tools;
mod commands;
mod console;
mod credentials;
mod demo;
mod described;
mod endpoint;
mod endpoint_push;
mod endpoint_versions;
mod failures;
#[cfg(target_os = "linux")]
mod faults;
mod files;
mod fleet;
mod formats;
mod frameworks;
mod health;
mod hops;
mod hosted;
mod keys;
mod lifecycle;
mod limits;
mod long_turns;
mod mcp;
mod memory;
mod messages;
mod nats_setups;
mod odd_input;
mod parameters;
mod people;
mod providers;
mod repeats;
mod replicas;
mod responses;
mod sessions;
mod sharing;
mod slack;
mod store;
mod structured;
mod support;
mod telemetry;
mod tls;
mod uis;
mod vystak;
