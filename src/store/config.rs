//! The settings of a store.

/// How a store sizes, compacts and syncs its segments.
#[derive(Clone, Debug)]
pub struct StoreConfig {
    /// At least 4 KiB and at most 1 GiB; other values count as the nearest of these.
    pub segment_bytes: u64,
    /// A segment is compacted when more than this much of it is garbage.
    pub garbage_percent: u8,
    /// With an interval, what is written counts as safe, and is synced within that time.
    pub sync_interval_millis: Option<u64>,
}

impl Default for StoreConfig {
    fn default() -> Self {
        Self { segment_bytes: 32 << 20, garbage_percent: 50, sync_interval_millis: None }
    }
}

impl StoreConfig {
    /// The size of the ballast file. A full disk recovers by itself as long as the store's unwritten bytes stay well
    /// below this.
    pub fn ballast_bytes(&self) -> u64 {
        (self.segment_bytes / 2).max(256 << 10)
    }
}
