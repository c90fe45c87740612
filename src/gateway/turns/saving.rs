//! Saves, while a turn runs, what another gateway needs to go on with it.
//!
//! That is the agent's task, and for a background response the text of its stream. Readers get a
//! piece of that text only once it is stored, so no reader can have seen what a crash loses.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::records::KEPT_FOR;
use super::request::TurnRequest;
use super::running::RunningTurn;
use crate::gateway::Caller;
use crate::session::{AgentInput, Lease};
use crate::store::{Bucket, EvictionClass, Key, Retention, WriteIf};
use crate::stored::{SavedTurn, StoredResponse, StreamPiece};
use crate::turn::{
    AnswerFormat, Delivery, End, Error, Renderer, THIS_GATEWAY, TaskRef, Text, TurnWriter,
};

/// The stream is written whole each time, so the pause grows with it: to about 1 s for each MiB.
const MIN_PAUSE: Duration = Duration::from_millis(50);
const PAUSE_PER_KIB: Duration = Duration::from_millis(1);

pub struct Saver {
    caller: Caller,
    output: Arc<TurnWriter>,
    format: AnswerFormat,
    /// Waits for its task's id.
    unsaved: Option<SavedTurn>,
    has_saved_task: bool,
    response: Option<StoredResponse>,
}

pub fn saved_turn_key(turn: Uuid) -> Key {
    Key::new("saved turn", &[turn.as_bytes()]).in_bucket(Bucket::Results)
}

/// Returns false if the `condition` did not hold.
pub async fn write_saved_turn(
    caller: &Caller,
    saved: &SavedTurn,
    condition: WriteIf,
) -> Result<bool, Error> {
    let retention =
        Retention { tenant: caller.tenant, ttl: KEPT_FOR, eviction: EvictionClass::Normal };
    let key = saved_turn_key(saved.hop.turn_id.uuid);
    Ok(caller.gateway.store.put(key, saved, retention, condition).await?.is_some())
}

impl Saver {
    /// `None` unless the turn is that of a task or a background response.
    pub fn new(
        turn: &RunningTurn,
        lease: &Lease<'_>,
        input: &AgentInput,
        request: &TurnRequest,
    ) -> Option<Box<Self>> {
        let saved = SavedTurn {
            alias: turn.records.first()?.saved_alias()?,
            gateway: *THIS_GATEWAY,
            agent: turn.entry.id.clone(),
            replica: Default::default(),
            task_id: String::new(),
            // Another kind of agent may keep far more there, and has no task to follow.
            paused: input.paused.clone().filter(|_| turn.entry.config.hosted.is_none()),
            client_tools: request.client_tools.names(),
            lease: lease.save(),
            session: turn.output.session(),
            hop: turn.hop.clone(),
            input_bytes: turn.input_bytes,
        };
        Some(Box::new(Self {
            unsaved: Some(saved),
            has_saved_task: false,
            ..*Self::of_saved(turn)
        }))
    }

    /// For a turn whose task is saved already.
    pub fn of_saved(turn: &RunningTurn) -> Box<Self> {
        let (caller, output, format) = (turn.caller.clone(), turn.output.clone(), turn.format);
        let response = turn.records.first().and_then(|record| record.resumable_response()).cloned();
        Box::new(Self { caller, output, format, unsaved: None, has_saved_task: true, response })
    }

    pub fn has_saved_task(&self) -> bool {
        self.has_saved_task
    }

    /// Returns once the call is `done`. A write is never dropped halfway, or it could land after
    /// the turn's end.
    pub async fn run(&mut self, delivery: &Delivery, done: &CancellationToken) {
        let (output, mut saved_events) = (self.output.clone(), 0);
        loop {
            let pause = MIN_PAUSE + PAUSE_PER_KIB * (output.size() >> 10) as u32;
            let next_write = async {
                output.wait_until_live().await;
                sleep(pause).await;
            };
            tokio::select! {
                biased;
                () = done.cancelled() => return,
                task = delivery.task.wait(), if self.unsaved.is_some() => self.save_task(task).await,
                () = next_write, if self.response.is_some() => {
                    let events = output.event_count();
                    // After a failed write, readers wait for the next one.
                    if events > saved_events && self.save_stream().await.is_ok() {
                        saved_events = events;
                        output.show_only(events);
                    }
                }
            }
        }
    }

    async fn save_task(&mut self, task: &TaskRef) {
        let Some(saved) = self.unsaved.take().filter(|_| task.can_reattach) else { return };
        let saved = SavedTurn { replica: task.replica, task_id: task.id.clone(), ..saved };
        // If this fails, the turn goes on, and only cannot outlive this gateway.
        self.has_saved_task =
            write_saved_turn(&self.caller, &saved, WriteIf::Absent).await == Ok(true);
    }

    async fn save_stream(&mut self) -> Result<(), Error> {
        let Some(response) = &mut self.response else { return Ok(()) };
        response.stream = Some(stream_pieces(&self.output, self.format, None));
        let written = self.caller.responses().overwrite_response(response).await;
        response.stream = None;
        written
    }

    /// Call once the turn's end is stored. A record that stays behind expires.
    pub async fn forget(self: Box<Self>) {
        let _ = self.caller.gateway.store.delete(saved_turn_key(self.output.id().uuid)).await;
    }
}

/// The text that a stream of the turn has, cut as its events are.
pub fn stream_pieces(
    output: &TurnWriter,
    format: AnswerFormat,
    end: Option<&End>,
) -> Vec<StreamPiece> {
    let (mut renderer, mut pieces) = (Renderer::new(format), Vec::new());
    output.for_each_event(|event| {
        renderer.event(event, &mut |text| {
            pieces.push(match text {
                Text::Answer(text) => StreamPiece::Answer(text.into()),
                Text::Progress(text) => StreamPiece::Progress(text.into()),
            });
        });
    });
    let closing = end.map(|end| renderer.finish(end)).filter(|text| !text.is_empty());
    pieces.extend(closing.map(StreamPiece::Answer));
    pieces
}
