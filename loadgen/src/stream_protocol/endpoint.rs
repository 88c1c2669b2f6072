//! Reads the commands of a connection under load, and passes what they say to its producer or consumer.

use std::io;

use wire::client::stream::{ClientError, Decoder};
use wire::stream::{ClientCommand, OffsetSpecification, Response, ResponseCode, ServerCommand};

use super::delivered_chunk::DeliveredChunk;
use super::publisher::StreamPublisher;
use super::setup::StreamSetup;
use super::subscriber::{StreamSubscriber, StreamSubscription};
use crate::connector::{ClientId, Connector};
use crate::consumer::{Consumer, Envelope};
use crate::endpoint::{Endpoint, Heartbeats, INPUT_BYTES, Input, Opened, ReadOutcome};
use crate::producer::{Answer, Producer};
use crate::stream::Stream;
use crate::turn::Turn;
use crate::{Error, Node};

pub struct StreamProtocol {
    decoder: Decoder,
    chunk: DeliveredChunk,
}

/// A connection with its publisher, or with subscriptions that have no credit yet.
pub struct StreamConnection {
    pub frame_max: usize,
    pub subscriptions: Vec<StreamSubscription>,
}

fn prepare(node: &Node, connector: &Connector, id: ClientId) -> Result<(StreamSetup, StreamConnection), Error> {
    let Connector { workload, topology, .. } = connector;
    let mut setup = StreamSetup::log_in(node, workload, &id.to_string())?;
    let frame_max = Some(setup.negotiated.frame_max).filter(|bytes| *bytes > 0).unwrap_or(u32::MAX) as usize;
    let mut subscriptions = Vec::new();
    match id {
        ClientId::Producer(index) => {
            StreamPublisher::check_size(workload, frame_max)?;
            setup.declare_publisher(&topology.routing_keys(index)[0])?;
        }
        ClientId::Consumer(index) => {
            let start = workload.offset.map_or(OffsetSpecification::Next, |offset| offset.0);
            for (id, queue) in (0..=u8::MAX).zip(&topology.queues[topology.queues_of(index)]) {
                let resume_at = setup.subscribe(id, &queue.name, start)?;
                subscriptions.push(StreamSubscription::new(&queue.name, start, resume_at));
            }
        }
    }
    Ok((setup, StreamConnection { frame_max, subscriptions }))
}

impl Endpoint for StreamProtocol {
    type Negotiated = StreamConnection;
    type Publisher = StreamPublisher;
    type Subscriber = StreamSubscriber;

    fn open(connector: &Connector, id: ClientId, first_node: usize) -> Result<Opened<Self>, Error> {
        let (node, (setup, negotiated)) =
            connector.broker.try_nodes(first_node, |node| prepare(node, connector, id))?;
        let timeout_ns = u64::from(setup.negotiated.heartbeat_s) * 1_000_000_000;
        let heartbeats = Heartbeats { sent_ns: timeout_ns, expected_ns: timeout_ns };
        let (stream, mut decoder) = setup.client.into_parts();
        decoder.input.reserve(INPUT_BYTES);
        let endpoint = Self { decoder, chunk: DeliveredChunk::default() };
        Ok(Opened { node, stream, heartbeats, endpoint, negotiated })
    }

    fn read(&mut self, stream: &mut Stream) -> io::Result<ReadOutcome> {
        ReadOutcome::of(&mut self.decoder.input, stream)
    }

    #[inline]
    fn has_frame(&self) -> Result<bool, Error> {
        Ok(!self.chunk.is_done() || self.decoder.has_frame().map_err(ClientError::from)?)
    }

    fn next_for_producer(&mut self, producer: &mut Producer<'_, Self>, turn: &mut Turn<'_>) -> Result<Input, Error> {
        match self.decoder.next_command().map_err(ClientError::from)? {
            Some(ServerCommand::PublishConfirm { publishing_ids, .. }) => {
                take_answers(producer, Answer::Ack, publishing_ids.iter(), turn)?;
            }
            Some(ServerCommand::PublishError { errors, .. }) => {
                take_answers(producer, Answer::Nack, errors.iter().map(|error| error.publishing_id), turn)?;
            }
            other => return take_other(other),
        }
        Ok(Input::Handled)
    }

    /// Hands the consumer one message, or starts on the next frame.
    #[inline(always)]
    fn next_for_consumer(&mut self, consumer: &mut Consumer<'_, Self>, turn: &mut Turn<'_>) -> Result<Input, Error> {
        if self.chunk.is_done() {
            match self.decoder.next_command().map_err(ClientError::from)? {
                Some(ServerCommand::Deliver { subscription_id, header, data, .. })
                    if usize::from(subscription_id) < consumer.subscription_count() =>
                {
                    self.chunk.fill(subscription_id.into(), header, data);
                }
                other => return take_other(other),
            }
        } else {
            let message = self.chunk.next_message().map_err(ClientError::from)?;
            let subscription = self.chunk.subscription;
            if consumer.subscriber().subscription(subscription).advance_to(message.offset) {
                let envelope = Envelope { subscription, tag: message.offset, redelivered: false };
                consumer.take(envelope, message.stamp, message.body_bytes, turn);
            }
        }
        if self.chunk.is_done() {
            consumer.subscriber().subscription(self.chunk.subscription).on_chunk_handled();
        }
        Ok(Input::Handled)
    }

    fn put_heartbeat(out: &mut Vec<u8>) {
        ClientCommand::Heartbeat {}.encode(out);
    }
}

/// Handles what producers and consumers have in common.
fn take_other(command: Option<ServerCommand<'_>>) -> Result<Input, Error> {
    match command {
        None => Ok(Input::Incomplete),
        Some(ServerCommand::Response { response: Response::Close {}, .. }) => Ok(Input::Closed),
        Some(ServerCommand::Heartbeat {} | ServerCommand::Response { code: ResponseCode::Ok, .. }) => {
            Ok(Input::Handled)
        }
        Some(other) => Err(ClientError::unexpected(&other).into()),
    }
}

/// Passes on each row of consecutive publishing ids at once.
fn take_answers(
    producer: &mut Producer<'_, StreamProtocol>,
    answer: Answer,
    ids: impl Iterator<Item = u64>,
    turn: &mut Turn<'_>,
) -> Result<(), Error> {
    let sent = 1..=producer.publisher().last_id();
    let mut ids = ids.peekable();
    while let Some(first) = ids.next() {
        if !sent.contains(&first) {
            return Err(Error::Unexpected("confirm of a message that was never sent"));
        }
        let mut last = first;
        while let Some(id) = ids.next_if(|id| *id == last + 1 && sent.contains(id)) {
            last = id;
        }
        producer.take_answers(answer, first..=last, turn);
    }
    Ok(())
}
