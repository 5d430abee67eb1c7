//! Sizes, rates, calls in flight, memory and time.

use std::time::{Duration, Instant};

use futures_util::{
    StreamExt,
    future::{join, join3},
    stream::FuturesUnordered,
};

use crate::{errors::own_error, support::*};

/// Opens a task and then says nothing, except to "echo hi", which it completes.
async fn stalling() -> Mock {
    Mock::agent(|seen| match (seen.text().as_str(), seen.json()["method"] == "SendMessage") {
        ("echo hi", _) => Reply::json(seen.new_task("COMPLETED")),
        (_, true) => Reply::status(200).hang(),
        (_, false) => Reply::sse().event(seen.new_task("WORKING")).hang(),
    })
    .await
}

#[tokio::test]
async fn a_body_may_be_exactly_as_large_as_the_agents_limit() {
    let agent = Mock::completing().await;
    let limits = "limits.body = '4KiB'\n[limits]\nbody = '2KiB'";
    let gateway = Gateway::start(agent.config("a", "1.0") + &agent.config("roomy", "1.0") + limits).await;
    for client in [gateway.client(), gateway.client().http2()] {
        for (name, size, status) in [("a", 2048, 200), ("a", 2049, 413), ("roomy", 4096, 200), ("roomy", 4097, 413)] {
            let body = format!("{:size$}", V1.send("hi").body.to_string());
            assert_eq!(client.rpc(name, &V1.send("")).body(body).send().await.status, status, "{size} to {name}");
        }
    }
}

#[tokio::test]
async fn a_refusal_does_not_wait_for_the_rest_of_the_body() {
    let agent = Mock::completing().await;
    let gateway = agent.fronted("1.0", "[limits]\nbody = '2KiB'").await;
    let chunks = format!("400\r\n{:1024}\r\n", "").repeat(3);
    let cases = [
        (gateway.client(), "content-length: 1000000", "", " 413 "),
        (gateway.client(), "transfer-encoding: chunked", &chunks, " 413 "),
        (gateway.anonymous(), "content-length: 1000", "", " 401 "),
    ];
    for (client, framing, start, status) in cases {
        let mut connection = RawConnection::post(&client, framing).await;
        connection.write(start).await;
        assert_contains(&soon(framing, connection.head()).await, status);
    }
    assert!(agent.calls().is_empty());
}

#[tokio::test]
async fn headers_nesting_and_ids_are_bounded() {
    let agent = Mock::completing().await;
    let gateway = agent.fronted("1.0", "isolation = 'agent'").await;
    let (client, hi) = (gateway.client(), V1.send("hi").set("metadata.deep", "HERE"));
    let nested = |depth| hi.body.to_string().replace("\"HERE\"", &("[".repeat(depth) + &"]".repeat(depth)));
    let mut connection = RawConnection::post(&client, &format!("x-padding: {}", "x".repeat(40_000))).await;
    assert_contains(&soon("a refusal", connection.head()).await, " 431 ");
    let long = "x".repeat(1025);
    let refused = [
        client.rpc("a", &hi).body(nested(129)),
        client.rpc("a", &hi).body(nested(100_000)),
        client.rpc("a", &V1.get(&long)),
        client.rpc("a", &hi.clone().context(&long)),
    ];
    for request in refused {
        assert!(matches!(request.send().await.codes(), (200, -32700 | -32600 | -32602)));
    }
    assert!(agent.calls().is_empty());
    let taken = [
        client.rpc("a", &hi).header("x-padding", "x".repeat(24_000)),
        client.rpc("a", &hi).body(nested(100)),
        client.rpc("a", &hi.clone().context(&long[..1024])),
    ];
    for request in taken {
        assert_eq!(request.send().await.codes(), (200, 0));
    }
}

#[tokio::test]
async fn the_rate_is_for_each_caller_and_an_agents_own_counts_apart() {
    let agent = Mock::completing().await;
    let agents = ["a", "b", "apart"].map(|name| agent.config(name, "1.0")).concat();
    let gateway =
        Gateway::start(agents + "limits = { rate = '1/h', burst = 1 }\n[limits]\nrate = '1/h'\nburst = 2").await;
    for (name, status) in [("a", 200), ("b", 200), ("a", 429), ("b", 429), ("apart", 200), ("apart", 429)] {
        assert_eq!(gateway.client().ping(name).await.status, status, "{name}");
    }
    let new_token = gateway.caller("alice", "a2a:send").ping("a").await;
    own_error(&new_token, (429, -32000));
    assert!((3000..=3601).contains(&new_token.header("retry-after").parse::<u32>().unwrap()), "{new_token:?}");
    assert_eq!(gateway.caller("bob", "a2a:all").ping("a").await.status, 200);
    assert_eq!(agent.calls().len(), 4);
}

#[tokio::test]
async fn a_limited_caller_is_served_again_after_retry_after() {
    let agent = Mock::completing().await;
    let gateway = agent.fronted("1.0", "[limits]\nrate = '1/s'\nburst = 1").await;
    let mut wait = String::new();
    eventually("a 429", async || {
        wait = gateway.client().ping("a").await.header("retry-after");
        !wait.is_empty()
    })
    .await;
    sleep_ms(wait.parse::<u64>().unwrap() * 1000).await;
    assert_eq!(gateway.client().ping("a").await.status, 200);
}

#[tokio::test]
async fn an_open_stream_is_in_flight_until_its_client_leaves() {
    let agent = stalling().await;
    let gateway = agent.fronted("1.0", "[limits]\nin_flight = 1").await;
    for (subject, dialect, http2) in [("a", V1, false), ("b", V03, false), ("c", V1, true), ("d", Intugle, true)] {
        let client = gateway.caller(subject, "a2a:all");
        let mut stream =
            if http2 { client.clone().http2() } else { client.clone() }.open("a", dialect.stream("go")).await;
        stream.event().await.unwrap();
        let refused = client.ping("a").await;
        own_error(&refused, (429, -32000));
        assert_ne!(refused.header("retry-after"), "");
        assert_eq!(gateway.caller(&format!("not {subject}"), "a2a:all").ping("a").await.status, 200);
        drop(stream);
        eventually("the slot is free", async || client.ping("a").await.status == 200).await;
    }
}

#[tokio::test]
async fn a_blocking_call_times_out_and_lets_go_of_the_agent() {
    let agent = stalling().await;
    let gateway = agent.fronted("1.0", "limits.timeout = '1s'").await;
    let client = gateway.client();
    let (same, translated) = join(client.call("a", V1.send("go")), client.call("a", V03.send("go"))).await;
    own_error(&same, (504, -32603));
    own_error(&translated, (504, -32603));
    eventually("the agent's connections close", async || agent.abandoned() == agent.calls().len()).await;
}

#[tokio::test]
async fn a_stream_ends_on_silence_and_not_on_age() {
    let agent = Mock::agent(|seen| {
        let opened = Reply::sse().event(seen.new_task("WORKING"));
        (0..12).fold(opened, |reply, _| reply.pause_ms(200).chunk(": alive\n\n")).chunk(": last\n\n").hang()
    })
    .await;
    let gateway = agent.fronted("1.0", "limits = { timeout = '2s', stream_idle = '2s' }").await;
    let read = async |dialect: Dialect| gateway.client().open("a", dialect.stream("go")).await.rest().await;
    let (same, translated) = join(read(V1), read(V03)).await;
    assert!(same.text.contains(": last") && translated.text.contains(": last"), "{same:?} {translated:?}");
    assert!(same.broken || same.codes() == (200, -32603), "it must not pass for a clean end: {same:?}");
    own_error(&translated, (200, -32603));
}

#[tokio::test]
async fn a_reply_or_an_event_that_has_to_be_read_is_bounded() {
    let agent = Mock::agent(|seen| {
        let mut large = seen.new_task("COMPLETED");
        large["result"]["task"]["metadata"] = json!({"padding": "x".repeat(8000)});
        match seen.text().as_str() {
            "reply" => Reply::json(large),
            _ => Reply::sse().event(seen.new_task("WORKING")).chunk("data: ").repeat([b'x'; 1000], 8).hang(),
        }
    })
    .await;
    let gateway = agent.fronted("1.0", "limits.response = '4KiB'").await;
    own_error(&gateway.client().call("a", V03.send("reply")).await, (502, -32006));
    own_error(&gateway.client().call("a", V03.stream("endless line")).await, (200, -32006));
}

#[tokio::test]
async fn past_the_memory_budget_load_is_shed_until_there_is_room_again() {
    let agent = Mock::completing().await;
    let gateway = agent.fronted("1.0", "[server]\nmemory = '8MiB'\n[limits]\nbody = '1MiB'\nresponse = '1MiB'").await;
    let client = gateway.client();
    let unfinished = async || {
        let mut connection = RawConnection::post(&client, "content-length: 1000000").await;
        connection.write(vec![b' '; 999_000]).await;
        connection.head().await
    };
    let mut uploads: FuturesUnordered<_> = (0..24).map(|_| unfinished()).collect();
    let head = soon("one upload is refused", uploads.next()).await.unwrap();
    assert!(head.contains(" 503 ") && head.contains("retry-after:"), "{head}");
    drop(uploads);
    let large = V1.send(&"x".repeat(900_000));
    eventually("there is room again", async || {
        client.rpc("a", &large).try_open().await.is_ok_and(|response| response.head.status == 200)
    })
    .await;
}

/// What arrives until the gateway closes the connection, which it must not do well before `seconds`.
async fn closed_after(seconds: u64, mut connection: RawConnection) -> String {
    let (start, limit) = (Instant::now(), Duration::from_secs(seconds));
    let rest = tokio::time::timeout(limit + PATIENCE, connection.until_closed()).await.expect("it stayed open");
    assert!(start.elapsed() > limit / 2, "closed after {:?} instead of {limit:?}: {rest}", start.elapsed());
    rest
}

#[tokio::test]
async fn a_handshake_and_a_request_head_have_ten_seconds() {
    let agent = Mock::completing().await;
    let gateway = Setup::new(agent.config("a", "1.0")).tls().start().await;
    let no_handshake = RawConnection::open(&Client::new(gateway.address, None)).await;
    let mut half_a_head = RawConnection::open(&gateway.client()).await;
    half_a_head.write("POST /agents/a HTTP/1.1\r\nhost: loc").await;
    join(closed_after(10, no_handshake), closed_after(10, half_a_head)).await;
}

#[tokio::test]
#[ignore = "slow"]
async fn a_body_has_a_minute_and_an_idle_connection_a_little_more() {
    let agent = Mock::completing().await;
    let gateway = Setup::new(agent.config("a", "1.0")).tls().start().await;
    let mut half_a_body = RawConnection::post(&gateway.client(), "content-length: 100").await;
    half_a_body.write("{").await;
    let mut idle = RawConnection::open(&gateway.client()).await;
    idle.write("GET /agents/a/.well-known/agent.json HTTP/1.1\r\nhost: localhost\r\n\r\n").await;
    let mut idle_http2 = RawConnection::open(&gateway.client().http2()).await;
    idle_http2.write(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").await;
    let (late, ..) = join3(closed_after(60, half_a_body), closed_after(75, idle), closed_after(75, idle_http2)).await;
    assert!(late.starts_with("HTTP/1.1 408") && late.contains("-32000"), "{late}");
}

#[tokio::test]
#[ignore = "slow"]
async fn a_client_that_stops_reading_is_dropped_after_a_minute() {
    let flood = format!(": {}\n\n", "x".repeat(65_000));
    let agent = Mock::agent(move |seen| Reply::sse().event(seen.new_task("WORKING")).repeat(&flood, 100_000)).await;
    let gateway = agent.fronted("1.0", "").await;
    let _unread =
        join(gateway.client().open("a", V1.stream("go")), gateway.client().http2().open("a", V1.stream("go"))).await;
    sleep_ms(45_000).await;
    assert_eq!(agent.abandoned(), 0);
    sleep_ms(15_000).await;
    eventually("the agent's connections close", async || agent.abandoned() == 2).await;
    gateway.await_metric("open_streams", &[], 0.0).await;
}

#[tokio::test]
async fn a_large_request_leaves_the_memory_budget_once_the_agent_has_it() {
    let gate = Gate::new();
    let agent = Mock::agent({
        let gate = gate.clone();
        move |seen| Reply::status(200).wait(&gate).body(seen.new_task("COMPLETED").to_string())
    })
    .await;
    let gateway = agent.fronted("1.0", "[server]\nmemory = '20MiB'").await;
    let client = gateway.client();
    let mut calls = Vec::new();
    // Together they are twice the budget.
    for dialect in [V1, V03].repeat(5) {
        calls.push(tokio::spawn(client.rpc("a", &dialect.send(&"x".repeat(4 << 20)).context("mine")).send()));
        eventually("the agent has the call", async || agent.calls().len() == calls.len()).await;
        eventually("the body is let go", async || gateway.metric("buffered_bytes", &[]).await < 65536.0).await;
    }
    calls.iter().for_each(|_| gate.open());
    for call in calls {
        assert!(call.await.unwrap().result().is_object());
    }
}
