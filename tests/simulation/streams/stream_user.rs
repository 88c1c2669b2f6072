//! A client of one stream, in either protocol.

use wire::value::{TableBuf, Value};

use super::amqp_user::AmqpUser;
use super::ledger::{Check, Reading, STREAMS, Start, StreamLedger, TRIMMED};
use super::protocol_user::ProtocolUser;
use crate::client::{Client, declare};
use crate::world::World;

/// Sends the declarations, and does not wait for their answers.
pub fn declare_streams(client: &Client, world: &mut World) {
    for (index, stream) in STREAMS.into_iter().enumerate() {
        let mut arguments = TableBuf::default().with("x-queue-type", Value::text("stream"));
        arguments.push("x-stream-max-segment-size-bytes", Value::I64(8000));
        if index == TRIMMED {
            arguments.push("x-max-length-bytes", Value::I64(20_000));
        }
        client.send(world, declare(stream, true, arguments.as_table()));
    }
}

pub enum StreamUser {
    Amqp(AmqpUser),
    Protocol(ProtocolUser),
}

impl StreamUser {
    /// A client that publishes, and may read from a random place.
    pub fn random(ledger: &mut StreamLedger, world: &mut World) -> Self {
        let stream = world.random.usize(..STREAMS.len());
        let start = world.random.bool().then(|| ledger.choose_start(stream, &mut world.random));
        let reading = start.map(|start| Reading { stream, start, first: None, next: None });
        ledger.users += 1;
        match world.random.u8(..3) {
            0 if !matches!(start, Some(Start::Time(..))) => {
                Self::Amqp(AmqpUser::dial(ledger.users, stream, reading, world))
            }
            _ => Self::Protocol(ProtocolUser::dial(stream, reading, ledger, world)),
        }
    }

    /// A client that reads a whole stream, and asks for all its stored offsets.
    pub fn inspector(stream: usize, ledger: &mut StreamLedger, world: &mut World) -> Self {
        let reading = Reading { stream, start: Start::First, first: None, next: None };
        let mut user = ProtocolUser::dial(stream, Some(reading), ledger, world);
        for (_, name) in ledger.stored_offsets.keys().filter(|(other, _)| *other == stream) {
            user.query_offset(name.clone(), ledger, world);
        }
        user.query_end(world);
        Self::Protocol(user)
    }

    /// What an inspector has read, once that is all there is.
    pub fn whole_reading(&self) -> Option<&Reading> {
        if let Self::Protocol(user) = self { user.whole_reading() } else { None }
    }

    pub fn act(&mut self, ledger: &mut StreamLedger, world: &mut World) {
        match self {
            Self::Amqp(user) => user.act(ledger, world),
            Self::Protocol(user) => user.act(ledger, world),
        }
    }

    /// Takes all that the broker has sent. Returns whether the connection is still open.
    pub fn read(&mut self, ledger: &mut StreamLedger, world: &mut World) -> Result<bool, String> {
        let check: Check = match self {
            Self::Amqp(user) => user.read(ledger, world),
            Self::Protocol(user) => user.read(ledger, world),
        };
        let (shard, slot) = self.socket();
        check.map(|()| !world.shards[shard].take_closed(slot))
    }

    pub fn has_open_publishes(&self) -> bool {
        match self {
            Self::Amqp(user) => user.has_open_publishes(),
            Self::Protocol(user) => user.has_open_publishes(),
        }
    }

    pub fn hang_up(&mut self, world: &mut World) {
        match self {
            Self::Amqp(user) => user.hang_up(world),
            Self::Protocol(user) => user.hang_up(world),
        }
    }

    fn socket(&self) -> (usize, u32) {
        match self {
            Self::Amqp(user) => (user.client.shard, user.client.slot),
            Self::Protocol(user) => (user.shard, user.slot),
        }
    }
}
