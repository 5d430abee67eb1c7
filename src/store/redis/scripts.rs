//! The Lua that runs in Redis.

use std::sync::LazyLock;

use redis::{ErrorKind, FromRedisValue, RedisResult, ServerErrorKind, ToRedisArgs};

use super::dial::Connection;

macro_rules! script {
    ($($file:literal),+) => {
        LazyLock::new(|| Script::new(concat!($(include_str!($file)),+)))
    };
}

pub static GET: LazyLock<Script> = script!("lua/clock.lua", "lua/rows.lua", "lua/get.lua");
pub static SCAN: LazyLock<Script> = script!("lua/clock.lua", "lua/rows.lua", "lua/scan.lua");
pub static WRITE: LazyLock<Script> = script!("lua/clock.lua", "lua/rows.lua", "lua/write.lua");
pub static LIST_SCAN: LazyLock<Script> = script!("lua/clock.lua", "lua/list.lua", "lua/list_scan.lua");
pub static LIST_SELECT: LazyLock<Script> = script!("lua/clock.lua", "lua/list.lua", "lua/list_select.lua");
pub static LIST_WRITE: LazyLock<Script> = script!("lua/clock.lua", "lua/list.lua", "lua/list_write.lua");
pub static SPEND: LazyLock<Script> = script!("lua/spend.lua");

pub struct Script {
    source: &'static str,
    hash: String,
}

impl Script {
    fn new(source: &'static str) -> Self {
        Self { source, hash: redis::Script::new(source).get_hash().into() }
    }

    /// The library would load a missing script on every node of a cluster, and so fail while any one is down.
    pub async fn run<T: FromRedisValue>(
        &self,
        mut connection: Connection,
        key: String,
        arguments: impl ToRedisArgs,
    ) -> RedisResult<T> {
        let command = |name, script: &str| redis::cmd(name).arg(script).arg(1).arg(&key).arg(&arguments).take();
        match connection.query(&command("EVALSHA", &self.hash)).await {
            Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                connection.query(&command("EVAL", self.source)).await
            }
            other => other,
        }
    }
}
