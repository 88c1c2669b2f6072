//! Runs the [`StallDetector`] on the links' thread, which depends on no shard and no disk.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use super::trunk::{TICK, Trunk};
use crate::cluster::{LinkEvent, StallDetector};
use crate::id::{Millis, ShardId};
use crate::shard::ShardHandles;
use crate::store::DiskActivity;

pub struct Watchdog {
    shards: ShardHandles,
    detector: Mutex<StallDetector>,
}

impl Watchdog {
    pub fn new(shards: ShardHandles) -> Self {
        Self { detector: Mutex::new(StallDetector::new(shards.shards().count())), shards }
    }

    fn detector(&self) -> MutexGuard<'_, StallDetector> {
        self.detector.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn take_answer(&self, shard: ShardId, disk: DiskActivity) {
        self.detector().take_answer(shard, disk);
    }

    /// `trunks` returns the trunk to each other member. This never ends.
    pub async fn run(&self, trunks: impl Fn() -> Vec<Arc<Trunk>>) {
        let began = Instant::now();
        loop {
            tokio::time::sleep(TICK).await;
            self.tick(began.elapsed().as_millis() as Millis, &trunks());
        }
    }

    fn tick(&self, now: Millis, trunks: &[Arc<Trunk>]) {
        let mut detector = self.detector();
        let health = detector.tick(now, trunks.iter().map(|trunk| trunk.peer_health()));
        trunks.iter().for_each(|trunk| trunk.set_health(health));
        while let Some(shard) = detector.next_probe() {
            self.shards.mail(shard, LinkEvent::Probe);
        }
    }
}
