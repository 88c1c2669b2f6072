//! The publishes that wait for their queues' word. Verdicts go out in order, so `multiple` never covers an open one.

use std::collections::VecDeque;
use std::num::NonZeroU64;

use crate::protocol::Method;

#[derive(Debug)]
struct Open {
    shards_to_answer: u32,
    refused: bool,
}

#[derive(Debug, Default)]
pub struct Confirms {
    /// The number of the last publish whose verdict has been given.
    decided: u64,
    open: VecDeque<Open>,
}

impl Confirms {
    #[inline]
    pub fn next_number(&self) -> NonZeroU64 {
        NonZeroU64::MIN.saturating_add(self.decided + self.open.len() as u64)
    }

    pub fn decided(&self) -> u64 {
        self.decided
    }

    pub fn open_count(&self) -> usize {
        self.open.len()
    }

    #[inline]
    pub fn add(&mut self, shards_to_answer: u32) {
        self.open.push_back(Open { shards_to_answer, refused: false });
    }

    pub fn expect(&mut self, number: u64, more_answers: u32) {
        self.open[(number - self.decided - 1) as usize].shards_to_answer += more_answers;
    }

    #[inline]
    pub fn answer(&mut self, number: u64, taken: bool) {
        let open = &mut self.open[(number - self.decided - 1) as usize];
        open.shards_to_answer -= 1;
        open.refused |= !taken;
    }

    /// The `basic.ack` or `basic.nack` for the next run of publishes with one verdict.
    pub fn next_verdict(&mut self) -> Option<Method<'static>> {
        let refused = self.open.front()?.refused;
        let count = self.open.iter().take_while(|open| open.shards_to_answer == 0 && open.refused == refused).count();
        self.open.drain(..count);
        self.decided += count as u64;
        let (delivery_tag, multiple) = (self.decided, count > 1);
        (count > 0).then_some(match refused {
            false => Method::BasicAck { delivery_tag, multiple },
            true => Method::BasicNack { delivery_tag, multiple, requeue: false },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn multiple_never_covers_a_publish_that_is_still_open() {
        let mut confirms = Confirms::default();
        [1, 2, 0, 1].into_iter().for_each(|shards| confirms.add(shards));
        [1, 2, 4].into_iter().for_each(|number| confirms.answer(number, true));
        assert_eq!(confirms.next_verdict(), Some(Method::BasicAck { delivery_tag: 1, multiple: false }));
        assert_eq!(confirms.next_verdict(), None);
        confirms.answer(2, true);
        assert_eq!(confirms.next_verdict(), Some(Method::BasicAck { delivery_tag: 4, multiple: true }));
    }

    #[test]
    fn one_refusal_nacks_a_publish_that_other_shards_took() {
        let mut confirms = Confirms::default();
        confirms.add(2);
        confirms.answer(1, false);
        confirms.answer(1, true);
        assert_eq!(
            confirms.next_verdict(),
            Some(Method::BasicNack { delivery_tag: 1, multiple: false, requeue: false })
        );
    }
}
