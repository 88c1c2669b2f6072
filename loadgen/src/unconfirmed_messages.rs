//! A producer's unconfirmed messages. The broker may answer them in any order, but each only once.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use crate::Error;

/// The intended send times of the messages that await a confirm or an RPC reply, by delivery tag.
#[derive(Default)]
pub struct UnconfirmedMessages {
    /// Every tag up to this one is answered.
    floor: u64,
    /// The intended times of the tags above `floor`, until they are answered.
    open: VecDeque<Option<u64>>,
}

impl UnconfirmedMessages {
    #[inline]
    pub fn push(&mut self, intended_ns: u64) {
        self.open.push_back(Some(intended_ns));
    }

    /// The tags that are not answered yet.
    pub fn tags(&self) -> impl Iterator<Item = u64> {
        (self.floor + 1..).zip(&self.open).filter(|(_, slot)| slot.is_some()).map(|(tag, _)| tag)
    }

    /// Calls `each` with the intended time of every message that an ack or nack settles, and counts them.
    pub fn answer(&mut self, tag: u64, multiple: bool, each: impl FnMut(u64)) -> Result<u64, Error> {
        let end = if multiple && tag == 0 { self.open.len() as u64 } else { tag.saturating_sub(self.floor) };
        if end > self.open.len() as u64 {
            return Err(Error::Unexpected("confirm of a message that was never sent"));
        }
        let start = if multiple { 0 } else { end.saturating_sub(1) };
        let count = self.answer_range(self.floor + start + 1..=self.floor + end, each);
        if count == 0 && !multiple {
            return Err(Error::Unexpected("second confirm of one message"));
        }
        Ok(count)
    }

    /// Calls `each` with the intended time of every unanswered message among `tags`, and counts them.
    pub fn answer_range(&mut self, tags: RangeInclusive<u64>, mut each: impl FnMut(u64)) -> u64 {
        let end = tags.end().saturating_sub(self.floor).min(self.open.len() as u64);
        let start = tags.start().saturating_sub(self.floor + 1).min(end);
        let mut count = 0;
        for intended_ns in self.open.range_mut(start as usize..end as usize).filter_map(Option::take) {
            each(intended_ns);
            count += 1;
        }
        while self.open.pop_front_if(|slot| slot.is_none()).is_some() {
            self.floor += 1;
        }
        count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(confirms: &mut UnconfirmedMessages, tag: u64, multiple: bool) -> Option<Vec<u64>> {
        let mut times = Vec::new();
        confirms.answer(tag, multiple, |time| times.push(time)).ok().map(|_| times)
    }

    #[test]
    fn each_message_is_settled_once_in_any_order() {
        let mut confirms = UnconfirmedMessages::default();
        for time in [10, 20, 30, 40] {
            confirms.push(time);
        }
        assert_eq!(answer(&mut confirms, 2, false), Some(vec![20]));
        assert_eq!(confirms.tags().collect::<Vec<_>>(), [1, 3, 4]);
        assert_eq!(answer(&mut confirms, 3, true), Some(vec![10, 30]));
        assert_eq!(answer(&mut confirms, 2, false), None);
        assert_eq!(answer(&mut confirms, 5, false), None);
        assert_eq!(answer(&mut confirms, 4, false), Some(vec![40]));
    }
}
