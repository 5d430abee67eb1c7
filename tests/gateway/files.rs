//! The file relay, and AGENTIC STAR's UI resources.

use crate::support::*;

const PUBLIC_URL: &str = "https://gateway.test";
const REPORT: &str = "This is a sample report.\n";

async fn with_public_url(agent: String) -> Gateway {
    Gateway::start(format!("{agent}\n[server]\npublic_url = '{PUBLIC_URL}'")).await
}

fn links(task: &Outcome) -> Vec<&str> {
    task.parts().into_iter().filter_map(|part| part["url"].as_str().or(part["file"]["uri"].as_str())).collect()
}

/// The path of the task's first link, which must be the gateway's.
#[track_caller]
fn relayed(task: &Outcome) -> String {
    let path = links(task)[0].strip_prefix(PUBLIC_URL).filter(|path| path.starts_with("/agents/a/files/"));
    path.unwrap_or_else(|| panic!("not relayed: {task:?}")).to_owned()
}

/// A 1.0 agent whose tasks link to the URL in the message, or to its own `/file`, which `download` serves.
async fn linking(download: Reply) -> Mock {
    Mock::start(move |seen| match (seen.method.as_str(), seen.path.as_str()) {
        ("GET", "/file") => download.clone(),
        ("POST", _) => {
            let url = Some(seen.text())
                .filter(|text| text != "own")
                .unwrap_or(format!("http://{}/file", seen.header("host")));
            let mut reply = seen.task("COMPLETED", "replaced");
            reply["result"]["task"]["artifacts"][0]["parts"] = json!([{"url": url}]);
            Reply::json(reply)
        }
        _ => Reply::status(404),
    })
    .await
}

async fn relaying(agent: &Mock) -> (Gateway, String) {
    let gateway = with_public_url(agent.config("a", "1.0") + "files = 'relay'").await;
    let path = relayed(&gateway.client().run("a", V1.send("own")).await);
    (gateway, path)
}

#[tokio::test]
async fn a_link_to_the_agent_becomes_one_that_works_only_for_the_tasks_caller() {
    let agent = SampleAgent::start(Sample::AgenticStar).await;
    let mut gateway = with_public_url(agent.config("a")).await;
    let (alice, mut paths) = (gateway.client(), Vec::new());
    for rpc in [Star.send("file"), Star.stream("file"), V1.send("file"), V1.stream("file")] {
        let task = alice.run("a", rpc).await;
        assert_lacks(&format!("{task:?}"), &agent.address.to_string());
        paths.extend([relayed(&task), relayed(&alice.run("a", V03.get(&task.task)).await)]);
    }
    gateway.restart().await;
    for path in paths {
        let file = gateway.caller("alice", "a2a:read").get(&path).send().await;
        assert_eq!((file.status, file.text.as_str()), (200, REPORT));
        assert!(file.header("content-disposition").starts_with("attachment"), "{file:?}");
        let others = [
            (gateway.caller("bob", "a2a:all"), 404),
            (gateway.caller("alice", "a2a:send"), 403),
            (gateway.anonymous(), 401),
        ];
        for (client, status) in others {
            assert_eq!(client.get(&path).send().await.status, status);
        }
        assert_eq!(alice.get(&format!("{path}AAAA")).send().await.status, 404);
    }
}

#[tokio::test]
async fn a_range_is_honoured() {
    let agent = SampleAgent::start(Sample::AgenticStar).await;
    let gateway = with_public_url(agent.config("a")).await;
    let request = gateway.client().get(&relayed(&gateway.client().run("a", Star.send("file")).await));
    let part = request.clone().header("range", "bytes=5-6").send().await;
    assert_eq!((part.status, part.text.as_str(), part.header("content-range").as_str()), (206, "is", "bytes 5-6/25"));
    assert_eq!(request.header("range", "bytes=99-").send().await.status, 416);
}

#[tokio::test]
async fn other_origins_and_other_agents_links_are_left_alone() {
    let (agent, elsewhere) = (linking(Reply::status(200)).await, ClosedPort::new());
    let gateway = with_public_url(agent.config("plain", "1.0") + &agent.config("a", "1.0") + "files = 'relay'").await;
    assert_eq!(links(&gateway.client().run("a", V1.send(&elsewhere.url())).await), [elsewhere.url()]);
    assert_eq!(links(&gateway.client().run("plain", V1.send("own")).await), [agent.url() + "/file"]);
}

#[tokio::test]
async fn a_clients_own_link_to_the_agents_origin_is_refused() {
    let agent = linking(Reply::status(200)).await;
    let (gateway, _) = relaying(&agent).await;
    for start in ["http://", "HTTP://", "http://user@"] {
        let url = format!("{start}{}/file", agent.address);
        let v03 = V03.send("own").part(json!({"kind": "file", "file": {"uri": url}}));
        for rpc in [V1.send("own").part(json!({"url": url})), v03] {
            assert_eq!(gateway.client().call("a", rpc).await.codes(), (200, -32602), "{url}");
        }
    }
    assert_eq!(agent.calls().len(), 1);
}

#[tokio::test]
async fn a_link_to_the_agents_origin_is_refused_however_its_part_is_written() {
    let agent = linking(Reply::status(200)).await;
    let (gateway, _) = relaying(&agent).await;
    let url = format!("http://{}/file", agent.address);
    let parts = [
        json!({"kind": "FILE", "file": {"uri": url}}),
        json!({"kind": "attachment", "file": {"uri": url}}),
        json!({"kind": "file", "uri": url}),
        json!({"kind": "file", "file": {"uri": "/file"}}),
        json!({"kind": "text", "text": "", "metadata": {"a2a-gateway/part": {"url": url}}}),
    ];
    for part in parts {
        assert_eq!(
            gateway.client().call("a", V03.send("own").part(part.clone())).await.codes(),
            (200, -32602),
            "{part}"
        );
    }
    assert_eq!(agent.calls().len(), 1);
}

#[tokio::test]
async fn a_download_follows_no_redirect() {
    let target = Mock::start(|_| Reply::status(200)).await;
    let agent = linking(Reply::status(302).header("location", &target.url())).await;
    let (gateway, path) = relaying(&agent).await;
    let answer = gateway.client().get(&path).send().await;
    assert_eq!((answer.status, answer.header("location").as_str(), target.connections()), (502, "", 0));
}

#[tokio::test]
async fn a_download_is_streamed_and_never_ends_cleanly_if_cut() {
    let gate = Gate::new();
    let agent = linking(Reply::status(200).chunk("first").wait(&gate).cut()).await;
    let (gateway, path) = relaying(&agent).await;
    let mut download = gateway.client().get(&path).open().await;
    download.read_until("first").await;
    gate.open();
    assert!(download.rest().await.broken);
}

#[tokio::test]
async fn a_ui_resource_is_forwarded_for_the_contexts_caller() {
    let agent = SampleAgent::start(Sample::AgenticStar).await;
    let gateway = with_public_url(agent.config("a")).await;
    let task = gateway.client().run("a", Star.send("file")).await;
    let id = task.parts().into_iter().find_map(|part| part["data"]["tool_call_id"].as_str()).unwrap();
    let path = format!("/agents/a/api/v1/conversations/{}/ui-resources/{id}", task.context);
    assert_eq!(gateway.client().get(&path).send().await.json()["html"], "<p>A sample chart</p>");
    assert_eq!(gateway.anonymous().get(&path).send().await.status, 401);
    let bob = gateway.caller("bob", "a2a:all");
    assert_eq!(bob.get(&path).send().await.status, 404);
    let own = bob.run("a", Star.send("echo hi")).await.context;
    for slash in ["/", "%2F"] {
        let detour = ["..", "..", &task.context, "ui-resources", id].join(slash);
        let answer = bob.get(&format!("/agents/a/api/v1/conversations/{own}/ui-resources/{detour}")).send().await;
        assert!(matches!(answer.status, 400 | 404), "{answer:?}");
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "slow"]
async fn a_gibibyte_passes_in_constant_memory() {
    let agent = linking(Reply::status(200).repeat(vec![b'x'; 1 << 16], 1 << 14)).await;
    let (gateway, path) = relaying(&agent).await;
    let peak_kib = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", gateway.pid())).unwrap();
        status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse::<usize>().unwrap()
    };
    let (before, mut download, mut size) = (peak_kib(), gateway.client().get(&path).open().await, 0);
    while download.read().await {
        size += std::mem::take(&mut download.received).len();
    }
    assert_eq!((size, download.head.broken), (1 << 30, false));
    assert!(peak_kib() < before + (32 << 10), "from {before} KiB to {}", peak_kib());
}
