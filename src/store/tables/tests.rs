use super::record::OVERHEAD_BYTES;
use super::*;
use crate::store::EvictionClass::Normal;

const RETENTION: Retention =
    Retention { tenant: Tenant::NONE, ttl: Duration::from_millis(100), eviction: Normal };

fn key(n: u64) -> KeyId {
    Key::new("test", &[&n.to_be_bytes()]).id
}

/// Writes and commits the empty record `n`, at time `now`.
fn write(tables: &mut Tables, n: u64, eviction: EvictionClass, now: u64) {
    tables.put(key(n), vec![], Retention { eviction, ..RETENTION }, WriteIf::Always, now).unwrap();
    tables.commit().unwrap();
}

fn live_keys(tables: &Tables, keys: u64) -> Vec<u64> {
    (0..keys).filter(|n| tables.get(key(*n), 0).unwrap().is_some()).collect()
}

#[test]
fn a_write_checks_its_condition_even_within_one_commit() {
    let dir = tempfile::tempdir().unwrap();
    let mut tables = Tables::open(dir.path(), u64::MAX).unwrap();
    let mut put =
        |value: u8, condition| tables.put(key(0), vec![value], RETENTION, condition, 0).unwrap();
    let first = WriteIf::Revision(put(1, WriteIf::Absent).unwrap());
    assert_eq!(put(2, WriteIf::Absent), None);
    assert!(put(3, first).is_some());
    assert_eq!(put(4, first), None);
    tables.commit().unwrap();
    drop(tables);
    let tables = Tables::open(dir.path(), u64::MAX).unwrap();
    assert_eq!(tables.get(key(0), 0).unwrap().unwrap().0, [3]);
    assert_eq!(tables.usage.of(Tenant::NONE), [0, 1 + OVERHEAD_BYTES, 0, 0]);
}

#[test]
fn expired_records_are_absent_then_swept_and_renewed_ones_stay() {
    let dir = tempfile::tempdir().unwrap();
    let mut tables = Tables::open(dir.path(), u64::MAX).unwrap();
    for (n, now) in [(0, 0), (1, 0), (1, 50)] {
        write(&mut tables, n, Normal, now);
    }
    assert_eq!(tables.get(key(0), 100).unwrap(), None);
    assert!(tables.sweep(120).unwrap());
    assert!(!tables.sweep(120).unwrap());
    assert_eq!(live_keys(&tables, 2), [1]);
    assert_eq!(tables.order.prefix([Normal as u8]).count(), 1);
}

#[test]
fn a_write_without_a_lifetime_is_a_conditional_delete() {
    let dir = tempfile::tempdir().unwrap();
    let mut tables = Tables::open(dir.path(), u64::MAX).unwrap();
    write(&mut tables, 0, Normal, 0);
    let (_, revision) = tables.get(key(0), 0).unwrap().unwrap();
    let expired = Retention { ttl: Duration::ZERO, ..RETENTION };
    for (condition, left) in [(WriteIf::Absent, OVERHEAD_BYTES), (WriteIf::Revision(revision), 0)] {
        tables.put(key(0), vec![], expired, condition, 0).unwrap();
        tables.commit().unwrap();
        assert_eq!(tables.usage.of(Tenant::NONE), [0, left, 0, 0]);
    }
}

#[test]
fn a_full_store_drops_low_records_first_then_the_oldest() {
    let dir = tempfile::tempdir().unwrap();
    let mut tables = Tables::open(dir.path(), 3 * OVERHEAD_BYTES).unwrap();
    let mut add = |n: u64, eviction| {
        write(&mut tables, n, eviction, n);
        live_keys(&tables, 10)
    };
    add(0, Normal);
    add(1, Normal);
    add(2, Low);
    assert_eq!(add(3, Low), [0, 1, 3]);
    assert_eq!(add(4, Normal), [0, 1, 4]);
    assert_eq!(add(5, Normal), [1, 4, 5]);
}

#[test]
fn a_full_store_still_takes_low_records_and_keeps_coordination_ones() {
    let dir = tempfile::tempdir().unwrap();
    let mut tables = Tables::open(dir.path(), 10 * OVERHEAD_BYTES).unwrap();
    for n in 0..12 {
        let eviction = match n {
            0 => Coordination,
            1..10 => Normal,
            _ => Low,
        };
        write(&mut tables, n, eviction, n);
    }
    assert_eq!(live_keys(&tables, 12), [0, 2, 3, 4, 5, 6, 7, 8, 9, 11]);
}
