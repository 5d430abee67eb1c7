//! Picks up the held tasks and webhook queues that a gateway left behind: this one's last run, or another.

use std::{sync::Arc, time::Duration};

use super::Process;
use crate::admin::Subject;

const FIRST_GAP: Duration = Duration::from_millis(100);
const GAP: Duration = Duration::from_secs(2);

pub async fn adopt_orphans(process: Arc<Process>) {
    // The first rounds come quickly, since a task can be taken over only once its agent's card is in.
    let mut gap = FIRST_GAP;
    while process.is_ready() {
        let gateway = process.gateway();
        let find =
            |name: &str| gateway.routes.by_name.get(name).map(|route| (route.held.clone(), route.backend.clone()));
        // A store that is down has been counted, and is asked again in the next round.
        let _ = process.shared.holder.adopt_orphans(find).await;
        let _ = process.shared.webhooks.adopt_orphans().await;
        drop(gateway);
        tokio::time::sleep(gap).await;
        gap = (gap * 2).min(GAP);
    }
}
