//! HTTP responses: whole, or written piece by piece with a keep-alive in between.

use std::{io, time::Duration};

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http::{HeaderValue, Response, StatusCode, header};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use serde_json::{Value, json};

use super::tasks::{Event, Events};

pub type Reply = Response<UnsyncBoxBody<Bytes, io::Error>>;

/// What fills the silence, and after how long.
#[derive(Clone, Copy)]
pub struct KeepAlive(pub &'static str, pub Duration);

#[derive(Clone, Copy)]
pub struct SseStyle {
    pub event_end: &'static str,
    pub keep_alive: Option<KeepAlive>,
}

/// As the official SDKs' servers write it.
pub const SDK_STYLE: SseStyle =
    SseStyle { event_end: "\r\n\r\n", keep_alive: Some(KeepAlive(": ping\r\n\r\n", Duration::from_secs(15))) };

pub fn crash() -> io::Error {
    io::Error::other("crashed on purpose")
}

pub fn whole(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Full::new(body.into()).map_err(|never| match never {}).boxed_unsync());
    *reply.status_mut() = status;
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}

pub fn json(value: &Value) -> Reply {
    whole(StatusCode::OK, "application/json", value.to_string())
}

pub fn refusal(status: StatusCode) -> Reply {
    whole(status, "application/json", json!({"detail": status.canonical_reason()}).to_string())
}

pub fn one_event(value: &Value) -> Reply {
    whole(StatusCode::OK, "text/event-stream", format!("data: {value}{}", SDK_STYLE.event_end))
}

pub fn sse(mut events: Events, style: SseStyle, mut write: impl FnMut(Event) -> Value + Send + 'static) -> Reply {
    let pieces = async_stream::stream! {
        while let Some(event) = events.recv().await {
            yield event.map(|event| format!("data: {}{}", write(event), style.event_end)).map_err(|_| crash());
        }
    };
    piecewise("text/event-stream", style.keep_alive, pieces)
}

pub fn piecewise(
    content_type: &'static str,
    keep_alive: Option<KeepAlive>,
    pieces: impl Stream<Item = io::Result<String>> + Send + 'static,
) -> Reply {
    let frames = async_stream::stream! {
        let mut pieces = std::pin::pin!(pieces);
        loop {
            let piece = match keep_alive {
                Some(KeepAlive(filler, after)) => {
                    tokio::time::timeout(after, pieces.next()).await.unwrap_or_else(|_| Some(Ok(filler.to_owned())))
                }
                None => pieces.next().await,
            };
            let Some(piece) = piece else { break };
            if piece.is_err() {
                // hyper discards what it has not written yet when a body fails.
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            yield piece.map(|text| Frame::data(Bytes::from(text)));
        }
    };
    let mut reply = Response::new(StreamBody::new(frames).boxed_unsync());
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    reply
}
