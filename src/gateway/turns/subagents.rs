//! The turns that a hosted agent starts at other agents during its own.

use std::collections::HashMap;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::{Map, Value};

use super::request::TurnRequest;
use crate::agents::{AgentEntry, Subagents};
use crate::counter::Counter;
use crate::gateway::Caller;
use crate::turn::{AnswerFormat, CallOrigin, Error, Message, ResumeTarget, Role, SessionHint};

/// `caller`, `entry` and `request` are those of the turn that makes the calls.
pub struct SubagentCalls<'a> {
    caller: &'a Caller,
    entry: &'a AgentEntry,
    request: &'a TurnRequest,
    session_id: String,
    /// The calls in progress, by subagent.
    open: Mutex<HashMap<String, Counter>>,
}

impl<'a> SubagentCalls<'a> {
    pub fn new(
        caller: &'a Caller,
        entry: &'a AgentEntry,
        request: &'a TurnRequest,
        session_id: String,
    ) -> Self {
        Self { caller, entry, request, session_id, open: Mutex::default() }
    }
}

#[async_trait]
impl Subagents for SubagentCalls<'_> {
    fn list(&self) -> Vec<AgentEntry> {
        self.caller.as_agent(self.entry).visible().cloned().collect()
    }

    async fn ask(
        &self,
        subagent: &AgentEntry,
        question: String,
        metadata: Map<String, Value>,
    ) -> Result<String, Error> {
        // A call that is made beside another cannot be the answer to that one's question.
        let alone = self.open.lock().entry(subagent.id.clone()).or_default().try_acquire(1);
        let request = TurnRequest {
            request_id: self.request.request_id.clone(),
            trace: self.request.trace.clone(),
            client_headers: self.request.client_headers.clone(),
            session: SessionHint::Named(self.session_id.clone()),
            origin: CallOrigin::Peer { last_hop: None },
            resume: if alone.is_some() { ResumeTarget::Latest } else { ResumeTarget::Only(None) },
            metadata,
            ..TurnRequest::new(subagent.id.clone(), vec![Message::text(Role::User, question)])
        };
        let caller = self.caller.as_agent(self.entry);
        let mut reader = caller.gateway.turns.start(&caller, request).await?;
        Ok(reader.collect(AnswerFormat::Markdown).await?.answer)
    }
}
