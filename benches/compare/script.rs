//! What the load and the mock agent tell each other. It travels in message text, which no translation changes.

use std::time::Duration;

use memchr::memmem;
use nix::time::ClockId;

pub const TASK_PREFIX: &str = "task-";
pub const TASK_ID_LENGTH: usize = TASK_PREFIX.len() + 32;

/// What a send asks of the agent.
#[derive(Clone, Copy)]
pub struct Script {
    /// Different for each send.
    pub key: u64,
    pub events: u64,
    /// The pause between events. With none, they are written all at once.
    pub gap: Duration,
    /// The agent refuses a request that is shorter, since some of it was lost.
    pub least_bytes: u64,
}

impl Script {
    const TAG: &str = "do~";

    pub fn text(&self) -> String {
        let mut text = Vec::with_capacity(80);
        write_fields(Self::TAG, [self.key, self.events, self.gap.as_millis() as u64, self.least_bytes], &mut text);
        String::from_utf8(text).unwrap_or_default()
    }

    pub fn find(body: &[u8]) -> Option<Self> {
        let [key, events, gap, least_bytes] = read_fields(&body[memmem::find(body, Self::TAG.as_bytes())? + 3..])?;
        Some(Self { key, events, gap: Duration::from_millis(gap), least_bytes })
    }
}

/// Opens the text of each artifact chunk that the agent writes.
#[derive(Clone, Copy)]
pub struct Mark {
    /// The agent's process id, then a serial number of the task, in 24 bits each.
    pub source: u64,
    pub number: u64,
    /// When it was written, by `clock`.
    pub written: u64,
}

impl Mark {
    pub const TAG: &str = "ev~";
    pub const LENGTH: usize = Self::TAG.len() + 3 * DIGITS;

    pub fn source(process: u32, serial: u64) -> u64 {
        u64::from(process) << 24 | serial & 0xff_ffff
    }

    pub fn process(source: u64) -> u32 {
        (source >> 24) as u32
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        write_fields(Self::TAG, [self.source, self.number, self.written], out);
    }

    /// `text` starts at the tag.
    pub fn read(text: &[u8]) -> Option<Self> {
        read_fields(&text[Self::TAG.len()..]).map(|[source, number, written]| Self { source, number, written })
    }
}

/// Microseconds on a clock that all processes share.
pub fn clock() -> u64 {
    ClockId::CLOCK_MONOTONIC.now().map_or(0, |now| Duration::from(now).as_micros() as u64)
}

/// Each field is this many hexadecimal digits.
const DIGITS: usize = 12;

fn write_fields<const N: usize>(tag: &str, fields: [u64; N], out: &mut Vec<u8>) {
    out.extend_from_slice(tag.as_bytes());
    for field in fields {
        let digit = |place: usize| b"0123456789abcdef"[(field >> (4 * (DIGITS - 1 - place))) as usize & 15];
        out.extend_from_slice(&std::array::from_fn::<u8, DIGITS, _>(digit));
    }
}

fn read_fields<const N: usize>(text: &[u8]) -> Option<[u64; N]> {
    let mut fields = [0; N];
    for (field, digits) in fields.iter_mut().zip(text.get(..N * DIGITS)?.chunks_exact(DIGITS)) {
        *field =
            digits.iter().try_fold(0, |sum, &digit| Some(sum << 4 | u64::from(char::from(digit).to_digit(16)?)))?;
    }
    Some(fields)
}
