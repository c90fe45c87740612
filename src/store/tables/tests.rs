use super::*;

const KEEP: Retention = Retention { ttl: Duration::from_millis(100), rank: EvictionClass::Normal };

fn key(n: u64) -> Id {
    Key::new("test", &[&n.to_be_bytes()]).id
}

fn held(tables: &Tables, keys: u64) -> Vec<u64> {
    (0..keys).filter(|n| tables.get(key(*n), 0).unwrap().is_some()).collect()
}

#[test]
fn a_write_needs_what_it_expects_even_within_one_commit() {
    let dir = tempfile::tempdir().unwrap();
    let mut tables = Tables::open(dir.path(), u64::MAX).unwrap();
    let mut put = |value: u8, expect| tables.put(key(0), vec![value], KEEP, expect, 0).unwrap();
    let first = Expect::Revision(put(1, Expect::Absent).unwrap());
    assert_eq!(put(2, Expect::Absent), None);
    assert!(put(3, first).is_some());
    assert_eq!(put(4, first), None);
    tables.commit().unwrap();
    drop(tables);
    let tables = Tables::open(dir.path(), u64::MAX).unwrap();
    assert_eq!(tables.get(key(0), 0).unwrap().unwrap().0, [3]);
    assert_eq!(tables.sizes, [0, 1 + OVERHEAD, 0, 0]);
}

#[test]
fn expired_records_are_absent_then_swept_and_renewed_ones_stay() {
    let dir = tempfile::tempdir().unwrap();
    let mut tables = Tables::open(dir.path(), u64::MAX).unwrap();
    for (n, now) in [(0, 0), (1, 0), (1, 50)] {
        tables.put(key(n), vec![], KEEP, Expect::Anything, now).unwrap();
        tables.commit().unwrap();
    }
    assert_eq!(tables.get(key(0), 100).unwrap(), None);
    assert!(tables.sweep(120).unwrap());
    assert!(!tables.sweep(120).unwrap());
    assert_eq!(held(&tables, 2), [1]);
    assert_eq!(tables.order.prefix([EvictionClass::Normal as u8]).count(), 1);
}

#[test]
fn a_full_store_drops_low_records_first_then_the_oldest() {
    let dir = tempfile::tempdir().unwrap();
    let mut tables = Tables::open(dir.path(), 3 * OVERHEAD).unwrap();
    let mut add = |n: u64, rank| {
        tables.put(key(n), vec![], Retention { rank, ..KEEP }, Expect::Absent, n).unwrap();
        tables.commit().unwrap();
        held(&tables, 10)
    };
    add(0, EvictionClass::Normal);
    add(1, EvictionClass::Normal);
    add(2, EvictionClass::Low);
    assert_eq!(add(3, EvictionClass::Low), [0, 1, 3]);
    assert_eq!(add(4, EvictionClass::Normal), [0, 1, 4]);
    assert_eq!(add(5, EvictionClass::Normal), [1, 4, 5]);
}

#[test]
fn a_store_full_of_old_records_still_takes_low_ones_and_keeps_guards() {
    let dir = tempfile::tempdir().unwrap();
    let mut tables = Tables::open(dir.path(), 10 * OVERHEAD).unwrap();
    for n in 0..12 {
        let rank = match n {
            0 => EvictionClass::Guard,
            1..10 => EvictionClass::Normal,
            _ => EvictionClass::Low,
        };
        tables.put(key(n), vec![], Retention { rank, ..KEEP }, Expect::Absent, n).unwrap();
        tables.commit().unwrap();
    }
    assert_eq!(held(&tables, 12), [0, 2, 3, 4, 5, 6, 7, 8, 9, 11]);
}
