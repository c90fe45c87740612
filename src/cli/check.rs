//! `check`: what is wrong with the configuration or an agent, and how to fix it.

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::join_all;

use super::printable;
use crate::a2a::Dialect;
use crate::agents::{Agent, Remote, http_client};
use crate::config::Config;
use crate::nats;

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
    let mut replicas = Vec::new();
    for agent in &config.agents {
        let all = Agent::new(agent, config.limits, &http)?.replicas;
        replicas.extend(all.into_iter().map(|replica| (config.label(agent), replica)));
    }
    let findings = join_all(replicas.iter().map(|(_, replica)| contact(replica, offline))).await;
    let headings = HEADINGS.iter().take(if offline { 2 } else { HEADINGS.len() });
    let mut rows = vec![headings.map(|heading| heading.to_string()).collect::<Vec<_>>()];
    let mut faults = Vec::new();
    for ((label, replica), finding) in replicas.iter().zip(findings) {
        let cells = finding.unwrap_or_else(|fault| {
            faults.push(format!("{label}: {fault}"));
            vec!["FAILED".into()]
        });
        rows.push([vec![label.clone(), replica.address()], cells].concat());
    }
    print_table(&rows);
    for fault in &faults {
        println!("\n{}", printable(fault));
    }
    match faults.len() {
        0 => println!(
            "\nThe configuration is valid{}.",
            if offline { "" } else { ", and every agent answers" }
        ),
        count => bail!("{count} of {} addresses cannot be used", replicas.len()),
    }
    Ok(())
}

async fn contact(remote: &Remote, offline: bool) -> Result<Vec<String>, String> {
    if offline {
        return Ok(Vec::new());
    }
    let (profile, round_trip) = remote.probe().await.map_err(|error| match &error.detail {
        Some(detail) => format!("{error}\n  ({})", detail.trim()),
        None => error.message,
    })?;
    let card = profile.card.as_deref();
    let dialect = match profile.dialect {
        Dialect::V01 if remote.is_on_bus() => "NATS events".into(),
        _ if remote.is_on_bus() => "NATS single reply".into(),
        // Only a message would tell 0.1 from 0.3.
        Dialect::V03 if card.is_none_or(|card| !card.has_version()) => "A2A 0.3 or earlier".into(),
        dialect if profile.vystak => format!("{dialect} (Vystak)"),
        dialect => dialect.to_string(),
    };
    let streams = card.map(|card| card.streams()).or(remote.is_on_bus().then_some(profile.streams));
    let streaming = streams.map_or("unknown", |streams| if streams { "yes" } else { "no" });
    let skills = card.iter().flat_map(|card| card.skills());
    let skills: Vec<_> = skills.map(|skill| skill.id).collect();
    let skills = if card.is_some() {
        printable(&skills.join(", ")).replace('\n', " ")
    } else {
        "(no card)".into()
    };
    Ok(vec![
        dialect,
        streaming.into(),
        format!("{:.1} ms", round_trip.as_secs_f64() * 1000.0),
        skills,
    ])
}

fn print_table(rows: &[Vec<String>]) {
    let width = |at: usize| rows.iter().filter_map(|row| Some(row.get(at)?.chars().count())).max();
    for row in rows {
        let pad = |(at, cell)| format!("{cell:0$}", width(at).unwrap_or(0).min(80));
        println!("{}", row.iter().enumerate().map(pad).collect::<Vec<_>>().join("  ").trim_end());
    }
}
