//! Reads a request's body within its limits.

use std::{
    borrow::Cow,
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http::{Method, Version, header, request::Parts};
use http_body::{Body, Frame};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use tokio::time::Sleep;

use crate::{
    net::{Budget, Buffer},
    protocol::{Binding, Error, Reason},
};

const BODY_TIME: Duration = Duration::from_secs(60);
const DISCARD_TIME: Duration = Duration::from_secs(2);
const DISCARDED_BYTES: usize = 1 << 20;

pub fn too_large(limit: usize) -> Error {
    Error::new(Reason::BodyTooLarge, format!("The body is larger than the limit of {limit} bytes"))
}

pub async fn body(body: &mut Incoming, limit: usize, memory: &Arc<Budget>) -> Result<Bytes, Error> {
    let declared = usize::try_from(body.size_hint().lower()).ok().filter(|size| *size <= limit);
    let mut buffer = Buffer::new(memory, declared.ok_or_else(|| too_large(limit))?);
    let mut deadline = None;
    while !body.is_end_stream()
        && let Some(frame) = poll_fn(|cx| poll_frame(body, &mut deadline, cx)).await?
    {
        let Ok(chunk) = frame.into_data() else { continue };
        if buffer.length() + chunk.len() > limit {
            return Err(too_large(limit));
        }
        buffer.push(chunk)?;
    }
    // Editors add a byte-order mark that not every agent takes.
    let bytes = buffer.finish();
    Ok(if bytes.starts_with("\u{FEFF}".as_bytes()) { bytes.slice(3..) } else { bytes })
}

/// The timer starts only once the body has to be waited for.
fn poll_frame(
    body: &mut Incoming,
    deadline: &mut Option<Pin<Box<Sleep>>>,
    cx: &mut Context<'_>,
) -> Poll<Result<Option<Frame<Bytes>>, Error>> {
    let Poll::Ready(frame) = Pin::new(body).poll_frame(cx) else {
        ready!(deadline.get_or_insert_with(|| Box::pin(tokio::time::sleep(BODY_TIME))).as_mut().poll(cx));
        return Poll::Ready(Err(Error::new(Reason::BodyTimeout, "The body was not sent within 60 s")));
    };
    let broken = |_| Error::new(Reason::BodyBroken, "The body broke off, or its framing is not valid");
    Poll::Ready(frame.transpose().map_err(broken))
}

/// Dropping an unread HTTP/2 body resets its stream, and some clients, curl among them, then lose the refusal that
/// came first. So a body is read on for a moment, into nothing.
pub fn discard_rest(body: Incoming, version: Version) {
    if version == Version::HTTP_2 && !body.is_end_stream() {
        let mut rest = Limited::new(body, DISCARDED_BYTES);
        let discard = async move { while let Some(Ok(_)) = rest.frame().await {} };
        tokio::spawn(tokio::time::timeout(DISCARD_TIME, discard));
    }
}

pub fn check_content_type(head: &Parts, binding: Binding) -> Result<(), Error> {
    let written = head.headers.get(header::CONTENT_TYPE).map(|value| value.as_bytes());
    let essence =
        written.and_then(|written| written.split(|byte| *byte == b';').next()).unwrap_or_default().trim_ascii();
    let is_one_of = |types: [&str; 2]| types.iter().any(|known| essence.eq_ignore_ascii_case(known.as_bytes()));
    let has_no_body = || {
        head.method != Method::POST
            || (written.is_none()
                && !head.headers.contains_key(header::TRANSFER_ENCODING)
                && head.headers.get(header::CONTENT_LENGTH).is_none_or(|length| length == "0"))
    };
    let problem = match binding {
        _ if head.headers.get(header::CONTENT_ENCODING).is_some_and(|coding| coding != "identity") => {
            "The body must not be compressed"
        }
        Binding::Grpc if is_one_of(["application/grpc", "application/grpc+proto"]) => return Ok(()),
        Binding::Grpc => "The Content-Type must be application/grpc",
        _ if is_one_of(["application/json", "application/a2a+json"]) => return Ok(()),
        Binding::Rest if has_no_body() => return Ok(()),
        _ => "The Content-Type must be application/json or application/a2a+json",
    };
    Err(Error::new(Reason::MediaType, problem))
}

/// The `A2A-Version`, from the header or else the query.
pub fn version(head: &Parts) -> Option<Cow<'_, str>> {
    const NAME: http::HeaderName = http::HeaderName::from_static("a2a-version");
    let in_query = || {
        let mut pairs = url::form_urlencoded::parse(head.uri.query()?.as_bytes());
        pairs.find(|(name, _)| name.eq_ignore_ascii_case(NAME.as_str())).map(|(_, version)| version)
    };
    head.headers.get(NAME).map(|version| String::from_utf8_lossy(version.as_bytes())).or_else(in_query)
}
