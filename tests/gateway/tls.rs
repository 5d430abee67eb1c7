//! TLS towards clients, and towards agents.

use std::sync::Arc;

use http::Version;
use rustls::{
    ClientConfig, HandshakeKind,
    version::{TLS12, TLS13},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::support::*;

async fn handshake(gateway: &Gateway, config: &Arc<ClientConfig>) -> TlsStream<TcpStream> {
    let socket = TcpStream::connect(gateway.address).await.unwrap();
    let connector = TlsConnector::from(config.clone());
    soon("the handshake", connector.connect("localhost".try_into().unwrap(), socket)).await.unwrap()
}

#[tokio::test]
async fn both_tls_versions_negotiate_both_http_versions() {
    let agent = Mock::completing().await;
    let gateway = Setup::new(agent.config("a", "1.0")).tls().start().await;
    let offers: [(&[&str], _); 3] = [(&["http/1.1", "h2"], Some("h2")), (&["http/1.1"], Some("http/1.1")), (&[], None)];
    for version in [&TLS12, &TLS13] {
        for (offered, chosen) in offers {
            let socket = handshake(&gateway, &gateway.certificate().client_config(&[version], offered)).await;
            assert_eq!(socket.get_ref().1.protocol_version(), Some(version.version));
            assert_eq!(socket.get_ref().1.alpn_protocol(), chosen.map(str::as_bytes));
        }
    }
    for (client, version) in [(gateway.client(), Version::HTTP_11), (gateway.client().http2(), Version::HTTP_2)] {
        let answer = client.ping("a").await;
        assert_eq!((answer.version, answer.codes()), (version, (200, 0)));
    }
}

#[tokio::test]
async fn a_second_connection_resumes_the_session() {
    let agent = Mock::completing().await;
    let gateway = Setup::new(agent.config("a", "1.0")).tls().start().await;
    for version in [&TLS12, &TLS13] {
        let config = gateway.certificate().client_config(&[version], &[]);
        for resumed in [false, true] {
            let mut socket = handshake(&gateway, &config).await;
            assert_eq!(socket.get_ref().1.handshake_kind() == Some(HandshakeKind::Resumed), resumed, "{version:?}");
            // TLS 1.3 sends its tickets after the handshake, so something has to be read.
            socket.write_all(b"GET /agents HTTP/1.1\r\nhost: localhost\r\n\r\n").await.unwrap();
            let mut status = [0; 12];
            soon("a response", socket.read_exact(&mut status)).await.unwrap();
            assert_eq!(&status, b"HTTP/1.1 401");
        }
    }
}

#[tokio::test]
async fn plain_http_on_the_tls_port_reaches_no_agent() {
    let agent = Mock::completing().await;
    let gateway = Setup::new(agent.config("a", "1.0")).tls().start().await;
    let plain = Client::new(gateway.address, None).bearer(token("alice", "a2a:all"));
    let response = soon("a refusal", plain.rpc("a", &V1.send("hi")).try_open()).await;
    assert!(!response.is_ok_and(|response| response.head.status == 200));
    assert!(agent.calls().is_empty());
    assert_eq!(gateway.client().ping("a").await.codes(), (200, 0));
}

#[tokio::test]
async fn check_refuses_a_key_that_is_not_the_certificates() {
    let agent = Mock::completing().await;
    let setup = Setup::new(agent.config("a", "1.0")).tls();
    assert!(setup.run(&["check"]).await.status.success());
    assert!(!setup.file("key.pem", Certificate::new().key_pem).run(&["check"]).await.status.success());
}

#[tokio::test]
async fn an_agents_certificate_is_verified() {
    let (right, misnamed) = (Certificate::new(), Certificate::for_names(&["other.test"]));
    let cases = [
        ("its own root", &right, Some(right.pem.clone()), (200, 0)),
        ("the system's roots", &right, None, (502, -32603)),
        ("another root", &right, Some(Certificate::new().pem), (502, -32603)),
        ("another name", &misnamed, Some(misnamed.pem.clone()), (502, -32603)),
    ];
    for (case, certificate, root, expected) in cases {
        let script = |seen: &Seen| match seen.method.as_str() {
            "POST" => Reply::json(seen.new_task("COMPLETED")),
            _ => Reply::status(404),
        };
        let agent = Mock::listen(Some(certificate), script).await;
        let setup = Setup::new(agent.config("a", "1.0"));
        let setup = match root {
            Some(root) => setup.file("ca.pem", root).toml(r#"agents.a.ca_file = "ca.pem""#),
            None => setup,
        };
        let gateway = setup.start().await;
        assert_eq!(gateway.client().ping("a").await.codes(), expected, "{case}");
        assert_eq!(agent.calls().len(), usize::from(expected.0 == 200), "{case}");
    }
}
