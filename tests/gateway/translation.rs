//! Every dialect of client against every sample agent.

use futures_util::future::join_all;

use crate::{samples::native, support::*};

struct Pair {
    client: Client,
    dialect: Dialect,
    sample: Sample,
}

impl Pair {
    async fn run(&self, rpc: Rpc) -> Outcome {
        self.client.run(self.sample.name(), rpc).await
    }

    /// Both the blocking and the streaming form.
    fn sends(&self, text: &str) -> [Rpc; 2] {
        [self.dialect.send(text), self.dialect.stream(text)]
    }

    fn is_untouched(&self) -> bool {
        self.dialect.pick(1, 2, 3) == native(self.sample).pick(1, 2, 3)
    }
}

async fn for_every_pair(check: impl AsyncFn(Pair)) {
    let (_agents, config) = SampleAgent::all().await;
    let gateway = Gateway::start(config).await;
    for (dialect, sample) in Dialect::ALL.into_iter().flat_map(|dialect| Sample::ALL.map(|sample| (dialect, sample))) {
        // Shown only on a failure, where the last line names the pair.
        eprintln!("{dialect:?} client, {sample:?} agent");
        check(Pair { client: gateway.client(), dialect, sample }).await;
    }
}

#[tokio::test]
async fn a_task_completes_with_its_artifact() {
    for_every_pair(async |pair| {
        for (text, expected) in [("echo héllo \"世界\"\n", "héllo \"世界\"\n"), ("chunks", "c0 c1 c2 c3 c4 ")] {
            for rpc in pair.sends(text) {
                pair.run(rpc.id(9_007_199_254_740_993_u64)).await.assert("completed", expected);
            }
        }
    })
    .await;
}

#[tokio::test]
async fn a_stream_opens_with_its_task_and_is_sse() {
    for_every_pair(async |pair| {
        let answer = pair.client.call(pair.sample.name(), pair.dialect.stream("chunks")).await;
        assert!(answer.is_sse());
        assert_eq!(Outcome::default().apply(pair.dialect, &answer.events()[0]), "task");
        if pair.dialect == Intugle {
            assert_eq!(answer.text.matches("data:").count(), answer.events().len(), "one line to an event");
        }
    })
    .await;
}

#[tokio::test]
async fn a_direct_message_stays_one_where_both_sides_have_them() {
    for_every_pair(async |pair| {
        for rpc in pair.sends("reply") {
            let outcome = pair.run(rpc).await;
            if pair.dialect == Intugle || pair.sample.needs_token() {
                outcome.assert("completed", "direct reply");
            } else {
                assert_eq!(
                    (outcome.state.as_str(), &outcome.message["parts"][0]["text"]),
                    ("message", &json!("direct reply"))
                );
            }
        }
    })
    .await;
}

#[tokio::test]
async fn a_question_is_answered_in_the_same_task() {
    for_every_pair(async |pair| {
        for (question, answer) in pair.sends("ask").into_iter().zip(pair.sends("blue")) {
            let asked = pair.run(question).await;
            assert_eq!(asked.state, "input-required");
            assert_contains(&asked.message.to_string(), "which colour?");
            // AGENTIC STAR's clients name only the context, and the others need name only the task.
            let answer = if pair.dialect == Star { answer.context(&asked.context) } else { answer.task(&asked.task) };
            let answered = pair.run(answer).await;
            assert!(answered.state == "completed" && answered.text().ends_with("answer: blue"), "{answered:?}");
            assert!(answered.task == asked.task || pair.dialect == Intugle && pair.is_untouched(), "{answered:?}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_failure_keeps_its_reason() {
    for_every_pair(async |pair| {
        for rpc in pair.sends("fail") {
            let outcome = pair.run(rpc).await;
            assert_eq!(outcome.state, "failed");
            assert_contains(&outcome.message.to_string(), "failed on purpose");
        }
    })
    .await;
}

#[tokio::test]
async fn a_cancel_reaches_the_agent_and_ends_the_stream() {
    for_every_pair(async |pair| {
        let (name, rpc) = (pair.sample.name(), pair.dialect.stream("wait"));
        let mut stream = pair.client.open(name, rpc.clone()).await;
        let task = Outcome::of_event(pair.dialect, &stream.event().await.unwrap()).task;
        let cancel = pair.dialect.cancel(&task);
        let answer = pair.client.call(name, cancel.clone()).await;
        assert_eq!(answer.codes(), (200, 0), "{answer:?}");
        // Between two Intugle ends, the reply is the agent's own, which is not documented.
        if !(pair.dialect == Intugle && pair.is_untouched()) {
            let canceled = Outcome::of(&cancel, &answer);
            assert_eq!((canceled.state.as_str(), canceled.task), ("canceled", task));
        }
        Outcome::of(&rpc, &stream.rest().await).assert("canceled", "");
    })
    .await;
}

#[tokio::test]
async fn a_task_can_be_started_without_waiting_then_read_and_followed() {
    for_every_pair(async |pair| {
        // AGENTIC STAR documents no way not to wait.
        if pair.dialect == Intugle || pair.sample == Sample::AgenticStar {
            return;
        }
        let task = pair.run(pair.dialect.send("wait").without_waiting()).await.task;
        assert!(matches!(pair.run(pair.dialect.get(&task)).await.state.as_str(), "submitted" | "working"));
        if pair.dialect == V1 {
            let mut stream = pair.client.open(pair.sample.name(), V1.subscribe(&task)).await;
            assert_eq!(stream.event().await.unwrap()["result"]["task"]["id"], task, "1.0 opens with the task");
            pair.run(V1.cancel(&task)).await;
            Outcome::of(&V1.subscribe(&task), &stream.rest().await).assert("canceled", "");
        } else {
            pair.run(pair.dialect.cancel(&task)).await;
        }
        pair.run(pair.dialect.get(&task)).await.assert("canceled", "");
    })
    .await;
}

#[tokio::test]
async fn a_crash_in_mid_stream_is_never_a_clean_end() {
    let (_agents, config) = SampleAgent::all().await;
    for dialect in [V1, V03, Intugle] {
        let gateway = Gateway::start(&config).await;
        join_all(Sample::ALL.map(async |sample| {
            let (pair, rpc) = (Pair { client: gateway.client(), dialect, sample }, dialect.stream("crash"));
            let answer = pair.client.open(sample.name(), rpc.clone()).await.rest().await;
            let case = format!("{dialect:?} client, {sample:?} agent: {answer:?}");
            assert_eq!(answer.broken, pair.is_untouched(), "{case}");
            // Intugle's events have no error, and a task held for Intugle may fail instead.
            if !answer.broken && answer.codes() != (200, -32603) {
                assert!(dialect == Intugle || sample == Sample::Intugle, "{case}");
                assert_eq!(Outcome::of(&rpc, &answer).state, "failed", "{case}");
            }
        }))
        .await;
    }
}

#[tokio::test]
async fn files_and_data_come_back_in_the_clients_spelling() {
    let data = json!({"snake_key": 1, "camelKey": {"taskId": "keep", "state": "input_required"}});
    for_every_pair(async |pair| {
        let outcome = pair.run(pair.dialect.stream("file")).await;
        let parts = outcome.parts();
        let as_text = |part: &&Value| part["text"].as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
        assert!(parts.iter().any(|part| part["data"] == data || as_text(part).as_ref() == Some(&data)), "{outcome:?}");
        if pair.dialect == Intugle || pair.sample == Sample::Intugle {
            return;
        }
        let mut files = vec![(("raw", "bytes"), "APv//mhlbGxv", "a.bin", "application/octet-stream")];
        if pair.sample != Sample::AgenticStar {
            files.push((("url", "uri"), "https://files.invalid/report.pdf", "report.pdf", "application/pdf"));
        }
        for ((key, old_key), content, name, media_type) in files {
            let expected = match pair.dialect {
                V1 => json!({key: content, "filename": name, "mediaType": media_type}),
                _ => json!({"kind": "file", "file": {old_key: content, "name": name, "mimeType": media_type}}),
            };
            assert!(parts.contains(&&expected), "{expected} is not in {parts:?}");
        }
    })
    .await;
}

#[tokio::test]
async fn parts_survive_the_way_there_and_back() {
    let modern = json!([
        {"text": "# Title", "mediaType": "text/markdown", "metadata": {"a_b": 1}},
        {"url": "https://files.invalid/a.pdf", "filename": "a.pdf", "mediaType": "application/pdf"},
        {"raw": "APv//g==", "filename": "a.bin"},
        {"data": {"kind": "mine", "task_id": null}},
        {"data": [1, "two"]},
        {"text": "with a field from the future", "x-new": true},
    ]);
    let classic = json!([
        {"kind": "file", "file": {"uri": "https://files.invalid/a.pdf", "name": "a.pdf", "mimeType": "application/pdf"}},
        {"kind": "file", "file": {"bytes": "APv//g=="}, "metadata": {"a_b": 1}},
        {"kind": "data", "data": {"kind": "mine", "task_id": null}, "x-new": true},
    ]);
    for_every_pair(async |pair| {
        if pair.dialect != Intugle && pair.sample != Sample::Intugle {
            let parts = if pair.dialect == V1 { &modern } else { &classic }.as_array().unwrap();
            let outcome = pair.run(parts.iter().cloned().fold(pair.dialect.send("mirror"), Rpc::part)).await;
            assert_eq!(outcome.parts()[1..], parts.iter().collect::<Vec<_>>());
        }
    })
    .await;
}

#[tokio::test]
async fn the_agents_errors_keep_their_type() {
    for_every_pair(async |pair| {
        if pair.dialect != Intugle && !pair.sample.needs_token() {
            let task = pair.run(pair.dialect.send("echo")).await.task;
            assert_eq!(pair.client.call(pair.sample.name(), pair.dialect.cancel(&task)).await.codes(), (200, -32002));
        }
    })
    .await;
}

#[tokio::test]
async fn a_history_length_of_zero_means_none_to_a_1_0_client() {
    for_every_pair(async |pair| {
        if pair.dialect == V1 {
            let task = pair.run(V1.send("echo")).await.task;
            for length in [0, 1] {
                let got =
                    pair.client.call(pair.sample.name(), V1.get(&task).set("historyLength", length)).await.result();
                assert_eq!(got["history"].as_array().map_or(0, Vec::len), length, "{got}");
            }
        }
    })
    .await;
}
