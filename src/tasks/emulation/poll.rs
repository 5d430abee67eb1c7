//! Follows a task by asking its agent: one poller for each task, however many are waiting on it.

use std::{
    collections::HashMap,
    mem::{Discriminant, discriminant},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{
    agent::{Agent, Answer, Call},
    protocol::{
        Error,
        model::{Id, Status, Task},
    },
    store::Digest,
    upstream::Remote,
};

const FIRST_GAP: Duration = Duration::from_millis(100);
const LONGEST_GAP: Duration = Duration::from_secs(30);
const TOLERATED_FAILURES: u32 = 3;

/// What a poller waits for.
pub enum Until {
    Settled,
    /// The task has left the status in which it was waiting for its client.
    Resumed(Status),
}

impl Until {
    fn is_met_by(&self, task: &Task) -> bool {
        match self {
            Self::Settled => task.status.state.is_settled(),
            Self::Resumed(waiting) => task.status != *waiting,
        }
    }
}

/// Whoever has just answered a task must not be given a reading from before, so the two waits are kept apart.
type Wait = (Digest, Option<Id>, Discriminant<Until>);
type Reading = Option<Result<Arc<Task>, Error>>;

#[derive(Default)]
pub struct Pollers(Mutex<HashMap<Wait, watch::Sender<Reading>>>);

pub struct Readings(watch::Receiver<Reading>);

impl Readings {
    /// The task as it is at the next poll.
    pub async fn next(&mut self) -> Result<Arc<Task>, Error> {
        let reading = self.0.changed().await.ok().and_then(|()| self.0.borrow_and_update().clone());
        reading.unwrap_or_else(|| Err(Error::broke_off("the task's poller stopped")))
    }

    pub async fn first(mut self, is_wanted: impl Fn(&Task) -> bool) -> Result<Arc<Task>, Error> {
        loop {
            let task = self.next().await?;
            if is_wanted(&task) {
                return Ok(task);
            }
        }
    }
}

impl Pollers {
    /// Repeats `get` until the wait is over or nobody is waiting.
    pub fn watch(self: &Arc<Self>, remote: &Arc<Remote>, get: Call, until: Until) -> Readings {
        let key = (*get.caller(), get.ids().task.clone(), discriminant(&until));
        let mut pollers = self.0.lock();
        if let Some(readings) = pollers.get(&key) {
            return Readings(readings.subscribe());
        }
        let (readings, receiver) = watch::channel(None);
        pollers.insert(key.clone(), readings.clone());
        let this = self.clone();
        let remote = remote.clone();
        tokio::spawn(async move {
            let mut polling = std::pin::pin!(poll(&remote, &get, &until, &readings));
            loop {
                let last = tokio::select! {
                    last = &mut polling => Some(last),
                    () = readings.closed() => None,
                };
                // Under the lock, so that nobody joins a poller that is leaving.
                let mut pollers = this.0.lock();
                if last.is_some() || readings.is_closed() {
                    pollers.remove(&key);
                    readings.send_replace(last);
                    return;
                }
            }
        });
        Readings(receiver)
    }
}

async fn poll(
    remote: &Arc<Remote>,
    get: &Call,
    until: &Until,
    readings: &watch::Sender<Reading>,
) -> Result<Arc<Task>, Error> {
    let mut gap = FIRST_GAP;
    let mut failures = 0;
    let mut last = None;
    loop {
        tokio::time::sleep(gap).await;
        gap = (gap * 5 / 4).min(LONGEST_GAP);
        match remote.clone().perform(get.clone()).await.and_then(Answer::into_task).map(Arc::new) {
            Ok(task) if until.is_met_by(&task) => return Ok(task),
            Ok(task) => {
                if last.replace(task.clone()).is_some_and(|last| last != task) {
                    gap = (gap / 2).max(FIRST_GAP);
                }
                failures = 0;
                readings.send_replace(Some(Ok(task)));
            }
            Err(error) if error.agent.is_some() || failures == TOLERATED_FAILURES => return Err(error),
            Err(_) => failures += 1,
        }
    }
}
