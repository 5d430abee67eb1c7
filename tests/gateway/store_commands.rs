//! `store export`, `store import` and `store adopt`.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use crate::support::*;

/// Its standard error, and whether it succeeded.
async fn store(setup: &Setup, command: &str, file: impl AsRef<std::path::Path>) -> (bool, String) {
    let output = setup.run(&["store", command, file.as_ref().to_str().unwrap()]).await;
    (output.status.success(), String::from_utf8_lossy(&output.stderr).into())
}

async fn succeeds(setup: &Setup, command: &str, file: impl AsRef<std::path::Path>) {
    let (has_succeeded, said) = store(setup, command, file).await;
    assert!(has_succeeded, "{said}");
}

/// Fills a store, and moves it through each of `stores` in turn. Every other import is into a serving gateway.
async fn moves_through(stores: &[String]) {
    let agent = Mock::remembering().await;
    let config = agent.config("a", "1.0") + "[groups.g]\nmembers = ['a']" + NO_RATE_LIMIT;
    let mut gateway = Gateway::start(&config).await;
    let first = gateway.client().run("a", V1.send("0")).await;
    let held = gateway.client().run("g", V1.send("held").context("named")).await.task;
    let mut said = "0".to_owned();
    for (number, store) in (1..).zip(stores) {
        let backup = gateway.setup.path("backup");
        let next = Setup::new(format!("{config}{store}"));
        if number % 2 == 1 {
            gateway.kill().await;
            succeeds(&gateway.setup, "export", &backup).await;
            succeeds(&next, "import", &backup).await;
        } else {
            succeeds(&gateway.setup, "export", &backup).await;
        }
        let next = next.start().await;
        succeeds(&next.setup, "import", &backup).await;
        assert_eq!(fs::metadata(&backup).unwrap().permissions().mode() & 0o777, 0o600);
        gateway = next;

        let alice = gateway.client();
        said += &format!("|{number}");
        assert_eq!(alice.run("a", V1.send(&number.to_string()).context(&first.context)).await.text(), said);
        assert_eq!(alice.list("a", json!({"contextId": first.context})).await["totalSize"], number + 1);
        let got = alice.run("g", V1.get(&held)).await;
        assert_eq!((got.text().as_str(), got.context.as_str()), ("held", "named"));
        assert_eq!(gateway.caller("bob", "a2a:all").call("a", V1.get(&first.task)).await.codes(), (200, -32001));
    }
}

#[tokio::test]
async fn a_backup_is_made_and_restored_whether_or_not_a_gateway_is_serving() {
    moves_through(&[String::new(), format!("[store]\nurl = 'file:{}'", "long-name".repeat(20))]).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_store_moves_to_redis_and_back() {
    let servers = [Redis::start().await, Redis::start().await];
    moves_through(&[servers[0].config(), servers[1].config(), String::new()]).await;
}

#[tokio::test]
async fn a_backup_that_is_not_whole_is_refused() {
    let agent = Mock::completing().await;
    let gateway = agent.fronted("1.0", "").await;
    gateway.client().ping("a").await;
    let whole = gateway.setup.run(&["store", "export", "-"]).await.stdout;
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    let files =
        [(&whole[..whole.len() - 1], "cut short"), (&flipped, "damaged"), (b"agent,context", "not a file that")];
    for (bytes, expected) in files {
        let setup = Setup::new(agent.config("a", "1.0")).file("backup", bytes);
        let (has_succeeded, said) = store(&setup, "import", setup.path("backup")).await;
        assert!(!has_succeeded && said.contains(expected), "{said}");
    }
    let unused = Setup::new(agent.config("a", "1.0"));
    assert_contains(&store(&unused, "export", unused.path("backup")).await.1, "there is no store");
}

#[tokio::test]
async fn older_conversations_are_adopted_from_a_file_as_spreadsheets_save_it() {
    let agent = Mock::trusting("COMPLETED").await;
    let gateway = agent.fronted("1.0", NO_RATE_LIMIT).await;
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let files = [
        b"a,\"old,0\",test|zo%C3%AB%20b,task-0".to_vec(),
        "\u{feff}Agent,Context,Caller,Task\r\nA ,\"old,1\", \"test|zoë b\" , task-1\r\n,,,\r\n".into(),
        "sep=;\r\nTask ID;Note;Caller;context_id;AGENT\r\ntask-2;\"two\nlines\";test|zoë b;old,2;a\r\n".into(),
        utf16("\u{feff}agent\tcontext\tcaller\ttask\r\na\told,3\ttest|zoë b\ttask-3\r\n"),
    ];
    for (number, file) in files.iter().enumerate() {
        gateway.write("old.csv", file);
        for _ in 0..2 {
            succeeds(&gateway.setup, "adopt", gateway.setup.path("old.csv")).await;
        }
        let (context, task) = (format!("old,{number}"), format!("task-{number}"));
        for (caller, is_theirs) in [("bob", false), ("zoë b", true)] {
            let client = gateway.caller(caller, "a2a:all");
            assert_eq!(client.listed_ids("a", json!({"contextId": context})).await.contains(&task), is_theirs);
            assert_eq!(client.call("a", V1.get(&task)).await.codes() == (200, 0), is_theirs);
            client.run("a", V1.send("hi").context(&context)).await;
            assert_eq!(agent.last_call().context_id() == context, is_theirs);
        }
    }
}

#[tokio::test]
async fn one_wrong_line_adopts_nothing_and_is_named() {
    let agent = Mock::trusting("COMPLETED").await;
    let gateway = agent.fronted("1.0", "").await;
    let bobs = gateway.caller("bob", "a2a:all").run("a", V1.send("hi")).await;
    let cases = [
        ("b,x,test|alice".to_owned(), "no agent \"b\""),
        ("a,x,alice".into(), "expected test|<sub>"),
        ("a,,test|alice".into(), "no context"),
        ("a, GOOD,test|bob".into(), "line 1 gives the context to another caller"),
        (format!("a,{},test|alice", bobs.context), "another caller already has the context"),
        (format!("a,x,test|alice,{}", bobs.task), "another caller already has the task"),
    ];
    for (line, expected) in cases {
        gateway.write("old.csv", format!("a,good,test|alice\r\n\r\n{line}\r\n"));
        let (has_succeeded, said) = store(&gateway.setup, "adopt", gateway.setup.path("old.csv")).await;
        assert!(!has_succeeded && said.contains("line 3: ") && said.contains(expected), "{said}");
    }
    gateway.client().run("a", V1.send("hi").context("good")).await;
    assert_ne!(agent.last_call().context_id(), "good");
}

#[tokio::test]
async fn adopted_tasks_are_each_listed_once_and_outlive_a_replica_that_lacks_them() {
    let is_known = Arc::new(AtomicBool::new(false));
    let knows = is_known.clone();
    let agent = Mock::agent(move |seen| {
        let mut task = seen.task("COMPLETED", "");
        task["result"]["status"]["timestamp"] = "2020-01-01T00:00:00Z".into();
        Reply::json(if knows.load(SeqCst) {
            task
        } else {
            seen.failure(json!({"code": -32001, "message": "Task not found"}))
        })
    })
    .await;
    let gateway = agent.fronted("1.0", NO_RATE_LIMIT).await;
    gateway.write("old.csv", (0..150).map(|number| format!("a,c,test|alice,t{number}\n")).collect::<String>());
    succeeds(&gateway.setup, "adopt", gateway.setup.path("old.csv")).await;
    assert_eq!(gateway.client().listed_ids("a", json!({})).await, [""; 0]);

    is_known.store(true, SeqCst);
    let (mut listed, mut token) = (0, json!(""));
    while listed == 0 || token != "" {
        let page = gateway.client().list("a", json!({"pageToken": token})).await;
        listed += page["tasks"].as_array().unwrap().len();
        token = page["nextPageToken"].clone();
    }
    assert_eq!(listed, 150);
}
