//! `check`: what is wrong with the configuration or an agent, and how to fix it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::join_all;
use futures_util::{FutureExt, TryFutureExt};

use super::{ConfigArgs, printable};
use crate::a2a::{Card, Dialect, NO_PROFILE, Skill, vystak};
use crate::agents::{Agent, AgentStatus, HostedAgent, RemoteAgent, Replica, http_client};
use crate::auth::Issuer;
use crate::channels::Slack;
use crate::config::{AddressSource, AgentConfig, Config};
use crate::nats;
use crate::store::JetStream;
use crate::telemetry::Logger;
use crate::turn::Error;

const HEADINGS: [&str; 6] = ["AGENT", "ADDRESS", "DIALECT", "STREAMING", "ROUND TRIP", "SKILLS"];

pub async fn check(args: ConfigArgs, offline: bool, run_turns: bool) -> Result<()> {
    let config = args.load()?;
    config.check_exposure()?;
    for warning in &config.warnings {
        println!("warning: {warning}");
    }
    if let Some(store) = config.store.as_ref().filter(|_| !offline) {
        let label = format!("the store at {}", store.address());
        let client = nats::connect(store).await.with_context(|| format!("cannot reach {label}"))?;
        ensure!(client.server_info().jetstream, "{label} has no JetStream; start it with -js");
        let usable = JetStream::check(store, config.limits.store as u64).await;
        usable.with_context(|| format!("cannot use {label}"))?;
    }
    for issuer in config.issuers.iter().filter(|_| !offline) {
        if let Err(error) = Issuer::new(issuer, &[])?.keys.refreshed().await {
            let (name, why) = (&issuer.access.name, printable(&error.detail.unwrap_or_default()));
            anyhow::bail!("cannot fetch the keys of the issuer '{name}': {why}");
        }
    }
    let hosted = || config.agents.iter().filter_map(|agent| Some((agent, agent.hosted.as_ref()?)));
    // The log shows the progress of an installation.
    let has_python = hosted().any(|(_, hosted)| hosted.python.is_some());
    let logger = has_python.then(|| Logger::start(args.server_args.log_format));
    let http = http_client()?;
    let (mut rows, mut probes) = (Vec::new(), Vec::new());
    for agent in &config.agents {
        if let Some(hosted) = &agent.hosted {
            let hosted = HostedAgent::new(agent, hosted, config.limits, &http)
                .context(agent.name.short.clone())?;
            rows.push(vec![config.label(agent), hosted.address()]);
            probes.push(probe_hosted(hosted).map_ok(|cells| (cells, None)).boxed());
        }
        for replica in RemoteAgent::new(agent, config.limits, &http)?.replicas {
            rows.push(vec![config.label(agent), replica.address()]);
            probes.push(probe_replica(replica, run_turns).boxed());
        }
    }
    let address_count = rows.len() + usize::from(config.slack_credentials().is_some());
    let results = if offline { Vec::new() } else { join_all(probes).await };
    drop(logger);
    let (mut errors, mut trials) = (Vec::new(), Vec::new());
    for (row, result) in rows.iter_mut().zip(results) {
        match result {
            Ok((cells, trial)) => {
                trials.extend(
                    trial.map(|findings| format!("{}:\n  {}", row[0], findings.join("\n  "))),
                );
                row.extend(cells);
            }
            Err(error) => {
                errors.push(format!("{}: {}", row[0], explain(error)));
                row.push("FAILED".into());
            }
        }
    }
    let headings = if offline { &HEADINGS[..2] } else { &HEADINGS };
    rows.insert(0, headings.iter().map(ToString::to_string).collect());
    print_table(&rows);
    let hashes =
        hosted().map(|(agent, hosted)| vec![config.label(agent), hosted.fingerprint.hash()]);
    if hosted().next().is_some() {
        println!();
        print_table(&[vec![vec!["HOSTED AGENT".into(), "HASH".into()]], hashes.collect()].concat());
    }
    if let Err(error) = check_slack(&config, offline).await {
        errors.push(format!("Slack: {error:#}"));
    }
    for text in trials.iter().chain(&errors) {
        println!("\n{}", printable(text));
    }
    let is_on_platform =
        |agent: &AgentConfig| agent.address_source == AddressSource::VystakPlatform;
    if !errors.is_empty() && config.agents.iter().any(is_on_platform) {
        println!("\nIf you mean to run this project with `up`, check it with `check --up`.");
    }
    ensure!(errors.is_empty(), "{} of {address_count} addresses cannot be used", errors.len());
    let agents_answer = if offline { "" } else { ", and every agent answers" };
    println!("\nThe configuration is valid{agents_answer}.");
    Ok(())
}

/// Returns the table's cells from DIALECT to SKILLS, and with `run_turns` what those have shown.
async fn probe_replica(
    replica: Arc<Replica>,
    run_turns: bool,
) -> Result<([String; 4], Option<[&'static str; 3]>), Error> {
    let (settings, round_trip) = replica.probe().await.map_err(|(_, error)| error)?;
    let trial = if run_turns { Some(replica.run_trial().await?) } else { None };
    let (card, on_nats) = (settings.card.as_deref(), replica.is_on_nats());
    let dialect = match settings.dialect {
        Dialect::V01 if on_nats => "NATS events".into(),
        _ if on_nats => "NATS single reply".into(),
        // Only sending a message would tell 0.1 from 0.3.
        Dialect::V03 if !card.is_some_and(Card::declares_version) => "A2A 0.3 or earlier".into(),
        dialect if *settings.profile == vystak::PROFILE => format!("{dialect} (Vystak)"),
        dialect if *settings.profile != NO_PROFILE => {
            format!("{dialect} ({})", settings.profile.name)
        }
        dialect => dialect.to_string(),
    };
    let streams = card.map(Card::supports_streaming).or(on_nats.then_some(settings.streaming));
    let streaming = streams.map_or("unknown", |streams| if streams { "yes" } else { "no" });
    let skills = card.map_or("(no card)".into(), |card| skill_ids(card.skills()));
    Ok((
        [dialect, streaming.into(), millis(round_trip), printable(&skills).replace('\n', " ")],
        trial,
    ))
}

/// Returns the table's cells from DIALECT to SKILLS.
async fn probe_hosted(hosted: HostedAgent) -> Result<[String; 4], Error> {
    let round_trip = hosted.probe().await?;
    let AgentStatus { dialect, skills, .. } = hosted.status();
    Ok([dialect.unwrap_or_default(), "yes".into(), millis(round_trip), skill_ids(skills)])
}

async fn check_slack(config: &Config, offline: bool) -> Result<()> {
    if let Some((slack, credentials)) = config.slack.as_ref().zip(config.slack_credentials()) {
        let bot = if offline { "the bot".into() } else { Slack::probe(credentials).await? };
        let agents = config.agents.iter().filter(|agent| slack.agents.contains(&agent.name));
        let agents: Vec<_> = agents.map(|agent| config.label(agent)).collect();
        let summary = format!("{bot} at {} reaches {}", credentials.api_url, agents.join(", "));
        println!("\nSlack: {}", printable(&summary));
    }
    Ok(())
}

fn skill_ids(skills: impl IntoIterator<Item = Skill>) -> String {
    skills.into_iter().map(|skill| skill.id).collect::<Vec<_>>().join(", ")
}

fn explain(error: Error) -> String {
    match &error.detail {
        Some(detail) => format!("{error}\n  ({})", detail.trim()),
        None => error.message,
    }
}

fn millis(time: Duration) -> String {
    format!("{:.1} ms", time.as_secs_f64() * 1000.0)
}

fn print_table(rows: &[Vec<String>]) {
    let width = |at: usize| rows.iter().filter_map(|row| Some(row.get(at)?.chars().count())).max();
    for row in rows {
        let pad = |(at, cell)| format!("{cell:0$}", width(at).unwrap_or(0).min(80));
        println!("{}", row.iter().enumerate().map(pad).collect::<Vec<_>>().join("  ").trim_end());
    }
}
