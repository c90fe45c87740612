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

/// A session that a transcript may continue.
pub struct Candidate {
    pub session: String,
    /// Another session has had the same transcript.
    pub shared: bool,
    /// No other session has had even a similar one.
    pub is_unique: bool,
}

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

impl Sessions {
    /// The session whose latest messages may be the transcript's first `len`. Check its record.
    pub(super) async fn look_up(
        &self,
        (scope, is_loose): (Digest, bool),
        transcript: &Transcript,
        len: usize,
    ) -> Result<Option<Candidate>, Error> {
        let get = async |key: Option<Key>| match key {
            Some(key) => self.store.get::<IndexEntry>(key).await.map(|(entry, _)| entry),
            None => Ok(None),
        };
        let (past, last) = (&transcript.digests[..len], transcript.lenient_digest_before(len));
        let Some(&exact_last) = past.last() else { return Ok(None) };
        let whole = |last| whole_key(scope, transcript.earlier_system, past, last);
        let loose = |len| is_loose.then(|| loose_key(scope, past, len, last));
        let (mut found, mut window, similar) = tokio::try_join!(
            get(Some(whole(last))),
            get(window_key(scope, past)),
            get(loose(len))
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
        let is_shared = |entry: &Option<IndexEntry>| entry.as_ref().is_some_and(|it| it.shared);
        // One chat's whole transcript may equal the last messages of another.
        let (shared, has_similar) = (is_shared(&found) || is_shared(&window), is_shared(&similar));
        if found.is_none() && is_shared(&window) {
            return Ok(None);
        }
        let entry = match found.or(window).or(similar) {
            None => get(loose(len + 2)).await?,
            entry => entry,
        };
        Ok(entry.map(|entry| {
            let is_unique = !(shared || has_similar || entry.shared);
            Candidate { session: entry.session, shared, is_unique }
        }))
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
