//! Steps that take a client more than one read or one call.

use std::cell::Cell;

use futures_util::future::{join, join_all};
use serde_json::Value;

use super::{Client, Outcome, Rpc, Stream, V1, eventually, sleep_ms};

pub const NO_RATE_LIMIT: &str = "\n[limits]\nrate = '100000/s'\nburst = 100000\n";

/// An open stream, and what its events have said so far.
pub struct Following {
    pub so_far: Outcome,
    pub stream: Stream,
    rpc: Rpc,
}

impl Following {
    pub fn task(&self) -> String {
        self.so_far.task.clone()
    }

    pub async fn until(&mut self, holds: impl Fn(&Outcome) -> bool) {
        while !holds(&self.so_far) {
            let event = self.stream.event().await.unwrap_or_else(|| panic!("it ended at {:?}", self.so_far));
            assert!(event.get("error").is_none(), "{event}");
            self.so_far.apply(self.rpc.dialect, &event);
        }
    }

    /// Reads to the end, which must be clean.
    pub async fn finish(self) -> Outcome {
        let answer = self.stream.rest().await;
        assert!(!answer.broken, "the stream broke off: {answer:?}");
        Outcome::of(&self.rpc, &answer)
    }
}

impl Client {
    /// Opens a stream and reads until it has named its task.
    pub async fn follow(&self, agent: &str, rpc: Rpc) -> Following {
        let mut following = Following { so_far: Outcome::default(), stream: self.open(agent, rpc.clone()).await, rpc };
        assert!(following.stream.head.is_sse(), "{:?}", following.stream.rest().await);
        // A subscription names its task itself, and in 0.3 need not open with an event.
        following.so_far.task = following.rpc.body["params"]["id"].as_str().unwrap_or_default().to_owned();
        following.until(|so_far| !so_far.task.is_empty()).await;
        following
    }

    /// Gets the task until it is in `state`, in the 0.3 spelling.
    pub async fn await_state(&self, agent: &str, task: &str, state: &str) -> Outcome {
        let what = format!("the task is {state}");
        eventually(&what, async || self.run(agent, V1.get(task)).await.state == state).await;
        self.run(agent, V1.get(task)).await
    }

    /// The result of `ListTasks`.
    pub async fn list(&self, agent: &str, params: Value) -> Value {
        self.call(agent, V1.call("ListTasks", params)).await.result()
    }

    pub async fn listed_ids(&self, agent: &str, params: Value) -> Vec<String> {
        let page = self.list(agent, params).await;
        page["tasks"].as_array().into_iter().flatten().map(|task| task["id"].as_str().unwrap().to_owned()).collect()
    }
}

/// Repeats `call` in four loops for as long as `meanwhile` takes.
pub async fn under_load(call: impl AsyncFn(), meanwhile: impl Future<Output = ()>) {
    let is_over = Cell::new(false);
    let repeat = async || {
        while !is_over.get() {
            call().await;
            sleep_ms(2).await;
        }
    };
    let watched = async {
        meanwhile.await;
        is_over.set(true);
    };
    join(join_all((0..4).map(|_| repeat())), watched).await;
}
