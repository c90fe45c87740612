//! A repeated `Idempotency-Key` gets the first request's turn, or its result.

use std::time::Duration;

use super::Gateway;
use super::admit::{Admitted, Tell, hand_over};
use crate::digest::Digest;
use crate::store::{Bucket, EvictionClass, Key, Retention, WriteIf};
use crate::stored::TurnRecord;
use crate::turn::{Ended, Error, ErrorCode, TurnId, TurnReader, reached_agent};

const KEEP: Retention =
    Retention { ttl: Duration::from_secs(24 * 3600), eviction: EvictionClass::Coordination };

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
    ) {
        let key = Key::new("idempotency", &[&key.bytes()]).in_bucket(Bucket::Results);
        let turn_id = admitted.as_ref().ok().map(|(job, _)| job.turn.id);
        let earlier = self.first_or_earlier(key, request, turn_id).await;
        let Some(mut job) = hand_over(admitted, earlier, tell) else { return };
        let turn_id = job.turn.id;
        let (store, own) = (self.store.clone(), job.turn.on_end.take());
        job.turn.on_end = Some(Box::new(move |ended: Ended| {
            Box::pin(async move {
                if let Some(own) = own {
                    own(ended.clone()).await?;
                }
                if !reached_agent(&ended.result) {
                    return store.delete(key).await;
                }
                let record = TurnRecord { ended: Some(ended), ..claim(request, turn_id) };
                store.put(key, &record, KEEP, WriteIf::Always).await.map(drop)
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
    ) -> Result<Option<TurnReader>, Error> {
        self.store.health()?;
        let mut missing = None;
        loop {
            let Some(first) = self.store.get::<TurnRecord>(key).await?.0 else {
                let Some(turn_id) = turn_id else { return Ok(None) };
                let claim = claim(request, turn_id);
                match self.store.put(key, &claim, KEEP, WriteIf::Absent).await? {
                    Some(_) => return Ok(None),
                    None => continue,
                }
            };
            if first.request != Some(request) {
                let message = "This Idempotency-Key was used for another request. Use a new key.";
                return Err(Error::new(ErrorCode::IdempotencyConflict, message));
            }
            if let Some(Ended { session, result, .. }) = first.ended {
                return Ok(Some(TurnReader::ended(first.turn_id, session, result)));
            }
            if let Some(reply) = self.join(first.turn_id).await? {
                return Ok(Some(reply));
            }
            // It may have ended just now. If it is missing twice, its gateway has stopped.
            if missing.replace(first.turn_id) == Some(first.turn_id) {
                return Err(Error::cut_off());
            }
        }
    }
}
