//! Gets a request to a replica, trying again only where that cannot run anything twice.

use std::{mem::take, sync::Arc, time::Duration};

use http::{HeaderMap, Request, Response, StatusCode};
use tower::retry::budget::Budget;

use super::{Remote, Replica};
use crate::{
    agent::{Origin, Placement, ReplicaId},
    net::{self, Charge, SendError},
    protocol::{Error, binding::Prepared},
};

const MAX_RETRIES: usize = 2;

pub(super) struct Attempt<'a> {
    pub origin: &'a Origin,
    pub placement: Placement,
    pub prepared: Prepared,
    pub headers: HeaderMap,
    /// The suffix is a whole path, not one below the agent's URL.
    pub from_root: bool,
    pub is_repeatable: bool,
}

/// A call's share of a replica and of the gateway, until its response has ended.
pub struct Occupancy {
    pub replica: Arc<Replica>,
    _charge: Charge,
}

impl Drop for Occupancy {
    fn drop(&mut self) {
        self.replica.leave();
    }
}

impl Remote {
    pub(super) async fn send(&self, mut attempt: Attempt<'_>) -> Result<(Response<net::Body>, Occupancy), Error> {
        if let (Placement::Pinned(replica), true) = (attempt.placement, self.settings.agent.shared_state) {
            attempt.placement = Placement::Preferred(replica);
        }
        if attempt.is_repeatable {
            self.retries.deposit();
        }
        let mut failed = Vec::<ReplicaId>::new();
        let mut retries = 0;
        let mut has_renewed = false;
        loop {
            let occupancy = self.occupy(attempt.placement, &failed)?;
            let replica = &occupancy.replica;
            let credential = self.credential.header(Some(attempt.origin)).await?;
            let may_repeat = attempt.is_repeatable || self.credential.can_renew() || self.replicas.are_several();
            let (headers, body) = if may_repeat {
                (attempt.headers.clone(), attempt.prepared.body.clone())
            } else {
                (take(&mut attempt.headers), take(&mut attempt.prepared.body))
            };
            let mut request = Request::new(Box::new(body.into()));
            *request.method_mut() = attempt.prepared.method.clone();
            *request.uri_mut() = replica.uri(&attempt.prepared.suffix, attempt.from_root)?;
            *request.headers_mut() = headers;
            if let Some((name, value)) = &credential {
                request.headers_mut().insert(name, value.clone());
            }

            let sent = replica.pool.send(request).await;
            let is_unsent = matches!(sent, Err(SendError::Connect(_)));
            let is_transient = match &sent {
                Ok(response) if !has_renewed && refuses_credential(response) && self.credential.can_renew() => {
                    self.credential.discard(credential.as_ref());
                    has_renewed = true;
                    continue;
                }
                Ok(response) => matches!(response.status(), StatusCode::BAD_GATEWAY | StatusCode::SERVICE_UNAVAILABLE),
                Err(_) => true,
            };
            match &sent {
                Err(cause) => replica.eject(cause),
                Ok(response) if is_transient && self.replicas.are_several() => replica.eject(&response.status()),
                Ok(_) => replica.restore(),
            }
            if is_transient {
                failed.push(replica.id);
                let is_free = !matches!(attempt.placement, Placement::Pinned(_));
                let moves_on = is_unsent && is_free && may_repeat && self.replicas.has_other_than(&failed);
                if moves_on || (attempt.is_repeatable && retries < MAX_RETRIES && self.retries.withdraw()) {
                    replica.count_retry();
                    if !moves_on {
                        retries += 1;
                        tokio::time::sleep(Duration::from_millis(fastrand::u64(10..50 << retries))).await;
                    }
                    continue;
                }
            }
            return match sent {
                Ok(response) => Ok((response, occupancy)),
                Err(cause @ SendError::Connect(_)) => Err(Error::unreachable(cause).unsent()),
                Err(cause) => Err(Error::broke_off(cause)),
            };
        }
    }

    fn occupy(&self, placement: Placement, failed: &[ReplicaId]) -> Result<Occupancy, Error> {
        let charge = self.capacity.calls.charge(1).map_err(|overflow| Error::from(overflow).unsent())?;
        let gone = || match placement {
            Placement::Pinned(_) => {
                Error::unreachable("the replica that has this task or context is no longer configured")
            }
            _ => Error::unreachable("the agent's name has no address"),
        };
        let replica = self.replicas.choose(placement, failed).ok_or_else(|| gone().unsent())?;
        replica.enter();
        Ok(Occupancy { replica, _charge: charge })
    }
}

fn refuses_credential(response: &Response<net::Body>) -> bool {
    const UNAUTHENTICATED: &str = "16";
    response.status() == StatusCode::UNAUTHORIZED
        || response.headers().get("grpc-status").is_some_and(|code| code == UNAUTHENTICATED)
}
