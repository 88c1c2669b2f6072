//! The first bytes of every body: whose message it is, and when it was meant to be sent.

/// Identifies a message. The sequence number and the time wrap around. Both are decoded relative to the current values,
/// which are never a whole wrap ahead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// Tells this run's messages from whatever else is in a queue.
    pub run: u32,
    pub producer: u16,
    pub sequence: u32,
    /// When the message was due to be sent. Only the low 48 bits are sent, which cover 78 hours.
    pub intended_ns: u64,
}

impl Stamp {
    pub const BYTES: usize = 16;
    const TIME_MASK: u64 = (1 << 48) - 1;

    #[inline]
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let high = u64::from(self.run) << 32 | u64::from(self.sequence);
        let low = u64::from(self.producer) << 48 | self.intended_ns & Self::TIME_MASK;
        (u128::from(high) << 64 | u128::from(low)).to_le_bytes()
    }

    #[inline]
    pub fn from_bytes(bytes: [u8; Self::BYTES]) -> Self {
        let bits = u128::from_le_bytes(bytes);
        Self {
            run: (bits >> 96) as u32,
            sequence: (bits >> 64) as u32,
            producer: (bits >> 48) as u16,
            intended_ns: bits as u64 & Self::TIME_MASK,
        }
    }

    /// The stamp at the start of a body, unless the body is too short.
    #[inline]
    pub fn of_body(body: &[u8]) -> Option<Self> {
        body.first_chunk().copied().map(Self::from_bytes)
    }

    /// The intended time as a consumer reads it.
    #[inline]
    pub fn wrapped_time_ns(self) -> u64 {
        self.intended_ns & Self::TIME_MASK
    }

    #[inline]
    pub fn age_ns(self, now_ns: u64) -> u64 {
        now_ns.wrapping_sub(self.intended_ns) & Self::TIME_MASK
    }

    /// The full 64-bit sequence number, given that the producer has sent `sent` messages. It is `None` if the producer
    /// has not used this number.
    #[inline]
    pub fn sequence_among(self, sent: u64) -> Option<u64> {
        let last = sent.checked_sub(1)?;
        last.checked_sub((last as u32).wrapping_sub(self.sequence).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_stays_readable_when_its_fields_wrap() {
        let sent = Stamp { run: 9, producer: 3, sequence: u32::MAX, intended_ns: (5 << 48) - 10 };
        let received = Stamp::from_bytes(sent.to_bytes());
        assert_eq!((received.run, received.producer), (9, 3));
        assert_eq!(received.age_ns((5 << 48) + 20), 30);
        assert_eq!(received.sequence_among((2 << 32) + 100), Some((2 << 32) - 1));
        assert_eq!(received.sequence_among(100), None);
    }
}
