//! A client of one node that publishes, consumes and gets, and tells the ledger all that it sees.

use std::collections::BTreeMap;

use springhare::id::NodeId;
use wire::amqp091::Method::*;
use wire::amqp091::Properties;
use wire::value::{Table, TableBuf, Value};

use super::ledger::{Check, LATER, Ledger};
use super::nodes::Node;
use crate::client::Client;
use crate::world::World;

pub struct User {
    pub id: usize,
    pub node: NodeId,
    pub boot: u64,
    pub client: Client,
    /// The messages without a verdict, by their number on the channel.
    pub open: BTreeMap<u64, usize>,
    published: u64,
    /// By delivery tag.
    unacked: Vec<(u64, usize)>,
    getting: Vec<&'static str>,
    /// The messages that it has been given, in order.
    pub received: Vec<usize>,
    /// The names of the other methods that have come.
    pub heard: Vec<&'static str>,
    pub has_hung_up: bool,
    pub is_gone: bool,
}

impl User {
    pub fn connect(id: usize, at: NodeId, node: &mut Node) -> Self {
        let shard = node.world.random.usize(..node.world.shards.len());
        let (open, published, unacked, getting, received, heard, has_hung_up, is_gone) = Default::default();
        let (boot, client) = (node.boot(), Client::dial(&mut node.world, shard));
        Self { id, node: at, boot, client, open, published, unacked, getting, received, heard, has_hung_up, is_gone }
    }

    pub fn publish(&mut self, target: &'static str, ledger: &mut Ledger, world: &mut World) {
        self.publish_bytes(target, [8, 64, 512, 6000][world.random.usize(..4)], ledger, world);
    }

    pub fn publish_bytes(&mut self, target: &'static str, body_bytes: usize, ledger: &mut Ledger, world: &mut World) {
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
        let (no_local, no_ack, exclusive, nowait, arguments) = (false, false, false, false, Table::EMPTY);
        self.client
            .send(world, BasicConsume { queue, consumer_tag: queue, no_local, no_ack, exclusive, nowait, arguments });
    }

    pub fn get(&mut self, queue: &'static str, world: &mut World) {
        self.getting.push(queue);
        self.client.send(world, BasicGet { queue, no_ack: false });
    }

    pub fn settle_one(&mut self, ledger: &mut Ledger, world: &mut World) {
        if !self.unacked.is_empty() {
            let (delivery_tag, id) = self.unacked.remove(world.random.usize(..self.unacked.len()));
            if world.random.u8(..4) == 0 {
                return self.client.send(world, BasicReject { delivery_tag, requeue: true });
            }
            ledger.ack(id);
            self.client.send(world, BasicAck { delivery_tag, multiple: false });
        }
    }

    pub fn ack_all(&mut self, ledger: &mut Ledger, world: &mut World) {
        self.ack_all_but(0, ledger, world);
    }

    /// Leaves the oldest `kept` unacked.
    pub fn ack_all_but(&mut self, kept: usize, ledger: &mut Ledger, world: &mut World) {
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

    pub fn read(&mut self, ledger: &mut Ledger, world: &mut World) -> Check {
        let mut is_turned_away = false;
        while let Some(reply) = self.client.try_receive(world) {
            let (queue, tag, redelivered) = match reply.method() {
                BasicDeliver { consumer_tag, delivery_tag, redelivered, .. } => {
                    (str::from_utf8(consumer_tag).unwrap(), delivery_tag, redelivered)
                }
                BasicGetOk { delivery_tag, redelivered, .. } => (self.getting.remove(0), delivery_tag, redelivered),
                other => {
                    match other {
                        BasicAck { delivery_tag, multiple } => self.judge(delivery_tag, multiple, true, ledger)?,
                        BasicNack { delivery_tag, multiple, .. } => {
                            self.judge(delivery_tag, multiple, false, ledger)?
                        }
                        BasicGetEmpty {} => _ = self.getting.remove(0),
                        ChannelClose { .. } | ConnectionClose { .. } => is_turned_away = true,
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
        if is_turned_away && !self.is_gone {
            self.hang_up(world);
        }
        Ok(())
    }

    fn judge(&mut self, tag: u64, multiple: bool, is_confirmed: bool, ledger: &mut Ledger) -> Check {
        self.open.get(&tag).ok_or("a publish got a second verdict")?;
        let judged = self.open.extract_if(if multiple { 0 } else { tag }..=tag, |_, _| true);
        judged.for_each(|(_, id)| ledger.judge(id, is_confirmed));
        Ok(())
    }
}
