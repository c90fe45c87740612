//! The stored records that lead from an alias to its turn.
//!
//! A record is written before the agent is called, so that a crash cannot lead to a second run.
//! It gets the turn's end before any reader does.

use std::time::Duration;

use super::request::{TurnAlias, TurnRequest};
use crate::digest::Digest;
use crate::gateway::Caller;
use crate::responses::{PendingResponse, object};
use crate::store::{Bucket, EvictionClass, Key, Retention, WriteIf};
use crate::stored::{
    RecordRef, SavedAlias, SavedTurn, StoredEnd, StoredResponse, StreamPiece, TurnRecord,
};
use crate::turn::{AnswerFormat, Error, ErrorCode, TurnId, unix_millis};

/// A larger result under an idempotency key is kept only if its owner still has room for it.
const LARGE_RESULT_BYTES: usize = 64 << 10;
pub const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);

/// A record that is written when its turn starts, and again when it ends.
pub enum AliasRecord {
    IdempotencyKey(TurnRecordHandle),
    /// `question` is the task as it was, if the turn answers it.
    Task {
        task: TurnRecordHandle,
        question: Option<Box<TurnRecord>>,
    },
    Response(PendingResponse),
}

/// The record of an idempotency key or a task, and where to write it.
pub struct TurnRecordHandle {
    pub record: TurnRecord,
    /// Empty for an idempotency key.
    task_id: String,
    key: Key,
    condition: WriteIf,
}

fn idempotency_key(caller: &Caller, key: &str) -> Key {
    let digest = Digest::of([caller.owner.id(), key]);
    Key::new("idempotency", &[&digest.bytes()]).in_bucket(Bucket::Results)
}

fn task_key(caller: &Caller, agent: &str, id: &str) -> Key {
    let names = [caller.owner.id(), agent, id].map(str::as_bytes);
    Key::new("task", &names).in_bucket(Bucket::Results)
}

impl TurnRecordHandle {
    pub fn new_idempotency_key(
        caller: &Caller,
        key: &str,
        digest: Digest,
        request: &TurnRequest,
    ) -> Self {
        let is_background = request.detached;
        let record =
            TurnRecord { request: Some(digest), is_background, ..TurnRecord::new(request.id) };
        Self {
            record,
            task_id: String::new(),
            key: idempotency_key(caller, key),
            condition: WriteIf::Absent,
        }
    }

    pub fn new_task(caller: &Caller, agent: &str, id: &str, record: TurnRecord) -> Self {
        Self {
            record,
            task_id: id.into(),
            key: task_key(caller, agent, id),
            condition: WriteIf::Absent,
        }
    }

    pub async fn read_task(caller: &Caller, agent: &str, id: &str) -> Result<Option<Self>, Error> {
        let key = task_key(caller, agent, id);
        let (record, condition) = caller.gateway.store.get_within(key, &caller.memory).await?;
        Ok(record.map(|record| Self { record, task_id: id.into(), key, condition }))
    }

    /// Returns false if another request has written there first.
    async fn write(&mut self, caller: &Caller) -> Result<bool, Error> {
        let eviction = match &self.record {
            TurnRecord { request: Some(_), .. } => EvictionClass::Coordination,
            task if task.ended.is_none() || task.asks() => EvictionClass::Normal,
            _ => EvictionClass::Low,
        };
        self.record.updated = self.record.request.is_none().then(unix_millis);
        let retention = Retention { tenant: caller.tenant, ttl: KEPT_FOR, eviction };
        let written = caller.gateway.store.put(self.key, &self.record, retention, self.condition);
        let revision = written.await?;
        self.condition = revision.map_or(WriteIf::Absent, WriteIf::Revision);
        Ok(revision.is_some())
    }

    async fn store_end(self, caller: &Caller, end: StoredEnd) -> Result<(), Error> {
        let record = TurnRecord { ended: Some(end), ..self.record.clone() };
        self.overwrite(caller, record).await
    }

    /// Replaces the record that this handle has written. If that was evicted, it is created again.
    async fn overwrite(mut self, caller: &Caller, record: TurnRecord) -> Result<(), Error> {
        self.record = record;
        if !self.write(caller).await? {
            self.write(caller).await?;
        }
        Ok(())
    }
}

impl AliasRecord {
    /// A background response, whose stream any reader can take up at any event.
    pub(super) fn resumable_response(&self) -> Option<&StoredResponse> {
        let Self::Response(pending) = self else { return None };
        Some(&pending.response).filter(|response| response.object["background"] == true)
    }

    /// Where the turn's text will be stored.
    pub(super) fn refs(&self) -> Vec<RecordRef> {
        match self {
            Self::IdempotencyKey(keyed) => vec![RecordRef::IdempotentResult(keyed.key.id())],
            Self::Task { task, .. } => vec![RecordRef::Task(task.key.id())],
            Self::Response(PendingResponse { response, conversation, .. }) => {
                let own = RecordRef::Response(response.turn_id.uuid);
                let own = (response.object["store"] == true).then_some(own);
                own.into_iter().chain(conversation.clone().map(RecordRef::Conversation)).collect()
            }
        }
    }

    /// `None` if the turn need not outlive its gateway.
    pub(super) fn saved_alias(&self) -> Option<SavedAlias> {
        match self {
            Self::IdempotencyKey(_) => None,
            Self::Task { task, .. } => Some(SavedAlias::Task { id: task.task_id.clone() }),
            Self::Response(PendingResponse { added_before, continues, .. }) => {
                let (added_before, continues) = (*added_before, *continues);
                self.resumable_response().map(|_| SavedAlias::Response { added_before, continues })
            }
        }
    }

    /// The record of a saved turn, and the format of its answer. `None` if it has its end already.
    pub(super) async fn of_saved(
        caller: &Caller,
        saved: &SavedTurn,
    ) -> Result<Option<(Self, AnswerFormat)>, Error> {
        let turn_id = saved.hop.turn_id;
        match saved.alias {
            SavedAlias::Task { ref id } => {
                let task = TurnRecordHandle::read_task(caller, &saved.agent, id).await?;
                let task =
                    task.filter(|it| it.record.turn_id == turn_id && it.record.ended.is_none());
                Ok(task.map(|task| (Self::Task { task, question: None }, AnswerFormat::Parts)))
            }
            SavedAlias::Response { added_before, continues } => {
                let (responses, id) = (caller.responses(), object::id_of(turn_id));
                let response = responses.find_response(&id).await?;
                let Some(response) =
                    response.filter(|it| it.object["status"] == object::IN_PROGRESS)
                else {
                    return Ok(None);
                };
                let (input, format) =
                    (responses.input(&id).await?, object::format(&response.object));
                let conversation = response.object["conversation"]["id"].as_str().map(Into::into);
                let pending =
                    PendingResponse { response, input, conversation, added_before, continues };
                Ok(Some((Self::Response(pending), format)))
            }
        }
    }

    /// Points the alias at the turn. Returns false if another turn has taken it first.
    pub(super) async fn begin(&mut self, caller: &Caller) -> Result<bool, Error> {
        match self {
            Self::IdempotencyKey(keyed) => {
                caller.gateway.store.check_room_for_idempotency_key(caller.tenant).await?;
                keyed.write(caller).await
            }
            Self::Task { task, .. } => task.write(caller).await,
            Self::Response(response) => response.begin(&caller.responses()).await.map(|()| true),
        }
    }

    /// Stores the end. A turn that never reached its agent gives its alias back, so that the
    /// request can be sent again.
    pub(super) async fn finish(self, caller: &Caller, end: &StoredEnd) -> Result<(), Error> {
        let cancelled = end.result.as_ref().is_err_and(|error| error.cancelled);
        let store = &caller.gateway.store;
        match self {
            Self::Response(response) => {
                response.finish(&caller.responses().without_memory_limit(), end).await
            }
            Self::IdempotencyKey(keyed) if !end.reached_agent() => store.delete(keyed.key).await,
            Self::Task { task, question: Some(question) } if !end.reached_agent() && !cancelled => {
                let undelivered = end.result.as_ref().err().map(|error| error.code);
                task.overwrite(caller, TurnRecord { undelivered, ..*question }).await
            }
            // A caller learns the id of a new task only once that has a session.
            Self::Task { task, question: None } if end.session.is_none() => {
                store.delete(task.key).await
            }
            // No session lists such a task, so deleting the session would leave its message behind.
            Self::Task { mut task, question: None } if !end.reached_agent() => {
                task.record.history.clear();
                task.store_end(caller, end.clone()).await
            }
            Self::IdempotencyKey(keyed) if is_large(end) => {
                // One at a time, or turns that end together would all find the same room.
                let _guard = caller.gateway.turns.storing_large_result.lock().await;
                if store.check_room_for_idempotency_key(caller.tenant).await.is_ok() {
                    return keyed.store_end(caller, end.clone()).await;
                }
                let message =
                    "This request was run, and its result was too large to keep (limits.store).";
                let error = Error::new(ErrorCode::IdempotencyConflict, message);
                let (session, result) =
                    (end.session.clone(), Err(Error { delivered: true, ..error }));
                keyed.store_end(caller, StoredEnd::new(session, result)).await
            }
            Self::IdempotencyKey(keyed) | Self::Task { task: keyed, .. } => {
                keyed.store_end(caller, end.clone()).await
            }
        }
    }
}

fn is_large(end: &StoredEnd) -> bool {
    let Ok(turn) = &end.result else { return false };
    let texts = [&turn.progress_before, &turn.answer, &turn.progress_after].map(String::len);
    let attachments = turn.attachments.iter().map(|part| part.content().len());
    texts.into_iter().chain(attachments).sum::<usize>() > LARGE_RESULT_BYTES
}

/// What is stored of a turn under its alias.
pub struct StoredTurn {
    pub id: TurnId,
    pub end: Option<StoredEnd>,
    /// See [`StoredResponse::stream`].
    pub stream: Option<Vec<StreamPiece>>,
}

impl From<StoredResponse> for StoredTurn {
    fn from(mut response: StoredResponse) -> Self {
        let (id, stream) = (response.turn_id, response.stream.take());
        Self { id, end: object::stored_end(response), stream }
    }
}

pub async fn look_up(caller: &Caller, alias: &TurnAlias) -> Result<Option<StoredTurn>, Error> {
    let store = &caller.gateway.store;
    let record: Option<TurnRecord> = match alias {
        TurnAlias::Attempt { .. } => None,
        TurnAlias::Task { agent, id } => {
            store.get_within(task_key(caller, agent, id), &caller.memory).await?.0
        }
        TurnAlias::IdempotencyKey { key, request } => {
            store.health()?;
            let key = idempotency_key(caller, key);
            let record = store.get_within::<TurnRecord>(key, &caller.memory).await?.0;
            if record.as_ref().is_some_and(|record| record.request != Some(*request)) {
                let message = "This Idempotency-Key was used for another request. Use a new key.";
                return Err(Error::new(ErrorCode::IdempotencyConflict, message));
            }
            // A background response has its stream, and the end of a turn that was reattached.
            if let Some(record) = record.as_ref().filter(|record| record.is_background)
                && let Some(response) =
                    caller.responses().find_response(&object::id_of(record.turn_id)).await?
            {
                let turn = StoredTurn::from(response);
                return Ok(Some(StoredTurn { end: record.ended.clone().or(turn.end), ..turn }));
            }
            record
        }
        TurnAlias::Response { id } => {
            return Ok(caller.responses().find_response(id).await?.map(StoredTurn::from));
        }
    };
    Ok(record.map(|record| StoredTurn { id: record.turn_id, end: record.ended, stream: None }))
}

/// Ends a task that waits for an answer, unless the answer has come first.
pub async fn cancel_question(caller: &Caller, alias: &TurnAlias) -> Result<(), Error> {
    if let TurnAlias::Task { agent, id } = alias
        && let Some(mut task) = TurnRecordHandle::read_task(caller, agent, id).await?
        && task.record.asks()
    {
        let result = Err(Error::cancelled());
        task.record.ended = Some(StoredEnd::new(None, result));
        task.write(caller).await?;
    }
    Ok(())
}
