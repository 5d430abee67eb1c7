//! The store that needs no server: fjall, in a folder that one process has open.
//!
//! No thread that serves requests touches the disk. A call is a [`Request`] to the store's own threads: one [`writer`],
//! which commits all that is waiting at once, some [`reader`]s, and a [`sweeper`] for expired rows. A command in
//! another process sends the same requests over a Unix [`socket`].

mod database;
mod folder;
mod format1;
mod reader;
mod receipts;
mod request;
mod row;
mod runs;
mod socket;
mod status;
mod sweeper;
mod threads;
mod writer;

use std::{path::Path, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Change, Dump, Field, Guard, Key, Opening, Page, Purpose, Selected, Selection, Store, StoreError,
    interface::CALL_TIME,
};
use request::{Read, Reply, Request, Write};
use threads::Threads;

type Result<T> = std::result::Result<T, StoreError>;

pub async fn open(folder: &Path, max_size: u64, retention: Duration, opening: Opening) -> Result<Arc<dyn Store>> {
    if opening.purpose != Purpose::Serve
        && let Some(client) = socket::Client::connect(folder).await
    {
        return Ok(Arc::new(Embedded::Other(client)));
    }
    let path = folder.to_owned();
    let started = tokio::task::spawn_blocking(move || Threads::start(&path, max_size, retention, opening)).await;
    // fjall panics at some kinds of damage.
    let started = started.unwrap_or_else(|_| Err(StoreError::Damaged("its files cannot be read".into())));
    let threads = Arc::new(started.map_err(|error| folder::blame(folder, error))?);
    let listener = (opening.purpose == Purpose::Serve).then(|| socket::listen(folder, &threads)).flatten();
    Ok(Arc::new(Embedded::Own { threads, _listener: listener }))
}

enum Embedded {
    Own {
        threads: Arc<Threads>,
        _listener: Option<AbortOnDropHandle<()>>,
    },
    /// A gateway has it open.
    Other(socket::Client),
}

impl Embedded {
    async fn ask(&self, request: Request) -> Result<Reply> {
        match self {
            Self::Own { threads, .. } => {
                let slow = |_| StoreError::Unavailable("its disk is not keeping up".into());
                tokio::time::timeout(CALL_TIME, threads.ask(request)).await.map_err(slow)?
            }
            Self::Other(client) => Box::pin(client.ask(request)).await,
        }
    }

    async fn commit(&self, write: Write) -> Result<bool> {
        if let Reply::Written(was_applied) = self.ask(Request::Write(write)).await? {
            Ok(was_applied)
        } else {
            mismatch()
        }
    }
}

fn mismatch<T>() -> Result<T> {
    Err(StoreError::Unavailable("it answered another request than the one that it was sent".into()))
}

#[async_trait]
impl Store for Embedded {
    async fn get_many(&self, key: Key, fields: &[Field]) -> Result<Vec<Option<Bytes>>> {
        let request = Request::Read(Read::Get(key, fields.to_vec()));
        if let Reply::Values(values) = self.ask(request).await? { Ok(values) } else { mismatch() }
    }

    async fn scan(&self, key: Key, cursor: Option<Bytes>) -> Result<Page> {
        let request = Request::Read(Read::Scan(key, cursor));
        if let Reply::Page(page) = self.ask(request).await? { Ok(page) } else { mismatch() }
    }

    async fn select(&self, key: Key, selection: Selection) -> Result<Selected> {
        let request = Request::Read(Read::Select(key, selection));
        if let Reply::Selected(selected) = self.ask(request).await? { Ok(selected) } else { mismatch() }
    }

    async fn write(&self, changes: Vec<Change>) -> Result<()> {
        self.commit(Write::Always(changes)).await.map(drop)
    }

    async fn write_if(&self, key: Key, guard: Guard, changes: Vec<Change>) -> Result<bool> {
        self.commit(Write::If(key, guard, changes)).await
    }

    async fn restore(&self, rows: Vec<Change>) -> Result<()> {
        self.commit(Write::Restore(rows)).await.map(drop)
    }

    fn dump(&self) -> Dump {
        match self {
            Self::Own { threads, .. } => threads.dump(),
            Self::Other(client) => client.dump(),
        }
    }

    async fn spend(&self, _: Key, _: Duration, _: u32) -> Result<Option<Duration>> {
        Ok(None)
    }

    fn has_room(&self) -> Result<()> {
        if let Self::Own { threads, .. } = self { threads.status.has_room() } else { Ok(()) }
    }

    fn is_new(&self) -> bool {
        matches!(self, Self::Own { threads, .. } if threads.is_new)
    }

    fn is_shared(&self) -> bool {
        false
    }

    fn size(&self) -> Option<u64> {
        if let Self::Own { threads, .. } = self { Some(threads.status.size()) } else { None }
    }

    async fn check(&self) -> Result<String> {
        let Reply::Description(description) = self.ask(Request::Check).await? else { return mismatch() };
        Ok(if let Self::Other(_) = self { format!("{description}, in use by a running gateway") } else { description })
    }

    async fn sync(&self) -> Result<()> {
        self.commit(Write::Sync).await.map(drop)
    }
}
