//! What a worker gives a producer or consumer for one turn, and what it gets back.

use crate::Stats;

/// What a producer or consumer may use during one turn: the time, the output buffer and the thread's statistics.
pub struct Turn<'a> {
    pub now_ns: u64,
    pub out: &'a mut Vec<u8>,
    pub stats: &'a mut Stats,
}

/// When a connection needs its next turn even if its socket stays quiet. Times are in nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct Wake {
    /// A time that may be missed by a millisecond, such as that of the next heartbeat.
    pub roughly_at: Option<u64>,
    /// A time that the thread spins for rather than miss, such as that of the next scheduled publish.
    pub exactly_at: Option<u64>,
    /// Wake when any consumer has received something.
    pub on_arrival: bool,
    /// Wake when the socket has taken all output.
    pub on_flush: bool,
}

impl Wake {
    pub const NOW: Self = Self::roughly(0);

    pub const fn roughly(at_ns: u64) -> Self {
        Self { roughly_at: Some(at_ns), exactly_at: None, on_arrival: false, on_flush: false }
    }

    /// Whether a turn is due without an event of the socket. Arrivals are not announced, so who waits for one looks in
    /// every round.
    #[inline]
    pub fn is_due(&self, now_ns: u64) -> bool {
        self.on_arrival || [self.roughly_at, self.exactly_at].iter().flatten().any(|at_ns| *at_ns <= now_ns)
    }

    #[must_use]
    #[inline]
    pub fn or(self, other: Self) -> Self {
        let earlier = |a: Option<u64>, b: Option<u64>| a.zip(b).map(|(a, b)| a.min(b)).or(a).or(b);
        Self {
            roughly_at: earlier(self.roughly_at, other.roughly_at),
            exactly_at: earlier(self.exactly_at, other.exactly_at),
            on_arrival: self.on_arrival || other.on_arrival,
            on_flush: self.on_flush || other.on_flush,
        }
    }
}
