//! Four sample agents, one for each dialect.
//!
//! They are written from the specification and the vendors' references and share no code with the gateway, so a
//! mistake in its translation cannot cancel itself out. Each refuses whatever is not its own dialect. The first word
//! of a message picks what happens; `scenario.rs` has the list.

mod agent;
mod card;
mod fault;
mod intugle;
mod push;
mod respond;
mod rpc;
mod scenario;
mod star;
mod star_artifacts;
mod tasks;
mod v03;
mod v1;

use std::{io, sync::Arc, time::Duration};

use http::{Method, Request, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, task::JoinSet};

use agent::Agent;
pub use agent::Sample;
use fault::Fault;
use respond::Reply;
use rpc::Call;
use tasks::Tasks;

const BODY_LIMIT: usize = 32 << 20;

/// Serves `sample` until the future is dropped, which also closes its connections.
///
/// The two vendors' samples require `Authorization: Bearer <token>` for everything but their card.
pub async fn serve(sample: Sample, listener: TcpListener, token: String) -> io::Result<()> {
    let origin = format!("http://{}", listener.local_addr()?);
    let agent = Arc::new(Agent { sample, origin, authorization: format!("Bearer {token}"), tasks: Tasks::default() });
    let mut connections = JoinSet::new();
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            // Out of descriptors, or the peer has already left: both pass.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        let agent = agent.clone();
        connections.spawn(async move {
            socket.set_nodelay(true)?;
            let service = service_fn(|request| agent.handle(request));
            http1::Builder::new().serve_connection(TokioIo::new(socket), service).await.map_err(io::Error::other)
        });
    }
}

impl Agent {
    /// An `Err` breaks the connection.
    async fn handle(&self, request: Request<Incoming>) -> io::Result<Reply> {
        let (head, body) = request.into_parts();
        let path = head.uri.path();
        let card_base = path.strip_suffix("/.well-known/agent-card.json");
        let card_is_here = |base: &str| base.is_empty() || (self.sample == Sample::Intugle && base == "/a2a");
        if head.method == Method::GET && card_base.is_some_and(card_is_here) {
            return Ok(respond::json(&card::public(self)));
        }
        let authorized = head.headers.get(header::AUTHORIZATION).is_some_and(|given| *given == self.authorization);
        if self.sample.needs_token() && !authorized {
            return Ok(respond::refusal(StatusCode::UNAUTHORIZED));
        }
        if head.method == Method::GET && self.sample == Sample::AgenticStar {
            return Ok(star::download(self, &head));
        }
        if path != self.sample.path() {
            return Ok(respond::refusal(StatusCode::NOT_FOUND));
        }
        if head.method != Method::POST {
            return Ok(respond::refusal(StatusCode::METHOD_NOT_ALLOWED));
        }
        let content_type = head.headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        match content_type.and_then(|value| value.split(';').next()) {
            Some("application/json") => {}
            Some("application/a2a+json") if self.sample == Sample::V1 => {}
            _ => return Ok(respond::refusal(StatusCode::UNSUPPORTED_MEDIA_TYPE)),
        }
        let Ok(body) = Limited::new(body, BODY_LIMIT).collect().await else {
            return Ok(respond::refusal(StatusCode::PAYLOAD_TOO_LARGE));
        };
        let call = match Call::read(&head.headers, &body.to_bytes()) {
            Ok(call) => call,
            Err((id, fault)) => return Ok(respond::json(&fault.envelope(&id))),
        };
        let answer = match self.sample {
            Sample::V1 => v1::answer(self, &call).await,
            Sample::V03 => v03::answer(self, &call).await,
            Sample::AgenticStar => star::answer(self, &call),
            Sample::Intugle => intugle::answer(self, &call),
        };
        match answer {
            Ok(reply) => Ok(reply),
            Err(Fault::Crash) => Err(respond::crash()),
            Err(fault) if self.sample == Sample::V1 => Ok(v1::error(&call, &fault)),
            Err(fault) if self.sample == Sample::V03 => Ok(v03::error(&call, &fault)),
            Err(fault) => Ok(respond::json(&fault.envelope(&call.id))),
        }
    }
}
