//! Finds a session by its transcript, or by its last messages.

use super::Sessions;
use super::transcript::Transcript;
use crate::digest::Digest;
use crate::store::{Key, Retention, WriteIf};
use crate::stored::IndexEntry;
use crate::turn::Error;

/// How many last messages identify a conversation whose start the client has cut off.
pub const WINDOW_MESSAGES: usize = 8;

/// How many last messages a loose match may differ in: two turns, if an answer was replaced.
const LOOSE_MESSAGES: usize = 4;

/// `last` stands for the history's last digest.
pub fn whole_key(scope: Digest, system: Digest, history: &[Digest], last: Digest) -> Key {
    let earlier = &history[..history.len().saturating_sub(1)];
    let all = Digest::of(earlier.iter().chain([&last]).map(|digest| digest.bytes()));
    Key::new("transcript", &[&scope.bytes(), &system.bytes(), &all.bytes()])
}

/// For a history of `len` messages that starts as `history` does, and ends with `answer`.
pub fn loose_key(scope: Digest, history: &[Digest], len: usize, answer: Digest) -> Key {
    let earlier = Digest::of_list(&history[..len.saturating_sub(LOOSE_MESSAGES)]);
    let len = (len as u64).to_le_bytes();
    Key::new("loose", &[&scope.bytes(), &len, &earlier.bytes(), &answer.bytes()])
}

/// For a window without its last question, which a UI may have wrapped in context.
pub fn wrapped_window_key(scope: Digest, history: &[Digest]) -> Option<Key> {
    let [earlier @ .., _, answer] = history.last_chunk::<WINDOW_MESSAGES>()?;
    let earlier = Digest::of_list(earlier);
    Some(Key::new("wrapped window", &[&scope.bytes(), &earlier.bytes(), &answer.bytes()]))
}

pub fn window_key(scope: Digest, history: &[Digest]) -> Option<Key> {
    let window = history.last_chunk::<WINDOW_MESSAGES>()?;
    Some(Key::new("window", &[&scope.bytes(), &Digest::of_list(window).bytes()]))
}

/// The first request of a session that is found by its transcript. Until it has an answer, no other
/// index entry leads to that session.
#[derive(Clone)]
pub struct UnansweredRequest {
    pub(super) scope: Digest,
    pub(super) digest: Digest,
    pub(super) session: String,
    pub(super) retention: Retention,
}

fn unanswered_key(scope: Digest, request: Digest) -> Key {
    Key::new("unanswered", &[&scope.bytes(), &request.bytes()])
}

impl Sessions {
    /// The session whose latest messages may be the transcript's first `len`. Check its record.
    pub(super) async fn look_up(
        &self,
        scope: Digest,
        is_loose: bool,
        transcript: &Transcript,
        len: usize,
    ) -> Result<Option<IndexEntry>, Error> {
        let get = async |key: Option<Key>| match key {
            Some(key) => self.store.get::<IndexEntry>(key).await.map(|(entry, _)| entry),
            None => Ok(None),
        };
        let (past, last) = (&transcript.digests[..len], transcript.lenient_digest_before(len));
        let Some(&exact_last) = past.last() else { return Ok(None) };
        let whole = |last| whole_key(scope, transcript.earlier_system, past, last);
        let loose = |len| is_loose.then(|| loose_key(scope, past, len, last));
        let (mut found, mut window, similar, shortened) = tokio::try_join!(
            get(Some(whole(last))),
            get(window_key(scope, past)),
            get(loose(len)),
            get(loose(len + 2))
        )?;
        if found.is_none() && exact_last != last {
            // Earlier releases have indexed by the exact digest.
            found = get(Some(whole(exact_last))).await?;
        }
        if found.is_none()
            && let Some(window) = &mut window
            && let Some(wrapped) = get(wrapped_window_key(scope, past)).await?
        {
            // The request may come from that chat, which has dropped its context.
            window.shared |= wrapped.shared || wrapped.session != window.session;
        }
        if found.is_none() && window.as_ref().is_some_and(|window| window.shared) {
            return Ok(None);
        }
        // The request may come from the chat of any of these, and the first is the most likely.
        let entries = [found, window, similar, shortened].into_iter().flatten();
        Ok(entries.reduce(|first, other| {
            let shared = first.shared || other.shared || first.session != other.session;
            IndexEntry { shared, ..first }
        }))
    }

    /// The session in which a request with these messages has failed or been stopped.
    pub(super) async fn unanswered(
        &self,
        scope: Digest,
        messages: &[Digest],
    ) -> Result<Option<IndexEntry>, Error> {
        Ok(self.store.get(unanswered_key(scope, Digest::of_list(messages))).await?.0)
    }

    /// Notes that a turn's request may stay without its answer, though the agent has had it.
    pub async fn note_unanswered(&self, request: &UnansweredRequest) -> Result<(), Error> {
        let UnansweredRequest { scope, digest, session, retention } = request;
        self.add_to_index(Some(unanswered_key(*scope, *digest)), session, *retention).await
    }

    /// Points the entry at this session, and flags it as shared if another session has had it.
    pub(super) async fn add_to_index(
        &self,
        key: Option<Key>,
        id: &str,
        retention: Retention,
    ) -> Result<(), Error> {
        let Some(key) = key else { return Ok(()) };
        let mut entry = IndexEntry { session: id.to_owned(), shared: false };
        let mut condition = WriteIf::Absent;
        while self.store.put(key, &entry, retention, condition).await?.is_none() {
            let (found, revision) = self.store.get::<IndexEntry>(key).await?;
            entry.shared = found.is_some_and(|found| found.shared || found.session != id);
            // Sharing is never undone, so that write needs no condition and cannot be starved.
            condition = if entry.shared { WriteIf::Always } else { revision };
        }
        Ok(())
    }
}
