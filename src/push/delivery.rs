//! Delivers each hook's queue in order, in a task of its own, so that one dead receiver holds up no other.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, header};

use super::{Hook, Webhooks, queue::count};
use crate::{
    net::{self, BoxError, Pool, Protocol},
    protocol::{Dialect, Error, Reason, model::PushConfig},
    store::{Digest, Key, Lease, Table},
};

const ATTEMPT_TIME: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// What goes with each notification to a client's webhook.
pub(super) fn headers(config: &PushConfig, dialect: Dialect) -> Result<HeaderMap, Error> {
    let content_type = if dialect == Dialect::V1 { "application/a2a+json" } else { "application/json" };
    let scheme = config.schemes.first().map_or("Bearer", |scheme| scheme);
    let authorization = config.credentials.as_ref().map(|credentials| format!("{scheme} {credentials}"));
    let token = HeaderName::from_static("x-a2a-notification-token");
    let all = [
        (header::CONTENT_TYPE, Some(content_type)),
        (header::AUTHORIZATION, authorization.as_deref()),
        (token, config.token.as_deref()),
    ];
    let invalid =
        |_| Error::new(Reason::WebhookRefused, "The webhook's token or credentials cannot be put in a header");
    all.into_iter()
        .filter_map(|(name, text)| Some(HeaderValue::try_from(text?).map(|value| (name, value)).map_err(invalid)))
        .collect()
}

impl Webhooks {
    /// Sees to it that some gateway is delivering a hook's queue.
    pub(super) async fn wake(&self, hook: Digest) -> Result<(), Error> {
        if let Some((lease, this)) = self.leases.acquire(hook, Vec::new()).await?.zip(self.this.upgrade()) {
            tokio::spawn(this.deliver(Key { table: Table::Webhook, digest: hook }, lease));
        }
        Ok(())
    }

    /// Takes over the queues of gateways that are gone.
    pub async fn adopt_orphans(&self) -> Result<(), Error> {
        for (hook, _) in self.leases.lapsed().await? {
            self.wake(hook).await?;
        }
        Ok(())
    }

    async fn deliver(self: Arc<Self>, key: Key, mut lease: Lease) {
        loop {
            let is_open = tokio::select! {
                is_open = self.drain(key) => is_open,
                () = lease.keep() => return,
            };
            lease.release().await;
            // Whoever queued one just now saw the lease held, and left it to this task.
            if !is_open || matches!(self.peek(key).await, Ok(None)) {
                return;
            }
            match self.leases.acquire(key.digest, Vec::new()).await {
                Ok(Some(next)) => lease = next,
                _ => return,
            }
        }
    }

    /// Returns when the queue is empty, and says whether the hook is still there.
    async fn drain(&self, key: Key) -> bool {
        let mut pause = FIRST_PAUSE;
        let mut connections = None;
        loop {
            match self.deliver_next(key, &mut connections).await {
                Ok(Step::Delivered) => pause = FIRST_PAUSE,
                Ok(Step::Empty) => return true,
                Ok(Step::Closed) => return false,
                Err(cause) => {
                    if pause == FIRST_PAUSE {
                        tracing::warn!(event = "webhook_failed", cause = %net::describe(&*cause));
                    }
                    count("retried", 1);
                    connections = None;
                    tokio::time::sleep(pause.mul_f64(0.75 + fastrand::f64() / 4.0)).await;
                    pause = (pause * 2).min(LONGEST_PAUSE);
                }
            }
        }
    }

    async fn deliver_next(&self, key: Key, connections: &mut Option<Arc<Pool>>) -> Result<Step, BoxError> {
        let Some(hook) = self.load(key).await? else { return Ok(Step::Closed) };
        let Some((number, body)) = self.peek(key).await? else { return Ok(Step::Empty) };
        match body {
            Some(body) => {
                tokio::time::timeout(ATTEMPT_TIME, self.post(&hook, body, connections)).await??;
                count("delivered", 1);
            }
            None => count("expired", 1),
        }
        self.dequeue(key, number).await?;
        Ok(Step::Delivered)
    }

    async fn post(&self, hook: &Hook, body: Bytes, connections: &mut Option<Arc<Pool>>) -> Result<(), BoxError> {
        let _attempt = self.attempts.charge(1).map_err(Error::from)?;
        let config = hook.config();
        let url = url::Url::parse(&config.url)?;
        let pool = match connections {
            Some(pool) => pool,
            None => connections.insert(Pool::new(self.destinations.load_full().endpoint(&url).await?, Protocol::Http1)),
        };
        let mut request = http::Request::post(net::path_and_query(&url)).body(Box::new(body.into()))?;
        *request.headers_mut() = headers(&config, hook.dialect)?;
        let mut response = pool.send(request).await?;
        // Reading a short reply to its end lets the next notification use the connection.
        let _ = futures_util::FutureExt::now_or_never(std::future::poll_fn(|cx| response.body_mut().poll_piece(cx)));
        if response.status().is_success() {
            Ok(())
        } else {
            Err(format!("the receiver answered {}", response.status()).into())
        }
    }
}

enum Step {
    Delivered,
    Empty,
    Closed,
}
