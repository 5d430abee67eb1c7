//! Spares a task the polls that it would bring on itself.
//!
//! Taking a frame from a hyper body wakes the connection that feeds it. Over HTTP/1.1 that is in the same task, which
//! would be polled again, from the top down to the call, with nothing to do.

use std::{
    cell::Cell,
    future::{Future, poll_fn},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
};

use futures_util::task::AtomicWaker;

const POLLS_IN_A_ROW: usize = 32;

thread_local! {
    /// `Some` inside [`hushed`], with whether a wake has been held back.
    static WAS_WOKEN: Cell<Option<bool>> = const { Cell::new(None) };
    static POLLS_AGAIN: Cell<bool> = const { Cell::new(false) };
}

/// Wakes whoever last polled a connection, unless it is [`hushed`].
///
/// It must be the connection's own waker. With a combinator's in between, that would count on a poll which never came.
pub struct Hushable {
    poller: Arc<Poller>,
    waker: Waker,
}

#[derive(Default)]
struct Poller(AtomicWaker);

impl Wake for Poller {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        match WAS_WOKEN.get() {
            Some(_) => WAS_WOKEN.set(Some(true)),
            None => self.0.wake(),
        }
    }
}

impl Default for Hushable {
    fn default() -> Self {
        let poller = Arc::<Poller>::default();
        Self { waker: poller.clone().into(), poller }
    }
}

impl Hushable {
    #[inline]
    pub fn poll<F: Future>(&self, connection: Pin<&mut F>, cx: &Context<'_>) -> Poll<F::Output> {
        self.poller.0.register(cx.waker());
        connection.poll(&mut Context::from_waker(&self.waker))
    }

    /// Runs a server's connection, whose requests may ask to [`poll_again`].
    pub fn run<F: Future>(self, mut connection: Pin<&mut F>) -> impl Future<Output = F::Output> {
        poll_fn(move |cx| {
            for _ in 0..POLLS_IN_A_ROW {
                let polled = self.poll(connection.as_mut(), cx);
                if !POLLS_AGAIN.take() || polled.is_ready() {
                    return polled;
                }
            }
            cx.waker().wake_by_ref();
            Poll::Pending
        })
    }
}

/// Polls a body or queues a request, and says whether that would have woken its connection.
#[inline]
pub fn hushed<T>(step: impl FnOnce() -> T) -> (T, bool) {
    struct Unhush;
    impl Drop for Unhush {
        fn drop(&mut self) {
            WAS_WOKEN.set(None);
        }
    }
    WAS_WOKEN.set(Some(false));
    let _even_in_a_panic = Unhush;
    (step(), WAS_WOKEN.get() == Some(true))
}

/// Makes up for a wake that was held back, before any other task runs. A large body is then read while its start is
/// still in the processor's cache.
pub fn poll_again() {
    POLLS_AGAIN.set(true);
}

#[cfg(test)]
mod tests {
    use std::{pin::pin, time::Duration};

    use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
        time::{sleep, timeout},
    };

    use super::*;
    use crate::net::{BoxError, Endpoint, Pool, Protocol, Trust};

    /// No timer runs in the task, so a wake that is lost stays lost.
    #[tokio::test]
    async fn a_reply_in_parts_is_read_to_its_end_among_other_calls_of_one_request() -> Result<(), BoxError> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?).parse()?;
        let pool = Pool::new(Endpoint::new(&url, &Trust::new(None)?), Protocol::Http1);
        let request = tokio::spawn(async move {
            let call = async {
                http_body_util::BodyExt::collect(pool.send(Default::default()).await?).await.map_err(BoxError::from)
            };
            let others = std::iter::repeat_with(|| std::future::pending().boxed()).take(3);
            let mut calls: FuturesUnordered<_> = others.chain([call.boxed()]).collect();
            Hushable::default().run(pin!(calls.next())).await
        });
        let (mut agent, _) = listener.accept().await?;
        assert!(agent.read(&mut [0; 1024]).await? > 0);
        for part in ["HTTP/1.1 200 OK\r\ncontent-length: 3\r\n\r\na", "b", "c"] {
            agent.write_all(part.as_bytes()).await?;
            sleep(Duration::from_millis(50)).await;
        }
        let reply = timeout(Duration::from_secs(10), request).await??.ok_or("no call ended")??;
        assert_eq!(reply.to_bytes(), "abc");
        Ok(())
    }
}
