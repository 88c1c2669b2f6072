//! A first-in, first-out list of entries in memory. It is kept in chunks, so that neither growing nor freeing a long
//! list costs much at once.

use std::collections::VecDeque;
use std::ops::Range;

use crate::message::MessageCopier;
use crate::queue::queue_entry::QueueEntry;

const CHUNK_ENTRIES: usize = 512;

/// A deque of entries that also sums their memory and their body sizes.
#[derive(Debug, Default)]
pub struct EntryDeque {
    /// Empty only if the whole deque is. A short deque uses only this chunk, and allocates nothing in steady state.
    front: VecDeque<QueueEntry>,
    /// None of these is empty.
    rest: VecDeque<VecDeque<QueueEntry>>,
    weight: usize,
    body_bytes: u64,
}

impl EntryDeque {
    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn body_bytes(&self) -> u64 {
        self.body_bytes
    }

    #[inline]
    pub fn front(&self) -> Option<&QueueEntry> {
        self.front.front()
    }

    pub fn back(&self) -> Option<&QueueEntry> {
        self.rest.back().unwrap_or(&self.front).back()
    }

    pub fn len(&self) -> usize {
        self.chunks().map(VecDeque::len).sum()
    }

    fn chunks(&self) -> impl Iterator<Item = &VecDeque<QueueEntry>> {
        [&self.front].into_iter().chain(&self.rest)
    }

    /// Iterates from the entry at index `skip`. Whole chunks are skipped at once.
    pub fn iter_from(&self, mut skip: usize) -> impl Iterator<Item = &QueueEntry> {
        self.chunks().flat_map(move |chunk| {
            let start = skip.min(chunk.len());
            skip -= start;
            chunk.range(start..)
        })
    }

    pub fn remove(&mut self, position: u64) -> Option<QueueEntry> {
        let index = self.chunks().position(|chunk| chunk.back().is_some_and(|last| position <= last.position))?;
        let chunk = if index == 0 { &mut self.front } else { &mut self.rest[index - 1] };
        let entry = chunk.remove(chunk.binary_search_by_key(&position, |entry| entry.position).ok()?)?;
        self.weight -= entry.weight();
        self.body_bytes -= u64::from(entry.body_bytes);
        self.rest.retain(|chunk| !chunk.is_empty());
        if self.front.is_empty() {
            self.front = self.rest.pop_front().unwrap_or_default();
        }
        self.check_sums();
        Some(entry)
    }

    pub fn reserve(&mut self, entries: usize) {
        if self.front.is_empty() {
            self.front.reserve_exact(entries.min(CHUNK_ENTRIES));
        }
    }

    #[inline(always)]
    pub fn push(&mut self, entry: QueueEntry) {
        self.weight += entry.weight();
        self.body_bytes += u64::from(entry.body_bytes);
        let last = self.rest.back_mut().unwrap_or(&mut self.front);
        if last.len() < CHUNK_ENTRIES {
            last.push_back(entry);
        } else {
            let mut chunk = VecDeque::with_capacity(CHUNK_ENTRIES);
            chunk.push_back(entry);
            self.rest.push_back(chunk);
        }
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<QueueEntry> {
        let entry = self.front.pop_front()?;
        self.weight -= entry.weight();
        self.body_bytes -= u64::from(entry.body_bytes);
        if self.front.is_empty()
            && let Some(next) = self.rest.pop_front()
        {
            self.front = next;
        }
        self.check_sums();
        Some(entry)
    }

    #[inline]
    fn check_sums(&self) {
        debug_assert!(
            !self.front.is_empty() || self.weight == 0 && self.body_bytes == 0,
            "an empty deque has no bytes"
        );
    }

    /// Copies the messages at these positions, which are among the last, out of their receive buffers.
    pub fn detach(&mut self, positions: &Range<u64>, copier: &mut MessageCopier) {
        let newest_first = self.front.iter_mut().chain(self.rest.iter_mut().flatten()).rev();
        let pending_detach = newest_first.take_while(|entry| entry.position >= positions.start);
        let messages =
            pending_detach.filter(|entry| entry.position < positions.end).filter_map(|entry| entry.message.as_mut());
        for message in messages {
            copier.detach(message);
        }
    }

    /// Frees the memory of an empty deque that was once longer.
    pub fn shrink(&mut self) {
        if self.front.is_empty() {
            *self = Self::default();
        }
    }

    pub fn into_entries(mut self) -> impl Iterator<Item = QueueEntry> + Send {
        std::iter::from_fn(move || self.pop())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::Message;

    #[test]
    fn order_holds_across_chunks() {
        let mut deque = EntryDeque::default();
        let message = Message::new(b"", b"", &[0, 0], b"body").unwrap();
        for position in 0..2000 {
            deque.push(QueueEntry::new(message.clone(), position));
        }
        assert!((0..700).all(|position| deque.pop().unwrap().position == position));
        for position in 2000..3000 {
            deque.push(QueueEntry::new(message.clone(), position));
        }
        assert_eq!(deque.body_bytes(), 4 * 2300);
        assert!(deque.into_entries().map(|entry| entry.position).eq(700..3000));
    }
}
