//! What outlasts every reload: the store, and what is built on it.

use std::{net::SocketAddr, path::Path, sync::Arc};

use crate::{
    config::{Config, Secret},
    limits::Capacity,
    push::Webhooks,
    store::{self, Location, Opening, Purpose, RedisLocation, Retention, Store, StoreError, Topology},
    tasks::held::Holder,
};

pub async fn open_store(config: &Config, folder: &Path, purpose: Purpose) -> Result<Arc<dyn Store>, StoreError> {
    let store = &config.store;
    let expose = |secret: &Option<Secret>| secret.as_ref().map(|secret| secret.expose().to_owned());
    let location = match store.folder() {
        Some(own) => Location::Embedded {
            folder: folder.join(own),
            max_size: store.max_size(),
            retention: store.retention().min(store.context_retention()),
        },
        None => Location::Redis(RedisLocation {
            urls: store.url.as_deref().unwrap_or_default().to_vec(),
            topology: match store.sentinel_master.clone() {
                Some(master) => Topology::Sentinel { master, password: expose(&store.sentinel_password) },
                None if store.cluster => Topology::Cluster,
                None => Topology::Single,
            },
            password: expose(&store.password),
            ca_pem: store.ca_file.clone().map(|file| file.0),
        }),
    };
    store::open(&location, Opening { purpose, context_retention: store.context_retention() }).await
}

/// What lasts as long as the process does.
pub struct Shared {
    pub store: Arc<dyn Store>,
    pub capacity: Capacity,
    pub holder: Arc<Holder>,
    pub webhooks: Arc<Webhooks>,
    pub(super) address: SocketAddr,
}

impl Shared {
    pub fn new(config: &Config, store: Arc<dyn Store>, address: SocketAddr) -> Self {
        let capacity = Capacity::of_process(config.server.memory.map(|size| size.0));
        let retention = Retention(config.store.retention());
        let webhooks = Webhooks::new(store.clone(), retention, &capacity.calls);
        Self { holder: Holder::new(store.clone(), retention), store, capacity, webhooks, address }
    }
}
