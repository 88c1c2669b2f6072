//! One channel as its client sees it. It waits for no reply before it sends the next method.

use std::collections::{BTreeMap, VecDeque};
use std::mem::take;

use fastrand::Rng;
use wire::amqp091::Method::{self, *};
use wire::amqp091::Properties;
use wire::client::amqp091::{CLOSE_CHANNEL, ChannelWriter, Reply};
use wire::value::{Table, TableBuf, Value};

use super::coverage::Situation;
use super::model::{DeliveryOrder, Model, PublishOutcome, Queue};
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
    order: DeliveryOrder,
}

/// A delivery that is not settled.
#[derive(Clone, Copy, Debug)]
struct Unsettled {
    tag: u64,
    queue: usize,
    number: usize,
    consumer: Option<usize>,
}

/// A synchronous method that awaits its reply.
#[derive(Debug)]
enum Call {
    /// Only the name of the reply is checked.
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
    /// The output that the channel's client has not taken yet.
    pub output: Vec<u8>,
    /// Each call, with the acks and discards that were sent before it. Its reply proves that the broker has applied
    /// them.
    calls: VecDeque<(Call, Vec<Unsettled>)>,
    unconfirmed_settlements: Vec<Unsettled>,
    published: u64,
    unconfirmed: BTreeMap<u64, usize>,
    uncommitted: Vec<usize>,
    /// The settlements of its transaction, and whether each is a requeue.
    uncommitted_settlements: Vec<(Unsettled, bool)>,
    prefetch: u16,
    global_prefetch: u16,
    /// Deliveries that were under way when the global prefetch changed may exceed it.
    global_has_changed: bool,
    consumers: BTreeMap<usize, Consumer>,
    /// The consumers that the broker has cancelled since the last audit. The channel may have been closing by then.
    cancelled: Vec<Consumer>,
    held: Vec<Unsettled>,
    last_tag: u64,
    gets: BTreeMap<usize, DeliveryOrder>,
    is_closing: bool,
    pub is_closed: bool,
}

impl Channel {
    pub fn open(number: u16, mode: Mode, model: &mut Model) -> Self {
        let mut channel = Self { number, serial: model.serial(), mode, ..Self::default() };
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
        self.calls.push_back((call, take(&mut self.unconfirmed_settlements)));
    }

    pub fn declare(&mut self, index: usize, joins_fanout: bool, model: &mut Model) {
        let plan @ Queue { name: queue, is_durable: durable, auto_deletes, .. } = &model.queues[index];
        let limit =
            plan.limit.map(|(most, how)| [("x-max-length", Value::I64(most)), ("x-overflow", Value::text(how))]);
        let single_active = plan.is_single_active.then_some(("x-single-active-consumer", Value::Bool(true)));
        let arguments: TableBuf = limit.into_iter().flatten().chain(single_active).collect();
        let durable = *durable;
        let auto_delete = *auto_deletes;
        let exclusive = plan.owner.is_some();
        let passive = false;
        let nowait = false;
        let arguments = arguments.as_table();
        let declare = QueueDeclare { queue, passive, durable, exclusive, auto_delete, nowait, arguments };
        self.call(declare, Call::Declare(index));
        if joins_fanout {
            let bind = QueueBind { queue, exchange: FANOUT, routing_key: "", nowait, arguments: Table::EMPTY };
            self.call(bind, Call::Bind(index));
        }
        model.queues[index].may_be_bound |= joins_fanout;
    }

    pub fn purge(&mut self, queue: usize, model: &mut Model) {
        model.start_lossy_operation(queue);
        self.call(QueuePurge { queue: &model.queues[queue].name, nowait: false }, Call::Purge(queue));
    }

    pub fn delete(&mut self, queue: usize, model: &mut Model) {
        model.queues[queue].may_be_deleted = true;
        let delete = QueueDelete { queue: &model.queues[queue].name, if_unused: false, if_empty: false, nowait: false };
        self.call(delete, Call::Simple("QueueDeleteOk"));
        model.coverage.note(Situation::Delete);
    }

    /// Publishes to a queue, or to the fanout exchange if none is given.
    pub fn publish(&mut self, queue: Option<usize>, body_bytes: usize, is_persistent: bool, model: &mut Model) {
        let outcome = if self.mode == Mode::Transactions { PublishOutcome::Uncommitted } else { PublishOutcome::Sent };
        let number = model.publish(self.serial, queue, body_bytes, outcome);
        let (exchange, key) = queue.map_or((FANOUT, ""), |queue| ("", &model.queues[queue].name));
        let properties = Properties { delivery_mode: Some(1 + u8::from(is_persistent)), ..Properties::default() };
        self.writer().publish(exchange, key, &properties, &model.body(number));
        self.published += 1;
        match self.mode {
            Mode::Plain => {}
            Mode::Confirms => _ = self.unconfirmed.insert(self.published, number),
            Mode::Transactions => self.uncommitted.push(number),
        }
    }

    pub fn end_transaction(&mut self, commits: bool, model: &mut Model) {
        if self.mode != Mode::Transactions || self.is_recovering() {
            return;
        }
        let numbers = take(&mut self.uncommitted);
        let settlements = take(&mut self.uncommitted_settlements);
        if !commits {
            self.held.extend(settlements.into_iter().map(|(held, _)| held));
            model.coverage.note(Situation::Rollback);
            return self.call(TxRollback {}, Call::Simple("TxRollbackOk"));
        }
        for number in numbers.iter() {
            model.set_outcome(*number, PublishOutcome::Sent);
        }
        for (held, requeue) in settlements {
            self.apply_settlement(held, requeue, model);
        }
        self.call(TxCommit {}, Call::Commit(numbers));
    }

    /// As in RabbitMQ, a prefetch per consumer lifts the global one.
    pub fn set_prefetch(&mut self, prefetch_count: u16, global: bool) {
        (self.prefetch, self.global_prefetch) =
            if global { (self.prefetch, prefetch_count) } else { (prefetch_count, 0) };
        self.global_has_changed |= !self.consumers.is_empty() || self.last_tag > 0;
        self.call(BasicQos { prefetch_size: 0, prefetch_count, global }, Call::Simple("BasicQosOk"));
    }

    pub fn consume(&mut self, queue: usize, no_ack: bool, priority: i64, model: &mut Model) {
        let tag = model.serial();
        let prefetch = self.prefetch;
        let since = model.now();
        let order = DeliveryOrder::default();
        self.consumers.insert(tag, Consumer { queue, no_ack, prefetch, since, is_cancelling: false, order });
        let arguments = TableBuf::default().with("x-priority", Value::I64(priority));
        let queue = &model.queues[queue].name;
        let consumer_tag = &tag.to_string();
        let arguments = arguments.as_table();
        self.call(
            BasicConsume { queue, consumer_tag, no_local: false, no_ack, exclusive: false, nowait: false, arguments },
            Call::Consume(tag),
        );
    }

    pub fn cancel(&mut self, random: &mut Rng, model: &mut Model) {
        let staying: Vec<_> = self.consumers.iter_mut().filter(|(_, it)| !it.is_cancelling).collect();
        let Some((&tag, consumer)) = random.choice(staying) else { return };
        consumer.is_cancelling = true;
        model.queues[consumer.queue].may_be_deleted |= model.queues[consumer.queue].auto_deletes;
        self.call(BasicCancel { consumer_tag: &tag.to_string(), nowait: false }, Call::Cancel(tag));
    }

    pub fn get(&mut self, queue: usize, no_ack: bool, model: &Model) {
        self.call(BasicGet { queue: &model.queues[queue].name, no_ack }, Call::Get { queue, no_ack });
    }

    pub fn recover(&mut self) {
        self.call(BasicRecover { requeue: true }, Call::Recover);
    }

    /// Whether a `basic.recover` awaits its reply. Until then the channel cannot tell which delivery tags are still
    /// valid.
    fn is_recovering(&self) -> bool {
        self.calls.iter().any(|(call, _)| matches!(call, Call::Recover))
    }

    /// Acks, requeues or discards one delivery, or all up to it.
    pub fn settle(&mut self, random: &mut Rng, model: &mut Model) {
        let Some(&Unsettled { tag: delivery_tag, .. }) = random.choice(&self.held).filter(|_| !self.is_recovering())
        else {
            return;
        };
        let multiple = one_in(random, 3);
        let requeue = one_in(random, 4);
        self.send(match pick(random, [true, requeue, requeue]) {
            false => BasicAck { delivery_tag, multiple },
            true if multiple => BasicNack { delivery_tag, multiple, requeue },
            true => BasicReject { delivery_tag, requeue },
        });
        let covers = |held: &mut Unsettled| held.tag == delivery_tag || multiple && held.tag < delivery_tag;
        for held in self.held.extract_if(.., covers).collect::<Vec<_>>() {
            match self.mode {
                Mode::Transactions => self.uncommitted_settlements.push((held, requeue)),
                _ => self.apply_settlement(held, requeue, model),
            }
        }
    }

    fn apply_settlement(&mut self, held: Unsettled, requeue: bool, model: &mut Model) {
        if !requeue {
            model.may_consume(held.queue, held.number);
            self.unconfirmed_settlements.push(held);
        }
    }

    pub fn close(&mut self) {
        self.is_closing = true;
        self.call(CLOSE_CHANNEL, Call::Close);
    }

    /// Notes that the client has disconnected, and so will not see the no-ack deliveries on their way to it.
    pub fn on_client_lost(&self, model: &mut Model) {
        let consumed = self.consumers.values().filter(|it| it.no_ack).map(|it| it.queue);
        let got = self.calls.iter().filter_map(|(call, _)| match call {
            Call::Get { queue, no_ack: true } => Some(*queue),
            _ => None,
        });
        for queue in consumed.chain(got) {
            model.start_lossy_operation(queue);
        }
    }

    /// Notes that the broker has closed the channel.
    pub fn end(&mut self, model: &mut Model) {
        for Consumer { queue, since, .. } in take(&mut self.consumers).into_values() {
            model.queues[queue].may_be_deleted |= model.queues[queue].auto_deletes;
            model.close_consumer(queue, since);
        }
        for Consumer { queue, since, .. } in self.cancelled.drain(..) {
            model.close_consumer(queue, since);
        }
        self.is_closed = true;
    }

    pub fn on_reply(&mut self, reply: &Reply, model: &mut Model) {
        match reply.method() {
            BasicAck { delivery_tag, multiple } => {
                self.on_confirm(delivery_tag, multiple, PublishOutcome::Confirmed, model)
            }
            BasicNack { delivery_tag, multiple, .. } => {
                self.on_confirm(delivery_tag, multiple, PublishOutcome::Nacked, model)
            }
            BasicDeliver { consumer_tag, delivery_tag, redelivered, .. } => {
                let tag = str::from_utf8(consumer_tag).unwrap().parse().unwrap();
                self.on_delivery(tag, delivery_tag, redelivered, &reply.body, model);
            }
            BasicCancel { consumer_tag, .. } => {
                let consumer = self.consumers.remove(&consumer_tag.parse().unwrap()).unwrap();
                model.queues[consumer.queue].was_reported_missing = true;
                model.coverage.note(Situation::CancelByBroker);
                self.cancelled.push(consumer);
            }
            ChannelClose { reply_code, .. } => self.on_channel_close(reply_code, model),
            _ => self.on_call_reply(reply, model),
        }
    }

    fn on_confirm(&mut self, tag: u64, multiple: bool, outcome: PublishOutcome, model: &mut Model) {
        assert!(self.unconfirmed.contains_key(&tag), "publish {tag} has no verdict to come, and is {outcome:?}");
        for (_, number) in self.unconfirmed.extract_if(if multiple { 0..=tag } else { tag..=tag }, |_, _| true) {
            model.set_outcome(number, outcome);
            model.coverage.note(if outcome == PublishOutcome::Confirmed {
                Situation::Confirm
            } else {
                Situation::Nack
            });
        }
    }

    fn on_delivery(&mut self, key: usize, tag: u64, redelivered: bool, body: &[u8], model: &mut Model) {
        let (has_own_room, has_global_room) = self.room(key);
        assert!(has_own_room && (has_global_room || self.global_has_changed), "consumer {key} gets too much: {self:?}");
        let consumer = self.consumers.get_mut(&key).unwrap();
        let number = model.deliver(consumer.queue, body, redelivered, false, &mut consumer.order);
        let queue = consumer.queue;
        let no_ack = consumer.no_ack;
        self.take(Unsettled { tag, queue, number, consumer: Some(key) }, no_ack, model);
    }

    fn take(&mut self, held: Unsettled, no_ack: bool, model: &mut Model) {
        self.last_tag += 1;
        assert_eq!(held.tag, self.last_tag);
        if no_ack { model.consume(held.queue, held.number) } else { self.held.push(held) }
    }

    /// The broker has ignored everything after the refused method, except for the client's own `channel.close`.
    fn on_channel_close(&mut self, code: u16, model: &mut Model) {
        match (code, self.calls.front().map(|(call, _)| call)) {
            (404, Some(Call::Bind(queue) | Call::Purge(queue) | Call::Get { queue, .. })) => {
                model.queues[*queue].was_reported_missing = true;
            }
            (404, Some(Call::Consume(tag))) => model.queues[self.consumers[tag].queue].was_reported_missing = true,
            (406, Some(Call::Commit(numbers))) if numbers.iter().any(|it| model.may_be_refused(*it)) => {}
            (_, call) => panic!("{call:?} is refused with {code}"),
        }
        model.coverage.note_if(code == 404, Situation::MissingQueue);
        self.end(model);
        self.send(ChannelCloseOk {});
        self.calls.retain_mut(|(call, unconfirmed_settlements)| {
            unconfirmed_settlements.clear();
            matches!(call, Call::Close)
        });
        self.is_closed = !self.is_closing;
    }

    fn on_call_reply(&mut self, reply: &Reply, model: &mut Model) {
        let (call, confirmed_settlements) =
            self.calls.pop_front().unwrap_or_else(|| panic!("unasked {:?}", reply.method()));
        for held in confirmed_settlements {
            model.consume(held.queue, held.number);
        }
        match (call, reply.method()) {
            (Call::Simple(name), method) if name == method.name() => {}
            (Call::Declare(queue), QueueDeclareOk { .. }) => model.queues[queue].is_declared = true,
            (Call::Bind(queue), QueueBindOk {}) => model.queues[queue].is_bound = true,
            (Call::Purge(queue), QueuePurgeOk { message_count }) => {
                model.end_lossy_operation(queue);
                model.coverage.note_if(message_count > 0, Situation::Purge);
            }
            (Call::Get { .. }, BasicGetEmpty {}) => {}
            (Call::Get { queue, no_ack }, BasicGetOk { delivery_tag: tag, redelivered, .. }) => {
                let number = model.deliver(queue, &reply.body, redelivered, true, self.gets.entry(queue).or_default());
                self.take(Unsettled { tag, queue, number, consumer: None }, no_ack, model);
                model.coverage.note(Situation::Get);
            }
            (Call::Consume(tag), BasicConsumeOk { .. }) => {
                model.queues[self.consumers[&tag].queue].has_had_consumer = true
            }
            (Call::Cancel(tag), BasicCancelOk { .. }) => drop(self.consumers.remove(&tag)),
            (Call::Recover, BasicRecoverOk {}) => self.held.clear(),
            (Call::Commit(numbers), TxCommitOk {}) => {
                for number in numbers {
                    model.set_outcome(number, PublishOutcome::Confirmed);
                }
                model.coverage.note(Situation::Commit);
            }
            (Call::Close, ChannelCloseOk {}) => self.end(model),
            (call, method) => panic!("{method:?} is no answer to {call:?}"),
        }
    }

    fn unsettled(&self) -> impl Iterator<Item = &Unsettled> {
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
        (is_below(consumer.prefetch, &|other| other == key), is_below(self.global_prefetch, &|_| true))
    }

    /// Checks that the channel waits for nothing. Returns each consumer's queue, and whether the consumer has room.
    pub fn check_idle(&mut self, model: &mut Model) -> Vec<(usize, bool)> {
        assert!(self.calls.is_empty() && self.unconfirmed.is_empty(), "a channel waits for ever: {self:?}");
        self.cancelled.clear();
        for held in self.unconfirmed_settlements.drain(..) {
            model.consume(held.queue, held.number);
        }
        let consumers = self.consumers.iter().map(|(key, consumer)| {
            let (has_own_room, has_global_room) = self.room(*key);
            model.coverage.note_if(!has_own_room, Situation::FullPrefetch);
            model.coverage.note_if(!has_global_room, Situation::FullGlobalPrefetch);
            (consumer.queue, has_own_room && has_global_room)
        });
        consumers.collect()
    }
}
