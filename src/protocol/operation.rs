//! The operations, and the scope that each needs.

use super::Dialect;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Operation {
    #[default]
    Send,
    Stream,
    Get,
    List,
    Cancel,
    Subscribe,
    CreatePush,
    GetPush,
    ListPush,
    DeletePush,
    ExtendedCard,
    /// A method that an agent's `extension_methods` lists.
    Extension,
}

/// The part of the API that a token opens.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    All,
    Send,
    Read,
    Cancel,
    Push,
}

impl Scope {
    pub fn name(self) -> &'static str {
        match self {
            Self::All => "a2a:all",
            Self::Send => "a2a:send",
            Self::Read => "a2a:read",
            Self::Cancel => "a2a:cancel",
            Self::Push => "a2a:push",
        }
    }
}

impl Operation {
    pub(crate) const COUNT: usize = Self::Extension as usize + 1;

    /// What a method means. `message/send` is read as 0.3's: only its message can say that it is Intugle's.
    pub(crate) fn from_method(method: &str) -> Option<(Self, Dialect)> {
        let named = |dialect| Some((Self::named(method, dialect)?, dialect));
        Dialect::ALL.into_iter().find_map(named)
    }

    pub fn named(method: &str, dialect: Dialect) -> Option<Self> {
        dialect.description().methods.iter().find(|(_, name)| *name == method).map(|(operation, _)| *operation)
    }

    pub fn method(self, dialect: Dialect) -> Option<&'static str> {
        dialect.description().methods.iter().find(|(operation, _)| *operation == self).map(|(_, name)| *name)
    }

    /// Its name in metrics and logs.
    pub fn label(self) -> &'static str {
        match self {
            Self::Send => "send",
            Self::Stream => "stream",
            Self::Get => "get",
            Self::List => "list",
            Self::Cancel => "cancel",
            Self::Subscribe => "subscribe",
            Self::CreatePush => "push_create",
            Self::GetPush => "push_get",
            Self::ListPush => "push_list",
            Self::DeletePush => "push_delete",
            Self::ExtendedCard => "extended_card",
            Self::Extension => "extension",
        }
    }

    pub fn scope(self) -> Scope {
        match self {
            Self::Send | Self::Stream => Scope::Send,
            Self::Get | Self::List | Self::Subscribe | Self::ExtendedCard => Scope::Read,
            Self::Cancel => Scope::Cancel,
            Self::CreatePush | Self::GetPush | Self::ListPush | Self::DeletePush => Scope::Push,
            // Nothing is known of what it does, so only the widest scope allows it.
            Self::Extension => Scope::All,
        }
    }

    pub(crate) fn sends_message(self) -> bool {
        matches!(self, Self::Send | Self::Stream)
    }

    pub fn streams(self) -> bool {
        matches!(self, Self::Stream | Self::Subscribe)
    }

    /// Whether running it twice does no harm.
    pub(crate) fn is_repeatable(self) -> bool {
        !matches!(self, Self::Send | Self::Stream | Self::CreatePush | Self::Extension)
    }
}
