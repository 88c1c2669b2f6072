//! How a queue's streams in the log are numbered. These numbers are a part of the stored format.

/// The lowest bit marks a lane whose records must not survive a restart, the next three say what the lane is for, and
/// the rest tell apart the lanes with one purpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lane(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Ready = 0,
    /// What the queue knows about its other records.
    Notes = 1,
}

impl Lane {
    /// Transient messages that were paged out while unacked or after a requeue, in no particular order.
    pub const STRAYS: Self = Self::new(Purpose::Notes, 0).transient();
    /// Which messages had been delivered at a clean stop.
    pub const DELIVERED: Self = Self::new(Purpose::Notes, 1);

    pub const fn new(purpose: Purpose, index: u64) -> Self {
        Self(index << 4 | (purpose as u64) << 1)
    }

    pub const fn transient(self) -> Self {
        Self(self.0 | 1)
    }

    pub fn is_transient(self) -> bool {
        self.0 & 1 == 1
    }
}
