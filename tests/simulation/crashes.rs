//! Random work on durable queues, cut short by a power failure at any step, also during recovery. After each start the
//! queues are compared with a model of what the client has been promised.
//!
//! `SPRINGHARE_CRASHES` sets the number of crashes, and `SPRINGHARE_SEED` the first seed.

use std::collections::BTreeMap;

use wire::amqp091::Method::*;
use wire::amqp091::Properties;
use wire::value::Table;

use crate::client::{Client, declare};
use crate::world::{Crashed, World};

const QUEUES: [&str; 3] = ["a", "b", "c"];
const LIVES_PER_SEED: usize = 12;

#[derive(Clone, Copy, Debug, Default)]
struct Promise {
    persistent: bool,
    /// It was confirmed, and nobody has acked, purged or deleted it since.
    must_be_there: bool,
    /// Its ack has been sent, and only a crash may bring it back.
    acked: bool,
    /// `None` once a crash has made it unknown.
    delivered: Option<bool>,
}

/// For each queue, all messages that may be in it.
#[derive(Default)]
struct Model {
    queues: [BTreeMap<u64, Promise>; QUEUES.len()],
    /// Whether the queue and its binding are certain to exist.
    is_declared: [bool; QUEUES.len()],
    next_number: u64,
}

impl Model {
    fn restart(&mut self, crashed: bool) {
        for messages in &mut self.queues {
            messages.retain(|_, promise| promise.persistent && (crashed || !promise.acked));
            for promise in messages.values_mut().filter(|_| crashed) {
                (promise.acked, promise.delivered) = (false, promise.delivered.filter(|delivered| *delivered));
            }
        }
    }
}

pub fn body(number: u64) -> Vec<u8> {
    number.to_be_bytes().repeat([1, 3, 40, 700][(number * 7 % 11 % 4) as usize])
}

struct Life<'a> {
    world: &'a mut World,
    model: &'a mut Model,
    client: Client,
    published: u64,
}

impl Life<'_> {
    fn work(&mut self) -> Result<(), Crashed> {
        for _ in 0..self.world.random.usize(1..12) {
            let queue = self.world.random.usize(..QUEUES.len());
            match self.world.random.u8(..20) {
                _ if !self.model.is_declared[queue] => self.declare(queue)?,
                0 => self.empty(queue)?,
                1..6 => self.look_through(queue, usize::MAX)?,
                6..10 => self.look_through(queue, 5)?,
                _ => self.publish(queue)?,
            }
        }
        Ok(())
    }

    fn declare(&mut self, index: usize) -> Result<(), Crashed> {
        let (queue, arguments) = (QUEUES[index], Table::EMPTY);
        self.client.call(self.world, declare(queue, true, arguments))?;
        self.client
            .call(self.world, QueueBind { queue, exchange: "amq.fanout", routing_key: "", nowait: false, arguments })?;
        self.model.is_declared[index] = true;
        Ok(())
    }

    fn empty(&mut self, index: usize) -> Result<(), Crashed> {
        let (queue, deletes) = (QUEUES[index], self.world.random.bool());
        self.model.queues[index].values_mut().for_each(|promise| promise.must_be_there = false);
        self.model.is_declared[index] = !deletes;
        let delete = QueueDelete { queue, if_unused: false, if_empty: false, nowait: false };
        self.client.call(self.world, if deletes { delete } else { QueuePurge { queue, nowait: false } })?;
        self.model.queues[index].clear();
        Ok(())
    }

    fn publish(&mut self, queue: usize) -> Result<(), Crashed> {
        let fans_out = self.model.is_declared.iter().all(|declared| *declared) && self.world.random.bool();
        let (exchange, targets) = if fans_out { ("amq.fanout", 0..QUEUES.len()) } else { ("", queue..queue + 1) };
        let (first, count) = (self.model.next_number, self.world.random.u64(1..16));
        self.model.next_number += count;
        for number in first..first + count {
            let persistent = self.world.random.u8(..4) > 0;
            let properties = Properties { delivery_mode: Some(1 + u8::from(persistent)), ..Properties::default() };
            self.client.publish(self.world, exchange, QUEUES[queue], properties, &body(number));
            for messages in &mut self.model.queues[targets.clone()] {
                messages.insert(number, Promise { persistent, delivered: Some(false), ..Promise::default() });
            }
        }
        let mut confirmed = 0;
        while confirmed < count {
            let reply = self.client.receive(self.world)?;
            let BasicAck { delivery_tag, .. } = reply.method() else { panic!("{:?}", reply.method()) };
            confirmed = delivery_tag - self.published;
            for messages in &mut self.model.queues[targets.clone()] {
                messages.range_mut(first..first + confirmed).for_each(|(_, promise)| promise.must_be_there = true);
            }
        }
        self.published += count;
        Ok(())
    }

    /// Gets the queue's first messages, checks them, acks some and requeues the rest.
    fn look_through(&mut self, queue: usize, at_most: usize) -> Result<(), Crashed> {
        let (mut from, ack_percent) = (0, [0, 50, 95][self.world.random.usize(..3)]);
        for _ in 0..at_most {
            // A delivery that a crash swallows on its way may be flagged all the same, which a crash allows anyway.
            let reply = self.client.call(self.world, BasicGet { queue: QUEUES[queue], no_ack: false })?;
            let number = reply.body.first_chunk().map_or(u64::MAX, |number| u64::from_be_bytes(*number));
            assert!(number >= from, "message {number} is out of order");
            let messages = &mut self.model.queues[queue];
            for (skipped, promise) in messages.range(from..number) {
                assert!(!promise.must_be_there, "confirmed message {skipped} is lost");
            }
            let BasicGetOk { delivery_tag, redelivered, .. } = reply.method() else {
                assert_eq!(reply.method(), BasicGetEmpty {}, "the declared queue is lost");
                break;
            };
            let promise = messages.get_mut(&number).filter(|promise| !promise.acked);
            let promise = promise.unwrap_or_else(|| panic!("message {number} has come back"));
            assert_eq!(reply.body, body(number));
            assert!(
                promise.delivered.is_none_or(|delivered| delivered == redelivered),
                "message {number} is flagged wrongly"
            );
            (promise.delivered, from) = (Some(true), number + 1);
            if self.world.random.u8(..100) < ack_percent {
                (promise.acked, promise.must_be_there) = (true, false);
                self.client.send(self.world, BasicAck { delivery_tag, multiple: false });
            }
        }
        self.client.call(self.world, BasicRecover { requeue: true }).map(drop)
    }
}

/// Returns the number of crashes.
fn live(mut world: World) -> u64 {
    let (mut model, mut crashes) = (Model::default(), 0);
    for life in 1..=LIVES_PER_SEED {
        let crashes_in_recovery = world.boot();
        if crashes_in_recovery > 0 {
            model.restart(true);
        }
        crashes += crashes_in_recovery;
        let shard = world.random.usize(..world.shards.len());
        let client = Client::connect(&mut world, shard);
        let mut alive = Life { world: &mut world, model: &mut model, client, published: 0 };
        if life == LIVES_PER_SEED {
            let declared = (0..QUEUES.len()).filter(|queue| alive.model.is_declared[*queue]).collect::<Vec<_>>();
            declared.into_iter().for_each(|queue| alive.look_through(queue, usize::MAX).unwrap());
            break;
        }
        alive.world.steps_until_crash = alive.world.random.u64(..300);
        let rests = alive.world.random.bool();
        let rest = |world: &mut World| while rests && world.step().is_ok() {};
        let crashed =
            alive.work().map(|()| rest(&mut world)).and_then(|()| world.step()).and_then(|()| world.stop()).is_err();
        world.cut_power();
        model.restart(crashed);
        crashes += u64::from(crashed);
    }
    crashes
}

pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[test]
fn a_new_message_in_a_queue_that_has_changed_shards_is_not_flagged_as_redelivered() {
    live(World::new(1_000_387));
}

#[test]
fn no_crash_loses_a_confirmed_message_or_brings_back_a_purged_one() {
    let (mut seed, mut crashes) = (setting("SPRINGHARE_SEED", 1), 0);
    while crashes < setting("SPRINGHARE_CRASHES", 1000) {
        crashes += std::panic::catch_unwind(|| live(World::new(seed))).unwrap_or_else(|_| panic!("seed {seed} fails"));
        seed += 1;
    }
}

#[test]
fn the_simulation_catches_a_removed_sync() {
    let without_syncs = |seed| {
        let mut world = World::new(seed);
        world.skips_syncs = true;
        live(world)
    };
    // Some runs fail earlier, because recovery finds the log damaged.
    let mut failures = (1..100).filter_map(|seed| std::panic::catch_unwind(|| without_syncs(seed)).err());
    assert!(failures.any(|failure| failure.downcast_ref::<String>().is_some_and(|text| text.contains("is lost"))));
}
