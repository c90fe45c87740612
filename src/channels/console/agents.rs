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
    let replica_json = |ReplicaStatus { address, fault }| {
        let (reason, since) = fault.map(|fault| (fault.error.message, fault.since)).unzip();
        json!({"address": admin.then_some(address), "fault": reason, "since": since})
    };
    let agent_json = |entry: &&AgentEntry| {
        let status = entry.agent.status();
        let subagents = shown.iter().filter(|other| entry.config.subagents.contains(other.name()));
        let may_chat = caller.visible().any(|visible| visible.name() == entry.name());
        json!({
            "name": entry.label,
            "model": may_chat.then(|| entry.model()),
            "description": entry.description(),
            "dialect": status.dialect,
            "up": status.health() == Health::Up,
            "skills": status.skills,
            "subagents": subagents.map(|subagent| &*subagent.label).collect::<Value>(),
            "replicas": status.replicas.into_iter().map(replica_json).collect::<Value>(),
            "card": status.card.filter(|_| admin).map(|card| card.json.clone()),
        })
    };
    let agents: Value = shown.iter().map(agent_json).collect();
    let person =
        caller.person().map(|person| json!({"name": person.subject, "id": caller.owner.id()}));
    Json(json!({"key": caller.key_name(), "person": person, "admin": admin, "agents": agents}))
}
