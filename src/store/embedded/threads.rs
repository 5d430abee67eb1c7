//! The store's threads, and the queues that requests reach them by.

use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::Arc,
    thread::JoinHandle,
    time::{Duration, Instant},
};

use bytesize::ByteSize;
use futures_util::StreamExt;
use parking_lot::{Condvar, Mutex};
use tokio::sync::{mpsc, oneshot};

use super::{
    Result, folder, format1, reader,
    request::{Read, Reply, ReplyTo, Request, Write},
    status::Status,
    sweeper::Sweeper,
    writer::Writer,
};
use crate::store::{Change, Dump, Opening, Purpose, StoreError, damage};

const READERS: usize = 4;
const TICK: Duration = Duration::from_secs(1);
/// Past these the disk is not keeping up, and a call is refused rather than queued.
const MAX_QUEUED_BYTES: usize = 64 << 20;
const MAX_QUEUED_READS: usize = 1 << 16;

pub struct Threads {
    pub status: Arc<Status>,
    pub is_new: bool,
    writes: Arc<Queue<Write>>,
    reads: Arc<Queue<Read>>,
    handles: Vec<JoinHandle<()>>,
    folder: PathBuf,
    /// What was found lost at the start, if no gateway has reported it yet.
    loss: Option<String>,
    _lock: File,
}

struct Queue<T> {
    state: Mutex<Queued<T>>,
    has_requests: Condvar,
    is_closing: Condvar,
}

struct Queued<T> {
    requests: std::collections::VecDeque<(T, ReplyTo)>,
    bytes: usize,
    is_closed: bool,
}

impl<T> Queue<T> {
    fn new() -> Arc<Self> {
        let state = Mutex::new(Queued { requests: Default::default(), bytes: 0, is_closed: false });
        Arc::new(Self { state, has_requests: Condvar::new(), is_closing: Condvar::new() })
    }

    /// Wakes no thread.
    fn push(&self, request: T, bytes: usize) -> Result<oneshot::Receiver<Result<Reply>>> {
        let mut state = self.state.lock();
        if state.is_closed {
            return Err(closed());
        }
        if state.bytes > MAX_QUEUED_BYTES || state.requests.len() > MAX_QUEUED_READS {
            return Err(StoreError::Unavailable("its disk is not keeping up".into()));
        }
        let (reply_to, reply) = oneshot::channel();
        state.bytes += bytes;
        state.requests.push_back((request, reply_to));
        Ok(reply)
    }

    fn wake(&self) {
        if !self.state.lock().requests.is_empty() {
            self.has_requests.notify_one();
        }
    }

    /// Every call that is ready joins the queue before a thread is woken for them, so writes share a commit.
    async fn ask(&self, request: T, bytes: usize) -> Result<Reply> {
        let reply = self.push(request, bytes)?;
        tokio::task::yield_now().await;
        self.wake();
        reply.await.map_err(|_| closed())?
    }

    fn close(&self) {
        self.state.lock().is_closed = true;
        self.has_requests.notify_all();
        self.is_closing.notify_all();
    }
}

fn closed() -> StoreError {
    StoreError::Unavailable("it has closed".into())
}

impl Threads {
    pub fn start(folder: &Path, max_size: u64, retention: Duration, opening: Opening) -> Result<Self> {
        let lock = folder::claim(folder)?;
        let is_new = lock.metadata()?.len() == 0;
        format1::upgrade_or_create(folder, &lock, opening)?;
        let status = Status::new(max_size);
        let (mut writer, mut loss) = Writer::open(folder, status.clone())?;
        if let Some(cause) = loss.as_ref().filter(|_| opening.purpose != Purpose::Check) {
            damage::report(cause);
        }
        if loss.take_if(|_| opening.purpose == Purpose::Serve).is_some() {
            writer.acknowledge_loss()?;
        }
        let mut threads = Self {
            status,
            is_new,
            writes: Queue::new(),
            reads: Queue::new(),
            handles: Vec::new(),
            folder: folder.to_owned(),
            loss,
            _lock: lock,
        };
        let writes = threads.writes.clone();
        threads.spawn("store-write", move |_| write(writer, &writes))?;
        for _ in 0..READERS {
            let reads = threads.reads.clone();
            let writes = threads.writes.clone();
            threads.spawn("store-read", move |status| read(status, &reads, &writes))?;
        }
        let writes = threads.writes.clone();
        threads.spawn("store-sweep", move |status| sweep(Sweeper::new(retention), status, &writes))?;
        Ok(threads)
    }

    fn spawn(&mut self, name: &str, work: impl FnOnce(&Status) + Send + 'static) -> Result<()> {
        let status = self.status.clone();
        self.handles.push(std::thread::Builder::new().name(name.into()).spawn(move || work(&status))?);
        Ok(())
    }

    pub async fn ask(&self, request: Request) -> Result<Reply> {
        match request {
            Request::Read(read) => self.reads.ask(read, 0).await,
            Request::Write(write) => {
                let bytes = write.changes().iter().map(Change::size).sum();
                self.writes.ask(write, bytes).await
            }
            Request::Check => {
                self.loss.clone().map_or(Ok(()), |loss| Err(StoreError::Damaged(loss)))?;
                self.status.has_room()?;
                Ok(Reply::Description(format!(
                    "embedded in {}, {}",
                    self.folder.display(),
                    ByteSize(self.status.size())
                )))
            }
        }
    }

    pub fn dump(&self) -> Dump {
        let (sender, mut portions) = mpsc::channel(1);
        let status = self.status.clone();
        tokio::task::spawn_blocking(move || {
            // Without its last word, a dump that panicked would pass for a whole one.
            let dumped = reader::dump(&status, |portion| sender.blocking_send(Ok(Some(portion))).is_ok());
            let _ = sender.blocking_send(dumped.map(|()| None));
        });
        let dump = async_stream::try_stream! {
            while let Some(portion) = portions.recv().await.ok_or_else(closed)?? {
                yield portion;
            }
        };
        dump.boxed()
    }
}

impl Drop for Threads {
    /// Waits for the threads, so that the folder can be opened again at once.
    fn drop(&mut self) {
        self.writes.close();
        self.reads.close();
        self.handles.drain(..).for_each(|thread| drop(thread.join()));
        self.status.database.store(None);
    }
}

fn write(mut writer: Writer, queue: &Queue<Write>) {
    let mut next_tick = Instant::now() + TICK;
    loop {
        let mut state = queue.state.lock();
        if !writer.has_runs_to_count() {
            let is_idle = |state: &mut Queued<Write>| state.requests.is_empty() && !state.is_closed;
            queue.has_requests.wait_while_until(&mut state, is_idle, next_tick);
        }
        let writes: Vec<_> = state.requests.drain(..).collect();
        let is_closed = state.is_closed;
        state.bytes = 0;
        drop(state);
        if !writes.is_empty() {
            writer.apply(writes);
        }
        if is_closed {
            return drop(writer.sync());
        }
        writer.count_some_runs();
        if Instant::now() >= next_tick {
            writer.tend();
            next_tick = Instant::now() + TICK;
        }
    }
}

fn read(status: &Status, queue: &Queue<Read>, writes: &Queue<Write>) {
    let recount = |group: [u8; _]| {
        let _ = writes.push(Write::Recount(group.to_vec()), 0);
        writes.wake();
    };
    loop {
        let mut state = queue.state.lock();
        queue.has_requests.wait_while(&mut state, |state| state.requests.is_empty() && !state.is_closed);
        let Some((read, reply)) = state.requests.pop_front() else { return };
        drop(state);
        // A caller that has timed out is no longer waiting.
        if !reply.is_closed() {
            let _ = reply.send(reader::answer(status, read, recount));
        }
    }
}

fn sweep(mut sweeper: Sweeper, status: &Status, writes: &Queue<Write>) {
    let remove = |names: Vec<Vec<u8>>| {
        if names.is_empty() {
            return if writes.state.lock().is_closed { Err(closed()) } else { Ok(()) };
        }
        let reply = writes.push(Write::Sweep(names), 0)?;
        writes.wake();
        reply.blocking_recv().map_err(|_| closed())?.map(drop)
    };
    while writes.is_closing.wait_while_for(&mut writes.state.lock(), |state| !state.is_closed, TICK).timed_out() {
        if sweeper.is_due(status)
            && let Err(damage @ StoreError::Damaged(_)) = sweeper.sweep(status, remove)
        {
            damage.count();
        }
    }
}
