//! What has been published to the streams, and at which offsets readers have found it.

use std::collections::BTreeMap;

use fastrand::Rng;

pub type Check = Result<(), String>;

/// Retention drops segments only from the second.
pub const STREAMS: [&str; 2] = ["kept", "trimmed"];
pub const TRIMMED: usize = 1;
pub const PUBLISHER_NAMES: [&str; 2] = ["left", "right"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Publisher {
    /// A connection that sends nothing twice.
    Unnamed(usize),
    /// Any number of connections, each of which begins with the first message that has not been confirmed.
    Named(usize),
}

#[derive(Debug)]
struct MessageRecord {
    stream: usize,
    publisher: Publisher,
    is_confirmed: bool,
    offset: Option<u64>,
}

/// Where a reader starts, and what it must then get first.
#[derive(Clone, Copy, Debug)]
pub enum Start {
    First,
    Next,
    Offset(u64),
    /// The time of a chunk that has been seen, and that chunk's first offset.
    Time(u64, u64),
}

/// How far one reader has come.
pub struct Reading {
    pub stream: usize,
    pub start: Start,
    pub first: Option<u64>,
    pub next: Option<u64>,
}

#[derive(Default)]
pub struct StreamLedger {
    records: Vec<MessageRecord>,
    at_offset: [BTreeMap<u64, usize>; STREAMS.len()],
    chunk_times: [BTreeMap<u64, u64>; STREAMS.len()],
    /// The messages of each named publisher on each stream. A message's index is its publishing id.
    named: BTreeMap<(usize, usize), Vec<usize>>,
    /// For each stream and name, the highest offset that a query has returned. Nobody ever stores a lower one.
    pub stored_offsets: BTreeMap<(usize, String), u64>,
    pub users: usize,
}

pub fn body(id: usize) -> Vec<u8> {
    id.to_be_bytes().repeat([1, 3, 40, 300][id * 7 % 11 % 4])
}

impl StreamLedger {
    pub fn issue(&mut self, stream: usize, publisher: Publisher) -> usize {
        self.records.push(MessageRecord { stream, publisher, is_confirmed: false, offset: None });
        self.records.len() - 1
    }

    /// The message that a named publisher sends under this publishing id.
    pub fn named_message(&mut self, stream: usize, name: usize, publishing_id: u64) -> usize {
        if self.named.entry((stream, name)).or_default().len() as u64 == publishing_id {
            let id = self.issue(stream, Publisher::Named(name));
            self.named.entry((stream, name)).or_default().push(id);
        }
        self.named[&(stream, name)][publishing_id as usize]
    }

    pub fn first_unconfirmed(&self, stream: usize, name: usize) -> u64 {
        let messages = self.named.get(&(stream, name)).into_iter().flatten();
        messages.take_while(|id| self.records[**id].is_confirmed).count() as u64
    }

    pub fn confirm(&mut self, id: usize) {
        self.records[id].is_confirmed = true;
    }

    pub fn confirmed_count(&self) -> usize {
        self.records.iter().filter(|record| record.is_confirmed).count()
    }

    pub fn choose_start(&self, stream: usize, random: &mut Rng) -> Start {
        match (random.u8(..5), random.choice(&self.at_offset[stream]), random.choice(&self.chunk_times[stream])) {
            (0, ..) => Start::Next,
            (1..3, Some((offset, _)), _) => Start::Offset(*offset),
            (3, _, Some((offset, time))) => Start::Time(*time, *offset),
            _ => Start::First,
        }
    }

    /// Checks the start of a chunk. A chunk may begin before the offset that its reader has asked for.
    pub fn read_chunk(&mut self, reading: &mut Reading, first_offset: u64, records: u32, time: u64) -> Check {
        if self.chunk_times[reading.stream].insert(first_offset, time).is_some_and(|former| former != time) {
            return Err(format!("the chunk at {first_offset} has changed its time"));
        }
        match reading.start {
            Start::Offset(offset) if (first_offset..first_offset + u64::from(records)).contains(&offset) => {
                reading.start = Start::Offset(first_offset);
            }
            Start::Time(wanted, _) if time < wanted => return Err(format!("the chunk at {first_offset} is too old")),
            _ => {}
        }
        Ok(())
    }

    pub fn read(&mut self, reading: &mut Reading, offset: u64, found: &[u8]) -> Check {
        let expected = match (reading.next, reading.start) {
            (Some(offset), _) | (None, Start::Offset(offset)) => offset..=offset,
            (None, Start::First) => 0..=0,
            (None, Start::Time(_, latest)) => 0..=latest,
            (None, Start::Next) => 0..=u64::MAX,
        };
        if offset < *expected.start() || offset > *expected.end() && reading.stream != TRIMMED {
            return Err(format!("a reader from {:?} gets {offset} and not {expected:?}", reading.start));
        }
        reading.first.get_or_insert(offset);
        reading.next = Some(offset + 1);
        let id = usize::from_be_bytes(*found.first_chunk().ok_or("a message is cut short")?);
        let record = self.records.get_mut(id).filter(|record| record.stream == reading.stream && found == body(id));
        let record = record.ok_or("a message was never published")?;
        if let Some(former) = record.offset.replace(offset).filter(|former| *former != offset) {
            return Err(format!("message {id} was at {former}, and now is at {offset}"));
        }
        match self.at_offset[reading.stream].insert(offset, id) {
            Some(former) if former != id => Err(format!("message {former} is lost: {id} has its offset {offset}")),
            _ => Ok(()),
        }
    }

    /// The reader has read from the first message to the end, after all publishers had gone.
    pub fn check_whole(&self, reading: &Reading) -> Check {
        let at_offset = &self.at_offset[reading.stream];
        if let Some((offset, id)) = at_offset.range(reading.next.unwrap_or(0)..).next() {
            return Err(format!("message {id} is lost, after it was read at {offset}"));
        }
        let mut last_of = BTreeMap::new();
        for id in at_offset.values() {
            if last_of.insert(self.records[*id].publisher, *id).is_some_and(|last| last > *id) {
                return Err(format!("message {id} is out of order"));
            }
        }
        // Retention can have dropped a message only if none that its publisher had sent earlier is still there.
        let mut first_kept_of = BTreeMap::new();
        for (_, id) in at_offset.range(reading.first.unwrap_or(0)..) {
            first_kept_of.entry(self.records[*id].publisher).or_insert(*id);
        }
        for (id, record) in self.records.iter().enumerate().filter(|(_, it)| it.stream == reading.stream) {
            let may_be_dropped =
                reading.first > Some(0) && first_kept_of.get(&record.publisher).is_none_or(|first| id < *first);
            if record.is_confirmed && record.offset.is_none() && !may_be_dropped {
                return Err(format!("confirmed message {id} is lost: {record:?}"));
            }
        }
        Ok(())
    }
}
