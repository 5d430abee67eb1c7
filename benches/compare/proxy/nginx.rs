//! nginx doing TLS and nothing else.

use anyhow::Result;

use super::{Proxy, peer_command};
use crate::lab::{Lab, free_address};

pub async fn start(lab: &Lab) -> Result<Proxy> {
    let (address, agent) = (free_address()?, lab.agent);
    let (certificate, key) = (lab.path("cert.pem"), lab.path("key.pem"));
    let config = format!(
        r#"
        daemon off;
        worker_processes 1;
        pid nginx.pid;
        error_log stderr warn;
        events {{ worker_connections {connections}; }}
        http {{
            access_log off;
            client_body_temp_path body;
            proxy_temp_path proxy;
            fastcgi_temp_path fastcgi;
            uwsgi_temp_path uwsgi;
            scgi_temp_path scgi;
            # No body goes to disk, and no connection is closed for its age.
            client_max_body_size 8m;
            client_body_buffer_size 1m;
            keepalive_requests 1000000000;
            upstream agent {{
                server {agent};
                keepalive 256;
                keepalive_requests 1000000000;
            }}
            server {{
                listen {address} ssl backlog=4096;
                ssl_protocols TLSv1.3;
                ssl_certificate {certificate:?};
                ssl_certificate_key {key:?};
                location / {{
                    # The agent's X-Accel-Buffering header turns buffering off for SSE.
                    proxy_pass http://agent;
                    proxy_http_version 1.1;
                    proxy_set_header Connection "";
                    proxy_read_timeout 15m;
                }}
            }}
        }}
        "#,
        connections = 2 * lab.options.streams + 1024,
    );
    let mut command = peer_command("nginx");
    command.args(["-p", ".", "-c"]);
    Proxy::start_peer(lab, command, address, &config).await
}
