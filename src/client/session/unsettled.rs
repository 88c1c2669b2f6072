//! A session's delivery tags, and the deliveries that the client has yet to settle.

use super::ack_timeout::AckDeadline;
use crate::collections::ChunkedMap;
use crate::command::Receipt;
use crate::id::QueueHandle;
use crate::refusal::{Refusal, RefusalKind};
use crate::statistics::CountedQueueType;

/// How many deliveries are settled at once. The others follow in later turns.
const SETTLED_AT_ONCE: usize = 4096;

/// The deliveries that a client settles together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeliveryTags {
    One(u64),
    /// This delivery, which must be unsettled, and all unsettled ones before it.
    UpTo(u64),
    All,
}

#[derive(Clone, Copy, Debug)]
pub struct UnsettledDelivery {
    pub queue: QueueHandle,
    pub queue_type: CountedQueueType,
    pub receipt: Receipt,
    /// Whether it went to a consumer, and so counts towards a global prefetch.
    pub is_prefetched: bool,
    pub deadline: AckDeadline,
}

#[derive(Debug, Default)]
pub struct UnsettledDeliveries {
    last_tag: u64,
    by_tag: ChunkedMap<UnsettledDelivery>,
}

impl UnsettledDeliveries {
    pub fn len(&self) -> usize {
        self.by_tag.len()
    }

    pub fn last_tag(&self) -> u64 {
        self.last_tag
    }

    /// Every delivery gets a tag, also one that needs no ack.
    #[inline]
    pub fn next_tag(&mut self) -> u64 {
        self.last_tag += 1;
        self.last_tag
    }

    #[inline(always)]
    pub fn push(&mut self, tag: u64, delivery: UnsettledDelivery) {
        debug_assert_eq!(tag, self.last_tag, "deliveries are added in the order of their tags");
        self.by_tag.push(tag, delivery);
    }

    /// Removes the deliveries, and passes each to `take`. If they are too many for one turn, this returns the last of
    /// their tags, for [`UnsettledDeliveries::take_through`].
    #[inline(always)]
    pub fn take(
        &mut self,
        tags: DeliveryTags,
        mut take: impl FnMut(u64, &UnsettledDelivery),
    ) -> Result<Option<u64>, Refusal> {
        let last_tag = match tags {
            DeliveryTags::One(tag) => {
                match self.by_tag.first().filter(|(first, _)| *first == tag) {
                    Some((_, delivery)) => {
                        take(tag, delivery);
                        self.by_tag.pop_first();
                    }
                    None => take(tag, &self.by_tag.remove(tag).ok_or_else(|| unknown_tag(tag))?),
                }
                return Ok(None);
            }
            DeliveryTags::UpTo(tag) if self.by_tag.get(tag).is_none() => return Err(unknown_tag(tag)),
            DeliveryTags::UpTo(tag) => tag,
            DeliveryTags::All => self.last_tag,
        };
        let is_done = self.take_through(last_tag, SETTLED_AT_ONCE, take);
        Ok((!is_done).then_some(last_tag))
    }

    /// Removes at most `most` of the deliveries up to `last_tag`. Returns whether that was all of them.
    #[inline(always)]
    pub fn take_through(&mut self, last_tag: u64, most: usize, mut take: impl FnMut(u64, &UnsettledDelivery)) -> bool {
        let mut taken = 0;
        while let Some((tag, delivery)) = self.by_tag.first().filter(|(tag, _)| *tag <= last_tag) {
            if taken == most {
                return false;
            }
            take(tag, delivery);
            self.by_tag.pop_first();
            taken += 1;
        }
        true
    }

    /// Puts back a delivery that was taken, for a rollback.
    pub fn restore(&mut self, tag: u64, delivery: UnsettledDelivery) {
        debug_assert!(self.by_tag.get(tag).is_none(), "a delivery is taken only once");
        self.by_tag.insert(tag, delivery);
    }

    pub fn first_deadline(&self) -> Option<AckDeadline> {
        self.by_tag.values().map(|delivery| delivery.deadline).min()
    }
}

#[cold]
fn unknown_tag(tag: u64) -> Refusal {
    RefusalKind::Invalid.because(format!("unknown delivery tag {tag}"))
}
