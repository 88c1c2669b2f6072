//! Brings a follower the records that it lacks, so that a snapshot need only say which of them are live.
//!
//! The follower says where its lanes end, the leader sends the next records, and so on until nothing is missing. So a
//! node that was away gets only what came meanwhile and is still there, and any backlog goes through a bounded buffer.

use std::collections::{BTreeMap, BTreeSet};

use super::format::encode;
use super::group::Group;
use super::letter::{Copied, Letter, Step};
use super::post::Post;
use crate::id::{Millis, NodeId, QueueId, ReplicaId};
use crate::queue::FetchedRecords;
use crate::store::{LaneId, LogPosition, Store, replay};

const STEP_BYTES: usize = 1 << 20;
const TRANSFERS_PER_NODE: usize = 32;

/// The transfers that a shard has under way. Further ones wait, and are looked at again with each heartbeat.
#[derive(Default)]
pub struct Traffic(BTreeSet<(NodeId, QueueId)>);

impl Traffic {
    fn has_room(&self, node: NodeId, queue: QueueId) -> bool {
        let others = self.0.range((node, QueueId(0))..=(node, QueueId(u64::MAX))).filter(|(_, it)| *it != queue);
        others.count() < TRANSFERS_PER_NODE
    }

    pub fn forget(&mut self, queue: QueueId) {
        self.0.retain(|(_, other)| *other != queue);
    }
}

/// The leader's side, for one follower.
#[derive(Default)]
struct Transfer {
    /// Only the answer to the latest letter counts.
    round: u64,
    /// How far the follower has each lane, or has been sent it. Damaged records make that differ.
    ends: BTreeMap<u64, u64>,
    /// The lane and first seq of the fetch under way.
    awaits: Option<(u64, u64)>,
    /// What has been fetched in this round. It leaves in one packet, so that all of it arrives or none.
    gathered: Vec<Step>,
    gathered_bytes: usize,
}

pub struct Catchup {
    queue: QueueId,
    /// Of the real streams.
    owner: u64,
    transfers: BTreeMap<ReplicaId, Transfer>,
    rounds: u64,
    /// The follower's next letter, which vouches for all that it has written.
    reply: Option<(LogPosition, ReplicaId, Letter)>,
}

impl Catchup {
    pub fn new(queue: QueueId, owner: u64) -> Self {
        Self { queue, owner, transfers: BTreeMap::new(), rounds: 0, reply: None }
    }

    pub fn awaited(&self) -> Option<LogPosition> {
        self.reply.as_ref().map(|(mark, ..)| *mark)
    }

    pub fn advance(&mut self, group: &mut Group, traffic: &mut Traffic, now: Millis, store: &Store, post: &mut Post) {
        if let Some((_, leader, letter)) = self.reply.take_if(|(mark, ..)| store.is_safe(*mark)) {
            post.send(leader.node(), self.queue, letter);
        }
        for (follower, _) in self.transfers.extract_if(.., |follower, _| !group.needs_snapshot(*follower)) {
            traffic.0.remove(&(follower.node(), self.queue));
        }
        while let Some(follower) = group.next_laggard(now, post, |node| traffic.has_room(node, self.queue)) {
            traffic.0.insert((follower.node(), self.queue));
            self.transfers.insert(follower, Transfer::default());
            let offer = self.letter(follower, Step::Offer, group);
            group.send_bulk(follower, &[offer], post);
        }
    }

    fn letter(&mut self, to: ReplicaId, step: Step, group: &Group) -> Letter {
        self.rounds += 1;
        self.transfers.entry(to).and_modify(|transfer| transfer.round = self.rounds);
        let (from, term, round) = (group.me(), group.term(), self.rounds);
        Letter::Catchup { from, to, term, round, step }
    }

    /// Each transfer begins anew when its offer is due again.
    pub fn abandon(&mut self) {
        self.transfers.values_mut().for_each(|transfer| *transfer = Transfer::default());
    }

    /// The real streams should not grow meanwhile, or the transfer may never get to their end.
    pub fn is_gathering(&self) -> bool {
        self.transfers.values().any(|transfer| transfer.awaits.is_some())
    }

    /// The real streams must have all that the group has applied.
    pub fn receive(&mut self, letter: Letter, group: &mut Group, now: Millis, store: &mut Store, post: &mut Post) {
        let Letter::Catchup { from, to, term, round, step } = letter else { return };
        match step {
            _ if to != group.me() || term != group.term() => return,
            Step::Have { applied, ends } => {
                if let Some(transfer) = self.transfers.get_mut(&from).filter(|it| it.round == round)
                    && group.needs_snapshot(from)
                {
                    for (lane, end) in ends {
                        transfer.ends.entry(lane).and_modify(|sent| *sent = end.max(*sent)).or_insert(end);
                    }
                    group.note_catching_up(from, now);
                    match applied < group.applied() {
                        true => self.go_on(from, group, store, post),
                        false => self.finish(from, Vec::new(), group, store, post),
                    }
                }
                return;
            }
            // What it has applied by itself may have settled these since.
            Step::Records { as_of, lane, records, .. } if as_of > group.applied() => {
                for Copied { seq, weight, note, payload } in records {
                    replay::adopt(store, LaneId { owner: self.owner, lane }, seq, weight, note, &payload);
                }
            }
            Step::Records { .. } | Step::Offer => {}
        }
        let ends = store.streams_of(self.owner).map(|(stream, _)| (stream.lane, replay::end_of(store, stream)));
        let step = Step::Have { applied: group.applied(), ends: ends.collect() };
        self.reply = Some((store.mark(), from, Letter::Catchup { from: to, to: from, term, round, step }));
    }

    /// Fetches more, or ends the round. The snapshot goes along with the last records.
    fn go_on(&mut self, to: ReplicaId, group: &mut Group, store: &mut Store, post: &mut Post) {
        let transfer = self.transfers.entry(to).or_default();
        let missing = store.streams_of(self.owner).find_map(|(stream, summary)| {
            let from = transfer.ends.get(&stream.lane).copied().unwrap_or(0);
            Some((stream, store.nth_live(stream, from..u64::MAX, 0)?..summary.seqs.end))
        });
        if let Some((stream, seqs)) = missing.clone().filter(|_| transfer.gathered_bytes < STEP_BYTES / 2) {
            transfer.awaits = Some((stream.lane, seqs.start));
            return store.fetch(stream, seqs, STEP_BYTES);
        }
        transfer.gathered_bytes = 0;
        let steps = std::mem::take(&mut transfer.gathered);
        let records = Vec::from_iter(steps.into_iter().map(|step| self.letter(to, step, group)));
        match missing {
            Some(_) => group.send_bulk(to, &records, post),
            None => self.finish(to, records, group, store, post),
        }
    }

    fn finish(&mut self, to: ReplicaId, records: Vec<Letter>, group: &mut Group, store: &Store, post: &mut Post) {
        self.transfers.entry(to).and_modify(|transfer| transfer.round = 0);
        let outline = replay::outline(store, self.owner, group.log().since_base(u64::MAX).map(|it| &*it.data));
        group.send_snapshot(to, records, encode(&outline).into(), post);
    }

    pub fn load(&mut self, fetched: &FetchedRecords, group: &mut Group, store: &mut Store, post: &mut Post) {
        let (lane, mut served) = (fetched.lane.0, Vec::new());
        for (follower, transfer) in self.transfers.iter_mut().filter(|(it, _)| group.needs_snapshot(**it)) {
            if transfer.awaits.take_if(|awaits| *awaits == (lane, fetched.seqs.start)).is_some() {
                let live =
                    fetched.records.iter().filter(|it| store.is_live(LaneId { owner: self.owner, lane }, it.seq));
                let records = Vec::from_iter(live.map(Copied::of));
                transfer.gathered_bytes +=
                    records.iter().map(|it| size_of::<Copied>() + it.payload.len()).sum::<usize>();
                transfer.gathered.push(Step::Records { as_of: group.log().base().index, lane, records });
                transfer.ends.insert(lane, fetched.seqs.end);
                served.push(*follower);
            }
        }
        served.into_iter().for_each(|follower| self.go_on(follower, group, store, post));
    }
}
