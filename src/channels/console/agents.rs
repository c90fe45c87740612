//! The agents, as the console shows them. Addresses and whole cards are for admins only.

use axum::Json;
use serde_json::{Value, json};

use crate::agents::{AgentEntry, Health, ReplicaStatus};
use crate::gateway::Caller;

pub async fn list(caller: Caller) -> Json<Value> {
    let admin = caller.is_admin();
    let shown: Vec<_> = match admin {
        true => caller.snapshot.directory.entries.iter().collect(),
        false => caller.visible().collect(),
    };
    let describe = |entry: &&AgentEntry| {
        let status = entry.agent.status();
        let peers = shown.iter().filter(|peer| entry.config.subagents.contains(peer.name()));
        let usable = caller.visible().any(|visible| visible.name() == entry.name());
        json!({
            "name": entry.label,
            "model": usable.then(|| entry.model()),
            "description": entry.description(),
            "dialect": status.dialect,
            "up": status.health == Health::Up,
            "skills": status.skills,
            "subagents": peers.map(|peer| &*peer.label).collect::<Value>(),
            "replicas": status.replicas.iter().map(|each| replica(each, admin)).collect::<Value>(),
            "card": status.card.filter(|_| admin).map(|card| card.json.clone()),
        })
    };
    let agents: Value = shown.iter().map(describe).collect();
    Json(json!({"key": caller.owner(), "admin": admin, "agents": agents}))
}

fn replica(replica: &ReplicaStatus, admin: bool) -> Value {
    json!({
        "address": admin.then_some(&replica.address),
        "fault": replica.error.as_ref().map(|error| &error.message),
    })
}
