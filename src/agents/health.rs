//! Whether an agent can take turns, and if not, why and since when. All kinds of agent say it alike.

use std::time::Duration;

use parking_lot::Mutex;

use crate::turn::{Error, unix_now};

/// How often an agent is checked, by its health.
pub const CHECK_WHILE_UP: Duration = Duration::from_secs(30);
pub const CHECK_WHILE_DOUBTFUL: Duration = Duration::from_secs(10);
pub const CHECK_WHILE_DOWN: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Up,
    /// It has a fault, but a turn may still work, and may be the only way to show that.
    Doubtful,
    /// It does not answer. A check in the background will find when it is back.
    Down,
}

#[derive(Clone)]
pub struct Fault {
    pub health: Health,
    pub error: Error,
    /// When the first of its faults in a row was found, in Unix seconds.
    pub since: u64,
}

#[derive(Default)]
pub struct HealthRecord(Mutex<Option<Fault>>);

impl HealthRecord {
    pub fn fault(&self) -> Option<Fault> {
        self.0.lock().clone()
    }

    pub fn health(&self) -> Health {
        self.0.lock().as_ref().map_or(Health::Up, |fault| fault.health)
    }

    /// Returns whether it was up.
    pub fn set_fault(&self, health: Health, error: &Error) -> bool {
        let mut fault = self.0.lock();
        let since = fault.as_ref().map_or_else(unix_now, |earlier| earlier.since);
        fault.replace(Fault { health, error: error.clone(), since }).is_none()
    }

    pub fn set_up(&self) {
        *self.0.lock() = None;
    }
}
