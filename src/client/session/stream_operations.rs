//! What a session does only for a client of the stream protocol, which sends and gets many messages at once.
//!
//! Such a client looks a stream up with [`Operation::OpenStream`](super::Operation::OpenStream), asks about it with
//! [`Operation::QueryStream`](super::Operation::QueryStream), and subscribes with
//! [`ConsumerOptions::read`](super::ConsumerOptions::read), `no_ack` and credit, which then counts chunks.

use wire::stream::ChunkHeader;

use super::Session;
use crate::catalog::Right;
use crate::client::{Client, ClientContext, Congestion};
use crate::command::{DeliveryRun, DeliveryTracking, Outbox, ReadFrom};
use crate::id::QueueHandle;
use crate::message::Message;
use crate::refusal::Refusal;
use crate::stream::{Chunk, StreamWrite};

/// A chunk that a front end is to pass on to its client.
#[derive(Clone, Copy, Debug)]
pub struct DeliveredChunk<'a> {
    pub header: ChunkHeader,
    /// Its body is the chunk's header and entries.
    pub message: &'a Message,
    /// The first offset of the stream's last committed chunk.
    pub committed_chunk_offset: u64,
}

impl Session {
    /// Sends a write of that many `messages` to a stream that the session has opened. It is one publish, and so has one
    /// confirm if confirms are enabled.
    pub fn write_to_stream(
        &mut self,
        stream: QueueHandle,
        write: StreamWrite<'_>,
        messages: u64,
        client: &mut Client,
        outbox: &mut Outbox,
    ) {
        let message = write.to_message();
        outbox.charge(message.weight() / 1024);
        self.publisher.get().send_many(&message, messages, stream, client, outbox);
    }

    /// A confirm counts as one message. This counts the other messages of the writes that have been confirmed.
    pub fn count_more_confirmed(&mut self, messages: u64) {
        self.publisher.get().count_confirmed(messages);
    }

    /// Like [`Session::deliver`], for a consumer of chunks.
    pub fn deliver_chunks(
        &mut self,
        run: DeliveryRun<'_>,
        client: &mut Client,
        context: &mut ClientContext<'_>,
        mut pass_on: impl FnMut(DeliveredChunk<'_>) -> Congestion,
    ) {
        if self.is_closing() {
            return;
        }
        let subscriber = self.subscriber.get();
        for (delivery, _) in run.deliveries() {
            if let DeliveryTracking::GivenUp { position } = delivery.tracking
                && let Some(header) = Chunk::header_of(&delivery.message)
            {
                let chunk = DeliveredChunk { header, message: &delivery.message, committed_chunk_offset: position };
                subscriber.deliver(run.subscription, [(delivery, false)], client, context, |_| pass_on(chunk));
                subscriber.count_more_from_stream(header.records.saturating_sub(1).into());
            }
        }
    }

    /// Answers a [`SessionEvent::ConsumerUpdate`](super::SessionEvent::ConsumerUpdate) with where the consumer starts or,
    /// with `None`, that it has stopped.
    pub fn answer_consumer_update(&mut self, tag: &str, from: Option<ReadFrom>, outbox: &mut Outbox) {
        self.subscriber.get().answer_update(tag, from, outbox);
    }
}

impl Client {
    /// Whether the user still has a right to a stream, after its permissions have changed. As for consumers, a remote
    /// authorizer is not asked again.
    pub fn review_stream_access(&mut self, right: Right, stream: &str) -> Result<(), Refusal> {
        if self.permissions.are_remote() { Ok(()) } else { self.permissions.check_queue(right, stream) }
    }
}
