//! Reads everything that a log holds for one queue, in bounded memory, while no queue uses that log.
//! [`super::restorer::Restorer`] writes it back.
//!
//! Messages come in order of arrival, whatever their state. Each lane is in that order, so the lanes are merged. All
//! times are converted from queue time to the wall clock.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::io;
use std::ops::Range;

use foldhash::HashMap;
use wire::codec::Reader;

use super::recovered_queue::RecoveredQueue;
use crate::message::Message;
use crate::message::mqtt::ExactlyOnceId;
use crate::queue::consumers::{DeliveredRanges, LoggedCount};
use crate::queue::queue_entry::{QueueEntry, RecordAge, RecordLocation};
use crate::queue::queue_lane::{LanePurpose, QueueLane};
use crate::queue::ready::ReadyMessages;
use crate::store::{Disk, LaneId, Record, Store};

/// The total size of the read-ahead over all lanes.
const READ_AHEAD_BYTES: usize = 4 << 20;

/// Where in its queue a stored message is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessageState {
    /// An unacked message counts as ready, since the log does not know of deliveries.
    Ready,
    /// Delayed, or awaiting a retry.
    Waiting,
    /// A dead letter or a due message on its way to other queues.
    Outgoing,
    /// An outgoing message that waits for room in the one target whose name has this hash.
    Held { target: u64 },
}

impl MessageState {
    /// `None` for a lane that holds no messages.
    fn of(lane: QueueLane) -> Option<Self> {
        match lane {
            _ if ReadyMessages::holds(lane) || lane == QueueLane::PAGED_UNACKED => Some(Self::Ready),
            _ if lane.is_for(LanePurpose::Waiting) => Some(Self::Waiting),
            _ if lane.is_for(LanePurpose::Outgoing) => Some(Self::Outgoing),
            _ if lane.is_for(LanePurpose::Held) || lane.is_for(LanePurpose::Offered) => {
                Some(Self::Held { target: lane.index() })
            }
            _ => None,
        }
    }
}

/// Whether the transient messages that have been paged out are read too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transients {
    Included,
    LeftOut,
}

/// One thing that [`QueueContents`] has read.
pub enum ContentsItem {
    /// The entry comes without its message.
    Message(MessageState, QueueEntry, Message),
    /// A deduplication key.
    Key { digest: [u8; 16], seen_at: u64 },
    /// The last QoS 2 message that the queue has taken from an MQTT session.
    LastPublish { id: ExactlyOnceId, taken_at: u64 },
    /// The last item, if any records were damaged.
    Unreadable { count: u64 },
}

/// The progress of reading one lane.
struct LaneCursor {
    lane: QueueLane,
    state: MessageState,
    unread: Range<u64>,
    /// The entries that have been read ahead. A large message is left out of its entry, and is read again in its turn.
    ahead: VecDeque<QueueEntry>,
}

/// Reads the records of one owner, and counts those that are damaged.
struct OwnerReader {
    owner: u64,
    unreadable: u64,
}

impl OwnerReader {
    fn lane_id(&self, lane: QueueLane) -> LaneId {
        LaneId { owner: self.owner, lane: lane.0 }
    }

    /// Reads the first records of `seqs`, and removes their seqs from the range.
    fn read(
        &mut self,
        lane: QueueLane,
        seqs: &mut Range<u64>,
        bytes: usize,
        log: &mut OfflineLog<'_>,
    ) -> io::Result<Vec<Record>> {
        let (records, damaged) = log.store.read_next(self.lane_id(lane), seqs, bytes, log.disk)?;
        self.unreadable += damaged;
        Ok(records)
    }

    fn read_all(&mut self, lane: QueueLane, log: &mut OfflineLog<'_>, take: impl FnMut(Record)) -> io::Result<()> {
        self.unreadable += log.store.read_each(self.lane_id(lane), log.disk, take)?;
        Ok(())
    }

    fn decode(&mut self, lane: QueueLane, record: &Record) -> Option<QueueEntry> {
        let entry = QueueEntry::from_record(lane, record, RecordAge::BeforeStart);
        self.unreadable += u64::from(entry.is_none());
        entry
    }
}

/// A store that no shard is using, with its disk.
struct OfflineLog<'a> {
    store: &'a mut Store,
    disk: &'a mut dyn Disk,
}

/// A reader of one queue's messages, and of the notes by which it recognises duplicates.
pub struct QueueContents {
    source: OwnerReader,
    cursors: Vec<LaneCursor>,
    /// The position at the front of each cursor that has one, with the cursor's index.
    fronts: BinaryHeap<Reverse<(u64, usize)>>,
    delivered: DeliveredRanges,
    delivery_counts: HashMap<RecordLocation, LoggedCount>,
    /// The lanes of notes that have yet to be read. The last is being read, and `notes` has what was read ahead of it.
    unread_notes: Vec<(QueueLane, Range<u64>)>,
    notes: VecDeque<Record>,
    /// The wall clock minus the queue's time.
    clock_offset: i64,
}

impl QueueContents {
    pub fn open(owner: u64, transients: Transients, store: &mut Store, disk: &mut dyn Disk) -> io::Result<Self> {
        let mut source = OwnerReader { owner, unreadable: 0 };
        let mut recovered = RecoveredQueue::default();
        let lanes = store.lanes_of(owner).map(|(lane_id, summary)| (QueueLane(lane_id.lane), summary));
        recovered.lanes.extend(lanes.filter(|(lane, _)| transients == Transients::Included || !lane.is_transient()));
        let log = &mut OfflineLog { store, disk };
        let mut delivery_counts = HashMap::default();
        source.read_all(QueueLane::DELIVERED, log, |record| recovered.records.push((QueueLane::DELIVERED, record)))?;
        source.read_all(QueueLane::CLOCK, log, |record| recovered.records.push((QueueLane::CLOCK, record)))?;
        source.read_all(QueueLane::COUNTS, log, |record| {
            if let Some((location, count)) = LoggedCount::decode(&record) {
                delivery_counts.insert(location, count);
            }
        })?;
        let cursors = recovered.lanes.iter().filter_map(|(lane, summary)| {
            let state = MessageState::of(*lane)?;
            Some(LaneCursor { lane: *lane, state, unread: summary.seqs.clone(), ahead: VecDeque::new() })
        });
        let mut contents = Self {
            cursors: cursors.collect(),
            fronts: BinaryHeap::new(),
            delivered: DeliveredRanges::recover(&recovered),
            delivery_counts,
            unread_notes: [QueueLane::PUBLISHERS, QueueLane::KEYS]
                .map(|lane| (lane, log.store.summary(source.lane_id(lane)).seqs))
                .into(),
            notes: VecDeque::new(),
            clock_offset: recovered.clock_note().unwrap_or_default().offset,
            source,
        };
        for index in 0..contents.cursors.len() {
            contents.advance(index, log)?;
        }
        Ok(contents)
    }

    /// Counts damaged records that the caller met before it opened the queue.
    pub fn count_unreadable(&mut self, count: u64) {
        self.source.unreadable += count;
    }

    pub fn next(&mut self, store: &mut Store, disk: &mut dyn Disk) -> io::Result<Option<ContentsItem>> {
        let log = &mut OfflineLog { store, disk };
        while let Some(Reverse((_, index))) = self.fronts.pop() {
            let message = self.take_front(index, log)?;
            self.advance(index, log)?;
            if message.is_some() {
                return Ok(message);
            }
        }
        while let Some((lane, unread)) = self.unread_notes.last_mut() {
            match self.notes.pop_front().map(|record| note_in(*lane, &record, self.clock_offset)) {
                Some(None) => self.source.unreadable += 1,
                Some(note) => return Ok(note),
                None if unread.is_empty() => _ = self.unread_notes.pop(),
                None => self.notes = self.source.read(*lane, unread, READ_AHEAD_BYTES, log)?.into(),
            }
        }
        let count = std::mem::take(&mut self.source.unreadable);
        Ok((count > 0).then_some(ContentsItem::Unreadable { count }))
    }

    /// Reads ahead if the cursor is empty, and enters its first position in `fronts`.
    fn advance(&mut self, index: usize, log: &mut OfflineLog<'_>) -> io::Result<()> {
        let share = READ_AHEAD_BYTES / self.cursors.len();
        let cursor = &mut self.cursors[index];
        // An unordered lane is read whole and sorted. That is affordable, since the running queue had all these entries
        // in memory too.
        let is_unordered = cursor.lane.is_unordered();
        while (cursor.ahead.is_empty() || is_unordered) && !cursor.unread.is_empty() {
            for record in self.source.read(cursor.lane, &mut cursor.unread, share, log)? {
                let Some(mut entry) = self.source.decode(cursor.lane, &record) else { continue };
                if is_unordered || record.payload.len() > share {
                    entry.message = None;
                }
                cursor.ahead.push_back(entry);
            }
            if is_unordered && cursor.unread.is_empty() {
                cursor.ahead.make_contiguous().sort_by_key(|entry| entry.position);
            }
        }
        if let Some(entry) = cursor.ahead.front() {
            self.fronts.push(Reverse((entry.position, index)));
        }
        Ok(())
    }

    fn take_front(&mut self, index: usize, log: &mut OfflineLog<'_>) -> io::Result<Option<ContentsItem>> {
        let cursor = &mut self.cursors[index];
        let mut entry = cursor.ahead.pop_front().expect("only a cursor with a front is lined up");
        let location = entry.location.expect("an entry that was read has a place");
        if entry.message.is_none() {
            let records = self.source.read(location.lane, &mut (location.seq..location.seq + 1), 1, log)?;
            entry.message = records.first().and_then(|record| self.source.decode(location.lane, record)?.message);
        }
        entry.shift_times(self.clock_offset);
        entry.redelivered |= self.delivered.contains(location);
        if let Some(count) = self.delivery_counts.get(&location) {
            count.apply_to(&mut entry);
        }
        Ok(entry.message.take().map(|message| ContentsItem::Message(cursor.state, entry, message)))
    }
}

fn note_in(lane: QueueLane, record: &Record, clock_offset: i64) -> Option<ContentsItem> {
    let (subject, time) = record.note.split_first_chunk()?;
    let time = Reader::new(time).u64().ok()?.saturating_add_signed(clock_offset);
    Some(match lane {
        QueueLane::KEYS => ContentsItem::Key { digest: *subject, seen_at: time },
        _ => ContentsItem::LastPublish { id: ExactlyOnceId::decode(&mut Reader::new(subject))?, taken_at: time },
    })
}
