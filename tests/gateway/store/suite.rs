//! What every store does.

use super::{lists::*, *};

macro_rules! suite {
    ($($case:ident),+ $(,)?) => {
        pub async fn run(store: &Shared) {
            $($case(store).await;)+
        }

        mod embedded {
            $(#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn $case() {
                let folder = tempfile::tempdir().unwrap();
                super::$case(&super::super::embedded::open_in(folder.path()).await).await;
            })+
        }
    };
}

suite!(
    rows_are_written_replaced_and_removed,
    any_bytes_can_be_stored,
    an_expired_row_is_absent,
    a_large_key_is_read_in_pages,
    guards_decide_a_conditional_write,
    racing_conditional_writes_lose_no_update,
    a_dump_has_every_row_and_a_restore_overwrites_none,
    a_list_agrees_with_a_sorted_set,
    an_expired_entry_is_neither_listed_nor_counted,
);

async fn rows_are_written_replaced_and_removed(store: &Shared) {
    let (one, other) = (key("plain"), Key { table: Table::Tasks, ..key("plain") });
    store.write(vec![]).await.unwrap();
    store
        .write(vec![put(one, "a", "1", None), put(other, "a", "x", None), put(one, "b", "2", Some(HOUR))])
        .await
        .unwrap();
    store.write(vec![put(one, "a", "3", None), put(one, "a", "4", None), Change::remove(one, b"b")]).await.unwrap();
    let found = store.get_many(one, &[b"b"[..].into(), b"a"[..].into(), b"c"[..].into()]).await.unwrap();
    assert_eq!(found, [None, Some("4".into()), None]);
    assert_eq!(fields(store, one).await, ["a"]);
    assert_eq!(get(store, other, "a").await.unwrap(), "x");
    assert!(store.get_many(one, &[]).await.unwrap().is_empty());
    assert!(fields(store, key("unknown")).await.is_empty());
}

async fn any_bytes_can_be_stored(store: &Shared) {
    let key = key("bytes");
    let rows = [(vec![], vec![]), (vec![0], (0..=255).collect()), (vec![255; 32], vec![7; 8 << 20])];
    let changes = rows.iter().map(|(field, value)| Change::put(key, field, value.clone(), Some(Duration::MAX)));
    store.write(changes.collect()).await.unwrap();
    let found = store.rows(key).await.unwrap();
    assert!(found.iter().map(|(field, value)| (field.to_vec(), value.to_vec())).eq(rows));
    assert_eq!(get(store, key, "").await.unwrap(), "");
}

async fn an_expired_row_is_absent(store: &Shared) {
    let (mixed, gone) = (key("mixed"), key("gone"));
    store.write(vec![put(mixed, "shortened", "", None), put(gone, "a", "", Some(BRIEF))]).await.unwrap();
    let rows = [("ever", None), ("long", Some(HOUR)), ("shortened", Some(BRIEF)), ("renewed", Some(BRIEF))];
    store.write(rows.map(|(field, lifetime)| put(mixed, field, "", lifetime)).into()).await.unwrap();
    store.write(vec![put(mixed, "renewed", "", Some(HOUR))]).await.unwrap();
    sleep(2 * BRIEF).await;
    assert_eq!(get(store, mixed, "shortened").await, None);
    assert!(store.write_if(mixed, Guard::row(b"shortened", None), vec![]).await.unwrap());
    assert!(store.write_if(gone, Guard::Empty, vec![]).await.unwrap());
    assert_eq!(fields(store, mixed).await, ["ever", "long", "renewed"]);
}

async fn a_large_key_is_read_in_pages(store: &Shared) {
    let key = key("large");
    let names: Vec<_> = (0..9000).map(|n| format!("{n:04}")).collect();
    for names in names.chunks(500) {
        store.write(names.iter().map(|name| put(key, name, name, Some(HOUR))).collect()).await.unwrap();
    }
    assert!(store.scan(key, None).await.unwrap().next.is_some());
    assert_eq!(fields(store, key).await, names);
    let all: Vec<Field> = names.iter().map(|name| name.as_bytes().into()).collect();
    assert!(store.get_many(key, &all).await.unwrap().iter().flatten().eq(&names));

    store.write(all[..8999].iter().map(|field| Change::remove(key, field)).collect()).await.unwrap();
    assert!(!store.write_if(key, Guard::Empty, vec![]).await.unwrap());
    assert_eq!(fields(store, key).await, ["8999"]);
}

async fn guards_decide_a_conditional_write(store: &Shared) {
    let key = key("guarded");
    let set = async |guard, value| store.write_if(key, guard, vec![put(key, "a", value, None)]).await.unwrap();
    assert!(!set(Guard::row(b"a", Some("".into())), "no").await);
    assert!(set(Guard::Empty, "").await);
    assert!(!set(Guard::Empty, "no").await);
    assert!(!set(Guard::row(b"a", None), "no").await);
    assert!(set(Guard::row(b"a", Some("".into())), "1").await);
    assert!(set(Guard::row(b"b", None), "2").await);
    assert!(!set(Guard::row(b"a", Some("1".into())), "no").await);
    assert_eq!(get(store, key, "a").await.unwrap(), "2");
    assert!(store.write_if(key, Guard::row(b"a", Some("2".into())), vec![Change::remove(key, b"a")]).await.unwrap());
    assert!(set(Guard::Empty, "3").await);
}

async fn racing_conditional_writes_lose_no_update(store: &Shared) {
    let key = key("counter");
    let count = |store: Shared| async move {
        let mut added = 0;
        while added < 25 {
            let old = get(&store, key, "n").await;
            let new = old.as_ref().map_or(0, |old| old.parse::<u32>().unwrap()) + 1;
            let guard = Guard::row(b"n", old.map(Into::into));
            tokio::task::yield_now().await;
            added += u32::from(store.write_if(key, guard, vec![put(key, "n", &new.to_string(), None)]).await.unwrap());
        }
    };
    join_all((0..8).map(|_| tokio::spawn(count(store.clone())))).await.into_iter().for_each(Result::unwrap);
    assert_eq!(get(store, key, "n").await.unwrap(), "200");
}

async fn a_dump_has_every_row_and_a_restore_overwrites_none(store: &Shared) {
    let (rows, list) = (key("dumped"), Key { table: Table::TaskLists, ..key("dumped") });
    let many = (0..3000).flat_map(|n| [rows, list].map(|key| put(key, &format!("{n:04}"), "", Some(HOUR))));
    for some in many.collect::<Vec<_>>().chunks(500) {
        store.write(some.to_vec()).await.unwrap();
    }
    store.write(vec![put(rows, "ever", "old", None)]).await.unwrap();
    let mut dumped: Vec<_> = store.dump().map_ok(|portion| portion.rows).try_concat().await.unwrap();
    dumped.retain(|row| row.key.digest == rows.digest);
    assert_eq!(dumped.len(), 6001);
    for row in &dumped {
        assert_eq!(row.lifetime.is_some_and(|left| left > HOUR / 2 && left <= HOUR), row.field[..] != *b"ever");
    }

    store
        .write(vec![put(rows, "ever", "new", None), Change::remove(rows, b"0007"), Change::remove(list, b"0007")])
        .await
        .unwrap();
    for some in dumped.chunks(500) {
        store.restore(some.to_vec()).await.unwrap();
    }
    assert_eq!((get(store, rows, "ever").await.unwrap(), fields(store, rows).await.len()), ("new".into(), 3001));
    let everything = Selection { groups: b"012".into(), ..Selection::default() };
    assert_eq!(store.select(list, everything).await.unwrap().total, 3000);
}
