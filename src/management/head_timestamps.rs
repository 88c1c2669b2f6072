//! Finds the timestamps of those first messages of queues that are only on disk.
//!
//! Each such message is read once, and its timestamp is remembered until the queue has another first message.

use std::time::Duration;

use foldhash::HashMap;
use tokio::time::{Instant, timeout_at};

use super::managed_node::ManagedNode;
use crate::id::{QueueHandle, QueueId};
use crate::queue::{HeadMessage, QueueFacts, RecordLocation};

/// How long one request may wait for the disk. The messages that are left over are read for later requests.
const READ_TIME: Duration = Duration::from_millis(100);

/// For each queue, the location that it reported for its first message, and what was read there.
pub type KnownHeads = HashMap<QueueId, (RecordLocation, HeadMessage)>;

impl ManagedNode {
    /// Replaces each [`HeadMessage::OnDisk`] with the message's timestamp, as far as the time allows.
    pub(super) async fn read_heads(&self, queues: &mut [QueueFacts]) {
        let deadline = Instant::now() + READ_TIME;
        for queue in queues {
            let HeadMessage::OnDisk(location) = queue.head else { continue };
            let handle = queue.placed.handle;
            let known = self.histories().heads.get(&handle.id).copied();
            if let Some((_, head)) = known.filter(|(read_at, _)| *read_at == location) {
                queue.head = head;
            } else if Instant::now() < deadline
                && let Ok(Some(head)) = timeout_at(deadline, self.read_head(handle)).await
            {
                self.histories().heads.insert(handle.id, (location, head));
                queue.head = head;
            }
        }
    }

    async fn read_head(&self, QueueHandle { shard, id }: QueueHandle) -> Option<HeadMessage> {
        let groups = self.ask(shard, move |shard| shard.sequences(id, false)).await.ok()??;
        let first_group = groups.into_iter().find(|group| group.iter().any(|sequence| sequence.count > 0))?;
        let mut fronts = Vec::new();
        for sequence in first_group.into_iter().filter(|sequence| sequence.count > 0) {
            fronts.extend(self.request(shard, move |mut shard, show| shard.peek(id, sequence, 0, 1, show)).await?);
        }
        fronts.iter().min_by_key(|entry| entry.position).map(HeadMessage::of_entry)
    }
}
