//! Looks ahead at which agents a conversation has been with, without claiming anything.

use super::Sessions;
use super::chat::Chat;
use super::record::Session;
use super::resolve::{prefix, scope};
use super::transcript::Transcript;
use crate::turn::{Error, SessionHint, SessionRef, TurnRequest};

impl Sessions {
    /// The latest first.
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
                    let reached =
                        self.look_up(scope, transcript.earlier_system, &transcript.digests[..len]);
                    session = session.or(reached.await?.map(|reached| reached.session));
                }
            }
            SessionHint::Peer(_) | SessionHint::Inherited(_) | SessionHint::Throwaway => {}
        }
        let Some(session) = session else { return Ok(Vec::new()) };
        let record = self.store.get::<Session>(Session::key(&session)).await?.0.unwrap_or_default();
        Ok(record.threads.into_iter().rev().map(|thread| thread.agent).collect())
    }
}
