//! What the gateway presents to an agent.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::join_all;

use crate::support::*;

#[tokio::test]
async fn each_kind_of_credential_goes_to_its_own_agent_and_nowhere_else() {
    let alice = token("alice", "a2a:all");
    let forwarded = format!("Bearer {alice}");
    let kinds = [
        ("", "", ""),
        ("credential = 'forward'", forwarded.as_str(), ""),
        ("credential = { bearer = { env = 'AGENT_TOKEN' } }", "Bearer s3cret-env", ""),
        ("credential = { bearer = { file = 'unix' } }", "Bearer s3cret-unix", ""),
        ("credential = { bearer = { file = 'windows' } }", "Bearer s3cret-windows", ""),
        ("credential = { header = 'X-Api-Key', value = { file = 'unix' } }", "", "s3cret-unix"),
    ];
    let agents = join_all(kinds.iter().map(|_| Mock::completing())).await;
    let mut setup = Setup::new("").env("AGENT_TOKEN", "s3cret-env");
    for (index, (credential, ..)) in kinds.iter().enumerate() {
        setup = setup.toml(agents[index].config(&format!("a{index}"), "1.0") + credential);
    }
    let gateway = setup.file("unix", "s3cret-unix\n").file("windows", "s3cret-windows\r\n").start().await;
    for (index, (credential, authorization, key)) in kinds.into_iter().enumerate() {
        let call = gateway.anonymous().bearer(&alice).rpc(&format!("a{index}"), &V1.send("hi"));
        assert_eq!(call.header("x-api-key", "the client's").send().await.codes(), (200, 0));
        let seen = agents[index].last_call();
        assert_eq!([seen.header("authorization"), seen.header("x-api-key")], [authorization, key], "{credential}");
    }
    for fetch in agents[1].requests().iter().filter(|seen| seen.method != "POST") {
        assert_eq!(fetch.header("authorization"), "", "a forwarded token is only for its own call");
    }
    for page in ["/", "/metrics"] {
        assert_lacks(&gateway.admin().get(page).send().await.text, "s3cret");
    }
    assert_lacks(&format!("{} {:?}", gateway.stderr(), gateway.access_log()), "s3cret");
}

#[tokio::test]
async fn a_redirect_is_neither_followed_nor_passed_on() {
    let elsewhere = Mock::completing().await;
    let target = elsewhere.url();
    let agent = Mock::start(move |_| Reply::status(307).header("location", &target)).await;
    let gateway = agent.fronted("1.0", "credential.bearer.file = 'sample-token'").await;
    let answer = gateway.client().ping("a").await;
    assert_eq!((answer.status, answer.header("location").as_str()), (502, ""));
    assert_eq!(elsewhere.connections(), 0);
}

#[tokio::test]
async fn an_agents_refusal_is_the_callers_only_when_the_token_was() {
    let agent = Mock::agent(|seen| Reply::status(seen.text().parse().unwrap()).body("no")).await;
    let config = agent.config("own", "1.0") + "credential.bearer.file = 'sample-token'\n";
    let gateway = Gateway::start(config + &agent.config("forwarded", "1.0") + "credential = 'forward'").await;
    for status in [401, 403] {
        for dialect in [V1, V03] {
            let rpc = dialect.send(&status.to_string());
            assert_eq!(gateway.client().call("own", rpc.clone()).await.codes(), (502, -32603));
            assert_eq!(gateway.client().call("forwarded", rpc).await.status, status);
        }
    }
}

/// Hands out "t1", "t2" and so on, slowly enough for calls to pile up behind a fetch.
async fn token_endpoint(expires_in: u64) -> Mock {
    let issued = AtomicUsize::new(0);
    Mock::start(move |_| {
        let token = format!("t{}", issued.fetch_add(1, SeqCst) + 1);
        let body = json!({"access_token": token, "token_type": "Bearer", "expires_in": expires_in});
        Reply::status(200).header("content-type", "application/json").pause_ms(200).body(body.to_string())
    })
    .await
}

async fn with_oauth(agent: &Mock, endpoint: &Mock) -> Gateway {
    let url = endpoint.url();
    let oauth = format!(
        "[agents.a.credential.oauth]\ntoken_url = '{url}/token'\nclient_id = 'gw'\nclient_secret.env = 'SECRET'\n\
         scope = 'read write'\nparams = {{ audience = 'https://a.test/?x=1&y' }}"
    );
    Setup::new(agent.config("a", "1.0") + &oauth).env("SECRET", "s3cret").start().await
}

#[tokio::test]
async fn an_oauth_token_is_fetched_once_for_many_calls() {
    let (agent, endpoint) = (Mock::completing().await, token_endpoint(3600).await);
    let gateway = with_oauth(&agent, &endpoint).await;
    let client = gateway.client();
    for _ in 0..2 {
        assert!(join_all((0..8).map(|_| client.ping("a"))).await.iter().all(|answer| answer.codes() == (200, 0)));
    }
    assert!(agent.calls().iter().all(|seen| seen.header("authorization") == "Bearer t1"));
    assert_eq!(endpoint.requests().len(), 1);

    let fetch = endpoint.last_call();
    let form: HashMap<_, _> = url::form_urlencoded::parse(fetch.body.as_bytes()).into_owned().collect();
    assert_eq!(
        (fetch.path.as_str(), fetch.header("content-type").as_str()),
        ("/token", "application/x-www-form-urlencoded")
    );
    let sent = ["grant_type", "scope", "audience"].map(|key| form[key].as_str());
    assert_eq!(sent, ["client_credentials", "read write", "https://a.test/?x=1&y"]);
    let in_header = fetch.header("authorization") == format!("Basic {}", BASE64_STANDARD.encode("gw:s3cret"));
    let in_form = form.get("client_secret").is_some_and(|secret| secret == "s3cret") && form["client_id"] == "gw";
    assert!(in_header != in_form, "the client authenticates in exactly one way: {fetch:?}");
}

#[tokio::test]
async fn an_oauth_token_is_renewed_without_the_agent_refusing_it() {
    let (agent, endpoint) = (Mock::completing().await, token_endpoint(2).await);
    let gateway = with_oauth(&agent, &endpoint).await;
    assert_eq!(gateway.client().ping("a").await.codes(), (200, 0));
    let first = agent.last_call().header("authorization");
    sleep_ms(2000).await;
    assert_eq!(gateway.client().ping("a").await.codes(), (200, 0));
    assert_ne!(agent.last_call().header("authorization"), first);
}

#[tokio::test]
async fn after_a_401_the_call_is_repeated_once_with_a_new_token() {
    for (taken, expected) in [("Bearer t2", (200, 0)), ("none", (502, -32603))] {
        let agent = Mock::agent(move |seen| match seen.header("authorization") == taken {
            true => Reply::json(seen.new_task("COMPLETED")),
            false => Reply::status(401),
        })
        .await;
        let endpoint = token_endpoint(3600).await;
        let gateway = with_oauth(&agent, &endpoint).await;
        assert_eq!(gateway.client().ping("a").await.codes(), expected);
        let presented: Vec<_> = agent.calls().iter().map(|seen| seen.header("authorization")).collect();
        assert_eq!(presented, ["Bearer t1", "Bearer t2"]);
    }
}

#[tokio::test]
async fn a_token_endpoint_that_refuses_gives_502_and_shows_no_secret() {
    let agent = Mock::completing().await;
    let endpoint = Mock::start(|_| Reply::status(401).body(r#"{"error":"invalid_client"}"#)).await;
    let gateway = with_oauth(&agent, &endpoint).await;
    let answer = gateway.client().ping("a").await;
    assert_eq!(answer.codes(), (502, -32603));
    assert!(agent.calls().is_empty());
    assert_lacks(&answer.text, "127.0.0.1");
    assert_lacks(&(answer.text + &gateway.stderr()), "s3cret");
}
