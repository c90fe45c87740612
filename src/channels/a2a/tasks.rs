//! A2A tasks as turns. A task belongs to the key that started it.

use axum::http::HeaderMap;
use uuid::Uuid;

use super::server::{RequestError, Task, TaskRunner};
use crate::a2a::{IncomingMessage, answers_in};
use crate::channels::middleware::{forwarded_headers, request_id, trace_context};
use crate::gateway::{AliasRecord, Caller, TurnAlias, TurnRecordHandle, TurnRequest};
use crate::stored::TurnRecord;
use crate::turn::{
    AnswerFormat, CallOrigin, Error, ErrorCode, Message, ResumeTarget, Role, SessionHint, TurnId,
    question_id_of,
};

/// Longer than a chat client's, because an id that an agent passes on starts with a key's name.
const MAX_SESSION_ID_BYTES: usize = 512;

pub struct AgentTasks {
    pub caller: Caller,
    /// The agent's name, as the caller wrote it.
    pub agent: String,
    pub headers: HeaderMap,
}

impl AgentTasks {
    fn agent_id(&self) -> Result<&str, Error> {
        Ok(&self.caller.find(&self.agent)?.id)
    }

    fn alias(&self, id: &str) -> Result<TurnAlias, Error> {
        Ok(TurnAlias::Task { agent: self.agent_id()?.into(), id: id.into() })
    }

    async fn read(&self, id: &str) -> Result<TurnRecordHandle, RequestError> {
        let task = TurnRecordHandle::read_task(&self.caller, self.agent_id()?, id).await?;
        task.ok_or_else(RequestError::no_such_task)
    }

    /// The record of the task with its new turn, and the question that this turn answers.
    async fn next_record(
        &self,
        message: &IncomingMessage,
        turn_id: TurnId,
    ) -> Result<(TurnRecordHandle, Option<Box<TurnRecord>>), RequestError> {
        let Some(id) = &message.task_id else {
            let named = message.metadata.get("sessionId").and_then(|id| id.as_str());
            let session_id = named.filter(|id| !id.is_empty()).map(str::to_owned);
            let context_id = message.context_id.clone().or(session_id.clone());
            let context_id = context_id.unwrap_or_else(|| Uuid::new_v4().to_string());
            let record = TurnRecord { context_id, session_id, ..TurnRecord::new(turn_id) };
            let id = turn_id.uuid.to_string();
            return Ok((
                TurnRecordHandle::new_task(&self.caller, self.agent_id()?, &id, record),
                None,
            ));
        };
        let mut task = self.read(id).await?;
        if message.context_id.as_ref().is_some_and(|given| *given != task.record.context_id) {
            let message = "`contextId` is not that of the task.";
            return Err(Error::invalid("params.message.contextId", message).into());
        }
        if !task.record.asks() {
            return Err(RequestError::not_asking());
        }
        let question = Box::new(task.record.clone());
        task.record = TurnRecord { turn_id, ended: None, undelivered: None, ..task.record };
        Ok((task, Some(question)))
    }
}

impl TaskRunner for AgentTasks {
    async fn start(&self, message: IncomingMessage, live: bool) -> Result<Task, RequestError> {
        let turn_id = TurnId::new();
        let (next, question) = self.next_record(&message, turn_id).await?;
        let resumed = question.is_some();
        let IncomingMessage { task_id, parts, metadata, .. } = message;
        let context_id = next.record.context_id.clone();
        let session = next.record.session_id.clone().unwrap_or(context_id.clone());
        let paused = question.as_ref().and_then(|question| question.ended.as_ref()?.paused.clone());
        let is_for_question = |(id, _): &(String, _)| paused.as_deref() == Some(question_id_of(id));
        let resume = match answers_in(&parts).filter(|all| all.iter().all(is_for_question)) {
            Some(answers) => ResumeTarget::Needs { answers, relayed: false },
            None => ResumeTarget::Only(paused),
        };
        let text = |value: &serde_json::Value| value.as_str().map(str::to_owned);
        let last_hop = metadata.get("trace").and_then(|trace| text(trace.as_array()?.last()?));
        let request = TurnRequest {
            id: turn_id,
            request_id: request_id(&self.headers).into(),
            trace: trace_context(&self.headers),
            client_headers: forwarded_headers(&self.headers, &self.caller.snapshot.config),
            session: SessionHint::named(session, "metadata.sessionId", MAX_SESSION_ID_BYTES)?,
            origin: CallOrigin::Peer { last_hop },
            resume,
            end_user: metadata.get("user_id").and_then(text),
            metadata,
            live,
            format: AnswerFormat::Parts,
            alias_record: Some(Box::new(AliasRecord::Task { task: next, question })),
            detached: true,
            ..TurnRequest::new(self.agent.clone(), vec![Message::new(Role::User, parts)])
        };
        let mut reader = self.caller.gateway.turns.start(&self.caller, request).await?;
        reader.wait_for_session().await;
        match reader.early_failure().filter(|_| reader.session().is_none()) {
            Some(Error { code: ErrorCode::IdempotencyConflict, .. }) => {
                Err(RequestError::not_asking())
            }
            Some(error) => Err(error.into()),
            None => {
                let id = task_id.unwrap_or(turn_id.uuid.to_string());
                Ok(Task { id, context_id, reader, resumed, undelivered: None })
            }
        }
    }

    async fn find(&self, id: &str, live: bool) -> Result<Task, RequestError> {
        let reader = self.caller.gateway.turns.open(&self.caller, &self.alias(id)?, live).await?;
        let reader = reader.ok_or_else(RequestError::no_such_task)?;
        // A task has the id of its first turn, so any other turn answers a question.
        let resumed = reader.end().is_none() && id != reader.turn_id().uuid.to_string();
        let TurnRecord { context_id, undelivered, .. } = self.read(id).await?.record;
        Ok(Task { id: id.into(), context_id, reader, resumed, undelivered })
    }

    async fn cancel(&self, task: Task) -> Result<(), RequestError> {
        Ok(self.caller.gateway.turns.cancel(&self.caller, &self.alias(&task.id)?).await?)
    }
}
