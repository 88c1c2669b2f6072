//! The broker's time: the wall clock as it was at the start, advanced by the monotonic clock so that it never jumps.
//! When the wall clock is set, only the offset between the two changes.

use std::time::{Duration, Instant, SystemTime};

use crate::id::Millis;

/// The longest that an idle shard sleeps before it checks the wall clock.
pub const WALL_CLOCK_INTERVAL: Duration = Duration::from_secs(1);
/// The smallest step of the wall clock that is reported. Smaller steps add up until they reach it.
const LEAST_STEP_MILLIS: u64 = 100;
/// If reading both clocks takes longer than this, the thread was interrupted in between, and the comparison is ignored.
const LONGEST_READING: Duration = Duration::from_millis(20);

/// The source of the broker's time. All shards get copies of one clock, so they agree on the time.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    started: Instant,
    since_epoch: Duration,
    /// The wall clock minus this clock, in milliseconds.
    wall_offset: i64,
    compared_at: Millis,
}

impl Clock {
    pub fn start() -> Self {
        Self { started: Instant::now(), since_epoch: wall_time(), wall_offset: 0, compared_at: 0 }
    }

    pub fn now(&self) -> Millis {
        self.precise().as_millis() as Millis
    }

    pub fn until(&self, deadline: Millis) -> Duration {
        Duration::from_millis(deadline).saturating_sub(self.precise())
    }

    /// Returns the wall clock's new offset if the wall clock has been set. The wall clock is read at most once a
    /// millisecond.
    pub fn detect_step(&mut self, now: Millis) -> Option<i64> {
        if std::mem::replace(&mut self.compared_at, now) == now {
            return None;
        }
        let offset = wall_time().as_millis() as i64 - now as i64;
        if offset.abs_diff(self.wall_offset) < LEAST_STEP_MILLIS
            || self.precise() > Duration::from_millis(now) + LONGEST_READING
        {
            return None;
        }
        self.wall_offset = offset;
        Some(offset)
    }

    fn precise(&self) -> Duration {
        self.since_epoch + self.started.elapsed()
    }
}

fn wall_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
