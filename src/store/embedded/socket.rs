//! Lets a command use the store while a gateway has it open, through a Unix socket in its private folder.
//!
//! Each connection carries one request and its replies, as postcard behind a length.

use std::{
    fs::File,
    io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Result, folder,
    request::{Reply, Request},
    threads::Threads,
};
use crate::store::{Dump, Portion, StoreError};

const NAME: &str = "socket";
/// What a socket's address has room for, on any system.
const MAX_PATH_BYTES: usize = 100;
/// A command may be of another version than the gateway, whose messages it would misread.
const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Serialize, Deserialize)]
enum Message {
    Ask(Request),
    /// Answered with portions, and then with none.
    Dump,
}

/// A path to the socket that fits in an address.
struct Address {
    path: PathBuf,
    _folder: File,
}

impl Address {
    fn of(store: &Path) -> io::Result<Self> {
        let private = store.join(folder::CURRENT);
        let folder = File::open(&private)?;
        let mut path = private.join(NAME);
        if path.as_os_str().len() > MAX_PATH_BYTES {
            path = format!("/proc/self/fd/{}/{NAME}", folder.as_raw_fd()).into();
        }
        Ok(Self { path, _folder: folder })
    }
}

/// The gateway serves without the socket if its file system has none.
pub fn listen(store: &Path, threads: &Arc<Threads>) -> Option<AbortOnDropHandle<()>> {
    let bind = |address: Address| {
        // This process has the lock, so any that is there is left from an earlier one.
        let _ = std::fs::remove_file(&address.path);
        UnixListener::bind(&address.path)
    };
    match Address::of(store).and_then(bind) {
        Ok(listener) => Some(AbortOnDropHandle::new(tokio::spawn(accept(listener, Arc::downgrade(threads))))),
        Err(cause) => {
            tracing::warn!(event = "store_socket_failed", %cause);
            None
        }
    }
}

async fn accept(listener: UnixListener, threads: Weak<Threads>) {
    loop {
        match (listener.accept().await, threads.upgrade()) {
            (Ok((connection, _)), Some(threads)) => drop(tokio::spawn(serve(connection, threads))),
            _ => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn serve(mut connection: UnixStream, threads: Arc<Threads>) -> Result<()> {
    send(&mut connection, &VERSION).await?;
    match receive(&mut connection).await? {
        Message::Ask(request) => send(&mut connection, &threads.ask(request).await).await,
        Message::Dump => {
            let mut dump = threads.dump();
            loop {
                let next = dump.try_next().await;
                send(&mut connection, &next).await?;
                if !matches!(next, Ok(Some(_))) {
                    return Ok(());
                }
            }
        }
    }
}

#[derive(Clone)]
pub struct Client(Arc<Address>);

impl Client {
    /// `None` if no gateway has the store open.
    pub async fn connect(store: &Path) -> Option<Self> {
        let address = Address::of(store).ok()?;
        UnixStream::connect(&address.path).await.ok().map(|_| Self(Arc::new(address)))
    }

    pub async fn ask(&self, request: Request) -> Result<Reply> {
        receive(&mut self.open(&Message::Ask(request)).await?).await?
    }

    pub fn dump(&self) -> Dump {
        let this = self.clone();
        let dump = async_stream::try_stream! {
            let mut connection = this.open(&Message::Dump).await?;
            while let Some(portion) = receive::<Result<Option<Portion>>>(&mut connection).await?? {
                yield portion;
            }
        };
        dump.boxed()
    }

    async fn open(&self, message: &Message) -> Result<UnixStream> {
        let mut connection = UnixStream::connect(&self.0.path).await.map_err(broken)?;
        let version: String = receive(&mut connection).await?;
        if version != VERSION {
            return Err(StoreError::InUse(format!("a gateway of version {version} has it open; use that version")));
        }
        send(&mut connection, message).await.map(|()| connection)
    }
}

fn broken(cause: impl std::fmt::Display) -> StoreError {
    StoreError::Unavailable(format!("the gateway that has it open stopped answering ({cause})"))
}

async fn send(connection: &mut UnixStream, message: &impl Serialize) -> Result<()> {
    let bytes = postcard::to_stdvec(message).map_err(broken)?;
    connection.write_u64(bytes.len() as u64).await.map_err(broken)?;
    connection.write_all(&bytes).await.map_err(broken)
}

async fn receive<T: DeserializeOwned>(connection: &mut UnixStream) -> Result<T> {
    let length = connection.read_u64().await.map_err(broken)?;
    let mut bytes = Vec::new();
    connection.take(length).read_to_end(&mut bytes).await.map_err(broken)?;
    postcard::from_bytes(&bytes).map_err(broken)
}
