//! Lease expiry, against the embedded store and on a paused clock.

use tokio::time::advance;

use super::*;
use crate::turn::{stop_auto_advance, unix_millis};

const LEASE: Duration = Duration::from_secs(30);

/// A broker with one request from "sender" to "worker". The guard must outlive the broker's use.
async fn broker_with_request() -> (Broker, Uuid, impl Sized) {
    let (dir, clock) = (tempfile::tempdir().unwrap(), stop_auto_advance());
    // The wall clock stands still only once tokio's clock is ahead of real time.
    advance(Duration::from_secs(3600)).await;
    let broker = Broker::new(Store::open(dir.path(), u64::MAX).await.unwrap());
    let (id, expires_at) = (new_id(), unix_millis() + DAY_MS);
    let envelope = Envelope { id, to: "worker".into(), expires_at, ..Envelope::default() };
    let request =
        StoredMessage::new(envelope, "1".into(), Some("sender".into()), Default::default());
    broker.send(SendReceipt::new(request, None), None, 10).await.unwrap();
    (broker, id, (dir, clock))
}

async fn receive_after(broker: &Broker, delay: Duration, mailbox: &str) -> Option<StoredMessage> {
    advance(delay).await;
    let mut options = ReceiveOptions { mailbox: mailbox.into(), ..ReceiveOptions::default() };
    (options.limit, options.lease, options.max_deliveries) = (1, LEASE, 2);
    broker.receive(&options).await.unwrap().pop()
}

/// The delivery count of the message that the worker receives after `seconds`.
async fn delivery_after(broker: &Broker, seconds: u64) -> Option<u32> {
    Some(receive_after(broker, Duration::from_secs(seconds), "worker").await?.deliveries)
}

fn lease(id: Uuid, delivery_count: u32) -> LeaseRef<'static> {
    LeaseRef { id, mailbox: Some("worker"), delivery_count: Some(delivery_count) }
}

#[tokio::test(start_paused = true)]
async fn an_expired_lease_is_delivered_again_and_cannot_settle_the_new_one() {
    let (broker, id, _guard) = broker_with_request().await;
    assert_eq!(delivery_after(&broker, 1).await, Some(1));
    assert_eq!(delivery_after(&broker, 20).await, None);
    assert_eq!(delivery_after(&broker, 20).await, Some(2));
    assert_eq!(broker.ack(lease(id, 1)).await.unwrap_err().code, ErrorCode::InvalidRequest);
    assert!(broker.nack(lease(id, 1), Duration::ZERO).await.is_err());
    assert_eq!(broker.ack(lease(id, 2)).await.unwrap().state, MessageState::Done);
}

#[tokio::test(start_paused = true)]
async fn an_extended_lease_lasts_until_its_new_end() {
    let (broker, id, _guard) = broker_with_request().await;
    assert_eq!(delivery_after(&broker, 1).await, Some(1));
    broker.extend(lease(id, 1), LEASE * 2).await.unwrap();
    assert_eq!(delivery_after(&broker, 40).await, None);
    assert_eq!(delivery_after(&broker, 40).await, Some(2));
}

#[tokio::test(start_paused = true)]
async fn the_last_expired_lease_makes_a_dead_letter_and_a_failure_reply() {
    let (broker, id, _guard) = broker_with_request().await;
    for expected in [Some(1), Some(2), None] {
        assert_eq!(delivery_after(&broker, 40).await, expected);
    }
    let dead_letters = broker.dead_letters("worker", 10).await.unwrap();
    assert_eq!(dead_letters.iter().map(|dead| dead.envelope.id).collect::<Vec<_>>(), [id]);
    let reply = receive_after(&broker, Duration::from_secs(1), "sender").await.unwrap();
    assert_eq!((reply.envelope.kind, reply.envelope.parent_id), (MessageKind::Failure, Some(id)));
    assert!(reply.body.contains("delivered 2 times"), "{}", reply.body);
}

#[tokio::test(start_paused = true)]
async fn a_late_repeat_of_a_send_does_not_become_the_last_of_its_thread() {
    let (broker, _, _guard) = broker_with_request().await;
    let mut sent = Vec::new();
    for _ in 0..3 {
        advance(Duration::from_secs(1)).await;
        let (to, thread_id) = ("other".into(), Some("thread".into()));
        let expires_at = unix_millis() + DAY_MS;
        let envelope = Envelope { id: new_id(), to, thread_id, expires_at, ..Envelope::default() };
        sent.push(StoredMessage::new(envelope, "1".into(), None, Default::default()));
    }
    for at in [0, 1, 0, 2] {
        broker.enqueue(sent[at].clone(), 10).await.unwrap();
    }
    let last = broker.message(sent[2].envelope.id).await.unwrap().unwrap();
    assert_eq!(last.predecessor, Some(sent[1].envelope.id));
}
