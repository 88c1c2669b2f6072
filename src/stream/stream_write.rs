//! What a client of the stream protocol writes to a stream.
//!
//! A write travels as one [`Message`], so that it is ordered, throttled, confirmed and sent again to a new leader like any
//! publish. The name is in the place of the routing key, and the first byte of the body says what the rest is. Nodes send
//! this form to each other.

use wire::stream::PublishedEntries;

use crate::message::{Encoding, Message, MessageBuilder};

const OFFSET: u8 = 0;
const ENTRIES: u8 = 1;
const ENTRIES_WITH_FILTER_VALUES: u8 = 2;

/// The names must not be longer than [`crate::limits::NAME_BYTES`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamWrite<'a> {
    /// Unless `publisher` is empty, an entry is stored only if its id is the highest so far under that name.
    Entries { publisher: &'a str, entries: PublishedEntries<'a> },
    /// Stores an offset under a name.
    Offset { name: &'a str, offset: u64 },
}

impl<'a> StreamWrite<'a> {
    pub fn is_named(self) -> bool {
        !matches!(self, Self::Entries { publisher: "", .. })
    }

    pub fn to_message(self) -> Message {
        let (name, kind, rest) = match self {
            Self::Entries { publisher, entries } if entries.has_filter_values => {
                (publisher, ENTRIES_WITH_FILTER_VALUES, entries.bytes)
            }
            Self::Entries { publisher, entries } => (publisher, ENTRIES, entries.bytes),
            Self::Offset { name, offset } => (name, OFFSET, &offset.to_be_bytes()[..]),
        };
        let mut builder = MessageBuilder::with_room(b"", name.as_bytes(), 3 + rest.len());
        builder.set_properties(&[0, 0], 1 + rest.len());
        builder.extend_body(&[kind]);
        builder.extend_body(rest);
        builder.finish().expect("no properties are valid properties").in_encoding(Encoding::Stream)
    }

    /// `None` for an ordinary message.
    pub fn of(message: &'a Message) -> Option<Self> {
        let (&kind, bytes) = message.body().split_first().filter(|_| message.encoding() == Encoding::Stream)?;
        let name = str::from_utf8(message.address().1).ok()?;
        if kind == OFFSET {
            return Some(Self::Offset { name, offset: u64::from_be_bytes(bytes.try_into().ok()?) });
        }
        let entries = PublishedEntries { has_filter_values: kind == ENTRIES_WITH_FILTER_VALUES, bytes };
        Some(Self::Entries { publisher: name, entries })
    }
}
