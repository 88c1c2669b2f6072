//! Decides how each batch is written, by how its records are likely to be read back. No choice affects what is safe.
//!
//! The kernel's page cache costs a new page and a copy for every 4 KiB, which is most of the work of a busy log. That
//! pays only for records that will be read back soon, or in small pieces. Other batches go straight to the disk.

use super::format::BATCH_BYTES;
use super::record::LaneId;

/// A smaller batch shows that the log is not busy, so the cache costs little.
const BUSY_BATCH_BYTES: usize = 32 << 10;
/// A lane whose records lie together for this long is read as fast from the disk as a consumer takes them.
const LONG_RUN_BYTES: usize = 16 << 10;
/// After a fetch, this much is written through the cache, since a consumer that lags will read it too.
const CACHED_AFTER_FETCH_BYTES: usize = 8 << 20;

/// How a batch reaches the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WritePath {
    Cached,
    Direct,
}

/// What has been logged lately. A run is a series of neighbouring records that belong to one lane.
#[derive(Default)]
pub struct WritePolicy {
    /// Caps the three sizes above, so that small segments use both paths.
    quarter_segment_bytes: usize,
    /// These two count records, and lose a quarter with every batch.
    appended: u64,
    settled: u64,
    /// The number of runs in the open batch, and the lane of the last one.
    runs: usize,
    last_lane: Option<LaneId>,
    cached_bytes_left: usize,
    /// The bytes of the open segment that were written directly.
    direct_bytes: usize,
}

impl WritePolicy {
    pub fn new(segment_bytes: u64) -> Self {
        Self { quarter_segment_bytes: segment_bytes as usize / 4, ..Self::default() }
    }

    #[inline]
    pub fn note_append(&mut self, lane_id: LaneId) {
        self.appended += 1;
        self.runs += usize::from(self.last_lane.replace(lane_id) != Some(lane_id));
    }

    #[inline]
    pub fn note_settlement(&mut self, records: u64) {
        // A purge says nothing about whether consumers keep up, so it must soon be forgotten.
        self.settled = self.settled.saturating_add(records).min(2 * self.appended);
    }

    pub fn note_fetch(&mut self) {
        self.cached_bytes_left = CACHED_AFTER_FETCH_BYTES.min(self.quarter_segment_bytes);
    }

    /// Whether the open batch will probably be read back in small pieces.
    fn is_scattered(&self, batch_bytes: usize) -> bool {
        let consumers_keep_up = 2 * self.settled >= self.appended;
        !consumers_keep_up && batch_bytes < self.runs * LONG_RUN_BYTES.min(self.quarter_segment_bytes)
    }

    /// Whether regrouping the open batch is worth trying.
    pub fn wants_regrouping(&self, batch_bytes: usize) -> bool {
        self.runs > 2 && batch_bytes <= 2 * BATCH_BYTES && self.is_scattered(batch_bytes)
    }

    /// Whether it is worth a copy of the open batch to have this many runs. If so, the caller must make that copy.
    pub fn accepts_regrouping(&mut self, runs: usize) -> bool {
        let is_worthwhile = 3 * runs <= 2 * self.runs;
        if is_worthwhile {
            self.runs = runs;
        }
        is_worthwhile
    }

    /// Chooses the path of the open batch, and begins the next.
    pub fn close_batch(&mut self, batch_bytes: usize) -> WritePath {
        let is_busy = batch_bytes >= BUSY_BATCH_BYTES.min(self.quarter_segment_bytes);
        let is_cached = !is_busy || self.cached_bytes_left > 0 || self.is_scattered(batch_bytes);
        *self = Self {
            quarter_segment_bytes: self.quarter_segment_bytes,
            appended: self.appended * 3 / 4,
            settled: self.settled * 3 / 4,
            runs: 0,
            last_lane: None,
            cached_bytes_left: self.cached_bytes_left.saturating_sub(batch_bytes),
            direct_bytes: self.direct_bytes + if is_cached { 0 } else { batch_bytes },
        };
        if is_cached { WritePath::Cached } else { WritePath::Direct }
    }

    /// Ends a segment. Its footer takes the path of most of its records, since it is read when they are.
    pub fn close_segment(&mut self) -> WritePath {
        let was_mostly_direct = std::mem::take(&mut self.direct_bytes) > 2 * self.quarter_segment_bytes;
        if was_mostly_direct { WritePath::Direct } else { WritePath::Cached }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Logs a batch of records of 1 KiB that cycle through the lanes.
    fn log(policy: &mut WritePolicy, records: u64, lanes: u64, settled: u64) -> WritePath {
        for record in 0..records {
            policy.note_append(LaneId { owner: record % lanes, lane: 0 });
        }
        policy.note_settlement(settled);
        policy.close_batch(records as usize * 1024)
    }

    #[test]
    fn a_flood_into_one_lane_bypasses_the_cache_and_a_trickle_does_not() {
        let policy = &mut WritePolicy::new(32 << 20);
        assert_eq!([log(policy, 500, 1, 0), log(policy, 5, 1, 0)], [WritePath::Direct, WritePath::Cached]);
    }

    #[test]
    fn interleaved_lanes_are_cached_unless_their_consumers_keep_up() {
        assert_eq!(log(&mut WritePolicy::new(32 << 20), 500, 100, 0), WritePath::Cached);
        assert_eq!(log(&mut WritePolicy::new(32 << 20), 500, 100, 400), WritePath::Direct);
    }

    #[test]
    fn a_footer_takes_the_path_of_most_records() {
        let policy = &mut WritePolicy::new(1 << 20);
        log(policy, 1000, 1, 0);
        assert_eq!(policy.close_segment(), WritePath::Direct);
        log(policy, 100, 1, 0);
        assert_eq!(policy.close_segment(), WritePath::Cached);
    }

    #[test]
    fn a_purge_is_soon_forgotten() {
        let policy = &mut WritePolicy::new(32 << 20);
        log(policy, 500, 100, u64::MAX);
        log(policy, 500, 100, 0);
        log(policy, 500, 100, 0);
        assert_eq!(log(policy, 500, 100, 0), WritePath::Cached);
    }

    #[test]
    fn the_cache_is_used_for_a_while_after_a_fetch() {
        let policy = &mut WritePolicy::new(32 << 20);
        policy.note_fetch();
        assert_eq!((0..100).position(|_| log(policy, 512, 1, 0) == WritePath::Direct), Some(16));
    }
}
