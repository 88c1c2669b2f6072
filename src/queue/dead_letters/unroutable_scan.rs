//! Decides when to retry the dead letters that wait behind an unroutable one.
//!
//! The first unroutable dead letter is routed again and again. Those behind it may have other routing keys, so after a
//! change of the catalog each is tried once, and goes to the back if it still has no target. Such a scan rewrites them
//! all, so scans are rate-limited.

use crate::id::{Millis, NEVER};

/// How long a scan waits after a change, in case the binding that the first dead letter needs is about to follow.
const DELAY_MILLIS: u64 = 1000;
/// On average, no more than this many dead letters are written anew in a millisecond.
const MESSAGES_PER_MILLI: u64 = 4;

/// The schedule and the progress of a scan.
#[derive(Debug)]
pub struct UnroutableScan {
    /// The version of the catalog when the last scan began.
    scanned_version: Option<u64>,
    /// How many messages the scan under way has yet to try.
    left: u64,
    begins_at: Millis,
    paused_until: Millis,
}

impl UnroutableScan {
    pub fn new() -> Self {
        Self { scanned_version: None, left: 0, begins_at: NEVER, paused_until: 0 }
    }

    /// For the first message that has found no target in this version of the catalog.
    pub fn beginning_at(catalog_version: u64) -> Self {
        Self { scanned_version: Some(catalog_version), ..Self::new() }
    }

    /// The first message has found a target.
    pub fn passed(&mut self) {
        self.left = self.left.saturating_sub(1);
    }

    /// Whether the first message, which has no target, is to go behind the `others`.
    pub fn moves_first_to_back(&mut self, others: u64, catalog_version: u64, now: Millis) -> bool {
        if self.left > 0 {
            self.left -= 1;
            return true;
        }
        if self.scanned_version != Some(catalog_version) && others > 0 {
            self.begins_at = self.begins_at.min(self.paused_until.max(now + DELAY_MILLIS));
        }
        let begins = now >= self.begins_at;
        if begins {
            let paused_until = now + others / MESSAGES_PER_MILLI;
            *self = Self { scanned_version: Some(catalog_version), left: others, begins_at: NEVER, paused_until };
        }
        begins
    }
}
