//! Finds the agents that a conversation has used, without claiming its session.

use super::Sessions;
use super::chat::Chat;
use super::record::Session;
use super::request::{prefix, scope};
use super::transcript::Transcript;
use crate::turn::{Error, SessionHint, SessionRef, TurnRequest};

impl Sessions {
    /// The ids of the agents that have answered in the turn's session, the most recent first.
    pub async fn agents_of(
        &self,
        owner: Option<&str>,
        turn: &TurnRequest,
    ) -> Result<Vec<String>, Error> {
        let prefix = prefix(owner);
        let scope = scope(&prefix, turn.end_user.as_deref());
        let mut session = None;
        match &turn.session {
            SessionHint::Named(id)
            | SessionHint::Stored(id)
            | SessionHint::After(SessionRef { id, .. }) => {
                session = Some(prefix + id);
            }
            SessionHint::Chat(id) => {
                let chat =
                    self.store.get::<Chat>(Chat::key(scope, id)).await?.0.unwrap_or_default();
                session = chat.candidates("").next().map(str::to_owned);
            }
            SessionHint::None => {
                let transcript = Transcript::new(turn.messages.clone());
                for len in transcript.boundaries() {
                    let entry =
                        self.look_up(scope, transcript.earlier_system, &transcript.digests[..len]);
                    session = session.or(entry.await?.map(|entry| entry.session));
                }
            }
            SessionHint::Peer(_) | SessionHint::Inherited(_) | SessionHint::Throwaway => {}
        }
        let Some(session) = session else { return Ok(Vec::new()) };
        let record = self.store.get::<Session>(Session::key(&session)).await?.0.unwrap_or_default();
        Ok(record.agents.into_iter().rev().map(|state| state.agent).collect())
    }
}
