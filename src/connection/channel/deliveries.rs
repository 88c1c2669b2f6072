//! A channel's delivery tags, and which of them the client has yet to settle.

use super::ack_timeout::AckDeadline;
use crate::collections::ChunkedMap;
use crate::command::Receipt;
use crate::id::QueueHandle;
use crate::protocol::{Refusal, ReplyCode};

/// How many deliveries an ack or nack with `multiple` settles at once. The others follow in later turns.
const SETTLED_AT_ONCE: usize = 4096;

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
    unsettled: ChunkedMap<Unsettled>,
}

impl Deliveries {
    pub fn unsettled_count(&self) -> usize {
        self.unsettled.len()
    }

    pub fn last_tag(&self) -> u64 {
        self.last_tag
    }

    /// Gives out the next tag. `unsettled` is `None` for a delivery that needs no ack.
    #[inline]
    pub fn add(&mut self, unsettled: Option<Unsettled>) -> u64 {
        self.last_tag += 1;
        if let Some(unsettled) = unsettled {
            self.unsettled.push(self.last_tag, unsettled);
        }
        self.last_tag
    }

    /// Removes what an ack, nack or reject covers. With `multiple`, tag 0 means everything. If that is too much at
    /// once, this returns the last tag that is covered, for [`Deliveries::take_through`].
    #[inline]
    pub fn take(
        &mut self,
        tag: u64,
        multiple: bool,
        mut each: impl FnMut(u64, Unsettled),
    ) -> Result<Option<u64>, Refusal> {
        let unknown = || ReplyCode::PreconditionFailed.because(format!("unknown delivery tag {tag}"));
        if !multiple {
            each(tag, self.unsettled.remove(tag).ok_or_else(unknown)?);
            return Ok(None);
        }
        let last = if tag == 0 { self.last_tag } else { self.unsettled.get(tag).map(|_| tag).ok_or_else(unknown)? };
        Ok((!self.take_through(last, SETTLED_AT_ONCE, each)).then_some(last))
    }

    /// Removes at most `most` of the deliveries up to the tag `last`. Returns whether that was all of them.
    #[inline]
    pub fn take_through(&mut self, last: u64, most: usize, mut each: impl FnMut(u64, Unsettled)) -> bool {
        let mut taken = 0;
        while self.unsettled.first().is_some_and(|(tag, _)| tag <= last) {
            if taken == most {
                return false;
            }
            if let Some((tag, unsettled)) = self.unsettled.pop_first() {
                each(tag, unsettled);
            }
            taken += 1;
        }
        true
    }

    /// Undoes [`Deliveries::take`] for one delivery, for a rollback.
    pub fn restore(&mut self, tag: u64, unsettled: Unsettled) {
        self.unsettled.insert(tag, unsettled);
    }

    pub fn first_deadline(&self) -> Option<AckDeadline> {
        self.unsettled.values().map(|unsettled| unsettled.deadline).min()
    }
}
