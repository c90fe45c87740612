//! `check`: what is wrong with the configuration or an agent, and how to fix it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::FutureExt;
use futures_util::future::join_all;

use super::printable;
use crate::a2a::Dialect;
use crate::agents::{Agent, HostedAgent, RemoteAgent, Replica, http_client};
use crate::channels::Slack;
use crate::config::Config;
use crate::nats;
use crate::turn::Error;

const HEADINGS: [&str; 6] = ["AGENT", "ADDRESS", "DIALECT", "STREAMING", "ROUND TRIP", "SKILLS"];

pub async fn check(config: Config, offline: bool) -> Result<()> {
    config.check_exposure()?;
    for warning in &config.warnings {
        println!("warning: {warning}");
    }
    if let Some(store) = config.store.as_ref().filter(|_| !offline) {
        let place = format!("the store at {}", store.address());
        let client = nats::connect(store).await.with_context(|| format!("cannot reach {place}"))?;
        ensure!(client.server_info().jetstream, "{place} has no JetStream; start it with -js");
    }
    let http = http_client()?;
    let (mut places, mut findings) = (Vec::new(), Vec::new());
    for agent in &config.agents {
        if let Some(hosted) = &agent.hosted {
            let hosted = HostedAgent::new(agent, hosted, config.limits, &http)
                .context(agent.name.short.clone())?;
            places.push((config.label(agent), hosted.address()));
            findings.push(try_out(hosted, offline).boxed());
        }
        for replica in RemoteAgent::new(agent, config.limits, &http)?.replicas {
            places.push((config.label(agent), replica.address()));
            findings.push(contact(replica, offline).boxed());
        }
    }
    let findings = join_all(findings).await;
    let headings = HEADINGS.iter().take(if offline { 2 } else { HEADINGS.len() });
    let mut rows = vec![headings.map(|heading| heading.to_string()).collect::<Vec<_>>()];
    let mut faults = Vec::new();
    for ((label, address), finding) in places.iter().zip(findings) {
        let cells = finding.unwrap_or_else(|fault| {
            faults.push(format!("{label}: {fault}"));
            vec!["FAILED".into()]
        });
        rows.push([vec![label.clone(), address.clone()], cells].concat());
    }
    print_table(&rows);
    match try_slack(&config, offline).await {
        Ok(Some(finding)) => println!("\nSlack: {}", printable(&finding)),
        Ok(None) => {}
        Err(fault) => faults.push(format!("Slack: {fault:#}")),
    }
    for fault in &faults {
        println!("\n{}", printable(fault));
    }
    match faults.len() {
        0 => println!(
            "\nThe configuration is valid{}.",
            if offline { "" } else { ", and every agent answers" }
        ),
        count => {
            let all = places.len() + usize::from(config.slack_credentials().is_some());
            bail!("{count} of {all} addresses cannot be used")
        }
    }
    Ok(())
}

async fn contact(remote: Arc<Replica>, offline: bool) -> Result<Vec<String>, String> {
    if offline {
        return Ok(Vec::new());
    }
    let (profile, round_trip) = remote.probe().await.map_err(explain)?;
    let card = profile.card.as_deref();
    let dialect = match profile.dialect {
        Dialect::V01 if remote.is_on_nats() => "NATS events".into(),
        _ if remote.is_on_nats() => "NATS single reply".into(),
        // Only a message would tell 0.1 from 0.3.
        Dialect::V03 if card.is_none_or(|card| !card.declares_version()) => {
            "A2A 0.3 or earlier".into()
        }
        dialect if profile.is_vystak => format!("{dialect} (Vystak)"),
        dialect => dialect.to_string(),
    };
    let streams = card
        .map(|card| card.supports_streaming())
        .or(remote.is_on_nats().then_some(profile.streaming));
    let streaming = streams.map_or("unknown", |streams| if streams { "yes" } else { "no" });
    let skills = card.iter().flat_map(|card| card.skills());
    let skills: Vec<_> = skills.map(|skill| skill.id).collect();
    let skills = if card.is_some() {
        printable(&skills.join(", ")).replace('\n', " ")
    } else {
        "(no card)".into()
    };
    Ok(vec![dialect, streaming.into(), millis(round_trip), skills])
}

async fn try_out(hosted: HostedAgent, offline: bool) -> Result<Vec<String>, String> {
    if offline {
        return Ok(Vec::new());
    }
    let round_trip = hosted.probe().await.map_err(explain)?;
    let status = hosted.status();
    let skills: Vec<_> = status.skills.into_iter().map(|skill| skill.id).collect();
    Ok(vec![
        status.dialect.unwrap_or_default(),
        "yes".into(),
        millis(round_trip),
        skills.join(", "),
    ])
}

async fn try_slack(config: &Config, offline: bool) -> Result<Option<String>> {
    let Some((slack, login)) = config.slack.as_ref().zip(config.slack_credentials()) else {
        return Ok(None);
    };
    let bot = if offline { "the bot".into() } else { Slack::probe(login).await? };
    let agents = config.agents.iter().filter(|agent| slack.agents.contains(&agent.name));
    let agents: Vec<_> = agents.map(|agent| config.label(agent)).collect();
    Ok(Some(format!("{bot} at {} reaches {}", login.api_url, agents.join(", "))))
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
