//! The broker's time: the wall clock as it was at the start, advanced by the monotonic clock so that it never jumps.

use std::time::{Duration, Instant, SystemTime};

use crate::id::Millis;

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    started: Instant,
    since_epoch: Duration,
}

impl Clock {
    pub fn start() -> Self {
        Self { started: Instant::now(), since_epoch: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() }
    }

    pub fn now(&self) -> Millis {
        self.precise().as_millis() as Millis
    }

    pub fn until(&self, deadline: Millis) -> Duration {
        Duration::from_millis(deadline).saturating_sub(self.precise())
    }

    fn precise(&self) -> Duration {
        self.since_epoch + self.started.elapsed()
    }
}
