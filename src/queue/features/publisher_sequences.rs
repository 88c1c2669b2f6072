//! The last QoS 2 message that a queue has taken from each lasting MQTT session.
//!
//! After a crash, a client sends again the messages for which it has had no PUBREC, in their order. The queue may have
//! some of them already, and recognises those by their sequence numbers. The number of a stored message is logged in one
//! batch with the message, so that a crash keeps both or neither.

use std::collections::BTreeSet;

use wire::codec::Reader;

use crate::collections::GradualMap;
use crate::id::{Millis, NEVER};
use crate::limits;
use crate::message::mqtt::ExactlyOnceId;
use crate::queue::paging::QueueStore;
use crate::queue::queue_lane::QueueLane;
use crate::store::{LaneEntry, Record};

#[derive(Clone, Copy, Debug)]
struct LastPublish {
    sequence: u64,
    at: Millis,
    /// The number of its record, if the message was written to the log.
    seq: Option<u64>,
}

#[derive(Debug, Default)]
pub struct PublisherSequences {
    by_publisher: GradualMap<u64, LastPublish>,
    /// Each publisher with the time of its last message.
    by_time: BTreeSet<(Millis, u64)>,
    /// The records that a later one has replaced, and that have yet to be settled.
    stale_seqs: Vec<u64>,
}

impl PublisherSequences {
    /// Restores what [`Self::remember`] has logged.
    pub fn recover(&mut self, record: &Record) {
        let fields = &mut Reader::new(&record.note);
        if let (Some(id), Ok(at)) = (ExactlyOnceId::decode(fields), fields.u64()) {
            let stale = self.replace(id.publisher, LastPublish { sequence: id.sequence, at, seq: Some(record.seq) });
            self.stale_seqs.extend(stale);
        }
    }

    fn settle_stale(&mut self, store: &mut QueueStore<'_>) {
        for seq in std::mem::take(&mut self.stale_seqs) {
            store.settle_note(QueueLane::PUBLISHERS, seq);
        }
    }

    pub fn has_taken(&self, id: ExactlyOnceId) -> bool {
        self.by_publisher.get(&id.publisher).is_some_and(|last| id.sequence <= last.sequence)
    }

    /// If the message is written to the log, returns an entry that the caller must append in the same batch. The
    /// publisher's former record is settled by the next call, because it must stay until the new one has been appended.
    pub fn remember(&mut self, id: ExactlyOnceId, is_stored: bool, store: &mut QueueStore<'_>) -> Option<LaneEntry> {
        self.settle_stale(store);
        if self.by_publisher.len() >= limits::EXACTLY_ONCE_PUBLISHERS {
            self.forget_oldest(store);
        }
        let at = store.now();
        let note = [id.publisher, id.sequence, at].into_iter().flat_map(u64::to_be_bytes).collect();
        let lane_entry = is_stored.then(|| store.reserve_note(QueueLane::PUBLISHERS, note));
        let seq = lane_entry.as_ref().map(|lane_entry| lane_entry.seq);
        let stale = self.replace(id.publisher, LastPublish { sequence: id.sequence, at, seq });
        self.stale_seqs.extend(stale);
        lane_entry
    }

    /// Returns the number of the record that is no longer needed.
    fn replace(&mut self, publisher: u64, last: LastPublish) -> Option<u64> {
        let former = self.by_publisher.insert(publisher, last);
        if let Some(former) = former {
            self.by_time.remove(&(former.at, publisher));
        }
        self.by_time.insert((last.at, publisher));
        former?.seq
    }

    pub fn next_deadline(&self) -> Millis {
        self.by_time.first().map_or(NEVER, |(at, _)| at.saturating_add(limits::EXACTLY_ONCE_MILLIS))
    }

    pub fn forget_oldest(&mut self, store: &mut QueueStore<'_>) {
        let oldest = self.by_time.pop_first().and_then(|(_, publisher)| self.by_publisher.remove(&publisher));
        self.stale_seqs.extend(oldest.and_then(|last| last.seq));
        self.settle_stale(store);
    }
}
