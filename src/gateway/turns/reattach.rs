//! Goes on with a turn whose gateway has stopped, by following its task at the agent.

use std::time::Duration;

use tokio::time::timeout;

use super::other_gateways::Found;
use super::records::AliasRecord;
use super::request::TurnRequest;
use super::running::RunningTurn;
use super::saving::{Saver, saved_turn_key, write_saved_turn};
use super::{Query, Turns};
use crate::a2a::strip_known;
use crate::gateway::Caller;
use crate::responses::object;
use crate::stored::{Hop, SavedTurn, StreamPiece};
use crate::turn::{
    Delivery, End, Error, Event, THIS_GATEWAY, TurnId, TurnReader, TurnWriter, Usage, unix_millis,
};

/// How long the request that reattaches waits, so that it shows the end of a task that has ended.
const WAIT_FOR_END: Duration = Duration::from_millis(500);

impl Turns {
    /// A reader of a turn that its first gateway does not run. `None` if it has no saved task, or
    /// has ended meanwhile.
    pub(super) async fn reattach(
        &self,
        caller: &Caller,
        id: TurnId,
        live: bool,
    ) -> Result<Option<TurnReader>, Error> {
        loop {
            let key = saved_turn_key(id.uuid);
            let (saved, condition) =
                self.store.get_within::<SavedTurn>(key, &caller.memory).await?;
            let Some(mut saved) = saved else { return Ok(None) };
            if saved.gateway != id.gateway
                && let Found::Turn(reader) =
                    self.find(saved.gateway, Query::Open(id.uuid), live, &caller.memory).await?
            {
                return Ok(Some(reader));
            }
            let guard = self.reattaching.lock().await;
            if let Some(reader) = self.find_here(Query::Open(id.uuid), live).await {
                return Ok(Some(reader));
            }
            let entry = caller.snapshot.directory.entries.iter().find(|it| it.id == saved.agent);
            let record = AliasRecord::of_saved(caller, &saved).await?;
            let Some((entry, (record, format))) = entry.zip(record) else { return Ok(None) };
            let request = TurnRequest {
                id: TurnId { gateway: *THIS_GATEWAY, ..id },
                live,
                format,
                forced_function: record
                    .resumable_response()
                    .and_then(|it| object::forced_function(&it.object)),
                detached: true,
                ..TurnRequest::new(String::new(), Vec::new())
            };
            // Admitted before it is claimed, so that whoever reads the claim finds the turn.
            let (mut turn, mut reader) = RunningTurn::admit(caller, entry, &request)?;
            if let Some(response) = record.resumable_response() {
                add_pieces(&turn.output, response.stream.as_deref().unwrap_or_default());
                turn.output.show_only(turn.output.event_count());
            }
            turn.records.push(record);
            saved.gateway = *THIS_GATEWAY;
            if write_saved_turn(caller, &saved, condition).await? {
                drop(guard);
                tokio::spawn(turn.run_saved(saved));
                let _ = timeout(
                    if live { Duration::ZERO } else { WAIT_FOR_END },
                    reader.wait_for_end(),
                )
                .await;
                return Ok(Some(reader));
            }
        }
    }
}

pub fn add_pieces(output: &TurnWriter, pieces: &[StreamPiece]) {
    for piece in pieces {
        output.add(match piece {
            StreamPiece::Answer(text) => Event::Answer(text),
            StreamPiece::Progress(text) => Event::Progress(text),
        });
    }
}

impl RunningTurn {
    async fn run_saved(mut self: Box<Self>, saved: SavedTurn) {
        let (caller, entry, output) =
            (self.caller.clone(), self.entry.clone(), self.output.clone());
        saved.session.iter().for_each(|session| output.set_session(session.clone()));
        let deadline = unix_millis() + entry.config.timeout.as_millis() as u64;
        self.hop = Hop { turn_id: output.id(), deadline, ..saved.hop.clone() };
        self.input_bytes = saved.input_bytes;
        let reopening = Box::pin(async {
            let retention = (caller.tenant, caller.snapshot.config.session_ttl);
            let sessions = &caller.gateway.sessions;
            sessions.reopen(saved.lease.clone(), &entry.id, entry.config.timeout, retention).await
        });
        let lease = match self.unless_stopped(reopening, false).await {
            Ok(lease) => Box::new(lease),
            Err(error) => return self.fail(Error { delivered: true, ..error }).await,
        };
        // If this fails, only the calls that the agent makes from now on have no parent.
        let _ = caller.enter_hop(&mut self.hop, &entry).await;
        let (delivery, format) = (Delivery::default(), self.format);
        delivery.set_acted();
        let token = caller.user_token.as_deref();
        let calling = Box::pin(async {
            if output.event_count() == 0 {
                return entry.agent.reattach(&saved, token, &output, &delivery).await;
            }
            // Readers have had the start already, so only the rest of the whole answer is added.
            let whole = TurnWriter::new(output.id(), output.memory().another());
            let outcome = entry.agent.reattach(&saved, token, &whole, &delivery).await?;
            let whole = whole.render(format, &End::Completed(Usage::default())).answer;
            output.push(Event::Answer(&output.with_answer(|known| rest_of(&whole, known))));
            Ok(outcome)
        });
        let saver = Saver::of_saved(&self);
        self.follow(calling, &delivery, lease, Some(saver), None).await;
    }
}

/// What `whole` adds to the `known` start of an answer. An agent may have kept only its last
/// message, and may not have the blank lines that the gateway puts between messages.
fn rest_of(whole: &str, known: &str) -> String {
    let paragraph_starts = known.match_indices("\n\n").map(|(at, _)| at + 2);
    let mut ends = [0].into_iter().chain(paragraph_starts).map(|start| &known[start..]);
    match ends.find_map(|end| strip_known(whole, end)) {
        Some(rest) => rest.into(),
        None if known.contains(whole.trim()) => String::new(),
        None => format!("\n\n{whole}"),
    }
}

#[cfg(test)]
mod tests {
    use super::rest_of;

    #[test]
    fn only_what_readers_have_not_had_is_added() {
        assert_eq!(rest_of("one two", "one "), "two");
        assert_eq!(rest_of("one", ""), "one");
        assert_eq!(rest_of("Look.It is so.", "Look.\n\nIt is"), " so.");
        assert_eq!(rest_of("It is so.", "Look.\n\nIt is"), " so.");
        assert_eq!(rest_of("It is so.", "Look."), "\n\nIt is so.");
        assert_eq!(rest_of("Look.", "Look.\n\nMay I?"), "");
    }
}
