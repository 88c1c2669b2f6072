//! The types of exchange, and the bindings that each accepts.

use super::headers::Mode;
use crate::protocol::{Refusal, ReplyCode, Table};

/// A binding key is a short string. This also bounds the depth of a topic trie.
pub(super) const KEY_BYTES: usize = u8::MAX as usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ExchangeKind {
    Direct,
    Fanout,
    Topic,
    Headers,
}

impl ExchangeKind {
    pub fn parse(name: &str) -> Option<Self> {
        [Self::Direct, Self::Fanout, Self::Topic, Self::Headers].into_iter().find(|kind| kind.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Fanout => "fanout",
            Self::Topic => "topic",
            Self::Headers => "headers",
        }
    }

    /// Only a binding that passes may be given to [`super::Router::bind`].
    pub fn check_binding(self, key: &[u8], arguments: Table<'_>) -> Result<(), Refusal> {
        if key.len() > KEY_BYTES {
            return Err(ReplyCode::PreconditionFailed.because(format!("binding key is longer than {KEY_BYTES} bytes")));
        }
        if self == Self::Headers {
            Mode::of(arguments)?;
        }
        Ok(())
    }
}
