//! Reads a turn that runs at another gateway of the same store.
//!
//! The reader's gateway listens at an address of its own and asks for the turn. The turn's gateway
//! then sends its events there. When nobody listens any more, the reader has left.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use crate::store::{JetStream, PendingReply};
use crate::turn::{End, Error, Event, Item, SessionRef, TurnReader, TurnWriter};

/// A batch is sent at least this often, even an empty one, to learn whether the reader has left.
pub const HEARTBEAT: Duration = Duration::from_millis(250);
/// With no batch for this long, the turn's gateway has stopped.
const BATCH_TIMEOUT: Duration = Duration::from_secs(4);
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

/// It travels as one line of JSON, cut into as many messages as it needs.
#[derive(Serialize, Deserialize)]
struct Batch<E> {
    session: Option<SessionRef>,
    events: Vec<E>,
    end: Option<End>,
}

/// An [`Event`] as it arrives.
#[derive(Deserialize)]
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
) -> Result<Found, Error> {
    let start = Instant::now();
    let (id, messages) = loop {
        // A request that timed out may still be served, so each try has its own address.
        let send_to = Uuid::new_v4();
        let messages = store.listen::<String>(send_to).await?;
        match store.call(gateway, &Request { query, live, send_to }).await {
            Ok(Some(id)) => break (id, messages),
            Ok(None) => return Ok(Found::Nothing),
            Err(_) if !store.is_alive(gateway).await? => return Ok(Found::GatewayGone),
            Err(error) if start.elapsed() > RETRY_FOR => return Err(error),
            Err(_) => sleep(RETRY_DELAY).await,
        }
    };
    let (copy, mut messages) = (TurnWriter::new(id), messages);
    let reader = copy.reader(live);
    // If a batch is lost, the copy is dropped, which ends it with an error.
    if receive_batch(&mut messages, &copy).await == Some(false) {
        tokio::spawn(async move {
            let receive =
                async { while receive_batch(&mut messages, &copy).await == Some(false) {} };
            tokio::select! { biased; () = copy.abandoned() => {}, () = receive => {} }
        });
    }
    Ok(Found::Turn(reader))
}

/// Returns whether that was the last batch, or `None` if none came.
async fn receive_batch(
    messages: &mut (impl Stream<Item = (String, PendingReply)> + Unpin),
    copy: &TurnWriter,
) -> Option<bool> {
    let mut line = String::new();
    while !line.ends_with('\n') {
        let (part, pending) = timeout(BATCH_TIMEOUT, messages.next()).await.ok()??;
        line += &part;
        pending.answer(&()).await;
    }
    let Batch { session, events, end } = serde_json::from_str(&line).ok()?;
    session.into_iter().for_each(|session| copy.set_session(session));
    for event in &events {
        copy.add(match event {
            OwnedEvent::Answer(text) => Event::Answer(text),
            OwnedEvent::Progress(text) => Event::Progress(text),
            OwnedEvent::Item(item) => Event::Item(item),
        });
    }
    copy.flush();
    Some(end.map(|end| copy.end(end)).is_some())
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
            pending.answer(&reader.as_ref().map(TurnReader::turn_id)).await;
            send_batches(&store, reader?, send_to).await
        });
    }
    Ok(())
}

/// Returns `None` if the other side has left before the end.
async fn send_batches(store: &JetStream, mut reader: TurnReader, address: Uuid) -> Option<()> {
    loop {
        let mut events = Vec::<Box<RawValue>>::new();
        let end = loop {
            let end = reader.read(|event| events.extend(to_raw_value(&event).ok()));
            if end.is_some() || reader.unread() == 0 {
                break end;
            }
        };
        let batch = Batch { session: reader.session(), events, end };
        let line = serde_json::to_string(&batch).ok()? + "\n";
        let mut unsent = line.as_str();
        while !unsent.is_empty() {
            let (part, rest) = unsent.split_at(unsent.ceil_char_boundary(store.message_room()));
            store.call::<()>(address, &part).await.ok()?;
            unsent = rest;
        }
        if batch.end.is_some() {
            reader.mark_collected();
            return Some(());
        }
        let _ = timeout(HEARTBEAT, reader.wait_for_events()).await;
    }
}
