//! The time for which one replica runs its queue.
//!
//! The queue writes to a script, whose text becomes the group's entries. It reads from the replica's real streams, and
//! so can read a record only once that is committed.

use std::ops::Range;

use super::context::ClusterContext;
use super::format::encode;
use super::group::Group;
use super::senders::Senders;
use crate::catalog::PlacedQueue;
use crate::id::QueueId;
use crate::queue::{FetchedRecords, QueueLane, RecoveredQueue};
use crate::store::{FetchRequest, LaneId, Store, WriteBatch, replay};

const NOTES_BYTES: usize = 1 << 20;

/// Reads what a queue keeps in memory of its streams, before a reign can begin.
pub struct Accession {
    pub term: u64,
    owner: u64,
    recovered: RecoveredQueue,
    /// The last is being fetched.
    unread: Vec<(QueueLane, Range<u64>)>,
}

impl Accession {
    pub fn begin(term: u64, owner: u64, store: &mut Store) -> Self {
        let lanes = store.streams_of(owner).map(|(stream, summary)| (QueueLane(stream.lane), summary.seqs));
        let unread = lanes.filter(|(lane, _)| RecoveredQueue::is_read_at_start(*lane) && *lane != QueueLane::DELIVERED);
        let accession = Self { term, owner, recovered: RecoveredQueue::default(), unread: unread.collect() };
        accession.fetch(store);
        accession
    }

    fn fetch(&self, store: &mut Store) {
        if let Some((lane, seqs)) = self.unread.last() {
            store.fetch(LaneId { owner: self.owner, lane: lane.0 }, seqs.clone(), NOTES_BYTES);
        }
    }

    pub fn load(&mut self, fetched: &FetchedRecords, store: &mut Store) {
        let is_awaited =
            |(lane, seqs): &mut (QueueLane, Range<u64>)| (*lane, seqs.start) == (fetched.lane, fetched.seqs.start);
        if let Some((lane, seqs)) = self.unread.pop_if(is_awaited) {
            let stream = LaneId { owner: self.owner, lane: lane.0 };
            fetched.records.iter().for_each(|record| self.recovered.add(stream, record, store));
            self.unread.extend((fetched.seqs.end < seqs.end).then_some((lane, fetched.seqs.end..seqs.end)));
            self.fetch(store);
        }
    }

    pub fn is_complete(&self) -> bool {
        self.unread.is_empty()
    }

    pub fn crown(
        mut self,
        placed: PlacedQueue,
        senders: Senders,
        fresh_seq: u64,
        context: &mut ClusterContext<'_>,
    ) -> Reign {
        let (queue, store) = (placed.handle.id, context.store());
        let script = store.begin_script(self.owner, fresh_seq.max(store.fresh_seq()));
        let lanes = store.streams_of(script).map(|(stream, summary)| (QueueLane(stream.lane), summary));
        self.recovered.lanes =
            lanes.filter(|(it, _)| !RecoveredQueue::is_read_at_start(*it) && !it.is_transient()).collect();
        context.queues.open(placed, QueueId(script), self.recovered, context.catalog);
        Reign { queue, term: self.term, owner: self.owner, script, senders, fetches: Vec::new() }
    }
}

pub struct Reign {
    queue: QueueId,
    pub term: u64,
    /// Of the real streams.
    owner: u64,
    pub script: u64,
    pub senders: Senders,
    /// The queue's fetches that the store is at work on, each with the seq at which it has started.
    fetches: Vec<(FetchRequest, u64)>,
}

impl Reign {
    pub fn script<'a>(&self, store: &'a mut Store) -> &'a mut WriteBatch {
        store.scripts().get_mut(self.script).expect("a script lasts as long as its reign")
    }

    /// Makes one entry of all that the queue has written since the last.
    pub fn propose(&mut self, group: &mut Group, store: &mut Store) {
        let text = self.script(store).take_text();
        let senders = if self.senders.take_change() { encode(&self.senders) } else { Vec::new() };
        if !text.is_empty() || !senders.is_empty() {
            group.propose(senders, text);
        }
    }

    /// Starts the queue's fetches. Returns whether any has to wait for records to reach the real streams.
    pub fn fetch(&mut self, context: &mut ClusterContext<'_>) -> bool {
        let mut waiting = Vec::new();
        for wish in std::mem::take(&mut self.script(context.store()).wishes) {
            let ([scripted, real], store) = (self.streams(wish.lane), context.store());
            match store.nth_live(scripted, wish.seqs.clone(), 0) {
                Some(first) if store.is_live(real, first) => {
                    store.fetch(real, first..wish.seqs.end.min(replay::end_of(store, real)), wish.max_bytes);
                    self.fetches.push((wish, first));
                }
                Some(_) => waiting.push(wish),
                None => {
                    let end = wish.seqs.end.min(store.summary(scripted).seqs.end).max(wish.seqs.start + 1);
                    let nothing = FetchedRecords {
                        lane: QueueLane(wish.lane),
                        seqs: wish.seqs.start..end,
                        records: Vec::new(),
                        lost: 0,
                    };
                    context.queues.load_into(self.queue, &nothing, context.outbox);
                }
            }
        }
        let is_waiting = !waiting.is_empty();
        self.script(context.store()).wishes.extend(waiting);
        is_waiting
    }

    /// Gives the queue those of the records that it has not settled meanwhile.
    pub fn load(&mut self, fetched: &FetchedRecords, context: &mut ClusterContext<'_>) {
        let ([scripted, _], lane, lost) = (self.streams(fetched.lane.0), fetched.lane, fetched.lost);
        let is_answered = |(wish, first): &mut (FetchRequest, u64)| (wish.lane, *first) == (lane.0, fetched.seqs.start);
        for (wish, _) in Vec::from_iter(self.fetches.extract_if(.., is_answered)) {
            let (seqs, store) = (wish.seqs.start..wish.seqs.end.min(fetched.seqs.end), context.store());
            let live = fetched.records.iter().filter(|it| seqs.contains(&it.seq) && store.is_live(scripted, it.seq));
            let records = Vec::from_iter(live.cloned());
            if records.is_empty() && lost == 0 {
                store.fetch(scripted, wish.seqs, wish.max_bytes);
            } else {
                context.queues.load_into(self.queue, &FetchedRecords { lane, seqs, records, lost }, context.outbox);
            }
        }
    }

    fn streams(&self, lane: u64) -> [LaneId; 2] {
        [self.script, self.owner].map(|owner| LaneId { owner, lane })
    }

    /// What the queue writes in ending is not proposed.
    pub fn end(self, context: &mut ClusterContext<'_>) {
        context.queues.abdicate(self.queue, context.outbox);
        context.store().scripts().end(self.script);
    }
}
