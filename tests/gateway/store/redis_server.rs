//! What is particular to Redis.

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
        self.ask::<[String; 1]>("KEYS a2a-gateway:v2:*")[0].clone()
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

    assert_eq!(server.ask::<u32>("INCR a2a-gateway:format"), 3);
    assert!(refusal(&Location::Redis(server.location())).await.contains("format 3"));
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
        eventually("writes work again", async || store.write(vec![put(key("new"), "", "2", None)]).await.is_ok()).await;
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
