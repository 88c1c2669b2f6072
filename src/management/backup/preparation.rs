//! What the shards do so that a snapshot of their logs has each message exactly once. Every step is a short one.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::catalog::QueueKind;
use crate::id::{QueueHandle, QueueId};
use crate::management::error::{ApiError, Result};
use crate::management::node::ManagedNode;
use crate::queue::QueueFacts;

/// How much one step of paging out writes.
const PAGED_BYTES: usize = 1 << 20;
/// How long a backup waits for the messages that are between two queues. The answer of a queue that is down never comes.
const FORWARDING_PATIENCE: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Has the durable queues write the transient messages that they hold only in memory. Returns whether all have.
pub async fn page_out_transient_messages(node: &ManagedNode) -> Result<bool> {
    let may_have_some = |facts: &QueueFacts| {
        let (queue, all) = (&facts.placed.definition, facts.ready + facts.unacked + facts.waiting + facts.outgoing);
        queue.durable && queue.kind() == QueueKind::Classic && all.count > facts.persistent.count
    };
    let (mut queues, mut is_complete) = (Vec::new(), true);
    let note = |facts: QueueFacts| queues.extend(may_have_some(&facts).then_some(facts.placed.handle));
    node.visit(|shard, from| shard.queues(from), note).await?;
    for queue in queues {
        is_complete &= page_out(node, queue).await?;
    }
    Ok(is_complete)
}

async fn page_out(node: &ManagedNode, QueueHandle { shard, id }: QueueHandle) -> Result<bool> {
    let (facts, mut light_steps) = node.ask(shard, move |shard| (shard.shard(), shard.paging_steps(id))).await?;
    // Publishers may add to the queue for as long as it is paged out, so the work needs an end of its own.
    let mut full_steps = 2 * facts.message_bytes / PAGED_BYTES + 16;
    while light_steps > 0 && full_steps > 0 && !facts.disk_alarm {
        let freed = node.ask(shard, move |mut shard| shard.page_out(id, PAGED_BYTES)).await?;
        *(if freed < PAGED_BYTES { &mut light_steps } else { &mut full_steps }) -= 1;
        if freed >= PAGED_BYTES {
            node.request(shard, |mut shard, done| shard.sync(done)).await.ok_or_else(ApiError::stopping)?;
        }
    }
    Ok(light_steps == 0)
}

/// For at most `duration`, no queue passes a dead letter or a due message on. Otherwise one could leave its queue
/// before that queue's snapshot, and reach the next only after the next one's.
pub async fn pause_forwarding(node: &ManagedNode, duration: Duration) -> Result<()> {
    for shard in node.remote.shards() {
        node.ask(shard, move |mut shard| shard.pause_forwarding(duration.as_millis() as u64)).await?;
    }
    Ok(())
}

/// The queues that wait for targets to answer, each with its number of messages.
pub type Unanswered = Vec<(QueueId, usize)>;

pub async fn unanswered_forwards(node: &ManagedNode) -> Result<Unanswered> {
    node.gather(|shard, from| shard.forwarding(from)).await
}

/// Returns what is still unanswered when its patience ends.
pub async fn await_forwarded(node: &ManagedNode) -> Result<Unanswered> {
    let deadline = Instant::now() + FORWARDING_PATIENCE;
    loop {
        let unanswered = unanswered_forwards(node).await?;
        if unanswered.is_empty() || Instant::now() >= deadline {
            return Ok(unanswered);
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// Afterwards the logs have every ack so far.
pub async fn sync_logs(node: &ManagedNode) -> Result<()> {
    for shard in node.remote.shards() {
        node.request(shard, |mut shard, done| shard.sync(done)).await.ok_or_else(ApiError::stopping)?;
    }
    Ok(())
}
