//! The tests' client: `wire`'s blocking client, with ways to send wrong frames and with the steps that tests share.
//!
//! It sends nothing unasked. Output is buffered until it reads or is flushed, so that the broker gets it in one piece.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Read};
use std::net::{Shutdown, SocketAddr};
use std::time::Duration;

use springhare::frontend::{CHANNEL_MAX, FRAME_MAX_BYTES};
use wire::amqp091::Method::{self, *};
use wire::amqp091::{Frame, FrameKind, PROTOCOL_HEADER, Properties, frame};
use wire::client::amqp091::{BlockingClient, ChannelWriter, ClientError, Login, client_properties};
use wire::value::{TableBuf, Value};

use super::methods::{self, CLOSE_CONNECTION, declare, passive};
use super::reply::Reply;
use super::{Stream, TIMEOUT, receives};

const LOGIN: Login<'_> = Login { channel_max: CHANNEL_MAX, frame_max: FRAME_MAX_BYTES, ..Login::GUEST };

/// A connection to the broker under test. It sends on one channel at a time, which [`Client::on`] selects.
pub struct Client {
    connection: BlockingClient<Stream>,
    channel: u16,
    frame_max: u32,
    capabilities: &'static [&'static str],
}

/// Bytes and frames.
impl Client {
    pub(super) fn new(address: SocketAddr, capabilities: &'static [&'static str]) -> Self {
        Self { capabilities, ..Self::over(Stream::to(address)) }
    }

    pub fn over(stream: Stream) -> Self {
        let connection = BlockingClient::new(stream, max_payload(FRAME_MAX_BYTES));
        Self { connection, channel: 0, frame_max: FRAME_MAX_BYTES, capabilities: &[] }
    }

    pub fn stream(&mut self) -> &mut Stream {
        self.connection.stream_mut()
    }

    fn writer(&mut self) -> ChannelWriter<'_> {
        ChannelWriter::new(self.connection.output(), self.channel, self.frame_max)
    }

    /// Chooses the channel for all that is sent from now on.
    pub fn on(&mut self, channel: u16) -> &mut Self {
        self.channel = channel;
        self
    }

    pub fn send(&mut self, method: Method<'_>) {
        self.writer().method(&method);
    }

    pub fn send_frame(&mut self, kind: FrameKind, payload: &[u8]) {
        Frame { kind, channel: self.channel, payload }.encode(self.connection.output());
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.connection.output().extend_from_slice(bytes);
    }

    pub fn send_header(&mut self, body_bytes: usize, properties: Properties<'_>) {
        frame::put_header(self.connection.output(), self.channel, body_bytes, &properties.to_bytes());
    }

    pub fn send_body(&mut self, body: &[u8]) {
        frame::put_body(self.connection.output(), self.channel, body, self.frame_max);
    }

    pub fn take_unsent(&mut self) -> Vec<u8> {
        std::mem::take(self.connection.output())
    }

    /// Writes the buffered output. Fails if the broker reads nothing for `timeout`.
    pub fn try_flush(&mut self, timeout: Duration) -> io::Result<()> {
        if self.connection.output().is_empty() {
            return Ok(());
        }
        self.stream().tcp.set_write_timeout(Some(timeout))?;
        self.connection.flush()
    }

    #[track_caller]
    pub fn flush(&mut self) {
        self.try_flush(TIMEOUT).expect("the broker reads");
    }

    /// Fails if the broker is gone or silent.
    #[track_caller]
    pub fn try_receive(&mut self) -> io::Result<Reply> {
        self.try_flush(TIMEOUT)?;
        match self.connection.receive() {
            Ok(reply) => Ok(Reply(reply)),
            Err(ClientError::Io(error)) => Err(error),
            Err(error) => panic!("the broker broke the protocol: {error}"),
        }
    }

    #[track_caller]
    pub fn receive(&mut self) -> Reply {
        self.try_receive().expect("the broker answers")
    }

    /// Whether the broker closes the socket without a further byte.
    #[track_caller]
    pub fn is_dropped(&mut self) -> bool {
        self.flush();
        if !self.connection.decoder_mut().input.unparsed().is_empty() {
            return false;
        }
        match self.stream().read(&mut [0]) {
            Ok(count) => count == 0,
            Err(error) => error.kind() == ErrorKind::ConnectionReset,
        }
    }

    /// All that arrives until the broker closes the socket.
    #[track_caller]
    pub fn rest(&mut self) -> Vec<u8> {
        self.flush();
        let mut bytes = self.connection.decoder_mut().input.unparsed().to_vec();
        if let Err(error) = self.stream().read_to_end(&mut bytes) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset, "the broker keeps the socket open");
        }
        bytes
    }

    /// Says that nothing more will come, and waits for the broker to close its side.
    #[track_caller]
    pub fn hang_up(mut self) {
        self.flush();
        // This fails if the broker was quicker.
        _ = self.stream().tcp.shutdown(Shutdown::Write);
        self.rest();
    }
}

/// The steps that tests are made of.
impl Client {
    /// Sends a method and returns its answer, which must be no error.
    #[track_caller]
    pub fn call(&mut self, method: Method<'_>) -> Reply {
        self.send(method);
        let reply = self.receive();
        let is_answer =
            reply.method().name().strip_prefix(method.name()).is_some_and(|end| ["Ok", "Empty"].contains(&end));
        assert!(is_answer && reply.channel == self.channel, "{method:?} was answered by {:?}", reply.method());
        reply
    }

    /// Sends the protocol header, and returns the mechanisms on offer.
    pub fn start(&mut self) -> String {
        self.send_bytes(PROTOCOL_HEADER);
        match self.receive().method() {
            ConnectionStart { mechanisms, .. } => String::from_utf8(mechanisms.to_vec()).unwrap(),
            other => panic!("expected ConnectionStart, got {other:?}"),
        }
    }

    pub fn send_start_ok(&mut self, mechanism: &str, response: &[u8]) {
        let properties = client_properties(["authentication_failure_close"].iter().chain(self.capabilities).copied());
        Login { client_properties: properties.as_table(), mechanism, response, ..LOGIN }
            .write_start_ok(self.connection.output());
    }

    pub fn log_in(&mut self) {
        self.send_start_ok(LOGIN.mechanism, LOGIN.response);
        receives!(self, ConnectionTune { .. });
    }

    /// Finishes the handshake and opens channel 1.
    pub fn open(&mut self, frame_max: u32) {
        self.frame_max = frame_max;
        self.connection.decoder_mut().set_frame_max(max_payload(frame_max));
        Login { frame_max, ..LOGIN }.write_open(self.connection.output());
        receives!(self, ConnectionOpenOk {});
        self.on(1).call(ChannelOpen {});
    }

    /// Finishes the handshake from `start-ok` on and opens channel 1, or returns the text of the refusal.
    pub fn open_vhost(&mut self, vhost: &str) -> Result<(), String> {
        self.receive_unless_closed()?;
        Login { vhost, ..LOGIN }.write_open(self.connection.output());
        self.receive_unless_closed()?;
        self.on(1).send(ChannelOpen {});
        self.receive_unless_closed()
    }

    fn receive_unless_closed(&mut self) -> Result<(), String> {
        match self.receive().method() {
            ConnectionClose { reply_text, .. } => Err(String::from_utf8_lossy(reply_text).into()),
            _ => Ok(()),
        }
    }

    pub fn close(mut self) {
        self.on(0).call(CLOSE_CONNECTION);
    }

    pub fn send_content(&mut self, body: impl AsRef<[u8]>) {
        self.writer().content(&Properties::default().to_bytes(), body.as_ref());
    }

    pub fn publish(&mut self, exchange: &str, key: &str, body: impl AsRef<[u8]>) {
        self.publish_with(exchange, key, Properties::default(), body);
    }

    pub fn publish_with(&mut self, exchange: &str, key: &str, properties: Properties<'_>, body: impl AsRef<[u8]>) {
        self.writer().publish(exchange, key, &properties, body.as_ref());
    }

    pub fn publish_persistent(&mut self, exchange: &str, key: &str, body: impl AsRef<[u8]>) {
        self.publish_with(exchange, key, methods::persistent(), body);
    }

    /// Calls `publish` `count` times on a separate channel in confirm mode, and waits until all are confirmed.
    #[track_caller]
    pub fn confirmed(&mut self, count: usize, mut publish: impl FnMut(&mut Self, usize)) {
        let usual = self.channel;
        self.on(CHANNEL_MAX).call(ChannelOpen {});
        self.call(methods::CONFIRM);
        for number in 0..count {
            publish(self, number);
        }
        let mut open = BTreeSet::from_iter(1..=count as u64);
        while !open.is_empty() {
            match self.receive().method() {
                BasicAck { delivery_tag, multiple: true } => open = open.split_off(&(delivery_tag + 1)),
                BasicAck { delivery_tag, .. } => assert!(open.remove(&delivery_tag), "a second confirm"),
                other => panic!("expected a confirm, got {other:?}"),
            }
        }
        self.call(methods::CLOSE_CHANNEL);
        self.on(usual);
    }

    /// Publishes to a queue on a channel of its own, and returns whether that was acked rather than nacked.
    #[track_caller]
    pub fn offer(&mut self, queue: &str, properties: Properties<'_>, body: &str) -> bool {
        let usual = self.channel;
        self.on(CHANNEL_MAX).call(ChannelOpen {});
        self.call(methods::CONFIRM);
        self.publish_with("", queue, properties, body);
        let is_acked = match self.receive().method() {
            BasicAck { .. } => true,
            BasicNack { .. } => false,
            other => panic!("expected a verdict, got {other:?}"),
        };
        self.call(methods::CLOSE_CHANNEL);
        self.on(usual);
        is_acked
    }

    /// Publishes messages to a queue, and waits for their confirms.
    #[track_caller]
    pub fn put(&mut self, queue: &str, properties: Properties<'_>, bodies: &[impl AsRef<[u8]>]) {
        self.confirmed(bodies.len(), |client, number| client.publish_with("", queue, properties, &bodies[number]));
    }

    /// Declares a durable queue.
    #[track_caller]
    pub fn create(&mut self, queue: &str, arguments: TableBuf) {
        self.call(methods::durable(methods::declare_with(queue, &arguments)));
    }

    /// Declares a durable queue whose dead letters go to another.
    #[track_caller]
    pub fn create_with_dead_letter_queue(&mut self, target: &str, queue: &str, arguments: TableBuf) {
        let arguments = arguments.with("x-dead-letter-exchange", Value::text(""));
        self.create(queue, arguments.with("x-dead-letter-routing-key", Value::text(target)));
    }

    /// Declares a durable queue, publishes persistent messages to it, and waits for their confirms.
    #[track_caller]
    pub fn store(&mut self, queue: &str, bodies: &[impl AsRef<[u8]>]) {
        self.call(methods::durable(declare(queue)));
        self.put(queue, methods::persistent(), bodies);
    }

    /// Sends a method that must close the channel, opens that again, and returns the reply code.
    #[track_caller]
    pub fn refusal(&mut self, method: Method<'_>) -> u16 {
        self.send(method);
        self.await_channel_close().0
    }

    /// Waits for the broker to close the channel, opens that again, and returns the reply code and text.
    #[track_caller]
    pub fn await_channel_close(&mut self) -> (u16, String) {
        let reply = self.receive();
        let ChannelClose { reply_code, reply_text, .. } = reply.method() else {
            panic!("expected the channel to close, got {:?}", reply.method())
        };
        self.send(ChannelCloseOk {});
        self.call(ChannelOpen {});
        (reply_code, String::from_utf8_lossy(reply_text).into())
    }

    /// Puts messages that are numbered from 0 into an empty queue.
    #[track_caller]
    pub fn fill(&mut self, queue: &str, count: u32) {
        for number in 0..count {
            self.publish("", queue, number.to_string());
        }
        self.await_depth(queue, count);
    }

    #[track_caller]
    pub fn await_depth(&mut self, queue: &str, count: u32) {
        super::eventually(&format!("{queue} holds {count} messages"), || self.depth(queue) == count);
    }

    /// Waits for a message, and leaves it unacked.
    #[track_caller]
    pub fn await_message(&mut self, queue: &str) -> Reply {
        let mut message = None;
        super::eventually(&format!("{queue} has a message"), || {
            message = Some(self.call(methods::get(queue))).filter(|reply| reply.method() != BasicGetEmpty {});
            message.is_some()
        });
        message.unwrap()
    }

    /// Waits for a message, and settles it in this way.
    #[track_caller]
    pub fn settle_next(&mut self, queue: &str, settlement: fn(u64) -> Method<'static>) -> Reply {
        let message = self.await_message(queue);
        self.send(settlement(message.delivery().0));
        self.flush();
        message
    }

    /// How many messages are ready.
    #[track_caller]
    pub fn depth(&mut self, queue: &str) -> u32 {
        let QueueDeclareOk { message_count, .. } = self.call(passive(declare(queue))).method() else { unreachable!() };
        message_count
    }

    /// Gets the next message with `no_ack`.
    #[track_caller]
    pub fn get(&mut self, queue: &str) -> Option<Reply> {
        Some(self.call(BasicGet { queue, no_ack: true })).filter(|reply| reply.method() != BasicGetEmpty {})
    }

    /// Gets all messages with `no_ack`, and returns their bodies.
    pub fn drain(&mut self, queue: &str) -> Vec<String> {
        std::iter::from_fn(|| self.get(queue).map(|reply| reply.text())).collect()
    }
}

/// The decoder counts only a frame's payload against its limit, but the broker must keep whole frames within `frame_max`.
fn max_payload(frame_max: u32) -> u32 {
    frame_max - frame::OVERHEAD_BYTES as u32
}
