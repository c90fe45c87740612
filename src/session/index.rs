//! Finds a session by its transcript, or by its last messages.

use super::Sessions;
use super::transcript::Transcript;
use crate::digest::Digest;
use crate::store::{Key, Retention, WriteIf};
use crate::stored::IndexEntry;
use crate::turn::Error;

/// How many last messages identify a conversation whose start the client has cut off.
const WINDOW_MESSAGES: usize = 8;

pub fn whole_key(scope: Digest, system: Digest, history: &[Digest]) -> Key {
    Key::new("transcript", &[&scope.bytes(), &system.bytes(), &Digest::of_list(history).bytes()])
}

pub fn window_key(scope: Digest, history: &[Digest]) -> Option<Key> {
    let window = history.last_chunk::<WINDOW_MESSAGES>()?;
    Some(Key::new("window", &[&scope.bytes(), &Digest::of_list(window).bytes()]))
}

impl Sessions {
    /// The session whose latest messages may be the transcript's first `len`. Check its record.
    pub(super) async fn look_up(
        &self,
        scope: Digest,
        transcript: &Transcript,
        len: usize,
    ) -> Result<Option<IndexEntry>, Error> {
        let get = async |key: Option<Key>| match key {
            Some(key) => self.store.get::<IndexEntry>(key).await.map(|(entry, _)| entry),
            None => Ok(None),
        };
        let past = &transcript.digests[..len];
        let whole = get(Some(whole_key(scope, transcript.earlier_system, past)));
        let (whole, window) = tokio::try_join!(whole, get(window_key(scope, past)))?;
        let window_shared = window.as_ref().is_some_and(|window| window.shared);
        Ok(match whole {
            // One chat's whole transcript may equal the last messages of another.
            Some(whole) => Some(IndexEntry { shared: whole.shared || window_shared, ..whole }),
            None => window.filter(|_| !window_shared),
        })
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
