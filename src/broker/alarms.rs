//! When each queue of a shard next wants attention.

use std::collections::BTreeSet;

use crate::id::{Millis, NEVER};

#[derive(Debug, Default)]
pub struct Alarms {
    by_time: BTreeSet<(Millis, usize)>,
    /// By the queue's place in the shard's table. It ends with the last queue that has ever had an alarm.
    times: Vec<Millis>,
}

impl Alarms {
    pub fn next(&self) -> Option<Millis> {
        self.by_time.first().map(|(time, _)| *time)
    }

    /// An alarm is only ever brought forward. One that rings too early does no harm, and is set again then.
    #[inline]
    pub fn ring_by(&mut self, key: usize, time: Millis, now: Millis) {
        // What is overdue lines up behind what has been overdue for longer.
        let time = time.max(now);
        if time < self.times.get(key).copied().unwrap_or(NEVER) {
            self.cancel(key);
            self.times.resize(self.times.len().max(key + 1), NEVER);
            self.times[key] = time;
            self.by_time.insert((time, key));
        }
    }

    pub fn cancel(&mut self, key: usize) {
        if let Some(time) = self.times.get_mut(key) {
            self.by_time.remove(&(std::mem::replace(time, NEVER), key));
        }
    }

    pub fn pop_due(&mut self, now: Millis) -> Option<usize> {
        let &(_, key) = self.by_time.first().filter(|(time, _)| *time <= now)?;
        self.cancel(key);
        Some(key)
    }
}
