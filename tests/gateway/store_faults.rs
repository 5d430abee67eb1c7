//! The store is killed, damaged or lost. Nothing acknowledged goes without a word.

use std::{
    cell::{Cell, RefCell},
    fs,
    path::{Path, PathBuf},
};

use futures_util::future::{join, join_all};
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::{errors::own_error, support::*};

async fn survives_kills(kills: usize) {
    let agent = Mock::trusting("COMPLETED").await;
    let mut gateway = agent.fronted("1.0", NO_RATE_LIMIT).await;
    let client = gateway.client();
    let acknowledged = RefCell::new(Vec::new());
    let mut random = fastrand::Rng::with_seed(9);
    for _ in 0..kills {
        let is_killed = Cell::new(false);
        let send = async || {
            while !is_killed.get() {
                let rpc = V1.send("hi");
                if let Some(answer) = client.rpc("a", &rpc).try_send().await.filter(|answer| !answer.broken) {
                    acknowledged.borrow_mut().push(Outcome::of(&rpc, &answer).task);
                }
            }
        };
        let kill = async {
            sleep_ms(random.u64(20..120)).await;
            gateway.kill().await;
            is_killed.set(true);
        };
        join(join_all((0..8).map(|_| send())), kill).await;
        gateway.restart().await;
        assert_eq!(gateway.logged("store_damaged"), 0);
    }
    assert!(acknowledged.borrow().len() > kills);
    for task in acknowledged.into_inner() {
        assert_eq!(client.call("a", V1.get(&task)).await.codes(), (200, 0));
    }
}

#[tokio::test]
async fn a_few_kills_under_load_lose_nothing() {
    survives_kills(5).await;
}

#[tokio::test]
#[ignore = "slow"]
async fn a_hundred_kills_under_load_lose_nothing() {
    survives_kills(100).await;
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).filter(|path| path.is_file()).collect()
}

#[tokio::test]
#[ignore = "slow"]
async fn a_flipped_bit_or_a_lost_file_is_never_silent() {
    let agent = Mock::agent(|seen| Reply::json(seen.task("COMPLETED", &seen.text()))).await;
    let mut gateway = agent.fronted("1.0", &format!("[groups.g]\nmembers = ['a']{NO_RATE_LIMIT}")).await;
    let client = gateway.client();
    let mut tasks = Vec::new();
    for number in 0..40 {
        tasks.push(client.run("a", V1.send("hi")).await.task);
        // The first tasks are then in a table, and the rest only in the journal.
        if number == 20 {
            client.run("g", V1.send(&"x".repeat(3 << 20))).await;
        }
    }
    let state = gateway.setup.path("state");
    eventually("a table", async || files(&state).iter().any(|file| file.parent().unwrap().ends_with("1/tables"))).await;
    gateway.signal(Signal::TERM);
    gateway.exited().await;
    let used = |bytes: &[u8]| bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
    let intact: Vec<_> = files(&state).into_iter().map(|file| (fs::read(&file).unwrap(), file)).collect();
    let intact: Vec<_> = intact
        .iter()
        .map(|(bytes, file)| (&bytes[..if bytes.len() > 60 << 20 { used(bytes) } else { bytes.len() }], file))
        .collect();

    let mut noticed = 0;
    for (bytes, harmed) in &intact {
        let end = bytes.len();
        let flips = [100, end / 2, end.wrapping_sub(2000), end.wrapping_sub(1)].into_iter().filter(|at| *at < end);
        for flip in flips.map(Some).chain([None]) {
            gateway.kill().await;
            fs::remove_dir_all(&state).unwrap();
            for (bytes, file) in &intact {
                let mut bytes = bytes.to_vec();
                fs::create_dir_all(file.parent().unwrap()).unwrap();
                match flip {
                    _ if file != harmed => {}
                    Some(at) => bytes[at] ^= 1,
                    None => continue,
                }
                fs::write(file, bytes).unwrap();
            }
            if let Err(refusal) = gateway.try_restart().await {
                assert!(refusal.contains("store import") || refusal.contains("format"), "{harmed:?}: {refusal}");
                noticed += 1;
                continue;
            }
            let mut missing = 0;
            for task in &tasks {
                missing += usize::from(client.call("a", V1.get(task)).await.codes() != (200, 0));
            }
            let is_reported = gateway.metric("store_damage_total", &[]).await > 0.0;
            assert!(missing == 0 || is_reported, "{harmed:?} at {flip:?}: {missing} tasks are gone without a word");
            if is_reported {
                eventually("the warning", async || gateway.logged("store_damaged") > 0).await;
                noticed += 1;
            }
        }
    }
    assert!(noticed > 10, "only {noticed} harms were noticed");
}

#[tokio::test]
async fn a_disk_that_takes_no_write_refuses_new_work_and_recovers_by_itself() {
    let agent = Mock::trusting("COMPLETED").await;
    let gateway = Setup::new(agent.config("a", "1.0") + NO_RATE_LIMIT).file_limit(1024).start().await;
    let client = gateway.client();
    let limit_files = |current| {
        prlimit(Pid::from_raw(gateway.pid() as i32), Resource::Fsize, Rlimit { current, maximum: None }).unwrap()
    };
    let before = client.run("a", V1.send("hi")).await.task;
    limit_files(Some(0));
    let during = client.run("a", V1.send("hi")).await.task;
    own_error(&client.ping("a").await, (503, -32000));
    assert_eq!(agent.calls().len(), 2);
    sleep_ms(2500).await;
    assert_eq!(gateway.admin().get("/healthz").send().await.status, 200);

    limit_files(None);
    eventually("it takes work again", async || client.ping("a").await.status == 200).await;
    for task in [before, during] {
        eventually("the task is found", async || client.call("a", V1.get(&task)).await.codes() == (200, 0)).await;
    }
    assert!(gateway.logged("store_failed") > 0 && gateway.logged("store_recovered") > 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_redis_that_comes_back_empty_or_may_evict_is_reported() {
    let (agent, mut redis) = (Mock::trusting("COMPLETED").await, Redis::start().await);
    let gateway = agent.fronted("1.0", &redis.config()).await;
    redis.stop().await;
    redis.resume().await;
    eventually("it is back", async || gateway.client().ping("a").await.status == 200).await;
    sleep_ms(1000).await;
    assert_eq!(
        [gateway.metric("store_damage_total", &[]).await, gateway.metric("store_may_evict", &[]).await],
        [0.0; 2]
    );

    redis.ask::<()>(&["FLUSHALL"]);
    gateway.await_metric("store_damage_total", &[], 1.0).await;
    redis.ask::<()>(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"]);
    gateway.await_metric("store_may_evict", &[], 1.0).await;
    eventually("the warnings", async || ["store_damaged", "store_may_evict"].map(|it| gateway.logged(it)) == [1, 1])
        .await;
}
