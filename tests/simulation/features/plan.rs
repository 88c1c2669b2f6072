//! A random mix of arguments for one queue. Dead letters only ever go to a later queue, and the last one keeps all.

use fastrand::Rng;
use wire::value::{TableBuf, Value};

pub const QUEUES: [&str; 4] = ["a", "b", "c", "last"];
pub const LAST: usize = QUEUES.len() - 1;
/// Longer than any run.
pub const DEDUPLICATION_MILLIS: u64 = 86_400_000;

/// The arguments of one queue.
#[derive(Clone, Copy, Debug, Default)]
pub struct Plan {
    pub is_quorum: bool,
    /// Where its dead letters go.
    pub next: Option<usize>,
    at_least_once: bool,
    pub ttl: Option<u64>,
    pub expires_exactly: bool,
    /// The argument, and its value.
    pub limit: Option<(&'static str, u64)>,
    pub overflow: &'static str,
    max_priority: Option<u64>,
    /// The type, and the shortest wait. The longest is three times that.
    retry: Option<(&'static str, u64)>,
    pub delivery_limit: Option<u64>,
    pub deduplicates: bool,
}

/// A random delay, from ranges that reach several widths of the broker's time buckets.
pub fn some_millis(random: &mut Rng) -> u64 {
    let longest = pick(random, [3, 100, 1000, 30_000]);
    random.u64(..longest)
}

pub fn pick<T: Copy, const N: usize>(random: &mut Rng, choices: [T; N]) -> T {
    choices[random.usize(..N)]
}

pub fn one_in(random: &mut Rng, cases: u8) -> bool {
    random.u8(..cases) == 0
}

impl Plan {
    pub fn for_all_queues(random: &mut Rng) -> [Self; QUEUES.len()] {
        let mut plans = [Self { is_quorum: random.bool(), overflow: "drop-head", ..Self::default() }; QUEUES.len()];
        for queue in (0..LAST).rev() {
            let next = (!one_in(random, 12)).then(|| random.usize(queue + 1..=LAST));
            let is_quorum = one_in(random, 3);
            let retry_type = pick(random, ["failed", "returned", "all"]);
            let retry = one_in(random, 2).then(|| (retry_type, 1 + some_millis(random)));
            // Every message fits into an empty queue, or a dead letter would rightly be held for ever.
            let limits = [("x-max-length", random.u64(1..20)), ("x-max-length-bytes", random.u64(5600..20_000))];
            plans[queue] = Self {
                is_quorum,
                next,
                at_least_once: next.is_some_and(|next| plans[next].drops_when_full() || one_in(random, 3)),
                ttl: one_in(random, 3).then(|| some_millis(random)),
                expires_exactly: random.bool(),
                limit: random.bool().then(|| pick(random, limits)),
                overflow: pick(random, ["drop-head", "reject-publish", "reject-publish-dlx"]),
                max_priority: (!is_quorum && random.bool()).then(|| pick(random, [1, 5, 255])),
                retry,
                delivery_limit: ((is_quorum || retry.is_some()) && random.bool()).then(|| random.u64(..4)),
                deduplicates: one_in(random, 3),
            };
        }
        plans
    }

    /// Whether a message that it has no room for is gone, unless its sender tries again.
    pub fn drops_when_full(&self) -> bool {
        self.limit.is_some() && self.overflow == "reject-publish"
    }

    pub fn counts_deliveries(&self) -> bool {
        self.is_quorum || self.retry.is_some()
    }

    /// How long a message waits after the requeue that raises its count to this.
    pub fn retry_wait(&self, has_failed: bool, count: u64) -> u64 {
        let exempt = if has_failed { "returned" } else { "failed" };
        self.retry.filter(|(kind, _)| *kind != exempt).map_or(0, |(_, shortest)| shortest * count.min(3))
    }

    pub fn arguments(&self) -> TableBuf {
        let number = |number: u64| Value::I64(number as i64);
        let arguments = [
            ("x-queue-type", self.is_quorum.then_some(Value::text("quorum"))),
            ("x-dead-letter-exchange", self.next.map(|_| Value::text(""))),
            ("x-dead-letter-routing-key", self.next.map(|next| Value::text(QUEUES[next]))),
            ("x-dead-letter-strategy", self.at_least_once.then_some(Value::text("at-least-once"))),
            ("x-message-ttl", self.ttl.map(number)),
            ("x-exact-expiry", self.expires_exactly.then_some(Value::Bool(true))),
            ("x-overflow", self.limit.map(|_| Value::text(self.overflow))),
            ("x-max-priority", self.max_priority.map(number)),
            ("x-delayed-retry-type", self.retry.map(|(kind, _)| Value::text(kind))),
            ("x-delayed-retry-min", self.retry.map(|(_, shortest)| number(shortest))),
            ("x-delayed-retry-max", self.retry.map(|(_, shortest)| number(3 * shortest))),
            ("x-delivery-limit", self.delivery_limit.map(number).or(self.is_quorum.then_some(Value::I64(-1)))),
            ("x-deduplication-window", self.deduplicates.then_some(number(DEDUPLICATION_MILLIS))),
        ];
        let limit = self.limit.map(|(name, limit)| (name, number(limit)));
        arguments.into_iter().filter_map(|(name, value)| Some((name, value?))).chain(limit).collect()
    }
}
