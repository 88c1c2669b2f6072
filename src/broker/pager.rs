//! Goes round a shard's queues and pages their messages out, a little in each turn.

use slab::Slab;

use crate::id::Millis;
use crate::queue::{Queue, ShardStorage};

/// How much is paged out in one turn, and how many queues are asked for it.
const BYTES_PER_TURN: usize = 1 << 20;
const QUEUES_PER_TURN: usize = 256;
/// How long paging rests after it has been round all queues in vain.
const REST_MILLIS: u64 = 5;

#[derive(Debug, Default)]
pub struct Pager {
    cursor: usize,
    paged_in_round: usize,
    pub rests_until: Millis,
}

impl Pager {
    /// Queues that are being drained are spared for as long as the others have enough.
    pub fn run(&mut self, queues: &mut Slab<Box<Queue>>, storage: &mut ShardStorage) {
        let (mut freed, spares_drained) = (0, !storage.memory.is_exhausted());
        for _ in 0..QUEUES_PER_TURN {
            let queue = queues.get_mut(self.cursor).filter(|queue| queue.has_backlog() || !spares_drained);
            let paged = queue.map_or(0, |queue| queue.page_out(BYTES_PER_TURN - freed, storage));
            (freed, self.paged_in_round) = (freed + paged, self.paged_in_round + paged);
            self.cursor += 1;
            if self.cursor >= queues.capacity() {
                self.cursor = 0;
                if std::mem::take(&mut self.paged_in_round) == 0 {
                    self.rests_until = storage.now + REST_MILLIS;
                    return;
                }
            }
            if freed >= BYTES_PER_TURN {
                return;
            }
        }
    }
}
