//! A2A tasks as turns of the pipeline. A task is stored under the key that started it.

use std::time::Duration;

use axum::http::HeaderMap;

use super::server::{Refusal, Task, Tasks};
use crate::a2a::IncomingMessage;
use crate::channels::middleware::{request_id, trace_context};
use crate::gateway::Caller;
use crate::store::{Bucket, EvictionClass, Expect, Key, Retention, Store};
use crate::stored::TurnRecord;
use crate::turn::{
    AnswerFormat, CallOrigin, Ended, Error, Message, OutputMode, ResumeTarget, Role, SessionHint,
    TurnId, TurnReader, TurnRequest,
};

const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);
/// An id that is passed on has a key's name before it.
const SESSION_ID_BYTES: usize = 512;

pub struct AgentTasks {
    pub caller: Caller,
    /// As the caller named it.
    pub agent: String,
    pub headers: HeaderMap,
}

impl TurnRecord {
    fn asks(&self) -> bool {
        self.ended.as_ref().is_some_and(|ended| ended.result.as_ref().is_ok_and(|said| said.asks))
    }

    async fn put(&self, store: &Store, key: Key, expect: Expect) -> Result<bool, Error> {
        let rank = if self.ended.is_none() || self.asks() {
            EvictionClass::Normal
        } else {
            EvictionClass::Low
        };
        Ok(store.put(key, self, Retention { ttl: KEPT_FOR, rank }, expect).await?.is_some())
    }
}

impl AgentTasks {
    fn key(&self, task: &str) -> Result<Key, Error> {
        let agent = &self.caller.find(&self.agent)?.agent.id;
        let names = [self.caller.owner().unwrap_or_default(), agent, task].map(str::as_bytes);
        Ok(Key::new("task", &names).within(Bucket::Results))
    }

    async fn record(&self, task: &str) -> Result<(TurnRecord, Expect), Refusal> {
        let (record, expect) = self.caller.gateway.store.get(self.key(task)?).await?;
        Ok((record.ok_or_else(Refusal::no_such_task)?, expect))
    }

    /// Fails if the turn is refused before it has a session.
    async fn run(
        &self,
        message: IncomingMessage,
        live: bool,
        question: Option<String>,
        record: TurnRecord,
        key: Key,
    ) -> Result<TurnReader, Error> {
        let IncomingMessage { parts, metadata, .. } = message;
        let text = |value: &serde_json::Value| value.as_str().map(str::to_owned);
        let last_hop = metadata.get("trace").and_then(|trace| text(trace.as_array()?.last()?));
        let session = record.session_id.clone().unwrap_or(record.context_id.clone());
        let store = self.caller.gateway.store.clone();
        let turn = TurnRequest {
            id: record.turn_id,
            request_id: request_id(&self.headers).into(),
            trace: trace_context(&self.headers),
            session: SessionHint::named(session, "metadata.sessionId", SESSION_ID_BYTES)?,
            origin: CallOrigin::Peer { last_hop },
            answers: ResumeTarget::Only(question),
            end_user: metadata.get("user_id").and_then(text),
            metadata,
            reading: OutputMode { live, attachments: AnswerFormat::Parts },
            detached: true,
            on_end: Some(Box::new(move |ended| {
                let record = TurnRecord { ended: Some(ended), ..record };
                Box::pin(async move { record.put(&store, key, Expect::Anything).await.map(drop) })
            })),
            ..TurnRequest::new(self.agent.clone(), vec![Message { role: Role::User, parts }])
        };
        let mut reply = self.caller.start(turn).await?;
        reply.placed().await;
        reply.early_failure().filter(|_| reply.session().is_none()).map_or(Ok(reply), Err)
    }
}

impl Tasks for AgentTasks {
    async fn start(&self, message: IncomingMessage, live: bool) -> Result<Task, Refusal> {
        let (turn_id, store) = (TurnId::new(), &self.caller.gateway.store);
        let id = message.task_id.clone().unwrap_or(turn_id.uuid.to_string());
        let (key, given) = (self.key(&id)?, message.context_id.clone());
        let (record, asking, expect) = if message.task_id.is_some() {
            let (asking, expect) = self.record(&id).await?;
            if given.is_some_and(|given| given != asking.context_id) {
                let message = "`contextId` is not that of the task.";
                return Err(Error::invalid("params.message.contextId", message).into());
            }
            (TurnRecord { turn_id, ended: None, ..asking.clone() }, Some(asking), expect)
        } else {
            let named = message.metadata.get("sessionId").and_then(|id| id.as_str());
            let session_id = named.filter(|id| !id.is_empty()).map(str::to_owned);
            let context_id =
                given.or(session_id.clone()).unwrap_or(uuid::Uuid::new_v4().to_string());
            (
                TurnRecord { turn_id, context_id, session_id, ended: None, request: None },
                None,
                Expect::Absent,
            )
        };
        // Of two answers to one question, one wins.
        if !asking.as_ref().is_none_or(TurnRecord::asks) || !record.put(store, key, expect).await? {
            return Err(Refusal::not_asking());
        }
        let context_id = record.context_id.clone();
        let question = asking.as_ref().and_then(|asking| asking.ended.as_ref()?.paused.clone());
        let refusal = match self.run(message, live, question, record, key).await {
            Ok(reply) => return Ok(Task { id, context_id, reply }),
            Err(refusal) => refusal,
        };
        match asking {
            Some(asking) => drop(asking.put(store, key, Expect::Anything).await?),
            None => store.delete(key).await?,
        }
        Err(refusal.into())
    }

    async fn find(&self, id: &str) -> Result<Task, Refusal> {
        let (mut record, _) = self.record(id).await?;
        if record.ended.is_none() {
            if let Some(reply) = self.caller.gateway.join(record.turn_id).await? {
                return Ok(Task { id: id.into(), context_id: record.context_id, reply });
            }
            // A turn is recorded before it stops running, unless its gateway stops first.
            record = self.record(id).await?.0;
        }
        let result = record.ended.map_or(Err(Error::cut_off()), |ended| ended.result);
        let reply = TurnReader::ended(record.turn_id, None, result);
        Ok(Task { id: id.into(), context_id: record.context_id, reply })
    }

    async fn cancel(&self, task: Task) -> Result<(), Refusal> {
        let (record, expect) = self.record(&task.id).await?;
        if !record.asks() {
            return Ok(self.caller.gateway.cancel(record.turn_id).await?);
        }
        let ended = Some(Ended { session: None, result: Err(Error::cancelled()), paused: None });
        let key = self.key(&task.id)?;
        TurnRecord { ended, ..record }.put(&self.caller.gateway.store, key, expect).await?;
        Ok(())
    }
}
