//! A client that publishes to a stream and reads it over AMQP 0-9-1.

use std::collections::BTreeMap;

use wire::amqp091::Method::*;
use wire::amqp091::Properties;
use wire::value::{TableBuf, Value};

use super::ledger::{Check, Publisher, Reading, STREAMS, Start, StreamLedger, body};
use crate::client::Client;
use crate::world::World;

pub struct AmqpUser {
    id: usize,
    stream: usize,
    pub client: Client,
    reading: Option<Reading>,
    /// The messages that have been neither confirmed nor nacked, by their number on the channel.
    open: BTreeMap<u64, usize>,
    published: u64,
    has_hung_up: bool,
}

impl AmqpUser {
    pub fn dial(id: usize, stream: usize, reading: Option<Reading>, world: &mut World) -> Self {
        let shard = world.random.usize(..world.shards.len());
        let client = Client::dial(world, shard);
        if let Some(reading) = &reading {
            let offset = match reading.start {
                Start::Offset(offset) => Value::I64(offset as i64),
                Start::Next => Value::text("next"),
                Start::First | Start::Time(..) => Value::text("first"),
            };
            let prefetch_count = world.random.u16(1..50);
            client.send(world, BasicQos { prefetch_size: 0, prefetch_count, global: false });
            let arguments = TableBuf::default().with("x-stream-offset", offset);
            let consume = BasicConsume {
                queue: STREAMS[stream],
                consumer_tag: "",
                no_local: false,
                no_ack: false,
                exclusive: false,
                nowait: false,
                arguments: arguments.as_table(),
            };
            client.send(world, consume);
        }
        Self { id, stream, client, reading, open: BTreeMap::new(), published: 0, has_hung_up: false }
    }

    pub fn act(&mut self, ledger: &mut StreamLedger, world: &mut World) {
        for _ in 0..if self.has_hung_up { 0 } else { world.random.u8(1..5) } {
            let id = ledger.issue(self.stream, Publisher::Unnamed(self.id));
            self.client.publish(world, "", STREAMS[self.stream], Properties::default(), &body(id));
            self.published += 1;
            self.open.insert(self.published, id);
        }
    }

    pub fn read(&mut self, ledger: &mut StreamLedger, world: &mut World) -> Check {
        while let Some(reply) = self.client.try_receive(world) {
            match (reply.method(), &mut self.reading) {
                (BasicDeliver { delivery_tag, .. }, Some(reading)) => {
                    let offset = reply.properties().headers.and_then(|it| it.get("x-stream-offset")?.as_integer());
                    ledger.read(reading, offset.ok_or("a delivery has no offset")? as u64, &reply.body)?;
                    if !self.has_hung_up {
                        self.client.send(world, BasicAck { delivery_tag, multiple: false });
                    }
                }
                (answer @ (BasicAck { delivery_tag, multiple } | BasicNack { delivery_tag, multiple, .. }), _) => {
                    for (_, id) in
                        self.open.extract_if(if multiple { 0 } else { delivery_tag }..=delivery_tag, |_, _| true)
                    {
                        if let BasicAck { .. } = answer {
                            ledger.confirm(id);
                        }
                    }
                }
                (ChannelClose { .. } | ConnectionClose { .. }, _) => self.hang_up(world),
                _ => {}
            }
        }
        Ok(())
    }

    pub fn has_open_publishes(&self) -> bool {
        !self.open.is_empty() && !self.has_hung_up
    }

    pub fn hang_up(&mut self, world: &mut World) {
        if !std::mem::replace(&mut self.has_hung_up, true) {
            self.client.hang_up(world);
        }
    }
}
