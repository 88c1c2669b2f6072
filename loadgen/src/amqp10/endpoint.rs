//! Reads the frames of a connection under load, and passes what they say to its producer or consumer.

use std::io;

use wire::amqp10::{DeliveryState, Sections, condition, frame};
use wire::client::amqp10::{ClientError, Decoder, Event, Notice, Scope, Session};

use super::body::stamp_and_size;
use super::links;
use super::publisher::LinkPublisher;
use super::subscriber::LinkSubscriber;
use crate::Error;
use crate::connector::{ClientId, Connector};
use crate::consumer::{Consumer, Envelope};
use crate::endpoint::{Endpoint, Heartbeats, INPUT_BYTES, Input, Opened, ReadOutcome};
use crate::producer::{Answer, Producer};
use crate::stream::Stream;
use crate::turn::Turn;

/// The credit of a link without `--qos`. It is renewed when half of it is used.
pub const UNLIMITED_CREDIT: u32 = 1 << 20;

pub struct Amqp10 {
    decoder: Decoder,
}

/// A session whose links are attached.
pub struct AttachedSession {
    pub session: Session,
    /// Where a producer gets its RPC replies.
    pub reply_address: Option<String>,
}

impl Endpoint for Amqp10 {
    type Negotiated = AttachedSession;
    type Publisher = LinkPublisher;
    type Subscriber = LinkSubscriber;

    fn open(connector: &Connector, id: ClientId, first_node: usize) -> Result<Opened<Self>, Error> {
        let Connector { broker, workload, .. } = connector;
        let (node, mut client) =
            broker.try_nodes(first_node, |node| links::connect(node, workload, &id.to_string()))?;
        let reply_address = match id {
            ClientId::Producer(index) => links::attach_producer(&mut client, connector, index)?,
            ClientId::Consumer(index) => links::attach_consumer(&mut client, connector, index).map(|()| None)?,
        };
        let heartbeats = Heartbeats {
            sent_ns: u64::from(client.idle_time_out_ms()) * 1_000_000,
            expected_ns: u64::from(links::idle_time_out_ms(workload)) * 1_000_000,
        };
        let (stream, mut decoder, session) = client.into_parts();
        decoder.input.reserve(INPUT_BYTES);
        let negotiated = AttachedSession { session, reply_address };
        Ok(Opened { node, stream, heartbeats, endpoint: Self { decoder }, negotiated })
    }

    fn read(&mut self, stream: &mut Stream) -> io::Result<ReadOutcome> {
        ReadOutcome::of(&mut self.decoder.input, stream)
    }

    #[inline]
    fn has_frame(&self) -> Result<bool, Error> {
        Ok(self.decoder.has_frame()?)
    }

    /// A producer's only deliveries are RPC replies.
    fn next_for_producer(&mut self, producer: &mut Producer<'_, Self>, turn: &mut Turn<'_>) -> Result<Input, Error> {
        let session = producer.publisher().session();
        match self.decoder.next_event()? {
            None => return Ok(Input::Incomplete),
            Some(Event::Heartbeat) => {}
            Some(Event::Part) => session.on_part(),
            Some(Event::Aborted { handle }) => discard_delivery(session, handle)?,
            Some(Event::Delivery(delivery)) => {
                discard_delivery(session, delivery.handle)?;
                producer.take_reply(stamp_and_size(&Sections::split(delivery.message)?).0, turn)?;
            }
            Some(Event::Performative(body)) => match session.on_performative(body, turn.out) {
                Ok(None) => {}
                Ok(Some(Notice::Closed)) => return Ok(Input::Closed),
                Ok(Some(Notice::Outcome { first, last, state })) => take_outcome(producer, first, last, state, turn)?,
                // An auto-delete queue goes with its last consumer, and takes along a link that has it as its target.
                Err(ClientError::Closed { scope: Scope::Link, condition, .. })
                    if [condition::RESOURCE_DELETED, condition::NOT_FOUND].contains(&condition.as_str())
                        && producer.is_no_longer_needed() =>
                {
                    producer.give_up();
                }
                // RabbitMQ then ends the session too, if transfers for that link were still on their way.
                Err(ClientError::Closed { scope: Scope::Session, condition, .. })
                    if condition == condition::UNATTACHED_HANDLE && producer.is_no_longer_needed() =>
                {
                    producer.give_up();
                    return Ok(Input::Closed);
                }
                Err(error) => return Err(error.into()),
            },
        }
        Ok(Input::Handled)
    }

    #[inline(always)]
    fn next_for_consumer(&mut self, consumer: &mut Consumer<'_, Self>, turn: &mut Turn<'_>) -> Result<Input, Error> {
        let session = consumer.subscriber().session();
        match self.decoder.next_event()? {
            None => return Ok(Input::Incomplete),
            Some(Event::Heartbeat) => {}
            Some(Event::Part) => session.on_part(),
            Some(Event::Aborted { handle }) => discard_delivery(session, handle)?,
            Some(Event::Delivery(delivery)) => {
                let subscription = session.on_delivery(delivery.handle)?;
                let sections = Sections::split(delivery.message)?;
                if consumer.answers_calls() {
                    consumer.subscriber().note_reply_address(&sections)?;
                }
                let redelivered = !sections.header.first_acquirer;
                let (stamp, size) = stamp_and_size(&sections);
                consumer.take(Envelope { subscription, tag: delivery.id.into(), redelivered }, stamp, size, turn);
            }
            Some(Event::Performative(body)) => {
                if session.on_performative(body, turn.out)? == Some(Notice::Closed) {
                    return Ok(Input::Closed);
                }
            }
        }
        Ok(Input::Handled)
    }

    fn put_heartbeat(out: &mut Vec<u8>) {
        frame::put_empty(out);
    }
}

/// Counts a delivery that needs no settlement.
fn discard_delivery(session: &mut Session, handle: u32) -> Result<(), Error> {
    let link = session.on_delivery(handle)?;
    session.free_credit(link);
    Ok(())
}

/// `released` says that no queue took the message, which AMQP 0-9-1 confirms, and returns if it is mandatory.
fn take_outcome(
    producer: &mut Producer<'_, Amqp10>,
    first: u32,
    last: u32,
    state: DeliveryState<'_>,
    turn: &mut Turn<'_>,
) -> Result<(), Error> {
    let answer = match state {
        DeliveryState::Released if producer.publisher().is_mandatory() => Answer::Return,
        DeliveryState::Accepted | DeliveryState::Released => Answer::Ack,
        _ => Answer::Nack,
    };
    let tags = producer.publisher().tags(first, last)?;
    producer.take_answers(answer, tags, turn);
    Ok(())
}
