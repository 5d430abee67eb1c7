//! Streams a file or a UI resource from the agent to its caller.

use bytes::Bytes;
use futures_util::{StreamExt, stream::BoxStream};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, header};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{FileRelay, LINK, Link};
use crate::{
    agent::{Origin, Placement},
    net,
    protocol::{Error, Reason, binding::rest::encode_segment, dialect::ResourcePath},
    store::decode,
    tasks::Ledger,
    upstream::Remote,
};

pub type Download = Response<BoxStream<'static, Result<Bytes, Error>>>;

const TO_AGENT: [HeaderName; 4] = [header::RANGE, header::IF_RANGE, header::IF_NONE_MATCH, header::IF_MODIFIED_SINCE];
const TO_CLIENT: [HeaderName; 7] = [
    header::CONTENT_TYPE,
    header::CONTENT_LENGTH,
    header::CONTENT_ENCODING,
    header::CONTENT_RANGE,
    header::ACCEPT_RANGES,
    header::ETAG,
    header::LAST_MODIFIED,
];

pub fn no_such_file() -> Error {
    Error::new(Reason::NotFound, "There is no such file")
}

fn only(names: &[HeaderName], headers: &HeaderMap) -> HeaderMap {
    names.iter().filter_map(|name| Some((name.clone(), headers.get(name)?.clone()))).collect()
}

impl FileRelay {
    pub async fn download(&self, origin: &Origin, id: &str) -> Result<Download, Error> {
        let row = self.ledger.store.get(self.key(&origin.caller.id, id), LINK).await?.ok_or_else(no_such_file)?;
        let link: Link = decode(&row)?;
        fetch(&self.remote, origin, Placement::on(link.replica), &link.path, link.filename.as_deref()).await
    }
}

/// A resource that the agent serves at `path`, for the caller whose context it is in.
pub async fn context_resource(
    remote: &Remote,
    ledger: &Ledger,
    origin: &Origin,
    path: &ResourcePath,
    context: &str,
    id: &str,
) -> Result<Download, Error> {
    let context = ledger.context(&origin.caller.id, &context.into()).await?.ok_or_else(no_such_file)?;
    // An agent might decode these before it routes, and so be led to another conversation.
    if [&*context.id, id].iter().any(|segment| segment.contains(['/', '\\'])) {
        return Err(no_such_file());
    }
    let segment = |text| encode_segment(text).map_err(|_| no_such_file());
    let path = path.write(&segment(&context.id)?, &segment(id)?);
    fetch(remote, origin, Placement::on(context.claim.replica), &path, None).await
}

async fn fetch(
    remote: &Remote,
    origin: &Origin,
    placement: Placement,
    path: &str,
    filename: Option<&str>,
) -> Result<Download, Error> {
    let (response, occupancy) = remote.download(origin, placement, path, only(&TO_AGENT, &origin.headers)).await?;
    let (head, mut body) = response.into_parts();
    match head.status {
        StatusCode::OK | StatusCode::PARTIAL_CONTENT | StatusCode::NOT_MODIFIED | StatusCode::RANGE_NOT_SATISFIABLE => {
        }
        StatusCode::NOT_FOUND | StatusCode::GONE => return Err(no_such_file()),
        status => {
            return Err(Error::new(Reason::AgentUnreachable, format!("The agent answered {status} for the file")));
        }
    }
    let idle_time = remote.settings.limits.stream_idle;
    let pieces = async_stream::try_stream! {
        let _occupancy = occupancy;
        loop {
            let piece = std::future::poll_fn(|cx| body.poll_piece(cx));
            let piece = tokio::time::timeout(idle_time, piece).await.map_err(|_| Error::timed_out(idle_time))?;
            let Some(piece) = piece else { break };
            yield piece.map_err(|error| Error::broke_off(net::describe(&error)))?;
        }
    };
    let mut download = Response::new(pieces.boxed());
    *download.status_mut() = head.status;
    *download.headers_mut() = only(&TO_CLIENT, &head.headers);
    let named = filename.map(|name| {
        format!(
            "attachment; filename*=UTF-8''{}",
            utf8_percent_encode(name, NON_ALPHANUMERIC).to_string().replace("%2E", ".")
        )
    });
    let disposition = named.and_then(|named| named.try_into().ok()).unwrap_or(HeaderValue::from_static("attachment"));
    // What an agent made must never run as a page of the gateway's origin.
    let headers = download.headers_mut();
    headers.insert(header::CONTENT_DISPOSITION, disposition);
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("private, no-cache"));
    Ok(download)
}
