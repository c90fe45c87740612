//! Reads or cancels a turn wherever it runs: here, or at another gateway of the same store.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::Gateway;
use crate::digest::Digest;
use crate::store::{JetStream, PendingReply};
use crate::turn::{
    AnswerFormat, Error, Event, OutputMode, Part, SessionRef, THIS_GATEWAY, Text, TurnId,
    TurnReader, TurnWriter, Usage,
};

/// How long a request for more waits for some, and how long its reader may then take to ask again.
const WAIT_FOR_TEXT: Duration = Duration::from_secs(1);
const WAIT_FOR_READER: Duration = Duration::from_secs(3);
/// How long a gateway that is alive may be out of reach.
const WAIT_FOR_GATEWAY: Duration = Duration::from_secs(15);
const BETWEEN_TRIES: Duration = Duration::from_millis(250);

/// What a piece takes beside its text.
const PIECE_BYTES: usize = 16;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Ask {
    Join(Uuid),
    Cancel(Uuid),
    TakeOver { request: Digest, number: u32 },
}

pub enum Found {
    Turn(TurnReader),
    Nothing,
    /// That gateway has stopped, and its turns with it.
    Gone,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Kind {
    Answer,
    Progress,
    /// The JSON of the parts that are kept apart from the text.
    AnswerFormat,
}

#[derive(Serialize, Deserialize)]
struct Batch {
    turn_id: TurnId,
    /// Where to ask for more.
    address: Uuid,
    session: Option<SessionRef>,
    pieces: Vec<(Kind, String)>,
    asks: bool,
    end: Option<Result<Usage, Error>>,
}

impl Gateway {
    /// Another reader for a turn that can be found by its ticket, if it is still running.
    pub async fn join(&self, turn_id: TurnId) -> Result<Option<TurnReader>, Error> {
        Ok(match self.ask(turn_id.gateway, Ask::Join(turn_id.uuid)).await? {
            Found::Turn(reply) => Some(reply),
            Found::Nothing | Found::Gone => None,
        })
    }

    /// Cancels such a turn, and waits until that is recorded.
    pub async fn cancel(&self, turn_id: TurnId) -> Result<(), Error> {
        if let Found::Turn(mut reply) = self.ask(turn_id.gateway, Ask::Cancel(turn_id.uuid)).await?
        {
            let _ = reply.completed().await;
        }
        Ok(())
    }

    pub(super) async fn ask(&self, gateway: Uuid, ask: Ask) -> Result<Found, Error> {
        if gateway == *THIS_GATEWAY {
            return Ok(self.find(ask).await.map_or(Found::Nothing, Found::Turn));
        }
        let (Some(store), start) = (self.store.shared(), Instant::now()) else {
            return Ok(Found::Gone);
        };
        loop {
            match store.call(gateway, &ask).await {
                Ok(Some(first)) => return Ok(Found::Turn(follow(store.clone(), first))),
                Ok(None) => return Ok(Found::Nothing),
                Err(_) if !store.is_alive(gateway).await? => return Ok(Found::Gone),
                Err(error) if start.elapsed() > WAIT_FOR_GATEWAY => return Err(error),
                Err(_) => sleep(BETWEEN_TRIES).await,
            }
        }
    }

    async fn find(&self, ask: Ask) -> Option<TurnReader> {
        let running = |turn| self.running.lock().get(&turn).cloned();
        match ask {
            Ask::Join(turn) => Some(running(turn)?.output.join()),
            Ask::Cancel(turn) => {
                Some(running(turn).inspect(|turn| turn.cancel.notify_one())?.output.join())
            }
            Ask::TakeOver { request, number } => self.attempts.take_over(request, number).await,
        }
    }
}

/// Answers the other gateways, for as long as this one exists.
pub async fn serve(gateway: Weak<Gateway>, store: Arc<JetStream>) -> Result<(), Error> {
    let mut asks = store.listen(*THIS_GATEWAY).await?;
    while let Some(((ask, pending), gateway)) = asks.next().await.zip(gateway.upgrade()) {
        let store = store.clone();
        tokio::spawn(async move {
            match gateway.find(ask).await {
                Some(reply) => drop(relay(&store, reply, pending).await),
                None => pending.answer(&None::<Batch>).await,
            }
        });
    }
    Ok(())
}

/// Hands out a batch for each request. A reader that stops asking has left.
async fn relay(
    store: &JetStream,
    mut reply: TurnReader,
    mut pending: PendingReply,
) -> Result<(), Error> {
    let (address, room) = (Uuid::new_v4(), store.message_room());
    let mut requests = store.listen::<()>(address).await?;
    let (mut unsent, mut end) = (VecDeque::new(), None);
    loop {
        while end.is_none() && reply.has_more() {
            end = reply.read(|text| match text {
                Text::Answer(text) => unsent.push_back((Kind::Answer, text.to_owned())),
                Text::Progress(text) => unsent.push_back((Kind::Progress, text.to_owned())),
            });
            if end.is_some() {
                unsent.push_back((
                    Kind::AnswerFormat,
                    serde_json::json!(reply.so_far().attachments).to_string(),
                ));
            }
        }
        let pieces = take(&mut unsent, room);
        let (turn_id, session) = (reply.turn_id(), reply.session());
        let end = end.take_if(|_| unsent.is_empty());
        let (last, asks) = (end.is_some(), reply.asks());
        pending.answer(&Some(Batch { turn_id, address, session, pieces, asks, end })).await;
        if last {
            return Ok(());
        }
        let Ok(Some(((), next))) = timeout(WAIT_FOR_READER, requests.next()).await else {
            return Ok(());
        };
        pending = next;
        if unsent.is_empty() {
            let _ = timeout(WAIT_FOR_TEXT, reply.ready()).await;
        }
    }
}

/// The first pieces, as far as they fit into `room` bytes.
fn take(unsent: &mut VecDeque<(Kind, String)>, mut room: usize) -> Vec<(Kind, String)> {
    let mut pieces = Vec::new();
    while room > 0
        && let Some((kind, mut text)) = unsent.pop_front()
    {
        let rest = text.split_off(text.ceil_char_boundary(room));
        if !rest.is_empty() {
            unsent.push_front((kind, rest));
        }
        room = room.saturating_sub(text.len() + PIECE_BYTES);
        pieces.push((kind, text));
    }
    pieces
}

/// A batch that is lost cannot be asked for again, so the feed is then dropped, which is an error.
fn follow(store: Arc<JetStream>, first: Batch) -> TurnReader {
    let (output, reply) =
        TurnWriter::new(first.turn_id, OutputMode { live: true, attachments: AnswerFormat::Parts });
    let mut attachments = String::new();
    let mut next = apply(&output, &mut attachments, first);
    tokio::spawn(async move {
        while let Some(address) = next.filter(|_| !output.is_abandoned()) {
            next = store
                .call(address, &())
                .await
                .ok()
                .and_then(|batch| apply(&output, &mut attachments, batch));
        }
    });
    reply
}

/// Returns where to ask for more, if there will be more.
fn apply(output: &TurnWriter, attachments: &mut String, batch: Batch) -> Option<Uuid> {
    if let Some(session) = batch.session {
        output.set_session(session);
    }
    if batch.asks {
        output.set_asking();
    }
    for (kind, text) in &batch.pieces {
        match kind {
            Kind::Answer => output.add(Event::Answer(text)),
            Kind::Progress => output.add(Event::Progress(text)),
            Kind::AnswerFormat => attachments.push_str(text),
        }
    }
    output.flush();
    let Some(end) = batch.end else { return Some(batch.address) };
    let parts: Vec<Part> = serde_json::from_str(attachments).ok()?;
    parts.iter().for_each(|part| output.add(Event::Attachment(part)));
    output.end(end);
    None
}
