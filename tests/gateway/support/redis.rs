//! A `redis-server` from `PATH`, on loopback, which keeps its data across a stop.

use std::{fs, net::SocketAddr, path::Path, process::Stdio};

use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::{Client, ClosedPort, RawConnection, eventually};

pub struct Redis {
    address: SocketAddr,
    folder: TempDir,
    process: Option<Child>,
    /// Keeps the port from others while the server is down.
    _port: ClosedPort,
}

impl Redis {
    pub async fn start() -> Self {
        Self::start_from(None).await
    }

    /// `snapshot` is an RDB file.
    pub async fn start_from(snapshot: Option<&Path>) -> Self {
        let port = ClosedPort::new();
        let mut redis =
            Self { address: port.address(), folder: tempfile::tempdir().unwrap(), process: None, _port: port };
        // Redis takes an append-only file that starts with a snapshot.
        if let Some(snapshot) = snapshot {
            fs::copy(snapshot, redis.folder.path().join("appendonly.aof")).unwrap();
        }
        redis.resume().await;
        redis
    }

    pub fn ask<T: redis::FromRedisValue>(&self, words: &[&str]) -> T {
        let mut connection =
            redis::Client::open(format!("redis://{}", self.address)).unwrap().get_connection().unwrap();
        redis::Cmd::new().arg(words).query(&mut connection).unwrap()
    }

    pub fn config(&self) -> String {
        format!("\n[store]\nurl = 'redis://{}'\n", self.address)
    }

    pub async fn stop(&mut self) {
        self.process.take().expect("already stopped").kill().await.unwrap();
    }

    pub async fn resume(&mut self) {
        let mut command = Command::new("redis-server");
        command.args(["--bind", "127.0.0.1", "--appendonly", "yes", "--port", &self.address.port().to_string()]);
        command.current_dir(self.folder.path()).stdout(Stdio::null()).kill_on_drop(true);
        self.process = Some(command.spawn().expect("redis-server is not on PATH"));
        let client = Client::new(self.address, None);
        eventually("Redis listens", async || client.try_connect().await.is_ok()).await;
        eventually("Redis has loaded its data", async || {
            let mut connection = RawConnection::open(&client).await;
            connection.write("DBSIZE\r\nQUIT\r\n").await;
            connection.until_closed().await.starts_with(':')
        })
        .await;
    }
}
