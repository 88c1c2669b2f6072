//! Reads the frames of a connection under load, and passes what they say to its producer or consumer.

use std::io;
use std::str::FromStr;

use wire::client::stomp::{ClientError, Decoder};
use wire::stomp::{Command, Frame, HEART_BEAT, put_frame};

use super::publisher::{SendWriter, TRANSACTION};
use super::setup::StompSetup;
use super::subscriber::StompSubscriber;
use crate::Error;
use crate::connector::{ClientId, Connector};
use crate::consumer::{Consumer, Envelope};
use crate::copying_publisher::CopyingPublisher;
use crate::endpoint::{Endpoint, INPUT_BYTES, Input, Opened, ReadOutcome};
use crate::producer::{Answer, Producer};
use crate::stamp::Stamp;
use crate::stream::Stream;
use crate::turn::Turn;

/// The id of the receipt for a DISCONNECT.
const CLOSED: &[u8] = b"closed";

pub struct Stomp {
    decoder: Decoder,
}

impl Endpoint for Stomp {
    type Negotiated = ();
    type Publisher = CopyingPublisher<SendWriter>;
    type Subscriber = StompSubscriber;

    fn open(connector: &Connector, id: ClientId, first_node: usize) -> Result<Opened<Self>, Error> {
        let (node, setup) = connector.broker.try_nodes(first_node, |node| {
            let mut setup = StompSetup::log_in(node, &connector.workload)?;
            setup.prepare(connector, id).map(|()| setup)
        })?;
        let heartbeats = setup.heartbeats(&connector.workload);
        let (stream, mut decoder) = setup.client.into_parts();
        decoder.input.reserve(INPUT_BYTES);
        Ok(Opened { node, stream, heartbeats, endpoint: Self { decoder }, negotiated: () })
    }

    fn read(&mut self, stream: &mut Stream) -> io::Result<ReadOutcome> {
        ReadOutcome::of(&mut self.decoder.input, stream)
    }

    #[inline]
    fn has_frame(&self) -> Result<bool, Error> {
        Ok(self.decoder.has_frame()?)
    }

    fn next_for_producer(&mut self, producer: &mut Producer<'_, Self>, turn: &mut Turn<'_>) -> Result<Input, Error> {
        let Some(frame) = self.decoder.next_frame()? else { return Ok(Input::Incomplete) };
        let id = frame.header("receipt-id").filter(|_| frame.command() == Some(Command::Receipt)).unwrap_or_default();
        match number(&id) {
            Some(tag) => producer.take_answer(Answer::Ack, tag, false, turn)?,
            None if *id == *TRANSACTION.as_bytes() => producer.take_answer(Answer::Ack, 0, true, turn)?,
            None => return take_other(frame),
        }
        Ok(Input::Handled)
    }

    #[inline]
    fn next_for_consumer(&mut self, consumer: &mut Consumer<'_, Self>, turn: &mut Turn<'_>) -> Result<Input, Error> {
        let Some(frame) = self.decoder.next_frame()? else { return Ok(Input::Incomplete) };
        if frame.command() != Some(Command::Message) {
            return take_other(frame);
        }
        let (mut subscription, mut redelivered) = (None, false);
        for (name, value) in frame.headers() {
            match &*name {
                b"subscription" => subscription = number(&value),
                b"redelivered" => redelivered = *value == *b"true",
                b"ack" => consumer.subscriber().note_ack_id(&value),
                _ => {}
            }
        }
        let known = subscription.filter(|index| *index < consumer.subscription_count());
        let subscription = known.ok_or(Error::Unexpected("message for an unknown subscription"))?;
        let envelope = Envelope { subscription, tag: 0, redelivered };
        consumer.take(envelope, Stamp::of_body(frame.body), frame.body.len() as u64, turn);
        Ok(Input::Handled)
    }

    fn put_heartbeat(out: &mut Vec<u8>) {
        out.extend_from_slice(HEART_BEAT);
    }
}

pub(super) fn put_disconnect(out: &mut Vec<u8>) {
    put_frame(out, Command::Disconnect, &[("receipt", CLOSED)], b"");
}

#[inline]
fn number<N: FromStr>(text: &[u8]) -> Option<N> {
    str::from_utf8(text).ok()?.parse().ok()
}

#[cold]
fn take_other(frame: Frame<'_>) -> Result<Input, Error> {
    let is_closed = frame.command() == Some(Command::Receipt) && frame.header("receipt-id").as_deref() == Some(CLOSED);
    if is_closed { Ok(Input::Closed) } else { Err(ClientError::unexpected(frame).into()) }
}
