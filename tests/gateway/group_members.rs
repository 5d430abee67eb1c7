//! What each strategy makes of a member that is down, slow, failing or asking.

use crate::{groups::member_of, support::*};

/// The group "g" of 1.0 agents named "member-a", "member-b" and so on. `more` continues the group's table.
async fn group(urls: &[String], more: &str) -> Gateway {
    let names = &["a", "b", "c", "d", "e"][..urls.len()];
    let members =
        names.iter().zip(urls).map(|(name, url)| format!("[agents.member-{name}]\nurl = '{url}'\ndialect = '1.0'\n"));
    let names: Vec<_> = names.iter().map(|name| format!("member-{name}")).collect();
    Gateway::start(format!("{}[groups.g]\nmembers = {names:?}\n{more}", members.collect::<String>())).await
}

async fn ending(state: &'static str, text: &'static str) -> Mock {
    Mock::sending(move |seen| seen.working().event(seen.artifact(text, false)).event(seen.status(state))).await
}

async fn breaking() -> Mock {
    Mock::sending(|seen| seen.working().pause_ms(50).cut()).await
}

fn states(task: &Outcome) -> Vec<&str> {
    let members = task.metadata["fanOut"]["members"].as_object().unwrap_or_else(|| panic!("no members: {task:?}"));
    let mut members: Vec<_> = members.iter().collect();
    members.sort_by_key(|(name, _)| *name);
    members.into_iter().map(|(_, member)| member["state"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn a_partial_result_says_what_happened_to_each_member() {
    let (good, down, broken) = (ending("COMPLETED", "good").await, ClosedPort::new(), breaking().await);
    let slow = Mock::sending(|seen| seen.working().hang()).await;
    let gateway = group(&[good.url(), down.url(), broken.url(), slow.url()], "member_timeout = '2s'").await;
    let task = gateway.client().run("g", V03.send("go")).await;
    task.assert("completed", "good");
    assert!(matches!(states(&task)[..], ["completed", "failed", "failed", "failed" | "canceled"]), "{task:?}");
    for missing in ["member-b", "member-c", "member-d"] {
        assert_contains(&task.message["parts"].to_string(), missing);
        assert!(!task.metadata["fanOut"]["members"][missing]["error"].is_null(), "{task:?}");
    }
    assert_lacks(&format!("{task:?}"), "127.0.0.1");
    slow.await_cancel().await;
    eventually("the slow member's stream is closed", async || slow.abandoned() == 1).await;
    assert_eq!((good.cancels(), broken.sends().len()), (0, 1));
}

#[tokio::test]
async fn a_group_fails_when_too_few_members_complete() {
    let (good, bad, down) = (ending("COMPLETED", "good").await, ending("FAILED", "bad").await, ClosedPort::new());
    let gateway = group(&[good.url(), bad.url()], "min_success = 2").await;
    assert_eq!(gateway.client().run("g", V1.send("go")).await.state, "failed");
    for strategy in ["all", "first", "fallback"] {
        let gateway = group(&[down.url(), bad.url()], &format!("strategy = '{strategy}'")).await;
        let task = gateway.client().run("g", V1.send("go")).await;
        assert_eq!((task.state.as_str(), states(&task)), ("failed", vec!["failed", "failed"]), "{strategy}");
    }
}

#[tokio::test]
async fn under_all_artifacts_are_live_and_a_cancel_reaches_whoever_still_runs() {
    let (gate, done) = (Gate::new(), ending("COMPLETED", "0").await);
    let running = [Mock::gated("1", &gate).await, Mock::gated("2", &gate).await];
    let gateway = group(&[done.url(), running[0].url(), running[1].url()], "").await;
    let mut open = gateway.client().follow("g", V1.stream("go")).await;
    open.until(|so_far| so_far.artifacts.len() == 3).await;
    let get = async || gateway.client().run("g", V1.get(&open.task())).await;
    eventually("one member is done", async || states(&get().await)[0] == "completed").await;
    let canceled = gateway.client().run("g", V1.cancel(&open.task())).await;
    assert_eq!(states(&canceled), ["completed", "canceled", "canceled"]);
    assert_eq!(open.finish().await.state, "canceled");
    for member in &running {
        member.await_cancel().await;
    }
    assert_eq!(done.cancels(), 0);
}

#[tokio::test]
async fn under_first_only_the_winners_artifacts_come_and_the_rest_are_cancelled() {
    let gate = Gate::new();
    let (loser, winner) = (Mock::gated("loser", &Gate::new()).await, Mock::gated("winner", &gate).await);
    let (failing, down) = (ending("FAILED", "bad").await, ClosedPort::new());
    let gateway = group(&[loser.url(), winner.url(), failing.url(), down.url()], "strategy = 'first'").await;
    let open = gateway.client().follow("g", V1.stream("go")).await;
    let get = async || gateway.client().run("g", V1.get(&open.task())).await;
    eventually("two run", async || states(&get().await) == ["working", "working", "failed", "failed"]).await;
    gate.open();
    let task = open.finish().await;
    task.assert("completed", "winner");
    assert_eq!(member_of(&task.artifacts[0]), "member-b");
    assert_eq!(states(&task), ["canceled", "completed", "failed", "failed"]);
    loser.await_cancel().await;
    assert_eq!((winner.cancels(), failing.cancels()), (0, 0));
}

#[tokio::test]
async fn a_loser_that_names_its_task_late_is_still_cancelled() {
    let (gate, late_gate) = (Gate::new(), Gate::new());
    let held_back = late_gate.clone();
    let late = Mock::sending(move |seen| Reply::sse().wait(&held_back).event(seen.task("WORKING", "")).hang()).await;
    let winner = Mock::gated("winner", &gate).await;
    let gateway = group(&[late.url(), winner.url()], "strategy = 'first'").await;
    let open = gateway.client().follow("g", V1.stream("go")).await;
    eventually("the late member is called", async || late.sends().len() == 1).await;
    gate.open();
    open.finish().await.assert("completed", "winner");
    late_gate.open();
    late.await_cancel().await;
}

#[tokio::test]
async fn fallback_moves_on_from_members_that_surely_do_not_run() {
    let refusing = Mock::sending(|seen| Reply::json(seen.failure(json!({"code": -32602, "message": "No"})))).await;
    let (down, rejecting) = (ClosedPort::new(), ending("REJECTED", "no").await);
    let (good, spare) = (ending("COMPLETED", "good").await, ending("COMPLETED", "spare").await);
    let urls = [down.url(), refusing.url(), rejecting.url(), good.url(), spare.url()];
    let gateway = group(&urls, "strategy = 'fallback'").await;
    let task = gateway.client().run("g", V03.stream("go")).await;
    task.assert("completed", "good");
    assert_eq!(states(&task)[..4], ["failed", "failed", "rejected", "completed"]);
    assert!(spare.calls().is_empty());
}

#[tokio::test]
async fn fallback_stops_at_a_member_that_may_still_run() {
    let spare = ending("COMPLETED", "spare").await;
    for doubtful in [Mock::agent(|_| Reply::raw("")).await, Mock::agent(|_| Reply::sse().hang()).await] {
        let gateway = group(&[doubtful.url(), spare.url()], "strategy = 'fallback'\nmember_timeout = '1s'").await;
        assert_eq!(gateway.client().run("g", V1.send("go")).await.state, "failed");
        assert_eq!((doubtful.sends().len(), spare.calls().len()), (1, 0));
    }
}

#[tokio::test]
async fn a_question_waits_for_the_others_and_its_answer_goes_to_who_asked() {
    let (asking, gate) = (SampleAgent::start(Sample::V1).await, Gate::new());
    let other = Mock::gated("other", &gate).await;
    let gateway = group(&[asking.url(), other.url()], "").await;
    let (client, task) = (gateway.client(), gateway.client().run("g", V1.send("ask").without_waiting()).await.task);
    let get = async || client.run("g", V1.get(&task)).await;
    eventually("one asks", async || states(&get().await) == ["input-required", "working"]).await;
    assert_eq!(get().await.state, "working");
    gate.open();
    client.await_state("g", &task, "input-required").await;
    let answered = client.run("g", V1.send("red").task(&task)).await;
    assert_eq!((answered.state.as_str(), answered.artifacts.len()), ("completed", 2));
    assert_contains(&answered.text(), "answer: red");
    assert_eq!(other.calls().len(), 1);
}

#[tokio::test]
async fn a_flood_at_a_client_that_does_not_read_is_cancelled_at_the_size_limit() {
    let flooding = Mock::sending(|seen| {
        let chunk = format!("data: {}\n\n", seen.artifact(&"x".repeat(60_000), true));
        seen.working().event(seen.artifact("x", false)).repeat(chunk, 1_000_000)
    })
    .await;
    let quiet = Mock::sending(|seen| seen.working().hang()).await;
    let gateway = group(&[flooding.url(), quiet.url()], "[limits]\ntask_size = '12MiB'").await;
    let unread = gateway.client().follow("g", V1.stream("go")).await;
    flooding.await_cancel().await;
    quiet.await_cancel().await;
    assert_eq!(states(&gateway.client().await_state("g", &unread.task(), "failed").await).len(), 2);
    eventually("the flood stops", async || flooding.abandoned() == 1).await;
    drop(unread);
    gateway.await_metric("open_streams", &[], 0.0).await;
}

#[tokio::test]
async fn a_blocking_call_gets_the_partial_result_when_a_member_takes_all_its_time() {
    let (good, slow) = (ending("COMPLETED", "good").await, Mock::sending(|seen| seen.working().hang()).await);
    let gateway = group(&[good.url(), slow.url()], "limits.timeout = '1s'").await;
    gateway.client().run("g", V1.send("go")).await.assert("completed", "good");
}

#[tokio::test]
async fn a_fallback_that_moves_on_after_an_answer_asks_the_next_member_the_original_question() {
    let fickle = Mock::sending(|seen| {
        seen.working().event(seen.status(if seen.text() == "Tuesday" { "FAILED" } else { "INPUT_REQUIRED" }))
    });
    let (fickle, spare) = (fickle.await, ending("COMPLETED", "booked").await);
    let gateway = group(&[fickle.url(), spare.url()], "strategy = 'fallback'").await;
    let asked = gateway.client().run("g", V1.send("book a flight")).await;
    assert_eq!(asked.state, "input-required");
    gateway.client().run("g", V1.send("Tuesday").task(&asked.task)).await.assert("completed", "booked");
    assert_eq!(spare.sends().iter().map(Seen::text).collect::<Vec<_>>(), ["book a flight"]);
}
