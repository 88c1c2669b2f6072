//! The types of exchange, and the bindings that each accepts.

use wire::value::Table;

use super::consistent_hash;
use super::headers::MatchMode;
use crate::refusal::{Refusal, RefusalKind};

/// The longest binding key, which is an AMQP short string. This also bounds the depth of a topic trie.
pub(super) const KEY_BYTES: usize = u8::MAX as usize;

/// An exchange type: the way in which an exchange matches messages against its bindings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ExchangeKind {
    Direct,
    Fanout,
    Topic,
    Headers,
    ConsistentHash,
}

impl ExchangeKind {
    pub const ALL: [Self; 5] = [Self::Direct, Self::Fanout, Self::Topic, Self::Headers, Self::ConsistentHash];

    pub fn parse(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Fanout => "fanout",
            Self::Topic => "topic",
            Self::Headers => "headers",
            Self::ConsistentHash => "x-consistent-hash",
        }
    }

    /// Validates a binding's key and arguments. Only a binding that passes may be given to [`super::Router::bind`].
    pub fn check_binding(self, key: &[u8], arguments: Table<'_>) -> Result<(), Refusal> {
        if key.len() > KEY_BYTES {
            return Err(RefusalKind::Invalid.because(format!("binding key is longer than {KEY_BYTES} bytes")));
        }
        match self {
            Self::Headers => MatchMode::of(arguments).map(drop),
            Self::ConsistentHash => consistent_hash::weight(key).map(drop),
            Self::Direct | Self::Fanout | Self::Topic => Ok(()),
        }
    }
}
