//! All that a log has of one queue, read in flat memory while no queue is using that log. [`super::Restorer`] writes
//! it back.
//!
//! Messages come in order of arrival, whatever their state is. Each lane is in that order, so the lanes are merged.
//! All times are turned from the queue's own into those of the wall clock.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::io;
use std::ops::Range;

use foldhash::HashMap;
use wire::codec::Reader;

use super::delivered::Delivered;
use super::entry::{Place, QueueEntry};
use super::lane::{Purpose, QueueLane};
use super::ready::Ready;
use super::recovered::RecoveredQueue;
use crate::message::Message;
use crate::store::{Disk, LaneId, Record, Store};

/// What is read ahead, over all lanes.
const READ_AHEAD_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessageState {
    /// An unacked message counts as ready, since the log does not know of deliveries.
    Ready,
    /// Delayed, or awaiting a retry.
    Waiting,
    /// A dead letter or a due message on its way to other queues.
    Outgoing,
    /// The same, while it waits for room in the one target whose name has this hash.
    Held { target: u64 },
}

impl MessageState {
    /// `None` for a lane that holds no messages.
    fn of(lane: QueueLane) -> Option<Self> {
        match lane {
            _ if Ready::holds(lane) || lane == QueueLane::STRAYS => Some(Self::Ready),
            _ if lane.is_for(Purpose::Waiting) => Some(Self::Waiting),
            _ if lane.is_for(Purpose::Outgoing) => Some(Self::Outgoing),
            _ if lane.is_for(Purpose::Held) || lane.is_for(Purpose::Offered) => {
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

pub enum ContentsItem {
    /// The entry comes without its message.
    Message(MessageState, QueueEntry, Message),
    Key {
        digest: [u8; 16],
        seen_at: u64,
    },
    /// The last item, if any records were damaged.
    Unreadable {
        count: u64,
    },
}

struct Cursor {
    lane: QueueLane,
    state: MessageState,
    unread: Range<u64>,
    /// An entry whose message would take too much room is here without it, and is read again when its turn comes.
    ahead: VecDeque<QueueEntry>,
}

/// Reads the records of one owner, and counts those that are damaged.
struct Source {
    owner: u64,
    unreadable: u64,
}

impl Source {
    fn stream(&self, lane: QueueLane) -> LaneId {
        LaneId { owner: self.owner, lane: lane.0 }
    }

    /// Takes the first records off `seqs`.
    fn read(
        &mut self,
        lane: QueueLane,
        seqs: &mut Range<u64>,
        bytes: usize,
        log: &mut Log<'_>,
    ) -> io::Result<Vec<Record>> {
        let (records, damaged) = log.store.read_next(self.stream(lane), seqs, bytes, log.disk)?;
        self.unreadable += damaged;
        Ok(records)
    }

    fn read_all(&mut self, lane: QueueLane, log: &mut Log<'_>, take: impl FnMut(Record)) -> io::Result<()> {
        self.unreadable += log.store.read_each(self.stream(lane), log.disk, take)?;
        Ok(())
    }

    fn decode(&mut self, lane: QueueLane, record: &Record) -> Option<QueueEntry> {
        let entry = QueueEntry::from_record(lane, record, true);
        self.unreadable += u64::from(entry.is_none());
        entry
    }
}

struct Log<'a> {
    store: &'a mut Store,
    disk: &'a mut dyn Disk,
}

pub struct QueueContents {
    source: Source,
    cursors: Vec<Cursor>,
    /// The position at the front of each cursor that has one, with the cursor's index.
    fronts: BinaryHeap<Reverse<(u64, usize)>>,
    delivered: Delivered,
    delivery_counts: HashMap<Place, u32>,
    unread_keys: Range<u64>,
    keys: VecDeque<Record>,
    /// The wall clock minus the queue's time.
    clock_offset: i64,
}

impl QueueContents {
    pub fn open(owner: u64, transients: Transients, store: &mut Store, disk: &mut dyn Disk) -> io::Result<Self> {
        let (mut source, mut recovered) = (Source { owner, unreadable: 0 }, RecoveredQueue::default());
        let lanes = store.streams_of(owner).map(|(stream, summary)| (QueueLane(stream.lane), summary));
        recovered.lanes.extend(lanes.filter(|(lane, _)| transients == Transients::Included || !lane.is_transient()));
        let (log, mut delivery_counts) = (&mut Log { store, disk }, HashMap::default());
        source.read_all(QueueLane::DELIVERED, log, |record| recovered.records.push((QueueLane::DELIVERED, record)))?;
        source.read_all(QueueLane::CLOCK, log, |record| recovered.records.push((QueueLane::CLOCK, record)))?;
        source.read_all(QueueLane::COUNTS, log, |record| delivery_counts.extend(delivery_count_in(&record)))?;
        let cursors = recovered.lanes.iter().filter_map(|(lane, summary)| {
            let state = MessageState::of(*lane)?;
            Some(Cursor { lane: *lane, state, unread: summary.seqs.clone(), ahead: VecDeque::new() })
        });
        let mut contents = Self {
            cursors: cursors.collect(),
            fronts: BinaryHeap::new(),
            delivered: Delivered::recover(&recovered),
            delivery_counts,
            unread_keys: log.store.summary(source.stream(QueueLane::KEYS)).seqs,
            keys: VecDeque::new(),
            clock_offset: recovered.clock_note().unwrap_or_default().offset,
            source,
        };
        (0..contents.cursors.len()).try_for_each(|index| contents.advance(index, log))?;
        Ok(contents)
    }

    /// For damage that was met before the queue's own records were read.
    pub fn count_unreadable(&mut self, count: u64) {
        self.source.unreadable += count;
    }

    pub fn next(&mut self, store: &mut Store, disk: &mut dyn Disk) -> io::Result<Option<ContentsItem>> {
        let log = &mut Log { store, disk };
        while let Some(Reverse((_, index))) = self.fronts.pop() {
            let message = self.take_front(index, log)?;
            self.advance(index, log)?;
            if message.is_some() {
                return Ok(message);
            }
        }
        while !self.keys.is_empty() || !self.unread_keys.is_empty() {
            match self.keys.pop_front().map(|record| key_in(&record, self.clock_offset)) {
                Some(None) => self.source.unreadable += 1,
                Some(key) => return Ok(key),
                None => {
                    self.keys = self.source.read(QueueLane::KEYS, &mut self.unread_keys, READ_AHEAD_BYTES, log)?.into()
                }
            }
        }
        let count = std::mem::take(&mut self.source.unreadable);
        Ok((count > 0).then_some(ContentsItem::Unreadable { count }))
    }

    /// Reads ahead if the cursor needs that, and lines up its front.
    fn advance(&mut self, index: usize, log: &mut Log<'_>) -> io::Result<()> {
        let (share, cursor) = (READ_AHEAD_BYTES / self.cursors.len(), &mut self.cursors[index]);
        // All entries of a lane without order are sorted at once. The broker kept an entry for each as well.
        let is_unordered = cursor.lane.is_unordered();
        while (cursor.ahead.is_empty() || is_unordered) && !cursor.unread.is_empty() {
            for record in self.source.read(cursor.lane, &mut cursor.unread, share, log)? {
                let Some(mut entry) = self.source.decode(cursor.lane, &record) else { continue };
                entry.message.take_if(|_| is_unordered || record.payload.len() > share);
                cursor.ahead.push_back(entry);
            }
            if is_unordered && cursor.unread.is_empty() {
                cursor.ahead.make_contiguous().sort_by_key(|entry| entry.position);
            }
        }
        self.fronts.extend(cursor.ahead.front().map(|entry| Reverse((entry.position, index))));
        Ok(())
    }

    fn take_front(&mut self, index: usize, log: &mut Log<'_>) -> io::Result<Option<ContentsItem>> {
        let cursor = &mut self.cursors[index];
        let mut entry = cursor.ahead.pop_front().expect("only a cursor with a front is lined up");
        let place = entry.place.expect("an entry that was read has a place");
        if entry.message.is_none() {
            let records = self.source.read(place.lane, &mut (place.seq..place.seq + 1), 1, log)?;
            entry.message = records.first().and_then(|record| self.source.decode(place.lane, record)?.message);
        }
        entry.shift_times(self.clock_offset);
        entry.redelivered |= self.delivered.contains(place);
        if let Some(count) = self.delivery_counts.get(&place) {
            (entry.delivery_count, entry.redelivered) = (*count, true);
        }
        Ok(entry.message.take().map(|message| ContentsItem::Message(cursor.state, entry, message)))
    }
}

fn delivery_count_in(record: &Record) -> Option<(Place, u32)> {
    let mut fields = Reader::new(&record.note);
    Some((Place { lane: QueueLane(fields.u64().ok()?), seq: fields.u64().ok()? }, fields.u32().ok()?))
}

fn key_in(record: &Record, clock_offset: i64) -> Option<ContentsItem> {
    let (digest, time) = record.note.split_first_chunk()?;
    Some(ContentsItem::Key {
        digest: *digest,
        seen_at: Reader::new(time).u64().ok()?.saturating_add_signed(clock_offset),
    })
}
