//! The contract that both the embedded store and the NATS store must keep.

#[path = "../../tests/gateway/support/nats.rs"]
#[expect(dead_code, reason = "the tests of the binary use the rest")]
mod nats;

use futures_util::future::join_all;

use super::*;
use crate::config::parse_store;

const RETENTION: Retention = Retention {
    tenant: Tenant::NONE,
    ttl: Duration::from_secs(3600),
    eviction: EvictionClass::Normal,
};
const CAPACITY: u64 = 1 << 30;

#[tokio::test]
async fn the_embedded_store_keeps_the_contract() {
    let dir = tempfile::tempdir().unwrap();
    check_contract(&Store::open(dir.path(), CAPACITY).await.unwrap()).await;
}

#[tokio::test]
async fn an_embedded_queue_keeps_its_order_beyond_what_is_in_memory() {
    let (dir, queue) = (tempfile::tempdir().unwrap(), Key::new("queue", &[]));
    let store = Store::open(dir.path(), CAPACITY).await.unwrap();
    let mut entries = Vec::new();
    for n in 0..1000_u64 {
        let id = uuid::Uuid::from_u128(n.into());
        entries.extend(store.push(queue, id, n, u64::MAX).await.unwrap());
    }
    let Store::Embedded(embedded) = &store else { unreachable!() };
    assert!(embedded.queues.lock().loaded_entry(entries[700].sequence).is_none());
    for _ in 0..2 {
        store.remove(&entries[700]).await.unwrap();
    }
    entries.remove(700);
    assert_eq!(store.peek(queue, entries[599].sequence, 500).await.unwrap(), entries[600..]);
    for (at, batch) in entries.chunks(100).enumerate() {
        assert_eq!(store.depth(queue).await.unwrap().entries, 999 - 100 * at as u64);
        assert_eq!(store.overdue().await.unwrap()[0], batch[0]);
        assert_eq!(store.pull(queue, 100, Duration::ZERO).await.unwrap(), batch);
        join_all(batch.iter().map(|entry| store.remove(entry))).await;
    }
    assert_eq!(store.depth(queue).await.unwrap().entries, 0);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn the_shared_store_keeps_the_contract() {
    let server = nats::Nats::start("");
    let store = Store::connect(parse_store(&server.url).unwrap(), CAPACITY).await;
    check_contract(&store).await;

    let client = async_nats::connect(&server.url).await.unwrap();
    let bucket = async_nats::jetstream::new(client).get_stream("KV_vystak_sessions").await.unwrap();
    assert!(bucket.cached_info().state.bytes < 100_000, "chunks were left behind");
    assert!(bucket.cached_info().config.max_age > RETENTION.ttl);
}

async fn check_contract(store: &Store) {
    store.health().unwrap();
    // A value that fits into one NATS message, and one that needs several chunks.
    for size in [1, 1_500_000] {
        let key = |name: &str| Key::new(name, &[&u32::to_be_bytes(size)]);
        let value = |n: u8| format!("{n}{}{n}", "é".repeat(size as usize));
        writes_check_their_condition(store, key("expect"), value).await;
        of_racing_writes_one_wins(store, key("race"), value).await;
        records_expire(store, key("expire"), value).await;
    }
}

async fn read(store: &Store, key: Key) -> Option<String> {
    store.get(key).await.unwrap().0
}

async fn writes_check_their_condition(store: &Store, key: Key, value: impl Fn(u8) -> String) {
    let put = async |n, condition| store.put(key, &value(n), RETENTION, condition).await.unwrap();
    assert_eq!(store.get::<String>(key).await.unwrap(), (None, WriteIf::Absent));
    let first = WriteIf::Revision(put(1, WriteIf::Absent).await.unwrap());
    assert_eq!(put(2, WriteIf::Absent).await, None);
    assert!(store.get(key).await.unwrap() == (Some(value(1)), first));
    let third = WriteIf::Revision(put(3, first).await.unwrap());
    assert_eq!(put(4, first).await, None);
    assert!(read(store, key).await == Some(value(3)));

    store.put(key, &"short", RETENTION, third).await.unwrap().unwrap();
    store.delete(key).await.unwrap();
    assert_eq!((read(store, key).await, put(5, third).await), (None, None));
    assert!(put(6, WriteIf::Absent).await.is_some() && put(7, WriteIf::Always).await.is_some());
    assert!(read(store, key).await == Some(value(7)));
    for _ in 0..2 {
        store.delete(key).await.unwrap();
    }
}

async fn of_racing_writes_one_wins(store: &Store, key: Key, value: impl Fn(u8) -> String) {
    for _ in 0..2 {
        let (_, condition) = store.get::<String>(key).await.unwrap();
        let put =
            async |n| store.put(key, &value(n), RETENTION, condition).await.unwrap().map(|_| n);
        let winners: Vec<_> = join_all((0..6).map(put)).await.into_iter().flatten().collect();
        assert_eq!(winners.len(), 1);
        assert!(read(store, key).await == Some(value(winners[0])));
    }
    store.delete(key).await.unwrap();
}

async fn records_expire(store: &Store, key: Key, value: impl Fn(u8) -> String) {
    let brief = Retention { ttl: Duration::from_millis(50), ..RETENTION };
    store.put(key, &value(1), brief, WriteIf::Absent).await.unwrap().unwrap();
    tokio::time::sleep(brief.ttl * 2).await;
    assert_eq!(read(store, key).await, None);
    assert!(store.put(key, &value(2), RETENTION, WriteIf::Absent).await.unwrap().is_some());
    store.delete(key).await.unwrap();
}
