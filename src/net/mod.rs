//! Sockets, and the calls that the gateway makes: to agents, issuers, webhook receivers and collectors.

mod body;
mod budget;
mod buffer;
mod connection;
mod deferred;
mod dial;
mod pool;
mod read_ahead;
pub mod tls;

use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, header};
use http_body_util::{BodyExt, Limited};

pub use body::Body;
pub use budget::{Budget, Charge, Overflow};
pub use buffer::Buffer;
pub use deferred::DeferredSocket;
pub use dial::{Endpoint, path_and_query};
pub use pool::{Pool, Protocol, SendError};
pub use read_ahead::ReadAhead;
pub use tls::Trust;

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

const FETCH_TIME: Duration = Duration::from_secs(10);
const FETCH_BYTES: usize = 1 << 20;

/// One request on a connection of its own, for a reply of at most 1 MiB within 10 s. No redirect is followed.
pub async fn fetch(
    endpoint: Endpoint,
    url: &url::Url,
    mut request: Request<Bytes>,
) -> Result<Response<Bytes>, BoxError> {
    *request.uri_mut() = path_and_query(url).try_into()?;
    let agent = concat!("a2a-gateway/", env!("CARGO_PKG_VERSION"));
    request.headers_mut().insert(header::USER_AGENT, header::HeaderValue::from_static(agent));
    let exchange = async {
        let (head, body) =
            Pool::new(endpoint, Protocol::Http1).send(request.map(|body| Box::new(body.into()))).await?.into_parts();
        Ok(Response::from_parts(head, Limited::new(body, FETCH_BYTES).collect().await?.to_bytes()))
    };
    tokio::time::timeout(FETCH_TIME, exchange).await.map_err(|_| "no answer within 10 s")?
}

/// An error with all its causes, for a log.
pub fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
