//! One suite for both stores, then what is particular to each.

use std::{
    collections::BTreeMap,
    fs,
    io::Write,
    net::{TcpListener, TcpStream},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::Arc,
    time::{Duration, Instant},
};

use a2a_gateway::store::*;
use futures_util::{FutureExt, future::join_all};
use tempfile::TempDir;
use tokio::time::sleep;

type Shared = Arc<dyn Store>;

const HOUR: Duration = Duration::from_secs(3600);
const BRIEF: Duration = Duration::from_millis(50);

fn key(name: &str) -> Key {
    Key::new(Table::CallerTasks, &[name.as_bytes()])
}

fn put(key: Key, field: &str, value: &str, lifetime: Option<Duration>) -> Change {
    Change::put(key, field.as_bytes(), value.into(), lifetime)
}

async fn get(store: &Shared, key: Key, field: &str) -> Option<String> {
    store.get(key, field.as_bytes()).await.unwrap().map(|value| String::from_utf8(value.into()).unwrap())
}

async fn fields(store: &Shared, key: Key) -> Vec<String> {
    store.rows(key).await.unwrap().iter().map(|(field, _)| String::from_utf8_lossy(field).into()).collect()
}

async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds().await {
        assert!(Instant::now() < deadline, "never happened: {what}");
        sleep(BRIEF).await;
    }
}

async fn refusal(location: &Location) -> String {
    match open(location).await.err() {
        Some(StoreError::Unusable(reason) | StoreError::InUse(reason)) => reason,
        other => panic!("expected a refusal, got {other:?}"),
    }
}

/// What every store does.
mod suite {
    use super::*;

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
    );

    async fn rows_are_written_replaced_and_removed(store: &Shared) {
        let (one, other) = (key("plain"), Key { table: Table::TaskClaims, ..key("plain") });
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
        assert!(store.write_if(mixed, Guard::Row(b"shortened", None), vec![]).await.unwrap());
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
        assert!(!set(Guard::Row(b"a", Some(b"")), "no").await);
        assert!(set(Guard::Empty, "").await);
        assert!(!set(Guard::Empty, "no").await);
        assert!(!set(Guard::Row(b"a", None), "no").await);
        assert!(set(Guard::Row(b"a", Some(b"")), "1").await);
        assert!(set(Guard::Row(b"b", None), "2").await);
        assert!(!set(Guard::Row(b"a", Some(b"1")), "no").await);
        assert_eq!(get(store, key, "a").await.unwrap(), "2");
        assert!(store.write_if(key, Guard::Row(b"a", Some(b"2")), vec![Change::remove(key, b"a")]).await.unwrap());
        assert!(set(Guard::Empty, "3").await);
    }

    async fn racing_conditional_writes_lose_no_update(store: &Shared) {
        let key = key("counter");
        let count = |store: Shared| async move {
            let mut added = 0;
            while added < 25 {
                let old = get(&store, key, "n").await;
                let new = old.as_ref().map_or(0, |old| old.parse::<u32>().unwrap()) + 1;
                let guard = Guard::Row(b"n", old.as_deref().map(str::as_bytes));
                tokio::task::yield_now().await;
                added +=
                    u32::from(store.write_if(key, guard, vec![put(key, "n", &new.to_string(), None)]).await.unwrap());
            }
        };
        join_all((0..8).map(|_| tokio::spawn(count(store.clone())))).await.into_iter().for_each(Result::unwrap);
        assert_eq!(get(store, key, "n").await.unwrap(), "200");
    }
}

mod embedded {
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
        store
            .write(vec![Change::remove(key, b"removed"), put(key, "expired", "", Some(Duration::ZERO))])
            .await
            .unwrap();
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
}

mod redis_server {
    use super::*;

    const PASSWORD: &str = "s3cret/p@ss";

    /// A certificate for 127.0.0.1 that is its own authority.
    struct Identity {
        certificate: String,
        key: String,
    }

    impl Identity {
        fn new() -> Self {
            let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_string()]).unwrap();
            Self { certificate: made.cert.pem(), key: made.signing_key.serialize_pem() }
        }
    }

    struct Server {
        process: Child,
        folder: TempDir,
        port: u16,
        /// With TLS and a password.
        secure: bool,
    }

    fn free_port() -> u16 {
        TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
    }

    impl Server {
        async fn start(identity: Option<&Identity>, settings: &str) -> Self {
            let (folder, port) = (TempDir::new().unwrap(), free_port());
            let mut file = fs::File::create(folder.path().join("redis.conf")).unwrap();
            writeln!(file, "bind 127.0.0.1\n{settings}").unwrap();
            match identity {
                None => writeln!(file, "port {port}").unwrap(),
                Some(identity) => {
                    fs::write(folder.path().join("cert"), &identity.certificate).unwrap();
                    fs::write(folder.path().join("key"), &identity.key).unwrap();
                    writeln!(file, "port 0\ntls-port {port}\ntls-cert-file cert\ntls-key-file key").unwrap();
                    writeln!(file, "tls-ca-cert-file cert\ntls-auth-clients no\ntls-replication yes").unwrap();
                    writeln!(file, "tls-cluster yes\nrequirepass {PASSWORD}\nmasterauth {PASSWORD}").unwrap();
                }
            }
            let server = Self { process: Self::spawn(folder.path()), folder, port, secure: identity.is_some() };
            eventually("Redis listens", async || TcpStream::connect(("127.0.0.1", port)).is_ok()).await;
            server
        }

        fn spawn(folder: &Path) -> Child {
            let is_sentinel = fs::read_to_string(folder.join("redis.conf")).unwrap().contains("sentinel monitor");
            let mut command = Command::new("redis-server");
            command.arg("redis.conf").args(is_sentinel.then_some("--sentinel"));
            command.current_dir(folder).stdout(Stdio::null()).spawn().unwrap()
        }

        fn stop(&mut self) {
            let _ = self.process.kill();
            let _ = self.process.wait();
        }

        fn url(&self) -> String {
            format!("{}://127.0.0.1:{}", if self.secure { "rediss" } else { "redis" }, self.port)
        }

        fn location(&self) -> RedisLocation {
            RedisLocation {
                urls: vec![self.url()],
                topology: Topology::Single,
                password: self.secure.then(|| PASSWORD.into()),
                ca_pem: fs::read(self.folder.path().join("cert")).ok(),
            }
        }

        async fn store(&self) -> Shared {
            open(&Location::Redis(self.location())).await.unwrap()
        }

        fn ask<T: redis::FromRedisValue>(&self, words: &str) -> T {
            let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
            let client = match self.location().ca_pem {
                None => redis::Client::open(self.url()),
                root_cert => {
                    redis::Client::build_with_tls(self.url(), redis::TlsCertificates { client_tls: None, root_cert })
                }
            };
            let mut connection = client.unwrap().get_connection().unwrap();
            if self.secure {
                redis::cmd("AUTH").arg(PASSWORD).exec(&mut connection).unwrap();
            }
            redis::Cmd::new().arg(words.split(' ').collect::<Vec<_>>()).query(&mut connection).unwrap()
        }

        fn tell(&self, words: &str) {
            self.ask::<redis::Value>(words);
        }

        /// The name of the one hash that the store has written.
        fn only_key(&self) -> String {
            self.ask::<[String; 1]>("KEYS a2a-gateway:*:*")[0].clone()
        }
    }

    impl Drop for Server {
        fn drop(&mut self) {
            self.stop();
        }
    }

    async fn write_one(store: &Shared, value: &str) -> Result<(), StoreError> {
        store.write(vec![put(key("one"), "a", value, None)]).await
    }

    #[tokio::test]
    async fn a_bad_url_is_refused_without_being_quoted() {
        let urls = vec!["redis://:hunter2@127.0.0.1:no-port".into()];
        let location = RedisLocation { urls, topology: Topology::Single, password: None, ca_pem: None };
        assert!(!refusal(&Location::Redis(location)).await.contains("hunter2"));
    }

    #[tokio::test]
    #[ignore = "needs redis-server"]
    async fn a_single_server_passes_the_suite_and_may_forget_its_scripts() {
        let server = Server::start(None, "").await;
        let store = server.store().await;
        suite::run(&store).await;
        server.tell("SCRIPT FLUSH");
        write_one(&store, "1").await.unwrap();
        assert_eq!(get(&server.store().await, key("one"), "a").await.unwrap(), "1");
    }

    #[tokio::test]
    #[ignore = "needs redis-server"]
    async fn tls_and_the_password_are_used_and_checked() {
        let server = Server::start(Some(&Identity::new()), "").await;
        suite::run(&server.store().await).await;
        let wrong_password = RedisLocation { password: Some("hunter2".into()), ..server.location() };
        let wrong_roots = RedisLocation { ca_pem: Some(Identity::new().certificate.into()), ..server.location() };
        for (location, expected) in [(wrong_password, "WRONGPASS"), (wrong_roots, "certificate")] {
            let error = open(&Location::Redis(location)).await.unwrap().check().await.unwrap_err().to_string();
            assert!(error.contains(expected) && !error.contains("hunter2") && !error.contains(PASSWORD), "{error}");
        }
    }

    #[tokio::test]
    #[ignore = "needs redis-server"]
    async fn a_key_lives_as_long_as_its_longest_row() {
        let server = Server::start(None, "").await;
        let (store, key) = (server.store().await, key("k"));
        let hours_after = async |change| {
            store.write(vec![change]).await.unwrap();
            let seconds: i64 = server.ask(&format!("TTL {}", server.only_key()));
            (seconds > 0).then_some((seconds + 1800) / 3600)
        };
        assert_eq!(hours_after(put(key, "a", "", Some(2 * HOUR))).await, Some(2));
        assert_eq!(hours_after(put(key, "b", "", Some(HOUR))).await, Some(2));
        assert_eq!(hours_after(put(key, "c", "", Some(3 * HOUR))).await, Some(3));
        assert_eq!(hours_after(put(key, "d", "", None)).await, None);
        assert_eq!(hours_after(put(key, "e", "", Some(HOUR))).await, None);
        assert_eq!(hours_after(Change::remove(key, b"d")).await, Some(3));
        assert_eq!(hours_after(put(key, "c", "", Some(HOUR))).await, Some(2));
    }

    #[tokio::test]
    #[ignore = "needs redis-server"]
    async fn writes_trim_the_expired_rows_of_a_busy_key() {
        let server = Server::start(None, "").await;
        let (store, key) = (server.store().await, key("k"));
        let old = (0..1000).map(|n| put(key, &n.to_string(), "", Some(BRIEF)));
        store.write(old.chain([put(key, "live", "", None)]).collect()).await.unwrap();
        sleep(2 * BRIEF).await;
        for _ in 0..400 {
            store.write(vec![put(key, "live", "", None)]).await.unwrap();
        }
        assert!(server.ask::<u32>(&format!("HLEN {}", server.only_key())) <= 16);
    }

    #[tokio::test]
    #[ignore = "needs redis-server"]
    async fn two_gateways_share_one_rate() {
        let server = Server::start(None, "").await;
        let stores = [server.store().await, server.store().await];
        let (slow, quick) = (Key::new(Table::Rate, &[b"slow"]), Key::new(Table::Rate, &[b"quick"]));
        let answers = join_all((0..10).map(|n| stores[n % 2].spend(slow, HOUR, 3))).await;
        let waits: Vec<_> = answers.into_iter().filter_map(Result::unwrap).collect();
        assert_eq!(waits.len(), 7);
        assert!(waits.iter().all(|&wait| wait > HOUR / 2 && wait <= HOUR), "{waits:?}");

        let wait = loop {
            if let Some(wait) = stores[0].spend(quick, 4 * BRIEF, 1).await.unwrap() {
                break wait;
            }
        };
        sleep(wait + BRIEF).await;
        assert_eq!(stores[1].spend(quick, 4 * BRIEF, 1).await.unwrap(), None);
    }

    #[tokio::test]
    #[ignore = "needs redis-server"]
    async fn eviction_and_a_newer_format_are_refused() {
        let server = Server::start(None, "").await;
        let store = server.store().await;
        store.check().await.unwrap();
        server.tell("CONFIG SET maxmemory-policy volatile-lru");
        assert!(matches!(store.check().await, Err(StoreError::Unusable(reason)) if reason.contains("volatile-lru")));

        assert_eq!(server.ask::<u32>("INCR a2a-gateway:format"), 2);
        assert!(refusal(&Location::Redis(server.location())).await.contains("format 2"));
        eventually("it notices", async || matches!(write_one(&store, "1").await, Err(StoreError::Unusable(_)))).await;
    }

    #[tokio::test]
    #[ignore = "needs redis-server"]
    async fn a_full_redis_is_still_read() {
        let server = Server::start(None, "").await;
        let store = server.store().await;
        write_one(&store, "1").await.unwrap();
        server.tell("CONFIG SET maxmemory 1");
        assert!(matches!(write_one(&store, "2").await, Err(StoreError::Full(_))));
        eventually("it is full", async || matches!(store.has_room(), Err(StoreError::Full(_)))).await;
        assert_eq!(get(&store, key("one"), "a").await.unwrap(), "1");
        server.tell("CONFIG SET maxmemory 0");
        eventually("it has room", async || store.has_room().is_ok()).await;
    }

    #[tokio::test]
    #[ignore = "needs redis-server"]
    async fn an_outage_fails_calls_at_once_and_ends_by_itself() {
        let mut server = Server::start(None, "appendonly yes").await;
        let before = server.store().await;
        write_one(&before, "1").await.unwrap();
        server.stop();
        let during = server.store().await;
        for store in [&before, &during] {
            eventually("it is down", async || matches!(store.has_room(), Err(StoreError::Unavailable(_)))).await;
            assert!(matches!(write_one(store, "2").now_or_never(), Some(Err(StoreError::Unavailable(_)))));
        }
        server.process = Server::spawn(server.folder.path());
        for store in [&before, &during] {
            eventually("it is back", async || store.has_room().is_ok()).await;
            assert_eq!(get(store, key("one"), "a").await.unwrap(), "1");
        }
    }

    #[tokio::test]
    #[ignore = "needs redis-server"]
    async fn a_redis_that_hangs_counts_as_down() {
        let server = Server::start(None, "").await;
        let store = server.store().await;
        server.tell("CLIENT PAUSE 600000 WRITE");
        assert!(matches!(write_one(&store, "1").await, Err(StoreError::Unavailable(_))));
        eventually("it is down", async || store.has_room().is_err()).await;
        server.tell("CLIENT UNPAUSE");
        eventually("it is back", async || write_one(&store, "2").await.is_ok()).await;
    }

    #[tokio::test]
    #[ignore = "needs redis-server"]
    async fn a_sentinel_failover_is_followed() {
        for identity in [None, Some(&Identity::new())] {
            let mut master = Server::start(identity, "repl-diskless-sync-delay 0").await;
            let replica = Server::start(identity, &format!("replicaof 127.0.0.1 {}", master.port)).await;
            let is_replicating = async || replica.ask::<String>("INFO replication").contains("master_link_status:up");
            eventually("the replica is in step", is_replicating).await;
            let mut settings = format!("sentinel monitor main 127.0.0.1 {} 1\n", master.port);
            settings += "sentinel down-after-milliseconds main 2000\nsentinel failover-timeout main 3000\n";
            if identity.is_some() {
                settings += &format!("sentinel auth-pass main {PASSWORD}");
            }
            let mut stopped = Server::start(identity, &settings).await;
            stopped.stop();
            let sentinel = Server::start(identity, &settings).await;
            let location = RedisLocation {
                urls: vec![stopped.url(), stopped.url(), sentinel.url()],
                topology: Topology::Sentinel { master: "main".into(), password: master.location().password },
                ..master.location()
            };
            let store = open(&Location::Redis(location)).await.unwrap();
            suite::run(&store).await;
            write_one(&store, "1").await.unwrap();
            let copy = async || replica.ask::<u32>("DBSIZE") == master.ask::<u32>("DBSIZE");
            eventually("the replica has it", copy).await;

            master.stop();
            eventually("writes work again", async || store.write(vec![put(key("new"), "", "2", None)]).await.is_ok())
                .await;
            assert_eq!(get(&store, key("one"), "a").await.unwrap(), "1");
            assert_eq!(get(&replica.store().await, key("new"), "").await.unwrap(), "2");
        }
    }

    #[tokio::test]
    #[ignore = "needs redis-server"]
    async fn a_cluster_passes_the_suite_and_outlives_a_restarted_node() {
        for identity in [None, Some(&Identity::new())] {
            let mut nodes = Vec::<Server>::new();
            for slots in ["0 5000", "5001 11000", "11001 16383"] {
                let bus = free_port();
                let node =
                    Server::start(identity, &format!("cluster-enabled yes\ncluster-port {bus}\nappendonly yes")).await;
                node.tell(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
                nodes.iter().for_each(|other| other.tell(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", node.port)));
                nodes.push(node);
            }
            let is_ready = |node: &Server| node.ask::<String>("CLUSTER INFO").contains("cluster_state:ok");
            eventually("the cluster forms", async || nodes.iter().all(is_ready)).await;
            let location = RedisLocation { topology: Topology::Cluster, ..nodes[0].location() };
            let store = open(&Location::Redis(location)).await.unwrap();
            let spread = async || store.write((0..60).map(|n| put(key(&n.to_string()), "", "v", None)).collect()).await;
            spread().await.unwrap();
            assert!(nodes.iter().all(|node| node.ask::<u32>("DBSIZE") > 1));
            suite::run(&store).await;
            assert!(store.check().await.unwrap().ends_with("3 nodes"));
            nodes[2].tell("CONFIG SET maxmemory-policy allkeys-lru");
            assert!(matches!(store.check().await, Err(StoreError::Unusable(_))));

            nodes[1].stop();
            assert!(matches!(spread().await, Err(StoreError::Unavailable(_))));
            nodes[1].process = Server::spawn(nodes[1].folder.path());
            eventually("every node is reached again", async || spread().await.is_ok()).await;
        }
    }
}
