//! What a listener hands its requests to.

use bytes::Bytes;
use http::{HeaderValue, Request, Response};
use hyper::body::Incoming;

use crate::net::BoxError;

pub trait Handler: Send + Sync + 'static {
    type Body: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Unpin + Send + 'static;

    fn handle(&self, request: Request<Incoming>, peer: &Peer) -> impl Future<Output = Response<Self::Body>> + Send;
}

/// The other end of a connection.
pub struct Peer {
    pub address: std::net::IpAddr,
    /// The address as text, written once for all of the connection's requests.
    pub header: HeaderValue,
}
