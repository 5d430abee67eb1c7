//! Which samples there are, and what a running one keeps.

use super::tasks::Tasks;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sample {
    V1,
    V03,
    AgenticStar,
    Intugle,
}

impl Sample {
    pub const ALL: [Self; 4] = [Self::V1, Self::V03, Self::AgenticStar, Self::Intugle];

    pub fn name(self) -> &'static str {
        match self {
            Self::V1 => "modern",
            Self::V03 => "classic",
            Self::AgenticStar => "star",
            Self::Intugle => "intugle",
        }
    }

    /// The value of `dialect` in a gateway's configuration.
    pub fn dialect(self) -> &'static str {
        match self {
            Self::V1 => "1.0",
            Self::V03 => "0.3",
            Self::AgenticStar => "agentic-star",
            Self::Intugle => "intugle",
        }
    }

    /// The path of the JSON-RPC endpoint.
    pub fn path(self) -> &'static str {
        match self {
            Self::V1 | Self::V03 => "/",
            Self::AgenticStar => "/api/v1/a2a",
            Self::Intugle => "/a2a/",
        }
    }

    pub fn needs_token(self) -> bool {
        matches!(self, Self::AgenticStar | Self::Intugle)
    }
}

pub struct Agent {
    pub sample: Sample,
    pub origin: String,
    pub authorization: String,
    pub tasks: Tasks,
}
