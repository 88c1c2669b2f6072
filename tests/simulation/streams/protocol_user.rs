//! A client of the stream protocol, with one publisher and perhaps a subscription.

use std::collections::BTreeMap;

use springhare::auth::Origin;
use wire::amqp10::{Sections, put_binary_head, put_descriptor, section};
use wire::client::stream::Decoder;
use wire::codec::Reader;
use wire::stream::{
    ClientCommand, Entry, OffsetSpecification, PublishWriter, Request, Response, ResponseCode, ServerCommand,
};

use super::ledger::{Check, PUBLISHER_NAMES, Publisher, Reading, STREAMS, Start, StreamLedger, body};
use crate::world::World;

pub struct ProtocolUser {
    id: usize,
    stream: usize,
    pub shard: usize,
    pub slot: u32,
    decoder: Decoder,
    /// The index of its publisher's name, if that has one.
    name: Option<usize>,
    next_publishing_id: u64,
    /// The messages that have been neither confirmed nor refused, by their publishing ids.
    open: BTreeMap<u64, usize>,
    reading: Option<Reading>,
    stored_offset: u64,
    /// For each query of an offset: its name, and the least that it may return.
    queries: BTreeMap<u32, (String, Option<u64>)>,
    last_correlation_id: u32,
    /// The first offset of the stream's last chunk, once a query has told it. It is -1 for an empty stream.
    last_chunk: Option<i64>,
    has_hung_up: bool,
}

impl ProtocolUser {
    pub fn dial(stream: usize, reading: Option<Reading>, ledger: &StreamLedger, world: &mut World) -> Self {
        let shard = world.random.usize(..world.shards.len());
        let origin = Origin::new("127.0.0.1:1".parse().unwrap(), "127.0.0.1:5552".parse().unwrap());
        let name = world.random.bool().then(|| world.random.usize(..PUBLISHER_NAMES.len()));
        let mut user = Self {
            id: ledger.users,
            stream,
            shard,
            slot: world.shards[shard].broker.accept_stream(origin, Default::default()),
            decoder: Decoder::default(),
            name,
            next_publishing_id: name.map_or(0, |name| ledger.first_unconfirmed(stream, name)),
            open: BTreeMap::new(),
            reading,
            stored_offset: 0,
            queries: BTreeMap::new(),
            last_correlation_id: 0,
            last_chunk: None,
            has_hung_up: false,
        };
        let (stream, reference) = (STREAMS[stream], name.map_or("", |name| PUBLISHER_NAMES[name]));
        user.request(Request::PeerProperties { properties: Default::default() }, world);
        user.request(Request::SaslHandshake {}, world);
        user.request(Request::SaslAuthenticate { mechanism: "PLAIN", data: b"\0guest\0guest" }, world);
        user.send(ClientCommand::Tune { frame_max: 1 << 20, heartbeat: 0 }, world);
        user.request(Request::Open { vhost: "/" }, world);
        user.request(Request::DeclarePublisher { publisher_id: 0, reference, stream }, world);
        if let Some(reading) = &user.reading {
            let offset = match reading.start {
                Start::First => OffsetSpecification::First,
                Start::Next => OffsetSpecification::Next,
                Start::Offset(offset) => OffsetSpecification::Offset(offset),
                Start::Time(time, _) => OffsetSpecification::Timestamp(time as i64),
            };
            let (credit, properties) = (world.random.u16(1..10), Default::default());
            user.request(Request::Subscribe { subscription_id: 0, stream, offset, credit, properties }, world);
        }
        user
    }

    fn socket<'a>(&self, world: &'a mut World) -> &'a mut Vec<u8> {
        world.shards[self.shard].input.entry(self.slot).or_default()
    }

    fn send(&self, command: ClientCommand<'_>, world: &mut World) {
        if !self.has_hung_up {
            command.encode(self.socket(world));
        }
    }

    fn request(&mut self, request: Request<'_>, world: &mut World) {
        self.last_correlation_id += 1;
        self.send(ClientCommand::Request { correlation_id: self.last_correlation_id, request }, world);
    }

    pub fn query_offset(&mut self, name: String, ledger: &StreamLedger, world: &mut World) {
        self.request(Request::QueryOffset { reference: &name, stream: STREAMS[self.stream] }, world);
        let least = ledger.stored_offsets.get(&(self.stream, name.clone())).copied();
        self.queries.insert(self.last_correlation_id, (name, least));
    }

    pub fn query_end(&mut self, world: &mut World) {
        self.request(Request::StreamStats { stream: STREAMS[self.stream] }, world);
    }

    pub fn whole_reading(&self) -> Option<&Reading> {
        let last_chunk = self.last_chunk?;
        self.reading.as_ref().filter(|reading| reading.next.unwrap_or(0) as i64 > last_chunk)
    }

    pub fn act(&mut self, ledger: &mut StreamLedger, world: &mut World) {
        if self.has_hung_up {
            return;
        }
        if world.random.u8(..6) == 0 {
            let name = format!("user {}", self.id);
            self.stored_offset += 1;
            let (stream, offset) = (STREAMS[self.stream], self.stored_offset);
            self.send(ClientCommand::StoreOffset { reference: &name, stream, offset }, world);
            return self.query_offset(name, ledger, world);
        }
        let count = world.random.u8(1..8);
        let mut publish = PublishWriter::new(self.socket(world), 0);
        for _ in 0..count {
            let id = match self.name {
                Some(name) => ledger.named_message(self.stream, name, self.next_publishing_id),
                None => ledger.issue(self.stream, Publisher::Unnamed(self.id)),
            };
            let (mut message, body) = (Vec::new(), body(id));
            put_descriptor(&mut message, section::DATA);
            put_binary_head(&mut message, body.len());
            message.extend(body);
            publish.add(self.socket(world), self.next_publishing_id, None, Entry::Message(&message));
            self.open.insert(self.next_publishing_id, id);
            self.next_publishing_id += 1;
        }
    }

    pub fn read(&mut self, ledger: &mut StreamLedger, world: &mut World) -> Check {
        let mut decoder = std::mem::take(&mut self.decoder);
        decoder.input.feed(&world.shards[self.shard].output.remove(&self.slot).unwrap_or_default());
        while let Some(command) = decoder.next_command().unwrap() {
            self.take(command, ledger, world)?;
        }
        self.decoder = decoder;
        Ok(())
    }

    fn take(&mut self, command: ServerCommand<'_>, ledger: &mut StreamLedger, world: &mut World) -> Check {
        match command {
            ServerCommand::PublishConfirm { publishing_ids, .. } => {
                for publishing_id in publishing_ids.iter() {
                    ledger.confirm(self.open.remove(&publishing_id).ok_or("a publish was answered twice")?);
                }
            }
            ServerCommand::PublishError { errors, .. } => {
                for error in errors.iter() {
                    self.open.remove(&error.publishing_id).ok_or("a publish was answered twice")?;
                }
            }
            ServerCommand::Deliver { header, data, .. } => {
                let reading = self.reading.as_mut().ok_or("a chunk comes without a subscription")?;
                ledger.read_chunk(reading, header.first_offset, header.records, header.timestamp)?;
                let mut entries = Reader::new(data);
                for offset in header.first_offset..header.end_offset() {
                    let body = Sections::split(entries.long().unwrap()).unwrap().data().next().unwrap();
                    ledger.read(reading, offset, body)?;
                }
                self.send(ClientCommand::Credit { subscription_id: 0, credit: 1 }, world);
            }
            ServerCommand::Response {
                correlation_id,
                code: code @ (ResponseCode::Ok | ResponseCode::NoOffset),
                response: Response::QueryOffset { offset },
            } => {
                let (name, least) = self.queries.remove(&correlation_id).ok_or("nobody has asked for an offset")?;
                if (code == ResponseCode::Ok).then_some(offset) < least {
                    return Err(format!("the stored offset {least:?} of {name} is lost"));
                }
                if code == ResponseCode::Ok {
                    ledger.stored_offsets.insert((self.stream, name), offset);
                }
            }
            ServerCommand::Response { code: ResponseCode::Ok, response: Response::StreamStats { stats }, .. } => {
                self.last_chunk = stats.get("committed_chunk_id");
            }
            ServerCommand::Response { code: ResponseCode::Ok, .. } | ServerCommand::Tune { .. } => {}
            _ => self.hang_up(world),
        }
        Ok(())
    }

    pub fn has_open_publishes(&self) -> bool {
        !self.open.is_empty() && !self.has_hung_up
    }

    pub fn hang_up(&mut self, world: &mut World) {
        if !std::mem::replace(&mut self.has_hung_up, true) {
            world.shards[self.shard].hang_up(self.slot);
        }
    }
}
