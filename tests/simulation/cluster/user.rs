//! A client of one node that publishes, consumes and gets, and tells the ledger all that it sees.

use std::collections::BTreeMap;

use springhare::id::NodeId;
use wire::amqp091::Method::*;
use wire::amqp091::Properties;
use wire::value::{Table, TableBuf, Value};

use super::message_ledger::{Check, LATER, MessageLedger, PublishOutcome};
use super::nodes::Node;
use crate::client::Client;
use crate::world::World;

/// One AMQP 0-9-1 connection with one channel in confirm mode.
pub struct User {
    pub id: usize,
    pub node: NodeId,
    pub boot: u64,
    pub client: Client,
    /// The messages that have been neither confirmed nor nacked, by their number on the channel.
    pub open: BTreeMap<u64, usize>,
    published: u64,
    /// By delivery tag.
    unacked: Vec<(u64, usize)>,
    getting: Vec<&'static str>,
    /// The messages that have been delivered to this user, in order.
    pub received: Vec<usize>,
    /// The names of the other methods that have come.
    pub heard: Vec<&'static str>,
    pub has_hung_up: bool,
    pub is_gone: bool,
}

impl User {
    pub fn connect(id: usize, at: NodeId, node: &mut Node) -> Self {
        let shard = node.world.random.usize(..node.world.shards.len());
        Self {
            id,
            node: at,
            boot: node.boot(),
            client: Client::dial(&mut node.world, shard),
            open: BTreeMap::new(),
            published: 0,
            unacked: Vec::new(),
            getting: Vec::new(),
            received: Vec::new(),
            heard: Vec::new(),
            has_hung_up: false,
            is_gone: false,
        }
    }

    pub fn publish(&mut self, target: &'static str, ledger: &mut MessageLedger, world: &mut World) {
        let body_bytes = [8, 64, 512, 6000][world.random.usize(..4)];
        // A few bodies are so large that entries and packets share them.
        let is_large = body_bytes == 6000 && self.published % 12 == 11;
        self.publish_bytes(target, if is_large { 40_000 } else { body_bytes }, ledger, world);
    }

    pub fn publish_bytes(
        &mut self,
        target: &'static str,
        body_bytes: usize,
        ledger: &mut MessageLedger,
        world: &mut World,
    ) {
        let (id, body) = ledger.issue(target, self.id, body_bytes);
        let delay = TableBuf::default().with("x-delay", Value::I64(world.random.i64(1..3000)));
        let (exchange, headers) = if target == LATER { (LATER, Some(delay.as_table())) } else { ("", None) };
        self.client.publish(
            world,
            exchange,
            target,
            Properties { delivery_mode: Some(2), headers, ..Default::default() },
            &body,
        );
        self.published += 1;
        self.open.insert(self.published, id);
    }

    /// The consumer's tag is the queue's name.
    pub fn consume(&mut self, queue: &str, prefetch_count: u16, world: &mut World) {
        self.client.send(world, BasicQos { prefetch_size: 0, prefetch_count, global: false });
        let consume = BasicConsume {
            queue,
            consumer_tag: queue,
            no_local: false,
            no_ack: false,
            exclusive: false,
            nowait: false,
            arguments: Table::EMPTY,
        };
        self.client.send(world, consume);
    }

    pub fn get(&mut self, queue: &'static str, world: &mut World) {
        self.getting.push(queue);
        self.client.send(world, BasicGet { queue, no_ack: false });
    }

    pub fn settle_one(&mut self, ledger: &mut MessageLedger, world: &mut World) {
        if !self.unacked.is_empty() {
            let (delivery_tag, id) = self.unacked.remove(world.random.usize(..self.unacked.len()));
            if world.random.u8(..4) == 0 {
                return self.client.send(world, BasicReject { delivery_tag, requeue: true });
            }
            ledger.ack(id);
            self.client.send(world, BasicAck { delivery_tag, multiple: false });
        }
    }

    pub fn ack_all(&mut self, ledger: &mut MessageLedger, world: &mut World) {
        self.ack_all_but(0, ledger, world);
    }

    /// Leaves the oldest `kept` unacked.
    pub fn ack_all_but(&mut self, kept: usize, ledger: &mut MessageLedger, world: &mut World) {
        for (delivery_tag, id) in self.unacked.drain(kept..) {
            ledger.ack(id);
            self.client.send(world, BasicAck { delivery_tag, multiple: false });
        }
    }

    pub fn hang_up(&mut self, world: &mut World) {
        if !std::mem::replace(&mut self.has_hung_up, true) {
            self.client.hang_up(world);
        }
    }

    pub fn read(&mut self, ledger: &mut MessageLedger, world: &mut World) -> Check {
        let mut is_closed_by_broker = false;
        while let Some(reply) = self.client.try_receive(world) {
            let (queue, tag, redelivered) = match reply.method() {
                BasicDeliver { consumer_tag, delivery_tag, redelivered, .. } => {
                    (str::from_utf8(consumer_tag).unwrap(), delivery_tag, redelivered)
                }
                BasicGetOk { delivery_tag, redelivered, .. } => (self.getting.remove(0), delivery_tag, redelivered),
                other => {
                    match other {
                        BasicAck { delivery_tag, multiple } => {
                            self.record_outcome(delivery_tag, multiple, PublishOutcome::Confirmed, ledger)?
                        }
                        BasicNack { delivery_tag, multiple, .. } => {
                            self.record_outcome(delivery_tag, multiple, PublishOutcome::Nacked, ledger)?
                        }
                        BasicGetEmpty {} => _ = self.getting.remove(0),
                        ChannelClose { .. } | ConnectionClose { .. } => is_closed_by_broker = true,
                        _ => {}
                    }
                    self.heard.push(other.name());
                    continue;
                }
            };
            let id = ledger.deliver(queue, &reply.body, redelivered)?;
            self.unacked.push((tag, id));
            self.received.push(id);
        }
        self.is_gone = self.client.finds_socket_closed(world);
        if is_closed_by_broker && !self.is_gone {
            self.hang_up(world);
        }
        Ok(())
    }

    fn record_outcome(
        &mut self,
        tag: u64,
        multiple: bool,
        outcome: PublishOutcome,
        ledger: &mut MessageLedger,
    ) -> Check {
        self.open.get(&tag).ok_or("a publish was answered twice")?;
        for (_, id) in self.open.extract_if(if multiple { 0 } else { tag }..=tag, |_, _| true) {
            ledger.record_outcome(id, outcome);
        }
        Ok(())
    }
}
