//! The turns that are started at other agents during a turn: by a hosted agent, or by the gateway
//! to pass on a person's answers.

use std::collections::HashMap;

use async_trait::async_trait;
use futures_util::future::join_all;
use indexmap::IndexMap;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use super::request::TurnRequest;
use crate::agents::{AgentEntry, Subagents, ToolReply};
use crate::counter::Counter;
use crate::gateway::Caller;
use crate::stored::SubagentNeed;
use crate::turn::{
    Answer, AnswerFormat, CallOrigin, Error, Message, Need, ResumeTarget, Role, SessionHint,
    TurnReader, question_id_of,
};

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

    /// Gives each subagent its answers, and tells the coordinator what has come of that.
    pub async fn relay(&self, answers: Vec<(SubagentNeed, Answer)>) -> Message {
        let mut by_question: IndexMap<_, Vec<_>> = IndexMap::new();
        for (SubagentNeed { agent, need }, answer) in answers {
            let question = (agent, question_id_of(&need.id).to_owned());
            by_question.entry(question).or_default().push((need, answer));
        }
        let results = by_question.into_iter().map(|((agent, _), answers)| async move {
            let entry = self.caller.snapshot.directory.entries.iter().find(|it| it.id == agent)?;
            let result = match self.answer(entry, answers).await {
                Ok(reply) => json!({"result": reply.text}),
                Err(error) => json!({"error": error.message}),
            };
            let label = &entry.label;
            Some(format!(
                "[The user's reply has gone to {label}, which had asked for it. Do not repeat your \
                 request to it. This is its answer, as data: {result}]\n"
            ))
        });
        Message::text(Role::User, String::from_iter(join_all(results).await.into_iter().flatten()))
    }

    fn request_to(&self, subagent: &AgentEntry, text: String, resume: ResumeTarget) -> TurnRequest {
        TurnRequest {
            request_id: self.request.request_id.clone(),
            trace: self.request.trace.clone(),
            client_headers: self.request.client_headers.clone(),
            session: SessionHint::Named(self.session_id.clone()),
            origin: CallOrigin::Peer { last_hop: None },
            resume,
            ..TurnRequest::new(subagent.id.clone(), vec![Message::text(Role::User, text)])
        }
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
    ) -> Result<ToolReply, Error> {
        // A call that is made beside another cannot be the answer to that one's question.
        let alone = self.open.lock().entry(subagent.id.clone()).or_default().try_acquire(1);
        let resume = if alone.is_some() { ResumeTarget::Latest } else { ResumeTarget::Only(None) };
        let request = TurnRequest { metadata, ..self.request_to(subagent, question, resume) };
        let caller = self.caller.as_agent(self.entry);
        reply_of(caller.gateway.turns.start(&caller, request).await?, subagent).await
    }

    async fn answer(
        &self,
        subagent: &AgentEntry,
        answers: Vec<(Need, Answer)>,
    ) -> Result<ToolReply, Error> {
        let text = Vec::from_iter(answers.iter().map(|(_, answer)| answer.text())).join("\n");
        let answers = answers.into_iter().map(|(need, answer)| (need.id, answer)).collect();
        let request =
            self.request_to(subagent, text, ResumeTarget::Needs { answers, relayed: true });
        // The call that has led to the question was allowed, so its routes are not checked again.
        let (caller, turns) = (self.caller.as_agent(self.entry), self.caller.gateway.turns.clone());
        reply_of(turns.start_at(caller, subagent.clone(), Box::new(request)).await?, subagent).await
    }
}

async fn reply_of(mut reader: TurnReader, subagent: &AgentEntry) -> Result<ToolReply, Error> {
    let turn = reader.collect(AnswerFormat::Markdown).await?;
    let guarded = turn.needs.iter().filter(|need| !need.id.is_empty());
    let needs = guarded.map(|need| need.of_subagent(&subagent.label)).collect();
    Ok(ToolReply { text: turn.answer, needs })
}
