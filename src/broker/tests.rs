//! The rules between shards that need a chosen order of events. Here the test decides when a batch arrives.

use super::Broker;
use crate::id::ShardId;
use crate::protocol::{Frame, FrameKind, Method, PROTOCOL_HEADER, Table, frame};

struct Shards(Vec<Broker>);

/// A connection, by its shard and slot.
#[derive(Clone, Copy)]
struct Client(usize, u32);

impl Shards {
    fn new(count: usize) -> Self {
        Self(ShardId::all(count).map(|id| Broker::new(id, count, Default::default(), [id.0 as u8; 32], 0)).collect())
    }

    fn log_in(&mut self, shard: usize, peer: &str) -> Client {
        let client = Client(shard, self.0[shard].accept(peer.parse().unwrap()));
        self.send_bytes(client, PROTOCOL_HEADER.to_vec());
        let (properties, response) = (Table::EMPTY, b"\0guest\0guest");
        self.send(client, 0, Method::ConnectionStartOk { properties, mechanism: "PLAIN", response, locale: "en_US" });
        client
    }

    fn connect(&mut self, shard: usize) -> Client {
        let client = self.log_in(shard, "127.0.0.1:1");
        self.send(client, 0, Method::ConnectionTuneOk { channel_max: 1, frame_max: 4096, heartbeat: 0 });
        self.send(client, 0, Method::ConnectionOpen { vhost: "/" });
        self.send(client, 1, Method::ChannelOpen {});
        self.send(client, 1, Method::ConfirmSelect { nowait: true });
        assert_eq!(self.heard(client).last(), Some(&"ChannelOpenOk"));
        client
    }

    fn send_bytes(&mut self, Client(shard, slot): Client, bytes: Vec<u8>) {
        self.0[shard].receive(slot, bytes.into());
        self.0[shard].run();
    }

    fn send(&mut self, client: Client, channel: u16, method: Method<'_>) {
        let mut bytes = Vec::new();
        frame::put_method(&mut bytes, channel, &method);
        self.send_bytes(client, bytes);
    }

    fn declare(&mut self, client: Client, queue: &str) {
        let [passive, durable, exclusive, auto_delete, nowait] = [false; 5];
        let arguments = Table::EMPTY;
        self.send(
            client,
            1,
            Method::QueueDeclare { queue, passive, durable, exclusive, auto_delete, nowait, arguments },
        );
    }

    fn publish(&mut self, client: Client, queue: &str, count: usize) {
        let (mut bytes, routing_key) = (Vec::new(), queue.as_bytes());
        frame::put_method(
            &mut bytes,
            1,
            &Method::BasicPublish { exchange: b"", routing_key, mandatory: true, immediate: false },
        );
        frame::put_header(&mut bytes, 1, 0, &[0, 0]);
        self.send_bytes(client, bytes.repeat(count));
    }

    /// Returns how many commands went.
    fn carry(&mut self, from: usize, to: usize) -> usize {
        let Some(batch) = self.0[from].take_batch(ShardId(to as u16)) else { return 0 };
        let count = batch.commands.len();
        self.0[to].accept_batch(ShardId(from as u16), batch);
        self.0[to].run();
        count
    }

    fn carry_all(&mut self) {
        let count = self.0.len();
        while (0..count * count).map(|pair| self.carry(pair / count, pair % count)).sum::<usize>() > 0 {}
    }

    /// The names of the methods that the client has been sent since it was last asked.
    fn heard(&mut self, Client(shard, slot): Client) -> Vec<&'static str> {
        let (mut bytes, mut names) = (Vec::new(), Vec::new());
        self.0[shard].revisit(slot);
        self.0[shard].flush(|flushed, connection| {
            if flushed == slot {
                bytes.extend(connection.output().slices().iter().flat_map(|slice| slice.iter()));
                connection.output().advance(bytes.len());
            }
        });
        let mut rest = &bytes[..];
        while let Some(frame) = Frame::parse(rest, u32::MAX).unwrap() {
            names.extend((frame.kind == FrameKind::Method).then(|| Method::decode(frame.payload).unwrap().name()));
            rest = &rest[frame.size()..];
        }
        names
    }
}

#[test]
fn a_change_is_answered_only_when_every_shard_has_applied_it() {
    let mut shards = Shards::new(3);
    let client = shards.connect(0);
    shards.declare(client, "q");
    shards.carry(0, 1);
    shards.carry(1, 0);
    assert!(shards.heard(client).is_empty());
    shards.carry_all();
    assert_eq!(shards.heard(client), ["QueueDeclareOk"]);
}

#[test]
fn a_shard_that_is_behind_holds_a_publish_until_it_knows_the_queue() {
    let mut shards = Shards::new(3);
    let (declarer, publisher) = (shards.connect(0), shards.connect(2));
    shards.declare(declarer, "on shard 0");
    shards.carry_all();
    shards.declare(declarer, "on shard 1");
    shards.carry(0, 2);
    shards.publish(publisher, "on shard 1", 1);
    assert_eq!((shards.carry(2, 1), shards.carry(1, 2)), (1, 0));
    shards.carry_all();
    shards.send(publisher, 1, Method::BasicGet { queue: "on shard 1", no_ack: true });
    shards.carry_all();
    assert!(shards.heard(publisher).contains(&"BasicGetOk"));
}

#[test]
fn a_full_ring_holds_back_only_those_who_publish_into_it() {
    let mut shards = Shards::new(2);
    let (local, remote) = (shards.connect(0), shards.connect(0));
    for queue in ["on shard 0", "on shard 1"] {
        shards.declare(local, queue);
        shards.carry_all();
    }
    shards.0[0].set_backed_up(ShardId(1), true);
    shards.publish(remote, "on shard 1", 10);
    shards.publish(local, "on shard 0", 10);
    assert_eq!(shards.heard(local).last(), Some(&"BasicAck"));
    assert_eq!(shards.carry(0, 1), 1);
    shards.0[0].set_backed_up(ShardId(1), false);
    assert_eq!(shards.0[0].next_deadline(), Some(0));
    shards.0[0].run();
    assert_eq!(shards.carry(0, 1), 9);
}

#[test]
fn guest_logs_in_from_loopback_only() {
    let mut shards = Shards::new(1);
    for (peer, admitted) in [("127.0.0.9:1", true), ("[::ffff:127.0.0.1]:1", true), ("192.0.2.1:1", false)] {
        let client = shards.log_in(0, peer);
        assert_eq!(shards.heard(client).contains(&"ConnectionTune"), admitted, "{peer}");
    }
}
