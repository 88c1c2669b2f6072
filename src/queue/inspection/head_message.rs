//! Finds the first ready message of a queue, for the figure `head_message_timestamp`.

use crate::queue::paging::LaneFront;
use crate::queue::queue_entry::{QueueEntry, RecordLocation};
use crate::queue::ready::ReadyMessages;

/// What a queue can tell of its first ready message without reading from the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeadMessage {
    /// The property `timestamp`. It is `None` if the message has none, or if no message is ready.
    Timestamp(Option<u64>),
    /// The message is not in memory. For as long as the queue reports the same location, it is the same message.
    OnDisk(RecordLocation),
}

impl HeadMessage {
    pub(super) fn of(ready: &ReadyMessages) -> Self {
        let Some((_, level)) = ready.levels_by_priority().find(|(_, level)| level.totals().count > 0) else {
            return Self::Timestamp(None);
        };
        if let Some(requeued) = level.requeued().iter().next() {
            return Self::of_entry(requeued);
        }
        let mut first: Option<&QueueEntry> = None;
        for lane in level.paged_lanes() {
            match lane.front() {
                LaneFront::InLog => return Self::OnDisk(lane.first_stored()),
                LaneFront::Here(entry) if first.is_none_or(|it| entry.position < it.position) => first = Some(entry),
                LaneFront::Here(_) | LaneFront::Nothing => {}
            }
        }
        first.map_or(Self::Timestamp(None), Self::of_entry)
    }

    pub fn of_entry(entry: &QueueEntry) -> Self {
        match &entry.message {
            Some(message) => Self::Timestamp(message.properties().timestamp),
            None => entry.location.map_or(Self::Timestamp(None), Self::OnDisk),
        }
    }

    pub fn timestamp(self) -> Option<u64> {
        if let Self::Timestamp(seconds) = self { seconds } else { None }
    }
}
