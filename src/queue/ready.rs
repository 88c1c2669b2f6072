//! The messages that wait for a consumer, in order of position.

use std::collections::BTreeMap;
use std::ops::Range;

use super::entry::Entry;
use super::fifo::Fifo;
use crate::message::Copier;

#[derive(Debug, Default)]
pub struct Ready {
    /// Those that came back from a consumer. They all precede `fresh`, because they were taken from its front.
    returned: BTreeMap<u64, Entry>,
    fresh: Fifo<Entry>,
    count: usize,
}

impl Ready {
    pub fn len(&self) -> usize {
        self.count
    }

    #[inline]
    pub fn push(&mut self, entry: Entry) {
        self.count += 1;
        self.fresh.push_back(entry);
    }

    pub fn put_back(&mut self, mut entry: Entry) {
        Copier::default().detach(&mut entry.message);
        self.count += 1;
        self.returned.insert(entry.position, entry);
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Entry> {
        let entry = self.returned.pop_first().map(|(_, entry)| entry).or_else(|| self.fresh.pop_front())?;
        self.count -= 1;
        Some(entry)
    }

    pub fn detach(&mut self, positions: Range<u64>, copier: &mut Copier) {
        let recent = self.fresh.iter_mut().rev().take_while(|entry| entry.position >= positions.start);
        recent.filter(|entry| entry.position < positions.end).for_each(|entry| copier.detach(&mut entry.message));
    }

    pub fn shrink(&mut self) {
        self.fresh.shrink();
    }
}

/// Messages that were purged or deleted. They are freed a few at a time, so that a long queue holds up nobody.
#[derive(Debug, Default)]
pub struct Discarded(Vec<Ready>);

impl Discarded {
    pub(super) fn add(&mut self, ready: Ready) {
        self.0.extend((ready.len() > 0).then_some(ready));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn free(&mut self, at_most: usize) {
        for _ in 0..at_most {
            let Some(ready) = self.0.last_mut() else { return };
            if ready.pop().is_none() {
                self.0.pop();
            }
        }
    }
}
