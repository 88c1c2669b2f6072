//! A double-ended queue in chunks, so that neither growing nor freeing it ever costs much at once.

use std::collections::VecDeque;

const CHUNK_ITEMS: usize = 512;

#[derive(Debug)]
pub struct Fifo<T> {
    /// Empty only if everything is. A short queue lives here alone and allocates nothing in steady state.
    front: VecDeque<T>,
    /// None of these is empty.
    rest: VecDeque<VecDeque<T>>,
}

impl<T> Default for Fifo<T> {
    fn default() -> Self {
        Self { front: VecDeque::new(), rest: VecDeque::new() }
    }
}

impl<T> Fifo<T> {
    #[inline]
    pub fn push_back(&mut self, item: T) {
        let last = self.rest.back_mut().unwrap_or(&mut self.front);
        if last.len() < CHUNK_ITEMS {
            last.push_back(item);
        } else {
            let mut chunk = VecDeque::with_capacity(CHUNK_ITEMS);
            chunk.push_back(item);
            self.rest.push_back(chunk);
        }
    }

    #[inline]
    pub fn pop_front(&mut self) -> Option<T> {
        let item = self.front.pop_front();
        if self.front.is_empty()
            && let Some(next) = self.rest.pop_front()
        {
            self.front = next;
        }
        item
    }

    pub fn iter_mut(&mut self) -> impl DoubleEndedIterator<Item = &mut T> {
        self.front.iter_mut().chain(self.rest.iter_mut().flatten())
    }

    /// Gives back the memory of a queue that was once longer.
    pub fn shrink(&mut self) {
        if self.front.is_empty() {
            *self = Self::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_holds_across_chunks() {
        let mut fifo = Fifo::default();
        (0..2000).for_each(|number| fifo.push_back(number));
        assert!((0..700).all(|number| fifo.pop_front() == Some(number)));
        (2000..3000).for_each(|number| fifo.push_back(number));
        assert!(std::iter::from_fn(|| fifo.pop_front()).eq(700..3000));
    }
}
