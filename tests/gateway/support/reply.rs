//! What a mock writes in answer to one request.

use std::sync::Arc;

use tokio::sync::Semaphore;

/// Holds a reply back until the test lets it go on, which orders things without any timing.
#[derive(Clone)]
pub struct Gate(Arc<Semaphore>);

impl Gate {
    pub fn new() -> Self {
        Self(Arc::new(Semaphore::new(0)))
    }

    /// Lets one wait end, now or later.
    pub fn open(&self) {
        self.0.add_permits(1);
    }

    pub(super) async fn pass(&self) {
        self.0.acquire().await.unwrap().forget();
    }
}

#[derive(Clone)]
pub(super) enum Step {
    /// These bytes, so many times.
    Write(Vec<u8>, usize),
    Pause(u64),
    Wait(Gate),
    Close,
}

/// The head goes out with the first `chunk` or `body`, so a wait before those delays the head too.
#[derive(Clone)]
pub struct Reply {
    unsent_head: Option<String>,
    chunked: bool,
    steps: Vec<Step>,
}

impl Reply {
    pub fn status(status: u16) -> Self {
        Self { unsent_head: Some(format!("HTTP/1.1 {status} Scripted\r\n")), chunked: false, steps: Vec::new() }
    }

    pub fn json(body: impl ToString) -> Self {
        Self::status(200).header("content-type", "application/json").body(body.to_string())
    }

    pub fn sse() -> Self {
        Self::status(200).header("content-type", "text/event-stream")
    }

    /// Bytes that need not be HTTP, and then the connection closes.
    pub fn raw(bytes: impl Into<Vec<u8>>) -> Self {
        Self { unsent_head: None, chunked: false, steps: vec![Step::Write(bytes.into(), 1), Step::Close] }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        *self.unsent_head.as_mut().expect("the head is already out") += &format!("{name}: {value}\r\n");
        self
    }

    /// The whole body, with a `Content-Length`.
    pub fn body(self, body: impl AsRef<[u8]>) -> Self {
        let mut reply = self.header("content-length", &body.as_ref().len().to_string());
        let head = reply.unsent_head.take().unwrap();
        reply.step(Step::Write([head.as_bytes(), b"\r\n", body.as_ref()].concat(), 1))
    }

    /// Sends the head of a chunked body now.
    pub fn flush_head(mut self) -> Self {
        let Some(head) = self.unsent_head.take() else { return self };
        self.chunked = true;
        self.step(Step::Write(format!("{head}transfer-encoding: chunked\r\n\r\n").into(), 1))
    }

    /// One HTTP chunk, in a write of its own.
    pub fn chunk(self, bytes: impl AsRef<[u8]>) -> Self {
        self.repeat(bytes, 1)
    }

    pub fn repeat(self, bytes: impl AsRef<[u8]>, times: usize) -> Self {
        let size = format!("{:x}\r\n", bytes.as_ref().len());
        self.flush_head().step(Step::Write([size.as_bytes(), bytes.as_ref(), b"\r\n"].concat(), times))
    }

    pub fn event(self, data: impl std::fmt::Display) -> Self {
        self.chunk(format!("data: {data}\n\n"))
    }

    pub fn pause_ms(self, milliseconds: u64) -> Self {
        self.step(Step::Pause(milliseconds))
    }

    pub fn wait(self, gate: &Gate) -> Self {
        self.step(Step::Wait(gate.clone()))
    }

    /// Says nothing more, until the peer leaves.
    pub fn hang(self) -> Self {
        self.wait(&Gate::new())
    }

    /// Closes the connection without ending the body.
    pub fn cut(self) -> Self {
        self.step(Step::Close)
    }

    fn step(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    pub(super) fn into_steps(self) -> Vec<Step> {
        match (&self.unsent_head, self.chunked) {
            (Some(_), _) => self.body("").steps,
            (None, true) => self.step(Step::Write(b"0\r\n\r\n".to_vec(), 1)).steps,
            (None, false) => self.steps,
        }
    }
}
