//! Which of an agent's replicas a call goes to.

/// Names a replica across restarts and reloads.
pub type ReplicaId = std::num::NonZero<u64>;

#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub enum Placement {
    #[default]
    Any,
    /// Nothing is there yet, but other calls in the context go there too.
    Preferred(ReplicaId),
    /// The task or context is there.
    Pinned(ReplicaId),
}

impl Placement {
    pub fn on(replica: Option<ReplicaId>) -> Self {
        replica.map_or(Self::Any, Self::Pinned)
    }
}
