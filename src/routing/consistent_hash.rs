//! The consistent-hash exchange: each message goes to one destination, and equal keys go to the same one.
//!
//! This is weighted rendezvous hashing. For each key, every destination draws an exponentially distributed score from
//! the key and its own name, divided by its weight, and the lowest score wins. So the choice depends neither on the
//! order of the bindings nor on any id, a new destination takes keys only for itself, and a large weight costs nothing.
//! The hash and the mixing must never change, or keys would move to other queues with an upgrade.

use std::fmt::Display;
use std::hash::Hash;
use std::num::NonZeroU64;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use wire::amqp091::Properties;
use wire::value::{Table, TableBuf, Value};
use xxhash_rust::xxh3::xxh3_64;

use crate::refusal::{Refusal, RefusalKind};

const HEADER_ARGUMENT: &str = "hash-header";
const PROPERTY_ARGUMENT: &str = "hash-property";

/// The part of a message that an exchange hashes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HashInput<'a> {
    #[default]
    RoutingKey,
    Header(&'a [u8]),
    CorrelationId,
    MessageId,
    Timestamp,
}

impl<'a> HashInput<'a> {
    /// Reads an exchange's arguments. An error names the argument and what it expects.
    pub fn of(arguments: Table<'a>) -> Result<Self, (&'static str, &'static str)> {
        match (arguments.get(HEADER_ARGUMENT), arguments.get(PROPERTY_ARGUMENT).map(Value::as_text)) {
            (None, None) => Ok(Self::RoutingKey),
            (Some(_), Some(_)) => Err((HEADER_ARGUMENT, "no hash-property beside it; they are mutually exclusive")),
            (Some(Value::String(name)), None) => Ok(Self::Header(name)),
            (Some(_), None) => Err((HEADER_ARGUMENT, "the name of a header")),
            (None, Some(Some("correlation_id"))) => Ok(Self::CorrelationId),
            (None, Some(Some("message_id"))) => Ok(Self::MessageId),
            (None, Some(Some("timestamp"))) => Ok(Self::Timestamp),
            (None, Some(_)) => Err((PROPERTY_ARGUMENT, "one of correlation_id, message_id, timestamp")),
        }
    }

    /// Calls `route` with the bytes of a message that are to be hashed. All messages that lack the header or property
    /// get the empty key.
    pub fn with_key<'m>(
        self,
        routing_key: &'m [u8],
        properties: impl FnOnce() -> Properties<'m>,
        route: impl FnOnce(&[u8]),
    ) {
        let value = match self {
            Self::RoutingKey => return route(routing_key),
            Self::Header(name) => {
                let headers = properties().headers.unwrap_or_default();
                headers.iter().find(|(found, _)| *found == name).map(|(_, value)| value)
            }
            Self::CorrelationId => properties().correlation_id.map(Value::String),
            Self::MessageId => properties().message_id.map(Value::String),
            Self::Timestamp => properties().timestamp.map(Value::Timestamp),
        };
        match value.unwrap_or(Value::String(b"")) {
            Value::String(bytes) | Value::Bytes(bytes) => route(bytes),
            Value::Timestamp(seconds) => route(&seconds.to_be_bytes()),
            // Clients encode the same number in different widths, so all integers are widened first.
            other => match other.as_integer() {
                Some(number) => route(&number.to_be_bytes()),
                None => route(TableBuf::from_iter([("", other)]).as_table().as_bytes()),
            },
        }
    }
}

/// The weight that a binding key stands for.
pub fn weight(key: &[u8]) -> Result<NonZeroU64, Refusal> {
    str::from_utf8(key).ok().and_then(|key| key.parse().ok()).ok_or_else(|| {
        RefusalKind::Invalid.because(format!(
            "The binding key must be an integer greater than 0 and below 2^64, which is the binding's weight: got '{}'",
            String::from_utf8_lossy(key)
        ))
    })
}

/// One destination with one weight.
struct WeightedDestination {
    seed: u64,
    weight: f64,
    times_bound: usize,
}

/// The bindings of a consistent-hash exchange. Of several bindings to one destination only the heaviest counts, because
/// they all draw the same number.
pub struct ConsistentHash<D>(IndexMap<(D, NonZeroU64), WeightedDestination, RandomState>);

impl<D: Copy + Eq + Hash> ConsistentHash<D> {
    pub fn new() -> Self {
        Self(IndexMap::default())
    }

    pub fn bind(&mut self, key: &[u8], destination: D, name: impl Display) {
        let Ok(weight) = weight(key) else { return };
        // The seed is inverted, or else a key that equals the name would draw 0 and win against any weight.
        let seed = !xxh3_64(name.to_string().as_bytes());
        let new = WeightedDestination { seed, weight: weight.get() as f64, times_bound: 0 };
        self.0.entry((destination, weight)).or_insert(new).times_bound += 1;
    }

    pub fn unbind(&mut self, key: &[u8], destination: D) {
        let Ok(weight) = weight(key) else { return };
        match self.0.get_mut(&(destination, weight)) {
            Some(candidate) if candidate.times_bound > 1 => candidate.times_bound -= 1,
            _ => _ = self.0.swap_remove(&(destination, weight)),
        }
    }

    pub fn route(&self, key: &[u8], is_eligible: impl Fn(D) -> bool, visit: &mut impl FnMut(D)) {
        let hash = xxh3_64(key);
        let mut winner = None;
        // The seed breaks ties between equal scores.
        let mut lowest = (f64::INFINITY, 0);
        for ((destination, _), candidate) in &self.0 {
            let draw = fraction(hash ^ candidate.seed);
            // The logarithm only makes a draw larger, so most candidates have lost without it.
            if draw > lowest.0 * candidate.weight {
                continue;
            }
            let score = (-(-draw).ln_1p() / candidate.weight, candidate.seed);
            if score < lowest && is_eligible(*destination) {
                winner = Some(*destination);
                lowest = score;
            }
        }
        if let Some(winner) = winner {
            visit(winner);
        }
    }
}

/// Maps its input evenly onto the range from 0 to just below 1, with the multipliers of SplitMix64.
#[inline]
fn fraction(bits: u64) -> f64 {
    let bits = bits.wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ bits >> 32).wrapping_mul(0x94d0_49bb_1331_11eb);
    (bits >> 11) as f64 / (1u64 << 53) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bound(weights: impl IntoIterator<Item = (usize, u64)>) -> ConsistentHash<usize> {
        let mut exchange = ConsistentHash::new();
        weights.into_iter().for_each(|(queue, weight)| exchange.bind(weight.to_string().as_bytes(), queue, queue));
        exchange
    }

    fn choices(exchange: &ConsistentHash<usize>) -> Vec<usize> {
        let mut chosen = Vec::new();
        (0..10_000)
            .for_each(|key| exchange.route(key.to_string().as_bytes(), |_| true, &mut |queue| chosen.push(queue)));
        assert_eq!(chosen.len(), 10_000);
        chosen
    }

    #[test]
    fn keys_are_shared_out_by_weight_however_large() {
        for unit in [1, u64::MAX / 4] {
            let chosen = choices(&bound((1..=4).map(|queue| (queue, queue as u64 * unit))));
            for queue in 1..=4 {
                let share = chosen.iter().filter(|it| **it == queue).count();
                assert!(share.abs_diff(1000 * queue) < 150, "queue {queue} got {share}");
            }
        }
    }

    #[test]
    fn the_order_of_binding_does_not_matter() {
        assert_eq!(choices(&bound((0..20).map(|it| (it, 1)))), choices(&bound((0..20).rev().map(|it| (it, 1)))));
    }

    #[test]
    fn an_unbind_moves_only_the_keys_of_its_destination() {
        let mut exchange = bound((0..20).map(|queue| (queue, 1 + queue as u64 % 3)));
        let before = choices(&exchange);
        exchange.unbind(b"2", 7);
        assert!(before.contains(&7));
        assert!(before.iter().zip(choices(&exchange)).all(|(&before, after)| (before == 7) == (before != after)));
    }

    #[test]
    fn a_destination_that_is_bound_twice_has_the_larger_weight() {
        let mut exchange = bound([(0, 1), (0, 5), (0, 5), (1, 5)]);
        exchange.unbind(b"5", 0);
        assert_eq!(choices(&exchange), choices(&bound([(0, 5), (1, 5)])));
        exchange.unbind(b"5", 0);
        assert_eq!(choices(&exchange), choices(&bound([(0, 1), (1, 5)])));
    }

    #[test]
    fn keys_stay_where_earlier_versions_put_them() {
        assert_eq!(choices(&bound((0..10).map(|queue| (queue, 1))))[..12], [4, 4, 4, 4, 1, 7, 3, 5, 1, 7, 2, 8]);
    }
}
