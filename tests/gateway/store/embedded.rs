//! What is particular to the embedded store.

use super::*;

fn location(folder: &Path) -> Location {
    Location::Embedded { folder: folder.into(), max_size: u64::MAX, retention: HOUR }
}

pub async fn open_in(folder: &Path) -> Shared {
    open(&location(folder)).await.unwrap()
}

/// Writes enough for fjall to move what it has in memory to a table.
async fn flush(store: &Shared) {
    let rows = (0..144).map(|n| Change::put(key("ballast"), &[n], vec![0; 1 << 16], None));
    store.write(rows.collect()).await.unwrap();
}

#[tokio::test]
async fn the_folder_is_private_and_has_one_user() {
    let parent = TempDir::new().unwrap();
    let folder = parent.path().join("store");
    let _store = open_in(&folder).await;
    assert_eq!(fs::metadata(&folder).unwrap().permissions().mode() & 0o777, 0o700);
    let reason = refusal(&location(&folder)).await;
    assert!(reason.contains("another process") && reason.contains(folder.to_str().unwrap()), "{reason}");
}

#[tokio::test]
async fn a_newer_format_is_refused() {
    let folder = TempDir::new().unwrap();
    drop(open_in(folder.path()).await);
    assert_eq!(fs::read_to_string(folder.path().join("format")).unwrap(), "2\n");
    fs::write(folder.path().join("format"), "3\n").unwrap();
    assert!(refusal(&location(folder.path())).await.contains("newer gateway wrote it in format 3"));
}

#[tokio::test]
async fn a_cancelled_write_holds_up_nothing_and_keeps_its_place() {
    let folder = TempDir::new().unwrap();
    let (store, key) = (open_in(folder.path()).await, key("k"));
    assert!(store.write(vec![put(key, "a", "cancelled", None)]).now_or_never().is_none());
    assert!(!store.write_if(key, Guard::Empty, vec![]).await.unwrap());
    assert!(store.write(vec![put(key, "a", "cancelled", None)]).now_or_never().is_none());
    store.write(vec![put(key, "a", "later", None)]).await.unwrap();
    assert_eq!(get(&store, key, "a").await.unwrap(), "later");
}

#[tokio::test]
async fn it_agrees_with_a_map_across_flushes_sweeps_and_restarts() {
    let folder = TempDir::new().unwrap();
    let location = Location::Embedded { folder: folder.path().into(), max_size: u64::MAX, retention: BRIEF };
    let mut store = open(&location).await.unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let mut keys: Vec<_> = (0..300u32).map(|n| Key::new(Table::Tasks, &[&n.to_le_bytes()])).collect();
    // Neighbours in the sort order: one digest in two tables, and two digests that differ only at the end.
    keys[0] = Key { table: Table::Held, digest: keys[2].digest };
    keys[1] = keys[0];
    keys[1].digest[15] ^= 1;
    let mut model = vec![BTreeMap::<Field, Vec<u8>>::new(); keys.len()];
    let mut list = lists::ListModel::new(2);
    for round in 0..14 {
        for _ in 0..5 {
            list.change(&store).await;
        }
        let mut changes = Vec::new();
        for _ in 0..3000 {
            let index = if random.u8(..4) > 0 { random.usize(..2) } else { random.usize(..keys.len()) };
            let field: Field = random.u32(..if index < 2 { 4000 } else { 3 }).to_string().as_bytes().into();
            let value = vec![random.u8(..); random.usize(..200)];
            model[index].remove(&field);
            changes.push(match random.u8(..8) {
                0 => Change::remove(keys[index], &field),
                1 => Change::put(keys[index], &field, value, Some(Duration::ZERO)),
                _ => {
                    model[index].insert(field.clone(), value.clone());
                    Change::put(keys[index], &field, value, None)
                }
            });
        }
        let touched: Vec<_> = changes.iter().step_by(10).map(|change| (change.key, change.field.clone())).collect();
        store.write(changes).await.unwrap();
        if round % 2 == 0 {
            flush(&store).await;
        }
        if round % 3 == 2 {
            drop(store);
            store = open(&location).await.unwrap();
        }
        for _ in 0..5 {
            list.check(&store).await;
        }
        for (&key, expected) in keys.iter().zip(&model) {
            let rows = store.rows(key).await.unwrap().into_iter().map(|(field, value)| (field, value.to_vec()));
            assert!(rows.eq(expected.clone()), "round {round}");
            for (_, field) in touched.iter().filter(|touched| touched.0 == key) {
                assert_eq!(store.get(key, field).await.unwrap().map(Vec::from).as_ref(), expected.get(field));
            }
        }
    }
}

#[tokio::test]
async fn writes_go_on_through_many_full_buffers() {
    let folder = TempDir::new().unwrap();
    let store = open_in(folder.path()).await;
    for n in 0..100 {
        store.write(vec![Change::put(key("k"), &[n], vec![n; 1 << 19], None)]).await.unwrap();
    }
    drop(store);
    let rows = open_in(folder.path()).await.rows(key("k")).await.unwrap();
    assert_eq!(rows.len(), 100);
    assert!(rows.iter().all(|(field, value)| value[..] == [field[0]; 1 << 19]));
}

#[tokio::test]
async fn a_full_store_still_serves_and_empties_by_itself() {
    let folder = TempDir::new().unwrap();
    let retention = Duration::from_secs(3);
    let location = Location::Embedded { folder: folder.path().into(), max_size: 1 << 20, retention };
    let store = open(&location).await.unwrap();
    store.has_room().unwrap();
    let rows = (0..4000u32).map(|n| Change::put(key("filling"), &n.to_le_bytes(), vec![1; 1000], Some(retention)));
    store.write(rows.collect()).await.unwrap();
    assert!(matches!(store.has_room(), Err(StoreError::Full(reason)) if reason.contains("max_size")));
    store.write(vec![put(key("kept"), "a", "1", None)]).await.unwrap();

    eventually("the space comes back", async || store.size().unwrap() < 1000).await;
    store.has_room().unwrap();
    assert_eq!(get(&store, key("kept"), "a").await.unwrap(), "1");
}

#[tokio::test]
async fn its_size_outlives_a_restart_and_falls_when_rows_are_removed() {
    let folder = TempDir::new().unwrap();
    flush(&open_in(folder.path()).await).await;
    let store = open_in(folder.path()).await;
    assert!(store.size().unwrap() > 9 << 20);
    store.write((0..144).map(|n| Change::remove(key("ballast"), &[n])).collect()).await.unwrap();
    assert!(store.size().unwrap() < 1000);
}
