//! The last QoS 2 message that a queue has taken from each lasting MQTT session.
//!
//! After a crash, a client sends again the messages for which it has had no PUBREC, in their order. The queue may have
//! some of them already, and recognises those by their sequence numbers. The number of a stored message is logged in one
//! batch with the message, so that a crash keeps both or neither.
//!
//! A queue that is full may refuse one message and take the next. The client may not have been told of the refusal, so
//! the numbers that the queue has passed over are remembered too.

use std::collections::BTreeSet;
use std::ops::Range;

use wire::codec::Reader;

use crate::collections::GradualMap;
use crate::id::{Millis, NEVER};
use crate::limits;
use crate::message::mqtt::ExactlyOnceId;
use crate::queue::paging::QueueStore;
use crate::queue::queue_lane::QueueLane;
use crate::store::{LaneEntry, Record, RecordNote};

/// The most gaps of one publisher that its note has room for. The oldest are forgotten first.
const GAPS: usize = 6;

#[derive(Debug, Default)]
struct LastPublish {
    sequence: u64,
    /// Lower numbers that the queue has not taken and may have refused, in rising order.
    gaps: Vec<Range<u64>>,
    at: Millis,
    /// The number of its record, if the message was written to the log.
    seq: Option<u64>,
}

impl LastPublish {
    /// What follows this one when the queue takes `sequence`. `last_refusal_at` is the time of the queue's latest
    /// refusal.
    fn followed_by(&self, sequence: u64, at: Millis, last_refusal_at: Option<Millis>) -> Self {
        let passed_over = last_refusal_at.filter(|time| *time >= self.at).map(|_| self.sequence + 1..sequence);
        let former =
            self.gaps.iter().flat_map(|gap| [gap.start..gap.end.min(sequence), gap.start.max(sequence + 1)..gap.end]);
        // A client has no packet identifiers for more messages than this.
        let lowest = sequence.saturating_sub(u16::MAX.into());
        let recent = former.chain(passed_over).map(|gap| gap.start.max(lowest)..gap.end);
        let mut gaps = Vec::from_iter(recent.filter(|gap| !gap.is_empty()));
        gaps.drain(..gaps.len().saturating_sub(GAPS));
        Self { sequence: sequence.max(self.sequence), gaps, at, seq: None }
    }

    /// The bounds of a gap are written as their distances below `sequence`.
    fn note(&self, publisher: u64) -> RecordNote {
        let bounds = self.gaps.iter().flat_map(|gap| [gap.start, gap.end]);
        let distances = bounds.flat_map(|bound| ((self.sequence - bound) as u16).to_be_bytes());
        [publisher, self.sequence, self.at].into_iter().flat_map(u64::to_be_bytes).chain(distances).collect()
    }
}

#[derive(Debug, Default)]
pub struct PublisherSequences {
    by_publisher: GradualMap<u64, LastPublish>,
    /// Each publisher with the time of its last message.
    by_time: BTreeSet<(Millis, u64)>,
    /// The records that a later one has replaced, and that have yet to be settled.
    stale_seqs: Vec<u64>,
    last_refusal_at: Option<Millis>,
}

impl PublisherSequences {
    /// Restores what [`Self::remember`] has logged.
    pub fn recover(&mut self, record: &Record) {
        let fields = &mut Reader::new(&record.note);
        if let (Some(id), Ok(at)) = (ExactlyOnceId::decode(fields), fields.u64()) {
            let mut bound = || Some(id.sequence.saturating_sub(fields.u16().ok()?.into()));
            let gaps = std::iter::from_fn(|| Some(bound()?..bound()?)).collect();
            let stale =
                self.replace(id.publisher, LastPublish { sequence: id.sequence, gaps, at, seq: Some(record.seq) });
            self.stale_seqs.extend(stale);
        }
    }

    fn settle_stale(&mut self, store: &mut QueueStore<'_>) {
        for seq in std::mem::take(&mut self.stale_seqs) {
            store.settle_note(QueueLane::PUBLISHERS, seq);
        }
    }

    pub fn has_taken(&self, id: ExactlyOnceId) -> bool {
        let Some(last) = self.by_publisher.get(&id.publisher) else { return false };
        id.sequence <= last.sequence && !last.gaps.iter().any(|gap| gap.contains(&id.sequence))
    }

    /// The queue has refused a message that its publisher may send again.
    pub fn note_refusal(&mut self, now: Millis) {
        self.last_refusal_at = Some(now);
    }

    /// If the message is written to the log, returns an entry that the caller must append in the same batch. The
    /// publisher's former record is settled by the next call, because it must stay until the new one has been appended.
    pub fn remember(&mut self, id: ExactlyOnceId, is_stored: bool, store: &mut QueueStore<'_>) -> Option<LaneEntry> {
        self.settle_stale(store);
        if self.by_publisher.len() >= limits::EXACTLY_ONCE_PUBLISHERS {
            self.forget_oldest(store);
        }
        let none = LastPublish::default();
        let former = self.by_publisher.get(&id.publisher).unwrap_or(&none);
        let last = former.followed_by(id.sequence, store.now(), self.last_refusal_at);
        let lane_entry = is_stored.then(|| store.reserve_note(QueueLane::PUBLISHERS, last.note(id.publisher)));
        let seq = lane_entry.as_ref().map(|lane_entry| lane_entry.seq);
        let stale = self.replace(id.publisher, LastPublish { seq, ..last });
        self.stale_seqs.extend(stale);
        lane_entry
    }

    /// Returns the number of the record that is no longer needed.
    fn replace(&mut self, publisher: u64, last: LastPublish) -> Option<u64> {
        let at = last.at;
        let former = self.by_publisher.insert(publisher, last);
        if let Some(former) = &former {
            self.by_time.remove(&(former.at, publisher));
        }
        self.by_time.insert((at, publisher));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_recent_numbers_that_were_passed_over_after_a_refusal_stay_open() {
        let last = LastPublish::default().followed_by(3, 10, None).followed_by(8, 20, Some(15));
        let last = last.followed_by(12, 30, Some(15)).followed_by(5, 40, Some(15));
        assert_eq!((last.sequence, &last.gaps[..]), (12, &[4..5, 6..8][..]));
        assert_eq!(last.followed_by(70_000, 50, Some(15)).gaps, []);

        let last = (10..30).fold(last, |last, number| last.followed_by(2 * number, 60, Some(60)));
        assert_eq!((last.gaps.len(), last.note(1).len()), (GAPS, 48));
    }
}
