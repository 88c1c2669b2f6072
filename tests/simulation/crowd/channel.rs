//! One channel as its client sees it. It waits for no reply before it sends the next method.

use std::collections::{BTreeMap, VecDeque};
use std::mem::take;

use fastrand::Rng;
use wire::amqp091::Method::{self, *};
use wire::amqp091::Properties;
use wire::client::amqp091::{CLOSE_CHANNEL, ChannelWriter, Reply};
use wire::value::{Table, TableBuf, Value};

use super::ledger::{Fate, Ledger, Order, Queue};
use super::sightings::Situation;
use crate::client::FRAME_MAX;
use crate::features::plan::{one_in, pick};

const FANOUT: &str = "amq.fanout";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mode {
    #[default]
    Plain,
    Confirms,
    Transactions,
}

#[derive(Debug)]
struct Consumer {
    queue: usize,
    no_ack: bool,
    prefetch: u16,
    since: usize,
    is_cancelling: bool,
    order: Order,
}

/// A delivery that is not settled.
#[derive(Clone, Copy, Debug)]
struct Held {
    tag: u64,
    queue: usize,
    number: usize,
    consumer: Option<usize>,
}

#[derive(Debug)]
enum Call {
    /// It needs nothing but the reply of this name.
    Simple(&'static str),
    Declare(usize),
    Bind(usize),
    Purge(usize),
    Get {
        queue: usize,
        no_ack: bool,
    },
    Consume(usize),
    Cancel(usize),
    Recover,
    Commit(Vec<usize>),
    Close,
}

#[derive(Debug, Default)]
pub struct Channel {
    number: u16,
    serial: usize,
    mode: Mode,
    /// What it has written since its client last took that.
    pub output: Vec<u8>,
    /// Each with the acks and discards that went before it, which its reply shows to have counted.
    calls: VecDeque<(Call, Vec<Held>)>,
    unproven: Vec<Held>,
    published: u64,
    unconfirmed: BTreeMap<u64, usize>,
    uncommitted: Vec<usize>,
    /// The settlements of its transaction, and whether each is a requeue.
    uncommitted_settlements: Vec<(Held, bool)>,
    prefetch: u16,
    global_prefetch: u16,
    /// Deliveries that were under way when the global prefetch changed may exceed it.
    global_has_changed: bool,
    consumers: BTreeMap<usize, Consumer>,
    held: Vec<Held>,
    last_tag: u64,
    gets: BTreeMap<usize, Order>,
    is_closing: bool,
    pub is_closed: bool,
}

impl Channel {
    pub fn open(number: u16, mode: Mode, ledger: &mut Ledger) -> Self {
        let mut channel = Self { number, serial: ledger.serial(), mode, ..Self::default() };
        channel.call(ChannelOpen {}, Call::Simple("ChannelOpenOk"));
        match mode {
            Mode::Plain => {}
            Mode::Confirms => channel.call(ConfirmSelect { nowait: false }, Call::Simple("ConfirmSelectOk")),
            Mode::Transactions => channel.call(TxSelect {}, Call::Simple("TxSelectOk")),
        }
        channel
    }

    pub fn is_open(&self) -> bool {
        !self.is_closing && !self.is_closed
    }

    fn writer(&mut self) -> ChannelWriter<'_> {
        ChannelWriter::new(&mut self.output, self.number, FRAME_MAX)
    }

    fn send(&mut self, method: Method<'_>) {
        self.writer().method(&method);
    }

    fn call(&mut self, method: Method<'_>, call: Call) {
        self.send(method);
        self.calls.push_back((call, take(&mut self.unproven)));
    }

    pub fn declare(&mut self, index: usize, joins_fanout: bool, ledger: &mut Ledger) {
        let plan @ Queue { name: queue, is_durable: durable, auto_deletes, .. } = &ledger.queues[index];
        let limit =
            plan.limit.map(|(most, how)| [("x-max-length", Value::I64(most)), ("x-overflow", Value::text(how))]);
        let single_active = plan.is_single_active.then_some(("x-single-active-consumer", Value::Bool(true)));
        let arguments: TableBuf = limit.into_iter().flatten().chain(single_active).collect();
        let (durable, auto_delete, exclusive) = (*durable, *auto_deletes, plan.owner.is_some());
        let (passive, nowait, arguments) = (false, false, arguments.as_table());
        let declare = QueueDeclare { queue, passive, durable, exclusive, auto_delete, nowait, arguments };
        self.call(declare, Call::Declare(index));
        if joins_fanout {
            let bind = QueueBind { queue, exchange: FANOUT, routing_key: "", nowait, arguments: Table::EMPTY };
            self.call(bind, Call::Bind(index));
        }
        ledger.queues[index].may_be_bound |= joins_fanout;
    }

    pub fn purge(&mut self, queue: usize, ledger: &mut Ledger) {
        ledger.start_leak(queue);
        self.call(QueuePurge { queue: &ledger.queues[queue].name, nowait: false }, Call::Purge(queue));
    }

    pub fn delete(&mut self, queue: usize, ledger: &mut Ledger) {
        ledger.queues[queue].is_doomed = true;
        let delete =
            QueueDelete { queue: &ledger.queues[queue].name, if_unused: false, if_empty: false, nowait: false };
        self.call(delete, Call::Simple("QueueDeleteOk"));
        ledger.seen.note(Situation::Delete);
    }

    /// To the fanout, unless a queue is given.
    pub fn publish(&mut self, queue: Option<usize>, body_bytes: usize, is_persistent: bool, ledger: &mut Ledger) {
        let fate = if self.mode == Mode::Transactions { Fate::Withheld } else { Fate::Sent };
        let number = ledger.publish(self.serial, queue, body_bytes, fate);
        let (exchange, key) = queue.map_or((FANOUT, ""), |queue| ("", &ledger.queues[queue].name));
        let properties = Properties { delivery_mode: Some(1 + u8::from(is_persistent)), ..Properties::default() };
        self.writer().publish(exchange, key, &properties, &ledger.body(number));
        self.published += 1;
        match self.mode {
            Mode::Plain => {}
            Mode::Confirms => _ = self.unconfirmed.insert(self.published, number),
            Mode::Transactions => self.uncommitted.push(number),
        }
    }

    pub fn end_transaction(&mut self, commits: bool, ledger: &mut Ledger) {
        if self.mode != Mode::Transactions || self.is_recovering() {
            return;
        }
        let (numbers, settlements) = (take(&mut self.uncommitted), take(&mut self.uncommitted_settlements));
        if !commits {
            self.held.extend(settlements.into_iter().map(|(held, _)| held));
            ledger.seen.note(Situation::Rollback);
            return self.call(TxRollback {}, Call::Simple("TxRollbackOk"));
        }
        numbers.iter().for_each(|number| ledger.decide(*number, Fate::Sent));
        settlements.into_iter().for_each(|(held, requeue)| self.let_go(held, requeue, ledger));
        self.call(TxCommit {}, Call::Commit(numbers));
    }

    /// As in RabbitMQ, a prefetch per consumer lifts the global one.
    pub fn set_prefetch(&mut self, prefetch_count: u16, global: bool) {
        (self.prefetch, self.global_prefetch) =
            if global { (self.prefetch, prefetch_count) } else { (prefetch_count, 0) };
        self.global_has_changed |= !self.consumers.is_empty() || self.last_tag > 0;
        self.call(BasicQos { prefetch_size: 0, prefetch_count, global }, Call::Simple("BasicQosOk"));
    }

    pub fn consume(&mut self, queue: usize, no_ack: bool, priority: i64, ledger: &mut Ledger) {
        let (tag, prefetch, since) = (ledger.serial(), self.prefetch, ledger.now());
        let order = Order::default();
        self.consumers.insert(tag, Consumer { queue, no_ack, prefetch, since, is_cancelling: false, order });
        let arguments = TableBuf::default().with("x-priority", Value::I64(priority));
        let (queue, consumer_tag, arguments) = (&ledger.queues[queue].name, &tag.to_string(), arguments.as_table());
        let [no_local, exclusive, nowait] = [false; 3];
        self.call(
            BasicConsume { queue, consumer_tag, no_local, no_ack, exclusive, nowait, arguments },
            Call::Consume(tag),
        );
    }

    pub fn cancel(&mut self, random: &mut Rng, ledger: &mut Ledger) {
        let staying: Vec<_> = self.consumers.iter_mut().filter(|(_, it)| !it.is_cancelling).collect();
        let Some((&tag, consumer)) = random.choice(staying) else { return };
        consumer.is_cancelling = true;
        ledger.queues[consumer.queue].is_doomed |= ledger.queues[consumer.queue].auto_deletes;
        self.call(BasicCancel { consumer_tag: &tag.to_string(), nowait: false }, Call::Cancel(tag));
    }

    pub fn get(&mut self, queue: usize, no_ack: bool, ledger: &Ledger) {
        self.call(BasicGet { queue: &ledger.queues[queue].name, no_ack }, Call::Get { queue, no_ack });
    }

    pub fn recover(&mut self) {
        self.call(BasicRecover { requeue: true }, Call::Recover);
    }

    /// Until the answer comes, it cannot tell which of its tags are still good.
    fn is_recovering(&self) -> bool {
        self.calls.iter().any(|(call, _)| matches!(call, Call::Recover))
    }

    /// Acks, requeues or discards one delivery, or all up to it.
    pub fn settle(&mut self, random: &mut Rng, ledger: &mut Ledger) {
        let Some(&Held { tag: delivery_tag, .. }) = random.choice(&self.held).filter(|_| !self.is_recovering()) else {
            return;
        };
        let (multiple, requeue) = (one_in(random, 3), one_in(random, 4));
        self.send(match pick(random, [true, requeue, requeue]) {
            false => BasicAck { delivery_tag, multiple },
            true if multiple => BasicNack { delivery_tag, multiple, requeue },
            true => BasicReject { delivery_tag, requeue },
        });
        let covers = |held: &mut Held| held.tag == delivery_tag || multiple && held.tag < delivery_tag;
        for held in self.held.extract_if(.., covers).collect::<Vec<_>>() {
            match self.mode {
                Mode::Transactions => self.uncommitted_settlements.push((held, requeue)),
                _ => self.let_go(held, requeue, ledger),
            }
        }
    }

    fn let_go(&mut self, held: Held, requeue: bool, ledger: &mut Ledger) {
        if !requeue {
            ledger.may_consume(held.queue, held.number);
            self.unproven.push(held);
        }
    }

    pub fn close(&mut self) {
        self.is_closing = true;
        self.call(CLOSE_CHANNEL, Call::Close);
    }

    /// Its client is gone, and will not see what was sent to it without a need for acks.
    pub fn vanish(&self, ledger: &mut Ledger) {
        let consumed = self.consumers.values().filter(|it| it.no_ack).map(|it| it.queue);
        let got = self.calls.iter().filter_map(|(call, _)| match call {
            Call::Get { queue, no_ack: true } => Some(*queue),
            _ => None,
        });
        consumed.chain(got).for_each(|queue| ledger.start_leak(queue));
    }

    /// The broker is done with it.
    pub fn end(&mut self, ledger: &mut Ledger) {
        for Consumer { queue, since, .. } in take(&mut self.consumers).into_values() {
            ledger.queues[queue].is_doomed |= ledger.queues[queue].auto_deletes;
            ledger.close_consumer(queue, since);
        }
        self.is_closed = true;
    }

    pub fn hear(&mut self, reply: &Reply, ledger: &mut Ledger) {
        match reply.method() {
            BasicAck { delivery_tag, multiple } => self.hear_verdict(delivery_tag, multiple, Fate::Confirmed, ledger),
            BasicNack { delivery_tag, multiple, .. } => self.hear_verdict(delivery_tag, multiple, Fate::Nacked, ledger),
            BasicDeliver { consumer_tag, delivery_tag, redelivered, .. } => {
                let tag = str::from_utf8(consumer_tag).unwrap().parse().unwrap();
                self.hear_delivery(tag, delivery_tag, redelivered, &reply.body, ledger);
            }
            BasicCancel { consumer_tag, .. } => {
                let consumer = self.consumers.remove(&consumer_tag.parse().unwrap()).unwrap();
                ledger.queues[consumer.queue].was_missed = true;
                ledger.seen.note(Situation::CancelByBroker);
            }
            ChannelClose { reply_code, .. } => self.hear_refusal(reply_code, ledger),
            _ => self.hear_answer(reply, ledger),
        }
    }

    fn hear_verdict(&mut self, tag: u64, multiple: bool, fate: Fate, ledger: &mut Ledger) {
        assert!(self.unconfirmed.contains_key(&tag), "publish {tag} has no verdict to come, and is {fate:?}");
        for (_, number) in self.unconfirmed.extract_if(if multiple { 0..=tag } else { tag..=tag }, |_, _| true) {
            ledger.decide(number, fate);
            ledger.seen.note(if fate == Fate::Confirmed { Situation::Confirm } else { Situation::Nack });
        }
    }

    fn hear_delivery(&mut self, key: usize, tag: u64, redelivered: bool, body: &[u8], ledger: &mut Ledger) {
        let (has_own_room, has_global_room) = self.room(key);
        assert!(has_own_room && (has_global_room || self.global_has_changed), "consumer {key} gets too much: {self:?}");
        let consumer = self.consumers.get_mut(&key).unwrap();
        let number = ledger.deliver(consumer.queue, body, redelivered, false, &mut consumer.order);
        let (queue, no_ack) = (consumer.queue, consumer.no_ack);
        self.take(Held { tag, queue, number, consumer: Some(key) }, no_ack, ledger);
    }

    fn take(&mut self, held: Held, no_ack: bool, ledger: &mut Ledger) {
        self.last_tag += 1;
        assert_eq!(held.tag, self.last_tag);
        if no_ack { ledger.consume(held.queue, held.number) } else { self.held.push(held) }
    }

    /// What follows the refused method has been ignored, but for a close of its own.
    fn hear_refusal(&mut self, code: u16, ledger: &mut Ledger) {
        match (code, self.calls.front().map(|(call, _)| call)) {
            (404, Some(Call::Bind(queue) | Call::Purge(queue) | Call::Get { queue, .. })) => {
                ledger.queues[*queue].was_missed = true;
            }
            (404, Some(Call::Consume(tag))) => ledger.queues[self.consumers[tag].queue].was_missed = true,
            (406, Some(Call::Commit(numbers))) if numbers.iter().any(|it| ledger.may_be_refused(*it)) => {}
            (_, call) => panic!("{call:?} is refused with {code}"),
        }
        ledger.seen.note_if(code == 404, Situation::MissingQueue);
        self.end(ledger);
        self.send(ChannelCloseOk {});
        self.calls.retain_mut(|(call, unproven)| {
            unproven.clear();
            matches!(call, Call::Close)
        });
        self.is_closed = !self.is_closing;
    }

    fn hear_answer(&mut self, reply: &Reply, ledger: &mut Ledger) {
        let (call, proven) = self.calls.pop_front().unwrap_or_else(|| panic!("unasked {:?}", reply.method()));
        proven.into_iter().for_each(|held| ledger.consume(held.queue, held.number));
        match (call, reply.method()) {
            (Call::Simple(name), method) if name == method.name() => {}
            (Call::Declare(queue), QueueDeclareOk { .. }) => ledger.queues[queue].is_declared = true,
            (Call::Bind(queue), QueueBindOk {}) => ledger.queues[queue].is_bound = true,
            (Call::Purge(queue), QueuePurgeOk { message_count }) => {
                ledger.end_leak(queue);
                ledger.seen.note_if(message_count > 0, Situation::Purge);
            }
            (Call::Get { .. }, BasicGetEmpty {}) => {}
            (Call::Get { queue, no_ack }, BasicGetOk { delivery_tag: tag, redelivered, .. }) => {
                let number = ledger.deliver(queue, &reply.body, redelivered, true, self.gets.entry(queue).or_default());
                self.take(Held { tag, queue, number, consumer: None }, no_ack, ledger);
                ledger.seen.note(Situation::Get);
            }
            (Call::Consume(tag), BasicConsumeOk { .. }) => {
                ledger.queues[self.consumers[&tag].queue].has_had_consumer = true
            }
            (Call::Cancel(tag), BasicCancelOk { .. }) => drop(self.consumers.remove(&tag)),
            (Call::Recover, BasicRecoverOk {}) => self.held.clear(),
            (Call::Commit(numbers), TxCommitOk {}) => {
                numbers.into_iter().for_each(|number| ledger.decide(number, Fate::Confirmed));
                ledger.seen.note(Situation::Commit);
            }
            (Call::Close, ChannelCloseOk {}) => self.end(ledger),
            (call, method) => panic!("{method:?} is no answer to {call:?}"),
        }
    }

    fn unsettled(&self) -> impl Iterator<Item = &Held> {
        self.held.iter().chain(self.uncommitted_settlements.iter().map(|(held, _)| held))
    }

    /// The queue and number of each delivery that the broker must still count as unacked.
    pub fn held(&self) -> impl Iterator<Item = (usize, usize)> {
        self.unsettled().map(|held| (held.queue, held.number))
    }

    /// Whether a consumer is below its own prefetch, and below the global one.
    fn room(&self, key: usize) -> (bool, bool) {
        let consumer = self.consumers.get(&key).unwrap_or_else(|| panic!("consumer {key} has been cancelled"));
        let is_below = |limit: u16, counts: &dyn Fn(usize) -> bool| {
            consumer.no_ack
                || limit == 0
                || self.unsettled().filter(|held| held.consumer.is_some_and(counts)).count() < limit.into()
        };
        (is_below(consumer.prefetch, &|its| its == key), is_below(self.global_prefetch, &|_| true))
    }

    /// Checks that it waits for nothing. Returns each consumer's queue, and whether the consumer has room.
    pub fn come_to_rest(&mut self, ledger: &mut Ledger) -> Vec<(usize, bool)> {
        assert!(self.calls.is_empty() && self.unconfirmed.is_empty(), "a channel waits for ever: {self:?}");
        self.unproven.drain(..).for_each(|held| ledger.consume(held.queue, held.number));
        let consumers = self.consumers.iter().map(|(key, consumer)| {
            let (has_own_room, has_global_room) = self.room(*key);
            ledger.seen.note_if(!has_own_room, Situation::FullPrefetch);
            ledger.seen.note_if(!has_global_room, Situation::FullGlobalPrefetch);
            (consumer.queue, has_own_room && has_global_room)
        });
        consumers.collect()
    }
}
