//! Hard conditions: floods of large bodies, dependencies that hang, resets, endless streams and a full disk.

use std::{path::PathBuf, process::Stdio, sync::Arc};

use bytes::Bytes;
use futures_util::future::{join, join_all};
use rustix::process::{Pid, kill_process};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
    process::{Child, Command},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{errors::own_error, support::*, webhooks::relaying};

const MIB: usize = 1 << 20;

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "slow"]
async fn a_thousand_of_the_largest_bodies_fit_in_512_mib() {
    rustix::process::setrlimit(rustix::process::Resource::Nofile, {
        let maximum = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
        rustix::process::Rlimit { current: maximum, maximum }
    })
    .unwrap();
    let (agent, healthy) = (Mock::agent(|_| Reply::status(200).hang()).await, Mock::completing().await);
    for dialect in [V1, V03] {
        // The budget that a cap of 512 MiB gives.
        let limits = "limits.timeout = '3s'\n[server]\nmemory = '128MiB'";
        let gateway = Gateway::start(healthy.config("healthy", "1.0") + &agent.config("a", "1.0") + limits).await;
        let descriptors = || std::fs::read_dir(format!("/proc/{}/fd", gateway.pid())).unwrap().count();
        assert_eq!(gateway.client().ping("healthy").await.codes(), (200, 0));
        let (before, body) = (descriptors(), Bytes::from(dialect.send(&"x".repeat(8 * MIB - 300)).body.to_string()));
        let request = |number| gateway.caller(&format!("c{number}"), "a2a:all").rpc("a", &dialect.send(""));
        let uploads: Vec<_> = (0..1000).map(|number| request(number).body(body.clone()).try_send()).collect();
        // On a thread of its own, or the uploads would starve the other caller and the mocks.
        let flood = tokio::task::spawn_blocking(|| {
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(join_all(uploads))
        });
        while !flood.is_finished() {
            assert_eq!(gateway.client().ping("healthy").await.codes(), (200, 0));
            sleep_ms(100).await;
        }
        let answers = flood.await.unwrap();
        // A client that is still writing can lose its refusal to the closing connection.
        let mut codes: Vec<_> = answers.iter().flatten().map(Answer::codes).collect();
        codes.sort_unstable();
        codes.dedup();
        assert_eq!(codes, [(503, -32000), (504, -32603)]);
        let status = std::fs::read_to_string(format!("/proc/{}/status", gateway.pid())).unwrap();
        let peak_kib = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1).unwrap();
        assert!(peak_kib.parse::<usize>().unwrap() < 512 * 1024, "{peak_kib} KiB");
        gateway.await_metric("open_connections", &[], 0.0).await;
        gateway.await_metric("buffered_bytes", &[], 0.0).await;
        eventually("descriptors are given back", async || descriptors() <= before).await;
        assert_eq!(gateway.client().rpc("healthy", &dialect.send("")).body(body).send().await.codes(), (200, 0));
    }
}

#[tokio::test]
#[ignore = "slow"]
async fn an_issuer_that_hangs_holds_up_only_its_own_callers() {
    let (key, gate, agent) = (Key::new("ES256", "k"), Gate::new(), Mock::completing().await);
    let keys = Reply::status(200).wait(&gate).body(json!({"keys": [key.jwk()]}).to_string());
    let issuer = Mock::start(move |_| keys.clone()).await;
    let entry = format!("[[auth.issuers]]\nissuer = 'slow'\naudience = '{AUDIENCE}'\njwks_url = '{}'", issuer.url());
    let gateway = agent.fronted("1.0", &entry).await;
    let waiting = gateway.anonymous().bearer(key.token(&with(claims("bob", "a2a:all"), json!({"iss": "slow"}))));
    let (refused, other) = join(waiting.ping("a"), gateway.client().ping("a")).await;
    assert_eq!(own_error(&refused, (503, -32000)), "KEYS_UNAVAILABLE");
    assert_eq!(other.codes(), (200, 0));
    gate.open();
    eventually("its callers are served", async || waiting.ping("a").await.status == 200).await;
}

async fn pid_of(redis: &Redis) -> Pid {
    let address = redis.config().split(['/', '\'']).nth(3).unwrap().parse().unwrap();
    let mut connection = RawConnection::open(&Client::new(address, None)).await;
    connection.write("INFO server\r\nQUIT\r\n").await;
    let info = connection.until_closed().await;
    Pid::from_raw(info.lines().find_map(|line| line.strip_prefix("process_id:")?.parse().ok()).unwrap()).unwrap()
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_frozen_redis_gives_503_and_local_rates_and_later_gets_the_task_that_ended_meanwhile() {
    let (redis, gate, agent) = (Redis::start().await, Gate::new(), Mock::completing().await);
    let intugle = Mock::gated_intugle("done", &gate).await;
    let rated = agent.config("rated", "1.0") + "limits = { rate = '1/h', burst = 2 }";
    let config = intugle.config("a", "intugle") + &rated + &redis.config();
    let (first, second) = (Gateway::start(&config).await, Gateway::start(&config).await);
    let following = first.client().follow("a", V1.stream("go")).await;
    let (task, server) = (following.task(), pid_of(&redis).await);

    kill_process(server, Signal::STOP).unwrap();
    gate.open();
    following.finish().await.assert("completed", "done");
    own_error(&second.client().call("a", V1.get(&task)).await, (503, -32000));
    for is_limited in [false, false, true] {
        assert_eq!(first.client().ping("rated").await.status == 429, is_limited);
    }

    kill_process(server, Signal::CONT).unwrap();
    eventually("it recovers", async || second.client().call("a", V1.get(&task)).await.codes() == (200, 0)).await;
    second.client().await_state("a", &task, "completed").await.assert("completed", "done");
}

#[tokio::test]
async fn a_reset_at_any_byte_is_an_error_and_the_send_is_not_repeated() {
    let task = json!({"id": "t", "contextId": "c", "status": {"state": "TASK_STATE_WORKING"}});
    let event = format!("data: {}\n\n", json!({"jsonrpc": "2.0", "id": "r1", "result": {"task": task}}));
    let head = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n";
    // With no length and no chunks, only the reset tells this reply from one that has ended.
    let reply = Arc::new(format!("{head}{event}{event}"));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let config = format!("[agents.a]\nurl = 'http://{}/'\ndialect = '1.0'", listener.local_addr().unwrap());
    let ((report, mut sends), script) = (tokio::sync::mpsc::unbounded_channel(), reply.clone());
    let _agent = AbortOnDropHandle::new(tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let mut request = Vec::new();
            let is_whole = |bytes: &[u8]| bytes.starts_with(b"GET") || bytes.ends_with(b"}}}");
            while !is_whole(&request) && socket.read_buf(&mut request).await.is_ok_and(|read| read > 0) {}
            let Some(cut) = String::from_utf8_lossy(&request).split('@').nth(1).map(|cut| cut.parse().unwrap()) else {
                socket
                    .write_all(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\nconnection: close\r\n\r\n")
                    .await
                    .ok();
                continue;
            };
            report.send(cut).unwrap();
            socket.write_all(&script.as_bytes()[..cut]).await.unwrap();
            socket.set_zero_linger().unwrap();
        }
    }));
    let gateway = Gateway::start(config + NO_RATE_LIMIT).await;
    for (cut, dialect) in (0..reply.len()).step_by(7).flat_map(|cut| [(cut, V1), (cut, V03)]) {
        match gateway.client().rpc("a", &dialect.stream(&format!("@{cut}@"))).try_send().await {
            Some(answer) => assert!(matches!(answer.codes(), (200 | 502, -32603)), "{cut}: {answer:?}"),
            None => assert_eq!(dialect, V1, "a translated stream ends with an error, also when reset at {cut}"),
        }
        assert_eq!((sends.try_recv().ok(), sends.try_recv().ok()), (Some(cut), None));
    }
    gateway.await_metric("open_streams", &[], 0.0).await;
}

#[tokio::test]
async fn an_endless_stream_fails_a_held_task_and_a_group_although_their_clients_do_not_read() {
    let text = "x".repeat(8000);
    let part = json!({"type": "artifact.updated", "artifact": {"parts": [{"text": text, "media_type": "text/plain"}]}});
    let intugle = Mock::agent(move |seen| {
        if !seen.is_send() {
            return Reply::json(seen.success(json!({})));
        }
        let created =
            json!({"type": "task.created", "task": {"id": uuid::Uuid::new_v4().to_string(), "state": "submitted"}});
        Reply::sse().event(created).repeat(format!("data: {part}\n\n"), usize::MAX)
    })
    .await;
    let member = Mock::sending(move |seen| {
        seen.working().repeat(format!("data: {}\n\n", seen.artifact(&text, true)), usize::MAX)
    })
    .await;
    let more = "[groups.g]\nmembers = ['member']\n[limits]\ntask_size = '1MiB'";
    let gateway = Gateway::start(intugle.config("held", "intugle") + &member.config("member", "1.0") + more).await;
    for (name, agent) in [("held", &intugle), ("g", &member)] {
        for (ended, client) in [(1, gateway.client()), (2, gateway.client().http2())] {
            let unread = client.follow(name, V1.stream("go")).await;
            let failed = client.await_state(name, &unread.task(), "failed").await;
            assert_contains(&failed.message.to_string(), "grew past the limit");
            eventually("the agent is stopped", async || (agent.abandoned(), agent.cancels()) == (ended, ended)).await;
        }
    }
    gateway.await_metric("held_tasks", &[], 0.0).await;
    gateway.await_metric("open_streams", &[], 0.0).await;
}

#[tokio::test]
async fn a_resolved_name_is_a_replica_that_keeps_its_tasks_across_a_restart() {
    let agent = Mock::trusting("WORKING").await;
    let mut gateway =
        Gateway::start(agent.config("a", "1.0").replace("127.0.0.1", "localhost") + "resolve = 'all'").await;
    let task = gateway.client().run("a", V1.send("hi")).await.task;
    assert_eq!(agent.last_call().header("host"), format!("localhost:{}", agent.address.port()));
    gateway.restart().await;
    assert_eq!(gateway.client().run("a", V1.get(&task)).await.state, "working");
}

#[tokio::test]
async fn an_https_webhook_whose_name_resolves_to_loopback_is_refused() {
    let (agent, receiver) = (Mock::trusting("WORKING").await, Mock::completing().await);
    let gateway = agent.fronted("1.0", "").await;
    let rpc = V1.send("hi").webhook(json!({"url": format!("https://localhost:{}/", receiver.address.port())}));
    assert_eq!(own_error(&gateway.client().call("a", rpc).await, (200, -32602)), "WEBHOOK_REFUSED");
    assert_eq!((agent.calls().len(), receiver.connections()), (0, 0));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn another_gateway_goes_on_in_order_when_the_one_that_delivers_is_killed() {
    let (redis, gate, agent) = (Redis::start().await, Gate::new(), Mock::trusting("WORKING").await);
    let reply = Reply::status(200).wait(&gate);
    let receiver = Mock::start(move |_| reply.clone()).await;
    let config = agent.config("a", "1.0") + &redis.config();
    let mut first = relaying(config.clone()).await;
    let task = first.client().run("a", V1.send("go").webhook(json!({"url": receiver.url()})).without_waiting()).await;
    let given = agent.sends()[0].json()["params"]["configuration"]["taskPushNotificationConfig"]["url"].clone();
    let hook = given.as_str().unwrap().replace(&first.url(), "");
    let notify = async |gateway: &Gateway, number: u64| {
        let status = json!({"state": "TASK_STATE_WORKING"});
        let update =
            json!({"taskId": task.task, "contextId": task.context, "status": status, "metadata": {"n": number}});
        assert!(gateway.anonymous().post(&hook, json!({"statusUpdate": update})).send().await.status < 300);
    };
    let numbers = || receiver.calls().into_iter().map(|seen| seen.json()["statusUpdate"]["metadata"]["n"].clone());
    notify(&first, 0).await;
    eventually("a delivery is under way", async || numbers().eq([0])).await;
    let second = relaying(config).await;
    notify(&second, 1).await;
    notify(&first, 2).await;
    first.kill().await;
    eventually("the attempt breaks off", async || receiver.abandoned() >= 1).await;
    (0..3).for_each(|_| gate.open());
    eventually("the last is delivered", async || numbers().any(|number| number == 2)).await;
    assert_eq!(numbers().collect::<Vec<_>>(), [0, 0, 1, 2]);
}

/// A tmpfs of 32 MiB, in a mount namespace that lasts as long as the child.
async fn small_disk() -> (Child, PathBuf) {
    let mut command = Command::new("unshare");
    command.args([
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        "mount -t tmpfs -o size=32m tmpfs /mnt && echo && exec cat",
    ]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    child.stdout.take().unwrap().read_u8().await.expect("no tmpfs could be mounted");
    let path = format!("/proc/{}/root/mnt", child.id().unwrap());
    (child, path.into())
}

#[tokio::test]
#[ignore = "needs unshare and user namespaces"]
async fn a_full_disk_refuses_new_tasks_and_loses_none() {
    let ((_mount, disk), agent) = (small_disk().await, Mock::trusting("COMPLETED").await);
    let store = format!("[store]\nurl = 'file:{}/state'", disk.display());
    let mut gateway = agent.fronted("1.0", &(store + NO_RATE_LIMIT)).await;
    let (client, filler) = (gateway.client(), disk.join("filler"));
    let mut tasks = vec![client.run("a", V1.send("hi")).await.task];
    assert_eq!(std::fs::write(&filler, vec![1; 32 * MIB]).unwrap_err().kind(), std::io::ErrorKind::StorageFull);
    eventually("a new task is refused", async || {
        let answer = client.ping("a").await;
        match answer.status {
            200 => tasks.push(answer.result()["task"]["id"].as_str().unwrap().to_owned()),
            _ => assert_eq!(own_error(&answer, (503, -32000)), "STORE_FULL"),
        }
        answer.status != 200
    })
    .await;
    assert_eq!(client.run("a", V1.get(&tasks[0])).await.state, "completed");
    std::fs::remove_file(filler).unwrap();
    eventually("new tasks are taken", async || client.ping("a").await.status == 200).await;
    let last = V1.get(tasks.last().unwrap());
    eventually("the last is recorded", async || client.call("a", last.clone()).await.codes() == (200, 0)).await;
    gateway.restart().await;
    for task in tasks {
        assert_eq!(client.run("a", V1.get(&task)).await.state, "completed");
    }
}
