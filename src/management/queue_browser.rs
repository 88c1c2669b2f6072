//! Reads a queue's messages in delivery order, without taking them.
//!
//! A queue keeps its messages in several ordered sequences. The shard returns a part of one sequence at a time, and
//! this module merges them, so that the shard does little work.
//!
//! The queue keeps running meanwhile, so a message of a busy queue may be skipped.

use std::collections::VecDeque;

use super::error::{ApiError, Result};
use super::managed_node::ManagedNode;
use crate::id::QueueHandle;
use crate::queue::{MessageSequence, QueueEntry};

/// How many messages are read ahead, in total over the sequences that are being merged.
const READ_AHEAD: usize = 512;

/// The reader's position in one of the queue's sequences.
struct SequenceCursor {
    sequence: MessageSequence,
    /// How many of the sequence's messages have been skipped, or read into `ahead`.
    read: u64,
    ahead: VecDeque<QueueEntry>,
}

/// Iterates over the ready messages of a queue, or over its delayed ones.
pub struct QueueBrowser<'a> {
    node: &'a ManagedNode,
    queue: QueueHandle,
    groups: VecDeque<Vec<SequenceCursor>>,
    pub total: u64,
}

impl<'a> QueueBrowser<'a> {
    /// Starts after the first `offset` messages. With `waiting`, it reads the delayed messages instead of the ready
    /// ones.
    pub async fn open(node: &'a ManagedNode, queue: QueueHandle, waiting: bool, mut offset: u64) -> Result<Self> {
        let outline =
            node.ask(queue.shard, move |shard| shard.sequences(queue.id, waiting)).await?.ok_or(ApiError::NotFound)?;
        let total = outline.iter().flatten().map(|sequence| sequence.count).sum();
        let cursor = |sequence| SequenceCursor { sequence, read: 0, ahead: VecDeque::new() };
        let groups = outline.into_iter().map(|group| group.into_iter().filter(|it| it.count > 0).map(cursor).collect());
        let mut reader = Self { node, queue, groups: groups.collect(), total };
        let size = |group: &[SequenceCursor]| group.iter().map(|cursor| cursor.sequence.count).sum::<u64>();
        while let Some(passed) = reader.groups.pop_front_if(|group| size(group) <= offset) {
            offset -= size(&passed);
        }
        if let Some([only]) = reader.groups.front_mut().map(Vec::as_mut_slice) {
            only.read = std::mem::take(&mut offset);
        }
        while offset > 0 && reader.next().await?.is_some() {
            offset -= 1;
        }
        Ok(reader)
    }

    pub async fn next(&mut self) -> Result<Option<(MessageSequence, QueueEntry)>> {
        while let Some(group) = self.groups.front_mut() {
            let count = (READ_AHEAD / group.len().max(1)).max(4);
            for cursor in group.iter_mut().filter(|it| it.ahead.is_empty() && it.read < it.sequence.count) {
                let id = self.queue.id;
                let sequence = cursor.sequence;
                let skip = cursor.read;
                let look = self
                    .node
                    .request(self.queue.shard, move |mut shard, show| shard.peek(id, sequence, skip, count, show));
                cursor.ahead = look.await.ok_or(ApiError::NotFound)?.into();
                cursor.read += cursor.ahead.len() as u64;
            }
            group.retain(|cursor| !cursor.ahead.is_empty());
            if let Some(first) = group.iter_mut().min_by_key(|cursor| cursor.ahead[0].position) {
                return Ok(first.ahead.pop_front().map(|entry| (first.sequence, entry)));
            }
            self.groups.pop_front();
        }
        Ok(None)
    }
}
