//! Reads a turn that runs at another gateway of the same store.
//!
//! The reader's gateway listens at an address of its own and asks for the turn. The turn's gateway
//! then sends its events there. When they are refused or not answered, the reader has left.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use crate::store::{JetStream, PendingReply};
use crate::turn::{
    End, Error, ErrorCode, Event, Item, Reservation, SessionRef, TurnId, TurnReader, TurnWriter,
};

/// A batch is sent at least this often, even an empty one, to learn whether the reader has left.
const HEARTBEAT: Duration = Duration::from_millis(250);
/// Either side finds within this time that the other has stopped.
pub const BATCH_TIMEOUT: Duration = Duration::from_secs(4);
/// How long a gateway that is alive may be out of reach.
const RETRY_FOR: Duration = Duration::from_secs(15);
const RETRY_DELAY: Duration = Duration::from_millis(250);

/// What a gateway says when it is asked for a turn.
pub enum Found {
    Turn(TurnReader),
    Nothing,
    /// That gateway has stopped, and its turns with it.
    GatewayGone,
}

#[derive(Serialize, Deserialize)]
struct Request<Q> {
    query: Q,
    live: bool,
    send_to: Uuid,
}

/// A batch is sent as one line of JSON, cut into as many messages as it needs.
#[derive(Serialize, Deserialize)]
struct Batch {
    turn_id: TurnId,
    session: Option<SessionRef>,
    events: Vec<OwnedEvent>,
    end: Option<End>,
}

#[derive(Serialize, Deserialize)]
enum OwnedEvent {
    Answer(String),
    Progress(String),
    Item(Item),
}

/// Asks `gateway` for a turn. The reader that it returns has the turn's events so far.
pub async fn follow(
    store: &Arc<JetStream>,
    gateway: Uuid,
    query: &impl Serialize,
    live: bool,
    memory: Reservation,
) -> Result<Found, Error> {
    let start = Instant::now();
    let (first, mut messages) = loop {
        // A request that timed out may still be served, so each try has its own address.
        let send_to = Uuid::new_v4();
        let mut messages = store.listen(send_to).await?;
        let first = match store.call(gateway, &Request { query, live, send_to }).await {
            Ok(false) => return Ok(Found::Nothing),
            Ok(true) => receive_batch(&mut messages, &memory, None).await,
            Err(error) => Err(error),
        };
        match first {
            Ok(first) => break (first, messages),
            Err(error) if error.code != ErrorCode::StoreUnavailable => return Err(error),
            Err(_) if !store.is_alive(gateway).await? => return Ok(Found::GatewayGone),
            Err(error) if start.elapsed() > RETRY_FOR => return Err(error),
            Err(_) => sleep(RETRY_DELAY).await,
        }
    };
    let copy = TurnWriter::new(first.turn_id, memory.clone());
    let reader = copy.reader(live);
    if first.add_to(&copy).is_continue() {
        // If a batch is lost or finds no memory, the copy is dropped, which ends it with an error.
        tokio::spawn(async move {
            while let Ok(batch) = receive_batch(&mut messages, &memory, Some(&copy)).await
                && batch.add_to(&copy).is_continue()
            {}
        });
    }
    Ok(Found::Turn(reader))
}

/// The answer to each message says whether the turn still has a reader here.
async fn receive_batch(
    messages: &mut (impl Stream<Item = (String, PendingReply)> + Unpin),
    memory: &Reservation,
    copy: Option<&TurnWriter>,
) -> Result<Batch, Error> {
    let lost = || Error::new(ErrorCode::StoreUnavailable, "The turn's gateway does not answer.");
    let mut line = String::new();
    while !line.ends_with('\n') {
        let message = timeout(BATCH_TIMEOUT, messages.next()).await;
        let (part, pending) = message.ok().flatten().ok_or_else(lost)?;
        let fits = memory.try_grow_to(copy.map_or(0, TurnWriter::size) + line.len() + part.len());
        let wanted = fits.is_ok() && copy.is_none_or(|copy| !copy.is_abandoned());
        pending.answer(&wanted).await;
        // The turn is running, so its request must not be sent anew.
        fits.map_err(|error| Error { delivered: true, ..error })?;
        line += &wanted.then_some(part).ok_or_else(lost)?;
    }
    serde_json::from_str(&line).map_err(|cause| lost().with_detail(cause))
}

impl Batch {
    /// Breaks at the turn's end.
    fn add_to(self, copy: &TurnWriter) -> ControlFlow<()> {
        self.session.into_iter().for_each(|session| copy.set_session(session));
        for event in &self.events {
            copy.add(match event {
                OwnedEvent::Answer(text) => Event::Answer(text),
                OwnedEvent::Progress(text) => Event::Progress(text),
                OwnedEvent::Item(item) => Event::Item(item),
            });
        }
        copy.flush();
        let Some(end) = self.end else { return ControlFlow::Continue(()) };
        copy.end(end);
        ControlFlow::Break(())
    }
}

/// Answers the other gateways' requests to this one. `find` looks a query up, for a live reader
/// or not.
pub async fn serve<Q: DeserializeOwned + Send + 'static, F>(
    store: Arc<JetStream>,
    gateway: Uuid,
    find: impl Fn(Q, bool) -> F,
) -> Result<(), Error>
where
    F: Future<Output = Option<TurnReader>> + Send + 'static,
{
    let mut requests = store.listen(gateway).await?;
    while let Some((Request { query, live, send_to }, pending)) = requests.next().await {
        let (store, finding) = (store.clone(), find(query, live));
        tokio::spawn(async move {
            let reader = finding.await;
            pending.answer(&reader.is_some()).await;
            send_batches(&store, reader?, send_to).await
        });
    }
    Ok(())
}

/// Returns `None` if the other side has left before the end.
async fn send_batches(store: &JetStream, mut reader: TurnReader, address: Uuid) -> Option<()> {
    loop {
        let mut events = Vec::new();
        let end = reader.read_at_most(usize::MAX, |event| {
            events.push(match event {
                Event::Answer(text) => OwnedEvent::Answer(text.into()),
                Event::Progress(text) => OwnedEvent::Progress(text.into()),
                Event::Item(item) => OwnedEvent::Item(item.clone()),
            });
        });
        // The other side finds by itself that this gateway has stopped.
        let end = end.filter(|_| !reader.is_cut_off());
        if events.is_empty() && reader.is_cut_off() {
            return None;
        }
        let batch = Batch { turn_id: reader.turn_id(), session: reader.session(), events, end };
        let line = serde_json::to_string(&batch).ok()? + "\n";
        let mut unsent = line.as_str();
        while !unsent.is_empty() {
            let (part, rest) = unsent.split_at(unsent.ceil_char_boundary(store.message_room()));
            store.call::<bool>(address, &part).await.ok().filter(|wanted| *wanted)?;
            unsent = rest;
        }
        if batch.end.is_some() {
            reader.mark_collected();
            return Some(());
        }
        let _ = timeout(HEARTBEAT, reader.wait_for_events()).await;
    }
}
