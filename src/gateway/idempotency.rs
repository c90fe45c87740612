//! A repeated `Idempotency-Key` gets the first request's turn, or its result.

use std::time::Duration;

use super::Gateway;
use super::admit::{Admitted, Tell, hand_over};
use crate::digest::Digest;
use crate::store::{Bucket, EvictionClass, Expect, Key, Retention};
use crate::stored::TurnRecord;
use crate::turn::{Error, ErrorCode, StoredEnd, TurnId, TurnReader, TurnWriter, reached_agent};

const KEEP: Retention =
    Retention { ttl: Duration::from_secs(24 * 3600), rank: EvictionClass::Guard };

fn claim(request: Digest, turn_id: TurnId) -> TurnRecord {
    TurnRecord {
        turn_id,
        ended: None,
        request: Some(request),
        context_id: String::new(),
        session_id: None,
    }
}

impl Gateway {
    pub(super) async fn run_once(
        &self,
        admitted: Admitted,
        tell: Tell,
        key: Digest,
        request: Digest,
        live: bool,
    ) {
        let key = Key::new("idempotency", &[&key.bytes()]).within(Bucket::Results);
        let turn_id = admitted.as_ref().ok().map(|(job, _)| job.turn.id);
        let earlier = self.first_or_earlier(key, request, turn_id, live).await;
        let Some(mut job) = hand_over(admitted, earlier, tell) else { return };
        let turn_id = job.turn.id;
        let (store, own) = (self.store.clone(), job.turn.on_end.take());
        job.turn.on_end = Some(Box::new(move |ended: StoredEnd| {
            Box::pin(async move {
                if let Some(own) = own {
                    own(ended.clone()).await?;
                }
                if !reached_agent(&ended.result) {
                    return store.delete(key).await;
                }
                let record = TurnRecord { ended: Some(ended), ..claim(request, turn_id) };
                store.put(key, &record, KEEP, Expect::Anything).await.map(drop)
            })
        }));
        Box::pin(job.run()).await;
    }

    /// `None` if this request is the first with its key. It claims the key if it has a `ticket`.
    async fn first_or_earlier(
        &self,
        key: Key,
        request: Digest,
        turn_id: Option<TurnId>,
        live: bool,
    ) -> Result<Option<TurnReader>, Error> {
        self.store.health()?;
        let mut missing = None;
        loop {
            let Some(first) = self.store.get::<TurnRecord>(key).await?.0 else {
                let Some(turn_id) = turn_id else { return Ok(None) };
                let claim = claim(request, turn_id);
                match self.store.put(key, &claim, KEEP, Expect::Absent).await? {
                    Some(_) => return Ok(None),
                    None => continue,
                }
            };
            if first.request != Some(request) {
                let message = "This Idempotency-Key was used for another request. Use a new key.";
                return Err(Error::new(ErrorCode::IdempotencyConflict, message));
            }
            if let Some(StoredEnd { session, result, .. }) = first.ended {
                return Ok(Some(TurnWriter::replay(first.turn_id, session, result).reader(live)));
            }
            if let Some(reply) = self.join(first.turn_id, live).await? {
                return Ok(Some(reply));
            }
            // It may have ended just now. If it is missing twice, its gateway has stopped.
            if missing.replace(first.turn_id) == Some(first.turn_id) {
                return Err(Error::cut_off());
            }
        }
    }
}
