//! Changes to the configuration, certificates and secrets, while it runs.

use std::{cell::Cell, fs, os::unix::fs::symlink};

use crate::support::*;

#[tokio::test]
async fn a_changed_file_is_applied_on_sighup_or_by_itself() {
    let agent = Mock::completing().await;
    let mut gateway = agent.fronted("1.0", "credential.bearer.file = 'sample-token'").await;
    gateway.reload().await;
    assert_eq!(gateway.client().ping("b").await.status, 404);
    gateway.reconfigure(agent.config("b", "1.0"));
    eventually("the new agent", async || gateway.client().ping("b").await.status == 200).await;
    gateway.write("sample-token", "rotated\n");
    eventually("the new credential", async || {
        gateway.client().ping("a").await;
        agent.last_call().header("authorization") == "Bearer rotated"
    })
    .await;
    let (remembered, secret) = (gateway.client(), "another-secret-of-at-least-32-bytes");
    assert_eq!(remembered.ping("a").await.status, 200);
    gateway.write("secret", secret);
    eventually("the old secret is withdrawn", async || remembered.ping("a").await.status == 401).await;
    assert_eq!(gateway.anonymous().bearer(hs256(secret, &claims("alice", "a2a:all"))).ping("a").await.status, 200);
}

#[tokio::test]
async fn a_swapped_symlink_counts_as_a_change() {
    let agent = Mock::completing().await;
    let setup = Setup::new(agent.config("a", "1.0") + "credential.bearer.file = 'mounted'");
    // As Kubernetes mounts a secret. The two versions differ in neither size nor time.
    for version in ["one", "two"] {
        fs::create_dir(setup.path(version)).unwrap();
        fs::write(setup.path(version).join("token"), version).unwrap();
        fs::File::open(setup.path(version).join("token")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    for (target, link) in [("one", "..data"), ("two", "..data_tmp"), ("..data/token", "mounted")] {
        symlink(target, setup.path(link)).unwrap();
    }
    let gateway = setup.start().await;
    let credential = async || {
        gateway.client().ping("a").await;
        agent.last_call().header("authorization")
    };
    assert_eq!(credential().await, "Bearer one");
    fs::rename(gateway.setup.path("..data_tmp"), gateway.setup.path("..data")).unwrap();
    eventually("the new secret", async || credential().await == "Bearer two").await;
}

#[tokio::test]
async fn a_bad_file_leaves_the_old_state_running() {
    let agent = Mock::completing().await;
    let gateway = Setup::new(agent.config("a", "1.0")).tls().start().await;
    let faults = [
        ("gateway.toml", "[agents".to_owned()),
        ("gateway.toml", String::new()),
        ("key.pem", Certificate::new().key_pem),
        ("secret", "short".to_owned()),
    ];
    for (file, bad) in faults {
        let (good, before) = (fs::read(gateway.setup.path(file)).unwrap(), gateway.logged("reload_failed"));
        gateway.write(file, bad);
        gateway.signal(Signal::HUP);
        eventually("the reload fails", async || gateway.logged("reload_failed") > before).await;
        assert_eq!(gateway.client().ping("a").await.codes(), (200, 0), "{file}");
        assert_eq!(gateway.admin().get("/readyz").send().await.status, 200);
        gateway.write(file, good);
        gateway.reload().await;
    }
}

#[tokio::test]
async fn rates_slots_and_pooled_connections_survive() {
    let (agent, gate) = (Mock::completing().await, Gate::new());
    let streaming = Mock::gated("x", &gate).await;
    let rationed = agent.config("a", "1.0") + "limits = { rate = '1/h', burst = 2 }\n";
    let gateway = Gateway::start(rationed + &streaming.config("b", "1.0") + "limits.in_flight = 1").await;
    let open = gateway.client().follow("b", V1.stream("go")).await;
    for status in [200, 200, 429] {
        assert_eq!(gateway.client().ping("a").await.status, status);
        gateway.reload().await;
    }
    assert_eq!(gateway.client().ping("b").await.status, 429);
    gate.open();
    open.finish().await.assert("completed", "x");

    // Each worker may have a pool of its own.
    let gateway = agent.fronted("1.0", "[server]\nworkers = 1").await;
    gateway.client().ping("a").await;
    eventually("a connection is reused across a reload", async || {
        let known = agent.connections();
        gateway.reload().await;
        gateway.client().ping("a").await;
        agent.last_call().connection < known
    })
    .await;
}

#[tokio::test]
async fn twenty_reloads_and_two_rotations_under_load_fail_no_request_and_cut_no_stream() {
    let (agent, gate) = (Mock::completing().await, Gate::new());
    let (streaming, held) = (Mock::gated("done", &gate).await, Mock::gated_intugle("done", &gate).await);
    let config = agent.config("a", "1.0") + &streaming.config("b", "1.0") + &held.config("c", "intugle");
    let setup = Setup::new(config + "[cards]\nsigning_key = 'card.pem'" + NO_RATE_LIMIT).tls();
    let mut gateway = setup.file("card.pem", Key::new("ES256", "").private_pem()).start().await;
    let (old, new) = (gateway.client(), Certificate::new());
    let renewed = Client::new(gateway.address, Some(&new)).bearer(token("alice", "a2a:all"));
    let mut streams = Vec::new();
    for (client, name, dialect) in [(old.clone(), "b", V1), (old.clone().http2(), "b", V03), (old.clone(), "c", V1)] {
        streams.push(client.follow(name, dialect.stream("go")).await);
    }
    let old_keys = old.get("/.well-known/jwks.json").send().await.json();
    let served = Cell::new(0);
    let call = async || {
        // Once the certificate has changed, a client has to trust the new one.
        let answer = match old.rpc("a", &V1.send("hi")).try_open().await {
            Err(error) if error.to_string().contains("invalid peer certificate") => renewed.ping("a").await,
            opened => opened.unwrap().rest().await,
        };
        assert_eq!(answer.codes(), (200, 0));
        served.set(served.get() + 1);
    };
    under_load(call, async {
        for round in 0..20 {
            gateway.reconfigure(agent.config(&format!("extra-{round}"), "1.0"));
            if round == 10 {
                gateway.write("cert.pem", &new.pem);
                gateway.write("key.pem", &new.key_pem);
                gateway.write("card.pem", Key::new("ES256", "").private_pem());
            }
            gateway.reload().await;
            let before = served.get();
            eventually("calls go on", async || served.get() > before).await;
        }
    })
    .await;
    assert!(old.try_connect().await.is_err());
    let new_keys = renewed.get("/.well-known/jwks.json").send().await.json();
    assert!(new_keys["keys"][0]["kid"].is_string() && new_keys != old_keys, "{new_keys}");
    streams.iter().for_each(|_| gate.open());
    for stream in streams {
        stream.finish().await.assert("completed", "done");
    }
}
