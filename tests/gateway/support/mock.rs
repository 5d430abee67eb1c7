//! A server over raw TCP that records each request and answers from a script, down to how the bytes are cut.
//!
//! It stands in for an agent, an issuer, a token endpoint or a webhook receiver.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

use super::{Certificate, Gateway, Reply, client::Socket, reply::Step, sleep_ms};

#[derive(Clone, Debug)]
pub struct Seen {
    /// Numbered in the order in which they were accepted.
    pub connection: usize,
    pub method: String,
    /// With its query.
    pub path: String,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: String,
}

impl Seen {
    /// Every value of the header, joined by ", "; empty if there is none.
    pub fn header(&self, name: &str) -> String {
        let values = self.headers.iter().filter(|(known, _)| known == name).map(|(_, value)| value.as_str());
        values.collect::<Vec<_>>().join(", ")
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    /// The first text part of the message, by which a script can pick its answer.
    pub fn text(&self) -> String {
        self.json()["params"]["message"]["parts"][0]["text"].as_str().unwrap_or_default().to_owned()
    }

    /// A JSON-RPC response to this request.
    pub fn success(&self, result: Value) -> Value {
        json!({"jsonrpc": "2.0", "id": self.json()["id"], "result": result})
    }

    pub fn failure(&self, error: Value) -> Value {
        json!({"jsonrpc": "2.0", "id": self.json()["id"], "error": error})
    }

    /// A 1.0 agent's reply to a send: a new task in `state`, such as "COMPLETED".
    pub fn new_task(&self, state: &str) -> Value {
        let (id, context) = (uuid::Uuid::new_v4().to_string(), uuid::Uuid::new_v4().to_string());
        let status = json!({"state": format!("TASK_STATE_{state}")});
        self.success(json!({"task": {"id": id, "contextId": context, "status": status}}))
    }
}

struct Shared {
    script: Box<dyn Fn(&Seen) -> Reply + Send + Sync>,
    seen: Mutex<Vec<Seen>>,
    accepted: AtomicUsize,
    abandoned: AtomicUsize,
    written: AtomicUsize,
}

pub struct Mock {
    pub address: SocketAddr,
    tls: bool,
    shared: Arc<Shared>,
    _server: AbortOnDropHandle<()>,
}

impl Mock {
    pub async fn start(script: impl Fn(&Seen) -> Reply + Send + Sync + 'static) -> Self {
        Self::listen(None, script).await
    }

    /// An agent with no card: the script sees only POSTs.
    pub async fn agent(script: impl Fn(&Seen) -> Reply + Send + Sync + 'static) -> Self {
        Self::start(move |seen| if seen.method == "POST" { script(seen) } else { Reply::status(404) }).await
    }

    /// A 1.0 agent that answers every call with a new, completed task.
    pub async fn completing() -> Self {
        Self::agent(|seen| Reply::json(seen.new_task("COMPLETED"))).await
    }

    pub async fn listen(tls: Option<&Certificate>, script: impl Fn(&Seen) -> Reply + Send + Sync + 'static) -> Self {
        Self::listen_at("127.0.0.1:0", tls, script).await
    }

    pub async fn listen_at(
        address: &str,
        tls: Option<&Certificate>,
        script: impl Fn(&Seen) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind(address).await.unwrap();
        let (address, acceptor) = (listener.local_addr().unwrap(), tls.map(Certificate::acceptor));
        let [accepted, abandoned, written] = Default::default();
        let shared =
            Arc::new(Shared { script: Box::new(script), seen: Mutex::default(), accepted, abandoned, written });
        let state = shared.clone();
        let server = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                let number = state.accepted.fetch_add(1, SeqCst);
                let (state, acceptor) = (state.clone(), acceptor.clone());
                connections.spawn(async move {
                    socket.set_nodelay(true)?;
                    match acceptor {
                        Some(acceptor) => state.serve(number, acceptor.accept(socket).await?).await,
                        None => state.serve(number, socket).await,
                    }
                });
            }
        });
        Self { address, tls: tls.is_some(), shared, _server: AbortOnDropHandle::new(server) }
    }

    /// Without a final slash.
    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls { "https" } else { "http" }, self.address)
    }

    /// An `[agents.NAME]` table, to which more keys can be appended.
    pub fn config(&self, name: &str, dialect: &str) -> String {
        format!("[agents.{name}]\nurl = \"{}/\"\ndialect = \"{dialect}\"\n", self.url())
    }

    /// A gateway that has this mock as the agent "a". `more` continues that agent's table.
    pub async fn fronted(&self, dialect: &str, more: &str) -> Gateway {
        Gateway::start(self.config("a", dialect) + more).await
    }

    pub fn requests(&self) -> Vec<Seen> {
        self.shared.seen.lock().clone()
    }

    /// The POSTs, which leaves out card fetches and health probes.
    pub fn calls(&self) -> Vec<Seen> {
        self.requests().into_iter().filter(|seen| seen.method == "POST").collect()
    }

    #[track_caller]
    pub fn last_call(&self) -> Seen {
        self.calls().pop().expect("nothing was called")
    }

    pub fn connections(&self) -> usize {
        self.shared.accepted.load(SeqCst)
    }

    /// Replies whose connection the peer closed before the script had ended.
    pub fn abandoned(&self) -> usize {
        self.shared.abandoned.load(SeqCst)
    }

    pub fn bytes_written(&self) -> usize {
        self.shared.written.load(SeqCst)
    }
}

impl Shared {
    async fn serve(&self, connection: usize, socket: impl Socket) -> io::Result<()> {
        let mut socket = BufReader::new(socket);
        loop {
            let seen = read_request(connection, &mut socket).await?;
            self.seen.lock().push(seen.clone());
            for step in (self.script)(&seen).into_steps() {
                let played = match step {
                    Step::Write(bytes, times) => self.write(&mut socket, &bytes, times).await,
                    Step::Pause(milliseconds) => unless_closed(&mut socket, sleep_ms(milliseconds)).await,
                    Step::Wait(gate) => unless_closed(&mut socket, gate.pass()).await,
                    Step::Close => return Ok(()),
                };
                self.abandoned.fetch_add(played.is_err().into(), SeqCst);
                played?;
            }
        }
    }

    async fn write(&self, socket: &mut impl Socket, bytes: &[u8], times: usize) -> io::Result<()> {
        for _ in 0..times {
            socket.write_all(bytes).await?;
            self.written.fetch_add(bytes.len(), SeqCst);
        }
        socket.flush().await
    }
}

async fn unless_closed(socket: &mut BufReader<impl Socket>, wait: impl Future<Output = ()>) -> io::Result<()> {
    let closed = async {
        if socket.fill_buf().await.is_ok_and(|next_request| !next_request.is_empty()) {
            std::future::pending().await
        }
    };
    tokio::select! {
        () = wait => Ok(()),
        () = closed => Err(io::ErrorKind::ConnectionAborted.into()),
    }
}

async fn read_request(connection: usize, socket: &mut BufReader<impl Socket>) -> io::Result<Seen> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if socket.read_line(&mut head).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let mut words = head.split(' ').map(str::to_owned);
    let headers = head.lines().skip(1).filter_map(|line| line.split_once(':'));
    let headers = headers.map(|(name, value)| (name.to_lowercase(), value.trim().to_owned())).collect();
    let mut seen =
        Seen { connection, method: words.next().unwrap(), path: words.next().unwrap(), headers, body: String::new() };
    assert_eq!(seen.header("transfer-encoding"), "", "a request's length is always known");
    socket.take(seen.header("content-length").parse().unwrap_or(0)).read_to_string(&mut seen.body).await?;
    Ok(seen)
}
