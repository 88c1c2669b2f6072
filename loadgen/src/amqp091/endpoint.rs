//! Reads the frames of a connection under load, and passes what they say to its producer or consumer.

use std::io;

use wire::amqp091::{Method, frame};
use wire::client::amqp091::{CLOSE_CONNECTION, Content, Decoder, Delivery, Event};

use super::SetupConnection;
use super::batch::Batch;
use super::body_skipper::{BodySkipper, MIN_SKIPPED_FRAME_BYTES};
use super::error::unexpected;
use super::preparation::prepare;
use super::stamp_reader::StampReader;
use super::subscriber::ChannelSubscriber;
use crate::Error;
use crate::connector::{ClientId, Connector};
use crate::consumer::{Consumer, Envelope};
use crate::endpoint::{Endpoint, Heartbeats, INPUT_BYTES, Input, Opened, ReadOutcome};
use crate::producer::{Answer, Producer};
use crate::stamp::Stamp;
use crate::stream::Stream;
use crate::turn::Turn;

pub struct Amqp091 {
    decoder: Decoder,
    skips_bodies: bool,
    /// The channel is closed before the connection, because only `channel.close-ok` proves that the broker has handled
    /// everything sent before it.
    is_closing: bool,
    incoming: IncomingMessage,
}

/// The message whose content is arriving frame by frame.
#[derive(Default)]
struct IncomingMessage {
    /// It is `None` for a returned message, whose content is ignored.
    envelope: Option<Envelope>,
    stamp_reader: StampReader,
}

/// What a producer or a consumer does with each kind of frame.
trait FrameHandler {
    /// Handles a delivery that has arrived whole. Any other comes as a method and its content.
    fn on_delivery(&mut self, delivery: Delivery<'_>, turn: &mut Turn<'_>) -> Result<(), Error>;
    /// Returns the envelope if the method begins a delivery.
    fn on_method(&mut self, method: &Method<'_>, turn: &mut Turn<'_>) -> Result<Option<Envelope>, Error>;
    fn on_properties(&mut self, _properties: &[u8]) -> Result<(), Error> {
        Ok(())
    }
    /// Handles the end of a delivery that has come frame by frame.
    fn on_body(&mut self, envelope: Envelope, body: &StampReader, turn: &mut Turn<'_>) -> Result<(), Error>;
}

impl Amqp091 {
    #[inline(always)]
    fn next(&mut self, handler: &mut impl FrameHandler, turn: &mut Turn<'_>) -> Result<Input, Error> {
        if let Some(delivery) = self.decoder.next_delivery() {
            return handler.on_delivery(delivery, turn).map(|()| Input::Handled);
        }
        match self.decoder.next_event()? {
            None => return Ok(Input::Incomplete),
            Some(Event::Heartbeat { .. }) => {}
            Some(Event::Content(content)) => self.incoming.push(content, handler, turn)?,
            // By reference, because a method is large.
            Some(Event::Method { payload, .. }) => match Method::decode(payload).as_ref().map_err(|error| *error)? {
                Method::ChannelCloseOk {} if self.is_closing => frame::put_method(turn.out, 0, &CLOSE_CONNECTION),
                Method::ConnectionCloseOk {} if self.is_closing => return Ok(Input::Closed),
                method => {
                    if let Some(envelope) = handler.on_method(method, turn)? {
                        self.incoming.envelope = Some(envelope);
                    }
                }
            },
        }
        Ok(Input::Handled)
    }
}

impl IncomingMessage {
    fn push(
        &mut self,
        content: Content<'_>,
        handler: &mut impl FrameHandler,
        turn: &mut Turn<'_>,
    ) -> Result<(), Error> {
        if let Content::Header { properties, .. } = content {
            handler.on_properties(properties)?;
        }
        self.stamp_reader.push(content);
        match self.envelope.take_if(|_| content.is_last()) {
            Some(envelope) => handler.on_body(envelope, &self.stamp_reader, turn),
            None => Ok(()),
        }
    }
}

impl Endpoint for Amqp091 {
    /// The largest frame.
    type Negotiated = u32;
    type Publisher = Batch;
    type Subscriber = ChannelSubscriber;

    fn open(connector: &Connector, id: ClientId, first_node: usize) -> Result<Opened<Self>, Error> {
        let mut setup = SetupConnection::open(&connector.broker, first_node, &connector.workload, &id.to_string())?;
        prepare(&mut setup, connector, id)?;
        let (node, frame_max) = (setup.node(), setup.frame_max());
        let skips_bodies = matches!(id, ClientId::Consumer(_))
            && connector.workload.body_sizes().least().min(frame_max.into()) >= MIN_SKIPPED_FRAME_BYTES;
        let heartbeat_ns = u64::from(setup.heartbeat_s()) * 1_000_000_000;
        let heartbeats = Heartbeats { sent_ns: heartbeat_ns, expected_ns: heartbeat_ns };
        let (stream, mut decoder) = setup.into_parts();
        decoder.input.reserve(INPUT_BYTES);
        let endpoint = Self { decoder, skips_bodies, is_closing: false, incoming: IncomingMessage::default() };
        Ok(Opened { node, stream, heartbeats, endpoint, negotiated: frame_max })
    }

    fn read(&mut self, stream: &mut Stream) -> io::Result<ReadOutcome> {
        if let Some(socket) = stream.plain_socket().filter(|_| self.skips_bodies) {
            let mut skipper = BodySkipper::after(self.decoder.input.unparsed(), socket);
            return Ok(ReadOutcome { bytes: self.decoder.input.read_from(&mut skipper)?, is_exhaustive: false });
        }
        let bytes = self.decoder.input.read_from(stream)?;
        Ok(ReadOutcome { bytes, is_exhaustive: !self.decoder.input.is_full() })
    }

    #[inline]
    fn has_frame(&self) -> Result<bool, Error> {
        Ok(self.decoder.has_frame()?)
    }

    #[inline(always)]
    fn next_for_producer(&mut self, producer: &mut Producer<'_, Self>, turn: &mut Turn<'_>) -> Result<Input, Error> {
        self.next(producer, turn)
    }

    #[inline(always)]
    fn next_for_consumer(&mut self, consumer: &mut Consumer<'_, Self>, turn: &mut Turn<'_>) -> Result<Input, Error> {
        self.next(consumer, turn)
    }

    fn put_heartbeat(out: &mut Vec<u8>) {
        frame::put_heartbeat(out);
    }

    fn on_closing(&mut self) {
        self.is_closing = true;
    }
}

/// A producer's only deliveries are RPC replies.
impl FrameHandler for Producer<'_, Amqp091> {
    fn on_delivery(&mut self, delivery: Delivery<'_>, turn: &mut Turn<'_>) -> Result<(), Error> {
        self.take_reply(Stamp::of_body(delivery.body), turn)
    }

    fn on_method(&mut self, method: &Method<'_>, turn: &mut Turn<'_>) -> Result<Option<Envelope>, Error> {
        match *method {
            Method::BasicAck { delivery_tag, multiple } => {
                self.take_answer(Answer::Ack, delivery_tag, multiple, turn)?
            }
            Method::BasicNack { delivery_tag, multiple, .. } => {
                self.take_answer(Answer::Nack, delivery_tag, multiple, turn)?;
            }
            // Nothing is published while a commit is open, so it covers all that is unanswered.
            Method::TxCommitOk {} => self.take_answer(Answer::Ack, 0, true, turn)?,
            Method::BasicDeliver { .. } => return Ok(Some(Envelope::default())),
            Method::BasicReturn { .. } => turn.stats.returned += 1,
            Method::ConnectionBlocked { reason } => self.set_blocked(Some(reason)),
            Method::ConnectionUnblocked {} => self.set_blocked(None),
            _ => return Err(unexpected(method)),
        }
        Ok(None)
    }

    fn on_body(&mut self, _: Envelope, body: &StampReader, turn: &mut Turn<'_>) -> Result<(), Error> {
        self.take_reply(body.stamp(), turn)
    }
}

impl Consumer<'_, Amqp091> {
    /// A consumer tag is the index of its subscription.
    #[inline(always)]
    fn envelope(&self, consumer_tag: &[u8], tag: u64, redelivered: bool) -> Result<Envelope, Error> {
        let index = match *consumer_tag {
            [digit @ b'0'..=b'9'] => Some(usize::from(digit - b'0')),
            _ => str::from_utf8(consumer_tag).ok().and_then(|digits| digits.parse().ok()),
        };
        match index {
            Some(subscription) if subscription < self.subscription_count() => {
                Ok(Envelope { subscription, tag, redelivered })
            }
            _ => Err(Error::Unexpected("consumer tag")),
        }
    }
}

impl FrameHandler for Consumer<'_, Amqp091> {
    #[inline(always)]
    fn on_delivery(&mut self, delivery: Delivery<'_>, turn: &mut Turn<'_>) -> Result<(), Error> {
        let envelope = self.envelope(delivery.consumer_tag, delivery.delivery_tag, delivery.redelivered)?;
        self.on_properties(delivery.properties)?;
        self.take(envelope, Stamp::of_body(delivery.body), delivery.body.len() as u64, turn);
        Ok(())
    }

    fn on_method(&mut self, method: &Method<'_>, _: &mut Turn<'_>) -> Result<Option<Envelope>, Error> {
        match *method {
            Method::BasicDeliver { consumer_tag, delivery_tag, redelivered, .. } => {
                self.envelope(consumer_tag, delivery_tag, redelivered).map(Some)
            }
            Method::BasicConsumeOk { .. }
            | Method::TxCommitOk {}
            | Method::ConnectionBlocked { .. }
            | Method::ConnectionUnblocked {} => Ok(None),
            _ => Err(unexpected(method)),
        }
    }

    #[inline(always)]
    fn on_properties(&mut self, properties: &[u8]) -> Result<(), Error> {
        if self.answers_calls() { self.subscriber().note_reply_address(properties) } else { Ok(()) }
    }

    fn on_body(&mut self, envelope: Envelope, body: &StampReader, turn: &mut Turn<'_>) -> Result<(), Error> {
        self.take(envelope, body.stamp(), body.body_size(), turn);
        Ok(())
    }
}
