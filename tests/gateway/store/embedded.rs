//! What is particular to the embedded store.

use super::*;

fn location(folder: &Path) -> Location {
    Location::Embedded { folder: folder.into(), max_size: u64::MAX, retention: HOUR }
}

pub async fn open_in(folder: &Path) -> Shared {
    open(&location(folder)).await.unwrap()
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

/// Closing writes a buffer of more than a mebibyte out as a segment.
async fn flush(store: &Shared) {
    store.write(vec![Change::put(key("ballast"), b"", vec![0; 1 << 20], None)]).await.unwrap();
    store.close().await;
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
    assert_eq!(fs::read_to_string(folder.path().join("format")).unwrap(), "1\n");
    fs::write(folder.path().join("format"), "2\n").unwrap();
    assert!(refusal(&location(folder.path())).await.contains("newer gateway wrote it in format 2"));
}

#[tokio::test]
async fn an_acknowledged_write_is_in_the_files_and_a_torn_one_is_dropped() {
    let (folder, copy) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let store = open_in(folder.path()).await;
    let writes = (0..64).map(|n| store.write(vec![put(key("k"), &n.to_string(), "v", None)]));
    join_all(writes).await.into_iter().for_each(Result::unwrap);

    // The journal of a store that is still open is what a killed process leaves.
    let journal = fs::read(folder.path().join("journals/0")).unwrap();
    drop(open_in(copy.path()).await);
    fs::write(copy.path().join("journals/0"), [&journal[..], &journal[..40]].concat()).unwrap();
    let recovered = open_in(copy.path()).await;
    assert_eq!(fields(&recovered, key("k")).await.len(), 64);
    recovered.write(vec![put(key("k"), "later", "v", None)]).await.unwrap();
    drop(recovered);
    assert_eq!(fields(&open_in(copy.path()).await, key("k")).await.len(), 65);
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
async fn it_agrees_with_a_map_across_flushes_merges_and_restarts() {
    let folder = TempDir::new().unwrap();
    // A short retention adds the merges that clear removals away, which leave older segments beneath them.
    let location = Location::Embedded { folder: folder.path().into(), max_size: u64::MAX, retention: BRIEF };
    let mut store = open(&location).await.unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let mut keys: Vec<_> = (0..300u32).map(|n| Key::new(Table::TaskClaims, &[&n.to_le_bytes()])).collect();
    // Neighbours in the sort order: one digest in two tables, and two digests that differ only at the end.
    keys[0] = Key { table: Table::Held, digest: keys[2].digest };
    keys[1] = keys[0];
    keys[1].digest[15] ^= 1;
    let mut model = vec![BTreeMap::<Field, Vec<u8>>::new(); keys.len()];
    for round in 0..14 {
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
        if round % 5 != 4 {
            flush(&store).await;
        }
        if round % 3 == 2 {
            drop(store);
            store = open(&location).await.unwrap();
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
async fn a_merge_keeps_the_newest_row_and_hides_those_in_older_segments() {
    let folder = TempDir::new().unwrap();
    let (store, key) = (open_in(folder.path()).await, key("k"));
    // Too large to be merged with the small segments that follow.
    let large = Change::put(key, b"large", vec![0; 9 << 20], None);
    store.write(vec![large, put(key, "removed", "", None), put(key, "expired", "", None)]).await.unwrap();
    store.close().await;
    store.write(vec![Change::remove(key, b"removed"), put(key, "expired", "", Some(Duration::ZERO))]).await.unwrap();
    for n in 0..8 {
        store.write(vec![put(key, "n", &n.to_string(), None)]).await.unwrap();
        flush(&store).await;
    }
    eventually("the small segments merge", async || store.size().unwrap() < 11 << 20).await;
    assert_eq!(fields(&store, key).await, ["large", "n"]);
    assert_eq!(get(&store, key, "n").await.unwrap(), "7");
}

#[tokio::test]
async fn what_a_crash_left_of_a_merge_is_cleared_away() {
    let folder = TempDir::new().unwrap();
    flush(&open_in(folder.path()).await).await;
    let [input, output, unfinished] = ["0", "1", "2"].map(|id| folder.path().join("segments").join(id));
    for file in files(&input) {
        for copy in [&output, &unfinished].map(|segment| segment.join(file.strip_prefix(&input).unwrap())) {
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            fs::copy(&file, copy).unwrap();
        }
    }
    fs::remove_file(unfinished.join("whole")).unwrap();
    let store = open_in(folder.path()).await;
    eventually("they are deleted", async || !input.exists() && !unfinished.exists()).await;
    assert_eq!(get(&store, key("ballast"), "").await.unwrap().len(), 1 << 20);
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
    assert!(files(&folder.path().join("journals")).len() <= 2);
}

#[tokio::test]
async fn a_full_store_still_serves_and_empties_by_itself() {
    let folder = TempDir::new().unwrap();
    let retention = Duration::from_secs(3);
    let location = Location::Embedded { folder: folder.path().into(), max_size: 1 << 20, retention };
    let store = open(&location).await.unwrap();
    let fill = async |name| {
        let rows = (0..2000u32).map(|n| Change::put(key(name), &n.to_le_bytes(), vec![1; 1000], Some(retention)));
        store.write(rows.collect()).await.unwrap();
    };
    store.has_room().unwrap();
    fill("in a segment").await;
    store.close().await;
    fill("in the journal").await;
    assert!(matches!(store.has_room(), Err(StoreError::Full(reason)) if reason.contains("max_size")));
    store.write(vec![put(key("kept"), "a", "1", None)]).await.unwrap();

    let on_disk = || files(folder.path()).iter().flat_map(fs::metadata).map(|file| file.len()).sum::<u64>();
    assert!(on_disk() > 1 << 20);
    eventually("the space comes back", async || on_disk() < 100_000).await;
    store.has_room().unwrap();
    assert_eq!(get(&store, key("kept"), "a").await.unwrap(), "1");
}

#[tokio::test]
async fn removed_rows_give_their_space_back() {
    let folder = TempDir::new().unwrap();
    let location = Location::Embedded { folder: folder.path().into(), max_size: u64::MAX, retention: BRIEF };
    let store = open(&location).await.unwrap();
    flush(&store).await;
    store.write(vec![Change::remove(key("ballast"), b"")]).await.unwrap();
    eventually("the space comes back", async || store.size().unwrap() < 100_000).await;
    assert_eq!(get(&store, key("ballast"), "").await, None);
}
