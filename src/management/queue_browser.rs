//! Reads a queue's messages where they lie. The shard shows one strand at a time, and the merging is done here.
//!
//! The queue goes on meanwhile, so in one that is moving a message may be passed over.

use std::collections::VecDeque;

use super::error::{ApiError, Result};
use super::node::ManagedNode;
use crate::id::QueueHandle;
use crate::queue::{QueueEntry, Strand};

/// How many messages are read ahead, over all strands of a group.
const READ_AHEAD: usize = 512;

struct Cursor {
    strand: Strand,
    /// How many have been passed over or read into `ahead`.
    read: u64,
    ahead: VecDeque<QueueEntry>,
}

pub struct Reader<'a> {
    node: &'a ManagedNode,
    queue: QueueHandle,
    groups: VecDeque<Vec<Cursor>>,
    pub total: u64,
}

impl<'a> Reader<'a> {
    /// At the ready message, or else the waiting one, that has `offset` others before it.
    pub async fn open(node: &'a ManagedNode, queue: QueueHandle, waiting: bool, mut offset: u64) -> Result<Self> {
        let outline =
            node.ask(queue.shard, move |shard| shard.outline(queue.id, waiting)).await?.ok_or(ApiError::NotFound)?;
        let total = outline.iter().flatten().map(|strand| strand.count).sum();
        let cursor = |strand| Cursor { strand, read: 0, ahead: VecDeque::new() };
        let groups = outline.into_iter().map(|group| group.into_iter().filter(|it| it.count > 0).map(cursor).collect());
        let mut reader = Self { node, queue, groups: groups.collect(), total };
        let size = |group: &[Cursor]| group.iter().map(|cursor| cursor.strand.count).sum::<u64>();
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

    pub async fn next(&mut self) -> Result<Option<(Strand, QueueEntry)>> {
        while let Some(group) = self.groups.front_mut() {
            let count = (READ_AHEAD / group.len().max(1)).max(4);
            for cursor in group.iter_mut().filter(|it| it.ahead.is_empty() && it.read < it.strand.count) {
                let (id, strand, skip) = (self.queue.id, cursor.strand, cursor.read);
                let look = self
                    .node
                    .request(self.queue.shard, move |mut shard, show| shard.look(id, strand, skip, count, show));
                cursor.ahead = look.await.ok_or(ApiError::NotFound)?.into();
                cursor.read += cursor.ahead.len() as u64;
            }
            group.retain(|cursor| !cursor.ahead.is_empty());
            if let Some(first) = group.iter_mut().min_by_key(|cursor| cursor.ahead[0].position) {
                return Ok(first.ahead.pop_front().map(|entry| (first.strand, entry)));
            }
            self.groups.pop_front();
        }
        Ok(None)
    }
}
