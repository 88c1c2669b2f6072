//! The tests' client of the stream protocol, and the steps of reading a stream over AMQP 0-9-1.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use wire::amqp10::{Sections, put_binary_head, put_descriptor, section};
use wire::client::stream::{BlockingClient, ClientError, Login, Reply};
use wire::stream::*;
use wire::value::TableBuf;

use crate::harness::methods::{consume, prefetch, with_arguments};
use crate::harness::{Broker, Client, ConfiguredServer, Stream, TIMEOUT, assert_same, eventually};

/// The flags that open the port of the stream protocol.
pub const STREAM_PORT: &[&str] = &["--stream", "127.0.0.1:0"];
/// The id of a client's publisher and of its subscription, of which it has at most one each at a time.
pub const ID: u8 = 1;

/// Messages, as their offsets and their bodies.
pub type Records = Vec<(u64, String)>;

/// An AMQP 1.0 message that has only a body.
pub fn message(body: impl AsRef<[u8]>) -> Vec<u8> {
    let mut out = Vec::new();
    put_descriptor(&mut out, section::DATA);
    put_binary_head(&mut out, body.as_ref().len());
    out.extend_from_slice(body.as_ref());
    out
}

pub fn bodies_of(records: &[(u64, String)]) -> Vec<String> {
    records.iter().map(|(_, body)| body.clone()).collect()
}

/// Asserts that these are the bodies, at the offsets from `first` on.
#[track_caller]
pub fn assert_from(first: usize, records: &[(u64, String)], bodies: &[String]) {
    assert_same(&bodies_of(records), bodies);
    for ((found, _), expected) in records.iter().zip(first as u64..) {
        assert_eq!(*found, expected, "an offset");
    }
}

impl Broker {
    pub fn stream_address(&self) -> SocketAddr {
        self.address_for("rabbitmq-stream")
    }

    #[track_caller]
    pub fn stream_client(&self) -> StreamClient {
        StreamClient::over(Stream::to(self.stream_address()))
    }
}

impl ConfiguredServer {
    #[track_caller]
    pub fn stream_client(&self) -> StreamClient {
        StreamClient::over(self.dial("rabbitmq-stream"))
    }
}

pub struct StreamClient {
    pub connection: BlockingClient<Stream>,
    /// The publishing id of the next message.
    pub next_id: u64,
}

impl StreamClient {
    #[track_caller]
    pub fn over(stream: Stream) -> Self {
        let mut connection = BlockingClient::new(stream, TIMEOUT);
        connection.log_in(&Login::GUEST).unwrap();
        Self { connection, next_id: 1 }
    }

    #[track_caller]
    pub fn call(&mut self, request: Request<'_>) -> Reply {
        self.connection.call(request).unwrap()
    }

    /// The code with which the broker answers.
    #[track_caller]
    pub fn attempt(&mut self, request: Request<'_>) -> ResponseCode {
        match self.connection.call(request) {
            Err(ClientError::Refused { code, .. }) => code,
            result => result.map(|_| ResponseCode::Ok).unwrap(),
        }
    }

    /// Whether the socket closes before another command comes.
    pub fn is_dropped(&mut self) -> bool {
        matches!(self.connection.receive(), Err(ClientError::Io(_)))
    }

    /// Waits for a MetadataUpdate, and returns its stream.
    #[track_caller]
    pub fn await_lost_stream(&mut self) -> String {
        let reply = self.await_command(|command| matches!(command, ServerCommand::MetadataUpdate { .. }));
        let ServerCommand::MetadataUpdate { stream, .. } = reply.command() else { unreachable!() };
        stream.into()
    }

    /// Creates a stream, and declares a publisher without a name for it.
    #[track_caller]
    pub fn create(&mut self, stream: &str, arguments: &[(&str, &str)]) -> &mut Self {
        self.call(Request::Create { stream, arguments: List::new(arguments) });
        self.publish_to(stream, "")
    }

    /// Declares the publisher, in place of any earlier one.
    #[track_caller]
    pub fn publish_to(&mut self, stream: &str, reference: &str) -> &mut Self {
        match self.connection.call(Request::DeletePublisher { publisher_id: ID }) {
            Ok(_) | Err(ClientError::Refused { code: ResponseCode::PublisherDoesNotExist, .. }) => {}
            Err(error) => panic!("{error}"),
        }
        self.call(Request::DeclarePublisher { publisher_id: ID, reference, stream });
        self
    }

    /// Sends one frame, and returns its publishing ids.
    pub fn send(&mut self, entries: &[Entry<'_>]) -> BTreeSet<u64> {
        let out = self.connection.output();
        let mut frame = PublishWriter::new(out, ID);
        let first = self.next_id;
        for entry in entries {
            frame.add(out, self.next_id, None, *entry);
            self.next_id += 1;
        }
        (first..self.next_id).collect()
    }

    pub fn send_bodies(&mut self, bodies: &[impl AsRef<[u8]>]) -> BTreeSet<u64> {
        let messages = Vec::from_iter(bodies.iter().map(message));
        self.send(&Vec::from_iter(messages.iter().map(|message| Entry::Message(message))))
    }

    #[track_caller]
    pub fn await_confirms(&mut self, mut open: BTreeSet<u64>) {
        while !open.is_empty() {
            let reply = self.await_command(|command| !matches!(command, ServerCommand::Deliver { .. }));
            let ServerCommand::PublishConfirm { publishing_ids, .. } = reply.command() else {
                panic!("expected a confirm, got {:?}", reply.command())
            };
            assert!(publishing_ids.iter().all(|id| open.remove(&id)), "a second confirm");
        }
    }

    /// Publishes one frame, and waits for its confirms.
    #[track_caller]
    pub fn put(&mut self, bodies: &[impl AsRef<[u8]>]) {
        let ids = self.send_bodies(bodies);
        self.await_confirms(ids);
    }

    /// Publishes so that each `count` bodies are in a chunk of their own.
    #[track_caller]
    pub fn put_in_chunks(&mut self, count: usize, bodies: &[String]) {
        for chunk in bodies.chunks(count) {
            self.put(chunk);
        }
    }

    #[track_caller]
    pub fn await_command(&mut self, is_wanted: impl Fn(&ServerCommand<'_>) -> bool) -> Reply {
        self.connection.await_command("the test", is_wanted).unwrap()
    }

    #[track_caller]
    pub fn subscribe(&mut self, stream: &str, offset: OffsetSpecification) -> &mut Self {
        self.subscribe_with(stream, offset, 2, &[])
    }

    #[track_caller]
    pub fn subscribe_with(
        &mut self,
        stream: &str,
        offset: OffsetSpecification,
        credit: u16,
        properties: &[(&str, &str)],
    ) -> &mut Self {
        self.call(Request::Subscribe {
            subscription_id: ID,
            stream,
            offset,
            credit,
            properties: List::new(properties),
        });
        self
    }

    /// Takes the next chunk, checks its checksum, and gives its credit back.
    #[track_caller]
    pub fn next_chunk(&mut self) -> (ChunkHeader, Records) {
        let reply = self.connection.receive().unwrap();
        let ServerCommand::Deliver { header, data, .. } = reply.command() else {
            panic!("expected a chunk, got {:?}", reply.command())
        };
        assert_eq!(crc32fast::hash(data), header.checksum);
        self.connection.send(ClientCommand::Credit { subscription_id: ID, credit: 1 });
        let body = |message| String::from_utf8(Vec::from_iter(Sections::split(message).unwrap().data()).concat());
        (header, reply.messages().unwrap().into_iter().map(|(offset, it)| (offset, body(it).unwrap())).collect())
    }

    /// Takes chunks until they have at least `count` messages.
    #[track_caller]
    pub fn read(&mut self, count: usize) -> Records {
        let mut records = Records::new();
        while records.len() < count {
            records.extend(self.next_chunk().1);
        }
        records
    }

    /// Takes chunks up to the one that ends with this body.
    #[track_caller]
    pub fn read_until(&mut self, last: &str) -> Records {
        let mut records = Records::new();
        while records.last().is_none_or(|(_, body)| body != last) {
            records.extend(self.next_chunk().1);
        }
        records
    }

    /// Stores an offset, and waits until the broker gives it back.
    #[track_caller]
    pub fn store_offset(&mut self, reference: &str, stream: &str, offset: u64) {
        self.connection.send(ClientCommand::StoreOffset { reference, stream, offset });
        eventually("the offset is stored", || self.stored_offset(reference, stream) == Some(offset));
    }

    #[track_caller]
    pub fn stored_offset(&mut self, reference: &str, stream: &str) -> Option<u64> {
        match self.connection.call(Request::QueryOffset { reference, stream }) {
            Err(ClientError::Refused { code: ResponseCode::NoOffset, .. }) => None,
            result => {
                let Some(Response::QueryOffset { offset }) = result.unwrap().response() else { unreachable!() };
                Some(offset)
            }
        }
    }

    #[track_caller]
    pub fn sequence(&mut self, reference: &str, stream: &str) -> u64 {
        let reply = self.call(Request::QueryPublisherSequence { reference, stream });
        let Some(Response::QueryPublisherSequence { sequence }) = reply.response() else { unreachable!() };
        sequence
    }

    #[track_caller]
    pub fn first_offset(&mut self, stream: &str) -> usize {
        let reply = self.call(Request::StreamStats { stream });
        let Some(Response::StreamStats { stats }) = reply.response() else { unreachable!() };
        stats.get("first_chunk_id").unwrap().try_into().unwrap()
    }

    /// Subscribes as a single active consumer.
    #[track_caller]
    pub fn join(&mut self, stream: &str, group: &str) -> &mut Self {
        self.subscribe_with(
            stream,
            OffsetSpecification::First,
            2,
            &[("single-active-consumer", "true"), ("name", group)],
        )
    }

    /// Asserts that the next command makes the subscription the active one, and answers where it starts.
    #[track_caller]
    pub fn become_active(&mut self, offset: OffsetSpecification) -> &mut Self {
        let reply = self.connection.receive().unwrap();
        let ServerCommand::ConsumerUpdate { correlation_id, active: true, .. } = reply.command() else {
            panic!("expected to become active, got {:?}", reply.command())
        };
        self.connection.send(ClientCommand::ConsumerUpdateResponse { correlation_id, code: ResponseCode::Ok, offset });
        self
    }
}

/// Reading a stream over AMQP 0-9-1.
impl Client {
    /// Consumes with a prefetch count that no test reaches.
    #[track_caller]
    pub fn consume_stream(&mut self, stream: &str, arguments: TableBuf) -> &mut Self {
        self.call(prefetch(10_000));
        self.call(with_arguments(consume(stream), &arguments));
        self
    }

    #[track_caller]
    pub fn read_stream(&mut self, count: usize) -> Records {
        let mut records = Records::new();
        for _ in 0..count {
            let reply = self.receive();
            let Some(offset) = reply.header("x-stream-offset").and_then(|offset| offset.as_integer()) else {
                panic!("expected a message with an offset, got {:?}", reply.method())
            };
            records.push((offset as u64, reply.text()));
        }
        records
    }
}
