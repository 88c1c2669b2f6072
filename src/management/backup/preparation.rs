//! Prepares the shards so that a snapshot of their logs has each message exactly once. No step holds a shard up for
//! long.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::catalog::QueueKind;
use crate::id::{QueueHandle, QueueId};
use crate::management::error::{ApiError, Result};
use crate::management::managed_node::ManagedNode;
use crate::queue::QueueFacts;

/// How much one step of paging out writes.
const PAGED_BYTES: usize = 1 << 20;
/// How long a backup waits for messages that are being forwarded between queues. A queue that is down never answers.
const FORWARDING_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Makes the durable queues write the transient messages that they hold only in memory. Returns whether all were
/// written.
pub async fn page_out_transient_messages(node: &ManagedNode) -> Result<bool> {
    let may_have_some = |facts: &QueueFacts| {
        let queue = &facts.placed.definition;
        let all = facts.ready + facts.unacked + facts.waiting + facts.outgoing;
        queue.durable && queue.kind() == QueueKind::Classic && all.count > facts.persistent.count
    };
    let mut queues = Vec::new();
    let mut is_complete = true;
    let note = |facts: QueueFacts| {
        if may_have_some(&facts) {
            queues.push(facts.placed.handle);
        }
    };
    node.visit(|shard, from| shard.queues(from), note).await?;
    for queue in queues {
        is_complete &= page_out(node, queue).await?;
    }
    Ok(is_complete)
}

async fn page_out(node: &ManagedNode, QueueHandle { shard, id }: QueueHandle) -> Result<bool> {
    let (facts, mut light_steps) = node.ask(shard, move |shard| (shard.shard(), shard.paging_steps(id))).await?;
    // Publishers may keep adding to the queue while it is paged out, so the number of steps is bounded.
    let mut full_steps = 2 * facts.message_bytes / PAGED_BYTES + 16;
    while light_steps > 0 && full_steps > 0 && !facts.disk_alarm {
        let freed = node.ask(shard, move |mut shard| shard.page_out(id, PAGED_BYTES)).await?;
        if freed < PAGED_BYTES {
            light_steps -= 1;
        } else {
            full_steps -= 1;
            node.request(shard, |mut shard, done| shard.sync(done)).await.ok_or_else(ApiError::stopping)?;
        }
    }
    Ok(light_steps == 0)
}

/// Stops queues from forwarding dead letters and due messages, for at most `duration`. Otherwise a message could leave
/// its source before the source's snapshot, and reach its target after the target's.
pub async fn pause_forwarding(node: &ManagedNode, duration: Duration) -> Result<()> {
    for shard in node.shard_handles.shards() {
        node.ask(shard, move |mut shard| shard.pause_forwarding(duration.as_millis() as u64)).await?;
    }
    Ok(())
}

/// The queues that wait for targets to answer, each with its number of messages.
pub type UnansweredForwards = Vec<(QueueId, usize)>;

pub async fn unanswered_forwards(node: &ManagedNode) -> Result<UnansweredForwards> {
    node.gather(|shard, from| shard.forwarding(from)).await
}

/// Waits until targets have answered all forwarded messages, or until the timeout. Returns what is still unanswered.
pub async fn await_forwarded(node: &ManagedNode) -> Result<UnansweredForwards> {
    let deadline = Instant::now() + FORWARDING_TIMEOUT;
    loop {
        let unanswered = unanswered_forwards(node).await?;
        if unanswered.is_empty() || Instant::now() >= deadline {
            return Ok(unanswered);
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// Syncs every shard's log, so that it has all acks so far.
pub async fn sync_logs(node: &ManagedNode) -> Result<()> {
    for shard in node.shard_handles.shards() {
        node.request(shard, |mut shard, done| shard.sync(done)).await.ok_or_else(ApiError::stopping)?;
    }
    Ok(())
}
