//! A client of the simulated node, with channel 1 in confirm mode. Waiting for a reply advances the simulation.

use wire::amqp091::Method::{self, *};
use wire::amqp091::{PROTOCOL_HEADER, Properties};
use wire::client::amqp091::{ChannelWriter, Login, Reply, ReplyReader};
use wire::value::Table;

use crate::world::{Crashed, World};

pub const FRAME_MAX: u32 = 8192;
const LOGIN: Login<'_> = Login { frame_max: FRAME_MAX, ..Login::GUEST };
/// A reply that takes longer than this will never come.
pub const TIMEOUT_STEPS: usize = 20_000;

pub struct Client {
    pub shard: usize,
    pub slot: u32,
    replies: ReplyReader,
}

impl Client {
    pub fn log_in(world: &mut World, shard: usize, peer: &str) -> Self {
        let client = Self { shard, slot: world.shards[shard].accept(peer), replies: ReplyReader::new(FRAME_MAX) };
        client.socket(world).extend(PROTOCOL_HEADER);
        LOGIN.write_start_ok(client.socket(world));
        client
    }

    pub fn connect(world: &mut World, shard: usize) -> Self {
        let mut client = Self::dial(world, shard);
        world.turn(shard);
        assert_eq!(client.heard(world).last(), Some(&"ChannelOpenOk"));
        client
    }

    /// Like [`Self::connect`], but it does not wait for any reply.
    pub fn dial(world: &mut World, shard: usize) -> Self {
        let client = Self::log_in(world, shard, "127.0.0.1:1");
        LOGIN.write_open(client.socket(world));
        client.send(world, ChannelOpen {});
        client.send(world, ConfirmSelect { nowait: true });
        client
    }

    pub fn hang_up(&self, world: &mut World) {
        world.shards[self.shard].hang_up(self.slot);
    }

    /// True once, when the broker has closed the socket.
    pub fn finds_socket_closed(&self, world: &mut World) -> bool {
        world.shards[self.shard].take_closed(self.slot)
    }

    fn socket<'a>(&self, world: &'a mut World) -> &'a mut Vec<u8> {
        world.shards[self.shard].input.entry(self.slot).or_default()
    }

    pub fn send(&self, world: &mut World, method: Method<'_>) {
        ChannelWriter::new(self.socket(world), 1, FRAME_MAX).method(&method);
    }

    pub fn publish(&self, world: &mut World, exchange: &str, key: &str, properties: Properties<'_>, body: &[u8]) {
        ChannelWriter::new(self.socket(world), 1, FRAME_MAX).publish(exchange, key, &properties, body);
    }

    /// The next reply, if it has come.
    pub fn try_receive(&mut self, world: &mut World) -> Option<Reply> {
        self.replies.feed(&world.shards[self.shard].output.remove(&self.slot).unwrap_or_default());
        self.replies.next_reply().unwrap()
    }

    /// The names of the methods that have come since the client last looked.
    pub fn heard(&mut self, world: &mut World) -> Vec<&'static str> {
        std::iter::from_fn(|| self.try_receive(world)).map(|reply| reply.method().name()).collect()
    }

    pub fn receive(&mut self, world: &mut World) -> Result<Reply, Crashed> {
        for _ in 0..TIMEOUT_STEPS {
            if let Some(reply) = self.try_receive(world) {
                return Ok(reply);
            }
            world.step()?;
        }
        panic!("no reply has come");
    }

    pub fn call(&mut self, world: &mut World, method: Method<'_>) -> Result<Reply, Crashed> {
        self.send(world, method);
        self.receive(world)
    }
}

pub fn declare<'a>(queue: &'a str, durable: bool, arguments: Table<'a>) -> Method<'a> {
    QueueDeclare { queue, passive: false, durable, exclusive: false, auto_delete: false, nowait: false, arguments }
}
