//! However a stream is cut into chunks, it gives the same data, and its frames add up to it.
//!
//! The first four bytes are the sizes of the chunks, in turn.

use bytes::Bytes;

use crate::protocol::sse::{self, Splitter};

pub fn check(input: &[u8]) {
    let Some((sizes, stream)) = input.split_first_chunk::<4>() else { return };
    check_chunked(stream, &sizes.map(|size| usize::from(size % 48)));
}

pub fn check_chunked(stream: &[u8], sizes: &[usize]) {
    for line_events in [false, true] {
        let whole = frame(stream, &[stream.len()], line_events);
        assert_eq!(frame(stream, &[1], line_events), whole);
        if sizes.iter().any(|&size| size > 0) {
            assert_eq!(frame(stream, sizes, line_events), whole);
        }
        if !line_events {
            assert_eq!(whole.0, plainly_read(stream));
        }
    }
    if let Some(data) = sse::last_data(&Bytes::copy_from_slice(stream)) {
        assert!(lines(stream).iter().any(|line| data_of(line) == Some(&data)));
    }
}

/// Each event's data, and all the comments.
pub fn frame(stream: &[u8], sizes: &[usize], line_events: bool) -> (Vec<Bytes>, Vec<u8>) {
    let (mut splitter, mut frames) = (Splitter::new(line_events), Vec::new());
    let (mut rest, mut sizes) = (Bytes::copy_from_slice(stream), sizes.iter().cycle());
    while !rest.is_empty() {
        splitter.push(rest.split_to(rest.len().min(*sizes.next().unwrap())));
        frames.extend(std::iter::from_fn(|| splitter.next_section()));
    }
    frames.extend(splitter.finish());
    assert_eq!(splitter.buffered(), 0);
    assert_eq!(frames.iter().map(|frame| &frame.raw[..]).collect::<Vec<_>>().concat(), stream);
    let comments = frames.iter().flat_map(|frame| frame.comments.clone()).collect();
    (frames.into_iter().filter_map(|frame| frame.data).collect(), comments)
}

/// Reads a whole stream in the obvious way.
fn plainly_read(stream: &[u8]) -> Vec<Vec<u8>> {
    let lines = lines(stream);
    let events = lines.split(|line| line.is_empty());
    let data = events.map(|event| event.iter().filter_map(|line| data_of(line)).collect::<Vec<_>>());
    data.filter(|data| !data.is_empty()).map(|data| data.join(&b'\n')).collect()
}

fn lines(stream: &[u8]) -> Vec<&[u8]> {
    let by_line_feed = stream.split(|&byte| byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line));
    by_line_feed.flat_map(|line| line.split(|&byte| byte == b'\r')).collect()
}

fn data_of(line: &[u8]) -> Option<&[u8]> {
    let value = line.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(line).strip_prefix(b"data:")?;
    Some(value.strip_prefix(b" ").unwrap_or(value))
}
