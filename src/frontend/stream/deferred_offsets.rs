//! The offsets that a client stores while its connection is throttled.
//!
//! Only the last offset under a name counts, so they take little room here. The frames behind them need not wait, and so
//! a consumer goes on getting credit during an alarm.

use std::collections::BTreeMap;

use crate::client::{Client, Session};
use crate::command::Outbox;
use crate::id::{Name, QueueHandle, QueueId};
use crate::limits;
use crate::stream::StreamWrite;

#[derive(Debug, Default)]
pub struct DeferredOffsets(BTreeMap<(QueueId, Name), (QueueHandle, u64)>);

impl DeferredOffsets {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= limits::DEFERRED_OFFSETS
    }

    pub fn add(&mut self, stream: QueueHandle, name: Name, offset: u64) {
        self.0.insert((stream.id, name), (stream, offset));
    }

    pub fn write_all(&mut self, session: &mut Session, client: &mut Client, outbox: &mut Outbox) {
        while let Some(((_, name), (stream, offset))) = self.0.pop_first() {
            session.write_to_stream(stream, StreamWrite::Offset { name: &name, offset }, 0, client, outbox);
        }
    }
}
