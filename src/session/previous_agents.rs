//! Finds the agents that a conversation has used, without claiming its session.

use super::Sessions;
use super::request::scope;
use super::transcript::Transcript;
use crate::owner::Owner;
use crate::stored::{Chat, Session};
use crate::turn::{Error, Message, SessionHint};

impl Sessions {
    /// The ids of the agents that have answered in the turn's session, the most recent first.
    pub async fn agents_of(
        &self,
        owner: &Owner,
        end_user: Option<&str>,
        is_loose: bool,
        hint: &SessionHint,
        messages: &[Message],
    ) -> Result<Vec<String>, Error> {
        let prefix = owner.session_prefix();
        let scope = scope(&prefix, end_user);
        let session = match hint {
            SessionHint::Named(id) | SessionHint::Stored(id) => Some(prefix + id),
            SessionHint::After(previous) => Some(prefix + &previous.id),
            SessionHint::Chat(id) => {
                let (chat, _) = self.store.get::<Chat>(Chat::key(scope, id)).await?;
                chat.unwrap_or_default().candidates("").next().map(str::to_owned)
            }
            SessionHint::None => {
                let (transcript, mut session) = (Transcript::new(messages.to_vec()), None);
                for len in transcript.boundaries() {
                    let entry = self.look_up(scope, is_loose, &transcript, len).await?;
                    session = session.or(entry.map(|entry| entry.session));
                }
                session
            }
            _ => None,
        };
        let Some(session) = session else { return Ok(Vec::new()) };
        let record = self.store.get::<Session>(Session::key(&session)).await?.0.unwrap_or_default();
        Ok(record.agents.into_iter().rev().map(|state| state.agent).collect())
    }
}
