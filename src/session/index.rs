//! Finds a session by its transcript, or by its last messages.

use super::Sessions;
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
    /// The session that may have these messages as its latest. Check that against its record.
    pub(super) async fn look_up(
        &self,
        scope: Digest,
        system: Digest,
        past: &[Digest],
    ) -> Result<Option<IndexEntry>, Error> {
        let whole = self.index_entry(Some(whole_key(scope, system, past)));
        let (whole, window) = tokio::try_join!(whole, self.index_entry(window_key(scope, past)))?;
        let window_shared = window.as_ref().is_some_and(|window| window.shared);
        Ok(match whole {
            // One chat's whole transcript may equal the last messages of another.
            Some(whole) => Some(IndexEntry { shared: whole.shared || window_shared, ..whole }),
            None => window.filter(|_| !window_shared),
        })
    }

    async fn index_entry(&self, key: Option<Key>) -> Result<Option<IndexEntry>, Error> {
        match key {
            Some(key) => Ok(self.store.get(key).await?.0),
            None => Ok(None),
        }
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
        let mut expect = WriteIf::Absent;
        while self.store.put(key, &entry, retention, expect).await?.is_none() {
            let (found, revision) = self.store.get::<IndexEntry>(key).await?;
            entry.shared = found.is_some_and(|found| found.shared || found.session != id);
            // Sharing is never undone, so that write needs no condition and cannot be starved.
            expect = if entry.shared { WriteIf::Always } else { revision };
        }
        Ok(())
    }
}
