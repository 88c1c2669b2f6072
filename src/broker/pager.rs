//! Pages messages out of memory while the shard is short of it. The pager visits the queues round-robin, and does a
//! bounded amount of work in each turn.

use slab::Slab;

use crate::id::Millis;
use crate::queue::{Queue, ShardStorage};

/// The most bytes that one turn pages out, and the most queues that it visits.
const BYTES_PER_TURN: usize = 1 << 20;
const QUEUES_PER_TURN: usize = 256;
/// How long the pager waits after a whole round of the queues has freed nothing.
const BACKOFF_MILLIS: u64 = 5;

/// The pager's position in its round of the shard's queues.
#[derive(Debug, Default)]
pub struct Pager {
    /// The key of the next queue to visit.
    cursor: usize,
    paged_in_round: usize,
    /// The pager must not run before this time.
    next_run: Millis,
}

impl Pager {
    /// The earliest time at which the pager may run again.
    pub fn next_run(&self) -> Millis {
        self.next_run
    }

    /// Pages out one turn's share. Queues whose consumers keep up are skipped until memory is exhausted.
    pub fn run(&mut self, queues: &mut Slab<Box<Queue>>, storage: &mut ShardStorage) {
        let mut freed = 0;
        let is_exhausted = storage.memory.is_exhausted();
        for _ in 0..QUEUES_PER_TURN {
            let queue = queues.get_mut(self.cursor).filter(|queue| queue.has_backlog() || is_exhausted);
            let paged = queue.map_or(0, |queue| queue.page_out(BYTES_PER_TURN - freed, storage));
            freed += paged;
            self.paged_in_round += paged;
            self.cursor += 1;
            if self.cursor >= queues.capacity() {
                self.cursor = 0;
                if std::mem::take(&mut self.paged_in_round) == 0 {
                    self.next_run = storage.now + BACKOFF_MILLIS;
                    return;
                }
            }
            if freed >= BYTES_PER_TURN {
                return;
            }
        }
    }
}
