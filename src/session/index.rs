//! Finds a session by its transcript, or by its last messages.

use super::Sessions;
use crate::digest::Digest;
use crate::store::{Key, Retention, WriteIf};
use crate::stored::Reached;
use crate::turn::Error;

/// How many last messages identify a conversation whose start the client has cut off.
const WINDOW: usize = 8;

pub fn whole_key(scope: Digest, system: Digest, history: &[Digest]) -> Key {
    Key::new("transcript", &[&scope.bytes(), &system.bytes(), &Digest::of_list(history).bytes()])
}

pub fn window_key(scope: Digest, history: &[Digest]) -> Option<Key> {
    let window = history.last_chunk::<WINDOW>()?;
    Some(Key::new("window", &[&scope.bytes(), &Digest::of_list(window).bytes()]))
}

impl Sessions {
    /// The session that may have these messages as its latest. Its own record has the last word.
    pub(super) async fn look_up(
        &self,
        scope: Digest,
        system: Digest,
        earlier: &[Digest],
    ) -> Result<Option<Reached>, Error> {
        let whole = self.reached(Some(whole_key(scope, system, earlier)));
        let (whole, window) = tokio::try_join!(whole, self.reached(window_key(scope, earlier)))?;
        let window_shared = window.as_ref().is_some_and(|window| window.shared);
        Ok(match whole {
            // What is the whole of one chat may be the window of another.
            Some(whole) => Some(Reached { shared: whole.shared || window_shared, ..whole }),
            None => window.filter(|_| !window_shared),
        })
    }

    async fn reached(&self, key: Option<Key>) -> Result<Option<Reached>, Error> {
        match key {
            Some(key) => Ok(self.store.get(key).await?.0),
            None => Ok(None),
        }
    }

    pub(super) async fn mark(
        &self,
        key: Option<Key>,
        id: &str,
        keep: Retention,
    ) -> Result<(), Error> {
        let Some(key) = key else { return Ok(()) };
        let mut entry = Reached { session: id.to_owned(), shared: false };
        let mut expect = WriteIf::Absent;
        while self.store.put(key, &entry, keep, expect).await?.is_none() {
            let (found, revision) = self.store.get::<Reached>(key).await?;
            entry.shared = found.is_some_and(|found| found.shared || found.session != id);
            // Sharing is never undone, so that write needs no condition and cannot be starved.
            expect = if entry.shared { WriteIf::Always } else { revision };
        }
        Ok(())
    }
}
