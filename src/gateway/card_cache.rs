//! An agent's cards as they are served, written once for each profile: signing one is costly.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::HeaderValue;
use parking_lot::Mutex;

use crate::{agent::Profile, protocol::Dialect};

#[derive(Default)]
pub struct CardCache(Mutex<Option<Arc<Served>>>);

pub struct Served {
    pub profile: Arc<Profile>,
    /// By dialect, each with its `ETag`.
    pub cards: [OnceLock<(Bytes, HeaderValue)>; Dialect::ALL.len()],
    pub listing: OnceLock<String>,
}

impl CardCache {
    pub fn of(&self, profile: Arc<Profile>) -> Arc<Served> {
        let mut cached = self.0.lock();
        cached.take_if(|served| !Arc::ptr_eq(&served.profile, &profile));
        let empty = || Arc::new(Served { profile, cards: Default::default(), listing: OnceLock::new() });
        cached.get_or_insert_with(empty).clone()
    }
}
