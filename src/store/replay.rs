//! Brings the real streams of a replica up to date: from the texts of scripts, or from another replica's records.
//!
//! A seq stands for the same record on every replica, and a stream only grows at its end. So a record that a stream
//! already has, or has passed, is left out.

use std::collections::BTreeMap;
use std::ops::Range;

use super::format::Fields;
use super::ranges::Ranges;
use super::record::{LaneEntry, LaneId, RecordNote};
use super::script::{Step, next_step, steps};
use super::state::Store;

/// What is live in one lane.
#[derive(Debug, Default)]
pub struct Outline {
    pub seqs: Vec<Range<u64>>,
    pub weight: u64,
    /// The first seq that is yet to be replayed. Another replica may have copied records from there on already.
    pub next_born: Option<u64>,
}

/// Whether every step of `text` can be decoded. Only such a text may be replayed.
pub fn is_readable(text: &[u8]) -> bool {
    let mut rest = Fields(text);
    while !rest.0.is_empty() {
        if next_step(&mut rest).is_none() {
            return false;
        }
    }
    true
}

/// Writes only those records that outlive all of `texts`. Returns a seq above all that they use.
pub fn replay<'a>(store: &mut Store, owner: u64, texts: impl Iterator<Item = &'a [u8]> + Clone) -> u64 {
    let (mut born, mut settled, mut weights) = (BTreeMap::<_, Ranges>::new(), Vec::new(), BTreeMap::new());
    let mut fresh_seq = 0;
    for (lane, step) in texts.clone().flat_map(steps) {
        match step {
            Step::Append { seq, .. } => {
                born.entry(lane).or_default().push(seq..seq + 1);
                fresh_seq = fresh_seq.max(seq + 1);
            }
            Step::Settle(seqs) => settled.push((lane, seqs)),
            Step::Weigh(weight) => _ = weights.insert(lane, weight),
        }
    }
    for (lane, seqs) in &settled {
        born.entry(*lane).or_default().remove(seqs.clone());
    }
    for (lane, step) in texts.flat_map(steps) {
        if let Step::Append { seq, weight, note, payload } = step
            && born[&lane].contains(seq)
        {
            adopt(store, LaneId { owner, lane }, seq, weight, note, payload);
        }
    }
    settled.into_iter().for_each(|(lane, seqs)| store.settle(LaneId { owner, lane }, seqs, 0));
    weights.into_iter().for_each(|(lane, weight)| store.set_weight(LaneId { owner, lane }, weight));
    fresh_seq
}

/// The seq after the last that the stream has had, or 0 if nothing in it is live.
pub fn end_of(store: &Store, stream: LaneId) -> u64 {
    store.liveness(stream).map_or(0, |liveness| liveness.end)
}

pub fn adopt(store: &mut Store, stream: LaneId, seq: u64, weight: u32, note: RecordNote, payload: &[u8]) {
    if seq >= end_of(store, stream) {
        store.reserve_at(stream, seq);
        store.append(&[LaneEntry { stream, seq, weight, note }], &[payload]);
    }
}

/// By lane. `later` has the texts that follow those which have been replayed.
pub fn outline<'a>(store: &Store, owner: u64, later: impl Iterator<Item = &'a [u8]>) -> BTreeMap<u64, Outline> {
    let describe = |(stream, _): (LaneId, _)| {
        let liveness = store.liveness(stream)?;
        Some((stream.lane, Outline { seqs: liveness.seqs.all().collect(), weight: liveness.weight, next_born: None }))
    };
    let mut outlines = BTreeMap::from_iter(store.streams_of(owner).filter_map(describe));
    for (lane, step) in later.flat_map(steps) {
        if let Step::Append { seq, .. } = step {
            outlines.entry(lane).or_default().next_born.get_or_insert(seq);
        }
    }
    outlines
}

/// Settles all that has died by another replica's `outlines`.
pub fn trim(store: &mut Store, owner: u64, outlines: &BTreeMap<u64, Outline>) {
    for (stream, _) in Vec::from_iter(store.streams_of(owner)) {
        let (empty, mut start) = (Outline::default(), 0);
        let Outline { seqs, weight, next_born } = outlines.get(&stream.lane).unwrap_or(&empty);
        let end = next_born.unwrap_or(u64::MAX);
        for live in seqs.iter().take_while(|live| live.start < end).chain([&(end..end)]) {
            store.settle(stream, std::mem::replace(&mut start, live.end).min(end)..live.start, 0);
        }
        store.set_weight(stream, *weight);
    }
}
