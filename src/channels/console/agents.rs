//! The agents, as the console shows them. Addresses and whole cards are for admins only.

use axum::Json;
use serde_json::{Value, json};

use crate::agents::{AgentEntry, Replica};
use crate::gateway::Caller;

pub async fn list(caller: Caller) -> Json<Value> {
    let admin = caller.is_admin();
    let shown: Vec<_> = match admin {
        true => caller.snapshot.directory.entries.iter().collect(),
        false => caller.visible().collect(),
    };
    let describe = |entry: &&AgentEntry| {
        let agent = &entry.agent;
        let peers = shown.iter().filter(|peer| agent.config.subagents.contains(peer.name()));
        let usable = caller.visible().any(|visible| visible.name() == entry.name());
        json!({
            "name": entry.label,
            "model": usable.then(|| entry.model()),
            "description": agent.description(),
            "dialect": agent.dialect(),
            "up": agent.is_up(),
            "skills": agent.skills(),
            "subagents": peers.map(|peer| &*peer.label).collect::<Value>(),
            "replicas": agent.replicas.iter().map(|each| replica(each, admin)).collect::<Value>(),
            "card": agent.card().filter(|_| admin).map(|card| card.json.clone()),
        })
    };
    let agents: Value = shown.iter().map(describe).collect();
    Json(json!({"key": caller.owner(), "admin": admin, "agents": agents}))
}

fn replica(remote: &Replica, admin: bool) -> Value {
    json!({
        "address": admin.then(|| remote.address()),
        "fault": remote.fault().map(|error| error.message),
    })
}
