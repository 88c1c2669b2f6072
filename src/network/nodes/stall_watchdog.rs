//! Runs the [`StallDetector`] on the links' threads, which depend on no shard and no disk.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use super::peer_connection::{PeerConnection, TICK};
use crate::cluster::{LinkEvent, StallDetector};
use crate::id::{Millis, ShardId};
use crate::shard::ShardHandles;
use crate::store::DiskActivity;

/// Sends the stall detector's probes to the shards, and its verdict on this node's health to every link.
pub struct StallWatchdog {
    shards: ShardHandles,
    detector: Mutex<StallDetector>,
}

impl StallWatchdog {
    pub fn new(shards: ShardHandles, largest_body_bytes: u64) -> Self {
        Self { detector: Mutex::new(StallDetector::new(shards.shards().count(), largest_body_bytes)), shards }
    }

    fn detector(&self) -> MutexGuard<'_, StallDetector> {
        self.detector.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn take_answer(&self, shard: ShardId, disk: DiskActivity) {
        self.detector().take_answer(shard, disk);
    }

    /// `connections` returns the connection to each other member. This never ends.
    pub async fn run(&self, connections: impl Fn() -> Vec<Arc<PeerConnection>>) {
        let began = Instant::now();
        loop {
            tokio::time::sleep(TICK).await;
            self.tick(began.elapsed().as_millis() as Millis, &connections());
        }
    }

    fn tick(&self, now: Millis, connections: &[Arc<PeerConnection>]) {
        let mut detector = self.detector();
        let health = detector.tick(now, connections.iter().map(|connection| connection.peer_health()));
        for connection in connections.iter() {
            connection.set_health(health);
        }
        while let Some(shard) = detector.next_probe() {
            self.shards.send_link_event(shard, LinkEvent::Probe);
        }
    }
}
