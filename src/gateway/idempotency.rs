//! A repeated `Idempotency-Key` gets the first request's turn, or its result.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Gateway, Handover, Job};
use crate::digest::Digest;
use crate::store::{Expect, Keep, Key, Rank};
use crate::turn::{Code, Ended, Error, Reply, Ticket};

const KEEP: Keep = Keep { ttl: Duration::from_secs(24 * 3600), rank: Rank::Normal };

/// Written before the agent is called, so a crash cannot lead to a second run.
#[derive(Serialize, Deserialize)]
struct Record {
    request: Digest,
    ticket: Ticket,
    ended: Option<Ended>,
}

impl Gateway {
    pub(super) async fn run_once(
        &self,
        mut job: Job,
        (reply, tell): Handover,
        key: &str,
        request: Digest,
    ) {
        let key = Key::new("idempotency", &[key.as_bytes()]);
        let record = Record { request, ticket: job.turn.ticket, ended: None };
        if let Some(earlier) = self.first_or_earlier(key, &record).await.transpose() {
            let _ = tell.send(earlier);
            return;
        }
        let _ = tell.send(Ok(reply));
        let (store, own) = (self.store.clone(), job.turn.on_end.take());
        job.turn.on_end = Some(Box::new(move |ended: Ended| {
            Box::pin(async move {
                if let Some(own) = own {
                    own(ended.clone()).await?;
                }
                match ended.result {
                    Err(Error { delivered: false, .. }) => store.delete(key).await,
                    _ => {
                        let record = Record { ended: Some(ended), ..record };
                        store.put(key, &record, KEEP, Expect::Anything).await.map(drop)
                    }
                }
            })
        }));
        self.run(job).await;
    }

    /// `None` if this request is the first with its key.
    async fn first_or_earlier(&self, key: Key, own: &Record) -> Result<Option<Reply>, Error> {
        let mut missing = None;
        while self.store.put(key, own, KEEP, Expect::Absent).await?.is_none() {
            let Some(first) = self.store.get::<Record>(key).await?.0 else { continue };
            if first.request != own.request {
                let message = "This Idempotency-Key was used for another request. Use a new key.";
                return Err(Error::new(Code::IdempotencyConflict, message));
            }
            if let Some(Ended { session, result, .. }) = first.ended {
                return Ok(Some(Reply::ended(first.ticket, session, result)));
            }
            if let Some(reply) = self.join(first.ticket.id) {
                return Ok(Some(reply));
            }
            // It may have ended just now. If it is missing twice, an earlier process ran it.
            if missing.replace(first.ticket) == Some(first.ticket) {
                return Err(Error::cut_off());
            }
        }
        Ok(None)
    }
}
