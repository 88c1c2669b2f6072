//! What the clients know of each message, and what they may therefore expect. It is told what they do and hear.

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

#[derive(Debug, Default)]
struct Story {
    publish: Publish,
    /// When the broker answered, and whether it took the message.
    verdict: Option<(Millis, bool)>,
    /// It is in this queue, or one that dead letters lead to from there.
    queue: usize,
    /// It has left that queue.
    has_left: bool,
    delivery_count: u64,
    not_before: Millis,
    was_discarded: bool,
    /// The deliveries that the consumer has yet to settle.
    held: u32,
    is_acked: bool,
    may_be_gone: bool,
    /// A crash may have doubled it, or undone what the consumer did.
    met_crash: bool,
}

impl Story {
    fn is_owed(&self) -> bool {
        self.verdict.is_some() && !self.may_be_gone && !self.is_acked
    }

    /// When it was confirmed, if it went straight into its queue.
    fn taken_by(&self) -> Option<Millis> {
        self.verdict.filter(|(_, taken)| *taken && self.publish.delay == 0).map(|(time, _)| time)
    }
}

pub struct Ledger {
    pub plans: [Plan; QUEUES.len()],
    /// By number. Those that must never turn up are not here.
    stories: BTreeMap<u64, Story>,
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

impl Ledger {
    pub fn new(plans: [Plan; QUEUES.len()]) -> Self {
        let (stories, latest, repeatable) = Default::default();
        Self { plans, stories, next_number: 0, latest, repeatable }
    }

    /// Returns the message's number.
    pub fn publish(&mut self, publish: Publish) -> u64 {
        self.next_number += 1;
        if publish.repeats.is_none() {
            let may_be_gone = chain(&self.plans, publish.queue).last() != Some(LAST);
            let (queue, not_before) = (publish.queue, publish.sent_at + publish.delay);
            self.stories
                .insert(self.next_number, Story { publish, queue, not_before, may_be_gone, ..Story::default() });
        }
        self.next_number
    }

    pub fn confirm(&mut self, number: u64, taken: bool, now: Millis) {
        let Some(story) = self.stories.get_mut(&number) else {
            return assert!(taken, "duplicate {number} is refused");
        };
        let (queue, plan) = (story.publish.queue, self.plans[story.publish.queue]);
        story.verdict = Some((now, taken));
        if story.taken_by().is_some() && (story.publish.persistent || plan.is_quorum) {
            self.repeatable[queue].push(number);
        }
        assert!(taken || plan.limit.is_some() && plan.overflow != "drop-head", "message {number} is refused");
        if !taken && plan.drops_when_full() {
            assert!(story.held == 0 && !story.is_acked, "message {number} is both refused and delivered");
            self.stories.remove(&number);
        }
    }

    /// `asked_at` is when the consumer asked, if it did.
    pub fn deliver(&mut self, delivery: &Delivery<'_>, asked_at: Option<Millis>, now: Millis) {
        let &Delivery { number, queue, redelivered, headers } = delivery;
        let story = self.stories.get_mut(&number).unwrap_or_else(|| panic!("message {number} should be gone"));
        let (publish, plan, origin) = (story.publish, self.plans[queue], self.plans[story.publish.queue]);
        let check = |holds: bool, fault: &str| assert!(holds, "{delivery:?} {fault} at {now}: {story:?}");

        let ttl = publish.expiration.into_iter().chain(origin.ttl).min();
        let is_over = |start: Millis, end: Millis| ttl.is_some_and(|ttl| start + ttl <= end);
        let has_cause = match headers.get("x-first-death-reason").and_then(Value::as_text) {
            None => queue == publish.queue,
            Some("expired") => is_over(publish.sent_at + publish.delay, now),
            Some("maxlen") => origin.limit.is_some(),
            Some("rejected") => story.was_discarded,
            Some(reason) => reason == "delivery_limit" && origin.delivery_limit.is_some(),
        };
        check(has_cause, "has died early or without cause");
        check(now >= publish.sent_at + publish.delay, "is early");
        let has_expired = story.taken_by().zip(asked_at).is_some_and(|(taken, asked)| is_over(taken + 1, asked));
        check(queue != publish.queue || !has_expired, "has expired");
        let count = headers.get("x-delivery-count").and_then(Value::as_integer).unwrap_or(0) as u64;
        check(plan.delivery_limit.is_none_or(|limit| count <= limit), "is beyond its delivery limit");

        if !story.met_crash {
            check(story.held == 0 && !story.is_acked, "is doubled");
            check(chain(&self.plans, story.queue).skip(story.has_left.into()).any(|it| it == queue), "is misplaced");
            check(queue != story.queue || now >= story.not_before, "is retried early");
            check(queue != story.queue || count >= story.delivery_count, "has lost its count");
            if queue == publish.queue && publish.delay == 0 && !redelivered {
                check(self.latest.insert((queue, publish.priority), number) < Some(number), "is out of order");
            }
            (story.queue, story.has_left, story.not_before) = (queue, false, 0);
        }
        (story.held, story.delivery_count) = (story.held + 1, count);
    }

    pub fn settle(&mut self, number: u64, outcome: Outcome, now: Millis) {
        let story = self.stories.get_mut(&number).unwrap();
        let plan = self.plans[story.queue];
        story.held -= 1;
        match outcome {
            Outcome::Ack => story.is_acked = true,
            Outcome::Discard => (story.was_discarded, story.has_left) = (true, true),
            Outcome::Requeue { has_failed } => {
                story.delivery_count += u64::from(plan.counts_deliveries());
                story.not_before = now + plan.retry_wait(has_failed, story.delivery_count);
            }
        }
    }

    pub fn ask_for_purge(&mut self, queue: usize) {
        for story in self.stories.values_mut() {
            let earliest = if story.met_crash { story.publish.queue } else { story.queue };
            let is_held = story.held > 0 && !story.met_crash;
            story.may_be_gone |= !is_held && chain(&self.plans, earliest).any(|it| it == queue);
        }
    }

    pub fn purged(&mut self, queue: usize, asked_at: Millis) {
        for story in self.stories.values_mut().filter(|story| story.held == 0 && story.publish.queue == queue) {
            story.has_left |= story.queue == queue && story.taken_by().is_some_and(|taken| taken < asked_at);
        }
    }

    pub fn restart(&mut self, crashed: bool) {
        self.stories.retain(|_, story| crashed || story.met_crash || !story.is_acked);
        for story in self.stories.values_mut() {
            let is_stored = |queue: usize| story.publish.persistent || self.plans[queue].is_quorum;
            story.may_be_gone |= !chain(&self.plans, story.publish.queue).all(is_stored);
            (story.held, story.met_crash) = (0, story.met_crash || crashed);
        }
    }

    /// A message that has yet to turn up. With a queue, one of those that it must let go of without being asked.
    pub fn missing(&self, expiring_from: Option<usize>) -> Option<String> {
        let expires = |story: &Story, queue: usize| {
            let Plan { ttl, expires_exactly, limit, overflow, .. } = self.plans[queue];
            // A delayed message waits for room, and its expiration counts only from its arrival.
            let may_wait_for_room = story.publish.delay > 0 && limit.is_some() && overflow != "drop-head";
            let expires_by_itself = expires_exactly && story.publish.expiration.is_some() && !may_wait_for_room;
            story.publish.queue == queue && (ttl.is_some() || expires_by_itself)
        };
        let mut owed = self.stories.iter().filter(|(_, story)| story.is_owed());
        let found = owed.find(|(_, story)| expiring_from.is_none_or(|queue| expires(story, queue)));
        found.map(|(number, story)| format!("message {number} is lost or stuck: {story:?}"))
    }
}

#[derive(Debug)]
pub struct Delivery<'a> {
    pub number: u64,
    pub queue: usize,
    pub redelivered: bool,
    pub headers: Table<'a>,
}
