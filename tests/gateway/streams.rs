//! SSE: untouched or translated, it arrives as it is sent, at the client's pace, and never ends cleanly by mistake.

use std::time::Duration;

use futures_util::future::{join, join_all};

use crate::support::*;

/// A whole stream in as many of SSE's forms as fit, one event to a string. Its artifact's text is "héllo 世界".
fn transcript(dialect: Dialect, task: &str) -> Vec<String> {
    let ids = format!(r#""taskId":"{task}","contextId":"c{task}""#);
    let results = dialect.pick(
        [
            format!(r#"{{"task":{{"id":"{task}","contextId":"c{task}","status":{{"state":"TASK_STATE_WORKING"}}}}}}"#),
            format!(r#"{{"artifactUpdate":{{{ids},"artifact":{{"artifactId":"a","parts":[{{"text":"h\u00e9llo 世界"}}]}}}}}}"#),
            format!(r#"{{"statusUpdate":{{{ids},"status":{{"state":"TASK_STATE_COMPLETED"}}}}}}"#),
        ],
        [
            format!(r#"{{"kind":"task","id":"{task}","contextId":"c{task}","status":{{"state":"working"}}}}"#),
            format!(
                r#"{{"kind":"artifact-update",{ids},"artifact":{{"artifactId":"a","parts":[{{"kind":"text","text":"h\u00e9llo 世界"}}]}}}}"#
            ),
            format!(r#"{{"kind":"status-update",{ids},"status":{{"state":"completed"}},"final":true}}"#),
        ],
        [
            format!(r#"{{"type":"task.created","task":{{"id":"{task}","state":"submitted"}}}}"#),
            r#"{"type":"artifact.updated","artifact":{"parts":[{"text":"h\u00e9llo 世界","media_type":"text/plain"}]}}"#.into(),
            r#"{"type":"task.updated","task":{"state":"completed"}}"#.into(),
        ],
    );
    let [first, second, third] = results.map(|result| match dialect {
        Intugle => result,
        _ => format!("{{\"jsonrpc\": \"2.0\",\"id\":\"r1\",\ndata:\"result\":{result}}}"),
    });
    vec![
        format!(": hello\n\nretry: 500\nid: 1\nevent: message\ndata: {first}\n\n"),
        format!(": between\r\nid: 2\r\ndata:{second}\r\n\r\n"),
        format!("\n: bare returns\r\rdata:  {third} \n\n"),
    ]
}

const NATIVE: [(&str, Dialect); 3] = [("1.0", V1), ("0.3", V03), ("intugle", Intugle)];

#[tokio::test]
async fn however_it_is_cut_a_stream_arrives_untouched_or_rightly_translated() {
    for (name, native) in NATIVE {
        // The message is the task's id, which starts with the size of the chunks.
        let agent = Mock::agent(move |seen| {
            let (task, reply) = (seen.text(), Reply::sse());
            let size = task.split('-').next().unwrap().parse().unwrap();
            let bytes = transcript(native, &task).concat().into_bytes();
            bytes.chunks(size).fold(reply, |reply, chunk| reply.chunk(chunk).pause_ms(1))
        })
        .await;
        let gateway = Setup::new(agent.config("a", name)).tls().start().await;
        let check = async |size: usize, dialect: Dialect, http2: bool| {
            let (task, client) = (format!("{size}-{dialect:?}-{http2}"), gateway.client());
            let (client, rpc) = (if http2 { client.http2() } else { client }, dialect.stream(&task));
            let answer = client.rpc("a", &rpc).header("accept-encoding", "gzip, br").send().await;
            assert!(answer.is_sse(), "{answer:?}");
            assert_eq!([answer.header("x-accel-buffering"), answer.header("content-encoding")], ["no", ""]);
            if dialect == native {
                assert_eq!(answer.text, transcript(native, &task).concat());
            } else {
                Outcome::of(&rpc, &answer).assert("completed", "héllo 世界");
            }
        };
        let sizes = [1, 2, 3, 7, 64, 10_000].into_iter().zip([false, true].into_iter().cycle());
        join_all(sizes.flat_map(|(size, http2)| NATIVE.map(|(_, dialect)| check(size, dialect, http2)))).await;
    }
}

/// Sends each event of the transcript only once `gate` has been opened for it.
async fn gated(native: Dialect, gate: &Gate) -> Mock {
    let gate = gate.clone();
    Mock::agent(move |seen| {
        let opened = Reply::sse().flush_head();
        transcript(native, &seen.text()).iter().fold(opened, |reply, event| reply.wait(&gate).chunk(event))
    })
    .await
}

#[tokio::test]
async fn each_event_arrives_before_the_next_is_sent() {
    for (name, native) in NATIVE {
        let gate = Gate::new();
        let agent = gated(native, &gate).await;
        let gateway = Setup::new(agent.config("a", name)).tls().start().await;
        for (client, version) in [(gateway.client(), 1), (gateway.client().http2(), 2)] {
            for (_, dialect) in NATIVE {
                let task = format!("task-{dialect:?}-{version}");
                gate.open();
                let mut stream = client.open("a", dialect.stream(&task)).await;
                let markers =
                    if dialect == native { transcript(native, &task) } else { vec![task, "llo 世界".into()] };
                for marker in &markers[..2] {
                    stream.read_until(marker).await;
                    gate.open();
                }
                let answer = stream.rest().await;
                if dialect == native {
                    assert_eq!(answer.text, markers.concat());
                } else {
                    Outcome::of(&dialect.stream(""), &answer).assert("completed", "héllo 世界");
                }
            }
        }
    }
}

#[tokio::test]
async fn the_headers_wait_for_the_first_event() {
    for dialect in [V1, V03] {
        let gate = Gate::new();
        let agent = gated(V1, &gate).await;
        let gateway = agent.fronted("1.0", "").await;
        let mut response = Box::pin(gateway.client().rpc("a", &dialect.stream("t")).open());
        assert!(tokio::time::timeout(Duration::from_millis(500), &mut response).await.is_err(), "{dialect:?}");
        gate.open();
        assert!(response.await.head.is_sse());
    }
}

#[tokio::test]
async fn comments_pass_through_a_translation() {
    let agent = Mock::agent(|seen| Reply::sse().chunk(transcript(V03, &seen.text()).concat())).await;
    let gateway = agent.fronted("0.3", "").await;
    for dialect in [V1, Intugle] {
        let rpc = dialect.stream("t");
        let answer = gateway.client().call("a", rpc.clone()).await;
        Outcome::of(&rpc, &answer).assert("completed", "héllo 世界");
        assert_contains(&answer.text, ": between");
    }
}

#[tokio::test]
async fn untouched_streams_reach_every_client_in_the_agents_dialect() {
    for (name, native) in NATIVE {
        let agent = Mock::agent(move |seen| Reply::sse().chunk(transcript(native, &seen.text()).concat())).await;
        let gateway = agent.fronted(name, "streams = 'untouched'").await;
        for dialect in Dialect::ALL {
            let task = format!("{dialect:?}");
            assert_eq!(
                gateway.client().call("a", dialect.stream(&task)).await.text,
                transcript(native, &task).concat()
            );
            assert_eq!(agent.last_call().json()["method"], native.stream("").body["method"]);
        }
    }
}

#[tokio::test]
async fn silence_is_filled_only_where_the_gateway_writes_the_reply() {
    let gate = Gate::new();
    let held = gate.clone();
    let agent = Mock::agent(move |seen| {
        let events = transcript(if seen.body.contains("message_id") { Intugle } else { V1 }, &seen.text());
        Reply::sse().chunk(&events[0]).wait(&held).chunk(events[1..].concat())
    })
    .await;
    let gateway = Gateway::start(agent.config("modern", "1.0") + &agent.config("intugle", "intugle")).await;
    let client = gateway.client();
    let untouched = client.open("modern", V1.stream("t1")).await;
    let comment = async |name, rpc| {
        let mut stream = client.open(name, rpc).await;
        stream.event().await.unwrap();
        let seen = stream.received.len();
        while !stream.received[seen..].starts_with(b":")
            && !stream.received[seen..].windows(2).any(|pair| pair == b"\n:")
        {
            assert!(stream.read().await, "it ended with no comment");
        }
        stream
    };
    let translated = [("modern", V03.stream("t2")), ("modern", Intugle.stream("t3")), ("intugle", V1.stream("t4"))];
    let blocking = V03.send("t5");
    let (streams, mut assembled) = join(
        join_all(translated.clone().map(|(name, rpc)| comment(name, rpc))),
        client.open("intugle", blocking.clone()),
    )
    .await;
    assembled.read_until("\n").await;
    assert!(assembled.received.iter().all(|byte| *byte == b'\n'));

    (0..5).for_each(|_| gate.open());
    assert_eq!(untouched.rest().await.text, transcript(V1, "t1").concat());
    for (stream, rpc) in streams.into_iter().zip(translated.map(|(_, rpc)| rpc)).chain([(assembled, blocking)]) {
        Outcome::of(&rpc, &stream.rest().await).assert("completed", "héllo 世界");
    }
}

#[tokio::test]
async fn a_stream_that_breaks_off_never_looks_finished() {
    for tail in ["", "data: {\"jsonrpc\":"] {
        let gate = Gate::new();
        let held = gate.clone();
        let agent = Mock::agent(move |seen| {
            let reply = Reply::sse().chunk(transcript(V1, &seen.text())[0].clone() + tail);
            // An HTTP/2 reset may overtake data, so there the break waits until the event has arrived.
            if seen.text() == "h2" { reply.wait(&held).cut() } else { reply.cut() }
        })
        .await;
        let agents = ["h1", "h2", "translated"].map(|name| agent.config(name, "1.0")).concat();
        let gateway = Setup::new(agents).tls().start().await;
        for (name, client) in [("h2", gateway.client().http2()), ("h1", gateway.client())] {
            let mut stream = client.open(name, V1.stream(name)).await;
            stream.read_until(&transcript(V1, name)[0]).await;
            gate.open();
            assert!(stream.rest().await.broken, "{name}");
        }
        let answer = gateway.client().call("translated", V03.stream("t")).await;
        assert_eq!((answer.events().len(), answer.codes()), (2, (200, -32603)), "{answer:?}");
    }
}

#[tokio::test]
async fn a_translated_stream_ends_with_the_error_that_stopped_it() {
    let error = json!({"jsonrpc": "2.0", "id": "r1", "error": {"code": -32004, "message": "no more"}});
    let endings = [(format!("event: error\ndata: {error}\n\n"), -32004), ("data: {garbage\n\n".to_owned(), -32006)];
    for (ending, code) in endings {
        let agent = Mock::agent(move |seen| Reply::sse().chunk(&transcript(V1, &seen.text())[0]).chunk(&ending)).await;
        let gateway = agent.fronted("1.0", "").await;
        let answer = gateway.client().call("a", V03.stream("t1")).await;
        assert_eq!((answer.events().len(), answer.codes()), (2, (200, code)), "{answer:?}");
        let outcome = gateway.client().run("a", Intugle.stream("t2")).await;
        assert!(outcome.state == "failed" && !outcome.message.is_null(), "{outcome:?}");
    }
}

#[tokio::test]
async fn a_client_that_leaves_frees_the_agents_connection_and_cancels_nothing() {
    let agent = Mock::agent(|seen| Reply::sse().event(seen.new_task("WORKING")).hang()).await;
    let gateway = agent.fronted("1.0", "").await;
    for (index, (client, dialect)) in [(gateway.client(), V1), (gateway.client().http2(), V03)].into_iter().enumerate()
    {
        client.open("a", dialect.stream("go")).await.event().await.unwrap();
        eventually("the agent's connection closes", async || agent.abandoned() == index + 1).await;
    }
    gateway.await_metric("open_streams", &[], 0.0).await;
    assert_eq!(agent.calls().len(), 2);
}

#[tokio::test]
async fn a_slow_client_slows_the_agent_and_nobody_else() {
    const FLOOD: usize = 256 << 20;
    for (dialect, http2) in [(V1, false), (V1, true), (V03, false)] {
        let agent = Mock::agent(|seen| {
            if seen.text() != "flood" {
                return Reply::json(seen.new_task("COMPLETED"));
            }
            let events = transcript(V1, "t");
            let large = events[1].replace("世界", &"x".repeat(64 << 10));
            Reply::sse().chunk(&events[0]).repeat(large, FLOOD >> 16)
        })
        .await;
        let gateway = agent.fronted("1.0", "").await;
        let client = if http2 { gateway.client().http2() } else { gateway.client() };
        let mut stream = client.open("a", dialect.stream("flood")).await;
        eventually("the agent stalls", async || {
            let before = agent.bytes_written();
            sleep_ms(300).await;
            agent.bytes_written() == before
        })
        .await;
        // What is left is the kernel's buffers on two connections.
        assert!(agent.bytes_written() < FLOOD / 4, "{} bytes were taken", agent.bytes_written());
        assert_eq!(client.ping("a").await.codes(), (200, 0));
        let stalled_at = agent.bytes_written();
        while agent.bytes_written() == stalled_at {
            assert!(stream.read().await, "the stream ended");
        }
    }
}
