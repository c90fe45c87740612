//! The turns that a hosted agent starts at other agents during its own.

use std::collections::HashMap;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::Caller;
use crate::agents::{AgentEntry, Subagents};
use crate::counter::Counter;
use crate::turn::{
    AnswerFormat, CallOrigin, Error, Message, ResumeTarget, Role, SessionHint, TurnRequest,
};

pub struct SubagentCalls<'a> {
    /// The caller, the agent and the request of the turn that makes the calls.
    pub caller: &'a Caller,
    pub entry: &'a AgentEntry,
    pub request: &'a TurnRequest,
    pub session_id: String,
    /// The calls in progress, by subagent.
    pub open: Mutex<HashMap<String, Counter>>,
}

#[async_trait]
impl Subagents for SubagentCalls<'_> {
    fn list(&self) -> Vec<AgentEntry> {
        self.caller.as_agent(self.entry).visible().cloned().collect()
    }

    async fn ask(&self, subagent: &AgentEntry, question: String) -> Result<String, Error> {
        // A call that is made beside another cannot be the answer to that one's question.
        let alone = self.open.lock().entry(subagent.id.clone()).or_default().try_acquire(1);
        let request = TurnRequest {
            request_id: self.request.request_id.clone(),
            trace: self.request.trace.clone(),
            session: SessionHint::Named(self.session_id.clone()),
            origin: CallOrigin::Peer { last_hop: None },
            answers: if alone.is_some() { ResumeTarget::Latest } else { ResumeTarget::Only(None) },
            ..TurnRequest::new(subagent.id.clone(), vec![Message::text(Role::User, question)])
        };
        let mut reader = self.caller.as_agent(self.entry).start(request).await?;
        Ok(reader.collect(AnswerFormat::Markdown).await?.answer)
    }
}
