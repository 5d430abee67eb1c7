//! Server-sent events, split without losing a byte: the sections put together are the stream.

use bytes::{Buf, Bytes, BytesMut};

use super::{
    json::{Document, Malformed, Out, Splices, splice},
    read::MAX_REPLY_VALUES,
};

pub(crate) const KEEP_ALIVE: &[u8] = b": keep-alive\n\n";

/// Writes one event whose data is JSON, on one line.
pub(crate) fn write_data(out: &mut Vec<u8>, json: impl FnOnce(&mut Out)) {
    out.extend_from_slice(b"data: ");
    let mut at = out.len();
    json(&mut Out(out));
    // In JSON a line end can only be space between values.
    while let Some(found) = memchr::memchr2(b'\n', b'\r', &out[at..]) {
        at += found;
        out[at] = b' ';
    }
    out.extend_from_slice(b"\n\n");
}

/// The lines up to and including a blank one, or a single line that stands by itself.
#[derive(Default)]
pub struct Section {
    pub raw: Bytes,
    pub data: Option<Bytes>,
    /// The data, where it had to be read to find the section's end.
    pub document: Option<Document>,
    /// The comment lines, each with its line end.
    pub comments: Vec<u8>,
}

#[derive(Default)]
pub struct Splitter {
    /// Intugle may leave out the blank line, so there a line of complete JSON is an event.
    line_events: bool,
    /// What is left of the last chunk, while no section spans two chunks.
    chunk: Bytes,
    /// Holds the input instead, while a section does.
    joined: BytesMut,
    /// Where the current line starts, and how far it has been searched for its end.
    line: usize,
    searched: usize,
    /// The last line ended in CR at the end of a chunk, so an LF next belongs to it.
    after_cr: bool,
    data: smallvec::SmallVec<[std::ops::Range<usize>; 1]>,
    comments: Vec<u8>,
}

impl Splitter {
    pub fn new(line_events: bool) -> Self {
        Self { line_events, ..Self::default() }
    }

    pub fn push(&mut self, chunk: Bytes) {
        if self.buffered() == 0 {
            self.joined = BytesMut::new();
            self.chunk = chunk;
        } else {
            self.joined.extend_from_slice(&std::mem::take(&mut self.chunk));
            self.joined.extend_from_slice(&chunk);
        }
    }

    /// How many bytes belong to no finished section.
    pub fn buffered(&self) -> usize {
        self.input().len()
    }

    fn input(&self) -> &[u8] {
        if self.chunk.is_empty() { &self.joined } else { &self.chunk }
    }

    pub fn next_section(&mut self) -> Option<Section> {
        loop {
            if self.after_cr && self.line < self.buffered() {
                self.after_cr = false;
                if self.input()[self.line] == b'\n' {
                    self.line += 1;
                    self.searched = self.line;
                    if self.line == 1 {
                        return Some(self.cut());
                    }
                }
            }
            let input = self.input();
            let from = self.searched;
            let end = match input.get(from) {
                Some(b'\n' | b'\r') => from,
                _ => match memchr::memchr2(b'\n', b'\r', &input[from..]) {
                    Some(found) => from + found,
                    None => {
                        self.searched = input.len();
                        return None;
                    }
                },
            };
            let next = end + if input[end..].starts_with(b"\r\n") { 2 } else { 1 };
            self.after_cr = input[next - 1] == b'\r' && next == input.len();
            if let section @ Some(_) = self.take_line(end, next) {
                return section;
            }
        }
    }

    /// Notes a line, and gives the section that it ends, if any.
    fn take_line(&mut self, end: usize, next: usize) -> Option<Section> {
        let start = self.line;
        self.line = next;
        self.searched = next;
        let input = if self.chunk.is_empty() { &self.joined[..] } else { &self.chunk[..] };
        let line = &input[start..end];
        if let Some(value) = data_of(line) {
            self.data.push(end - value.len()..end);
            if !self.line_events || self.data.len() > 1 {
                return None;
            }
            let value = if self.chunk.is_empty() { Bytes::copy_from_slice(value) } else { self.chunk.slice_ref(value) };
            return match Document::parse(value, MAX_REPLY_VALUES) {
                Ok(document) => Some(Section { document: Some(document), ..self.cut() }),
                Err(Malformed::TooMany(_)) => Some(self.cut()),
                Err(_) => None,
            };
        }
        if line.starts_with(b":") {
            self.comments.extend_from_slice(line);
            self.comments.push(b'\n');
            return (start == 0).then(|| self.cut());
        }
        line.is_empty().then(|| self.cut())
    }

    fn cut(&mut self) -> Section {
        let length = std::mem::take(&mut self.line);
        self.searched = 0;
        let raw = if self.chunk.is_empty() { self.joined.copy_to_bytes(length) } else { self.chunk.split_to(length) };
        let data = match &self.data[..] {
            [] => None,
            [only] => Some(raw.slice(only.clone())),
            lines => Some(lines.iter().map(|line| &raw[line.clone()]).collect::<Vec<_>>().join(&b'\n').into()),
        };
        self.data.clear();
        Section { raw, data, document: None, comments: std::mem::take(&mut self.comments) }
    }

    /// The bytes that belong to no section given out so far.
    pub(crate) fn into_rest(self) -> Bytes {
        if self.chunk.is_empty() { self.joined.freeze() } else { self.chunk }
    }

    /// Whatever is left, as a last section: some agents end without the blank line.
    pub fn finish(&mut self) -> Option<Section> {
        let end = self.buffered();
        (end > 0).then(|| self.take_line(end, end).unwrap_or_else(|| self.cut()))
    }
}

/// `section` with changes made to its data. `find` is given that, and says what to put at which places in it.
pub(crate) fn splice_data(section: &Bytes, find: impl FnOnce(Bytes) -> Splices) -> Option<Bytes> {
    let lines = section.split(|byte| matches!(byte, b'\n' | b'\r'));
    let data_lines: Vec<_> = lines.filter_map(data_of).collect();
    let data = match data_lines[..] {
        [only] => section.slice_ref(only),
        _ => data_lines.join(&b'\n').into(),
    };
    let mut splices = find(data);
    // What is replaced is a JSON string, which cannot span two lines.
    for (place, _) in &mut splices {
        let mut line_start = 0;
        for line in &data_lines {
            if place.start <= line_start + line.len() {
                let in_section = line.as_ptr().addr() - section.as_ptr().addr() + place.start - line_start;
                *place = in_section..in_section + place.len();
                break;
            }
            line_start += line.len() + "\n".len();
        }
    }
    splice(section, &splices)
}

fn data_of(line: &[u8]) -> Option<&[u8]> {
    let value = line.strip_prefix(b"data:").or_else(|| line.strip_prefix(b"\xEF\xBB\xBFdata:"))?;
    Some(value.strip_prefix(b" ").unwrap_or(value))
}

/// Some frameworks close a stream with a `[DONE]` of their own.
pub(crate) fn is_event(data: &[u8]) -> bool {
    !matches!(data.trim_ascii(), b"" | b"[DONE]")
}

/// The data of the last whole `data:` line in a piece of a stream, without splitting the rest.
pub fn last_data(piece: &Bytes) -> Option<Bytes> {
    let whole_lines = &piece[..memchr::memrchr2(b'\n', b'\r', piece)?];
    let mut end = whole_lines.len();
    loop {
        let start = memchr::memrchr2(b'\n', b'\r', &whole_lines[..end]).map_or(0, |found| found + 1);
        if let Some(data) = data_of(&whole_lines[start..end]).filter(|data| is_event(data)) {
            return Some(piece.slice_ref(data));
        }
        end = start.checked_sub(1)?;
    }
}
