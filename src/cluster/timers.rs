//! When each of many replicas or proxies next needs attention. One that is idle has no entry, and costs nothing.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::id::{Millis, NEVER, QueueId};

#[derive(Default)]
pub struct Timers {
    by_time: BTreeSet<(Millis, QueueId)>,
    times: HashMap<QueueId, Millis>,
}

impl Timers {
    pub fn next(&self) -> Millis {
        self.by_time.first().map_or(NEVER, |(time, _)| *time)
    }

    /// A timer is only ever brought forward.
    pub fn ring_by(&mut self, queue: QueueId, time: Millis) {
        let set = self.times.get(&queue).copied().unwrap_or(NEVER);
        if time < set {
            self.by_time.remove(&(set, queue));
            self.by_time.insert((time, queue));
            self.times.insert(queue, time);
        }
    }

    pub fn take_due(&mut self, now: Millis, most: usize) -> Vec<QueueId> {
        let due = self.by_time.extract_if(..=(now, QueueId(u64::MAX)), |_| true).take(most);
        due.map(|(_, queue)| queue).inspect(|queue| _ = self.times.remove(queue)).collect()
    }
}
