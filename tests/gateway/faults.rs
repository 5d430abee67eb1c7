//! Clients and agents that misbehave. After each, others are still served and nothing is left behind.

use futures_util::future::join_all;

use crate::{errors::own_error, support::*};

/// The agent under test as "a", beside a healthy one.
struct Bench {
    gateway: Gateway,
    _healthy: Mock,
}

impl Bench {
    async fn start(agent: &Mock, more: &str) -> Self {
        Self::with(Setup::new(agent.config("a", "1.0") + more)).await
    }

    async fn with(setup: Setup) -> Self {
        let healthy = Mock::completing().await;
        let gateway = setup.toml(healthy.config("healthy", "1.0") + NO_RATE_LIMIT).start().await;
        Self { gateway, _healthy: healthy }
    }

    async fn serves_others(&self) -> bool {
        let answer = self.gateway.caller("bob", "a2a:all").rpc("healthy", &V1.send("hi")).try_send().await;
        answer.is_some_and(|answer| answer.codes() == (200, 0))
    }

    async fn assert_unharmed(&self) {
        eventually("others are served", async || self.serves_others().await).await;
        self.gateway.await_metric("open_streams", &[], 0.0).await;
        assert_lacks(&self.gateway.stderr(), "panicked");
    }
}

#[tokio::test]
async fn conflicting_framing_headers_cannot_hide_a_second_request() {
    let agent = Mock::completing().await;
    let bench = Bench::start(&agent, "").await;
    let (client, body) = (bench.gateway.client(), V1.send("hi").body.to_string());
    let size = body.len();
    let refused = [
        format!("content-length: {size}\r\ncontent-length: 1"),
        format!("content-length: +{size}"),
        format!("content-length : {size}"),
        "transfer-encoding: chunked, identity".to_owned(),
        "transfer-encoding: chunked".to_owned(),
    ];
    for framing in refused {
        let mut connection = RawConnection::post(&client, &framing).await;
        connection.write(&body).await;
        assert_contains(&soon(&framing, connection.head()).await, " 400 ");
    }
    assert!(agent.calls().is_empty());
    // With both, HTTP allows a refusal or the chunked reading, and then the connection has to close.
    let mut connection = RawConnection::post(&client, "content-length: 4\r\ntransfer-encoding: chunked").await;
    connection.write(format!("{size:x}\r\n{body}\r\n0\r\n\r\nGET /agents HTTP/1.1\r\nhost: localhost\r\n\r\n")).await;
    let answers = soon("the connection closes", connection.until_closed()).await;
    assert_eq!(answers.matches("HTTP/1.1 ").count(), 1, "{answers}");
    assert!(agent.calls().iter().all(|seen| seen.body == body));
    bench.assert_unharmed().await;
}

#[tokio::test]
async fn dot_segments_and_encoded_slashes_lead_nowhere() {
    let agent = Mock::completing().await;
    let bench = Bench::start(&agent, "scopes = ['restricted']").await;
    let paths = [
        "/agents/healthy/../a",
        "/agents/healthy/%2e%2e/a",
        "/agents/healthy%2F..%2Fa",
        "/agents/healthy/..%5Ca",
        "/agents/healthy/rest/../../a",
        "/agents/a%00",
        "/agents/%ff",
        "/agents/healthy/files/../../a",
        "/agents/../metrics",
    ];
    for path in paths {
        let client = bench.gateway.client();
        for request in [client.rpc(path, &V1.send("hi")), client.get(path)] {
            let answer = request.send().await;
            assert!(matches!(answer.status, 400 | 403..=405), "{path}: {answer:?}");
        }
    }
    assert!(agent.calls().is_empty());
    bench.assert_unharmed().await;
}

#[tokio::test]
async fn a_reply_cut_at_any_byte_never_passes_for_a_whole_one() {
    let task = r#"{"id":"t","contextId":"c","status":{"state":"TASK_STATE_COMPLETED"}}"#;
    let body = format!(r#"{{"jsonrpc":"2.0","id":"r1","result":{{"task":{task}}}}}"#);
    let event = format!("data: {}\n\n", body.replace("COMPLETED", "WORKING"));
    let replies = [
        format!("HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n{body}", body.len()),
        format!(
            "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n{:x}\r\n{event}\r\n0",
            event.len()
        ),
    ];
    for (reply, streams) in replies.into_iter().zip([false, true]) {
        let length = reply.len();
        let agent = Mock::sending(move |seen| Reply::raw(&reply[..seen.text().parse().unwrap()])).await;
        let bench = Bench::start(&agent, "limits.in_flight = 8").await;
        for (cut, dialect) in (0..length).flat_map(|cut| [(cut.to_string(), V1), (cut.to_string(), V03)]) {
            let rpc = if streams { dialect.stream(&cut) } else { dialect.send(&cut) };
            match bench.gateway.client().rpc("a", &rpc).try_send().await {
                Some(answer) => assert!(matches!(answer.codes(), (200 | 502, -32603 | -32006)), "{cut}: {answer:?}"),
                None => assert_eq!(dialect, V1, "a translated call ends with an error, also when cut at {cut}"),
            }
        }
        assert_eq!(agent.sends().len(), 2 * length);
        bench.assert_unharmed().await;
    }
}

#[tokio::test]
async fn garbage_gzip_and_endless_replies_give_502() {
    let gzip = b"\x1f\x8b\x08\0\0\0\0\0\0\x03\xab\xae\x05\0\x43\xbf\xa6\xa3\x02\0\0\0";
    let json = || Reply::status(200).header("content-type", "application/json");
    let replies = [
        ("not HTTP", Reply::raw(*b"\0\xff\x16\x03garbage\r\n\r\n")),
        ("an endless head", Reply::raw(format!("HTTP/1.1 200 OK\r\nx: {}", "x".repeat(1 << 20)))),
        ("not UTF-8", json().body(b"{\"result\": \"\xff\xfe\"}")),
        ("gzip", json().header("content-encoding", "gzip").body(gzip)),
        ("a gzipped stream", Reply::sse().header("content-encoding", "gzip").body(gzip)),
        ("deep nesting", json().body("[".repeat(50_000))),
        ("an endless body", json().chunk("{\"result\": \"").repeat([b'x'; 4096], usize::MAX)),
        ("an endless line", Reply::sse().chunk("data: ").repeat([b'x'; 4096], usize::MAX)),
    ];
    let script = replies.clone();
    let agent = Mock::agent(move |seen| script.iter().find(|(case, _)| *case == seen.text()).unwrap().1.clone()).await;
    let bench = Bench::start(&agent, "limits.response = '64KiB'").await;
    for (case, _) in replies {
        for rpc in [V03.send(case), V03.stream(case), V1.send(case)] {
            let answer = bench.gateway.client().call("a", rpc).await;
            assert!(matches!(answer.codes(), (502, -32006 | -32603)), "{case}: {answer:?}");
        }
    }
    bench.assert_unharmed().await;
}

#[tokio::test]
async fn an_endless_stream_stops_when_its_client_vanishes() {
    let agent = Mock::sending(|seen| {
        seen.working().repeat(format!("data: {}\n\n", seen.status("WORKING")).repeat(50), usize::MAX)
    })
    .await;
    let bench = Bench::start(&agent, "").await;
    let client = bench.gateway.client();
    let streams =
        [client.follow("a", V1.stream("go")).await, client.clone().http2().follow("a", V03.stream("go")).await];
    assert!(bench.serves_others().await);
    drop(streams);
    eventually("the agent's connections close", async || agent.abandoned() == 2).await;
    bench.assert_unharmed().await;
}

#[tokio::test]
async fn an_agent_that_hangs_cannot_take_the_whole_memory_budget() {
    // The gateway has to keep the start of each reply while it waits for the rest.
    let start = format!(r#"{{"jsonrpc":"2.0","id":1,"result":"{}"#, "x".repeat(400_000));
    let agent = Mock::agent(move |_| Reply::status(200).chunk(&start).hang()).await;
    let bench = Bench::start(&agent, "[server]\nmemory = '8MiB'\n[limits]\nbody = '1MiB'\nresponse = '1MiB'").await;
    let (client, large) = (bench.gateway.client(), V1.send(&"x".repeat(900_000)).body.to_string());
    let small = V1.send("go").body.to_string();
    let mut stuck = Vec::new();
    // Together they are more than the whole budget.
    for calls in 1..=24 {
        let mut connection = RawConnection::post(&client, &format!("content-length: {}", small.len())).await;
        connection.write(&small).await;
        eventually("the agent is called", async || agent.calls().len() == calls).await;
        stuck.push(connection);
    }
    let overloaded = async || bench.gateway.metric("rejections_total", &[("reason", "overloaded")]).await;
    eventually("the agent has had its share", async || overloaded().await > 0.0).await;
    let held = bench.gateway.metric("buffered_bytes", &[]).await / f64::from(1 << 20);
    assert!((3.0..=4.0).contains(&held), "{held} MiB of 8 are held");
    let other = bench.gateway.caller("bob", "a2a:all").rpc("healthy", &V1.send("")).body(large);
    assert_eq!(other.send().await.codes(), (200, 0));
    drop(stuck);
    eventually("the agent's connections close", async || agent.abandoned() == agent.calls().len()).await;
    bench.assert_unharmed().await;
}

#[tokio::test]
async fn more_connections_than_descriptors_are_shed_and_open_streams_go_on() {
    let gate = Gate::new();
    let agent = Mock::gated("done", &gate).await;
    let bench = Bench::with(Setup::new(agent.config("a", "1.0")).file_limit(160)).await;
    let client = bench.gateway.client();
    let open = client.follow("a", V1.stream("go")).await;
    // One that the listen queue has no room for would wait.
    let connect = || tokio::time::timeout(std::time::Duration::from_secs(1), client.try_connect());
    let flood = join_all((0..240).map(|_| connect())).await;
    sleep_ms(300).await;
    assert_eq!(bench.gateway.admin().get("/healthz").send().await.status, 200);
    gate.open();
    open.finish().await.assert("completed", "done");
    drop(flood);
    bench.assert_unharmed().await;
}

#[tokio::test]
async fn streams_that_hang_at_one_agent_leave_descriptors_for_the_others() {
    let agent = Mock::gated("x", &Gate::new()).await;
    let bench = Bench::with(Setup::new(agent.config("a", "1.0")).file_limit(160)).await;
    let mut streams = Vec::new();
    let refused = loop {
        let stream = bench.gateway.client().open("a", V1.stream("go")).await;
        if stream.head.status != 200 {
            break stream.rest().await;
        }
        streams.push(stream);
    };
    own_error(&refused, (503, -32000));
    assert!(!streams.is_empty() && bench.serves_others().await);
    drop(streams);
    bench.assert_unharmed().await;
}

#[tokio::test]
async fn a_blocked_log_holds_up_neither_a_reload_nor_the_exit() {
    let agent = Mock::completing().await;
    let mut bench = Bench::with(Setup::new(agent.config("a", "1.0")).unread_log()).await;
    // More lines than a pipe holds.
    for _ in 0..1000 {
        assert_eq!(bench.gateway.anonymous().ping("a").await.status, 401);
    }
    bench.gateway.reload().await;
    bench.assert_unharmed().await;
    bench.gateway.signal(Signal::TERM);
    assert!(bench.gateway.exited().await.success());
}

fn http2_frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&u32::try_from(payload.len()).unwrap().to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

#[tokio::test]
async fn http2_streams_opened_and_reset_in_a_loop_leave_nothing_behind() {
    const DATA: u8 = 0;
    const HEADERS: u8 = 1;
    const RESET: u8 = 3;
    const SETTINGS: u8 = 4;
    let agent = Mock::sending(|seen| match seen.text().as_str() {
        "echo hi" => Reply::json(seen.task("COMPLETED", "")),
        _ => seen.working().hang(),
    })
    .await;
    let bench = Bench::start(&agent, "limits.in_flight = 4").await;
    let (client, bearer) = (bench.gateway.client(), format!("Bearer {}", token("alice", "a2a:all")));
    let fields = [
        (":method", "POST"),
        (":scheme", "http"),
        (":path", "/agents/a"),
        (":authority", "localhost"),
        ("content-type", "application/json"),
        ("a2a-version", "1.0"),
        ("authorization", &bearer),
    ];
    // HPACK literals, whose lengths take two bytes from 127 on.
    let literal = |text: &str| match text.len() {
        short @ ..127 => [&[short as u8], text.as_bytes()].concat(),
        long => [&[127, (long - 127) as u8 | 128, ((long - 127) >> 7) as u8], text.as_bytes()].concat(),
    };
    let head: Vec<u8> =
        fields.iter().flat_map(|(name, value)| [vec![0], literal(name), literal(value)].concat()).collect();
    let body = V1.stream("go").body.to_string();
    let call = |id| [http2_frame(HEADERS, 4, id, &head), http2_frame(DATA, 1, id, body.as_bytes())].concat();
    let reset = |id| http2_frame(RESET, 0, id, &8u32.to_be_bytes());
    for _ in 0..5 {
        let (mut connection, before) = (RawConnection::open(&client).await, agent.calls().len());
        connection
            .write([b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(), http2_frame(SETTINGS, 0, 0, &[]), call(1)].concat())
            .await;
        eventually("the first call arrives", async || agent.calls().len() > before).await;
        let resets: Vec<u8> =
            (1..200).flat_map(|number| [call(2 * number + 1), reset(2 * number + 1)].concat()).collect();
        soon("the loop is written", connection.write([reset(1), resets].concat())).await;
        assert!(bench.serves_others().await);
        drop(connection);
        bench.assert_unharmed().await;
        eventually("the caller's slots are free", async || client.ping("a").await.codes() == (200, 0)).await;
    }
    eventually("the agent's connections close", async || {
        agent.abandoned() == agent.sends().iter().filter(|seen| seen.text() == "go").count()
    })
    .await;
}
