//! Just enough HTTP/1.1 for the load and the mock agent, which together must cost less than the proxy between them.

use anyhow::{Result, bail, ensure};
use bytes::{Buf, BytesMut};
use httparse::{EMPTY_HEADER, Header, Status};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

/// Where the reader is in the current body.
#[derive(Clone, Copy)]
enum Body {
    Sized { left: usize },
    Chunk { left: usize },
    BeforeChunk,
    AfterChunk { last: bool },
}

pub struct Wire {
    socket: Box<dyn Socket>,
    input: BytesMut,
    /// How much of `input` was lent out by the last call of `piece`.
    lent: usize,
    body: Body,
}

impl Wire {
    pub fn new(socket: Box<dyn Socket>) -> Self {
        Self { socket, input: BytesMut::new(), lent: 0, body: Body::Sized { left: 0 } }
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.socket.write_all(bytes).await?;
        Ok(self.socket.flush().await?)
    }

    /// Waits for more input.
    pub async fn fill(&mut self) -> Result<()> {
        let expected = if let Body::Sized { left } = self.body { left } else { 0 };
        self.input.reserve(expected.clamp(16 << 10, 256 << 10));
        ensure!(self.socket.read_buf(&mut self.input).await? > 0, "the connection was closed");
        Ok(())
    }

    /// Reads a request's head, and returns its path.
    pub async fn request_head(&mut self) -> Result<String> {
        loop {
            let mut headers = [EMPTY_HEADER; 40];
            let mut head = httparse::Request::new(&mut headers);
            if let Status::Complete(length) = head.parse(&self.input)? {
                let path = head.path.unwrap_or_default().to_owned();
                self.body = framing(head.headers)?;
                self.input.advance(length);
                return Ok(path);
            }
            self.fill().await?;
        }
    }

    /// Reads a response's head, and returns its status.
    pub async fn response_head(&mut self) -> Result<u16> {
        loop {
            let mut headers = [EMPTY_HEADER; 40];
            let mut head = httparse::Response::new(&mut headers);
            if let Status::Complete(length) = head.parse(&self.input)? {
                let status = head.code.unwrap_or_default();
                self.body = framing(head.headers)?;
                self.input.advance(length);
                return Ok(status);
            }
            self.fill().await?;
        }
    }

    /// The next piece of the body, or `None` at its clean end.
    pub async fn piece(&mut self) -> Result<Option<&[u8]>> {
        self.input.advance(std::mem::take(&mut self.lent));
        loop {
            match &mut self.body {
                Body::Sized { left: 0 } => return Ok(None),
                Body::Chunk { left: 0 } => self.body = Body::AfterChunk { last: false },
                Body::Sized { left } | Body::Chunk { left } if !self.input.is_empty() => {
                    self.lent = self.input.len().min(*left);
                    *left -= self.lent;
                    return Ok(Some(&self.input[..self.lent]));
                }
                Body::AfterChunk { last } if self.input.len() >= 2 => {
                    ensure!(self.input.get_u16().to_be_bytes() == *b"\r\n", "a chunk is longer than it says");
                    self.body = if *last { Body::Sized { left: 0 } } else { Body::BeforeChunk };
                }
                Body::BeforeChunk => match httparse::parse_chunk_size(&self.input) {
                    Ok(Status::Complete((length, size))) => {
                        self.input.advance(length);
                        let left = usize::try_from(size)?;
                        self.body = if left == 0 { Body::AfterChunk { last: true } } else { Body::Chunk { left } };
                    }
                    Ok(Status::Partial) => self.fill().await?,
                    Err(_) => bail!("a chunk has no size"),
                },
                _ => self.fill().await?,
            }
        }
    }
}

fn framing(headers: &[Header]) -> Result<Body> {
    let value = |name| headers.iter().find(|header| header.name.eq_ignore_ascii_case(name)).map(|header| header.value);
    Ok(match value("content-length") {
        Some(length) => Body::Sized { left: str::from_utf8(length)?.parse()? },
        None if value("transfer-encoding").is_some() => Body::BeforeChunk,
        None => Body::Sized { left: 0 },
    })
}
