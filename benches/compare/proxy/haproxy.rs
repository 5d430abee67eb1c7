//! HAProxy checking what the gateway checks of a caller: signature, issuer, audience, expiry, scope and rate.

use anyhow::Result;
use jsonwebtoken::Algorithm;

use super::{Proxy, peer_command};
use crate::{
    keys::{AUDIENCE, issuer},
    lab::{Lab, free_address},
};

pub async fn start(lab: &Lab) -> Result<Proxy> {
    let (address, agent, issuer) = (free_address()?, lab.agent, issuer(Algorithm::RS256));
    let config = format!(
        r#"
        global
            nbthread 1
            maxconn {connections}
        defaults
            mode http
            timeout connect 5s
            timeout client 15m
            timeout server 15m
        frontend callers
            bind {address} ssl crt ../cert-and-key.pem ssl-min-ver TLSv1.3 alpn http/1.1
            stick-table type string len 64 size 100k expire 1m store http_req_rate(1s)
            http-request set-var(txn.token) http_auth_bearer
            http-request deny status 401 unless {{ var(txn.token),jwt_verify("RS256","../rs256.pem") -m int 1 }}
            http-request deny status 401 unless {{ var(txn.token),jwt_payload_query('$.iss') -m str {issuer} }}
            http-request deny status 401 unless {{ var(txn.token),jwt_payload_query('$.aud') -m str {AUDIENCE} }}
            http-request set-var(txn.now) date
            http-request deny status 401 unless {{ var(txn.token),jwt_payload_query('$.exp','int'),sub(txn.now) -m int gt 0 }}
            http-request deny status 403 unless {{ var(txn.token),jwt_payload_query('$.scope') -m sub a2a:send }}
            http-request track-sc0 var(txn.token),jwt_payload_query('$.sub')
            http-request deny status 429 if {{ sc_http_req_rate(0) gt 1000000 }}
            default_backend agent
        backend agent
            http-reuse always
            server agent {agent}
        "#,
        connections = lab.options.streams + 512,
    );
    let mut command = peer_command("haproxy");
    command.args(["-db", "-f"]);
    // It refuses a file whose last line has no end.
    Proxy::start_peer(lab, command, address, config.trim_end_matches(' ')).await
}
