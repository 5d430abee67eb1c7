//! The mock agent: a process that keeps no tasks and answers each send as its script says.
//!
//! It serves `/agents/KIND`, the path that the gateway also uses, so that no peer has to rewrite one.

mod request;
mod writer;

use std::{cell::Cell, fs::File, io::Write, net::Ipv4Addr, path::PathBuf, rc::Rc};

use anyhow::Result;
use tokio::net::TcpSocket;

use crate::{
    http1::Wire,
    script::{Mark, Script, clock},
};
use request::{Action, Request};
use writer::Writer;

const STREAM_HEAD: &str = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncache-control: no-store\r\n\
                           x-accel-buffering: no\r\ntransfer-encoding: chunked\r\n\r\n";
/// A longer burst is written in pieces of this size.
const LARGEST_WRITE: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    V1,
    V03,
    Star,
    Intugle,
    Rest,
}

impl Kind {
    pub const ALL: [Self; 5] = [Self::V1, Self::V03, Self::Star, Self::Intugle, Self::Rest];

    /// Its name in URLs.
    pub fn name(self) -> &'static str {
        match self {
            Self::V1 => "v1",
            Self::V03 => "v03",
            Self::Star => "star",
            Self::Intugle => "intugle",
            Self::Rest => "rest",
        }
    }
}

struct Agent {
    process: u32,
    tasks: Cell<u64>,
    journal: Option<File>,
}

/// With a `journal`, each send is noted there, as its path and key, before it is answered.
pub async fn serve(port: u16, journal: Option<PathBuf>) -> Result<()> {
    let journal = journal.map(|path| File::options().create(true).append(true).open(path)).transpose()?;
    let agent = Rc::new(Agent { process: std::process::id(), tasks: Cell::new(0), journal });
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
    let listener = socket.listen(4096)?;
    loop {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        tokio::task::spawn_local(agent.clone().converse(Wire::new(Box::new(socket))));
    }
}

impl Agent {
    async fn converse(self: Rc<Self>, mut wire: Wire) -> Result<()> {
        let (mut body, mut out) = (Vec::new(), Vec::new());
        loop {
            let path = wire.request_head().await?;
            body.clear();
            while let Some(piece) = wire.piece().await? {
                body.extend_from_slice(piece);
            }
            out.clear();
            match Request::read(&path, &body) {
                Ok(request) => self.answer(&path, request, &mut wire, &mut out).await?,
                Err(why) => respond("400 Bad Request", &serde_json::json!({"mock": why}).to_string(), &mut out)?,
            }
            wire.write(&out).await?;
        }
    }

    async fn answer(&self, path: &str, request: Request<'_>, wire: &mut Wire, out: &mut Vec<u8>) -> Result<()> {
        if let (Some(mut journal), Action::Send(script) | Action::Stream(script)) =
            (self.journal.as_ref(), &request.action)
        {
            journal.write_all(format!("{path} {}\n", script.key).as_bytes())?;
        }
        self.tasks.set(self.tasks.get() + 1);
        let mark = Mark { source: Mark::source(self.process, self.tasks.get()), number: 0, written: 0 };
        let writer = Writer::new(&request);
        let json = match request.action {
            Action::Stream(script) => return stream(&writer, script, mark, wire, out).await,
            Action::Send(_) => writer.sent(mark),
            Action::Get(_) => writer.fetched(mark),
            Action::Cancel(_) => writer.canceled(),
            Action::Card => writer.card(),
        };
        respond("200 OK", &json, out)
    }
}

fn respond(status: &str, json: &str, out: &mut Vec<u8>) -> Result<()> {
    let length = json.len();
    Ok(write!(out, "HTTP/1.1 {status}\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n\r\n{json}")?)
}

/// Each event is an HTTP chunk of its own, as from a real server. The end of the stream is left in `out`.
async fn stream(writer: &Writer<'_>, script: Script, mut mark: Mark, wire: &mut Wire, out: &mut Vec<u8>) -> Result<()> {
    let chunk = |json: &str| format!("{:x}\r\ndata: {json}\n\n\r\n", json.len() + "data: \n\n".len());
    out.extend_from_slice(STREAM_HEAD.as_bytes());
    out.extend_from_slice(chunk(&writer.opened()).as_bytes());

    let blank = "#".repeat(Mark::LENGTH);
    let mut frame = (String::new(), 0);
    for number in 0..script.events {
        let pauses = number > 0 && !script.gap.is_zero();
        if pauses || out.len() > LARGEST_WRITE {
            wire.write(out).await?;
            out.clear();
        }
        // Reading shows whether the client leaves during the pause.
        if pauses && let Ok(read) = tokio::time::timeout(script.gap, wire.fill()).await {
            read?;
        }
        if number < 2 || !writer.appends() {
            let text = chunk(&writer.artifact(number, &blank));
            let gap_for_mark = text.find('#').unwrap_or_default();
            frame = (text, gap_for_mark);
        }
        mark.number = number;
        mark.written = if pauses { clock() } else { 0 };
        let (before, after) = frame.0.as_bytes().split_at(frame.1);
        out.extend_from_slice(before);
        mark.write(out);
        out.extend_from_slice(&after[Mark::LENGTH..]);
    }
    out.extend_from_slice(chunk(&writer.completed()).as_bytes());
    out.extend_from_slice(b"0\r\n\r\n");
    Ok(())
}
