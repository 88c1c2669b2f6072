//! One publisher. Each Publish frame is one write to its stream, and gets one confirm from the core.

use std::collections::VecDeque;

use wire::stream::{Entry, List, PublishedEntries, PublishingError, ResponseCode, ServerCommand};

use super::StreamPublisherFacts;
use super::resources::StreamResources;
use crate::client::{ClientContext, Session};
use crate::id::{Name, QueueHandle};
use crate::stream::StreamWrite;

/// The size of a PublishConfirm or a PublishError without its items, and that of an item of the latter.
const VERDICT_HEAD_BYTES: usize = 13;
const VERDICT_ITEM_BYTES: usize = 10;

/// A write that has no confirm yet.
#[derive(Clone, Copy, Debug)]
struct UnconfirmedWrite {
    entries: usize,
    /// This is more than `entries` if there are sub-batches.
    messages: u64,
}

#[derive(Debug)]
pub struct StreamPublisher {
    id: u8,
    /// Empty if its messages are not deduplicated.
    reference: Name,
    writes: VecDeque<UnconfirmedWrite>,
    /// The publishing ids of all entries of `writes`.
    publishing_ids: VecDeque<u64>,
    published: u64,
    confirmed: u64,
    errored: u64,
}

impl StreamPublisher {
    pub fn new(id: u8, reference: Name) -> Self {
        let (writes, publishing_ids) = Default::default();
        Self { id, reference, writes, publishing_ids, published: 0, confirmed: 0, errored: 0 }
    }

    pub fn id(&self) -> u8 {
        self.id
    }

    pub fn reference(&self) -> &Name {
        &self.reference
    }

    pub fn facts(&self, stream: &Name) -> StreamPublisherFacts {
        let Self { id, published, confirmed, errored, .. } = *self;
        let reference = Some(self.reference.clone()).filter(|name| !name.is_empty());
        StreamPublisherFacts { id, reference, stream: stream.clone(), published, confirmed, errored }
    }

    /// `entries` must have been decoded without an error.
    pub fn publish(
        &mut self,
        entries: PublishedEntries<'_>,
        stream: QueueHandle,
        session: &mut Session,
        connection: &mut StreamResources,
        core: &mut ClientContext<'_>,
    ) {
        let (earlier_ids, most_bytes) = (self.publishing_ids.len(), core.settings.body_bytes);
        let mut messages = 0;
        for published in entries.flatten() {
            if !is_acceptable(published.entry, most_bytes) {
                self.publishing_ids.truncate(earlier_ids);
                let rest = self.refuse_unacceptable(entries, most_bytes, connection);
                return self.publish(PublishedEntries { bytes: &rest, ..entries }, stream, session, connection, core);
            }
            self.publishing_ids.push_back(published.publishing_id);
            messages += u64::from(published.entry.records());
        }
        let count = self.publishing_ids.len() - earlier_ids;
        if count > 0 {
            self.published += count as u64;
            self.writes.push_back(UnconfirmedWrite { entries: count, messages });
            let write = StreamWrite::Entries { publisher: &self.reference, entries };
            session.write_to_stream(stream, write, messages, &mut connection.client, core.outbox);
        }
    }

    /// Returns the bytes of the other entries.
    #[cold]
    fn refuse_unacceptable(
        &mut self,
        mut entries: PublishedEntries<'_>,
        most_bytes: u64,
        connection: &mut StreamResources,
    ) -> Vec<u8> {
        let (mut rest, mut refused) = (Vec::new(), Vec::new());
        while let (before, Some(Ok(published))) = (entries.bytes, entries.next()) {
            if is_acceptable(published.entry, most_bytes) {
                rest.extend_from_slice(&before[..before.len() - entries.bytes.len()]);
            } else {
                refused.push(published.publishing_id);
            }
        }
        self.published += refused.len() as u64;
        self.errored += refused.len() as u64;
        connection.log_refusal("Publish", "a message is larger than max_message_size, or a sub-batch is empty");
        send_errors(self.id, &refused, ResponseCode::PreconditionFailed, connection);
        rest
    }

    pub fn send_confirms(&mut self, session: &mut Session, connection: &mut StreamResources) {
        while let Some(confirm) = session.next_confirm() {
            let writes = self.writes.drain(..confirm.count as usize);
            let (entries, messages) = writes.fold((0, 0), |sums, it| (sums.0 + it.entries, sums.1 + it.messages));
            session.count_more_confirmed(messages - confirm.count);
            let (front, back) = self.publishing_ids.as_slices();
            let in_front = entries.min(front.len());
            for ids in [&front[..in_front], &back[..entries - in_front]] {
                if confirm.is_accepted {
                    send_confirms(self.id, ids, connection);
                } else {
                    send_errors(self.id, ids, ResponseCode::StreamNotAvailable, connection);
                }
            }
            self.publishing_ids.drain(..entries);
            *if confirm.is_accepted { &mut self.confirmed } else { &mut self.errored } += entries as u64;
        }
    }

    /// Frees the buffers if they hold nothing.
    pub fn shrink(&mut self) {
        if self.writes.is_empty() {
            (self.writes, self.publishing_ids) = Default::default();
        }
    }
}

/// A sub-batch without messages would take no offset.
#[inline(always)]
fn is_acceptable(entry: Entry<'_>, most_bytes: u64) -> bool {
    match entry {
        Entry::Message(message) => message.len() as u64 <= most_bytes,
        Entry::SubBatch(batch) => batch.records > 0 && batch.data.len() as u64 <= most_bytes,
    }
}

fn ids_per_frame(connection: &StreamResources) -> usize {
    (connection.frame_max as usize - VERDICT_HEAD_BYTES) / VERDICT_ITEM_BYTES
}

fn send_confirms(publisher_id: u8, publishing_ids: &[u64], connection: &mut StreamResources) {
    for ids in publishing_ids.chunks(ids_per_frame(connection)) {
        connection.send(ServerCommand::PublishConfirm { publisher_id, publishing_ids: List::new(ids) });
    }
}

pub fn send_errors(publisher_id: u8, publishing_ids: &[u64], code: ResponseCode, connection: &mut StreamResources) {
    for ids in publishing_ids.chunks(ids_per_frame(connection)) {
        let errors = Vec::from_iter(ids.iter().map(|&publishing_id| PublishingError { publishing_id, code }));
        connection.send(ServerCommand::PublishError { publisher_id, errors: List::new(&errors) });
    }
}
