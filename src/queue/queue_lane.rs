//! How a queue's lanes in the log are numbered. These numbers are a part of the stored format.

/// The lowest bit marks a lane whose records must not survive a restart, the next three say what the lane is for, and
/// the rest tell apart the lanes with one purpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueLane(pub u64);

/// What the records of a lane are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LanePurpose {
    /// Ready messages of one priority.
    Ready = 0,
    /// Metadata about the queue and its other records.
    Notes = 1,
    /// Ready messages of one priority, in a timing wheel of their deadlines.
    Expiring = 2,
    /// Messages that are delayed or wait for a retry, in a timing wheel.
    Waiting = 3,
    /// Messages on their way to other queues.
    Outgoing = 4,
    /// Messages that wait for room in one other queue. The index is a hash of that queue's name.
    Held = 5,
    /// Transient messages that were written while or after they were offered, in no particular order. The index is
    /// that of their held lane.
    Offered = 6,
    /// The lanes of a stream, which has no others.
    Stream = 7,
}

impl QueueLane {
    /// Transient messages that were paged out while unacked or after a requeue, in no particular order.
    pub const PAGED_UNACKED: Self = Self::new(LanePurpose::Notes, 0).transient();
    /// Which messages had been delivered at a clean stop.
    pub const DELIVERED: Self = Self::new(LanePurpose::Notes, 1);
    /// One empty record, if any message of the queue may have a deadline.
    pub const DEADLINES: Self = Self::new(LanePurpose::Notes, 2);
    /// Delivery counts that have risen since their messages were written.
    pub const COUNTS: Self = Self::new(LanePurpose::Notes, 3);
    /// Deduplication keys.
    pub const KEYS: Self = Self::new(LanePurpose::Notes, 4);
    /// One empty record, which a deleted queue writes after its last dead letters.
    pub const DELETION: Self = Self::new(LanePurpose::Notes, 5).transient();
    /// One record with how the queue's time differs from the wall clock.
    pub const CLOCK: Self = Self::new(LanePurpose::Notes, 6);
    /// The sequence number of the last QoS 2 message from each lasting MQTT session.
    pub const PUBLISHERS: Self = Self::new(LanePurpose::Notes, 7);
    pub const OUTGOING: Self = Self::new(LanePurpose::Outgoing, 0);
    pub const STREAM_CHUNKS: Self = Self::new(LanePurpose::Stream, 0);
    /// One record for the start of each of a stream's segments.
    pub const STREAM_SEGMENTS: Self = Self::new(LanePurpose::Stream, 1);
    /// The highest publishing id of each named publisher.
    pub const STREAM_SEQUENCES: Self = Self::new(LanePurpose::Stream, 2);
    /// The offsets that consumers have stored.
    pub const STREAM_OFFSETS: Self = Self::new(LanePurpose::Stream, 3);

    pub const fn new(purpose: LanePurpose, index: u64) -> Self {
        Self(index << 4 | (purpose as u64) << 1)
    }

    pub const fn transient(self) -> Self {
        Self(self.0 | 1)
    }

    pub fn persistent(self) -> Self {
        Self(self.0 & !1)
    }

    pub fn is_transient(self) -> bool {
        self.0 & 1 == 1
    }

    pub fn is_for(self, purpose: LanePurpose) -> bool {
        self.0 >> 1 & 7 == purpose as u64
    }

    /// Whether its records are not in the order of their messages' positions.
    pub fn is_unordered(self) -> bool {
        self == Self::PAGED_UNACKED || self.is_for(LanePurpose::Offered)
    }

    pub fn index(self) -> u64 {
        self.0 >> 4
    }

    /// The priority of a lane that holds ready messages.
    pub fn priority(self) -> u8 {
        self.index() as u8
    }
}
