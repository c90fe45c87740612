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
use crate::store::{Caller, JetStream};
use crate::turn::{
    Error, Event, Feed, Reading, Reply, SessionRef, THIS_GATEWAY, Text, Ticket, Usage,
};

/// How long a request for more waits for some, and how long its reader may then take to ask again.
const WAIT_FOR_TEXT: Duration = Duration::from_secs(1);
const WAIT_FOR_READER: Duration = Duration::from_secs(3);
/// How long a gateway that is alive may be out of reach.
const WAIT_FOR_GATEWAY: Duration = Duration::from_secs(15);
const BETWEEN_TRIES: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Ask {
    Join(Uuid),
    Cancel(Uuid),
    TakeOver { request: Digest, number: u32 },
}

pub enum Found {
    Turn(Reply),
    Nothing,
    /// That gateway has stopped, and its turns with it.
    Gone,
}

#[derive(Serialize, Deserialize)]
struct Batch {
    ticket: Ticket,
    /// Where to ask for more.
    address: Uuid,
    session: Option<SessionRef>,
    /// Each with whether it is answer or progress.
    pieces: Vec<(bool, String)>,
    end: Option<Result<Usage, Error>>,
}

impl Gateway {
    /// Another reader for a turn that can be found by its ticket, if it is still running.
    pub async fn join(&self, ticket: Ticket) -> Result<Option<Reply>, Error> {
        Ok(match self.ask(ticket.gateway, Ask::Join(ticket.id)).await? {
            Found::Turn(reply) => Some(reply),
            Found::Nothing | Found::Gone => None,
        })
    }

    /// Cancels such a turn, and waits until that is recorded.
    pub async fn cancel(&self, ticket: Ticket) -> Result<(), Error> {
        if let Found::Turn(mut reply) = self.ask(ticket.gateway, Ask::Cancel(ticket.id)).await? {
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

    async fn find(&self, ask: Ask) -> Option<Reply> {
        let running = |turn| self.running.lock().get(&turn).cloned();
        match ask {
            Ask::Join(turn) => Some(running(turn)?.feed.join()),
            Ask::Cancel(turn) => {
                Some(running(turn).inspect(|turn| turn.cancel.notify_one())?.feed.join())
            }
            Ask::TakeOver { request, number } => self.attempts.take_over(request, number).await,
        }
    }
}

/// Answers the other gateways, for as long as this one exists.
pub async fn serve(gateway: Weak<Gateway>, store: Arc<JetStream>) -> Result<(), Error> {
    let mut asks = store.listen(*THIS_GATEWAY).await?;
    while let Some(((ask, caller), gateway)) = asks.next().await.zip(gateway.upgrade()) {
        let store = store.clone();
        tokio::spawn(async move {
            match gateway.find(ask).await {
                Some(reply) => drop(relay(&store, reply, caller).await),
                None => caller.answer(&None::<Batch>).await,
            }
        });
    }
    Ok(())
}

/// Hands out a batch for each request. A reader that stops asking has left.
async fn relay(store: &JetStream, mut reply: Reply, mut caller: Caller) -> Result<(), Error> {
    let (address, room) = (Uuid::new_v4(), store.message_room());
    let mut requests = store.listen::<()>(address).await?;
    let mut unsent = VecDeque::new();
    loop {
        let mut end = None;
        while end.is_none() && reply.has_more() {
            end = reply.read(|text| match text {
                Text::Answer(text) => unsent.push_back((true, text.to_owned())),
                Text::Progress(text) => unsent.push_back((false, text.to_owned())),
            });
        }
        let pieces = take(&mut unsent, room);
        let (ticket, session) = (reply.ticket(), reply.session());
        let end = end.filter(|_| unsent.is_empty());
        let last = end.is_some();
        caller.answer(&Some(Batch { ticket, address, session, pieces, end })).await;
        if last {
            return Ok(());
        }
        let Ok(Some(((), next))) = timeout(WAIT_FOR_READER, requests.next()).await else {
            return Ok(());
        };
        caller = next;
        if unsent.is_empty() {
            let _ = timeout(WAIT_FOR_TEXT, reply.ready()).await;
        }
    }
}

/// The first pieces, as far as they fit into `room` bytes.
fn take(unsent: &mut VecDeque<(bool, String)>, mut room: usize) -> Vec<(bool, String)> {
    let mut pieces = Vec::new();
    while room > 0
        && let Some((is_answer, mut text)) = unsent.pop_front()
    {
        let rest = text.split_off(text.ceil_char_boundary(room));
        if !rest.is_empty() {
            unsent.push_front((is_answer, rest));
        }
        room = room.saturating_sub(text.len() + size_of::<u64>());
        pieces.push((is_answer, text));
    }
    pieces
}

/// A batch that is lost cannot be asked for again, so the feed is then dropped, which is an error.
fn follow(store: Arc<JetStream>, first: Batch) -> Reply {
    let (feed, reply) = Feed::new(first.ticket, Reading { live: true, json: false });
    let mut next = apply(&feed, first);
    tokio::spawn(async move {
        while let Some(address) = next.filter(|_| !feed.is_abandoned()) {
            next = store.call(address, &()).await.ok().and_then(|batch| apply(&feed, batch));
        }
    });
    reply
}

/// Returns where to ask for more, if there will be more.
fn apply(feed: &Feed, Batch { address, session, pieces, end, .. }: Batch) -> Option<Uuid> {
    if let Some(session) = session {
        feed.set_session(session);
    }
    for (is_answer, text) in &pieces {
        feed.add(if *is_answer { Event::Answer(text) } else { Event::Progress(text) });
    }
    feed.flush();
    end.map(|end| feed.end(end)).is_none().then_some(address)
}
