//! A model of what the clients may expect of each message. It is told everything that they send and receive.

use std::collections::BTreeMap;

use springhare::id::Millis;
use wire::value::{Table, Value};

use super::plan::{LAST, Plan, QUEUES};

#[derive(Clone, Copy, Debug, Default)]
pub struct Publish {
    pub queue: usize,
    pub sent_at: Millis,
    pub persistent: bool,
    pub priority: u8,
    pub expiration: Option<u64>,
    /// 0 if it does not go through the delayed exchange.
    pub delay: u64,
    /// The earlier message whose deduplication key it has.
    pub repeats: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    Ack,
    Discard,
    Requeue { has_failed: bool },
}

/// What is known to have happened to one message.
#[derive(Debug, Default)]
struct MessageHistory {
    publish: Publish,
    /// When the broker answered, and whether it took the message.
    confirm: Option<(Millis, bool)>,
    /// The message is in this queue, or in one that its dead letters lead to.
    queue: usize,
    /// Whether the message is known to have left `queue`.
    has_left: bool,
    delivery_count: u64,
    not_before: Millis,
    was_discarded: bool,
    /// The deliveries that the consumer has yet to settle.
    held: u32,
    is_acked: bool,
    may_be_gone: bool,
    /// Whether a crash may have duplicated the message, or undone a settlement.
    survived_crash: bool,
}

impl MessageHistory {
    fn is_owed(&self) -> bool {
        self.confirm.is_some() && !self.may_be_gone && !self.is_acked
    }

    /// When it was confirmed, if it went straight into its queue.
    fn taken_by(&self) -> Option<Millis> {
        self.confirm.filter(|(_, taken)| *taken && self.publish.delay == 0).map(|(time, _)| time)
    }
}

pub struct Model {
    pub plans: [Plan; QUEUES.len()],
    /// The messages by number. Messages that must never be delivered have no entry.
    histories: BTreeMap<u64, MessageHistory>,
    next_number: u64,
    /// The last message that each queue has delivered for the first time, by priority.
    latest: BTreeMap<(usize, u8), u64>,
    /// For each queue, the stored messages that it has taken.
    pub repeatable: [Vec<u64>; QUEUES.len()],
}

/// The queue, and those that its dead letters lead to.
fn chain(plans: &[Plan], first: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(first), |queue| plans[*queue].next)
}

impl Model {
    pub fn new(plans: [Plan; QUEUES.len()]) -> Self {
        Self {
            plans,
            histories: Default::default(),
            next_number: 0,
            latest: Default::default(),
            repeatable: Default::default(),
        }
    }

    /// Returns the message's number.
    pub fn publish(&mut self, publish: Publish) -> u64 {
        self.next_number += 1;
        if publish.repeats.is_none() {
            let may_be_gone = chain(&self.plans, publish.queue).last() != Some(LAST);
            let queue = publish.queue;
            let not_before = publish.sent_at + publish.delay;
            self.histories.insert(
                self.next_number,
                MessageHistory { publish, queue, not_before, may_be_gone, ..MessageHistory::default() },
            );
        }
        self.next_number
    }

    pub fn confirm(&mut self, number: u64, taken: bool, now: Millis) {
        let Some(history) = self.histories.get_mut(&number) else {
            return assert!(taken, "duplicate {number} is refused");
        };
        let queue = history.publish.queue;
        let plan = self.plans[history.publish.queue];
        history.confirm = Some((now, taken));
        if history.taken_by().is_some() && (history.publish.persistent || plan.is_quorum) {
            self.repeatable[queue].push(number);
        }
        assert!(taken || plan.limit.is_some() && plan.overflow != "drop-head", "message {number} is refused");
        if !taken && plan.drops_when_full() {
            assert!(history.held == 0 && !history.is_acked, "message {number} is both refused and delivered");
            self.histories.remove(&number);
        }
    }

    /// `asked_at` is when the consumer asked, if it did.
    pub fn deliver(&mut self, delivery: &Delivery<'_>, asked_at: Option<Millis>, now: Millis) {
        let &Delivery { number, queue, redelivered, headers } = delivery;
        let history = self.histories.get_mut(&number).unwrap_or_else(|| panic!("message {number} should be gone"));
        let publish = history.publish;
        let plan = self.plans[queue];
        let origin = self.plans[history.publish.queue];
        let check = |holds: bool, fault: &str| assert!(holds, "{delivery:?} {fault} at {now}: {history:?}");

        let ttl = publish.expiration.into_iter().chain(origin.ttl).min();
        let is_over = |start: Millis, end: Millis| ttl.is_some_and(|ttl| start + ttl <= end);
        let has_cause = match headers.get("x-first-death-reason").and_then(Value::as_text) {
            None => queue == publish.queue,
            Some("expired") => is_over(publish.sent_at + publish.delay, now),
            Some("maxlen") => origin.limit.is_some(),
            Some("rejected") => history.was_discarded,
            Some(reason) => reason == "delivery_limit" && origin.delivery_limit.is_some(),
        };
        check(has_cause, "has died early or without cause");
        check(now >= publish.sent_at + publish.delay, "is early");
        let has_expired = history.taken_by().zip(asked_at).is_some_and(|(taken, asked)| is_over(taken + 1, asked));
        check(queue != publish.queue || !has_expired, "has expired");
        let count = headers.get("x-delivery-count").and_then(Value::as_integer).unwrap_or(0) as u64;
        check(plan.delivery_limit.is_none_or(|limit| count <= limit), "is beyond its delivery limit");

        if !history.survived_crash {
            check(history.held == 0 && !history.is_acked, "is doubled");
            check(
                chain(&self.plans, history.queue).skip(history.has_left.into()).any(|it| it == queue),
                "is misplaced",
            );
            check(queue != history.queue || now >= history.not_before, "is retried early");
            check(queue != history.queue || count >= history.delivery_count, "has lost its count");
            if queue == publish.queue && publish.delay == 0 && !redelivered {
                check(self.latest.insert((queue, publish.priority), number) < Some(number), "is out of order");
            }
            history.queue = queue;
            history.has_left = false;
            history.not_before = 0;
        }
        history.held += 1;
        history.delivery_count = count;
    }

    pub fn settle(&mut self, number: u64, outcome: Outcome, now: Millis) {
        let history = self.histories.get_mut(&number).unwrap();
        let plan = self.plans[history.queue];
        history.held -= 1;
        match outcome {
            Outcome::Ack => history.is_acked = true,
            Outcome::Discard => {
                history.was_discarded = true;
                history.has_left = true;
            }
            Outcome::Requeue { has_failed } => {
                history.delivery_count += u64::from(plan.counts_deliveries());
                history.not_before = now + plan.retry_wait(has_failed, history.delivery_count);
            }
        }
    }

    pub fn ask_for_purge(&mut self, queue: usize) {
        for history in self.histories.values_mut() {
            let earliest = if history.survived_crash { history.publish.queue } else { history.queue };
            let is_held = history.held > 0 && !history.survived_crash;
            history.may_be_gone |= !is_held && chain(&self.plans, earliest).any(|it| it == queue);
        }
    }

    pub fn purged(&mut self, queue: usize, asked_at: Millis) {
        for history in self.histories.values_mut().filter(|history| history.held == 0 && history.publish.queue == queue)
        {
            history.has_left |= history.queue == queue && history.taken_by().is_some_and(|taken| taken < asked_at);
        }
    }

    pub fn restart(&mut self, crashed: bool) {
        self.histories.retain(|_, history| crashed || history.survived_crash || !history.is_acked);
        for history in self.histories.values_mut() {
            let is_stored = |queue: usize| history.publish.persistent || self.plans[queue].is_quorum;
            history.may_be_gone |= !chain(&self.plans, history.publish.queue).all(is_stored);
            history.held = 0;
            history.survived_crash = history.survived_crash || crashed;
        }
    }

    /// Describes a message that must still be delivered. With a queue, it considers only the messages that must expire
    /// from that queue by themselves.
    pub fn missing(&self, expiring_from: Option<usize>) -> Option<String> {
        let expires = |history: &MessageHistory, queue: usize| {
            let Plan { ttl, expires_exactly, limit, overflow, .. } = self.plans[queue];
            // A delayed message waits for room, and its expiration counts only from its arrival.
            let may_wait_for_room = history.publish.delay > 0 && limit.is_some() && overflow != "drop-head";
            let expires_by_itself = expires_exactly && history.publish.expiration.is_some() && !may_wait_for_room;
            history.publish.queue == queue && (ttl.is_some() || expires_by_itself)
        };
        let mut owed = self.histories.iter().filter(|(_, history)| history.is_owed());
        let found = owed.find(|(_, history)| expiring_from.is_none_or(|queue| expires(history, queue)));
        found.map(|(number, history)| format!("message {number} is lost or stuck: {history:?}"))
    }
}

#[derive(Debug)]
pub struct Delivery<'a> {
    pub number: u64,
    pub queue: usize,
    pub redelivered: bool,
    pub headers: Table<'a>,
}
