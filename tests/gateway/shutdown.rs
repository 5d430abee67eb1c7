//! `SIGTERM`.

use crate::support::*;

async fn await_unready(gateway: &Gateway) {
    eventually("readiness fails", async || gateway.admin().get("/readyz").send().await.status == 503).await;
}

async fn assert_cut(open: Following) {
    let answer = open.stream.rest().await;
    assert!(answer.broken || answer.codes().1 != 0, "it passed for a clean end: {answer:?}");
}

#[tokio::test]
async fn idle_connections_do_not_hold_up_the_exit() {
    let agent = Mock::completing().await;
    let mut gateway = agent.fronted("1.0", "").await;
    let mut idle = RawConnection::open(&gateway.client()).await;
    idle.write("GET /agents HTTP/1.1\r\nhost: localhost\r\n\r\n").await;
    assert_contains(&soon("an answer", idle.head()).await, " 401 ");
    gateway.signal(Signal::TERM);
    assert!(gateway.exited().await.success());
}

#[tokio::test]
async fn open_streams_finish_while_new_connections_are_refused() {
    let gate = Gate::new();
    let agent = Mock::gated("done", &gate).await;
    let mut gateway = agent.fronted("1.0", "").await;
    let client = gateway.client();
    let streams =
        [client.follow("a", V1.stream("go")).await, client.clone().http2().follow("a", V03.stream("go")).await];
    gateway.signal(Signal::TERM);
    await_unready(&gateway).await;
    eventually("it stops accepting", async || client.try_connect().await.is_err()).await;
    assert_eq!(gateway.admin().get("/healthz").send().await.status, 200);
    streams.iter().for_each(|_| gate.open());
    for stream in streams {
        stream.finish().await.assert("completed", "done");
    }
    assert!(gateway.exited().await.success());
}

#[tokio::test]
async fn a_held_task_with_no_client_is_waited_for_and_stored() {
    let gate = Gate::new();
    let agent = Mock::gated_intugle("done", &gate).await;
    let mut gateway = agent.fronted("intugle", "").await;
    let task = gateway.client().run("a", V1.send("go").without_waiting()).await.task;
    gateway.signal(Signal::TERM);
    await_unready(&gateway).await;
    sleep_ms(300).await;
    assert!(gateway.is_running());
    gate.open();
    assert!(gateway.exited().await.success());
    gateway.restart().await;
    gateway.client().run("a", V1.get(&task)).await.assert("completed", "done");
}

#[tokio::test]
async fn new_calls_are_served_during_the_drain_delay_which_a_second_signal_skips() {
    let agent = Mock::completing().await;
    let mut gateway = agent.fronted("1.0", "[server]\ndrain_delay = '10m'").await;
    gateway.signal(Signal::TERM);
    await_unready(&gateway).await;
    assert_eq!(gateway.client().ping("a").await.codes(), (200, 0));
    gateway.signal(Signal::TERM);
    gateway.exited().await;
}

#[tokio::test]
async fn a_stream_that_outlasts_the_drain_or_a_second_signal_never_ends_cleanly() {
    let agent = Mock::gated("x", &Gate::new()).await;
    for (drain, signals_again) in [("500ms", false), ("10m", true)] {
        let mut gateway = agent.fronted("1.0", &format!("[server]\ndrain = '{drain}'")).await;
        let mut streams = Vec::new();
        for (client, dialect) in [(gateway.client(), V1), (gateway.client(), V03), (gateway.client().http2(), V1)] {
            streams.push(client.follow("a", dialect.stream("go")).await);
        }
        gateway.signal(Signal::TERM);
        if signals_again {
            await_unready(&gateway).await;
            gateway.signal(Signal::TERM);
        }
        for stream in streams {
            assert_cut(stream).await;
        }
        assert!(gateway.exited().await.success() || signals_again);
    }
}
