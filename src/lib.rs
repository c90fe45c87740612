//! A gateway between OpenAI clients and A2A agents. `docs/architecture.md` is the map.
//!
//! This crate is an application: [`run`] is its whole Rust API.

mod a2a;
mod agents;
mod auth;
mod broker;
mod channels;
mod cli;
mod config;
mod counter;
mod demo;
mod digest;
mod gateway;
mod json;
mod nats;
mod owner;
mod pattern;
mod responses;
mod server;
mod session;
mod share;
mod store;
mod stored;
mod telemetry;
mod turn;
mod usage;

pub use cli::run;

/// Property tests try the same cases on every run.
#[cfg(test)]
fn seeded(seed: u64, cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config {
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        ..Config::with_cases(cases)
    }
}
