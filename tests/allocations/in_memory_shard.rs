//! Shards with no sockets and no disks. Each has one connection, which publishes to a queue of its own and consumes it.

use bytes::Bytes;
use springhare::auth::Origin;
use springhare::broker::{self, Broker, BrokerSetup};
use springhare::catalog::Definition;
use springhare::frontend::FRAME_MAX_BYTES;
use springhare::id::{Millis, ShardId};
use springhare::store::MemoryDisk;
use wire::amqp091::Method::*;
use wire::amqp091::{Properties, frame};
use wire::client::amqp091::{ChannelWriter, Login};
use wire::value::Table;

/// The messages in one read.
pub const BURST: usize = 500;

/// What each shard's connection publishes, and how it consumes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Workload {
    pub exchange: &'static str,
    pub properties: Properties<'static>,
    pub body_bytes: usize,
    pub acks: bool,
    pub confirms: bool,
}

pub struct InMemoryShard {
    broker: Broker,
    slot: u32,
    now: Millis,
    burst: Bytes,
    ack_all: Option<Bytes>,
}

pub fn start(shards: usize, workload: Workload) -> Vec<InMemoryShard> {
    let mut disks: Vec<_> = (0..shards).map(|_| MemoryDisk::new(0)).collect();
    let recovered_shards =
        broker::recover(&mut disks, 0, shards, &Default::default(), &Definition::defaults()).unwrap();
    let connect = |(shard, recovered_shard): (ShardId, _)| {
        let settings = Default::default();
        let seed = [shard.0 as u8; 32];
        let now = 1_800_000_000_000;
        let mut broker = Broker::new(
            BrokerSetup {
                amqp_settings: Default::default(),
                shard,
                shards,
                settings,
                memory_bytes: 1 << 30,
                seed,
                now,
            },
            recovered_shard,
        );
        let address = "127.0.0.1:1".parse().unwrap();
        let queue = format!("q{}", shard.0);
        let slot = broker.accept(Origin::new(address, address));
        broker.receive(slot, setup_frames(&queue, workload));
        let mut ack_all = Vec::new();
        frame::put_method(&mut ack_all, 1, &BasicAck { delivery_tag: 0, multiple: true });
        InMemoryShard {
            broker,
            slot,
            now,
            burst: burst(&queue, workload),
            ack_all: workload.acks.then(|| ack_all.into()),
        }
    };
    let mut all: Vec<_> = ShardId::all(shards).zip(recovered_shards).map(connect).collect();
    for from in (0..100).flat_map(|_| ShardId::all(shards)) {
        all[from.index()].turn();
        for to in ShardId::all(shards).filter(|to| *to != from) {
            if let Some(batch) = all[from.index()].broker.take_batch(to) {
                all[to.index()].broker.accept_batch(from, batch);
            }
        }
    }
    all
}

fn setup_frames(queue: &str, Workload { exchange, acks, confirms, .. }: Workload) -> Bytes {
    let mut bytes = Vec::new();
    Login { frame_max: FRAME_MAX_BYTES, ..Login::GUEST }.write_all(&mut bytes);
    let arguments = Table::EMPTY;
    let nowait = true;
    let routing_key = &format!("{queue}.*");
    let methods = [
        Some(ChannelOpen {}),
        Some(QueueDeclare {
            queue,
            passive: false,
            durable: false,
            exclusive: true,
            auto_delete: false,
            nowait,
            arguments,
        }),
        (!exchange.is_empty()).then_some(QueueBind { queue, exchange, routing_key, nowait, arguments }),
        Some(BasicConsume {
            queue,
            consumer_tag: "c",
            no_local: false,
            no_ack: !acks,
            exclusive: false,
            nowait,
            arguments,
        }),
        confirms.then_some(ConfirmSelect { nowait }),
    ];
    for method in methods.iter().flatten() {
        frame::put_method(&mut bytes, 1, method);
    }
    bytes.into()
}

/// Encodes one burst of publishes. With an exchange, each message has a different routing key.
fn burst(queue: &str, Workload { exchange, properties, body_bytes, .. }: Workload) -> Bytes {
    let mut bytes = Vec::new();
    for number in 0..BURST {
        let key = if exchange.is_empty() { queue.into() } else { format!("{queue}.{number}") };
        ChannelWriter::new(&mut bytes, 1, FRAME_MAX_BYTES).publish(exchange, &key, &properties, &vec![0; body_bytes]);
    }
    bytes.into()
}

impl InMemoryShard {
    /// Returns how many bytes the client was sent.
    fn turn(&mut self) -> usize {
        self.broker.run();
        let mut sent = 0;
        self.broker.flush(|_, connection| {
            sent = connection.output().len();
            connection.output().advance(sent);
        });
        sent
    }

    /// Passes a burst through, a millisecond after the last.
    pub fn pass_burst(&mut self) {
        self.now += 1;
        self.broker.set_time(self.now);
        self.broker.receive(self.slot, self.burst.clone());
        let sent = self.turn();
        assert!(sent > self.burst.len(), "only {sent} bytes were delivered");
        if let Some(ack_all) = self.ack_all.clone() {
            self.broker.receive(self.slot, ack_all);
            self.turn();
        }
    }
}
