//! Bounds the bytes that queues send to the consumers of one connection ahead of its socket.
//!
//! Each consumer has a byte credit with its queue. The credit is returned while the socket keeps up, and withheld while
//! it does not. So a consumer that stops reading holds a bounded amount, and delays nobody.

use crate::limits;

/// Whether a connection's socket keeps up with its output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Congestion {
    Clear,
    Congested,
}

#[derive(Debug)]
pub struct DeliveryWindow {
    consumers: u32,
    /// The most byte credit that the shard lets a new consumer have.
    share_bytes: usize,
    /// The weight of the deliveries whose byte credit has not been returned to their queues.
    owed_bytes: usize,
    /// Whether some of that credit is withheld because of congestion.
    is_withholding: bool,
}

impl Default for DeliveryWindow {
    fn default() -> Self {
        Self { consumers: 0, share_bytes: limits::CONGESTED_BYTES, owed_bytes: 0, is_withholding: false }
    }
}

impl DeliveryWindow {
    pub fn consumers(&self) -> usize {
        self.consumers as usize
    }

    pub fn set_share(&mut self, bytes: usize) {
        self.share_bytes = bytes;
    }

    /// Returns the new consumer's byte credit. The more consumers share a socket, the less each gets.
    pub fn add_consumer(&mut self) -> usize {
        self.consumers += 1;
        (4 * limits::CONSUMER_CREDIT_BYTES / self.consumers())
            .max(limits::CONSUMER_MIN_CREDIT_BYTES)
            .min(self.share_bytes)
    }

    pub fn remove_consumer(&mut self, owed_bytes: usize) {
        self.consumers -= 1;
        self.repay(owed_bytes);
    }

    #[inline]
    pub fn owed_bytes(&self) -> usize {
        self.owed_bytes
    }

    #[inline]
    pub fn owe(&mut self, bytes: usize) {
        self.owed_bytes += bytes;
    }

    #[inline]
    pub fn repay(&mut self, bytes: usize) {
        self.owed_bytes -= bytes;
    }

    #[inline]
    pub fn is_withholding(&self) -> bool {
        self.is_withholding
    }

    pub fn withhold(&mut self) {
        self.is_withholding = true;
    }

    pub fn stop_withholding(&mut self) {
        self.is_withholding = false;
    }
}
