//! A publisher and a consumer that do random things, from a start of the broker to its stop or crash.

use std::collections::VecDeque;

use springhare::id::Millis;
use springhare::queue::QueueLane;
use wire::amqp091::Method::{self, *};
use wire::amqp091::Properties;
use wire::client::amqp091::Reply;
use wire::value::{Table, TableBuf, Value};

use super::model::{Delivery, Model, Outcome, Publish};
use super::plan::{DEDUPLICATION_MILLIS, LAST, Plan, QUEUES, one_in, pick, some_millis};
use crate::client::{Client, TIMEOUT_STEPS, declare};
use crate::crashes::{body, setting};
use crate::world::{Crashed, Shard, World};

const DELAYED: &str = "delayed";

struct BrokerRun<'a> {
    world: &'a mut World,
    model: &'a mut Model,
    publisher: Client,
    confirmed: u64,
    unconfirmed: VecDeque<u64>,
    consumer: Client,
    is_consuming: [bool; QUEUES.len()],
    /// The tag, number and queue of each delivery that is not settled.
    held: Vec<(u64, u64, usize)>,
}

impl<'a> BrokerRun<'a> {
    fn new(world: &'a mut World, model: &'a mut Model) -> Self {
        let [publisher, consumer] = [(); 2].map(|()| {
            let shard = world.random.usize(..world.shards.len());
            Client::connect(world, shard)
        });
        Self {
            world,
            model,
            publisher,
            confirmed: Default::default(),
            unconfirmed: Default::default(),
            consumer,
            is_consuming: Default::default(),
            held: Default::default(),
        }
    }

    fn declare_all(&mut self) -> Result<(), Crashed> {
        let exchange = DELAYED;
        let kind = "x-delayed-message";
        let nowait = false;
        let arguments = TableBuf::default().with("x-delayed-type", Value::text("direct"));
        let passive = false;
        let durable = true;
        let auto_delete = false;
        let internal = false;
        let arguments = arguments.as_table();
        self.call(ExchangeDeclare { exchange, kind, passive, durable, auto_delete, internal, nowait, arguments })?;
        for (queue, plan) in QUEUES.into_iter().zip(self.model.plans) {
            self.call(declare(queue, true, plan.arguments().as_table()))?;
            self.call(QueueBind { queue, exchange, routing_key: queue, nowait, arguments: Table::EMPTY })?;
        }
        Ok(())
    }

    fn work(&mut self, purges: bool) -> Result<(), Crashed> {
        for _ in 0..self.world.random.usize(1..40) {
            let queue = self.world.random.usize(..QUEUES.len());
            match self.world.random.u8(..20) {
                0 if purges => self.purge(queue)?,
                0..2 => self.world.now += some_millis(&mut self.world.random),
                2 => self.wait(0, Self::busy_shard)?,
                3..5 => self.toggle_consumer(queue)?,
                5..8 => {
                    for _ in 0..self.world.random.u8(1..8) {
                        self.get(queue)?;
                    }
                }
                8..13 => self.settle(Self::any_outcome),
                _ => {
                    for _ in 0..self.world.random.u8(1..16) {
                        self.publish(queue);
                    }
                }
            }
            for _ in 0..pick(&mut self.world.random, [0, 3, 20]) {
                self.step()?;
            }
        }
        self.call(BasicQos { prefetch_size: 0, prefetch_count: 0, global: false }).map(drop)
    }

    /// Advances the simulation by a step, and returns the consumer's reply if one has come.
    fn step(&mut self) -> Result<Option<Reply>, Crashed> {
        self.world.step()?;
        while let Some(reply) = self.publisher.try_receive(self.world) {
            let (BasicAck { delivery_tag, .. } | BasicNack { delivery_tag, .. }) = reply.method() else {
                panic!("{:?}", reply.method())
            };
            for number in self.unconfirmed.drain(..(delivery_tag - self.confirmed) as usize) {
                self.model.confirm(number, matches!(reply.method(), BasicAck { .. }), self.world.now);
            }
            self.confirmed = delivery_tag;
        }
        while let Some(reply) = self.consumer.try_receive(self.world) {
            let BasicDeliver { consumer_tag, .. } = reply.method() else { return Ok(Some(reply)) };
            self.take(&reply, QUEUES.iter().position(|queue| queue.as_bytes() == consumer_tag).unwrap(), None);
        }
        Ok(None)
    }

    fn call(&mut self, method: Method<'_>) -> Result<Reply, Crashed> {
        self.consumer.send(self.world, method);
        let reply = (0..TIMEOUT_STEPS).find_map(|_| self.step().transpose()).expect("no reply has come")?;
        assert!(!matches!(reply.method(), ChannelClose { .. } | ConnectionClose { .. }), "{:?}", reply.method());
        Ok(reply)
    }

    /// Lets time pass until `pending` no longer describes anything to wait for.
    fn wait(&mut self, pace: Millis, mut pending: impl FnMut(&mut Self) -> Option<String>) -> Result<(), Crashed> {
        for _ in 0..TIMEOUT_STEPS {
            if pending(self).is_none() {
                return Ok(());
            }
            self.world.now += self.world.random.u64(..=pace);
            self.step()?;
        }
        panic!("{}", pending(self).unwrap_or_default());
    }

    fn publish(&mut self, queue: usize) {
        let random = &mut self.world.random;
        let plan = self.model.plans[queue];
        let repeats = random.choice(&self.model.repeatable[queue]).filter(|_| plan.deduplicates && one_in(random, 4));
        let is_delayed = repeats.is_none() && one_in(random, 5);
        let publish = Publish {
            queue,
            sent_at: self.world.now,
            persistent: !one_in(random, 4),
            priority: pick(random, [0, 0, 1, 5, 200]),
            expiration: (queue != LAST && random.bool()).then(|| some_millis(random)),
            delay: if is_delayed { some_millis(random) } else { 0 },
            repeats: repeats.copied(),
        };
        let number = self.model.publish(publish);
        let key = publish.repeats.unwrap_or(number);
        let expiration = publish.expiration.map(|it| it.to_string());
        let headers = TableBuf::default().with("x-delay", Value::I64(publish.delay as i64));
        let properties = Properties {
            delivery_mode: Some(1 + u8::from(publish.persistent)),
            priority: Some(publish.priority),
            expiration: expiration.as_ref().map(String::as_bytes),
            message_id: Some(&key.to_be_bytes()),
            headers: is_delayed.then(|| headers.as_table()),
            ..Properties::default()
        };
        let exchange = if is_delayed { DELAYED } else { "" };
        self.publisher.publish(self.world, exchange, QUEUES[queue], properties, &body(number));
        self.unconfirmed.push_back(number);
    }

    fn get(&mut self, queue: usize) -> Result<(), Crashed> {
        let asked_at = self.world.now;
        let reply = self.call(BasicGet { queue: QUEUES[queue], no_ack: false })?;
        if reply.method() != (BasicGetEmpty {}) {
            self.take(&reply, queue, Some(asked_at));
        }
        Ok(())
    }

    fn take(&mut self, reply: &Reply, queue: usize, asked_at: Option<Millis>) {
        let (BasicDeliver { delivery_tag, redelivered, .. } | BasicGetOk { delivery_tag, redelivered, .. }) =
            reply.method()
        else {
            panic!("{:?}", reply.method())
        };
        let number = u64::from_be_bytes(*reply.body.first_chunk().unwrap());
        assert_eq!(reply.body, body(number));
        self.model.deliver(
            &Delivery { number, queue, redelivered, headers: reply.headers() },
            asked_at,
            self.world.now,
        );
        self.held.push((delivery_tag, number, queue));
    }

    fn toggle_consumer(&mut self, index: usize) -> Result<(), Crashed> {
        let queue = QUEUES[index];
        let prefetch_count = pick(&mut self.world.random, [0, 3, 20]);
        self.is_consuming[index] ^= true;
        if !self.is_consuming[index] {
            return self.call(BasicCancel { consumer_tag: queue, nowait: false }).map(drop);
        }
        self.call(BasicQos { prefetch_size: 0, prefetch_count, global: false })?;
        let arguments = Table::EMPTY;
        self.call(BasicConsume {
            queue,
            consumer_tag: queue,
            no_local: false,
            no_ack: false,
            exclusive: false,
            nowait: false,
            arguments,
        })
        .map(drop)
    }

    fn any_outcome(&mut self, queue: usize) -> Option<Outcome> {
        let requeue = Some(Outcome::Requeue { has_failed: self.world.random.bool() });
        let discard = (queue != LAST).then_some(Outcome::Discard);
        pick(&mut self.world.random, [None, Some(Outcome::Ack), discard, requeue, requeue])
    }

    /// Settles the deliveries for whose queue `choose` has an outcome.
    fn settle(&mut self, choose: impl Fn(&mut Self, usize) -> Option<Outcome>) {
        self.world.random.shuffle(&mut self.held);
        for (delivery_tag, number, queue) in std::mem::take(&mut self.held) {
            let Some(outcome) = choose(self, queue) else {
                self.held.push((delivery_tag, number, queue));
                continue;
            };
            let method = match outcome {
                Outcome::Ack => BasicAck { delivery_tag, multiple: false },
                Outcome::Discard => BasicReject { delivery_tag, requeue: false },
                Outcome::Requeue { has_failed: true } => BasicReject { delivery_tag, requeue: true },
                Outcome::Requeue { has_failed: false } => BasicNack { delivery_tag, multiple: false, requeue: true },
            };
            self.model.settle(number, outcome, self.world.now);
            self.consumer.send(self.world, method);
        }
    }

    fn purge(&mut self, queue: usize) -> Result<(), Crashed> {
        let asked_at = self.world.now;
        self.model.ask_for_purge(queue);
        self.call(QueuePurge { queue: QUEUES[queue], nowait: false })?;
        self.model.purged(queue, asked_at);
        Ok(())
    }

    /// Consumes everything, from the last queue to the first. A queue must expire its messages before it is touched,
    /// because any command would hide a missed deadline.
    fn drain(&mut self) -> Result<(), Crashed> {
        let consuming: Vec<_> = (0..QUEUES.len()).filter(|queue| self.is_consuming[*queue]).collect();
        for queue in consuming {
            self.toggle_consumer(queue)?;
        }
        self.settle(|_, _| Some(Outcome::Requeue { has_failed: false }));
        let wait_acking = |run: &mut Self, pending: &dyn Fn(&mut Self) -> Option<String>| {
            run.wait(400, |run| {
                run.settle(|_, _| Some(Outcome::Ack));
                pending(run)
            })
        };
        for queue in (0..QUEUES.len()).rev() {
            wait_acking(self, &|run| run.model.missing(Some(queue)))?;
            self.toggle_consumer(queue)?;
        }
        wait_acking(self, &|run| {
            let unconfirmed = run.unconfirmed.front().map(|number| format!("message {number} is not confirmed"));
            unconfirmed
                .or_else(|| run.model.missing(None))
                .or_else(|| run.leftover(&[QueueLane::CLOCK, QueueLane::DEADLINES, QueueLane::KEYS]))
        })?;
        self.world.now += DEDUPLICATION_MILLIS;
        wait_acking(self, &|run| run.leftover(&[QueueLane::CLOCK, QueueLane::DEADLINES]))?;
        self.wait(0, Self::busy_shard)
    }

    fn leftover(&mut self, allowed: &[QueueLane]) -> Option<String> {
        self.world.shards.iter_mut().find_map(|shard| {
            let in_log =
                shard.broker.store().lanes().find(|(it, _)| it.owner > 0 && !allowed.contains(&QueueLane(it.lane)));
            let in_memory = Some(shard.broker.memory()).filter(|memory| !memory.is_empty());
            (in_log.is_some() || in_memory.is_some()).then(|| format!("left over: {in_log:?}, {in_memory:?}"))
        })
    }

    fn busy_shard(&mut self) -> Option<String> {
        let is_busy = |shard: &Shard| shard.broker.next_deadline().is_some_and(|it| it <= self.world.now);
        self.world.shards.iter().position(is_busy).map(|shard| format!("shard {shard} never rests"))
    }
}

fn run(mut world: World, plans: [Plan; QUEUES.len()]) {
    let mut model = Model::new(plans);
    let run_count = world.random.u8(1..6);
    let crashes = world.random.bool();
    let purges = one_in(&mut world.random, 3);
    for run_number in 1..=run_count {
        world.boot();
        let mut broker_run = BrokerRun::new(&mut world, &mut model);
        if run_number == 1 {
            broker_run.declare_all().unwrap();
        }
        if run_number == run_count {
            return broker_run.work(purges).and_then(|()| broker_run.drain()).unwrap();
        }
        if crashes {
            broker_run.world.steps_until_crash = broker_run.world.random.u64(..400);
        }
        let crashed = broker_run.work(purges).and_then(|()| world.stop()).is_err();
        world.cut_power();
        world.now += 1 + some_millis(&mut world.random);
        model.restart(crashed);
    }
}

#[test]
fn every_message_is_in_one_place_whatever_the_arguments() {
    let first = setting("SPRINGHARE_SEED", 1);
    for seed in first..first + setting("SPRINGHARE_MIXES", 60) {
        let plans = Plan::for_all_queues(&mut fastrand::Rng::with_seed(!seed));
        let outcome = std::panic::catch_unwind(|| run(World::new(seed), plans));
        outcome.unwrap_or_else(|_| panic!("seed {seed} fails with {plans:?}"));
    }
}
