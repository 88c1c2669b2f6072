//! The credit that the broker gives a sender.
//!
//! A link that may not publish gets no more credit, and what it still sends has to wait in memory. So the credit
//! follows the size of the link's messages. It is high for small ones, and yet covers too few bytes to stop the
//! connection from being read.

use crate::limits;

/// RabbitMQ's credit, which applies until the size of the messages is known.
const FIRST_CREDIT: u32 = 170;
const CREDIT_RANGE: std::ops::RangeInclusive<usize> = 4..=4096;
const CREDIT_BYTES: usize = limits::DEFERRED_INPUT_BYTES * 3 / 4;
/// About what a waiting message takes besides its sections.
const OVERHEAD_BYTES: usize = 192;

#[derive(Debug, Default)]
pub struct LinkCredit {
    pub delivery_count: u32,
    pub left: u32,
    /// The credit of the last grant, and the deliveries and bytes that have come since.
    granted: u32,
    deliveries: usize,
    bytes: usize,
}

impl LinkCredit {
    pub fn new(delivery_count: u32) -> Self {
        Self { delivery_count, ..Self::default() }
    }

    /// Counts the start of a delivery. There must be credit left.
    #[inline]
    pub fn take_one(&mut self) {
        self.delivery_count = self.delivery_count.wrapping_add(1);
        self.left -= 1;
        self.deliveries += 1;
    }

    #[inline]
    pub fn count_bytes(&mut self, bytes: usize) {
        self.bytes += bytes;
    }

    /// A sender may raise its delivery count without sending, which uses up credit.
    pub fn follow_sender(&mut self, delivery_count: u32) {
        self.left = self.left.saturating_sub(delivery_count.wrapping_sub(self.delivery_count));
        self.delivery_count = delivery_count;
    }

    #[inline]
    pub fn is_low(&self) -> bool {
        self.left <= self.granted / 2
    }

    /// Credit is never taken back, since the sender may already have used it.
    pub fn renew(&mut self) {
        let fitting = self.bytes.checked_div(self.deliveries).map(|size| CREDIT_BYTES / (size + OVERHEAD_BYTES));
        let wanted =
            fitting.map_or(FIRST_CREDIT, |count| count.clamp(*CREDIT_RANGE.start(), *CREDIT_RANGE.end()) as u32);
        *self = Self { left: self.left.max(wanted), granted: wanted, ..Self::new(self.delivery_count) };
    }
}
