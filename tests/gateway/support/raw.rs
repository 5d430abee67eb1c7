//! Requests that an HTTP library would not send: unfinished, oversized or slow.

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use super::{Client, client::Socket};

/// None of its waits has a time limit.
pub struct RawConnection(BufReader<Box<dyn Socket>>);

impl RawConnection {
    pub async fn open(client: &Client) -> Self {
        Self(BufReader::new(client.connect().await))
    }

    /// Sends the head of a 1.0 call to the agent "a", with `framing` as its last header.
    pub async fn post(client: &Client, framing: &str) -> Self {
        let token = client.token.as_ref().map(|token| format!("authorization: Bearer {token}\r\n")).unwrap_or_default();
        let fixed = "host: localhost\r\ncontent-type: application/json\r\na2a-version: 1.0";
        let mut connection = Self::open(client).await;
        connection.write(format!("POST /agents/a HTTP/1.1\r\n{fixed}\r\n{token}{framing}\r\n\r\n")).await;
        connection
    }

    /// A failure is ignored, because the gateway may already have answered and closed.
    pub async fn write(&mut self, bytes: impl AsRef<[u8]>) {
        if self.0.write_all(bytes.as_ref()).await.is_ok() {
            self.0.flush().await.ok();
        }
    }

    /// The response's head in lower case, or what came of it before the connection closed.
    pub async fn head(&mut self) -> String {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") && self.0.read_line(&mut head).await.is_ok_and(|read| read > 0) {}
        head.to_lowercase()
    }

    /// All that arrives until the gateway closes the connection.
    pub async fn until_closed(&mut self) -> String {
        let mut rest = Vec::new();
        self.0.read_to_end(&mut rest).await.ok();
        String::from_utf8_lossy(&rest).into_owned()
    }
}
