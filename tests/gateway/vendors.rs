//! Requests in the shape of each vendor's documented examples, with only the base URL and the token changed.

use crate::support::*;

async fn for_every_agent(check: impl AsyncFn(&Gateway)) {
    for sample in Sample::ALL {
        eprintln!("{sample:?} agent");
        let agent = SampleAgent::start(sample).await;
        let gateway = Setup::new(agent.config("a")).tls().start().await;
        let card = gateway.anonymous().get("/.well-known/agent-card.json").send().await;
        assert!(card.status == 200 && card.json()["skills"].is_array(), "{card:?}");
        check(&gateway).await;
    }
}

#[tokio::test]
async fn agentic_stars_client_works_with_every_agent() {
    const PATH: &str = "/api/v1/a2a";
    for_every_agent(async |gateway| {
        let client = gateway.client();
        let settings = json!({"agentMode": true, "agentLevel": "default", "reportMode": "with", "personaKey": "brief"});
        let send = Star.send("Sum up last quarter").id(1).set("message.metadata", settings);
        for rpc in [send, Star.stream("Sum up last quarter").id(2)] {
            let pretty = serde_json::to_string_pretty(&rpc.body).unwrap();
            let outcome = Outcome::of(&rpc, &client.rpc(PATH, &rpc).body(pretty).send().await);
            assert!(outcome.state == "completed" && outcome.text().contains("a sample agent"), "{outcome:?}");
            assert_eq!(client.run(PATH, Star.get(&outcome.task)).await.text(), outcome.text());
        }
        let asked = client.run(PATH, Star.send("ask")).await;
        assert_contains(&client.run(PATH, Star.send("red").context(&asked.context)).await.text(), "answer: red");
    })
    .await;
}

#[tokio::test]
async fn agentic_star_gets_an_invalid_history_length_as_if_it_were_absent() {
    let agent = SampleAgent::start(Sample::AgenticStar).await;
    let gateway = Gateway::start(agent.config("a")).await;
    let task = gateway.client().run("a", Star.send("echo")).await.task;
    for length in [json!(-1), json!(1.5), json!("many")] {
        let got = gateway.client().call("a", Star.get(&task).set("historyLength", length)).await.result();
        assert_eq!(got["history"].as_array().unwrap().len(), 1);
    }
}

#[tokio::test]
async fn a_completed_agentic_star_task_works_again_and_repeats_its_artifacts() {
    let agent = SampleAgent::start(Sample::AgenticStar).await;
    let gateway = Gateway::start(agent.config("a")).await;
    let client = gateway.client();
    for dialect in [Star, V1] {
        let first = client.run("a", dialect.send("echo 1")).await;
        assert_eq!(first.task, first.context);
        client.run("a", dialect.stream("echo 2").context(&first.context)).await.assert("completed", "12");
        client.run("a", dialect.send("echo 3").task(&first.task)).await.assert("completed", "123");
    }
}

#[tokio::test]
async fn intugles_client_works_with_every_agent() {
    for_every_agent(async |gateway| {
        let client = gateway.client();
        for path in ["/", "/a2a/"] {
            let rpc = Intugle.send("Which tables hold revenue?").id("request-1");
            let request = client.rpc(path, &rpc).without("accept").header("x-extra-params", r#"{"unit": "EUR"}"#);
            let request = request.header("x-cache-payload", r#"{"deterministic_cache": true, "cache_id": "key-1"}"#);
            let outcome = Outcome::of(&rpc, &request.send().await);
            assert!(outcome.state == "completed" && outcome.text().contains("a sample agent"), "{outcome:?}");

            let task = client.run(path, Intugle.send("ask")).await.task;
            assert_contains(&client.run(path, Intugle.send("red").task(&task).id("2")).await.text(), "answer: red");
            let task = client.run(path, Intugle.send("ask")).await.task;
            assert_eq!(client.call(path, Intugle.cancel(&task).id("3")).await.codes(), (200, 0));
        }
    })
    .await;
}

#[tokio::test]
async fn intugles_client_holds_a_conversation_under_its_own_name_with_every_agent() {
    for_every_agent(async |gateway| {
        let client = gateway.client();
        let task = client.run("a", Intugle.send("ask").context("session-1")).await.task;
        let answered = client.run("a", Intugle.send("red").context("session-1").task(&task)).await;
        assert!(answered.state == "completed" && answered.text().contains("answer: red"), "{answered:?}");
    })
    .await;
}
