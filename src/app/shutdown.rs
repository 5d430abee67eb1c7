//! Stops without failing what can still finish.

use std::sync::atomic::Ordering::Relaxed;

use super::{App, Signals};
use crate::{store::StoreError, telemetry::trace};

impl App {
    /// Whatever is still open when this returns is broken by the process ending, so no stream ends cleanly.
    pub(super) async fn shut_down(mut self) {
        let config = self.process.generation.load().config.clone();
        let server = &self.server;
        let work = &self.process.shared.holder.work;
        self.process.is_ready.store(false, Relaxed);
        tracing::info!(event = "draining");
        let drain = async {
            // A balancer goes on sending new connections until it has seen readiness fail.
            tokio::time::sleep(config.server.drain_delay.map(|span| span.0).unwrap_or_default()).await;
            server.closing.cancel();
            server.open.close();
            work.close();
            let finished = async {
                server.open.wait().await;
                work.wait().await;
            };
            tokio::time::timeout(config.server.drain(), finished).await.is_ok()
        };
        let is_drained = tokio::select! {
            is_drained = drain => is_drained,
            () = Signals::stop(&mut self.signals.terminate, &mut self.signals.interrupt) => false,
        };
        let _ = self.process.shared.store.sync().await.inspect_err(StoreError::count);
        trace::stop().await;
        tracing::info!(event = "stopped", drained = if is_drained { "yes" } else { "no" });
    }
}
