//! Mutual TLS, towards clients and towards agents.

use crate::support::*;

#[tokio::test]
async fn client_ca_admits_only_its_certificates_and_does_not_replace_the_token() {
    let (agent, identity) = (Mock::completing().await, Certificate::new());
    let setup = Setup::new(agent.config("a", "1.0")).tls().file("clients.pem", &identity.pem);
    let gateway = setup.toml("server.tls.client_ca = 'clients.pem'").start().await;
    let presenting = |identity| Client::new(gateway.address, Some(&gateway.certificate().with_client(identity)));
    let (stranger, alice) = (Certificate::new(), token("alice", "a2a:all"));
    for refused in [gateway.client(), presenting(&stranger).bearer(&alice)] {
        assert!(refused.rpc("a", &V1.send("hi")).try_send().await.is_none());
    }
    assert_eq!(presenting(&identity).ping("a").await.status, 401);
    assert!(agent.calls().is_empty());
    assert_eq!(presenting(&identity).bearer(&alice).ping("a").await.codes(), (200, 0));
}

#[tokio::test]
async fn a_certificate_is_presented_only_to_the_agent_that_has_it() {
    let (server, identity) = (Certificate::new(), Certificate::new());
    let agent = Mock::listen(Some(&server.with_client(&identity)), |seen| match seen.method.as_str() {
        "POST" => Reply::json(seen.new_task("COMPLETED")),
        _ => Reply::status(404),
    })
    .await;
    let table = |name| agent.config(name, "1.0") + "ca_file = 'ca.pem'\n";
    let setup = Setup::new(table("without") + &table("with") + "client_cert = 'own.pem'\nclient_key = 'own.key'");
    let gateway = setup
        .file("ca.pem", &server.pem)
        .file("own.pem", &identity.pem)
        .file("own.key", &identity.key_pem)
        .start()
        .await;
    assert_eq!(gateway.client().ping("with").await.codes(), (200, 0));
    assert_eq!(gateway.client().ping("without").await.codes(), (502, -32603));
    assert_eq!(agent.calls().len(), 1);
}
