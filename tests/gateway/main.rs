//! The real binary over real sockets. One test binary, so that it is linked once.

#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers of tests may panic too")]

mod agents;
mod chat;
mod commands;
mod demo;
mod failures;
mod parameters;
mod repeats;
mod responses;
mod sessions;
mod support;
mod uis;
mod vystak;
