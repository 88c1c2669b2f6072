//! Random work on durable queues, cut short by a power failure at any step, also during recovery. After each start the
//! queues are compared with a model of what the client has been promised. The client has a connection of AMQP 0-9-1
//! and one of AMQP 1.0.
//!
//! `SPRINGHARE_CRASHES` sets the number of crashes, and `SPRINGHARE_SEED` the first seed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use springhare::queue::QueueFacts;
use wire::amqp091::Method::*;
use wire::amqp091::Properties;
use wire::value::{Table, TableBuf, Value};

use crate::amqp10::{Amqp10Client, Credit, Delivery, Event, Message, Outcome, Session, Settlement, WIDE_WINDOW};
use crate::client::{Client, TIMEOUT_STEPS, declare};
use crate::features::plan::pick;
use crate::world::{Crashed, World};

const QUEUES: [&str; 3] = ["a", "b", "c"];
/// The queue that is a quorum queue in the runs with both protocols.
const QUORUM_QUEUE: usize = 2;
const RUNS_PER_SEED: usize = 12;

/// Which clients a simulation has. A test that pins a seed names those with which the seed found its fault.
#[derive(Clone, Copy, PartialEq)]
pub enum Protocols {
    Amqp091,
    Both,
}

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
    is_from_amqp10: bool,
    /// The last annotation that the message was given back with, which has moved it to the front of its queue.
    mark: Option<i64>,
    /// After a crash the message may have an earlier mark, or none.
    may_lack_mark: bool,
}

/// How far one reading of a queue from its head has come.
#[derive(Default)]
struct Reading {
    /// No message below this number may still come, unless it has a mark.
    from: u64,
    seen: BTreeSet<u64>,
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
                expectation.may_lack_mark = true;
            }
        }
    }

    fn check_skipped(&self, queue: usize, from: u64, to: u64) {
        for (skipped, expectation) in self.queues[queue].range(from..to).filter(|(_, it)| it.mark.is_none()) {
            assert!(!expectation.must_be_there, "confirmed message {skipped} is lost");
        }
    }

    /// Returns the message's number.
    fn check_delivery(&mut self, queue: usize, reading: &mut Reading, found: &[u8], redelivered: bool) -> u64 {
        let number = u64::from_be_bytes(*found.first_chunk().unwrap());
        if self.queues[queue].get(&number).is_none_or(|expectation| expectation.mark.is_none()) {
            assert!(number >= reading.from, "message {number} is out of order");
            self.check_skipped(queue, reading.from, number);
            reading.from = number + 1;
        }
        assert!(reading.seen.insert(number), "message {number} is doubled");
        let expectation = self.queues[queue].get_mut(&number).filter(|expectation| !expectation.acked);
        let expectation = expectation.unwrap_or_else(|| panic!("message {number} has come back"));
        assert_eq!(found, body(number));
        assert!(
            expectation.delivered.is_none_or(|delivered| delivered == redelivered),
            "message {number} is flagged wrongly"
        );
        expectation.delivered = Some(true);
        number
    }

    fn check_sections(&self, queue: usize, number: u64, delivery: &Delivery) {
        let Expectation { is_from_amqp10, mark, may_lack_mark, .. } = self.queues[queue][&number];
        let bare = Message { body: &body(number), ..Message::default() }.bare();
        assert!(!is_from_amqp10 || delivery.bare() == bare, "the bare message {number} has changed");
        let found = delivery.mark();
        assert!(found == mark || may_lack_mark && found < mark, "message {number} has {found:?}, not {mark:?}");
    }

    /// The broker has said that the queue has no more.
    fn check_end(&self, queue: usize, reading: &Reading) {
        for (number, expectation) in &self.queues[queue] {
            assert!(
                !expectation.must_be_there || reading.seen.contains(number),
                "confirmed message {number} is lost: {expectation:?}"
            );
        }
    }

    fn expectation(&mut self, queue: usize, number: u64) -> &mut Expectation {
        self.queues[queue].get_mut(&number).unwrap()
    }

    fn ack(&mut self, queue: usize, number: u64) {
        let expectation = self.expectation(queue, number);
        expectation.acked = true;
        expectation.must_be_there = false;
    }

    /// Returns the mark with which the message is to be given back.
    fn annotate(&mut self, queue: usize, number: u64) -> i64 {
        let expectation = self.expectation(queue, number);
        expectation.may_lack_mark = false;
        *expectation.mark.insert(expectation.mark.unwrap_or(0) + 1)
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
    amqp10: Option<Amqp10Client>,
}

impl BrokerRun<'_> {
    fn work(&mut self) -> Result<(), Crashed> {
        for _ in 0..self.world.random.usize(1..12) {
            let queue = self.world.random.usize(..QUEUES.len());
            let uses_amqp10 = self.amqp10.is_some() && self.world.random.bool();
            match self.world.random.u8(..20) {
                _ if !self.model.is_declared[queue] => self.declare(queue)?,
                0 => self.empty(queue)?,
                1..6 if uses_amqp10 => self.drain_and_check(queue, 10_000)?,
                6..10 if uses_amqp10 => self.drain_and_check(queue, 5)?,
                1..6 => self.get_and_check(queue, usize::MAX)?,
                6..10 => self.get_and_check(queue, 5)?,
                _ if uses_amqp10 => self.transfer(queue)?,
                _ => self.publish(queue)?,
            }
        }
        Ok(())
    }

    fn is_quorum(&self, queue: usize) -> bool {
        self.amqp10.is_some() && queue == QUORUM_QUEUE
    }

    fn declare(&mut self, index: usize) -> Result<(), Crashed> {
        let queue = QUEUES[index];
        let arguments = Table::EMPTY;
        let quorum = TableBuf::default().with("x-queue-type", Value::text("quorum"));
        let quorum = quorum.with("x-delivery-limit", Value::I64(-1));
        let kind = if self.is_quorum(index) { quorum.as_table() } else { Table::EMPTY };
        self.client.call(self.world, declare(queue, true, kind))?;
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
        if let Some(client) = self.amqp10.as_mut().filter(|_| deletes)
            && client.detach_sender(&format!("/queues/{queue}")).is_some()
        {
            await_detach(client, self.world)?;
        }
        let delete = QueueDelete { queue, if_unused: false, if_empty: false, nowait: false };
        self.client.call(self.world, if deletes { delete } else { QueuePurge { queue, nowait: false } })?;
        self.model.queues[index].clear();
        Ok(())
    }

    /// A quorum queue stores every message.
    fn expect(&mut self, queues: Range<usize>, number: u64, expectation: Expectation) {
        for queue in queues {
            let persistent = expectation.persistent || self.is_quorum(queue);
            self.model.queues[queue].insert(number, Expectation { persistent, delivered: Some(false), ..expectation });
        }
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
            self.expect(targets.clone(), number, Expectation { persistent, ..Expectation::default() });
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
        self.await_annotated_messages()?;
        let mut reading = Reading::default();
        let ack_percent = [0, 50, 95][self.world.random.usize(..3)];
        for _ in 0..at_most {
            // A delivery that is lost in a crash may still be flagged as redelivered, which is allowed after a crash.
            let reply = self.client.call(self.world, BasicGet { queue: QUEUES[queue], no_ack: false })?;
            let BasicGetOk { delivery_tag, redelivered, .. } = reply.method() else {
                self.model.check_end(queue, &reading);
                assert_eq!(reply.method(), BasicGetEmpty {}, "the declared queue is lost");
                break;
            };
            let number = self.model.check_delivery(queue, &mut reading, &reply.body, redelivered);
            if self.world.random.u8(..100) < ack_percent {
                self.model.ack(queue, number);
                self.client.send(self.world, BasicAck { delivery_tag, multiple: false });
            }
        }
        self.client.call(self.world, BasicRecover { requeue: true }).map(drop)
    }

    /// Publishes over AMQP 1.0.
    fn transfer(&mut self, queue: usize) -> Result<(), Crashed> {
        let fans_out = self.model.is_declared.iter().all(|declared| *declared) && self.world.random.bool();
        let (address, targets) = match fans_out {
            true => ("/exchanges/amq.fanout".into(), 0..QUEUES.len()),
            false => (format!("/queues/{}", QUEUES[queue]), queue..queue + 1),
        };
        let first = self.model.next_number;
        self.model.next_number += self.world.random.u64(1..16);
        for number in first..self.model.next_number {
            let persistent = self.world.random.u8(..4) > 0;
            let message = Message { is_durable: persistent, body: &body(number), ..Message::default() };
            self.amqp10.as_mut().unwrap().publish(&address, number as usize, message);
            let expectation = Expectation { persistent, is_from_amqp10: true, ..Expectation::default() };
            self.expect(targets.clone(), number, expectation);
        }
        let client = self.amqp10.as_mut().unwrap();
        while let Some(event) = client.receive_until(self.world, |session| session.open_publishes() == 0)? {
            match event {
                Event::Attached(_) => {}
                Event::Outcome { number, outcome: Outcome::Accepted } => {
                    for queue in targets.clone() {
                        self.model.expectation(queue, number as u64).must_be_there = true;
                    }
                }
                other => panic!("{other:?}"),
            }
        }
        Ok(())
    }

    /// Takes the queue's first messages over AMQP 1.0, checks them, accepts some and gives back the rest in any way.
    fn drain_and_check(&mut self, queue: usize, at_most: u32) -> Result<(), Crashed> {
        // `basic.recover-ok` does not wait for the queue, so another connection can get there before the requeues.
        self.await_queues("nothing is unacked", |facts| facts.unacked.count == 0)?;
        self.await_annotated_messages()?;
        let is_quorum = self.is_quorum(queue);
        let client = self.amqp10.as_mut().unwrap();
        let handle = client.session.attach_receiver(QUEUES[queue], Settlement::Unsettled, 0);
        client.session.set_credit(handle, Credit::Drain(at_most));
        let ack_percent = pick(&mut self.world.random, [0, 50, 95]);
        let mut reading = Reading::default();
        let mut held = Vec::new();
        let is_drained = |session: &Session| session.credit(handle) == 0 && !session.has_incomplete_delivery();
        while let Some(event) = client.receive_until(self.world, is_drained)? {
            let delivery = match event {
                Event::Attached(_) => continue,
                Event::Delivery(delivery) => delivery,
                other => panic!("the declared queue is lost: {other:?}"),
            };
            let number = self.model.check_delivery(queue, &mut reading, &delivery.body(), delivery.is_redelivered());
            self.model.check_sections(queue, number, &delivery);
            if self.world.random.u8(..100) < ack_percent {
                self.model.ack(queue, number);
                client.session.settle(delivery.id..=delivery.id, Outcome::Accepted);
            } else {
                held.push((delivery.id, number));
            }
        }
        if reading.seen.len() < at_most as usize {
            self.model.check_end(queue, &reading);
        }
        for (id, number) in held {
            let outcome = match self.world.random.u8(..4) {
                0 if is_quorum => Outcome::Annotated(self.model.annotate(queue, number)),
                1 => Outcome::Released,
                2 => Outcome::Failed,
                _ => continue,
            };
            client.session.settle(id..=id, outcome);
        }
        client.session.detach(handle);
        await_detach(client, self.world)
    }

    /// An annotated message is ready again only when its queue has written it anew, or has read it after a start.
    fn await_annotated_messages(&mut self) -> Result<(), Crashed> {
        self.await_queues("the annotated messages are back", |facts| facts.waiting.count + facts.outgoing.count == 0)
    }

    fn await_queues(&mut self, what: &str, holds: impl Fn(QueueFacts) -> bool) -> Result<(), Crashed> {
        for _ in 0..TIMEOUT_STEPS {
            let mut queues = self.world.shards.iter_mut().flat_map(|shard| shard.broker.operator().queues(0).0);
            if queues.all(&holds) {
                return Ok(());
            }
            self.world.step()?;
        }
        panic!("it never happens that {what}");
    }
}

fn await_detach(client: &mut Amqp10Client, world: &mut World) -> Result<(), Crashed> {
    let event = client.receive(world)?;
    assert!(matches!(event, Event::Detached { condition: None, .. }), "{event:?}");
    Ok(())
}

/// Returns the number of crashes.
fn run_with_crashes(mut world: World, protocols: Protocols) -> u64 {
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
        let amqp10 = (protocols == Protocols::Both).then(|| {
            let window = pick(&mut world.random, [2, WIDE_WINDOW]);
            Amqp10Client::dial(&mut world, window)
        });
        let mut broker_run = BrokerRun { world: &mut world, model: &mut model, client, published: 0, amqp10 };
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
    run_with_crashes(World::new(1_000_387), Protocols::Amqp091);
}

#[test]
fn no_crash_loses_a_confirmed_message_or_brings_back_a_purged_one() {
    let mut seed = setting("SPRINGHARE_SEED", 1);
    let mut crashes = 0;
    while crashes < setting("SPRINGHARE_CRASHES", 1000) {
        let protocols = if seed.is_multiple_of(4) { Protocols::Amqp091 } else { Protocols::Both };
        crashes += std::panic::catch_unwind(|| run_with_crashes(World::new(seed), protocols))
            .unwrap_or_else(|_| panic!("seed {seed} fails"));
        seed += 1;
    }
}

#[test]
fn the_simulation_catches_a_removed_sync() {
    let without_syncs = |seed| {
        let mut world = World::new(seed);
        world.skips_syncs = true;
        run_with_crashes(world, Protocols::Both)
    };
    // Some runs fail earlier, because recovery finds the log damaged.
    let mut failures = (1..100).filter_map(|seed| std::panic::catch_unwind(|| without_syncs(seed)).err());
    assert!(failures.any(|failure| failure.downcast_ref::<String>().is_some_and(|text| text.contains("is lost"))));
}
