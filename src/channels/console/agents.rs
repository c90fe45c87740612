//! The agents, as the console shows them. Addresses and whole cards are for admins only.

use axum::Json;
use serde_json::{Value, json};

use crate::agents::{Listing, Remote};
use crate::gateway::Access;

pub async fn list(access: Access) -> Json<Value> {
    let admin = access.is_admin();
    let shown: Vec<_> = match admin {
        true => access.setup.directory.listings.iter().collect(),
        false => access.visible().collect(),
    };
    let describe = |listing: &&Listing| {
        let agent = &listing.agent;
        let peers = shown.iter().filter(|peer| agent.config.subagents.contains(peer.name()));
        let usable = access.visible().any(|visible| visible.name() == listing.name());
        json!({
            "name": listing.label,
            "model": usable.then(|| listing.model()),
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
    Json(json!({"key": access.owner(), "admin": admin, "agents": agents}))
}

fn replica(remote: &Remote, admin: bool) -> Value {
    json!({
        "address": admin.then(|| remote.address()),
        "fault": remote.fault().map(|error| error.message),
    })
}
