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
const RUNS_PER_SEED: usize = 12;

/// What the client may expect of one message in one queue.
#[derive(Clone, Copy, Debug, Default)]
struct Expectation {
    persistent: bool,
    /// The message was confirmed, and nobody has acked, purged or deleted it since.
    must_be_there: bool,
    /// Its ack has been sent, and only a crash may bring it back.
    acked: bool,
    /// Whether the message has been delivered. It is `None` once a crash has made that unknown.
    delivered: Option<bool>,
}

/// For each queue, all messages that may be in it.
#[derive(Default)]
struct Model {
    queues: [BTreeMap<u64, Expectation>; QUEUES.len()],
    /// Whether the queue and its binding are certain to exist.
    is_declared: [bool; QUEUES.len()],
    next_number: u64,
}

impl Model {
    fn restart(&mut self, crashed: bool) {
        for messages in &mut self.queues {
            messages.retain(|_, expectation| expectation.persistent && (crashed || !expectation.acked));
            for expectation in messages.values_mut().filter(|_| crashed) {
                expectation.acked = false;
                expectation.delivered = expectation.delivered.filter(|delivered| *delivered);
            }
        }
    }
}

pub fn body(number: u64) -> Vec<u8> {
    number.to_be_bytes().repeat([1, 3, 40, 700][(number * 7 % 11 % 4) as usize])
}

/// One client's random work, from a start of the broker to its stop or crash.
struct BrokerRun<'a> {
    world: &'a mut World,
    model: &'a mut Model,
    client: Client,
    published: u64,
}

impl BrokerRun<'_> {
    fn work(&mut self) -> Result<(), Crashed> {
        for _ in 0..self.world.random.usize(1..12) {
            let queue = self.world.random.usize(..QUEUES.len());
            match self.world.random.u8(..20) {
                _ if !self.model.is_declared[queue] => self.declare(queue)?,
                0 => self.empty(queue)?,
                1..6 => self.get_and_check(queue, usize::MAX)?,
                6..10 => self.get_and_check(queue, 5)?,
                _ => self.publish(queue)?,
            }
        }
        Ok(())
    }

    fn declare(&mut self, index: usize) -> Result<(), Crashed> {
        let queue = QUEUES[index];
        let arguments = Table::EMPTY;
        self.client.call(self.world, declare(queue, true, arguments))?;
        self.client
            .call(self.world, QueueBind { queue, exchange: "amq.fanout", routing_key: "", nowait: false, arguments })?;
        self.model.is_declared[index] = true;
        Ok(())
    }

    fn empty(&mut self, index: usize) -> Result<(), Crashed> {
        let queue = QUEUES[index];
        let deletes = self.world.random.bool();
        for expectation in self.model.queues[index].values_mut() {
            expectation.must_be_there = false;
        }
        self.model.is_declared[index] = !deletes;
        let delete = QueueDelete { queue, if_unused: false, if_empty: false, nowait: false };
        self.client.call(self.world, if deletes { delete } else { QueuePurge { queue, nowait: false } })?;
        self.model.queues[index].clear();
        Ok(())
    }

    fn publish(&mut self, queue: usize) -> Result<(), Crashed> {
        let fans_out = self.model.is_declared.iter().all(|declared| *declared) && self.world.random.bool();
        let (exchange, targets) = if fans_out { ("amq.fanout", 0..QUEUES.len()) } else { ("", queue..queue + 1) };
        let first = self.model.next_number;
        let count = self.world.random.u64(1..16);
        self.model.next_number += count;
        for number in first..first + count {
            let persistent = self.world.random.u8(..4) > 0;
            let properties = Properties { delivery_mode: Some(1 + u8::from(persistent)), ..Properties::default() };
            self.client.publish(self.world, exchange, QUEUES[queue], properties, &body(number));
            for messages in &mut self.model.queues[targets.clone()] {
                messages.insert(number, Expectation { persistent, delivered: Some(false), ..Expectation::default() });
            }
        }
        let mut confirmed = 0;
        while confirmed < count {
            let reply = self.client.receive(self.world)?;
            let BasicAck { delivery_tag, .. } = reply.method() else { panic!("{:?}", reply.method()) };
            confirmed = delivery_tag - self.published;
            for messages in &mut self.model.queues[targets.clone()] {
                for (_, expectation) in messages.range_mut(first..first + confirmed) {
                    expectation.must_be_there = true;
                }
            }
        }
        self.published += count;
        Ok(())
    }

    /// Gets the queue's first messages, checks them, acks some and requeues the rest.
    fn get_and_check(&mut self, queue: usize, at_most: usize) -> Result<(), Crashed> {
        let mut from = 0;
        let ack_percent = [0, 50, 95][self.world.random.usize(..3)];
        for _ in 0..at_most {
            // A delivery that is lost in a crash may still be flagged as redelivered, which is allowed after a crash.
            let reply = self.client.call(self.world, BasicGet { queue: QUEUES[queue], no_ack: false })?;
            let number = reply.body.first_chunk().map_or(u64::MAX, |number| u64::from_be_bytes(*number));
            assert!(number >= from, "message {number} is out of order");
            let messages = &mut self.model.queues[queue];
            for (skipped, expectation) in messages.range(from..number) {
                assert!(!expectation.must_be_there, "confirmed message {skipped} is lost");
            }
            let BasicGetOk { delivery_tag, redelivered, .. } = reply.method() else {
                assert_eq!(reply.method(), BasicGetEmpty {}, "the declared queue is lost");
                break;
            };
            let expectation = messages.get_mut(&number).filter(|expectation| !expectation.acked);
            let expectation = expectation.unwrap_or_else(|| panic!("message {number} has come back"));
            assert_eq!(reply.body, body(number));
            assert!(
                expectation.delivered.is_none_or(|delivered| delivered == redelivered),
                "message {number} is flagged wrongly"
            );
            expectation.delivered = Some(true);
            from = number + 1;
            if self.world.random.u8(..100) < ack_percent {
                expectation.acked = true;
                expectation.must_be_there = false;
                self.client.send(self.world, BasicAck { delivery_tag, multiple: false });
            }
        }
        self.client.call(self.world, BasicRecover { requeue: true }).map(drop)
    }
}

/// Returns the number of crashes.
fn run_with_crashes(mut world: World) -> u64 {
    let mut model = Model::default();
    let mut crashes = 0;
    for run_number in 1..=RUNS_PER_SEED {
        let crashes_in_recovery = world.boot();
        if crashes_in_recovery > 0 {
            model.restart(true);
        }
        crashes += crashes_in_recovery;
        let shard = world.random.usize(..world.shards.len());
        let client = Client::connect(&mut world, shard);
        let mut broker_run = BrokerRun { world: &mut world, model: &mut model, client, published: 0 };
        if run_number == RUNS_PER_SEED {
            let declared = (0..QUEUES.len()).filter(|queue| broker_run.model.is_declared[*queue]).collect::<Vec<_>>();
            for queue in declared {
                broker_run.get_and_check(queue, usize::MAX).unwrap();
            }
            break;
        }
        broker_run.world.steps_until_crash = broker_run.world.random.u64(..300);
        let rests = broker_run.world.random.bool();
        let rest = |world: &mut World| while rests && world.step().is_ok() {};
        let crashed = broker_run
            .work()
            .map(|()| rest(&mut world))
            .and_then(|()| world.step())
            .and_then(|()| world.stop())
            .is_err();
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
    run_with_crashes(World::new(1_000_387));
}

#[test]
fn no_crash_loses_a_confirmed_message_or_brings_back_a_purged_one() {
    let mut seed = setting("SPRINGHARE_SEED", 1);
    let mut crashes = 0;
    while crashes < setting("SPRINGHARE_CRASHES", 1000) {
        crashes += std::panic::catch_unwind(|| run_with_crashes(World::new(seed)))
            .unwrap_or_else(|_| panic!("seed {seed} fails"));
        seed += 1;
    }
}

#[test]
fn the_simulation_catches_a_removed_sync() {
    let without_syncs = |seed| {
        let mut world = World::new(seed);
        world.skips_syncs = true;
        run_with_crashes(world)
    };
    // Some runs fail earlier, because recovery finds the log damaged.
    let mut failures = (1..100).filter_map(|seed| std::panic::catch_unwind(|| without_syncs(seed)).err());
    assert!(failures.any(|failure| failure.downcast_ref::<String>().is_some_and(|text| text.contains("is lost"))));
}
