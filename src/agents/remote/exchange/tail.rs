//! Reads what a stream has after its task's last status: a file, the usage, or a failure's reason.

use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, timeout, timeout_at};

use super::Exchange;
use crate::agents::remote::response::EventStream;
use crate::turn::Error;

/// Most servers close the stream at once. One that never does costs each turn this much.
const MAX_SILENCE: Duration = Duration::from_millis(500);
const MAX_TAIL_TIME: Duration = Duration::from_secs(5);
/// How long a stream that is not read gets to close, so that its connection can be used again.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

impl Exchange<'_> {
    pub(super) async fn read_tail(&mut self, mut events: EventStream) -> Result<(), Error> {
        // On NATS, nothing ends a stream but its last status.
        if self.replica.is_on_nats() {
            return Ok(());
        }
        let deadline = Instant::now() + MAX_TAIL_TIME;
        loop {
            let event = match events.next().now_or_never() {
                Some(event) => event,
                None => {
                    self.output.flush();
                    let until = deadline.min(Instant::now() + MAX_SILENCE);
                    Box::pin(timeout_at(until, events.next())).await.ok().flatten()
                }
            };
            // The task has ended, so a stream that breaks now has lost nothing that it promised.
            let Some(Ok(event)) = event.filter(|_| Instant::now() < deadline) else {
                return Ok(());
            };
            if let Ok(update) = self.decode(&event, false) {
                self.assembler.apply_late(update);
            }
            self.check_size()?;
            self.output.wait_for_room(self.assembler.buffered_bytes()).await?;
        }
    }
}

pub(super) fn drain_in_background(mut events: EventStream) {
    if !matches!(events.next().now_or_never(), Some(None)) {
        let drain = async move { while let Some(Ok(_)) = events.next().await {} };
        tokio::spawn(timeout(DRAIN_TIMEOUT, drain));
    }
}
