//! A channel's delivery tags, and which of them the client has yet to settle.

use std::collections::VecDeque;

use super::ack_timeout::AckDeadline;
use crate::command::Receipt;
use crate::id::QueueHandle;
use crate::protocol::{Refusal, ReplyCode};

#[derive(Clone, Copy, Debug)]
pub struct Unsettled {
    pub queue: QueueHandle,
    pub receipt: Receipt,
    /// Whether it went to a consumer, and so counts towards a global prefetch.
    pub is_prefetched: bool,
    pub deadline: AckDeadline,
}

#[derive(Debug, Default)]
pub struct Deliveries {
    last_tag: u64,
    /// In order of tag. One that is settled out of order leaves a gap, but never at the front.
    unsettled: VecDeque<(u64, Option<Unsettled>)>,
    gaps: usize,
}

impl Deliveries {
    pub fn unsettled_count(&self) -> usize {
        self.unsettled.len() - self.gaps
    }

    /// Gives out the next tag. `unsettled` is `None` for a delivery that needs no ack.
    #[inline]
    pub fn add(&mut self, unsettled: Option<Unsettled>) -> u64 {
        self.last_tag += 1;
        if unsettled.is_some() {
            self.unsettled.push_back((self.last_tag, unsettled));
        }
        self.last_tag
    }

    /// Removes what an ack, nack or reject covers. With `multiple`, tag 0 means everything.
    #[inline]
    pub fn take(&mut self, tag: u64, multiple: bool, mut each: impl FnMut(u64, Unsettled)) -> Result<(), Refusal> {
        let covered = match (tag, multiple) {
            (0, true) => 0..self.unsettled.len(),
            (_, true) => 0..self.index_of(tag)? + 1,
            (_, false) => self.index_of(tag).map(|index| index..index + 1)?,
        };
        for (tag, unsettled) in self.unsettled.range_mut(covered) {
            if let Some(unsettled) = unsettled.take() {
                self.gaps += 1;
                each(*tag, unsettled);
            }
        }
        while self.unsettled.pop_front_if(|(_, unsettled)| unsettled.is_none()).is_some() {
            self.gaps -= 1;
        }
        if 2 * self.gaps > self.unsettled.len() {
            self.remove_gaps();
        }
        Ok(())
    }

    /// Undoes [`Deliveries::take`], for a rollback.
    pub fn restore(&mut self, taken: impl Iterator<Item = (u64, Unsettled)>) {
        self.remove_gaps();
        self.unsettled.extend(taken.map(|(tag, unsettled)| (tag, Some(unsettled))));
        self.unsettled.make_contiguous().sort_by_key(|(tag, _)| *tag);
    }

    pub fn first_deadline(&self) -> Option<AckDeadline> {
        self.unsettled.iter().filter_map(|(_, unsettled)| Some(unsettled.as_ref()?.deadline)).min()
    }

    fn remove_gaps(&mut self) {
        self.unsettled.retain(|(_, unsettled)| unsettled.is_some());
        self.gaps = 0;
    }

    #[inline]
    fn index_of(&self, tag: u64) -> Result<usize, Refusal> {
        if self.unsettled.front().is_some_and(|(oldest, _)| *oldest == tag) {
            return Ok(0);
        }
        let index = self.unsettled.binary_search_by_key(&tag, |(tag, _)| *tag).ok();
        index
            .filter(|index| self.unsettled[*index].1.is_some())
            .ok_or_else(|| ReplyCode::PreconditionFailed.because(format!("unknown delivery tag {tag}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::connection::channel::ack_timeout::AckTimeout;
    use crate::id::{QueueId, ShardId};

    #[test]
    fn one_old_unacked_delivery_does_not_make_the_list_grow() {
        let queue = QueueHandle { shard: ShardId(0), id: QueueId(1) };
        let deadline = AckTimeout::NONE.starting(0);
        let (mut deliveries, unsettled) =
            (Deliveries::default(), Unsettled { queue, receipt: Receipt(0), is_prefetched: true, deadline });
        deliveries.add(Some(unsettled));
        for _ in 0..1000 {
            let tag = deliveries.add(Some(unsettled));
            deliveries.take(tag, false, |_, _| ()).unwrap();
        }
        assert!(deliveries.unsettled.len() <= 3);
        let mut left = Vec::new();
        deliveries.take(0, true, |tag, _| left.push(tag)).unwrap();
        assert_eq!(left, [1]);
    }
}
